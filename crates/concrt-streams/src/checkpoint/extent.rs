//! Recognizes the beginning of a file again, in a time that does not depend on its length.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::disk::{File, Reader};
use super::error::{JobError, JobErrorKind, refuse};

/// How many bytes are compared at each end of an extent.
const SAMPLE: u64 = 64 << 10;

/// The bytes of a file that a job has read or written.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Extent {
    pub(super) bytes: u64,
    /// The CRC-32 of the first [`SAMPLE`] bytes, followed by the last.
    sample: u32,
}

impl Extent {
    pub(super) fn of(file: &Arc<dyn File>, bytes: u64) -> io::Result<Self> {
        let mut buffer = vec![0; SAMPLE.min(bytes) as usize];
        let mut sample = crc32fast::Hasher::new();
        for start in [0, bytes.saturating_sub(SAMPLE)] {
            Reader(file.clone(), start).read_exact(&mut buffer).map_err(|error| {
                let is_short = error.kind() == io::ErrorKind::UnexpectedEof;
                if is_short { io::Error::new(error.kind(), "it has been cut short") } else { error }
            })?;
            sample.update(&buffer);
        }
        Ok(Self { bytes, sample: sample.finalize() })
    }

    /// Refuses `file` with an error of this `kind`, unless it begins with the extent. `done` says
    /// what the job has done to the extent. Returns the file's length.
    pub(super) fn check(
        self,
        (file, path): (&Arc<dyn File>, &Path),
        kind: JobErrorKind,
        done: &str,
    ) -> Result<u64, JobError> {
        let (length, bytes) = (file.len().map_err(JobError::in_file("read", path))?, self.bytes);
        if length < bytes {
            let cause = format!("{path:?} has {length} bytes, but the job has {done} {bytes}");
            return refuse(kind, cause);
        }
        if Self::of(file, bytes).map_err(JobError::in_file("read", path))? != self {
            let cause =
                format!("{path:?} does not begin with the {bytes} bytes that the job has {done}");
            return refuse(kind, cause);
        }
        Ok(length)
    }
}
