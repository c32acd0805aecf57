//! The source's side of its links. Whoever has the source's claim owns all of this.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use concrt_scheduler::internal::busy_clock;

use super::{Edge, Entry, InPort, Node, Pass, Queue, Refusal, Signal, Tag, poker};
use crate::Overflow;

pub(crate) type Filter<T> = Box<dyn Fn(&T) -> bool + Send + Sync>;

/// When, on the busy clock, a turn stops offering messages, since filters and clones may be slow.
pub(crate) struct TimeLimit {
    ends: Duration,
    /// A message was not offered because of it.
    pub(super) has_cut: bool,
}

impl TimeLimit {
    /// For a caller that needs every message to have been offered.
    pub(super) const NONE: Self = Self { ends: Duration::MAX, has_cut: false };

    pub(super) fn of_a_turn() -> Self {
        Self { ends: busy_clock() + Duration::from_millis(2), has_cut: false }
    }

    /// Ask it only with a message at hand. If the answer is no, the next turn offers that.
    pub(crate) fn allows_another(&mut self) -> bool {
        self.has_cut |= busy_clock() >= self.ends;
        !self.has_cut
    }
}

/// What became of an offer.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(crate) enum Offer {
    Taken,
    /// The target was full, and the link has dropped the message.
    Dropped,
    Declined,
    /// The source will be signalled: there is room again, or the link has ended.
    Blocked,
}

pub(crate) struct Route<T> {
    pub(super) id: u64,
    source: Weak<dyn Node>,
    target: Arc<dyn InPort<T>>,
    filter: Option<Filter<T>>,
    overflow: Overflow,
    pass: Pass,
    waker: Waker,
    /// It has been told of room, and has made no offer since.
    granted: bool,
    /// The number of the next message to copy, for a source that copies.
    pub(crate) cursor: u64,
}

impl<T> Route<T> {
    pub(crate) fn new(
        edge: &Edge,
        target: Arc<dyn InPort<T>>,
        filter: Option<Filter<T>>,
        overflow: Overflow,
    ) -> Box<Self> {
        let (id, source) = (edge.id, Arc::downgrade(&edge.source));
        let waker = poker(source.clone(), move || Signal::Room(id));
        Box::new(Self {
            id,
            source,
            target,
            filter,
            overflow,
            pass: Pass::default(),
            waker,
            granted: false,
            cursor: 0,
        })
    }

    pub(crate) fn is_filtered(&self) -> bool {
        self.filter.is_some() || self.target.is_filtered()
    }

    /// Whether it takes whole runs.
    pub(crate) fn is_plain(&self) -> bool {
        self.filter.is_none() && !self.target.is_screened()
    }

    fn arm(&mut self) {
        self.granted = false;
        if !self.pass.is_armed() {
            self.pass.arm(&self.waker, Some(self.source.clone()));
        }
    }

    /// Runs the filters. An error is the outcome of the offer.
    fn screen(&self, message: &T) -> Result<Tag, Offer> {
        if self.filter.as_ref().is_some_and(|filter| !filter(message)) {
            return Err(Offer::Declined);
        }
        self.target.screen(message).map_err(|_| Offer::Blocked)?.ok_or(Offer::Declined)
    }

    /// Offers a screened message, and hands it back if the link is blocked.
    fn offer(&mut self, message: T, tag: Tag) -> Result<Offer, T> {
        self.arm();
        let entry = match self.overflow {
            Overflow::Wait => Entry::Wait(&mut self.pass),
            Overflow::Grow => Entry::Force,
            Overflow::DropNewest => Entry::Try,
        };
        match self.target.admit(message, tag, Some(self.id), entry) {
            Ok(_) => Ok(Offer::Taken),
            Err((_, Refusal::Full)) if self.overflow == Overflow::DropNewest => Ok(Offer::Dropped),
            Err((message, _)) => Err(message),
        }
    }

    /// Offers the first message of `run`, which must have one.
    pub(super) fn offer_first(&mut self, run: &mut Queue<T>) -> Offer {
        let tag = match self.screen(run.get(0).expect("the run is not empty")) {
            Ok(tag) => tag,
            Err(offer) => return offer,
        };
        let (message, own_tag) = run.pop().expect("the run is not empty");
        self.offer(message, tag).unwrap_or_else(|message| {
            run.push_front(message, own_tag);
            Offer::Blocked
        })
    }

