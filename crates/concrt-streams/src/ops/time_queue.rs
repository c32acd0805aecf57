//! A priority queue by [`Order`], whose items are due when the watermark reaches them.
//!
//! An item that is not due yet waits unsorted in a *bucket*, as in a radix heap. Its bucket is
//! given by the highest bit in which its time differs from the watermark. When the watermark moves,
//! some buckets are due as a whole, one is divided among lower ones, and the rest are not touched.
//! All that has become due is then sorted at once, which costs far less than a heap does.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, VecDeque};

use crate::outcome::Order;
use crate::timestamp::Timestamp;

pub(crate) struct TimeQueue<T> {
    watermark: Timestamp,
    /// The first bucket has the items that were due when they came. The others are by their bit.
    buckets: Vec<Vec<Entry<T>>>,
    /// The items that are due, in order.
    due: VecDeque<Entry<T>>,
    /// The items that have become due while `due` had others.
    stragglers: BinaryHeap<Entry<T>>,
    len: usize,
}

/// An earlier entry is greater, so that it is at the top of a heap.
struct Entry<T>(Order, T);

impl<T> Ord for Entry<T> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.cmp(&self.0)
    }
}

impl<T> PartialOrd for Entry<T> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Entry<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Entry<T> {}

impl<T> Default for TimeQueue<T> {
    fn default() -> Self {
        Self {
            watermark: Timestamp::MIN,
            buckets: Vec::new(),
            due: VecDeque::new(),
            stragglers: BinaryHeap::new(),
            len: 0,
        }
    }
}

impl<T> TimeQueue<T> {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn bucket_of(&self, time: Timestamp) -> usize {
        let difference = time.max(self.watermark).as_nanos() ^ self.watermark.as_nanos();
        (i64::BITS - difference.leading_zeros()) as usize
    }

    #[inline]
    pub(super) fn push(&mut self, order: Order, item: T) {
        if self.buckets.is_empty() {
            self.buckets.resize_with(1 + i64::BITS as usize, Vec::new);
        }
        let bucket = self.bucket_of(order.time);
        self.buckets[bucket].push(Entry(order, item));
        self.len += 1;
    }

    /// Moves to `watermark`, and returns the place of the first item that is due.
    #[inline]
    pub(super) fn first(&mut self, watermark: Timestamp) -> Option<Order> {
        self.first_after(watermark, |order, _| Some(order))
    }

    /// Like [`first`](Self::first). Before an item counts as due, `review` may give it a later
    /// place, or none.
    #[inline]
    pub(super) fn first_after(
        &mut self,
        watermark: Timestamp,
        review: impl FnMut(Order, &T) -> Option<Order>,
    ) -> Option<Order> {
        if watermark > self.watermark || self.buckets.first().is_some_and(|due| !due.is_empty()) {
            self.collect_due(watermark, review);
        }
        let straggler = self.stragglers.peek().map(|entry| entry.0);
        match self.due.front() {
            Some(&Entry(first, _)) => Some(straggler.map_or(first, |other| other.min(first))),
            None => straggler,
        }
    }

    /// Removes the item whose place [`first`](Self::first) has just returned.
    #[inline]
    pub(super) fn pop(&mut self, first: Order) -> T {
        let is_sorted = self.due.front().is_some_and(|entry| entry.0 == first);
        let entry = if is_sorted { self.due.pop_front() } else { self.stragglers.pop() };
        self.len -= 1;
        entry.expect("an item is due").1
    }

    #[inline(never)]
    fn collect_due(
        &mut self,
        watermark: Timestamp,
        mut review: impl FnMut(Order, &T) -> Option<Order>,
    ) {
        let reached = self.buckets.len().min(self.bucket_of(watermark) + 1);
        self.watermark = watermark;
        let is_new_run = self.due.is_empty();
        for index in 0..reached {
            for Entry(order, item) in std::mem::take(&mut self.buckets[index]) {
                let order = if order.time > watermark { Some(order) } else { review(order, &item) };
                match order.map(|order| (order, self.bucket_of(order.time))) {
                    None => self.len -= 1,
                    Some((order, 0)) if is_new_run => self.due.push_back(Entry(order, item)),
                    Some((order, 0)) => self.stragglers.push(Entry(order, item)),
                    Some((order, bucket)) => self.buckets[bucket].push(Entry(order, item)),
                }
            }
        }
        if is_new_run {
            self.due.make_contiguous().sort_by_key(|entry| entry.0);
        }
    }

    /// Returns all items, in no particular order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Order, &T)> {
        let all = self.buckets.iter().flatten().chain(&self.due).chain(&self.stragglers);
        all.map(|Entry(order, item)| (*order, item))
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(Order, &T) -> bool) {
        let mut keep = |Entry(order, item): &Entry<T>| keep(*order, item);
        self.buckets.iter_mut().for_each(|bucket| bucket.retain(&mut keep));
        self.due.retain(&mut keep);
        self.stragglers.retain(keep);
        self.len = self.iter().count();
    }
}
