//! The place at which each source of a job is held up or stopped.
//!
//! A source asks its gate between items. While the gate is shut the source is *parked*: it has
//! recorded its position, and gives nothing until it has asked again. No waker is called and no
//! event is set under a lock, since a simulation may switch threads there.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use concrt_blocks::scheduler::{Context, Event};

use crate::feeds::Feed;
use crate::shelf::lock;

/// What the gates of a job share.
#[derive(Default)]
pub(super) struct Gates {
    all: Mutex<Vec<Weak<Gate>>>,
    /// Set once there is something new to save.
    pub(super) progress: Event,
}

pub(super) struct Gate {
    gates: Arc<Gates>,
    state: Mutex<GateState>,
    /// Whether the source must ask before its next item. It is written under the lock.
    is_shut: AtomicBool,
}

#[derive(Default)]
struct GateState {
    /// How many merges and checkpoints hold the source up.
    holds: usize,
    is_stopping: bool,
    source: SourceState,
    /// See [`Feed::seal`].
    is_sealed: bool,
    /// Since when the source has had no item to give.
    quiet_since: Option<Instant>,
    source_waker: Option<Waker>,
    /// Waits for the source to park or end.
    checkpoint_waker: Option<Waker>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum SourceState {
    #[default]
    Running,
    Parked,
    Stopped,
    Ended,
}

impl Gate {
    pub(super) fn new(gates: &Arc<Gates>, is_sealed: bool) -> Arc<Self> {
        let state = Mutex::new(GateState { is_sealed, ..GateState::default() });
        let gate = Arc::new(Self { gates: gates.clone(), state, is_shut: AtomicBool::new(false) });
        lock(&gates.all).push(Arc::downgrade(&gate));
        gate
    }

    #[inline]
    pub(super) fn is_shut(&self) -> bool {
        self.is_shut.load(Relaxed)
    }

    /// Returns whether the source is to go on, or parks it. The source must have recorded its
    /// position. Whatever the answer, `waker` is woken when the gate next opens or shuts.
    pub(super) fn poll_pass(&self, waker: &Waker) -> Poll<bool> {
        let mut state = lock(&self.state);
        let replaced = state.source_waker.replace(waker.clone());
        let must_park = state.holds > 0 && !state.is_stopping;
        state.source = if must_park { SourceState::Parked } else { SourceState::Running };
        let checkpoint = state.checkpoint_waker.take_if(|_| must_park);
        let answer = if must_park { Poll::Pending } else { Poll::Ready(!state.is_stopping) };
        drop((state, replaced));
        wake(checkpoint);
        answer
    }

    /// Records whether the source is waiting for its next item.
    pub(super) fn set_quiet(&self, is_quiet: bool) {
        let since = is_quiet.then(Context::now);
        lock(&self.state).quiet_since = since;
    }

    /// Records that the source gives no more. It must have recorded its position. Unless it
    /// `is_whole`, it has been stopped, and the job's other sources then stop too.
    pub(super) fn end(&self, is_whole: bool) {
        let mut state = lock(&self.state);
        state.source = if is_whole { SourceState::Ended } else { SourceState::Stopped };
        let (checkpoint, own) = (state.checkpoint_waker.take(), state.source_waker.take());
        drop((state, own));
        wake(checkpoint);
        self.note_progress();
        if !is_whole {
            let all = lock(&self.gates.all).clone();
            for gate in all.iter().filter_map(Weak::upgrade) {
                gate.change(|state| state.is_stopping = true);
            }
        }
    }

    /// Is ready once the source is parked, or gives no more.
    pub(super) fn poll_still(&self, waker: &Waker) -> Poll<()> {
        let mut state = lock(&self.state);
        if state.source != SourceState::Running {
            return Poll::Ready(());
        }
        state.checkpoint_waker = Some(waker.clone());
        Poll::Pending
    }

    pub(super) fn is_stopped(&self) -> bool {
        lock(&self.state).source == SourceState::Stopped
    }

    pub(super) fn is_sealed(&self) -> bool {
        lock(&self.state).is_sealed
    }

    /// Applies `change`, and has the source ask again.
    fn change(&self, change: impl FnOnce(&mut GateState)) {
        let mut state = lock(&self.state);
        change(&mut state);
        self.is_shut.store(state.holds > 0 || state.is_stopping, Relaxed);
        let source = state.source_waker.clone();
        drop(state);
        wake(source);
    }
}

fn wake(waker: Option<Waker>) {
    if let Some(waker) = waker {
        waker.wake();
    }
}

impl Feed for Gate {
    fn has_ended(&self) -> bool {
        lock(&self.state).source == SourceState::Ended
    }

    fn is_idle(&self, quiet: Duration) -> bool {
        let now = Context::now();
        let state = lock(&self.state);
        let is_quiet = state.quiet_since.is_some_and(|since| now - since >= quiet);
        state.holds == 0 && (is_quiet || state.source == SourceState::Ended)
    }

    fn hold(&self, is_held: bool) {
        self.change(|state| state.holds = if is_held { state.holds + 1 } else { state.holds - 1 });
    }

    fn note_progress(&self) {
        self.gates.progress.set();
    }

    fn seal(&self) {
        lock(&self.state).is_sealed = true;
    }
}
