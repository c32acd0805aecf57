#![doc = include_str!("../README.md")]
#![cfg_attr(not(test), deny(clippy::disallowed_methods))]

mod activity;
mod backoff;
mod backports;
#[cfg_attr(not(feature = "sim"), expect(dead_code, reason = "`sim` reads what it collects"))]
mod census;
mod context;
mod current;
mod error;
mod event;
mod group;
mod os;
mod policy;
mod runtime;
mod scheduler;
#[cfg(feature = "sim")]
pub mod sim;
mod stats;
#[allow(missing_docs, missing_debug_implementations, reason = "exported only to the other layers")]
mod sync;
mod task;
mod time;
#[cfg_attr(not(feature = "tokio"), path = "tokio/off.rs")]
mod tokio;
mod trace;
mod wait;
mod waiters;
#[cfg_attr(not(feature = "sim"), expect(dead_code, unused_imports, reason = "`sim` makes worlds"))]
mod world;

pub use concrt_resource as resource;

pub use backoff::Backoff;
pub use context::Context;
pub use current::{AttachGuard, CurrentScheduler};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use event::Event;
pub use group::ScheduleGroup;
pub use policy::{Pinning, Policy, Protocol, ThreadPriority, Worker};
pub use scheduler::Scheduler;
pub use stats::SchedulerStats;
pub use task::Task;
pub use wait::{Wait, block_on};

/// What the higher layers of concrt need and users do not. It can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::activity::endings::{
        HeldEnding, go_on, hold_back, holding_back, holds_endings, may_hold_back, release_endings,
    };
    pub use crate::activity::{
        Activity, Awaited, OpenWaits, Question, Retry, WaitKind, flush_activity, on_behalf_of,
        with_activity,
    };
    pub use crate::backoff::{attempts_of, delay_after};
    pub use crate::error::{abort_on_panic, catch, error, in_context, of, panic_text};
    pub use crate::event::Listener;
    pub use crate::os::at_exit;
    pub use crate::runtime::{
        Dispatch, Hold, Place, Sleeper, Turn, has_processor, linger, long_running, share_next,
        waits_so_far, watch,
    };
    pub use crate::task::{Poller, poll_as_task};
    pub use crate::time::{Alarm, Stopwatch, Usage, busy_clock, busy_nanos, tick};
    pub use crate::tokio::{InTokio, TokioContext, as_one_wait};
    pub use crate::trace::{complain, trace};
    pub use crate::wait::{
        Interrupt, OnRecord, Operation, WaitObserver, WaitsLeft, block_regardless, may_block,
        outwait, set_consumer, take_turns, wait_for,
    };
    pub use crate::waiters::{Ticket, Waiter, Waiters, Wakeups};

    /// What a newer compiler's standard library has.
    pub mod backports {
        pub use crate::backports::*;
    }

    /// The primitives that loom replaces.
    pub mod sync {
        pub use crate::sync::*;
    }

    /// What a layer does for a simulation. Outside one it all does nothing.
    pub mod world {
        pub use crate::census::{
            Report, Resident, enrol, mark_seen, must_be_seen, note_wait, rank,
        };
        pub use crate::world::{
            PerWorld, Stamp, afresh, before_spawn, checkpoint, choose, is_inside, outside,
            thread_number,
        };
    }

    #[cfg(concrt_loom)]
    pub use loom;
    #[cfg(feature = "tracing")]
    pub use tracing;
}
