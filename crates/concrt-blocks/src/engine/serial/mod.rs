//! The kind of block that runs one [`Logic`], one step at a time.
//!
//! The logic lives in a *runner*, which a turn takes out of the block for the length of a step. So
//! holding the runner is the proof that no other step is running.

mod logic;
mod step;
mod tray;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use concrt_scheduler::internal::Alarm;

pub use logic::Emitter;
pub(crate) use logic::{Driver, Hook, Logic, Style};

use super::pace::Pace;
use super::{
    Core, DEFAULT_CAPACITY, Kind, Locked, OnError, Phase, Progress, Queue, Setup, Store, Tag,
};
use crate::{Inlet, Outlet};

pub(crate) fn build<I: Send + 'static, O: Send + 'static>(
    setup: Setup<I>,
    driver: Box<dyn Driver<I, O>>,
    on_error: OnError,
) -> (Inlet<I>, Outlet<O>) {
    let (writer, reader) = tray::tray(0);
    let serial = Serial {
        inbox: Queue::default(),
        style: driver.style(),
        hungry: driver.style() == Style::Lazy,
        runner: Some(Box::new(Runner {
            driver,
            on_error,
            run: VecDeque::new(),
            writer,
            alarm: Alarm::default(),
        })),
        running: None,
        reader,
        pace: Pace::new::<I, O>(setup.capacity),
        latest: Tag::UNIT,
        held: 0,
        suspended: false,
        filled: false,
        serve_after: None,
        timer: Timer::Off,
        timer_went_last: false,
        told_of_close: false,
    };
    Core::build(setup, |_| serial)
}

struct Serial<I, O> {
    inbox: Queue<I>,
    /// `None` during a step, and once the block has retired.
    runner: Option<Box<Runner<I, O>>>,
    running: Option<Running>,
    reader: tray::Reader<O>,
    pace: Pace,
    style: Style,
    /// The tag of each input of the latest run.
    latest: Tag,
    /// The capacity that the logic says it uses.
    held: usize,
    /// An eager logic has more results for its latest message.
    suspended: bool,
    /// Its latest step used up the room.
    filled: bool,
    /// A lazy logic has not answered a demand with nothing since it last had news.
    hungry: bool,
    /// A taker is served once this many messages are processed: those that came before it.
    serve_after: Option<u64>,
    timer: Timer,
    timer_went_last: bool,
    told_of_close: bool,
}

struct Runner<I, O> {
    driver: Box<dyn Driver<I, O>>,
    on_error: OnError,
    run: VecDeque<I>,
    writer: tray::Writer<O>,
    alarm: Alarm,
}

struct Running {
    since: Duration,
    /// The inputs of the run that are in the ledger already.
    counted: usize,
    results: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Timer {
    Off,
    Set,
    /// It may have rung. Only the runner's alarm can tell.
    Poked,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Run,
    Hook(Hook),
    Retire,
}

impl<I: Send + 'static, O: Send + 'static> Serial<I, O> {
    #[inline]
    fn next_step(&self, store: &Store<O>) -> Option<Step> {
        self.runner.as_ref()?;
        let timer = (self.timer == Timer::Poked).then_some(Step::Hook(Hook::Timer));
        match () {
            () if store.phase >= Phase::Halted => Some(Step::Retire),
            // Never twice in a row while other work waits, or a short period would starve that.
            () if timer.is_some() && !self.timer_went_last => timer,
            () => self.next_untimed_step(store).or(timer),
        }
    }

    #[inline]
    fn next_untimed_step(&self, store: &Store<O>) -> Option<Step> {
        let has_demand = || self.hungry && store.has_taker();
        Some(match () {
            () if self.suspended => self.may_resume(store).then_some(Step::Hook(Hook::Demand))?,
            () if self.serve_after.is_some_and(|mark| mark <= store.ledger.processed)
                && has_demand() =>
            {
                Step::Hook(Hook::Demand)
            }
            () if !self.inbox.is_empty() => Step::Run,
            () if !store.is_open() && !self.told_of_close => Step::Hook(Hook::Close),
            () if !store.is_open() && !self.has_more_to_give(store) => Step::Retire,
            () => has_demand().then_some(Step::Hook(Hook::Demand))?,
        })
    }

    /// Gives up the logic, unless a step is running.
    fn retire(&mut self, store: &mut Store<O>) {
        if let Some(runner) = self.runner.take() {
            store.gate.remove(std::mem::take(&mut self.held) as u128);
            self.hungry = false;
            store.trash.add(runner);
        }
    }

