//! The project's own commands. Run `cargo xtask` for the list.
//!
//! Every command waits for this program to build, so keep its dependencies few and small.

mod api;
mod cross;
mod imports;
mod layers;
mod loom;
mod nats;
mod oldest;
mod package;
mod properties;
mod rebuilt_std;
mod sanitize;
mod steps;
mod test_all;
mod tool;

use std::path::Path;
use std::process::ExitCode;

use xshell::{Cmd, Shell, cmd};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The crates that are published, each after those that it depends on.
const PUBLISHED: [&str; 8] = [
    "concrt-resource",
    "concrt-scheduler",
    "concrt-blocks",
    "concrt-agents",
    "concrt-parallel",
    "concrt-streams",
    "concrt",
    "concrt-nats",
];

/// Enables every feature of the libraries that needs no system library.
const PORTABLE_FEATURES: &str = "--features=concrt/checkpoint,concrt/futures,concrt/metrics,concrt/tokio,concrt/tracing,concrt/sim";

/// SQLite needs a C compiler for the target.
const SQLITE: &str = "--features=concrt/sqlite";

/// Enables every example, and its tests.
const EXAMPLE_FEATURES: &str = "--features=duplicates,gzip,log-report,nats,sales,tokio,visits";

/// Selects the program of the stress run.
const STRESS_PROGRAM: [&str; 3] =
    ["--package=concrt-testing", "--features=chains,sim", "--bin=stress"];

const USAGE: &str = "usage: cargo xtask COMMAND
  test-all                             every check that must pass
  bench [WORKLOAD...] [--runs N]       concrt beside other libraries; `scaling` and `growth` run the sweeps
  loom [FILTER]                        the model checks alone
  properties [--minutes N] [--seed S]  the property tests, again and again on fresh seeds
  stress [--minutes N] [--seed S]      random networks, pipelines and agents; also --crowded and --simulated
  sanitize                             the tests and the stress run under ThreadSanitizer, and a leak check
  cross [PLATFORM...] [-- FILTER]      the tests on i686, aarch64, windows and a NUMA guest, and a type-check
  nats [SERVER...] [-- FILTER]         the NATS tests on each of Debian's servers, singly and as a cluster
  oldest                               build on the oldest Rust and dependencies that the manifests allow
  api [--record [COMMIT]]              check that no released signature has changed, or add those of a release
  package                              package the crates, and build programs against the packages";

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("xtask: {error}");
    ExitCode::FAILURE
}

fn run() -> Result {
    let sh = Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().ok_or("xtask has no parent")?);
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if sh.var_os(api::AS_RUSTDOC).is_some() {
        return api::rustdoc(&arguments);
    }
    let (command, arguments) = arguments.split_first().ok_or(USAGE)?;
    match (command.as_str(), arguments) {
        ("test-all", []) => test_all::run(&sh),
        ("bench", _) => bench(&sh, arguments),
        ("loom", _) => loom::run(&sh, arguments),
        ("properties", _) => properties::run(&sh, arguments),
        ("stress", _) => stress(&sh, arguments),
        ("sanitize", []) => sanitize::run(&sh),
        ("cross", _) => cross::run(&sh, arguments),
        ("nats", _) => nats::run(&sh, arguments),
        ("oldest", []) => oldest::run(&sh),
        ("api", []) => api::check(&sh),
        ("api", [flag]) if flag == "--record" => api::record(&sh, None),
        ("api", [flag, commit]) if flag == "--record" => api::record(&sh, Some(commit)),
        ("package", []) => package::run(&sh),
        _ => Err(USAGE.into()),
    }
}

fn bench(sh: &Shell, arguments: &[String]) -> Result {
    // A feature is enabled only for the workloads that are named after it. The other workloads are
    // measured without these features, as most programs are built.
    let features = ["checkpoint", "etl", "nats", "sim"]
        .into_iter()
        .filter(|feature| arguments.iter().any(|workload| workload.starts_with(feature)))
        .map(|feature| format!("--features={feature}"));
    if arguments.iter().any(|workload| workload == "checkpoint") {
        cmd!(sh, "cargo build --release --example visits --features visits").run()?;
    }
    Ok(cmd!(sh, "cargo run --release --package concrt-bench {features...} -- {arguments...}")
        .run()?)
}

fn stress(sh: &Shell, arguments: &[String]) -> Result {
    Ok(cmd!(sh, "cargo run --profile=stress {STRESS_PROGRAM...} -- {arguments...}").run()?)
}

/// Returns `cargo test` for the whole workspace but the benchmarks. Its callers share one build,
/// since they all select the same packages and features.
fn workspace_tests(sh: &Shell) -> Cmd<'_> {
    cmd!(sh, "cargo test --locked --workspace --exclude concrt-bench --no-fail-fast").args([
        PORTABLE_FEATURES,
        SQLITE,
        EXAMPLE_FEATURES,
    ])
}

/// Returns what `cargo metadata` reports of a package in the workspace.
fn manifest_of(sh: &Shell, name: &str) -> Result<serde_json::Value> {
    let metadata = cmd!(sh, "cargo metadata --no-deps --format-version=1").read()?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let mut all = metadata["packages"].as_array().into_iter().flatten();
    Ok(all.find(|package| package["name"] == name).ok_or(format!("{name} is missing"))?.clone())
}

/// Returns the arguments that make cargo work on these packages.
fn packages(names: impl IntoIterator<Item = &'static str>) -> Vec<String> {
    names.into_iter().map(|name| format!("--package={name}")).collect()
}
