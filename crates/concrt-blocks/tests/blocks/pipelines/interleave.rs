//! `interleave`, whose function chooses the side of the next message.

use concrt_blocks::scheduler::ErrorKind;
use concrt_testing::{assert_says, collect, read_all, send_all};

use super::*;

/// Passes each number on. The next comes from the left after an even number, and else from the
/// right.
fn by_parity((OneOf::A(n) | OneOf::B(n)): OneOf<u32, u32>) -> (u32, NextSide) {
    (n, if n % 2 == 0 { NextSide::Left } else { NextSide::Right })
}

#[test]
fn the_function_chooses_the_order_whichever_side_is_slow() {
    simulated(|| {
        for delays in [[0, 0], [0, 3], [3, 0]] {
            let left = Pipeline::new([0, 1, 3, 4]).map(taking(delays[0]));
            let right = Pipeline::new([11, 12, 14, 16, 18]).map(taking(delays[1]));
            let all: Vec<_> = left.interleave(right, by_parity).collect().unwrap();
            assert_eq!(all, [0, 1, 11, 12, 3, 14, 4, 16, 18]);
        }
    });
}

#[test]
fn either_side_does_not_wait_for_a_quiet_one() {
    simulated(|| {
        let (sender, quiet) = channel(1);
        let either = |(OneOf::A(n) | OneOf::B(n))| (n, NextSide::Either);
        let all = Pipeline::new(0..3).interleave(Pipeline::from_source(&quiet), either).start();
        assert_eq!([(); 3].map(|()| all.receive().unwrap()), [0, 1, 2]);
        send_all(&sender, [9]);
        drop(sender);
        assert_eq!(collect(&all), [9]);
    });
}

#[test]
fn a_failure_comes_at_its_place_in_the_chosen_order() {
    simulated(|| {
        let left = Pipeline::new([0, 2, 3, 4]).map(taking(5));
        let right = Pipeline::try_new([Ok(11), Err("lost")]);
        let (results, failure) = read_all(&left.interleave(right, by_parity).start());
        assert_eq!(results, [0, 2, 3, 11]);
        assert_says(&failure.unwrap(), &["lost"]);
    });
}

#[test]
fn a_panic_of_the_function_comes_after_its_earlier_results() {
    simulated(|| {
        let panic_at_4 = |next| match by_parity(next) {
            (4, _) => resume_unwind(Box::new("boom")),
            chosen => chosen,
        };
        let all = Pipeline::new([0, 2, 4, 6]).interleave(Pipeline::new(0..), panic_at_4);
        let (results, failure) = read_all(&all.name("mix").start());
        let failure = failure.unwrap();
        assert_eq!((failure.kind(), failure.origin()), (ErrorKind::Panicked, Some("mix")));
        assert_eq!(results, [0, 2]);
    });
}

#[test]
fn an_early_stop_takes_from_shared_queues_only_what_was_chosen() {
    simulated(|| {
        for has_stages in [false, true] {
            let queues = [[0, 1, 2, 4], [11, 12, 13, 15]].map(|jobs| {
                let queue = UnboundedBuffer::new();
                send_all(&(&queue).into_sender(), jobs);
                queue
            });
            let [left, right] = queues.each_ref().map(|queue| {
                let jobs = Pipeline::from_source(queue);
                if has_stages { jobs.map(taking(1)) } else { jobs }
            });
            let taken: Vec<_> = left.interleave(right, by_parity).take(4).collect().unwrap();
            assert_eq!(taken, [0, 1, 11, 12]);
            assert_eq!(queues.each_ref().map(collect), [[2, 4], [13, 15]]);
        }
    });
}

#[test]
fn a_merge_after_it_goes_on_while_the_chosen_side_of_a_shared_queue_is_empty() {
    simulated(|| {
        let [empty, unwanted, other] = [0, 3, 3].map(|count| {
            let queue = UnboundedBuffer::new();
            send_all(&queue, 0..count);
            queue
        });
        let [left, right, third] =
            [&empty, &unwanted, &other].map(|queue| Pipeline::from_source(queue).map(taking(1)));
        let taken: Vec<_> =
            left.interleave(right, by_parity).merge(third).take(3).collect().unwrap();
        assert_eq!((taken, unwanted.stats().held), (vec![0, 1, 2], 3));
    });
}
