//! The task that sets the limits of a pipeline's sources.
//!
//! It inspects the blocks one at a time, from the first to the last. A message that moves meanwhile
//! is thus counted twice and never missed, so a limit can be too low for a moment but never too high.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use concrt_scheduler::internal::{Listener, Operation, wait_for};
use concrt_scheduler::{Context, Event, Result};

use super::{ALL, Appetite, Pace, less};
use crate::core::{Accounts, Condition, Gathers, Inspection, Limit, Node, Signal, Watch, signal};

/// After a clean stop, a zip waits at most so long in all for the iterators that are behind.
const LONGEST_CATCH_UP: Duration = Duration::from_secs(2);
/// And it raises limits at most so often, since two flat maps may overtake each other for ever.
const MOST_RAISES: u32 = 1 << 16;

/// One block of the pipeline.
pub(super) struct PacedBlock {
    pub(super) node: Arc<dyn Node>,
    /// The indices of the blocks that feed it, which all come before it.
    pub(super) inputs: Vec<usize>,
    pub(super) appetite: Appetite,
    pub(super) pace: Pace,
    /// It is the user's, so its accounts may count the messages of others.
    pub(super) is_foreign: bool,
    /// Those of a zip.
    pub(super) stops: Vec<Event>,
}

pub(super) struct Pacer {
    blocks: Vec<PacedBlock>,
    /// For each block, its limit, and whether it or a block before it is limited.
    limits: Vec<u64>,
    is_held_back: Vec<bool>,
    /// For each block, whether it is a zip whose stop has been set.
    is_stopping: Vec<bool>,
    listeners: Vec<(usize, Listener<Event>)>,
    changes: Vec<Watch>,
    /// For the blocks that it still has to steer.
    ends: Vec<Watch>,
    catch_up: CatchUp,
}

#[derive(Default)]
struct CatchUp {
    raises: u32,
    /// How long it has waited for iterators, and since when it has been waiting now.
    waited: Duration,
    waiting_since: Option<Instant>,
    /// The accounts of the blocks, if the previous look found a stopping zip's at rest.
    at_rest: Vec<Accounts>,
}

/// How many more of a block's results the next block needs, those that wait for it included.
#[derive(Clone, Copy)]
struct Demand {
    /// Any more might be lost to a stage that stops early.
    most: u64,
    /// After a clean stop: so many are needed as partners, by the zip with this index or one before it.
    owed: Option<(u64, usize)>,
    is_stepwise: bool,
}

impl Pacer {
    pub(super) fn spawn(blocks: Vec<PacedBlock>) {
        let (mut is_held_back, mut listeners, mut ends) =
            (Vec::<bool>::new(), Vec::new(), Vec::new());
        for (index, block) in blocks.iter().enumerate() {
            let has_held_input = block.inputs.iter().any(|&input| is_held_back[input]);
            is_held_back.push(block.pace.is_limited || (has_held_input && block.pace.is_watched));
            listeners.extend(block.stops.iter().map(|stop| (index, Listener::new(stop.clone()))));
            if block.pace.is_limited || !block.stops.is_empty() {
                ends.push(Watch::new(block.node.clone(), Condition::Through));
            }
        }
        let (count, last) = (blocks.len(), ends.last().expect("it has something to steer"));
        let place = last.node.place().clone();
        let pacer = Self {
            blocks,
            limits: vec![0; count],
            is_held_back,
            is_stopping: vec![false; count],
            listeners,
            changes: Vec::new(),
            ends,
            catch_up: CatchUp::default(),
        };
        place.spawn(async { _ = wait_for(pacer).await });
    }

    /// Inspects the blocks that matter, and has `waker` woken when one changes.
    fn look(&mut self, waker: &Waker) -> Vec<Option<Inspection>> {
        self.changes.clear();
        let is_busy = self.is_held_back.contains(&true) || self.is_stopping.contains(&true);
        let mut inspect = |block: &PacedBlock| {
            if is_busy {
                self.changes.push(Watch::new(block.node.clone(), Condition::Change));
                self.changes.last_mut().expect("one has just been added").renew(waker);
            }
            block.node.inspect(0)
        };
        self.blocks.iter().map(|block| block.pace.is_watched.then(|| inspect(block))).collect()
    }

