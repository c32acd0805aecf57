//! The message of the stages before an operator.

use std::time::Duration;

use crate::timestamp::Timestamp;

/// How many rounds a stage holds. Rounds are large, so this only lets the stages overlap.
pub(crate) const ROUNDS_IN_A_STAGE: usize = 3;

/// Some consecutive events, and how far time has come with them.
pub(crate) struct Round<T> {
    pub(crate) events: Vec<(Timestamp, T)>,
    /// One for each event. They are apart from the events since an operator seldom needs them, and
    /// what is not read does not travel between cores.
    pub(crate) stamps: Vec<Stamp>,
    /// This is set if any event is late.
    pub(crate) may_have_late: bool,
    /// The watermark after the events. It is [`Timestamp::MAX`] once the input has ended.
    pub(crate) watermark: Timestamp,
    /// Set if all sources are idle or have ended: for how much longer they have now been idle.
    pub(crate) idle: Option<Duration>,
}

/// What was known when an event arrived.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    /// The watermark just before the event.
    pub(crate) watermark: Timestamp,
    /// The index of the event's source among those of its operator.
    pub(crate) source: u32,
    /// The time is out of range or leaps too far, and so has not moved the watermark.
    pub(crate) is_implausible: bool,
}

impl Stamp {
    /// Whether the event, which has this `time`, is late.
    #[inline]
    pub(crate) fn is_late(self, time: Timestamp) -> bool {
        time < self.watermark || self.is_implausible
    }
}

impl<T> Round<T> {
    /// Creates a round with no events, and with room for `capacity`.
    pub(super) fn new(capacity: usize, watermark: Timestamp) -> Self {
        let (events, stamps) = (Vec::with_capacity(capacity), Vec::with_capacity(capacity));
        Self { events, stamps, may_have_late: false, watermark, idle: None }
    }

    #[inline]
    pub(super) fn push(&mut self, stamp: Stamp, (time, event): (Timestamp, T)) {
        self.may_have_late |= stamp.is_late(time);
        self.stamps.push(stamp);
        self.events.push((time, event));
    }
}
