//! The kind of block that has up to `width` messages in hand at once, each in a *lane*.
//!
//! A lane is a copy of the operator, not a thread. A turn takes a [`Run`] of messages, and of lanes
//! that can go on. A function needs one lane for the whole run. A future that is pending leaves its
//! lane *parked* in the block until its waker names it, and the run goes on with another.
#![expect(clippy::vec_box, reason = "lanes move from list to list")]

mod backlog;
mod build;
mod collect;
mod lane;
mod local;
mod messages;
mod number_map;
mod occupancy;
mod plan;
mod reorder;
mod run;
mod serve;
mod tuning;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use concrt_scheduler::Context;
use concrt_scheduler::internal::sync::atomic::Ordering::Relaxed;
use concrt_scheduler::internal::{Dispatch, busy_clock, has_processor};

use self::backlog::Backlog;
pub(crate) use self::backlog::CarriedKey;
use self::build::Source;
pub(crate) use self::build::{Factory, Order, Spec, build};
use self::lane::{Lane, Suspended};
use self::local::Tasks;
pub(crate) use self::local::{LocalFactory, build_local};
use self::messages::Ticket;
pub(crate) use self::number_map::{NumberMap, trim_map, trim_map_above};
use self::reorder::Reorder;
use self::run::Run;
pub(crate) use self::serve::Serve;
pub(crate) use self::tuning::Hints;
use self::tuning::Tuning;
use super::Style;
use super::call::Meter;
use super::emitter::Conditions;
use super::gate::{BUDGET, Gate};
use super::pace::Pace;
use crate::budget::Access;
use crate::core::{
    Admitted, Delivery, Engine, Kind, Locked, Node, Phase, Progress, State, Status, Store, Tag,
};
use crate::profile::{Reading, Role};

/// Runs are kept for reuse up to this many.
const SPARE_RUNS: usize = 64;
/// After so many, a thread whose calls sleep is offered to other work.
const SLEEPING_RUNS: usize = 64;

struct Lanes<I, O> {
    backlog: Backlog<I>,
    /// `None` if results leave as they are finished.
    reorder: Option<Reorder<O>>,
    /// `None` once the block has retired.
    source: Option<Source<I, O>>,
    /// If it is charged, until it retires.
    gate: Option<Box<Gate>>,

    /// Each lane is in one of these five, or in a run.
    unmade: usize,
    idle: Vec<Box<Lane<I, O>>>,
    /// By the number of the message.
    parked: NumberMap<Suspended<I, O>>,
    woken: VecDeque<Suspended<I, O>>,
    /// Those that wait for room for their results.
    stalled: Vec<Suspended<I, O>>,

    /// In the order in which they began, with when that was.
    running: BTreeMap<u64, (Arc<Run<I, O>>, Duration)>,
    /// A run holds its block, which thus lives while only wakers know of it.
    spare_runs: Vec<Arc<Run<I, O>>>,
    next_run: u64,
    /// The runs before this one have nothing but their current call.
    first_unflushed: u64,
    /// While there is such a run, no other takes any messages. It has more futures than lanes, which
    /// so begin in order, and those that wait for earlier ones cannot take all lanes. Or it has keyed
    /// calls that are too cheap to be worth sharing out.
    run_ahead: Option<u64>,
    /// Every run that takes messages is ahead, until it ends.
    begins_in_order: bool,

    /// If a call has failed the block: the number of the first message that this dooms.
    failed_before: Option<u64>,
    /// The messages from this number on have been dropped, or are when their calls return.
    doomed_from: u64,
    /// How many messages of the latest run needed no second poll.
    finished_at_once: usize,
    /// Those that make the calls, if turns do not.
    tasks: Option<Tasks<I, O>>,
    /// How many lanes there are, of which the tuning may allow fewer.
    width: usize,
    style: Style,
    role: Role,
    pace: Pace,
    tuning: Tuning,
}

