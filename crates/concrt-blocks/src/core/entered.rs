//! The mailboxes of a registry that one sender's messages have entered.
//!
//! A registry has no queue and serves many senders. So a sender that must learn what became of its own
//! messages, and of no others, keeps this record.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use concrt_scheduler::Error;
use concrt_scheduler::internal::world::rank;
use foldhash::fast::RandomState;

use super::{Condition, Node};

/// It looks for mailboxes to forget only when it has at least so many.
const FEW: usize = 64;

/// No other lock is taken under this one, and nothing of a user's is dropped there.
#[derive(Default)]
pub(crate) struct Entered(Mutex<Record>);

#[derive(Default)]
struct Record {
    /// By address: the mailbox, and how many messages it had admitted with the sender's last.
    mailboxes: HashMap<usize, (Arc<dyn Node>, u64), RandomState>,
    /// How many were left after the latest sweep.
    swept: usize,
    /// How many mailboxes were forgotten with messages unhandled, and the latest reason.
    losses: u64,
    cause: Option<Error>,
}

impl Entered {
    fn lock(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes that the sender's message is the one with this `number` in `mailbox`.
    pub(crate) fn add(&self, mailbox: Arc<dyn Node>, number: u64) {
        let mut record = self.lock();
        let address = Arc::as_ptr(&mailbox).addr();
        record.mailboxes.entry(address).or_insert((mailbox, 0)).1 = number + 1;
        let has_doubled = record.mailboxes.len() > FEW + 2 * record.swept;
        drop(record);
        if has_doubled {
            self.sweep();
        }
    }

    /// Forgets the mailboxes that are through with the sender's messages. Gives the others, each with
    /// the condition that it is through.
    pub(crate) fn sweep(&self) -> Vec<(Arc<dyn Node>, Condition)> {
        let mut all: Vec<_> = self.lock().mailboxes.values().cloned().collect();
        all.sort_by_cached_key(|(mailbox, _)| rank(Arc::as_ptr(mailbox).addr()));
        let mut left = Vec::new();
        for (mailbox, count) in all {
            let Some(outcome) = mailbox.check(Condition::Handled(count)) else {
                left.push((mailbox, Condition::Handled(count)));
                continue;
            };
            let (address, mut cause) = (Arc::as_ptr(&mailbox).addr(), outcome.err());
            let mut record = self.lock();
            if record.mailboxes.get(&address).is_some_and(|&(_, latest)| latest == count) {
                record.mailboxes.remove(&address);
                if cause.is_some() {
                    record.losses += 1;
                    std::mem::swap(&mut record.cause, &mut cause);
                }
            }
        }
        let mut record = self.lock();
        record.swept = record.mailboxes.len();
        record.mailboxes.shrink_to(FEW + 2 * left.len());
        left
    }

    /// How many losses the sweeps have found so far.
    pub(crate) fn losses(&self) -> u64 {
        self.lock().losses
    }

    /// The reason for the latest loss, if there were more than `earlier` ones.
    pub(crate) fn loss_after(&self, earlier: u64) -> Option<Error> {
        let record = self.lock();
        (record.losses > earlier).then(|| record.cause.clone())?
    }
}
