//! On whose behalf this thread runs: a block, an agent or a task group.
//!
//! The higher layers announce it, so that a wait deep inside user code can be interrupted, can
//! hand on finished results first, and can be named in a stall report.

mod current;

use std::any::Any;
use std::sync::{Arc, Weak};

pub use current::on_behalf_of;
pub(crate) use current::with_innermost;

use crate::error::error;
use crate::{Error, ErrorKind, Event, Result};

/// Something that runs user code.
pub trait Activity: Send + Sync {
    /// The name that its user knows it by.
    fn name(&self) -> &Arc<str>;

    /// Whether its work is no longer wanted.
    fn is_canceling(&self) -> bool;

    /// Whether its receives, sleeps and event waits are to end.
    fn is_interrupted(&self) -> bool {
        false
    }

    /// The event that is set when it is interrupted, if it can be.
    fn interrupt(&self) -> Option<&Event> {
        None
    }

    /// The agent or block that it is merely a part of, and that stands for it in reports.
    fn outer(&self) -> Option<&Arc<dyn Activity>> {
        None
    }

    /// Records what its code is waiting for, or with `None` that the wait is over.
    fn set_awaited(&self, _: Option<Awaited>) {}

    /// What its code is waiting for.
    fn awaited(&self) -> Option<Awaited> {
        None
    }

    /// What it is doing if it waits for nothing that is on record, as the end of a sentence.
    fn state(&self) -> Option<&'static str> {
        None
    }

    /// Whether it will itself fail the sender or receiver with this id, if it fails.
    fn is_tied_to(&self, _: u64) -> bool {
        false
    }

    /// The same object in a form that only its own layer knows.
    fn reveal(&self) -> Option<Box<dyn Any>> {
        None
    }

    /// Hands on finished results, because the code that is running will not return soon.
    /// Tells whether there were any.
    fn flush(&self) -> bool {
        false
    }
}

/// A wait, as a stall report tells it: somebody "waits `verb` `object`".
#[derive(Clone, Debug)]
pub struct Awaited {
    pub verb: &'static &'static str,
    pub object: Weak<dyn Activity>,
}

/// Keeps a wait on record with the activity that is in it.
#[derive(Debug, Default)]
pub struct OnRecord(Option<Weak<dyn Activity>>);

impl OnRecord {
    /// Records the wait with the current activity, the first time that it is called in one.
    pub fn note(&mut self, awaited: impl FnOnce() -> Awaited) {
        if self.0.is_none() {
            self.0 = with_activity(|activity| {
                activity.set_awaited(Some(awaited()));
                Arc::downgrade(activity)
            });
        }
    }

    /// Who is waiting.
    pub fn party(&self) -> Option<Weak<dyn Activity>> {
        self.0.clone()
    }
}

impl Drop for OnRecord {
    #[inline]
    fn drop(&mut self) {
        if let Some(activity) = self.0.as_ref().and_then(Weak::upgrade) {
            activity.set_awaited(None);
        }
    }
}

/// Looks at the agent or block that is running, if one is. `look` must not run user code.
#[inline]
pub fn with_activity<R>(look: impl FnOnce(&Arc<dyn Activity>) -> R) -> Option<R> {
    with_innermost(|activity| look(activity.outer().unwrap_or(activity)))
}

/// The current activity, if there is one.
pub fn current_activity() -> Option<Arc<dyn Activity>> {
    with_activity(Arc::clone)
}

/// Has the current activity hand on its finished results, before its code does something long.
pub fn flush_activity() {
    if let Some(activity) = current_activity() {
        activity.flush();
    }
}

/// Fails if the current activity has been asked to stop waiting.
#[inline]
pub fn check_stop() -> Result<()> {
    let check =
        |activity: &Arc<dyn Activity>| activity.is_interrupted().then(|| stopped(activity.name()));
    with_activity(check).flatten().map_or(Ok(()), Err)
}

#[cold]
pub(crate) fn stopped(name: &Arc<str>) -> Error {
    error(ErrorKind::Canceled, Some(name), "it was asked to stop")
}
