//! The kind of block that runs one function in several *lanes*, or as futures.
//!
//! Messages are numbered as they arrive. A lane takes a run of consecutive numbers in a
//! [`Batch`], which it shares with the block, so that the block can collect finished results and
//! take back the messages that are stuck behind a slow call.

mod batch;
mod lane;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use batch::Batch;
pub(crate) use lane::{Callee, Plain, Scratch};

use super::pace::Pace;
use super::{Core, Kind, Locked, OnError, Phase, Progress, Queue, Setup, State, Store, Tag};
use crate::{Inlet, Outlet};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// Results leave in the order of their inputs.
    Input,
    /// Results leave as they are finished.
    Any,
    /// Messages of one key run one after another, and results leave as they are finished.
    Key,
}

pub(crate) struct Lanes<I, O> {
    pub(crate) width: usize,
    pub(crate) order: Order,
    pub(crate) callee: Callee<I, O>,
    /// What the first lane starts with.
    pub(crate) scratch: Scratch,
}

pub(crate) fn build<I: Send + 'static, O: Send + 'static>(
    setup: Setup<I>,
    Lanes { width, order, callee, scratch }: Lanes<I, O>,
    on_error: OnError,
) -> (Inlet<I>, Outlet<O>) {
    let parallel = Parallel {
        inbox: Queue::default(),
        next: 0,
        ready: VecDeque::new(),
        keys: HashMap::new(),
        runs: BTreeMap::new(),
        released: 0,
        failed_at: None,
        function: Some(Arc::new(Function { callee, on_error })),
        scratches: vec![scratch],
        batches: Vec::new(),
        busy: 0,
        width,
        order,
        pace: Pace::new::<I, O>(setup.capacity / width),
    };
    Core::build(setup, |_| parallel)
}

struct Function<I, O> {
    callee: Callee<I, O>,
    on_error: OnError,
}

/// A message that has left the inbox and is not in a run.
struct Single<I> {
    number: u64,
    message: I,
    tag: Tag,
}

struct Run<I, O> {
    /// The numbers of its messages that are not in the ledger yet.
    open: std::ops::Range<u64>,
    tag: Tag,
    batch: Arc<Batch<I, O>>,
    /// When its lane began. `None` once the lane is through, while the results wait their turn.
    since: Option<Duration>,
}

struct Parallel<I, O> {
    inbox: Queue<I>,
    /// The number of the first message in the inbox.
    next: u64,
    /// Messages that go before the inbox: taken back from a run, or let through by their key.
    ready: VecDeque<Single<I>>,
    /// The keys that are in use, and the messages that wait for each.
    keys: HashMap<u64, VecDeque<Single<I>>>,
    /// By the number of their first message.
    runs: BTreeMap<u64, Run<I, O>>,
    /// In input order: every result before this number has left.
    released: u64,
    /// In input order: the earliest message that failed. Those before it are still finished.
    failed_at: Option<u64>,
    /// `None` once the block has retired.
    function: Option<Arc<Function<I, O>>>,
    scratches: Vec<Scratch>,
    batches: Vec<Arc<Batch<I, O>>>,
    busy: usize,
    width: usize,
    order: Order,
    pace: Pace,
}

impl<I: Send + 'static, O: Send + 'static> Parallel<I, O> {
    fn has_input(&self) -> bool {
        !self.ready.is_empty() || !self.inbox.is_empty()
    }

    /// Fills `batch` with the next run, and returns the number and tag of its first message.
    fn fill(&mut self, batch: &Batch<I, O>, one_by_one: bool) -> Option<(u64, Tag)> {
        while self.order == Order::Key && self.ready.is_empty() {
            let (message, tag) = self.inbox.pop()?;
            let single = Single { number: self.next, message, tag };
            self.next += 1;
            match self.keys.get_mut(&tag.key) {
                Some(waiting) => waiting.push_back(single),
                None => {
                    self.keys.insert(tag.key, VecDeque::new());
                    self.ready.push_back(single);
                }
            }
        }
        let inputs = &mut batch.lock().inputs;
        if let Some(Single { number, message, tag }) = self.ready.pop_front() {
            inputs.push_back(message);
            return Some((number, tag));
        }
        let limit = if one_by_one {
            1
        } else {
            self.pace.limit().min(self.inbox.len().div_ceil(self.width))
        };
        let tag = self.inbox.take_run(inputs, limit);
        self.inbox.trim();
        self.next += inputs.len() as u64;
        Some((self.next - inputs.len() as u64, tag))
    }

    fn retire(&mut self, store: &mut Store<O>) {
        if let Some(function) = self.function.take() {
            store.trash.add(function);
            store.trash.add_all(std::mem::take(&mut self.scratches).into());
        }
    }

