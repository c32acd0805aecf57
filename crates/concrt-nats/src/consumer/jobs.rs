//! The jobs that a driver holds, from their delivery until it answers the server.
//!
//! The server counts a try for each delivery. So a job that is to wait without using a try stays
//! here, gets its progress reported, and is handed to the pipeline again.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_nats::{Message, Subject};
use slab::Slab;

use super::delivery::SharedJob;
use crate::clock::Ticks;

/// How many postponed and parked jobs a worker may hold beyond its `in_flight`.
const MOST_WAITING: usize = 1000;

/// Names a job for as long as it is held.
pub(super) type Key = usize;

/// One run of a job in the pipeline. They are ordered by their beginnings.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Start {
    number: u64,
    pub(super) key: Key,
}

struct Job {
    /// It is freed here, on the side that made it.
    shared: Arc<SharedJob>,
    /// Its number in the stream.
    sequence: u64,
    /// While it is in the pipeline, how many starts there were before its own.
    start: Option<u64>,
}

/// A job that is in none of the queues is in the pipeline, or the driver has it in a list of its own.
#[derive(Default)]
pub(super) struct Jobs {
    held: Slab<Job>,
    running: usize,
    starts: u64,
    /// Those that wait for their turn in the pipeline.
    pub(super) ready: VecDeque<Key>,
    /// Those that have asked to run again later, and when.
    pub(super) postponed: BTreeSet<(Ticks, Key)>,
    /// Those that have failed during a pause, and wait for its end.
    pub(super) parked: VecDeque<Key>,
}

impl Jobs {
    pub(super) fn hold(&mut self, message: Message, sequence: u64) -> Key {
        let shared = Arc::new(SharedJob { message, is_in_call: false.into() });
        self.held.insert(Job { shared, sequence, start: None })
    }

    /// Notes that a job goes into the pipeline, and gives what its envelope needs.
    pub(super) fn start(&mut self, key: Key) -> Arc<SharedJob> {
        let job = &mut self.held[key];
        // A future that was dropped has left it set.
        job.shared.is_in_call.store(false, Relaxed);
        job.start = Some(self.starts);
        self.starts += 1;
        self.running += 1;
        job.shared.clone()
    }

    /// Notes that a job has left the pipeline. It is false for one that was given up on before.
    pub(super) fn finish(&mut self, key: Key) -> bool {
        let was_running = self.held.get_mut(key).and_then(|job| job.start.take()).is_some();
        self.running -= usize::from(was_running);
        was_running
    }

    /// Lets go of a job, and gives the subject for the answer to the server.
    pub(super) fn release(&mut self, key: Key) -> Option<Subject> {
        Arc::try_unwrap(self.held.remove(key).shared)
            .map_or_else(|it| it.message.reply.clone(), |it| it.message.reply)
    }

    pub(super) fn message(&self, key: Key) -> &Message {
        &self.held[key].shared.message
    }

    pub(super) fn is_in_call(&self, key: Key) -> bool {
        self.held[key].shared.is_in_call.load(Relaxed)
    }

    pub(super) fn sequence(&self, key: Key) -> u64 {
        self.held[key].sequence
    }

    pub(super) fn messages(&self) -> impl Iterator<Item = &Message> {
        self.held.iter().map(|(_, job)| &job.shared.message)
    }

    pub(super) fn held(&self) -> usize {
        self.held.len()
    }

    /// How many are in the pipeline.
    pub(super) fn running(&self) -> usize {
        self.running
    }

    /// How often a job has gone into the pipeline.
    pub(super) fn starts(&self) -> u64 {
        self.starts
    }

    pub(super) fn in_pipeline(&self) -> impl Iterator<Item = Start> {
        self.held.iter().filter_map(|(key, job)| Some(Start { number: job.start?, key }))
    }

    /// How many more it may take. Those that wait leave their places to others, or a job that waits
    /// for a later one could wait for ever.
    pub(super) fn room(&self, in_flight: usize) -> usize {
        let waiting = (self.postponed.len() + self.parked.len()).min(MOST_WAITING);
        in_flight.saturating_sub(self.held() - waiting)
    }

    /// Makes the postponed jobs ready whose time has come.
    pub(super) fn wake(&mut self, now: Ticks) {
        while let Some(&(_, key)) = self.postponed.first().filter(|(due, _)| *due <= now) {
            self.postponed.pop_first();
            self.ready.push_back(key);
        }
    }

    /// Makes the parked jobs ready, before those that came after them.
    pub(super) fn unpark(&mut self) {
        self.parked.append(&mut self.ready);
        std::mem::swap(&mut self.parked, &mut self.ready);
    }
}
