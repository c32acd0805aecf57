//! The jobs that a driver holds, from their delivery until it acks or naks them.
//!
//! The server counts each delivery as a try. So a job that must wait without using a try is not
//! returned to the server. The driver keeps holding it, reports its progress, and later passes it
//! to the pipeline again.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_nats::{Message, Subject};
use slab::Slab;

use crate::clock::Ticks;
use crate::command::JobKey;
use crate::delivery::SharedJob;

/// How many postponed and parked jobs a worker may hold beyond its `in_flight`.
const MAX_WAITING: usize = 1000;

/// A job that is in the pipeline. Jobs that started earlier sort first, and a job that has started
/// again differs from its earlier start.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RunningJob {
    start_number: u64,
    pub(super) key: JobKey,
}

struct Job {
    /// The driver's reference usually outlives the envelopes', so that the message is freed on
    /// tokio's side, where it was allocated.
    shared: Arc<SharedJob>,
    /// The message's sequence number in its stream.
    sequence: u64,
    /// While the job is in the pipeline, the value of [`Jobs::starts`] when it entered.
    start_number: Option<u64>,
}

/// The held jobs, and the queues in which they wait to enter the pipeline.
///
/// A job that is in none of these queues is in the pipeline, in quarantine, or in one of the
/// driver's lists of jobs to settle.
#[derive(Default)]
pub(super) struct Jobs {
    held: Slab<Job>,
    running: usize,
    starts: u64,
    /// The jobs that may enter the pipeline as soon as it has room.
    pub(super) ready: VecDeque<JobKey>,
    /// The jobs that failed with `retry_after`, by the time at which they are due.
    pub(super) postponed: BTreeSet<(Ticks, JobKey)>,
    /// The jobs that failed during a pause of the circuit breaker. Each waits until it serves as a
    /// probe, or the pause ends.
    pub(super) parked: VecDeque<JobKey>,
}

impl Jobs {
    /// Adds a job, without putting it in any queue.
    pub(super) fn insert(&mut self, message: Message, sequence: u64) -> JobKey {
        let shared = Arc::new(SharedJob { message, is_in_call: AtomicBool::new(false) });
        self.held.insert(Job { shared, sequence, start_number: None })
    }

    /// Records that a job enters the pipeline, and returns the part that its envelopes share.
    pub(super) fn start(&mut self, key: JobKey) -> Arc<SharedJob> {
        let job = &mut self.held[key];
        // The flag is still set if an earlier `map_async` of this job was dropped before it ended.
        job.shared.is_in_call.store(false, Relaxed);
        job.start_number = Some(self.starts);
        self.starts += 1;
        self.running += 1;
        job.shared.clone()
    }

    /// Records that a job has left the pipeline. Returns false if it was not in the pipeline,
    /// because the driver had already given up on it at the time limit.
    pub(super) fn finish(&mut self, key: JobKey) -> bool {
        let Some(job) = self.held.get_mut(key) else { return false };
        let was_running = job.start_number.take().is_some();
        if was_running {
            self.running -= 1;
        }
        was_running
    }

    /// Removes a job, and returns the subject for its ack or nak.
    pub(super) fn remove(&mut self, key: JobKey) -> Option<Subject> {
        match Arc::try_unwrap(self.held.remove(key).shared) {
            Ok(job) => job.message.reply,
            Err(still_shared) => still_shared.message.reply.clone(),
        }
    }

    pub(super) fn message(&self, key: JobKey) -> &Message {
        &self.held[key].shared.message
    }

    pub(super) fn is_in_call(&self, key: JobKey) -> bool {
        self.held[key].shared.is_in_call.load(Relaxed)
    }

    pub(super) fn sequence(&self, key: JobKey) -> u64 {
        self.held[key].sequence
    }

    pub(super) fn messages(&self) -> impl Iterator<Item = &Message> {
        self.held.iter().map(|(_, job)| &job.shared.message)
    }

    /// How many jobs the driver holds, wherever they are.
    pub(super) fn held(&self) -> usize {
        self.held.len()
    }

    /// How many jobs are in the pipeline.
    pub(super) fn running(&self) -> usize {
        self.running
    }

    /// How many times a job has entered the pipeline.
    pub(super) fn starts(&self) -> u64 {
        self.starts
    }

    pub(super) fn in_pipeline(&self) -> impl Iterator<Item = RunningJob> {
        self.held
            .iter()
            .filter_map(|(key, job)| Some(RunningJob { start_number: job.start_number?, key }))
    }

    /// How many more jobs the driver may pull. Postponed and parked jobs do not count against
    /// `in_flight`, or a job that depends on a later one could wait forever.
    pub(super) fn room(&self, in_flight: usize) -> usize {
        let waiting = (self.postponed.len() + self.parked.len()).min(MAX_WAITING);
        in_flight.saturating_sub(self.held() - waiting)
    }

    /// Moves the postponed jobs that are due to the back of `ready`.
    pub(super) fn resume_postponed(&mut self, now: Ticks) {
        while let Some(&(due, key)) = self.postponed.first()
            && due <= now
        {
            self.postponed.pop_first();
            self.ready.push_back(key);
        }
    }

    /// Moves the parked jobs to the front of `ready`.
    pub(super) fn unpark(&mut self) {
        self.parked.append(&mut self.ready);
        std::mem::swap(&mut self.parked, &mut self.ready);
    }
}
