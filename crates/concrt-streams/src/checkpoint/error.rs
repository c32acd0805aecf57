//! Why a job is refused, or fails.

use std::fmt;
use std::path::Path;

use concrt_blocks::scheduler::{BoxError, Error, ErrorKind};

/// Why a job cannot be opened, run or saved. A run returns it as a cause, which
/// [`Error::downcast_ref`] finds.
#[derive(thiserror::Error)]
pub struct JobError {
    kind: JobErrorKind,
    message: String,
    source: Option<BoxError>,
}

/// The kind of a [`JobError`]. All but `Failed` are refusals, which leave the checkpoint and the
/// outputs as they were.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JobErrorKind {
    /// Another process has the job, or another `Job` in this one.
    InUse,
    /// An input is not the one that the job was reading.
    InputChanged,
    /// An input has grown, after the job has given results for its end.
    InputGrew,
    /// An output is shorter than the checkpoint says, or has other contents.
    OutputChanged,
    /// The checkpoint is cut off, or has been changed.
    Damaged,
    /// A later version of concrt has written the checkpoint, in a format that this one cannot read.
    NewerFormat,
    /// A source, a state or an output has another name, type or window than in the checkpoint.
    ProgramChanged,
    /// The pipeline has a stage whose state would not be saved.
    Unsaved,
    /// The job is put together wrongly, for example with one file as its input and its output.
    Invalid,
    /// The file system, the store or a type's serde code has failed.
    Failed,
}

impl JobError {
    /// Makes an error, for a [`Store`](super::Store) or a [`Resume`](super::Resume) to return.
    pub fn new(kind: JobErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), source: None }
    }

    /// Returns what kind of error this is.
    pub fn kind(&self) -> JobErrorKind {
        self.kind
    }

    /// Returns a function that puts `message` before a cause. The result has this `kind`, unless
    /// the cause has one of its own.
    pub(super) fn around<E: Into<BoxError>>(
        kind: JobErrorKind,
        message: impl fmt::Display,
    ) -> impl FnOnce(E) -> Self {
        move |cause| {
            let cause = cause.into();
            let kind = cause.downcast_ref().map_or(kind, Self::kind);
            Self { kind, message: message.to_string(), source: Some(cause) }
        }
    }

    /// Returns a function that makes the error for a failure to `act` on the file at `path`.
    pub(super) fn in_file(act: &str, path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::around(JobErrorKind::Failed, format!("cannot {act} {path:?}"))(cause)
    }
}

pub(super) fn refuse<T>(kind: JobErrorKind, message: impl Into<String>) -> Result<T, JobError> {
    Err(JobError::new(kind, message))
}

impl fmt::Display for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use JobErrorKind::{Damaged, InputChanged, InputGrew, OutputChanged, ProgramChanged};

        f.write_str(&self.message)?;
        self.source.iter().try_for_each(|cause| write!(f, ": {cause}"))?;
        let has_advice = self.source.as_ref().is_some_and(|cause| cause.is::<Self>());
        match self.kind {
            InputChanged | InputGrew | OutputChanged | Damaged | ProgramChanged if !has_advice => {
                f.write_str("; to begin the job anew, delete its checkpoint")
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({self})", self.kind)
    }
}

impl From<JobError> for Error {
    fn from(error: JobError) -> Self {
        let has_failed = error.kind == JobErrorKind::Failed;
        Self::new(if has_failed { ErrorKind::Failed } else { ErrorKind::InvalidState }, error)
    }
}
