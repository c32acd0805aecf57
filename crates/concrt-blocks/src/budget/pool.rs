//! What is charged to a budget, and whose turn it is when there is room again.
//!
//! Nobody knows what a result weighs before it is made, so no room is kept for anyone. The stages that
//! were refused stand in a line instead. Its front is woken, and stays in the line for one run, so that
//! the room goes to it and not to whoever is quickest.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::task::Waker;

use concrt_scheduler::internal::Wakeups;
use slab::Slab;

use super::Totals;
use super::charges::sum;

/// What a stage may do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Open,
    /// It may make one result, since none of its own is outstanding and so none will free any room.
    Exempt,
    /// It is in the line.
    Refused,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct StageId {
    pub(super) pipeline: usize,
    /// It rises with the flow.
    pub(super) position: usize,
}

/// Weights are summed in a type that no sum overflows.
pub(super) struct Pool {
    limit: u128,
    used: u128,
    peak: u128,
    pipelines: Slab<Pipeline>,
    /// From the one that has stood there longest.
    line: Vec<StageId>,
}

#[derive(Default)]
struct Pipeline {
    used: u128,
    stages: Vec<Stage>,
}

#[derive(Default)]
pub(super) struct Stage {
    /// The weight of the results that have no place in the order yet.
    unlisted: u128,
    /// The weights of those that wait to leave.
    listed: VecDeque<usize>,
    /// How many those are, with those that have left and are not released.
    outstanding: usize,
    /// Somebody takes the charges along with the results.
    pub(super) has_taker: bool,
    /// Its results go nowhere any more.
    is_abandoned: bool,
    is_exempt: bool,
    place: Place,
}

/// In the line.
#[derive(Default)]
enum Place {
    #[default]
    None,
    Waiting(Waker),
    Woken,
}

