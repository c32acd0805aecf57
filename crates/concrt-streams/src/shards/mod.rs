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
pub(crate) use self::route::Shards;
use self::sequence::Sequencer;
use self::tuning::Tuning;
#[cfg(feature = "checkpoint")]
pub(crate) use self::{part::Home, route::shard_of};
use crate::feeds::{Feeds, covered};
use crate::input::{Input, ROUNDS_IN_A_STAGE, WatermarkGauge};
use crate::names::StageNames;
use crate::shelf::Shelf;

/// Adds the stages that run `operator` on `input`, and that keep their state in `shards`.
pub(crate) fn run<'env, O: Operator + 'env>(
    Input { rounds, late, round_size, has_times }: Input<'env, O::Event>,
    shards: Shelf<Shards<O::State>>,
    key: impl Fn(&O::Event) -> O::Key + Send + 'env,
    operator: O,
    names: &StageNames,
) -> Pipeline<'env, O::Out> {
    let width = shards.with(|shards| shards.homes.len());
    let operator = Arc::new(operator);
    let (watermark, open) = (WatermarkGauge::new(), Gauge::new(O::OPEN));
    let gauges =
        [(watermark.0.clone(), has_times), (open.clone(), true), (late.total.clone(), has_times)];
    let tuning = Tuning::new::<O::Event>(round_size, width);
    let (uses_lanes, feeds) = (tuning.uses_lanes(), Feeds::of(&rounds));
    let router = Router { operator: operator.clone(), key, shards, late, uses_lanes, feeds };
    let sequencer = Sequencer::new(operator.clone(), width, tuning, watermark, open);

    let routed = covered(rounds.custom(router)).name(names.of_part("keys"));
    let mut parts = routed.capacity(ROUNDS_IN_A_STAGE);
    if width > 1 {
        let work = move |_: &mut Option<()>, part: Part<_, _, _, _>| {
            part.finish(&*operator).map(Part::Fired)
        };
        let lanes = covered(parts.map_by_key(width, Part::shard, work));
        parts = lanes.name(names.of_part("lanes")).capacity(ROUNDS_IN_A_STAGE * width);
    }
    let shown = gauges.iter().filter_map(|(gauge, is_shown)| is_shown.then_some(gauge));
    shown.fold(parts.custom(sequencer).name(names.of_last()), Pipeline::gauge)
}
