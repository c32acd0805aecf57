//! Ties a job to the run of its pipeline.

use std::pin::Pin;
use std::sync::{Arc, Mutex};

use concrt_blocks::scheduler::{CurrentScheduler, Result, Task};
use concrt_blocks::{Gauge, Network, RunHook, StageOutline};

use super::disk::Disk;
use super::error::{JobError, JobErrorKind, refuse};
use super::run::{Run, Status};
use super::setup::Setup;
use crate::shelf::lock;

/// What a job shares with its sources.
pub(super) struct Shared {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) status: Arc<Status>,
    /// `None` once the pipeline has been run.
    pub(super) setup: Mutex<Option<Setup>>,
}

impl Shared {
    /// Calls `f`, which must run no user code, unless the job has been run.
    pub(super) fn set_up<R>(
        &self,
        f: impl FnOnce(&mut Setup) -> Result<R, JobError>,
    ) -> Result<R, JobError> {
        f(lock(&self.setup).as_mut().ok_or_else(has_been_run)?)
    }
}

fn has_been_run() -> JobError {
    let cause = "the job has been run or is running; add all its parts before the run, and open it \
                 again for another";
    JobError::new(JobErrorKind::Invalid, cause)
}

/// Each source of a job has such a hook. That of the first source runs the job.
pub(super) struct JobHook {
    job: Arc<Shared>,
    is_first: bool,
    run: Mutex<Option<Arc<Run>>>,
    checkpoints: Mutex<Option<Task<Result<()>>>>,
}

impl JobHook {
    pub(super) fn new(job: Arc<Shared>, is_first: bool) -> Self {
        Self { job, is_first, run: Mutex::default(), checkpoints: Mutex::default() }
    }

    /// Checks that `stages` have all sources of this job, and none of another.
    fn check_sources(&self, stages: &[StageOutline]) -> Result<(), JobError> {
        let hooks = Vec::from_iter(stages.iter().flat_map(StageOutline::hooks::<Self>));
        if hooks.iter().any(|hook| !Arc::ptr_eq(&hook.job, &self.job)) {
            return refuse(JobErrorKind::Invalid, "the pipeline has sources of two jobs");
        }
        if hooks.len() < self.job.set_up(|setup| Ok(setup.sources.len()))? {
            let cause = "a job is one pipeline, and this one lacks a source of its job";
            return refuse(JobErrorKind::Invalid, cause);
        }
        Ok(())
    }
}

impl RunHook for JobHook {
    fn gauges(&self) -> Vec<Gauge> {
        if self.is_first { self.job.status.gauges() } else { Vec::new() }
    }

    fn prepare(&self, stages: &[StageOutline]) -> Result<()> {
        let is_own_first = |hook: Arc<Self>| hook.is_first && Arc::ptr_eq(&hook.job, &self.job);
        if !self.is_first && stages.iter().flat_map(StageOutline::hooks).any(is_own_first) {
            return Ok(());
        }
        let checked = self.check_sources(stages);
        // Whatever happens next, dropping the setup lets go of the store.
        let setup = lock(&self.job.setup).take().ok_or_else(has_been_run)?;
        checked?;
        let run = setup.into_run(stages, &*self.job.disk, self.job.status.clone())?;
        *lock(&self.run) = Some(Arc::new(run));
        Ok(())
    }

    fn begin(&self, network: Network) {
        let Some(run) = lock(&self.run).clone() else { return };
        let task = CurrentScheduler::get().spawn_async(run.take_checkpoints(network));
        *lock(&self.checkpoints) = Some(task);
    }

    fn end(&self, outcome: Result<()>) -> Pin<Box<dyn Future<Output = Result<()>> + Send>> {
        let (run, checkpoints) = (lock(&self.run).take(), lock(&self.checkpoints).take());
        // The pipeline may have been rejected before `prepare` was called.
        let unused = lock(&self.job.setup).take();
        Box::pin(async move {
            drop(unused);
            match run {
                Some(run) => run.end(checkpoints, outcome.is_ok()).await,
                None => Ok(()),
            }
        })
    }
}
