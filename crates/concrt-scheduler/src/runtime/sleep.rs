//! When to wake a worker, and why no wake-up is lost.
//!
//! A worker with nothing to do *searches* for a while, and then *rests*: it returns its processor
//! to the pool. Whoever queues a job wakes a worker only if none is searching and there is a
//! vacancy, that is, a free processor and a thread to hold it.
//!
//! Each side writes, fences, then reads what the other wrote:
//!
//! - queueing a job writes a queue, then reads `searching` and `vacancy`;
//! - ending a search, or making a vacancy, writes those, then reads every queue.
//!
//! So at least one side sees the other. Either the job's owner wakes a worker, or whoever ended
//! its search or made the vacancy sees the job and does so in its place.

use crate::sync::CachePadded;
use crate::sync::atomic::Ordering::{Relaxed, SeqCst};
use crate::sync::atomic::{AtomicBool, AtomicUsize, fence};

#[derive(Default)]
pub(super) struct Sleep {
    searching: CachePadded<AtomicUsize>,
    /// Written only under the pool's lock.
    vacancy: CachePadded<AtomicBool>,
}

impl Sleep {
    /// Call it after queueing a job. If it says yes, the caller has begun a search on behalf of the
    /// worker that it must now wake.
    #[inline]
    #[must_use]
    pub(super) fn should_wake(&self) -> bool {
        fence(SeqCst);
        self.has_vacancy()
            && self.searching.load(Relaxed) == 0
            && self.searching.compare_exchange(0, 1, Relaxed, Relaxed).is_ok()
    }

    pub(super) fn begin_search(&self) {
        self.searching.fetch_add(1, Relaxed);
    }

    /// The caller must look at the queues afterwards, through [`Self::before_last_look`].
    pub(super) fn end_search(&self) {
        self.searching.fetch_sub(1, Relaxed);
    }

    /// Call it between ending a search or making a vacancy, and looking for missed jobs.
    pub(super) fn before_last_look(&self) {
        fence(SeqCst);
    }

    pub(super) fn searchers(&self) -> usize {
        self.searching.load(Relaxed)
    }

    #[inline]
    pub(super) fn has_vacancy(&self) -> bool {
        self.vacancy.load(Relaxed)
    }

    pub(super) fn set_vacancy(&self, vacancy: bool) {
        self.vacancy.store(vacancy, Relaxed);
    }
}
