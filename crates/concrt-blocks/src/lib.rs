#![doc = include_str!("../README.md")]
#![cfg_attr(not(test), deny(clippy::disallowed_methods))]

// Each of these imports only from those before it.
mod backports;
mod std_lock;
mod budget;
mod chunk;
mod block;
mod stage;
mod hold;
mod ops;
mod observe;
mod api;
mod pipeline;

#[doc(hidden)]
pub mod internal;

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
pub use self::block::{BlockStats, Gauge, Inlet, Outlet, Overflow, discard, is_discarding};
pub use self::budget::Budget;
pub use self::hold::select::OneOf;
pub use self::hold::select::interleave::NextSide;
pub use self::hold::select::join::JoinType;
pub use self::observe::network::{Network, StallReport};
pub use self::observe::profile::{Profile, StageProfile};
pub use self::ops::{Batching, Behavior, LinePosition, LineTracker};
pub use self::pipeline::{Lines, Pipeline, Results, RunHook, StageOutline};
pub use self::stage::Emitter;
