//! How far the inputs of a merge or a join are read, and that they cannot block each other.

use concrt_streams::blocks::scheduler::{Context, sim};
use concrt_streams::blocks::{
    Broadcast, Gauge, Pipeline, Source, Target, UnboundedBuffer, channel,
};
use concrt_streams::{Joined, Window};
use concrt_testing::{assert_says, collect, send_all, setup};

use crate::{counts, secs, simulated, timed};

#[test]
fn an_input_that_is_ahead_waits_in_its_source() {
    simulated(|| {
        let read = Gauge::new("read");
        let count = read.clone();
        let ahead = Pipeline::new((1000..).inspect(move |_| count.add(1))).capacity(8);
        let (sender, behind) = channel(1);
        let results =
            timed(ahead, 0).merge(timed(Pipeline::from_source(&behind), 0)).sorted().start();
        for second in 0..20 {
            sender.send(second).unwrap();
            assert_eq!(results.receive().unwrap(), second);
        }
        Context::sleep(secs(5)).unwrap();
        assert!(read.get() < 2200, "{read:?}");
    });
}

#[test]
fn one_thread_can_feed_both_inputs_while_they_are_under_a_thousand_events_apart() {
    simulated(|| {
        let [(first, prompt), (second, tardy)] = [1, 1].map(channel);
        let [prompt, tardy] = [prompt, tardy].map(|events| Pipeline::from_source(&events));
        let results =
            counts(timed(prompt, 0).merge(timed(tardy, 900)), Window::tumbling(secs(5000))).start();
        for time in 0..1200 {
            [&first, &second].into_iter().for_each(|sender| sender.send(time).unwrap());
        }
        drop((first, second));
        assert_eq!(collect(&results), [(0, 2400)]);
    });
}

/// One event in 5,000 is a payment, which is far more than the stages of the other side can hold.
fn is_payment(second: &i64) -> bool {
    second % 5000 == 4999
}

fn pairs<'a>(orders: Pipeline<'a, i64>, payments: Pipeline<'a, i64>) -> Pipeline<'a, ()> {
    let joined = timed(orders, 0).join(timed(payments, 0), secs(1), |_| (), |_| ());
    joined.filter(|joined| matches!(joined, Joined::Both(..))).map(drop)
}

#[test]
fn two_sides_from_one_broadcast_do_not_block_each_other() {
    let _setup = setup(2);
    let events = Broadcast::new();
    let payments = Pipeline::from_source(&events).filter(is_payment);
    let orders = Pipeline::from_source(&events).filter(|second| !is_payment(second));
    let results = pairs(orders, payments).start();
    send_all(&events.into_sender(), 0..20_000);
    assert_eq!(collect(&results).len(), 7);
}

#[test]
fn two_sides_from_one_tee_do_not_block_each_other_however_late_its_run_begins() {
    sim::check(2, || {
        let _setup = setup(2);
        let [(to_orders, orders), (to_payments, payments)] = [4, 4].map(channel);
        let orders = Pipeline::from_source(&orders).filter(|second| !is_payment(second));
        let results = pairs(orders, Pipeline::from_source(&payments).filter(is_payment)).start();
        Context::sleep(secs(3)).unwrap();
        Pipeline::new(0..6000).tee(&to_orders).send_to(&to_payments).unwrap();
        drop((to_orders, to_payments));
        assert_eq!(collect(&results).len(), 2);
    });
}

#[test]
fn a_failure_is_not_kept_waiting_by_a_live_input_that_is_behind() {
    simulated(|| {
        let (_sender, quiet) = channel(1);
        let failing = Pipeline::try_new([Ok(100), Ok(200), Err("the connection is lost")]);
        let merged = timed(Pipeline::from_source(&quiet), 0).merge(timed(failing, 0));
        assert_says(&merged.sorted().for_each(drop).unwrap_err(), &["the connection is lost"]);
    });
}

#[test]
fn an_early_stop_leaves_in_shared_queues_what_no_result_has_needed() {
    simulated(|| {
        let queues = [0, 1].map(|first| {
            let queue = UnboundedBuffer::new();
            send_all(&(&queue).into_sender(), (first..40).step_by(2));
            queue
        });
        let [even, odd] = queues.each_ref().map(|queue| timed(Pipeline::from_source(queue), 0));
        let first_two: Vec<_> =
            counts(even.merge(odd), Window::tumbling(secs(5))).take(2).collect().unwrap();
        assert_eq!(first_two, [(0, 5), (5, 5)]);
        // 10 and 11 have moved the watermark to the end of the second window.
        assert_eq!(queues.each_ref().map(|queue| collect(queue)[0]), [12, 13]);
    });
}
