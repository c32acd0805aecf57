//! A run whose results go to a target along a link.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use concrt_scheduler::internal::jobs::Spawner;
use concrt_scheduler::internal::panics::catch;
use concrt_scheduler::internal::simulation;
use concrt_scheduler::internal::waits::wait_for;
use concrt_scheduler::{Error, ErrorKind, Result};

use super::assembly::Assembly;
use super::build::build_blocks;
use super::chain::Pipeline;
use super::checks::wiring_error;
use super::scope::Scope;
use super::stage::StageDefinition;
use super::targets::{RunTargets, closed_reason};
use super::waits::wait_until;
use crate::api::{ConditionWait, Receiver, Source, StageDefaults, closed_to_none};
use crate::block::{AnyInlet, AnyOutlet, Condition, Edge, InputFilter, LinkConfig, Phase, link};
use crate::observe::profile::report::RunReport;

/// The link from a run's last block to its target.
pub(super) struct TargetLink<T> {
    /// The run's name, for errors.
    name: Arc<str>,
    last: AnyOutlet,
    edge: Arc<Edge>,
    /// Keeps the results that the target leaves. A block that copies has none.
    leftovers: Option<Receiver<T>>,
}

impl<T: Send + 'static> TargetLink<T> {
    /// Builds `stages`, links them to `target`, and starts them. The run's last
    /// [`TargetInput`](super::targets::TargetInput) must be that of `target`.
    pub(super) fn start<'env>(
        name: &Arc<str>,
        stages: Vec<StageDefinition<'env>>,
        assembly: Assembly<'_, 'env>,
        target: &AnyInlet,
    ) -> Result<Self> {
        let mut assembly = build_blocks(assembly, stages, name)?;
        let reached = assembly.targets.inputs().last().and_then(|input| input.reached.clone());
        // A declined result must fail the run. A stage does that, but a buffer would keep it.
        if target.block().filter().is_some_and(InputFilter::has_predicate) {
            assembly.end_with_stage();
        }
        let (last, ..) = assembly.take_output();
        let edge = link(&last, target, LinkConfig { reached, ..LinkConfig::default() })
            .map_err(|end| wiring_error(&end))?;
        let leftovers =
            (!last.block().delivery().copies()).then(|| Receiver::new(last.clone().typed()));
        assembly.scope.adopt_link(edge.clone());
        assembly.report_stalls();
        assembly.wire();
        Ok(Self { name: name.clone(), last, edge, leftovers })
    }

    /// Waits until the target has admitted all results. A failure is passed on to the stages.
    pub(super) async fn wait(self) -> Result<()> {
        let outcome = self.wait_for_last_result().await;
        outcome.inspect_err(|error| self.last.block().fail(Phase::Aborted, error.clone()))
    }

    async fn wait_for_last_result(&self) -> Result<()> {
        let target = &self.edge.target;
        let ended = Condition::InputEnded(self.edge.id);
        let sent = ConditionWait::new(target.clone(), ended, &"for its results to reach");
        wait_for(sent.interruptible()).await?;
        // The link also ends if the target is closed early. Then no result may be left.
        if let Some((closed, leftovers)) = closed_reason(target).zip(self.leftovers.as_ref())
            && closed_to_none(leftovers.receive_async().await)?.is_some()
        {
            let cause = format!("a result is left over, since {closed}");
            return Err(Error::new(ErrorKind::InvalidState, cause).with_origin(self.name.clone()));
        }
        Ok(())
    }
}

/// Ends the link of a run whose future is dropped.
struct CancelOnDrop {
    edge: Option<Arc<Edge>>,
    is_canceled: Arc<AtomicBool>,
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        // The end of the link orders this store before the load by the run's task.
        self.is_canceled.store(true, Relaxed);
        if let Some(edge) = &self.edge {
            edge.end();
        }
    }
}

/// Runs `pipeline` into `target`, with the steps of [`run_blocking`](super::run::run_blocking). A
/// task takes those steps, so that the targets and finalizers end even if this future is dropped.
pub(super) async fn send_in_background<T: Send + 'static>(
    Pipeline { stages, group, .. }: Pipeline<'static, T>,
    name: Arc<str>,
    target: AnyInlet,
) -> Result<()> {
    let spawner = group.as_ref().map_or_else(Spawner::current, Spawner::for_group);
    let report = RunReport::begin();
    let scope = Scope::new_static();
    let mut targets = RunTargets::new();
    let started = catch(|| {
        let defaults = StageDefaults { group, ..StageDefaults::default() };
        let assembly = Assembly::new(defaults, &scope, &mut targets, report.id());
        TargetLink::<T>::start(&name, stages, assembly, &target)
    });
    let link = started.and_then(|link| link);

    let is_canceled = Arc::new(AtomicBool::new(false));
    let edge = link.as_ref().ok().map(|link| link.edge.clone());
    let _cancel = CancelOnDrop { edge, is_canceled: is_canceled.clone() };
    let mut run = spawner.spawn(async move {
        let mut outcome = async { link?.wait().await }.await;
        if is_canceled.load(Relaxed) {
            outcome = outcome.and(Err(Error::from(ErrorKind::Canceled).with_origin(name)));
        }
        for block in scope.stop() {
            _ = wait_until(block, Condition::Done).await;
        }
        let outcome = targets.end_inputs(outcome).await;
        let outcome = targets.finish(outcome).await;
        report.end();
        outcome
    });
    run.join_async().await?.inspect_err(simulation::mark_panic_seen)
}
