//! The task that sends a publisher's messages until the server has stored them.
//!
//! async-nats's own publish gives up after one try, and keeps a timer for each message. This driver
//! sends a message only once it has checked the configuration of its stream. It then resends the
//! message until a reply is final or the outage limit has passed. Every copy has the same message
//! id, so the stream stores at most one.

use std::collections::BTreeMap;
use std::time::Duration;

use async_nats::jetstream::Context;
use async_nats::{Message, Subject};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;

use super::reply::PublishReply;
use super::request::{StoreError, StoreRequest};
use super::stream_config::{StreamConfig, no_stream};
use crate::clock::{Ticks, to_ticks};
use crate::connection::{CLIENT_CLOSED, Connection, ConnectionEvent, RequestId};

/// The shortest wait for a reply before a message is presumed lost.
const LOST_AFTER: Ticks = to_ticks(Duration::from_secs(2));
/// The shortest time from a send or a reply to the next resend.
const RESEND_DELAY: Ticks = to_ticks(Duration::from_millis(300));
/// How many times a stream must refuse a message, or be reported missing, before the message fails.
/// A server that is shutting down reports both wrongly for a moment.
const MAX_REFUSALS: u8 = 3;

const ONLY_ID_KNOWN: &str = "its stream has noted its id but not stored it; the stream lacks a \
    quorum, or has refused an earlier copy and so bars the id for its `duplicate_window`";

/// A message that has neither been stored nor failed yet.
struct PendingMessage {
    request: StoreRequest,
    requested_at: Ticks,
    /// When the driver last tried to send the message, or received a reply to it.
    last_activity: Ticks,
    was_sent: bool,
    /// The message is unsent, or its last copy was not stored or may have been lost.
    needs_send: bool,
    /// The count that [`MAX_REFUSALS`] limits.
    refusals: u8,
    /// The stream's first refusal. Replies to later copies may say only that the id is known.
    first_refusal: Option<String>,
    /// The latest reason that the message is not stored, for the error at the outage limit.
    last_error: Option<String>,
}

/// A subject, and the result of looking up its stream.
type StreamLookup = (Subject, Result<Option<StreamConfig>, String>);

pub(super) struct PublisherDriver {
    connection: Connection,
    jetstream: Context,
    /// The known streams: that of the publisher's subject, and those of the records' own subjects.
    streams: Vec<StreamConfig>,
    /// The pending messages, oldest first.
    pending: BTreeMap<RequestId, PendingMessage>,
    /// The highest request id that has had a reply.
    highest_replied: RequestId,
    last_reply_at: Ticks,
    /// When a message was last stored or finally refused.
    last_served_at: Ticks,
    /// The stream lookup in progress. There is at most one.
    lookup: FuturesUnordered<BoxFuture<'static, StreamLookup>>,
}

impl PublisherDriver {
    pub(super) fn new(connection: Connection, jetstream: Context, stream: StreamConfig) -> Self {
        Self {
            connection,
            jetstream,
            streams: vec![stream],
            pending: BTreeMap::new(),
            highest_replied: 0,
            last_reply_at: 0,
            last_served_at: 0,
            lookup: FuturesUnordered::new(),
        }
    }

    /// Serves `requests` until every clone of the publisher is dropped and no message is pending.
    pub(super) async fn run(mut self, mut requests: mpsc::UnboundedReceiver<StoreRequest>) {
        let mut batch = Vec::new();
        let mut has_publishers = true;
        while has_publishers || !self.pending.is_empty() {
            let wants_ticks = !self.pending.is_empty();
            tokio::select! {
                count = requests.recv_many(&mut batch, usize::MAX), if has_publishers => {
                    has_publishers = count > 0;
                    for request in batch.drain(..) {
                        self.accept(request);
                    }
                }
                Some(lookup) = self.lookup.next() => self.on_lookup(lookup),
                event = self.connection.next_event_ticking_if(wants_ticks) => match event {
                    ConnectionEvent::Messages(replies) => {
                        for reply in &replies {
                            self.on_reply(reply);
                        }
                    }
                    ConnectionEvent::SendRefused(id, error) => {
                        self.complete(id, Err(StoreError::BadMessage(error.to_string())));
                    }
                    ConnectionEvent::Tick { has_reconnected } => self.on_tick(has_reconnected),
                    ConnectionEvent::Closed => break,
                },
            }
        }
        // Requests remain or follow only if the client has closed.
        let closed = || Err(StoreError::Unavailable(CLIENT_CLOSED.into()));
        for pending in self.pending.into_values() {
            pending.request.complete(closed());
        }
        while let Some(request) = requests.recv().await {
            request.complete(closed());
        }
    }

