//! Saved stages, values, stops and failures.

use std::fmt::Debug;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use concrt_streams::blocks::scheduler::{Context, ErrorKind, Event, Result, block_on, sim};
use concrt_streams::blocks::{Batching, Pipeline};
use concrt_streams::checkpoint::{Job, JobErrorKind, Save};
use concrt_streams::{EventTime, Timed, Window, Windowed};

use super::assert_fails;
use super::support::{Items, Ledger};
use crate::{secs, simulated, timed};

/// Checks that `run` pushes the `expected` results, also if it resumes from any of its checkpoints.
fn check_resumes<T: Clone + Debug + PartialEq + Send + 'static>(
    expected: impl IntoIterator<Item = T>,
    run: impl Fn(&Job, &Ledger<Vec<T>>) -> Result<()>,
) {
    let (expected, resumes) = (Vec::from_iter(expected), AtomicUsize::new(0));
    sim::check(5, || {
        let _setup = concrt_testing::setup(2);
        let first = Ledger::default();
        run(&first.job(), &first).unwrap();
        assert_eq!(first.results(), expected);
        for ledger in first.crashes() {
            run(&ledger.job(), &ledger).unwrap();
            assert_eq!(ledger.results(), expected);
            resumes.fetch_add(1, Relaxed);
        }
    });
    assert!(resumes.into_inner() >= 10, "there are too few checkpoints");
}

fn numbers<'a>(job: &Job) -> Pipeline<'a, i64> {
    job.source("numbers", Items::new(0..30)).unwrap().capacity(2)
}

#[test]
fn numbers_go_on_where_they_were() {
    check_resumes((0..30).step_by(2).enumerate(), |job, ledger| {
        numbers(job).filter(|n| n % 2 == 0).saved("index").enumerate().for_each(|n| ledger.push(n))
    });
}

#[test]
fn keyed_states_are_saved_and_their_results_keep_the_order_of_the_items() {
    let sums = (0..30).map(|n| (n % 4..=n).step_by(4).sum::<i64>());
    check_resumes(sums, |job, ledger| {
        let width = if job.is_resumed() { 3 } else { 2 };
        let add = |sum: &mut Option<i64>, n| Ok(*sum.insert(sum.unwrap_or(0) + n));
        numbers(job).saved("sums").map_by_key(width, |n| n % 4, add).for_each(|n| ledger.push(n))
    });
}

#[test]
fn a_keyed_fold_gives_its_keys_once_in_the_order_in_which_they_came() {
    check_resumes([(0, 10), (-1, 10), (-2, 10)], |job, ledger| {
        let counts = numbers(job).saved("counts").fold_by_key(2, |n| -n % 3, || 0, |n, _| *n += 1);
        counts.for_each(|count| ledger.push(count))
    });
}

#[test]
fn a_key_whose_state_is_taken_is_forgotten() {
    let pairs = (0..28).filter(|n| n % 4 < 2).map(|n| (n, n + 2));
    check_resumes(pairs.chain([(28, -1), (29, -1)]), |job, ledger| {
        let pairs = numbers(job).saved("pairs").process_by_key(
            2,
            |n| n % 2,
            |_, waiting, n, out| {
                match waiting.take() {
                    Some(first) => out.emit((first, n)),
                    None => *waiting = Some(n),
                }
                Ok(())
            },
            |_, first, out| {
                out.emit((first, -1));
                Ok(())
            },
        );
        pairs.for_each(|pair| ledger.push(pair))
    });
}

#[test]
fn a_fold_and_a_value_count_each_item_once() {
    check_resumes([(435, 30)], |job, ledger| {
        let count = job.value("count", 0)?;
        let counted = numbers(job).par_map(2, |n| count.with(|count| (*count += 1, n).1));
        let sum = counted.saved("sum").fold(0, |sum, n| sum + n)?;
        ledger.push((sum, count.get()));
        Ok(())
    });
}

