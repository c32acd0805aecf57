//! A few seconds of the stress run.

#[test]
fn a_short_stress_run_passes_alone_in_a_crowd_and_simulated() {
    for options in
        [&["--seed", "1"][..], &["--seed", "10000", "--crowded"], &["--seed", "1", "--simulated"]]
    {
        let mut stress = concrt_testing::command(&[], env!("CARGO_BIN_EXE_stress").as_ref());
        assert!(stress.args(["--minutes", "0.07"]).args(options).status().unwrap().success());
    }
}
