//! Every check that must pass, ordered so that no core is idle.
//!
//! ```text
//! MODELS ─────────────────────────────┐
//! BUILD_TESTS ──┬── TESTS ────────────┼── LAST
//!               ├── NATS_AND_DOCS ────┤
//!               └── LINTS ────────────┘
//! ```
//!
//! Many tests mostly wait, so the tests are built first and run while the other checks compute.
//! The builds of `MODELS` and `LINTS` run at the lowest priority, because some tests measure time.
//!
//! Cargo locks `target/debug` while it builds, but not while it runs tests. `MODELS` builds in
//! other directories, and so never waits for that lock.

use std::thread::{self, JoinHandle};

use xshell::{Shell, cmd};

use crate::steps::{Outcome, Outcomes, run_timed, summarize};
use crate::tool::{HWLOC, Tool, background_cargo};
use crate::{
    EXAMPLE_FEATURES, PORTABLE_FEATURES, PUBLISHED, Result, SQLITE, api, imports, layers, loom,
    packages, workspace_tests,
};

const NATS: Tool =
    Tool { probe: &["nats-server", "--version"], install: "apt install nats-server" };
const DENY: Tool =
    Tool { probe: &["cargo", "deny", "--version"], install: "cargo install --locked cargo-deny" };

struct Step {
    name: &'static str,
    /// Without this tool the step is skipped, or in CI fails.
    needs: Option<Tool<'static>>,
    run: fn(&Shell) -> Result,
}

const MODELS: &[Step] = &[
    Step { name: "loom", needs: None, run: models },
    Step { name: "an optimised build", needs: None, run: |sh| optimised_history(sh).map(drop) },
];

const BUILD_TESTS: &[Step] =
    &[Step { name: "building the tests", needs: None, run: |sh| test(sh, &["--no-run"]) }];

const TESTS: &[Step] = &[Step {
    name: "tests, examples and stress",
    needs: None,
    run: |sh| test(sh, &["--tests", "--", "--skip", NEEDS_NATS]),
}];

/// Some doc tests also start a NATS server. They follow the NATS tests, so that two processes do
/// not choose the same free port.
const NATS_AND_DOCS: &[Step] = &[
    Step { name: "nats", needs: Some(NATS), run: |sh| test(sh, &["--tests", "--", NEEDS_NATS]) },
    Step { name: "doc tests", needs: None, run: doc_tests },
];

/// The first two steps build nothing, which lets the tests start before clippy takes cargo's lock.
const LINTS: &[Step] = &[
    Step { name: "format", needs: None, run: |sh| Ok(cmd!(sh, "cargo fmt --all --check").run()?) },
    Step { name: "layers", needs: None, run: |sh| layers::check(sh).and(imports::check(sh)) },
    Step { name: "clippy", needs: None, run: clippy_on_workspace },
    Step { name: "each crate and feature alone", needs: None, run: clippy_on_each_alone },
    Step { name: "docs", needs: None, run: docs },
    Step { name: "the released API", needs: Some(HWLOC), run: api::check },
    Step { name: "building with hwloc", needs: Some(HWLOC), run: build_with_hwloc },
];

const LAST: &[Step] = &[
    Step { name: "one history in two builds", needs: None, run: compare_histories },
    // This step replaces the program `topology`, which `TESTS` runs.
    Step { name: "hwloc", needs: Some(HWLOC), run: test_with_hwloc },
    Step { name: "cargo-deny", needs: Some(DENY), run: deny },
];

/// Part of the name of every test that starts a NATS server.
const NEEDS_NATS: &str = "on_nats";

/// The packages that behave differently with hwloc. They are always selected together, so that the
/// libraries are built with hwloc only once.
const WITH_HWLOC: [&str; 5] = [
    "--package=concrt-resource",
    "--package=concrt-scheduler",
    "--package=concrt-examples",
    "--package=concrt-example-tests",
    "--features=hwloc",
];

/// The test programs to run with hwloc, each with a filter for the tests that depend on the
/// machine's topology. An empty filter selects all tests.
const HWLOC_TESTS: [(&str, &str); 4] = [
    ("--lib", ""),
    ("--test=resource", ""),
    ("--test=scheduler", "policies::"),
    ("--test=examples", "topology"),
];

pub fn run(sh: &Shell) -> Result {
    let models = spawn_steps(sh, MODELS);
    let mut outcomes = run_steps(sh, BUILD_TESTS);
    let lists = [TESTS, NATS_AND_DOCS, LINTS].map(|steps| spawn_steps(sh, steps));
    for list in lists.into_iter().chain([models]) {
        outcomes.extend(list.join().map_err(|_| "a step panicked")?);
    }
    outcomes.extend(run_steps(sh, LAST));
    summarize(&outcomes)
}

fn spawn_steps(sh: &Shell, steps: &'static [Step]) -> JoinHandle<Outcomes> {
    let sh = sh.clone();
    thread::spawn(move || run_steps(&sh, steps))
}

