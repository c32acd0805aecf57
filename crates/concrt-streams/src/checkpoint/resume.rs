//! Sources of the user's own.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use concrt_blocks::Pipeline;
use concrt_blocks::scheduler::BoxError;
use futures_core::Stream;

use super::error::{JobError, JobErrorKind};
use super::format::{Label, Part, Role};
use super::gate::Gate;
use super::job::Job;
use super::types::Type;
use crate::encoding::{Data, Encoder};
use crate::feeds::Feed;
use crate::shelf::lock;

/// A source that can go on from a position, and then gives the same items as it did before. Give it
/// to [`Job::source`].
///
/// ```
/// use std::task::{Context, Poll};
/// use concrt_streams::blocks::scheduler::BoxError;
/// use concrt_streams::checkpoint::{Job, Resume, Save};
/// # let folder = tempfile::tempdir()?;
/// # std::env::set_current_dir(&folder)?;
///
/// struct Pages(std::ops::Range<u32>);
///
/// impl Resume for Pages {
///     type Item = u32;
///     type Position = u32;
///
///     fn poll_next(&mut self, _: &mut Context<'_>) -> Poll<Option<Result<u32, BoxError>>> {
///         Poll::Ready(self.0.next().map(Ok))
///     }
///
///     fn position(&self) -> u32 {
///         self.0.start
///     }
///
///     fn resume(&mut self, position: u32) -> Result<(), BoxError> {
///         Ok(self.0.start = position)
///     }
/// }
///
/// let pages = Job::open("sum.job")?.source("pages", Pages(1..5))?;
/// assert_eq!(pages.saved("sum").fold(0, |sum, page| sum + page)?, 10);
/// # Ok::<(), BoxError>(())
/// ```
pub trait Resume: Send + 'static {
    /// What the source gives.
    type Item: Send + 'static;
    /// A place between two items.
    type Position: Data;

    /// Returns the next item, or `None` at the end, as a `Stream` does. An error fails the job.
    ///
    /// The call may do a short read that blocks. To wait for longer, it must return `Pending` and
    /// wake `cx` later, since a checkpoint and a stop both wait for the call.
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Self::Item, BoxError>>>;

    /// Returns the place after the items that `poll_next` has returned.
    fn position(&self) -> Self::Position;

    /// Moves to a `position` of an earlier run. In a job that resumes, this is the first call.
    ///
    /// # Errors
    /// An error refuses the job, as `InputChanged` unless it is a [`JobError`]. Return one if the
    /// position is gone, or belongs to another input.
    fn resume(&mut self, position: Self::Position) -> Result<(), BoxError>;
}

impl Job {
    /// Begins the pipeline with the items of `source`, whose position is saved under this `name`.
    /// [`Resume`] has an example.
    ///
    /// If the job has given results for the source's end, one more item fails the run with
    /// `InputGrew`.
    ///
    /// # Errors
    /// `ProgramChanged`, `Invalid` if another source has the name, or the error of
    /// [`Resume::resume`].
    pub fn source<'env, R: Resume>(
        &self,
        name: &str,
        mut source: R,
    ) -> Result<Pipeline<'env, R::Item>, JobError> {
        let label = Label::new(Role::Source, name, "position", &[Type::of::<R::Position>()]);
        let (is_sealed, position) = self.saved(&label)?.unzip();
        if let Some(position) = position {
            let refusal =
                JobError::around(JobErrorKind::InputChanged, format!("cannot resume {label}"));
            source.resume(position).map_err(refusal)?;
        }
        let is_sealed = is_sealed == Some(true);
        let (part, hooks) =
            self.add_source(is_sealed, |gate| Position { label, gate, encoded: Mutex::default() })?;
        let items = Items { source, part, is_sealed, state: ItemsState::Starting };
        Ok(hooks.into_iter().fold(Pipeline::from_stream(items).name(name), Pipeline::hook))
    }
}

