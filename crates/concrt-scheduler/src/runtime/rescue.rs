//! What the monitor does for one scheduler at each tick.
//!
//! Workers save wake-ups by keeping a woken job, or a run's finished results, to themselves until
//! the running call returns. A processor that is in the same job at two ticks is *slow*, and the
//! monitor then hands on whatever it keeps.

use std::collections::VecDeque;
use std::sync::Arc;

use super::job::Job;
use super::{Core, os};
use crate::activity::Activity;
use crate::error::catch;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::atomic::{AtomicU32, AtomicU64};
use crate::sync::{Lock, Stealer};

/// The most workers of one scheduler that are replaced at a time.
const MOST_STAND_INS: usize = 512;
/// The `thread` of a processor that nobody holds.
const VACANT: u32 = u32::MAX;

/// The side of a processor that other threads see.
#[repr(align(128))]
pub(super) struct Seat {
    pub(super) stealer: Stealer<Job>,
    /// The jobs that run next here. No thief sees them, and only the monitor takes them away.
    pub(super) next: Lock<Next>,
    /// The block that is in a run here, and may have finished results.
    pub(super) watched: Lock<Option<Arc<dyn Activity>>>,
    /// Counts the jobs begun and resumed. Only the holder writes it.
    progress: AtomicU64,
    /// The value of `progress` at which the job is known to be slow.
    slow_at: AtomicU64,
    thread: AtomicU32,
}

#[derive(Default)]
pub(super) struct Next {
    /// The run-next slot.
    pub(super) woken: Option<Job>,
    pub(super) kept: VecDeque<Job>,
}

impl Next {
    #[inline]
    pub(super) fn pop(&mut self) -> Option<Job> {
        self.woken.take().or_else(|| self.kept.pop_front())
    }
}

impl Seat {
    pub(super) fn new(stealer: Stealer<Job>) -> Self {
        Self {
            stealer,
            next: Lock::default(),
            watched: Lock::new(None),
            progress: AtomicU64::new(0),
            slow_at: AtomicU64::new(u64::MAX),
            thread: AtomicU32::new(VACANT),
        }
    }

    #[inline]
    pub(super) fn progress(&self) -> u64 {
        self.progress.load(Relaxed)
    }

    #[inline]
    pub(super) fn advance(&self) {
        self.progress.store(self.progress() + 1, Relaxed);
    }

    /// Whether the running job would keep a woken one waiting.
    #[inline]
    pub(super) fn is_slow(&self) -> bool {
        self.slow_at.load(Relaxed) == self.progress()
    }

    pub(super) fn mark_slow(&self, progress: u64) {
        self.slow_at.store(progress, Relaxed);
    }

    pub(super) fn set_thread(&self, thread: Option<u32>) {
        self.thread.store(thread.unwrap_or(VACANT), Relaxed);
    }
}

/// What the monitor remembers of one scheduler.
pub(super) struct Patrol {
    pub(super) core: Arc<Core>,
    seats: Vec<Seen>,
    stand_ins: usize,
    demand: usize,
}

#[derive(Clone, Copy, Default)]
struct Seen {
    progress: u64,
    replaced: bool,
}

/// What a tick found, from the least to the most reason to tick again soon.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Finding {
    Idle,
    Busy,
    Helped,
}

impl Patrol {
    pub(super) fn new(core: Arc<Core>) -> Self {
        Self { core, seats: Vec::new(), stand_ins: 0, demand: 0 }
    }

    pub(super) fn tick(&mut self) -> Finding {
        let core = &self.core;
        let has_work = core.queues.has_work();
        let mut may_replace =
            has_work && !core.sleep.has_vacancy() && core.policy.replace_blocked();
        let (mut finding, mut stand_ins) = (Finding::Idle, 0);
        self.seats.resize(core.queues.seat_count(), Seen::default());
        for (seat, seen) in core.queues.seats().zip(&mut self.seats) {
            let (progress, thread) = (seat.progress(), seat.thread.load(Relaxed));
            if progress != seen.progress {
                finding = finding.max(Finding::Busy);
            }
            if progress != seen.progress || thread == VACANT {
                *seen = Seen { progress, replaced: false };
                continue;
            }
            seat.mark_slow(progress);
            let mut helped = rescue(core, seat);
            may_replace &= stand_ins < MOST_STAND_INS;
            if may_replace && !seen.replaced && os::is_asleep(thread) {
                (seen.replaced, helped) = (true, true);
            }
            stand_ins += usize::from(seen.replaced);
            finding = finding.max(if helped { Finding::Helped } else { Finding::Busy });
        }
        let stand_ins = stand_ins.min(MOST_STAND_INS);
        if std::mem::replace(&mut self.stand_ins, stand_ins) != stand_ins {
            core.change_layout(|layout, _| layout.stand_ins = stand_ins);
        } else if has_work {
            // A worker may have kept a job in its own queue without waking anyone.
            core.notify();
        }
        finding.max(self.report_demand(has_work))
    }

    /// Demand rises at once, and falls when two ticks agree.
    fn report_demand(&mut self, has_work: bool) -> Finding {
        let running = self.core.pool.lock().running();
        let computing = running.saturating_sub(self.stand_ins).div_ceil(self.core.per_core);
        let now = if has_work { usize::MAX } else { computing };
        let demand = now.max(std::mem::replace(&mut self.demand, now));
        let changed = self.core.report_demand(demand);
        if changed && has_work && !self.core.sleep.has_vacancy() {
            Finding::Helped
        } else if demand > 0 || running > 0 {
            Finding::Busy
        } else {
            Finding::Idle
        }
    }
}

/// Hands on what a slow processor keeps, and tells whether there may have been anything.
fn rescue(core: &Arc<Core>, seat: &Seat) -> bool {
    let watched = seat.watched.lock().clone();
    let flushed = watched.is_some_and(|activity| catch(move || activity.flush()).unwrap_or(false));
    let mut next = seat.next.lock();
    // Moved under the slot's lock, so its owner cannot find both the slot and the queues empty.
    let moved = std::iter::from_fn(|| next.pop()).map(|job| core.queues.push(job)).count() > 0;
    drop(next);
    if moved {
        core.notify();
    }
    flushed || moved
}
