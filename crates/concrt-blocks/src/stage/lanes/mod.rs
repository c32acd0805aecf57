//! The kind of block that runs operators, in up to `width` lanes.
//!
//! A lane is a copy of the operator, and not a thread. For one *step*, a turn takes a lane out of
//! the block, loads its tray with a chunk of messages, and makes the calls with no lock held. The
//! lane's [`LaneState`] stays in the block with the other side of the tray. So if a call turns out
//! slow, the block can collect the results before it. A *wide* stage, which has several lanes, also
//! takes back the messages behind the slow call.
//!
//! The first lane is the *event lane*: it alone gets events, such as the timer and the close. In a
//! stage that works out keys, that lane is the keyer, and comes on top of the `width` lanes.
//!
//! - [`plan`] chooses the next step, and [`step`] carries it out.
//! - [`keys`] keeps the messages of one key apart.
//! - [`events`] tracks which events are due.
//! - [`local`] is for operators that may not leave their threads.

mod events;
mod keys;
mod lane_state;
mod local;
mod plan;
mod step;

use std::sync::{Arc, Weak};

use concrt_scheduler::internal::jobs::Spawner;

use self::events::Events;
use self::keys::{Keying, Prune};
use self::lane_state::{LaneState, Suspension};
use self::local::LocalTasks;
use self::plan::Plan;
use super::Spec;
use super::call::OnError;
use super::emitter::Charging;
use super::flow::numbered::{Numbered, Taken};
use super::flow::{Flow, LaneUse};
use super::operator::{OperatorEvent, OperatorShape, Operators, Style};
use super::step_length::StepLength;
use crate::block::{
    AnyInlet, AnyOutlet, Arrival, Block, Delivery, Description, Gathers, Interruption, Kind,
    LinkDemand, Locked, Notice, Occupancy, Phase, Pressure, Progress, Role, Setup, Status, Store,
    WorkNeeded,
};
use crate::budget::Access;
use crate::chunk::Chunk;
use crate::stage::flow::gate::BUDGET;

/// The token with which the operator's timer wakes the block.
const ALARM: u64 = 0;
/// The token with which a suspended operator's waker wakes the block.
const OPERATOR: u64 = 1;

/// The index of the lane that gets the events.
const EVENT_LANE: usize = 0;

/// The [`Kind`] of a block that runs synchronous operators.
pub(crate) struct Stage {
    flow: Flow,
    lanes: Vec<LaneState>,
    /// The indices of the lanes that could take messages. A keyer is never among them.
    idle: Vec<usize>,
    /// The indices of the lanes whose operators have suspended.
    stalled: Vec<usize>,
    /// The indices of the running lanes in which a flush may find results or unbegun messages.
    unflushed: Vec<usize>,
    /// How many steps are running, a keyer's included.
    running: usize,
    /// The lane that is making keyed calls which are too cheap to be worth sharing out. While its
    /// step runs, no other lane takes messages.
    exclusive: Option<usize>,
    /// The lanes whose latest steps took their messages by a scan, and so hold no keys in the
    /// backlog.
    scanning_lanes: Vec<usize>,
    /// How many more steps sort the messages by key, because a scan has found nothing to take.
    sorting_steps: u8,
    /// What further lanes are made from. `None` once the stage is torn down.
    source: Option<Box<LaneSource>>,
    events: Events,
    keying: Option<Box<Keying>>,
    /// Set if the operators may not leave their threads, so that tasks make the calls and not
    /// turns.
    tasks: Option<Box<LocalTasks>>,
    shape: OperatorShape,
    role: Role,
    step_length: StepLength,
    /// An eager operator makes no more results than this in all.
    limit: u64,
    /// Scratch space for what goes into a tray and comes out of one, kept so that the memory
    /// circulates.
    messages: Numbered,
    results: Chunk,
}

struct LaneSource {
    operators: Operators<'static>,
    on_error: OnError,
    charging: Option<Charging>,
}

/// The state of an operator that has begun on a pipeline's caller, and is now moving into a block.
#[derive(Default)]
pub(crate) struct StartedOperator {
    /// The results that have not been passed on.
    pub(crate) results: Chunk,
    /// The first lane is suspended in the middle of a call.
    pub(crate) is_suspended: bool,
}

