//! When an input counts as idle, and how time goes on without it.

use concrt_streams::blocks::scheduler::Context;
use concrt_streams::blocks::{Pipeline, Receiver, Sender, Source, Target, channel};
use concrt_streams::{Timed, Window};
use concrt_testing::{collect, send_all};

use crate::{counts, secs, simulated, timed};

fn live() -> (Sender<i64>, Timed<'static, i64>) {
    let (sender, events) = channel(64);
    (sender, timed(Pipeline::from_source(&events), 0))
}

/// Returns the next result, and for how many seconds it has been awaited.
fn next<T: Send + 'static>(results: &Receiver<T>) -> (T, u64) {
    let began = Context::now();
    (results.receive().unwrap(), (Context::now() - began).as_secs())
}

fn pause(seconds: u64) {
    Context::sleep(secs(seconds)).unwrap();
}

#[test]
fn the_watermark_of_a_quiet_input_follows_the_clock() {
    simulated(|| {
        let (sender, events) = live();
        let results = counts(events.idle_after(secs(5)), Window::tumbling(secs(60))).start();
        pause(1001);
        send_all(&sender, [10, 20]);
        assert_eq!(next(&results), ((0, 2), 40));
        sender.send(59).unwrap();
        assert!(results.receive().unwrap_err().to_string().contains("1s before the watermark"));
    });
}

#[test]
fn the_watermark_follows_the_clock_once_however_many_inputs_are_idle() {
    simulated(|| {
        let [(a, first), (b, second), (c, third)] = [(); 3].map(|()| live());
        let merged = first.merge(second).merge(third).idle_after(secs(5));
        let results = counts(merged, Window::tumbling(secs(600))).start();
        [&a, &b, &c].into_iter().for_each(|sender| sender.send(0).unwrap());
        let (result, waited) = next(&results);
        assert!(result == (0, 3) && (600..=615).contains(&waited), "{result:?} after {waited}");
        // The input that has counted the time ends, and another takes over.
        a.send(700).unwrap();
        drop(a);
        let (result, waited) = next(&results);
        assert!(result == (600, 1) && (500..=515).contains(&waited), "{result:?} after {waited}");
    });
}

#[test]
fn the_watermark_does_not_count_idle_time_from_before_another_input_has_had_an_event() {
    simulated(|| {
        let [(_sender, patient), (sender, quick)] = [(); 2].map(|()| live());
        let merged = patient.idle_after(secs(100)).merge(quick.idle_after(secs(5)));
        let results = counts(merged, Window::tumbling(secs(60))).start();
        pause(190);
        sender.send(0).unwrap();
        assert_eq!(next(&results), ((0, 1), 110));
    });
}

#[test]
fn an_idle_input_holds_nothing_back_until_it_has_an_event_again() {
    simulated(|| {
        let [(busy, left), (quiet, right)] = [(); 2].map(|()| live());
        let (late_sender, late) = channel(4);
        let results = left.merge(right.idle_after(secs(5)).late_to(&late_sender)).sorted().start();
        send_all(&busy, [10, 20]);
        assert_eq!([next(&results), next(&results)], [(10, 5), (20, 0)]);

        pause(101);
        send_all(&quiet, [19, 25]);
        let behind = late.receive().unwrap();
        assert_eq!((behind.event, behind.watermark.as_secs()), (19, 20));
        busy.send(30).unwrap();
        assert_eq!([next(&results), next(&results)], [(25, 0), (30, 5)]);
    });
}

#[test]
fn an_input_that_was_idle_while_ahead_is_not_passed_over_once_it_has_events() {
    simulated(|| {
        let [(behind, left), (ahead, right)] = [(); 2].map(|()| live());
        // The inner merge reads ahead, and so reports the idleness long before it is needed.
        let right = right.idle_after(secs(5)).merge(timed(Pipeline::new([]), 0));
        let results = left.merge(right).sorted().start();
        ahead.send(100).unwrap();
        pause(60);
        send_all(&ahead, 101..110);
        pause(1);
        send_all(&behind, [500, 501]);
        drop((behind, ahead));
        assert_eq!(collect(&results), Vec::from_iter((100..110).chain([500, 501])));
    });
}

#[test]
fn an_input_is_not_idle_while_a_stage_before_it_is_slow() {
    simulated(|| {
        let slow = Pipeline::new([0, 1, 2]).inspect(|_| pause(60)).throttle(1, secs(600));
        let results = timed(slow, 0).idle_after(secs(5)).sorted();
        assert_eq!(results.collect::<Vec<_>>().unwrap(), [0, 1, 2]);
    });
}

#[test]
fn an_input_is_not_idle_while_the_consumer_or_another_branch_holds_it_up() {
    simulated(|| {
        let slow_count = |events: Pipeline<'_, i64>| {
            let events = events.map(|event| event).capacity(2);
            events.fold(0, |count, event| {
                pause(if event % 100 == 0 { 600 } else { 0 });
                count + 1
            })
        };
        let sort = |events| slow_count(timed(events, 0).idle_after(secs(5)).sorted());
        assert_eq!(Pipeline::new(0..300).fork(sort, slow_count).unwrap(), (300, 300));
    });
}

#[test]
fn idle_time_counts_toward_the_longest_leap() {
    simulated(|| {
        let (sender, events) = live();
        let results = events.max_leap(secs(60)).idle_after(secs(10)).sorted().start();
        sender.send(0).unwrap();
        pause(3601);
        sender.send(3650).unwrap();
        drop(sender);
        assert_eq!(collect(&results), [0, 3650]);
    });
}
