//! The one thread that watches the workers: it ticks while any is busy.
//!
//! It runs while there is a scheduler, and has no wake-ups while all are idle. It runs no user code,
//! but leaves that to the timer threads. Models have no monitor, and call the tick themselves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::rescue::{Finding, Patrol};
use super::{Core, crowding};
use crate::error::Result;
use crate::policy::default_manager;
use crate::sync::fork::PerProcess;
use crate::sync::threads::{self, Bell};
use crate::sync::{MODEL, Mutex};
use crate::time::{self, TimerHold};
use crate::world::{self, PerWorld};

const SHORTEST_TICK: Duration = Duration::from_millis(1);
/// While a worker runs, the ticks end its time slices.
const BUSY_TICK: Duration = Duration::from_millis(4);
const LONGEST_TICK: Duration = Duration::from_millis(8);
/// How often the ticks read the CPU quota, which takes a few reads of files.
const QUOTA_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Monitor {
    state: Mutex<State>,
    /// It will tick again without being told.
    ticking: AtomicBool,
}

#[derive(Default)]
struct State {
    schedulers: BTreeMap<u64, Arc<Core>>,
    schedulers_changed: bool,
    /// `None` while there is no thread.
    bell: Option<Bell>,
}

fn monitor() -> PerWorld<Monitor> {
    static MONITOR: PerProcess<Monitor> = PerProcess::new();
    PerWorld::or(|| MONITOR.get_or_init(Monitor::default))
}

pub(super) fn register(core: &Arc<Core>) -> Result<()> {
    if MODEL {
        return Ok(());
    }
    let monitor = monitor();
    let mut state = monitor.state.lock();
    if state.bell.is_none() {
        let timers = TimerHold::new()?;
        let body = || threads::as_mask_model(|| run(timers));
        state.bell = Some(threads::start_service("concrt-monitor", body)?.bell());
    }
    state.schedulers.insert(core.id, core.clone());
    state.schedulers_changed = true;
    Ok(())
}

pub(super) fn unregister(core: &Core) {
    if !MODEL {
        let monitor = monitor();
        let mut state = monitor.state.lock();
        state.schedulers_changed |= state.schedulers.remove(&core.id).is_some();
        state.bell.as_ref().inspect(|bell| bell.ring());
    }
}

/// Call it after a worker has been given a processor, or none could be found for a job.
pub(super) fn rouse() {
    if !MODEL && !monitor().ticking.load(SeqCst) && !monitor().ticking.swap(true, SeqCst) {
        let bell = monitor().state.lock().bell.clone();
        bell.inspect(Bell::ring);
    }
}

fn run(_timers: TimerHold) {
    let (monitor, bell) = (monitor(), Bell::for_this_thread());
    let mut ticker =
        Ticker { patrols: BTreeMap::new(), last: None, period: SHORTEST_TICK, quota_read: None };
    loop {
        let mut state = monitor.state.lock();
        let changed = std::mem::take(&mut state.schedulers_changed);
        let ended = if changed { ticker.follow(&state.schedulers) } else { BTreeMap::new() };
        let is_over = state.schedulers.is_empty();
        state.bell.take_if(|_| is_over);
        drop(state);
        if !ended.is_empty() {
            // A policy holds user code.
            time::run_soon(move || drop(ended));
        }
        let now = time::monitor_time();
        match ticker.next(now) {
            _ if is_over => return time::pause_busy_clock(),
            Some(tick) if tick <= now => ticker.tick(now),
            tick => bell.await_tick(tick.map(|tick| tick - now)),
        }
    }
}

struct Ticker {
    patrols: BTreeMap<u64, Patrol>,
    /// When it last ticked, or was roused. `None` while everything is idle.
    last: Option<Instant>,
    period: Duration,
    quota_read: Option<Instant>,
}

impl Ticker {
    fn next(&mut self, now: Instant) -> Option<Instant> {
        if self.last.is_none() && monitor().ticking.load(SeqCst) {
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
        time::advance_busy_clock(elapsed, now);
        self.follow_quota(now);
        match self.patrol() {
            Finding::Helped => self.period = SHORTEST_TICK,
            Finding::Busy => self.period = BUSY_TICK.min(self.period * 2),
            Finding::Stirring => self.period = LONGEST_TICK.min(self.period * 2),
            Finding::Idle => {
                // A worker that starts after this store rouses us. One that started before it is
                // seen by the second look, unless its scheduler is new to us.
                monitor().ticking.store(false, SeqCst);
                if self.patrol() == Finding::Idle && !monitor().state.lock().schedulers_changed {
                    self.last = None;
                    time::pause_busy_clock();
                } else {
                    monitor().ticking.store(true, SeqCst);
                }
            }
        }
    }

    fn follow_quota(&mut self, now: Instant) {
        if self.quota_read.is_none_or(|read| now - read >= QUOTA_PERIOD) && !world::is_inside() {
            self.quota_read = Some(now);
            default_manager().follow_quota_quietly().into_iter().for_each(time::run_soon);
        }
    }

    fn patrol(&mut self) -> Finding {
        let finding = self.patrols.values_mut().map(Patrol::tick).max();
        crowding::note_computing(self.patrols.values().map(|patrol| patrol.computing).sum());
        finding.unwrap_or(Finding::Idle)
    }
}
