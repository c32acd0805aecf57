//! Messages in order, with the weight of each.

use std::collections::VecDeque;
use std::vec;

use super::DEFAULT_CAPACITY;

/// A drained queue gives its memory back if it has more than this.
const KEPT_BYTES: usize = 512 << 10;

/// The most messages in one run, so that a run stays in the cache.
pub(crate) fn longest_run<T>() -> usize {
    ((128 << 10) / size_of::<T>().max(1)).clamp(1, DEFAULT_CAPACITY)
}

/// It stores weights only from the first that is not 1.
pub(crate) struct Queue<T> {
    messages: VecDeque<T>,
    /// If there are any, there is one for each message.
    weights: Option<Box<Weights>>,
}

struct Weights {
    each: VecDeque<usize>,
    total: u128,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<T> From<Vec<T>> for Queue<T> {
    fn from(messages: Vec<T>) -> Self {
        Self { messages: messages.into(), weights: None }
    }
}

impl<T> Queue<T> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.messages.len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    #[inline]
    pub(crate) fn is_weighted(&self) -> bool {
        self.weights.is_some()
    }

    #[inline]
    pub(crate) fn weight(&self) -> u128 {
        debug_assert!(self.weights.as_ref().is_none_or(|weights| weights.each.len() == self.len()));
        self.weights.as_ref().map_or(self.len() as u128, |weights| weights.total)
    }

    pub(crate) fn messages(&self) -> &VecDeque<T> {
        &self.messages
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, message: T, weight: usize) {
        if weight != 1 || self.is_weighted() {
            self.add_weight(weight as u128).push_back(weight);
        }
        self.messages.push_back(message);
    }

