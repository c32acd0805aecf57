//! The stages of a profile that are not blocks: agents, readers and the consumers of pipelines.
//!
//! A block derives what it is doing from its own state at each commit. Code outside the engine has
//! no commits, so it reports its polls and waits to an [`ExternalStage`], which keeps a meter for
//! it.
//!
//! The lock of an external stage may be taken under a block's lock. No block is locked under it.

use std::any::Any;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Poll, Wake, Waker};
use std::thread::{self, ThreadId};

use concrt_scheduler::internal::activity::{Activity, WaitKind};
use concrt_scheduler::internal::clock::Stopwatch;
use concrt_scheduler::internal::jobs::Spawner;
use concrt_scheduler::internal::waits::{WaitObserver, set_consumer};

use super::profile::report::{self, TraceSlice};
use super::profile::{AdaptiveStats, Metered, Reading, TimeMeter};
use super::weak_list::push_purging;
use crate::block::{
    Block, Description, Meter, Neighbor, Occupancy, Participant, Role, RunId, Side,
};
use crate::std_lock::lock;

/// A stage of a profile that is not a block: an agent that has tied an endpoint, a reader that
/// does not share its block's row, or the consumer of a pipeline.
pub struct ExternalStage {
    name: Arc<str>,
    role: Role,
    spawner: Spawner,
    sent: AtomicU64,
    received: AtomicU64,
    state: Mutex<ExternalState>,
}

struct ExternalState {
    meter: TimeMeter,
    code: CodeState,
    /// Whether the stage's future has been woken since its latest poll began.
    is_woken: bool,
    /// How many waits for a message the code is in.
    receive_waits: u32,
    /// How many other recorded waits the code is in.
    other_waits: u32,
    measurement: Option<Measurement>,
    /// The blocks that the stage sends to or receives from.
    blocks: Vec<(Side, Weak<Block>)>,
    /// Consumers only: what an adaptive pipeline has done on the calling thread.
    adaptive: AdaptiveStats,
    /// Consumers only: what the code waits for in a send, a receive or an ask of its own.
    awaited: Option<Weak<dyn Activity>>,
    /// Consumers only: how many waits for an `Event` the code is in.
    event_waits: u32,
    /// Consumers only: the flushes that wait for the code to finish with its results.
    flushes: Vec<Waker>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum CodeState {
    /// The code is not async, so it keeps its thread even while it waits.
    Blocking,
    /// The code is a future that is being polled.
    Polling,
    /// The code is a future between two polls.
    Pending,
    Ended,
}

/// Measures one period in which a thread runs the stage's code without waiting.
struct Measurement {
    /// The thread that began the period. A measurement that ends on another thread is discarded.
    thread: ThreadId,
    /// Set if the period's CPU time is sampled.
    stopwatch: Option<Stopwatch>,
    /// Set if there is a timeline.
    slice: Option<TraceSlice>,
}

impl ExternalState {
    fn occupancy(&self) -> Occupancy {
        match self.code {
            CodeState::Ended => Occupancy::Starved,
            CodeState::Polling => Occupancy::Calling,
            CodeState::Pending if self.is_woken => Occupancy::Runnable,
            _ if self.other_waits > 0 => Occupancy::Blocked,
            _ if self.receive_waits > 0 => Occupancy::Starved,
            CodeState::Pending => Occupancy::Awaiting,
            CodeState::Blocking => Occupancy::Calling,
        }
    }

    fn wait_count(&mut self, kind: WaitKind) -> &mut u32 {
        if kind == WaitKind::Receive { &mut self.receive_waits } else { &mut self.other_waits }
    }

    /// Begins a measurement if a CPU sample is due or there is a timeline.
    fn begin_measurement(&mut self) {
        let stopwatch = if self.meter.take_sample() { Stopwatch::start() } else { None };
        let slice = TraceSlice::begin();
        self.measurement = if stopwatch.is_some() || slice.is_some() {
            Some(Measurement { thread: thread::current().id(), stopwatch, slice })
        } else {
            None
        };
    }
}

impl ExternalStage {
    /// Creates the stage of an agent. Call this from inside the agent's body.
    pub fn of_agent(name: Arc<str>, spawner: Spawner, is_async: bool) -> Arc<Self> {
        let code = if is_async { CodeState::Polling } else { CodeState::Blocking };
        Self::new(name, Role::Agent, spawner, code, None)
    }

    /// Creates the stage of a block's reader. Call this before the reader is first polled.
    pub fn of_reader(name: Arc<str>, spawner: Spawner) -> Arc<Self> {
        Self::new(name, Role::Reader, spawner, CodeState::Pending, None)
    }

