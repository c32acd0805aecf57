#![doc = include_str!("../README.md")]
#![cfg_attr(not(test), deny(clippy::disallowed_methods))]

// Each of these imports only from those before it.
mod budget;

mod chunk;

mod block;

mod stage;

mod hold;

mod ops;

mod observe;

mod api;

mod pipeline;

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
pub use self::block::{BlockStats, Inlet, Outlet, Overflow, discard, is_discarding};
pub use self::budget::Budget;
pub use self::hold::select::OneOf;
pub use self::hold::select::join::JoinType;
pub use self::observe::network::{Network, StallReport};
pub use self::observe::profile::{Profile, StageProfile};
pub use self::ops::{Batching, Behavior};
pub use self::pipeline::Pipeline;
pub use self::stage::Emitter;

/// What the crates above need and users do not. It can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::api::hooks::{
        Contents, WeakOutlet, dropping_state, network_around, note_abandoned, plain_buffer,
        routing_block, wait_until_done,
    };
    pub use crate::api::{Reader, Taker, begin_in_order, force, status_buffer, try_admit};
    pub use crate::block::{
        Addressee, Block, Condition, Delivery, Door, KeepOpen, Name, Neighbor, Participant, Phase,
        ReaderId, ReaderNews, Refusal, Refused, Remains, Router, Side, Tag, Targets, Tie, Tied,
        Watch, WeakInlet, dropping_after, nonzero, owner_failure, positive, shed_messages,
        user_code,
    };
    pub use crate::chunk::prefetch::{prefetch, prefetch_block};
    pub use crate::observe::Party;
    pub use crate::observe::network::{
        Asking, FOR_A_REPLY, StallAlarm, explain_world, stall_report,
    };
    pub use crate::observe::profile::report::Slice;
    pub use crate::pipeline::{finally, moving_after};
    pub use crate::stage::{NumberMap, Spread, trim_map_above};
}
