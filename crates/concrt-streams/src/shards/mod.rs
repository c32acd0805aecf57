//! Runs an [`Operator`] on several *shards* of the keys at once, with the results of a single one.
//!
//! ```text
//!                   ┌─ shard 0 ─┐
//! rounds ─ route ───┤           ├─── sequence ─ results
//!                   └─ shard 1 ─┘
//! ```
//!
//! 1. `route` numbers the events, handles the late ones, and splits each round by key into one
//!    *part* for each shard. A part has the round's watermark even if it has no events.
//! 2. `lanes` gives each part to its shard, which inserts the events and then *fires* whatever the
//!    watermark has made due.
//! 3. `sequence` waits for all parts of a round, and gives their outcomes by their
//!    [`Order`](crate::outcome::Order).
//!
//! What is due at a watermark cannot depend on the events after it, since those are no earlier. So
//! it does not matter that a shard fires only at the end of each round.

// Each of these imports only from those before it.
mod operator;
mod route;
mod lanes;
mod sequence;

use std::sync::Arc;

use concrt_blocks::{Gauge, Pipeline};

pub(crate) use self::operator::{Keyed, Operator, Progress};
use self::route::Router;
use self::sequence::Sequencer;
use crate::input::{Input, ROUNDS_IN_A_STAGE, WatermarkGauge};
use crate::names::StageNames;

/// Each round costs a message for each shard, so a greater width gets no more shards.
const MOST_SHARDS: usize = 256;

/// Adds the stages that run `operator` on `input`, for up to `width` keys at a time.
#[track_caller]
pub(crate) fn run<'env, O: Operator + 'env>(
    Input { rounds, late, round_size }: Input<'env, O::Event>,
    width: usize,
    operator: O,
    names: &StageNames,
) -> Pipeline<'env, O::Out> {
    assert!(width > 0, "`width` must be at least 1");
    let shards = width.min(MOST_SHARDS);
    let operator = Arc::new(operator);
    let (watermark, open) = (WatermarkGauge::new(), Gauge::new(O::OPEN));
    let gauges = [watermark.0.clone(), open.clone(), late.total.clone()];
    let router = Router::new(operator.clone(), shards, late);
    let sequencer = Sequencer::new(operator.clone(), shards, round_size, watermark, open);

    let results = rounds
        .custom(router)
        .name(names.of_part("keys"))
        .capacity(ROUNDS_IN_A_STAGE)
        .map_by_key(shards, |part| part.shard, move |home, part| lanes::run(&*operator, home, part))
        .name(names.of_part("shards"))
        .capacity(ROUNDS_IN_A_STAGE * shards)
        .custom(sequencer)
        .name(names.of_last());
    gauges.iter().fold(results, Pipeline::gauge)
}
