//! Where a job's checkpoint is kept.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use concrt_blocks::scheduler::BoxError;

use super::disk::{Access, Disk, Reader, parent};
use super::error::{JobError, JobErrorKind};

/// Keeps a job's latest checkpoint, and may commit the job's results together with it. Give it to
/// [`Job::in_store`](super::Job::in_store).
///
/// For results that are stored exactly once, let the job's stages write into a transaction that
/// they share with the store. `commit` adds the checkpoint to that transaction and commits it. The
/// store is dropped when the run ends, and must then give up whatever it has not committed.
///
/// It is for the store to keep a second process from having the job at the same time, by a lock or
/// by refusing its commits. The methods may block, and are called one at a time.
///
/// ```
/// use std::sync::{Arc, Mutex};
/// use concrt_streams::blocks::scheduler::BoxError;
/// use concrt_streams::checkpoint::Store;
///
/// #[derive(Default)]
/// struct Ledger {
///     uncommitted: Vec<String>,
///     rows: Vec<String>,
///     checkpoint: Option<Vec<u8>>,
/// }
///
/// struct InMemory(Arc<Mutex<Ledger>>);
///
/// impl Store for InMemory {
///     fn load(&mut self) -> Result<Option<Vec<u8>>, BoxError> {
///         let mut ledger = self.0.lock().unwrap();
///         ledger.uncommitted.clear();
///         Ok(ledger.checkpoint.clone())
///     }
///
///     fn commit(&mut self, bytes: &[u8]) -> Result<(), BoxError> {
///         let Ledger { uncommitted, rows, checkpoint } = &mut *self.0.lock().unwrap();
///         rows.append(uncommitted);
///         *checkpoint = Some(bytes.to_vec());
///         Ok(())
///     }
/// }
/// ```
#[expect(clippy::missing_errors_doc, reason = "the errors are the implementor's")]
pub trait Store: Send + 'static {
    /// Returns the checkpoint that was committed last, or `None` for a new job.
    fn load(&mut self) -> Result<Option<Vec<u8>>, BoxError>;

    /// Called before the first item, once nothing can refuse the job any more.
    fn begin(&mut self) -> Result<(), BoxError> {
        Ok(())
    }

    /// Replaces the checkpoint, and makes the results since the previous commit durable with it.
    /// A crash or an error must leave all of that done, or none. An error fails the job.
    fn commit(&mut self, checkpoint: &[u8]) -> Result<(), BoxError>;

    /// Whether `commit` commits results. If so, no item flows until it has returned. Otherwise the
    /// job goes on meanwhile.
    fn has_results(&self) -> bool {
        true
    }
}

/// Takes the lock of a job, which is the file at `path`.
pub(super) fn lock_job(disk: &dyn Disk, path: &Path) -> Result<Box<dyn Send>, JobError> {
    disk.try_lock(path).map_err(JobError::in_file("lock", path))?.ok_or_else(|| {
        let cause = format!("the job is running already: another process has locked {path:?}");
        JobError::new(JobErrorKind::InUse, cause)
    })
}

/// A directory whose file `checkpoint` is replaced by a rename, which is the commit.
pub(super) struct Directory {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    _lock: Box<dyn Send>,
}

impl Directory {
    pub(super) fn open(disk: Arc<dyn Disk>, path: &Path) -> Result<Self, JobError> {
        disk.create_directory(path).map_err(JobError::in_file("create the directory", path))?;
        let lock = lock_job(&*disk, &path.join("lock"))?;
        // An earlier process may have been killed between a change and its sync.
        for directory in [parent(path), path] {
            disk.sync_directory(directory).map_err(JobError::in_file("sync", directory))?;
        }
        Ok(Self { disk, path: path.into(), _lock: lock })
    }

    pub(super) fn checkpoint(&self) -> PathBuf {
        self.path.join("checkpoint")
    }
}

impl Store for Directory {
    fn load(&mut self) -> Result<Option<Vec<u8>>, BoxError> {
        let file = match self.disk.open(&self.checkpoint(), Access::Read) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(file.len()?.try_into()?)?;
        Reader(file, 0).read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }

    fn commit(&mut self, checkpoint: &[u8]) -> Result<(), BoxError> {
        let next = self.path.join("checkpoint.next");
        let write = || {
            let file = self.disk.open(&next, Access::Create)?;
            file.write_all_at(0, checkpoint)?;
            file.set_len(checkpoint.len() as u64)?;
            file.sync()
        };
        write().map_err(JobError::in_file("write", &next))?;
        self.disk.rename(&next, &self.checkpoint()).map_err(JobError::in_file("rename", &next))?;
        Ok(self.disk.sync_directory(&self.path).map_err(JobError::in_file("sync", &self.path))?)
    }

    fn has_results(&self) -> bool {
        false
    }
}
