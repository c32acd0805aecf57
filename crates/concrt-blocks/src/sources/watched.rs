//! The protocol for several sources: watch first, then try.
//!
//! Claims are only ever tried, never waited for while another is held, so there is no deadlock.
//! They are tried in address order, so of two rivals one gets them all.

use std::sync::Arc;
use std::task::Waker;

use concrt_scheduler::internal::error;
use concrt_scheduler::{ErrorKind, Result};

use super::set::{Hidden, Set};
use crate::engine::{Attempt, Condition, Node, Phase, Reservation, Watch};
use crate::kinds::join::Adapter;

pub(crate) struct Watched<Any, All> {
    watches: Vec<Watch>,
    set: Box<dyn Set<Any, All>>,
    by_address: Vec<usize>,
}

impl<Any, All> Watched<Any, All> {
    pub(crate) fn new(Hidden(set): Hidden<Any, All>) -> Result<Self> {
        let nodes = set.nodes();
        let address = |&index: &usize| Arc::as_ptr(&nodes[index]).addr();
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
        let watches = nodes.into_iter().map(|node| Watch::new(node, Condition::Arrival)).collect();
        Ok(Self { watches, set, by_address })
    }

    pub(crate) fn adapted(&self, adapter: &Adapter<'_>) -> Result<Self> {
        Self::new(self.set.adapted(adapter))
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Arc<dyn Node>> {
        self.watches.iter().map(|watch| &watch.node)
    }

    /// Has each source wake its waker when it may have something new.
    pub(crate) fn renew<'a>(&mut self, wakers: impl IntoIterator<Item = &'a Waker>) {
        self.watches.iter_mut().zip(wakers).for_each(|(watch, waker)| watch.renew(waker));
    }

    pub(crate) fn peek_each(&self) -> impl Iterator<Item = Attempt<()>> {
        (0..self.watches.len()).map(|index| self.set.peek(index))
    }

    /// Whether a source has been canceled. The kind of its error does not tell: a stopped agent
    /// ends its messages with `Canceled`, and those are still delivered.
    pub(crate) fn is_canceled(&self) -> bool {
        self.nodes().any(|node| node.inspect(0).phase == Phase::Canceled)
    }

    pub(crate) fn reserve_one(&self, index: usize) -> Attempt<Reservation<Any>> {
        self.set.reserve_one(index)
    }

    /// Reserves the lowest source that has a message.
    pub(crate) fn reserve_any(&self) -> Attempt<Reservation<Any>> {
        let mut closed = None;
        let mut all_closed = true;
        for index in 0..self.watches.len() {
            match self.set.reserve_one(index) {
                Attempt::Ended(end) if end.kind() == ErrorKind::Closed => closed = Some(end),
                Attempt::Empty | Attempt::Busy => all_closed = false,
                outcome => return outcome,
            }
        }
        closed.filter(|_| all_closed).map_or(Attempt::Empty, Attempt::Ended)
    }

    /// Reserves every source, or none.
    pub(crate) fn reserve_all(&self) -> Attempt<Reservation<All>> {
        // A look at each first. It finds an ended source behind an empty one, and spares rivals a
        // claim that could come to nothing.
        let mut outlook = Attempt::Got(());
        for look in self.peek_each() {
            match (look, &outlook) {
                (Attempt::Ended(end), _) if end.kind() != ErrorKind::Closed => {
                    return Attempt::Ended(end);
                }
                (Attempt::Got(()), _)
                | (_, Attempt::Ended(_))
                | (Attempt::Busy, Attempt::Empty) => {}
                (worse, _) => outlook = worse,
            }
        }
        outlook.and_then(|()| self.set.reserve(&self.by_address))
    }
}
