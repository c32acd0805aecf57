//! `fold`, `par_fold` and `consume`, which compute one value from a run's results.

use concrt_blocks::scheduler::{ErrorKind, Event};
use concrt_testing::{Tracker, assert_says, read_all, send_all};

use super::*;

#[test]
fn par_fold_uses_its_lanes_at_once_and_merges_every_state() {
    simulated(|| {
        let now = stopwatch();
        let add = |state: &mut Vec<_>, n| state.push(taking(10)(n));
        let mut merges = 0;
        let merge = |state: &mut Vec<_>, other| {
            merges += 1;
            state.extend(other);
        };
        let mut all = Pipeline::new(0..40).par_fold(4, Vec::new, add, merge).unwrap();
        all.sort();
        assert_eq!((all, merges), (Vec::from_iter(0..40), 3));
        assert!(now() < 150, "{}", now());
        assert_eq!(Pipeline::new(0..0).par_fold(4, || 7, |_, _| {}, |_, _| {}).unwrap(), 7);
    });
}

#[test]
fn a_par_fold_that_fails_merges_nothing_and_drops_its_states() {
    simulated(|| {
        let tracker = Tracker::default();
        let fold = |_: &mut _, n| {
            if n == 20 {
                planted()
            }
        };
        let outcome =
            Pipeline::new(0..).par_fold(3, || tracker.track(), fold, |_, _| unreachable!());
        assert_says(&outcome.unwrap_err(), &["par_fold@", "planted"]);
        assert_eq!(tracker.alive(), 0);
    });
}

#[test]
fn a_failure_wins_over_the_value_of_consume_unless_that_has_stopped_before_it() {
    simulated(|| {
        let numbers =
            || Pipeline::new(0..).try_map(|n| if n < 5 { Ok(n) } else { Err("five".into()) });
        let mut seen = Vec::new();
        let outcome = numbers().consume(|mut numbers| {
            seen.extend(&mut numbers);
            assert_eq!(numbers.next(), None);
        });
        assert_says(&outcome.unwrap_err(), &["five"]);
        assert_eq!(seen, [0, 1, 2, 3, 4]);
        assert_eq!(numbers().consume(|mut numbers| numbers.find(|&n| n == 4)).unwrap(), Some(4));
    });
}

#[test]
fn a_sender_that_consume_owns_ends_as_the_run_does_and_is_waited_for() {
    simulated(|| {
        for fails in [false, true] {
            let (target, written) = writer("writer");
            let sender = (&target).into_sender();
            let numbers = Pipeline::new(0..4)
                .try_map(|n| if n == 3 && fails { Err("three".into()) } else { Ok(n) });
            let outcome = numbers.consume(move |numbers| send_all(&sender, numbers));
            let expected = Vec::from_iter(0..4 - i32::from(fails));
            assert_eq!((outcome.is_err(), &*written.lock().unwrap()), (fails, &(expected, !fails)));
        }
    });
}

#[test]
fn consume_loses_no_job_of_a_shared_queue_in_silence() {
    simulated(|| {
        let queue = || {
            let (sender, jobs) = channel(10);
            send_all(&sender, 0..10);
            jobs
        };
        let jobs = queue();
        assert_eq!(Pipeline::from_source(&jobs).consume(|mut jobs| jobs.nth(2)).unwrap(), Some(2));
        assert_eq!(read_all(&jobs).0, Vec::from_iter(3..10));

        let mapped = |jobs| Pipeline::from_source(jobs).map(|job| job);
        let [first, second] = [queue(), queue()];
        let error = mapped(&first).consume(|mut jobs| jobs.next()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidState);
        assert_eq!(mapped(&second).take(4).consume(|all| all.count()).unwrap(), 4);
        assert_eq!(read_all(&second).0, Vec::from_iter(4..10));
    });
}

#[test]
fn consume_keeps_the_charge_of_the_result_in_hand() {
    simulated(|| {
        let budget = Budget::new(100);
        let has_ended = Event::new();
        let numbers = Pipeline::new((0..3).chain(std::iter::from_fn(|| {
            has_ended.set();
            None
        })));
        let used = numbers.capacity(8).charge(&budget, |_| 1).consume(|numbers| {
            has_ended.wait().unwrap();
            Vec::from_iter(numbers.map(|_| budget.used()))
        });
        assert_eq!((used.unwrap(), budget.used()), (vec![3, 2, 1], 0));
    });
}
