//! Takes one message from each source.
//!
//! A greedy join links each source to a *slot*, a buffer of one, and joins the slots. While it has
//! the claim on full slots nothing can get past them, so it can also take whole runs straight from
//! the sources without changing the order.

use std::convert::Infallible;
use std::iter::repeat;
use std::sync::Arc;
use std::task::Waker;

use concrt_scheduler::Result;

use super::{BoxSet, ON_DEMAND, Selector, WHILE_ROOM, Watched};
use crate::core::{
    Attempt, Condition, Edge, Node, Outlet, Reservation, Reserved, Setup, Signal, signal,
    signal_waker,
};
use crate::kinds::{buffer, subscribe};

/// When a [`Join`](crate::Join) takes messages from its sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "join_type")]
pub enum JoinType {
    /// As they come. It holds at most one unmatched message of each source, and drops it at the end.
    Greedy,
    /// All together or none, and only when the result has a taker.
    NonGreedy,
}

/// Puts something of a join's own in the place of each source.
pub(crate) enum Adapter<'a> {
    /// The source itself, without keeping a `Receiver` of it open.
    Same,
    Subscription,
    Slot(&'a dyn Node),
}

impl Adapter<'_> {
    pub(super) fn adapt<T: Send + 'static>(&self, index: usize, source: &Outlet<T>) -> Outlet<T> {
        match *self {
            Self::Same => source.clone(),
            Self::Subscription => subscribe(source),
            Self::Slot(join) => buffer::behind(
                source,
                join.name(),
                &format!("input {index}"),
                join.place(),
                1,
                Default::default(),
            ),
        }
    }
}

struct Joiner<Any, All> {
    inputs: Watched<Any, All>,
    /// What is behind the slots, if runs can be taken from there.
    behind: Option<Watched<Any, All>>,
    waker: Waker,
}

pub(crate) fn build<Any: 'static, All: Send + 'static>(
    setup: Setup<Infallible>,
    sources: BoxSet<Any, All>,
    join_type: JoinType,
) -> Outlet<All> {
    let selector = |join: &Arc<dyn Node>| -> Result<Box<dyn Selector<All>>> {
        let sources = Watched::new(sources, Condition::Arrival)?;
        let (inputs, behind) = match join_type {
            JoinType::NonGreedy => (sources.adapted(&Adapter::Subscription)?, None),
            JoinType::Greedy => {
                let is_queue =
                    |node: &Arc<dyn Node>| node.delivery().is_queued() && !node.delivery().copies();
                let behind = Some(sources.adapted(&Adapter::Same)?)
                    .filter(|behind| behind.nodes().all(is_queue));
                (sources.adapted(&Adapter::Slot(&**join))?, behind)
            }
        };
        for (input, source) in inputs.nodes().zip(sources.nodes()) {
            Edge::pull(input, join);
            if !Arc::ptr_eq(input, source) {
                // A buffer of the join's own must let go of the source as soon as the join lets go of it.
                signal(&**input, Signal::LastOutletGone);
            }
        }
        let waker = signal_waker(Arc::downgrade(join), || Signal::Wake(0));
        Ok(Box::new(Joiner { inputs, behind, waker }))
    };
    match join_type {
        JoinType::Greedy => super::build::<_, WHILE_ROOM>(setup, selector),
        JoinType::NonGreedy => super::build::<_, ON_DEMAND>(setup, selector),
    }
}

impl<Any: 'static, All: Send + 'static> Selector<All> for Joiner<Any, All> {
    fn select(&mut self) -> Attempt<Reservation<All>> {
        self.inputs.renew(repeat(&self.waker));
        self.inputs.reserve_all().map(|slots| {
            match self.behind.as_mut().map(Watched::reserve_all) {
                Some(Attempt::Got(behind)) => Box::new(Chain { behind, slots }),
                _ => slots,
            }
        })
    }

    fn is_canceled(&self) -> bool {
        self.inputs.is_canceled()
    }

    fn width(&self) -> usize {
        self.inputs.nodes().count()
    }
}

/// The slots are released last, so that they are refilled from what is left behind them.
struct Chain<T> {
    behind: Reservation<T>,
    slots: Reservation<T>,
}

impl<T> Reserved<T> for Chain<T> {
    fn available(&self) -> usize {
        self.slots.available() + self.behind.available()
    }

    fn take(&mut self) -> T {
        if self.slots.available() > 0 { self.slots.take() } else { self.behind.take() }
    }

    fn take_into(&mut self, count: usize, into: &mut Vec<T>) {
        let first = count.min(self.slots.available());
        self.slots.take_into(first, into);
        self.behind.take_into(count - first, into);
    }
}
