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
use crate::timestamp::Timestamp;

/// Tables number their keys with `u32`, so that more of them fit into a core's cache.
pub(super) const TOO_MANY_KEYS: &str = "a lane has fewer than 2^32 keys";

/// A value that knows when it is due.
pub(super) trait Due {
    /// Returns [`Order::NEVER`] if the value is not due at all.
    fn due(&self) -> Order;
}

/// A key's *slot* is its index in `entries`.
pub(crate) struct KeyTable<K, V> {
    hasher: RandomState,
    slots: HashTable<u32>,
    pub(super) entries: Slab<Entry<K, V>>,
    /// A slot counts only at the place that its entry is `queued` at. Others are left over.
    queue: TimeQueue<usize>,
}

pub(super) struct Entry<K, V> {
    pub(super) key: K,
    pub(super) value: V,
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
        match self.slots.find(hash, |&slot| self.entries[slot as usize].key == key) {
            Some(&slot) => slot as usize,
            None => self.insert(hash, Entry { key, value: make(), queued: Order::NEVER }),
        }
    }

    #[inline(never)]
    fn insert(&mut self, hash: u64, entry: Entry<K, V>) -> usize {
        let slot = self.entries.insert(entry);
        let rehash = |&slot: &u32| self.hasher.hash_one(&self.entries[slot as usize].key);
        self.slots.insert_unique(hash, slot.try_into().expect(TOO_MANY_KEYS), rehash);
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
        let Entry { key, value, .. } = self.entries.remove(slot);
        let found =
            self.slots.find_entry(self.hasher.hash_one(&key), |&other| other as usize == slot);
        found.expect("a key keeps its hash").remove();
        (key, value)
    }

    /// Returns the first slot that is due at `watermark`, with its place, unless that comes after
    /// `limit`. The caller must then remove the slot or schedule it.
    #[inline]
    pub(super) fn pop(&mut self, watermark: Timestamp, limit: Order) -> Option<(Order, usize)> {
        loop {
            let review = |order, &slot: &usize| {
                let entry = self.entries.get_mut(slot).filter(|entry| entry.queued == order)?;
                entry.queued = entry.value.due();
                (entry.queued != Order::NEVER).then_some(entry.queued)
            };
            let order =
                self.queue.first_after(watermark, review).filter(|&first| first <= limit)?;
            let slot = self.queue.pop(order);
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
