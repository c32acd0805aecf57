//! One delivery of a message.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_nats::Message;
use tokio::sync::mpsc::UnboundedSender;

use super::handle::Order;
use super::jobs::Key;
use crate::receipt::Verdict;

/// What a driver and the envelopes of one of its jobs have in common.
pub(super) struct SharedJob {
    pub(super) message: Message,
    /// User code is working on an envelope of it. With several at once, this may be false too soon.
    pub(super) is_in_call: AtomicBool,
}

/// A message that a driver holds under `key`, until it is told the verdict.
pub(crate) struct Delivery {
    pub(super) key: Key,
    pub(super) job: Arc<SharedJob>,
    pub(super) driver: Arc<UnboundedSender<Order>>,
}

impl Delivery {
    pub(crate) fn message(&self) -> &Message {
        &self.job.message
    }

    pub(crate) fn set_in_call(&self, is_in_call: bool) {
        self.job.is_in_call.store(is_in_call, Relaxed);
    }

    pub(crate) fn origin(&self) -> Option<Origin<'_>> {
        Origin::of(self.message())
    }

    pub(crate) fn settle(&self, verdict: Verdict) {
        _ = self.driver.send(Order::Settle(self.key, verdict));
    }
}

/// What the subject for a message's acknowledgement says of it. It prints as what all deliveries of that
/// message have in common, and no other has: a stream that is made anew repeats its sequence but not the time.
pub(crate) struct Origin<'a> {
    pub(super) stream: &'a str,
    consumer: &'a str,
    pub(super) deliveries: u32,
    pub(super) sequence: u64,
    time: &'a str,
}

impl<'a> Origin<'a> {
    /// `None` if the message is no delivery. async-nats reads this only with a context for each message.
    pub(super) fn of(message: &'a Message) -> Option<Self> {
        Self::in_subject(message.reply.as_ref()?)
    }

    pub(super) fn in_subject(subject: &'a str) -> Option<Self> {
        let subject = subject.strip_prefix("$JS.ACK.")?;
        // The longer form begins with a domain and an account.
        let is_long = subject.bytes().filter(|&byte| byte == b'.').count() > 6;
        let mut words = subject.split('.').skip(if is_long { 2 } else { 0 });
        let (stream, consumer, deliveries) = (words.next()?, words.next()?, words.next()?);
        let (sequence, time) = (words.next()?.parse().ok()?, words.nth(1)?);
        Some(Self { stream, consumer, deliveries: deliveries.parse().ok()?, sequence, time })
    }
}

impl fmt::Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}.{}", self.stream, self.consumer, self.sequence, self.time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(reply: &str) -> Option<(String, u32)> {
        let (payload, headers, status, description, length) = Default::default();
        let (subject, reply) = ("jobs".into(), Some(reply.into()));
        let message = Message { subject, reply, payload, headers, status, description, length };
        Origin::of(&message).map(|origin| (origin.to_string(), origin.deliveries))
    }

    #[test]
    fn both_forms_of_the_subject_give_the_same_origin() {
        let expected = Some(("jobs.workers.17.1700".into(), 3));
        assert_eq!(read("$JS.ACK.jobs.workers.3.17.40.1700.9"), expected);
        assert_eq!(read("$JS.ACK._.hash.jobs.workers.3.17.41.1700.0"), expected);
        assert_eq!(read("$JS.ACK.hub.hash.jobs.workers.3.17.41.1700.0.token"), expected);
        assert_eq!((read("$JS.ACK.jobs.workers.3"), read("_INBOX.1")), (None, None));
    }
}
