#![doc = include_str!("../README.md")]

#[doc(inline)]
pub use {
    concrt_agents as agents, concrt_agents::blocks, concrt_agents::blocks::aal,
    concrt_agents::blocks::scheduler, concrt_agents::blocks::scheduler::resource,
    concrt_parallel as parallel, concrt_streams as streams,
};

#[cfg(feature = "sim")]
#[doc(inline)]
pub use scheduler::sim;
pub use scheduler::{BoxError, Error, ErrorKind, Result};

/// The names that most programs need. It never grows, since a new name could clash with yours.
pub mod prelude {
    pub use crate::agents::{Actor, Address, Agent, AgentBuilder, AgentContext};
    pub use crate::blocks::{
        Block, BlockBuilder, BoundedBuffer, Broadcast, Call, Choice, Join, JoinType, MultitypeJoin,
        OneOf, OverwriteBuffer, Pipeline, SingleAssignment, Source, Target, Timer, Transformer,
        UnboundedBuffer, receive_all, receive_any,
    };
    pub use crate::scheduler::{CurrentScheduler, Event, Policy, ScheduleGroup, Scheduler};
}