    fn has_more_to_give(&self, store: &Store<O>) -> bool {
        self.held > 0 && !store.is_unread() && (self.hungry || self.timer != Timer::Off)
    }

    /// How many results of an eager logic may wait at a time.
    fn most_waiting(&self, store: &Store<O>) -> usize {
        (store.gate.capacity / self.latest.weight.max(1)).clamp(1, DEFAULT_CAPACITY)
    }

    /// Once full it waits for half of the room, so that it goes on in runs.
    fn may_resume(&self, store: &Store<O>) -> bool {
        self.room(store) > if self.filled { self.most_waiting(store) / 2 } else { 0 }
    }

    fn room(&self, store: &Store<O>) -> usize {
        self.most_waiting(store).saturating_sub(store.ledger.held() as usize)
    }

    /// Moves what the running step has finished into the store, and tells whether there was any.
    /// The caller is about to add `spilled` more results itself.
    #[inline]
    fn harvest(&mut self, store: &mut Store<O>, spilled: usize) -> bool {
        let Some(running) = &mut self.running else { return false };
        let mut finished = self.reader.finished();
        let results = self.reader.take();
        running.results += results.len() + spilled;
        if self.style == Style::Function {
            // A result is its last act, and so stands for a finished input.
            finished += running.results;
        }
        let inputs = finished - std::mem::replace(&mut running.counted, finished);
        let found = inputs + results.len() > 0;
        store.count_processed(inputs, self.latest);
        if results.len() > 0 {
            store.produce(|outbox| outbox.extend(results, Tag::UNIT));
        }
        found
    }
}

impl<I: Send + 'static, O: Send + 'static> Kind for Serial<I, O> {
    type In = I;
    type Out = O;

    #[inline]
    fn accept(&mut self, message: I, tag: Tag, _: &mut Store<O>) {
        self.inbox.push(message, tag);
    }

    fn accept_run(&mut self, run: &mut Queue<I>, count: usize, store: &mut Store<O>) {
        store.count_input(count, count as u128);
        self.inbox.take_from(run, count);
    }

    #[inline]
    fn is_calm(&self, store: &Store<O>) -> bool {
        store.scheduled || self.runner.is_none()
    }

    #[inline]
    fn has_work(&self, store: &Store<O>) -> bool {
        self.next_step(store).is_some()
    }

    #[inline]
    fn is_brief(&self) -> bool {
        self.pace.is_brief()
    }

    fn work<'a>(core: &'a Arc<Core<Self>>, state: Locked<'a, Self>) -> Locked<'a, Self> {
        match state.kind.next_step(&state.store) {
            Some(step) => core.step(state, step),
            None => state,
        }
    }

    fn flush(&mut self, store: &mut Store<O>) -> bool {
        // The rest of the run would need watching too, so it goes back to the inbox.
        self.reader.cut();
        self.pace.reset();
        self.harvest(store, 0)
    }

    fn halt(&mut self, store: &mut Store<O>) {
        self.reader.cut();
        store.drop_input(&mut self.inbox);
        self.retire(store);
    }

    fn poke(&mut self, _: &mut Store<O>) {
        self.timer = Timer::Poked;
    }

    fn progress(&self, store: &Store<O>) -> Progress {
        let waits_for_reader = match self.style {
            Style::Eager => self.suspended && self.inbox.is_empty() && !store.has_links(),
            _ => self.told_of_close && self.has_more_to_give(store),
        };
        match (&self.runner, &self.running) {
            (None, None) => Progress::Retired,
            (Some(_), _) if waits_for_reader && !self.has_work(store) => Progress::Processed,
            _ => Progress::Working,
        }
    }

    fn busy_since(&self) -> Option<Duration> {
        self.running.as_ref().map(|running| running.since)
    }

    fn has_timer(&self) -> bool {
        self.timer != Timer::Off && self.runner.is_some()
    }

    #[inline]
    fn seeks_taker(&self) -> bool {
        self.hungry
    }

    fn withholds(&self) -> bool {
        self.hungry && self.held > 0
    }

    fn answer<'a>(core: &'a Arc<Core<Self>>, state: Locked<'a, Self>) -> Locked<'a, Self> {
        let Self { runner, inbox, hungry, .. } = &state.kind;
        let may_answer =
            runner.is_some() && *hungry && inbox.is_empty() && state.store.phase < Phase::Halted;
        if may_answer { core.step(state, Step::Hook(Hook::Demand)) } else { state }
    }
}
