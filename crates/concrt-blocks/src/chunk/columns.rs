//! What travels beside the messages of a chunk: their weights, keys, numbers and charges.
//!
//! A column may be shorter than its chunk, and the messages past its end have the default value. So
//! a chunk that has none of these costs one null pointer, and one test for each move.

use std::collections::VecDeque;

use crate::budget::Charge;

/// A sum of weights. Each weight is a `usize`, so no sum overflows.
pub(crate) type Weight = u128;

/// A column that runs empty frees its memory if it has room for more entries than this.
const KEPT_ENTRIES: usize = 1 << 15;

#[derive(Default)]
pub(crate) struct Columns(Option<Box<ColumnData>>);

#[derive(Default)]
struct ColumnData {
    /// What each message uses of its block's capacity. The default is 1.
    weights: VecDeque<usize>,
    /// The sum of `weights`.
    total: Weight,
    /// Messages with one key are handled one after another. The default is 0.
    keys: VecDeque<u64>,
    /// The numbers that the messages were admitted under, once they have left that order.
    numbers: VecDeque<u64>,
    /// The default is no charge.
    charges: VecDeque<Option<Charge>>,
}

/// The sum of `weights`. Their low and high halves are summed apart, which unlike a `u128` sum can
/// be vectorized.
pub(crate) fn total(weights: &[usize]) -> Weight {
    let add = |(low, high): (u64, u64), &weight: &usize| {
        (low + u64::from(weight as u32), high + (weight as u64 >> 32))
    };
    let parts = weights.chunks(1 << 30).map(|part| part.iter().fold((0, 0), add));
    parts.map(|(low, high)| Weight::from(low) + (Weight::from(high) << 32)).sum()
}

/// Moves up to `count` entries from the front of `from` to `to`, where they begin at index `at`.
fn append<T>(
    to: &mut VecDeque<T>,
    at: usize,
    from: &mut VecDeque<T>,
    count: usize,
    fill: fn() -> T,
) {
    if from.is_empty() {
        return;
    }
    to.resize_with(at, fill);
    if count == 1 {
        to.extend(from.pop_front());
    } else if count < from.len() {
        to.extend(from.drain(..count));
    } else if to.is_empty() {
        std::mem::swap(to, from);
    } else {
        to.append(from);
    }
    tidy(from);
}

/// Moves the entries of `from` that begin at index `at` to the front of `to`, as `count` entries.
fn prepend<T>(
    to: &mut VecDeque<T>,
    from: &mut VecDeque<T>,
    at: usize,
    count: usize,
    fill: fn() -> T,
) {
    if !to.is_empty() {
        for _ in from.len().max(at)..at + count {
            to.push_front(fill());
        }
    }
    while from.len() > at {
        to.push_front(from.pop_back().expect("it is not empty"));
    }
}

fn tidy<T>(column: &mut VecDeque<T>) {
    if column.is_empty() && column.capacity() > KEPT_ENTRIES {
        column.shrink_to_fit();
    }
}

impl ColumnData {
    /// The sum of the weights that are listed for the first `count` messages.
    fn listed_weight(&self, count: usize) -> Weight {
        if count >= self.weights.len() {
            return self.total;
        }
        let (front, back) = self.weights.as_slices();
        total(&front[..count.min(front.len())]) + total(&back[..count.saturating_sub(front.len())])
    }

    fn is_empty(&self) -> bool {
        let Self { weights, keys, numbers, charges, .. } = self;
        weights.is_empty() && keys.is_empty() && numbers.is_empty() && charges.is_empty()
    }

    /// The work of [`Columns::remove`], kept apart so that its check for no entries is inlined.
    #[inline(never)]
    fn remove(&mut self, count: usize) -> Option<Vec<Option<Charge>>> {
        fn remove<T>(column: &mut VecDeque<T>, count: usize) {
            column.drain(..count.min(column.len()));
            tidy(column);
        }
        self.total -= self.listed_weight(count);
        remove(&mut self.weights, count);
        remove(&mut self.keys, count);
        remove(&mut self.numbers, count);
        let charged = count.min(self.charges.len());
        (charged > 0).then(|| self.charges.drain(..charged).collect())
    }
}

