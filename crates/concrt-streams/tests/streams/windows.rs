//! What windows promise beyond their results, which `properties` compares with a model.

use std::panic::catch_unwind;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use concrt_streams::blocks::scheduler::{Context, Event};
use concrt_streams::blocks::{Pipeline, Source, Target, channel};
use concrt_streams::{EventTime, Timestamp, Window, Windowed};
use concrt_testing::{assert_says, send_all, setup};

use crate::{counts, secs, simulated, timed};

#[test]
fn a_live_window_is_given_exactly_when_the_watermark_reaches_its_end() {
    simulated(|| {
        let (sender, events) = channel(4);
        let events = timed(Pipeline::from_source(&events), 2);
        let results = counts(events, Window::tumbling(secs(10))).start();
        send_all(&sender, [3, 11, 9]);
        Context::sleep(secs(3600)).unwrap();
        assert!(results.try_receive().is_err());
        sender.send(12).unwrap();
        assert_eq!(results.receive().unwrap(), (0, 2));
    });
}

#[test]
fn states_are_merged_in_the_order_of_time() {
    let _setup = setup(2);
    let folded = |seconds: Vec<i64>, window| -> Vec<_> {
        let events = timed(Pipeline::new(seconds), 100);
        let windows = events.window(2, window, |_| (), Vec::new, Vec::push, Vec::extend);
        windows.map(|window| window.value).collect().unwrap()
    };
    let sliding = folded((0..20).rev().collect(), Window::sliding(secs(7), secs(1)));
    let expected = (-6..20).map(|start| Vec::from_iter(start.max(0)..20.min(start + 7)));
    assert_eq!(sliding, Vec::from_iter(expected));
    assert_eq!(folded(vec![8, 4, 0, 6, 2], Window::sessions(secs(3))), [[0, 4, 8, 6, 2]]);
}

#[test]
fn a_bridged_session_leaves_in_the_place_of_its_first_event() {
    let _setup = setup(2);
    let events = Pipeline::new([("a", 0), ("b", 8), ("a", 8), ("a", 4)])
        .event_time(|&(_, time)| Timestamp::from_secs(time), secs(10));
    let sessions =
        events.window(2, Window::sessions(secs(5)), |e| e.0, || (), |(), _| {}, |(), ()| {});
    assert_eq!(sessions.map(|session| session.key).collect::<Vec<_>>().unwrap(), ["a", "b"]);
}

#[test]
fn a_longer_sliding_window_takes_no_more_calls_for_each_result() {
    let _setup = setup(2);
    for length in [3, 1000] {
        let [folds, merges] = [0; 2].map(AtomicU64::new);
        let count = |calls: &AtomicU64| _ = calls.fetch_add(1, Relaxed);
        let (events, window) =
            (timed(Pipeline::new(0..5000), 0), Window::sliding(secs(length), secs(1)));
        let windows =
            events.window(1, window, |_| (), || (), |(), _| count(&folds), |(), ()| count(&merges));
        let results = windows.fold(0, |count, _| count + 1).unwrap();
        assert_eq!((results, folds.into_inner()), (4999 + length, 5000));
        assert!(merges.into_inner() <= 3 * results);
    }
}

#[test]
fn a_window_can_follow_a_window_with_no_lateness() {
    let _setup = setup(2);
    let seconds = timed(Pipeline::new((0..120).map(|n| n ^ 3)), 3);
    let tens =
        seconds.window(3, Window::tumbling(secs(10)), |n| n % 7, || (), |(), _| {}, |(), ()| {});
    let minutes =
        counts(tens.event_time(Windowed::time, Duration::ZERO), Window::tumbling(secs(60)));
    assert_eq!(minutes.collect::<Vec<_>>().unwrap(), [(0, 42), (60, 42)]);
}

#[test]
fn slow_folds_run_side_by_side_even_after_many_cheap_ones() {
    simulated(|| {
        let began = Context::now();
        let fold = |(): &mut (), second| Context::sleep(secs((second >= 2000).into())).unwrap();
        let events = Pipeline::new(0..4000).capacity(64).throttle(64, Duration::from_millis(1));
        let window = Window::tumbling(secs(10));
        timed(events, 0)
            .window(8, window, |&n| n, || (), fold, |(), ()| {})
            .for_each(drop)
            .unwrap();
        assert!(Context::now() - began < secs(1500), "{:?}", Context::now() - began);
    });
}

#[test]
fn a_job_with_slow_folds_reads_little_ahead_and_so_stops_soon() {
    simulated(|| {
        let (stop, mut results) = (Event::new(), 0);
        let fold = |(): &mut (), _| Context::sleep(Duration::from_millis(20)).unwrap();
        let events = timed(Pipeline::new(0..), 0);
        let windows = events.window(2, Window::tumbling(secs(1)), |&n| n, || (), fold, |(), ()| {});
        let count = |_| {
            results += 1;
            if results == 300 {
                stop.set();
            }
        };
        windows.until(&stop).for_each(count).unwrap();
        assert!((300..450).contains(&results), "{results}");
    });
}

#[test]
fn windows_at_the_limits_of_time_work_or_say_why_not() {
    let _setup = setup(2);
    let run = |nanos: i64, window| {
        let events =
            Pipeline::new([nanos]).event_time(|&n| Timestamp::from_nanos(n), Duration::MAX);
        let windows = events.window(1, window, |_| (), || (), |(), _| {}, |(), ()| {});
        windows.map(|window| (window.start.as_nanos(), window.end.as_nanos())).collect::<Vec<_>>()
    };
    let nanosecond = Window::tumbling(Duration::from_nanos(1));
    assert_eq!(run(i64::MIN + 1, nanosecond).unwrap(), [(i64::MIN + 1, i64::MIN + 2)]);
    assert_eq!(run(i64::MAX - 2, nanosecond).unwrap(), [(i64::MAX - 2, i64::MAX - 1)]);
    assert_eq!(
        run(i64::MIN + 1, Window::sessions(Duration::MAX)).unwrap(),
        [(i64::MIN + 1, i64::MAX)]
    );
    for nanos in [i64::MIN + 2_000_000_000, i64::MAX - 2_000_000_000] {
        let error = run(nanos, Window::sliding(secs(60), secs(1))).unwrap_err();
        assert_says(&error, &["a window of the event at", "would reach beyond the years"]);
    }
}

#[test]
fn a_window_that_makes_no_sense_is_refused() {
    type Make = fn() -> Window;
    let cases: [(Make, &str); 6] = [
        (|| Window::tumbling(Duration::ZERO), "`length` must be longer than 0"),
        (|| Window::tumbling(Duration::MAX), "at most 290 years"),
        (|| Window::sliding(secs(1), Duration::ZERO), "`step` must be longer than 0"),
        (|| Window::sliding(secs(1), secs(2)), "must not be longer than `length`"),
        (|| Window::sessions(Duration::ZERO), "`gap` must be longer than 0"),
        (|| Window::sessions(secs(1)).offset(secs(1)), "does not fit sessions"),
    ];
    for (make, cause) in cases {
        assert_says(catch_unwind(make).unwrap_err().downcast_ref::<&str>().unwrap(), &[cause]);
    }
}