impl<I: Send + 'static, O: Send + 'static> Lanes<I, O> {
    /// Whether it has nothing left to do but to retire.
    fn is_through(&self, store: &Store<O>) -> bool {
        !store.life.is_open()
            && store.accounts.pending() == 0
            && self.running.is_empty()
            && self.source.is_some()
            // Or lanes that were one too many could be the last to drop the function.
            && !store.is_disposing()
    }

    fn retire(&mut self, store: &mut Store<O>) {
        store.retire(std::mem::take(&mut self.idle));
        store.retire(self.source.take());
        self.gate.take().into_iter().for_each(|gate| gate.retire(store));
        store.garbage.add_all(std::mem::take(&mut self.spare_runs));
        self.tasks.iter_mut().for_each(|tasks| tasks.dismiss(store));
    }
}

impl<I: Send + 'static, O: Send + 'static> Engine<Lanes<I, O>> {
    /// Goes from run to run while it needs no processor, since to get one back after each would cost more
    /// than a brief sleep does.
    fn run_sleeping_calls(self: &Arc<Self>) {
        let mut state = self.lock();
        for _ in 0..if has_processor() { 1 } else { SLEEPING_RUNS } {
            let State { kind, store } = &mut *state;
            kind.sort_unless_swept();
            let Some(access) = kind.enter(store) else { break };
            state = self.route_if_due(self.run_calls(state, access, None));
            let (kind, store) = (&state.kind, &state.store);
            if store.life.phase() >= Phase::Halted || !kind.tuning.sleeps(kind.running.len()) {
                break;
            }
        }
        self.commit_as(state, Dispatch::Share);
    }

    fn run_calls<'a>(
        self: &'a Arc<Self>,
        mut state: Locked<'a, Lanes<I, O>>,
        access: Access,
        local: Option<&mut dyn Serve<I, O>>,
    ) -> Locked<'a, Lanes<I, O>> {
        let State { kind, store } = &mut *state;
        let run = kind.spare_runs.pop().unwrap_or_else(|| {
            let source = kind.source.as_ref().expect("a block with calls has not retired");
            Run::new(self.clone(), source, kind.style, kind.backlog.carried_key)
        });
        let mut work = run.lock();
        kind.fill(&mut work, access, &(Arc::downgrade(self) as _), store);
        (work.is_doomed, work.is_over_budget) = (false, false);
        let first = work.next_call().expect("it has calls");
        let is_long = work.messages.len() + work.resumed.len() > 0
            || kind.style == Style::Eager
            || kind.run_ahead.is_some();
        drop(work);
        run.cut.store(false, Relaxed);
        let (room, is_unread) = (kind.room_for(first.ticket(), store).left, store.is_unread());
        let conditions =
            Conditions { weight: 1, room, is_unread, is_failing: store.life.cause().is_some() };
        let meter = Meter {
            began: kind.pace.start(store.accounts.pending() as usize),
            is_watched: is_long,
            is_sampled: store.metering.take_sample(),
            sleeps: kind.tuning.sleeps(kind.running.len()),
        };
        kind.tune(store);
        let (id, is_searching) = (kind.next_run, kind.tuning.is_searching());
        kind.next_run += 1;
        kind.running.insert(id, (run.clone(), busy_clock()));
        self.commit_as(state, Dispatch::Share);

        let is_sampled = meter.is_sampled;
        let (tally, cost) =
            meter.run(self, &run, || run.perform(&**self, first, conditions, local));

        let mut state = if tally.has_failed || is_searching { self.lock() } else { self.relock() };
        let State { kind, store } = &mut *state;
        kind.running.remove(&id);
        kind.run_ahead.take_if(|ahead| *ahead == id);
        kind.collect(&run, store);
        kind.follow_up(store);
        kind.finished_at_once = tally.finished_at_once;
        store.accounts.lose(tally.dropped);
        store.accounts.count_errors(tally.errors);
        store.metering.add_sample(cost.usage);
        if let Some(took) = cost.took {
            kind.pace.learn(tally.calls.max(tally.room_used), took);
        }
        if is_sampled {
            kind.tuning.add_sample(&cost, self.place());
        }
        kind.tune(store);
        kind.gate.iter_mut().for_each(|gate| gate.end_turn(store));
        if kind.spare_runs.len() < SPARE_RUNS {
            kind.spare_runs.push(run);
        }
        state
    }
}

