//! What a block tells the profile of itself.

use std::sync::Arc;

use super::Meter;
use crate::block::{Block, State};

/// What kind of stage it is, as far as that changes its row or the advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Serial,
    Parallel,
    /// Its one message is the order to give all its items.
    Source,
    /// It is busy while messages wait for its tokens.
    Throttle,
    /// The user did not ask for it, so it has no row.
    Relay,
    /// It runs no code but filters and clones.
    Holding,
    /// It holds the ticks of a timer.
    Timer,
    Consumer,
    Agent,
    /// Code that takes messages from a block and handles them one by one.
    Reader,
}

/// What a stage has decided for itself.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Choices {
    /// Set if its width is a maximum.
    pub(crate) width: Option<Chosen>,
    /// Set if it was given no capacity.
    pub(crate) capacity: Option<usize>,
    /// That is more than it began with.
    pub(crate) has_grown: bool,
    /// Its lanes hold no processors, though it was not told that its calls sleep.
    pub(crate) has_found_sleep: bool,
    /// It was told that its calls sleep.
    pub(crate) is_blocking: bool,
    /// It has taken jobs from a shared queue one at a time, since a later stage might want no more.
    pub(crate) is_stepwise: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Chosen {
    pub(crate) width: usize,
    /// The stage has searched for the width, where one that computes follows the processors.
    pub(crate) is_for_waits: bool,
}

/// What a kind tells the profile.
pub(crate) struct Description {
    pub(crate) role: Role,
    pub(crate) width: usize,
    pub(crate) choices: Choices,
}

impl Description {
    /// For a stage with one lane, that has chosen nothing.
    pub(crate) fn of(role: Role) -> Self {
        Self { role, width: 1, choices: Choices::default() }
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
    /// A block has none before its first message.
    pub(crate) meter: Option<&'a mut dyn Meter>,
}

impl Block {
    /// Lends `read` a snapshot, under the block's lock.
    pub(crate) fn with_snapshot<R>(&self, read: impl FnOnce(Snapshot<'_>) -> R) -> R {
        let State { kind, store } = &mut *self.lock_for_reading();
        let (status, mut description) = (kind.status(store), kind.describe());
        let accounts = store.accounts.with_processed(status.suspended);
        let (mut name, mut counts) = (self.name(), accounts.counts());
        if let Some(sizing) = &store.sizing {
            (description.choices.capacity, description.choices.has_grown) =
                (Some(sizing.chosen()), sizing.has_grown());
        }
        if let Some((reader, handled)) = store.readers.row() {
            (name, description.role, counts.processed) = (reader.get(), Role::Reader, handled);
        }
        let shown = accounts.with_withheld(status.withheld);
        read(Snapshot {
            name,
            description,
            counts,
            depths: [shown.pending(), shown.held()],
            has_ended: store.life.is_spent(),
            meter: store.metering.meter(),
        })
    }
}