#[test]
fn a_checkpoint_waits_for_calls_batches_and_a_throttle() {
    check_resumes((0..30).flat_map(|n| [n, n]), |job, ledger| {
        let slowly =
            async |n: i64| Ok(Context::sleep_async(secs(n as u64 % 3)).await.map(|()| n)?);
        numbers(job)
            .map_async(3, slowly)
            .par_flat_map(2, |n| [n, n])
            .batch(Batching::new(7).max_age(secs(100_000)))
            .flat_map(|batch| batch)
            .throttle(2, secs(1))
            .try_for_each(|n| Ok(Context::sleep(secs(1)).map(|()| ledger.push(n))?))
    });
}

#[test]
fn an_async_end_is_a_part_of_the_job() {
    check_resumes(0..30, |job, ledger| {
        let ledger = ledger.clone();
        block_on(numbers(job).for_each_async(1, move |n| {
            let ledger = ledger.clone();
            async move { Ok(Context::yield_async().await.map(|()| ledger.push(n))?) }
        }))
    });
}

#[test]
fn a_side_that_has_ended_and_has_closed_its_windows_does_not_stop_the_checkpoints() {
    let count = |events: Timed<'static, i64>, name| {
        let tens = Window::tumbling(secs(10));
        events.saved(name).window(1, tens, |_| (), || 0, |n, _| *n += 1, |n, other| *n += other)
    };
    check_resumes([11, 10, 10], |job, ledger| {
        let short = count(timed(job.source("short", Items::new([1, 2]))?, 0), "first");
        let short = timed(short.map(|window| window.start.as_secs()), 0);
        count(short.merge(timed(numbers(job), 0)), "both").for_each(|n| ledger.push(n.value))
    });
}

/// Counts the numbers of both sources in windows of ten, until the job has read `stop_at`.
fn count_until(ledger: &Ledger<Vec<i64>>, sources: [Items<i64>; 2], stop_at: i64) -> Result<bool> {
    let (job, stop) = (ledger.job(), Event::new());
    let [left, right] = sources;
    let left = job.source("left", left)?.until(&stop).inspect(|&n| {
        if n == stop_at {
            stop.set();
        }
    });
    let both = timed(left, 0).merge(timed(job.source("right", right)?, 0));
    let both = both.on_late(|late| {
        ledger.push(-late.event);
        Ok(())
    });
    let counts = both.saved("counts").window(
        2,
        Window::tumbling(secs(10)),
        |_| (),
        || 0,
        |n, _| *n += 1,
        |_, _| (),
    );
    counts.for_each(|count| ledger.push(count.value))?;
    Ok(job.is_finished())
}

#[test]
fn a_stop_ends_all_sources_and_keeps_the_windows_open() {
    simulated(|| {
        let ledger = Ledger::default();
        assert!(!count_until(&ledger, [Items::open(0..15), Items::open(0..99)], 14).unwrap());
        assert!(ledger.results().len() <= 1, "{:?}", ledger.results());
        assert!(count_until(&ledger, [Items::new(0..25), Items::new(0..99)], -1).unwrap());
        assert_eq!(ledger.results(), [20, 20, 15, 10, 10, 10, 10, 10, 10, 9]);
    });
}

#[test]
fn a_side_that_had_ended_may_grow_and_its_events_are_late_if_time_has_passed_them() {
    simulated(|| {
        let (ledger, stop) = (Ledger::default(), Event::new());
        let stop_when_quiet = stop.clone();
        let job = ledger.job();
        let left = timed(job.source("left", Items::open(0..15)).unwrap().until(&stop), 0);
        let both = left.merge(timed(job.source("right", Items::new([1])).unwrap(), 0));
        let stopper = concrt_testing::threads::spawn(move || {
            (Context::sleep(secs(1)), stop_when_quiet.set())
        });
        let tens = Window::tumbling(secs(10));
        let counts = both.saved("counts").window(1, tens, |_| (), || 0, |n, _| *n += 1, |_, _| ());
        counts.for_each(|count| ledger.push(count.value)).unwrap();
        stopper.join();
        assert_eq!(ledger.results(), [11]);

        count_until(&ledger, [Items::new(0..20), Items::new([1, 5, 16])], -1).unwrap();
        assert_eq!(ledger.results(), [11, -5, 11]);
    });
}

