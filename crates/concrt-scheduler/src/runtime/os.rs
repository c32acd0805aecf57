//! What the operating system can do for a thread, and say about it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use concrt_resource::{Cpu, Topology};

pub(super) use system::{is_asleep, set_priority, thread_id};

static EVER_PINNED: AtomicBool = AtomicBool::new(false);

pub(super) fn pin(topology: &Topology, cpus: &[Cpu]) -> Result<(), String> {
    EVER_PINNED.store(true, Relaxed);
    topology.pin_current_thread(cpus).map_err(|error| error.to_string())
}

/// Undoes a pin, which a new thread may have inherited from the worker that started it.
pub(super) fn unpin() {
    if EVER_PINNED.load(Relaxed) {
        let machine = Topology::current();
        _ = machine.pin_current_thread(machine.cpus());
    }
}

#[cfg(target_os = "linux")]
mod system {
    use rustix::process::{getpid, getpriority_process, setpriority_process};

    use crate::ThreadPriority;

    pub(crate) fn thread_id() -> u32 {
        rustix::thread::gettid().as_raw_nonzero().get().unsigned_abs()
    }

    /// Whether the thread waits in the kernel, as opposed to running or waiting for a core.
    pub(crate) fn is_asleep(thread: u32) -> bool {
        let stat = std::fs::read(format!("/proc/self/task/{thread}/stat")).unwrap_or_default();
        // The state follows the thread's name, which is in brackets and may contain anything.
        matches!(stat.rsplit(|&byte| byte == b')').next(), Some([b' ', b'S' | b'D', ..]))
    }

    /// On Linux each thread has a nice value of its own, which it inherits from its starter.
    pub(crate) fn set_priority(priority: ThreadPriority) -> Result<(), String> {
        let step = match priority {
            ThreadPriority::Low => 10,
            ThreadPriority::Normal => 0,
            ThreadPriority::High => -10,
        };
        let set = || setpriority_process(None, getpriority_process(Some(getpid()))? + step);
        set().map_err(|error| format!("{priority:?} priority was refused: {error}"))
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use crate::ThreadPriority;

    pub(crate) fn thread_id() -> u32 {
        0
    }

    pub(crate) fn is_asleep(_: u32) -> bool {
        false
    }

    pub(crate) fn set_priority(priority: ThreadPriority) -> Result<(), String> {
        match priority {
            ThreadPriority::Normal => Ok(()),
            _ => Err("thread priorities are supported only on Linux".into()),
        }
    }
}
