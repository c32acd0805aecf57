//! The messages that wait for a lane, and which of them may begin.
//!
//! Without keys they begin in order. With keys, a key's next message may begin only when its
//! earlier ones are finished, and keys take turns. To *sort* messages by key costs more than a
//! short call does. So while calls are short, a lane *sweeps* instead: it takes the messages as
//! they came, and passes over those whose keys another lane has.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use super::numbered::Numbered;
use crate::block::Store;
use crate::stage::number_map::{NumberMap, NumberSet, trim_map};

/// The entries of so many keys stay when they have no work, since they are likely to have some
/// again.
const KEPT_KEYS: usize = 2048;

/// A sweep passes over no more than so many messages for each that it wants.
const MOST_PASSED: usize = 3;

#[derive(Default)]
pub(crate) struct Backlog {
    /// The messages in the order of their arrival. In a keyed block they have yet to be sorted.
    pub(crate) fresh: Numbered,
    /// Without keys: earlier messages that lanes have given back, by their first number.
    returned: BTreeMap<u64, Numbered>,
    by_key: Option<Box<ByKey>>,
    /// How many messages there are beside the fresh ones, and how many of those may begin.
    others: usize,
    others_ready: usize,
}

#[derive(Default)]
struct ByKey {
    /// The oldest message of each key that has none in a lane. A key goes to the back after each
    /// visit, so keys take turns.
    ready: Numbered,
    keys: NumberMap<Key>,
    /// Scratch space for a sweep: the keys that other lanes have, and the messages passed over.
    in_lanes: NumberSet,
    passed: Numbered,
}

#[derive(Default)]
struct Key {
    /// How many of its messages are ready, or are in a lane.
    out: usize,
    waiting: Numbered,
}

impl Backlog {
    pub(super) fn new(is_keyed: bool) -> Self {
        Self { by_key: is_keyed.then(Box::default), ..Self::default() }
    }

    pub(crate) fn is_keyed(&self) -> bool {
        self.by_key.is_some()
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.fresh.len() + self.others
    }

    /// How many messages may begin, or at most may until [`Backlog::sort`] has been called.
    #[inline]
    pub(crate) fn ready(&self) -> usize {
        self.fresh.len() + self.others_ready
    }

    /// The number of the message that begins next, in a block without keys.
    pub(super) fn first(&self) -> Option<u64> {
        let fresh = (!self.fresh.is_empty()).then(|| self.fresh.first());
        self.returned.keys().next().copied().or(fresh)
    }

    /// Files the fresh messages under their keys. That is faster for many at once than for each as
    /// it comes, and keeps the table out of the senders' caches.
    #[inline]
    pub(crate) fn sort(&mut self) {
        let Some(by_key) = self.by_key.as_deref_mut() else { return };
        self.others += self.fresh.len();
        while !self.fresh.is_empty() {
            let key = by_key.keys.entry(self.fresh.chunk.columns.key(0)).or_default();
            let queue = if key.out > 0 { &mut key.waiting } else { &mut by_key.ready };
            queue.append(&mut self.fresh, 1);
            key.out = key.out.max(1);
        }
        self.others_ready = by_key.ready.len();
    }

    /// Moves up to `count` messages that may begin to the empty `into`. With keys, each is followed
    /// by others of its key, as far as there are no more than `longest` in all.
    #[inline]
    pub(crate) fn take(&mut self, count: usize, longest: usize, into: &mut Numbered) {
        if let Some(ByKey { ready, keys, .. }) = self.by_key.as_deref_mut() {
            let followers = (longest / count.max(1)).saturating_sub(1);
            for _ in 0..count.min(ready.len()) {
                let key = keys.get_mut(&ready.chunk.columns.key(0)).expect("its key is in use");
                into.append(ready, 1);
                let followers = followers.min(key.waiting.len());
                if followers > 0 {
                    into.append(&mut key.waiting, followers);
                    key.out += followers;
                }
            }
            (self.others, self.others_ready) = (self.others - into.len(), ready.len());
        } else if let Some((_, mut earliest)) = self.returned.pop_first() {
            let count = count.min(earliest.len());
            into.append(&mut earliest, count);
            (self.others, self.others_ready) = (self.others - count, self.others - count);
            if !earliest.is_empty() {
                self.returned.insert(earliest.first(), earliest);
            }
        } else {
            let count = count.min(self.fresh.len());
            into.append(&mut self.fresh, count);
        }
    }

    /// Whether the next lane could sweep, since no message that has been sorted is ready.
    #[inline]
    pub(crate) fn may_be_swept(&self) -> bool {
        self.others_ready == 0
    }

