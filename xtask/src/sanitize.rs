//! Runs the tests and the stress run under ThreadSanitizer, and then under LeakSanitizer.

use xshell::{Cmd, Shell, cmd};

use crate::{PUBLISHED, Result, STRESS_PROGRAM, packages, rebuilt_std};

/// These tests limit the address space, use up the mappings or descriptors, fork beside running
/// threads, or bound the resident memory. None of that works under a sanitizer.
const SKIPPED: [&str; 4] = [
    "a_thread_that_the_system_refuses",
    "stay_within_one_budget",
    "through_a_kill_a_restart_and_a_pause",
    "unsanitized::",
];

pub fn run(sh: &Shell) -> Result {
    for sanitizer in ["thread", "leak"] {
        cargo(sh, "test", sanitizer)?
            .args(packages(PUBLISHED))
            .args(["--tests", "--no-fail-fast", "--"])
            .args(SKIPPED.map(|test| format!("--skip={test}")))
            .run()?;
        cargo(sh, "run", sanitizer)?.args(STRESS_PROGRAM).args(["--", "--minutes", "1"]).run()?;
    }
    Ok(())
}

/// Returns a cargo command that builds everything with `sanitizer`, the standard library included.
fn cargo<'a>(sh: &'a Shell, command: &str, sanitizer: &str) -> Result<Cmd<'a>> {
    let host = cmd!(sh, "rustc --print host-tuple").read()?;
    let suppressions = sh.current_dir().join("xtask/tsan.supp");
    Ok(rebuilt_std::cargo(sh, command, &host)?
        .arg("--profile=stress")
        .env("RUSTFLAGS", format!("-Zsanitizer={sanitizer}"))
        .env("TSAN_OPTIONS", format!("halt_on_error=1 suppressions={}", suppressions.display())))
}
