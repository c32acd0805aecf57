//! Capacity, and the senders that wait for it.
//!
//! Room that comes free is *granted* to the waiters in order: it counts as used from then on, so no
//! newcomer can take it. A waiter that leaves gives its grant back.

use std::sync::Weak;
use std::task::Waker;

use concrt_scheduler::internal::{Activity, Waiter, Waiters, Wakeups};

use super::node::Sample;

pub(crate) struct Gate {
    pub(crate) capacity: usize,
    /// The weight of everything in the block, and of the grants. It is wide enough for any sum.
    load: Load,
    waiting: Waiters<Wish>,
}

/// With the alignment of a `u128`, every block would be padded by two words.
#[repr(Rust, packed(8))]
struct Load(u128);

struct Wish {
    weight: usize,
    party: Option<Weak<dyn Activity>>,
}

/// A sender's or link's place at a gate.
#[derive(Default)]
pub(crate) struct Pass {
    waiter: Waiter,
    /// What it last asked for.
    weight: usize,
    party: Option<Weak<dyn Activity>>,
}

impl Pass {
    /// Prepares it to wait. Call it under no lock.
    pub(crate) fn arm(&mut self, waker: &Waker, party: Option<Weak<dyn Activity>>) {
        self.waiter.arm(waker);
        self.party = party;
    }

    /// Whether it can wait without being armed again, for one whose waker never changes.
    pub(crate) fn is_armed(&self) -> bool {
        self.waiter.is_armed()
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.waiter.has_ticket()
    }
}

impl Gate {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, load: Load(0), waiting: Waiters::default() }
    }

    #[inline]
    pub(crate) fn load(&self) -> u128 {
        self.load.0
    }

    #[inline]
    pub(crate) fn add(&mut self, weight: u128) {
        self.load.0 += weight;
    }

    #[inline]
    pub(crate) fn remove(&mut self, weight: u128) {
        self.load.0 -= weight;
    }

    /// A message that is heavier than the whole capacity passes alone.
    #[inline]
    fn fits(&self, weight: usize) -> bool {
        self.load() + weight as u128 <= self.capacity as u128 || self.load() == 0
    }

    /// Whether a newcomer may pass.
    #[inline]
    pub(crate) fn is_free_for(&self, weight: usize) -> bool {
        self.fits(weight) && self.waiting.is_empty()
    }

    /// Whether the holder of an armed `pass` may enter. If not, it now waits.
    pub(crate) fn enter(&mut self, pass: &mut Pass, weight: usize) -> bool {
        let granted = self.waiting.has_woken(&pass.waiter);
        if granted {
            self.leave(pass);
        }
        let may_enter =
            (granted && (weight <= pass.weight || self.fits(weight))) || self.is_free_for(weight);
        if !may_enter {
            pass.weight = weight;
            self.waiting.enqueue(&mut pass.waiter, Wish { weight, party: pass.party.clone() });
        }
        may_enter
    }

    /// How many units the holder of an armed `pass` could bring in. It keeps any grant for that
    /// entry, and if there is no room it now waits.
    pub(crate) fn probe(&mut self, pass: &mut Pass) -> usize {
        if self.waiting.has_woken(&pass.waiter) {
            self.room().saturating_add(1)
        } else if self.enter(pass, 1) {
            self.room()
        } else {
            0
        }
    }

    /// How many units there is room for.
    pub(crate) fn room(&self) -> usize {
        (self.capacity as u128).saturating_sub(self.load()) as usize
    }

    pub(crate) fn leave(&mut self, pass: &mut Pass) {
        if self.waiting.leave(&mut pass.waiter) {
            self.remove(pass.weight as u128);
        }
    }

    #[inline]
    pub(crate) fn has_waiters(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Whether somebody waits for whom there is no room.
    pub(crate) fn holds_back_a_waiter(&self) -> bool {
        self.waiting.first().is_some_and(|wish| !self.fits(wish.weight))
    }

    /// Wakes those for whom there is room; or everyone, to find the block closed.
    pub(crate) fn grant(&mut self, everyone: bool, wakeups: &mut Wakeups) {
        while let Some(weight) = self.waiting.first().map(|wish| wish.weight)
            && (everyone || self.fits(weight))
        {
            self.waiting.wake_first(wakeups);
            self.add(weight as u128);
        }
    }

    pub(super) fn parties(&self, most: usize) -> Sample<Option<Weak<dyn Activity>>> {
        Sample::new(self.waiting.notes(most).map(|wish| wish.party.clone()), self.waiting.len())
    }
}