impl Columns {
    fn data(&mut self) -> &mut ColumnData {
        self.0.get_or_insert_default()
    }

    /// The weight of the first `count` messages.
    #[inline]
    pub(crate) fn weight(&self, count: usize) -> Weight {
        match &self.0 {
            None => count as Weight,
            Some(data) => {
                data.listed_weight(count) + count.saturating_sub(data.weights.len()) as Weight
            }
        }
    }

    /// The weights as far as they are listed.
    pub(crate) fn weights(&self) -> impl Iterator<Item = usize> {
        self.0.iter().flat_map(|data| &data.weights).copied()
    }

    #[inline]
    pub(crate) fn key(&self, index: usize) -> u64 {
        self.0.as_ref().and_then(|data| data.keys.get(index).copied()).unwrap_or(0)
    }

    /// Replaces the contents of `keys` by the keys as far as they are listed.
    #[inline]
    pub(crate) fn copy_keys(&self, keys: &mut Vec<u64>) {
        keys.clear();
        if let Some(data) = &self.0 {
            let (front, back) = data.keys.as_slices();
            keys.extend_from_slice(front);
            keys.extend_from_slice(back);
        }
    }

    /// The number of the message at `index`, if the numbers are listed.
    #[inline]
    pub(crate) fn number(&self, index: usize) -> Option<u64> {
        self.0.as_ref()?.numbers.get(index).copied()
    }

    #[inline]
    pub(crate) fn has_charges(&self) -> bool {
        self.0.as_ref().is_some_and(|data| !data.charges.is_empty())
    }

    pub(crate) fn charges(&mut self) -> impl Iterator<Item = &mut Charge> {
        self.0.iter_mut().flat_map(|data| &mut data.charges).flatten()
    }

    /// Takes the charges of the first `count` messages, and leaves them uncharged.
    pub(crate) fn take_charges(&mut self, count: usize) -> Vec<Option<Charge>> {
        let Some(data) = &mut self.0 else { return Vec::new() };
        if count >= data.charges.len() {
            return std::mem::take(&mut data.charges).into();
        }
        data.charges.iter_mut().take(count).map(Option::take).collect()
    }

    /// Gives a weight to the message at `index`, which must come after all that have one.
    #[inline]
    pub(crate) fn set_weight(&mut self, index: usize, weight: usize) {
        if weight != 1 {
            let data = self.data();
            data.total += (index - data.weights.len()) as Weight + weight as Weight;
            data.weights.resize(index, 1);
            data.weights.push_back(weight);
        }
    }

    /// Like [`Columns::set_weight`], for the messages from index `at` on.
    #[inline]
    pub(crate) fn set_weights(&mut self, at: usize, weights: &[usize]) {
        if !weights.is_empty() {
            let data = self.data();
            data.total += (at - data.weights.len()) as Weight + total(weights);
            data.weights.resize(at, 1);
            data.weights.extend(weights);
        }
    }

    /// Like [`Columns::set_key`], for the messages from index `at` on.
    #[inline]
    pub(crate) fn set_keys(&mut self, at: usize, keys: &[u64]) {
        if !keys.is_empty() {
            let column = &mut self.data().keys;
            column.resize(at, 0);
            column.extend(keys);
        }
    }

    /// Gives a key to the message at `index`, which must come after all that have one.
    #[inline]
    pub(crate) fn set_key(&mut self, index: usize, key: u64) {
        if key != 0 {
            let keys = &mut self.data().keys;
            keys.resize(index, 0);
            keys.push_back(key);
        }
    }

