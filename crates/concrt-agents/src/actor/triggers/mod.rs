//! What has an actor handle a message that is not in its mailbox.
//!
//! Each trigger has a waker of its own. When that is woken, the trigger joins the queue of those that are *due*,
//! with the position behind the mail of that moment, and asks the host for a recall there. Its message is made
//! only then, in the actor's own call. So there is nothing to take back when a trigger is canceled.

mod events;
mod timers;

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Weak};
use std::task::{Poll, Wake, Waker};
use std::time::{Duration, Instant};

use concrt_blocks::internal::Host;

pub(super) use self::events::{Notice, Pipe, Subscribed};
use self::timers::IdleCheck;
pub(super) use self::timers::{After, Every};
use super::reply::refuse_dropped;
use crate::scheduler::internal::backports::pop_front_if;
use crate::scheduler::internal::catch;
use crate::scheduler::internal::sync::Lock;
use crate::scheduler::{Context, Error, Result, Task};

/// An idle actor whose mailbox would not close tries again no sooner than this.
const SHORTEST_RETRY: Duration = Duration::from_millis(1);

/// A timer, future, subscription or watch of an actor. Dropping this handle does not cancel it.
/// See [`ActorContext`](crate::ActorContext) for an example.
pub struct Trigger {
    triggers: Weak<dyn Cancel>,
    id: u64,
}

trait Cancel: Send + Sync {
    fn cancel(&self, id: u64);
}

impl Trigger {
    /// Ends it. Nothing from it is handled after this, though it may have come due, unless another thread than the
    /// actor's calls this and the handling has begun.
    pub fn cancel(self) {
        self.triggers.upgrade().into_iter().for_each(|triggers| triggers.cancel(self.id));
    }
}

impl fmt::Debug for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trigger").finish_non_exhaustive()
    }
}

/// One kind of trigger.
pub(super) trait Kind<M>: Send + 'static {
    /// Ready if it is due. Otherwise `waker` is woken when it is.
    fn poll(&mut self, waker: &Waker) -> Poll<()>;

    /// Called once each time that it has come due.
    fn fire(&mut self) -> Result<(Fired<M>, Then)>;

    /// Whether it must also come after the messages that a mailbox is still working on.
    fn is_behind_all_mail(&self) -> bool {
        false
    }

    /// Ends it with its actor's state, and gives the task that has yet to drop its future.
    fn end(self: Box<Self>, _cause: &Error) -> Option<Task<()>> {
        None
    }
}

pub(super) enum Fired<M> {
    Nothing,
    Message(M),
    Tick(M),
    /// The actor has been idle for long enough to stop.
    Idle,
}

/// What becomes of a trigger that has fired.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Then {
    End,
    Wait,
    /// It has more that was there when it came due.
    KeepTurn,
}

pub(super) struct Triggers<M> {
    host: Arc<dyn Host>,
    state: Lock<State<M>>,
}

struct State<M> {
    /// By id. Ids are never used again, so a waker or a handle that outlives its trigger finds nothing.
    live: BTreeMap<u64, Entry<M>>,
    next_id: u64,
    /// Ids, each with the position in the mail that it waits for, in order of that.
    due: VecDeque<(u64, u64)>,
    /// The mail has ended, so no more come due.
    is_ending: bool,
    idle: Option<Idle>,
}

struct Entry<M> {
    /// `None` while it is polled or fires.
    armed: Option<Armed<M>>,
    is_due: bool,
    is_behind_all_mail: bool,
}

type Armed<M> = (Box<dyn Kind<M>>, Waker);

struct Idle {
    limit: Duration,
    since: Instant,
    /// The id of the timer.
    check: Option<u64>,
}

struct Bell<M> {
    triggers: Weak<Triggers<M>>,
    id: u64,
}

impl<M> Wake for Bell<M> {
    fn wake(self: Arc<Self>) {
        self.triggers.upgrade().into_iter().for_each(|triggers| triggers.make_due(self.id));
    }
}

impl<M> Cancel for Triggers<M> {
    fn cancel(&self, id: u64) {
        let _dropped_unlocked = self.state.lock().live.remove(&id);
    }
}

impl<M> Triggers<M> {
    fn make_due(&self, id: u64) {
        let is_behind_all = self.state.lock().live.get(&id).is_some_and(|it| it.is_behind_all_mail);
        let position = self.host.position(is_behind_all);
        let mut guard = self.state.lock();
        let state = &mut *guard;
        if let Some(entry) = state.live.get_mut(&id).filter(|it| !it.is_due && !state.is_ending) {
            entry.is_due = true;
            let later = state.due.iter().rev().take_while(|&&(_, it)| it > position).count();
            state.due.insert(state.due.len() - later, (id, position));
            drop(guard);
            self.host.recall(position);
        }
    }

    /// Restarts the clock of `stop_when_idle`.
    pub(super) fn note_activity(&self) {
        self.state.lock().idle.iter_mut().for_each(|idle| idle.since = Context::now());
    }

