//! Every check that must pass.

use std::time::Instant;

use xshell::{Shell, cmd};

use crate::{PUBLISHED, Result, imports, layers, loom, with_loom};

/// A system tool that a step needs.
struct Tool {
    probe: &'static [&'static str],
    install: &'static str,
}

const HWLOC: Tool = Tool {
    probe: &["pkg-config", "--exists", "hwloc >= 2.5", "libudev"],
    install: "apt install pkg-config libhwloc-dev libudev-dev",
};
const NATS: Tool =
    Tool { probe: &["nats-server", "--version"], install: "apt install nats-server" };
const DENY: Tool =
    Tool { probe: &["cargo", "deny", "--version"], install: "cargo install --locked cargo-deny" };

type Step = (&'static str, Option<Tool>, fn(&Shell) -> Result);

const STEPS: [Step; 11] = [
    ("format", None, |sh| Ok(cmd!(sh, "cargo fmt --all --check").run()?)),
    ("layers", None, |sh| layers::check(sh).and(imports::check(sh))),
    ("clippy", None, |sh| {
        clippy(
            sh,
            &[
                "--workspace",
                "--all-targets",
                PORTABLE_FEATURES,
                "--features=concrt-bench/etl,concrt-bench/sim",
                LOG_REPORT,
            ],
        )
    }),
    ("each crate and feature alone", None, alone),
    ("tests, examples and stress", None, tests),
    ("one history in two builds", None, histories),
    ("docs", None, docs),
    ("loom", None, models),
    ("hwloc", Some(HWLOC), hwloc),
    ("nats", Some(NATS), nats),
    ("cargo-deny", Some(DENY), deny),
];

const PORTABLE_FEATURES: &str =
    "--features=concrt/futures,concrt/metrics,concrt/tracing,concrt/sim";
const LOG_REPORT: &str = "--features=concrt-examples-heavy/log-report";

pub fn run(sh: &Shell) -> Result {
    let in_ci = sh.var("CI").is_ok_and(|ci| ci == "true");
    let (mut summary, mut failed) = (String::new(), false);
    for (name, tool, step) in STEPS {
        println!("\n=== {name}");
        let start = Instant::now();
        let is_missing = |Tool { probe, .. }: &Tool| {
            sh.cmd(probe[0]).args(&probe[1..]).quiet().output().is_err()
        };
        let outcome = match tool.filter(is_missing) {
            Some(tool) if in_ci => {
                Err(format!("a tool is missing; `{}` installs it", tool.install).into())
            }
            Some(tool) => Ok(format!("skipped; `{}` installs what it needs", tool.install)),
            None => step(sh).map(|()| format!("passed in {:.0?}", start.elapsed())),
        };
        failed |= outcome.is_err();
        summary +=
            &format!("\n{name:<32}{}", outcome.unwrap_or_else(|error| format!("FAILED: {error}")));
    }
    println!("{summary}");
    if failed { Err("a step failed".into()) } else { Ok(()) }
}

fn clippy(sh: &Shell, arguments: &[&str]) -> Result {
    Ok(cmd!(sh, "cargo clippy --locked --quiet {arguments...} -- -D warnings").run()?)
}

/// In a build of the workspace, one crate's features can hide that another lacks them.
fn alone(sh: &Shell) -> Result {
    PUBLISHED.iter().try_for_each(|package| clippy(sh, &["--package", package]))?;
    ["futures", "metrics", "sim", "tracing"]
        .iter()
        .try_for_each(|feature| clippy(sh, &["--package=concrt", "--features", feature]))
}

fn tests(sh: &Shell) -> Result {
    Ok(cmd!(
        sh,
        "cargo test --locked --workspace --exclude concrt-bench --no-fail-fast {PORTABLE_FEATURES} {LOG_REPORT}"
    )
    .run()?)
}

fn histories(sh: &Shell) -> Result {
    let digest = |profile: &str| {
        cmd!(sh, "cargo run --locked --profile {profile} --package concrt-testing --no-default-features --features sim --bin histories").read()
    };
    match (digest("dev")?, digest("quick-release")?) {
        (debug, release) if debug == release && !debug.is_empty() => Ok(()),
        (debug, release) => {
            Err(format!("a debug build gives {debug:?}, and a release build {release:?}").into())
        }
    }
}

fn docs(sh: &Shell) -> Result {
    let packages = PUBLISHED.map(|package| format!("--package={package}"));
    Ok(cmd!(sh, "cargo doc --locked --no-deps {packages...} {PORTABLE_FEATURES}")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?)
}

fn models(sh: &Shell) -> Result {
    with_loom(sh, &["clippy", "--profile=test", "--lib"], &["-Dwarnings".into()])?;
    loom(sh, &[])
}

fn hwloc(sh: &Shell) -> Result {
    let layers = ["--package=concrt-resource", "--package=concrt-scheduler", "--features=hwloc"];
    let examples = ["--package=concrt-examples", "--package=concrt-examples-heavy"];
    let packages = &[&layers[..], &examples].concat();
    clippy(sh, &[&packages[..], &["--all-targets"]].concat())?;
    cmd!(sh, "cargo test --locked {layers...}").run()?;
    // Of the examples, only `topology` makes use of it.
    cmd!(sh, "cargo build --locked {packages...} --example topology --test demos").run()?;
    Ok(cmd!(sh, "cargo test --locked {packages...} --test demos topology").run()?)
}

fn nats(sh: &Shell) -> Result {
    let package = ["--package=concrt-examples-heavy", "--features=nats"];
    let targets = [&package[..], &["--example=nats_workers", "--test=nats"]].concat();
    clippy(sh, &targets)?;
    cmd!(sh, "cargo build --locked {targets...}").run()?;
    Ok(cmd!(sh, "cargo test --locked {package...} --test nats").run()?)
}

/// Advisories are left out, because they need the internet and change without the code.
fn deny(sh: &Shell) -> Result {
    cmd!(sh, "cargo fetch --locked").run()?;
    Ok(cmd!(sh, "cargo deny --offline --workspace check bans licenses sources").run()?)
}