/// Builds a block that runs `operators`.
pub(crate) fn build_stage(
    mut setup: Setup,
    operators: Operators<'static>,
    spec: Spec,
    begun: Option<StartedOperator>,
) -> (AnyInlet, AnyOutlet) {
    if spec.role == Role::Source {
        setup.extras.interruption = Some(Interruption::default());
    }
    let spawner = setup.spawner.clone();
    let is_weighted = setup.is_weighted();
    let event_lane = operators.keyer.as_ref().or(operators.first.as_ref());
    let held =
        event_lane.filter(|_| begun.is_some()).map_or(0, |event_lane| event_lane.holdings().0);

    Block::build(setup, |block, store| {
        let mut stage = Stage::new(operators, spec, is_weighted, &spawner, block);
        if let Some(StartedOperator { mut results, is_suspended }) = begun {
            store.produce(|output| output.append_all(&mut results));
            stage.events.set_held(held, store);
            if is_suspended {
                stage.adopt_suspension(store);
            }
        }
        stage
    })
}

impl Stage {
    fn new(
        mut operators: Operators<'static>,
        mut spec: Spec,
        is_weighted: bool,
        spawner: &Spawner,
        block: &Weak<Block>,
    ) -> Self {
        let shape = operators.shape;
        let keyer = operators.keyer.take();
        let longest = shape.types[0].longest_chunk().min(shape.types[1].longest_chunk());
        let mut this = Self {
            flow: Flow::new(&mut spec, false, spawner, block),
            lanes: Vec::with_capacity(1),
            idle: Vec::new(),
            stalled: Vec::new(),
            unflushed: Vec::new(),
            running: 0,
            exclusive: None,
            scanning_lanes: Vec::new(),
            sorting_steps: 0,
            events: Events::new(shape, is_weighted),
            keying: keyer.is_some().then(|| Keying::new(longest)),
            tasks: operators.local_factory.take().map(LocalTasks::new),
            source: Some(Box::new(LaneSource {
                operators,
                on_error: spec.on_error,
                charging: spec.charging,
            })),
            shape,
            role: spec.role,
            step_length: StepLength::new(longest),
            limit: spec.limit,
            messages: Numbered::default(),
            results: Chunk::default(),
        };
        let is_keyed = keyer.is_some();
        this.add_lane(keyer, block);
        if !is_keyed {
            this.idle.push(EVENT_LANE);
        }
        this
    }

    /// Has the first lane resume a call that it began on the pipeline's caller.
    fn adopt_suspension(&mut self, store: &mut Store) {
        self.idle.clear();
        self.stalled.push(EVENT_LANE);
        self.lanes[EVENT_LANE].suspension = Some(Suspension::Yielded);
        if self.keying.is_none() {
            store.count_accepted(1, 1);
            self.lanes[EVENT_LANE].taken = Taken::of_first_message();
        }
    }

    /// Whether several calls may run at once.
    #[inline]
    fn is_wide(&self) -> bool {
        self.flow.tuning.most() > 1
    }

    #[inline]
    fn lane_use(&self) -> LaneUse {
        let keyer = self.keying.as_ref().and(self.lanes.first());
        let is_keying = keyer.is_some_and(LaneState::is_running);
        let calling = self.running - usize::from(is_keying);
        let stalled = if keyer.is_some() { 0 } else { self.stalled.len() };
        let is_exclusive = self.exclusive.is_some();
        LaneUse { in_hand: calling + stalled, stalled, woken: 0, calling, is_exclusive, is_keying }
    }

    /// How many messages have not been begun.
    #[inline]
    fn queued(&self) -> usize {
        self.flow.backlog.len() + self.keying.as_ref().map_or(0, |keying| keying.unkeyed.len())
    }

    /// Adds the user's code to the garbage. No step may be running.
    fn tear_down(&mut self, store: &mut Store) {
        self.events.tear_down(store);
        self.idle = Vec::new();
        self.stalled = Vec::new();
        self.messages = Numbered::default();
        self.results = Chunk::default();
        self.scanning_lanes = Vec::new();
        store.drop_user_values(std::mem::take(&mut self.lanes));
        store.drop_user_values(self.source.take());
        self.flow.tear_down(store);
        if let Some(tasks) = &mut self.tasks {
            tasks.stop(store);
        }
    }

