//! The one hook through which the profile, the timeline and the metrics learn what a block does.

pub(super) mod description;
pub(super) mod gauge;
pub(super) mod metering;
pub(super) mod occupancy;

use std::any::Any;
use std::sync::Arc;
use std::time::Instant;

use concrt_scheduler::internal::clock::Usage;

use self::description::Role;
use self::occupancy::{LaneCounts, Occupancy};
use super::Block;

/// Is told what happens to blocks. Only [`Observer::meter`] is called under a block's lock.
pub(crate) trait Observer: Sync {
    /// Which of the frequent events the observer wants of a block that is built now.
    fn interests(&self) -> Interests;

    /// Makes the meter of a block that has had its first message.
    fn meter(&self) -> Box<dyn Meter>;

    fn on_event(&self, block: &Block, event: BlockEvent<'_>);
}

#[derive(Clone, Copy)]
pub(crate) struct Interests {
    /// [`BlockEvent::Began`].
    pub(crate) beginning: bool,
    /// [`BlockEvent::Ended`].
    pub(crate) end: bool,
    /// [`BlockEvent::Depths`] and [`BlockEvent::Turn`].
    pub(crate) timeline: bool,
}

/// Something that has happened to a block.
pub(crate) enum BlockEvent<'a> {
    /// The block has been built for this role, as a stage of this run if there is one.
    Built(Role, Option<RunId>),
    /// A reader has taken over the block's row in the profile.
    ReaderAdded,
    /// Messages are about to go from the block to this one.
    Feeds(&'a Arc<Block>),
    /// The block has had its first message.
    Began,
    /// One of the block's queues has doubled or halved.
    Depths,
    /// This thread has finished a turn of the block, which began at this time.
    Turn(Instant),
    /// The block has nothing left to do. No wait for it has returned yet.
    Ended,
}

/// Tells one run of a pipeline from all others.
#[derive(Clone, Copy)]
pub(crate) struct RunId(pub(crate) u64);

/// Adds up how long a block's lanes are in each state. It is called under the block's lock.
pub(crate) trait Meter: Any + Send {
    /// Records what a block with one lane is doing from now on. Returns whether the next step is to
    /// have its CPU time measured.
    fn set(&mut self, occupancy: Occupancy) -> bool;

    /// Like [`Meter::set`], for one of many blocks that may each have only a trickle of messages.
    fn set_sparsely(&mut self, occupancy: Occupancy) -> bool;

    /// Like [`Meter::set`], for a block that counts its lanes.
    fn set_lanes(&mut self, lanes: &LaneCounts) -> bool;

    /// Records that a call begins or ends a wait to send.
    fn count_send(&mut self, begins: bool);

    /// Spends the credit for one measurement, and returns whether there is enough for another.
    fn begin_sample(&mut self) -> bool;

    fn add_sample(&mut self, usage: Usage);

    /// The meter counts no more time after this.
    fn close(&mut self);
}

impl Block {
    pub(super) fn notify_observer(&self, event: BlockEvent<'_>) {
        self.observer.on_event(self, event);
    }
}
