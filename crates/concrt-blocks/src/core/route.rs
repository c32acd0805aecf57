//! The source's side of a link. Whoever has the source's claim owns all of this.
//!
//! A link moves runs. Where a filter or a clone must look at each message, those that the link wants
//! are *staged*, up to the first that is unlikely to fit, and then admitted under one lock.

use std::sync::{Arc, Weak};
use std::task::Waker;

use concrt_scheduler::{Error, Result};

use super::{
    Condition, Delivery, Edge, Entered, Filter, InPort, Inlet, Node, Offer, Outlet, Passage, Phase,
    Queue, Refusal, Signal, Tag, TimeLimit, Watch, longest_run, signal, signal_waker, user_code,
};
use crate::budget::{Intake, Share};

/// What a link does when its target is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Overflow {
    /// The message waits in the source, or goes to a later link.
    #[default]
    Wait,
    /// The target takes it anyway. The back link of a cycle needs this.
    Grow,
    /// The message is dropped, and counted in the source's `dropped_output`.
    DropNewest,
}

/// What a link takes. By default that is everything, as there is room.
pub(crate) struct Terms<T> {
    pub(crate) filter: Option<Filter<T>>,
    pub(crate) overflow: Overflow,
    pub(crate) isolated: bool,
    /// As [`Edge::passage`].
    pub(crate) passage: Option<Passage>,
    /// The record for a registry to use, if it is not to be the link's own.
    pub(crate) entered: Option<Arc<Entered>>,
    /// A block for which the target only prepares messages, so that it too must be ready for one.
    pub(crate) behind: Option<Arc<dyn Node>>,
    /// That of the source, if it is charged and this is its only output.
    pub(crate) share: Option<Share>,
}

impl<T> Default for Terms<T> {
    fn default() -> Self {
        let overflow = Overflow::Wait;
        Self {
            filter: None,
            overflow,
            isolated: false,
            passage: None,
            entered: None,
            behind: None,
            share: None,
        }
    }
}