    /// Works out the demand on each block, from the last to the first.
    fn demands(&self, states: &[Option<Inspection>]) -> Vec<Demand> {
        let mut demands = vec![Demand { most: ALL, owed: None, is_stepwise: false }; states.len()];
        for (index, block) in self.blocks.iter().enumerate().rev() {
            let Some(state) = &states[index] else { continue };
            if self.is_stopping[index] {
                demands[index].owed.get_or_insert((0, index));
            }
            let Demand { most, owed, is_stepwise } = demands[index];
            let needs = |wanted| block.appetite.needs(less(wanted, state.accounts.held()), state);
            let is_guess =
                matches!(block.appetite, Appetite::Unknown | Appetite::TakeWhile | Appetite::Merge);
            let mut demand = Demand {
                most: needs(most),
                // A stage that wants everything gets no more, or an endless source would never stop.
                owed: owed.map(|(count, zip)| {
                    (Some(needs(count)).filter(|&it| it != ALL).unwrap_or(0), zip)
                }),
                is_stepwise,
            };
            demand.is_stepwise |= is_guess && demand.most != ALL;
            for (side, &input) in block.inputs.iter().enumerate() {
                demands[input] = match block.appetite {
                    Appetite::Zip => self.pair(demand, (block, state), side, states),
                    _ => demand,
                };
            }
        }
        demands
    }

    /// Fits the `demand` on one `side` of a zip to the partners that the other side has.
    fn pair(
        &self,
        demand: Demand,
        (zip, state): (&PacedBlock, &Inspection),
        side: usize,
        states: &[Option<Inspection>],
    ) -> Demand {
        let other = zip.inputs[1 - side];
        let (is_foreign, is_held_back) = (self.blocks[other].is_foreign, self.is_held_back[other]);
        let partners = match &states[other] {
            _ if state.running_for.is_some() => 0,
            Some(Inspection { accounts, .. }) if !is_foreign => {
                (accounts.delivered() + accounts.held()).saturating_sub(state.accounts.produced())
            }
            // It is inspected again, since the message that was seen before may have been paired.
            _ => self.blocks[other].node.inspect(0).has_results.into(),
        };
        // If each side waits for the other, the left one begins, as that of an iterator's zip does.
        let most = demand.most.min(partners.max((side == 0 && is_held_back).into()));
        Demand {
            most,
            owed: demand.owed.map(|(count, zip)| (count.max(partners), zip)),
            is_stepwise: demand.is_stepwise || is_foreign || is_held_back,
        }
    }

    /// Raises the limits that the demand calls for, and tells whether there were any.
    fn raise_limits(&mut self, states: &[Option<Inspection>], demands: &[Demand]) -> bool {
        let mut has_raised = false;
        for (index, block) in
            self.blocks.iter().enumerate().filter(|(_, it)| it.pace.is_controlled())
        {
            let (accounts, demand) =
                (states[index].as_ref().expect(IS_WATCHED).accounts, demands[index]);
            let owed = demand.owed.filter(|_| block.pace.end.is_some()).map(|(count, _)| count);
            let wanted = block.pace.is_limited.then_some(demand.most).into_iter().chain(owed).min();
            let results =
                accounts.produced().saturating_add(less(wanted.unwrap_or(ALL), accounts.held()));
            if results > self.limits[index].max(accounts.produced()) {
                let is_stepwise = block.pace.is_limited && demand.is_stepwise;
                signal(&*block.node, Signal::Limit(Limit { results, is_stepwise }));
                (self.limits[index], has_raised) = (results, true);
                self.catch_up.raises += u32::from(owed.is_some());
            }
        }
        has_raised
    }

    /// Pauses the sources before each zip whose stop has been set.
    fn hear_stops(&mut self, waker: &Waker) {
        let heard = self.listeners.extract_if(.., |(_, stop)| stop.poll_set(waker).is_ready());
        let mut unvisited = Vec::from_iter(heard.map(|(zip, _)| zip));
        unvisited.iter().for_each(|&zip| self.is_stopping[zip] = true);
        while let Some(index) = unvisited.pop() {
            let block = &self.blocks[index];
            unvisited.extend(&block.inputs);
            if block.pace.end.is_some() {
                self.limits[index] = 0;
                signal(&*block.node, Signal::Limit(Limit { results: 0, is_stepwise: false }));
            }
        }
    }