    /// Moves up to `count` fresh messages to the empty `into`, but none whose key is in `others`.
    /// Their keys are not held.
    pub(crate) fn sweep(
        &mut self,
        count: usize,
        others: impl Iterator<Item = u64>,
        into: &mut Numbered,
    ) {
        let by_key = self.by_key.as_deref_mut().expect("only a keyed block sweeps");
        let (ByKey { in_lanes, passed, .. }, fresh) = (by_key, &mut self.fresh);
        in_lanes.clear();
        in_lanes.extend(others);
        if in_lanes.is_empty() {
            return into.append(fresh, count.min(fresh.len()));
        }
        while into.len() < count && passed.len() < MOST_PASSED * count && !fresh.is_empty() {
            let is_free = |index| !in_lanes.contains(&fresh.chunk.columns.key(index));
            let (first, most) = (is_free(0), fresh.len().min(count - into.len()));
            let run = (1..most).find(|&index| is_free(index) != first).unwrap_or(most);
            if first { into.append(fresh, run) } else { passed.append(fresh, run) }
        }
        let count = passed.len();
        if count > 0 {
            fresh.prepend(passed, count);
        }
    }

    /// Holds the key of a swept message. Call it for all that are in lanes before a sort.
    pub(crate) fn hold(&mut self, key: u64) {
        let by_key = self.by_key.as_mut().expect("only a keyed block sweeps");
        by_key.keys.entry(key).or_default().out += 1;
    }

    /// Takes back messages that a lane has not begun.
    pub(super) fn put_back(&mut self, mut messages: Numbered, holds_keys: bool) {
        let count = messages.len();
        match self.by_key.as_deref_mut() {
            Some(ByKey { ready, keys, .. }) if holds_keys => {
                while let Some(last) = messages.len().checked_sub(1) {
                    let key = messages.chunk.columns.key(last);
                    let key = keys.get_mut(&key).expect("its key is in use");
                    let queue = if key.out > 1 { &mut key.waiting } else { &mut *ready };
                    queue.prepend(&mut messages, 1);
                    key.out = (key.out - 1).max(1);
                }
                (self.others, self.others_ready) = (self.others + count, ready.len());
            }
            // Without keys the fresh messages stay consecutive, so that none needs its number
            // listed.
            None if !messages.is_followed_by(&self.fresh) => {
                self.returned.insert(messages.first(), messages);
                (self.others, self.others_ready) = (self.others + count, self.others + count);
            }
            _ => self.fresh.prepend(&mut messages, count),
        }
    }

    /// Notes that a message of this key is finished. The next may begin if no other is in a lane.
    pub(super) fn release(&mut self, key: u64) {
        let Some(ByKey { ready, keys, .. }) = self.by_key.as_deref_mut() else { return };
        let has_too_many = keys.len() > KEPT_KEYS;
        let Entry::Occupied(mut entry) = keys.entry(key) else { unreachable!("its key is in use") };
        let key = entry.get_mut();
        if key.out > 1 {
            key.out -= 1;
        } else if !key.waiting.is_empty() {
            ready.append(&mut key.waiting, 1);
            self.others_ready += 1;
        } else if has_too_many || key.waiting.chunk.messages.capacity() > 8 {
            entry.remove();
            trim_map(keys);
        } else {
            key.out = 0;
        }
    }

    /// Adds the keys of all messages to `keys`, some of them more than once.
    pub(crate) fn list_keys(&self, keys: &mut Vec<u64>) {
        keys.extend((0..self.fresh.len()).map(|index| self.fresh.chunk.columns.key(index)));
        let held = self.by_key.iter().flat_map(|by_key| &by_key.keys);
        keys.extend(held.filter(|(_, key)| key.out > 0).map(|(&key, _)| key));
    }

    /// Drops the messages from number `from` on, which with keys must be 0.
    pub(crate) fn drop_from(&mut self, from: u64, store: &mut Store) {
        let mut doomed = Vec::from_iter(self.returned.split_off(&from).into_values());
        if let Some(ByKey { ready, keys, .. }) = self.by_key.as_deref_mut() {
            doomed.push(std::mem::take(ready));
            doomed.extend(std::mem::take(keys).into_values().map(|key| key.waiting));
        }
        // A failure is at a message that a lane had, so it lies before or after all of any chunk.
        if self.fresh.first() >= from {
            doomed.push(std::mem::take(&mut self.fresh));
        }
        self.others = self.returned.values().map(Numbered::len).sum();
        self.others_ready = self.others;

        // Their destructors are to run in an order that no hash decides.
        doomed.sort_unstable_by_key(Numbered::first);
        for mut messages in doomed {
            store.drop_input(&mut messages.chunk);
        }
    }
}

