//! The kind of block that has up to `width` messages in hand at once, each in a *lane*.
//!
//! A lane is a copy of the operator, not a thread. A turn takes a [`Run`] of messages, and of lanes
//! that can go on. A function needs one lane for the whole run. A future that is pending leaves its
//! lane *parked* in the block until its waker names it, and the run goes on with another.
#![expect(clippy::vec_box, reason = "lanes move from list to list")]

mod backlog;
mod collect;
mod lane;
mod local;
mod messages;
mod number_map;
mod occupancy;
mod reorder;
mod run;
mod serve;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use concrt_scheduler::internal::sync::atomic::Ordering::Relaxed;
use concrt_scheduler::internal::{Dispatch, busy_clock};

use self::backlog::{Backlog, CarriedKey};
use self::lane::{Lane, Suspended};
use self::local::Tasks;
pub(crate) use self::local::{LocalFactory, build_local};
use self::messages::Ticket;
pub(crate) use self::number_map::NumberMap;
use self::number_map::trim_map;
use self::reorder::Reorder;
use self::run::{Run, Work};
pub(crate) use self::serve::Serve;
use super::call::{Cost, Meter};
use super::emitter::Conditions;
use super::pace::Pace;
use super::{OnError, Style};
use crate::core::{
    Admitted, Delivery, Engine, Inlet, Kind, Locked, Node, Outlet, Phase, Progress, Room, Setup,
    State, Status, Store, Tag,
};
use crate::profile::Role;

/// Runs are kept for reuse up to this many.
const SPARE_RUNS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// Results leave in the order of their inputs.
    Input,
    /// Results leave as they are finished.
    Any,
    /// Messages of one key run one after another, and results leave as they are finished.
    Key,
}

/// Makes the operator of a lane, at most `width` times unless that is over 1024. It runs under the
/// block's lock, so it must leave all user code to the operator.
pub(crate) type Factory<'env, I, O> =
    Box<dyn FnMut() -> Box<dyn Serve<I, O> + Send + 'env> + Send + 'env>;

pub(crate) fn build<I: Send + 'static, O: Send + 'static>(
    setup: Setup<I>,
    factory: Factory<'static, I, O>,
    width: usize,
    order: Order,
    on_error: OnError,
) -> (Inlet<I>, Outlet<O>) {
    build_with(setup, factory, width, order, on_error, Variant::Plain)
}

/// Lanes of functions in [`Order::Key`], for messages that carry their keys.
pub(crate) fn build_keyed<I: Send + 'static, O: Send + 'static>(
    setup: Setup<I>,
    factory: Factory<'static, I, O>,
    width: usize,
    key: CarriedKey<I>,
    on_error: OnError,
) -> (Inlet<I>, Outlet<O>) {
    build_with(setup, factory, width, Order::Key, on_error, Variant::Keyed(key))
}

enum Variant<I, O> {
    Plain,
    Keyed(CarriedKey<I>),
    Local(Tasks<I, O>),
}

fn build_with<I: Send + 'static, O: Send + 'static>(
    setup: Setup<I>,
    mut factory: Factory<'static, I, O>,
    width: usize,
    order: Order,
    on_error: OnError,
    variant: Variant<I, O>,
) -> (Inlet<I>, Outlet<O>) {
    let (carried_key, tasks) = match variant {
        Variant::Plain => (None, None),
        Variant::Keyed(key) => (Some(key), None),
        Variant::Local(tasks) => (None, Some(tasks)),
    };
    let first = factory();
    let style = first.style();
    debug_assert!(!style.is_on_demand());
    let pace = Pace::new::<I, O>(if style == Style::Async {
        setup.capacity
    } else {
        setup.capacity / width
    });
    let role = setup.role.unwrap_or(Role::Parallel);
    Engine::build(setup, |block: &Weak<Engine<Lanes<I, O>>>| Lanes {
        backlog: Backlog::new(order == Order::Key, carried_key),
        reorder: (order == Order::Input).then(Reorder::new),
        idle: vec![Lane::new(first, &(block.clone() as _))],
        unmade: width - 1,
        source: Some((factory, on_error)),
        parked: NumberMap::default(),
        woken: VecDeque::new(),
        stalled: Vec::new(),
        running: BTreeMap::new(),
        spare_runs: Vec::new(),
        next_run: 0,
        first_unflushed: 0,
        run_ahead: None,
        failed_before: None,
        doomed_from: u64::MAX,
        finished_at_once: 0,
        tasks,
        width,
        style,
        role,
        pace,
    })
}

