//! Conversions of timestamps, and their limits.

use std::iter::successors;
use std::time::{Duration, SystemTime};

use concrt_streams::Timestamp;

use crate::secs;

#[test]
fn units_convert_exactly_and_round_toward_the_past() {
    let time = Timestamp::from_nanos(-1_500_000_001);
    let units = [time.as_secs(), time.as_millis(), time.as_micros(), time.as_nanos()];
    assert_eq!(units, [-2, -1501, -1_500_001, -1_500_000_001]);
    let same = [
        Timestamp::from_millis(1_700_000_000_123),
        Timestamp::from_micros(1_700_000_000_123_000),
        Timestamp::from_secs_f64(1_700_000_000.123),
        Timestamp::from_secs(1_700_000_000) + Duration::from_millis(123),
    ];
    assert_eq!(same, [Timestamp::from_nanos(1_700_000_000_123_000_000); 4]);
}

#[test]
fn a_system_time_converts_both_ways_on_either_side_of_1970() {
    let span = Duration::new(86_400, 700);
    for (time, nanos) in [(SystemTime::UNIX_EPOCH + span, 1), (SystemTime::UNIX_EPOCH - span, -1)] {
        assert_eq!(Timestamp::from(time).as_nanos(), nanos * 86_400_000_000_700);
        assert_eq!(SystemTime::from(Timestamp::from(time)), time);
    }
    assert_eq!(Timestamp::from(SystemTime::UNIX_EPOCH + secs(10_000_000_000)), Timestamp::MAX);
}

#[test]
fn a_time_beyond_the_limits_stays_out_of_range() {
    let last = Timestamp::from_nanos(i64::MAX - 1);
    let beyond = [
        Timestamp::from_millis(i64::MAX) - secs(1),
        Timestamp::from_micros(i64::MIN) + secs(1),
        Timestamp::from_secs_f64(f64::NAN),
        Timestamp::from_secs_f64(f64::NEG_INFINITY),
        last + Duration::from_nanos(1),
        last - Duration::MAX,
    ];
    assert_eq!(beyond.map(Timestamp::is_in_range), [false; 6]);
    let first = Timestamp::from_nanos(i64::MIN + 1);
    assert_eq!(first + last.duration_since(first), last);
    assert_eq!(first.duration_since(last), Duration::ZERO);
}

#[test]
fn every_day_prints_as_a_calendar_crate_prints_it() {
    let days = successors(Some(i64::MIN + 1), |nanos| nanos.checked_add(86_399_999_999_999));
    for nanos in days.chain([0, -1, 120_000_000, i64::MAX - 1]) {
        let expected = jiff::Timestamp::from_nanosecond(nanos.into()).unwrap();
        assert_eq!(Timestamp::from_nanos(nanos).to_string(), expected.to_string());
    }
}
