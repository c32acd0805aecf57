//! What `concrt-agents` needs of the blocks, and users do not. Each module serves one purpose. All
//! of it can change in any release.

/// Taking a block's messages one at a time, as an actor reads its mailbox.
pub mod readers {
    pub use crate::api::hooks::{
        OutputSnapshot, WeakOutlet, buffer_with_capacity, wait_until_done,
    };
    pub use crate::api::{OutletPoller, ReaderPoller, force_send, send_or_defer, status_buffer};
    pub use crate::block::{
        Block, Condition, Delivery, Name, Phase, ReaderEvent, ReaderId, Watch, WeakInlet,
    };
    pub use crate::chunk::prefetch::{prefetch, prefetch_block};
}

/// Blocks with no queue, which put each message into a block that they pick, as a registry does.
pub mod routers {
    pub use crate::api::hooks::routing_block;
    pub use crate::block::{
        Forwarder, Recipient, Refusal, Refused, Router, RouterLeftovers, RouterTargets,
    };
}

/// Passing the outcome of user code on to the `Sender`s and `Receiver`s that the code owns.
pub mod endings {
    pub use crate::api::hooks::drop_reader_state;
    pub use crate::block::{
        KeepOpen, Side, Tie, Tied, drop_refused_messages, dropping_after, owner_failure,
    };
}

/// Appearing in profiles and stall reports.
pub mod reports {
    pub use crate::api::hooks::{network_around, record_abandoned_messages};
    pub use crate::block::Neighbor;
    pub use crate::observe::ExternalStage;
    pub use crate::observe::network::{
        AskStart, FOR_A_REPLY, StallAlarm, explain_timeout, explain_world,
    };
    pub use crate::observe::profile::report::TraceSlice;
}

/// Checks and collections that both layers use.
pub mod support {
    pub use crate::block::{nonzero, positive, user_code};
    pub use crate::stage::{NumberMap, trim_map_above};
}

/// For concrt's own tests.
pub mod testing {
    pub use crate::pipeline::move_to_workers_after;
}

/// The part of the scheduler's hidden interface that this layer passes on. Agents run user code and
/// wait just as blocks do, so they need the same primitives. The scheduler documents each module.
#[allow(missing_docs)]
pub mod runtime {
    pub mod activity {
        pub use concrt_scheduler::internal::activity::{
            Activity, Awaited, OpenWaits, PendingAsk, WaitKind, deferred_endings, on_behalf_of,
            with_activity,
        };
    }

    pub mod clock {
        pub use concrt_scheduler::internal::clock::{Alarm, Stopwatch};
    }

    pub mod diagnostics {
        #[cfg(feature = "tracing")]
        pub use concrt_scheduler::internal::diagnostics::tracing;
        pub use concrt_scheduler::internal::diagnostics::{trace, warn_on_stderr};
    }

    pub mod jobs {
        pub use concrt_scheduler::internal::jobs::{
            Dispatch, KeepAlive, Poller, Spawner, Turn, WaitsLeft, mark_long_running,
        };
    }

    pub mod panics {
        pub use concrt_scheduler::internal::panics::catch;
    }

    pub mod simulation {
        pub use concrt_scheduler::internal::simulation::{
            Report, Tracked, before_spawn, checkpoint, is_inside, mark_panic_seen, outside,
            record_panic, track,
        };
    }

    pub mod sync {
        pub use concrt_scheduler::internal::sync::{CachePadded, Guard, Lock, atomic, local};
        #[cfg(concrt_loom)]
        pub use concrt_scheduler::internal::sync::{loom, model};
    }

    pub mod tokio {
        pub use concrt_scheduler::internal::tokio::{InTokio, TokioContext};
    }

    pub mod waits {
        pub use concrt_scheduler::internal::waits::{
            Interrupt, Listener, OnRecord, Operation, Waiter, Waiters, Wakeups,
            block_uninterruptibly, poll_cooperatively, wait_for,
        };
    }
}
