//! Turns a future into a blocking call.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::activity::{flush_activity, with_activity};
use crate::error::error;
use crate::internal::local;
use crate::runtime::{self, Parker};
use crate::{Error, ErrorKind, Result};

local! {
    /// Taken while in use, so that a nested wait cannot consume an outer one's wake-up.
    static PARKER: Cell<Option<(Arc<Parker>, Waker)>> = Cell::new(None);
    /// Why the thread may not block, while `block_on` lets the future find out.
    static REFUSAL: RefCell<Option<Error>> = RefCell::new(None);
    /// What to tell code that would block where that is never allowed.
    static FORBIDDEN: Cell<Option<&'static &'static str>> = Cell::new(None);
    /// How many more waits the running async task may end without yielding.
    static BUDGET: Cell<Option<u8>> = Cell::new(None);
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
    let (parker, waker) = PARKER.try_with(Cell::take).ok().flatten().unwrap_or_else(|| {
        let parker = Parker::new(runtime::current_core());
        (parker.clone(), parker.into())
    });
    let budget = BUDGET.with(Cell::take);
    let mut future = pin!(future.into_future());
    let mut poll = || future.as_mut().poll(&mut Context::from_waker(&waker));
    let output = loop {
        if let Poll::Ready(output) = poll() {
            break output;
        }
        flush_activity();
        if let Err(reason) = may_block().and_then(|()| parker.wait()) {
            if let Poll::Ready(output) = refusing(reason, &mut poll) {
                break output;
            }
            // A foreign future has no way to fail, so it gets its wait after all.
            parker.wait_regardless();
        }
    };
    BUDGET.with(|left| left.set(budget));
    _ = PARKER.try_with(|cached| cached.set(Some((parker, waker))));
    output
}

/// Call it when the thread becomes a worker or stops being one: a parker knows which it is.
pub(crate) fn forget_parker() {
    PARKER.with(|cached| cached.set(None));
}

/// Checks that this is neither one of our async tasks nor the monitor.
///
/// # Errors
/// `InvalidState` if it is.
pub fn may_block() -> Result<()> {
    let advice = FORBIDDEN.try_with(Cell::get).ok().flatten();
    let Some(&advice) = advice else { return Ok(()) };
    let caller = with_activity(|activity| format!(" (in {:?})", activity.name()));
    Err(error(ErrorKind::InvalidState, None, advice.to_owned() + &caller.unwrap_or_default()))
}

/// Call it on the monitor's thread, where a wait would stop every timer, its own included.
pub(crate) fn forbid_blocking_for_good() {
    let advice = &"it would block the thread that fires timers; leave the wait to a task";
    FORBIDDEN.with(|forbidden| forbidden.set(Some(advice)));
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

/// The error with which a pending wait must end, if its thread may not block.
#[inline]
pub(super) fn refusal() -> Option<Error> {
    REFUSAL.try_with(|refusal| refusal.borrow().clone()).ok().flatten()
}

/// Polls an async task. `poll` must not unwind.
pub(crate) fn forbid_blocking<R>(poll: impl FnOnce() -> R) -> R {
    let advice = &"it would block inside an async task; await its `_async` form instead";
    let set = |inside: bool| {
        FORBIDDEN.with(|forbidden| forbidden.set(inside.then_some(advice)));
        BUDGET.with(|left| left.set(inside.then_some(128)));
    };
    set(true);
    let output = poll();
    set(false);
    output
}

/// Makes one of our async tasks yield now and then, even if its waits always end at once.
#[inline]
pub fn take_turns(waker: &Waker) -> Poll<()> {
    BUDGET.with(|left| {
        if left.get() == Some(0) {
            waker.wake_by_ref();
            return Poll::Pending;
        }
        left.set(left.get().map(|left| left - 1));
        Poll::Ready(())
    })
}
