//! The four verbs of the Asynchronous Agents Library, with the meaning that they have there.
//!
//! ```
//! use concrt_blocks::{Transformer, aal};
//!
//! let shout = Transformer::new(str::to_uppercase);
//! aal::send(&shout, "hi")?; // It returns once the message is processed.
//! assert_eq!(aal::try_receive(&shout)?, "HI");
//! # Ok::<(), concrt_blocks::scheduler::Error>(())
//! ```

use concrt_scheduler::Result;

use super::error::SendError;
use super::source::Source;
use super::target::Target;

/// [`Target::send_and_wait`].
///
/// # Errors
/// As the method.
pub fn send<T: Target + ?Sized>(target: &T, message: T::In) -> Result<(), SendError<T::In>> {
    target.send_and_wait(message)
}

/// [`Target::send_unbounded`].
///
/// # Errors
/// As the method.
pub fn asend<T: Target + ?Sized>(target: &T, message: T::In) -> Result<(), SendError<T::In>> {
    target.send_unbounded(message)
}

/// [`Source::receive`].
///
/// # Errors
/// As the method.
pub fn receive<S: Source + ?Sized>(source: &S) -> Result<S::Out> {
    source.receive()
}

/// [`Source::try_receive`].
///
/// # Errors
/// As the method.
pub fn try_receive<S: Source + ?Sized>(source: &S) -> Result<S::Out> {
    source.try_receive()
}
