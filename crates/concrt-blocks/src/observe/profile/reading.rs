//! One stage's counts and times at one moment.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use concrt_scheduler::internal::jobs::Spawner;

use super::adaptive::AdaptiveStats;
use super::meter::{TimeMeter, Times};
use crate::block::{Choices, Counts, Description, GaugeReading, Role};

/// A stage of a profile: a block, a reader, an agent that has tied an endpoint, or a pipeline's
/// consumer.
pub(crate) trait Metered: Send + Sync {
    /// Returns the stage's current figures. This takes the stage's lock.
    fn read(&self) -> Reading;
}

/// Returns the address that identifies `stage` until it is freed.
pub(crate) fn stage_address<T: Metered + ?Sized>(stage: &T) -> usize {
    std::ptr::from_ref(stage).addr()
}

/// A copy of everything that profiles and reports show of one stage.
#[derive(Clone, Debug)]
pub(crate) struct Reading {
    pub(super) address: usize,
    pub(crate) name: Arc<str>,
    pub(super) role: Role,
    /// The most lanes that the stage may have. See also [`Reading::lanes`].
    pub(super) width: usize,
    /// The most processors that the stage's scheduler can have.
    pub(super) processors: usize,
    pub(crate) counts: Counts,
    /// How many messages are queued or being processed, and how many results wait to be taken.
    pub(crate) depths: [u64; 2],
    pub(crate) has_ended: bool,
    pub(super) choices: Choices,
    pub(crate) gauges: Vec<GaugeReading>,
    /// Whether the stage's results may own heap memory.
    pub(super) may_allocate: bool,
    /// Empty unless the stage is the consumer of an adaptive pipeline.
    pub(crate) adaptive: AdaptiveStats,
    /// When the stage's meter was created, which for a block is at its first message. Addresses are
    /// reused, so only the address and this time together identify a stage across profiles.
    pub(super) began: Option<Instant>,
    /// The span that `times` covers.
    pub(super) span: Option<Range<Instant>>,
    pub(super) times: Times,
    /// Whether the stage feeds a stage of the same profile. `Profile::new` sets this.
    pub(super) feeds_a_stage: bool,
}

impl Reading {
    /// Reads `meter`. The caller fills in the counts, the depths and whether the stage has ended.
    pub(crate) fn new(
        stage: &impl Metered,
        name: &Arc<str>,
        spawner: &Spawner,
        Description { role, width, choices, may_allocate }: Description,
        meter: Option<&mut TimeMeter>,
    ) -> Self {
        let (span, times) = meter.map(TimeMeter::read).unzip();
        Self {
            address: stage_address(stage),
            name: name.clone(),
            role,
            width,
            processors: spawner.most_concurrency(),
            counts: Counts::default(),
            depths: [0; 2],
            has_ended: false,
            choices,
            gauges: Vec::new(),
            may_allocate,
            adaptive: AdaptiveStats::default(),
            began: span.as_ref().map(|span| span.start),
            span,
            times: times.unwrap_or_default(),
            feeds_a_stage: false,
        }
    }

    /// Returns the width that the stage has chosen, or else the width that it was given.
    pub(super) fn lanes(&self) -> usize {
        self.choices.width.map_or(self.width, |chosen| chosen.width)
    }

    /// Returns how many messages the stage has processed, or for a source how many it has produced.
    pub(super) fn messages(&self) -> u64 {
        match self.role {
            Role::Source => self.counts.produced,
            _ => self.counts.processed,
        }
    }

    /// Subtracts the counts and times of an `earlier` reading of the same stage.
    pub(super) fn since(mut self, earlier: &Self) -> Self {
        self.counts = zip_counts(self.counts, earlier.counts, u64::saturating_sub);
        self.times = self.times.zip(earlier.times, |now, then| (now - then).max(0.0));
        if let (Some(span), Some(before)) = (&mut self.span, &earlier.span) {
            span.start = before.end.min(span.end);
        }
        self
    }

    /// Adds the figures of the matching stage of a later run, whose gauges replace these.
    pub(super) fn add(&mut self, other: &Self) {
        self.counts = zip_counts(self.counts, other.counts, u64::saturating_add);
        self.times = self.times.zip(other.times, |own, other| own + other);
        self.adaptive.add(other.adaptive);
        self.gauges.clone_from(&other.gauges);
    }
}

/// Whether a stage with this `role` runs no user code except filters and clones.
pub(super) fn only_holds(role: Role) -> bool {
    matches!(role, Role::Holding | Role::Timer)
}

fn zip_counts(a: Counts, b: Counts, combine: fn(u64, u64) -> u64) -> Counts {
    Counts {
        processed: combine(a.processed, b.processed),
        produced: combine(a.produced, b.produced),
        dropped: combine(a.dropped, b.dropped),
        errors: combine(a.errors, b.errors),
    }
}
