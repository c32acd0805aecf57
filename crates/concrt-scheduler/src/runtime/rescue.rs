//! What the monitor does for one scheduler at each tick.
//!
//! Workers save wake-ups by keeping a woken job, or a run's finished results, to themselves until
//! the running call returns. A processor that is in the same job at two ticks is *slow*, and the
//! monitor then hands on whatever it keeps. If its thread sleeps in the kernel while work waits, the
//! scheduler gets a *stand-in*: one more processor, for as long as that thread sleeps.

use std::sync::Arc;
use std::time::Duration;

use super::Core;
use super::seat::{Seat, Watched};
use crate::time::{busy_clock, run_soon};
use crate::waiters::Wakeups;
use crate::{os, trace, world};

/// The most workers of one scheduler that are replaced at a time.
const MOST_STAND_INS: usize = 512;
/// Where the kernel does not tell, a thread that has not run for this long counts as asleep. On Linux
/// one that only waits for a core gets it sooner.
const LONG_STILL: Duration = Duration::from_millis(50);
/// Windows can keep a thread waiting for several long time slices. So there the cores must also have
/// been idle meanwhile, or else the thread must be still for this long.
const LONG_STILL_IN_A_CROWD: Duration = Duration::from_secs(1);
/// How long work may wait for a thread before the user is told.
const LONG_UNSTAFFED: Duration = Duration::from_secs(2);

/// What the monitor remembers of one scheduler.
pub(super) struct Patrol {
    pub(super) core: Arc<Core>,
    /// How many workers were in a job and awake.
    pub(super) computing: usize,
    seats: Vec<Seen>,
    stand_ins: usize,
    demand: usize,
    /// The budget that the scheduler's claim is for.
    budget: usize,
    /// Since when, on the busy clock, there has been work and no thread to run it.
    unstaffed_since: Option<Duration>,
    has_complained: bool,
}

/// What the monitor remembers of one processor's current job.
#[derive(Clone, Copy, Default)]
struct Seen {
    progress: u64,
    replaced: bool,
    still: Option<Still>,
}

/// What was so when a thread's CPU time last changed.
#[derive(Clone, Copy)]
struct Still {
    cpu_time: Duration,
    /// On the busy clock.
    since: Duration,
    idle_time: Option<Duration>,
}

impl Still {
    fn from_now(cpu_time: Duration) -> Self {
        Self { cpu_time, since: busy_clock(), idle_time: os::idle_time() }
    }

    fn is_long(self) -> bool {
        let lasted = busy_clock() - self.since;
        let had_a_core = || os::idle_time() >= self.idle_time.map(|idle| idle + lasted / 2);
        lasted >= LONG_STILL_IN_A_CROWD || (lasted >= LONG_STILL && had_a_core())
    }
}

impl Seen {
    fn is_asleep(&mut self, thread: u32) -> bool {
        let used = os::cpu_time(thread);
        let still = self.still.filter(|still| Some(still.cpu_time) == used);
        self.still = still.or_else(|| used.map(Still::from_now));
        // That spares reading a file for each of hundreds of sleepers at every tick.
        (self.replaced && still.is_some())
            || os::is_asleep(thread).unwrap_or_else(|| still.is_some_and(Still::is_long))
    }
}

/// What a tick found, from the least to the most reason to tick again soon.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Finding {
    Idle,
    /// Nothing runs now, but something did since the last tick.
    Stirring,
    Busy,
    Helped,
}

impl Patrol {
    pub(super) fn new(core: Arc<Core>) -> Self {
        Self {
            budget: core.first_budget,
            core,
            computing: 0,
            seats: Vec::new(),
            stand_ins: 0,
            demand: 0,
            unstaffed_since: None,
            has_complained: false,
        }
    }

