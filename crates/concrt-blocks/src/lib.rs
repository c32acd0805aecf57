#![doc = include_str!("../README.md")]
#![cfg_attr(not(test), deny(clippy::disallowed_methods))]

// Each of these imports only from those before it.
mod profile;

mod budget;

mod core;

mod exec;

mod kinds;

mod ops;

mod network;

mod api;

mod pipeline;

#[allow(missing_debug_implementations, reason = "exported only to the agents layer")]
mod actors;

#[cfg(all(test, concrt_loom))]
mod models;

pub use concrt_scheduler as scheduler;

pub use self::api::{
    Block, BlockBuilder, BoundedBuffer, Broadcast, Call, Choice, IntoIter, Join, Link, LinkOptions,
    MultitypeJoin, OverwriteBuffer, Parallel, Receiver, SendError, Sender, Sending, Serial,
    SingleAssignment, Source, Sources, Target, Timer, Transformer, UnboundedBuffer, aal, channel,
    receive_all, receive_all_async, receive_any, receive_any_async,
};
#[cfg(feature = "futures")]
pub use self::api::{ReceiverStream, SenderSink};
pub use self::budget::Budget;
pub use self::core::{BlockStats, Inlet, Outlet, Overflow, discard, is_discarding};
pub use self::exec::Emitter;
pub use self::kinds::select::OneOf;
pub use self::kinds::select::join::JoinType;
pub use self::network::{Network, StallReport};
pub use self::ops::{Batching, Behavior};
pub use self::pipeline::Pipeline;
pub use self::profile::{Profile, StageProfile};

/// What the crates above need and users do not. It can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::actors::*;
    pub use crate::api::{Taker, begin_in_order, force, status_buffer, try_admit};
    pub use crate::core::{
        Name, OnRecord, Party, Tie, Tied, dropping_after, nonzero, owner_failure, positive,
        shed_messages,
    };
    pub use crate::exec::{Cue, Handler, Handling, Host};
    pub use crate::kinds::registry::Member;
    pub use crate::network::{Asking, FOR_A_REPLY, StallAlarm, explain_world, stall_report};
    pub use crate::pipeline::{finally, moving_after};
}
