//! Makes an async task yield now and then, even if its waits always end at once.
//!
//! Our own tasks have the budget that is kept here. A task of tokio's has tokio's.

use std::cell::Cell;
use std::task::{Poll, Waker};

use crate::runtime::slice_is_over;
use crate::sync::local;
use crate::{tokio, world};

/// How many waits a task may end in one poll, if its processor's time slice lasts that long.
const WAITS: u8 = 128;
/// How often in a row waits with another waker than the task's are asked to yield. Then as many are
/// let through.
const MOST_IGNORED: u8 = 128;

local! {
    /// How many more waits the running task may end. `None` outside our async tasks.
    static LEFT: Cell<Option<u8>> = Cell::new(None);
    /// The address behind the running task's waker.
    static TASK: Cell<usize> = Cell::new(0);
    static IGNORED: Cell<u8> = Cell::new(0);
    static IS_LAST_TRY: Cell<bool> = Cell::new(false);
}

/// How many more waits a job may end, over all the polls that it makes.
#[derive(Debug)]
pub struct WaitsLeft(u8);

impl Default for WaitsLeft {
    fn default() -> Self {
        Self(WAITS)
    }
}

impl WaitsLeft {
    /// Counts a wait that ends between two polls, unless it is time to yield.
    #[inline]
    pub fn take_one(&mut self) -> bool {
        self.0 = self.0.saturating_sub(1);
        self.0 > 0 && !slice_is_over()
    }
}

/// Polls the async task that `waker` wakes. `poll` must not unwind.
#[inline]
pub(crate) fn with_budget<R>(waker: &Waker, waits: &mut WaitsLeft, poll: impl FnOnce() -> R) -> R {
    LEFT.with(|left| left.set(Some(waits.0)));
    TASK.with(|task| task.set(waker.data().addr()));
    IGNORED.with(|ignored| ignored.set(0));
    IS_LAST_TRY.with(|is| is.set(false));
    let output = poll();
    waits.0 = LEFT.with(Cell::take).unwrap_or(0);
    output
}

/// Puts back the budget that it was given.
struct Restore(Option<u8>);

impl Drop for Restore {
    fn drop(&mut self) {
        LEFT.with(|left| left.set(self.0));
    }
}

/// Runs a blocking call, from which there is no yielding.
pub(super) fn without_budget<R>(call: impl FnOnce() -> R) -> R {
    let _restore = Restore(LEFT.with(Cell::take));
    call()
}

/// Polls a future that is about to be given up. It gets a whole budget of ours, whatever the time and
/// even in a task of tokio's.
pub(super) fn last_try<R>(poll: impl FnOnce() -> R) -> R {
    let is_limited = LEFT.with(Cell::get).is_some() || !tokio::has_budget();
    let _restore = Restore(LEFT.with(|left| left.replace(is_limited.then_some(WAITS))));
    let outer = IS_LAST_TRY.with(|is| is.replace(true));
    let output = poll();
    IS_LAST_TRY.with(|is| is.set(outer));
    output
}

/// Polls a wait, unless it is time for the task that awaits it to yield.
#[inline]
pub fn take_turns<T>(waker: &Waker, poll: impl FnOnce() -> Poll<T>) -> Poll<T> {
    let is_spent = match LEFT.with(Cell::get) {
        // Each poll may end one wait, so that the task always gets somewhere.
        Some(left) => {
            left == 0 || (left < WAITS && slice_is_over() && !IS_LAST_TRY.with(Cell::get))
        }
        None => !tokio::has_budget() && !world::is_inside(),
    };
    if is_spent && ask_to_yield(waker) {
        return Poll::Pending;
    }
    let poll = poll();
    if poll.is_ready() {
        match LEFT.with(Cell::get) {
            Some(left) => LEFT.with(|cell| cell.set(Some(left.saturating_sub(1)))),
            None if wakes_nothing(waker) => {}
            None => tokio::count_wait(),
        }
    }
    poll
}

/// As that of `now_or_never`.
#[inline]
fn wakes_nothing(waker: &Waker) -> bool {
    waker.data().is_null()
}

/// Tells whether it is worth returning `Pending`.
///
/// A combinator that wraps the task's waker passes the request on. An executor nested in the task,
/// such as a foreign `block_on`, only polls again, and would do so for ever. That is also why tokio
/// is not left to wake its task, which it would do only once the task has returned.
#[cold]
fn ask_to_yield(waker: &Waker) -> bool {
    // Its owner would take the wait for one that is not ready.
    if wakes_nothing(waker) {
        return false;
    }
    if waker.data().addr() != TASK.with(Cell::get) {
        let ignored = IGNORED.with(|ignored| ignored.replace(ignored.get().wrapping_add(1)));
        if ignored >= MOST_IGNORED {
            return false;
        }
    }
    waker.wake_by_ref();
    true
}
