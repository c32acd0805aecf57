//! A run that its caller waits for, from its start to its last finalizer.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use concrt_scheduler::internal::activity::deferred_endings;
use concrt_scheduler::internal::simulation;
use concrt_scheduler::internal::tokio::as_one_wait;
use concrt_scheduler::internal::waits::may_block;
use concrt_scheduler::{BoxError, Error, ErrorKind, Result, block_on};

use super::assembly::Assembly;
use super::chain::Pipeline;
use super::consume::PipelineStart;
use super::scope::scope;
use super::stage::default_name;
use super::targets::{RunTargets, TargetInput, run_finalizer};
use crate::api::StageDefaults;
use crate::block::{Owner, dropping_after};
use crate::observe::profile::report::RunReport;

/// Runs `pipeline` to its end, in this order:
///
/// 1. `body` starts the stages, and hands their results to `consumer` or links them to
///    `last_target`.
/// 2. The stages are stopped, and their messages and closures are dropped.
/// 3. The targets finish their work, and their inputs end with the run's outcome.
/// 4. `consumer` is dropped, so the senders that it owns end with that outcome too.
/// 5. The blocks behind those senders finish, and the finalizers run.
///
/// `name` is the consumer's name, for errors and the profile.
pub(super) fn run_blocking<'env, T: Send + 'static, C, R>(
    mut pipeline: Pipeline<'env, T>,
    name: &Arc<str>,
    last_target: Option<TargetInput>,
    mut consumer: C,
    body: impl FnOnce(PipelineStart<'_, 'env>, &mut C) -> Result<R>,
) -> Result<R> {
    if may_block().is_err() {
        let advice = "it would block inside an async task; `start` the pipeline and await its \
                      receiver, or await `collect_async`, `for_each_async` or `send_to_async`";
        let error = Error::new(ErrorKind::InvalidState, advice).with_origin(name.clone());
        dropping_after(Some(error.clone()), || drop((pipeline, consumer)));
        return Err(error);
    }
    pipeline.last_stage().target_inputs.extend(last_target);
    let Pipeline { stages, group, move_policy, .. } = pipeline;
    let mut targets = RunTargets::new();
    let has_group = group.is_some();
    let defaults = StageDefaults { group, ..StageDefaults::default() };
    let report = RunReport::begin();

    let caught = catch_unwind(AssertUnwindSafe(|| {
        scope(|scope| {
            let assembly = Assembly::new(defaults, scope, &mut targets, report.id());
            let start = PipelineStart { name, stages, move_policy, has_group, assembly };
            as_one_wait(|| deferred_endings::scope(|| body(start, &mut consumer)))
        })
    }));
    let mut outcome = caught.unwrap_or_else(|panic| {
        // The finalizers run even after a panic. The targets fail when the unwinding drops them.
        for finalizer in targets.finalizers.drain(..) {
            _ = block_on(run_finalizer(finalizer, Err(ErrorKind::Panicked.into())));
        }
        resume_unwind(panic)
    });

    let without_value = |outcome: &Result<R>| outcome.as_ref().map(drop).map_err(Error::clone);
    if targets.has_work_left() {
        outcome = block_on(targets.end_inputs(without_value(&outcome))).and(outcome);
    }
    let owner = Owner {
        failure: without_value(&outcome).err(),
        sender_observer: Some(targets.sender_observer()),
    };
    owner.dropping(|| drop(consumer));
    if targets.has_work_left() {
        outcome = block_on(targets.finish(without_value(&outcome))).and(outcome);
    }
    report.end();
    outcome.inspect_err(simulation::mark_panic_seen)
}

impl<T: Send + 'static> Pipeline<'_, T> {
    /// Runs the pipeline, and calls `f` on each result on this thread. `kind` names the consumer.
    #[track_caller]
    pub(super) fn run_consumer(
        self,
        kind: &str,
        f: impl FnMut(T) -> Result<(), BoxError>,
    ) -> Result<()> {
        run_blocking(self, &default_name(kind).into(), None, f, |start, f| {
            start.begin()?.try_for_each(f)
        })
    }
}