    /// Drops the messages from number `from` on. If a call is running for one, that call is told
    /// that it is canceled.
    fn cancel_from(&mut self, from: u64, store: &mut Store) {
        self.flow.cancel_from(from, store);
        if let Some(keying) = &mut self.keying {
            store.drop_input(&mut keying.unkeyed.chunk);
        }
        let is_wide = self.is_wide();
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            let is_canceled = lane.taken.len() == 0 || lane.taken.number(0) >= from;
            if lane.is_running() {
                lane.set_canceled(is_canceled);
            } else if is_canceled && lane.suspension.take().is_some() {
                self.stalled.retain(|&other| other != index);
                lane.abandon(is_wide, store);
            }
        }
    }

    fn occupancy(&self, store: &Store) -> Occupancy {
        if self.running > 0 {
            return Occupancy::Calling;
        }
        store.occupancy(|| match self.lanes.first().and_then(|event_lane| event_lane.suspension) {
            _ if self.flow.awaits_budget() => Occupancy::OverBudget,
            Some(Suspension::Pending) => Occupancy::Awaiting,
            Some(_) => Occupancy::Blocked,
            None if self.events.is_delaying() => Occupancy::Awaiting,
            None => store.idle(store.accounts.held() > 0 || self.events.withholds()),
        })
    }

    fn progress(&self, store: &Store) -> Progress {
        let Some(event_lane) = self.lanes.first() else {
            let has_tasks = self.tasks.as_ref().is_some_and(|tasks| tasks.are_alive());
            return if has_tasks { Progress::Working } else { Progress::TornDown };
        };
        let waits_for_reader = match event_lane.suspension {
            Some(Suspension::Pending) => false,
            Some(_) => self.queued() == 0 && !store.output.has_links(),
            None => self.events.knows_of_close && self.events.has_more_to_give(store),
        };
        let is_processed = self.role != Role::Parallel && self.running == 0 && waits_for_reader;
        if is_processed && self.next_step(store).is_none() {
            Progress::Processed
        } else {
            Progress::Working
        }
    }
}

impl Kind for Stage {
    fn delivery(&self) -> Delivery {
        Delivery::Results
    }

    fn accept(&mut self, arrival: Arrival<'_>, store: &mut Store) {
        let queue = match &mut self.keying {
            Some(keying) => &mut keying.unkeyed,
            None => &mut self.flow.backlog.fresh,
        };
        queue.admit(arrival, store.accounts.accepted());
    }

    fn work_needed(&self, store: &Store) -> WorkNeeded {
        let turns = match self.next_step(store) {
            Some(Plan::Messages) => self.turns_for_calls(store),
            Some(_) => 1,
            None => self.flow.has_budget_grant().into(),
        };
        let input_can_wait = self.running > 0 && {
            let lanes = self.lane_use();
            lanes.is_exclusive || lanes.is_keying || self.flow.free_lanes(lanes) == 0
        };
        WorkNeeded { turns, is_brief: self.step_length.is_brief() && turns <= 1, input_can_wait }
    }

    /// A behavior exists to keep state, which may be far larger than the results of a step.
    fn keeps_worker(&self, store: &Store) -> bool {
        self.shape.gathers == Some(Gathers::Unknown)
            && !self.step_length.is_brief()
            && self.queued() > 0
            && self.next_step(store).is_some()
    }

    fn demand(&self) -> Option<LinkDemand> {
        self.events.link_demand()
    }

    fn pressure(&self, store: &Store) -> Pressure {
        let lanes = self.lane_use();
        let is_starved = if self.shape.style == Style::Eager {
            // An eager operator's steps take many messages, and give back those whose results have
            // no room.
            store.accounts.pending() < self.flow.tuning.width() as u64
        } else {
            let is_idle = self.flow.free_lanes(lanes) > 0 && self.flow.available(lanes) == 0;
            self.events.delayed() == 0 && (is_idle || self.step_length.is_capped())
        };
        Pressure {
            lanes: self.flow.tuning.lanes_to_feed(),
            queued: self.queued() + self.events.delayed(),
            is_starved,
            lacks_room: self.lacks_room(store),
        }
    }

