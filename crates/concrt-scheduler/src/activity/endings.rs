//! The endings that this thread's user code has caused, and whose targets have not been told yet.
//!
//! A function that fails drops its values, such as a `Sender`, before it returns the error. So each
//! ending is held back until the function returns, waits or is seen to go on with other work.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

use super::with_activity;
use crate::error::of;
use crate::runtime::{Hold, Place};
use crate::sync::{Lock, local};
use crate::time::Alarm;
use crate::{Context, Error, ErrorKind};

/// Code that has not returned after so long counts as going on. It may be waiting for the target by
/// other means than concrt's.
const LONGEST_HOLD: Duration = Duration::from_millis(250);

local! {
    /// Whether `HELD` has any. It has no destructor, so it is cheap enough to read after each call.
    static IS_ANY_HELD: Cell<bool> = Cell::new(false);
    /// Oldest first, each with the alarm that releases it when it is overdue.
    static HELD: RefCell<VecDeque<(Arc<Held>, Alarm)>> = RefCell::new(VecDeque::new());
    /// How many calls to concrt a simulation has seen since the latest ending was held back.
    static CALLS: Cell<u32> = Cell::new(0);
    /// Whether this thread is inside [`holding_back`].
    static IS_HOLDING_BACK: Cell<bool> = Cell::new(false);
}

/// Ends something with the failure of its owner, or normally.
type Ending = Box<dyn FnOnce(Option<Error>) + Send>;

struct Held {
    /// `None` once it has been released.
    ending: Lock<Option<Ending>>,
    place: Place,
    _hold: Hold,
}

impl Held {
    fn release(&self, failure: Option<&Error>) {
        let ending = self.ending.lock().take();
        if let Some(ending) = ending {
            ending(failure.cloned());
        }
    }
}

impl Wake for Held {
    /// An ending may drop messages, which is not for the timer's thread to do.
    fn wake(self: Arc<Self>) {
        self.place.clone().call(move || self.release(None));
    }
}

/// Calls `ending` with the failure of the running user code, or with `None` once that code goes on. If
/// the code takes too long to do either, a task at `place` makes the call.
pub fn end_with_caller(place: &Place, ending: impl FnOnce(Option<Error>) + Send + 'static) {
    let is_holding_back = with_activity(|activity| activity.holds_back_endings()) == Some(true);
    if !is_holding_back && !IS_HOLDING_BACK.try_with(Cell::get).unwrap_or(false) {
        return ending(None);
    }
    let ending = Lock::new(Some(Box::new(ending) as Ending));
    let held = Arc::new(Held { ending, place: place.clone(), _hold: place.hold() });
    let mut alarm = Alarm::new(Some(Context::now() + LONGEST_HOLD));
    let is_set = alarm.poll(&held.clone().into()).is_pending();
    let Some(mut all) = is_set.then(|| HELD.try_with(RefCell::take).ok()).flatten() else {
        return held.release(None);
    };
    while all.front().is_some_and(|(oldest, _)| oldest.ending.lock().is_none()) {
        all.pop_front();
    }
    all.push_back((held, alarm));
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
        HELD.with(RefCell::take).into_iter().for_each(|(held, _)| held.release(failure));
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
