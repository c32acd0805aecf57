//! Resolves a stage's options and the pipeline's defaults into the settings of the stage's block.

use std::sync::Arc;
use std::time::Duration;

use concrt_scheduler::ScheduleGroup;
use concrt_scheduler::internal::jobs::Spawner;
use concrt_scheduler::internal::tokio::TokioContext;

use super::capacity_timer::CapacityTimer;
use super::options::{StageOptions, StageProperties};
use crate::api::{StageDefaults, min_default_capacity};
use crate::block::{DEFAULT_CAPACITY, Extras, Gauge, Name, Role, RunId, Setup, Sizing, WhenUnread};
use crate::chunk::Element;
use crate::observe::setup;
use crate::ops::EarlyStop;
use crate::stage::{OnError, Order, Spec};

/// The least capacity that a stage begins with if it chooses its own.
const MIN_AUTO_CAPACITY: usize = 2;

/// Everything that a stage is built with, apart from its code.
pub(super) struct StageSettings {
    pub(super) name: Arc<str>,
    /// With `None`, the stage runs on the scheduler that is current when its block is built.
    group: Option<ScheduleGroup>,
    /// The stage's capacity, or only its initial capacity if it `has_auto_capacity`.
    pub(super) capacity: usize,
    pub(super) has_auto_capacity: bool,
    /// Room in addition to the capacity, for the messages that the operator keeps.
    pub(super) extra_capacity: usize,
    pub(super) spec: Spec,
    pub(super) early_stop: EarlyStop,
    gauges: Vec<Gauge>,
    /// How long a key may be idle before its state expires.
    pub(super) max_idle: Option<Duration>,
    pub(super) may_close_itself: bool,
    /// The run in whose report the stage appears.
    run: Option<RunId>,
    /// Whether the stage's block produces nothing until the pacer raises its limit.
    pub(super) is_paced: bool,
    /// Whether the stage is a merge whose sides must each end in a gate.
    pub(super) grants_credits: bool,
    /// Whether the user has given the stage a name, a capacity or a gauge.
    pub(super) needs_block: bool,
}

impl StageSettings {
    pub(super) fn new(
        options: StageOptions,
        properties: StageProperties,
        defaults: &StageDefaults,
        run: Option<RunId>,
    ) -> Self {
        let is_paced = options.pacing.is_paced();
        let grants_credits = options.pacing.grants_credits;
        let needs_block = options.needs_block();
        let StageOptions {
            name,
            capacity,
            group,
            skips_errors,
            is_unordered,
            hints,
            early_stop,
            max_idle,
            gauges,
            ..
        } = options;

        let has_auto_capacity = capacity.or(defaults.capacity).is_none();
        // If a stage chooses both its width and its capacity, the capacity grows with the width.
        let min_capacity = if has_auto_capacity && hints.has_auto_width {
            1
        } else {
            min_default_capacity(properties.preferred_capacity, hints)
        };
        let default_capacity = defaults.capacity.unwrap_or(MIN_AUTO_CAPACITY).max(min_capacity);

        let is_source = properties.inputs == 0;
        let on_error = match (skips_errors, is_source) {
            (true, true) => OnError::SkipUnlessPanicked,
            (true, false) => OnError::Skip,
            (false, false) if properties.may_skip => defaults.on_error.clone(),
            (false, _) => OnError::Fail,
        };
        let default_role = if properties.width.is_some() { Role::Parallel } else { Role::Serial };
        let spec = Spec {
            width: properties.width.unwrap_or(1),
            order: if is_unordered { Order::Any } else { Order::Input },
            role: properties.role.unwrap_or(default_role),
            on_error,
            hints,
            charging: None,
            limit: if is_paced { 0 } else { u64::MAX },
        };
        Self {
            name: name.into(),
            group: group.or_else(|| defaults.group.clone()),
            capacity: capacity.unwrap_or(default_capacity),
            has_auto_capacity,
            extra_capacity: 0,
            spec,
            early_stop,
            gauges,
            max_idle,
            may_close_itself: properties.may_close_itself,
            run,
            is_paced,
            grants_credits,
            needs_block,
        }
    }

    /// Replaces an automatic capacity with a fixed one, at least the default of a `BlockBuilder`.
    pub(super) fn use_fixed_capacity(&mut self) {
        if self.has_auto_capacity {
            self.has_auto_capacity = false;
            self.capacity = self.capacity.max(DEFAULT_CAPACITY);
        }
    }

    fn spawner(&self) -> Spawner {
        self.group.as_ref().map_or_else(Spawner::current, Spawner::for_group)
    }

    /// Returns the tokio runtime for an async stage. The first choice is that of the stage's
    /// scheduler, then the runtime that the stage was `added_in`, and then the current one.
    pub(super) fn tokio(&self, added_in: TokioContext) -> TokioContext {
        self.spawner().tokio_or(|| added_in.or(TokioContext::current))
    }

    /// Returns the setup of the stage's block, whose messages and results have these `types`.
    pub(super) fn setup(&self, types: [&Element; 2], timer: &Arc<CapacityTimer>) -> Setup {
        let sizing = self.has_auto_capacity.then(|| {
            let mut sizing = Sizing::new(self.capacity, types, timer.clone().into());
            sizing.extra = self.extra_capacity;
            sizing.may_shrink = self.spec.order != Order::Key;
            Box::new(sizing)
        });
        let name = Name::new(Some(self.name.clone()), &"stage");
        let base = setup(name, &self.spawner(), self.capacity.saturating_add(self.extra_capacity));
        let extras = Extras { gauges: self.gauges.clone(), ..Extras::default() };
        Setup { sizing, extras, when_unread: WhenUnread::Stop, run: self.run, ..base }
    }
}
