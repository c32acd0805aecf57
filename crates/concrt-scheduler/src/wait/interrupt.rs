//! Ends a wait when its agent is asked to stop.

use std::fmt;
use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::activity::{Activity, stopped, with_activity};
use crate::error::Result;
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
        let check = |activity: &Arc<dyn Activity>| {
            activity.is_interrupted().then(|| stopped(activity.name()))
        };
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
        let current = with_activity(|activity| {
            Some((activity.interrupt()?.clone(), activity.name().clone()))
        });
        let Some((event, name)) = current.flatten() else { return Poll::Pending };
        // The future may have moved to another agent since it was last polled.
        self.0.take_if(|listener| !listener.listens_to(&event));
        let listener = self.0.get_or_insert_with(|| Box::new(Listener::new(event)));
        listener.poll_set(waker).map(|()| Err(stopped(&name)))
    }
}

impl fmt::Debug for Interrupt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Interrupt")
    }
}
