//! Sends pull requests, and tracks how many messages they may still deliver.
//!
//! async-nats's own message stream prefetches, and nothing reports progress for the messages in its
//! buffer. Here the open pulls never ask for more messages than the driver has room for.
//!
//! The server reports when a pull expires, which also serves as a heartbeat. After a pull has been
//! refused or lost, no other is sent until a request for the consumer's info has succeeded.

use std::future::pending;
use std::time::Duration;

use async_nats::{Message, Request, StatusCode};
use futures_util::future::BoxFuture;
use serde::Serialize;

use super::info::ConsumerConfig;
use super::options::ConsumerOptions;
use crate::clock::{Ticks, to_ticks};
use crate::connection::{Connection, RequestId};

/// How long a pull stays open. Withdrawing a pull would lose track of the messages in transit, so a
/// stop waits for the expiry, which is therefore short.
const EXPIRY: Duration = Duration::from_millis(500);
/// How long a healthy server may stay silent after a pull.
pub(super) const NORMAL_SILENCE: Ticks = to_ticks(EXPIRY) + 1;
/// How long the open pulls may go without a delivery or an end before they are presumed lost.
const LOST_AFTER: Ticks = to_ticks(Duration::from_secs(2));
/// The smallest batch that is worth pulling while another pull is open. Pulls overlap so that the
/// server need not wait for the next one.
const MIN_OVERLAPPING_BATCH: usize = 160;
/// The byte limit that the open pulls share. A pull for a single message is exempt. The server
/// disconnects a client with 64 MiB waiting to be sent, and several pipelines may share a client.
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
enum PullState {
    /// No pull is open, and one may be sent.
    #[default]
    Idle,
    /// The pulls from `first` to `last` may still deliver `outstanding` messages in total.
    Open { first: RequestId, last: RequestId, outstanding: usize, last_activity: Ticks },
    /// A pull was refused or lost, so the consumer may no longer exist.
    Failed,
}

/// The body of a pull request.
#[derive(Serialize)]
struct PullRequest {
    batch: usize,
    /// Zero means no limit.
    max_bytes: usize,
    /// The pull's lifetime in nanoseconds.
    expires: u128,
}

/// How the server ended a pull.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PullEnd {
    /// The server had no more messages in time.
    Expired,
    /// The pull reached its limit of bytes or messages.
    Filled,
    /// The consumer is healthy, but already has as many waiting pulls as it allows.
    TooManyPulls,
    /// Any other status, including "no responders".
    Refused,
}

#[derive(Default)]
pub(super) struct Pulls {
    state: PullState,
    /// The send of the latest pull, until the client has accepted it.
    sending: Option<BoxFuture<'static, ()>>,
    /// Whether a message has arrived since the first of the open pulls was sent.
    has_delivered: bool,
    /// The next message exceeds a pull's byte limit, so it must be pulled alone, with no limit.
    is_next_oversize: bool,
    /// The size of the largest recent message. The estimate decays with each smaller message.
    largest_size: usize,
    /// Why the server refused the latest pull, for the error at the outage limit.
    pub(super) last_error: Option<String>,
}

impl Pulls {
    /// Whether messages may be in transit.
    pub(super) fn is_open(&self) -> bool {
        matches!(self.state, PullState::Open { .. })
    }

    /// Whether no pull is open, and the last one did not fail.
    pub(super) fn is_idle(&self) -> bool {
        matches!(self.state, PullState::Idle)
    }

    pub(super) fn has_failed(&self) -> bool {
        matches!(self.state, PullState::Failed)
    }

