//! Keeps the watermark of an input whose sources may fall behind it.

use concrt_blocks::Pipeline;

use super::round::{ROUNDS_IN_A_STAGE, Round};
use crate::shelf::Shelf;
use crate::timestamp::Timestamp;

/// Adds a stage that lets the `watermark` follow the clock while all sources are idle. The stage
/// also gives each event the watermark that it really meets. That may be ahead of its source's own,
/// if the source has been idle, or had ended before its job was resumed.
pub(super) fn follow_clock<T: Send + 'static>(
    rounds: Pipeline<'_, Round<T>>,
    watermark: Shelf<Timestamp>,
) -> Pipeline<'_, Round<T>> {
    let follow = move |mut round: Round<T>| {
        let mut latest = watermark.take();
        for (stamp, &(time, _)) in round.stamps.iter_mut().zip(&round.events) {
            latest = latest.max(stamp.watermark);
            stamp.watermark = latest;
            round.may_have_late |= stamp.is_late(time);
        }
        round.watermark = latest.max(round.watermark) + round.idle.unwrap_or_default();
        watermark.put(round.watermark);
        round
    };
    rounds.map(follow).capacity(ROUNDS_IN_A_STAGE)
}
