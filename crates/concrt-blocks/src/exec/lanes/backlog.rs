//! The messages that wait for a lane.
//!
//! Sorting them by key costs more than a cheap call does. So a run that has the block to itself may
//! *sweep* them, which is to take them as they came. If it is cut short, its current call is entered
//! under its key after all, and the other lanes go on as usual.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ops::Range;

use super::messages::{Messages, Ticket};
use super::number_map::{NumberMap, trim_map};

/// The entries of this many keys stay when they have no work, since they are likely to again.
const KEPT_KEYS: usize = 2048;

/// Reads the hash of its key from a message that carries it. It runs under the block's lock.
pub(crate) type CarriedKey<I> = fn(&I) -> u64;

pub(super) struct Backlog<I> {
    /// Those that may begin: all in order, or with keys the oldest of each key that has none out.
    /// A key goes to the back after each visit, so keys take turns.
    ready: Messages<I>,
    /// Those of a keyed block that have yet to be sorted by key.
    unsorted: Messages<I>,
    /// By hash, in a keyed block.
    keys: Option<NumberMap<Key<I>>>,
    /// Without it the keys are in the tags.
    pub(super) carried_key: Option<CarriedKey<I>>,
    sweep: Sweep,
}

/// The latest sweep.
#[derive(Default)]
struct Sweep {
    numbers: Range<u64>,
    /// Its run still has the block to itself.
    is_on: bool,
    /// The number and key of its last call, from when that is entered until it is finished.
    last: Option<(u64, u64)>,
}

struct Key<I> {
    /// How many of its messages are ready, or have been taken and are not finished.
    out: usize,
    waiting: VecDeque<(Ticket, I)>,
}

impl<I> Backlog<I> {
    pub(super) fn new(is_keyed: bool, carried_key: Option<CarriedKey<I>>) -> Self {
        Self {
            ready: Messages::default(),
            unsorted: Messages::default(),
            keys: is_keyed.then(NumberMap::default),
            carried_key,
            sweep: Sweep::default(),
        }
    }

    /// How many messages may begin, or at most may before [`Backlog::sort`].
    #[inline]
    pub(super) fn ready(&self) -> usize {
        self.ready.len() + self.unsorted.len()
    }

    /// The next that may begin.
    pub(super) fn first(&self) -> Option<Ticket> {
        self.ready.first()
    }

    pub(super) fn is_keyed(&self) -> bool {
        self.keys.is_some()
    }

    /// Where new messages go.
    #[inline]
    pub(super) fn inbox(&mut self) -> &mut Messages<I> {
        if self.keys.is_some() { &mut self.unsorted } else { &mut self.ready }
    }

    /// Looks up the keys of the messages that have come. That is faster for many at once, and keeps
    /// the keys out of the senders' caches.
    pub(super) fn sort(&mut self) {
        debug_assert!(!self.sweep.is_on);
        let Some(keys) = &mut self.keys else { return };
        while let Some((mut ticket, message)) = self.unsorted.pop() {
            ticket.tag.key = self.carried_key.map_or(ticket.tag.key, |key| key(&message));
            let key =
                keys.entry(ticket.tag.key).or_insert(Key { out: 0, waiting: VecDeque::new() });
            if key.out > 0 {
                key.waiting.push_back((ticket, message));
            } else {
                key.out = 1;
                self.ready.push(ticket, message);
            }
        }
        self.unsorted.trim();
    }

    /// Moves `count` ready messages to `run`. Each is followed by others of its key, as far as the
    /// run stays within `longest`.
    pub(super) fn take(&mut self, count: usize, longest: usize, run: &mut Messages<I>) {
        let followers = (longest / count.max(1)).saturating_sub(1);
        match self.keys.as_mut().filter(|_| followers > 0) {
            None => run.take_from(&mut self.ready, count),
            Some(keys) => {
                for (ticket, message) in std::iter::from_fn(|| self.ready.pop()).take(count) {
                    run.push(ticket, message);
                    let key = keys.get_mut(&ticket.tag.key).expect("its key is in use");
                    let followers = followers.min(key.waiting.len());
                    key.out += followers;
                    key.waiting
                        .drain(..followers)
                        .for_each(|(ticket, message)| run.push(ticket, message));
                }
            }
        }
        self.ready.trim();
    }

    /// Fills the only run that there is, without sorting: with what is sorted already, or else by a sweep.
    pub(super) fn take_alone(&mut self, longest: usize, run: &mut Messages<I>) {
        if self.ready.len() > 0 {
            return self.take(self.ready.len().min(longest), longest, run);
        }
        let (first, count) =
            (self.unsorted.first().expect("it has calls"), self.unsorted.len().min(longest));
        self.sweep =
            Sweep { numbers: first.number..first.number + count as u64, is_on: true, last: None };
        run.take_from(&mut self.unsorted, count);
        self.unsorted.trim();
    }

    /// Takes back the messages of a run that were not begun. Its `latest` call is given by number and key.
    pub(super) fn put_back(&mut self, run: &mut Messages<I>, latest: (u64, u64)) {
        if std::mem::take(&mut self.sweep.is_on) {
            while let Some((ticket, message)) = run.pop_back() {
                self.unsorted.push_front(ticket, message);
            }
            let keys = self.keys.as_mut().expect("only a keyed block sweeps");
            keys.entry(latest.1).or_insert(Key { out: 0, waiting: VecDeque::new() }).out = 1;
            (self.sweep.numbers.end, self.sweep.last) = (latest.0 + 1, Some(latest));
        }
        // Without keys they stay in order, also with those that another run has put back.
        let mut earlier = Vec::new();
        while let Some((ticket, message)) = run.pop_back() {
            match self.keys.as_mut().and_then(|keys| keys.get_mut(&ticket.tag.key)) {
                Some(key) if key.out > 1 => {
                    key.out -= 1;
                    key.waiting.push_front((ticket, message));
                    continue;
                }
                Some(_) => {}
                None => {
                    while self.ready.first().is_some_and(|first| first.number < ticket.number) {
                        earlier.extend(self.ready.pop());
                    }
                    while let Some((later, message)) =
                        earlier.pop_if(|(other, _)| other.number > ticket.number)
                    {
                        self.ready.push_front(later, message);
                    }
                }
            }
            self.ready.push_front(ticket, message);
        }
        earlier
            .into_iter()
            .rev()
            .for_each(|(ticket, message)| self.ready.push_front(ticket, message));
    }