    fn accept(&mut self, request: StoreRequest) {
        let id = self.connection.new_request_id();
        let now = self.connection.now();
        let pending = PendingMessage {
            request,
            requested_at: now,
            last_activity: now,
            was_sent: false,
            needs_send: false,
            refusals: 0,
            first_refusal: None,
            last_error: None,
        };
        self.send(id, pending);
    }

    /// Sends a message and adds it to `self.pending`, or fails it if its stream is misconfigured.
    /// If its stream is not known yet, the message stays pending and unsent.
    fn send(&mut self, id: RequestId, mut pending: PendingMessage) {
        let request = &pending.request;
        let stream = self.streams.iter().find(|stream| stream.captures(&request.subject));
        // A resend looks the stream up again, since only a lookup can distinguish a deleted stream
        // from one that is electing a leader.
        if (stream.is_none() || pending.was_sent) && self.lookup.is_empty() {
            let jetstream = self.jetstream.clone();
            let subject = request.subject.clone();
            self.lookup.push(Box::pin(async move {
                let stream = StreamConfig::find(&jetstream, &subject).await;
                (subject, stream)
            }));
        }
        if let Some(stream) = stream {
            if let Err(cause) = stream.check(request.outage_limit) {
                pending.request.complete(Err(StoreError::Unavailable(cause)));
                return;
            }
            request.send(id, &mut self.connection);
            pending.was_sent = true;
        }
        pending.last_activity = self.connection.now();
        pending.needs_send = stream.is_none();
        self.pending.insert(id, pending);
    }

    /// Returns the ids of the pending messages that `predicate` selects, oldest first.
    fn select_pending(
        &mut self,
        mut predicate: impl FnMut(RequestId, &mut PendingMessage) -> bool,
    ) -> Vec<RequestId> {
        let mut selected = Vec::new();
        for (&id, pending) in &mut self.pending {
            if predicate(id, pending) {
                selected.push(id);
            }
        }
        selected
    }

    /// Sends the pending messages that `predicate` selects, oldest first.
    fn send_pending(&mut self, predicate: impl FnMut(RequestId, &mut PendingMessage) -> bool) {
        for id in self.select_pending(predicate) {
            let pending = self.pending.remove(&id).expect("it was just found");
            self.send(id, pending);
        }
    }

    /// Removes the pending messages that `predicate` selects, and returns them oldest first.
    fn remove_pending(
        &mut self,
        mut predicate: impl FnMut(&mut PendingMessage) -> bool,
    ) -> Vec<PendingMessage> {
        let ids = self.select_pending(|_, pending| predicate(pending));
        ids.iter().filter_map(|id| self.pending.remove(id)).collect()
    }

    /// Ends a message that has been stored or finally refused.
    fn complete(&mut self, id: RequestId, result: Result<(), StoreError>) {
        self.last_served_at = self.connection.now();
        if let Some(pending) = self.pending.remove(&id) {
            pending.request.complete(result);
        }
    }

