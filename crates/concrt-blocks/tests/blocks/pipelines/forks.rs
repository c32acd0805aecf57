//! `fork` and `partition`, whose branches run side by side and succeed or fail together.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use concrt_blocks::scheduler::{CurrentScheduler, Error, ErrorKind, Event, Result};
use concrt_testing::{assert_says, read_all, scheduler, send_all};

use super::*;

fn collect<T: Send + 'static>(all: Pipeline<'_, T>) -> Result<Vec<T>> {
    all.collect()
}

/// A branch that takes `delay` milliseconds for each number, and fails on `bad`.
fn failing_on(bad: u32, delay: u64) -> impl Fn(Pipeline<'_, u32>) -> Result<()> + Copy {
    move |all| {
        all.try_for_each(|n| if taking(delay)(n) == bad { Err("bad".into()) } else { Ok(()) })
    }
}

#[test]
fn the_branches_borrow_overlap_and_hold_up_the_source() {
    simulated(|| {
        let now = stopwatch();
        let pulled = AtomicU32::new(0);
        let mut seen = Vec::new();
        let numbers = Pipeline::new((0..200).inspect(|_| _ = pulled.fetch_add(1, Relaxed)));
        let (count, ()) = numbers
            .fork(
                |all| all.map(taking(20)).consume(|all| all.count()),
                |all| {
                    all.for_each(|n| {
                        assert!(pulled.load(Relaxed) < taking(30)(n) + 50);
                        seen.push(n);
                    })
                },
            )
            .unwrap();
        assert_eq!((count, seen), (200, Vec::from_iter(0..200)));
        assert!(now() < 200 * 31, "{}", now());
    });
}

#[test]
fn a_branch_goes_on_when_the_other_has_ended_early_or_never_runs() {
    simulated(|| {
        let all = Vec::from_iter(0..100);
        let numbers = || Pipeline::new(0..100);
        assert_eq!(
            numbers().fork(|all| collect(all.take(2)), collect).unwrap(),
            (vec![0, 1], all.clone())
        );
        assert_eq!(numbers().fork(collect, |_| Ok(())).unwrap().0, all);
        let first = |odd: Pipeline<'_, _>| odd.consume(|mut odd| odd.next());
        let (even, odd) = numbers().partition(|n| n % 2 == 0, collect, first).unwrap();
        assert_eq!((even.len(), odd), (50, Some(1)));
    });
}

#[test]
fn the_run_ends_when_both_branches_have_though_its_source_is_endless_or_quiet() {
    simulated(|| {
        let (sender, quiet) = channel(4);
        send_all(&sender, 0..3);
        let from_queue = Pipeline::from_source(&quiet);
        drop(quiet);
        for numbers in [Pipeline::new(0..), from_queue] {
            let firsts = numbers.fork(|all| collect(all.take(1)), |all| collect(all.take(3)));
            assert_eq!(firsts.unwrap(), (vec![0], vec![0, 1, 2]));
        }
    });
}

#[test]
fn the_source_stops_once_neither_branch_reads_though_both_are_still_at_work() {
    simulated(|| {
        let pulled = AtomicU32::new(0);
        let numbers = Pipeline::new((0..10_000).inspect(|_| _ = pulled.fetch_add(1, Relaxed)));
        let lingering = |all: Pipeline<'_, u32>| collect(all.take(1)).inspect(|_| sleep(1000));
        assert_eq!(numbers.capacity(4).fork(lingering, lingering).unwrap(), (vec![0], vec![0]));
        assert!(pulled.into_inner() < 1000);
    });
}

#[test]
fn a_failed_branch_ends_the_other_and_the_source_at_once() {
    simulated(|| {
        let [fails, goes_on] = [failing_on(1, 1), failing_on(u32::MAX, 1000)];
        for (first, second) in [(fails, goes_on), (goes_on, fails)] {
            let now = stopwatch();
            let (sender, quiet) = channel(100);
            send_all(&sender, 0..100);
            let error = Pipeline::from_source(&quiet).fork(first, second).unwrap_err();
            assert_says(&error, &["for_each@", "bad"]);
            assert_says(&sender.send(0).unwrap_err(), &["bad"]);
            assert!(now() <= 1000, "{}", now());
        }
    });
}

#[test]
fn a_branch_that_panics_or_refuses_to_run_ends_the_other() {
    simulated(|| {
        let endless = || Pipeline::new(0u64..).map(taking(1));
        let refuse = |_| Err::<(), _>(Error::new(ErrorKind::Failed, "refused"));
        assert_says(&endless().fork(collect, refuse).unwrap_err(), &["refused"]);
        let panic = |all: Pipeline<'_, _>| all.for_each(|_| planted());
        for outcome in [
            catch_unwind(AssertUnwindSafe(|| endless().fork(collect, panic).map(drop))),
            catch_unwind(AssertUnwindSafe(|| endless().fork(panic, collect).map(drop))),
        ] {
            assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"planted"));
        }
    });
}

