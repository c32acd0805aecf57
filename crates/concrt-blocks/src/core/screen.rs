//! The user code that looks at a message before it is admitted, on the thread that offers it.

use std::collections::vec_deque::Iter;
use std::iter::Take;

use concrt_scheduler::Result;

use super::{DEFAULT_CAPACITY, TimeLimit, user_code};

pub(crate) type Filter<T> = Box<dyn Fn(&T) -> bool + Send + Sync>;
type Key<T> = Box<dyn Fn(&T) -> u64 + Send + Sync>;

pub(crate) struct Screen<T> {
    pub(crate) filter: Option<Filter<T>>,
    pub(crate) weight: Option<Box<dyn Weigh<T>>>,
    pub(crate) key: Option<Key<T>>,
}

/// A message's weight against the capacity, and the hash of its ordering key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tag {
    pub(crate) weight: usize,
    pub(crate) key: u64,
}

impl Tag {
    pub(crate) const UNIT: Self = Self { weight: 1, key: 0 };
}

/// Those of the first messages of a run. A column is empty if the block has no such function.
#[derive(Default)]
pub(super) struct Tags {
    pub(super) weights: Vec<usize>,
    pub(super) keys: Vec<u64>,
}

impl Tags {
    #[inline]
    pub(super) fn push<T>(&mut self, screen: &Screen<T>, tag: Tag) {
        if screen.weight.is_some() {
            self.weights.push(tag.weight);
        }
        if screen.key.is_some() {
            self.keys.push(tag.key);
        }
    }

    /// Forgets all, and gives back the memory of a burst.
    pub(super) fn clear(&mut self) {
        self.skip(usize::MAX);
        self.weights.shrink_to(4 * DEFAULT_CAPACITY);
        self.keys.shrink_to(4 * DEFAULT_CAPACITY);
    }

    pub(super) fn pop(&mut self) {
        self.weights.pop();
        self.keys.pop();
    }

    /// Forgets the first `count`, or all if there are fewer.
    pub(super) fn skip(&mut self, count: usize) {
        self.weights.drain(..count.min(self.weights.len()));
        self.keys.drain(..count.min(self.keys.len()));
    }
}

pub(crate) trait Weigh<T>: Send + Sync {
    fn weigh(&self, message: &T) -> usize;

    /// Weighs the messages of a pass in one dynamic call, which takes a third of the time.
    fn weigh_all(&self, pass: Pass<'_, T>, weights: &mut Vec<usize>);
}

impl<T, F: Fn(&T) -> usize + Send + Sync> Weigh<T> for F {
    fn weigh(&self, message: &T) -> usize {
        self(message)
    }

    fn weigh_all(&self, pass: Pass<'_, T>, weights: &mut Vec<usize>) {
        /// A vector's own length would be stored and loaded again for each message.
        struct Column<'a>(&'a mut Vec<usize>, usize);
        impl Drop for Column<'_> {
            fn drop(&mut self) {
                self.0.truncate(self.1);
            }
        }
        weights.resize(pass.messages.len(), 0);
        let mut column = Column(weights, 0);
        let (cells, filled) = (&mut column.0[..], &mut column.1);
        pass.each(|message| {
            let weight = self(message);
            cells[*filled] = weight;
            *filled += 1;
            Some(weight)
        });
    }
}

/// Messages to be screened, for as long as there is room and time.
pub(crate) struct Pass<'a, T> {
    pub(super) messages: Take<Iter<'a, T>>,
    pub(super) room: usize,
    pub(super) limit: &'a TimeLimit,
}

impl<T> Pass<'_, T> {
    /// It takes one more than fits, since the wait for room is for that one's weight. Tells whether
    /// it ended because `weigh` gave nothing.
    #[inline]
    fn each(mut self, mut weigh: impl FnMut(&T) -> Option<usize>) -> bool {
        for message in self.messages {
            let Some(weight) = weigh(message) else { return true };
            if weight > self.room || self.limit.is_over() {
                break;
            }
            self.room -= weight;
        }
        false
    }
}

impl<T> Default for Screen<T> {
    fn default() -> Self {
        Self { filter: None, weight: None, key: None }
    }
}

impl<T> Screen<T> {
    /// `None` if the filter declines it.
    #[inline(always)]
    pub(super) fn apply(&self, message: &T) -> Option<Tag> {
        self.filter.as_ref().is_none_or(|filter| filter(message)).then(|| Tag {
            weight: self.weight.as_ref().map_or(1, |weight| weight.weigh(message)),
            key: self.key.as_ref().map_or(0, |key| key(message)),
        })
    }

    /// Fills the empty `tags`. Returns how many messages passed, and whether the next was declined or
    /// made it panic.
    pub(super) fn apply_all(&self, pass: Pass<'_, T>, tags: &mut Tags) -> (usize, Result<bool>) {
        if let Self { filter: None, weight: Some(weight), key: None } = self {
            let weighed = user_code(|| weight.weigh_all(pass, &mut tags.weights));
            return (tags.weights.len(), weighed.map(|()| false));
        }
        let mut count = 0;
        let is_declined = user_code(|| {
            pass.each(|message| {
                let tag = self.apply(message)?;
                tags.push(self, tag);
                count += 1;
                Some(tag.weight)
            })
        });
        (count, is_declined)
    }
}
