//! Where a charged block asks its budget before each run.
//!
//! The budget changes under no lock of the block's, so what the block thinks it may do is decided here:
//! it assumes that it may go on until it has been refused, and then waits to be woken.

use std::sync::Weak;
use std::task::Waker;

use crate::budget::{Access, Share};
use crate::core::{Node, Signal, Store, signal_waker};

/// The token of its wake-ups. No message has this number.
pub(super) const BUDGET: u64 = u64::MAX;

pub(super) struct Gate {
    share: Share,
    waker: Waker,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unasked,
    Refused,
    /// It must use its turn, or end it.
    Woken,
}

impl Gate {
    pub(super) fn new<O: Send + 'static>(
        share: Share,
        block: Weak<dyn Node>,
        store: &mut Store<O>,
    ) -> Box<Self> {
        store.set_share(share.clone());
        let waker = signal_waker(block, || Signal::Wake(BUDGET));
        Box::new(Self { share, waker, state: State::Unasked })
    }

    #[inline]
    pub(super) fn is_shut(&self) -> bool {
        self.state == State::Refused
    }

    /// Whether the block needs a turn even if it has nothing to do.
    #[inline]
    pub(super) fn is_woken(&self) -> bool {
        self.state == State::Woken
    }

    pub(super) fn awaited(&self) -> Option<Share> {
        self.is_shut().then(|| self.share.clone())
    }

    pub(super) fn wake(&mut self) {
        self.state = State::Woken;
    }

    pub(super) fn enter<O: Send + 'static>(
        &mut self,
        may_be_exempt: bool,
        store: &mut Store<O>,
    ) -> Access {
        let access = self.share.enter(may_be_exempt, &self.waker, store.budget_wakeups());
        self.state = if access == Access::Refused { State::Refused } else { State::Unasked };
        access
    }

    /// Call it after each run, and when there is nothing to enter for. The block then asks anew.
    pub(super) fn end_turn<O: Send + 'static>(&mut self, store: &mut Store<O>) {
        self.state = State::Unasked;
        self.share.end_turn(store.budget_wakeups());
    }

    pub(super) fn retire<O: Send + 'static>(self, store: &mut Store<O>) {
        self.share.retire(store.budget_wakeups());
    }
}
