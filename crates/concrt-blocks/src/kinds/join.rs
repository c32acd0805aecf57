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
use concrt_scheduler::internal::Place;

use super::buffer;
use super::gather::{self, FOR_A_TAKER, Puller, WHILE_ROOM};
use crate::engine::{
    Attempt, Edge, Name, Node, Queue, Reservation, Reserved, Setup, Signal, poker, signal,
};
use crate::sources::Watched;
use crate::{Join, Outlet, Source, Sources};

/// When a [`Join`] takes messages from its sources.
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
    Slot {
        join: &'a Arc<str>,
        place: &'a Place,
    },
}

impl Adapter<'_> {
    pub(crate) fn adapt<T: Send + 'static>(&self, index: usize, source: &Outlet<T>) -> Outlet<T> {
        match *self {
            Self::Same => source.clone(),
            Self::Subscription => source.subscribe(),
            Self::Slot { join, place } => {
                let name = Name::new(Some(format!("{join} input {index}").into()), &"buffer");
                let setup = Setup {
                    name,
                    place: place.clone(),
                    capacity: 1,
                    screen: None,
                    needs_reader: true,
                };
                let (inlet, slot) = buffer::build(setup);
                source.link_target(&inlet).expect("a new buffer is open");
                slot
            }
        }
    }
}

struct Joiner<Any, All> {
    inputs: Watched<Any, All>,
    /// What is behind the slots, if runs can be taken from there.
    behind: Option<Watched<Any, All>>,
    waker: Waker,
}

pub(crate) fn build<S: Sources>(
    setup: Setup<Infallible>,
    sources: S,
    join_type: JoinType,
) -> Join<S::All> {
    let place = setup.place.clone();
    let puller = |join: &Arc<dyn Node>| -> Result<Box<dyn Puller<S::All>>> {
        let sources = Watched::new(sources.set())?;
        let (inputs, behind) = match join_type {
            JoinType::NonGreedy => (sources.adapted(&Adapter::Subscription)?, None),
            JoinType::Greedy => {
                let slots = sources.adapted(&Adapter::Slot { join: join.name(), place: &place })?;
                let behind = sources.adapted(&Adapter::Same)?;
                (slots, Some(behind).filter(|behind| behind.nodes().all(|node| node.is_queue())))
            }
        };
        for (input, source) in inputs.nodes().zip(sources.nodes()) {
            let edge = Edge { pulled: true, ..Edge::new(input.clone(), join.clone()) };
            let id = edge.id;
            // The join is closed only if an earlier source has failed it.
            _ = edge.connect(|end| input.add_output(id, end));
            if !Arc::ptr_eq(input, source) {
                // A buffer of the join's own must let go of the source as soon as the join lets go of it.
                signal(&**input, Signal::LastOutletGone);
            }
        }
        Ok(Box::new(Joiner { inputs, behind, waker: poker(Arc::downgrade(join), || Signal::Poke) }))
    };
    let outlet = match join_type {
        JoinType::Greedy => gather::build::<_, WHILE_ROOM>(setup, puller),
        JoinType::NonGreedy => gather::build::<_, FOR_A_TAKER>(setup, puller),
    };
    Join { outlet }
}

impl<Any: 'static, All: Send + 'static> Puller<All> for Joiner<Any, All> {
    fn pull(&mut self) -> Attempt<Reservation<All>> {
        self.inputs.renew(repeat(&self.waker));
        self.inputs.reserve_all().map(|slots| {
            match self.behind.as_ref().map(Watched::reserve_all) {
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

    fn take_into(&mut self, count: usize, into: &mut Queue<T>) {
        let first = count.min(self.slots.available());
        self.slots.take_into(first, into);
        self.behind.take_into(count - first, into);
    }
}
