//! Who can run in a world, who waits for what, and what time it is. `baton.rs` acts on it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::baton::Gate;
use super::chance::Chance;

/// A world that takes more steps is a livelock. It has as many again to end in.
pub(crate) const MOST_STEPS: u64 = 10_000_000;
/// The number of the thread that runs the body.
pub(super) const BODY: u64 = 0;

/// What a thread waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Until {
    /// Its bell, or so long on the virtual clock.
    Rung(Option<Duration>),
    /// Its bell, or so long on the busy clock. Only the monitor waits so.
    Tick(Duration),
    /// The end of the thread with this number.
    Exit(u64),
    /// A moment at which nothing else can run.
    Settled,
    /// Its bell, or a moment at which nothing else can run and no timer is set.
    Still,
}

/// What a thread is willing to do at a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// It goes on.
    Keep,
    /// Whatever the seed says.
    Plain,
    /// It lets the others go first.
    Yield,
}

/// Why a world ends before its body does.
#[derive(Clone)]
pub(crate) enum Failure {
    Deadlock,
    Livelock,
    /// It has met another world, or the real one, as the text says.
    Crossing(String),
}

struct Thread {
    gate: Arc<Gate>,
    priority: i64,
    /// `None` while it can run. The times in it count from the world's beginning.
    waits: Option<Until>,
    /// Its bell was rung while it did not wait for that.
    is_rung: bool,
}

pub(super) struct State {
    pub(super) chance: Chance,
    pub(super) now: Duration,
    pub(super) busy: Duration,
    threads: BTreeMap<u64, Thread>,
    next_number: u64,
    /// Those that wait for nothing but the baton, and the one that has it.
    runnable: Vec<u64>,
    pub(super) running: u64,
    sleepers: BTreeSet<(Duration, u64)>,
    /// Those that wait for an exit, or for the others to come to rest.
    onlookers: Vec<u64>,
    /// The monitor. Its own steps take no time, or it could be late for ever.
    monitor: Option<u64>,
    steps_left: u64,
    next_change: u64,
    has_woken: bool,
    pub(super) failure: Option<Failure>,
}

impl State {
    pub(super) fn new(seed: u64) -> Self {
        let mut chance = Chance::new(seed);
        Self {
            next_change: chance.next_change(0),
            chance,
            now: Duration::ZERO,
            busy: Duration::ZERO,
            threads: BTreeMap::new(),
            next_number: BODY,
            runnable: Vec::new(),
            running: BODY,
            sleepers: BTreeSet::new(),
            onlookers: Vec::new(),
            monitor: None,
            steps_left: MOST_STEPS,
            has_woken: false,
            failure: None,
        }
    }

    fn thread(&mut self, number: u64) -> &mut Thread {
        self.threads.get_mut(&number).expect("it has not ended")
    }

    pub(super) fn gate(&self, number: u64) -> Arc<Gate> {
        self.threads[&number].gate.clone()
    }

    pub(super) fn gates(&self) -> impl ExactSizeIterator<Item = &Arc<Gate>> {
        self.threads.values().map(|thread| &thread.gate)
    }

    pub(super) fn next_number(&self) -> u64 {
        self.next_number
    }

    pub(super) fn add(&mut self, gate: Arc<Gate>) {
        let priority = self.chance.first_priority();
        self.threads
            .insert(self.next_number, Thread { gate, priority, waits: None, is_rung: false });
        self.runnable.push(self.next_number);
        (self.next_number, self.has_woken) = (self.next_number + 1, true);
    }

    /// Takes the running thread away for good.
    pub(super) fn exit(&mut self) {
        let number = self.running;
        self.threads.remove(&number);
        self.runnable.retain(|&other| other != number);
        while self.wake_onlooker(Until::Exit(number)) {}
    }

