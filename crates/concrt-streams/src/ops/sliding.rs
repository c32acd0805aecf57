//! Sliding windows, which are put together from panes.
//!
//! Each key keeps its closed panes in a queue of two parts. A pane in the *old* part has been
//! merged with all later panes of that part, and the *new* part has a running total. So a window is
//! one merge of two values, however many panes it has. When the old part is used up, the new part
//! becomes the old one. Values are only ever merged with those that follow them in time.

use std::collections::VecDeque;
use std::ops::Range;

use concrt_blocks::discard;
use concrt_blocks::scheduler::BoxError;
use foldhash::HashMap;

use super::panes::{Folded, Panes};
use super::window::{Fold, Grid, Windowed};
use crate::outcome::{Order, Outcome, attempt};
use crate::shards::{Keyed, Operator, Progress};
use crate::timestamp::Timestamp;

pub(crate) struct Sliding<F>(pub(crate) Grid, pub(crate) F);

pub(crate) struct SlidingState<K, S> {
    pub(super) open: Panes<K, S>,
    /// The keys that have a closed pane in the next window.
    pub(super) closed: HashMap<K, PaneQueue<S>>,
    /// The next window, if any key has a closed pane in it.
    pub(super) next: Option<Range<Timestamp>>,
}

impl<K, S> Default for SlidingState<K, S> {
    fn default() -> Self {
        Self { open: Panes::default(), closed: HashMap::default(), next: None }
    }
}

/// One key's closed panes, each with its start.
pub(super) struct PaneQueue<S> {
    pub(super) panes: VecDeque<(Timestamp, Folded<S>)>,
    /// How many panes are in the old part.
    pub(super) old: usize,
    /// How many panes are in the old part or in `new_total`.
    pub(super) counted: usize,
    pub(super) new_total: Option<Folded<S>>,
}

fn merge<F: Fold>(functions: &F, earlier: &mut Folded<F::Value>, later: Folded<F::Value>) {
    earlier.first = earlier.first.min(later.first);
    functions.merge(&mut earlier.value, later.value);
}

impl<S: Clone> PaneQueue<S> {
    fn new() -> Self {
        Self { panes: VecDeque::new(), old: 0, counted: 0, new_total: None }
    }

    /// Merges all panes, of which there must be some.
    fn total<F: Fold<Value = S>>(&mut self, functions: &F) -> Folded<S> {
        if self.old == 0 {
            discard(self.new_total.take());
            for index in (1..self.panes.len()).rev() {
                let later = self.panes[index].1.clone();
                merge(functions, &mut self.panes[index - 1].1, later);
            }
            self.old = self.panes.len();
            self.counted = self.old;
        }
        for (_, pane) in self.panes.range(self.counted..) {
            match &mut self.new_total {
                Some(total) => merge(functions, total, pane.clone()),
                none => *none = Some(pane.clone()),
            }
        }
        self.counted = self.panes.len();
        let mut total = self.panes[0].1.clone();
        if let Some(later) = self.new_total.clone() {
            merge(functions, &mut total, later);
        }
        total
    }

    /// Drops the panes before `start`, and returns whether any are left.
    fn keep_from(&mut self, start: Timestamp) -> bool {
        while self.panes.front().is_some_and(|&(pane_start, _)| pane_start < start) {
            discard(self.panes.pop_front());
            self.old = self.old.saturating_sub(1);
            self.counted -= 1;
        }
        if self.panes.is_empty() {
            discard(self.new_total.take());
        }
        !self.panes.is_empty()
    }
}

impl<F: Fold> Operator for Sliding<F> {
    type Event = F::Event;
    type Key = F::Key;
    type Out = Windowed<F::Key, F::Value>;
    type State = SlidingState<F::Key, F::Value>;

    const OPEN: &'static str = "open windows";

    #[inline]
    fn insert(
        &self,
        state: &mut Self::State,
        event: Keyed<F::Key, F::Event>,
    ) -> Result<(), BoxError> {
        state.open.insert((self.0, &self.1), event)
    }

    /// Gives the next window of all keys.
    fn fire(
        &self,
        state: &mut Self::State,
        progress: Progress,
        out: &mut Vec<Outcome<Self::Out>>,
    ) -> bool {
        let Self(grid, functions) = self;
        let SlidingState { open, closed, next } = state;
        let first_of_open = || open.first_times().map(|pane| grid.first_window_of(pane.start));
        let window = next.clone().or_else(first_of_open);
        let Some(window) = window.filter(|window| window.end <= progress.watermark) else {
            return false;
        };
        while let Some(pane) = open.pop_until(window.end) {
            for (key, folded) in pane.keys {
                let queue = closed.entry(key).or_insert_with(PaneQueue::new);
                queue.panes.push_back((pane.times.start, folded));
            }
        }

        let following = grid.window_after(&window);
        let Range { start, end } = window;
        out.reserve(closed.len());
        closed.retain(|key, queue| {
            let number = queue.panes[0].1.first;
            match attempt(|| Ok((key.clone(), queue.total(functions)))) {
                Ok((key, Folded { first, value })) => {
                    out.push((Order::closing(end, first), Ok(Windowed { key, start, end, value })));
                    queue.keep_from(following.start)
                }
                Err(panic) => {
                    out.push((Order::closing(end, number), Err(panic)));
                    false
                }
            }
        });
        *next = (!closed.is_empty()).then_some(following);
        true
    }

    /// Counts each key once for each of its open panes, and once for its closed panes.
    fn open(state: &Self::State) -> usize {
        state.open.len() + state.closed.len()
    }
}
