//! The message of the stages before an operator.

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::shelf::lock;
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
    spares: Spares<T>,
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
    #[inline]
    pub(super) fn push(&mut self, stamp: Stamp, (time, event): (Timestamp, T)) {
        self.may_have_late |= stamp.is_late(time);
        self.stamps.push(stamp);
        self.events.push((time, event));
    }

    /// Makes room for `count` events, in this core's cache. Another core has usually read that
    /// memory last, and one sweep fetches it far faster than writes that come one by one.
    pub(super) fn reserve(&mut self, count: usize) {
        self.stamps.reserve_exact(count);
        self.events.reserve_exact(count);
        black_box(&mut self.events.spare_capacity_mut()[..count]).fill_with(MaybeUninit::zeroed);
    }

    /// Gives the memory of a round whose events have been taken back to the stage that made it.
    pub(crate) fn recycle(self) {
        let Self { events, mut stamps, spares, .. } = self;
        stamps.clear();
        lock(&spares.0).push((events, stamps));
    }
}

/// The memory of a stage's earlier rounds. An allocator would return such large pieces to the
/// system, and getting them again would take a quarter of the time of a cheap window.
pub(super) struct Spares<T>(Arc<Mutex<Vec<Columns<T>>>>);

type Columns<T> = (Vec<(Timestamp, T)>, Vec<Stamp>);

impl<T> Spares<T> {
    pub(super) fn new() -> Self {
        Self(Arc::default())
    }

    /// Returns a round with no events.
    pub(super) fn round(&self, watermark: Timestamp) -> Round<T> {
        let (events, stamps) = lock(&self.0).pop().unwrap_or_default();
        let spares = Self(self.0.clone());
        Round { events, stamps, may_have_late: false, watermark, idle: None, spares }
    }
}
