//! What a driver tells the server of its messages.
//!
//! The server takes a consumer's acknowledgements in order. So the answer to one confirms all before it, and
//! only one at a time asks for an answer. The latest is kept back for that, for a tick at most.

use std::time::Duration;

use async_nats::jetstream::AckKind;
use async_nats::message::OutboundMessage;
use async_nats::{Message, Subject};
use bytes::Bytes;

use super::delivery::Origin;
use crate::clock::{Ticks, ticks};
use crate::wire::{Token, Wire};

const REPEAT_AFTER: Ticks = ticks(Duration::from_secs(2));
/// How far what a cluster says of its deliveries may lag behind them.
const LAG: Ticks = ticks(Duration::from_millis(500));

#[derive(Default)]
pub(super) struct Acks {
    /// The latest, which is to ask for the next answer.
    unsent: Option<OutboundMessage>,
    unconfirmed: Option<Unconfirmed>,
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

/// Has the server begin the `ack_wait` of `message` anew.
pub(super) fn report_progress(message: &Message, wire: &mut Wire) {
    wire.send(ack(message.reply.clone(), AckKind::Progress));
}

impl Acks {
    pub(super) fn is_confirmed(&self) -> bool {
        self.unsent.is_none() && self.unconfirmed.is_none()
    }

    pub(super) fn settle(&mut self, reply: Option<Subject>, kind: AckKind, wire: &mut Wire) {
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

    /// Tells whether the answer shows that the consumer is there. If it is not, the answer has a status.
    pub(super) fn receive(&mut self, token: Token, answer: &Message) -> bool {
        self.unconfirmed.take_if(|it| it.token == token && answer.status.is_none());
        answer.status.is_none()
    }

    /// Stops waiting for an answer about a message past the last that the server knows it has
    /// `delivered`. A new leader may have lost that delivery. From 2.10 it then ignores the
    /// acknowledgement in silence, and delivers the message again.
    pub(super) fn forget_past(&mut self, delivered: u64, now: Ticks) {
        self.unconfirmed.take_if(|it| {
            let origin = Origin::in_subject(&it.message.subject);
            now - it.sent >= LAG && origin.is_some_and(|origin| origin.sequence > delivered)
        });
    }

    /// Sends what was kept back, and the last one again if it has gone unanswered.
    pub(super) fn tick(&mut self, wire: &mut Wire) {
        self.send_latest(wire);
        let is_due = |it: &mut Unconfirmed| wire.now() - it.sent >= REPEAT_AFTER && wire.is_clear();
        self.unsent = self.unconfirmed.take_if(is_due).map(|it| it.message);
    }
}
