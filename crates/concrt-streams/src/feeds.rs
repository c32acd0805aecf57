//! What the stages know of a job's sources, which are the *feeds* of all stages after them.
//!
//! A job holds its sources up for each checkpoint, and may stop them before their end. A pipeline
//! that is no job has no feeds.

use std::sync::Arc;
use std::time::Duration;

use concrt_blocks::{Pipeline, RunHook};

/// A source of a job.
pub(crate) trait Feed: Send + Sync {
    /// Whether the source has given its last item, and has not just been stopped.
    fn has_ended(&self) -> bool;

    /// Whether the source has had no item to give for `quiet`, and is not being held up.
    fn is_idle(&self, quiet: Duration) -> bool;

    /// Adds a hold on the source, or takes one away.
    fn hold(&self, is_held: bool);

    /// Records that there is something new to save.
    fn note_progress(&self);

    /// Records that results have been given for the source's end, so that it must never grow.
    fn seal(&self);
}

/// The hook by which later stages find a source.
#[cfg_attr(not(feature = "checkpoint"), allow(dead_code))]
pub(crate) struct FeedHook(pub(crate) Arc<dyn Feed>);

impl RunHook for FeedHook {}

/// Marks a stage whose state, if it has any, is a part of the checkpoint.
pub(crate) struct Covered;

impl RunHook for Covered {}

#[derive(Clone, Default)]
pub(crate) struct Feeds(Vec<Arc<dyn Feed>>);

impl Feeds {
    pub(crate) fn of<T: Send + 'static>(pipeline: &Pipeline<'_, T>) -> Self {
        Self(pipeline.hooks::<FeedHook>().map(|hook| hook.0.clone()).collect())
    }

    pub(crate) fn is_job(&self) -> bool {
        !self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &dyn Feed> {
        self.0.iter().map(|feed| &**feed)
    }
}

impl<'a> FromIterator<&'a Feeds> for Feeds {
    fn from_iter<I: IntoIterator<Item = &'a Feeds>>(all: I) -> Self {
        Self(all.into_iter().flat_map(|feeds| feeds.0.clone()).collect())
    }
}

/// Marks the last stage of `pipeline` as [`Covered`], if the pipeline is a job.
pub(crate) fn covered<T: Send + 'static>(pipeline: Pipeline<'_, T>) -> Pipeline<'_, T> {
    if Feeds::of(&pipeline).is_job() { pipeline.hook(Arc::new(Covered)) } else { pipeline }
}
