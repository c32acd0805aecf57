//! The task that takes messages for one pipeline and answers for them.
//!
//! It holds each message from its arrival until its verdict, wherever the envelope is meanwhile. It runs on
//! tokio beside the client, so busy stages do not delay its progress reports. It ends when the source has
//! stopped, it holds nothing, and the server has confirmed that.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_nats::Message;
use async_nats::jetstream::AckKind;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{mpsc, oneshot};

use concrt_agents::blocks::scheduler::internal::backports::pop_front_if;

use super::acks::Acks;
use super::delivery::{Delivery, Origin};
use super::pull::{Pulls, QUIET};
use super::stall::Stall;
use super::{Consumer, DriverHandle, Presence, dead_letter};
use crate::Envelope;
use crate::blocks::Network;
use crate::receipt::{Receipt, Verdict};
use crate::scheduler::internal::{attempts_of, delay_after};
use crate::wire::{CLIENT_CLOSED, News, Ticks, Wire, every, ticks};

/// A run that fails drops envelopes a moment before it stops its source. One that goes on for this long
/// after a drop has failed that message alone.
const GRACE: Ticks = ticks(Duration::from_millis(500));
/// The server counts time in an `i64` of nanoseconds.
const LONGEST_DELAY: Duration = Duration::from_nanos(1 << 61);
const DROPPED: &str = "its envelope was dropped without `ack`";

pub(super) enum Order {
    Watch(Network),
    Begin,
    Settle(usize, Verdict),
    Stop,
    /// Stops, and answers when the server knows all verdicts so far.
    Flush(oneshot::Sender<Result<(), String>>),
}

pub(super) struct Ends {
    pub(super) presence: Presence,
    pub(super) handle: DriverHandle,
    pub(super) orders: mpsc::UnboundedReceiver<Order>,
    pub(super) deliveries: mpsc::UnboundedSender<Vec<Receipt>>,
}

struct Driver {
    consumer: Consumer,
    handle: DriverHandle,
    /// `None` once it has stopped or failed.
    source: Option<mpsc::UnboundedSender<Vec<Receipt>>>,
    has_begun: bool,
    /// Nothing more is to be heard from the server, so what it holds comes again after its `ack_wait`.
    is_cut_off: bool,
    limit: usize,
    /// After so many deliveries the server gives a message to nobody.
    max_deliver: u32,
    wire: Wire,
    pulls: Pulls,
    acks: Acks,
    /// Those that were dropped and when, in their time of grace.
    dropped: VecDeque<(Ticks, usize)>,
    /// Those to be given back when no pull is open, which would only get them again.
    unwanted: Vec<usize>,
    dead_letters: FuturesUnordered<BoxFuture<'static, (usize, Result<(), String>)>>,
    flushes: Vec<oneshot::Sender<Result<(), String>>>,
    /// For how long it has waited for the server in vain.
    silence: Ticks,
    stall: Stall,
}

pub(super) async fn run(consumer: Consumer, limit: usize, ends: Ends) {
    let Ends { handle, mut orders, deliveries, presence: _presence } = ends;
    let Some(wire) = Wire::open(consumer.client.clone()).await else {
        _ = handle.outcome.set(Err(CLIENT_CLOSED.into()));
        return;
    };
    let config = &consumer.remote.cached_info().config;
    // Zero or less means no limit.
    let most = |limit: i64| usize::try_from(limit).ok().filter(|&it| it > 0).unwrap_or(usize::MAX);
    // A consumer's own delays take the place of its `ack_wait`.
    let ack_wait = config.backoff.iter().copied().fold(config.ack_wait, Duration::min);
    let mut progress = every((ack_wait / 3).max(Duration::from_millis(1)));
    let mut driver = Driver {
        limit: limit.min(most(config.max_ack_pending)),
        max_deliver: most(config.max_deliver).try_into().unwrap_or(u32::MAX),
        pulls: Pulls::new(consumer.remote.clone()),
        source: Some(deliveries),
        has_begun: false,
        is_cut_off: false,
        acks: Acks::default(),
        dropped: VecDeque::new(),
        unwanted: Vec::new(),
        dead_letters: FuturesUnordered::new(),
        flushes: Vec::new(),
        silence: 0,
        stall: Stall::default(),
        consumer,
        handle,
        wire,
    };
    let mut burst = Vec::new();
    while driver.advance() {
        tokio::select! {
            _ = orders.recv_many(&mut burst, usize::MAX) => {
                burst.drain(..).for_each(|order| driver.obey(order));
            }
            news = driver.wire.next(true) => driver.hear(news),
            answer = driver.pulls.answer() => {
                if let Err(why) = driver.pulls.follow(answer, driver.wire.now()) {
                    driver.cut_off(why.into());
                }
            }
            Some((key, stored)) = driver.dead_letters.next() => driver.buried(key, stored),
            _ = progress.tick(), if driver.acks.held() > 0 => driver.report_progress(),
        }
    }
    _ = driver.handle.outcome.set(Ok(()));
}

