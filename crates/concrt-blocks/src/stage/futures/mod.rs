//! The kind of block that has up to `width` futures in flight.
//!
//! Each future lives in a [`FutureSlot`]. A turn takes the slots that have been woken and some new
//! ones, and polls them one after another with no lock held. They go through a tray as a lane's
//! messages do, so the block can take back those that are stuck behind a slow poll. A slot whose
//! future is pending is *parked* in the block until its waker names it.

#![expect(clippy::vec_box, reason = "slots move from list to list")]

pub(super) mod slot;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use concrt_scheduler::internal::clock::busy_clock;
use concrt_scheduler::internal::jobs::Dispatch;

use self::slot::{AsyncFactory, FutureSlot};
use super::Spec;
use super::call::{CallScope, CallWrapper, OnError};
use super::emitter::Charging;
use super::flow::numbered::Numbered;
use super::flow::{Flow, LaneUse};
use super::number_map::{NumberMap, remove_range, trim_map};
use super::step_length::StepLength;
use crate::block::{
    AnyInlet, AnyOutlet, Arrival, Block, DEFAULT_CAPACITY, Delivery, Description, Kind, Locked,
    Notice, Phase, Pressure, Progress, Role, Setup, Status, Store, WorkNeeded,
};
use crate::budget::Access;
use crate::chunk::{Buffer, Chunk, TrayReader, TrayWriter, Type, tray};
use crate::stage::flow::gate::BUDGET;

/// A burst of futures leaves no more idle slots than this.
const KEPT_SLOTS: usize = 1024;

const SLOT: Type<Box<FutureSlot>> = Type::new();

pub(crate) struct FutureSet {
    flow: Flow,
    /// What slots and pollers are made from. `None` once the block is torn down.
    source: Option<Box<SlotSource>>,
    idle: Vec<Box<FutureSlot>>,
    /// The slots whose futures are pending, by the numbers of their messages.
    parked: NumberMap<Box<FutureSlot>>,
    woken: VecDeque<Box<FutureSlot>>,
    /// How many slots have a message.
    in_hand: usize,
    /// As many pollers as steps have ever run at the same time.
    pollers: Vec<PollerState>,
    running: usize,
    /// Futures are made one at a time, in the order of their messages.
    begins_in_order: bool,
    /// With `begins_in_order`: the index of the poller that is making futures.
    exclusive: Option<usize>,
    role: Role,
    step_length: StepLength,
    /// Scratch space for what goes into a tray and comes out of one.
    message: Numbered,
    slots: Buffer,
    polled: Chunk,
}

struct SlotSource {
    factory: AsyncFactory<'static>,
    on_error: OnError,
    charging: Option<Charging>,
}

/// What a turn takes out of the block for a step.
struct FuturePoller {
    tray: TrayWriter,
    on_error: OnError,
    charging: Option<Charging>,
}

/// What the block knows of one of its pollers. This stays in the block during a step.
struct PollerState {
    /// `None` during a step.
    poller: Option<Box<FuturePoller>>,
    tray: TrayReader,
    scope: Arc<CallScope>,
    /// The numbers of the messages whose slots are in the tray, in their order there.
    numbers: VecDeque<u64>,
    since: Duration,
}

/// Builds a block whose slots each get a task from `factory`.
pub(crate) fn build_futures(
    setup: Setup,
    factory: AsyncFactory<'static>,
    mut spec: Spec,
) -> (AnyInlet, AnyOutlet) {
    let spawner = setup.spawner.clone();
    Block::build(setup, |block, _| FutureSet {
        flow: Flow::new(&mut spec, true, &spawner, block),
        source: Some(Box::new(SlotSource {
            factory,
            on_error: spec.on_error,
            charging: spec.charging,
        })),
        idle: Vec::new(),
        parked: NumberMap::default(),
        woken: VecDeque::new(),
        in_hand: 0,
        pollers: Vec::new(),
        running: 0,
        begins_in_order: spec.hints.begins_in_order,
        exclusive: None,
        role: spec.role,
        step_length: StepLength::new(DEFAULT_CAPACITY),
        message: Numbered::default(),
        slots: Buffer::default(),
        polled: Chunk::default(),
    })
}

