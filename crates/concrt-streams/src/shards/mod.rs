//! Runs an [`Operator`] on several *shards* of the keys, with the results of a single one.
//!
//! ```text
//!                   ┌─ lane ─┐
//! rounds ─ route ───┤        ├─── sequence ─ results
//!                   └─ lane ─┘
//! ```
//!
//! In each round, every shard inserts its events and then *fires* whatever the watermark has made
//! due. What is due cannot depend on the events after it, since those are no earlier. So it does
//! not matter where the rounds end.
//!
//! 1. `route` numbers the events and handles the late ones. While events are cheap, it also does
//!    the work of all shards, since dividing the events would cost more. Otherwise it makes a job
//!    of each shard's part of the round.
//! 2. The lanes do those jobs side by side. With one shard there are no lanes.
//! 3. `sequence` waits for all parts of a round, and gives their outcomes by their
//!    [`Order`](crate::outcome::Order).

// Each of these imports only from those before it.
mod operator;
mod part;
mod tuning;
mod route;
mod sequence;

use std::sync::Arc;

use concrt_blocks::{Gauge, Pipeline};

pub(crate) use self::operator::{Keyed, Operator, Progress};
use self::part::Part;
use self::route::Router;
use self::sequence::Sequencer;
use self::tuning::Tuning;
use crate::input::{Input, ROUNDS_IN_A_STAGE, WatermarkGauge};
use crate::names::StageNames;

/// Each round costs a message for each shard, so a greater width gets no more shards.
const MOST_SHARDS: usize = 256;

/// Adds the stages that run `operator` on `input`, for up to `width` keys at a time.
#[track_caller]
pub(crate) fn run<'env, O: Operator + 'env>(
    Input { rounds, late, round_size }: Input<'env, O::Event>,
    width: usize,
    key: impl Fn(&O::Event) -> O::Key + Send + 'env,
    operator: O,
    names: &StageNames,
) -> Pipeline<'env, O::Out> {
    assert!(width > 0, "`width` must be at least 1");
    let shards = width.min(MOST_SHARDS);
    let operator = Arc::new(operator);
    let (watermark, open) = (WatermarkGauge::new(), Gauge::new(O::OPEN));
    let gauges = [watermark.0.clone(), open.clone(), late.total.clone()];
    let tuning = Tuning::new::<O::Event>(round_size, shards);
    let router = Router::new(operator.clone(), key, shards, late, tuning.uses_lanes());
    let sequencer = Sequencer::new(operator.clone(), shards, tuning, watermark, open);

    let mut parts = rounds.custom(router).name(names.of_part("keys")).capacity(ROUNDS_IN_A_STAGE);
    if shards > 1 {
        let work = move |_: &mut Option<()>, part: Part<_, _, _, _>| {
            part.finish(&*operator).map(Part::Fired)
        };
        let lanes = parts.map_by_key(shards, Part::shard, work).name(names.of_part("lanes"));
        parts = lanes.capacity(ROUNDS_IN_A_STAGE * shards);
    }
    gauges.iter().fold(parts.custom(sequencer).name(names.of_last()), Pipeline::gauge)
}
