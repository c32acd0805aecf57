//! A priority queue by [`Order`].

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use crate::outcome::Order;

pub(crate) struct TimeQueue<T> {
    heap: BinaryHeap<Entry<T>>,
}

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
        Self { heap: BinaryHeap::new() }
    }
}

impl<T> TimeQueue<T> {
    pub(super) fn len(&self) -> usize {
        self.heap.len()
    }

    #[inline]
    pub(super) fn push(&mut self, order: Order, item: T) {
        self.heap.push(Entry(order, item));
    }

    /// Returns the place of the first item, if that is no later than `limit`.
    #[inline]
    pub(super) fn first_until(&mut self, limit: Order) -> Option<Order> {
        self.heap.peek().map(|entry| entry.0).filter(|&first| first <= limit)
    }

    /// Removes the first item, if that is no later than `limit`.
    #[inline]
    pub(super) fn pop_until(&mut self, limit: Order) -> Option<(Order, T)> {
        self.first_until(limit)?;
        self.heap.pop().map(|Entry(order, item)| (order, item))
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(Order, &T) -> bool) {
        self.heap.retain(|Entry(order, item)| keep(*order, item));
    }
}
