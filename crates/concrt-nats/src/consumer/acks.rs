//! The messages that a driver holds, and what it tells the server of them.
//!
//! The server takes a consumer's acknowledgements in order. So the answer to one confirms all before it, and
//! only one at a time asks for an answer. The latest is kept back for that, for a tick at most.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::AckKind;
use async_nats::message::OutboundMessage;
use async_nats::{Message, Subject};
use bytes::Bytes;
use slab::Slab;

use crate::wire::{Ticks, Token, Wire, ticks};

const REPEAT_AFTER: Ticks = ticks(Duration::from_secs(2));

#[derive(Default)]
pub(super) struct Acks {
    /// Each is freed here, on the side that made it.
    held: Slab<Arc<Message>>,
    /// The latest, which is to ask for the next answer.
    unsent: Option<OutboundMessage>,
    unconfirmed: Option<Unconfirmed>,
    settled: u64,
}

struct Unconfirmed {
    message: OutboundMessage,
    token: Token,
    sent: Ticks,
}

fn ack(reply: Option<Subject>, kind: AckKind) -> OutboundMessage {
    let subject = reply.expect("only a message with a reply subject is held");
    // An empty one means the same, and saves both sides a little.
    let payload = if matches!(kind, AckKind::Ack) { Bytes::new() } else { kind.into() };
    OutboundMessage { subject, reply: None, payload, headers: None }
}

impl Acks {
    /// Gives the key under which it is held.
    pub(super) fn hold(&mut self, message: Arc<Message>) -> usize {
        self.held.insert(message)
    }

    pub(super) fn message(&self, key: usize) -> Arc<Message> {
        self.held[key].clone()
    }

    pub(super) fn held(&self) -> usize {
        self.held.len()
    }

    /// How many it has let go of so far.
    pub(super) fn settled(&self) -> u64 {
        self.settled
    }

    pub(super) fn is_confirmed(&self) -> bool {
        self.unsent.is_none() && self.unconfirmed.is_none()
    }

    pub(super) fn settle(&mut self, key: usize, kind: AckKind, wire: &mut Wire) {
        self.settled += 1;
        let reply = Arc::try_unwrap(self.held.remove(key))
            .map_or_else(|it| it.reply.clone(), |it| it.reply);
        if let Some(earlier) = self.unsent.replace(ack(reply, kind)) {
            wire.send(earlier);
        }
    }

    pub(super) fn end_burst(&mut self, wire: &mut Wire) {
        if self.unconfirmed.is_none() {
            self.send_latest(wire);
        }
    }

    fn send_latest(&mut self, wire: &mut Wire) {
        if let Some(mut message) = self.unsent.take() {
            let (token, sent) = (wire.new_token(), wire.now());
            message.reply = Some(wire.address_of(token));
            wire.send(message.clone());
            self.unconfirmed = Some(Unconfirmed { message, token, sent });
        }
    }

    /// Has the server begin each message's `ack_wait` anew.
    pub(super) fn report_progress(&self, wire: &mut Wire) {
        self.held.iter().for_each(|(_, it)| wire.send(ack(it.reply.clone(), AckKind::Progress)));
    }

    /// Tells whether the answer shows that the consumer is there. If it is not, the answer has a status.
    pub(super) fn receive(&mut self, token: Token, answer: &Message) -> bool {
        self.unconfirmed.take_if(|it| it.token == token && answer.status.is_none());
        answer.status.is_none()
    }

    /// Tells whether the last one has gone unanswered, and so was sent again.
    pub(super) fn tick(&mut self, wire: &mut Wire) -> bool {
        self.send_latest(wire);
        let is_due = |it: &mut Unconfirmed| wire.now() - it.sent >= REPEAT_AFTER && wire.is_clear();
        let Some(Unconfirmed { message, .. }) = self.unconfirmed.take_if(is_due) else {
            return false;
        };
        self.unsent = Some(message);
        true
    }
}
