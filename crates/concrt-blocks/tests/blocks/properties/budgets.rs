//! Random pipelines that share a memory `Budget` stay within its documented bound.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use concrt_blocks::scheduler::{BoxError, Context, CurrentScheduler, sim};
use concrt_blocks::*;
use concrt_testing::{properties, setup};
use proptest::prelude::*;

use crate::pipelines::{ms, sleep};

const HEAVIEST: usize = 9;
const SOURCE_LENGTH: usize = 24;

/// Weighs the blobs that are alive, independently of what the budget has charged.
#[derive(Default)]
struct Scale {
    current: AtomicUsize,
    peak: AtomicUsize,
}

/// A message that counts towards its scale until it is dropped.
struct Blob {
    weight: usize,
    scale: Arc<Scale>,
}

impl Blob {
    fn new(scale: &Arc<Scale>, seed: usize) -> Self {
        let weight = seed * 7 % (HEAVIEST + 1);
        let total = scale.current.fetch_add(weight, SeqCst) + weight;
        scale.peak.fetch_max(total, SeqCst);
        Self { weight, scale: scale.clone() }
    }

    /// Makes a new blob, after a sleep that depends on this blob's weight.
    fn successor(&self, index: usize) -> Self {
        sleep(self.weight as u64 % 3);
        Self::new(&self.scale, self.weight + index + 1)
    }
}

impl Drop for Blob {
    fn drop(&mut self) {
        self.scale.current.fetch_sub(self.weight, SeqCst);
    }
}

type Blobs = Pipeline<'static, Blob>;

#[derive(Clone, Copy, Debug)]
enum StageKind {
    Map,
    FlatMap,
    ParMap,
    ParFlatMap,
    MapLocal,
    MapByKey,
    MapAsync,
}

/// A stage that drops each blob before it has finished with that message.
#[derive(Clone, Copy, Debug)]
struct BlobStage {
    kind: StageKind,
    width: usize,
    is_unordered: bool,
}

impl BlobStage {
    fn add_to(self, blobs: Blobs) -> Blobs {
        let Self { kind, width, is_unordered } = self;
        let next = |blob: Blob| blob.successor(0);
        let expand = |blob: Blob| (0..3).map(move |index| blob.successor(index));
        let with_order = |stage: Blobs| if is_unordered { stage.unordered() } else { stage };
        match kind {
            StageKind::Map => blobs.map(next),
            StageKind::FlatMap => blobs.flat_map(expand),
            StageKind::ParMap => with_order(blobs.par_map(width, next)),
            StageKind::ParFlatMap => with_order(blobs.par_flat_map(width, expand)),
            StageKind::MapLocal => {
                with_order(blobs.map_local(width, || Ok(()), move |(), blob| Ok(next(blob))))
            }
            StageKind::MapByKey => {
                let call = move |_: &mut Option<()>, blob| Ok(next(blob));
                blobs.map_by_key(width, |blob| blob.weight, call)
            }
            StageKind::MapAsync => with_order(blobs.map_async(width, async |blob| {
                Context::sleep_async(ms(blob.weight as u64)).await?;
                Ok(Blob::new(&blob.scale, blob.weight + 1))
            })),
        }
    }

    fn results_per_message(&self) -> usize {
        if matches!(self.kind, StageKind::FlatMap | StageKind::ParFlatMap) { 3 } else { 1 }
    }

    /// By how many results the stage may overdraw the budget.
    fn overdraft(&self) -> usize {
        if matches!(self.kind, StageKind::Map | StageKind::FlatMap) { 1 } else { self.width + 1 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    ForEach,
    SendTo,
    Failure,
    Cancel,
}

/// Returns how many results the consumer received. A failure or a cancel comes at the third.
fn run(blobs: Blobs, ending: Ending) -> usize {
    let count = Arc::new(AtomicUsize::new(0));
    let network = Arc::new(Mutex::new(None::<Network>));
    let counted = count.clone();
    let kept = network.clone();
    let consume = move |_: Blob| -> Result<(), BoxError> {
        sleep(2);
        let network = network.lock().unwrap().clone().unwrap();
        match (counted.fetch_add(1, SeqCst), ending) {
            (2, Ending::Failure) => return Err("planted".into()),
            (2, Ending::Cancel) => network.cancel(),
            _ => {}
        }
        Ok(())
    };
    let blobs = blobs.with_network(move |wired| *kept.lock().unwrap() = Some(wired));
    let outcome = match ending {
        Ending::SendTo => blobs.send_to(&BlockBuilder::new().try_call(consume)),
        _ => blobs.try_for_each(consume),
    };
    assert_eq!(outcome.is_ok(), matches!(ending, Ending::ForEach | Ending::SendTo));
    count.load(SeqCst)
}

fn pipelines() -> impl Strategy<Value = Vec<(Vec<BlobStage>, Ending)>> {
    use StageKind::*;
    const KINDS: [StageKind; 7] = [Map, FlatMap, ParMap, ParFlatMap, MapLocal, MapByKey, MapAsync];
    let stage = (prop::sample::select(&KINDS[..]), 1..4usize, any::<bool>())
        .prop_map(|(kind, width, is_unordered)| BlobStage { kind, width, is_unordered });
    let ending = prop_oneof![
        3 => Just(Ending::ForEach),
        3 => Just(Ending::SendTo),
        1 => Just(Ending::Failure),
        1 => Just(Ending::Cancel),
    ];
    prop::collection::vec((prop::collection::vec(stage, 1..3), ending), 1..3)
}

/// Runs `pipelines` side by side, with every stage charged to one budget of `limit`.
fn check(pipelines: &[(Vec<BlobStage>, Ending)], limit: usize) {
    let budget = Budget::new(limit);
    let scale = Arc::new(Scale::default());
    let charged = |blobs: Blobs| blobs.charge(&budget, |blob| blob.weight);
    let mut overdraft = 0;
    let mut has_discards = false;
    let mut runs = Vec::new();
    for &(ref stages, ending) in pipelines {
        let scale = scale.clone();
        let source = Pipeline::new((0..SOURCE_LENGTH).map(move |seed| Blob::new(&scale, seed)));
        let blobs =
            stages.iter().fold(charged(source), |blobs, stage| charged(stage.add_to(blobs)));
        overdraft += 1 + stages.iter().map(BlobStage::overdraft).sum::<usize>();
        let expected = if matches!(ending, Ending::Failure | Ending::Cancel) {
            has_discards = true;
            3
        } else {
            SOURCE_LENGTH * stages.iter().map(BlobStage::results_per_message).product::<usize>()
        };
        runs.push((CurrentScheduler::get().spawn(move || run(blobs, ending)), expected));
    }
    for (run, expected) in runs {
        assert_eq!(run.join().unwrap(), expected);
    }
    let bound = limit + overdraft * HEAVIEST;
    assert_eq!(budget.used(), 0);
    assert!(budget.peak() <= bound, "{budget:?} is over {bound}");
    // The charge for a discarded blob is released a moment before the blob is dropped.
    let peak = scale.peak.load(SeqCst);
    assert!(has_discards || peak <= bound, "{peak} is over {bound}");
}

proptest! {
    #![proptest_config(properties(48))]

    #[test]
    fn pipelines_stay_within_the_bound_end_at_any_limit_and_leave_nothing_charged(
        pipelines in pipelines(),
        limit in prop_oneof![1..3usize, 1..40usize],
        workers in 1..4usize,
        seed: u64,
    ) {
        sim::run(seed, || {
            let _setup = setup(workers);
            check(&pipelines, limit);
        });
    }
}
