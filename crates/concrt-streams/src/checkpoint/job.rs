//! [`Job`], with the methods that open one and add its outputs. Its other methods are beside what
//! they add.

use std::fmt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use concrt_blocks::{LinePosition, RunHook};
use serde::de::DeserializeOwned;

use super::disk::{Disk, OsDisk};
use super::error::{JobError, JobErrorKind};
use super::format::{Checkpoint, Label, Part, Role, decode};
use super::gate::Gate;
use super::hook::{JobHook, Shared};
use super::output::{Output, OutputFile};
use super::run::Status;
use super::setup::Setup;
use super::store::{Directory, Store};
use crate::feeds::FeedHook;
use crate::shelf::lock;

/// The hooks that tie the stage of a source to its job.
pub(super) type SourceHooks = [Arc<dyn RunHook>; 2];

/// One pipeline that takes checkpoints as it runs, and goes on from the latest when the program is
/// started again. The [module](super) has an example.
///
/// Take the pipeline's sources and outputs from the job, put `saved` before each stage that has a
/// state, and end the pipeline with `for_each`, `try_for_each`, `for_each_async` or a
/// [saved fold](super::Saved::fold). The run returns `Ok` only after its last checkpoint has been
/// committed. A job is run once, and then lets go of its store.
pub struct Job {
    pub(super) shared: Arc<Shared>,
    is_resumed: bool,
    /// Where each file of lines goes on.
    pub(super) starts: Mutex<Vec<LinePosition>>,
}

impl Job {
    /// Opens the job whose checkpoint is in `directory`, or begins a new one there. The directory
    /// is created if it is missing, but not its parent. Delete it to make the job begin again.
    ///
    /// # Errors
    /// `InUse`, `Damaged`, `NewerFormat`, or `Failed` if the directory cannot be used.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self, JobError> {
        Self::on_disk(Arc::new(OsDisk), directory.as_ref())
    }

    pub(super) fn on_disk(disk: Arc<dyn Disk>, directory: &Path) -> Result<Self, JobError> {
        let store = Directory::open(disk.clone(), directory)?;
        let what = format!("the checkpoint {:?}", store.checkpoint());
        Self::load(disk, Box::new(store), directory.display().to_string(), &what)
    }

    /// Opens the job whose checkpoint is in `store`, or begins a new one there. Errors call the job
    /// by this `name`.
    ///
    /// # Errors
    /// `Damaged`, `NewerFormat`, or the error of [`Store::load`].
    pub fn in_store(name: &str, store: impl Store) -> Result<Self, JobError> {
        let what = format!("the checkpoint of {name:?}");
        Self::load(Arc::new(OsDisk), Box::new(store), name.into(), &what)
    }

    fn load(
        disk: Arc<dyn Disk>,
        mut store: Box<dyn Store>,
        name: String,
        what: &str,
    ) -> Result<Self, JobError> {
        let previous =
            store.load().and_then(|bytes| Ok(bytes.map(Checkpoint::read).transpose()?));
        let previous = previous
            .map_err(JobError::around(JobErrorKind::Failed, format!("cannot read {what}")))?;
        let is_resumed = previous.is_some();
        let is_finished = previous.as_ref().is_some_and(|previous| previous.is_finished);
        let setup = Setup {
            store,
            previous,
            every: Duration::from_secs(1),
            parts: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            sources: Vec::new(),
            gates: Arc::default(),
        };
        let status = Arc::new(Status::new(name, is_finished));
        let shared = Arc::new(Shared { disk, status, setup: Mutex::new(Some(setup)) });
        Ok(Self { shared, is_resumed, starts: Mutex::default() })
    }

    /// Sets the time between checkpoints, which is 1 second by default. It stretches where saving
    /// would take over a tenth of the run, or the wait for the items in flight over half of it.
    #[must_use]
    pub fn every(self, interval: Duration) -> Self {
        if let Some(setup) = &mut *lock(&self.shared.setup) {
            setup.every = interval;
        }
        self
    }

    /// Whether the job had a checkpoint when it was opened.
    pub fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    /// Whether the job has read all its input and committed all its results, in this run or an
    /// earlier one. After a run that has succeeded, `false` means that `until` has stopped it.
    pub fn is_finished(&self) -> bool {
        self.shared.status.is_finished.load(Relaxed)
    }

    /// Returns a file for the pipeline to append to. When the run begins, the file is cut back to
    /// what the checkpoint has of it. So a file that is new to the job is emptied, or created.
    ///
    /// The job knows the file by its name and its contents, so its directory may move.
    ///
    /// # Errors
    /// `OutputChanged`, `ProgramChanged` for a new file in a job that has finished, or `Failed` if
    /// the file cannot be read.
    pub fn file(&self, path: impl AsRef<Path>) -> Result<Output, JobError> {
        self.file_with_header(path, "")
    }

    /// Like [`file`](Self::file), and the file begins with `header`, which is written once. Include
    /// its line ending.
    ///
    /// # Errors
    /// Those of [`file`](Self::file).
    pub fn file_with_header(
        &self,
        path: impl AsRef<Path>,
        header: impl AsRef<[u8]>,
    ) -> Result<Output, JobError> {
        let path = path.as_ref();
        let has_name = |other: &&Arc<OutputFile>| other.path.file_name() == path.file_name();
        let namesakes =
            self.shared.set_up(|setup| Ok(setup.outputs.iter().filter(has_name).count()))?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let name = if namesakes == 0 { name.into() } else { format!("{name}/{}", namesakes + 1) };
        let label = Label::new(Role::Output, name, "file", &[]);
        let saved = self.saved(&label)?;
        let place = (&*self.shared.disk, path);
        let file = Arc::new(OutputFile::new(label, place, saved, header.as_ref())?);
        self.shared.set_up(|setup| {
            setup.add(file.clone())?;
            setup.outputs.push(file.clone());
            Ok(())
        })?;
        Ok(Output::new(file))
    }

    /// Returns what the checkpoint has for the part with this `label`, whose data is one value.
    pub(super) fn saved<T: DeserializeOwned>(&self, label: &Label) -> Result<Option<T>, JobError> {
        let data = self.shared.set_up(|setup| match &setup.previous {
            Some(previous) => Ok(previous.data(label)?.map(<[u8]>::to_vec)),
            None => Ok(None),
        })?;
        data.map(|data| decode(label, &data, |data| data.take())).transpose()
    }

    /// Adds the source that `make` returns for a gate. Also returns the hooks for its stage.
    pub(super) fn add_source<P: Part + 'static>(
        &self,
        is_sealed: bool,
        make: impl FnOnce(Arc<Gate>) -> P,
    ) -> Result<(Arc<P>, SourceHooks), JobError> {
        self.shared.set_up(|setup| {
            let gate = Gate::new(&setup.gates, is_sealed);
            let source = Arc::new(make(gate.clone()));
            setup.add(source.clone())?;
            let job = JobHook::new(self.shared.clone(), setup.sources.is_empty());
            setup.sources.push(gate.clone());
            Ok((source, [Arc::new(FeedHook(gate)) as _, Arc::new(job) as _]))
        })
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Job").field(&self.shared.status.name).finish()
    }
}
