//! Messages in order, with what the block knows about each.

use std::collections::VecDeque;
use std::vec;

/// A drained queue gives its memory back if it has more than this.
const KEPT_BYTES: usize = 512 << 10;

/// A message's weight against the capacity, and the hash of its ordering key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tag {
    pub(crate) weight: usize,
    pub(crate) key: u64,
}

impl Tag {
    pub(crate) const UNIT: Self = Self::weighing(1);

    pub(crate) const fn weighing(weight: usize) -> Self {
        Self { weight, key: 0 }
    }
}

/// It stores tags only from the first that is not [`Tag::UNIT`], so most runs move as one block of
/// memory.
pub(crate) struct Queue<T> {
    messages: VecDeque<T>,
    tags: Option<Box<Tags>>,
}

struct Tags {
    each: VecDeque<Tag>,
    weight: u128,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { messages: VecDeque::new(), tags: None }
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
    pub(crate) fn is_tagged(&self) -> bool {
        self.tags.is_some()
    }

    #[inline]
    pub(crate) fn weight(&self) -> u128 {
        self.tags.as_ref().map_or(self.len() as u128, |tags| tags.weight)
    }

    pub(crate) fn get(&self, index: usize) -> Option<&T> {
        self.messages.get(index)
    }

    #[inline]
    pub(crate) fn push(&mut self, message: T, tag: Tag) {
        if tag != Tag::UNIT || self.is_tagged() {
            self.tags(tag).push_back(tag);
        }
        self.messages.push_back(message);
    }

    pub(crate) fn push_front(&mut self, message: T, tag: Tag) {
        if tag != Tag::UNIT || self.is_tagged() {
            self.tags(tag).push_front(tag);
        }
        self.messages.push_front(message);
    }

    /// The tags, once `added` has been counted.
    fn tags(&mut self, added: Tag) -> &mut VecDeque<Tag> {
        let count = self.len();
        let so_far =
            || Box::new(Tags { each: vec![Tag::UNIT; count].into(), weight: count as u128 });
        let tags = self.tags.get_or_insert_with(so_far);
        tags.weight += added.weight as u128;
        &mut tags.each
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<(T, Tag)> {
        let message = self.messages.pop_front()?;
        let tag = self.tags.as_mut().and_then(|tags| {
            tags.each.pop_front().inspect(|tag| tags.weight -= tag.weight as u128)
        });
        Some((message, tag.unwrap_or(Tag::UNIT)))
    }

    /// Appends messages of one tag.
    #[inline]
    pub(crate) fn extend(&mut self, messages: impl Iterator<Item = T>, tag: Tag) {
        if tag == Tag::UNIT && !self.is_tagged() {
            self.messages.extend(messages);
        } else {
            messages.for_each(|message| self.push(message, tag));
        }
    }

    /// Appends the first `count` messages of `from`, each as one unit.
    pub(crate) fn take_from(&mut self, from: &mut Self, count: usize) {
        if self.is_tagged() || from.is_tagged() {
            self.extend(std::iter::from_fn(|| Some(from.pop()?.0)).take(count), Tag::UNIT);
        } else {
            transfer(&mut from.messages, &mut self.messages, count);
        }
    }

    /// Moves the next run into `run`: up to `limit` messages, or one if they have tags.
    /// Returns the tag of each.
    pub(crate) fn take_run(&mut self, run: &mut VecDeque<T>, limit: usize) -> Tag {
        if self.is_tagged() {
            let Some((message, tag)) = self.pop() else { return Tag::UNIT };
            run.push_back(message);
            return tag;
        }
        let count = limit.min(self.len());
        transfer(&mut self.messages, run, count);
        Tag::UNIT
    }

    /// Puts `earlier` before what is here, and leaves it empty. The cost is that of what is here.
    pub(crate) fn prepend(&mut self, earlier: &mut Self) {
        if self.is_tagged() || earlier.is_tagged() {
            while let Some((message, tag)) = self.pop() {
                earlier.push(message, tag);
            }
        } else if earlier.is_empty() && !self.is_empty() {
            return;
        } else {
            earlier.messages.append(&mut self.messages);
        }
        std::mem::swap(self, earlier);
    }

    /// Gives back the memory of a burst, once it has drained.
    #[inline]
    pub(crate) fn trim(&mut self) {
        if self.is_empty() {
            trim(&mut self.messages);
            if let Some(tags) = &mut self.tags {
                trim(&mut tags.each);
            }
        }
    }

    /// Passes the messages to `each` until it fails. They must have no tags.
    #[inline]
    pub(crate) fn try_drain<E>(&mut self, each: impl FnMut(T) -> Result<(), E>) -> Result<(), E> {
        debug_assert!(!self.is_tagged());
        consume(&mut self.messages, |messages| messages.try_for_each(each))
    }

    pub(crate) fn take_all(&mut self) -> VecDeque<T> {
        std::mem::take(self).messages
    }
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

#[inline]
pub(crate) fn trim<T>(empty: &mut VecDeque<T>) {
    if empty.capacity().saturating_mul(size_of::<T>()) > KEPT_BYTES.max(4 * size_of::<T>()) {
        empty.shrink_to_fit();
    }
}
