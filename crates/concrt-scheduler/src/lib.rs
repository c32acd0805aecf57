#![doc = include_str!("../README.md")]

#[expect(missing_docs, clippy::missing_errors_doc, reason = "exported only to the other layers")]
mod activity;
mod context;
mod current;
mod error;
mod event;
mod group;
mod policy;
mod runtime;
mod scheduler;
mod stats;
#[allow(missing_docs, missing_debug_implementations, reason = "exported only to the other layers")]
mod sync;
mod task;
mod trace;
mod wait;

pub use concrt_resource as resource;

pub use context::Context;
pub use current::{AttachGuard, CurrentScheduler};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use event::Event;
pub use group::ScheduleGroup;
pub use policy::{Pinning, Policy, Protocol, ThreadPriority};
pub use runtime::Worker;
pub use scheduler::Scheduler;
pub use stats::SchedulerStats;
pub use task::Task;
pub use wait::{Wait, block_on};

/// What the higher layers of concrt need and users do not. It can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::activity::{
        Activity, Awaited, OnRecord, check_stop, current_activity, flush_activity, on_behalf_of,
        with_activity,
    };
    pub use crate::error::{abort_on_panic, catch, catch_async, error, failure, in_context, of};
    pub use crate::event::outwait;
    pub use crate::runtime::{Dispatch, Hold, Place, Turn, busy_clock, long_running, watch};
    pub use crate::trace::Span;
    pub use crate::wait::{
        Alarm, Interrupt, Operation, Waiter, Waiters, Wakeups, may_block, take_turns, wait_for,
    };
    pub use crate::{__local as local, __trace as trace};

    /// The primitives that loom replaces.
    pub mod sync {
        pub use crate::sync::*;
    }

    #[cfg(concrt_loom)]
    pub use loom;
    #[cfg(feature = "tracing")]
    pub use tracing;
}
