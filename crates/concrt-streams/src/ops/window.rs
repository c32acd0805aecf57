//! The shapes of windows, their results, and the functions that fold events into them.

use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::Range;
use std::time::Duration;

use crate::timestamp::{Span, Timestamp};

/// How [`Timed::window`](crate::Timed::window) divides time. A window includes its start, and not
/// its end.
///
/// ```
/// use std::time::Duration;
/// use concrt_streams::Window;
///
/// let hour = Duration::from_secs(3600);
/// let days_in_new_york = Window::tumbling(24 * hour).offset(5 * hour);
/// let past_day_each_hour = Window::sliding(24 * hour, hour);
/// let visits = Window::sessions(hour / 2);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window(pub(crate) Shape);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    Fixed(Grid),
    Sessions { gap: Span },
}

impl Window {
    /// Windows of one `length` that follow each other, so that each event is in one. A window
    /// begins at the start of 1970.
    ///
    /// # Panics
    /// If `length` is 0 or more than 290 years.
    #[track_caller]
    pub fn tumbling(length: Duration) -> Self {
        Self::sliding(length, length)
    }

    /// Windows of one `length`, of which a new one begins after each `step`. A window begins at the
    /// start of 1970. Each event is folded once, however many windows it is in.
    ///
    /// # Panics
    /// If `length` is 0 or more than 290 years, if `step` is 0, or if `step` is longer than
    /// `length`, which would leave events in no window.
    #[track_caller]
    #[doc(alias = "hopping")]
    pub fn sliding(length: Duration, step: Duration) -> Self {
        assert!(!length.is_zero(), "`length` must be longer than 0");
        assert!(!step.is_zero(), "`step` must be longer than 0");
        assert!(step <= length, "`step` must not be longer than `length`");
        assert!(length.as_secs() <= 290 * 31_556_952, "`length` must be at most 290 years");
        let [length, step] = [length, step].map(|duration| duration.as_nanos() as i64);
        Self(Shape::Fixed(Grid { length, step, offset: 0 }))
    }

    /// A window for each burst of a key's events. It begins with the first event, and ends `gap`
    /// after the last. So an event that comes exactly `gap` after another begins a new session.
    ///
    /// # Panics
    /// If `gap` is 0.
    #[track_caller]
    pub fn sessions(gap: Duration) -> Self {
        assert!(!gap.is_zero(), "`gap` must be longer than 0");
        Self(Shape::Sessions { gap: gap.into() })
    }

    /// Makes a window begin `offset` after the start of 1970, for example to follow a time zone.
    /// For a zone that is 8 hours ahead of UTC, days have an offset of 16 hours.
    ///
    /// # Panics
    /// If these are sessions, which begin with their events.
    #[track_caller]
    #[must_use]
    pub fn offset(self, offset: Duration) -> Self {
        let Shape::Fixed(grid) = self.0 else { panic!("`offset` does not fit sessions") };
        let offset = (offset.as_nanos() % grid.step as u128) as i64;
        Self(Shape::Fixed(Grid { offset, ..grid }))
    }
}

/// Where the tumbling or sliding windows lie, in nanoseconds. A *pane* is the time between two
/// neighboring starts or ends of windows, so each step has one pane or two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grid {
    pub(crate) length: i64,
    pub(crate) step: i64,
    pub(crate) offset: i64,
}

impl Grid {
    pub(crate) fn is_tumbling(self) -> bool {
        self.length == self.step
    }

    /// Returns the latest start of a window that is no later than `time`.
    fn start_until(self, time: i128) -> i128 {
        time - (time - i128::from(self.offset)).rem_euclid(self.step.into())
    }

    /// Returns the window that ends first among those with `time`, and the start of the last.
    fn windows_of(self, time: Timestamp) -> (Range<i128>, i128) {
        let [time, length, step] = [time.as_nanos(), self.length, self.step].map(i128::from);
        let first = self.start_until(time - length) + step;
        (first..first + length, self.start_until(time))
    }

    /// Returns the pane of `time`, or `None` if a window with that time is not in range.
    pub(super) fn pane_of(self, time: Timestamp) -> Option<Range<Timestamp>> {
        let (first, last_start) = self.windows_of(time);
        let [length, step] = [self.length, self.step].map(i128::from);
        in_range(first.start)?;
        in_range(last_start + length)?;
        Some(
            in_range(last_start.max(first.end - step))?
                ..in_range(first.end.min(last_start + step))?,
        )
    }

    /// Returns the window that ends first among those with `time`, which must be in a pane.
    pub(super) fn first_window_of(self, time: Timestamp) -> Range<Timestamp> {
        let (Range { start, end }, _) = self.windows_of(time);
        Timestamp::from_nanos(start as i64)..Timestamp::from_nanos(end as i64)
    }

    pub(super) fn window_after(self, window: &Range<Timestamp>) -> Range<Timestamp> {
        let step = Duration::from_nanos(self.step as u64);
        window.start + step..window.end + step
    }
}

fn in_range(nanoseconds: i128) -> Option<Timestamp> {
    nanoseconds.try_into().ok().map(Timestamp::from_nanos).filter(|time| time.is_in_range())
}

/// What one key's events in one window have been folded into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "checkpoint", derive(serde::Serialize, serde::Deserialize))]
pub struct Windowed<K, S> {
    /// The key of the events.
    pub key: K,
    /// The first instant of the window.
    pub start: Timestamp,
    /// The first instant after the window.
    pub end: Timestamp,
    /// The folded state.
    pub value: S,
}

impl<K, S> Windowed<K, S> {
    /// Returns the last instant of the window. Results leave in the order of this time, so
    /// `event_time(Windowed::time, Duration::ZERO)` can follow a window.
    pub fn time(&self) -> Timestamp {
        self.end.minus(Span::INSTANT)
    }
}

/// The user's functions of a window.
pub(crate) trait Fold: Send + Sync {
    type Event: Send + 'static;
    type Key: Hash + Eq + Clone + Send + 'static;
    type Value: Clone + Send + 'static;

    fn init(&self) -> Self::Value;
    fn fold(&self, value: &mut Self::Value, event: Self::Event);
    fn merge(&self, earlier: &mut Self::Value, later: Self::Value);
}

/// The functions `init`, `fold` and `merge`, for keys of the type `K` and events of the type `T`.
pub(crate) struct Functions<K, T, F>(pub(crate) F, pub(crate) PhantomData<fn(K, T)>);

impl<T, K, S, Init, FoldFn, Merge> Fold for Functions<K, T, (Init, FoldFn, Merge)>
where
    T: Send + 'static,
    K: Hash + Eq + Clone + Send + 'static,
    S: Clone + Send + 'static,
    Init: Fn() -> S + Send + Sync,
    FoldFn: Fn(&mut S, T) + Send + Sync,
    Merge: Fn(&mut S, S) + Send + Sync,
{
    type Event = T;
    type Key = K;
    type Value = S;

    #[inline]
    fn init(&self) -> S {
        self.0.0()
    }

    #[inline]
    fn fold(&self, value: &mut S, event: T) {
        self.0.1(value, event);
    }

    #[inline]
    fn merge(&self, earlier: &mut S, later: S) {
        self.0.2(earlier, later);
    }
}
