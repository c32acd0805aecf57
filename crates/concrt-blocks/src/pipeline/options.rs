//! The data that describes a stage before it is built.
//!
//! [`StageProperties`] follow from the kind of stage, [`StageOptions`] are set by the user, and the
//! [`PacingRole`] is worked out from the whole pipeline just before it runs.

use std::sync::Arc;
use std::time::Duration;

use concrt_scheduler::{Event, ScheduleGroup};

use crate::block::{Gauge, Role, Weigh, positive};
use crate::budget::Budget;
use crate::ops::EarlyStop;
use crate::stage::Hints;

/// The fixed properties of a kind of stage.
#[derive(Clone, Copy)]
pub(super) struct StageProperties {
    /// How many stages lead directly into this one. A source has none.
    pub(super) inputs: usize,
    /// Whether every message produces a result, so that a later `take(n)` needs only n messages.
    pub(super) is_one_for_one: bool,
    pub(super) consumption: Consumption,
    /// Whether the stage stands for the entrance buffer of a pipeline that is built as a block.
    pub(super) is_entrance: bool,
    /// Whether the stage is a source whose next message may never come, such as a queue or a
    /// stream. An iterator, by contrast, always yields its next item or ends.
    pub(super) may_go_quiet: bool,
    /// The side of a zip, if any, that sends its messages to a block from which the other side
    /// reads their partners.
    pub(super) sending_side: Option<usize>,
    /// Whether the stage can have a block of its own, so that `name`, `capacity` and `gauge` apply.
    pub(super) has_block: bool,
    /// Whether the stage calls user code for each message, so that `skip_errors` applies.
    pub(super) may_skip: bool,
    /// Whether the stage puts its results back in order, so that `unordered` applies.
    pub(super) may_reorder: bool,
    /// How many calls may run at a time, or `None` for a serial stage.
    pub(super) width: Option<usize>,
    /// Whether those calls may sleep, so that `blocking` applies.
    pub(super) may_block: bool,
    /// Whether the stage produces its results itself, so that `charge` applies.
    pub(super) may_charge: bool,
    /// Whether this stage needs a timer, although its kind can otherwise run on the caller.
    pub(super) needs_timer: bool,
    /// Whether the stage keeps a state for each key that can expire, so that `expire_after`
    /// applies.
    pub(super) may_expire: bool,
    /// Whether the stage's user code can close it at any message, through an `Emitter`.
    pub(super) may_close_itself: bool,
    /// The capacity that the stage needs to work at full speed. Its default is no lower.
    pub(super) preferred_capacity: usize,
    /// The stage's role in a profile, unless that is plainly serial or parallel.
    pub(super) role: Option<Role>,
}

impl StageProperties {
    /// A serial stage with one input, which produces at most one result for each message.
    pub(super) const BASE: Self = Self {
        inputs: 1,
        is_one_for_one: false,
        consumption: Consumption::PerResult(1),
        is_entrance: false,
        may_go_quiet: false,
        sending_side: None,
        has_block: true,
        may_skip: false,
        may_reorder: false,
        width: None,
        may_block: false,
        may_charge: true,
        needs_timer: false,
        may_expire: false,
        may_close_itself: false,
        preferred_capacity: 1,
        role: None,
    };
    /// A stage with no input.
    pub(super) const SOURCE: Self = Self { inputs: 0, role: Some(Role::Source), ..Self::BASE };

    /// A stage that passes each message on.
    pub(super) const PASS_THROUGH: Self = Self { is_one_for_one: true, ..Self::BASE };
    /// A user's function that returns exactly one result.
    pub(super) const MAP: Self = Self { may_skip: true, ..Self::PASS_THROUGH };
    /// A user's function that returns at most one result.
    pub(super) const FILTER_MAP: Self = Self { may_skip: true, ..Self::BASE };
    /// A user's function that returns any number of results.
    pub(super) const FLAT_MAP: Self =
        Self { consumption: Consumption::Unknown, ..Self::FILTER_MAP };

    /// Returns the properties of the same stage with `width` lanes.
    #[track_caller]
    pub(super) fn with_width(self, width: usize) -> Self {
        let preferred_capacity = positive("width", width).saturating_mul(2);
        Self { may_reorder: true, width: Some(width), may_block: true, preferred_capacity, ..self }
    }
}

