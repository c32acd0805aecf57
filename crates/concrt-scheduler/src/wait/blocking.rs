//! Turns a future into a blocking call.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::budget::without_budget;
use crate::activity::{flush_activity, with_activity};
use crate::census::{Waiting, note_wait};
use crate::error::{Error, ErrorKind, Result, error};
use crate::runtime::Parker;
use crate::sync::local;
use crate::time::{held_up, is_timer_thread};
use crate::tokio::{HoldUp, unconstrained};
use crate::world;

local! {
    /// Why the thread may not block, while `block_on` lets the future find out.
    static REFUSAL: RefCell<Option<Error>> = RefCell::new(None);
    static IN_ASYNC_TASK: Cell<bool> = Cell::new(false);
}

/// Runs a future to its end on this thread, which runs nothing else meanwhile.
///
/// A worker hands its virtual processor to another thread while it waits. Inside one of our async
/// tasks, and at the thread limit, a concrt wait within `future` fails instead of blocking.
///
/// ```
/// let task = concrt_scheduler::CurrentScheduler::get().spawn(|| 6);
/// let product = concrt_scheduler::block_on(async move {
///     let mut task = task;
///     task.join_async().await.map(|six| six * 7)
/// });
/// assert_eq!(product?, 42);
/// # Ok::<(), concrt_scheduler::Error>(())
/// ```
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    let mut future = pin!(future.into_future());
    block(true, |waker| future.as_mut().poll(&mut Context::from_waker(waker)))
}

/// Waits until `poll` is ready, whatever happens. Not even the end of a simulated world makes it unwind.
/// A simulation says that it waits `what`.
pub fn block_regardless(what: &str, mut poll: impl FnMut(&Waker) -> Poll<()>) {
    block(false, |waker| {
        note_wait(|| Some(what.into()));
        poll(waker)
    });
}

/// When its simulated world has ended, a wait that does not fail by itself unwinds if it `may_unwind`.
#[inline]
fn block<T>(may_unwind: bool, mut poll: impl FnMut(&Waker) -> Poll<T>) -> T {
    let wait = |parker: &Arc<Parker>, waker: &Waker| {
        let waiting = Waiting::enrol(waker);
        // The sleeps stay inside tokio's budget, by which `hold_up` knows whose thread this is.
        let mut poll = || {
            unconstrained(|| match &waiting {
                Some(waiting) => waiting.observe(true, || poll(waker)),
                None => poll(waker),
            })
        };
        let mut hold_up = HoldUp::default();
        loop {
            if may_unwind {
                world::checkpoint();
            }
            let is_last_poll = may_unwind && world::has_ended();
            if let Poll::Ready(output) = poll() {
                return output;
            } else if is_last_poll && !parker.is_woken() {
                world::unwind();
            }
            flush_activity();
            if let Err(reason) = may_block().and_then(|()| parker.wait(|| hold_up.before_sleep())) {
                if let Poll::Ready(output) = refusing(reason, &mut poll) {
                    return output;
                }
                // A foreign future has no way to fail, so it gets its wait after all.
                held_up(|| parker.wait_regardless());
            }
        }
    };
    without_budget(|| Parker::with_own(wait))
}

/// Checks that this is neither one of our async tasks nor a thread that fires timers.
///
/// # Errors
/// `InvalidState` if it is.
pub fn may_block() -> Result<()> {
    let advice = if IN_ASYNC_TASK.try_with(Cell::get).unwrap_or(false) {
        "it would block inside an async task; await its `_async` form instead"
    } else if is_timer_thread() {
        "it would block the thread that fires timers; leave the wait to a task"
    } else {
        return Ok(());
    };
    let caller = with_activity(|activity| format!(" (in {:?})", activity.name()));
    Err(error(ErrorKind::InvalidState, None, advice.to_owned() + &caller.unwrap_or_default()))
}

fn refusing<R>(reason: Error, poll: impl FnOnce() -> R) -> R {
    struct Restore(Option<Error>);
    impl Drop for Restore {
        fn drop(&mut self) {
            _ = REFUSAL.try_with(|refusal| refusal.replace(self.0.take()));
        }
    }
    let _restore =
        Restore(REFUSAL.try_with(|refusal| refusal.replace(Some(reason))).ok().flatten());
    poll()
}

/// The error with which a pending wait must end, if its thread may not block or its world has ended.
#[inline]
pub(super) fn refusal() -> Option<Error> {
    if world::has_ended() || world::has_crossed() {
        return Some(world::canceled());
    }
    REFUSAL.try_with(|refusal| refusal.borrow().clone()).ok().flatten()
}

/// Polls an async task. `poll` must not unwind.
#[inline]
pub(crate) fn forbid_blocking<R>(poll: impl FnOnce() -> R) -> R {
    IN_ASYNC_TASK.with(|inside| inside.set(true));
    let output = poll();
    IN_ASYNC_TASK.with(|inside| inside.set(false));
    output
}