    fn meter(&self, store: &mut Store) {
        if self.role == Role::Parallel {
            self.flow.meter(self.lane_use(), store);
        } else {
            store.metering.set(self.occupancy(store));
        }
    }

    fn status(&self, store: &Store) -> Status {
        let event_lane = self.lanes.first();
        let is_pending =
            event_lane.is_some_and(|event_lane| event_lane.suspension == Some(Suspension::Pending));
        let suspended = event_lane
            .filter(|event_lane| event_lane.suspension.is_some() && self.role != Role::Parallel);
        let could_start = match event_lane {
            None => false,
            Some(_) if self.keying.is_some() || self.is_wide() => {
                self.flow.could_start(self.lane_use(), store)
            }
            Some(_) => {
                self.flow.could_start(self.lane_use(), store) && self.events.would_pass(store)
            }
        };
        Status {
            progress: self.progress(store),
            could_start,
            busy_since: self
                .lanes
                .iter()
                .filter(|lane| lane.is_running())
                .map(|lane| lane.since)
                .min(),
            calls: self.running,
            suspended: suspended.map_or(0, |event_lane| event_lane.taken.len()),
            gathers: self.shape.gathers,
            awaited_budget: self.flow.awaited_budget(),
            ..self.events.status(event_lane.is_some_and(LaneState::is_running), is_pending, store)
        }
    }

    fn describe(&self) -> Description {
        let width = self.flow.tuning.most();
        let choices = self.flow.tuning.choices();
        let may_allocate = self.shape.types[1].may_own_memory();
        Description { role: self.role, width, choices, may_allocate }
    }

    fn notify(&mut self, notice: Notice, store: &mut Store) {
        match notice {
            Notice::Wake(BUDGET) => self.flow.wake_gate(),
            Notice::Wake(ALARM) => self.events.ring(store),
            Notice::Wake(_) => self.events.is_woken = true,
            Notice::Release => self.events.ask_for_release(),
            Notice::Limit(limit) => self.limit = limit.results,
            Notice::Idle => {
                self.flow.free_spare_memory();
                self.messages = Numbered::default();
                self.results = Chunk::default();
                for lane in &mut self.lanes {
                    lane.free_spare_memory();
                }
                if let Some(keying) = &mut self.keying {
                    keying.unkeyed = Numbered::default();
                }
            }
            Notice::Copied { .. } => {}
        }
    }

    fn flush(&mut self, store: &mut Store) -> bool {
        self.step_length.reset();
        let found = self.cut_steps(store);
        if found && self.is_wide() {
            // The earliest message may now be one that can begin.
            self.flow.return_budget_grant(store);
        } else if found {
            self.step_length.note_held_results();
        }
        found
    }

    fn halt(&mut self, store: &mut Store) {
        if let Some(from) = self.flow.next_cancel(store) {
            if self.is_wide() {
                self.cut_steps(store);
            } else {
                for lane in &self.lanes {
                    lane.tray.cut();
                }
            }
            self.cancel_from(from, store);
        }
        if self.is_finished(store) {
            self.tear_down(store);
        }
    }

    fn work<'a>(block: &'a Arc<Block>, mut state: Locked<'a>) -> Locked<'a> {
        let (stage, store) = state.split::<Self>();
        match stage.plan_step(store) {
            None => state,
            Some((Plan::TearDown, _)) => {
                stage.tear_down(store);
                state
            }
            Some((Plan::Messages, _)) if stage.tasks.is_some() => {
                local::wake_or_spawn_task(block, state)
            }
            Some((Plan::Messages, _)) if stage.sleeps() => step::take_sleeping_steps(block, state),
            Some(plan) => step::take_step(block, state, plan, None),
        }
    }

    fn serve_now<'a>(block: &'a Arc<Block>, mut state: Locked<'a>) -> Locked<'a> {
        let (stage, store) = state.split::<Self>();
        let is_free =
            store.life.phase() < Phase::Halted && stage.can_take_event() && stage.queued() == 0;
        if stage.events.note_poll() && is_free {
            return step::take_step(
                block,
                state,
                (Plan::Event(OperatorEvent::Demand), Access::Open),
                None,
            );
        }
        state
    }
}