impl FuturePoller {
    /// Polls the slots in the tray, and returns how many it has polled. This is the one loop for
    /// futures.
    fn poll_all(&mut self, block: &Block, count: usize) -> usize {
        let (slots, mut polled) = self.tray.open((SLOT, SLOT), count);
        for mut slot in slots {
            let may_go_on = slot.poll(block, &self.on_error, self.charging.as_ref());
            polled.push(slot);
            polled.finish_message();
            if !may_go_on {
                break;
            }
        }
        polled.position()
    }
}

impl FutureSet {
    #[inline]
    fn lane_use(&self) -> LaneUse {
        LaneUse {
            in_hand: self.in_hand,
            woken: self.woken.len(),
            calling: self.running,
            is_exclusive: self.exclusive.is_some(),
            ..LaneUse::default()
        }
    }

    /// How many new futures could be made now, if the budget allows.
    #[inline]
    fn beginnable(&self) -> usize {
        let lanes = self.lane_use();
        self.flow.available(lanes).min(self.flow.free_lanes(lanes))
    }

    /// Whether the block has nothing left to do but to drop the user's code.
    fn is_finished(&self, store: &Store) -> bool {
        !store.life.is_open()
            && store.accounts.pending() == 0
            && self.running == 0
            && self.source.is_some()
            // Slots that are being dropped could otherwise be the last to hold the user's function.
            && !store.is_disposing()
    }

    fn tear_down(&mut self, store: &mut Store) {
        store.drop_user_values(std::mem::take(&mut self.idle));
        store.drop_user_values(std::mem::take(&mut self.pollers));
        store.drop_user_values(self.source.take());
        self.flow.tear_down(store);
    }

    /// Asks the budget, and returns how many new futures the next step may make.
    fn plan_step(&mut self, store: &mut Store) -> usize {
        self.flow.backlog.sort();
        let count = self.beginnable();
        if count == 0 || self.flow.awaits_budget() {
            if self.flow.has_budget_grant() {
                self.flow.return_budget_grant(store);
            }
            return 0;
        }
        let is_first =
            if self.flow.is_ordered() { self.flow.is_earliest_ready() } else { self.in_hand == 0 };
        match self.flow.ask_budget(is_first, store) {
            Access::Open => count,
            Access::Exempt => 1,
            Access::Refused => 0,
        }
    }

    /// Gives the next message a slot.
    #[inline]
    fn fill_slot(&mut self, block: &Block, now: Duration) -> Box<FutureSlot> {
        let source = self.source.as_mut().expect("a block with messages is not torn down");
        let mut slot =
            self.idle.pop().unwrap_or_else(|| FutureSlot::new((source.factory)(), block.weak()));
        self.flow.backlog.take(1, 1, &mut self.message);
        slot.message.append_first(slot.taken.begin(&mut self.message));
        slot.taken.holds_keys = self.flow.backlog.is_keyed();
        slot.since = now;
        self.in_hand += 1;
        slot
    }

    /// The index of a poller that is not in a step. One is added if there is none.
    fn free_poller(&mut self, block: &Arc<Block>) -> usize {
        self.pollers.iter().position(|state| state.poller.is_some()).unwrap_or_else(|| {
            let source = self.source.as_ref().expect("a block with messages is not torn down");
            let on_error = source.on_error.clone();
            let charging = source.charging.clone();
            let (writer, tray) = tray::tray(true);
            self.pollers.push(PollerState {
                poller: Some(Box::new(FuturePoller { tray: writer, on_error, charging })),
                tray,
                scope: CallScope::new(block),
                numbers: VecDeque::new(),
                since: Duration::ZERO,
            });
            self.pollers.len() - 1
        })
    }

    /// Loads a poller with the woken slots and up to `new` others. Returns the poller's index, the
    /// poller, and how many slots it has.
    fn begin_step(&mut self, new: usize, block: &Arc<Block>) -> (usize, Box<FuturePoller>, usize) {
        let index = self.free_poller(block);
        let now = busy_clock();
        let limit = self.step_length.limit();
        let resumed = self.woken.len().min(limit);
        let new = new.min(limit - resumed);
        for position in 0..resumed + new {
            let slot = if position < resumed { self.woken.pop_front() } else { None };
            let slot = slot.unwrap_or_else(|| self.fill_slot(block, now));
            self.pollers[index].numbers.push_back(slot.number());
            self.slots.push(SLOT, slot);
        }
        if self.begins_in_order && new > 0 {
            self.exclusive = Some(index);
        }
        self.running += 1;
        let state = &mut self.pollers[index];
        let mut poller = state.poller.take().expect("the poller is free");
        poller.tray.load(&mut self.slots);
        state.since = now;
        state.scope.set_canceled(false);
        (index, poller, resumed + new)
    }

