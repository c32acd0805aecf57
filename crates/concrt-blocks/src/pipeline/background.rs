//! A run that no caller waits for: one that was started with `start`, or built as a block.
//!
//! Readers learn the outcome of such a run from the end of its last block. So if there is anything
//! to do after the stages, that block's end is deferred, and a task does it first.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use concrt_scheduler::{Error, ErrorKind, Result};

use super::assembly::{Assembly, BlockOrigin};
use super::build::build_blocks;
use super::chain::Pipeline;
use super::scope::Scope;
use super::targets::RunTargets;
use super::waits::wait_for_end;
use crate::api::StageDefaults;
use crate::block::{AnyOutlet, Block, Endpoint, Phase};
use crate::observe::profile::report::RunReport;

/// How a pipeline runs in the background.
pub(super) enum BackgroundMode {
    /// The pipeline is a run of its own, which is read through a `Receiver`.
    Standalone,
    /// The pipeline is one block of a network. `ties` are the senders that are tied to it.
    AsBlock { ties: Vec<Arc<Endpoint>> },
}

impl BackgroundMode {
    fn has_ties(&self) -> bool {
        matches!(self, Self::AsBlock { ties } if !ties.is_empty())
    }

    /// Releases the tied senders, and fails them first if `outcome` is an error.
    fn end_ties(self, outcome: &Result<()>) {
        if let (Self::AsBlock { ties }, Err(cause)) = (self, outcome) {
            for tie in &ties {
                tie.fail_with(cause.clone());
            }
        }
    }
}

/// Builds and starts `pipeline`. `attach` is called with its outlet before any message flows.
///
/// Returns the result of `attach`, and the blocks from after the pipeline's entrance to its end. If
/// the pipeline has no entrance, that list has only its last block.
pub(super) fn launch<T, R>(
    pipeline: Pipeline<'static, T>,
    mut defaults: StageDefaults,
    mode: BackgroundMode,
    attach: impl FnOnce(AnyOutlet) -> R,
) -> Result<(R, Vec<Arc<Block>>)> {
    defaults.group = pipeline.group.or(defaults.group);
    let scope = Scope::new_static();
    let mut targets = RunTargets::new();
    let has_stops = pipeline.stages.iter().any(|stage| !stage.options.early_stop.stops.is_empty());
    let is_standalone = matches!(mode, BackgroundMode::Standalone);
    // A pipeline that is a block is reported with the rest of its network.
    let report = is_standalone.then(RunReport::begin);
    let run = report.as_ref().and_then(RunReport::id);
    let assembly = Assembly::new(defaults, &scope, &mut targets, run);
    let end = if is_standalone { "start" } else { "pipeline" };
    let mut assembly = match build_blocks(assembly, pipeline.stages, end) {
        Ok(assembly) => assembly,
        Err(cause) => {
            targets.fail(&cause);
            mode.end_ties(&Err(cause.clone()));
            return Err(cause);
        }
    };

    // The supervising task also keeps `targets`, and with them the listeners for `until` events.
    let is_supervised = has_stops || assembly.targets.has_work_left() || mode.has_ties();
    if is_supervised {
        assembly.end_with_stage();
    }
    let (outlet, origin, upstream) = assembly.take_output();
    let last = outlet.block().clone();
    if origin != BlockOrigin::User {
        last.allow_results_to_wait();
        if is_standalone {
            assembly.report_stalls();
        }
        let alarm = std::mem::take(&mut assembly.targets.alarm).only_while_received_from();
        last.mark_as_exit(Box::new(alarm));
    }
    let attached = attach(outlet);
    if is_supervised {
        last.defer_end(true);
    }

    // The function of `with_network` may panic. The stages and targets must end then too.
    let wired = catch_unwind(AssertUnwindSafe(|| assembly.wire()));
    if wired.is_err() {
        scope.stop();
    }
    if is_supervised {
        last.spawner().spawn(supervise(last.clone(), targets, mode));
    }
    if let Err(panic) = wired {
        resume_unwind(panic);
    }
    Ok((attached, upstream.parts.unwrap_or(vec![last])))
}

/// Waits for the `last` stage, whose end is deferred, and then for the targets and finalizers. Then
/// lets the stage end with the run's outcome.
async fn supervise(last: Arc<Block>, mut targets: RunTargets, mode: BackgroundMode) {
    let mut outcome = wait_for_end(last.clone()).await;
    let has_lost_readers = outcome.is_ok() && last.inspect(0).phase == Phase::Aborted;
    // Dropping the receiver cancels a standalone run. For a block, the end of its last output is a
    // normal end.
    if has_lost_readers && matches!(mode, BackgroundMode::Standalone) {
        outcome = Err(Error::from(ErrorKind::Canceled).with_origin(last.name().clone()));
    }
    targets.stop_sending_stages(&last);
    let outcome = targets.end_inputs(outcome).await;
    let outcome = targets.finish(outcome).await;
    mode.end_ties(&outcome);
    if let Err(cause) = outcome
        && !has_lost_readers
    {
        last.fail(Phase::Draining, cause);
    }
    last.defer_end(false);
}