    /// Whether the block at `index`, which is before the stopping `zip` or is that, has yet to move.
    fn will_move(
        &self,
        index: usize,
        zip: usize,
        states: &[Option<Inspection>],
        demand: Demand,
    ) -> bool {
        let (block, Some(state)) = (&self.blocks[index], &states[index]) else { return false };
        let has_results = |&input: &usize| states[input].as_ref().is_some_and(|it| it.has_results);
        let could_take = match block.appetite {
            Appetite::Zip => block.inputs.iter().all(has_results),
            Appetite::Merge => block.inputs.iter().any(has_results),
            _ => false,
        };
        let is_allowed = index == zip
            || !block.pace.is_limited
            || self.limits[index] > state.accounts.produced();
        let waits_for_a_take =
            block.pace.is_limited && demand.owed.is_some_and(|(count, _)| count > demand.most);
        state.is_active
            || state.has_grants
            || waits_for_a_take
            || if state.has_results { index == zip } else { could_take && is_allowed }
    }

    /// Takes the next step for the stopping `zip`, and tells whether it needs another look at once.
    fn finish(&mut self, zip: usize, states: &[Option<Inspection>], demands: &[Demand]) -> bool {
        let is_before = |&index: &usize| demands[index].owed.is_some_and(|(_, it)| it == zip);
        let region = Vec::from_iter((0..=zip).filter(is_before));
        let inspected =
            || region.iter().filter_map(|&index| Some((index, states[index].as_ref()?)));
        let is_waiting = inspected().any(|(index, state)| {
            self.blocks[index].inputs.is_empty() && state.is_calling && !state.has_results
        });
        if !self.catch_up.has_given_up(is_waiting) {
            if region.iter().any(|&index| self.will_move(index, zip, states, demands[index])) {
                return false;
            }
            // The counts only grow, so if two looks find them the same, nothing has moved in between.
            let accounts = Vec::from_iter(inspected().map(|(_, state)| state.accounts));
            if std::mem::replace(&mut self.catch_up.at_rest, accounts) != self.catch_up.at_rest {
                return true;
            }
            // What a batch or a fold has gathered needs partners too.
            let is_gathering =
                |state: &Inspection| state.gathered.is_some_and(|it| it != Gathers::Unknown);
            if let Some((index, _)) =
                inspected().find(|(index, it)| is_gathering(it) && !self.blocks[*index].is_foreign)
            {
                signal(&*self.blocks[index].node, Signal::Release);
                return true;
            }
        }
        for index in region {
            self.is_stopping[index] = false;
            if let Some(end) = self.blocks[index].pace.end.take() {
                end.set();
                signal(
                    &*self.blocks[index].node,
                    Signal::Limit(Limit { results: ALL, is_stepwise: false }),
                );
            }
        }
        true
    }
}

const IS_WATCHED: &str = "a block with a limit is watched";

impl CatchUp {
    fn has_given_up(&mut self, is_waiting: bool) -> bool {
        let now = Context::now();
        let since = std::mem::replace(&mut self.waiting_since, is_waiting.then_some(now));
        self.waited += since.map_or(Duration::ZERO, |since| now - since);
        self.waited >= LONGEST_CATCH_UP || self.raises >= MOST_RAISES
    }
}

impl Operation for Pacer {
    type Output = ();

    fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        while let Some(end) = self.ends.last_mut() {
            if end.poll(waker).is_pending() {
                break;
            }
            self.ends.pop();
        }
        if self.ends.is_empty() {
            return Poll::Ready(Ok(()));
        }
        self.hear_stops(waker);
        let states = self.look(waker);
        let demands = self.demands(&states);
        let has_raised = self.raise_limits(&states, &demands);
        let stopping = (0..states.len()).rfind(|&index| self.is_stopping[index]);
        let may_finish = |pacer: &Self| !has_raised || pacer.catch_up.raises >= MOST_RAISES;
        if stopping.is_some_and(|zip| may_finish(self) && self.finish(zip, &states, &demands)) {
            waker.wake_by_ref();
        }
        Poll::Pending
    }
}