/// Links two blocks, unless the target has closed.
pub(crate) fn link<T>(source: &Outlet<T>, target: &Inlet<T>, terms: Terms<T>) -> Result<Arc<Edge>> {
    let Terms { filter, overflow, isolated, passage, entered, behind, share } = terms;
    // A block that only stores messages is done with them when it has them.
    let intake = share.filter(|_| target.port.delivery() == Delivery::Results).map(Intake::new);
    let mut edge = Edge::new(source.port.node(), target.port.node());
    (edge.isolated, edge.passage) = (isolated, passage);
    edge.entered = entered.or_else(|| target.port.has_members().then(Arc::default));
    let (id, weak_source, screen) = (edge.id, Arc::downgrade(&edge.source), target.port.screen());
    let route = Box::new(Route {
        id,
        waker: signal_waker(weak_source.clone(), move || Signal::Room(id)),
        source: weak_source,
        target: target.port.clone(),
        is_filtered: filter.is_some() || screen.is_some_and(|screen| screen.filter.is_some()),
        is_screened: screen.is_some(),
        filter,
        offer: Offer::along(&edge, overflow, intake),
        takes_ticks: source.port.delivery() == Delivery::Ticks && overflow == Overflow::Wait,
        backlog: None,
        readiness: Vec::new(),
        behind,
        state: RouteState::Open,
        staged: Queue::default(),
        room: None,
        panic: None,
        cursor: 0,
    });
    edge.connect(|end| source.port.add_route(end, route))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RouteState {
    Open,
    /// The source will be signalled: there is room again, or the link has ended.
    Blocked,
    /// It has been told of room, and has made no offer since.
    Granted,
}

/// What a link makes of a message.
pub(super) enum Interest {
    Wants(Tag),
    Declines,
    /// The target's screen panicked, so the link is as good as ended.
    Fails,
}

/// How many messages a link has passed on, and how many it has dropped.
#[derive(Default)]
pub(super) struct Moved {
    pub(super) taken: usize,
    pub(super) dropped: usize,
    /// The first in a destructor.
    panic: Option<Error>,
}

impl Moved {
    /// Each is dropped apart, since a second panic during the first would abort.
    fn discard<T>(&mut self, message: T) {
        if let Err(panic) = user_code(|| super::discard(message)) {
            self.panic.get_or_insert(panic);
        }
    }

    pub(super) fn outcome(&mut self) -> Result<()> {
        self.panic.take().map_or(Ok(()), Err)
    }
}

pub(crate) struct Route<T> {
    pub(super) id: u64,
    source: Weak<dyn Node>,
    target: Arc<dyn InPort<T>>,
    filter: Option<Filter<T>>,
    /// It has a filter, or its target has.
    is_filtered: bool,
    is_screened: bool,
    offer: Offer,
    takes_ticks: bool,
    /// While a tick waits: for the target to get through what it had when that tick came.
    backlog: Option<Watch>,
    /// Made on first use. They watch the target, and the blocks that would do its work.
    readiness: Vec<Watch>,
    behind: Option<Arc<dyn Node>>,
    waker: Waker,
    state: RouteState,
    /// With the weights that they have in the source.
    staged: Queue<T>,
    /// What is thought to be left of the target's room, while messages are staged.
    room: Option<usize>,
    /// That of the target's screen, which fails the target after the staged messages.
    panic: Option<Error>,
    /// The number of the next message to copy, for a source that copies.
    pub(super) cursor: u64,
}

impl<T> Route<T> {
    pub(super) fn is_filtered(&self) -> bool {
        self.is_filtered
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.state == RouteState::Blocked
    }

    pub(super) fn target_address(&self) -> usize {
        Arc::as_ptr(&self.target).addr()
    }

    pub(super) fn note_grant(&mut self) {
        self.state = RouteState::Granted;
    }

    pub(super) fn return_grant(&mut self) {
        self.state = RouteState::Open;
        self.offer.withdraw(&*self.target);
    }

    /// Whether it had to wait for room, or would have to before it had passed on `count` messages.
    pub(super) fn falls_behind(&self, count: usize) -> bool {
        let waits = self.offer.overflow() == Overflow::Wait && !self.is_filtered;
        self.state != RouteState::Open
            || (waits && count > 1 && self.target.room_for(&self.offer) < count)
    }

    /// Runs the filters, the weight and the key.
    #[inline(always)]
    pub(super) fn consider(&mut self, message: &T) -> Interest {
        if self.filter.as_ref().is_some_and(|filter| !filter(message)) {
            return Interest::Declines;
        }
        let Some(screen) = self.is_screened.then(|| self.target.screen()).flatten() else {
            return Interest::Wants(Tag::UNIT);
        };
        match user_code(|| screen.apply(message)) {
            Ok(tag) => tag.map_or(Interest::Declines, Interest::Wants),
            Err(panic) => {
                self.panic = Some(self.target.blame(panic));
                Interest::Fails
            }
        }
    }

    /// Stages a message that the link wants, and tells whether it is likely to fit.
    #[inline(always)]
    pub(super) fn stage(&mut self, (message, own_weight): (T, usize), tag: Tag) -> bool {
        if let Some(screen) = self.is_screened.then(|| self.target.screen()).flatten() {
            self.offer.tags.push(screen, tag);
        }
        self.staged.push(message, own_weight);
        let room = self.room.unwrap_or_else(|| self.target.room_for(&self.offer));
        self.room = Some(room.saturating_sub(tag.weight));
        tag.weight <= room || self.offer.overflow() == Overflow::DropNewest
    }

    /// Takes back the latest message that was staged and not admitted.
    pub(super) fn unstage(&mut self) -> Option<(T, usize)> {
        self.staged.pop_back().inspect(|_| self.offer.tags.pop())
    }

    pub(super) fn has_staged(&self) -> bool {
        !self.staged.is_empty()
    }

    /// Admits the staged messages. Those that have to wait stay staged, to be taken back.
    pub(super) fn send_staged(&mut self, force: bool, moved: &mut Moved) {
        self.room = None;
        if self.has_staged() {
            let (mut staged, force) =
                (std::mem::take(&mut self.staged), force || self.panic.is_some());
            self.send(&mut staged, moved, |target, run, offer| {
                target.admit_screened(run, run.len(), offer, force)
            });
            staged.trim();
            self.staged = staged;
        }
        if let Some(panic) = self.panic.take() {
            self.state = RouteState::Blocked;
            signal(&*self.target, Signal::Fail(Phase::Draining, panic));
        }
    }

    /// Offers a run to a link without a filter.
    pub(super) fn send_run(
        &mut self,
        run: &mut Queue<T>,
        limit: &mut TimeLimit,
        moved: &mut Moved,
    ) {
        self.send(run, moved, |target, run, offer| target.admit_run(run, offer, limit));
    }

    #[inline]
    fn send(
        &mut self,
        run: &mut Queue<T>,
        moved: &mut Moved,
        mut admit: impl FnMut(&dyn InPort<T>, &mut Queue<T>, &mut Offer) -> Result<(), Refusal>,
    ) {
        self.arm();
        if self.takes_ticks && !self.may_take_tick() {
            return self.state = RouteState::Blocked;
        }
        loop {
            let offered = run.len();
            let outcome = admit(&*self.target, run, &mut self.offer);
            moved.taken += offered - run.len();
            match outcome {
                Err(Refusal::Full(_)) if self.offer.overflow() == Overflow::DropNewest => {
                    // Where messages have weights or mailboxes of their own, a later one may fit.
                    let may_differ = self.is_screened || self.target.has_members();
                    let count = if may_differ { 1 } else { run.len() };
                    self.offer.tags.skip(count);
                    moved.dropped += count;
                    run.drain(count).for_each(|message| moved.discard(message));
                }
                Err(_) => return self.state = RouteState::Blocked,
                Ok(()) => return self.backlog = None,
            }
        }
    }

    /// Whether the target could start on a tick, or only stores it. So ticks do not pile up. A target
    /// that is never free gets the tick once it is through with what it had, or it would never get one.
    #[cold]
    fn may_take_tick(&mut self) -> bool {
        let target = self.target.inspect(0);
        if target.actors == 0 && (self.leads_to_a_store() || self.is_target_ready()) {
            return true;
        }
        let backlog = self.backlog.get_or_insert_with(|| match self.readiness.last() {
            Some(worker) => Watch::new(worker.node.clone(), worker.node.barrier()),
            None => Watch::new(self.target.node(), Condition::Handled(target.results())),
        });
        backlog.poll(&self.waker).is_ready()
    }

    /// Whether offering it a message runs a user's code.
    pub(super) fn runs_user_code(&self) -> bool {
        self.is_filtered || self.is_screened
    }

    fn arm(&mut self) {
        self.state = RouteState::Open;
        if !self.offer.permit.is_armed() {
            self.offer.permit.arm(&self.waker, Some(self.source.clone()));
        }
    }

    /// Whether the link would take a message now. If not, the source is signalled when it would.
    pub(super) fn has_room(&mut self) -> bool {
        if self.offer.overflow() == Overflow::Wait {
            // A grant is kept for the offer that follows, and given back if none does.
            let state = self.state;
            self.arm();
            self.state =
                if self.target.probe(&mut self.offer.permit) { state } else { RouteState::Blocked };
        }
        !self.is_blocked()
    }

    /// Whether its target only stores messages.
    pub(super) fn leads_to_a_store(&self) -> bool {
        self.target.delivery() != Delivery::Results && self.target.parts().is_empty()
    }

    /// As [`Route::has_room`], for a target that is to start on the message at once.
    ///
    /// A link whose target is busy is not blocked, since results that cannot wait still go there.
    pub(super) fn is_target_ready(&mut self) -> bool {
        if self.is_blocked() || self.offer.overflow() != Overflow::Wait {
            return !self.is_blocked();
        } else if self.readiness.is_empty() {
            let mut block = Some(self.target.node());
            while let Some(next) = block {
                block = next.parts().into_iter().next().or_else(|| self.behind.take());
                self.readiness.push(Watch::new(next, Condition::Ready));
            }
        }
        self.readiness.iter_mut().all(|watch| watch.poll(&self.waker).is_ready())
    }

    /// Offers copies of `messages`, the first of which is the one at its cursor, and moves that on.
    pub(super) fn send_copies<'a>(
        &mut self,
        messages: impl Iterator<Item = &'a T>,
        limit: &mut TimeLimit,
        moved: &mut Moved,
    ) -> Result<()>
    where
        T: Clone + 'a,
    {
        let (mut messages, mut numbers) = (messages.peekable(), Vec::new());
        // Each link gets somewhere in each turn, however slow those before it were.
        let mut is_first = true;
        while !self.is_blocked()
            && messages.peek().is_some()
            && (std::mem::take(&mut is_first) || limit.allows_another())
        {
            let copy = || {
                for message in messages.by_ref().take(longest_run::<T>()) {
                    let fits = match self.consider(message) {
                        Interest::Wants(tag) => {
                            numbers.extend(self.is_filtered.then_some(self.cursor));
                            self.stage((message.clone(), 1), tag)
                        }
                        Interest::Declines => true,
                        Interest::Fails => return,
                    };
                    self.cursor += 1;
                    if !fits || limit.is_over() {
                        return;
                    }
                }
            };
            let copied = user_code(copy);
            self.send_staged(copied.is_err(), moved);
            while let Some(copy) = self.unstage() {
                moved.discard(copy);
                self.cursor = numbers.pop().unwrap_or(self.cursor - 1);
            }
            numbers.clear();
            copied.and(moved.outcome())?;
        }
        Ok(())
    }
}

impl<T> Drop for Route<T> {
    fn drop(&mut self) {
        self.offer.withdraw(&*self.target);
    }
}
