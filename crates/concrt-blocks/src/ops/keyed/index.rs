//! Gives each key of a keyed stage a small number.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use concrt_scheduler::Result;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::states::States;
use crate::block::user_code;
use crate::chunk::prefetch::prefetch_line;
use crate::chunk::{TrayWriter, Type};
use crate::stage::StepContext;

/// The lookups of this many keys mostly find their lines in the cache.
const CACHED_KEYS: usize = 1 << 16;

const BATCH: usize = 64;

pub(super) struct Index<K, S> {
    /// The keys by their numbers. An entry is `None` while its number is free.
    keys: Vec<Option<K>>,
    /// The numbers in use, by the hashes of their keys. Without the keys themselves the table is
    /// small, which matters because it doubles.
    numbers: HashTable<u32>,
    hasher: RandomState,
    /// The free numbers. The lowest is last and is used first, so that the highest cells fall out
    /// of use.
    free: Vec<u32>,
    pub(super) states: Arc<States<S>>,
}

/// Returns the hash of a number's key again, for a table that moves its entries.
fn rehash<K: Hash>(keys: &[Option<K>], hasher: &RandomState) -> impl Fn(&u32) -> u64 {
    |&number| hasher.hash_one(keys[number as usize].as_ref().expect("its number is in use"))
}

impl<K: Hash + Eq, S> Index<K, S> {
    pub(super) fn new(states: Arc<States<S>>) -> Self {
        let numbers = HashTable::new();
        let hasher = RandomState::default();
        Self { keys: Vec::new(), numbers, hasher, free: Vec::new(), states }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.numbers.is_empty()
    }

    /// Returns how many numbers there are, the free ones included.
    pub(super) fn number_count(&self) -> usize {
        self.keys.len()
    }

    /// Lists in `step` the numbers of the keys of the messages in `tray`. The messages stay there.
    /// After a panic, the first message without a number is the one that has failed.
    #[inline]
    pub(super) fn list_keys<T: Send + 'static>(
        &mut self,
        key: &impl Fn(&T) -> K,
        tray: &mut TrayWriter,
        step: &mut StepContext,
    ) -> Result<()> {
        let mut messages = tray.peek(Type::new());
        let numbered = user_code(|| {
            if self.keys.len() > CACHED_KEYS {
                return self.number_in_batches(&mut messages.by_ref().map(key), &mut step.keys);
            }
            step.keys.extend(messages.map(|message| {
                let key = key(message);
                self.number(self.hasher.hash_one(&key), key)
            }));
            Ok(())
        });
        // The messages before a panic go on to the lanes, and need their cells too.
        self.publish();
        numbered?
    }

    /// Numbers the keys for a large table. A lookup there is a chain of three cache misses, and
    /// those of a batch overlap.
    fn number_in_batches(
        &mut self,
        keys: &mut dyn Iterator<Item = K>,
        numbers: &mut Vec<u64>,
    ) -> Result<()> {
        let mut batch = Vec::with_capacity(BATCH);
        loop {
            let hashed = keys.take(BATCH).map(|key| (self.hasher.hash_one(&key), key));
            let outcome = user_code(|| batch.extend(hashed));
            let mut likely = [None; BATCH];
            for (likely, &(hash, _)) in likely.iter_mut().zip(&batch) {
                *likely = self.numbers.find(hash, |_| true).inspect(|&entry| prefetch_line(entry));
            }
            for &number in likely.into_iter().flatten() {
                prefetch_line(&self.keys[number as usize]);
            }
            let is_last = batch.len() < BATCH;
            numbers.extend(batch.drain(..).map(|(hash, key)| self.number(hash, key)));
            if is_last {
                return outcome;
            }
        }
    }

    #[inline]
    fn number(&mut self, hash: u64, key: K) -> u64 {
        let has_key = |&number: &u32| self.keys[number as usize].as_ref() == Some(&key);
        match self.numbers.find(hash, has_key) {
            Some(&number) => number.into(),
            None => self.add(hash, key).into(),
        }
    }

    #[inline(never)]
    fn add(&mut self, hash: u64, key: K) -> u32 {
        let Self { keys, numbers, hasher, free, .. } = self;
        // Growing the table hashes other keys, which may panic, so it comes before any change.
        numbers.reserve(1, rehash(keys, hasher));
        let number = free.pop().unwrap_or_else(|| {
            keys.push(None);
            u32::try_from(keys.len() - 1).expect("a keyed stage has over four billion keys")
        });
        keys[number as usize] = Some(key);
        numbers.insert_unique(hash, number, rehash(keys, hasher));
        number
    }

    fn publish(&self) {
        self.states.resize(self.keys.len());
        self.states.numbers.store(self.keys.len(), Relaxed);
    }

    /// Forgets the keys that have no state, and gives the others the lowest numbers, so that the
    /// highest cells can go. Numbers that are `busy` stay as they are.
    pub(super) fn prune(&mut self, busy: &[u64]) {
        self.states.vacated.store(0, Relaxed);
        let mut is_used = vec![false; self.keys.len()];
        let segments = self.states.segments();
        for &number in busy {
            is_used[number as usize] = true;
        }
        // The keys are dropped once the index is whole again.
        let mut gone = Vec::new();
        let mut lowest_free = 0;
        let mut new_numbers: Vec<_> = (0..self.keys.len() as u32).map(Some).collect();
        for number in 0..self.keys.len() {
            if is_used[number] {
                continue;
            }
            // SAFETY: the number is not busy, and only this keyer could give it to a message.
            let state = unsafe { segments.state(number) }.take();
            let key = self.keys[number].take();
            if state.is_none() {
                gone.extend(key);
                new_numbers[number] = None;
                continue;
            }
            while is_used[lowest_free] {
                lowest_free += 1;
            }
            // SAFETY: as above, since a busy number counts as used.
            *unsafe { segments.state(lowest_free) } = state;
            self.keys[lowest_free] = key;
            is_used[lowest_free] = true;
            new_numbers[number] = Some(lowest_free as u32);
        }
        self.numbers
            .retain(|number| new_numbers[*number as usize].map(|new| *number = new).is_some());

        let count = is_used.iter().rposition(|&is_used| is_used).map_or(0, |last| last + 1);
        self.keys.truncate(count);
        self.keys.shrink_to(2 * count);
        self.free = (0..count as u32).rev().filter(|&number| !is_used[number as usize]).collect();
        self.publish();
        if self.numbers.capacity() > 8 * self.numbers.len().max(16) {
            self.numbers.shrink_to(2 * self.numbers.len(), rehash(&self.keys, &self.hasher));
        }
    }

    /// Takes all keys, in the order of their numbers, and begins afresh. Their states stay in the
    /// cells until the caller has taken them.
    pub(super) fn take_keys(&mut self) -> Vec<Option<K>> {
        self.numbers = HashTable::new();
        self.free = Vec::new();
        std::mem::take(&mut self.keys)
    }
}
