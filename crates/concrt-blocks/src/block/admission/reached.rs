//! The targets of a router that one sender's messages have reached.
//!
//! A router has no queue and serves many senders. So a sender that must learn what became of its
//! own messages, and of no others, keeps this record.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use concrt_scheduler::Error;
use concrt_scheduler::internal::simulation::sort_key;
use foldhash::fast::RandomState;

use crate::block::Block;
use crate::block::waiting::condition::Condition;
use crate::std_lock::lock;

/// The record is not pruned while it has no more targets than this.
const FEW: usize = 64;

/// The targets that have unhandled messages of one sender. No other lock is taken under this one,
/// and no user's value is dropped under it.
#[derive(Default)]
pub(crate) struct ReachedTargets(Mutex<Reached>);

#[derive(Default)]
struct Reached {
    /// By address: the target, and one more than the number there of the sender's latest message.
    targets: HashMap<usize, (Arc<Block>, u64), RandomState>,
    /// How many targets were left after the latest pruning.
    len_after_pruning: usize,
    /// How many targets ended with some of the sender's messages unhandled.
    losses: u64,
    /// The reason for the latest of those losses.
    cause: Option<Error>,
}

impl ReachedTargets {
    fn lock(&self) -> MutexGuard<'_, Reached> {
        lock(&self.0)
    }

    /// Records that the sender's message is the one with this `number` in `target`.
    pub(crate) fn add(&self, target: Arc<Block>, number: u64) {
        let mut record = self.lock();
        let address = Arc::as_ptr(&target).addr();
        record.targets.entry(address).or_insert((target, 0)).1 = number + 1;
        let has_doubled = record.targets.len() > FEW + 2 * record.len_after_pruning;
        drop(record);
        if has_doubled {
            self.prune();
        }
    }

    /// Forgets the targets that have handled the sender's messages, or never will. Returns the
    /// others, each with the condition to wait for.
    pub(crate) fn prune(&self) -> Vec<(Arc<Block>, Condition)> {
        let mut all: Vec<_> = self.lock().targets.values().cloned().collect();
        all.sort_by_cached_key(|(target, _)| sort_key(Arc::as_ptr(target).addr()));
        let mut left = Vec::new();
        for (target, count) in all {
            let Some(outcome) = target.check(Condition::Handled(count)) else {
                left.push((target, Condition::Handled(count)));
                continue;
            };
            let address = Arc::as_ptr(&target).addr();
            let mut cause = outcome.err();
            let mut record = self.lock();
            if record.targets.get(&address).is_some_and(|&(_, latest)| latest == count) {
                record.targets.remove(&address);
                if cause.is_some() {
                    record.losses += 1;
                    std::mem::swap(&mut record.cause, &mut cause);
                }
            }
        }
        let mut record = self.lock();
        record.len_after_pruning = record.targets.len();
        record.targets.shrink_to(FEW + 2 * left.len());
        left
    }

    /// How many losses have been found so far.
    pub(crate) fn losses(&self) -> u64 {
        self.lock().losses
    }

    /// The reason for the latest loss, if there were more than `earlier` ones.
    pub(crate) fn loss_after(&self, earlier: u64) -> Option<Error> {
        let record = self.lock();
        if record.losses > earlier { record.cause.clone() } else { None }
    }
}