impl Pool {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit: limit as u128, used: 0, peak: 0, pipelines: Slab::new(), line: Vec::new() }
    }

    pub(super) fn totals(&self) -> Totals {
        let [limit, used, peak] =
            [self.limit, self.used, self.peak].map(|sum| sum.try_into().unwrap_or(usize::MAX));
        Totals { limit, used, peak }
    }

    pub(super) fn add_pipeline(&mut self) -> usize {
        self.pipelines.insert(Pipeline::default())
    }

    pub(super) fn remove_pipeline(&mut self, pipeline: usize, wakeups: &mut Wakeups) {
        let (left_over, in_line) = (self.pipelines.remove(pipeline).used, self.line.len());
        self.used -= left_over;
        self.line.retain(|id| id.pipeline != pipeline);
        // Its stages have usually seen to both. It may then be removed under a block's lock.
        if left_over > 0 || self.line.len() < in_line {
            self.wake_front(wakeups);
        }
    }

    pub(super) fn add_stage(&mut self, pipeline: usize) -> StageId {
        let stages = &mut self.pipelines[pipeline].stages;
        stages.push(Stage::default());
        StageId { pipeline, position: stages.len() - 1 }
    }

    pub(super) fn stage(&mut self, id: StageId) -> &mut Stage {
        &mut self.pipelines[id.pipeline].stages[id.position]
    }

    /// With this much room there is no need to take turns.
    fn has_plenty(&self) -> bool {
        self.used <= self.limit / 2
    }

    /// The pipeline that holds least comes first, and within it the latest stage.
    fn rank(&self, id: StageId) -> impl Ord + use<> {
        (self.pipelines[id.pipeline].used, Reverse(id.position))
    }

    /// Of the line, with a `newcomer` at its back.
    fn front(&self, newcomer: Option<StageId>) -> Option<StageId> {
        self.line.iter().copied().chain(newcomer).min_by_key(|&id| self.rank(id))
    }

    /// Asks whether a stage may begin a run. It `may_be_exempt` unless it has other calls to wait for.
    pub(super) fn enter(
        &mut self,
        id: StageId,
        may_be_exempt: bool,
        waker: &Waker,
        wakeups: &mut Wakeups,
    ) -> Access {
        let is_open =
            self.has_plenty() || (self.used < self.limit && self.front(Some(id)) == Some(id));
        let stage = self.stage(id);
        stage.is_exempt = !is_open && may_be_exempt && stage.outstanding == 0;
        let is_in_line = !matches!(stage.place, Place::None);
        if is_open || stage.is_exempt {
            stage.place = if is_in_line { Place::Woken } else { Place::None };
            return if is_open { Access::Open } else { Access::Exempt };
        }
        stage.place = Place::Waiting(waker.clone());
        self.line.extend((!is_in_line).then_some(id));
        self.wake_front(wakeups);
        Access::Refused
    }

    /// Ends the turn of a stage, if it has one.
    pub(super) fn end_turn(&mut self, id: StageId, wakeups: &mut Wakeups) {
        if matches!(self.stage(id).place, Place::Woken) {
            self.leave_line(id, wakeups);
        }
    }

    fn leave_line(&mut self, id: StageId, wakeups: &mut Wakeups) {
        self.stage(id).place = Place::None;
        self.line.retain(|&other| other != id);
        self.wake_front(wakeups);
    }

    fn wake(&mut self, id: StageId, wakeups: &mut Wakeups) {
        let place = &mut self.stage(id).place;
        if let Place::Waiting(waker) = place {
            wakeups.push(waker.clone());
            *place = Place::Woken;
        }
    }

    fn wake_front(&mut self, wakeups: &mut Wakeups) {
        if self.has_plenty() {
            (0..self.line.len()).for_each(|index| self.wake(self.line[index], wakeups));
        } else if self.used < self.limit {
            self.front(None).into_iter().for_each(|front| self.wake(front, wakeups));
        }
    }

    /// Whether the run of a stage may make another result.
    pub(super) fn may_go_on(&mut self, id: StageId) -> bool {
        let (has_room, has_rivals) = (self.used < self.limit, !self.line.is_empty());
        let (has_plenty, stage) = (self.has_plenty(), self.stage(id));
        let has_turn = !has_rivals || matches!(stage.place, Place::Woken);
        has_plenty || (has_room && has_turn && !stage.is_exempt)
    }

    pub(super) fn has_outstanding(&mut self, id: StageId) -> bool {
        self.stage(id).outstanding > 0
    }

    pub(super) fn charge(&mut self, id: StageId, weight: usize) {
        let weight = weight as u128;
        self.stage(id).unlisted += weight;
        self.pipelines[id.pipeline].used += weight;
        self.used += weight;
        self.peak = self.peak.max(self.used);
    }

    /// Gives results that are charged their places in the order.
    pub(super) fn list(&mut self, id: StageId, weights: &[usize], wakeups: &mut Wakeups) {
        let stage = self.stage(id);
        stage.unlisted -= sum(weights);
        stage.outstanding += weights.len();
        stage.listed.extend(weights);
        if stage.is_abandoned {
            self.abandon(id, wakeups);
        }
    }

    /// The weights of the next results. There are too few if the stage is abandoned.
    pub(super) fn take(&mut self, id: StageId, count: usize) -> impl Iterator<Item = usize> {
        let listed = &mut self.stage(id).listed;
        listed.drain(..count.min(listed.len()))
    }

    /// Releases results that have left the stage, unless somebody takes their charges along.
    pub(super) fn note_gone(&mut self, id: StageId, count: usize, wakeups: &mut Wakeups) {
        if !self.stage(id).has_taker {
            self.release_next(id, count, wakeups);
        } else if !self.has_outstanding(id) {
            // They were released before the stage knew that it had room, and so that it is exempt.
            self.wake(id, wakeups);
        }
    }

    fn release_next(&mut self, id: StageId, count: usize, wakeups: &mut Wakeups) {
        let add = |(count, sum), weight| (count + 1, sum + weight as u128);
        let (count, weight) = self.take(id, count).fold((0, 0), add);
        self.release(id, count, weight, wakeups);
    }

    /// Releases results that were taken.
    pub(super) fn release(
        &mut self,
        id: StageId,
        count: usize,
        weight: u128,
        wakeups: &mut Wakeups,
    ) {
        self.used -= weight;
        self.pipelines[id.pipeline].used -= weight;
        let stage = self.stage(id);
        stage.outstanding -= count;
        if count > 0 && stage.outstanding == 0 {
            self.wake(id, wakeups);
        }
        self.wake_front(wakeups);
    }

    /// Releases the results that wait to leave, now and from now on.
    pub(super) fn abandon(&mut self, id: StageId, wakeups: &mut Wakeups) {
        self.stage(id).is_abandoned = true;
        self.release_next(id, usize::MAX, wakeups);
    }

    /// For a stage that makes no more results. Those that it never listed were dropped.
    pub(super) fn retire(&mut self, id: StageId, wakeups: &mut Wakeups) {
        let unlisted = std::mem::take(&mut self.stage(id).unlisted);
        self.leave_line(id, wakeups);
        self.release(id, 0, unlisted, wakeups);
    }
}
