//! Decides how many jobs the driver pulls, and when each enters the pipeline.
//!
//! Normally jobs start in order of arrival, up to the limit. While the circuit breaker has paused
//! the worker, or a job is in quarantine, they are *isolated*: only one is in the pipeline at a
//! time. If the pipeline stalls on that one job, jobs are never isolated again.

use std::sync::Arc;

use async_nats::Message;

use super::ConsumerDriver;
use crate::command::JobKey;
use crate::consumer::poison::{Arrival, Triage};
use crate::delivery::Delivery;
use crate::metadata::Metadata;
use crate::receipt::Receipt;

impl ConsumerDriver {
    /// The most jobs that may be in the pipeline at once.
    fn limit(&self) -> usize {
        self.in_flight.min(self.config().max_ack_pending.unwrap_or(usize::MAX))
    }

    /// Pulls as many messages as there is room for.
    pub(super) fn pull(&mut self) {
        let mut room = self.jobs.room(self.limit()).min(self.quarantine.pull_limit());
        if !self.has_started {
            room = 0;
        } else if self.breaker.is_paused() {
            // Keep a single new job ready, to serve as a probe.
            room = if self.jobs.ready.is_empty() { room.min(1) } else { 0 };
        } else if self.unreadable.is_detected() {
            room = room.min(1);
        }
        self.pulls.pull(room, &self.options, &self.info_poller.info.config, &mut self.connection);
    }

    /// Makes a job of a delivered message, and queues it unless it may be a poison message.
    pub(super) fn admit(&mut self, message: Message) {
        let (sequence, deliveries) = match Metadata::of(&message) {
            Some(metadata) => (metadata.sequence, metadata.deliveries),
            None => (0, 0),
        };
        let key = self.jobs.insert(message, sequence);
        if self.is_stopped() {
            self.give_back(key, None);
            return;
        }
        let arrival = Arrival {
            key,
            deliveries,
            is_last_delivery: deliveries >= self.config().max_deliver(),
            has_dead_letters: self.options.dead_letters.is_some(),
        };
        match self.quarantine.triage(arrival) {
            Triage::Normal => self.jobs.ready.push_back(key),
            Triage::Quarantined if self.can_isolate_jobs => self.evict_suspected_postponed_jobs(),
            Triage::Quarantined => self.lift_quarantine(),
            Triage::GiveBack(delay) => self.give_back(key, Some(delay)),
            Triage::DeadLetter => {
                self.dead_letter(key, "it keeps coming back unfinished, and may end its worker");
            }
        }
    }

    /// Gives back the postponed jobs that are suspected too, so that they do not share in a crash
    /// of the quarantined job.
    fn evict_suspected_postponed_jobs(&mut self) {
        let ack_wait = self.config().ack_wait;
        let max_deliver = self.config().max_deliver();
        for (due, key) in self.jobs.postponed.clone() {
            let deliveries = self.deliveries(key);
            if let Some(delay) = self.quarantine.eviction_delay(deliveries, max_deliver, ack_wait) {
                self.jobs.postponed.remove(&(due, key));
                self.give_back(key, Some(delay.max(self.time_until(due))));
            }
        }
    }

    /// Lets the quarantined job run together with the others.
    fn lift_quarantine(&mut self) {
        if let Some(key) = self.quarantine.release() {
            self.jobs.ready.push_back(key);
        }
    }

    /// Sends every job that may start now to the pipeline, as one batch.
    pub(super) fn start_jobs(&mut self) {
        let Some(first) = self.next_job() else { return };
        // Each batch has its own reference count, or all threads would contend for the channel's.
        let driver = Arc::new(self.handle.commands.clone());
        let mut receipts = Vec::with_capacity(self.jobs.ready.len() + 1);
        let mut next = Some(first);
        while let Some(key) = next {
            let job = self.jobs.start(key);
            receipts.push(Receipt::for_delivery(Delivery { key, job, driver: driver.clone() }));
            next = self.next_job();
        }
        self.breaker.record_start();
        if let Some(to_source) = &self.to_source {
            _ = to_source.send(receipts);
        }
    }

    /// Takes the next job to start from its queue, if one may start now.
    fn next_job(&mut self) -> Option<JobKey> {
        let limit = if self.is_isolating_jobs() { 1 } else { self.limit() };
        if self.jobs.running() >= limit || !self.breaker.allows_start(self.connection.now()) {
            None
        } else if self.quarantine.is_occupied() {
            self.next_quarantined_job()
        } else if self.breaker.wants_parked_probe() {
            self.jobs.parked.pop_front().or_else(|| self.jobs.ready.pop_front())
        } else {
            self.jobs.ready.pop_front().or_else(|| self.jobs.parked.pop_front())
        }
    }

    /// Whether jobs enter the pipeline one at a time, as probes or from the quarantine.
    fn is_isolating_jobs(&self) -> bool {
        self.can_isolate_jobs && (self.breaker.is_paused() || self.quarantine.is_occupied())
    }

    fn next_quarantined_job(&mut self) -> Option<JobKey> {
        // The job may crash the process, so the server must first have every other job's outcome.
        if !self.is_flushed() {
            return None;
        }
        let key = self.quarantine.start()?;
        let Metadata { sequence, deliveries, .. } = Metadata::of(self.jobs.message(key))?;
        self.warn(&format!(
            "runs message {sequence} by itself, since it has come {deliveries} times."
        ));
        Some(key)
    }

    /// Handles a pipeline that seems to wait for more jobs. Ends the isolation of jobs if that is
    /// the cause, and otherwise warns once if a limit is.
    pub(super) fn on_stall(&mut self) {
        if self.is_isolating_jobs() {
            self.can_isolate_jobs = false;
            self.lift_quarantine();
            return;
        }
        let running = self.jobs.running();
        let limit = self.limit();
        let info = &self.info_poller.info;
        let bound = if running >= limit {
            format!("its limit of {limit} messages")
        } else if let Some(most) = info.config.max_ack_pending
            && info.num_ack_pending >= most
        {
            format!("{running} of the {most} messages that `max_ack_pending` allows all workers")
        } else {
            // No limit is reached. The stream simply has no more messages.
            return;
        };
        if !self.has_reported_stall {
            self.has_reported_stall = true;
            self.warn(&format!(
                "holds {bound} and gets no more, but no stage is working on them. A batch needs a \
                 `max_age` or a smaller size, and an envelope that is kept needs its `ack`."
            ));
        }
    }
}