    /// Counts a step of the running thread, and tells whether it is time to pick again.
    pub(super) fn count_step(&mut self, kind: Step) -> bool {
        self.steps_left = self.steps_left.saturating_sub(1);
        if self.monitor != Some(self.running) {
            self.busy += self.chance.step_time;
        }
        if let Some(monitor) = self.monitor
            && let Some(Thread { waits: Some(Until::Tick(due)), .. }) = self.threads.get(&monitor)
            && *due <= self.busy
        {
            self.wake(monitor);
        }
        if kind == Step::Keep {
            return false;
        }
        let step = MOST_STEPS - self.steps_left;
        let is_change = kind == Step::Yield || step >= self.next_change;
        if is_change {
            self.next_change = self.chance.next_change(step);
            self.thread(self.running).priority = self.chance.lowest_priority();
        }
        is_change || (std::mem::take(&mut self.has_woken) && self.chance.preempts())
    }

    pub(super) fn is_still(&self) -> bool {
        let is_settling = |number: &u64| self.threads[number].waits == Some(Until::Settled);
        self.runnable.len() == 1
            && self.sleepers.is_empty()
            && !self.onlookers.iter().any(is_settling)
    }

    pub(super) fn is_out_of_steps(&self) -> bool {
        self.steps_left == 0
    }

    pub(super) fn renew_steps(&mut self) {
        (self.steps_left, self.next_change) = (MOST_STEPS, 0);
    }

    /// Has the running thread wait, unless what it would wait for has happened.
    pub(super) fn block(&mut self, until: Until) {
        let (number, now, busy) = (self.running, self.now, self.busy);
        let until = match until {
            Until::Rung(_) | Until::Tick(_) | Until::Still
                if std::mem::take(&mut self.thread(number).is_rung) =>
            {
                return;
            }
            Until::Rung(Some(Duration::ZERO)) => return,
            Until::Exit(other) if !self.threads.contains_key(&other) => return,
            Until::Rung(timeout) => {
                let due = timeout.and_then(|timeout| now.checked_add(timeout));
                self.sleepers.extend(due.map(|due| (due, number)));
                Until::Rung(due)
            }
            Until::Tick(period) => {
                self.monitor = Some(number);
                Until::Tick(busy + period)
            }
            until => {
                self.onlookers.push(number);
                until
            }
        };
        self.thread(number).waits = Some(until);
        self.runnable.retain(|&other| other != number);
    }

    pub(super) fn ring(&mut self, number: u64) {
        match self.threads.get_mut(&number) {
            Some(Thread { waits: Some(Until::Rung(_) | Until::Tick(_)), .. }) => self.wake(number),
            Some(Thread { waits: Some(Until::Still), .. }) => _ = self.wake_onlooker(Until::Still),
            Some(thread) => thread.is_rung = true,
            None => {}
        }
    }

    fn wake(&mut self, number: u64) {
        if let Some(Until::Rung(Some(due))) = self.thread(number).waits.take() {
            self.sleepers.remove(&(due, number));
        }
        self.runnable.push(number);
        self.has_woken = true;
    }

    fn wake_onlooker(&mut self, until: Until) -> bool {
        let at = self.onlookers.iter().position(|other| self.threads[other].waits == Some(until));
        at.map(|at| self.onlookers.remove(at)).map(|number| self.wake(number)).is_some()
    }

    /// Moves the time to the earliest deadline, if there is one.
    fn jump(&mut self) -> bool {
        let Some(&(earliest, _)) = self.sleepers.first() else { return false };
        self.now = earliest;
        while let Some(&(_, number)) = self.sleepers.first().filter(|(due, _)| *due == earliest) {
            self.wake(number);
        }
        true
    }

    /// The thread that is to run next. Time moves if that is what it takes.
    pub(super) fn pick(&mut self) -> Option<u64> {
        if self.runnable.is_empty() {
            _ = self.wake_onlooker(Until::Settled)
                || self.jump()
                || self.wake_onlooker(Until::Still);
        }
        self.has_woken = false;
        let priorities = self.runnable.iter().map(|number| self.threads[number].priority);
        self.chance.pick(priorities).map(|at| self.runnable[at])
    }
}