    /// Sends a pull, if one is worthwhile, so that up to `room` messages are outstanding.
    pub(super) fn pull(
        &mut self,
        room: usize,
        options: &ConsumerOptions,
        config: &ConsumerConfig,
        connection: &mut Connection,
    ) {
        let (first_open, outstanding) = match self.state {
            PullState::Idle => (None, 0),
            PullState::Open { first, outstanding, .. } if self.sending.is_none() => {
                (Some(first), outstanding)
            }
            _ => return,
        };
        let min_batch = if first_open.is_some() { MIN_OVERLAPPING_BATCH } else { 1 };
        let max_batch =
            if self.is_next_oversize { 1 } else { config.max_batch.unwrap_or(usize::MAX) };
        let byte_limit = config.max_bytes.map_or(MAX_BYTES, |limit| limit.min(MAX_BYTES));
        // A pull should reach its message count before its byte limit, because nats-server 2.9.10
        // repeats another message in place of a redelivery that does not fit.
        let size_with_margin = self.largest_size + self.largest_size / 4 + 1;
        let fitting = (byte_limit / size_with_margin).max(1);
        let batch = room.min(fitting).saturating_sub(outstanding).min(max_batch);
        if batch < min_batch {
            return;
        }
        // An overlapping pull gets only its share of the byte limit, so that the sum stays bounded.
        let max_bytes = if batch == 1 { 0 } else { byte_limit / (outstanding + batch) * batch };
        let expiry =
            if config.max_expires.is_zero() { EXPIRY } else { EXPIRY.min(config.max_expires) };
        let body = PullRequest { batch, max_bytes, expires: expiry.as_nanos() };
        let body = serde_json::to_vec(&body).expect("it is numbers");

        let id = connection.new_request_id();
        if first_open.is_none() {
            self.has_delivered = false;
        }
        self.is_next_oversize = false;
        self.state = PullState::Open {
            first: first_open.unwrap_or(id),
            last: id,
            outstanding: outstanding + batch,
            last_activity: connection.now(),
        };
        let inbox = connection.reply_subject(id).into_string();
        let request = Request::new().inbox(inbox).payload(body.into());
        let jetstream = options.jetstream.clone();
        let subject = format!("CONSUMER.MSG.NEXT.{}", options.path);
        // The send fails only if the client has closed, which the connection reports as an event.
        self.sending =
            Some(Box::pin(async move { _ = jetstream.send_request(subject, request).await }));
    }

    /// Waits until the client has accepted the latest pull, or forever if it has already. This is
    /// cancel safe.
    pub(super) async fn sent(&mut self) {
        let Some(sending) = &mut self.sending else { return pending().await };
        sending.await;
        self.sending = None;
    }

    /// Counts a delivered message of `size` bytes against the open pulls.
    pub(super) fn on_delivery(&mut self, size: usize, now: Ticks) {
        self.largest_size = size.max(self.largest_size - self.largest_size.div_ceil(32));
        self.has_delivered = true;
        self.last_error = None;
        match &mut self.state {
            PullState::Open { outstanding: 1, .. } => self.state = PullState::Idle,
            PullState::Open { outstanding, last_activity, .. } => {
                *outstanding -= 1;
                *last_activity = now;
            }
            _ => {}
        }
    }

    /// Handles a reply that is not a delivery. If it ends an open pull, returns how.
    pub(super) fn on_reply(&mut self, id: RequestId, reply: &Message) -> Option<PullEnd> {
        let PullState::Open { first, last, outstanding, .. } = &mut self.state else { return None };
        if id < *first {
            return None;
        }
        let status = reply.status?;
        let description = reply.description.as_deref().unwrap_or("no responders");
        let end = if status == StatusCode::TIMEOUT {
            PullEnd::Expired
        } else {
            match description {
                "Message Size Exceeds MaxBytes" | "Batch Completed" => PullEnd::Filled,
                "Exceeded MaxWaiting" => PullEnd::TooManyPulls,
                _ => PullEnd::Refused,
            }
        };
        if matches!(end, PullEnd::TooManyPulls | PullEnd::Refused) {
            self.last_error = Some(format!("it answers a pull with {status} {description:?}"));
            self.state = PullState::Failed;
            return Some(end);
        }
        *outstanding = outstanding.saturating_sub(undelivered_count(reply).unwrap_or(0));
        // Pulls expire in order, so none is open once the last has expired.
        if *outstanding == 0 || (end == PullEnd::Expired && id == *last) {
            self.state = PullState::Idle;
            self.is_next_oversize = end == PullEnd::Filled && !self.has_delivered;
        }
        self.last_error = None;
        Some(end)
    }

    /// Presumes the open pulls lost after a reconnection or a long silence.
    pub(super) fn tick(&mut self, now: Ticks, has_reconnected: bool) {
        if let PullState::Open { last_activity, .. } = self.state
            && (has_reconnected || now - last_activity >= LOST_AFTER)
        {
            self.state = PullState::Failed;
            self.sending = None;
        }
    }

    /// Allows pulls again after a failure. Call this when the consumer is known to exist.
    pub(super) fn resume(&mut self) {
        if self.has_failed() {
            self.state = PullState::Idle;
        }
    }
}

/// Reads from the reply that ends a pull how many of the requested messages it did not deliver.
fn undelivered_count(reply: &Message) -> Option<usize> {
    reply.headers.as_ref()?.get("Nats-Pending-Messages")?.as_str().parse().ok()
}
