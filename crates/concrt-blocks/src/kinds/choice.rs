//! Takes one message from the source that had one first.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Waker;

use super::gather::{self, ONCE, Puller};
use crate::engine::{Attempt, Reservation, Setup, Signal, poker};
use crate::sources::Watched;
use crate::{Choice, Sources};

const NONE: usize = usize::MAX;

struct Chooser<Any, All> {
    sources: Watched<Any, All>,
    /// One for each source.
    wakers: Vec<Waker>,
    /// The source that stirred first. The block's turn may come after several have.
    first: Arc<AtomicUsize>,
}

pub(crate) fn build<S: Sources>(setup: Setup<Infallible>, sources: S) -> Choice<S::Any> {
    let outlet = gather::build::<_, ONCE>(setup, |block| {
        let mut sources = Watched::new(sources.set())?;
        let first = Arc::new(AtomicUsize::new(NONE));
        let waker = |index| {
            let first = first.clone();
            poker(Arc::downgrade(block), move || {
                _ = first.compare_exchange(NONE, index, Relaxed, Relaxed);
                Signal::Poke
            })
        };
        let wakers: Vec<Waker> = (0..sources.nodes().count()).map(waker).collect();
        sources.renew(&wakers);
        if let Some(ready) = sources.peek_each().position(|look| matches!(look, Attempt::Got(()))) {
            first.store(ready, Relaxed);
        }
        Ok(Box::new(Chooser { sources, wakers, first }))
    });
    Choice { outlet }
}

impl<Any: Send + 'static, All: 'static> Puller<Any> for Chooser<Any, All> {
    fn pull(&mut self) -> Attempt<Reservation<Any>> {
        loop {
            let first = self.first.swap(NONE, Relaxed);
            self.sources.renew(&self.wakers);
            if first != NONE
                && let got @ Attempt::Got(_) = self.sources.reserve_one(first)
            {
                return got;
            }
            // If a source has stirred meanwhile, the lowest may not have been the first.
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