    pub(crate) fn push_front(&mut self, message: T, weight: usize) {
        if weight != 1 || self.is_weighted() {
            self.add_weight(weight as u128).push_front(weight);
        }
        self.messages.push_front(message);
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<(T, usize)> {
        Some((self.messages.pop_front()?, self.pop_weight(VecDeque::pop_front)))
    }

    #[inline]
    pub(crate) fn pop_first(&mut self, count: usize) -> impl Iterator<Item = (T, usize)> {
        (0..count).map(|_| self.pop().expect("there are as many"))
    }

    pub(crate) fn pop_back(&mut self) -> Option<(T, usize)> {
        Some((self.messages.pop_back()?, self.pop_weight(VecDeque::pop_back)))
    }

    /// Appends messages with their `weights`, of which there are none if each weighs 1.
    #[inline]
    pub(crate) fn extend(&mut self, messages: impl ExactSizeIterator<Item = T>, weights: &[usize]) {
        self.push_weights(messages.len(), weights);
        if !self.is_empty() {
            return self.messages.extend(messages);
        }
        // A vector copies several at a time.
        let mut vector = Vec::from(std::mem::take(&mut self.messages));
        vector.extend(messages);
        self.messages = vector.into();
    }

    /// Appends the first `count` messages of `from`, with `weights` in place of their own.
    #[inline]
    pub(crate) fn take_from(&mut self, from: &mut Self, count: usize, weights: &[usize]) {
        self.push_weights(count, weights);
        from.pop_weights(count, |_| {});
        transfer(&mut from.messages, &mut self.messages, count);
    }

    /// Moves the first `count` messages to `run`, and shows `weights` theirs if the queue has any.
    #[inline]
    pub(crate) fn take_run(
        &mut self,
        count: usize,
        run: &mut VecDeque<T>,
        weights: impl FnMut(&[usize]),
    ) {
        self.pop_weights(count, weights);
        transfer(&mut self.messages, run, count);
    }

    #[inline]
    pub(crate) fn drain(&mut self, count: usize) -> impl Iterator<Item = T> {
        self.pop_weights(count, |_| {});
        self.messages.drain(..count)
    }

    /// Appends the first `count` messages to `into`.
    pub(crate) fn take_into(&mut self, count: usize, into: &mut Vec<T>) {
        self.pop_weights(count, |_| {});
        if count < self.len() {
            return into.extend(self.messages.drain(..count));
        }
        let mut messages = Vec::from(std::mem::take(&mut self.messages));
        into.append(&mut messages);
        self.messages = messages.into();
    }

    /// Appends all of `later`, which it leaves empty.
    pub(crate) fn append(&mut self, later: &mut Self) {
        match &mut later.weights {
            Some(weights) => {
                self.add_weight(std::mem::take(&mut weights.total)).append(&mut weights.each)
            }
            None => self.push_weights(later.len(), &[]),
        }
        self.messages.append(&mut later.messages);
    }

    /// Puts `earlier` before what is here, and leaves it empty. The cost is that of what is here.
    pub(crate) fn prepend(&mut self, earlier: &mut Self) {
        if self.is_empty() || !earlier.is_empty() {
            earlier.append(self);
            std::mem::swap(self, earlier);
        }
    }

    /// Gives back the memory of a burst, once it has drained.
    #[inline]
    pub(crate) fn trim(&mut self) {
        trim(&mut self.messages);
        if let Some(weights) = &mut self.weights {
            trim(&mut weights.each);
        }
    }

    /// Takes the weights, after which each message weighs 1.
    pub(crate) fn take_weights(&mut self) -> Vec<usize> {
        self.weights.take().map_or_else(|| vec![1; self.len()], |weights| weights.each.into())
    }

    pub(crate) fn take_all(&mut self) -> VecDeque<T> {
        std::mem::take(self).messages
    }

    /// Adds to the total, and gives the weights, to which the caller adds as much.
    fn add_weight(&mut self, weight: u128) -> &mut VecDeque<usize> {
        let count = self.len();
        let so_far = || Box::new(Weights { each: vec![1; count].into(), total: count as u128 });
        let weights = self.weights.get_or_insert_with(so_far);
        weights.total += weight;
        &mut weights.each
    }

    #[inline]
    fn push_weights(&mut self, count: usize, weights: &[usize]) {
        if !weights.is_empty() {
            debug_assert_eq!(weights.len(), count);
            self.add_weight(total(weights)).extend(weights);
        } else if self.is_weighted() {
            self.add_weight(count as u128).extend(std::iter::repeat_n(1, count));
        }
    }

    #[inline]
    fn pop_weight(&mut self, pop: fn(&mut VecDeque<usize>) -> Option<usize>) -> usize {
        let Some(weights) = &mut self.weights else { return 1 };
        let weight = pop(&mut weights.each).expect("each message has a weight");
        weights.total -= weight as u128;
        weight
    }

    #[inline]
    fn pop_weights(&mut self, count: usize, mut show: impl FnMut(&[usize])) {
        let Some(weights) = &mut self.weights else { return };
        let (front, back) = weights.each.as_slices();
        let parts = [&front[..count.min(front.len())], &back[..count.saturating_sub(front.len())]];
        parts.into_iter().for_each(&mut show);
        let is_all = count == weights.each.len();
        weights.total =
            if is_all { 0 } else { weights.total - parts.map(total).iter().sum::<u128>() };
        weights.each.drain(..count);
    }
}

/// The halves are summed apart, which unlike a wide sum can be done several at a time.
pub(crate) fn total(weights: &[usize]) -> u128 {
    let halves = |(low, high): (u64, u64), &weight: &usize| {
        (low + u64::from(weight as u32), high + (weight as u64 >> 32))
    };
    let parts = weights.chunks(1 << 30).map(|part| part.iter().fold((0, 0), halves));
    parts.map(|(low, high)| u128::from(low) + (u128::from(high) << 32)).sum()
}

/// Lends `take` an iterator over `run`, in which what it does not take stays, even if it panics.
///
/// A step of it costs a third of a `pop_front`. It is no `vec::IntoIter`, because in Rust 1.95 a
/// spent one collects into a `VecDeque` that reads past its buffer.
#[inline]
pub(crate) fn consume<T, R>(
    run: &mut VecDeque<T>,
    take: impl FnOnce(&mut vec::Drain<'_, T>) -> R,
) -> R {
    struct Rest<'a, T>(vec::Drain<'a, T>, &'a mut VecDeque<T>);
    impl<T> Drop for Rest<'_, T> {
        #[inline]
        fn drop(&mut self) {
            for message in &mut self.0 {
                self.1.push_back(message);
            }
        }
    }
    let mut buffer = Vec::from(std::mem::take(run));
    let outcome = take(&mut Rest(buffer.drain(..), run).0);
    if run.is_empty() {
        *run = buffer.into();
    }
    outcome
}

/// Swaps the buffers where that does the same as copying.
#[inline]
fn transfer<T>(from: &mut VecDeque<T>, to: &mut VecDeque<T>, count: usize) {
    if count < from.len() {
        transfer_part(from, to, count);
    } else if to.is_empty() {
        std::mem::swap(from, to);
    } else {
        to.append(from);
    }
}

fn transfer_part<T>(from: &mut VecDeque<T>, to: &mut VecDeque<T>, count: usize) {
    if size_of::<T>() > 32 || count < from.len() / 4 {
        return to.extend(from.drain(..count));
    }
    // A vector copies small messages six times as fast, though it must then close the gap.
    let mut messages = Vec::from(std::mem::take(from));
    to.extend(messages.drain(..count));
    *from = messages.into();
}

/// Gives back the memory of a burst, once it has drained.
#[inline]
pub(crate) fn trim<T>(queue: &mut VecDeque<T>) {
    let bytes = queue.capacity().saturating_mul(size_of::<T>());
    if queue.is_empty() && bytes > KEPT_BYTES.max(4 * size_of::<T>()) {
        queue.shrink_to_fit();
    }
}

#[cfg(all(test, not(concrt_loom)))]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Messages are told apart by their value, and a weight of 1 is the usual one.
    type Model = VecDeque<(u32, usize)>;

