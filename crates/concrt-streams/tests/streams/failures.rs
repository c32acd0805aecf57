//! Failures and early stops that the model in `properties` does not cover.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::panic::resume_unwind;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use concrt_streams::blocks::scheduler::{Context, ErrorKind, sim};
use concrt_streams::blocks::{Block, BlockBuilder, Pipeline, discard, is_discarding};
use concrt_streams::{EventTime, KeyContext, Timestamp, Window};
use concrt_testing::{Tracker, assert_says, collect, read_all, send_all, setup};

use crate::{counts, secs, simulated, timed};

#[test]
fn a_panic_in_merge_comes_after_the_same_results_at_every_width() {
    let _setup = setup(2);
    let merge = |all: &mut Vec<i64>, more: Vec<i64>| {
        all.extend(more);
        if all.contains(&40) {
            resume_unwind(Box::new("boom"));
        }
    };
    let runs = [1, 2, 7].map(|width| {
        let (events, window) =
            (timed(Pipeline::new(0..100), 0), Window::sliding(secs(20), secs(5)));
        let results = events.window(width, window, |n| n % 3, Vec::new, Vec::push, merge);
        let (results, failure) = read_all(&results.name("sum").start());
        let failure = failure.unwrap();
        assert_eq!((failure.kind(), failure.origin()), (ErrorKind::Panicked, Some("sum")));
        results
    });
    assert!(runs[0].len() >= 24 && runs[0] == runs[1] && runs[0] == runs[2], "{runs:?}");
}

#[test]
fn a_key_whose_hash_changes_fails_the_run_and_hangs_nothing() {
    #[derive(Clone, PartialEq, Eq)]
    struct Fickle;
    impl Hash for Fickle {
        fn hash<H: Hasher>(&self, hasher: &mut H) {
            RandomState::new().hash_one(0).hash(hasher);
        }
    }

    let _setup = setup(2);
    let (events, window) = (timed(Pipeline::new(0..1000), 0), Window::sessions(secs(5)));
    let error = events.window(2, window, |_| Fickle, || (), |(), _| {}, |(), ()| {}).for_each(drop);
    assert_says(&error.unwrap_err(), &["a key keeps its hash"]);
}

#[test]
fn a_block_that_skips_errors_loses_only_the_events_that_failed() {
    simulated(|| {
        let time = |&second: &i64| match second {
            13 => resume_unwind(Box::new("unlucky")),
            _ => Timestamp::from_secs(second),
        };
        let block = BlockBuilder::new().skip_errors().pipeline(|events| {
            counts(events.event_time(time, Duration::ZERO), Window::tumbling(secs(10)))
        });
        send_all(&block, (0..15).chain([1, 2, 3]).chain(15..30));
        block.close();
        assert_eq!(collect(&block), [(0, 10), (10, 9), (20, 10)]);
        assert_eq!(block.stats().errors, 4);
    });
}

#[test]
fn an_early_stop_in_the_middle_of_endless_results_drops_every_state() {
    simulated(|| {
        let tracker = Tracker::default();
        let window = Window::sliding(secs(1_000_000_000), secs(1));
        let events = timed(Pipeline::new([0, 1, 2, 3, 900_000_000, 900_000_001]), 0);
        let state = || Arc::new(tracker.track());
        let windows = events.window(3, window, |&n| n, state, |_, _| {}, |_, _| {});
        assert_eq!(windows.take(5000).fold(0, |count, _| count + 1).unwrap(), 5000);
        assert_eq!(tracker.alive(), 0);
    });
}

#[test]
fn a_failure_downstream_ends_timers_that_give_nothing() {
    let _setup = setup(2);
    let tick = |cx: &mut KeyContext<'_, ()>| {
        cx.set_timer(cx.time() + Duration::from_nanos(1));
        Ok(())
    };
    let events = timed(Pipeline::new([0, 1_000_000]), 0);
    let endless = events.process_by_key(
        2,
        |_| (),
        |(), _: &mut Option<()>, _, cx| tick(cx),
        |(), _, cx| tick(cx),
    );
    let failing = Pipeline::new([()]).try_map(|()| {
        Context::sleep(Duration::from_millis(20))?;
        Err("the disk is full".into())
    });
    assert_says(&endless.merge(failing).for_each(drop).unwrap_err(), &["the disk is full"]);
}

/// A job from a queue is acknowledged only if it is dropped as a discard.
#[test]
fn events_that_are_used_up_or_dropped_as_late_are_discarded() {
    static LOST: Mutex<Vec<i64>> = Mutex::new(Vec::new());
    #[derive(Clone)]
    struct Job(i64);
    impl Drop for Job {
        fn drop(&mut self) {
            LOST.lock().unwrap().extend(Some(self.0).filter(|_| !is_discarding()));
        }
    }

    let _setup = setup(2);
    let jobs = || {
        let jobs = Pipeline::new([10, 1, 11, 12, 30].map(Job));
        jobs.event_time(|job| Timestamp::from_secs(job.0), Duration::ZERO).drop_late()
    };
    jobs().join(jobs(), secs(1), |_| (), |_| ()).for_each(discard).unwrap();
    jobs().lookup(jobs(), |_| (), |_| ()).for_each(discard).unwrap();
    let window = Window::sliding(secs(3), secs(1));
    let windows = jobs().window(2, window, |_| (), Vec::new, Vec::push, Vec::extend);
    windows.for_each(discard).unwrap();
    assert_eq!(*LOST.lock().unwrap(), []);
}

/// The results for which a shard's state is lent may then be stuck in the very stage that waits.
#[test]
fn a_failure_ends_a_wait_for_a_shard_that_is_lent() {
    sim::check(2000, || {
        let _setup = setup(2);
        // The lanes are used until the first round, which fails, has reached the last stage. Each
        // call of `is_canceling` lets other threads run in the middle of a later round.
        let key = |_: &i64| _ = Context::is_canceling();
        let events = timed(Pipeline::new([1, 0].into_iter().chain(1..100)), 0);
        let windows =
            events.window(2, Window::tumbling(secs(1)), key, || (), |(), _| {}, |(), ()| {});
        assert_says(&windows.for_each(drop).unwrap_err(), &["before the watermark"]);
    });
}
