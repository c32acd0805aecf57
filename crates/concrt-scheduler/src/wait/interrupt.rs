//! Ends a wait when its agent is asked to stop.

use std::fmt;
use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::activity::endings::go_on;
use crate::activity::{Activity, stopped, with_activity};
use crate::error::{Error, Result};
use crate::event::{Event, Listener};

/// A wait's ear for the current activity's interrupt.
#[derive(Default)]
pub struct Interrupt(Option<Box<Listener<Event>>>);

impl Interrupt {
    /// Checks that the current activity has not been asked to stop waiting.
    ///
    /// # Errors
    /// `Canceled` if it has.
    #[inline]
    pub fn check() -> Result<()> {
        // A destructor does not receive, sleep or wait for an event.
        go_on();
        let check = |it: &Arc<dyn Activity>| it.is_interrupted().then(|| stopped(it.name()));
        with_activity(check).flatten().map_or(Ok(()), Err)
    }

    /// Calls `poll`, unless the activity is interrupted. That is checked first, or an agent whose
    /// messages never run out would never stop.
    #[inline]
    pub fn guard<T>(
        &mut self,
        waker: &Waker,
        poll: impl FnOnce() -> Poll<Result<T>>,
    ) -> Poll<Result<T>> {
        Self::check()?;
        if let ready @ Poll::Ready(_) = poll() {
            return ready;
        }
        let Some(activity) = with_activity(Arc::clone) else { return Poll::Pending };
        self.listen(&*activity, waker).map(|()| Err(stopped(activity.name())))
    }

    /// For a wait that is pending, and that a stop alone does not end. Ready if the activity refuses to go on
    /// waiting for `object`.
    #[inline]
    pub fn poll_refusal(
        &mut self,
        object: impl FnOnce() -> Arc<dyn Activity>,
        waker: &Waker,
    ) -> Poll<Error> {
        let current = with_activity(|it| it.may_refuse_waits().then(|| it.clone()));
        let Some(activity) = current.flatten() else { return Poll::Pending };
        _ = self.listen(&*activity, waker);
        activity.refuse_wait(&*object()).map_or(Poll::Pending, Poll::Ready)
    }

    fn listen(&mut self, activity: &dyn Activity, waker: &Waker) -> Poll<()> {
        let Some(event) = activity.interrupt() else { return Poll::Pending };
        // The future may have moved to another agent since it was last polled.
        self.0.take_if(|listener| !listener.listens_to(event));
        self.0.get_or_insert_with(|| Box::new(Listener::new(event.clone()))).poll_set(waker)
    }
}

impl fmt::Debug for Interrupt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Interrupt")
    }
}
