//! Prints the stall report of a wait that hangs, so that no deadlock is silent.
//!
//! A timer periodically checks the blocks and agents that the wait depends on. They are *stalled*
//! if a block is full or some waits form a cycle, while no call is running and no timer is set. The
//! report is printed once, when they have been stalled for ten seconds and no message has moved.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Poll, Wake, Waker};
use std::time::{Duration, Instant};

use concrt_scheduler::Context;
use concrt_scheduler::internal::activity::{Activity, Awaited};
use concrt_scheduler::internal::clock::Alarm;
use concrt_scheduler::internal::diagnostics::warn_on_stderr;
use concrt_scheduler::internal::simulation;
use concrt_scheduler::internal::sync::IS_LOOM;

use super::cycles::WaitGraph;
use super::stall::StallReport;
use super::survey::{address, links};
use crate::block::{Accounts, Neighbor, as_block};
use crate::observe::external_stage::ExternalStage;
use crate::std_lock::lock;

/// How long a stall must last before it is reported.
const REPORT_AFTER: Duration = Duration::from_secs(10);
const CHECK_PERIOD: Duration = Duration::from_secs(2);

/// A watchdog for one wait. It checks for a stall from the first call of [`Self::watch`] until it
/// is dropped or has printed a report.
///
/// In a simulation the watchdog does nothing, since a simulation reports a deadlock at once.
#[derive(Default)]
pub struct StallAlarm(Option<Arc<StallDetector>>);

impl StallAlarm {
    /// Watches these blocks and agents, and all that they lead to, in place of any earlier ones.
    pub fn watch(&mut self, starts: impl IntoIterator<Item = Arc<dyn Activity>>) {
        if IS_LOOM || simulation::is_inside() {
            return;
        }
        let starts = starts.into_iter().map(|start| Arc::downgrade(&start)).collect();
        let is_new = self.0.is_none();
        let detector = self.0.get_or_insert_default();
        detector.lock().starts = starts;
        if is_new {
            detector.schedule_check(CHECK_PERIOD);
        }
    }

    /// Counts a stall only while somebody waits to receive from the first watched block. A pipeline
    /// in the background needs this, since its reader may leave it full for any length of time.
    pub(crate) fn only_while_received_from(self) -> Self {
        if let Some(detector) = &self.0 {
            detector.lock().needs_receiver = true;
        }
        self
    }
}

impl fmt::Debug for StallAlarm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("StallAlarm")
    }
}

/// The part of a [`StallAlarm`] that the timer thread uses. No block is inspected under its lock.
#[derive(Default)]
struct StallDetector(Mutex<DetectorState>);

#[derive(Default)]
struct DetectorState {
    /// The blocks and agents that each check starts from.
    starts: Vec<Weak<dyn Activity>>,
    /// See [`StallAlarm::only_while_received_from`].
    needs_receiver: bool,
    next_check: Alarm,
    /// The stall that the latest check has found, if any.
    stall: Option<Stall>,
}

struct Stall {
    /// When a check first found the stall.
    since: Instant,
    /// The blocks' message counts, which have not changed since then.
    counts: Vec<Accounts>,
}

impl StallDetector {
    fn lock(&self) -> MutexGuard<'_, DetectorState> {
        lock(&self.0)
    }

    /// Sets the timer for the next check. If no timer thread can be started, the checks stop.
    fn schedule_check(self: &Arc<Self>, delay: Duration) {
        let waker = Waker::from(Arc::new(CheckWaker(Arc::downgrade(self))));
        let mut state = self.lock();
        state.next_check = Alarm::new(Context::now().checked_add(delay));
        // If this thread was preempted for longer than the delay, the deadline has passed and no
        // timer was set. Try again with a new deadline.
        while let Poll::Ready(Ok(())) = state.next_check.poll(&waker) {
            state.next_check = Alarm::new(Context::now().checked_add(CHECK_PERIOD));
        }
    }

    /// Prints the report if a stall has lasted long enough, and otherwise schedules another check.
    fn check(self: &Arc<Self>) {
        let state = self.lock();
        let starts = state.starts.clone();
        let needs_receiver = state.needs_receiver;
        drop(state);

        let starts: Vec<_> = starts.iter().filter_map(Weak::upgrade).collect();
        let may_be_stalled = !needs_receiver || has_waiting_receiver(&starts);
        let counts = if may_be_stalled { counts_if_stalled(starts.clone()) } else { None };
        let now = Context::now();
        let lasted = self.lock().record_check(counts, now);
        if lasted >= REPORT_AFTER {
            let report = StallReport::complete(starts.into_iter());
            warn_on_stderr(&format!("nothing has moved for {REPORT_AFTER:?}, and {report}"));
        } else {
            self.schedule_check(CHECK_PERIOD.min(REPORT_AFTER - lasted));
        }
    }
}

