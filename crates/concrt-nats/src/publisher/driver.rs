//! The task that sends a publisher's messages until the server has stored them.
//!
//! async-nats's own publish gives a message up after one try, and has a timer for each.

use std::collections::BTreeMap;
use std::time::Duration;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::message::OutboundMessage;
use async_nats::{HeaderMap, Message, Subject};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::sync::{mpsc, oneshot};

use concrt_agents::blocks::scheduler::internal::backports::extract_if;

use super::{Refusal, is_taken, no_stream};
use crate::record::header_value;
use crate::wire::{CLIENT_CLOSED, News, Ticks, Token, Wire, ticks};

/// After this long without an answer, a message may be taken for lost.
const LOST_AFTER: Ticks = ticks(Duration::from_secs(2));
/// The pause after an answer that may not be the last word.
const PAUSE: Ticks = ticks(Duration::from_millis(300));
/// How often such an answer is asked for. A server that is shutting down gives wrong ones for a moment.
const STRIKES: u8 = 3;

/// The refusals that another message need not get.
const OF_MESSAGE: [ErrorCode; 6] = [
    ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM,
    ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM,
    ErrorCode::STREAM_NOT_MATCH,
    ErrorCode::STREAM_ROLLUP_FAILED,
    ErrorCode::STREAM_WRONG_LAST_MESSAGE_ID,
    ErrorCode::STREAM_WRONG_LAST_SEQUENCE,
];

pub(super) struct Request {
    pub(super) subject: Subject,
    /// The subject is the record's choice, and not the publisher's.
    pub(super) is_redirected: bool,
    pub(super) headers: HeaderMap,
    pub(super) id: Option<String>,
    pub(super) payload: Bytes,
    pub(super) outage_limit: Duration,
    pub(super) answer: oneshot::Sender<Result<(), Refusal>>,
}

impl Request {
    /// Without an id of its own it takes its reply address, which is the same on every try.
    fn send(&self, token: Token, wire: &mut Wire) {
        let (reply, mut headers) = (wire.address_of(token), self.headers.clone());
        let id = self.id.as_deref().filter(|id| !id.is_empty()).unwrap_or(&reply);
        headers.insert(NATS_MESSAGE_ID, header_value(id));
        let (subject, payload) = (self.subject.clone(), self.payload.clone());
        wire.send(OutboundMessage { subject, reply: Some(reply), payload, headers: Some(headers) });
    }
}

/// What a stream says to a publish. async-nats's own type is buffered first, and then read twice.
#[derive(Deserialize)]
struct Answer {
    error: Option<jetstream::Error>,
    stream: Option<IgnoredAny>,
    seq: Option<u64>,
}

struct Pending {
    request: Request,
    began: Ticks,
    /// When it was last sent or answered.
    touched: Ticks,
    /// It is known not to have been stored by the last try, or that may have gone with a connection.
    needs_resend: bool,
    strikes: u8,
    last_answer: Option<String>,
}

pub(super) struct Driver {
    wire: Wire,
    jetstream: Context,
    /// In the order in which they were first sent.
    pending: BTreeMap<Token, Pending>,
    /// The highest token that was answered, and when the latest answer came.
    answered: (Token, Ticks),
    /// At most one question whether a stream takes a subject.
    lookup: FuturesUnordered<BoxFuture<'static, (Subject, Result<bool, String>)>>,
}

impl Driver {
    pub(super) fn new(wire: Wire, jetstream: Context) -> Self {
        let (pending, answered, lookup) = Default::default();
        Self { wire, jetstream, pending, answered, lookup }
    }

    pub(super) async fn run(mut self, mut requests: mpsc::UnboundedReceiver<Request>) {
        let (mut burst, mut is_open) = (Vec::new(), true);
        while is_open || !self.pending.is_empty() {
            tokio::select! {
                count = requests.recv_many(&mut burst, usize::MAX), if is_open => {
                    is_open = count > 0;
                    burst.drain(..).for_each(|request| self.begin(request));
                }
                Some((subject, is_taken)) = self.lookup.next() => self.looked_up(&subject, is_taken),
                news = self.wire.next(!self.pending.is_empty()) => match news {
                    News::Messages(answers) => answers.iter().for_each(|it| self.receive(it)),
                    News::Refused(token, why) => self.end(token, Err(Refusal::OfMessage(why.to_string()))),
                    News::Tick { has_reconnected } => self.tick(has_reconnected),
                    News::Closed => break,
                },
            }
        }
        let closed = || Err(Refusal::OfAll(CLIENT_CLOSED.into()));
        self.pending.into_values().for_each(|it| _ = it.request.answer.send(closed()));
        while let Some(request) = requests.recv().await {
            _ = request.answer.send(closed());
        }
    }

