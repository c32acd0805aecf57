//! Finds out when an actor has been idle for long enough to stop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::timers::IdleCheck;
use super::{Cancel, State, Trigger, Triggers};
use crate::scheduler::Context;

/// An idle actor whose mailbox would not close tries again no sooner than this.
const SHORTEST_RETRY: Duration = Duration::from_millis(1);

pub(super) struct Idle {
    limit: Duration,
    since: Instant,
    /// The id of the timer.
    check: Option<u64>,
    /// That timer has no deadline, and comes due when nothing is owed any more.
    is_deferred: bool,
}

impl<M> State<M> {
    /// The id of the check, if it has waited for the work that was owed and that is now done.
    pub(super) fn take_deferred_idle_check(&mut self) -> Option<u64> {
        let idle = self.idle.as_mut().filter(|idle| idle.is_deferred && self.owed == 0)?;
        idle.is_deferred = false;
        idle.check
    }
}

impl<M: Send + 'static> Triggers<M> {
    /// Restarts the clock of `stop_when_idle`.
    pub(in crate::actor) fn note_activity(&self) {
        if let Some(idle) = &mut self.state.lock().idle {
            idle.since = Context::now();
        }
    }

    pub(in crate::actor) fn stop_when_idle(self: &Arc<Self>, limit: Duration) {
        let since = Context::now();
        let idle = Idle { limit, since, check: None, is_deferred: false };
        let earlier = self.state.lock().idle.replace(idle);
        if let Some(check) = earlier.and_then(|idle| idle.check) {
            self.cancel(check);
        }
        self.check_idle_at(since.checked_add(limit), false);
    }

    /// Sets the next check too, which is in vain only if the mailbox now closes.
    pub(super) fn is_idle(self: &Arc<Self>) -> bool {
        let state = self.state.lock();
        let Some(Idle { limit, since, .. }) = state.idle.as_ref().filter(|_| !state.has_mail_ended)
        else {
            return false;
        };
        let (limit, deadline, owes) = (*limit, since.checked_add(*limit), state.owed > 0);
        drop(state);
        let now = Context::now();
        let is_idle = !owes && deadline.is_some_and(|deadline| deadline <= now);
        let next = if is_idle { now.checked_add(limit.max(SHORTEST_RETRY)) } else { deadline };
        self.check_idle_at(next.filter(|_| !owes), owes);
        is_idle
    }

    fn check_idle_at(self: &Arc<Self>, deadline: Option<Instant>, is_deferred: bool) {
        let Trigger { id, .. } = self.add(IdleCheck::new(deadline));
        let mut state = self.state.lock();
        if let Some(idle) = &mut state.idle {
            (idle.check, idle.is_deferred) = (Some(id), is_deferred);
        }
        // Another thread may have canceled the last pipe meanwhile.
        let check = state.take_deferred_idle_check();
        drop(state);
        if let Some(check) = check {
            self.make_due(check);
        }
    }
}
