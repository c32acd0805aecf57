//! On whose behalf this thread runs: a block, an agent or a task group.
//!
//! The higher layers announce it, so that a wait deep inside user code can be interrupted, can
//! hand on finished results first, and can be named in a stall report.

mod current;
pub(crate) mod endings;

use std::any::Any;
use std::sync::{Arc, Weak};
use std::task::Waker;

pub use current::on_behalf_of;
pub(crate) use current::with_innermost;

use crate::error::{Error, ErrorKind, error};
use crate::event::Event;
use crate::waiters::Wakeups;

/// Something that runs user code.
pub trait Activity: Send + Sync {
    /// The name that its user knows it by.
    fn name(&self) -> &Arc<str>;

    /// Whether its work is no longer wanted.
    fn is_canceling(&self) -> bool;

    /// Has `waker` woken when [`Activity::is_canceling`] may have changed, unless what this returns is
    /// dropped first. One that is interrupted when it is canceled need not.
    fn watch_canceling(&self, _: &Waker) -> Option<Box<dyn Send>> {
        None
    }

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

    /// Records that its code has begun to wait, and for what if that has one name.
    fn begin_wait(&self, _: WaitKind, _: Option<Awaited>) {}

    /// Records the end of one of those waits.
    fn end_wait(&self, _: WaitKind) {}

    /// Counts messages that its code has sent to a block, or received from one, that an agent is tied to.
    fn count_messages(&self, _sent: usize, _received: usize) {}

    /// What its code is waiting for.
    fn awaited(&self) -> Option<Awaited> {
        None
    }

    /// Whether [`Activity::refuse_wait`] may ever give a reason. If so, it is interrupted when that changes.
    fn may_refuse_waits(&self) -> bool {
        false
    }

    /// Why its code must not go on with a wait for `object` that a stop alone would not end.
    fn refuse_wait(&self, _object: &dyn Activity) -> Option<Error> {
        None
    }

    /// At most so many others that a stall report is to look at, though no link or wait leads there.
    fn related(&self, _most: usize) -> Vec<Arc<dyn Activity>> {
        Vec::new()
    }

    /// What it is doing if it waits for nothing that is on record, as the end of a sentence.
    fn state(&self) -> Option<&'static str> {
        None
    }

    /// Whether its code is running, other than in a wait that is on record. A block does not say.
    fn is_running(&self) -> bool {
        false
    }

    /// Learns that its code will repeat a call that has failed.
    fn note_retry(&self, _retry: Retry) {}

    /// Whether it [releases](endings::release_endings) the endings that its code causes, with that code's outcome.
    fn holds_back_endings(&self) -> bool {
        false
    }

    /// The same object in a form that only its own layer knows.
    fn reveal(&self) -> Option<Box<dyn Any>> {
        None
    }

    /// Itself, for its own layer to find out its type.
    fn into_any(self: Arc<Self>) -> Option<Arc<dyn Any + Send + Sync>> {
        None
    }

    /// Hands on finished results, because the code that is running will not return soon.
    /// Tells whether there were any. The caller may be the monitor, so it runs no user code, and
    /// leaves whom to wake in `wakeups`.
    fn flush(&self, _wakeups: &mut Wakeups) -> bool {
        false
    }
}

/// A call that is to be tried again.
#[derive(Clone, Copy, Debug)]
pub struct Retry {
    /// How often it has failed.
    pub failures: u32,
    /// When it will be tried.
    pub at: std::time::Instant,
}

/// A wait, as a profile tells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitKind {
    /// For a message.
    Receive,
    /// For a block to take a message, or to process it.
    Send,
    /// For an event. Anyone may set one, so profiles and stall reports count this as running.
    Event,
    /// For a block or an agent to end or to answer.
    Other,
}

/// The waits that an activity's code is in.
#[derive(Debug, Default)]
pub struct OpenWaits {
    count: usize,
    latest: Option<Awaited>,
}

impl OpenWaits {
    /// Notes that a wait begins.
    pub fn begin(&mut self, awaited: Option<Awaited>) {
        (self.count, self.latest) = (self.count + 1, awaited);
    }

    /// Notes that a wait has ended.
    pub fn end(&mut self) {
        self.count = self.count.saturating_sub(1);
        self.latest.take_if(|_| self.count == 0);
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// What the latest to begin is for, until all have ended.
    pub fn latest(&self) -> Option<&Awaited> {
        self.latest.as_ref()
    }
}

/// A wait, as a stall report tells it: somebody "waits `verb` `object`".
#[derive(Clone, Debug)]
pub struct Awaited {
    /// Such as "for the end of".
    pub verb: &'static &'static str,
    /// What is waited for.
    pub object: Weak<dyn Activity>,
    /// Set if the wait is for an answer.
    pub question: Option<Question>,
}

impl Awaited {
    /// A wait that is no ask.
    pub fn new(verb: &'static &'static str, object: Weak<dyn Activity>) -> Self {
        Self { verb, object, question: None }
    }
}

/// What the record of a wait knows of an ask.
#[derive(Clone, Debug)]
pub struct Question {
    /// The asker holds it while it waits, and whoever is to answer until that is done.
    pub slot: Weak<dyn Send + Sync>,
    /// The message is for the successor of the actor that is waited for.
    pub is_behind_end: bool,
}

/// Looks at the agent or block that is running, if one is.
#[inline]
pub fn with_activity<R>(look: impl FnOnce(&Arc<dyn Activity>) -> R) -> Option<R> {
    with_innermost(|activity| look(activity.outer().unwrap_or(activity)))
}

/// Has the current activity hand on its finished results, before its code does something long.
pub fn flush_activity() {
    endings::go_on();
    if let Some(activity) = with_activity(Arc::clone) {
        activity.flush(&mut Wakeups::default());
    }
}

#[cold]
pub(crate) fn stopped(name: &Arc<str>) -> Error {
    error(ErrorKind::Canceled, Some(name), "it was asked to stop")
}
