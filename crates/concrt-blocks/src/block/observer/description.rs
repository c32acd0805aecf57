//! What a block tells the profile of itself.

use std::sync::Arc;

use super::Meter;
use crate::block::{Block, BlockState};

/// What kind of stage a row of the profile is, as far as that changes its row or the advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Serial,
    Parallel,
    /// A pipeline's source, whose one message is the order to produce all its items.
    Source,
    /// A throttle, which counts as busy while messages wait for its tokens.
    Throttle,
    /// A block that the user did not ask for, and that has no row.
    Relay,
    /// A block that runs no code but filters and clones.
    Holding,
    /// The buffer for a timer's ticks.
    Timer,
    Consumer,
    Agent,
    /// Code that takes messages from a block and handles them one by one.
    Reader,
}

/// What a stage has decided for itself.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Choices {
    /// Set if the stage chooses its own width.
    pub(crate) width: Option<Chosen>,
    /// Set if the stage chooses its own capacity.
    pub(crate) capacity: Option<usize>,
    /// The chosen capacity is more than the stage began with.
    pub(crate) has_grown: bool,
    /// The stage has found that its calls sleep, and so holds no processors for them.
    pub(crate) has_found_sleep: bool,
    /// The user has said that the stage's calls sleep.
    pub(crate) is_blocking: bool,
    /// The stage has taken jobs from a shared queue one at a time, since a later stage might want
    /// no more.
    pub(crate) is_stepwise: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Chosen {
    pub(crate) width: usize,
    /// The calls wait, so the stage has searched for the width. The width for calls that compute
    /// follows the number of processors.
    pub(crate) is_for_waits: bool,
}

/// What a kind tells the profile.
pub(crate) struct Description {
    pub(crate) role: Role,
    pub(crate) width: usize,
    pub(crate) choices: Choices,
    /// Whether the results of the stage's function may own heap memory.
    pub(crate) may_allocate: bool,
}

impl Description {
    /// The description of a stage with one lane, which has chosen nothing for itself.
    pub(crate) fn of(role: Role) -> Self {
        Self { role, width: 1, choices: Choices::default(), may_allocate: false }
    }
}

/// Counts of messages that only grow.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub(crate) processed: u64,
    pub(crate) produced: u64,
    pub(crate) dropped: u64,
    pub(crate) errors: u64,
}

/// All that the profile shows of a block, at one moment.
pub(crate) struct Snapshot<'a> {
    pub(crate) name: &'a Arc<str>,
    pub(crate) description: Description,
    pub(crate) counts: Counts,
    /// How many messages wait in the block or are being processed, and how many results wait.
    pub(crate) depths: [u64; 2],
    pub(crate) has_ended: bool,
    /// `None` before the block's first message.
    pub(crate) meter: Option<&'a mut dyn Meter>,
}

impl Block {
    /// Calls `read` with a snapshot, under the block's lock.
    pub(crate) fn with_snapshot<R>(&self, read: impl FnOnce(Snapshot<'_>) -> R) -> R {
        let BlockState { kind, store } = &mut *self.lock_for_reading();
        let status = kind.status(store);
        let mut description = kind.describe();
        let accounts = store.accounts.with_processed(status.suspended);
        let mut name = self.name();
        let mut counts = accounts.counts();
        if let Some(sizing) = &store.sizing {
            description.choices.capacity = Some(sizing.chosen());
            description.choices.has_grown = sizing.has_grown();
        }
        if let Some((reader, handled)) = store.readers.row() {
            name = reader.get();
            description.role = Role::Reader;
            counts.processed = handled;
        }
        let shown = accounts.with_withheld(status.withheld);
        read(Snapshot {
            name,
            description,
            counts,
            depths: [shown.pending(), shown.held()],
            has_ended: store.life.is_drained(),
            meter: store.metering.meter(),
        })
    }
}
