//! The states of keys, shared by the lanes of a keyed stage.
//!
//! A keyed stage is two blocks. The first works out each message's key, and the lanes of the second
//! run the messages of one *hash* one after another. So a lane can take a hash's states out of the
//! table, and compare keys and call the user's function under no lock.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

use concrt_scheduler::internal::sync::atomic::{AtomicU64, Ordering::Relaxed};
use concrt_scheduler::internal::sync::{CachePadded, Lock};
use foldhash::quality::RandomState;
use smallvec::SmallVec;

use crate::budget::{Charges, Intake};
use crate::exec::lanes::NumberMap;

/// Enough that lanes seldom meet, and that none holds a lock for long while a map grows.
const SHARDS: usize = 32;

pub(crate) struct Keyed<K, T> {
    pub(super) hash: u64,
    pub(super) key: K,
    pub(super) value: T,
    /// What it is charged to a budget, until the lanes are done with it.
    pub(super) charge: Option<Box<Charges>>,
}

impl<K, T> Keyed<K, T> {
    pub(crate) fn hash(&self) -> u64 {
        self.hash
    }

    pub(super) fn map<U>(self, change: impl FnOnce(T) -> U) -> Keyed<K, U> {
        let Self { hash, key, value, charge } = self;
        Keyed { hash, key, value: change(value), charge }
    }
}

/// Makes the function that gives a message its key.
pub(crate) fn keying<K: Hash, T>(
    key: impl Fn(&T) -> K,
    intake: Option<Intake>,
) -> impl Fn(T) -> Keyed<K, T> {
    let hasher = RandomState::default();
    move |value| {
        let charge = intake.as_ref().map(|intake| Box::new(intake.take(1)));
        let key = key(&value);
        Keyed { hash: hasher.hash_one(&key), key, value, charge }
    }
}

pub(crate) struct Table<K, S> {
    shards: Box<[Shard<K, S>]>,
    next_number: AtomicU64,
}

type Shard<K, S> = CachePadded<Lock<NumberMap<Bucket<K, S>>>>;

/// The keys of one hash, of which there is nearly always one.
type Bucket<K, S> = SmallVec<[Entry<K, S>; 1]>;

struct Entry<K, S> {
    key: K,
    state: Option<S>,
    /// States leave and are dropped in the order in which they were made, which no hash decides.
    number: u64,
}

/// Puts a bucket back, even after a panic.
struct Borrowed<'a, K, S> {
    shard: &'a Shard<K, S>,
    hash: u64,
    bucket: Bucket<K, S>,
}

impl<K, S> Table<K, S> {
    pub(crate) fn new() -> Self {
        let shards = (0..SHARDS).map(|_| Shard::default()).collect();
        Self { shards, next_number: AtomicU64::new(0) }
    }

    /// Lends `update` the state of `key`. No other call may have the same `hash` meanwhile.
    #[inline]
    pub(super) fn update<R>(&self, hash: u64, key: K, update: impl FnOnce(&mut Option<S>) -> R) -> R
    where
        K: Eq,
    {
        let shard = &self.shards[(hash >> 32) as usize % SHARDS];
        let bucket = shard.lock().get_mut(&hash).map(std::mem::take).unwrap_or_default();
        let Borrowed { bucket, .. } = &mut Borrowed { shard, hash, bucket };
        let index = bucket.iter().position(|entry| entry.key == key).unwrap_or_else(|| {
            bucket.push(Entry { key, state: None, number: self.next_number.fetch_add(1, Relaxed) });
            bucket.len() - 1
        });
        update(&mut bucket[index].state)
    }

    /// Takes all states. No call may be running.
    pub(super) fn take_all(&self) -> Vec<Keyed<K, S>> {
        let mut entries = Vec::new();
        for shard in &self.shards {
            let buckets = std::mem::take(&mut *shard.lock());
            for (hash, bucket) in buckets {
                entries.extend(bucket.into_iter().map(|entry| (hash, entry)));
            }
        }
        entries.sort_unstable_by_key(|(_, entry)| entry.number);
        let keyed = |(hash, Entry { key, state, .. })| {
            Some(Keyed { hash, key, value: state?, charge: None })
        };
        entries.into_iter().filter_map(keyed).collect()
    }
}

impl<K, S> Drop for Table<K, S> {
    fn drop(&mut self) {
        self.take_all();
    }
}

impl<K, S> Drop for Borrowed<'_, K, S> {
    #[inline]
    fn drop(&mut self) {
        // Its key is dropped last, since that is user code.
        let emptied = self.bucket.iter().position(|entry| entry.state.is_none());
        let _emptied = emptied.map(|index| self.bucket.swap_remove(index));
        let mut shard = self.shard.lock();
        if self.bucket.is_empty() {
            shard.remove(&self.hash);
            shrink(&mut shard);
        } else {
            shard.insert(self.hash, std::mem::take(&mut self.bucket));
        }
    }
}

/// Gives back the memory of keys that have gone, once most have.
#[inline]
pub(super) fn shrink<K: Hash + Eq, V, H: BuildHasher>(map: &mut HashMap<K, V, H>) {
    if map.capacity() > 8 * map.len().max(16) {
        map.shrink_to(2 * map.len());
    }
}
