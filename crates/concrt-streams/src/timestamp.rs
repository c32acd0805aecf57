//! A point in event time.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// The time that an event carries, in nanoseconds before or after the start of 1970 in UTC.
///
/// A timestamp covers the years 1678 to 2261. A conversion or a sum beyond that range gives
/// [`MIN`](Self::MIN) or [`MAX`](Self::MAX), which stand for before and after all times, and stay
/// as they are in further sums. An event with either is [out of range](crate::LateReason).
///
/// ```
/// use std::time::Duration;
/// use concrt_streams::Timestamp;
///
/// let time = Timestamp::from_millis(-1500);
/// assert_eq!(time.to_string(), "1969-12-31T23:59:58.5Z");
/// assert_eq!((time + Duration::from_secs(2)).as_millis(), 500);
/// assert_eq!(Timestamp::from_secs(i64::MAX), Timestamp::MAX);
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "checkpoint", derive(serde::Serialize, serde::Deserialize))]
pub struct Timestamp(i64);

impl Timestamp {
    /// Before all times. This is the watermark until the first event.
    pub const MIN: Self = Self(i64::MIN);
    /// After all times. This is the watermark once the input has ended.
    pub const MAX: Self = Self(i64::MAX);

    /// Converts seconds since 1970.
    #[inline]
    pub const fn from_secs(seconds: i64) -> Self {
        Self(seconds.saturating_mul(NANOS_PER_SECOND))
    }

    /// Converts seconds since 1970, to the nearest microsecond, since an `f64` is no more exact
    /// than that for today's times. NaN gives [`MAX`](Self::MAX).
    #[inline]
    pub fn from_secs_f64(seconds: f64) -> Self {
        if seconds.is_nan() { Self::MAX } else { Self::from_micros((seconds * 1e6).round() as i64) }
    }

    /// Converts milliseconds since 1970.
    #[inline]
    pub const fn from_millis(milliseconds: i64) -> Self {
        Self(milliseconds.saturating_mul(1_000_000))
    }

    /// Converts microseconds since 1970.
    #[inline]
    pub const fn from_micros(microseconds: i64) -> Self {
        Self(microseconds.saturating_mul(1000))
    }

    /// Converts nanoseconds since 1970.
    #[inline]
    pub const fn from_nanos(nanoseconds: i64) -> Self {
        Self(nanoseconds)
    }

    /// Returns the seconds since 1970, rounded toward the past.
    #[inline]
    pub const fn as_secs(self) -> i64 {
        self.0.div_euclid(NANOS_PER_SECOND)
    }

    /// Returns the milliseconds since 1970, rounded toward the past.
    #[inline]
    pub const fn as_millis(self) -> i64 {
        self.0.div_euclid(1_000_000)
    }

    /// Returns the microseconds since 1970, rounded toward the past.
    #[inline]
    pub const fn as_micros(self) -> i64 {
        self.0.div_euclid(1000)
    }

    /// Returns the nanoseconds since 1970.
    #[inline]
    pub const fn as_nanos(self) -> i64 {
        self.0
    }

    /// Whether this is a real time, and neither [`MIN`](Self::MIN) nor [`MAX`](Self::MAX).
    #[inline]
    pub const fn is_in_range(self) -> bool {
        self.0 != i64::MIN && self.0 != i64::MAX
    }

    /// Returns the time that has passed since `earlier`, or zero if that is later.
    #[inline]
    pub const fn duration_since(self, earlier: Self) -> Duration {
        Duration::from_nanos(if self.0 > earlier.0 { self.0.abs_diff(earlier.0) } else { 0 })
    }

    /// Like `self + span`, for a time that is in range.
    #[inline]
    pub(crate) const fn plus(self, span: Span) -> Self {
        Self(self.0.saturating_add_unsigned(span.0))
    }

    /// Like `self - span`, for a time that is in range.
    #[inline]
    pub(crate) const fn minus(self, span: Span) -> Self {
        Self(self.0.saturating_sub_unsigned(span.0))
    }
}

/// A `Duration` in nanoseconds, which is quicker to calculate with. The longest span leads from any
/// time to [`Timestamp::MAX`], so nothing is lost by cutting a longer duration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span(pub(crate) u64);

impl Span {
    pub(crate) const INSTANT: Self = Self(1);
}

impl From<Duration> for Span {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self(duration.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        if self.is_in_range() { self.plus(duration.into()) } else { self }
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    #[inline]
    fn sub(self, duration: Duration) -> Self {
        if self.is_in_range() { self.minus(duration.into()) } else { self }
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => Self(0) + after,
            Err(before) => Self(0) - before.duration(),
        }
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        let epoch = Timestamp(0);
        Self::UNIX_EPOCH + time.duration_since(epoch) - epoch.duration_since(time)
    }
}

/// Prints the time in the form of RFC 3339, in UTC.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::MIN => return f.pad("before all times"),
            Self::MAX => return f.pad("after all times"),
            _ => {}
        }
        let (year, month, day) = date(self.as_secs().div_euclid(86_400));
        let seconds = self.as_secs().rem_euclid(86_400);
        let (hour, minute, second) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
        let fraction = format!(".{:09}", self.0.rem_euclid(NANOS_PER_SECOND));
        let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
        f.pad(&format!("{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}{fraction}Z"))
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Returns the year, the month and the day that come so many `days` after 1 January 1970. A
/// calendar crate would add seconds to the build of every user of concrt.
fn date(days: i64) -> (i64, i64, i64) {
    // Years that begin on 1 March have their leap day last. Such years are counted from 1600.
    let days = days + 135_080;
    let days_before = |years: i64| 365 * years + years / 4 - years / 100 + years / 400;
    let years = days / 365 - i64::from(days_before(days / 365) > days);
    let day_of_year = days - days_before(years);
    // From March on, each five months have 153 days.
    let months = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * months + 2) / 5 + 1;
    (1600 + years + (months + 2) / 12, (months + 2) % 12 + 1, day)
}
