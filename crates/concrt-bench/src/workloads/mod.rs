//! The workloads. concrt's contenders use only the public API with default settings, and send one
//! message at a time.

pub mod actors;
mod advice;
mod chains;
#[cfg(feature = "checkpoint")]
mod checkpoints;
#[cfg(feature = "etl")]
pub mod etl;
mod event_time;
mod folds;
mod fork_join;
mod junctions;
mod latency;
#[cfg(feature = "nats")]
pub mod nats;
#[cfg(feature = "sim")]
mod simulation;
mod stages;
mod tasks;
mod text;
mod tuning;

use std::sync::LazyLock;

use concrt::prelude::*;
use tokio::runtime::Runtime;

use self::event_time::nexmark::{self, Source};
use self::text::{LARGE, MEDIUM, SMALL};
use crate::harness::{Checksum, Workload};

/// The default capacity of a block, which the peers' channels get too.
const CAPACITY: usize = 1024;

/// How many messages a peer puts into one vector.
const CHUNK: usize = 256;

static TOKIO: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("tokio starts"));

pub fn all() -> Vec<Workload> {
    // crossfire's manual asks for this call.
    crossfire::detect_backoff_cfg();
    let mut all = vec![
        chains::pipeline(),
        chains::chain(),
        chains::weighted(),
        chains::tight(),
        chains::pipeline_iter(),
        chains::words(),
        stages::records(),
        stages::ordered_map(),
        stages::par_cheap(),
        stages::par_records(),
        stages::keyed(),
        folds::fold_keys(),
        folds::fold_many_keys(),
        folds::word_strings(),
        text::lines::workload::<MEDIUM>("lines"),
        text::lines::workload::<SMALL>("lines-small"),
        text::lines::workload::<LARGE>("lines-large"),
        text::word_count::workload::<MEDIUM>("word-count"),
        text::word_count::workload::<SMALL>("word-count-small"),
        text::word_count::workload::<LARGE>("word-count-large"),
        text::json_lines::workload::<MEDIUM>("json-lines"),
        text::json_lines::workload::<SMALL>("json-lines-small"),
        text::json_lines::workload::<LARGE>("json-lines-large"),
        event_time::windows::tumbling(),
        event_time::windows::sliding(),
        event_time::windows::sessions(),
        event_time::joins::sorted(),
        event_time::joins::timers(),
        event_time::joins::interval_join(),
        event_time::joins::lookup(),
        stages::async_stage(),
        tuning::short(),
        latency::lockstep(),
        tuning::records(),
        tuning::adaptive_short(),
        tuning::heavy(),
        tuning::sleepy(),
        latency::ping_pong(),
        actors::call(),
        junctions::channel(),
        junctions::fan_in(),
        junctions::producers(),
        junctions::routed(),
        junctions::join(),
        tasks::spawn_outside(),
        tasks::spawn_inside(),
        fork_join::fork_join(),
        fork_join::even_loop(),
        fork_join::uneven_loop(),
        actors::ask(),
        actors::ring(),
        actors::registry(),
        actors::idle_actors(),
        latency::trickle(),
        actors::call().crowded("crowded-call"),
        chains::tight().crowded("crowded-tight"),
        chains::chain_beside_tokio().crowded("crowded-chain"),
        tasks::allot(),
        advice::parallel(),
        advice::width(),
        advice::keys(),
        advice::order(),
        advice::messages(),
        #[cfg(feature = "checkpoint")]
        checkpoints::visits(),
        #[cfg(feature = "checkpoint")]
        checkpoints::keys(),
        #[cfg(feature = "checkpoint")]
        checkpoints::merge(),
        #[cfg(feature = "checkpoint")]
        checkpoints::resume(),
        #[cfg(feature = "etl")]
        etl::etl("etl", 100_000_000),
        #[cfg(feature = "etl")]
        etl::etl("etl-large", 1_000_000_000),
        #[cfg(feature = "nats")]
        nats::empty(),
        #[cfg(feature = "nats")]
        nats::relay(),
        #[cfg(feature = "nats")]
        nats::workers(),
        #[cfg(feature = "sim")]
        simulation::schedules(),
        #[cfg(feature = "sim")]
        simulation::month(),
    ];
    all.extend(nexmark::workloads::<Source<false>>([
        "nexmark-5",
        "nexmark-7",
        "nexmark-8",
        "nexmark-11",
    ]));
    all.extend(nexmark::workloads::<Source<true>>([
        "stored-5",
        "stored-7",
        "stored-8",
        "stored-11",
    ]));
    all
}

/// Runs a task on tokio's workers, where its channels are fastest.
fn on_tokio<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> T {
    TOKIO.block_on(TOKIO.spawn(task)).expect("the task does not panic")
}

/// Iterates over what `receive` returns until it fails, since crossfire's receivers are not
/// iterators.
fn received<T, E>(mut receive: impl FnMut() -> Result<T, E>) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || receive().ok())
}

/// A call that folds its messages into a state, and the block that receives the final state.
pub fn folding<T: Send + 'static, S: Clone + Send + Sync + 'static>(
    state: S,
    each: impl FnMut(&mut S, T) + Send + 'static,
) -> (Call<T>, SingleAssignment<S>) {
    folding_with(BlockBuilder::new(), state, each)
}

fn folding_with<T: Send + 'static, S: Clone + Send + Sync + 'static>(
    builder: BlockBuilder<T>,
    state: S,
    mut each: impl FnMut(&mut S, T) + Send + 'static,
) -> (Call<T>, SingleAssignment<S>) {
    let result = SingleAssignment::new();
    let last = result.clone();
    let each = move |state: &mut S, message| {
        each(state, message);
        Ok(())
    };
    (builder.call_with(state, each, move |state| Ok(last.send(state)?)), result)
}

/// A call that checksums its messages.
pub fn summing<T: Send + 'static>(
    value: impl Fn(T) -> u64 + Send + 'static,
) -> (Call<T>, SingleAssignment<Checksum>) {
    folding(Checksum::default(), move |sum, message| sum.add(value(message)))
}

/// Work that takes about two nanoseconds a step, and cannot be shortened.
#[inline(never)]
pub fn churn(seed: u64, steps: u64) -> u64 {
    (0..steps)
        .fold(seed | 1, |x, _| (x ^ (x >> 29)).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(7))
}
