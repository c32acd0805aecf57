//! A job before its run: the parts that it has so far, and the checks that end this phase.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use concrt_blocks::scheduler::{BoxError, Event};
use concrt_blocks::{RunHook, StageOutline};

use super::disk::Disk;
use super::error::{JobError, JobErrorKind, refuse};
use super::exclusive::is_any_in_use;
use super::format::{Checkpoint, Part, decode};
use super::gate::{Gate, Gates};
use super::output::OutputFile;
use super::run::{Run, Status};
use super::stages;
use super::store::Store;
use crate::encoding::Decoder;
use crate::shelf::Shelf;

/// The state of a stage, which exists before its job knows of it.
pub(super) trait StagePart: Part {
    fn restore(&self, data: &mut Decoder<'_>) -> Result<(), BoxError>;
}

/// The hook by which a job finds the state of a stage.
pub(super) struct StateHook(pub(super) Arc<dyn StagePart>);

impl RunHook for StateHook {}

pub(super) struct Setup {
    pub(super) store: Box<dyn Store>,
    pub(super) previous: Option<Checkpoint>,
    pub(super) every: Duration,
    pub(super) parts: Vec<Arc<dyn Part>>,
    /// The files that the job reads.
    pub(super) inputs: Vec<PathBuf>,
    pub(super) outputs: Vec<Arc<OutputFile>>,
    pub(super) sources: Vec<Arc<Gate>>,
    pub(super) gates: Arc<Gates>,
}

impl Setup {
    pub(super) fn add(&mut self, part: Arc<dyn Part>) -> Result<(), JobError> {
        let label = part.label();
        if self.parts.iter().any(|other| other.label().is_same_part(label)) {
            return refuse(JobErrorKind::Invalid, format!("{label} is in the job twice"));
        }
        self.parts.push(part);
        Ok(())
    }

    /// Restores the states of `stages`, and makes the outputs ready. No file that exists is changed
    /// before the last check has passed.
    pub(super) fn into_run(
        mut self,
        stages: &[StageOutline],
        disk: &dyn Disk,
        status: Arc<Status>,
    ) -> Result<Run, JobError> {
        if is_any_in_use() {
            let cause = "the job is run inside `with`, which would keep out every checkpoint";
            return refuse(JobErrorKind::Invalid, cause);
        }
        stages::check(stages)?;
        for hook in stages.iter().flat_map(StageOutline::hooks::<StateHook>) {
            let StateHook(state) = &*hook;
            self.add(state.clone())?;
            if let Some(previous) = &self.previous
                && let Some(data) = previous.data(state.label())?
            {
                decode(state.label(), data, |data| state.restore(data))?;
            }
        }
        if let Some(previous) = &self.previous {
            previous.check_all_used(&self.parts)?;
        }
        self.outputs.iter().try_for_each(|output| output.create(disk))?;
        self.check_files_differ(disk)?;

        let Self { mut store, previous, every, parts, outputs, sources, gates, .. } = self;
        if !previous.is_some_and(|previous| previous.is_finished) {
            outputs.iter().try_for_each(|output| output.begin(disk))?;
            store
                .begin()
                .map_err(JobError::around(JobErrorKind::Failed, "cannot begin the job"))?;
        }
        let (store, has_ended) = (Shelf::new(store), Event::new());
        Ok(Run { status, store, every, parts, outputs, sources, gates, has_ended })
    }

    fn check_files_differ(&self, disk: &dyn Disk) -> Result<(), JobError> {
        let mut others = Vec::from_iter(&self.inputs);
        for OutputFile { path, .. } in self.outputs.iter().map(|output| &**output) {
            if let Some(other) = others.iter().find(|other| disk.is_same_file(path, other)) {
                let cause = format!("the output {path:?} is the same file as {other:?}");
                return refuse(JobErrorKind::Invalid, cause);
            }
            others.push(path);
        }
        Ok(())
    }
}
