//! A file that a job appends to, and that is cut back to the checkpoint when the job resumes.

use std::fmt;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use concrt_blocks::scheduler::BoxError;

use super::disk::{Access, Disk, File, parent};
use super::error::{JobError, JobErrorKind, refuse};
use super::extent::Extent;
use super::format::{Label, Part};
use crate::encoding::Encoder;
use crate::shelf::lock;

/// The buffer is written to the file once it has this many bytes.
const BUFFER: usize = 64 << 10;

const NOT_BEGUN: &str = "its job is not running; take the pipeline's source from the job, and give \
                         a header to `Job::file_with_header`";
const ENDED: &str = "its job has ended; write a total inside the pipeline, after a saved \
                     `fold_by_key` with one key";

/// A file that a job appends to, as [`Job::file`](super::Job::file) returns it. It has a buffer,
/// and `write!` and `writeln!` work on it. Clones append to the same file, and each call's bytes
/// stay together.
///
/// Writing is an error while the job is not running, since no checkpoint would count the bytes.
/// For a first line, use [`Job::file_with_header`](super::Job::file_with_header).
///
/// It is no [`Write`], because a buffer around it would hide bytes from the checkpoints, and lose
/// them in a crash. [`write_with`](Self::write_with) lends one for a moment:
///
/// ```compile_fail,E0277
/// # fn f(output: concrt_streams::checkpoint::Output) {
/// let buffered = std::io::BufWriter::new(output);
/// # }
/// ```
#[derive(Clone)]
pub struct Output {
    file: Arc<OutputFile>,
    /// Where the user's code writes, with no lock held.
    scratch: Vec<u8>,
}

impl Output {
    pub(super) fn new(file: Arc<OutputFile>) -> Self {
        Self { file, scratch: Vec::new() }
    }

    /// Appends `bytes`.
    ///
    /// # Errors
    /// If the job is not running, or the file cannot be written. In the second case the job takes
    /// no more checkpoints and fails, even if you ignore the error.
    pub fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.append(bytes)
    }

    /// Appends formatted text. `write!` and `writeln!` call this.
    ///
    /// # Errors
    /// Those of [`write_all`](Self::write_all).
    pub fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> io::Result<()> {
        self.write_with(|out| out.write_fmt(text))
    }

    /// Appends what `write` writes, unless that fails. Use this for a library that needs a writer,
    /// as in `output.write_with(|out| serde_json::to_writer(out, &visit))`.
    ///
    /// # Errors
    /// The error of `write`, and those of [`write_all`](Self::write_all).
    pub fn write_with<E: Into<io::Error>>(
        &mut self,
        write: impl FnOnce(&mut dyn Write) -> Result<(), E>,
    ) -> io::Result<()> {
        self.scratch.clear();
        write(&mut self.scratch).map_err(Into::into)?;
        self.file.append(&self.scratch)
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Output").field(&self.file.path).finish()
    }
}

pub(super) struct OutputFile {
    label: Label,
    pub(super) path: PathBuf,
    state: Mutex<OutputState>,
}

struct OutputState {
    /// Why nothing can be written, if that is so.
    closed: Option<(ErrorKind, String)>,
    /// For a new output this is `None` until the run is about to begin.
    file: Option<Arc<dyn File>>,
    /// How many bytes come before the buffer.
    length: u64,
    buffer: Vec<u8>,
    needs_sync: bool,
}