#[test]
fn a_slow_branch_gets_all_results_before_a_failure_of_the_source() {
    simulated(|| {
        let numbers = Pipeline::try_new((0..).map(|n| if n < 9 { Ok(n) } else { Err("nine") }));
        let mut slow = Vec::new();
        let outcome = numbers.fork(collect, |all| all.for_each(|n| slow.push(taking(10)(n))));
        assert_says(&outcome.unwrap_err(), &["nine"]);
        assert_eq!(slow, Vec::from_iter(0..9));
    });
}

#[test]
fn no_target_commits_unless_every_branch_has_processed_its_last_message() {
    simulated(|| {
        for bad in [4, 5] {
            let [(audit, audited), (store, stored), (copy, copied)] =
                ["audit", "store", "copy"].map(writer);
            let outcome = Pipeline::new(0..5).tee(&audit).fork(
                |all| all.send_to(&store),
                |all| all.fork(|all| all.take(1).send_to(&copy), failing_on(bad, 50)),
            );
            let has_committed = [audited, stored, copied].map(|written| written.lock().unwrap().1);
            assert_eq!((outcome.is_ok(), has_committed), (bad == 5, [bad == 5; 3]));
        }

        let audit = BlockBuilder::new()
            .try_call(|n| if taking(50)(n) < 4 { Ok(()) } else { Err("four".into()) });
        let (store, stored) = writer("store");
        let outcome = Pipeline::new(0..5).tee(&audit).fork(|all| all.send_to(&store), collect);
        assert_says(&outcome.unwrap_err(), &["four"]);
        assert!(!stored.lock().unwrap().1);
    });
}

#[test]
fn jobs_of_a_shared_queue_are_not_lost_in_silence() {
    simulated(|| {
        let run = |is_partition, counts: [usize; 2]| {
            let (sender, jobs) = channel(10);
            send_all(&sender, 0..10);
            drop(sender);
            let [first, second] = counts.map(|count| {
                move |all: Pipeline<'static, _>| {
                    collect(all.enumerate().take_while(move |&(index, _)| index < count))
                }
            });
            let all = Pipeline::from_source(&jobs);
            let outcome = if is_partition {
                all.partition(|n| n % 2 == 0, first, second)
            } else {
                all.fork(first, second)
            };
            outcome.err().map(|error| error.kind())
        };
        let lost = Some(ErrorKind::InvalidState);
        assert_eq!([[2, 99], [99, 2], [2, 3]].map(|counts| run(false, counts)), [None, None, lost]);
        assert_eq!([[99, 99], [99, 2]].map(|counts| run(true, counts)), [None, lost]);

        let (sender, jobs) = channel(10);
        send_all(&sender, [0]);
        let endless = Pipeline::from_source(&jobs);
        let outcome = endless.partition(|n| n % 2 == 0, |even| collect(even.take(1)), collect);
        assert_eq!(outcome.err().map(|error| error.kind()), lost);
    });
}

#[test]
fn a_branch_that_outlives_its_fork_sees_a_cancellation_and_no_end() {
    simulated(|| {
        let endless = Pipeline::new(0u64..).map(taking(1));
        let (started, _) = endless.fork(|all| Ok(all.start()), |all| collect(all.take(1))).unwrap();
        assert_eq!(read_all(&started).1.map(|error| error.kind()), Some(ErrorKind::Canceled));
    });
}

#[test]
fn a_branch_that_waits_for_a_later_message_of_the_other_gets_room() {
    simulated(|| {
        let has_seen_last = Event::new();
        let counts = Pipeline::new(0..300).fork(
            |all| all.inspect(|_| has_seen_last.wait().unwrap()).consume(|all| all.count()),
            |all| {
                all.inspect(|&n| {
                    if n == 299 {
                        has_seen_last.set()
                    }
                })
                .consume(|all| all.count())
            },
        );
        assert_eq!(counts.unwrap(), (300, 300));
    });
}

#[test]
fn the_branches_run_on_the_scheduler_of_the_pipeline() {
    simulated(|| {
        let own = scheduler(1);
        let place = |all: Pipeline<'_, _>| collect(all.map(|()| CurrentScheduler::get().id()));
        let places = Pipeline::new([()]).on(&own).fork(place, place).unwrap();
        assert_eq!(places, (vec![own.id()], vec![own.id()]));
    });
}

#[test]
fn a_branch_that_would_wait_for_the_end_of_what_its_fork_feeds_is_refused() {
    simulated(|| {
        for is_fed_by_trunk in [false, true] {
            let (sender, fed) = channel(4);
            let trunk = Pipeline::new(0..100);
            let trunk = if is_fed_by_trunk { trunk.tee(&sender) } else { trunk };
            let feed = move |all: Pipeline<'_, u32>| {
                if is_fed_by_trunk { all.for_each(drop) } else { all.send_to(&sender) }
            };
            let outcome = trunk.fork(feed, |all| collect(all.merge(Pipeline::from_source(&fed))));
            assert_says(&outcome.unwrap_err(), &["which its own fork feeds"]);
        }
    });
}