    fn new(
        name: Arc<str>,
        role: Role,
        spawner: Spawner,
        code: CodeState,
        run: Option<RunId>,
    ) -> Arc<Self> {
        let meter = TimeMeter::new();
        let meter = if role == Role::Agent { meter.with_first_sample() } else { meter };
        let state = Mutex::new(ExternalState {
            meter,
            code,
            is_woken: false,
            receive_waits: 0,
            other_waits: 0,
            measurement: None,
            blocks: Vec::new(),
            adaptive: AdaptiveStats::default(),
            awaited: None,
            event_waits: 0,
            flushes: Vec::new(),
        });
        let stage = Arc::new(Self {
            name,
            role,
            spawner,
            sent: AtomicU64::new(0),
            received: AtomicU64::new(0),
            state,
        });
        report::stage_created(&stage, role, run);
        report::stage_began(stage.clone());
        // The first update gives the meter its initial state. A consumer begins by waiting for a
        // result.
        stage.update(|state| state.receive_waits = u32::from(role == Role::Consumer));
        stage
    }

    /// Returns the external stage behind a block's neighbor.
    pub(super) fn downcast(neighbor: Arc<dyn Participant>) -> Arc<Self> {
        (neighbor as Arc<dyn Any + Send + Sync>)
            .downcast()
            .expect("only external stages implement the trait")
    }

    fn lock(&self) -> MutexGuard<'_, ExternalState> {
        lock(&self.state)
    }

    /// Applies `change` unless the stage has ended, and passes the new state to the meter. Begins a
    /// measurement when the code starts to run, and ends it when the code stops.
    fn update(&self, change: impl FnOnce(&mut ExternalState)) {
        let mut state = self.lock();
        if state.code == CodeState::Ended {
            return;
        }
        change(&mut state);
        let was_calling = state.meter.is_calling();
        let occupancy = state.occupancy();
        state.meter.set(occupancy);
        if state.code == CodeState::Ended {
            state.meter.close();
        }
        if occupancy == Occupancy::Calling {
            if !was_calling {
                state.begin_measurement();
            }
        } else if let Some(measurement) = state.measurement.take()
            && measurement.thread == thread::current().id()
        {
            if let Some(usage) = measurement.stopwatch.and_then(Stopwatch::stop) {
                state.meter.add_sample(usage);
            }
            drop(state);
            if let Some(slice) = measurement.slice {
                slice.end(&self.name);
            }
        }
    }

    /// Records that the stage sends to `block` or receives from it, as `side` says.
    pub fn attach(self: &Arc<Self>, side: Side, block: &Arc<Block>) {
        push_purging(&mut self.lock().blocks, side, block);
        block.add_neighbor(Neighbor::Participant(self.clone()));
        match side {
            Side::Sender => report::stages_connected(self.clone(), block.clone()),
            Side::Receiver => report::stages_connected(block.clone(), self.clone()),
        }
    }

    /// Returns the attached blocks that have not been freed.
    pub(super) fn blocks(&self) -> Vec<(Side, Arc<Block>)> {
        let blocks = self.lock().blocks.clone();
        blocks.into_iter().filter_map(|(side, block)| Some((side, block.upgrade()?))).collect()
    }

    /// Records that the stage's code has begun to wait.
    pub fn begin_wait(&self, kind: WaitKind) {
        self.update(|state| *state.wait_count(kind) += 1);
    }

    /// Records the end of a wait, which may have begun before the stage was created.
    pub fn end_wait(&self, kind: WaitKind) {
        self.update(|state| {
            let count = state.wait_count(kind);
            *count = count.saturating_sub(1);
        });
    }

    /// Adds to the stage's message counts. This takes no lock, so a locked block may call it.
    #[inline]
    pub fn count_messages(&self, sent: usize, received: usize) {
        if sent > 0 {
            self.sent.fetch_add(sent as u64, Relaxed);
        }
        if received > 0 {
            self.received.fetch_add(received as u64, Relaxed);
        }
    }

    /// Records the start of a poll, and returns the waker to poll the stage's future with.
    ///
    /// The returned waker marks the stage as runnable and then wakes `task`. The stage itself does
    /// not keep `task`, so a task that nothing can wake is still dropped.
    pub fn begin_poll(self: &Arc<Self>, task: &Waker) -> Waker {
        self.update(|state| {
            state.code = CodeState::Polling;
            state.is_woken = false;
        });
        Arc::new(RecordingWaker { stage: self.clone(), task: task.clone() }).into()
    }

    /// Records the end of a poll.
    pub fn end_poll(&self) {
        self.update(|state| state.code = CodeState::Pending);
    }

    /// Records the end of the stage, and stops its meter.
    pub fn end(&self) {
        self.update(|state| state.code = CodeState::Ended);
        report::stage_ended(self);
    }

    /// Whether the stage is a consumer whose code is running, and not waiting in concrt.
    pub(super) fn is_running_consumer(&self) -> bool {
        let state = self.lock();
        self.role == Role::Consumer
            && state.occupancy() == Occupancy::Calling
            && state.awaited.is_none()
            && state.event_waits == 0
    }

