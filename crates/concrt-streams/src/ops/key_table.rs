//! A value for each key, where each value may be due at some time.
//!
//! Most events put off their key's time, and that costs nothing here. The key keeps its old place
//! in the queue, and is queued anew only when it gets to the front. So moving the watermark visits
//! only the keys that once were due by then.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use super::time_queue::TimeQueue;
use crate::outcome::Order;

/// A value that knows when it is due.
pub(super) trait Due {
    /// Returns [`Order::NEVER`] if the value is not due at all.
    fn due(&self) -> Order;
}

/// A key's *slot* is its index in `entries`.
pub(crate) struct KeyTable<K, V> {
    hasher: RandomState,
    slots: HashTable<usize>,
    entries: Slab<Entry<K, V>>,
    /// A slot counts only at the place that its entry is `queued` at. Others are left over.
    queue: TimeQueue<usize>,
}

struct Entry<K, V> {
    key: K,
    value: V,
    hash: u64,
    /// This is never after the value is due.
    queued: Order,
}

impl<K, V> Default for KeyTable<K, V> {
    fn default() -> Self {
        Self {
            hasher: RandomState::default(),
            slots: HashTable::new(),
            entries: Slab::new(),
            queue: TimeQueue::default(),
        }
    }
}

impl<K: Hash + Eq, V: Due> KeyTable<K, V> {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns the slot of `key`. A new key gets its value from `make`.
    #[inline]
    pub(super) fn slot(&mut self, key: K, make: impl FnOnce() -> V) -> usize {
        let hash = self.hasher.hash_one(&key);
        match self.slots.find(hash, |&slot| self.entries[slot].key == key) {
            Some(&slot) => slot,
            None => self.insert(Entry { key, value: make(), hash, queued: Order::NEVER }),
        }
    }

    fn insert(&mut self, entry: Entry<K, V>) -> usize {
        let hash = entry.hash;
        let slot = self.entries.insert(entry);
        self.slots.insert_unique(hash, slot, |&slot| self.entries[slot].hash);
        self.schedule(slot);
        slot
    }

    /// Call [`schedule`](Self::schedule) after a change that may make the value due earlier.
    #[inline]
    pub(super) fn get(&mut self, slot: usize) -> (&K, &mut V) {
        let Entry { key, value, .. } = &mut self.entries[slot];
        (key, value)
    }

    #[inline]
    pub(super) fn schedule(&mut self, slot: usize) {
        let entry = &mut self.entries[slot];
        let due = entry.value.due();
        if due >= entry.queued {
            return;
        }
        entry.queued = due;
        self.queue.push(due, slot);
        // Timers that are far off and then canceled would otherwise pile up.
        if self.queue.len() > 2 * self.entries.len() + 64 {
            let entries = &self.entries;
            self.queue.retain(|order, &slot| entries.get(slot).is_some_and(|e| e.queued == order));
        }
    }

    pub(super) fn remove(&mut self, slot: usize) -> (K, V) {
        let Entry { key, value, hash, .. } = self.entries.remove(slot);
        let found = self.slots.find_entry(hash, |&other| other == slot);
        found.expect("each entry has a slot").remove();
        (key, value)
    }

    /// Returns the first slot that is due no later than `limit`, with its place. The caller must
    /// then remove the slot or schedule it.
    #[inline]
    pub(super) fn pop_until(&mut self, limit: Order) -> Option<(Order, usize)> {
        loop {
            let (order, slot) = self.queue.pop_until(limit)?;
            let Some(entry) = self.entries.get_mut(slot).filter(|entry| entry.queued == order)
            else {
                continue;
            };
            entry.queued = Order::NEVER;
            if entry.value.due() == order {
                return Some((order, slot));
            }
            self.schedule(slot);
        }
    }
}