impl Driver {
    /// Does what has become possible, and tells whether anything is left.
    fn advance(&mut self) -> bool {
        if self.is_cut_off {
            return false;
        } else if !self.pulls.is_open() {
            for key in self.unwanted.drain(..) {
                self.acks.settle(key, AckKind::Nak(None), &mut self.wire);
            }
        }
        self.acks.end_burst(&mut self.wire);
        if self.source.is_some() {
            let room = self.limit.saturating_sub(self.acks.held());
            self.pulls.pull(if self.has_begun { room } else { 0 }, &mut self.wire);
            return true;
        }
        let is_flushed =
            !self.pulls.is_open() && self.dead_letters.is_empty() && self.acks.is_confirmed();
        if is_flushed {
            let outcome = self.handle.outcome.get().unwrap_or(&Ok(()));
            self.flushes.drain(..).for_each(|flush| _ = flush.send(outcome.clone()));
        }
        !is_flushed || self.acks.held() > 0
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Watch(network) => self.stall.network = Some(network),
            Order::Begin => self.has_begun = true,
            Order::Settle(key, Verdict::Done) => {
                self.acks.settle(key, AckKind::Ack, &mut self.wire)
            }
            Order::Settle(key, Verdict::Dropped) if self.source.is_none() => self.give_back(key),
            Order::Settle(key, Verdict::Dropped) => self.dropped.push_back((self.wire.now(), key)),
            Order::Settle(key, Verdict::Failed(cause)) => self.count_failure(key, &cause),
            Order::Stop => self.stop(),
            Order::Flush(answer) => {
                self.stop();
                self.flushes.push(answer);
            }
        }
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Messages(messages) => self.receive(messages),
            News::Tick { has_reconnected } => self.tick(has_reconnected),
            // An acknowledgement is never too large.
            News::Refused(..) => {}
            News::Closed => self.cut_off(CLIENT_CLOSED.into()),
        }
    }

    fn receive(&mut self, messages: Vec<Message>) {
        // Each burst counts its references apart, or all threads would meet at one counter.
        let (now, driver) = (self.wire.now(), Arc::new(self.handle.orders.clone()));
        let mut receipts = Vec::with_capacity(messages.len());
        for message in messages {
            if message.reply.is_some() {
                self.silence = 0;
                self.pulls.count_delivery(now);
                let message = Arc::new(message);
                let key = self.acks.hold(message.clone());
                // A pull that was taken for lost may be served after all.
                if self.source.is_none() || self.acks.held() > self.limit {
                    self.give_back(key);
                } else {
                    receipts.push(Receipt::of(Delivery { key, message, driver: driver.clone() }));
                }
            } else if let Some(token) = self.wire.token_of(&message.subject)
                && (self.pulls.receive(token, &message, now) | self.acks.receive(token, &message))
            {
                self.silence = 0;
            }
        }
        if let Some(source) = self.source.as_ref().filter(|_| !receipts.is_empty()) {
            _ = source.send(receipts);
        }
    }

    fn tick(&mut self, has_reconnected: bool) {
        let now = self.wire.now();
        self.pulls.tick(&self.wire, has_reconnected);
        if self.acks.tick(&mut self.wire) {
            self.pulls.doubt(now);
        }
        while let Some((_, key)) = pop_front_if(&mut self.dropped, |it| now - it.0 >= GRACE) {
            self.count_failure(key, DROPPED);
        }
        self.stall.tick(&self.consumer, &self.acks, self.limit);

        let is_waiting = !(self.pulls.is_ready() && self.acks.is_confirmed());
        self.silence = if is_waiting { self.silence + 1 } else { self.silence };
        let limit = self.consumer.outage_limit;
        if self.silence > ticks(limit).saturating_add(QUIET) {
            self.cut_off(self.wire.explain_outage(limit, self.pulls.trouble()));
        }
    }

    fn report_progress(&mut self) {
        if self.wire.is_connected() {
            self.acks.report_progress(&mut self.wire);
        }
    }

    /// For one that is not at fault.
    fn give_back(&mut self, key: usize) {
        let is_last = |origin: Origin<'_>| origin.deliveries >= self.max_deliver;
        if Origin::of(&self.acks.message(key)).is_some_and(is_last) {
            self.count_failure(key, "its run ended, and `max_deliver` allows no further delivery");
        } else {
            self.unwanted.push(key);
        }
    }

    fn count_failure(&mut self, key: usize, cause: &str) {
        let message = &*self.acks.message(key);
        let Some(origin) = Origin::of(message) else {
            return self
                .buried(key, Err(format!("a message that tells no origin has failed: {cause}")));
        };
        let tries = origin.deliveries;
        if tries < attempts_of(self.consumer.retry).min(self.max_deliver) {
            let delay = delay_after(tries.max(1), self.consumer.retry).min(LONGEST_DELAY);
            return self.acks.settle(key, AckKind::Nak(Some(delay)), &mut self.wire);
        }
        let failure = format!("message {} has failed on try {tries}: {cause}", origin.sequence);
        match &self.consumer.dead_letters {
            Some(publisher) if *publisher.subject() != message.subject => {
                let record = dead_letter::record(message, &origin, cause);
                let stored = publisher.store(Envelope::new(record));
                self.dead_letters.push(Box::pin(async move {
                    let explain = |why| format!("{failure}; its dead letter was not stored: {why}");
                    (key, stored.await.map_err(explain))
                }));
            }
            Some(_) => self.buried(key, Err(format!("{failure}; it is a dead letter already"))),
            None => self.buried(key, Err(format!("{failure}; `dead_letters` would set it aside"))),
        }
    }

    /// A message has had its last try, and is `stored` elsewhere or else fails the run.
    fn buried(&mut self, key: usize, stored: Result<(), String>) {
        let Err(why) = stored else { return self.acks.settle(key, AckKind::Ack, &mut self.wire) };
        self.unwanted.push(key);
        self.fail(why);
    }

    fn stop(&mut self) {
        (self.source, self.stall) = Default::default();
        std::mem::take(&mut self.dropped).into_iter().for_each(|(_, key)| self.give_back(key));
    }

    fn fail(&mut self, why: String) {
        _ = self.handle.outcome.set(Err(why));
        self.stop();
    }

    fn cut_off(&mut self, why: String) {
        self.is_cut_off = true;
        self.fail(why);
    }
}
