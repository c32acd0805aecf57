//! The endings that this thread's user code has caused, and whose targets have not been told yet.
//!
//! A function that fails drops its values, such as a `Sender`, before it returns the error. So each
//! ending is held back until the function returns, waits or is seen to go on with other work.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use super::with_activity;
use crate::error::{Error, ErrorKind, of};
use crate::sync::local;

local! {
    /// Whether `HELD` has any. It has no destructor, so it is cheap enough to read after each call.
    static IS_ANY_HELD: Cell<bool> = Cell::new(false);
    /// Oldest first.
    static HELD: RefCell<VecDeque<Box<dyn HeldEnding>>> = RefCell::new(VecDeque::new());
    /// How many calls to concrt a simulation has seen since the latest ending was held back.
    static CALLS: Cell<u32> = Cell::new(0);
    /// Whether this thread is inside [`holding_back`].
    static IS_HOLDING_BACK: Cell<bool> = Cell::new(false);
}

/// An ending that waits for the outcome of the code that has caused it.
pub trait HeldEnding {
    /// Lets it take effect, with that code's `failure` or normally, unless it has already.
    fn release(&self, failure: Option<&Error>);

    /// Whether it has taken effect, which it may do by itself when it is overdue.
    fn is_released(&self) -> bool;
}

/// Whether this thread is running user code whose outcome will be known to [`release_endings`].
pub fn may_hold_back() -> bool {
    with_activity(|activity| activity.holds_back_endings()) == Some(true)
        || IS_HOLDING_BACK.try_with(Cell::get).unwrap_or(false)
}

/// Keeps `ending` until the running user code returns or goes on. Ask [`may_hold_back`] first.
pub fn hold_back(ending: Box<dyn HeldEnding>) {
    let Ok(mut all) = HELD.try_with(RefCell::take) else { return ending.release(None) };
    while all.front().is_some_and(|oldest| oldest.is_released()) {
        all.pop_front();
    }
    all.push_back(ending);
    HELD.with(|held| held.replace(all));
    IS_ANY_HELD.with(|is_any| is_any.set(true));
    CALLS.with(|calls| calls.set(0));
}

/// Holds back the endings of `code`, which calls user code as no activity, and releases them itself.
pub fn holding_back<R>(code: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_HOLDING_BACK.with(|is_holding_back| is_holding_back.set(self.0));
            release_endings(
                std::thread::panicking().then(|| of(ErrorKind::Panicked, None)).as_ref(),
            );
        }
    }
    let _restore = Restore(IS_HOLDING_BACK.with(|is_holding_back| is_holding_back.replace(true)));
    code()
}

/// Whether this thread holds any back.
#[inline]
pub fn holds_endings() -> bool {
    IS_ANY_HELD.try_with(Cell::get).unwrap_or(false)
}

/// Releases what this thread holds back, with the `failure` of its user code or normally.
#[inline]
pub fn release_endings(failure: Option<&Error>) {
    if holds_endings() {
        release_all(failure);
    }
}

/// Notes that this thread's user code has returned no error, or goes on with other work.
#[inline]
pub fn go_on() {
    release_endings(None);
}

/// An ending may drop a message with another `Sender` in it.
#[cold]
#[inline(never)]
fn release_all(failure: Option<&Error>) {
    while IS_ANY_HELD.with(Cell::take) {
        HELD.with(RefCell::take).into_iter().for_each(|ending| ending.release(failure));
    }
}

/// Notes a call to concrt in a simulation. There code that polls takes no time, so it counts as going on
/// after a number of calls.
#[cfg(feature = "sim")]
pub(crate) fn count_call() {
    const MOST_CALLS: u32 = 64;
    if CALLS.with(|calls| calls.replace(calls.get().saturating_add(1))) >= MOST_CALLS {
        go_on();
    }
}
