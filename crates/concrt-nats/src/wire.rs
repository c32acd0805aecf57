//! A driver's connection: what it sends, what comes back to its inbox, and its clock.
//!
//! While the client reconnects, its queue fills up and a publish would wait. So sending only queues
//! here, and a driver goes on counting time.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use async_nats::client::PublishErrorKind;
use async_nats::connection::State;
use async_nats::message::OutboundMessage;
use async_nats::{Client, Message, PublishError, Subject, Subscriber};
use futures_util::{SinkExt, StreamExt};
use tokio::task::coop::{cooperative, unconstrained};
use tokio::time::Interval;

use crate::clock::{TICK, Ticks, every};
use crate::failover::Failover;

/// It is less than the two minutes for which a stream remembers ids by default.
pub(crate) const OUTAGE_LIMIT: Duration = Duration::from_secs(60);

pub(crate) const CLIENT_CLOSED: &str = "its client has closed: it was drained, its tokio runtime has \
    shut down, or it gave up on a server that is down or refuses the login";
pub(crate) const RUNTIME_GONE: &str = "the tokio runtime that it was opened in has shut down; keep the runtime until this work has ended";

/// What tells the answers to different requests apart. They are given out in rising order.
pub(crate) type Token = u64;

pub(crate) enum News {
    /// All that have come, so that a driver deals with them in one go.
    Messages(Vec<Message>),
    /// The client would not send the request with this token.
    Refused(Token, PublishError),
    /// Whatever was sent before a reconnection may be lost.
    Tick {
        has_reconnected: bool,
    },
    Closed,
}

pub(crate) struct Wire {
    client: Client,
    inbox: String,
    incoming: Subscriber,
    outgoing: VecDeque<OutboundMessage>,
    last_token: Token,
    clock: Interval,
    now: Ticks,
    connects: u64,
    failover: Failover,
}

impl Wire {
    /// `None` if the client has closed.
    pub(crate) async fn open(client: Client) -> Option<Self> {
        let (inbox, connects) = (client.new_inbox(), client.statistics().connects.load(Relaxed));
        let incoming = client.subscribe(format!("{inbox}.*")).await.ok()?;
        Some(Self {
            client,
            inbox,
            incoming,
            outgoing: VecDeque::new(),
            last_token: 0,
            clock: every(TICK),
            now: 0,
            connects,
            failover: Failover::default(),
        })
    }

    pub(crate) fn now(&self) -> Ticks {
        self.now
    }

    pub(crate) fn new_token(&mut self) -> Token {
        self.last_token += 1;
        self.last_token
    }

    /// Where the answer to the request with this token is to go. No other, in any process, has the same.
    pub(crate) fn address_of(&self, token: Token) -> Subject {
        format!("{}.{token}", self.inbox).into()
    }

    pub(crate) fn token_of(&self, address: &str) -> Option<Token> {
        address.strip_prefix(&self.inbox)?.strip_prefix('.')?.parse().ok()
    }

    pub(crate) fn send(&mut self, message: OutboundMessage) {
        self.outgoing.push_back(message);
    }

    /// Whether what is sent now would leave now. What is repeated waits for that, or it would pile up.
    pub(crate) fn is_clear(&self) -> bool {
        self.outgoing.is_empty() && self.is_connected()
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// Tells it on each tick how long the driver has `waited` for the server in vain. After some
    /// seconds it has the client try another.
    pub(crate) fn note_wait(&mut self, waited: Ticks) {
        self.failover.tick(&self.client, self.now, waited);
    }

    /// Says why `limit` has passed with no answer, but for the `last` one that was of no use.
    pub(crate) fn explain_outage(&self, limit: Duration, last: Option<&str>) -> String {
        format!("the server has not served it for {limit:?}: {}", explain(&self.client, last))
    }

    /// Sends what is queued until there is news. It loses nothing if it is dropped.
    pub(crate) fn next(&mut self, wants_ticks: bool) -> impl Future<Output = News> {
        // A burst is no longer than what is in flight, and takes one unit of tokio's budget.
        cooperative(unconstrained(poll_fn(move |cx| {
            // It comes first, so that a flood cannot stop the clock.
            if wants_ticks && self.clock.poll_tick(cx).is_ready() {
                let connects = self.client.statistics().connects.load(Relaxed);
                let has_reconnected = std::mem::replace(&mut self.connects, connects) != connects;
                self.now += 1;
                return Poll::Ready(News::Tick { has_reconnected });
            }
            if let Some(trouble) = self.send_queued(cx) {
                return Poll::Ready(trouble);
            }
            let Some(first) = ready!(self.incoming.poll_next_unpin(cx)) else {
                return Poll::Ready(News::Closed);
            };
            let mut messages = Vec::with_capacity(64);
            messages.push(first);
            while let Poll::Ready(Some(message)) = self.incoming.poll_next_unpin(cx) {
                messages.push(message);
            }
            Poll::Ready(News::Messages(messages))
        })))
    }

    fn send_queued(&mut self, cx: &mut Context<'_>) -> Option<News> {
        while !self.outgoing.is_empty() {
            let Poll::Ready(ready) = self.client.poll_ready_unpin(cx) else { break };
            let message = self.outgoing.pop_front()?;
            let reply = message.reply.clone();
            let Err(error) = ready.and_then(|()| self.client.start_send_unpin(message)) else {
                continue;
            };
            if error.kind() == PublishErrorKind::Send {
                return Some(News::Closed);
            } else if let Some(token) = reply.and_then(|reply| self.token_of(&reply)) {
                return Some(News::Refused(token, error));
            }
        }
        None
    }
}

/// A client that is refused when it reconnects tries for ever, and tells only its event callback. So
/// does one that may not use a subject.
pub(crate) fn explain(client: &Client, last: Option<&str>) -> String {
    match last {
        _ if client.connection_state() != State::Connected => {
            "the client is not connected, because \
            the server is down or refuses the login; its `event_callback` is told which"
                .into()
        }
        Some(last) => last.into(),
        None => {
            "the client is connected and gets no answer; the login may lack a permission, of which \
            its `event_callback` is told"
                .into()
        }
    }
}