struct Lanes<I, O> {
    backlog: Backlog<I>,
    /// `None` if results leave as they are finished.
    reorder: Option<Reorder<O>>,
    /// What lanes and runs are made from. `None` once the block has retired.
    source: Option<(Factory<'static, I, O>, OnError)>,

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

    /// If a call has failed the block: the number of the first message that this dooms.
    failed_before: Option<u64>,
    /// The messages from this number on have been dropped, or are when their calls return.
    doomed_from: u64,
    /// How many messages of the latest run needed no second poll.
    finished_at_once: usize,
    /// Those that make the calls, if turns do not.
    tasks: Option<Tasks<I, O>>,
    width: usize,
    style: Style,
    role: Role,
    pace: Pace,
}

impl<I: Send + 'static, O: Send + 'static> Lanes<I, O> {
    #[inline]
    fn free_lanes(&self) -> usize {
        self.idle.len() + self.unmade
    }

    fn room_for(&self, ticket: Ticket, store: &Store<O>) -> Room {
        let mut room = store.room_for_results(ticket.tag.weight);
        room.left = room.left.saturating_sub(
            self.reorder.as_ref().map_or(0, |reorder| reorder.in_the_way_of(ticket)),
        );
        room
    }

    fn resumable(&self, store: &Store<O>) -> Option<usize> {
        self.stalled.iter().position(|stalled| self.room_for(stalled.ticket, store).is_ample())
    }

    /// How many messages a run may take.
    #[inline]
    fn available(&self) -> usize {
        if self.run_ahead.is_some() { 0 } else { self.backlog.ready() }
    }

    #[inline]
    fn has_calls(&self, store: &Store<O>) -> bool {
        (self.available() > 0 && self.free_lanes() > 0)
            || !self.woken.is_empty()
            || self.resumable(store).is_some()
    }

    fn prefers_one_run(&self) -> bool {
        self.backlog.carried_key.is_some() && self.pace.are_calls_cheap()
    }

    /// Whether the next run can do without the keys of the messages that have come.
    fn may_sweep(&self) -> bool {
        self.prefers_one_run() && self.running.is_empty()
    }

    /// Whether a turn is to make calls, or to summon a task that does.
    #[inline]
    fn needs_caller(&self, store: &Store<O>) -> bool {
        let runs = || self.available().min(self.free_lanes());
        self.has_calls(store)
            && self.tasks.as_ref().is_none_or(|tasks| tasks.are_too_few(runs(), self.width))
    }

    /// Whether it has nothing left to do but to retire.
    fn is_through(&self, store: &Store<O>) -> bool {
        !store.life.is_open()
            && store.accounts.pending() == 0
            && self.running.is_empty()
            && self.source.is_some()
            // Or lanes that were one too many could be the last to drop the function.
            && !store.is_disposing()
    }

    /// Gives a run its lanes and messages.
    fn fill(&mut self, work: &mut Work<I, O>, block: &Weak<dyn Node>, store: &Store<O>) {
        let (limit, ready) = (self.pace.limit(), self.available());
        work.resumed.extend(self.resumable(store).map(|index| self.stalled.swap_remove(index)));
        work.resumed.extend(self.woken.drain(..limit.min(self.woken.len())));
        let (lanes, count, longest) = match self.style {
            // Any of them may stay in its lane, and each that is resumed may leave one.
            Style::Async if self.free_lanes() + work.resumed.len() > 0 => {
                let likely = self
                    .free_lanes()
                    .saturating_add(work.resumed.len() + 2 * self.finished_at_once);
                let count = likely.min(limit).min(ready);
                if count > self.free_lanes() {
                    self.run_ahead = Some(self.next_run);
                }
                (count.min(self.free_lanes()), count, count)
            }
            _ if !work.resumed.is_empty() => (0, 0, 0),
            // A share is left for each other lane that could begin now.
            _ => (
                1,
                limit.min(ready.div_ceil(self.free_lanes().saturating_add(self.running.len()))),
                limit,
            ),
        };
        if self.may_sweep() {
            self.backlog.take_alone(limit, &mut work.messages);
        } else {
            self.backlog.take(count, longest, &mut work.messages);
        }
        if self.prefers_one_run() {
            self.run_ahead = Some(self.next_run);
        }
        work.idle.extend(self.idle.drain(self.idle.len().saturating_sub(lanes)..));
        while work.idle.len() < lanes {
            let (factory, _) = self.source.as_mut().expect("a block with calls has not retired");
            work.idle.push(Lane::new(factory(), block));
            self.unmade -= 1;
        }
    }

