//! A queue of waiters that lives under somebody's lock.
//!
//! Cloning, waking and dropping a waker are user code. So a [`Waiter`] clones its waker before the
//! lock is taken, wakers only move while it is held, and [`Wakeups`] wakes them afterwards.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::task::Waker;

use smallvec::SmallVec;

use crate::error::catch;

/// One party's side of a wait. It belongs to one queue.
#[derive(Debug, Default)]
pub struct Waiter {
    ticket: Option<NonZeroU64>,
    /// The waker to enqueue next.
    waker: Option<Waker>,
    /// A waker that came back from the queue, to be dropped under no lock.
    stale: Option<Waker>,
}

impl Waiter {
    /// Prepares for [`Waiters::enqueue`]. Call it under no lock.
    #[inline]
    pub fn arm(&mut self, waker: &Waker) {
        self.stale = None;
        match &mut self.waker {
            Some(spare) => spare.clone_from(waker),
            spare => *spare = Some(waker.clone()),
        }
    }

    /// Whether it has a waker to enqueue, which may be one from an earlier [`Waiter::arm`].
    pub fn is_armed(&self) -> bool {
        self.waker.is_some()
    }

    /// Whether it has joined a queue and not left: it is still waiting, or has been woken.
    #[inline]
    pub fn has_ticket(&self) -> bool {
        self.ticket.is_some()
    }
}

/// Waiters in order of arrival, each with a note `N`. It is one word until somebody waits.
#[derive(Debug)]
pub struct Waiters<N = ()>(Option<Box<Queue<N>>>);

#[derive(Debug)]
struct Queue<N> {
    /// Sorted by ticket. A waiter that leaves the middle leaves a gap; the front is never one.
    entries: VecDeque<(NonZeroU64, Option<(Waker, N)>)>,
    gaps: usize,
    next: NonZeroU64,
}

impl<N> Default for Waiters<N> {
    fn default() -> Self {
        Self(None)
    }
}

impl<N> Waiters<N> {
    /// Whether nobody waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.as_ref().is_none_or(|queue| queue.entries.is_empty())
    }

    /// Puts an armed waiter at the back, or gives it its new waker where it stands.
    pub fn enqueue(&mut self, waiter: &mut Waiter, note: N) {
        let waker = waiter.waker.take().expect("the waiter is armed");
        let queue = self.0.get_or_insert_with(|| {
            Box::new(Queue { entries: VecDeque::with_capacity(1), gaps: 0, next: NonZeroU64::MIN })
        });
        if let Some(at) = queue.position(waiter) {
            waiter.waker = queue.entries[at].1.replace((waker, note)).map(|(old, _)| old);
        } else {
            waiter.ticket = Some(queue.next);
            queue.entries.push_back((queue.next, Some((waker, note))));
            queue.next = queue.next.saturating_add(1);
        }
    }

    /// Whether `waiter` stood in this queue and has been woken since.
    #[inline]
    pub fn has_woken(&self, waiter: &Waiter) -> bool {
        waiter.has_ticket() && self.0.as_ref().is_some_and(|queue| queue.position(waiter).is_none())
    }

    /// Takes `waiter` out, and tells whether it had been woken.
    #[inline]
    pub fn leave(&mut self, waiter: &mut Waiter) -> bool {
        let Some(queue) = self.0.as_mut().filter(|_| waiter.has_ticket()) else { return false };
        let position = queue.position(waiter);
        waiter.ticket = None;
        let Some(at) = position else { return true };
        waiter.stale = queue.entries[at].1.take().map(|(waker, _)| waker);
        queue.gaps += 1;
        queue.tidy();
        false
    }

    /// The note of the first waiter.
    pub fn first(&self) -> Option<&N> {
        self.0.as_ref()?.entries.front()?.1.as_ref().map(|(_, note)| note)
    }

    /// The notes of those who wait, the first first.
    pub fn notes(&self) -> impl Iterator<Item = &N> {
        let entries = self.0.iter().flat_map(|queue| &queue.entries);
        entries.filter_map(|(_, entry)| entry.as_ref().map(|(_, note)| note))
    }

    /// Wakes the first waiter, and returns its note.
    #[inline]
    pub fn wake_first(&mut self, wakeups: &mut Wakeups) -> Option<N> {
        let queue = self.0.as_mut()?;
        let (waker, note) = queue.entries.pop_front()?.1?;
        queue.tidy();
        wakeups.0.push(waker);
        Some(note)
    }

    /// Wakes everyone.
    #[inline]
    pub fn wake_all(&mut self, wakeups: &mut Wakeups) {
        while !self.is_empty() {
            self.wake_first(wakeups);
        }
    }
}

impl<N> Queue<N> {
    fn position(&self, waiter: &Waiter) -> Option<usize> {
        self.entries.binary_search_by_key(&waiter.ticket?, |(ticket, _)| *ticket).ok()
    }

    fn tidy(&mut self) {
        while self.entries.pop_front_if(|(_, entry)| entry.is_none()).is_some() {
            self.gaps -= 1;
        }
        if self.gaps > self.entries.len() / 2 {
            self.entries.retain(|(_, entry)| entry.is_some());
            self.gaps = 0;
        }
        if self.entries.is_empty() && self.entries.capacity() > 64 {
            self.entries.shrink_to(64);
        }
    }
}

/// Wakers collected under a lock. Dropping it wakes them, so declare it before the guard.
#[derive(Debug, Default)]
pub struct Wakeups(SmallVec<[Waker; 2]>);

impl Wakeups {
    /// Adds one to wake.
    pub fn push(&mut self, waker: Waker) {
        self.0.push(waker);
    }

    fn wake(&mut self) {
        // One executor's panicking waker must not cost the others their wake-up.
        self.0.drain(..).for_each(|waker| _ = catch(|| waker.wake()));
    }
}

impl Drop for Wakeups {
    #[inline]
    fn drop(&mut self) {
        if !self.0.is_empty() {
            self.wake();
        }
    }
}
