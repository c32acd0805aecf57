//! The kind of block that runs one operator, one step at a time.
//!
//! The operator lives in a *runner*, which a turn takes out of the block for the length of a step.
//! So holding the runner is the proof that no other step is running.

mod build;
mod charged;
mod lone;
mod next;
mod step;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use concrt_scheduler::internal::Alarm;

pub(crate) use self::build::{Begun, build, build_stage};
use super::gate::{BUDGET, Gate};
use super::pace::Pace;
use super::{BoxOperator, Event, OnError, Style, tray};
use crate::core::{
    Admitted, Delivery, Engine, Gathers, Interruption, Kind, Limit, LinkDemand, Locked, Phase,
    Progress, Queue, Room, State, Status, Store, Tag, total,
};
use crate::profile::{Occupancy, Role};

/// The tokens of its wake-ups.
const ALARM: u64 = 0;
const OPERATOR: u64 = 1;

struct Serial<I, O> {
    inbox: Queue<I>,
    /// `None` during a step, and once the block has retired.
    runner: Option<Box<Runner<I, O>>>,
    running: Option<Running>,
    reader: tray::Reader<O>,
    /// Those of the latest run, or none if each message weighs 1.
    input_weights: Vec<usize>,
    /// Only room to work in.
    result_weights: Vec<usize>,
    pace: Pace,
    style: Style,
    role: Role,
    latest_weight: usize,
    /// What the operator last said that it holds.
    held: usize,
    /// Whether that uses capacity. A batch in a weighted block does not: it could then keep out the
    /// very message that would complete it.
    held_is_load: bool,
    gathers: Option<Gathers>,
    release: Release,
    /// An eager operator makes no more results than this in all.
    limit: u64,
    /// Since its latest result, a taker who does not wait has asked for one.
    is_polled: bool,
    suspension: Option<Suspension>,
    /// The operator's waker has been woken since its latest step began.
    is_woken: bool,
    demand: Demand,
    timer: Timer,
    /// How many messages had been admitted when the alarm last woke it.
    before_timer: u64,
    latest_step: Step,
    knows_of_close: bool,
    /// If it is charged, until it retires.
    gate: Option<Box<Gate>>,
    /// The number of the first message that the operator may still have.
    done_with: u64,
}

struct Runner<I, O> {
    operator: BoxOperator<'static, I, O>,
    on_error: OnError,
    run: VecDeque<I>,
    /// A copy of the run's weights.
    weights: Vec<usize>,
    writer: tray::Writer<O>,
    alarm: Alarm,
    /// Made for the first step of an async operator.
    waker: Option<Waker>,
    /// How many results of the latest step found no slot.
    spilled: usize,
}

struct Running {
    since: Duration,
    /// The inputs of the run that are in the accounts already.
    counted: usize,
    /// How many of the messages that an operator holds for demand are among the results so far.
    given: usize,
}

/// Why an eager operator has not given all results of its latest message.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Suspension {
    /// Its step was long enough.
    Yielded,
    Full,
    /// It waits to be woken.
    Pending,
}

/// Whether the operator is to be told of a taker.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Demand {
    /// It never is, or it gave nothing when it was, and has had no news since.
    Ignored,
    /// When the inbox is empty.
    Awaited,
    /// Once this many messages are processed: those that came before the taker.
    After(u64),
    /// It is a throttle that holds nothing and has a token. So it is ready for a message exactly when
    /// it has a taker, and its operator need not be told.
    Relayed,
}

/// How it stands with what the operator has gathered.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Release {
    Done,
    Possible,
    /// It has been asked for.
    Due,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Timer {
    Off,
    Set,
    /// It may have rung. Only the runner's alarm can tell.
    Woken,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Run,
    Tell(Event),
    Retire,
}

impl<I: Send + 'static, O: Send + 'static> Serial<I, O> {
    /// How many results of this `weight` an eager operator may give now.
    fn room(&self, weight: usize, store: &Store<O>) -> Room {
        store.room_for_results(weight).at_most(self.limit.saturating_sub(store.accounts.produced()))
    }

    /// How many of the last messages that count as processed the operator is not done with.
    fn unfinished(&self) -> usize {
        let delayed = if self.style == Style::DELAYING { self.held } else { 0 };
        delayed.max(self.suspension.is_some().into())
    }

    /// How many messages it holds for demand. The operator tells that only after a step.
    fn withheld(&self) -> usize {
        match &self.running {
            _ if !self.style.is_on_demand() => 0,
            Some(Running { counted, given, .. }) => (self.held + counted).saturating_sub(*given),
            None => self.held,
        }
    }