    fn free_key(&mut self, key: u64) {
        match self.keys.get_mut(&key).and_then(VecDeque::pop_front) {
            Some(next) => self.ready.push_back(next),
            None => _ = self.keys.remove(&key),
        }
    }

    /// Moves a run's finished results to the store, and tells whether it had finished anything.
    fn collect(&mut self, first: u64, store: &mut Store<O>) -> bool {
        let Some(run) = self.runs.get_mut(&first) else { return false };
        let mut work = run.batch.lock();
        let finished = std::mem::take(&mut work.finished);
        run.open.start += finished as u64;
        self.released = run.open.start;
        store.count_processed(finished, run.tag);
        store
            .produce(|outbox| outbox.extend(work.results.drain(..), Tag::weighing(run.tag.weight)));
        drop(work);
        if run.since.is_none() {
            let spent = self.runs.remove(&first).map(|run| run.batch);
            self.batches.extend(spent.filter(|_| self.batches.len() < 64));
        }
        finished > 0
    }

    /// Collects the runs whose turn it is, and tells whether they had finished anything.
    fn collect_in_order(&mut self, store: &mut Store<O>) -> bool {
        let mut found = false;
        while let Some((&first, run)) = self.runs.first_key_value()
            && run.open.start == self.released
        {
            let through = run.since.is_none();
            found |= self.collect(first, store);
            if !through {
                break;
            }
        }
        found
    }

    /// Takes back the messages of a run that its lane has not begun.
    fn take_back(&mut self, first: u64) -> bool {
        let Some(run) = self.runs.get_mut(&first) else { return false };
        let inputs = &mut run.batch.lock().inputs;
        let end = run.open.end;
        // The first stays even if it is not begun, because its number names the run.
        while run.open.end > first + 1
            && let Some(message) = inputs.pop_back()
        {
            run.open.end -= 1;
            self.ready.push_front(Single { number: run.open.end, message, tag: run.tag });
        }
        run.open.end < end
    }
}

impl<I: Send + 'static, O: Send + 'static> Kind for Parallel<I, O> {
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
        store.scheduled || self.busy == self.width
    }

    fn has_work(&self, store: &Store<O>) -> bool {
        match self.has_input() {
            true => self.busy < self.width,
            false => self.busy == 0 && !store.is_open() && self.function.is_some(),
        }
    }

    fn work<'a>(core: &'a Arc<Core<Self>>, mut state: Locked<'a, Self>) -> Locked<'a, Self> {
        if state.kind.has_input() {
            return core.run_lane(state);
        }
        let State { kind, store } = &mut *state;
        kind.retire(store);
        state
    }

    fn flush(&mut self, store: &mut Store<O>) -> bool {
        self.pace.reset();
        let running: Vec<u64> = self
            .runs
            .iter()
            .filter(|(_, run)| run.since.is_some())
            .map(|(&first, _)| first)
            .collect();
        let mut found = self.order == Order::Input && self.collect_in_order(store);
        for first in running.into_iter().rev() {
            found |= self.take_back(first);
            found |= self.order != Order::Input && self.collect(first, store);
        }
        found
    }

    fn halt(&mut self, store: &mut Store<O>) {
        let doomed =
            self.failed_at.filter(|_| store.phase == Phase::Halted).map_or(0, |number| number + 1);
        store.drop_input(&mut self.inbox);
        let (spared, mut singles): (VecDeque<_>, VecDeque<_>) =
            self.ready.drain(..).partition(|single| single.number < doomed);
        self.ready = spared;
        singles.extend(self.keys.drain().flat_map(|(_, waiting)| waiting));
        store.count_dropped_input(
            singles.len(),
            singles.iter().map(|single| single.tag.weight as u128).sum(),
        );
        store.trash.add_all(singles);
        for run in self.runs.split_off(&doomed).into_values() {
            let count = run.open.end - run.open.start;
            store.count_dropped_input(count as usize, u128::from(count) * run.tag.weight as u128);
            run.batch.abandon(&mut store.trash);
        }
        if self.busy == 0 && !self.has_input() {
            self.retire(store);
        }
    }

    fn progress(&self, _: &Store<O>) -> Progress {
        if self.function.is_some() { Progress::Working } else { Progress::Retired }
    }

    fn has_processed(&self, number: u64, _: &Store<O>) -> bool {
        let mut singles = self.ready.iter().chain(self.keys.values().flatten());
        let run = self.runs.range(..=number).next_back();
        number < self.next
            && !run.is_some_and(|(_, run)| run.open.contains(&number))
            && !singles.any(|single| single.number == number)
    }

    fn busy_since(&self) -> Option<Duration> {
        // Runs begin nearly in order, and an async stage may have any number.
        self.runs.values().take(64).filter_map(|run| run.since).min()
    }
}