    /// Is ready with `true` if the stage is no consumer, or has finished with so many `results` and
    /// waits for more. Is ready with `false` if it is a consumer that has ended.
    pub(super) fn poll_consumed(&self, results: u64, waker: &Waker) -> Poll<bool> {
        if self.role != Role::Consumer {
            return Poll::Ready(true);
        }
        let mut state = self.lock();
        if state.code == CodeState::Ended {
            return Poll::Ready(false);
        }
        // A consumer counts its results between two holds of the lock, while it is not receiving.
        if state.receive_waits > 0 && self.received.load(Relaxed) >= results {
            return Poll::Ready(true);
        }
        if !state.flushes.iter().any(|other| other.will_wake(waker)) {
            state.flushes.push(waker.clone());
        }
        Poll::Pending
    }

    /// Whether the stage is a consumer whose code waits for an `Event`.
    pub(super) fn awaits_an_event(&self) -> bool {
        self.lock().event_waits > 0
    }

    /// Returns the block or agent that a consumer's code waits for.
    pub(super) fn awaited(&self) -> Option<Arc<dyn Activity>> {
        let awaited = self.lock().awaited.clone();
        awaited?.upgrade()
    }
}

impl Participant for ExternalStage {
    fn has_ended(&self) -> bool {
        self.lock().code == CodeState::Ended
    }

    fn counts_by_blocks(&self) -> bool {
        self.role == Role::Agent
    }
}

impl WaitObserver for ExternalStage {
    fn note_own_wait(&self, kind: WaitKind, begins: bool, awaited: Option<Weak<dyn Activity>>) {
        let mut state = self.lock();
        match kind {
            WaitKind::Event if begins => state.event_waits += 1,
            WaitKind::Event => state.event_waits = state.event_waits.saturating_sub(1),
            _ => state.awaited = awaited,
        }
        drop(state);
        // Only a wait to send makes a consumer blocked. Its code's other waits count as busy time.
        match kind {
            WaitKind::Send if begins => self.begin_wait(kind),
            WaitKind::Send => self.end_wait(kind),
            _ => {}
        }
    }
}

impl Metered for ExternalStage {
    fn read(&self) -> Reading {
        let state = &mut *self.lock();
        let description = Description::of(self.role);
        let mut reading =
            Reading::new(self, &self.name, &self.spawner, description, Some(&mut state.meter));
        let receives = self.role == Role::Consumer
            || state.blocks.iter().any(|&(side, _)| side == Side::Receiver);
        let messages = if receives { &self.received } else { &self.sent };
        reading.adaptive = state.adaptive;
        reading.counts.processed = messages.load(Relaxed);
        reading.has_ended = state.code == CodeState::Ended;
        reading
    }
}

impl fmt::Debug for ExternalStage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ExternalStage").field(&self.name).finish()
    }
}

/// Records a wake-up in the stage, and then wakes the stage's task.
struct RecordingWaker {
    stage: Arc<ExternalStage>,
    task: Waker,
}

impl Wake for RecordingWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.stage.update(|state| state.is_woken = true);
        self.task.wake_by_ref();
    }
}

/// The stage for the code that takes a pipeline's results on this thread. Dropping the value ends
/// the stage.
///
/// A consumer is not an [`Activity`], since its waits and errors belong to whoever runs the
/// pipeline. Its waits are recorded through a thread-local [`WaitObserver`] instead.
pub(crate) struct ConsumerStage {
    stage: Arc<ExternalStage>,
    /// The thread's previous consumer, which is restored on drop. Runs can nest.
    outer: Option<Arc<dyn WaitObserver>>,
}

impl ConsumerStage {
    pub(crate) fn new(name: Arc<str>, spawner: Spawner, run: Option<RunId>) -> Self {
        let stage = ExternalStage::new(name, Role::Consumer, spawner, CodeState::Blocking, run);
        let outer = set_consumer(Some(stage.clone()));
        Self { stage, outer }
    }

    /// Records that the consumer receives from `block`.
    pub(crate) fn attach(&self, block: &Arc<Block>) {
        self.stage.attach(Side::Receiver, block);
    }

    /// Records what an adaptive run has done on the calling thread so far.
    pub(crate) fn set_adaptive_stats(&self, stats: AdaptiveStats) {
        self.stage.lock().adaptive = stats;
    }

    /// Records whether the consumer is waiting for results, or else running the user's code.
    pub(crate) fn set_receiving(&self, is_receiving: bool) {
        self.update(|state| {
            state.receive_waits = u32::from(is_receiving);
            state.other_waits = 0;
        });
    }

    /// Applies `change`, and has the flushes that wait for the consumer look at it again.
    fn update(&self, change: impl FnOnce(&mut ExternalState)) {
        let mut flushes = Vec::new();
        self.stage.update(|state| {
            change(state);
            flushes = std::mem::take(&mut state.flushes);
        });
        flushes.into_iter().for_each(Waker::wake);
    }

    /// Adds to the number of results that the consumer has received.
    pub(crate) fn count_received(&self, received: usize) {
        self.stage.count_messages(0, received);
    }
}

impl Drop for ConsumerStage {
    fn drop(&mut self) {
        set_consumer(self.outer.take());
        self.update(|state| state.code = CodeState::Ended);
        self.stage.end();
    }
}