impl<I: Send + 'static, O: Send + 'static> Kind for Lanes<I, O> {
    type In = I;
    type Out = O;
    type Shared = ();
    const DELIVERY: Delivery = Delivery::Results;

    #[inline]
    fn accept(&mut self, message: I, tag: Tag, store: &mut Store<O>) {
        self.backlog.inbox().push(Ticket { number: store.accounts.accepted() - 1, tag }, message);
    }

    fn accept_run(&mut self, run: Admitted<'_, I>, store: &mut Store<O>) {
        self.backlog.inbox().admit(store.accounts.accepted() - run.len() as u64, run);
    }

    #[inline]
    fn has_work(&self, store: &Store<O>) -> bool {
        let must_end_turn = self.gate.as_ref().is_some_and(|gate| gate.is_woken());
        self.needs_caller(store) || self.is_through(store) || must_end_turn
    }

    #[inline]
    fn input_can_wait(&self, store: &Store<O>) -> bool {
        store.has_turn_queued() || self.run_ahead.is_some() || self.free_lanes() == 0
    }

    fn work<'a>(block: &'a Arc<Engine<Self>>, mut state: Locked<'a, Self>) -> Locked<'a, Self> {
        let State { kind, store } = &mut *state;
        kind.sort_unless_swept();
        if let Some(access) = kind.enter(store).filter(|_| kind.needs_caller(store)) {
            return match kind.tasks {
                Some(_) => block.summon(state),
                None if kind.tuning.sleeps(kind.running.len()) => {
                    drop(state);
                    Context::oversubscribe(|| block.run_sleeping_calls());
                    block.lock()
                }
                None => block.run_calls(state, access, None),
            };
        } else if kind.is_through(store) {
            kind.retire(store);
        }
        state
    }

    fn flush(&mut self, store: &mut Store<O>) -> bool {
        self.pace.reset();
        let found = self.cut_runs(store);
        self.follow_up(store);
        // The earliest message may now be one that can begin.
        self.gate.iter_mut().filter(|_| found).for_each(|gate| gate.end_turn(store));
        found
    }

    fn wake(&mut self, number: u64, _: &mut Store<O>) {
        if number == BUDGET {
            return self.gate.iter_mut().for_each(|gate| gate.wake());
        }
        self.woken.extend(self.parked.remove(&number));
        trim_map(&mut self.parked);
    }

    fn halt(&mut self, store: &mut Store<O>) {
        // Only a failure of its own spares the messages before it.
        let spared = self.failed_before.filter(|_| store.life.phase() == Phase::Halted);
        self.doom(spared.unwrap_or(0), store);
        if self.is_through(store) {
            self.retire(store);
        }
    }

    fn role(&self) -> (Role, usize) {
        (self.role, self.width)
    }

    fn amend(&self, reading: &mut Reading) {
        reading.choices = self.tuning.choices();
    }

    fn meter(&self, store: &mut Store<O>) {
        let lanes = self.count_lanes(store);
        store.ledger().into_iter().for_each(|ledger| ledger.set_lanes(lanes));
    }

    fn could_start(&self, store: &Store<O>) -> bool {
        if self.backlog.is_keyed() {
            store.accounts.pending() < self.tuning.width() as u64
        } else {
            self.backlog.ready() < self.free_lanes() && self.run_ahead.is_none()
        }
    }

    fn status(&self, _: &Store<O>) -> Status {
        let futures = self
            .parked
            .values()
            .take(64)
            .chain(self.woken.front())
            .map(|suspended| suspended.since);
        let is_working = self.source.is_some() || self.tasks.as_ref().is_some_and(Tasks::are_alive);
        Status {
            progress: if is_working { Progress::Working } else { Progress::Retired },
            busy_since: futures.chain(self.running.values().next().map(|&(_, since)| since)).min(),
            calls: self.running.len() + self.parked.len() + self.woken.len(),
            awaited_budget: self.gate.as_ref().and_then(|gate| gate.awaited()),
            ..Status::default()
        }
    }
}
