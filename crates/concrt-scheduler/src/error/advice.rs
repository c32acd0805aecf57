//! What is added to the message of a cause that does not say what to do.

use std::error::Error as StdError;

use super::ErrorKind;

#[cfg(feature = "tokio")]
pub(super) fn advice(kind: ErrorKind, cause: &(dyn StdError + 'static)) -> &'static str {
    use tokio::runtime::is_rt_shutdown_err;

    /// How far behind a cause tokio's own error is looked for. HTTP clients wrap it a few times.
    const DEEPEST: usize = 8;

    // A socket returns the error, and a timer panics with its text.
    let is_shutdown = if kind == ErrorKind::Panicked {
        !cause.is::<super::Error>() && is_rt_shutdown_err(&std::io::Error::other(cause.to_string()))
    } else {
        let chain = std::iter::successors(Some(cause), |&cause| cause.source());
        let mut foreign = chain.take(DEEPEST).take_while(|cause| !cause.is::<super::Error>());
        foreign.any(|cause| cause.downcast_ref().is_some_and(is_rt_shutdown_err))
    };
    if is_shutdown {
        " (its tokio runtime has shut down; keep the runtime until this work has ended)"
    } else {
        ""
    }
}

#[cfg(not(feature = "tokio"))]
pub(super) fn advice(_: ErrorKind, _: &(dyn StdError + 'static)) -> &'static str {
    ""
}
