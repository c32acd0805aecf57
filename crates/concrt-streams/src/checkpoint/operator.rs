//! The state of an operator and of its input, as a part of a checkpoint. **This is a stored
//! format**, which docs/checkpoints.md describes.

use std::sync::Arc;

use concrt_blocks::Pipeline;
use concrt_blocks::scheduler::BoxError;
use serde::{Deserialize, Serialize};

use super::format::{Label, Part};
use super::setup::{StagePart, StateHook};
use crate::encoding::{Data, Decoder, Encoder};
use crate::feeds::{Feeds, covered};
use crate::input::{Clock, Input, Side, Stamp};
use crate::names::StageNames;
use crate::ops::stored::Stored;
use crate::shards::{Home, Operator, Shards, run, shard_of};
use crate::shelf::Shelf;
use crate::timed::Timed;
use crate::timestamp::Timestamp;

/// Has the job of `pipeline`, if there is one, save `state`.
pub(super) fn keep<T: Send + 'static>(
    pipeline: Pipeline<'_, T>,
    state: Arc<dyn StagePart>,
) -> Pipeline<'_, T> {
    if Feeds::of(&pipeline).is_job() { pipeline.hook(Arc::new(StateHook(state))) } else { pipeline }
}

/// The state of the stages before an operator.
pub(super) struct InputState {
    watermark: Shelf<Timestamp>,
    clocks: Vec<Shelf<Clock>>,
    sides: Vec<Box<dyn AnySide>>,
}

impl InputState {
    /// Returns the state of `timed`, without the sides of its merges.
    pub(super) fn of<T>(timed: &Timed<'_, T>) -> Self {
        let clocks = timed.sources.iter().map(|source| source.clock.clone()).collect();
        Self { watermark: timed.watermark.clone(), clocks, sides: Vec::new() }
    }

    /// Adds the sides of the merges in `timed`, and the side that it is itself if it `is_merged`.
    pub(super) fn with_sides<T: Data>(mut self, timed: &Timed<'_, T>, is_merged: bool) -> Self {
        let sides = &timed.sides[..timed.sides.len() - usize::from(!is_merged)];
        self.sides.extend(sides.iter().map(|side| Box::new(side.clone()) as _));
        self
    }

    /// Returns the state of an input that merges `left` and `right`.
    pub(super) fn of_both<L: Data, R: Data>(left: &Timed<'_, L>, right: &Timed<'_, R>) -> Self {
        let mut both = Self::of(left).with_sides(left, true).with_sides(right, true);
        both.clocks.extend(Self::of(right).clocks);
        both
    }
}

/// A side of a merge, whatever the type of its events.
trait AnySide: Send + Sync {
    fn save(&self, out: &mut Encoder<'_>) -> Result<(), BoxError>;
    fn restore(&self, data: &mut Decoder<'_>) -> Result<(), BoxError>;
}

/// An event in a merge: its time, the watermark that it has met, its source, whether its time is
/// implausible, and the event.
type Unmerged<T> = (Timestamp, Timestamp, u32, bool, T);

impl<T: Data> AnySide for Shelf<Side<T>> {
    fn save(&self, out: &mut Encoder<'_>) -> Result<(), BoxError> {
        self.with(|side| {
            let events = side.events.iter().zip(&side.stamps).map(|((time, event), stamp)| {
                (*time, stamp.watermark, stamp.source, stamp.is_implausible, event)
            });
            out.put(&(side.watermark, events.collect::<Vec<Unmerged<&T>>>()))
        })
    }

    fn restore(&self, data: &mut Decoder<'_>) -> Result<(), BoxError> {
        let (watermark, events): (Timestamp, Vec<Unmerged<T>>) = data.take()?;
        self.with(|side| {
            // A side that has ended may have grown since. If it has not, it soon ends again.
            side.watermark = if watermark == Timestamp::MAX { Timestamp::MIN } else { watermark };
            for (time, watermark, source, is_implausible, event) in events {
                side.events.push_back((time, event));
                side.stamps.push_back(Stamp { watermark, source, is_implausible });
            }
            side.regulate_feeds();
        });
        Ok(())
    }
}

/// Like [`run`], and has the job save the operator's state with that of its input.
#[track_caller]
pub(super) fn run_saved<'env, O: Operator<State: Stored<Key = O::Key>> + 'env>(
    (label, input_state, input): (Label, InputState, Input<'env, O::Event>),
    width: usize,
    key: impl Fn(&O::Event) -> O::Key + Send + 'env,
    operator: O,
    names: &StageNames,
) -> Pipeline<'env, O::Out> {
    let shards = Shards::shelved(width);
    let results = covered(run(input, shards.clone(), key, operator, names)).name(&label.name);
    keep(results, Arc::new(OperatorState { label, input: input_state, shards }))
}

struct OperatorState<S> {
    label: Label,
    input: InputState,
    shards: Shelf<Shards<S>>,
}

/// What comes before the sides and the entries.
#[derive(Serialize, Deserialize)]
struct Head {
    count: u64,
    greatest: Timestamp,
    watermark: Timestamp,
    /// The watermark and the greatest time of each input.
    inputs: Vec<(Timestamp, Timestamp)>,
}

/// Returns the state of a shard, which a lane may have had last.
fn state_at<S: Stored>(home: &mut Home<S>) -> Result<&mut S, BoxError> {
    *home = Home::Here(home.take()?);
    let Home::Here(state) = home else { unreachable!("it has just been put here") };
    Ok(state)
}

impl<S: Stored> Part for OperatorState<S> {
    fn label(&self) -> &Label {
        &self.label
    }

    fn save(&self, out: &mut Encoder<'_>) -> Result<(), BoxError> {
        let InputState { watermark, clocks, sides } = &self.input;
        let watermark = watermark.with(|watermark| *watermark);
        let inputs =
            clocks.iter().map(|clock| clock.with(|clock| (clock.watermark, clock.greatest)));
        self.shards.with(|&mut Shards { ref mut homes, count, greatest }| {
            out.put(&Head { count, greatest, watermark, inputs: inputs.collect() })?;
            sides.iter().try_for_each(|side| side.save(out))?;
            homes.iter_mut().try_for_each(|home| state_at(home)?.save(out))
        })
    }
}

impl<S: Stored> StagePart for OperatorState<S> {
    fn restore(&self, data: &mut Decoder<'_>) -> Result<(), BoxError> {
        let Head { count, greatest, watermark, inputs } = data.take()?;
        let InputState { watermark: own_watermark, clocks, sides } = &self.input;
        if inputs.len() != clocks.len() {
            return Err(format!("it had {} inputs, and has {}", inputs.len(), clocks.len()).into());
        }
        own_watermark.put(watermark);
        for (clock, (watermark, greatest)) in clocks.iter().zip(inputs) {
            clock.put(Clock { watermark, greatest });
        }
        sides.iter().try_for_each(|side| side.restore(data))?;
        self.shards.with(|shards| {
            (shards.count, shards.greatest) = (count, greatest);
            let mut states: Vec<_> =
                shards.homes.iter_mut().map(state_at).collect::<Result<_, _>>()?;
            while !data.is_empty() {
                let entry = data.take()?;
                let shard = shard_of(S::key(&entry), states.len());
                states[shard].restore(entry)?;
            }
            Ok(())
        })
    }
}
