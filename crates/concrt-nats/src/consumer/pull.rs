//! Asking the server for messages.
//!
//! async-nats's stream pulls ahead by itself, and what waits in its buffer gets no progress reports.
//! Here the pulls that are open ask for no more than there is room for. The server says when a pull
//! has expired, which also serves as a heartbeat. After any other end the pulls are in doubt, and
//! rest until the consumer has been looked up.

use std::future::pending;
use std::time::Duration;

use async_nats::{Message, Request, StatusCode};
use futures_util::future::BoxFuture;
use serde::Serialize;

use super::Consumer;
use super::settings::Settings;
use crate::clock::{Ticks, ticks};
use crate::wire::{Token, Wire};

/// A pull cannot be withdrawn without losing sight of messages that are on their way. So a stop waits for
/// it to expire, and it is short.
const EXPIRY: Duration = Duration::from_millis(500);
/// How long a server that is well may say nothing.
pub(super) const QUIET: Ticks = ticks(EXPIRY) + 1;
const LOST_AFTER: Ticks = ticks(Duration::from_secs(2));
/// The least that is asked for while another pull is open, so that the server need not wait for the next.
const OVERLAP: usize = 160;
/// The most that one pull brings. The server drops a client for which 64 MiB wait to be sent, and
/// several pipelines may share a client.
const MOST_BYTES: usize = 8 << 20;

#[derive(Default)]
enum State {
    #[default]
    Ready,
    /// The pulls from `first` to `last` may yet bring `left` messages in all.
    Open {
        first: Token,
        last: Token,
        left: usize,
        touched: Ticks,
    },
    InDoubt,
}

#[derive(Serialize)]
struct Pull {
    batch: usize,
    /// Zero is no limit.
    max_bytes: usize,
    /// In nanoseconds.
    expires: u128,
}

#[derive(Default)]
pub(super) struct Pulls {
    state: State,
    /// The latest pull, until the client has taken it.
    sending: Option<BoxFuture<'static, ()>>,
    /// Whether a message has come since the pulls were last ready.
    has_delivered: bool,
    /// The next message is larger than a pull's limit, so it has to be pulled by itself.
    is_next_large: bool,
    /// The size of the largest recent message. It shrinks a little with each smaller one.
    largest: usize,
    /// The latest answer that was of no use.
    pub(super) trouble: Option<String>,
}

impl Pulls {
    /// Whether messages may be on their way.
    pub(super) fn is_open(&self) -> bool {
        matches!(self.state, State::Open { .. })
    }

    /// Whether it waits for nothing.
    pub(super) fn is_ready(&self) -> bool {
        matches!(self.state, State::Ready)
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        matches!(self.state, State::InDoubt)
    }

    /// Asks for what it takes to fill `room`, if that is worth a pull now.
    pub(super) fn pull(
        &mut self,
        room: usize,
        consumer: &Consumer,
        settings: &Settings,
        wire: &mut Wire,
    ) {
        let (earlier, left, least) = match self.state {
            State::Ready => (None, 0, 1),
            State::Open { first, left, .. } if self.sending.is_none() => {
                (Some(first), left, OVERLAP)
            }
            _ => return,
        };
        let most = if self.is_next_large { 1 } else { settings.max_batch.unwrap_or(usize::MAX) };
        let bytes = settings.max_bytes.map_or(MOST_BYTES, |most| most.min(MOST_BYTES));
        // The count is to end a pull before its bytes do. nats-server 2.9.10 repeats another message
        // in the place of a redelivery that does not fit.
        let fitting = (bytes / (self.largest + self.largest / 4 + 1)).max(1);
        let batch = room.min(fitting).saturating_sub(left).min(most);
        if batch < least {
            return;
        }
        // A pull beside others gets only its share, so that the sum stays bounded.
        let max_bytes = if batch == 1 { 0 } else { bytes / (left + batch) * batch };
        let longest = Some(settings.max_expires).filter(|longest| !longest.is_zero());
        let expires = EXPIRY.min(longest.unwrap_or(EXPIRY)).as_nanos();
        let body = serde_json::to_vec(&Pull { batch, max_bytes, expires }).expect("it is numbers");

        let token = wire.new_token();
        self.has_delivered &= earlier.is_some();
        self.is_next_large = false;
        self.state = State::Open {
            first: earlier.unwrap_or(token),
            last: token,
            left: left + batch,
            touched: wire.now(),
        };
        let request =
            Request::new().inbox(wire.address_of(token).into_string()).payload(body.into());
        let (jetstream, subject) =
            (consumer.jetstream.clone(), format!("CONSUMER.MSG.NEXT.{}", consumer.path));
        // It fails only if the client has closed, which the wire reports.
        self.sending =
            Some(Box::pin(async move { _ = jetstream.send_request(subject, request).await }));
    }

    /// Waits until the client has taken the latest pull. It loses nothing if it is dropped.
    pub(super) async fn sent(&mut self) {
        let Some(sending) = &mut self.sending else { return pending().await };
        sending.await;
        self.sending = None;
    }

    pub(super) fn count_delivery(&mut self, size: usize, now: Ticks) {
        self.largest = size.max(self.largest - self.largest.div_ceil(32));
        (self.has_delivered, self.trouble) = (true, None);
        match &mut self.state {
            State::Open { left: 1, .. } => self.state = State::Ready,
            State::Open { left, touched, .. } => (*left, *touched) = (*left - 1, now),
            _ => {}
        }
    }

    /// Takes in an `answer` that is no message, and tells what it means if it is to an open pull.
    pub(super) fn receive(&mut self, token: Token, answer: &Message) -> Option<PullEnd> {
        let State::Open { first, last, left, .. } = &mut self.state else { return None };
        let status = answer.status.filter(|_| token >= *first)?;
        let description = answer.description.as_deref().unwrap_or("no responders");
        let end = match description {
            _ if status == StatusCode::TIMEOUT => PullEnd::Expired,
            "Message Size Exceeds MaxBytes" | "Batch Completed" => PullEnd::Filled,
            "Exceeded MaxWaiting" => PullEnd::Crowded,
            _ => PullEnd::Refused,
        };
        if matches!(end, PullEnd::Crowded | PullEnd::Refused) {
            self.trouble = Some(format!("it answers a pull with {status} {description:?}"));
            self.state = State::InDoubt;
            return Some(end);
        }
        let unfilled = answer.headers.as_ref().and_then(|it| it.get("Nats-Pending-Messages"));
        *left = left.saturating_sub(unfilled.and_then(|it| it.as_str().parse().ok()).unwrap_or(0));
        // They expire in order.
        if *left == 0 || (end == PullEnd::Expired && token == *last) {
            self.state = State::Ready;
            self.is_next_large = end == PullEnd::Filled && !self.has_delivered;
        }
        self.trouble = None;
        Some(end)
    }

    pub(super) fn tick(&mut self, now: Ticks, has_reconnected: bool) {
        if let State::Open { touched, .. } = self.state
            && (has_reconnected || now - touched >= LOST_AFTER)
        {
            (self.state, self.sending) = (State::InDoubt, None);
        }
    }

    /// Goes on after a doubt, since the consumer has been found.
    pub(super) fn resume(&mut self) {
        if self.is_in_doubt() {
            self.state = State::Ready;
        }
    }
}

/// How the server has ended a pull.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PullEnd {
    /// It had no more messages.
    Expired,
    /// The pull has brought as many bytes or messages as it may.
    Filled,
    /// The consumer is well, but has as many pulls of other workers as it allows.
    Crowded,
    Refused,
}
