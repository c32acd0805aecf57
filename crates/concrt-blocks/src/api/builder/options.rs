//! The options that a builder collects, and the check that a kind of block supports them.

use std::sync::Arc;

use concrt_scheduler::ScheduleGroup;

use crate::block::{DEFAULT_CAPACITY, Endpoint, KeyHash, Predicate, Typed, Weigh};
use crate::stage::{Hints, OnError, Order};

/// The options of a block whose messages have the type `I`.
pub(super) struct BlockOptions<I> {
    pub(super) name: Option<Arc<str>>,
    pub(super) group: Option<ScheduleGroup>,
    pub(super) capacity: Option<usize>,
    pub(super) filter: Option<Box<dyn Typed<I, Predicate>>>,
    /// Set by `capacity_by`. The capacity is then a total weight.
    pub(super) weight: Option<Box<dyn Typed<I, Box<dyn Weigh>>>>,
    /// Set by `ordered_by`. Returns the hash of a message's key.
    pub(super) key: Option<Box<dyn Typed<I, KeyHash>>>,
    pub(super) on_error: OnError,
    pub(super) width: usize,
    pub(super) order: Order,
    pub(super) hints: Hints,
    /// The senders that end or fail with the block.
    pub(super) ties: Vec<Arc<Endpoint>>,
}

/// An option that some kinds of block do not support.
#[derive(Clone, Copy)]
pub(super) enum OptionKind {
    /// `capacity` or `capacity_by`.
    Capacity,
    /// Only `capacity_by`.
    Weight,
    Filter,
    /// `skip_errors` or `errors_to`.
    Errors,
    Blocking,
    BeginInOrder,
}

impl<I> BlockOptions<I> {
    /// Checks that none of the `unsupported` options was set for a block of this `kind`.
    ///
    /// # Panics
    /// If one was set.
    #[track_caller]
    pub(super) fn assert_unset(&self, unsupported: &[OptionKind], kind: &str) {
        if let Some(option) =
            unsupported.iter().find_map(|&option_kind| self.method_for(option_kind))
        {
            panic!("the option `{option}` does not fit the block `{kind}`");
        }
    }

    /// Returns the name of the builder's method that set this option, or `None` if it is unset.
    fn method_for(&self, option_kind: OptionKind) -> Option<&'static str> {
        match (option_kind, &self.on_error) {
            (OptionKind::Capacity, _) => {
                self.method_for(OptionKind::Weight).or(self.capacity.map(|_| "capacity"))
            }
            (OptionKind::Weight, _) => self.weight.as_ref().map(|_| "capacity_by"),
            (OptionKind::Filter, _) => self.filter.as_ref().map(|_| "filter"),
            (OptionKind::Blocking, _) => self.hints.is_blocking.then_some("blocking"),
            (OptionKind::BeginInOrder, _) => self.hints.begins_in_order.then_some("begin_in_order"),
            (OptionKind::Errors, OnError::Fail) => None,
            (OptionKind::Errors, OnError::Skip | OnError::SkipUnlessPanicked) => {
                Some("skip_errors")
            }
            (OptionKind::Errors, OnError::Report(_)) => Some("errors_to"),
        }
    }

    /// Whether the capacity is a total weight.
    pub(super) fn is_weighted(&self) -> bool {
        self.weight.is_some()
    }
}

/// The options that apply to each stage of a pipeline that does not set its own.
#[derive(Default)]
pub(crate) struct StageDefaults {
    pub(crate) group: Option<ScheduleGroup>,
    pub(crate) capacity: Option<usize>,
    pub(crate) on_error: OnError,
}

/// Returns the lower bound on the default capacity of a block that needs the `preferred` capacity
/// to work at full speed.
pub(crate) fn min_default_capacity(preferred: usize, hints: Hints) -> usize {
    // With `auto_width` the width is only a maximum, and may be `usize::MAX`. The user still wants
    // backpressure then.
    if hints.has_auto_width { preferred.min(64 * DEFAULT_CAPACITY) } else { preferred }
}
