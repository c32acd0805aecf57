//! The checks that build the standard library from its source.

use std::path::Path;

use xshell::{Cmd, Shell, cmd};

use crate::{PUBLISHED, Result, packages};

/// Cargo, with the standard library built for `target`.
pub fn cargo<'a>(sh: &'a Shell, command: &str, target: &str) -> Result<Cmd<'a>> {
    if !Path::new(&cmd!(sh, "rustc --print sysroot").read()?).join("lib/rustlib/src/rust").exists()
    {
        return Err("the source of the standard library is missing; `rustup component add rust-src` installs it".into());
    }
    Ok(cmd!(sh, "cargo {command} -Zbuild-std --target {target} --target-dir target/rebuilt-std")
        .env("RUSTC_BOOTSTRAP", "1"))
}

pub fn sanitize(sh: &Shell) -> Result {
    let host = cmd!(sh, "rustc --print host-tuple").read()?;
    let suppressions = format!(
        "halt_on_error=1 suppressions={}",
        sh.current_dir().join("xtask/tsan.supp").display()
    );
    for sanitizer in ["thread", "leak"] {
        let run = |command, arguments: &[String]| -> Result {
            let cargo = cargo(sh, command, &host)?.arg("--profile=stress").args(arguments);
            Ok(cargo
                .env("RUSTFLAGS", format!("-Zsanitizer={sanitizer}"))
                .env("TSAN_OPTIONS", &suppressions)
                .run()?)
        };
        // Those tests limit the address space, use up the mappings or descriptors, fork beside
        // running threads, or bound the resident memory, none of which a sanitizer survives.
        let tests = [
            "--tests",
            "--no-fail-fast",
            "--",
            "--skip=a_thread_that_the_system_refuses",
            "--skip=stay_within_one_budget",
            "--skip=through_a_kill_a_restart_and_a_pause",
            "--skip=unsanitized::",
        ]
        .map(String::from);
        run("test", &[&packages(PUBLISHED)[..], &tests].concat())?;
        run(
            "run",
            &[
                "--package=concrt-testing",
                "--features=chains,sim",
                "--bin=stress",
                "--",
                "--minutes",
                "1",
            ]
            .map(String::from),
        )?;
    }
    Ok(())
}
