//! All that concrt knows of tokio, behind the feature `tokio`. Without it, `off.rs` stands in.
//!
//! Any dependency of a program can switch the feature on. So nothing here refuses what would work
//! without it: a runtime that has shut down is entered like any other, and a blocking wait goes on.

mod budget;
mod context;
mod hold_up;

use std::error::Error as StdError;
use std::io;

use ::tokio::runtime::is_rt_shutdown_err;

pub(crate) use budget::{count_wait, has_budget, unconstrained};
pub use context::TokioContext;
pub(crate) use hold_up::HoldUp;

use crate::{Error, ErrorKind};

/// How far behind a cause tokio's own error is looked for. HTTP clients wrap it a few times.
const DEEPEST: usize = 8;

/// What to add to the message of an error with this cause. tokio's own does not say what to do.
pub(crate) fn advice(kind: ErrorKind, cause: &(dyn StdError + 'static)) -> &'static str {
    // A socket returns the error, and a timer panics with its text.
    let is_shutdown = if kind == ErrorKind::Panicked {
        !cause.is::<Error>() && is_rt_shutdown_err(&io::Error::other(cause.to_string()))
    } else {
        let chain = std::iter::successors(Some(cause), |&cause| cause.source());
        let mut foreign = chain.take(DEEPEST).take_while(|cause| !cause.is::<Error>());
        foreign.any(|cause| cause.downcast_ref().is_some_and(is_rt_shutdown_err))
    };
    if is_shutdown {
        " (its tokio runtime has shut down; keep the runtime until this work has ended)"
    } else {
        ""
    }
}