/// Runs the steps in order, and goes on after a step that fails.
fn run_steps(sh: &Shell, steps: &[Step]) -> Outcomes {
    steps.iter().map(|step| (step.name, run_step(sh, step))).collect()
}

fn run_step(sh: &Shell, step: &Step) -> Outcome {
    if let Some(tool) = &step.needs
        && let Err(reason) = tool.require(sh)
    {
        let is_ci = sh.var("CI").is_ok_and(|ci| ci == "true");
        return if is_ci { Outcome::Failed(reason) } else { Outcome::Skipped(reason) };
    }
    run_timed(step.name, || (step.run)(sh))
}

fn test(sh: &Shell, arguments: &[&str]) -> Result {
    Ok(workspace_tests(sh).args(arguments).run()?)
}

fn doc_tests(sh: &Shell) -> Result {
    match NATS.require(sh) {
        Ok(()) => test(sh, &["--doc"]),
        Err(_) => test(sh, &["--doc", "--", "--skip", "nats"]),
    }
}

fn clippy(sh: &Shell, arguments: &[&str]) -> Result {
    let clippy = background_cargo(sh).args(["clippy", "--locked", "--quiet"]);
    Ok(clippy.args(arguments).args(["--", "-Dwarnings"]).run()?)
}

fn clippy_on_workspace(sh: &Shell) -> Result {
    // The feature `hwloc` of the examples' tests only adds a test, and needs no system library.
    let others = "--features=concrt-bench/checkpoint,concrt-bench/etl,concrt-bench/nats,\
                  concrt-bench/sim,concrt-example-tests/hwloc";
    clippy(
        sh,
        &["--workspace", "--all-targets", PORTABLE_FEATURES, SQLITE, EXAMPLE_FEATURES, others],
    )
}

/// In a build of the workspace, a feature that one crate enables can hide that another crate needs
/// the feature and does not enable it.
fn clippy_on_each_alone(sh: &Shell) -> Result {
    for package in PUBLISHED {
        clippy(sh, &["--package", package])?;
    }
    for feature in ["checkpoint", "futures", "metrics", "sim", "tokio", "tracing"] {
        clippy(sh, &["--package=concrt", "--features", feature])?;
    }
    Ok(())
}

fn docs(sh: &Shell) -> Result {
    Ok(background_cargo(sh)
        .args(["doc", "--locked", "--no-deps", PORTABLE_FEATURES, SQLITE])
        .args(packages(PUBLISHED))
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?)
}

fn models(sh: &Shell) -> Result {
    loom::clippy(sh)?;
    // Models map and unmap a stack for each thread of each schedule. Two at a time in one process
    // slow each other down, and other checks keep the second core busy anyway.
    loom::run(sh, &["--test-threads=1".into()])
}

/// Builds and runs the program `histories` without debug assertions, and returns its output.
fn optimised_history(sh: &Shell) -> Result<String> {
    Ok(background_cargo(sh)
        .args(["run", "--locked", "--profile=quick-release", "--package=concrt-testing"])
        .args(["--no-default-features", "--features=sim", "--bin=histories"])
        .read()?)
}

/// Checks that a seed gives the same simulation in a debug build and in a release build.
fn compare_histories(sh: &Shell) -> Result {
    // The debug program was built with the tests, into the same directory as this program.
    let debug_program = std::env::current_exe()?.with_file_name("histories");
    let debug = cmd!(sh, "{debug_program}").read()?;
    let release = optimised_history(sh)?;
    if debug == release && !debug.is_empty() {
        return Ok(());
    }
    Err(format!("a debug build gives {debug:?}, and a release build {release:?}").into())
}

/// Lints the code that is behind the feature `hwloc`, and builds the tests for `test_with_hwloc`.
fn build_with_hwloc(sh: &Shell) -> Result {
    clippy(sh, &["--package=concrt-resource", "--features=hwloc", "--all-targets"])?;
    clippy(sh, &["--package=concrt-examples", "--features=hwloc", "--example=topology"])?;
    let programs = HWLOC_TESTS.map(|(program, _)| program);
    let build = background_cargo(sh).args(["test", "--locked", "--no-run"]);
    Ok(build.args(WITH_HWLOC).args(programs).run()?)
}

fn test_with_hwloc(sh: &Shell) -> Result {
    // `cargo test` builds no example when it is asked for particular test programs.
    cmd!(sh, "cargo build --locked {WITH_HWLOC...} --example=topology").run()?;
    for (program, filter) in HWLOC_TESTS {
        cmd!(sh, "cargo test --locked {WITH_HWLOC...} {program} -- {filter}").run()?;
    }
    Ok(())
}

/// Advisories are left out, because they need the internet and change while the code does not.
fn deny(sh: &Shell) -> Result {
    cmd!(sh, "cargo fetch --locked").run()?;
    Ok(cmd!(sh, "cargo deny --offline --workspace check bans licenses sources").run()?)
}
