//! The one thread that tells the time: it fires timers, and ticks while any worker is busy.
//!
//! It runs while there is a scheduler or a timer, and has no wake-ups while neither has anything to
//! do. Models have no monitor, and call the tick themselves.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::rescue::{Finding, Patrol};
use super::{Core, os};
use crate::error::error;
use crate::sync::MODEL;
use crate::wait::{Wakeups, forbid_blocking_for_good};
use crate::{ErrorKind, Result, ThreadPriority};

const SHORTEST_TICK: Duration = Duration::from_millis(1);
const LONGEST_TICK: Duration = Duration::from_millis(8);

static STATE: Mutex<State> = Mutex::new(State {
    timers: BTreeMap::new(),
    next_timer: NonZeroU64::MIN,
    schedulers: BTreeMap::new(),
    schedulers_changed: false,
    running: false,
});
static NEWS: Condvar = Condvar::new();
/// The monitor will tick again without being told.
static TICKING: AtomicBool = AtomicBool::new(false);
static BUSY_NANOS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TimerId(NonZeroU64);

struct State {
    timers: BTreeMap<(Instant, TimerId), Waker>,
    next_timer: NonZeroU64,
    schedulers: BTreeMap<u64, Arc<Core>>,
    schedulers_changed: bool,
    running: bool,
}

fn lock() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A clock that costs one load. It advances at each tick, so it can time a long call.
#[inline]
pub fn busy_clock() -> Duration {
    Duration::from_nanos(BUSY_NANOS.load(Relaxed))
}

fn start(state: &mut State) -> Result<()> {
    if !state.running {
        let thread = std::thread::Builder::new().name("concrt-monitor".into()).spawn(run);
        thread.map_err(|cause| error(ErrorKind::Os, Some(&"the monitor thread".into()), cause))?;
        state.running = true;
    }
    Ok(())
}

pub(super) fn register(core: &Arc<Core>) -> Result<()> {
    if !MODEL {
        let mut state = lock();
        start(&mut state)?;
        state.schedulers.insert(core.id, core.clone());
        state.schedulers_changed = true;
    }
    Ok(())
}

pub(super) fn unregister(core: &Core) {
    let mut state = lock();
    state.schedulers_changed |= state.schedulers.remove(&core.id).is_some();
    NEWS.notify_one();
}

/// Call it after a worker has been given a processor.
pub(super) fn rouse() {
    if !MODEL && !TICKING.load(SeqCst) && !TICKING.swap(true, SeqCst) {
        let _state = lock();
        NEWS.notify_one();
    }
}

/// Has `waker` woken at `deadline`, in place of the waker of `timer` if that is given.
pub(crate) fn set_timer(
    deadline: Instant,
    timer: Option<TimerId>,
    waker: Waker,
) -> Result<TimerId> {
    let mut state = lock();
    start(&mut state)?;
    let timer = timer.unwrap_or(TimerId(state.next_timer));
    state.next_timer = state.next_timer.saturating_add(1);
    let earliest = state.timers.keys().next().is_none_or(|(first, _)| deadline < *first);
    let replaced = state.timers.insert((deadline, timer), waker);
    drop(state);
    if earliest {
        NEWS.notify_one();
    }
    drop(replaced);
    Ok(timer)
}

pub(crate) fn cancel_timer(deadline: Instant, timer: TimerId) {
    let mut state = lock();
    let waker = state.timers.remove(&(deadline, timer));
    if state.timers.is_empty() && state.schedulers.is_empty() {
        NEWS.notify_one();
    }
    drop(state);
    drop(waker);
}

fn run() {
    forbid_blocking_for_good();
    os::unpin();
    _ = os::set_priority(ThreadPriority::Normal);
    let mut ticker = Ticker { patrols: BTreeMap::new(), last: None, period: SHORTEST_TICK };
    let mut state = lock();
    loop {
        let now = Instant::now();
        let next_timer = state.timers.keys().next().map(|&(deadline, _)| deadline);
        let next_tick = ticker.next(now);
        if next_timer.is_some_and(|deadline| deadline <= now) {
            let mut due = Wakeups::default();
            while let Some(timer) = state.timers.first_entry().filter(|timer| timer.key().0 <= now)
            {
                due.push(timer.remove());
            }
            drop(state);
            drop(due);
        } else if std::mem::take(&mut state.schedulers_changed) {
            let ended = ticker.follow(&state.schedulers);
            drop(state);
            // A policy holds user code, whose destructor may panic.
            _ = crate::error::catch(|| drop(ended));
        } else if next_timer.is_none() && state.schedulers.is_empty() {
            state.running = false;
            return;
        } else if next_tick.is_none_or(|tick| now < tick) {
            state = match next_timer.into_iter().chain(next_tick).min() {
                Some(next) => {
                    NEWS.wait_timeout(state, next - now).unwrap_or_else(PoisonError::into_inner).0
                }
                None => NEWS.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
            continue;
        } else {
            drop(state);
        }
        if next_tick.is_some_and(|tick| tick <= now) {
            ticker.tick(now);
        }
        state = lock();
    }
}

struct Ticker {
    patrols: BTreeMap<u64, Patrol>,
    /// When it last ticked, or was roused. `None` while everything is idle.
    last: Option<Instant>,
    period: Duration,
}

impl Ticker {
    fn next(&mut self, now: Instant) -> Option<Instant> {
        if self.last.is_none() && TICKING.load(SeqCst) {
            (self.last, self.period) = (Some(now), SHORTEST_TICK);
        }
        self.last.map(|last| last + self.period)
    }

    /// Patrols exactly `schedulers` from now on, and returns the other patrols.
    fn follow(&mut self, schedulers: &BTreeMap<u64, Arc<Core>>) -> BTreeMap<u64, Patrol> {
        let mut ended = std::mem::take(&mut self.patrols);
        for (&id, core) in schedulers {
            self.patrols.insert(id, ended.remove(&id).unwrap_or_else(|| Patrol::new(core.clone())));
        }
        ended
    }

    fn tick(&mut self, now: Instant) {
        let elapsed = now - self.last.replace(now).unwrap_or(now);
        BUSY_NANOS.fetch_add(elapsed.as_nanos() as u64, Relaxed);
        match self.patrol() {
            Finding::Helped => self.period = SHORTEST_TICK,
            Finding::Busy => self.period = LONGEST_TICK.min(self.period * 2),
            Finding::Idle => {
                // A worker that starts after this store rouses us. One that started before it is
                // seen by the second look, unless its scheduler is new to us.
                TICKING.store(false, SeqCst);
                if self.patrol() == Finding::Idle && !lock().schedulers_changed {
                    self.last = None;
                } else {
                    TICKING.store(true, SeqCst);
                }
            }
        }
    }

    fn patrol(&mut self) -> Finding {
        self.patrols.values_mut().map(Patrol::tick).max().unwrap_or(Finding::Idle)
    }
}
