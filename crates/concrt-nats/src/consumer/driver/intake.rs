//! Which jobs a driver pulls, and when it hands each to the pipeline.

use std::sync::Arc;

use async_nats::Message;

use super::Driver;
use crate::clock::span;
use crate::consumer::delivery::{Delivery, Origin};
use crate::consumer::jobs::Key;
use crate::consumer::suspects::Arrival;
use crate::receipt::Receipt;

impl Driver {
    /// The most jobs that it may have in the pipeline.
    fn limit(&self) -> usize {
        self.in_flight.min(self.settings().max_ack_pending.unwrap_or(usize::MAX))
    }

    pub(super) fn pull(&mut self) {
        let mut room = self.jobs.room(self.limit()).min(self.suspects.room());
        if !self.has_begun {
            room = 0;
        } else if self.breaker.is_paused() {
            // It keeps one new job ready as a probe.
            room = room.min(usize::from(self.jobs.ready.is_empty()));
        } else if self.jam.is_likely() {
            room = room.min(1);
        }
        self.pulls.pull(room, &self.consumer, &self.lookup.info.config, &mut self.wire);
    }

    /// Takes in a message that the server has delivered.
    pub(super) fn admit(&mut self, message: Message) {
        let origin = Origin::of(&message);
        let (sequence, deliveries) = origin.map_or((0, 0), |it| (it.sequence, it.deliveries));
        let key = self.jobs.hold(message, sequence);
        if self.source.is_none() {
            return self.give_back(key, None);
        }
        let is_last = deliveries >= self.settings().max_deliver();
        let can_set_aside = self.consumer.dead_letters.is_some();
        match self.suspects.judge(key, deliveries, is_last, can_set_aside) {
            Arrival::Ordinary => self.jobs.ready.push_back(key),
            Arrival::Kept if self.needs_company => self.jobs.ready.extend(self.suspects.release()),
            Arrival::Kept => self.send_postponed_suspects_away(),
            Arrival::GiveBack(delay) => self.give_back(key, Some(delay)),
            Arrival::SetAside => {
                self.set_aside(key, "it keeps coming back unfinished, and may end its worker");
            }
        }
    }

    fn send_postponed_suspects_away(&mut self) {
        for (due, key) in self.jobs.postponed.clone() {
            if let Some(absence) =
                self.suspects.absence(self.deliveries(key), self.settings().ack_wait)
            {
                self.jobs.postponed.remove(&(due, key));
                self.give_back(key, Some(absence.max(span(due.saturating_sub(self.wire.now())))));
            }
        }
    }

    pub(super) fn start_jobs(&mut self) {
        let Some(first) = self.next_job() else { return };
        // Each burst counts its references apart, or all threads would meet at one counter.
        let driver = Arc::new(self.handle.orders.clone());
        let (mut next, mut receipts) = (Some(first), Vec::with_capacity(self.jobs.ready.len() + 1));
        while let Some(key) = next {
            let job = self.jobs.start(key);
            receipts.push(Receipt::of(Delivery { key, job, driver: driver.clone() }));
            next = self.next_job();
        }
        self.breaker.note_start();
        if let Some(source) = &self.source {
            _ = source.send(receipts);
        }
    }

    fn next_job(&mut self) -> Option<Key> {
        let is_one_at_a_time = self.is_running_singly() && !self.needs_company;
        let most = if is_one_at_a_time { 1 } else { self.limit() };
        if self.jobs.running() >= most || !self.breaker.allows_start(self.wire.now()) {
            None
        } else if self.suspects.has_one() {
            self.start_suspect()
        } else if self.breaker.wants_parked_probe() {
            self.jobs.parked.pop_front().or_else(|| self.jobs.ready.pop_front())
        } else {
            self.jobs.ready.pop_front().or_else(|| self.jobs.parked.pop_front())
        }
    }

    /// Whether it has probes or a suspect to run, each by itself.
    fn is_running_singly(&self) -> bool {
        self.breaker.is_paused() || self.suspects.has_one()
    }

    fn start_suspect(&mut self) -> Option<Key> {
        // The server is first to have all else that this worker has to tell it.
        if self.pulls.is_open() || !self.acks.is_confirmed() || !self.dead_letters.is_empty() {
            return None;
        }
        let key = self.suspects.start()?;
        let Origin { sequence, deliveries, .. } = Origin::of(self.jobs.message(key))?;
        self.say(&format!(
            "runs message {sequence} by itself, since it has come {deliveries} times."
        ));
        Some(key)
    }

    /// The jobs in the pipeline seem to wait for more. It lets more in, or says why it cannot.
    pub(super) fn relieve_stall(&mut self) {
        if self.is_running_singly() && !self.needs_company {
            self.needs_company = true;
            return self.jobs.ready.extend(self.suspects.release());
        }
        let (running, limit, info) = (self.jobs.running(), self.limit(), &self.lookup.info);
        let bound = match info.config.max_ack_pending {
            _ if running >= limit => format!("its limit of {limit} messages"),
            Some(most) if info.num_ack_pending >= most => {
                format!(
                    "{running} of the {most} messages that `max_ack_pending` allows all workers"
                )
            }
            // There are merely no more messages.
            _ => return,
        };
        if !std::mem::replace(&mut self.has_reported_stall, true) {
            self.say(&format!(
                "holds {bound} and gets no more, but no stage is working on them. A batch needs a \
                 `max_age` or a smaller size, and an envelope that is kept needs its `ack`."
            ));
        }
    }
}
