//! Takes one message from each source.
//!
//! A greedy join links each source to a *slot*, a buffer of one, and joins the slots. While it has
//! the claim on full slots nothing can get past them, so it can also take whole runs straight from
//! the sources without changing the order.

use std::iter::repeat;
use std::sync::Arc;
use std::task::Waker;

use concrt_scheduler::Result;

use super::set::Set;
use super::watched::Watched;
use super::{Selector, When};
use crate::block::{
    AnyOutlet, Attempt, Block, Condition, Edge, Reservation, Reserved, Setup, Terms,
};
use crate::chunk::Buffer;
use crate::hold::{buffer, subscribe};

/// When a [`Join`](crate::Join) takes messages from its sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "join_type")]
pub enum JoinType {
    /// As they come. It holds at most one unmatched message of each source, and drops it at the
    /// end.
    Greedy,
    /// All together or none, and only when the result has a taker.
    NonGreedy,
}

/// Puts something of a join's own in the place of each source.
pub(crate) enum Adapter<'a> {
    /// The source itself, without keeping a `Receiver` of it open.
    Same,
    Subscription,
    Slot(&'a Block),
}

impl Adapter<'_> {
    pub(super) fn adapt(&self, index: usize, source: &AnyOutlet) -> AnyOutlet {
        match *self {
            Self::Same => source.clone(),
            Self::Subscription => subscribe(source),
            Self::Slot(join) => {
                let setup = Setup::part_of(join, &format!("input {index}"), 1);
                buffer::behind(source, setup, Terms::default())
            }
        }
    }
}

struct Joiner {
    inputs: Watched,
    /// What is behind the slots, if runs can be taken from there.
    behind: Option<Watched>,
    waker: Waker,
}

pub(crate) fn build(setup: Setup, sources: Set, join_type: JoinType) -> AnyOutlet {
    let selector = |join: &Arc<Block>| -> Result<Box<dyn Selector>> {
        let sources = Watched::new(sources, Condition::Arrival)?;
        let (inputs, behind) = match join_type {
            JoinType::NonGreedy => (sources.adapted(&Adapter::Subscription)?, None),
            JoinType::Greedy => {
                let is_queue =
                    |block: &Arc<Block>| block.delivery().is_queued() && !block.delivery().copies();
                let behind = Some(sources.adapted(&Adapter::Same)?)
                    .filter(|behind| behind.blocks().all(is_queue));
                (sources.adapted(&Adapter::Slot(join))?, behind)
            }
        };
        for (input, source) in inputs.blocks().zip(sources.blocks()) {
            Edge::pull(input, join);
            if !Arc::ptr_eq(input, source) {
                // A buffer of the join's own must let go of the source as soon as the join lets go
                // of it.
                input.forget_outlets();
            }
        }
        let waker = Block::waker(join.weak(), 0);
        Ok(Box::new(Joiner { inputs, behind, waker }))
    };
    let when = if join_type == JoinType::Greedy { When::WhileRoom } else { When::OnDemand };
    super::build(setup, (when, u64::MAX), selector)
}

impl Selector for Joiner {
    fn select(&mut self) -> Attempt<Reservation> {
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
        self.inputs.blocks().count()
    }
}

/// The slots are released last, so that they are refilled from what is left behind them.
struct Chain {
    behind: Reservation,
    slots: Reservation,
}

impl Reserved for Chain {
    fn available(&self) -> usize {
        self.slots.available() + self.behind.available()
    }

    fn take(&mut self, count: usize, into: &mut Buffer) {
        let first = count.min(self.slots.available());
        self.slots.take(first, into);
        self.behind.take(count - first, into);
    }
}
