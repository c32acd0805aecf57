//! The messages that wait for a lane.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use super::messages::{Messages, Ticket};
use super::number_map::{NumberMap, trim_map};

/// The entries of this many keys stay when they have no work, since they are likely to again.
const KEPT_KEYS: usize = 2048;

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
    waiting: VecDeque<(Ticket, I)>,
}

impl<I> Backlog<I> {
    pub(super) fn new(is_keyed: bool) -> Self {
        Self {
            ready: Messages::default(),
            unsorted: Messages::default(),
            keys: is_keyed.then(NumberMap::default),
        }
    }

    /// How many messages may begin, or at most may before [`Backlog::sort`].
    #[inline]
    pub(super) fn ready(&self) -> usize {
        self.ready.len() + self.unsorted.len()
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
        let Some(keys) = &mut self.keys else { return };
        while let Some((ticket, message)) = self.unsorted.pop() {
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

    /// Takes back the messages of a run that were not begun.
    pub(super) fn put_back(&mut self, run: &mut Messages<I>) {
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

    /// Notes that `count` messages of a key are finished, which may let its next go.
    #[inline]
    pub(super) fn finish(&mut self, key: u64, count: usize) {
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
        let mut backlog = Backlog::new(is_keyed);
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
        [&mut first, &mut third, &mut second].into_iter().for_each(|run| backlog.put_back(run));
        assert_eq!(numbers(take(&mut backlog, 8, 8)), [0, 1, 2, 3, 4, 5, 6, 7]);
    }

    #[test]
    fn a_key_gives_its_next_message_only_when_those_out_are_finished_or_back() {
        let mut backlog = backlog(true, &[7, 7, 7, 8, 7]);
        let mut run = take(&mut backlog, 1, 3);
        assert_eq!((run.len(), run.pop().unwrap().1), (3, 0));
        backlog.put_back(&mut run);
        assert_eq!(backlog.ready(), 1);
        backlog.finish(7, 1);
        assert_eq!(numbers(take(&mut backlog, 2, 8)), [3, 1, 2, 4]);
    }
}