    /// Notes that these messages are finished. Unless they were swept, they are all of this `key`.
    #[inline]
    pub(super) fn finish(&mut self, numbers: Range<u64>, key: u64) {
        if !self.sweep.numbers.contains(&numbers.start) {
            self.release(key, (numbers.end - numbers.start) as usize);
        } else if let Some((_, key)) = self.sweep.last.take_if(|(last, _)| numbers.contains(last)) {
            self.release(key, 1);
        }
    }

    /// Lets a key's next message go, if these were all that it had out.
    #[inline]
    fn release(&mut self, key: u64, count: usize) {
        let Some(keys) = &mut self.keys else { return };
        let has_too_many = keys.len() > KEPT_KEYS;
        let Entry::Occupied(mut entry) = keys.entry(key) else { unreachable!("its key is in use") };
        let key = entry.get_mut();
        if key.out > count {
            key.out -= count;
        } else if let Some((ticket, message)) = key.waiting.pop_front() {
            key.out = 1;
            self.ready.push(ticket, message);
        } else if has_too_many || key.waiting.capacity() > 8 {
            entry.remove();
            trim_map(keys);
        } else {
            key.out = 0;
        }
    }

    /// Removes the messages from number `from` on, or all of them if there are keys.
    pub(super) fn split_off(&mut self, from: u64) -> Vec<(Ticket, I)> {
        debug_assert!(from == 0 || self.keys.is_none());
        let (mut ready, mut unsorted) =
            (std::mem::take(&mut self.ready), std::mem::take(&mut self.unsorted));
        while ready.first().is_some_and(|first| first.number < from) {
            self.ready.take_from(&mut ready, 1);
        }
        let keys = self.keys.take().into_iter().flatten();
        let mut waiting: Vec<_> = keys.flat_map(|(_, key)| key.waiting).collect();
        // Their destructors are to run in an order that no hash decides.
        waiting.sort_unstable_by_key(|(ticket, _)| ticket.number);
        std::iter::from_fn(|| ready.pop().or_else(|| unsorted.pop())).chain(waiting).collect()
    }
}

#[cfg(all(test, not(concrt_loom)))]
mod tests {
    use super::*;
    use crate::core::Tag;

    fn backlog(is_keyed: bool, keys: &[u64]) -> Backlog<u64> {
        let mut backlog = Backlog::new(is_keyed, None);
        for (number, &key) in (0..).zip(keys) {
            backlog.inbox().push(Ticket { number, tag: Tag { weight: 1, key } }, number);
        }
        backlog.sort();
        backlog
    }

    fn take(backlog: &mut Backlog<u64>, count: usize, longest: usize) -> Messages<u64> {
        let mut run = Messages::default();
        backlog.take(count, longest, &mut run);
        run
    }

    fn numbers(mut run: Messages<u64>) -> Vec<u64> {
        let messages = std::iter::from_fn(|| run.pop());
        messages
            .inspect(|(ticket, message)| assert_eq!(ticket.number, *message))
            .map(|(_, message)| message)
            .collect()
    }

    #[test]
    fn runs_that_are_put_back_in_any_order_leave_the_messages_in_theirs() {
        let mut backlog = backlog(false, &[0; 8]);
        let [mut first, mut second, mut third] = [(); 3].map(|()| take(&mut backlog, 2, 2));
        [&mut first, &mut third, &mut second]
            .into_iter()
            .for_each(|run| backlog.put_back(run, (0, 0)));
        assert_eq!(numbers(take(&mut backlog, 8, 8)), [0, 1, 2, 3, 4, 5, 6, 7]);
    }

    #[test]
    fn a_key_gives_its_next_message_only_when_those_out_are_finished_or_back() {
        let mut backlog = backlog(true, &[7, 7, 7, 8, 7]);
        let mut run = take(&mut backlog, 1, 3);
        assert_eq!((run.len(), run.pop().unwrap().1), (3, 0));
        backlog.put_back(&mut run, (0, 7));
        assert_eq!(backlog.ready(), 1);
        backlog.finish(0..1, 7);
        assert_eq!(numbers(take(&mut backlog, 2, 8)), [3, 1, 2, 4]);
    }

    #[test]
    fn a_sweep_that_is_cut_short_holds_back_only_the_key_of_its_current_call() {
        let (mut backlog, mut run) =
            (Backlog::new(true, Some(|number| number % 2)), Messages::default());
        (0..6).for_each(|number| backlog.inbox().push(Ticket { number, tag: Tag::UNIT }, number));
        backlog.take_alone(5, &mut run);
        assert_eq!([run.pop(), run.pop()].map(|call| call.unwrap().1), [0, 1]);
        backlog.put_back(&mut run, (1, 1));
        backlog.finish(0..1, 0);
        backlog.sort();
        assert_eq!(backlog.ready(), 1);
        assert_eq!(numbers(take(&mut backlog, 1, 8)), [2, 4]);
        backlog.finish(1..2, 0);
        assert_eq!(numbers(take(&mut backlog, 1, 8)), [3, 5]);
    }
}