    fn begin(&mut self, request: Request) {
        let (token, now) = (self.wire.new_token(), self.wire.now());
        request.send(token, &mut self.wire);
        let (began, touched, needs_resend, strikes, last_answer) = (now, now, false, 0, None);
        self.pending
            .insert(token, Pending { request, began, touched, needs_resend, strikes, last_answer });
    }

    fn end(&mut self, token: Token, outcome: Result<(), Refusal>) {
        if let Some(pending) = self.pending.remove(&token) {
            _ = pending.request.answer.send(outcome);
        }
    }

    fn receive(&mut self, answer: &Message) {
        let Some(token) = self.wire.token_of(&answer.subject) else { return };
        self.answered = (self.answered.0.max(token), self.wire.now());
        let Some(pending) = self.pending.get_mut(&token) else { return };
        let why = match serde_json::from_slice(&answer.payload) {
            _ if answer.status.is_some() => "its stream does not listen".into(),
            Ok(Answer { error: None, stream: Some(_), seq: Some(_) }) => {
                return self.end(token, Ok(()));
            }
            Ok(Answer { error: Some(error), .. }) => {
                let why = format!("the stream refuses it: {error}");
                pending.strikes += 1;
                if OF_MESSAGE.contains(&error.error_code()) {
                    return self.end(token, Err(Refusal::OfMessage(why)));
                } else if pending.strikes >= STRIKES {
                    return self.end(token, Err(Refusal::OfAll(why)));
                }
                why
            }
            _ => "something other than a stream answers on its subject".into(),
        };
        (pending.touched, pending.needs_resend, pending.last_answer) =
            (self.wire.now(), true, Some(why));
    }

    fn tick(&mut self, has_reconnected: bool) {
        let (now, is_clear) = (self.wire.now(), self.wire.is_clear());
        let is_over = |it: &mut Pending| {
            it.request.answer.is_closed() || now - it.began > ticks(it.request.outage_limit)
        };
        for it in extract_if(&mut self.pending, .., is_over) {
            let why = self.wire.explain_outage(it.request.outage_limit, it.last_answer.as_deref());
            _ = it.request.answer.send(Err(Refusal::OfAll(why)));
        }
        let (highest, answered_at) = self.answered;
        for (&token, it) in &mut self.pending {
            // While answers come and none has overtaken it, it is only waiting for its turn.
            // Each wait is as long as all before it, so that copies do not swamp a server that is slow.
            let is_lost = now - it.touched >= LOST_AFTER.max(it.touched - it.began)
                && (token < highest || now - answered_at >= LOST_AFTER);
            it.needs_resend |= has_reconnected || is_lost;
            if !(it.needs_resend && is_clear && now - it.touched >= PAUSE) {
                continue;
            }
            (it.touched, it.needs_resend) = (now, false);
            it.request.send(token, &mut self.wire);
            if self.lookup.is_empty() {
                let (jetstream, subject) = (self.jetstream.clone(), it.request.subject.clone());
                let lookup = async { (subject.clone(), is_taken(jetstream, subject).await) };
                self.lookup.push(Box::pin(lookup));
            }
        }
    }

    /// A stream that is missing is as silent as one that is electing a leader, so the server is asked.
    fn looked_up(&mut self, subject: &Subject, is_taken: Result<bool, String>) {
        let is_out = |it: &mut Pending| {
            it.strikes += u8::from(is_taken == Ok(false) && it.request.subject == *subject);
            it.strikes >= STRIKES
        };
        for it in extract_if(&mut self.pending, .., is_out) {
            let blame = if it.request.is_redirected { Refusal::OfMessage } else { Refusal::OfAll };
            _ = it.request.answer.send(Err(blame(no_stream(subject))));
        }
    }
}
