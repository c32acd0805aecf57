//! The one error type of this layer and those above, and the capture of panics into it.

mod advice;
mod cause;

use std::any::Any;
use std::error::Error as StdError;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use advice::advice;
use cause::Cause;

/// Any error that user code returns.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// A result whose error is [`Error`] unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The target has no room now.
    #[error("is full")]
    Full,
    /// The source has no message now.
    #[error("is empty")]
    Empty,
    /// The target's filter does not want the message.
    #[error("declined the message")]
    Declined,
    /// The block ended normally, or takes no more input.
    #[error("is closed")]
    Closed,
    /// The deadline of a wait passed.
    #[error("timed out")]
    TimedOut,
    /// The block or agent was canceled, or the waiting agent was asked to stop.
    #[error("was canceled")]
    Canceled,
    /// User code returned an error.
    #[error("failed")]
    Failed,
    /// User code panicked.
    #[error("panicked")]
    Panicked,
    /// No link wanted a message.
    #[error("could not route a message")]
    Unrouted,
    /// A request was dropped unanswered.
    #[error("did not reply")]
    NoReply,
    /// A blocking wait would need more threads than the policy allows.
    #[error("has too many threads")]
    TooManyThreads,
    /// A policy contradicts itself.
    #[error("has an invalid policy")]
    InvalidPolicy,
    /// The call makes no sense here or now.
    #[error("is not allowed")]
    InvalidState,
    /// The operating system refused something.
    #[error("was refused by the operating system")]
    Os,
}

/// What happened, to which block, agent or scheduler, and why. It is cheap to clone.
///
/// ```
/// use concrt_scheduler::{CurrentScheduler, ErrorKind};
///
/// let error = CurrentScheduler::get().spawn(|| panic!("boom")).join().unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Panicked);
/// assert_eq!(error.to_string(), "the task panicked: boom");
/// ```
#[derive(Clone)]
pub struct Error(Arc<Details>);

/// Behind one pointer, so that a `Result` of a word fits in registers.
#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    origin: Option<Arc<str>>,
    cause: Option<Arc<Cause>>,
    /// If it is a panic or passes one on: whether a user's code has been given that panic.
    is_panic_seen: Option<Arc<AtomicBool>>,
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The name of the block, agent or scheduler where it happened.
    pub fn origin(&self) -> Option<&str> {
        self.0.origin.as_deref()
    }

    /// The nearest cause of type `E`, however many blocks and agents passed it on.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        let mut causes =
            std::iter::successors(self.cause(), |&cause| match cause.downcast_ref::<Self>() {
                Some(ours) => ours.cause(),
                None => cause.source(),
            });
        causes.find_map(|cause| cause.downcast_ref())
    }

    /// The flag that all errors share which pass on one panic.
    pub(crate) fn is_panic_seen(&self) -> Option<&Arc<AtomicBool>> {
        self.0.is_panic_seen.as_ref()
    }

    fn cause(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.cause.as_ref().map(|cause| cause.get())
    }
}

/// Of a chain of more than 32 errors it prints the outermost, and the innermost with its cause.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if cause::is_found(self) {
            return Ok(());
        }
        let Details { kind, origin, cause, .. } = &*self.0;
        match (origin, kind) {
            (Some(origin), ErrorKind::TimedOut | ErrorKind::InvalidState) => {
                write!(f, "the call on {origin:?} {kind}")?;
            }
            (Some(origin), kind) => write!(f, "{origin:?} {kind}")?,
            (None, ErrorKind::Panicked | ErrorKind::Failed) => write!(f, "the task {kind}")?,
            (None, kind) => write!(f, "the call {kind}")?,
        }
        match (cause, *kind) {
            (Some(cause), kind) => write!(f, ": {cause}{}", advice(kind, cause.get())),
            (None, ErrorKind::Full) => f.write_str(": `send` waits for room"),
            (None, ErrorKind::Empty) => f.write_str(": `receive` waits for a message"),
            (None, ErrorKind::Closed) => {
                f.write_str(": it was told to close, or its last input or output has ended")
            }
            (None, _) => Ok(()),
        }
    }
}

/// `unwrap` and `main` print this form, so it reads like the message.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({self})", self.0.kind)
    }
}

impl StdError for Error {
    /// The message already tells the cause, so as with `io::Error` the chain goes on behind it.
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        let causes =
            std::iter::successors(self.cause(), |cause| cause.downcast_ref::<Self>()?.cause());
        // The last may be another type's wrapper of one of ours.
        cause::nested(|| causes.last().filter(|last| !last.is::<Self>())?.source())?
    }
}

/// An error that needs no explanation.
pub fn of(kind: ErrorKind, origin: Option<&Arc<str>>) -> Error {
    Error(Arc::new(Details { kind, origin: origin.cloned(), cause: None, is_panic_seen: None }))
}

/// An error with its cause.
pub fn error(kind: ErrorKind, origin: Option<&Arc<str>>, cause: impl Into<BoxError>) -> Error {
    let cause = cause.into();
    let is_panic_seen = cause.downcast_ref().and_then(Error::is_panic_seen).cloned();
    let (origin, cause) = (origin.cloned(), Some(Cause::new(cause)));
    Error(Arc::new(Details { kind, origin, cause, is_panic_seen }))
}

/// Says where `error` happened, unless it says so already.
pub fn in_context(mut error: Error, origin: &Arc<str>) -> Error {
    if error.0.origin.is_none() {
        Arc::make_mut(&mut error.0).origin = Some(origin.clone());
    }
    error
}

/// Runs user code.
///
/// # Errors
/// `Panicked`, with no origin yet.
#[inline]
pub fn catch<R>(f: impl FnOnce() -> R) -> Result<R> {
    catch_unwind(AssertUnwindSafe(f)).map_err(panicked)
}

/// Runs a wait that soundness rests on. To unwind before its end would free what is borrowed while it
/// is in use.
pub fn abort_on_panic<R>(wait: impl FnOnce() -> R) -> R {
    catch_unwind(AssertUnwindSafe(wait)).unwrap_or_else(|_payload| std::process::abort())
}

/// The message of a panic, if its payload is text.
pub fn panic_text(payload: &(dyn Any + Send)) -> Option<&str> {
    payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied())
}

#[cold]
fn panicked(payload: Box<dyn Any + Send>) -> Error {
    let text = panic_text(&*payload);
    let mut error = error(ErrorKind::Panicked, None, text.unwrap_or("the payload is not text"));
    Arc::make_mut(&mut error.0).is_panic_seen = Some(Arc::default());
    // The payload's destructor is user code too, and its own payload could go on for ever unless
    // that is text.
    if let Err(again) = catch_unwind(AssertUnwindSafe(|| drop(payload)))
        && !(again.is::<&str>() || again.is::<String>())
    {
        std::mem::forget(again);
    }
    error
}