    /// Files the slots in the scratch space, which have come out of a poller's tray. Returns
    /// whether there were any.
    fn collect(&mut self, poller_index: usize, store: &mut Store) -> bool {
        let numbers = &mut self.pollers[poller_index].numbers;
        numbers.truncate(numbers.len() - self.slots.len());
        numbers.drain(..self.polled.len());
        let found = !self.slots.is_empty() || !self.polled.is_empty();

        // The last is put back first, so that they all keep their order.
        let unpolled = std::iter::from_fn(|| self.slots.pop(SLOT));
        for slot in Vec::from_iter(unpolled).into_iter().rev() {
            self.put_back(slot, store);
        }
        while let Some(slot) = self.polled.pop(SLOT) {
            self.conclude(slot, store);
        }
        found
    }

    /// Takes back a slot that a step has not polled.
    fn put_back(&mut self, mut slot: Box<FutureSlot>, store: &mut Store) {
        if !slot.message.is_empty() {
            self.flow.put_back(&mut slot.taken, &mut slot.message, store);
            self.in_hand -= 1;
            self.idle.push(slot);
        } else if self.flow.is_canceled(slot.number()) {
            self.abandon(slot, store);
        } else {
            self.woken.push_front(slot);
        }
    }

    /// Records what has come of a slot's poll.
    #[inline]
    fn conclude(&mut self, mut slot: Box<FutureSlot>, store: &mut Store) {
        match std::mem::replace(&mut slot.outcome, Poll::Pending) {
            Poll::Pending if self.flow.is_canceled(slot.number()) => self.abandon(slot, store),
            Poll::Pending if slot.park() => _ = self.parked.insert(slot.number(), slot),
            Poll::Pending => self.woken.push_back(slot),
            Poll::Ready(outcome) => {
                if let Err(fatal) = outcome {
                    self.flow.fail(slot.number(), fatal.map(|error| *error), store);
                }
                let charges = self.flow.finish(&mut slot.taken, 1, &mut slot.result, true, store);
                store.garbage.add_charges(charges);
                self.in_hand -= 1;
                self.idle.push(slot);
            }
        }
    }

    /// Drops a slot with its pending future.
    fn abandon(&mut self, slot: Box<FutureSlot>, store: &mut Store) {
        store.count_dropped_input(1, slot.taken.columns.weight(1));
        self.in_hand -= 1;
        store.drop_user_values([slot]);
    }

    /// Stops each running step after its current poll, and takes back its other slots. Returns
    /// whether there were any.
    fn cut_steps(&mut self, store: &mut Store) -> bool {
        let mut found = false;
        for index in 0..self.pollers.len() {
            let PollerState { poller: None, tray, .. } = &self.pollers[index] else { continue };
            tray.cut();
            tray.take_back(&mut self.slots);
            tray.collect(&mut self.polled);
            found |= self.collect(index, store);
        }
        found
    }

    fn end_step(&mut self, poller_index: usize, mut poller: Box<FuturePoller>, store: &mut Store) {
        poller.tray.unload(&mut self.polled, &mut self.slots);
        self.pollers[poller_index].poller = Some(poller);
        self.running -= 1;
        if self.exclusive == Some(poller_index) {
            self.exclusive = None;
        }
        self.flow.tuning.count_retries(self.pollers[poller_index].scope.take_retries());
        self.collect(poller_index, store);
        self.flow.return_budget_grant(store);
        self.flow.tune(self.lane_use(), store);

        if self.idle.len() > 2 * KEPT_SLOTS && self.flow.backlog.ready() == 0 {
            store.garbage.add_all(self.idle.split_off(KEPT_SLOTS));
            self.idle.shrink_to(2 * KEPT_SLOTS);
            self.woken.shrink_to(2 * KEPT_SLOTS);
        }
        if store.life.phase() >= Phase::Halted {
            self.halt(store);
        }
    }
}

impl Kind for FutureSet {
    fn delivery(&self) -> Delivery {
        Delivery::Results
    }

    fn accept(&mut self, arrival: Arrival<'_>, store: &mut Store) {
        self.flow.backlog.fresh.admit(arrival, store.accounts.accepted());
    }