    /// Whether it waits for a timer. A throttle that holds nothing does not.
    fn has_timer(&self) -> bool {
        self.timer != Timer::Off && (self.held > 0 || self.style != Style::DELAYING)
    }

    #[inline]
    fn awaits_budget(&self) -> bool {
        self.gate.as_ref().is_some_and(|gate| gate.is_shut())
    }

    /// Releases the charges of the messages that are processed, but for the last few, which are `kept`.
    #[inline]
    fn release_charges(&mut self, kept: usize, store: &mut Store<O>) {
        let done_with = store.accounts.processed().saturating_sub(kept as u64).max(self.done_with);
        store.release_charges(std::mem::replace(&mut self.done_with, done_with)..done_with);
    }

    /// Gives up the operator, unless a step is running.
    fn retire(&mut self, store: &mut Store<O>) {
        if let Some(runner) = self.runner.take() {
            store.accounts.lose(self.held);
            self.set_held(0, store);
            (self.demand, self.timer) = (Demand::Ignored, Timer::Off);
            self.release = Release::Done;
            if self.suspension.take().is_some() {
                store.note_failed(store.accounts.processed().wrapping_sub(1));
            }
            store.retire([runner]);
            self.gate.take().into_iter().for_each(|gate| gate.retire(store));
        }
    }

    fn set_held(&mut self, held: usize, store: &mut Store<O>) {
        if self.held_is_load {
            store.admission.add(held as u128);
            store.admission.remove(self.held as u128);
        }
        self.held = held;
    }

    #[inline]
    fn occupancy(&self, store: &Store<O>) -> Occupancy {
        if self.running.is_some() {
            return Occupancy::Calling;
        }
        store.occupancy(|| match self.suspension {
            _ if self.awaits_budget() => Occupancy::OverBudget,
            // The first block of a fold waits for the second.
            Some(Suspension::Pending) if self.role != Role::Keying => Occupancy::Awaiting,
            Some(_) => Occupancy::Blocked,
            None if self.style == Style::DELAYING && self.has_timer() => Occupancy::Awaiting,
            None => {
                store.idle(store.accounts.held() > 0 || (self.held > 0 && self.awaits_demand()))
            }
        })
    }

    /// Moves what the running step has finished into the store, and tells whether there was any.
    #[inline]
    fn collect(&mut self, store: &mut Store<O>) -> bool {
        let (inputs, results) = self.reader.take(&mut self.result_weights);
        let has_results = results.len() > 0;
        if let Some(running) = self.running.as_mut().filter(|_| self.style.is_on_demand()) {
            // A batch weighs as many as it has messages.
            let is_by_weight = !self.result_weights.is_empty() && !self.inbox.is_weighted();
            running.given +=
                if is_by_weight { self.result_weights.iter().sum() } else { results.len() };
        }
        if has_results {
            store.produce(|output| output.extend(results, &self.result_weights));
        } else {
            drop(results);
        }
        self.count_processed(inputs, store);
        has_results || inputs > 0
    }

    /// Counts the next inputs of the running step.
    #[inline]
    fn count_processed(&mut self, count: usize, store: &mut Store<O>) {
        if let Some(Running { counted, .. }) = self.running.as_mut().filter(|_| count > 0) {
            let weight =
                self.input_weights.get(*counted..*counted + count).map_or(count as u128, total);
            store.count_next_processed(count, weight);
            *counted += count;
            // The operator says only after the step how many of them it has kept.
            if self.style.is_on_demand() {
                store.admission.add(count as u128);
            }
        }
    }
}

impl<I: Send + 'static, O: Send + 'static> Kind for Serial<I, O> {
    type In = I;
    type Out = O;
    type Shared = Option<Box<Interruption>>;
    const DELIVERY: Delivery = Delivery::Results;

    fn share(&self) -> Self::Shared {
        (self.role == Role::Source).then(Box::default)
    }

    #[inline]
    fn interruption(shared: &Self::Shared) -> Option<&Interruption> {
        shared.as_deref()
    }

    #[inline]
    fn accept(&mut self, message: I, tag: Tag, _: &mut Store<O>) {
        self.inbox.push(message, tag.weight);
    }

    #[inline]
    fn accept_run(&mut self, run: Admitted<'_, I>, _: &mut Store<O>) {
        run.append_to(&mut self.inbox);
    }

    #[inline]
    fn has_work(&self, store: &Store<O>) -> bool {
        let must_end_turn = |gate: &Gate| gate.is_woken() && self.runner.is_some();
        self.next_step(store).is_some() || self.gate.as_deref().is_some_and(must_end_turn)
    }