struct Position {
    label: Label,
    gate: Arc<Gate>,
    /// The latest position that the source has recorded.
    encoded: Mutex<Vec<u8>>,
}

impl Part for Position {
    fn label(&self) -> &Label {
        &self.label
    }

    /// Writes a tuple of whether the source is sealed, and its position.
    fn save(&self, out: &mut Encoder<'_>) -> Result<(), BoxError> {
        /// How MessagePack begins an array of two values.
        const PAIR: u8 = 0x92;
        out.0.push(PAIR);
        out.put(&self.gate.is_sealed())?;
        out.0.extend_from_slice(&lock(&self.encoded));
        Ok(())
    }
}

/// The items of a source, as far as its gate lets them pass.
struct Items<R: Resume> {
    source: R,
    part: Arc<Position>,
    /// Whether the source was sealed before this run.
    is_sealed: bool,
    state: ItemsState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ItemsState {
    /// The source has given an item since the gate was last asked.
    Flowing,
    /// The gate must be asked before the next item.
    Starting,
    /// Like `Starting`, and the source has had nothing to give.
    Quiet,
    Ended,
}

impl<R: Resume> Items<R> {
    fn record_position(&self) -> Result<(), BoxError> {
        let mut encoded = Vec::new();
        Encoder(&mut encoded).put(&self.source.position())?;
        *lock(&self.part.encoded) = encoded;
        Ok(())
    }

    fn end(&mut self, is_whole: bool) -> Result<(), BoxError> {
        self.state = ItemsState::Ended;
        self.record_position().map(|()| self.part.gate.end(is_whole))
    }

    /// Returns the source's answer, in all cases but that of one item after another.
    #[cold]
    fn note(
        &mut self,
        answer: Poll<Option<Result<R::Item, BoxError>>>,
    ) -> Poll<Option<Result<R::Item, BoxError>>> {
        let gate = &self.part.gate;
        match answer {
            Poll::Ready(None) => return Poll::Ready(self.end(true).err().map(Err)),
            Poll::Ready(Some(Ok(_))) if self.is_sealed => {
                self.state = ItemsState::Ended;
                let label = &self.part.label;
                let cause =
                    format!("{label} has grown, but the job has given the results for its end");
                return Poll::Ready(Some(
                    Err(JobError::new(JobErrorKind::InputGrew, cause).into()),
                ));
            }
            Poll::Ready(Some(_)) => {
                gate.set_quiet(false);
                gate.note_progress();
                self.state =
                    if self.is_sealed { ItemsState::Starting } else { ItemsState::Flowing };
            }
            Poll::Pending if self.state == ItemsState::Quiet => {}
            Poll::Pending => {
                gate.set_quiet(true);
                self.state = ItemsState::Quiet;
            }
        }
        answer
    }
}

impl<R: Resume> Unpin for Items<R> {}

impl<R: Resume> Stream for Items<R> {
    type Item = Result<R::Item, BoxError>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        if this.state != ItemsState::Flowing || this.part.gate.is_shut() {
            match this.state {
                ItemsState::Ended => return Poll::Ready(None),
                ItemsState::Flowing => this.state = ItemsState::Starting,
                _ => {}
            }
            if let Err(error) = this.record_position() {
                this.state = ItemsState::Ended;
                return Poll::Ready(Some(Err(error)));
            }
            if !std::task::ready!(this.part.gate.poll_pass(cx.waker())) {
                return Poll::Ready(None);
            }
        }
        match this.source.poll_next(cx) {
            item @ Poll::Ready(Some(_)) if this.state == ItemsState::Flowing => item,
            answer => this.note(answer),
        }
    }
}

impl<R: Resume> Drop for Items<R> {
    /// A source that is dropped before its end has been stopped. If its position cannot be
    /// recorded, its gate never ends, which fails the last checkpoint.
    fn drop(&mut self) {
        if self.state != ItemsState::Ended && !std::thread::panicking() {
            _ = self.end(false);
        }
    }
}
