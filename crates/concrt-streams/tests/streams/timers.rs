//! Timers at the end of the input, and timers that would never end.

use std::time::Duration;

use concrt_streams::blocks::Pipeline;
use concrt_streams::blocks::scheduler::Result;
use concrt_streams::{KeyContext, Timestamp};
use concrt_testing::{assert_says, setup};

use crate::{secs, timed};

/// Counts `events` under one key, sets the timer to `first` after each, and gives what `on_timer`
/// emits.
fn run(
    events: std::ops::Range<i64>,
    first: Duration,
    on_timer: impl Fn(&mut i64, &mut KeyContext<'_, i64>) + Send + Sync,
) -> Result<Vec<i64>> {
    let _setup = setup(2);
    let on_event = |(): &(), count: &mut Option<i64>, _, cx: &mut KeyContext<'_, i64>| {
        *count.get_or_insert(0) += 1;
        cx.set_timer(cx.time() + first);
        Ok(())
    };
    let on_timer = |(): &(), count: &mut Option<i64>, cx: &mut KeyContext<'_, i64>| {
        on_timer(count.as_mut().unwrap(), cx);
        Ok(())
    };
    timed(Pipeline::new(events), 0).process_by_key(2, |_| (), on_event, on_timer).collect()
}

#[test]
fn a_timer_after_all_times_fires_at_the_end() {
    let totals = run(0..7, Duration::MAX, |count, cx| {
        assert!(cx.has_input_ended() && cx.time() == Timestamp::MAX);
        cx.emit(*count);
    });
    assert_eq!(totals.unwrap(), [7]);
}

#[test]
fn after_the_end_a_timer_can_work_off_all_events_of_its_key() {
    let countdown = run(0..5000, secs(2), |left, cx| {
        *left -= 1;
        cx.emit(*left);
        if *left > 0 {
            cx.set_timer(cx.time() + secs(1));
        }
    });
    assert!(countdown.unwrap().into_iter().eq((0..5000).rev()));
}

#[test]
fn a_timer_that_repeats_for_ever_fails_the_run_and_names_the_cure() {
    let error = run(0..3, secs(2), |_, cx| cx.set_timer(cx.time() + secs(1))).unwrap_err();
    assert_says(&error, &["goes on setting itself", "has_input_ended"]);
}

#[test]
fn a_timer_that_sets_no_later_time_fails_the_run() {
    let error = run(0..3, Duration::ZERO, |_, cx| cx.set_timer(cx.time())).unwrap_err();
    assert_says(&error, &["the timer at 1970-01-01T00:00:00Z", "which is no later"]);
}