impl DetectorState {
    /// Records the result of [`counts_if_stalled`]. Returns how long the stall has lasted with
    /// these `counts`, which is zero if there is no stall.
    fn record_check(&mut self, counts: Option<Vec<Accounts>>, now: Instant) -> Duration {
        if let Some(stall) = &self.stall
            && counts.as_ref() == Some(&stall.counts)
        {
            return now - stall.since;
        }
        self.stall = counts.map(|counts| Stall { since: now, counts });
        Duration::ZERO
    }
}

/// The timer's waker. Its reference is weak because the detector owns the timer, and the timer owns
/// the waker.
struct CheckWaker(Weak<StallDetector>);

impl Wake for CheckWaker {
    fn wake(self: Arc<Self>) {
        if let Some(detector) = self.0.upgrade() {
            detector.check();
        }
    }
}

/// Whether the first of `starts` is a block from which somebody waits to receive.
fn has_waiting_receiver(starts: &[Arc<dyn Activity>]) -> bool {
    let block = starts.first().and_then(|first| as_block(&**first));
    block.is_some_and(|block| block.inspect(0).has_receivers_waiting)
}

/// Visits everything that can be reached from `starts` by links and waits. Returns the message
/// counts of the blocks if they are stalled, as the top of this file defines that.
fn counts_if_stalled(starts: Vec<Arc<dyn Activity>>) -> Option<Vec<Accounts>> {
    let mut unvisited = starts;
    let mut seen = HashSet::new();
    let mut counts = Vec::new();
    let mut has_full_block = false;
    let mut wait_graph = WaitGraph::default();
    while let Some(activity) = unvisited.pop() {
        if !seen.insert(address(&activity)) {
            continue;
        }
        if activity.is_running() {
            return None;
        }
        if let Some(Awaited { verb, object, .. }) = activity.awaited() {
            wait_graph.add(address(&activity), activity.name(), verb, object.as_ptr().addr());
            unvisited.extend(object.upgrade());
        }
        unvisited.extend(activity.related(usize::MAX));

        let Some(block) = as_block(&*activity) else { continue };
        let state = block.inspect(usize::MAX);
        if state.is_calling || state.has_timer || state.ticks {
            return None;
        }
        has_full_block |= !state.senders.is_empty();
        counts.push(state.accounts);
        let senders_and_receiver = state.senders.iter().flatten().chain(&state.receiver);
        unvisited.extend(senders_and_receiver.filter_map(Weak::upgrade));
        unvisited.extend(links(&state.inputs).map(|link| link.source.clone() as _));
        unvisited.extend(links(&state.outputs).map(|link| link.target.clone() as _));
        for neighbor in block.neighbors() {
            match neighbor {
                Neighbor::Participant(stage) => {
                    let stage = ExternalStage::downcast(stage);
                    // Code that concrt cannot see may set the event.
                    if stage.is_running_consumer() || stage.awaits_an_event() {
                        return None;
                    }
                    unvisited.extend(stage.awaited());
                }
                target => unvisited.extend(target.into_block().map(|block| block as _)),
            }
        }
    }
    let is_stalled = has_full_block || !wait_graph.describe_cycles().is_empty();
    is_stalled.then_some(counts)
}
