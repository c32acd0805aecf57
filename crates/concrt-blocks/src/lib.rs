#![doc = include_str!("../README.md")]
#![cfg_attr(not(test), deny(clippy::disallowed_methods))]

pub mod aal;
mod behavior;
mod block;
mod builder;
mod endpoint;
mod engine;
mod error;
#[cfg(feature = "futures")]
mod futures;
mod handles;
mod kinds;
mod link;
#[cfg(all(test, concrt_loom))]
mod models;
mod network;
mod pipeline;
mod receiving;
mod sending;
mod source;
mod sources;
mod target;

pub use concrt_scheduler as scheduler;

pub use behavior::Behavior;
pub use block::{Block, BlockStats};
pub use builder::{BlockBuilder, Parallel, Serial};
pub use endpoint::{IntoIter, Receiver, Sender, channel};
pub use engine::serial::Emitter;
pub use error::SendError;
#[cfg(feature = "futures")]
pub use futures::{ReceiverStream, SenderSink};
pub use handles::{
    BoundedBuffer, Broadcast, Call, Choice, Join, MultitypeJoin, OverwriteBuffer, SingleAssignment,
    Timer, Transformer, UnboundedBuffer,
};
pub use kinds::join::JoinType;
pub use link::{Link, LinkOptions, Overflow};
pub use network::{Network, StallReport};
pub use pipeline::Pipeline;
pub use sending::Sending;
pub use source::{Outlet, Source};
pub use sources::{OneOf, Sources, receive_all, receive_all_async, receive_any, receive_any_async};
pub use target::{Inlet, Target};

/// What the agents layer needs and users do not. It can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::endpoint::Tied;
    pub use crate::engine::Name;
    pub use crate::kinds::latest::status_buffer;
    pub use crate::network::{OnRecord, stall_report};
    pub use crate::receiving::{Taker, set_reader, subscribe};
    pub use crate::target::WeakInlet;
}
