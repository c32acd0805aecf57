//! Takes one message from the source that had one first.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Waker;

use super::{BoxSet, ONCE, Selector, Watched};
use crate::core::{Attempt, Condition, Outlet, Reservation, Setup, Signal, signal_waker};

const NONE: usize = usize::MAX;

struct Chooser<Any, All> {
    sources: Watched<Any, All>,
    /// One for each source.
    wakers: Vec<Waker>,
    /// The source that woke it first. The block's turn may come after several have.
    first: Arc<AtomicUsize>,
}

pub(crate) fn build<Any: Send + 'static, All: 'static>(
    setup: Setup<Infallible>,
    sources: BoxSet<Any, All>,
) -> Outlet<Any> {
    super::build::<_, ONCE>(setup, |block| {
        let mut sources = Watched::new(sources, Condition::Message)?;
        let first = Arc::new(AtomicUsize::new(NONE));
        let waker = |index| {
            let first = first.clone();
            signal_waker(Arc::downgrade(block), move || {
                _ = first.compare_exchange(NONE, index, Relaxed, Relaxed);
                Signal::Wake(0)
            })
        };
        let wakers: Vec<Waker> = (0..sources.nodes().count()).map(waker).collect();
        sources.renew(&wakers);
        if let Some(ready) = sources.peek_each().position(|look| matches!(look, Attempt::Got(()))) {
            first.store(ready, Relaxed);
        }
        Ok(Box::new(Chooser { sources, wakers, first }))
    })
}

impl<Any: Send + 'static, All: 'static> Selector<Any> for Chooser<Any, All> {
    fn select(&mut self) -> Attempt<Reservation<Any>> {
        loop {
            let first = self.first.swap(NONE, Relaxed);
            self.sources.renew(&self.wakers);
            if first != NONE
                && let got @ Attempt::Got(_) = self.sources.reserve_one(first)
            {
                return got;
            }
            // If a source has woken it meanwhile, the lowest may not have been the first.
            let lowest = self.sources.reserve_any();
            if !matches!(lowest, Attempt::Got(_)) || self.first.load(Relaxed) == NONE {
                return lowest;
            }
        }
    }

    fn is_canceled(&self) -> bool {
        self.sources.is_canceled()
    }

    fn width(&self) -> usize {
        1
    }
}
