//! The stages that turn the events of one or more pipelines into one stream of *rounds*.
//!
//! A [`Round`] is the events that were ready together. Where one round ends and the next begins
//! depends on the schedule, so no result may depend on it. Each event therefore carries the
//! watermark that it met.
//!
//! ```text
//! events ─ source ─┐
//!                  ├─ merge ─ (watermark) ─ (late_to) ─ rounds
//! events ─ source ─┘
//! ```
//!
//! A late event stays in its round until after the last merge, because a source that has been idle
//! cannot know how far the watermark has moved without it.

// Each of these imports only from those before it.
mod round;
mod source;
mod merge;
mod idle;
mod late;

use concrt_blocks::Pipeline;

pub(crate) use self::late::{Handler, LateEvents, Policy};
pub use self::late::{Late, LateReason};
pub(crate) use self::merge::{Side, merge};
pub(crate) use self::round::{ROUNDS_IN_A_STAGE, Round, Stamp};
#[cfg(feature = "checkpoint")]
pub(crate) use self::source::Clock;
pub(crate) use self::source::{RoundSize, Source, WatermarkGauge, stamp};
use crate::feeds::Feeds;
use crate::names::StageNames;
use crate::shelf::Shelf;
use crate::timestamp::Timestamp;

/// What an operator reads.
pub(crate) struct Input<'env, T> {
    pub(crate) rounds: Pipeline<'env, Round<T>>,
    /// Handles the late events that are still in the rounds.
    pub(crate) late: LateEvents<'env, T>,
    pub(crate) round_size: RoundSize,
    pub(crate) has_times: bool,
}

impl<'env, T: Send + 'static> Input<'env, T> {
    /// Completes `rounds`, which come from `sources`, with the stages that their options need.
    /// Those stages keep their `watermark` on a shelf.
    pub(crate) fn new(
        mut rounds: Pipeline<'env, Round<T>>,
        sources: &[Source],
        watermark: Shelf<Timestamp>,
        handlers: Vec<Handler<'env, T>>,
        names: &StageNames,
    ) -> Self {
        let may_resume_behind = sources.len() > 1 && Feeds::of(&rounds).is_job();
        if may_resume_behind || sources.iter().any(|source| source.idle_after.is_some()) {
            rounds = idle::follow_clock(rounds, watermark).name(names.of_part("watermark"));
        }
        let (rounds, late) = LateEvents::new(rounds, sources, handlers, names);
        Self { rounds, late, round_size: RoundSize::of(sources), has_times: sources[0].has_times }
    }
}
