//! The timers, and the threads that fire them.
//!
//! A waker is user code, and may take any time. So the threads belong to no scheduler, and there are
//! as many as it takes. Each is in one of three roles:
//!
//! - the *keeper* sleeps until the earliest deadline;
//! - any number are *firing*: they call wakers, under no lock, until none is due;
//! - the *backup* is there when a timer is set while all others are firing. If that timer is then
//!   late, it begins to fire too.
//!
//! Whoever sets a timer or begins to fire one calls [`State::cover`], which sees to it that the
//! keeper or the backup will be awake for the earliest deadline.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use super::now;
use crate::error::{Result, catch};
use crate::sync::fork::PerProcess;
use crate::sync::threads::{self, Bell};
use crate::sync::{MODEL, Mutex, MutexGuard, local};

/// How late a timer may be before the backup steps in.
const GRACE: Duration = Duration::from_millis(2);
/// Threads that fire this many timers within the grace are busy, not held up, and need no help.
const BRISK: u64 = 32;
/// How long the backup stays without being needed.
const BACKUP_LIFETIME: Duration = Duration::from_secs(1);
const MOST_THREADS: usize = 256;

local! {
    static IS_TIMER_THREAD: Cell<bool> = Cell::new(false);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TimerId(NonZeroU64);

#[derive(Default)]
struct State {
    timers: BTreeMap<(Instant, TimerId), Waker>,
    ever_set: u64,
    ever_fired: u64,
    keeper: Option<Sleeper>,
    backup: Option<Sleeper>,
    firing: usize,
    /// A thread has been started, and has yet to take up a role.
    starting: bool,
    backup_was_needed: bool,
    holds: usize,
}

struct Sleeper {
    bell: Bell,
    until: Option<Instant>,
}

type Locked = MutexGuard<'static, State>;

fn lock() -> Locked {
    static STATE: PerProcess<Mutex<State>> = PerProcess::new();
    STATE.get_or_init(Mutex::default).lock()
}

/// Has `waker` woken at `deadline`, in place of the waker of `timer` if that is given.
pub(super) fn set(deadline: Instant, timer: Option<TimerId>, waker: Waker) -> Result<TimerId> {
    let mut state = lock();
    state.ensure_thread()?;
    let timer = timer.unwrap_or(TimerId(NonZeroU64::MIN.saturating_add(state.ever_set)));
    state.ever_set += 1;
    let replaced = state.timers.insert((deadline, timer), waker);
    cover_and_unlock(state);
    drop(replaced);
    Ok(timer)
}

pub(super) fn cancel(deadline: Instant, timer: TimerId) {
    let mut state = lock();
    let waker = state.timers.remove(&(deadline, timer));
    state.dismiss_if_unneeded();
    drop(state);
    drop(waker);
}

/// Runs `errand` on a timer thread. The monitor, which has a [`TimerHold`], leaves user code to this.
pub(crate) fn run_soon(errand: impl FnOnce() + Send + 'static) {
    struct Errand<F>(Mutex<Option<F>>);
    impl<F: FnOnce()> Wake for Errand<F> {
        fn wake(self: Arc<Self>) {
            let errand = self.0.lock().take();
            errand.into_iter().for_each(|errand| errand());
        }
    }
    if MODEL {
        return errand();
    }
    _ = set(now(), None, Arc::new(Errand(Mutex::new(Some(errand)))).into());
}

pub(crate) fn is_timer_thread() -> bool {
    IS_TIMER_THREAD.try_with(Cell::get).unwrap_or(false)
}

/// Keeps a timer thread alive, so that timers work even after workers have used up all threads.
pub(crate) struct TimerHold(());

impl TimerHold {
    pub(crate) fn new() -> Result<Self> {
        let mut state = lock();
        state.ensure_thread()?;
        state.holds += 1;
        Ok(Self(()))
    }
}

impl Drop for TimerHold {
    fn drop(&mut self) {
        let mut state = lock();
        state.holds -= 1;
        state.dismiss_if_unneeded();
    }
}

fn cover_and_unlock(mut state: Locked) {
    let bell = state.cover();
    drop(state);
    bell.inspect(Bell::ring);
}

impl State {
    fn earliest(&self) -> Option<Instant> {
        self.timers.keys().next().map(|&(deadline, _)| deadline)
    }

    /// The more are held up, the likelier the next is, so the backup watches for a shorter time.
    fn haste(&self) -> u32 {
        self.firing.clamp(1, 16) as u32
    }

    fn is_needed(&self) -> bool {
        !self.timers.is_empty() || self.holds > 0
    }

    fn dismiss_if_unneeded(&self) {
        self.keeper.as_ref().filter(|_| !self.is_needed()).inspect(|keeper| keeper.bell.ring());
    }

    fn ensure_thread(&mut self) -> Result<()> {
        let has_one = self.keeper.is_some() || self.firing > 0 || self.starting;
        if has_one { Ok(()) } else { self.start_thread() }
    }

    fn start_thread(&mut self) -> Result<()> {
        threads::start_service("concrt-timer", run)?;
        self.starting = true;
        Ok(())
    }

    /// Has a thread awake for the earliest deadline, and returns the bell to ring for that.
    fn cover(&mut self) -> Option<Bell> {
        let (deadline, grace) = (self.earliest()?, GRACE / self.haste());
        self.backup_was_needed |= self.keeper.is_none();
        let (sleeper, deadline) = match (&mut self.keeper, &mut self.backup) {
            (Some(keeper), _) => (keeper, deadline),
            (None, Some(backup)) => (backup, deadline.max(now()).checked_add(grace)?),
            (None, None) => {
                // If the system refuses, the timer waits for a thread that is firing.
                if !self.starting && self.firing < MOST_THREADS {
                    _ = self.start_thread();
                }
                return None;
            }
        };
        sleeper.until.is_none_or(|until| until > deadline).then(|| {
            sleeper.until = Some(deadline);
            sleeper.bell.clone()
        })
    }
}

/// Takes up `role`, and sleeps until `until` or the bell.
fn sleep_as(
    role: fn(&mut State) -> &mut Option<Sleeper>,
    mut state: Locked,
    until: Option<Instant>,
) -> Locked {
    let bell = Bell::for_this_thread();
    *role(&mut state) = Some(Sleeper { bell: bell.clone(), until });
    drop(state);
    bell.wait(until.map(|until| until.saturating_duration_since(now())));
    let mut state = lock();
    *role(&mut state) = None;
    state
}

fn run() {
    IS_TIMER_THREAD.with(|flag| flag.set(true));
    let mut state = lock();
    state.starting = false;
    // One that was started as a backup must wait its grace, or it would start the next at once.
    let mut may_keep = state.firing == 0;
    loop {
        if may_keep && state.keeper.is_none() {
            if !state.is_needed() {
                return;
            }
            let until = state.earliest();
            state = sleep_as(|state| &mut state.keeper, state, until);
        } else {
            let Some(relieved) = back_up(state) else { return };
            state = relieved;
        }
        state = fire(state);
        may_keep = true;
    }
}

fn fire(mut state: Locked) -> Locked {
    while let Some(timer) = state.timers.first_entry().filter(|timer| timer.key().0 <= now()) {
        let waker = timer.remove();
        state.firing += 1;
        cover_and_unlock(state);
        _ = catch(|| waker.wake());
        state = lock();
        state.firing -= 1;
        state.ever_fired += 1;
    }
    state
}

/// Returns when the threads that are firing are held up, or with `None` if this one is not needed.
fn back_up(mut state: Locked) -> Option<Locked> {
    let mut leaves = now() + BACKUP_LIFETIME;
    while state.backup.is_none() {
        let (began, fired, haste) = (now(), state.ever_fired, state.haste());
        let is_needed = state.keeper.is_none() && !state.timers.is_empty();
        if std::mem::take(&mut state.backup_was_needed) || is_needed {
            leaves = began + BACKUP_LIFETIME;
        } else if began >= leaves {
            break;
        }
        let due = state.earliest().map_or(leaves, |deadline| deadline.clamp(began, leaves));
        state = sleep_as(|state| &mut state.backup, state, Some(due + GRACE / haste));
        let late =
            state.earliest().map(|deadline| now().saturating_duration_since(deadline.max(began)));
        if late >= Some(GRACE / haste)
            && state.keeper.is_none()
            && state.ever_fired - fired < BRISK / u64::from(haste)
        {
            return Some(state);
        }
    }
    None
}
