//! Moves the watermark of an input whose sources may be idle.

use concrt_blocks::Pipeline;

use super::round::{ROUNDS_IN_A_STAGE, Round};
use crate::timestamp::Timestamp;

/// Adds a stage that lets the watermark follow the clock while all sources are idle. The stage also
/// gives each event the watermark that it really meets, which after an idle time may be ahead of
/// its source's own.
pub(super) fn follow_clock<T: Send + 'static>(
    rounds: Pipeline<'_, Round<T>>,
) -> Pipeline<'_, Round<T>> {
    let mut watermark = Timestamp::MIN;
    let follow = move |mut round: Round<T>| {
        for (stamp, &(time, _)) in round.stamps.iter_mut().zip(&round.events) {
            watermark = watermark.max(stamp.watermark);
            stamp.watermark = watermark;
            round.may_have_late |= stamp.is_late(time);
        }
        watermark = watermark.max(round.watermark) + round.idle.unwrap_or_default();
        round.watermark = watermark;
        round
    };
    rounds.map(follow).capacity(ROUNDS_IN_A_STAGE)
}