#[cfg(all(test, not(concrt_loom)))]
mod tests {
    use super::*;
    use crate::block::Tag;
    use crate::chunk::{Single, Type};
    use crate::stage::flow::numbered::Taken;

    /// A backlog in which each message is its own number.
    fn backlog(is_keyed: bool, keys: &[u64]) -> Backlog {
        let mut backlog = Backlog::new(is_keyed);
        for (number, &key) in (0u64..).zip(keys) {
            let mut slot = Single { of: Type::new(), message: Some(number) };
            let arrival = crate::block::Arrival::One(&mut slot, Tag { weight: 1, key });
            backlog.fresh.admit(arrival, number + 1);
        }
        backlog
    }

    fn take(backlog: &mut Backlog, count: usize, longest: usize) -> Numbered {
        let mut messages = Numbered::default();
        backlog.sort();
        backlog.take(count, longest, &mut messages);
        messages
    }

    fn numbers(mut messages: Numbered) -> Vec<u64> {
        let mut taken = Taken::default();
        let values = taken.begin(&mut messages).as_slice(Type::<u64>::new()).to_vec();
        assert_eq!(values, Vec::from_iter((0..taken.len()).map(|index| taken.number(index))));
        values
    }

    /// Gives back all but the first `begun` messages.
    fn put_back(backlog: &mut Backlog, mut messages: Numbered, begun: usize, holds_keys: bool) {
        Numbered::default().append(&mut messages, begun);
        backlog.put_back(messages, holds_keys);
    }

    #[test]
    fn chunks_that_are_put_back_in_any_order_leave_the_messages_in_theirs() {
        let mut backlog = backlog(false, &[0; 8]);
        let [first, second, third] = [(); 3].map(|()| take(&mut backlog, 2, 2));
        for messages in [first, third, second] {
            put_back(&mut backlog, messages, 0, false);
        }
        let again = [(); 2].map(|()| numbers(take(&mut backlog, 8, 8)));
        assert_eq!(again.concat(), [0, 1, 2, 3, 4, 5, 6, 7]);
    }

    #[test]
    fn a_key_gives_its_next_message_only_when_those_out_are_finished_or_back() {
        let mut backlog = backlog(true, &[7, 7, 7, 8, 7]);
        let messages = take(&mut backlog, 1, 3);
        assert_eq!((messages.len(), messages.first()), (3, 0));
        put_back(&mut backlog, messages, 1, true);
        assert_eq!(backlog.ready(), 1);
        backlog.release(7);
        assert_eq!(numbers(take(&mut backlog, 2, 8)), [3, 1, 2, 4]);
    }

    #[test]
    fn a_sweep_passes_over_the_keys_of_other_lanes_and_leaves_those_in_order() {
        let mut backlog = backlog(true, &[7, 1, 2, 7, 8, 3, 8, 4]);
        let mut sweep = |count, others: &[u64]| {
            let mut swept = Numbered::default();
            backlog.sweep(count, others.iter().copied(), &mut swept);
            numbers(swept)
        };
        assert_eq!(sweep(3, &[7, 8]), [1, 2, 5]);
        assert_eq!(sweep(9, &[4]), [0, 3, 4, 6]);
    }

    #[test]
    fn messages_that_a_sweep_has_passed_over_keep_their_numbers_when_more_come() {
        let (mut backlog, mut swept) = (backlog(true, &[7, 1]), Numbered::default());
        backlog.sweep(2, [7].into_iter(), &mut swept);
        let mut slot = Single { of: Type::new(), message: Some(2u64) };
        backlog.fresh.admit(crate::block::Arrival::One(&mut slot, Tag { weight: 1, key: 8 }), 3);
        assert_eq!([numbers(swept), numbers(take(&mut backlog, 8, 8))], [vec![1], vec![0, 2]]);
    }

    #[test]
    fn a_sweep_that_is_cut_short_holds_back_only_the_key_of_its_current_call() {
        let (mut backlog, mut swept) = (backlog(true, &[0, 1, 0, 1, 0, 1]), Numbered::default());
        backlog.sweep(5, std::iter::empty(), &mut swept);
        put_back(&mut backlog, swept, 2, false);
        backlog.hold(1);
        assert_eq!(numbers(take(&mut backlog, 2, 16)), [2, 4]);
        backlog.release(1);
        assert_eq!(numbers(take(&mut backlog, 1, 8)), [3, 5]);
    }
}
