//! The messages that wait for a lane.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasherDefault, Hasher};

use crate::core::{Tag, trim};

/// The entries of this many keys stay when they have no work, since they are likely to again.
const KEPT_KEYS: usize = 2048;

/// What the block knows of a message.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    pub(super) number: u64,
    pub(super) tag: Tag,
}

pub(super) type Messages<I> = VecDeque<(Ticket, I)>;

/// A map from hashes or counts, which nobody can choose to collide.
pub(super) type NumberMap<V> = HashMap<u64, V, BuildHasherDefault<Spread>>;

#[derive(Default)]
pub(super) struct Spread(u64);

impl Hasher for Spread {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("the keys are `u64`");
    }

    #[inline]
    fn write_u64(&mut self, number: u64) {
        self.0 = number.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    }
}

/// Gives back the memory of a burst, once most of it has gone.
pub(super) fn trim_map<V>(map: &mut NumberMap<V>) {
    if map.capacity() > 8 * map.len().max(KEPT_KEYS) {
        map.shrink_to(2 * map.len());
    }
}

pub(super) struct Backlog<I> {
    /// Those that may begin: all in order, or with keys the oldest of each key that has none out.
    /// A key goes to the back after each visit, so keys take turns.
    ready: Messages<I>,
    /// Those of a keyed block that have yet to be sorted by key.
    unsorted: Messages<I>,
    /// By hash, in a keyed block.
    keys: Option<NumberMap<Key<I>>>,
}

struct Key<I> {
    /// How many of its messages are ready, or have been taken and are not finished.
    out: usize,
    waiting: Messages<I>,
}

impl<I> Backlog<I> {
    pub(super) fn new(is_keyed: bool) -> Self {
        Self {
            ready: VecDeque::new(),
            unsorted: VecDeque::new(),
            keys: is_keyed.then(NumberMap::default),
        }
    }

    /// How many messages may begin, or at most may before [`Backlog::sort`].
    #[inline]
    pub(super) fn ready(&self) -> usize {
        self.ready.len() + self.unsorted.len()
    }

    #[inline]
    pub(super) fn extend(&mut self, messages: impl Iterator<Item = (Ticket, I)>) {
        if self.keys.is_some() {
            self.unsorted.extend(messages)
        } else {
            self.ready.extend(messages)
        }
    }

    /// Looks up the keys of the messages that have come. That is faster for many at once, and keeps
    /// the keys out of the senders' caches.
    pub(super) fn sort(&mut self) {
        let Some(keys) = &mut self.keys else { return };
        for (ticket, message) in self.unsorted.drain(..) {
            let key =
                keys.entry(ticket.tag.key).or_insert(Key { out: 0, waiting: VecDeque::new() });
            if key.out > 0 {
                key.waiting.push_back((ticket, message));
            } else {
                key.out = 1;
                self.ready.push_back((ticket, message));
            }
        }
        trim(&mut self.unsorted);
    }

    /// Moves `count` ready messages to `run`. Each is followed by others of its key, as far as the
    /// run stays within `longest`.
    pub(super) fn take(&mut self, count: usize, longest: usize, run: &mut Messages<I>) {
        let followers = (longest / count.max(1)).saturating_sub(1);
        match self.keys.as_mut().filter(|_| followers > 0) {
            None => run.extend(self.ready.drain(..count)),
            Some(keys) => {
                for (ticket, message) in self.ready.drain(..count) {
                    run.push_back((ticket, message));
                    let key = keys.get_mut(&ticket.tag.key).expect("its key is in use");
                    let followers = followers.min(key.waiting.len());
                    key.out += followers;
                    run.extend(key.waiting.drain(..followers));
                }
            }
        }
        trim(&mut self.ready);
    }

    /// Takes back the messages of a run that were not begun.
    pub(super) fn put_back(&mut self, run: &mut Messages<I>) {
        while let Some((ticket, message)) = run.pop_back() {
            match self.keys.as_mut().and_then(|keys| keys.get_mut(&ticket.tag.key)) {
                Some(key) if key.out > 1 => {
                    key.out -= 1;
                    key.waiting.push_front((ticket, message));
                }
                Some(_) => self.ready.push_front((ticket, message)),
                None if self
                    .ready
                    .front()
                    .is_none_or(|(first, _)| ticket.number < first.number) =>
                {
                    self.ready.push_front((ticket, message))
                }
                None => {
                    let place =
                        self.ready.partition_point(|(other, _)| other.number < ticket.number);
                    self.ready.insert(place, (ticket, message));
                }
            }
        }
    }

    /// Notes that `count` messages of a key are finished, which may let its next go.
    #[inline]
    pub(super) fn finish(&mut self, key: u64, count: usize) {
        let Some(keys) = &mut self.keys else { return };
        let has_too_many = keys.len() > KEPT_KEYS;
        let Entry::Occupied(mut entry) = keys.entry(key) else { unreachable!("its key is in use") };
        let key = entry.get_mut();
        if key.out > count {
            key.out -= count;
        } else if let Some(next) = key.waiting.pop_front() {
            key.out = 1;
            self.ready.push_back(next);
        } else if has_too_many || key.waiting.capacity() > 8 {
            entry.remove();
            trim_map(keys);
        } else {
            key.out = 0;
        }
    }

    /// Removes the messages from number `from` on, or all of them if there are keys.
    pub(super) fn split_off(&mut self, from: u64) -> Messages<I> {
        let Some(keys) = self.keys.take() else {
            return self
                .ready
                .split_off(self.ready.partition_point(|(ticket, _)| ticket.number < from));
        };
        debug_assert_eq!(from, 0);
        let mut all = std::mem::take(&mut self.ready);
        all.append(&mut self.unsorted);
        all.extend(keys.into_values().flat_map(|key| key.waiting));
        all
    }
}