impl OutputFile {
    /// Returns the output at `path`, of which the checkpoint may have a `saved` extent. Without one
    /// it begins with the `header`. This changes no file.
    pub(super) fn new(
        label: Label,
        (disk, path): (&dyn Disk, &Path),
        saved: Option<Extent>,
        header: &[u8],
    ) -> Result<Self, JobError> {
        let mut state = OutputState::closed(NOT_BEGUN);
        if let Some(extent) = saved {
            let file = match disk.open(path, Access::Write) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    let bytes = extent.bytes;
                    let cause =
                        format!("{path:?} is missing, but the job has written {bytes} bytes to it");
                    return refuse(JobErrorKind::OutputChanged, cause);
                }
                file => file.map_err(JobError::in_file("open", path))?,
            };
            extent.check((&file, path), JobErrorKind::OutputChanged, "written")?;
            (state.file, state.length) = (Some(file), extent.bytes);
        } else {
            state.buffer = header.into();
        }
        Ok(Self { label, path: path.into(), state: Mutex::new(state) })
    }

    /// Opens the file if it is new to the job, and creates it if it is missing.
    pub(super) fn create(&self, disk: &dyn Disk) -> Result<(), JobError> {
        let mut state = lock(&self.state);
        if state.file.is_none() {
            let created = disk.open(&self.path, Access::Create);
            state.file = Some(created.map_err(JobError::in_file("create", &self.path))?);
        }
        Ok(())
    }

    /// Cuts the file back to what the checkpoint has, and lets the run write to it.
    pub(super) fn begin(&self, disk: &dyn Disk) -> Result<(), JobError> {
        let mut state = lock(&self.state);
        state.file().set_len(state.length).map_err(JobError::in_file("write", &self.path))?;
        // An empty file may have just been created.
        if state.length == 0 {
            let directory = parent(&self.path);
            disk.sync_directory(directory).map_err(JobError::in_file("sync", directory))?;
        }
        (state.closed, state.needs_sync) = (None, true);
        Ok(())
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let mut state = lock(&self.state);
        self.check_open(&state)?;
        state.buffer.extend_from_slice(bytes);
        if state.buffer.len() < BUFFER { Ok(()) } else { self.flush(&mut state) }
    }

    fn check_open(&self, state: &OutputState) -> io::Result<()> {
        let Some((kind, cause)) = &state.closed else { return Ok(()) };
        Err(io::Error::new(*kind, format!("cannot write {:?}: {cause}", self.path)))
    }

    /// Writes the buffer to the file. A failure closes the output, so that no checkpoint can count
    /// bytes that are missing.
    fn flush(&self, state: &mut OutputState) -> io::Result<()> {
        if state.closed.is_none() && !state.buffer.is_empty() {
            if let Err(error) = state.file().write_all_at(state.length, &state.buffer) {
                state.closed = Some((error.kind(), error.to_string()));
            }
            state.length += state.buffer.len() as u64;
            state.buffer.clear();
            state.needs_sync = true;
        }
        self.check_open(state)
    }

    /// Makes what the latest `save` has counted outlast a crash. The run may write meanwhile.
    pub(super) fn sync(&self) -> Result<(), JobError> {
        let mut state = lock(&self.state);
        let file = std::mem::take(&mut state.needs_sync).then(|| state.file().clone());
        drop(state);
        file.map_or(Ok(()), |file| file.sync()).map_err(JobError::in_file("sync", &self.path))
    }

    pub(super) fn close(&self) {
        let mut state = lock(&self.state);
        // Only a run that has failed leaves bytes here. They help to find out why it has, and the
        // next run cuts them off.
        _ = self.flush(&mut state);
        *state = OutputState::closed(ENDED);
    }
}

impl OutputState {
    fn closed(cause: &str) -> Self {
        let closed = Some((ErrorKind::Other, cause.into()));
        Self { closed, file: None, length: 0, buffer: Vec::new(), needs_sync: false }
    }

    fn file(&self) -> &Arc<dyn File> {
        self.file.as_ref().expect("the file is open from before the run to its end")
    }
}

impl Part for OutputFile {
    fn label(&self) -> &Label {
        &self.label
    }

    fn save(&self, out: &mut Encoder<'_>) -> Result<(), BoxError> {
        let mut state = lock(&self.state);
        self.flush(&mut state)?;
        out.put(&Extent::of(state.file(), state.length)?)
    }
}