    /// Gives a charge to the message at `index`, which must come after all that have one.
    pub(crate) fn set_charge(&mut self, index: usize, charge: Charge) {
        let charges = &mut self.data().charges;
        charges.resize_with(index, || None);
        charges.push_back(Some(charge));
    }

    /// Lists consecutive `numbers` for messages that have none.
    pub(crate) fn set_numbers(&mut self, numbers: std::ops::Range<u64>) {
        self.data().numbers.extend(numbers);
    }

    /// Lets `fill` list the weights of messages that have none. `fill` must not panic.
    pub(crate) fn fill_weights<R>(&mut self, fill: impl FnOnce(&mut Vec<usize>) -> R) -> R {
        let data = self.data();
        let mut weights = Vec::from(std::mem::take(&mut data.weights));
        let outcome = fill(&mut weights);
        data.total = total(&weights);
        data.weights = weights.into();
        outcome
    }

    /// Exchanges the keys for those in `keys`.
    pub(crate) fn swap_keys(&mut self, keys: &mut Vec<u64>) {
        let column = &mut self.data().keys;
        *keys = std::mem::replace(column, std::mem::take(keys).into()).into();
    }

    /// Moves the entries of the first `count` messages of `from` here, from index `at` on.
    #[inline]
    pub(crate) fn append(&mut self, at: usize, from: &mut Self, count: usize) {
        if let Some(from) = from.0.as_mut().filter(|from| count > 0 && !from.is_empty()) {
            self.append_weights_from(at, from, count);
            let to = self.data();
            append(&mut to.keys, at, &mut from.keys, count, || 0);
            append(&mut to.numbers, at, &mut from.numbers, count, || 0);
            append(&mut to.charges, at, &mut from.charges, count, || None);
        }
    }

    /// Gives the first `count` messages the weights of the first `count` of `from`. If `from` has
    /// no more weights than that, they are moved, and otherwise copied.
    #[inline]
    pub(crate) fn inherit_weights(&mut self, from: &mut Self, count: usize) {
        let Some(from) = from.0.as_mut().filter(|from| count > 0 && !from.weights.is_empty())
        else {
            return;
        };
        if count >= from.weights.len() {
            self.append_weights_from(0, from, count);
        } else {
            self.fill_weights(|weights| weights.extend(from.weights.iter().take(count)));
        }
    }

    fn append_weights_from(&mut self, at: usize, from: &mut ColumnData, count: usize) {
        if !from.weights.is_empty() {
            let to = self.data();
            let moved = from.listed_weight(count);
            to.total += moved + (at - to.weights.len()) as Weight;
            from.total -= moved;
            append(&mut to.weights, at, &mut from.weights, count, || 1);
        }
    }

    /// Moves the entries of the `count` messages of `from` that begin at index `at`, and are its
    /// last, to the front.
    pub(crate) fn prepend(&mut self, from: &mut Self, at: usize, count: usize) {
        if self.0.is_none() && from.0.is_none() {
            return;
        }
        let to = self.data();
        let from = from.data();
        let moved: Weight = from.weights.iter().skip(at).map(|&weight| weight as Weight).sum();
        let before = to.weights.len() + from.weights.len();
        prepend(&mut to.weights, &mut from.weights, at, count, || 1);
        let filled = to.weights.len() + from.weights.len() - before;
        to.total = to.total + moved + filled as Weight;
        from.total -= moved;
        prepend(&mut to.keys, &mut from.keys, at, count, || 0);
        prepend(&mut to.numbers, &mut from.numbers, at, count, || 0);
        prepend(&mut to.charges, &mut from.charges, at, count, || None);
    }

    /// Forgets the entries of the first `count` messages, and returns their charges if they have
    /// any.
    #[inline]
    #[must_use = "a charge must not be dropped under a block's lock"]
    pub(crate) fn remove(&mut self, count: usize) -> Option<Vec<Option<Charge>>> {
        self.0.as_mut().filter(|data| count > 0 && !data.is_empty())?.remove(count)
    }
}
