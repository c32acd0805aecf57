//! The keys of a registry and their mailboxes, by hash.
//!
//! Comparing keys is user code, and a key need not be `Sync`. So the table lends a key out to be compared
//! under no lock. Whoever had to wait for one adds a copy, so a hot key soon has one for each thread.

use std::sync::Arc;

use concrt_scheduler::internal::world;
use smallvec::{SmallVec, smallvec};

use crate::core::{InPort, Inlet, Outlet};
use crate::exec::lanes::{NumberMap, trim_map};

/// Where a key is. Numbers start at 1, rise, and are never used again.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub(super) hash: u64,
    pub(super) number: u64,
}

pub(super) struct Slot<K, M> {
    pub(super) number: u64,
    /// Those copies that are not lent.
    pub(super) keys: SmallVec<[K; 1]>,
    /// The latest one.
    pub(super) mailbox: Inlet<M>,
    /// Its actor waits for the end of the one before.
    pub(super) next: Option<Box<Next<K, M>>>,
}

pub(super) struct Next<K, M> {
    pub(super) key: K,
    pub(super) outlet: Outlet<M>,
}

pub(super) struct Table<K, M> {
    /// Each bucket is in order of number, and nearly always has one slot.
    buckets: NumberMap<SmallVec<[Slot<K, M>; 1]>>,
    len: usize,
    latest_number: u64,
}

impl<K, M> Default for Table<K, M> {
    fn default() -> Self {
        Self { buckets: NumberMap::default(), len: 0, latest_number: 0 }
    }
}

impl<K, M> Table<K, M> {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn get(&mut self, at: Address) -> Option<&mut Slot<K, M>> {
        self.buckets.get_mut(&at.hash)?.iter_mut().find(|slot| slot.number == at.number)
    }

    /// The next with the same hash.
    #[inline]
    pub(super) fn after(&mut self, at: Address) -> Option<&mut Slot<K, M>> {
        self.buckets.get_mut(&at.hash)?.iter_mut().find(|slot| slot.number > at.number)
    }

    pub(super) fn only(&self, hash: u64) -> Option<&Slot<K, M>> {
        if let [slot] = &self.buckets.get(&hash)?[..] { Some(slot) } else { None }
    }

    pub(super) fn insert(&mut self, hash: u64, key: K, mailbox: Inlet<M>) -> Address {
        (self.len, self.latest_number) = (self.len + 1, self.latest_number + 1);
        let number = self.latest_number;
        let slot = Slot { number, keys: smallvec![key], mailbox, next: None };
        self.buckets.entry(hash).or_default().push(slot);
        Address { hash, number }
    }

    #[must_use = "a key must not be dropped under the lock"]
    pub(super) fn remove(&mut self, at: Address) -> Option<Slot<K, M>> {
        let bucket = self.buckets.get_mut(&at.hash)?;
        let slot = bucket.remove(bucket.iter().position(|slot| slot.number == at.number)?);
        if bucket.is_empty() {
            self.buckets.remove(&at.hash);
            trim_map(&mut self.buckets);
        }
        self.len -= 1;
        Some(slot)
    }

    /// At most so many, oldest first. In a simulation the hashes do not decide which.
    pub(super) fn mailboxes(&self, most: usize) -> Vec<Arc<dyn InPort<M>>> {
        let slots = self.buckets.values().flatten();
        let mut slots: Vec<_> =
            slots.take(if world::is_inside() { usize::MAX } else { most }).collect();
        slots.sort_unstable_by_key(|slot| slot.number);
        slots.into_iter().take(most).map(|slot| slot.mailbox.port.clone()).collect()
    }
}
