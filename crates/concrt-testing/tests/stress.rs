//! A few seconds of the stress run.

#[test]
fn a_short_stress_run_passes() {
    let mut stress = std::process::Command::new(env!("CARGO_BIN_EXE_stress"));
    assert!(stress.args(["--minutes", "0.1", "--seed", "1"]).status().unwrap().success());
}
