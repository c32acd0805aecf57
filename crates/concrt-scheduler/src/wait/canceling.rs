//! Ends a wait when its result is no longer wanted.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, Waker};

use crate::activity::with_innermost;
use crate::error::{Error, ErrorKind, Result};

/// The part of a wait that watches whether the current activity is being canceled.
#[derive(Default)]
pub(crate) struct CancelWatch(Option<Box<dyn Send>>);

impl CancelWatch {
    pub(crate) fn poll(&mut self, waker: &Waker) -> Poll<Error> {
        let Some(activity) = with_innermost(Clone::clone) else { return Poll::Pending };
        self.0 = activity.watch_canceling(waker);
        if activity.is_canceling() {
            Poll::Ready(ErrorKind::Canceled.into())
        } else {
            Poll::Pending
        }
    }
}

pub(crate) async fn unless_canceled<F: Future>(future: F) -> Result<F::Output> {
    let mut future = pin!(future);
    let mut watch = CancelWatch::default();
    poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Ok(output)),
        Poll::Pending => watch.poll(cx.waker()).map(Err),
    })
    .await
}
