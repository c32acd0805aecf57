//! What a block does when its function fails.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use concrt_scheduler::internal::error;
use concrt_scheduler::{BoxError, Error, ErrorKind, Result, block_on};

use super::{Condition, Node, Watch};
use crate::{Inlet, SendError, Target};

/// Flattens the outcome of user code that may fail or panic. The error has no origin yet.
pub(super) fn failure<T>(outcome: Result<Result<T, BoxError>>) -> Result<T> {
    outcome?.map_err(|cause| error(ErrorKind::Failed, None, cause))
}

#[derive(Default)]
pub(crate) enum OnError {
    #[default]
    Fail,
    Skip,
    Route(Inlet<Error>),
}

impl OnError {
    /// Deals with an error of `block`, or hands it back if it is fatal.
    pub(crate) fn absorb(&self, error: Error, block: &dyn Node) -> Result<()> {
        block_on(self.absorb_async(error, block))
    }

    pub(crate) async fn absorb_async(&self, error: Error, block: &dyn Node) -> Result<()> {
        match self {
            Self::Fail => return Err(error),
            Self::Skip => {}
            Self::Route(target) => route(error, target, block).await,
        }
        Ok(())
    }
}

/// Waits for room, unless `block` is aborted or the wait is refused: then it ignores the capacity.
/// A target that has closed is no concern of the block's.
async fn route(error: Error, target: &Inlet<Error>, block: &dyn Node) {
    let mut sending = target.send_async(error);
    let mut aborted = Watch::new(block.node(), Condition::Aborted);
    let refused = poll_fn(|cx| match Pin::new(&mut sending).poll(cx) {
        Poll::Ready(sent) => Poll::Ready(sent.err().map(SendError::into_inner)),
        Poll::Pending => aborted.poll(cx.waker()).map(|_| None),
    });
    if let Some(error) = refused.await.or(sending.into_inner()) {
        _ = target.send_unbounded(error);
    }
}
