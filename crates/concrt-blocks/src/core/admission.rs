//! Capacity, and the senders that wait for it.
//!
//! Room that comes free is *granted* to the waiters in order: it counts as used from then on, so no
//! newcomer can take it. A waiter that leaves gives its grant back.

use std::sync::{Arc, Weak};
use std::task::Waker;

use concrt_scheduler::internal::{Activity, Waiter, Waiters, Wakeups};

use super::Entered;
use super::inspection::Sample;

pub(crate) struct Admission {
    capacity: usize,
    /// The weight of everything in the block, and of the grants. It is wide enough for any sum.
    load: Load,
    waiting: Waiters<Request>,
}

/// With the alignment of a `u128`, every block would be padded by two words.
#[repr(Rust, packed(8))]
struct Load(u128);

#[derive(Clone, Default)]
struct Request {
    weight: usize,
    /// No room is kept for it: it is only told that its turn has come.
    is_tentative: bool,
    party: Option<Weak<dyn Activity>>,
}

impl Request {
    fn granted(&self) -> u128 {
        if self.is_tentative { 0 } else { self.weight as u128 }
    }
}

/// A sender's or link's place among those who wait for room, or the room that it was granted.
#[derive(Default)]
pub(crate) struct Permit {
    waiter: Waiter,
    /// What it last asked for.
    request: Request,
    /// Which of a registry's mailboxes it waits at.
    pub(crate) detour: Option<u32>,
    /// Where a registry is to note the mailboxes that its holder enters.
    pub(crate) entered: Option<Arc<Entered>>,
}

impl Permit {
    /// Prepares it to wait. Call it under no lock.
    pub(super) fn arm(&mut self, waker: &Waker, party: Option<Weak<dyn Activity>>) {
        self.waiter.arm(waker);
        self.request.party = party;
    }

    /// Whether it can wait without being armed again, for one whose waker never changes.
    pub(super) fn is_armed(&self) -> bool {
        self.waiter.is_armed()
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.waiter.has_ticket()
    }

    /// A sender that may never be polled again must be tentative, or it would keep room for good.
    #[cfg(feature = "futures")]
    pub(super) fn set_tentative(&mut self, is_tentative: bool) {
        debug_assert!(!self.is_in_use());
        self.request.is_tentative = is_tentative;
    }
}

