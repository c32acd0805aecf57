//! What a stage tells of itself.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use concrt_scheduler::internal::Place;

use super::Choices;
use super::ledger::{Ledger, Times};

/// A block, an actor, an agent with a tie, or a pipeline's consumer.
pub(crate) trait Metered: Send + Sync {
    fn read(&self) -> Reading;
}

/// Tells it from the others that are alive.
pub(crate) fn address<T: Metered + ?Sized>(stage: &T) -> usize {
    std::ptr::from_ref(stage).addr()
}

/// What kind of stage it is, as far as that changes its row or the advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Serial,
    Parallel,
    /// Its one message is the order to give all its items.
    Source,
    /// It is busy while messages wait for its tokens.
    Throttle,
    /// The first of a keyed stage's two blocks, which share a row.
    Keying,
    /// Lanes through which each result passes as a message too.
    Fold,
    /// The user did not ask for it, so it has no row.
    Relay,
    /// It runs no code but filters and clones.
    Holding,
    /// It holds the ticks of a timer.
    Timer,
    Consumer,
    Agent,
    Actor,
}

impl Role {
    pub(super) fn has_lanes(self) -> bool {
        matches!(self, Self::Parallel | Self::Fold)
    }

    pub(super) fn only_holds(self) -> bool {
        matches!(self, Self::Holding | Self::Timer)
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

impl Counts {
    fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            processed: combine(self.processed, other.processed),
            produced: combine(self.produced, other.produced),
            dropped: combine(self.dropped, other.dropped),
            errors: combine(self.errors, other.errors),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Reading {
    pub(super) address: usize,
    pub(crate) name: Arc<str>,
    pub(super) role: Role,
    pub(super) width: usize,
    /// The most that its scheduler can have.
    pub(super) processors: usize,
    pub(crate) counts: Counts,
    /// How many messages wait in it or are being processed, and how many results wait.
    pub(crate) depths: [u64; 2],
    pub(crate) has_ended: bool,
    pub(crate) choices: Choices,
    /// When its first message came. With the address, that tells it from every other stage.
    pub(super) began: Option<Instant>,
    /// What the times cover.
    pub(super) span: Option<Range<Instant>>,
    pub(super) times: Times,
}

impl Reading {
    /// One without messages.
    pub(crate) fn new(
        stage: &impl Metered,
        (name, place): (&Arc<str>, &Place),
        (role, width): (Role, usize),
        ledger: Option<&mut Ledger>,
    ) -> Self {
        let (span, times) = ledger.map(Ledger::read).unzip();
        Self {
            address: address(stage),
            name: name.clone(),
            role,
            width,
            processors: place.most_concurrency(),
            counts: Counts::default(),
            depths: [0; 2],
            has_ended: false,
            choices: Choices::default(),
            began: span.as_ref().map(|span| span.start),
            span,
            times: times.unwrap_or_default(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Its width, or what it has chosen below that.
    pub(super) fn lanes(&self) -> usize {
        self.choices.width.map_or(self.width, |chosen| chosen.width)
    }

    /// As its user would count them.
    pub(super) fn messages(&self) -> u64 {
        let Counts { processed, produced, .. } = self.counts;
        match self.role {
            Role::Source => produced,
            Role::Fold => processed.saturating_sub(produced),
            _ => processed,
        }
    }

    /// What has been added since an `earlier` reading of the same stage.
    pub(super) fn since(mut self, earlier: &Self) -> Self {
        self.counts = self.counts.zip(earlier.counts, u64::saturating_sub);
        self.times = self.times.zip(earlier.times, |now, then| (now - then).max(0.0));
        if let (Some(span), Some(before)) = (&mut self.span, &earlier.span) {
            span.start = before.end.min(span.end);
        }
        self
    }

    /// Adds that of the same stage in another run.
    pub(super) fn add(&mut self, other: &Self) {
        self.counts = self.counts.zip(other.counts, u64::saturating_add);
        self.times = self.times.zip(other.times, |own, other| own + other);
        self.choices.on_caller.add(other.choices.on_caller);
    }
}