    /// Notes that the mail has ended, and tells whether any that were due by then are left.
    pub(super) fn has_last_ones(&self) -> bool {
        let mut state = self.state.lock();
        state.is_ending = true;
        !state.due.is_empty()
    }
}

impl<M: Send + 'static> Triggers<M> {
    pub(super) fn new(host: Arc<dyn Host>) -> Arc<Self> {
        let (live, next_id, due, is_ending, idle) = Default::default();
        Arc::new(Self { host, state: Lock::new(State { live, next_id, due, is_ending, idle }) })
    }

    pub(super) fn add(self: &Arc<Self>, kind: impl Kind<M>) -> Trigger {
        self.add_boxed(Box::new(kind))
    }

    fn add_boxed(self: &Arc<Self>, kind: Box<dyn Kind<M>>) -> Trigger {
        let is_behind_all_mail = kind.is_behind_all_mail();
        let mut state = self.state.lock();
        let id = state.next_id;
        state.next_id += 1;
        state.live.insert(id, Entry { armed: None, is_due: false, is_behind_all_mail });
        drop(state);
        let triggers = Arc::downgrade(self);
        self.arm(id, (kind, Arc::new(Bell { triggers: triggers.clone(), id }).into()));
        Trigger { triggers, id }
    }

    fn arm(&self, id: u64, (mut kind, waker): Armed<M>) {
        if kind.poll(&waker).is_ready() {
            self.make_due(id);
        }
        self.put_back(id, (kind, waker), None);
    }

    /// Drops it if it was canceled meanwhile. With a position it is the first that is due.
    fn put_back(&self, id: u64, armed: Armed<M>, position: Option<u64>) {
        let mut armed = Some(armed);
        let state = &mut *self.state.lock();
        if let Some(entry) = state.live.get_mut(&id) {
            entry.armed = armed.take();
            position.into_iter().for_each(|position| state.due.push_front((id, position)));
        }
    }

    /// Fires the first that is due, if the actor has had the mail before it, which is all before `position`.
    ///
    /// # Errors
    /// That of the trigger, such as a panic with no origin yet.
    pub(super) fn fire(self: &Arc<Self>, position: u64) -> Result<Fired<M>> {
        let fired = catch(|| self.fire_first(position)).and_then(|outcome| outcome);
        let next = self.state.lock().due.front().copied();
        next.into_iter().for_each(|(_, position)| self.host.recall(position));
        match fired? {
            Fired::Idle if !self.is_idle() => Ok(Fired::Nothing),
            fired => Ok(fired),
        }
    }

    fn fire_first(&self, reached: u64) -> Result<Fired<M>> {
        let mut state = self.state.lock();
        let (id, position, (mut kind, waker)) = loop {
            let Some((id, position)) = pop_front_if(&mut state.due, |(_, it)| *it <= reached)
            else {
                return Ok(Fired::Nothing);
            };
            if let Some(armed) = state.live.get_mut(&id).and_then(|entry| entry.armed.take()) {
                break (id, position, armed);
            }
        };
        drop(state);
        let (fired, then) = kind.fire()?;
        match then {
            Then::End => self.cancel(id),
            Then::KeepTurn => self.put_back(id, (kind, waker), Some(position)),
            Then::Wait => {
                self.state.lock().live.get_mut(&id).into_iter().for_each(|it| it.is_due = false);
                self.arm(id, (kind, waker));
            }
        }
        Ok(fired)
    }

    pub(super) fn stop_when_idle(self: &Arc<Self>, limit: Duration) {
        let since = Context::now();
        let earlier = self.state.lock().idle.replace(Idle { limit, since, check: None });
        earlier.and_then(|idle| idle.check).into_iter().for_each(|id| self.cancel(id));
        self.check_idle_at(since.checked_add(limit));
    }

    /// Sets the next check too, which is in vain only if the mailbox now closes.
    fn is_idle(self: &Arc<Self>) -> bool {
        let Some(Idle { limit, since, .. }) = self.state.lock().idle else { return false };
        let (now, deadline) = (Context::now(), since.checked_add(limit));
        let is_idle = deadline.is_some_and(|deadline| deadline <= now);
        self.check_idle_at(if is_idle {
            now.checked_add(limit.max(SHORTEST_RETRY))
        } else {
            deadline
        });
        is_idle
    }

    fn check_idle_at(self: &Arc<Self>, deadline: Option<Instant>) {
        let Trigger { id, .. } = self.add(IdleCheck::new(deadline));
        self.state.lock().idle.iter_mut().for_each(|idle| idle.check = Some(id));
    }

    /// Ends them all, and returns once their futures have been dropped. A `Reply` in them gives `cause`.
    pub(super) async fn clear(&self, cause: &Error) {
        let live = {
            let state = &mut *self.state.lock();
            (state.due, state.is_ending, state.idle) = Default::default();
            std::mem::take(&mut state.live)
        };
        let kinds = live.into_values().filter_map(|entry| entry.armed);
        let tasks: Vec<_> = kinds.filter_map(|(kind, _)| catch(|| kind.end(cause)).ok()?).collect();
        refuse_dropped(Some(cause));
        for mut task in tasks {
            _ = task.join_async().await;
        }
    }
}