    fn work_needed(&self, store: &Store) -> WorkNeeded {
        let lanes = self.lane_use();
        let free = self.flow.free_lanes(lanes);
        let available = self.flow.available(lanes);
        let has_work = !self.woken.is_empty()
            || (free.min(available) > 0 && !self.flow.awaits_budget())
            || self.flow.has_budget_grant()
            || self.is_finished(store);
        let input_can_wait = free == 0 || lanes.is_exclusive;
        WorkNeeded { turns: has_work.into(), input_can_wait, is_brief: false }
    }

    fn pressure(&self, _: &Store) -> Pressure {
        let lanes = self.lane_use();
        let is_starved = self.flow.free_lanes(lanes) > 0 && self.flow.available(lanes) == 0;
        let lanes = self.flow.tuning.lanes_to_feed();
        let queued = self.flow.backlog.len();
        Pressure { lanes, queued, is_starved, lacks_room: false }
    }

    fn meter(&self, store: &mut Store) {
        self.flow.meter(self.lane_use(), store);
    }

    fn status(&self, store: &Store) -> Status {
        let futures =
            self.parked.values().take(64).chain(self.woken.front()).map(|slot| slot.since);
        let steps =
            self.pollers.iter().filter(|state| state.poller.is_none()).map(|state| state.since);
        Status {
            progress: if self.source.is_some() { Progress::Working } else { Progress::TornDown },
            could_start: self.flow.could_start(self.lane_use(), store),
            busy_since: futures.chain(steps).min(),
            calls: self.running + self.parked.len() + self.woken.len(),
            awaited_budget: self.flow.awaited_budget(),
            ..Status::default()
        }
    }

    fn describe(&self) -> Description {
        let width = self.flow.tuning.most();
        let choices = self.flow.tuning.choices();
        Description { width, choices, ..Description::of(self.role) }
    }

    fn notify(&mut self, notice: Notice, _: &mut Store) {
        match notice {
            Notice::Wake(BUDGET) => self.flow.wake_gate(),
            Notice::Wake(number) => {
                self.woken.extend(self.parked.remove(&number));
                trim_map(&mut self.parked);
            }
            Notice::Idle => self.flow.free_spare_memory(),
            _ => {}
        }
    }

    fn flush(&mut self, store: &mut Store) -> bool {
        self.step_length.reset();
        let found = self.cut_steps(store);
        if found {
            // The earliest message may now be one that can begin.
            self.flow.return_budget_grant(store);
        }
        if store.life.phase() >= Phase::Halted {
            self.halt(store);
        }
        found
    }

    fn halt(&mut self, store: &mut Store) {
        if self.flow.next_cancel(store).is_some() {
            // The steps may bring a failure that cancels more.
            self.cut_steps(store);
        }
        if let Some(from) = self.flow.next_cancel(store) {
            let canceled = from..self.flow.cancel_from(from, store);
            for state in &self.pollers {
                state
                    .scope
                    .set_canceled(state.numbers.front().is_some_and(|&number| number >= from));
            }
            let (mut slots, spared): (Vec<_>, Vec<_>) =
                self.woken.drain(..).partition(|slot| slot.number() >= from);
            self.woken = spared.into();
            slots.extend(remove_range(&mut self.parked, canceled));
            for slot in slots {
                self.abandon(slot, store);
            }
        }
        if self.is_finished(store) {
            self.tear_down(store);
        }
    }

    fn work<'a>(block: &'a Arc<Block>, mut state: Locked<'a>) -> Locked<'a> {
        let (set, store) = state.split::<Self>();
        let new = set.plan_step(store);
        if new == 0 && set.woken.is_empty() {
            if set.is_finished(store) {
                set.tear_down(store);
            }
            return state;
        }
        let began = set.step_length.start(new + set.woken.len(), store.size());
        let (poller_index, mut poller, count) = set.begin_step(new, block);
        set.flow.tune(set.lane_use(), store);
        let scope = Some(set.pollers[poller_index].scope.clone());
        let is_sampled = store.metering.take_sample();
        let mut wrapper = CallWrapper::new(began, is_sampled);
        wrapper.flushes_if_slow = count > 1;
        wrapper.scope = scope;
        block.commit_as(state, Dispatch::Share);

        let polls = wrapper.run(block, || poller.poll_all(block, count));

        let mut state = block.lock();
        let (set, store) = state.split::<Self>();
        store.metering.add_sample(wrapper.usage());
        if let Some(took) = wrapper.took {
            set.step_length.learn(polls, took);
        }
        set.end_step(poller_index, poller, store);
        state
    }
}