impl Admission {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, load: Load(0), waiting: Waiters::default() }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    #[inline]
    pub(super) fn load(&self) -> u128 {
        self.load.0
    }

    /// How much weight there is room for.
    #[inline]
    pub(crate) fn room(&self) -> usize {
        (self.capacity as u128).saturating_sub(self.load()) as usize
    }

    /// The least weight that there is no room for.
    #[inline]
    pub(super) fn credit(&self) -> usize {
        self.room().saturating_add(self.fits(0).into())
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
    pub(super) fn is_free_for(&self, weight: usize) -> bool {
        self.fits(weight) && self.waiting.is_empty()
    }

    pub(super) fn has_granted(&self, permit: &Permit) -> bool {
        self.waiting.has_woken(&permit.waiter)
    }

    /// Whether the holder of an armed `permit` may enter. If not, it now waits.
    pub(super) fn enter(&mut self, permit: &mut Permit, weight: usize) -> bool {
        let has_turn = self.has_granted(permit);
        if has_turn {
            self.leave(permit);
        }
        let is_covered = weight <= permit.request.weight && !permit.request.is_tentative;
        let may_enter = (has_turn && (is_covered || self.fits(weight))) || self.is_free_for(weight);
        if !may_enter {
            permit.request.weight = weight;
            self.waiting.enqueue(&mut permit.waiter, permit.request.clone());
        }
        may_enter
    }

    /// Whether the holder of an armed `permit` could bring in one unit. It keeps any grant for that
    /// entry, and if there is no room it now waits.
    pub(super) fn probe(&mut self, permit: &mut Permit) -> bool {
        self.has_granted(permit) || self.enter(permit, 1)
    }

    /// The room that the holder of `permit` would find, its own grant included.
    pub(super) fn room_for(&self, permit: &Permit) -> usize {
        let granted = if self.has_granted(permit) { permit.request.granted() } else { 0 };
        (self.capacity as u128 + granted).saturating_sub(self.load()) as usize
    }

    pub(super) fn leave(&mut self, permit: &mut Permit) {
        if self.waiting.leave(&mut permit.waiter) {
            self.remove(permit.request.granted());
        }
    }

    #[inline]
    pub(super) fn has_waiters(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Whether a sender has been told of room, and is on its way.
    pub(super) fn has_grants(&self) -> bool {
        self.waiting.woken() > 0
    }

    /// Whether somebody waits for whom there is no room.
    pub(super) fn holds_back_a_waiter(&self) -> bool {
        self.waiting.first().is_some_and(|request| !self.fits(request.weight))
    }

    /// Wakes those for whom there is room; or everyone, to find the block closed.
    pub(super) fn grant(&mut self, everyone: bool, wakeups: &mut Wakeups) {
        while self.waiting.first().is_some_and(|request| everyone || self.fits(request.weight)) {
            let request = self.waiting.wake_first(wakeups).expect("it is the first");
            self.add(request.granted());
        }
    }

    pub(super) fn parties(&self, most: usize) -> Sample<Option<Weak<dyn Activity>>> {
        let parties = self.waiting.notes(most).map(|request| request.party.clone());
        Sample::new(parties, self.waiting.len())
    }
}

#[cfg(all(test, not(concrt_loom)))]
mod tests {
    use super::*;

    fn enter(admission: &mut Admission, permit: &mut Permit, weight: usize) -> bool {
        permit.arm(Waker::noop(), None);
        let has_entered = admission.enter(permit, weight);
        admission.add(if has_entered { weight as u128 } else { 0 });
        has_entered
    }

    fn free(admission: &mut Admission, weight: u128) {
        admission.remove(weight);
        admission.grant(false, &mut Wakeups::default());
    }

    #[test]
    fn room_is_granted_in_order_and_no_newcomer_takes_it() {
        let (mut admission, [mut first, mut heavy, mut light]) =
            (Admission::new(10), Default::default());
        assert!(enter(&mut admission, &mut first, 8));
        assert!(!enter(&mut admission, &mut heavy, 9) && !enter(&mut admission, &mut light, 2));
        free(&mut admission, 6);
        assert!(!admission.has_granted(&heavy) && !admission.has_granted(&light));
        free(&mut admission, 1);
        assert!(admission.has_granted(&heavy) && !admission.has_granted(&light));
        assert!(!admission.is_free_for(0) && admission.room_for(&heavy) == 9);
        assert!(enter(&mut admission, &mut heavy, 9));
        assert_eq!(admission.load(), 10);
    }

    #[test]
    fn a_waiter_that_leaves_gives_its_grant_to_the_next() {
        let (mut admission, [mut first, mut leaving, mut next]) =
            (Admission::new(1), Default::default());
        assert_eq!(
            [&mut first, &mut leaving, &mut next].map(|permit| enter(&mut admission, permit, 1)),
            [true, false, false]
        );
        free(&mut admission, 1);
        assert!(!admission.has_granted(&next));
        admission.leave(&mut leaving);
        free(&mut admission, 0);
        assert!(enter(&mut admission, &mut next, 1));
    }

    #[test]
    fn a_message_heavier_than_the_capacity_passes_alone() {
        let (mut admission, [mut light, mut huge]) = (Admission::new(4), Default::default());
        assert!(
            enter(&mut admission, &mut light, 1) && !enter(&mut admission, &mut huge, usize::MAX)
        );
        free(&mut admission, 1);
        assert!(
            enter(&mut admission, &mut huge, usize::MAX) && !enter(&mut admission, &mut light, 1)
        );
    }
}
