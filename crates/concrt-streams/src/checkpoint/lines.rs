//! The lines of a file, as a source of a job.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use concrt_blocks::scheduler::BoxError;
use concrt_blocks::{LinePosition, LineTracker, Lines, Pipeline};
use serde::{Deserialize, Serialize};

use super::disk::{Access, File, Reader};
use super::error::{JobError, JobErrorKind, refuse};
use super::extent::Extent;
use super::format::{Label, Part, Role};
use super::gate::Gate;
use super::job::{Job, SourceHooks};
use crate::encoding::Encoder;
use crate::feeds::Feed;
use crate::shelf::lock;

impl Job {
    /// Begins the pipeline with the lines of the file at `path`, as [`Pipeline::lines`] does. A job
    /// that resumes goes on after the checkpoint's line, and the lines' numbers go on too.
    ///
    /// The file may have grown since, or have been renamed. The job knows its files by the order of
    /// these calls, and by the first and the last 64 KiB that it has read of each.
    ///
    /// # Errors
    /// `InputChanged`, `InputGrew`, `ProgramChanged`, or `Failed` if `path` is not a regular file
    /// that can be read.
    #[track_caller]
    pub fn lines<'env>(&self, path: impl AsRef<Path>) -> Result<Lines<'env>, JobError> {
        let (source, hooks) = self.open_lines(path.as_ref())?;
        Ok(track(Pipeline::lines(source.reader()), source, hooks))
    }

    /// Like [`lines`](Self::lines), for lines that need not be UTF-8.
    ///
    /// # Errors
    /// Those of [`lines`](Self::lines).
    #[track_caller]
    pub fn byte_lines<'env>(&self, path: impl AsRef<Path>) -> Result<Lines<'env, [u8]>, JobError> {
        let (source, hooks) = self.open_lines(path.as_ref())?;
        Ok(track(Pipeline::byte_lines(source.reader()), source, hooks))
    }

    /// Returns where each file of [`lines`](Self::lines) so far goes on, in the order of the calls.
    pub fn resumed_at(&self) -> Vec<LinePosition> {
        lock(&self.starts).clone()
    }

    fn open_lines(&self, path: &Path) -> Result<(Arc<LinesSource>, SourceHooks), JobError> {
        let opened = self.shared.disk.open(path, Access::Read);
        let file = opened.map_err(JobError::in_file("read", path))?;
        let number = lock(&self.starts).len() + 1;
        let label = Label::new(Role::Source, format!("lines {number}"), "lines", &[]);
        let saved = self.saved::<SavedLines>(&label)?;
        let start = saved.map(|saved| saved.check(&file, path)).transpose()?.unwrap_or_default();

        let added = self.add_source(saved.is_some_and(|saved| saved.sealed), |gate| {
            LinesSource { label, path: path.into(), file, gate, position: Mutex::new(start) }
        })?;
        lock(&self.starts).push(start);
        self.shared.set_up(|setup| {
            setup.inputs.push(path.into());
            Ok(added)
        })
    }
}

fn track<L: ?Sized + 'static>(
    lines: Lines<'_, L>,
    source: Arc<LinesSource>,
    hooks: SourceHooks,
) -> Lines<'_, L> {
    let start = *lock(&source.position);
    hooks.into_iter().fold(lines.track(start, Tracker(source)), Lines::hook)
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct SavedLines {
    sealed: bool,
    lines: u64,
    extent: Extent,
}

impl SavedLines {
    /// Returns where to go on in `file`, if it is the one that was being read.
    fn check(self, file: &Arc<dyn File>, path: &Path) -> Result<LinePosition, JobError> {
        let Self { sealed, lines, extent: extent @ Extent { bytes, .. } } = self;
        if extent.check((file, path), JobErrorKind::InputChanged, "read")? > bytes {
            let mut last = [b'\n'];
            if let Some(offset) = bytes.checked_sub(1) {
                file.read_at(offset, &mut last).map_err(JobError::in_file("read", path))?;
            }
            let why = if sealed {
                Some("given the results for its end")
            } else {
                (last != [b'\n']).then_some("read its last line, which had no ending then")
            };
            if let Some(why) = why {
                let cause =
                    format!("{path:?} has grown beyond {bytes} bytes, but the job has {why}");
                return refuse(JobErrorKind::InputGrew, cause);
            }
        }
        Ok(LinePosition { lines, bytes })
    }
}

struct LinesSource {
    label: Label,
    path: PathBuf,
    file: Arc<dyn File>,
    gate: Arc<Gate>,
    position: Mutex<LinePosition>,
}

impl LinesSource {
    fn reader(&self) -> Reader {
        Reader(self.file.clone(), lock(&self.position).bytes)
    }
}

impl Part for LinesSource {
    fn label(&self) -> &Label {
        &self.label
    }

    fn save(&self, out: &mut Encoder<'_>) -> Result<(), BoxError> {
        let LinePosition { lines, bytes } = *lock(&self.position);
        let extent =
            Extent::of(&self.file, bytes).map_err(JobError::in_file("read", &self.path))?;
        out.put(&SavedLines { sealed: self.gate.is_sealed(), lines, extent })
    }
}

struct Tracker(Arc<LinesSource>);

impl LineTracker for Tracker {
    fn poll_go_on(&mut self, position: LinePosition, waker: &Waker) -> Poll<bool> {
        let LinesSource { gate, position: latest, .. } = &*self.0;
        let before = std::mem::replace(&mut *lock(latest), position);
        if before != position {
            gate.note_progress();
        }
        // A sealed file was found to end here, and must not be read if it has grown since.
        if gate.is_sealed() { false.into() } else { gate.poll_pass(waker) }
    }

    fn end(&mut self, position: LinePosition, is_whole: bool) {
        *lock(&self.0.position) = position;
        self.0.gate.end(is_whole || self.0.gate.is_sealed());
    }
}
