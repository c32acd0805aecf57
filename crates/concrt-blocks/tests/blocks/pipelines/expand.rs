//! `expand`, whose function finds more work as it goes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use concrt_blocks::scheduler::{BoxError, Event};
use concrt_testing::{Tracker, assert_says, setup};

use super::*;

/// Visits node `n` of a binary tree with the nodes from 1 to `last`.
fn visit(last: u32) -> impl Fn(u32, &mut Vec<u32>) -> Result<[u32; 1], BoxError> {
    move |n, more| {
        more.extend([2 * n, 2 * n + 1].into_iter().filter(|&child| child <= last));
        Ok([n])
    }
}

#[test]
fn every_node_is_visited_once_at_any_width_and_capacity() {
    simulated(|| {
        for (width, capacity) in [(1, 1), (3, 1), (2, 100), (64, 2)] {
            let nodes = Pipeline::expand([2, 3], width, visit(60)).capacity(capacity);
            let mut nodes: Vec<_> = nodes.collect().unwrap();
            nodes.sort();
            assert_eq!(nodes, Vec::from_iter(2..=60));
        }
        assert_eq!(Pipeline::expand([], 2, visit(9)).consume(|all| all.count()).unwrap(), 0);
    });
}

#[test]
fn one_lane_visits_in_preorder_and_several_overlap() {
    simulated(|| {
        let nodes: Vec<_> = Pipeline::expand([1], 1, visit(7)).collect().unwrap();
        assert_eq!(nodes, [1, 2, 4, 5, 3, 6, 7]);

        let now = stopwatch();
        let slow = |n, more: &mut _| visit(15)(taking(10)(n), more);
        Pipeline::expand([1], 8, slow).for_each(drop).unwrap();
        assert_eq!(now(), 40);
    });
}

#[test]
fn the_list_of_a_wide_tree_stays_short_and_a_deep_tree_needs_no_stack() {
    let _setup = setup(2);
    let tracker = Tracker::default();
    let longest = AtomicUsize::new(0);
    let leaves = Pipeline::expand([(0, tracker.track())], 2, |(depth, _), more| {
        longest.fetch_max(tracker.alive(), Relaxed);
        if depth < 17 {
            more.extend([(); 2].map(|()| (depth + 1, tracker.track())));
        }
        Ok((depth == 17).then_some(()))
    });
    assert_eq!(leaves.consume(|all| all.count()).unwrap(), 1 << 17);
    assert!(longest.into_inner() < 1000);

    let chain = Pipeline::expand([0], 2, |depth, more| {
        more.extend((depth < 50_000).then_some(depth + 1));
        Ok(more.is_empty().then_some(depth))
    });
    assert_eq!(chain.collect::<Vec<_>>().unwrap(), [50_000]);
}

#[test]
fn a_failed_call_fails_the_run_or_is_skipped_without_losing_what_it_has_found() {
    simulated(|| {
        let failing = |n, more: &mut _| match visit(15)(n, more)? {
            [2] => Err("two".into()),
            [3] => planted(),
            node => Ok(node),
        };
        let error = Pipeline::expand([2], 2, failing).for_each(drop).unwrap_err();
        assert_says(&error, &["expand@", "two"]);
        let others = Pipeline::expand([1], 2, failing).skip_errors();
        assert_eq!(others.consume(|all| all.count()).unwrap(), 13);
    });
}

#[test]
fn an_endless_tree_waits_for_its_consumer_and_ends_with_take_or_until() {
    simulated(|| {
        let tracker = Tracker::default();
        let calls = AtomicUsize::new(0);
        let endless = || {
            Pipeline::expand([tracker.track()], 2, |_, more| {
                more.extend([tracker.track(), tracker.track()]);
                Ok([calls.fetch_add(1, Relaxed)])
            })
        };
        let stop = Event::new();
        let count = endless().capacity(4).until(&stop).fold(0, |count, _| {
            sleep(1);
            assert!(calls.load(Relaxed) < count + 20);
            if count == 30 {
                stop.set();
            }
            count + 1
        });
        assert_eq!(count.unwrap(), calls.load(Relaxed));
        assert_eq!(endless().take(5).consume(|all| all.count()).unwrap(), 5);
        assert_eq!(tracker.alive(), 0);
    });
}
