//! Merges two streams of rounds, event by event, from the side whose watermark is behind.
//!
//! The merged order follows from the order within each side alone, since each event carries its
//! side's watermark. Ties go to the left side. The watermark of the side that is behind is also the
//! merged watermark, so an event is late in the merge exactly if it is late in its side. Only an
//! idle side, which is passed over, breaks these rules.
//!
//! The side that is ahead usually waits in its own stages. A job must be able to empty those for a
//! checkpoint. So there the merge takes whatever comes, and holds up the sources of that side.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use concrt_blocks::{NextSide, OneOf, Pipeline};

use super::round::{ROUNDS_IN_A_STAGE, Round, Spares, Stamp};
use super::source::{Shared, Source};
use crate::feeds::{Feeds, covered};
use crate::shelf::Shelf;
use crate::timestamp::Timestamp;

/// A job's sources are held up while so many of their events wait in a merge.
const MOST_WAITING: usize = 4096;

/// Merges two pipelines, each of which comes with the state of its side. `convert` makes the events
/// of both sides into one type.
pub(crate) fn merge<'env, L: Send + 'static, R: Send + 'static, T: Send + 'static>(
    (left, left_side): (Pipeline<'env, Round<L>>, Shelf<Side<L>>),
    (right, right_side): (Pipeline<'env, Round<R>>, Shelf<Side<R>>),
    convert: impl Fn(OneOf<L, R>) -> T + Send + 'static,
) -> Pipeline<'env, Round<T>> {
    let mut merger = Merger { watermark: Timestamp::MIN, has_ticked: false, spares: Spares::new() };
    let merged = left.interleave(right, move |round| {
        left_side.with(|left| right_side.with(|right| merger.merge((left, right), round, &convert)))
    });
    covered(merged).capacity(ROUNDS_IN_A_STAGE)
}

struct Merger<T> {
    watermark: Timestamp,
    /// Whether the side that counts the idle time has reported some since both became idle.
    has_ticked: bool,
    spares: Spares<T>,
}

pub(crate) struct Side<T> {
    /// The events that wait for the other side to catch up.
    pub(crate) events: VecDeque<(Timestamp, T)>,
    pub(crate) stamps: VecDeque<Stamp>,
    /// The watermark after those events.
    pub(crate) watermark: Timestamp,
    is_idle: bool,
    received: u64,
    sources: Vec<Arc<Shared>>,
    feeds: Feeds,
    holds_feeds: bool,
}

impl<T> Side<T> {
    pub(crate) fn new(sources: &[Source]) -> Self {
        Self {
            events: VecDeque::new(),
            stamps: VecDeque::new(),
            watermark: Timestamp::MIN,
            is_idle: false,
            received: 0,
            sources: sources.iter().map(|source| source.shared.clone()).collect(),
            feeds: sources.iter().map(|source| &source.feeds).collect(),
            holds_feeds: false,
        }
    }

    /// Holds up the side's feeds, or lets them go on, by how many events wait.
    pub(crate) fn regulate_feeds(&mut self) {
        let is_full = self.events.len() >= MOST_WAITING;
        if std::mem::replace(&mut self.holds_feeds, is_full) != is_full {
            self.feeds.iter().for_each(|feed| feed.hold(is_full));
        }
    }

    /// Adds `round`, and returns its idle time.
    fn receive(&mut self, mut round: Round<T>) -> Option<Duration> {
        let idle = round.idle;
        self.received += round.events.len() as u64;
        self.events.extend(round.events.drain(..));
        self.stamps.extend(&round.stamps);
        self.watermark = round.watermark;
        self.is_idle = idle.is_some();
        round.recycle();
        idle
    }

    /// Ends the side's idleness if a source has read an event that has not arrived here yet.
    fn confirm_idleness(&mut self) {
        let read = self.sources.iter().map(|source| source.read.load(Relaxed));
        self.is_idle = self.is_idle && read.sum::<u64>() == self.received;
    }

    fn has_ended(&self) -> bool {
        self.watermark == Timestamp::MAX
    }

    fn is_passed_over(&self) -> bool {
        self.is_idle && self.events.is_empty()
    }

    /// Moves the next event to `merged`, and returns whether there was one.
    #[inline]
    fn pass_on<U>(&mut self, merged: &mut Round<U>, convert: impl FnOnce(T) -> U) -> bool {
        let next = self.stamps.pop_front().zip(self.events.pop_front());
        next.map(|(stamp, (time, event))| merged.push(stamp, (time, convert(event)))).is_some()
    }

    /// How far the side lets the merge go.
    #[inline]
    fn position(&self) -> Timestamp {
        match self.stamps.front() {
            Some(next) => next.watermark,
            None if self.is_idle => Timestamp::MAX,
            None => self.watermark,
        }
    }
}

impl<T> Merger<T> {
    /// Adds `round` to its side. Returns the events that can go on, and the side to read next.
    fn merge<L, R>(
        &mut self,
        (left, right): (&mut Side<L>, &mut Side<R>),
        round: OneOf<Round<L>, Round<R>>,
        convert: &impl Fn(OneOf<L, R>) -> T,
    ) -> (Round<T>, NextSide) {
        // Both sides report the same idle time, so only the first that has not ended counts it.
        let tick = match round {
            OneOf::A(round) => left.receive(round),
            OneOf::B(round) => right.receive(round).filter(|_| left.has_ended()),
        };
        left.confirm_idleness();
        right.confirm_idleness();

        let mut merged = self.spares.round(self.watermark);
        merged.reserve(left.events.len().min(right.events.len()));
        let behind = loop {
            if left.position() <= right.position() {
                if !left.pass_on(&mut merged, |event| convert(OneOf::A(event))) {
                    break NextSide::Left;
                }
            } else if !right.pass_on(&mut merged, |event| convert(OneOf::B(event))) {
                break NextSide::Right;
            }
        };

        let is_any_idle = left.is_passed_over() || right.is_passed_over();
        let mut watermark = left.position().min(right.position());
        let is_idle = is_any_idle && watermark == Timestamp::MAX;
        if is_idle {
            let watermarks = [left.watermark, right.watermark].into_iter();
            watermark = watermarks.filter(|&side| side < Timestamp::MAX).max().unwrap_or(watermark);
        }
        self.watermark = self.watermark.max(watermark);
        self.has_ticked &= is_idle && merged.events.is_empty();
        merged.watermark = self.watermark;
        merged.idle = is_idle.then(|| self.idle_time(tick.unwrap_or_default()));
        left.regulate_feeds();
        right.regulate_feeds();
        let next = if is_any_idle || left.feeds.is_job() { NextSide::Either } else { behind };
        (merged, next)
    }

    /// Returns how much of a side's `tick` both sides have been idle for. The first tick may have
    /// begun before the other side's latest event, and so counts as nothing.
    fn idle_time(&mut self, tick: Duration) -> Duration {
        let counted = if self.has_ticked { tick } else { Duration::ZERO };
        self.has_ticked |= !tick.is_zero();
        counted
    }
}