    fn weight() -> impl Strategy<Value = usize> {
        prop_oneof![6 => Just(1), 1 => 0..5usize, 1 => Just(usize::MAX)]
    }

    proptest! {
        #![proptest_config(concrt_testing::properties(256))]

        #[test]
        fn it_agrees_with_a_list_of_pairs(steps in prop::collection::vec((0..9u8, any::<bool>(), weight()), 0..80)) {
            let (mut queues, mut models) = ([Queue::default(), Queue::default()], [Model::new(), Model::new()]);
            for (message, (step, swaps, weight)) in (0..).zip(steps) {
                if swaps {
                    queues.reverse();
                    models.reverse();
                }
                let ([queue, other], [model, other_model]) = (&mut queues, &mut models);
                let count = other.len() * 2 / 3;
                match step {
                    0..3 => (queue.push(message, weight), model.push_back((message, weight))).1,
                    3 => (queue.push_front(message, weight), model.push_front((message, weight))).1,
                    4 => prop_assert_eq!(queue.pop(), model.pop_front()),
                    5 => prop_assert_eq!(queue.pop_back(), model.pop_back()),
                    6 => (queue.append(other), model.append(other_model)).1,
                    7 => {
                        queue.prepend(other);
                        other_model.append(model);
                        std::mem::swap(model, other_model);
                    }
                    _ => {
                        queue.take_from(other, count, &vec![weight; if weight == 1 { 0 } else { count }]);
                        model.extend(other_model.drain(..count).map(|(message, _)| (message, weight)));
                    }
                }
                for (queue, model) in queues.iter().zip(&models) {
                    prop_assert!(queue.messages().iter().eq(model.iter().map(|(message, _)| message)));
                    prop_assert_eq!(queue.weight(), model.iter().map(|&(_, weight)| weight as u128).sum::<u128>());
                }
            }
        }
    }

    #[test]
    fn what_is_not_consumed_stays_even_after_a_panic() {
        let mut run = VecDeque::from([1, 2, 3, 4]);
        assert_eq!(consume(&mut run, |messages| messages.next()), Some(1));
        let panicked = crate::core::user_code(|| {
            consume(&mut run, |messages| assert_eq!(messages.next(), None))
        });
        assert!(panicked.is_err());
        assert_eq!(run, [3, 4]);
    }
}
