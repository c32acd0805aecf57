//! Task groups and loops.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use concrt_parallel::scheduler::{Context, CurrentScheduler, ErrorKind, Event, Scheduler};
use concrt_parallel::*;
use concrt_testing::*;
use proptest::prelude::*;

fn is_prime(n: u64) -> bool {
    n > 1 && (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor))
}

#[test]
fn primes_are_summed_with_a_combinable_and_by_reduce() {
    let (_setup, numbers) = (setup(4), (0..200_000).collect::<Vec<u64>>());
    let add = |a: (u64, u64), b: (u64, u64)| (a.0 + b.0, a.1 + b.1);
    let tally = |&n: &u64| if is_prime(n) { (1, n) } else { (0, 0) };
    let sums = Combinable::new(|| (0, 0));
    parallel_for_each(&numbers, |n| sums.with(|sum| *sum = add(*sum, tally(n))));
    assert_eq!(
        [sums.combine(add), parallel_reduce(&numbers, || (0, 0), tally, add)],
        [(17_984, 1_709_600_813); 2]
    );
}

#[test]
fn costly_items_next_to_each_other_are_shared_wherever_they_lie() {
    let _setup = setup(2);
    for first in [300, 7001, 99_000] {
        // The second worker may be kept from its core for as long as the items last.
        eventually(|| {
            let (running, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
            parallel_for(0..100_000, |index| {
                if (first..first + 8).contains(&index) {
                    most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                    compute_for(MOMENT * 3);
                    running.fetch_sub(1, SeqCst);
                }
            });
            most.into_inner() == 2
        });
    }
}

#[test]
fn results_keep_their_order_when_a_slow_piece_is_given_away() {
    let (_setup, items) = (setup(3), Vec::from_iter(0..5000));
    let slow_in_places =
        |&n: &usize| (n % 700 > 690).then(|| compute_for(MOMENT / 5)).map_or(n, |()| n);
    assert_eq!(parallel_map(&items, slow_in_places), items);
}

#[test]
fn a_group_whose_tasks_wait_ends_at_the_thread_limit() {
    let (_watchdog, go) = (watchdog(), Event::new());
    let scheduler = Scheduler::new(policy(2).with_max_threads(4)).unwrap();
    let (inner, gate) = (scheduler.clone(), go.clone());
    let mut looping = scheduler.spawn(move || {
        task_group(|group| {
            (0..3).for_each(|_| group.spawn(|_| _ = gate.wait()));
            eventually(|| inner.stats().waiting_threads == 3);
            // The wait for the group takes the last thread, which this task needs.
            inner.schedule_task(move || go.set());
        })
    });
    looping.join_async().patiently().unwrap().unwrap();
}

#[test]
fn work_runs_side_by_side_on_the_current_scheduler_up_to_its_concurrency() {
    let (_watchdog, scheduler) = (watchdog(), scheduler(3));
    let (_current, running, three) = (scheduler.attach(), AtomicUsize::new(0), Event::new());
    let meet = |_| {
        assert_eq!(CurrentScheduler::get().id(), scheduler.id());
        match running.fetch_add(1, SeqCst) {
            2 => three.set(),
            others => assert!(others < 2),
        }
        compute_until(&three);
        running.fetch_sub(1, SeqCst);
    };
    for items in [3, 1000] {
        three.reset();
        parallel_for(0..items, meet);
    }
    three.reset();
    parallel_invoke(|| meet(0), || parallel_invoke(|| meet(1), || meet(2)));
}

#[test]
fn the_first_panic_skips_the_rest_and_reaches_the_caller() {
    let (_setup, ran) = (setup(1), AtomicUsize::new(0));
    let step = || {
        if ran.fetch_add(1, SeqCst) == 0 {
            std::panic::panic_any(7u8)
        }
    };
    let runs: [&dyn Fn(); 3] = [
        &|| _ = task_group(|group| (0..100).for_each(|_| group.spawn(|_| step()))),
        &|| parallel_for(0..100_000, |_| step()),
        &|| _ = parallel_invoke(step, step),
    ];
    for run in runs {
        assert_eq!(catch_unwind(AssertUnwindSafe(run)).unwrap_err().downcast_ref::<u8>(), Some(&7));
        assert_eq!(ran.swap(0, SeqCst), 1);
    }
}

#[test]
fn a_panic_in_the_body_still_waits_for_running_tasks() {
    let (_setup, began, mut finished) = (setup(2), Event::new(), false);
    let body = AssertUnwindSafe(|| {
        task_group(|group| {
            group.spawn(|group| {
                began.set();
                while !group.is_canceled() {}
                finished = true;
            });
            began.wait().map(|()| panic!("the body"))
        })
    });
    assert!(catch_unwind(body).is_err() && finished);
}

#[test]
fn cancellation_reaches_nested_groups_but_leaves_no_result_incomplete() {
    let (_setup, inside, mut seen) = (setup(2), Event::new(), None);
    let outer = task_group(|outer| {
        outer.spawn(|_| {
            let inner = task_group(|inner| {
                inside.set();
                while !Context::is_canceling() {}
                inner.spawn(|_| unreachable!("it is skipped"));
            });
            let fallible = try_parallel_for(0..9, |_| unreachable!("it is skipped"));
            seen = Some((
                inner.unwrap_err().kind(),
                fallible.unwrap_err().kind(),
                parallel_map(&[1, 2], |n| n * 2),
            ));
        });
        inside.wait().unwrap();
        outer.cancel();
    });
    assert_eq!(outer.unwrap_err().kind(), ErrorKind::Canceled);
    assert_eq!(seen, Some((ErrorKind::Canceled, ErrorKind::Canceled, vec![2, 4])));
}

#[test]
fn a_fallible_loop_stops_early() {
    let (_setup, ran) = (setup(1), AtomicUsize::new(0));
    let error = try_parallel_for(0..usize::MAX, |_| {
        if ran.fetch_add(1, SeqCst) == 1000 { Err("enough".into()) } else { Ok(()) }
    });
    assert!(error.unwrap_err().to_string().contains("enough") && ran.load(SeqCst) == 1001);
}

#[test]
fn deep_recursion_does_not_pile_up_threads() {
    fn descend(depth: u32, width: u32, peak: &AtomicUsize) {
        peak.fetch_max(CurrentScheduler::get().stats().threads, SeqCst);
        let below = if depth > 0 { width } else { 0 };
        task_group(|group| {
            (0..below).for_each(|_| group.spawn(move |_| descend(depth - 1, width, peak)))
        })
        .unwrap();
    }
    let (_watchdog, peak) = (watchdog(), AtomicUsize::new(0));
    let _current = CurrentScheduler::create(policy(2).with_stack_size(64 << 20)).unwrap();
    descend(2000, 1, &peak);
    descend(14, 2, &peak);
    assert!(peak.load(SeqCst) < 64, "{peak:?} threads");
}

#[test]
fn groups_work_at_the_thread_limit_and_in_an_async_task() {
    let (_watchdog, scheduler) =
        (watchdog(), Scheduler::new(policy(2).with_max_threads(2)).unwrap());
    let sum = || {
        parallel_reduce(
            &[(); 300],
            || 0,
            |()| parallel_reduce(&[1; 300], || 0, |&n| n, |a, b| a + b),
            |a, b| a + b,
        )
    };
    let tasks =
        [scheduler.spawn(sum), scheduler.spawn(sum), scheduler.spawn_async(async move { sum() })];
    assert_eq!(tasks.map(|task| task.join().unwrap()), [90_000; 3]);
}

fn sum_by_halves(items: &[u32]) -> u64 {
    let [_, _, ..] = items else { return items.iter().map(|&n| u64::from(n)).sum() };
    let (left, right) = items.split_at(items.len() / 3 + 1);
    let (left, right) = parallel_invoke(|| sum_by_halves(left), || sum_by_halves(right));
    left + right
}

proptest! {
    #![proptest_config(properties(96))]

    #[test]
    fn every_algorithm_agrees_with_its_serial_form(
        items in prop_oneof![prop::collection::vec(0..9999u32, 0..3), prop::collection::vec(0..9999u32, 0..3000)],
        workers in 1..6usize,
    ) {
        let (_setup, doubled) = (setup(workers), items.iter().map(|n| n * 2).collect::<Vec<_>>());
        prop_assert_eq!(&parallel_map(&items, |n| n * 2), &doubled);
        prop_assert_eq!(parallel_reduce(&items, String::new, u32::to_string, |a, b| a + &b), items.iter().map(u32::to_string).collect::<String>());
        prop_assert_eq!(sum_by_halves(&items), items.iter().map(|&n| u64::from(n)).sum::<u64>());

        let (mut plain, mut fallible) = (items.clone(), items.clone());
        parallel_for_each_mut(&mut plain, |n| *n *= 2);
        try_parallel_for_each_mut(&mut fallible, |n| Ok(()).inspect(|()| *n *= 2)).unwrap();
        prop_assert!(plain == doubled && fallible == doubled);

        let (indices, queue) = (ConcurrentVec::new(), ConcurrentQueue::new());
        parallel_for(5..5 + items.len(), |index| _ = indices.push(index));
        parallel_for_each(&items, |&n| queue.push(n));
        let (mut indices, mut queued, mut sorted) = (indices.into_vec(), std::iter::from_fn(|| queue.pop()).collect::<Vec<_>>(), items.clone());
        [&mut queued, &mut sorted].into_iter().for_each(|list| list.sort());
        indices.sort();
        prop_assert!(indices.into_iter().eq(5..5 + items.len()) && queued == sorted);

        let check = |&n: &u32| if n < 9990 { Ok(()) } else { Err("large".into()) };
        prop_assert_eq!(try_parallel_for_each(&items, check).is_ok(), items.iter().try_for_each(check).is_ok());
    }
}
