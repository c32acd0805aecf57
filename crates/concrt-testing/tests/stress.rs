//! A few seconds of the stress run.

#[test]
fn a_short_stress_run_passes_alone_in_a_crowd_and_simulated() {
    let emulator = std::env::var("CONCRT_TEST_EMULATOR").unwrap_or_default();
    for options in
        [&["--seed", "1"][..], &["--seed", "10000", "--crowded"], &["--seed", "1", "--simulated"]]
    {
        let mut words = emulator.split_whitespace().chain([env!("CARGO_BIN_EXE_stress")]);
        let mut stress = std::process::Command::new(words.next().unwrap());
        assert!(
            stress
                .args(words)
                .args(["--minutes", "0.07"])
                .args(options)
                .status()
                .unwrap()
                .success()
        );
    }
}
