//! Asking the server for messages.
//!
//! async-nats's stream pulls ahead by itself, and what waits in its buffer gets no progress reports. Here
//! the pulls that are open ask for no more than there is room for. The server says when a pull has
//! expired, which also serves as a heartbeat. A consumer that is deleted may say nothing at all, so after
//! any other end the server is asked about it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::consumer::pull::BatchConfig;
use async_nats::jetstream::context::ConsumerInfoErrorKind;
use async_nats::{Message, StatusCode};
use futures_util::future::BoxFuture;

use crate::wire::{Ticks, Token, Wire, ticks};

/// A pull cannot be withdrawn without losing sight of messages that are on their way. So a stop waits for
/// it to expire, and it is short.
const EXPIRY: Duration = Duration::from_millis(500);
/// How long a server that is well may say nothing.
pub(super) const QUIET: Ticks = ticks(EXPIRY) + 1;
const LOST_AFTER: Ticks = ticks(Duration::from_secs(2));
/// The least that is asked for while another pull is open, so that the server need not wait for the next.
const OVERLAP: usize = 160;
const PAUSE: Ticks = ticks(Duration::from_millis(300));
/// How often the server must say that the consumer is gone. One that is shutting down may be wrong.
const STRIKES: u8 = 2;

enum State {
    Ready,
    /// The pulls from `first` to `last` may yet bring `left` messages in all.
    Open {
        first: Token,
        last: Token,
        left: usize,
        touched: Ticks,
    },
    /// The server is to be asked about the consumer, after a pause.
    InDoubt {
        since: Ticks,
    },
    Asking,
}

/// What a call on the client came to.
pub(super) enum Answer {
    Nothing,
    Exists,
    Gone(&'static str),
    Unknown(String),
}

pub(super) struct Pulls {
    remote: Arc<PullConsumer>,
    state: State,
    call: Option<BoxFuture<'static, Answer>>,
    strikes: u8,
    /// The latest answer that was of no use.
    trouble: Option<String>,
}

impl Pulls {
    pub(super) fn new(remote: PullConsumer) -> Self {
        Self { remote: remote.into(), state: State::Ready, call: None, strikes: 0, trouble: None }
    }

    /// Whether messages may be on their way.
    pub(super) fn is_open(&self) -> bool {
        matches!(self.state, State::Open { .. })
    }

    /// Whether it waits for nothing.
    pub(super) fn is_ready(&self) -> bool {
        matches!(self.state, State::Ready)
    }

    pub(super) fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
    }

    /// Asks for what it takes to fill `room`, if that is worth a pull now.
    pub(super) fn pull(&mut self, room: usize, wire: &mut Wire) {
        // For both of these limits, zero means none.
        let config = &self.remote.cached_info().config;
        let most = usize::try_from(config.max_batch).ok().filter(|&most| most > 0);
        let longest = Some(config.max_expires).filter(|longest| !longest.is_zero());
        let (earlier, left, least) = match self.state {
            State::Ready => (None, 0, 1),
            State::Open { first, left, .. } if self.call.is_none() => (Some(first), left, OVERLAP),
            _ => return,
        };
        let batch = room.saturating_sub(left).min(most.unwrap_or(usize::MAX));
        if batch < least {
            return;
        }
        let expires = EXPIRY.min(longest.unwrap_or(EXPIRY));
        let request = BatchConfig { batch, expires: Some(expires), ..BatchConfig::default() };

        let (remote, token) = (self.remote.clone(), wire.new_token());
        let address = wire.address_of(token);
        self.state = State::Open {
            first: earlier.unwrap_or(token),
            last: token,
            left: left + batch,
            touched: wire.now(),
        };
        self.call = Some(Box::pin(async move {
            // It fails only if the client has closed, which the wire reports.
            _ = remote.request_batch(request, address).await;
            Answer::Nothing
        }));
    }

    pub(super) fn count_delivery(&mut self, now: Ticks) {
        (self.strikes, self.trouble) = (0, None);
        match &mut self.state {
            State::Open { left: 1, .. } => self.state = State::Ready,
            State::Open { left, touched, .. } => (*left, *touched) = (*left - 1, now),
            _ => {}
        }
    }

    /// Tells whether it is the regular end of an open pull.
    pub(super) fn receive(&mut self, token: Token, answer: &Message, now: Ticks) -> bool {
        let State::Open { first, last, left, .. } = &mut self.state else { return false };
        let Some(status) = answer.status.filter(|_| token >= *first) else { return false };
        if status == StatusCode::TIMEOUT {
            let unfilled = answer.headers.as_ref().and_then(|it| it.get("Nats-Pending-Messages"));
            *left =
                left.saturating_sub(unfilled.and_then(|it| it.as_str().parse().ok()).unwrap_or(0));
            // They expire in order.
            if token == *last || *left == 0 {
                self.state = State::Ready;
            }
            (self.strikes, self.trouble) = (0, None);
            return true;
        }
        let description = answer.description.as_deref().unwrap_or("no responders");
        self.trouble = Some(format!("it answers a pull with {status} {description:?}"));
        self.state = State::InDoubt { since: now };
        false
    }

    /// For a sign from elsewhere that the consumer may be gone.
    pub(super) fn doubt(&mut self, now: Ticks) {
        if self.is_ready() {
            self.state = State::InDoubt { since: now };
        }
    }

    pub(super) fn tick(&mut self, wire: &Wire, has_reconnected: bool) {
        match self.state {
            State::Open { touched, .. }
                if has_reconnected || wire.now() - touched >= LOST_AFTER =>
            {
                (self.state, self.call) = (State::InDoubt { since: touched }, None);
            }
            State::InDoubt { since } if wire.now() - since >= PAUSE && wire.is_clear() => {
                let remote = self.remote.clone();
                self.state = State::Asking;
                self.call = Some(Box::pin(async move { ask_about(&remote).await }));
            }
            _ => {}
        }
    }

    /// Makes the current call on the client. It loses nothing if it is dropped.
    pub(super) async fn answer(&mut self) -> Answer {
        let Some(call) = &mut self.call else { return pending().await };
        let answer = call.await;
        self.call = None;
        answer
    }

    /// Fails if the consumer is gone for good.
    pub(super) fn follow(&mut self, answer: Answer, now: Ticks) -> Result<(), &'static str> {
        self.state = match answer {
            Answer::Nothing => return Ok(()),
            Answer::Exists => {
                self.strikes = 0;
                State::Ready
            }
            Answer::Gone(why) if self.strikes + 1 >= STRIKES => return Err(why),
            Answer::Gone(_) => {
                self.strikes += 1;
                State::InDoubt { since: now }
            }
            Answer::Unknown(why) => {
                self.trouble = Some(why);
                State::InDoubt { since: now }
            }
        };
        Ok(())
    }
}

async fn ask_about(consumer: &PullConsumer) -> Answer {
    // The question may be lost with a connection, and the client's own timeout can be switched off.
    let Ok(answer) = tokio::time::timeout(Duration::from_secs(5), consumer.get_info()).await else {
        return Answer::Unknown("it does not answer; the login may lack a permission".into());
    };
    match answer.as_ref().map_err(|error| (error.kind(), error)) {
        Ok(_) => Answer::Exists,
        Err((ConsumerInfoErrorKind::NotFound, _)) => Answer::Gone("the consumer was deleted"),
        Err((ConsumerInfoErrorKind::StreamNotFound, _)) => Answer::Gone("its stream was deleted"),
        Err((_, error)) => Answer::Unknown(format!("cannot look up the consumer: {error}")),
    }
}
