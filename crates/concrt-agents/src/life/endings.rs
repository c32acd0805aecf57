//! The `Sender`s that an agent's code has dropped, and whose targets have not been told yet.
//!
//! A body or a handler that fails drops its values before it returns the error. So each ending is held
//! back until the agent fails, or else until it ends, waits or is seen to go on with other work.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use super::Life;
use crate::scheduler::internal::sync::Lock;

use crate::scheduler::internal::{Alarm, Ending};
use crate::scheduler::{Context, Error};

/// Code that has not returned after so long counts as going on. It may be waiting for the target by
/// other means than concrt's.
const LONGEST_HOLD: Duration = Duration::from_millis(250);
/// The same for a simulation, where code that polls takes no time.
const MOST_CALLS: u32 = 64;

#[derive(Default)]
pub(super) struct Endings {
    /// Only the agent's own code uses it, to spare itself the lock.
    is_any_held: AtomicBool,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    held: VecDeque<Held>,
    /// Since the latest was added.
    calls: u32,
}

struct Held {
    ending: Ending,
    deadline: Instant,
    _alarm: Alarm,
}

struct Bell(Weak<Life>);

impl Wake for Bell {
    /// An ending may drop messages, which is not for the timer's thread to do.
    fn wake(self: Arc<Self>) {
        if let Some(life) = self.0.upgrade() {
            life.place.clone().call(move || life.lazy().endings.release_overdue());
        }
    }
}

impl Endings {
    pub(super) fn hold(&self, life: &Arc<Life>, ending: Ending) {
        let deadline = Context::now() + LONGEST_HOLD;
        let (mut alarm, bell) = (Alarm::new(Some(deadline)), Arc::new(Bell(Arc::downgrade(life))));
        if alarm.poll(&Waker::from(bell)).is_ready() {
            return ending(None);
        }
        let mut state = self.state.lock();
        state.held.push_back(Held { ending, deadline, _alarm: alarm });
        state.calls = 0;
        drop(state);
        self.is_any_held.store(true, Relaxed);
        // The alarm may have rung before the ending was in.
        self.release_overdue();
    }

    #[inline]
    pub(super) fn release(&self, failure: Option<&Error>) {
        if self.is_any_held.load(Relaxed) {
            self.is_any_held.store(false, Relaxed);
            self.release_while(|_| true, failure);
        }
    }

    pub(super) fn count_call(&self) {
        let has_made_many = || {
            let mut state = self.state.lock();
            state.calls += 1;
            state.calls >= MOST_CALLS
        };
        if self.is_any_held.load(Relaxed) && has_made_many() {
            self.release(None);
        }
    }

    fn release_overdue(&self) {
        let now = Context::now();
        self.release_while(|held| held.deadline <= now, None);
    }

    #[cold]
    fn release_while(&self, is_due: impl Fn(&Held) -> bool, failure: Option<&Error>) {
        let mut state = self.state.lock();
        let count = state.held.partition_point(is_due);
        let due = Vec::from_iter(state.held.drain(..count));
        drop(state);
        for Held { ending, .. } in due {
            ending(failure.cloned());
        }
    }
}
