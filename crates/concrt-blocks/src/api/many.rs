//! Sending and receiving in runs, which pays for the block's lock once for many messages.

use std::task::{Poll, Waker};

use concrt_scheduler::internal::{Operation, wait_for};
use concrt_scheduler::{Error, Result, Wait};

use super::receiving::{Receive, Then};
use super::{Receiver, Sender, Source};
use crate::core::{Attempt, InPort, Offer, OnRecord, Queue, positive};
use crate::network::explain;

impl<T: Send + 'static> Sender<T> {
    /// Sends all of `messages` in order, waiting for room. Another sender's may come between them.
    ///
    /// ```
    /// let (sender, receiver) = concrt_blocks::channel(16);
    /// let mut messages = vec![1, 2, 3];
    /// sender.send_many(&mut messages)?;
    /// assert!(messages.is_empty());
    /// assert_eq!(receiver.receive_many(&mut messages, 2)?, 2);
    /// assert_eq!(messages, [1, 2]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Errors
    /// Those of [`Target::send`](crate::Target::send). The message that was refused, by a filter
    /// too, and all after it are then still in `messages`.
    pub fn send_many(&self, messages: &mut Vec<T>) -> Result<()> {
        self.send_many_async(messages).block()
    }

    /// The future form of [`send_many`](Self::send_many). If it times out or is dropped, those that
    /// were not admitted are still in `messages`.
    pub fn send_many_async<'a>(&'a self, messages: &'a mut Vec<T>) -> Wait<'a, ()> {
        let (run, offer, record) =
            (std::mem::take(messages).into(), Offer::default(), OnRecord::default());
        wait_for(SendMany { port: &*self.inlet.port, run, home: messages, offer, record })
    }
}

struct SendMany<'a, T> {
    port: &'a dyn InPort<T>,
    run: Queue<T>,
    /// Where the rest of the run goes in the end.
    home: &'a mut Vec<T>,
    offer: Offer,
    record: OnRecord,
}

impl<T: Send> Operation for SendMany<'_, T> {
    type Output = ();

    fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        self.offer.poll_admit(self.port, &mut self.run, &mut self.record, waker)
    }

    fn explain(&self, error: Error) -> Error {
        explain(error, self.port.node())
    }
}

impl<T> Drop for SendMany<'_, T> {
    fn drop(&mut self) {
        *self.home = self.run.take_all().into();
        self.offer.withdraw(self.port);
    }
}

impl<T: Send + 'static> Receiver<T> {
    /// Waits for a message, appends it to `messages` with those that are ready after it, up to
    /// `limit` in all, and returns how many that was. See [`Sender::send_many`] for an example.
    ///
    /// # Errors
    /// Those of [`Source::receive`], and then it has appended nothing.
    ///
    /// # Panics
    /// If `limit` is 0.
    #[track_caller]
    pub fn receive_many(&self, messages: &mut Vec<T>, limit: usize) -> Result<usize> {
        let limit = positive("limit", limit);
        self.receive().map(|first| self.append_ready(first, messages, limit))
    }

    /// The future form of [`receive_many`](Self::receive_many). Dropping it loses no message.
    ///
    /// # Panics
    /// If `limit` is 0.
    #[track_caller]
    pub fn receive_many_async<'a>(
        &'a self,
        messages: &'a mut Vec<T>,
        limit: usize,
    ) -> Wait<'a, usize> {
        let limit = positive("limit", limit);
        let append =
            move |first: Result<T>| first.map(|first| self.append_ready(first, messages, limit));
        wait_for(Then(Receive::new(self.outlet()), append))
    }

    fn append_ready(&self, first: T, messages: &mut Vec<T>, limit: usize) -> usize {
        messages.push(first);
        let Some(Attempt::Got(mut reserved)) = (limit > 1).then(|| self.outlet().reserve()) else {
            return 1;
        };
        let count = reserved.available().min(limit - 1);
        reserved.take_into(count, messages);
        1 + count
    }
}
