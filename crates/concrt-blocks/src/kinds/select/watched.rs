//! The protocol for several sources: watch first, then try.
//!
//! Claims are only ever tried, never waited for while another is held, so there is no deadlock.
//! They are tried in address order, so of two rivals one gets them all.

use std::sync::Arc;
use std::task::Waker;

use concrt_scheduler::internal::{error, world};
use concrt_scheduler::{ErrorKind, Result};

use super::BoxSet;
use super::join::Adapter;
use crate::core::{Attempt, Claimant, Condition, Node, Phase, Reservation, Watch};

pub(crate) struct Watched<Any, All> {
    watches: Vec<Watch>,
    set: BoxSet<Any, All>,
    by_address: Vec<usize>,
    missing: usize,
}

impl<Any, All> Watched<Any, All> {
    /// It watches each source for `condition`.
    pub(crate) fn new(set: BoxSet<Any, All>, condition: Condition) -> Result<Self> {
        let nodes = set.nodes();
        let address = |&index: &usize| world::rank(Arc::as_ptr(&nodes[index]).addr());
        let mut by_address: Vec<usize> = (0..nodes.len()).collect();
        by_address.sort_by_key(address);
        if nodes.is_empty() {
            return Err(error(ErrorKind::InvalidState, None, "there is no source to receive from"));
        }
        if let Some(pair) =
            by_address.windows(2).find(|pair| address(&pair[0]) == address(&pair[1]))
        {
            let cause = format!("{:?} is named twice among the sources", nodes[pair[0]].name());
            return Err(error(ErrorKind::InvalidState, None, cause));
        }
        let watches = nodes.into_iter().map(|node| Watch::new(node, condition)).collect();
        Ok(Self { watches, set, by_address, missing: 0 })
    }

    pub(super) fn adapted(&self, adapter: &Adapter<'_>) -> Result<Self> {
        Self::new(self.set.adapted(adapter), Condition::Arrival)
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Arc<dyn Node>> {
        self.watches.iter().map(|watch| &watch.node)
    }

    /// Has each source wake its waker when the condition may hold.
    pub(crate) fn renew<'a>(&mut self, wakers: impl IntoIterator<Item = &'a Waker>) {
        self.watches.iter_mut().zip(wakers).for_each(|(watch, waker)| watch.renew(waker));
    }

    pub(super) fn peek_each(&self) -> impl Iterator<Item = Attempt<()>> {
        (0..self.watches.len()).map(|index| self.set.peek(index))
    }

    /// Whether a source has been canceled. The kind of its error does not tell: a stopped agent
    /// ends its messages with `Canceled`, and those are still delivered.
    pub(super) fn is_canceled(&self) -> bool {
        self.nodes().any(|node| node.inspect(0).phase == Phase::Canceled)
    }

    pub(super) fn reserve_one(&self, index: usize) -> Attempt<Reservation<Any>> {
        self.set.reserve_one(index)
    }

    /// Reserves the lowest source that has a message.
    pub(crate) fn reserve_any(&mut self) -> Attempt<Reservation<Any>> {
        let mut best = None;
        for index in 0..self.watches.len() {
            match (self.set.reserve_one(index), &best) {
                (Attempt::Ended(end), _) if end.kind() != ErrorKind::Closed => {
                    return Attempt::Ended(end);
                }
                (got @ Attempt::Got(_), _) => return got,
                (next, None | Some(Attempt::Ended(_)))
                | (next @ Attempt::Busy(Claimant::Receiver), _) => best = Some(next),
                _ => {}
            }
        }
        best.expect("there is a source")
    }

    /// Reserves every source, or none.
    pub(crate) fn reserve_all(&mut self) -> Attempt<Reservation<All>> {
        // A look at each first. It finds an ended source behind an empty one, and spares rivals a
        // claim that could come to nothing.
        let (mut worst, mut missing) = (Attempt::Got(()), 0);
        for (index, look) in self.peek_each().enumerate() {
            match (look, &worst) {
                (Attempt::Ended(end), _) if end.kind() != ErrorKind::Closed => {
                    return Attempt::Ended(end);
                }
                (Attempt::Got(()), _)
                | (_, Attempt::Ended(_))
                | (Attempt::Busy(_) | Attempt::Empty, Attempt::Empty) => {}
                (worse, _) => (worst, missing) = (worse, index),
            }
        }
        let mut order = self.by_address.iter().copied().inspect(|&index| missing = index);
        let attempt = worst.and_then(|()| self.set.reserve(&mut order));
        self.missing = missing;
        attempt
    }

    /// The source that was in the way of the latest [`Watched::reserve_all`].
    pub(crate) fn missing(&self) -> &Arc<dyn Node> {
        &self.watches[self.missing].node
    }
}
