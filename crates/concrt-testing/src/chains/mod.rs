//! Random chains of pipeline stages, run for real and compared with the same chains on iterators.
//!
//! A stage that may change the order is followed by one that checks the order that it does promise,
//! and restores the full order. The results are therefore known exactly, unless a failure can
//! overtake some of them, in which case they must be a prefix of the iterators' results.
//!
//! A run must also have finished its work when it returns, with any kind of target, and must leave
//! in a shared queue the jobs that the iterators would.
//!
//! To add a stage, give it a variant of `StageKind` and an entry in `plain_kinds`, without which it
//! is never generated. Then build it in `build.rs`, and model it on iterators in `expect.rs`.

mod build;
mod check;
mod expect;
mod message;
mod options;

use proptest::prelude::*;

use crate::sinks::Sink;

/// A chain, how it is run, and on how many workers.
#[derive(Clone, Debug)]
pub struct Scenario {
    chain: Chain,
    end: RunEnd,
    workers: usize,
    /// The limit of the budget that the charged stages share.
    limit: usize,
    /// `Some` if the pipeline is adaptive, with the number of items after which it is forced to
    /// move to workers, if any.
    adaptation: Option<Option<u64>>,
}

/// A source of `length` items, and the stages after it.
#[derive(Clone, Debug)]
struct Chain {
    length: u64,
    source: SourceKind,
    fault: Fault,
    stages: Vec<ChainStage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SourceKind {
    Iterator,
    /// The lines of a text, parsed in parallel.
    Lines,
    /// An `expand` in which each call finds the next item.
    Expand,
    Buffer,
    /// A buffer that has another reader, which takes what is left after the run.
    SharedQueue,
}

#[derive(Clone, Copy, Debug)]
struct TargetSpec {
    sink: Sink,
    /// Whether the target has another input, and so stays open after the run.
    is_shared: bool,
}

#[derive(Clone, Debug)]
struct ChainStage {
    kind: StageKind,
    width: usize,
    capacity: Option<usize>,
    is_unordered: bool,
    fault: Fault,
    tuning: StageTuning,
}

/// Options for a stage. Each is applied only to the kinds of stage that accept it.
#[derive(Clone, Copy, Debug, Default)]
struct StageTuning {
    is_blocking: bool,
    has_auto_width: bool,
    /// The weight of each result, if it is charged.
    charge: Option<usize>,
}

#[derive(Clone, Debug)]
enum StageKind {
    Map,
    FilterMap,
    FlatMap,
    ParMap,
    ParFlatMap,
    MapAsync,
    MapLocal,
    MapByKey,
    FoldByKey,
    /// `process_by_key` with several results for each message.
    ProcessByKey,
    /// `process_by_key` whose only results are its last states.
    FlushByKey,
    Enumerate,
    Inspect,
    ParFilterMap,
    Custom,
    OnError,
    /// The batch's maximum size, weight, and age in microseconds.
    Batch(usize, Option<usize>, Option<u64>),
    BatchByKey(usize, Option<usize>, Option<u64>),
    Throttle,
    /// `keep_latest` with room for everything.
    KeepAll,
    /// `keep_latest`, and then a `debounce` that passes only the last message.
    Last,
    Take(usize),
    TakeWhile(u64),
    Tee(TargetSpec),
    DivertErrors(TargetSpec),
    Merge(Chain),
    Zip(Chain),
    Block(Vec<ChainStage>),
}

/// A function fails on the multiples of a number.
#[derive(Clone, Copy, Debug)]
struct Fault {
    every: Option<u64>,
    panics: bool,
    is_skipped: bool,
}

#[derive(Clone, Copy, Debug)]
enum RunEnd {
    ForEach,
    /// The consumer accepts this many results, and fails on the next.
    Refuse(usize),
    Collect,
    Fold,
    ParFold,
    Consume,
    Start,
    ForEachAsync,
    Fork,
    Partition,
    /// With a number, the target accepts that many results and fails on the next.
    SendTo(TargetSpec, Option<usize>),
    SendToAsync(TargetSpec, Option<usize>),
    /// The consumer requests a clean stop after this many results.
    Until(usize),
}

const KEYS: u64 = 5;
/// The most items that a value [expands](expand) to.
const MOST_ITEMS: u64 = 40;

/// The function that every map applies: a hash, so that a lost or repeated call shows.
fn mix(value: u64) -> u64 {
    let value = (value ^ 0x3333).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    value ^ (value >> 29)
}

/// What a flat map makes of `value`: usually up to two items, and now and then many.
fn expand(value: u64) -> impl Iterator<Item = u64> + Send {
    (0..if value.is_multiple_of(61) { MOST_ITEMS } else { value % 3 })
        .map(move |index| mix(value ^ index))
}

fn weight(value: u64) -> usize {
    (value % 7) as usize
}

impl SourceKind {
    fn is_block(self) -> bool {
        matches!(self, Self::Buffer | Self::SharedQueue)
    }
}

impl Fault {
    /// Whether the function fails on `value`.
    fn fails_on(self, value: u64) -> bool {
        self.every.is_some_and(|every| value.is_multiple_of(every))
    }
}

/// Chains of up to `longest` items, on up to `most_workers` workers.
pub fn scenarios(most_workers: usize, longest: u64) -> impl Strategy<Value = Scenario> {
    let end = prop_oneof![
        Just(RunEnd::ForEach),
        (0..longest as usize).prop_map(RunEnd::Refuse),
        Just(RunEnd::Collect),
        Just(RunEnd::Start),
        prop::sample::select(
            &[RunEnd::Fold, RunEnd::ParFold, RunEnd::Consume, RunEnd::ForEachAsync][..]
        ),
        prop::sample::select(&[RunEnd::Fork, RunEnd::Partition][..]),
        (targets(), prop::option::weighted(0.3, 0..longest as usize))
            .prop_map(|(spec, most)| RunEnd::SendToAsync(spec, most)),
        (targets(), prop::option::weighted(0.3, 0..longest as usize))
            .prop_map(|(spec, most)| RunEnd::SendTo(spec, most)),
        targets().prop_map(|spec| RunEnd::SendTo(spec, None)),
        (1..=longest as usize).prop_map(RunEnd::Until),
    ];
    let side = || chains(longest, stages(longest, plain_kinds(longest), 0..3));
    let kinds = prop_oneof![
        16 => plain_kinds(longest),
        1 => targets().prop_map(StageKind::Tee),
        1 => targets().prop_map(StageKind::DivertErrors),
        2 => (0..longest as usize / 2).prop_map(StageKind::Take),
        1 => side().prop_map(StageKind::Merge),
        1 => side().prop_map(StageKind::Zip),
        1 => stages(longest, plain_kinds(longest), 0..3).prop_map(block),
    ];
    let workers = prop_oneof![1..4usize, 1..=most_workers];
    let limit = prop_oneof![1..4usize, 1..200usize];
    let adaptation = prop::option::weighted(0.2, Just(None));
    (chains(longest, stages(longest, kinds, 1..6)), end, workers, limit, adaptation).prop_map(
        |(chain, end, workers, limit, adaptation)| Scenario {
            chain,
            end,
            workers,
            limit,
            adaptation,
        },
    )
}

/// Adaptive chains of up to `longest` items, which can all begin on the caller.
pub fn adaptive_scenarios(longest: u64) -> impl Strategy<Value = Scenario> {
    use StageKind::*;
    let can_begin_there = |kind: &StageKind| match kind {
        Batch(.., age) | BatchByKey(.., age) => age.is_none(),
        kind => !matches!(
            kind,
            MapAsync
                | MapLocal
                | ProcessByKey
                | FlushByKey
                | Custom
                | Throttle
                | KeepAll
                | Last
                | Take(0)
        ),
    };
    let kinds = plain_kinds(longest).prop_filter("it needs workers", can_begin_there);
    let end = prop_oneof![
        Just(RunEnd::ForEach),
        prop::sample::select(
            &[RunEnd::Collect, RunEnd::Fold, RunEnd::ParFold, RunEnd::Consume][..]
        ),
        (0..longest as usize).prop_map(RunEnd::Refuse)
    ];
    (chains(longest, stages(longest, kinds, 1..6)), end, 1..4usize).prop_map(
        |(mut chain, end, workers)| {
            if chain.source != SourceKind::Lines {
                chain.source = SourceKind::Iterator;
            }
            for ChainStage { tuning, .. } in &mut chain.stages {
                tuning.is_blocking = false;
                tuning.charge = None;
            }
            Scenario { chain, end, workers, limit: 1, adaptation: Some(None) }
        },
    )
}

/// A pipeline block of these stages, without any `take(0)`. That would close the block before the
/// run, which is an error.
fn block(mut stages: Vec<ChainStage>) -> StageKind {
    stages.retain(|stage| !matches!(stage.kind, StageKind::Take(0)));
    StageKind::Block(stages)
}

fn chains(
    longest: u64,
    stages: impl Strategy<Value = Vec<ChainStage>>,
) -> impl Strategy<Value = Chain> {
    let source = prop::sample::select(
        &[
            SourceKind::Iterator,
            SourceKind::Lines,
            SourceKind::Expand,
            SourceKind::Buffer,
            SourceKind::SharedQueue,
        ][..],
    );
    (0..=longest, source, faults(longest), stages)
        .prop_map(|(length, source, fault, stages)| Chain { length, source, fault, stages })
}

fn targets() -> impl Strategy<Value = TargetSpec> {
    (Sink::any(), any::<bool>()).prop_map(|(sink, is_shared)| TargetSpec { sink, is_shared })
}

fn stages(
    longest: u64,
    kinds: impl Strategy<Value = StageKind>,
    count: std::ops::Range<usize>,
) -> impl Strategy<Value = Vec<ChainStage>> {
    let capacity = prop::option::weighted(0.7, prop_oneof![1..4usize, 1..100usize]);
    let sometimes = || prop::bool::weighted(0.3);
    let tuning = (sometimes(), sometimes(), prop::option::weighted(0.3, 0..7usize)).prop_map(
        |(is_blocking, has_auto_width, charge)| StageTuning { is_blocking, has_auto_width, charge },
    );
    let stage = (kinds, 1..6usize, capacity, sometimes(), faults(longest), tuning);
    let stage = stage.prop_map(|(kind, width, capacity, is_unordered, fault, tuning)| ChainStage {
        tuning,
        kind,
        width,
        capacity,
        is_unordered,
        fault,
    });
    prop::collection::vec(stage, count)
}

fn faults(longest: u64) -> impl Strategy<Value = Fault> {
    (prop::option::weighted(0.25, 2..longest + 3), any::<bool>(), prop::bool::weighted(0.4))
        .prop_map(|(every, panics, is_skipped)| Fault { every, panics, is_skipped })
}

/// The kinds of stage that need no target and no second chain.
fn plain_kinds(longest: u64) -> impl Strategy<Value = StageKind> {
    use StageKind::*;
    let simple = [
        Map,
        FilterMap,
        FlatMap,
        ParMap,
        ParFlatMap,
        MapAsync,
        MapLocal,
        MapByKey,
        FoldByKey,
        ProcessByKey,
        FlushByKey,
        Enumerate,
        Inspect,
        ParFilterMap,
        Custom,
        OnError,
        Throttle,
        KeepAll,
        Last,
    ];
    let age = || prop::option::of((0..2u64).prop_map(|age| age * 50));
    let limits = || (1..20usize, prop::option::of(1..20usize), age());
    prop_oneof![
        simple.len() as u32 => prop::sample::select(simple.to_vec()),
        2 => limits().prop_map(|(size, weight, age)| Batch(size, weight, age)),
        1 => limits().prop_map(|(size, weight, age)| BatchByKey(size, weight, age)),
        1 => (0..longest as usize).prop_map(Take),
        1 => (2..longest + 3).prop_map(TakeWhile),
    ]
}