    /// Completes the message that `reply` is for, or marks it to be resent.
    fn on_reply(&mut self, reply: &Message) {
        let Some(id) = self.connection.request_id_in(&reply.subject) else { return };
        self.highest_replied = self.highest_replied.max(id);
        self.last_reply_at = self.connection.now();
        let Some(pending) = self.pending.get_mut(&id) else { return };
        let has_accepted = |stream: &StreamConfig| {
            stream.captures(&pending.request.subject)
                && stream.sequence_zero_means_accepted(&self.jetstream)
        };
        let cause = match PublishReply::parse(reply) {
            PublishReply::Stored => {
                self.complete(id, Ok(()));
                return;
            }
            PublishReply::OnlyIdKnown if self.streams.iter().any(has_accepted) => {
                self.complete(id, Ok(()));
                return;
            }
            PublishReply::MessageRefused(cause) => {
                self.complete(id, Err(StoreError::BadMessage(cause)));
                return;
            }
            PublishReply::StreamRefuses(cause) => {
                pending.refusals += 1;
                pending.first_refusal.get_or_insert(cause).clone()
            }
            PublishReply::OnlyIdKnown => match &pending.first_refusal {
                // The stream recorded the id of the copy that it refused, so that refusal stands.
                Some(cause) => {
                    pending.refusals += 1;
                    cause.clone()
                }
                None => ONLY_ID_KNOWN.into(),
            },
            PublishReply::Outage(cause) => cause,
        };
        if pending.refusals >= MAX_REFUSALS {
            self.complete(id, Err(StoreError::Unavailable(cause)));
        } else {
            pending.last_activity = self.connection.now();
            pending.needs_send = true;
            pending.last_error = Some(cause);
        }
    }

    /// Fails the messages whose outage limit has passed, and resends those that are due.
    fn on_tick(&mut self, has_reconnected: bool) {
        let now = self.connection.now();
        let can_send = self.connection.can_send_at_once();

        let is_abandoned_or_expired = |pending: &mut PendingMessage| {
            pending.request.result.is_closed()
                || now - pending.requested_at > to_ticks(pending.request.outage_limit)
        };
        for PendingMessage { request, last_error, .. } in
            self.remove_pending(is_abandoned_or_expired)
        {
            let cause = self.connection.explain_outage(request.outage_limit, last_error.as_deref());
            request.complete(Err(StoreError::Unavailable(cause)));
        }

        let highest_replied = self.highest_replied;
        let replies_have_stopped = now - self.last_reply_at >= LOST_AFTER;
        self.send_pending(|id, pending| {
            let waited = now - pending.last_activity;
            // Each wait is as long as all earlier ones together, so that copies do not swamp a
            // slow server.
            let timeout = LOST_AFTER.max(pending.last_activity - pending.requested_at);
            // While replies arrive, and none is to a later message, this message is merely queued.
            let is_lost = waited >= timeout && (id < highest_replied || replies_have_stopped);
            pending.needs_send |= has_reconnected || is_lost;
            pending.needs_send && can_send && waited >= RESEND_DELAY
        });

        let oldest = self.pending.first_key_value().map_or(now, |(_, first)| first.requested_at);
        self.connection.fail_over_if_due(now - oldest.max(self.last_served_at));
    }

    /// Applies the result of a stream lookup to the messages that wait for it.
    fn on_lookup(&mut self, (subject, found): StreamLookup) {
        match found {
            Ok(Some(stream)) => {
                self.streams.retain(|known| known.name != stream.name && !known.captures(&subject));
                // If the stream does not capture the subject after all, sending now would start the
                // same lookup again at once. The next resend starts it instead.
                let captures_subject = stream.captures(&subject);
                self.streams.push(stream);
                if captures_subject {
                    self.send_pending(|_, pending| !pending.was_sent);
                }
            }
            Ok(None) => {
                let refused = self.remove_pending(|pending| {
                    if pending.request.subject == subject {
                        pending.refusals += 1;
                    }
                    pending.refusals >= MAX_REFUSALS
                });
                for PendingMessage { request, .. } in refused {
                    let error = if request.has_own_subject {
                        StoreError::BadMessage(no_stream(&subject))
                    } else {
                        StoreError::Unavailable(no_stream(&subject))
                    };
                    request.complete(Err(error));
                }
            }
            Err(cause) => {
                for pending in self.pending.values_mut() {
                    if !pending.was_sent && pending.request.subject == subject {
                        pending.last_error = Some(cause.clone());
                    }
                }
            }
        }
    }
}
