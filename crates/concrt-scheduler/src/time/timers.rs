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
use crate::world::{self, PerWorld};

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
pub(super) struct TimerId(pub(super) NonZeroU64);

#[derive(Default)]
struct State {
    timers: BTreeMap<(Instant, TimerId), Waker>,
    ever_set: u64,
    ever_fired: u64,
    keeper: Option<Sleeper>,
    backup: Option<Sleeper>,
    firing: usize,
    /// How many of those wait. It is counted only in a simulation.
    waiting: usize,
    /// A thread has been started, and has yet to take up a role.
    starting: bool,
    backup_was_needed: bool,
    holds: usize,
}

struct Sleeper {
    bell: Bell,
    until: Option<Instant>,
}

type Timers = Mutex<State>;
type Locked<'a> = MutexGuard<'a, State>;

fn timers() -> PerWorld<Timers> {
    static TIMERS: PerProcess<Timers> = PerProcess::new();
    PerWorld::or(|| TIMERS.get_or_init(Mutex::default))
}

/// Has `waker` woken at `deadline`, in place of the waker of `timer` if that is given.
pub(super) fn set(deadline: Instant, timer: Option<TimerId>, waker: Waker) -> Result<TimerId> {
    let timers = timers();
    let mut state = timers.lock();
    state.ensure_thread()?;
    // The lower id wins a tie, which in a simulation is for the seed to decide.
    let rank = || world::choose(1 << 24).unwrap_or(0) << 40 | state.ever_set;
    let timer = timer.unwrap_or_else(|| TimerId(NonZeroU64::MIN.saturating_add(rank())));
    state.ever_set += 1;
    let replaced = state.timers.insert((deadline, timer), waker);
    cover_and_unlock(state);
    drop(replaced);
    Ok(timer)
}

/// Adds timers that were set elsewhere. A timer in the list, or one that is firing, must be keeping a thread alive.
pub(super) fn adopt(adopted: BTreeMap<(Instant, TimerId), Waker>) {
    let timers = timers();
    let mut state = timers.lock();
    state.timers.extend(adopted);
    cover_and_unlock(state);
}

pub(super) fn cancel(deadline: Instant, timer: TimerId) {
    let timers = timers();
    let mut state = timers.lock();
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

/// Runs a wait that cannot be refused, which may be that of a waker on a timer thread.
pub(crate) fn held_up(wait: impl FnOnce()) {
    if !(world::is_inside() && is_timer_thread()) {
        return wait();
    }
    let timers = timers();
    let mut state = timers.lock();
    state.waiting += 1;
    cover_and_unlock(state);
    wait();
    timers.lock().waiting -= 1;
}

/// Keeps a timer thread alive, so that timers work even after workers have used up all threads.
pub(crate) struct TimerHold(());

impl TimerHold {
    pub(crate) fn new() -> Result<Self> {
        let timers = timers();
        let mut state = timers.lock();
        state.ensure_thread()?;
        state.holds += 1;
        Ok(Self(()))
    }
}

impl Drop for TimerHold {
    fn drop(&mut self) {
        let timers = timers();
        let mut state = timers.lock();
        state.holds -= 1;
        state.dismiss_if_unneeded();
    }
}

fn cover_and_unlock(mut state: Locked<'_>) {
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
                // Virtual time stands still unless they wait, so nothing else can make a timer late.
                let may_be_late = !world::is_inside() || self.waiting == self.firing;
                // If the system refuses, the timer waits for a thread that is firing.
                if may_be_late && !self.starting && self.firing < MOST_THREADS {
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
fn sleep_as<'a>(
    role: fn(&mut State) -> &mut Option<Sleeper>,
    timers: &'a Timers,
    mut state: Locked<'a>,
    until: Option<Instant>,
) -> Locked<'a> {
    let bell = Bell::for_this_thread();
    *role(&mut state) = Some(Sleeper { bell: bell.clone(), until });
    drop(state);
    bell.wait(until.map(|until| until.saturating_duration_since(now())));
    let mut state = timers.lock();
    *role(&mut state) = None;
    state
}

fn run() {
    IS_TIMER_THREAD.with(|flag| flag.set(true));
    let timers = timers();
    let mut state = timers.lock();
    state.starting = false;
    // One that was started as a backup must wait its grace, or it would start the next at once.
    let mut may_keep = state.firing == 0;
    loop {
        if may_keep && state.keeper.is_none() {
            if !state.is_needed() {
                return;
            }
            let until = state.earliest();
            state = sleep_as(|state| &mut state.keeper, &timers, state, until);
        } else {
            let Some(relieved) = back_up(&timers, state) else { return };
            state = relieved;
        }
        state = fire(&timers, state);
        may_keep = true;
    }
}

fn fire<'a>(timers: &'a Timers, mut state: Locked<'a>) -> Locked<'a> {
    while let Some(timer) = state.timers.first_entry().filter(|timer| timer.key().0 <= now()) {
        let waker = timer.remove();
        state.firing += 1;
        cover_and_unlock(state);
        _ = catch(|| waker.wake());
        state = timers.lock();
        state.firing -= 1;
        state.ever_fired += 1;
    }
    state
}

/// Returns when the threads that are firing are held up, or with `None` if this one is not needed.
fn back_up<'a>(timers: &'a Timers, mut state: Locked<'a>) -> Option<Locked<'a>> {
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
        state = sleep_as(|state| &mut state.backup, timers, state, Some(due + GRACE / haste));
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