    #[inline]
    fn input_can_wait(&self, store: &Store<O>) -> bool {
        store.has_turn_queued() || self.running.is_some()
    }

    #[inline]
    fn is_brief(&self) -> bool {
        self.pace.is_brief()
    }

    fn work<'a>(block: &'a Arc<Engine<Self>>, mut state: Locked<'a, Self>) -> Locked<'a, Self> {
        let State { kind, store } = &mut *state;
        match kind.enter(store) {
            Some(step) => block.step(state, step),
            None => state,
        }
    }

    fn flush(&mut self, store: &mut Store<O>) -> bool {
        // The rest of the run would need watching too, so it goes back to the inbox.
        self.reader.cut();
        self.pace.reset();
        let found = self.collect(store);
        if found {
            self.pace.note_held_results();
        }
        if self.style == Style::Function {
            self.release_charges(0, store);
        }
        found
    }

    fn release(&mut self) {
        if self.release == Release::Possible {
            self.release = Release::Due;
        }
    }

    fn limit(&mut self, limit: Limit) {
        self.limit = limit.results;
    }

    fn wake(&mut self, token: u64, store: &mut Store<O>) {
        match token {
            ALARM => (self.timer, self.before_timer) = (Timer::Woken, store.accounts.accepted()),
            BUDGET => self.gate.iter_mut().for_each(|gate| gate.wake()),
            _ => self.is_woken = true,
        }
    }

    fn halt(&mut self, store: &mut Store<O>) {
        self.reader.cut();
        store.drop_input(&mut self.inbox);
        self.retire(store);
    }

    fn status(&self, store: &Store<O>) -> Status {
        let is_pending = self.suspension == Some(Suspension::Pending);
        let waits_for_reader = match self.suspension {
            Some(Suspension::Pending) => false,
            Some(_) => self.inbox.is_empty() && !store.output.has_links(),
            None => self.knows_of_close && self.has_more_to_give(store),
        };
        // A throttle says only after its step how many messages it has kept.
        let may_delay = self.style == Style::DELAYING && self.running.is_some();
        Status {
            progress: match (&self.runner, &self.running) {
                (None, None) => Progress::Retired,
                (Some(_), _) if waits_for_reader && !self.has_work(store) => Progress::Processed,
                _ => Progress::Working,
            },
            busy_since: self.running.as_ref().map(|running| running.since),
            calls: self.running.is_some().into(),
            has_timer: self.has_timer() && self.runner.is_some(),
            withholds: (self.awaits_demand() || is_pending) && self.held > 0,
            is_sending: is_pending && self.held > 0,
            withheld: self.withheld(),
            unfinished: (self.unfinished() > 0 || may_delay).then_some(self.done_with),
            gathers: self.gathers,
            may_release: self.release == Release::Possible,
            awaited_budget: self.gate.as_ref().and_then(|gate| gate.awaited()),
            ..Status::default()
        }
    }

    fn role(&self) -> (Role, usize) {
        (self.role, 1)
    }

    #[inline]
    fn meter(&self, store: &mut Store<O>) {
        store.note_occupancy(self.occupancy(store));
    }

    #[inline(always)]
    fn plain_occupancy(&self, store: &Store<O>) -> Option<Occupancy> {
        let is_plain = self.style == Style::Function && self.gate.is_none() && store.is_settled();
        is_plain.then(|| match () {
            () if self.running.is_some() => Occupancy::Calling,
            () if self.inbox.is_empty() => Occupancy::Starved,
            () => Occupancy::Runnable,
        })
    }

    fn could_start(&self, store: &Store<O>) -> bool {
        let would_pass =
            || self.demand == Demand::Relayed && (self.is_polled || store.has_demand());
        self.runner.is_some()
            && self.inbox.is_empty()
            && self.suspension.is_none()
            && (self.style != Style::DELAYING || would_pass())
    }

    #[inline]
    fn awaits_demand(&self) -> bool {
        self.demand != Demand::Ignored
    }

    fn link_demand(&self) -> LinkDemand {
        if let Style::OnDemand(demand) = self.style { demand } else { LinkDemand::Room }
    }

    fn serve_now<'a>(
        block: &'a Arc<Engine<Self>>,
        mut state: Locked<'a, Self>,
    ) -> Locked<'a, Self> {
        if state.kind.demand == Demand::Relayed {
            state.kind.is_polled = true;
            return state;
        }
        let (kind, is_live) = (&state.kind, state.store.life.phase() < Phase::Halted);
        let is_ready =
            is_live && kind.runner.is_some() && kind.awaits_demand() && kind.inbox.is_empty();
        if is_ready { block.step(state, Step::Tell(Event::Demand)) } else { state }
    }
}