#[test]
fn a_finished_job_does_nothing_and_refuses_a_source_that_has_grown() {
    simulated(|| {
        let ledger = Ledger::default();
        let run = |count| count_until(&ledger, [Items::new(0..count), Items::new(0..5)], -1);
        assert!(run(5).unwrap());
        let checkpoints = ledger.checkpoints();
        assert!(run(5).unwrap());
        assert_fails(run(6), JobErrorKind::InputGrew, &[r#"the source "left" has grown"#]);
        assert_fails(run(4), JobErrorKind::InputChanged, &["it has fewer items"]);
        assert_eq!((ledger.results(), ledger.checkpoints()), (vec![10], checkpoints));
    });
}

#[test]
fn no_checkpoint_passes_over_an_item_that_has_failed() {
    #[derive(Clone, Copy, PartialEq)]
    enum Place {
        Stage,
        Consumer,
        Panic,
        Nowhere,
    }
    sim::check(40, || {
        let _setup = concrt_testing::setup(2);
        let ledger = Ledger::default();
        let run = |place, bad: i64| {
            let stop = Event::new();
            let check = |here, n| {
                // A stop at the same moment must not make the end look clean.
                let is_bad = here == place && n == bad;
                if is_bad { Err((stop.set(), "bad item").1.into()) } else { Ok(n) }
            };
            let stages =
                numbers(&ledger.job()).until(&stop).try_par_map(2, |n| check(Place::Stage, n));
            stages.try_for_each(|n| {
                check(Place::Panic, n).unwrap_or_else(|_| std::panic::resume_unwind(Box::new(())));
                check(Place::Consumer, n).map(|n| ledger.push(n))
            })
        };
        assert_eq!(run(Place::Stage, 8).unwrap_err().kind(), ErrorKind::Failed);
        assert_eq!(run(Place::Consumer, 14).unwrap_err().kind(), ErrorKind::Failed);
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(Place::Panic, 20)))
            .unwrap_err();
        run(Place::Nowhere, 0).unwrap();
        assert_eq!(ledger.results(), Vec::from_iter(0..30));
    });
}

#[test]
fn a_job_that_is_canceled_or_dropped_takes_no_last_checkpoint() {
    simulated(|| {
        let ledger = Ledger::<()>::default();
        let job = ledger.job().every(secs(3600));
        let canceled = numbers(&job).with_network(|network| network.cancel()).for_each(drop);
        assert_eq!(canceled.unwrap_err().kind(), ErrorKind::Canceled);

        let job = ledger.job().every(secs(3600));
        let slowly = async |_| Ok(Context::sleep_async(secs(1)).await?);
        let run = numbers(&job).capacity(64).for_each_async(1, slowly);
        block_on(Context::timeout(secs(5), run)).unwrap_err();
        Context::sleep(secs(7200)).unwrap();
        assert!(ledger.checkpoints().is_empty());
    });
}

#[test]
fn saved_stages_also_run_in_a_pipeline_that_is_no_job() {
    let counts =
        Pipeline::new([5, 7, 5]).saved("counts").fold_by_key(2, |&n| n, || 0, |n, _| *n += 1);
    let counts = counts.saved("index").enumerate().collect::<Vec<_>>();
    assert_eq!(counts.unwrap(), [(0, (5, 2)), (1, (7, 1))]);
}

#[test]
fn the_results_of_a_window_can_wait_in_a_second_operator() {
    let run = |ledger: &Ledger<Vec<i64>>| {
        let seconds = timed(ledger.job().source("seconds", Items::new(0..30)).unwrap(), 0);
        let (tens, add) = (Window::tumbling(secs(10)), |sum: &mut i64, n| *sum += n);
        let sums = seconds.saved("sums").window(1, tens, |_| (), || 0, add, add);
        let sorted = sums.event_time(Windowed::time, secs(60)).saved("sorted").sorted();
        sorted.for_each(|sum| ledger.push(sum.value)).unwrap();
        assert_eq!(ledger.results(), [45, 145, 245]);
    };
    simulated(|| {
        let ledger = Ledger::default();
        run(&ledger);
        ledger.crashes().iter().for_each(run);
    });
}
