//! The reports that need no call from the program: tables for `CONCRT_PROFILE`, a timeline for
//! `CONCRT_TRACE`, and metrics for the feature `metrics`.
//!
//! Stages call the functions in this file, under no lock, and each function passes the event on to
//! the reports that are enabled. In a simulation none is. Only `TraceSlice::begin`, which just reads
//! the clock, may be called under a stage's lock.

// Each of these imports only from those before it.
mod console;
mod ticker;
mod timeline;
#[cfg_attr(not(feature = "metrics"), path = "metrics_off.rs")]
mod metrics;
mod shapes;
mod group;
mod tables;
mod settings;

use std::sync::Arc;
use std::time::Instant;

use concrt_scheduler::Context;

pub(crate) use self::settings::has_metrics;
use self::settings::{TableMode, schedule_tick, table_mode, timeline};
use super::reading::{Metered, only_holds};
use crate::block::{Role, RunId};

/// Reports a new stage. `run` is set if the stage is part of a pipeline's run.
pub(crate) fn stage_created(stage: &Arc<impl Metered + 'static>, role: Role, run: Option<RunId>) {
    // Outside a run, a block that only holds messages is tracked from when it is first connected.
    if table_mode().is_some() && (!only_holds(role) || run.is_some()) {
        tables::add(stage.clone(), run);
        start_live_view();
    }
}

/// Reports that `source` feeds `target`. Call this before the first message passes.
pub(crate) fn stages_connected(source: Arc<dyn Metered>, target: Arc<dyn Metered>) {
    if table_mode().is_some() {
        tables::connect(source, target);
        start_live_view();
    }
}

/// The live view stops its ticks when no stage is left, so each new stage must restart them.
fn start_live_view() {
    if table_mode() == Some(TableMode::Live) {
        schedule_tick();
    }
}

/// Reports a stage's first message. Only the metrics need this.
pub(crate) fn stage_began(stage: Arc<dyn Metered>) {
    if has_metrics() && metrics::add(stage) {
        schedule_tick();
    }
}

/// Whether [`stage_ended`] would do anything.
pub(crate) fn needs_ends() -> bool {
    has_metrics() || table_mode().is_some()
}

/// Reports the end of a stage. Call this before any wait for that end returns.
pub(crate) fn stage_ended(stage: &dyn Metered) {
    if has_metrics() {
        metrics::remove(stage);
    }
    if table_mode().is_some() {
        tables::end(stage);
    }
}

#[inline]
pub(crate) fn has_timeline() -> bool {
    timeline().is_some()
}

/// Adds the current lengths of the stage's queues to the timeline.
pub(crate) fn trace_depths(stage: &dyn Metered) {
    if let Some(timeline) = timeline() {
        timeline.add_depths(&stage.read());
    }
}

/// A period in which one thread runs one stage. It becomes a slice on that thread's track in the
/// timeline.
#[derive(Debug)]
pub struct TraceSlice(Instant);

impl TraceSlice {
    /// Begins a slice now. Returns `None` if there is no timeline.
    #[inline]
    pub fn begin() -> Option<Self> {
        has_timeline().then(|| Self(Context::now()))
    }

    pub(crate) fn since(began: Instant) -> Self {
        Self(began)
    }

    /// Writes the slice under the name `stage`. Call this on the thread that began the slice.
    #[cold]
    pub fn end(self, stage: &str) {
        if let Some(timeline) = timeline() {
            timeline.add_slice(stage, self.0..Context::now());
        }
    }
}

/// Collects the stages of one run of a pipeline into one table.
///
/// [`Self::end`] prints the table at once. If the value is dropped instead, the table is printed
/// when all of the run's stages have ended.
pub(crate) struct RunReport(Option<RunId>);

impl RunReport {
    pub(crate) fn begin() -> Self {
        if table_mode().is_some() { Self(Some(tables::begin_run())) } else { Self(None) }
    }

    /// Returns the id to create the run's stages with, or `None` if no tables are printed.
    pub(crate) fn id(&self) -> Option<RunId> {
        self.0
    }

    /// Prints the table now, even if a stage has not quite finished ending.
    pub(crate) fn end(mut self) {
        if let Some(run) = self.0.take() {
            tables::end_run(run);
        }
    }
}

impl Drop for RunReport {
    fn drop(&mut self) {
        if let Some(run) = self.0 {
            tables::detach_run(run);
        }
    }
}