    fn retire(&mut self, store: &mut Store<O>) {
        store.retire(std::mem::take(&mut self.idle));
        store.retire(self.source.take());
        store.garbage.add_all(std::mem::take(&mut self.spare_runs));
        self.tasks.iter_mut().for_each(|tasks| tasks.dismiss(store));
    }
}

impl<I: Send + 'static, O: Send + 'static> Engine<Lanes<I, O>> {
    fn run_calls<'a>(
        self: &'a Arc<Self>,
        mut state: Locked<'a, Lanes<I, O>>,
        local: Option<&mut dyn Serve<I, O>>,
    ) -> Locked<'a, Lanes<I, O>> {
        let State { kind, store } = &mut *state;
        let run = kind.spare_runs.pop().unwrap_or_else(|| {
            let (_, on_error) = kind.source.as_ref().expect("a block with calls has not retired");
            Run::new(self.clone(), on_error.clone(), kind.style, kind.backlog.carried_key)
        });
        let mut work = run.lock();
        kind.fill(&mut work, &(Arc::downgrade(self) as _), store);
        work.is_doomed = false;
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
        };
        let id = kind.next_run;
        kind.next_run += 1;
        kind.running.insert(id, (run.clone(), busy_clock()));
        self.commit_as(state, Dispatch::Share);

        let (tally, Cost { took, usage }) =
            meter.run(self, &run, || run.perform(&**self, first, conditions, local));

        let mut state = self.lock();
        let State { kind, store } = &mut *state;
        kind.running.remove(&id);
        kind.run_ahead.take_if(|ahead| *ahead == id);
        kind.collect(&run, store);
        kind.follow_up(store);
        kind.finished_at_once = tally.finished_at_once;
        store.accounts.lose(tally.dropped);
        store.accounts.count_errors(tally.errors);
        store.metering.add_sample(usage);
        if let Some(took) = took {
            kind.pace.learn(tally.calls.max(tally.room_used), took);
        }
        if kind.spare_runs.len() < SPARE_RUNS {
            kind.spare_runs.push(run);
        }
        state
    }
}

impl<I: Send + 'static, O: Send + 'static> Kind for Lanes<I, O> {
    type In = I;
    type Out = O;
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
        self.needs_caller(store) || self.is_through(store)
    }

    fn work<'a>(block: &'a Arc<Engine<Self>>, mut state: Locked<'a, Self>) -> Locked<'a, Self> {
        let State { kind, store } = &mut *state;
        if !kind.may_sweep() {
            kind.backlog.sort();
        }
        if kind.needs_caller(store) {
            let has_tasks = kind.tasks.is_some();
            return if has_tasks { block.summon(state) } else { block.run_calls(state, None) };
        } else if kind.is_through(store) {
            kind.retire(store);
        }
        state
    }

    fn flush(&mut self, store: &mut Store<O>) -> bool {
        self.pace.reset();
        let found = self.cut_runs(store);
        self.follow_up(store);
        found
    }

    fn wake(&mut self, number: u64, _: &mut Store<O>) {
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

    fn meter(&self, store: &mut Store<O>) {
        let lanes = self.count_lanes(store);
        store.ledger().into_iter().for_each(|ledger| ledger.set_lanes(lanes));
    }

    fn could_start(&self, store: &Store<O>) -> bool {
        if self.backlog.is_keyed() {
            store.accounts.pending() < self.width as u64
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
            ..Status::default()
        }
    }
}
