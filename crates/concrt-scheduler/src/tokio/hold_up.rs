//! Says so when a blocking wait keeps a thread from tokio.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ::tokio::runtime::Handle;
use ::tokio::task;

use super::budget::is_in_poll;
use crate::sync::local;
use crate::time::now;
use crate::trace::complain;
use crate::world;

const TOO_LONG: Duration = Duration::from_secs(1);

local! {
    /// The watch on a call that consists of many waits.
    static OF_CALL: Cell<Option<HoldUp>> = Cell::new(None);
}

/// Counts the blocking waits of `call` as one, since the thread does not return to tokio between them.
pub fn as_one_wait<R>(call: impl FnOnce() -> R) -> R {
    struct Restore(Option<HoldUp>);
    impl Drop for Restore {
        fn drop(&mut self) {
            _ = OF_CALL.try_with(|watch| watch.set(self.0));
        }
    }
    let _restore = Restore(OF_CALL.try_with(|it| it.replace(Some(HoldUp::Awake))).ok().flatten());
    call()
}

/// The watch on one blocking wait.
#[derive(Clone, Copy, Default)]
pub(crate) enum HoldUp {
    #[default]
    Awake,
    Until(Instant),
    Over,
}

impl HoldUp {
    /// Call it before each sleep. It gives the time at which to wake up and call it again.
    pub(crate) fn before_sleep(&mut self) -> Option<Instant> {
        let Some(mut of_call) = OF_CALL.try_with(Cell::get).ok().flatten() else {
            return self.advance();
        };
        let deadline = of_call.advance();
        OF_CALL.with(|watch| watch.set(Some(of_call)));
        deadline
    }

    fn advance(&mut self) -> Option<Instant> {
        match *self {
            Self::Awake if Handle::try_current().is_ok() && !world::is_inside() => {
                *self = Self::Until(now() + TOO_LONG);
            }
            Self::Until(deadline) if now() < deadline => {}
            Self::Until(_) if is_in_poll() => {
                warn();
                *self = Self::Over;
            }
            _ => *self = Self::Over,
        }
        if let Self::Until(deadline) = *self { Some(deadline) } else { None }
    }
}

/// A wait in an async `main` is often harmless, so it must not use up the warning for one in a task.
#[cold]
fn warn() {
    static OF_TASK: AtomicBool = AtomicBool::new(false);
    static OF_MAIN: AtomicBool = AtomicBool::new(false);
    let (is_said, what) = match task::try_id() {
        Some(id) => (&OF_TASK, format!("task {id}")),
        None => (&OF_MAIN, "an async `main` or a `block_on`".into()),
    };
    if is_said.swap(true, Relaxed) {
        return;
    }
    let site = match Backtrace::capture() {
        trace if trace.status() == BacktraceStatus::Captured => format!("It is here:\n{trace}"),
        _ => "RUST_BACKTRACE=1 shows where it is.".into(),
    };
    complain(&format!(
        "a blocking wait has held up the tokio thread {:?} for a second, in {what}. It hangs if what it \
         waits for needs that thread. Await its `_async` form, or move it into `spawn_blocking`. {site}",
        std::thread::current().name().unwrap_or("unnamed"),
    ));
}