    pub(super) fn tick(&mut self) -> Finding {
        self.follow_budget();
        let core = &self.core;
        let has_work = core.queues.has_work();
        let may_replace = has_work && !core.sleep.has_vacancy() && core.policy.replace_blocked()
            // To the kernel all of a world's threads are asleep, but for this one.
            && !world::is_inside();
        let (mut finding, mut stand_ins) = (Finding::Idle, 0);
        for index in core.queues.seats.listed() {
            self.seats.resize(self.seats.len().max(index + 1), Seen::default());
            let (seat, seen) = (core.queues.seats.get(index), &mut self.seats[index]);
            let progress = seat.progress();
            if progress != seen.progress {
                finding = finding.max(Finding::Stirring);
            }
            let Some(thread) = seat.thread().filter(|_| progress == seen.progress) else {
                *seen = Seen { progress, ..Seen::default() };
                continue;
            };
            seat.mark_slow(progress);
            let mut helped = flush(&seat.watched) | share_next(core, seat);
            let replaced = (may_replace || seen.replaced)
                && stand_ins < MOST_STAND_INS
                && seen.is_asleep(thread);
            helped |= !std::mem::replace(&mut seen.replaced, replaced) && replaced;
            stand_ins += usize::from(replaced);
            finding = finding.max(if helped { Finding::Helped } else { Finding::Busy });
        }
        if std::mem::replace(&mut self.stand_ins, stand_ins) != stand_ins {
            core.change_layout(|layout, _| layout.stand_ins = stand_ins);
        } else if has_work {
            // A worker may have kept a job in its own queue without waking anyone.
            core.notify();
        }
        let running = core.pool.lock().running();
        self.computing = running.saturating_sub(stand_ins + core.sleep.searchers());
        self.note_unstaffed(has_work && running == 0);
        finding.max(self.watch_sleepers()).max(self.report_demand(has_work, running))
    }

    fn follow_budget(&mut self) {
        if std::mem::replace(&mut self.budget, self.core.manager.budget()) != self.budget {
            let core = self.core.clone();
            run_soon(move || core.follow_budget());
        }
    }

    fn watch_sleepers(&self) -> Finding {
        let mut sleepers = self.core.sleepers.lock();
        let (slow, is_empty) = (sleepers.tick(), sleepers.is_empty());
        drop(sleepers);
        match slow.iter().filter(|run| flush(run)).count() {
            0 if is_empty => Finding::Idle,
            0 => Finding::Busy,
            _ => Finding::Helped,
        }
    }

    /// Demand rises at once, and falls when two ticks agree.
    fn report_demand(&mut self, has_work: bool, running: usize) -> Finding {
        let computing = running.saturating_sub(self.stand_ins).div_ceil(self.core.per_core());
        let now = if has_work { usize::MAX } else { computing };
        let demand = now.max(std::mem::replace(&mut self.demand, now));
        let changed = self.core.report_demand(demand, run_soon);
        if changed && has_work && !self.core.sleep.has_vacancy() {
            Finding::Helped
        } else if running > 0 {
            Finding::Busy
        } else if demand > 0 {
            Finding::Stirring
        } else {
            Finding::Idle
        }
    }

    /// When every thread is in a wait that cannot be refused, there is no call to fail.
    fn note_unstaffed(&mut self, unstaffed: bool) {
        self.unstaffed_since = unstaffed.then(|| self.unstaffed_since.unwrap_or(busy_clock()));
        if self.unstaffed_since.is_some_and(|since| busy_clock() - since >= LONG_UNSTAFFED)
            && !std::mem::replace(&mut self.has_complained, true)
        {
            let message = self.core.unstaffed();
            run_soon(move || trace::complain(&message));
        }
    }
}

impl Core {
    /// What to say when its work waits for a thread.
    pub(super) fn unstaffed(&self) -> String {
        format!(
            "scheduler {:?} has tasks and no thread to run them: it can start no more, and each \
             is in `block_on`, `oversubscribe` or a scope; use async tasks, or raise max_threads",
            self.policy.name
        )
    }
}

/// Hands on the finished results of a slow run, and tells whether there were any.
fn flush(run: &Watched) -> bool {
    let Some(activity) = run.lock().clone() else { return false };
    let mut wakeups = Wakeups::default();
    let found = activity.flush(&mut wakeups);
    let watched = run.lock();
    if !found && watched.as_ref().is_some_and(|watched| Arc::ptr_eq(watched, &activity)) {
        // The run has another reference, so this frees nothing.
        drop(activity);
    } else {
        drop(watched);
        run_soon(move || drop((wakeups, activity)));
    }
    found
}

/// Shares the jobs that a slow processor was to run next, and tells whether there were any.
fn share_next(core: &Arc<Core>, seat: &Seat) -> bool {
    let mut next = seat.next.lock();
    // Moved under the slot's lock, so its owner cannot find both the slot and the queues empty.
    let moved = std::iter::from_fn(|| next.pop()).map(|job| core.queues.push(job)).count() > 0;
    drop(next);
    if moved {
        core.notify();
    }
    moved
}
