//! The message of the stages before an operator.

use std::time::Duration;

use crate::timestamp::Timestamp;

/// How many rounds a stage holds. Rounds are large, so this only lets the stages overlap.
pub(crate) const ROUNDS_IN_A_STAGE: usize = 3;

/// Some consecutive events, and how far time has come with them.
pub(crate) struct Round<T> {
    pub(crate) events: Vec<Stamped<T>>,
    /// The watermark after the events. It is [`Timestamp::MAX`] once the input has ended.
    pub(crate) watermark: Timestamp,
    /// Set if all sources are idle or have ended: for how much longer they have now been idle.
    pub(crate) idle: Option<Duration>,
}

/// An event with its time.
pub(crate) struct Stamped<T> {
    pub(crate) time: Timestamp,
    /// The watermark just before the event.
    pub(crate) watermark: Timestamp,
    /// The index of the event's source among those of its operator.
    pub(crate) source: u32,
    /// The time is out of range or leaps too far, and so has not moved the watermark.
    pub(crate) is_implausible: bool,
    pub(crate) event: T,
}

impl<T> Stamped<T> {
    #[inline]
    pub(crate) fn is_late(&self) -> bool {
        self.time < self.watermark || self.is_implausible
    }

    #[inline]
    pub(crate) fn map<U>(self, convert: impl FnOnce(T) -> U) -> Stamped<U> {
        let Self { time, watermark, source, is_implausible, event } = self;
        Stamped { time, watermark, source, is_implausible, event: convert(event) }
    }
}
