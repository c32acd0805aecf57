//! Every operator gives the results of a plain model, for any width and schedule.

mod model;
mod run;
mod scenario;

use concrt_streams::blocks::scheduler::sim;
use concrt_testing::{properties, setup};
use proptest::prelude::*;

use self::scenario::{Event, Fault, Input, LatePolicy, Operator, Scenario, scenarios};
use crate::checkpoints::support::Ledger;

/// Runs `scenario` on threads and in the simulation, at each of the `widths`.
fn check(scenario: &Scenario, widths: &[usize], seed: u64) {
    let expected = model::expect(scenario);
    let mut first = None;
    for (&width, index) in widths.iter().zip(0..) {
        let run = || {
            let _setup = setup(1 + (seed.wrapping_add(index) % 3) as usize);
            run::run(scenario, width, None)
        };
        for outcome in [run(), sim::run(seed.wrapping_add(index), run)] {
            // The model leaves open in which order a window's events are folded and merged.
            assert_eq!(outcome.with_sorted_windows(), expected, "at width {width}");
            assert_eq!(&outcome, first.get_or_insert_with(|| outcome.clone()), "at width {width}");
        }
    }
}

/// Runs `scenario` as a job, and resumes that from three of its checkpoints at other widths.
fn check_resuming(scenario: &Scenario, width: usize, seed: u64) {
    let expected = run::run(scenario, 1, None);
    let ledger = Ledger::default();
    let check = |ledger: &Ledger<_>, width| {
        let _setup = setup(2);
        assert_eq!(run::run(scenario, width, Some(ledger)), expected, "at width {width}");
    };
    sim::run(seed, || check(&ledger, width));
    let crashes = ledger.crashes();
    for (crashed, width) in crashes.iter().step_by(crashes.len().div_ceil(3).max(1)).zip(1..) {
        check(crashed, width);
    }
}

proptest! {
    #![proptest_config(properties(256))]

    #[test]
    fn every_operator_agrees_with_a_model_that_sorts_first(
        scenario in scenarios(), width in 2..9usize, seed: u64,
    ) {
        check(&scenario, &[1, width], seed);
    }

    #[test]
    fn every_operator_gives_the_same_results_if_its_job_resumes(
        mut scenario in scenarios(), width in 1..5usize, seed: u64,
    ) {
        for input in &mut scenario.inputs {
            input.fails_at_end = false;
            input.capacity.get_or_insert(4);
            if input.policy == LatePolicy::Send {
                input.policy = LatePolicy::Call;
            }
        }
        // In a job, a merge does not keep a failure of its side waiting for its turn.
        if matches!(scenario.fault, Fault::Time(_)) {
            scenario.fault = Fault::None;
        }
        check_resuming(&scenario, width, seed);
    }
}

/// The shards then lend their states to the last stage, also while they have failures to give.
#[test]
fn far_more_results_than_events_agree_with_the_model() {
    let events = (0..12).map(|id| Event { id, key: id % 4, time: id / 3 * 4000 + id });
    for (operator, fault) in [
        (Operator::Sliding { length: 3000, step: 1, offset: 0 }, Fault::None),
        (Operator::Sliding { length: 3000, step: 1, offset: 0 }, Fault::Function(10)),
        (Operator::Process { repeats: 3000 }, Fault::None),
        (Operator::Process { repeats: 3000 }, Fault::Key(10)),
    ] {
        let input = Input {
            events: events.clone().collect(),
            lateness: 2,
            max_leap: None,
            policy: LatePolicy::Fail,
            fails_at_end: false,
            capacity: None,
        };
        let scenario = Scenario { inputs: vec![input], split: 1, operator, fault, skips: false };
        assert!(model::expect(&scenario).rows.len() > 10_000);
        check(&scenario, &[1, 3], 1);
    }
}
