//! Jobs that take checkpoints. `properties` resumes every operator, and the crate's own tests crash
//! the disk.

mod files;
mod format;
mod kills;
mod refusals;
#[cfg(all(feature = "sqlite", target_os = "linux", target_arch = "x86_64"))]
mod sqlite;
mod stages;
pub mod support;
mod timing;

use std::fmt::Debug;
use std::path::PathBuf;

use concrt_streams::blocks::scheduler::{BoxError, Error, ErrorKind};
use concrt_streams::checkpoint::{JobError, JobErrorKind};
use concrt_testing::assert_says;

/// A directory that is deleted at the end of the test.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }
}

#[track_caller]
fn assert_fails<T: Debug>(
    outcome: Result<T, impl Into<BoxError>>,
    kind: JobErrorKind,
    words: &[&str],
) {
    let error = Error::new(ErrorKind::Failed, outcome.map_err(Into::into).unwrap_err());
    assert_eq!(error.downcast_ref().map(JobError::kind), Some(kind), "{error}");
    assert_says(&error, words);
}
