//! A thread hands its processor over for a wait, and gets one back after it.
//!
//! Queued work must have a thread to run it, so a wait that can fail does so rather than take the
//! last. If one that cannot fail has taken it, and work is queued, the latest that can is woken. It
//! tries to wait again, now as the last thread, and fails.

use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result, error};
use crate::runtime::Core;
use crate::runtime::job::{Job, Work};
use crate::runtime::parker::{Gift, Parker};
use crate::runtime::processor::Processor;
use crate::sync::atomic::Ordering::Relaxed;
use crate::trace::trace;

/// Why a thread hands its processor over, which decides what it does if it is the last to run tasks
/// and no other can be started.
#[derive(Clone, Copy)]
pub(in crate::runtime) enum Pause<'a> {
    /// A wait that then fails, and that may be woken early so that it does.
    Refusable(&'a Arc<Parker>),
    /// It then keeps the processor.
    Voluntary,
    /// It waits all the same.
    Unavoidable,
}

impl Core {
    /// Hands the running thread's processor over. `take` gives up the job that was to run next, and
    /// the processor.
    pub(in crate::runtime) fn begin_wait(
        self: &Arc<Self>,
        pause: Pause<'_>,
        take: impl FnOnce() -> (Option<Job>, Box<Processor>),
    ) -> Result<()> {
        let mut locked = self.lock_pool();
        if locked.pool.running + locked.pool.spares.len() == 1 {
            match (locked.has_thread(), pause) {
                (true, Pause::Unavoidable) => _ = locked.add_spare(),
                (false, Pause::Unavoidable) => {}
                (true, _) => locked.add_spare()?,
                (false, _) => {
                    drop(locked);
                    return Err(self.too_many_threads());
                }
            }
        }
        let (job, processor) = take();
        match job {
            Some(Job { work: Work::Resume(waiter), .. }) => {
                locked.pool.running -= 1;
                locked.resume(waiter, processor);
            }
            Some(job) => match locked.take_spare() {
                Some(spare) => {
                    locked.pool.running -= 1;
                    locked.give(spare, Gift::Run(processor, job));
                }
                None => {
                    processor.push_back(self, job);
                    locked.put_processor(processor);
                }
            },
            None => locked.put_processor(processor),
        }
        locked.pool.waiting += 1;
        if let Pause::Refusable(parker) = pause {
            let pool = &mut *locked.pool;
            pool.last_ticket += 1;
            parker.ticket.store(pool.last_ticket, Relaxed);
            pool.refusable.insert(pool.last_ticket, parker.clone());
        }
        locked.unlock();
        self.look_again();
        Ok(())
    }

    #[cold]
    fn too_many_threads(&self) -> Error {
        let (name, limit) = (&self.policy.name, self.policy.max_threads());
        trace!(warn, "thread limit reached", scheduler = name, max_threads = limit);
        let advice = format!(
            "blocking here would leave none of its {limit} to run tasks; \
             await the `_async` form in an async task, or raise max_threads"
        );
        error(ErrorKind::TooManyThreads, Some(name), advice)
    }

    /// Finds a processor for a thread whose wait has ended, now or when one comes free.
    pub(in crate::runtime) fn end_wait(self: &Arc<Self>, waiter: Arc<Parker>) {
        let mut locked = self.lock_pool();
        match locked.take_processor() {
            Some(processor) => locked.resume(waiter, processor),
            None => self.queues.resumed.push(waiter),
        }
        locked.unlock();
    }
}
