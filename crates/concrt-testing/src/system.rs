//! What the operating system says of threads and processes, and signals to them.

use std::path::{Path, PathBuf};
use std::process::{Child, Command};

/// The directories in `/proc` of the threads whose names begin with `prefix`. There are none
/// outside Linux.
pub fn threads_named(prefix: &str) -> Vec<PathBuf> {
    let tasks = std::fs::read_dir("/proc/self/task")
        .into_iter()
        .flatten()
        .flatten()
        .map(|task| task.path());
    tasks
        .filter(|task| {
            std::fs::read_to_string(task.join("comm")).is_ok_and(|name| name.starts_with(prefix))
        })
        .collect()
}

/// Like [`threads_named`], for the threads that concrt has started.
pub fn concrt_threads() -> Vec<PathBuf> {
    // The main thread and a sanitizer's thread are named after the program, whose name may also
    // begin with "concrt".
    let name_of = |task: &Path| std::fs::read_to_string(task.join("comm")).ok();
    let program = name_of(Path::new("/proc/self"));
    let mut threads = threads_named("concrt");
    threads.retain(|thread| name_of(thread) != program);
    threads
}

/// The value of `field` in the kernel's report of a thread or process.
pub fn status_of(task: impl AsRef<Path>, field: &str) -> Option<String> {
    let status = std::fs::read_to_string(task.as_ref().join("status")).ok()?;
    status
        .lines()
        .find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
}

/// The most memory that a process has had resident, in KiB, or `None` outside Linux.
pub fn peak_kilobytes(process_id: u32) -> Option<usize> {
    let peak = status_of(format!("/proc/{process_id}"), "VmHWM")?;
    Some(peak.trim_end_matches(" kB").parse().expect("it is a number"))
}

/// Sends `process` the signal with this name, such as `STOP`. Returns once `STOP` has taken effect,
/// since until the thread that was chosen for it gets a core, the other threads go on.
pub fn signal(process: &Child, name: &str) {
    let script = format!("kill -s {name} {}", process.id());
    assert!(Command::new("sh").args(["-c", &script]).status().is_ok_and(|status| status.success()));
    let state = || status_of(format!("/proc/{}", process.id()), "State");
    while name == "STOP" && state().is_some_and(|state| !state.starts_with(['T', 'Z'])) {
        std::thread::yield_now();
    }
}
