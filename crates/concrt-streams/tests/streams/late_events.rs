//! What is said about late events, and which policy gets them.

use concrt_streams::blocks::{BlockBuilder, Pipeline, Source, UnboundedBuffer};
use concrt_streams::{LateReason, Window};
use concrt_testing::{assert_says, setup};

use crate::{counts, secs, timed};

#[test]
fn a_late_event_fails_the_run_with_its_input_its_time_and_the_watermark() {
    let _setup = setup(2);
    let events = timed(Pipeline::new([100, 30]), 10).name("clicks");
    let error = events.sorted().name("sort").for_each(drop).unwrap_err();
    assert_eq!(
        error.to_string(),
        "\"sort\" failed: an event of \"clicks\" cannot be used: its time, 1970-01-01T00:00:30Z, is \
         60s before the watermark, 1970-01-01T00:01:30Z; to go on after such events, use \
         `late_to`, `on_late` or `drop_late`"
    );
}

#[test]
fn inputs_that_were_made_by_one_line_get_different_names() {
    let _setup = setup(2);
    let merged = timed(Pipeline::new([1, 2]), 0).merge(timed(Pipeline::new([2, 1]), 0));
    assert_says(&merged.sorted().for_each(drop).unwrap_err(), &[r#" #2" cannot be used"#]);
}

#[test]
fn a_leap_or_a_time_out_of_range_is_late_and_does_not_move_the_watermark() {
    let _setup = setup(2);
    let mut late = Vec::new();
    let events = timed(Pipeline::new([i64::MIN, 5, 16, i64::MAX, 15, 4]), 0).max_leap(secs(10));
    let events = events.on_late(|event| {
        late.push((event.event, event.reason, event.to_string()));
        Ok(())
    });
    assert_eq!(events.sorted().collect::<Vec<_>>().unwrap(), [5, 15]);
    let expected = [
        (i64::MIN, LateReason::OutOfRange, "outside the years 1678 to 2261"),
        (16, LateReason::Leap, "leaps too far"),
        (i64::MAX, LateReason::OutOfRange, "may have a wrong unit"),
        (4, LateReason::Behind, "11s before the watermark"),
    ];
    assert_eq!(late.len(), expected.len());
    for ((event, reason, text), expected) in late.into_iter().zip(expected) {
        assert_eq!((event, reason), (expected.0, expected.1));
        assert_says(&text, &[expected.2]);
    }
}

#[test]
fn options_after_a_merge_apply_to_the_inputs_that_have_none() {
    let _setup = setup(2);
    let [own, common] = [(); 2].map(|()| UnboundedBuffer::new());
    let first = timed(Pipeline::new([10, 1, 50]), 0).late_to(&own).max_leap(secs(60));
    let merged =
        first.merge(timed(Pipeline::new([10, 2, 51]), 0)).max_leap(secs(5)).late_to(&common);
    assert_eq!(merged.sorted().collect::<Vec<_>>().unwrap(), [10, 10, 50]);
    let events = [own, common].map(|late| {
        Vec::from_iter(late.into_receiver().into_iter().map(|late| late.unwrap().event))
    });
    assert_eq!(events, [vec![1], vec![2, 51]]);
}

#[test]
fn a_target_for_late_events_that_fails_fails_the_run() {
    let _setup = setup(2);
    let late = BlockBuilder::new().name("late").try_call(|_| Err("the disk is full".into()));
    let events = timed(Pipeline::new([10, 1]), 0).late_to(&late);
    let error = counts(events, Window::tumbling(secs(5))).for_each(drop).unwrap_err();
    assert_eq!(error.origin(), Some("late"));
}