    /// Offers a run to a link without a filter, adds what was taken to `taken`, and says what
    /// became of the last message that there was time for.
    pub(crate) fn offer_run(
        &mut self,
        run: &mut Queue<T>,
        taken: &mut usize,
        limit: &mut TimeLimit,
    ) -> Offer {
        if !self.is_plain() {
            while !run.is_empty() && limit.allows_another() {
                match self.offer_first(run) {
                    Offer::Blocked => return Offer::Blocked,
                    offer => *taken += usize::from(offer == Offer::Taken),
                }
            }
            return Offer::Taken;
        }
        self.arm();
        let offered = run.len();
        let outcome = self.target.admit_run(run, self.id, self.overflow, &mut self.pass);
        *taken += offered - run.len();
        match outcome {
            Ok(()) => Offer::Taken,
            Err(Refusal::Full) if self.overflow == Overflow::DropNewest => {
                while run.pop().is_some() {}
                Offer::Dropped
            }
            Err(_) => Offer::Blocked,
        }
    }

    /// How many messages the link would take now. If none, the source is signalled when it would.
    pub(crate) fn room(&mut self) -> usize {
        let granted = self.granted;
        self.arm();
        let room = if self.overflow == Overflow::Wait {
            self.target.probe(&mut self.pass)
        } else {
            usize::MAX
        };
        // The grant is kept for the offer that follows, and given back if none does.
        self.granted = granted && room > 0;
        room
    }

    /// Offers a copy of `message`, which is made only if the link wants it.
    pub(crate) fn offer_copy(&mut self, message: &T) -> Offer
    where
        T: Clone,
    {
        match self.screen(message) {
            Ok(tag) => self.offer(message.clone(), tag).unwrap_or(Offer::Blocked),
            Err(offer) => offer,
        }
    }

    fn withdraw(&mut self) {
        if self.pass.is_in_use() {
            self.target.withdraw(&mut self.pass);
        }
    }
}

impl<T> Drop for Route<T> {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// Something that happened to a link, noted under the source's lock for the next claim.
pub(crate) enum Change<T> {
    Add(Box<Route<T>>),
    Remove(u64),
    Room(u64),
}

pub(crate) struct Routes<T> {
    /// In link order.
    pub(super) all: BTreeMap<u64, Box<Route<T>>>,
    /// Those that are not known to be blocked, so that an offer need not pass thousands that are.
    open: BTreeSet<u64>,
    /// Those that may hold a grant.
    granted: Vec<u64>,
    pub(super) filtered: usize,
    pub(super) changes: Vec<Change<T>>,
    /// Stands in for the outbox during a claim, so that neither is ever allocated again.
    pub(super) spare: Queue<T>,
}

impl<T> Default for Routes<T> {
    fn default() -> Self {
        let (all, open, granted, changes) = Default::default();
        Self { all, open, granted, filtered: 0, changes, spare: Queue::default() }
    }
}

impl<T> Routes<T> {
    pub(super) fn apply_changes(&mut self) {
        let mut removed = Vec::new();
        for change in self.changes.drain(..) {
            match change {
                Change::Add(route) => {
                    self.filtered += usize::from(route.is_filtered());
                    self.open.insert(route.id);
                    self.all.insert(route.id, route);
                }
                Change::Remove(id) => {
                    self.open.remove(&id);
                    removed.extend(
                        self.all
                            .remove(&id)
                            .inspect(|route| self.filtered -= usize::from(route.is_filtered())),
                    );
                }
                Change::Room(id) => {
                    if let Some(route) = self.all.get_mut(&id) {
                        route.granted = true;
                        self.open.insert(id);
                        self.granted.push(id);
                    }
                }
            }
        }
    }

    /// Calls `visit` on the open routes in link order, until it finds one that is not blocked.
    pub(super) fn first_open(&mut self, mut visit: impl FnMut(&mut Route<T>) -> bool) -> bool {
        while let Some(route) = self.open.first().and_then(|id| self.all.get_mut(id)) {
            if visit(route) {
                return true;
            }
            self.open.pop_first();
        }
        false
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Route<T>> {
        self.all.values_mut().map(|route| &mut **route)
    }

    /// Gives back the room that was granted for messages that went elsewhere.
    pub(super) fn return_grants(&mut self) {
        for id in self.granted.drain(..) {
            if let Some(route) = self.all.get_mut(&id).filter(|route| route.granted) {
                route.granted = false;
                route.withdraw();
            }
        }
    }
}
