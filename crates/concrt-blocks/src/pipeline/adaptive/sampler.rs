//! Decides when a chain moves to workers.
//!
//! It reads the clock after each *window* of items, and adds up what they took beyond the cost at which
//! workers begin to pay. The move is for good, so no single window decides it: that may be a file being
//! opened, or the thread losing its core.

use std::cell::Cell;
use std::time::Instant;

use concrt_scheduler::Context;
use concrt_scheduler::internal::world;

use super::Adaptation;
use crate::profile::OnCaller;

/// All times are in nanoseconds. An item that takes less than these two is not sure to be faster on workers.
/// Between distant cores one that allocates loses up to here.
const ITEM: f64 = 300.0;
const ITEM_IN_STAGE: f64 = 15.0;
/// About twice what it takes to build the blocks, wake the workers and see them to their end.
const MOVE: f64 = 100_000.0;
/// A longer window counts as this long, so that it is soon forgotten.
const LONGEST: f64 = 20e6;
/// A reading of the clock is under 1% of this.
const WINDOW: f64 = 8_000.0;
/// It notices within so many items that they have turned heavy.
const LONGEST_WINDOW: usize = 128;
/// After a heavy window it times so many items singly, as those of an expansion may lie before the next.
const WARY_ITEMS: u64 = 256;

pub(super) struct Sampler {
    /// How many more items the window has.
    left: Cell<usize>,
    /// How many it has had.
    items: Cell<usize>,
    state: Cell<State>,
}

#[derive(Clone, Copy)]
struct State {
    began: Instant,
    break_even: f64,
    /// What the latest windows took beyond that, since it was last nothing, and the most of any one.
    excess: f64,
    greatest: f64,
    wary_until: u64,
    /// The count of items at which it moves whatever they take.
    due: u64,
    account: OnCaller,
}

/// In a simulation code takes no time, so for half the seeds the seed picks the item.
fn draw() -> Option<u64> {
    world::choose(2).filter(|&coin| coin == 0)?;
    Some(1 + world::choose(2 << world::choose(10)?)?)
}

impl Sampler {
    pub(super) fn new(adaptation: Adaptation, stages: usize) -> Self {
        let (break_even, due) = match adaptation {
            Adaptation::ByCost => {
                (ITEM + ITEM_IN_STAGE * stages as f64, draw().unwrap_or(u64::MAX))
            }
            Adaptation::After(items) => (f64::INFINITY, items),
        };
        let (began, account) = (Context::now(), OnCaller { runs: 1, ..OnCaller::default() });
        let state =
            State { began, break_even, excess: 0.0, greatest: 0.0, wary_until: 0, due, account };
        Self { left: Cell::new(1), items: Cell::new(0), state: Cell::new(state) }
    }

    /// How many items may be made before they are counted.
    #[inline]
    pub(super) fn room(&self) -> usize {
        self.left.get()
    }

    /// Tells whether the window is over.
    #[inline]
    pub(super) fn count(&self, items: usize) -> bool {
        self.items.set(self.items.get() + items);
        self.left.set(self.left.get().saturating_sub(items));
        self.left.get() == 0
    }

    /// Ends the window, and begins the next.
    pub(super) fn should_move(&self) -> bool {
        let (mut state, items) = (self.state.get(), self.items.take());
        let now = Context::now();
        let took = (now - std::mem::replace(&mut state.began, now)).as_nanos() as u64 as f64;
        let (should_move, window) = state.learn(items, took);
        self.left.set(window);
        self.state.set(state);
        should_move
    }

    pub(super) fn account(&self) -> OnCaller {
        let State { began, mut account, .. } = self.state.get();
        account.items += self.items.get() as u64;
        account.time += (Context::now() - began).as_nanos() as f64;
        account
    }
}

impl State {
    /// Tells whether to move after a window of so many `items`, and how many the next is to have.
    fn learn(&mut self, items: usize, took: f64) -> (bool, usize) {
        (self.account.items, self.account.time) =
            (self.account.items + items as u64, self.account.time + took);
        let excess = took.min(LONGEST) - self.break_even * items as f64;
        if excess >= MOVE {
            self.wary_until = self.account.items + WARY_ITEMS;
        }
        (self.excess, self.greatest) = match self.excess + excess {
            ..=0.0 => (0.0, 0.0),
            sum => (sum, self.greatest.max(excess)),
        };
        let until_due = self.due.saturating_sub(self.account.items);
        // It grows slowly, in case the next items cost more.
        let longest = if self.account.items < self.wary_until { 1 } else { LONGEST_WINDOW as u64 };
        let longest = (4 * items).min(longest.min(until_due) as usize);
        let fitting = (items as f64 * WINDOW / took.max(1.0)) as usize;
        (self.excess - self.greatest >= MOVE || until_due == 0, fitting.min(longest).max(1))
    }
}

#[cfg(all(test, not(concrt_loom)))]
mod tests {
    use super::*;

    /// The item after which a chain of three stages moves, if `cost` gives the nanoseconds of each.
    fn moves_after(cost: impl Fn(u64) -> f64) -> Option<u64> {
        let (mut state, mut window) = (Sampler::new(Adaptation::ByCost, 3).state.get(), 1);
        while state.account.items < 1_000_000 {
            let took = (state.account.items..).take(window).map(&cost).sum();
            let should_move;
            (should_move, window) = state.learn(window, took);
            if should_move {
                return Some(state.account.items);
            }
        }
        None
    }

    #[test]
    fn heavy_items_move_it_soon_wherever_they_begin() {
        assert_eq!(moves_after(|_| 1e9), Some(2));
        assert!(moves_after(|_| 2e3).is_some_and(|items| (55..75).contains(&items)));
        let turned = moves_after(|item| if item < 500_000 { 5.0 } else { 1e6 });
        assert!(turned.is_some_and(|items| (500_002..500_130).contains(&items)), "{turned:?}");
        assert_eq!(moves_after(|item| if (1..100).contains(&item) { 5.0 } else { 1e9 }), Some(101));
        assert!(moves_after(|item| if item % 1000 == 0 { 1e6 } else { 5.0 }).is_some());
    }

    #[test]
    fn a_slow_start_or_a_lost_core_does_not_move_cheap_items() {
        assert_eq!(moves_after(|_| 330.0), None);
        assert_eq!(moves_after(|item| if item == 0 { 1e8 } else { 5.0 }), None);
        assert_eq!(moves_after(|item| if item % 100_000 == 0 { 8e6 } else { 40.0 }), None);
    }
}