/// How many messages a stage consumes to produce its results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Consumption {
    /// At least this many messages for every result, including the first. Only a batch needs more
    /// than 1. With too high a number, a run that stops early loses jobs of a shared queue.
    PerResult(usize),
    /// The next message may produce any number of results.
    Unknown,
    /// The stage produces nothing before its input ends, or drops surplus messages by design.
    WholeInput,
    /// One message for each result, and no more than this many in all.
    Take(usize),
    /// One message for each result, and any message may be the last that the stage wants.
    TakeWhile,
    /// One message from any input for each result.
    Merge,
    /// One message from each input for each result.
    Zip,
}

impl Consumption {
    /// Whether the stage may end before its input does.
    pub(super) fn may_stop(self) -> bool {
        matches!(self, Self::Take(_) | Self::TakeWhile | Self::Zip)
    }

    /// Returns how many messages the stage consumes at most, if that is known.
    pub(super) fn limit(self) -> Option<usize> {
        if let Self::Take(count) = self { Some(count) } else { None }
    }
}

/// The options of one stage: those that the user has set, and those that planning adds.
#[derive(Default)]
pub(super) struct StageOptions {
    pub(super) name: String,
    /// Whether `name` was set by the user.
    pub(super) is_named: bool,
    pub(super) capacity: Option<usize>,
    pub(super) group: Option<ScheduleGroup>,
    pub(super) skips_errors: bool,
    pub(super) is_unordered: bool,
    pub(super) hints: Hints,
    pub(super) gauges: Vec<Gauge>,
    /// Set by `expire_after`.
    pub(super) max_idle: Option<Duration>,
    /// The budget that results are charged to, and the function that weighs them.
    pub(super) charge: Option<(Budget, Arc<dyn Weigh>)>,
    /// The first option that was set although it does not apply to this stage.
    pub(super) invalid_option: Option<&'static str>,
    /// What ends a source early. A zip holds the `until` events on behalf of its sources.
    pub(super) early_stop: EarlyStop,
    pub(super) pacing: PacingRole,
}

impl StageOptions {
    /// Whether an option was set that only a block of the pipeline's own can honor.
    pub(super) fn needs_block(&self) -> bool {
        self.is_named || self.capacity.is_some() || !self.gauges.is_empty()
    }

    /// Takes over the options of an `earlier` stage that becomes a part of this one.
    pub(super) fn absorb(&mut self, earlier: Self) {
        if earlier.is_named {
            self.name = earlier.name;
            self.is_named = true;
        }
        self.capacity = self.capacity.max(earlier.capacity);
        self.gauges.extend(earlier.gauges);
        self.invalid_option = self.invalid_option.or(earlier.invalid_option);
    }
}

/// How a stage takes part in pacing, which the module `pacing` explains.
#[derive(Clone, Default)]
pub(super) struct PacingRole {
    /// Whether a later stage may stop before it has had all of this stage's results.
    pub(super) may_be_cut_short: bool,
    /// Whether the pacer inspects the stage, because its progress decides how far a source may go.
    pub(super) is_tracked: bool,
    /// How closely the stage's own limit follows the demand for its results.
    pub(super) pull_mode: PullMode,
    /// Whether the stage is a merge that shares its limit among its sides, as credits.
    pub(super) grants_credits: bool,
    /// Whether the block is the gate at the end of a side of such a merge.
    pub(super) is_side_gate: bool,
    /// Whether the stage is a source that is a bare range. Numbers that a zip leaves over are no
    /// lost work.
    pub(super) is_bare_range: bool,
    /// Set in a source before a zip that has an `until`. With this event the pacer ends the
    /// source, once the zip's sides have caught up with each other.
    pub(super) end_event: Option<Event>,
}

impl PacingRole {
    /// Whether the stage is limited by the demand of later stages.
    pub(super) fn follows_demand(&self) -> bool {
        self.pull_mode != PullMode::Eager
    }

    /// Whether the pacer sets a limit on the stage's results, for either reason.
    pub(super) fn is_paced(&self) -> bool {
        self.follows_demand() || self.end_event.is_some()
    }
}

/// How far ahead of demand messages may be pulled from a source. A greater mode is stricter.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PullMode {
    /// Messages are pulled whenever there is room.
    #[default]
    Eager,
    /// One message may be pulled before it is sure to be needed.
    OneAhead,
    /// A message is pulled only when it is sure to be needed.
    OnDemand,
}
