//! Says so when a blocking wait keeps a thread from tokio.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ::tokio::runtime::Handle;
use ::tokio::task;

use super::budget::is_in_poll;
use crate::time::now;
use crate::trace::complain;
use crate::world;

const TOO_LONG: Duration = Duration::from_secs(1);

/// The watch on one blocking wait.
#[derive(Default)]
pub(crate) enum HoldUp {
    #[default]
    Awake,
    Until(Instant),
    Over,
}

impl HoldUp {
    /// Call it before each sleep. It gives the time at which to wake up and call it again.
    pub(crate) fn before_sleep(&mut self) -> Option<Instant> {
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
