//! The messages that are ready to leave a block, and who may move them.
//!
//! Links have the first offer. A receiver gets what they have set aside or passed over. Whoever
//! needs to look at messages without the lock, as filters and joins do, takes the *claim*, and with
//! it the older messages. There is one claim, and it is only ever tried, never waited for.

pub(super) mod readers;
pub(super) mod reserve;
pub(super) mod take;

use std::cell::Cell;
use std::num::NonZeroUsize;

use concrt_scheduler::internal::sync::local;

use super::garbage::Garbage;
use super::links::offer::Offering;
use super::links::route::Route;
use super::links::table::{Change, Routes};
use crate::chunk::{Chunk, Weight};

/// What the claim was taken for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Claimant {
    /// Filters or clones, which may take any time.
    #[default]
    UserCode,
    /// A receiver that lets go in a moment.
    Receiver,
}

#[derive(Default)]
pub(crate) struct Output {
    queue: Chunk,
    /// The thread that has the claim.
    holder: Option<NonZeroUsize>,
    claimant: Claimant,
    /// Somebody has found the claim taken, and must hear of its release.
    is_contended: bool,
    /// The links have not seen everything that has happened.
    has_news_for_links: bool,
    /// There may be something new to receive.
    has_arrival: bool,
    /// Made on first use, so that a block without links stays small.
    linked: Option<Box<Linked>>,
}

#[derive(Default)]
struct Linked {
    /// How many links are offered messages.
    count: usize,
    /// `None` while they are claimed, and while there is no link.
    routes: Option<Box<Routes>>,
    /// What has happened to the routes since they were last claimed.
    changes: Vec<Change>,
    /// Messages that no link wanted. They are older than all in the queue.
    aside: Chunk,
    /// A link has been added that may want those messages.
    has_new_link: bool,
    /// Stands in for a queue that is claimed, so that neither is ever allocated again.
    spare: Chunk,
    last_offer: Verdict,
    /// One of the links has had a filter, or a target that examines its messages.
    has_filter: bool,
    /// How many have paused the offers.
    pauses: u32,
    /// The cursor at which the links begin that are made during a pause.
    paused_at: u64,
}

/// What came of an offer to the links, beside the messages that they took.
#[derive(Clone, Copy, Default)]
pub(super) struct Verdict {
    /// How many messages at the front of the queue every link has passed over.
    pub(super) passed_over: usize,
    /// A link has yet to get a copy of a value that the kind keeps.
    pub(super) owes_copy: bool,
    /// A link has room, which is asked only for a kind that awaits demand.
    pub(super) has_room: bool,
}

/// The oldest messages, claimed for a receiver.
pub(super) struct Claimed {
    messages: Chunk,
    /// How many of them the receiver may take.
    available: usize,
    is_aside: bool,
}

/// Tells this thread from the others that are alive.
pub(super) fn this_thread() -> NonZeroUsize {
    local! {
        static MARK: Cell<u8> = Cell::new(0);
    }
    MARK.with(|mark| NonZeroUsize::new(mark.as_ptr().addr()).unwrap_or(NonZeroUsize::MAX))
}

impl Output {
    fn linked(&mut self) -> &mut Linked {
        self.linked.get_or_insert_default()
    }

    /// Whether nothing is queued. Messages may still be claimed or set aside.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    #[inline]
    pub(super) fn link_count(&self) -> usize {
        self.linked.as_ref().map_or(0, |linked| linked.count)
    }

    #[inline]
    pub(crate) fn has_links(&self) -> bool {
        self.link_count() > 0
    }

    /// Whether all messages are in the queue, for any receiver to take.
    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        !self.has_links() && !self.is_claimed() && self.set_aside() == 0
    }

    /// Moves the queue to an empty receive window.
    pub(super) fn lend(&mut self, window: &mut Chunk) {
        std::mem::swap(&mut self.queue, window);
    }

    /// Takes back what is left in the receive window.
    pub(super) fn take_back(&mut self, window: &mut Chunk) {
        self.queue.prepend_all(window);
        window.messages.tidy();
    }

    /// Whether the links are to be offered the output now.
    #[inline]
    pub(crate) fn is_offer_due(&self) -> bool {
        self.has_news_for_links
            && self.linked.as_ref().is_some_and(|linked| linked.count > 0 && linked.pauses == 0)
            && !self.is_claimed()
    }

    /// Whether a taker would have to wait for a link's filter, or run it.
    fn is_behind_a_filter(&self) -> bool {
        self.linked.as_ref().is_some_and(|linked| linked.has_filter)
            && (self.is_offer_due() || self.claimant() == Some(Claimant::UserCode))
    }

    /// The first pause fixes the `cursor` of new links.
    pub(super) fn pause(&mut self, is_paused: bool, cursor: u64) {
        let linked = self.linked();
        if linked.pauses == 0 {
            linked.paused_at = cursor;
        }
        linked.pauses = if is_paused { linked.pauses + 1 } else { linked.pauses - 1 };
    }

    pub(super) fn paused_at(&self) -> Option<u64> {
        self.linked.as_ref().filter(|linked| linked.pauses > 0).map(|linked| linked.paused_at)
    }

    pub(crate) fn has_room_downstream(&self) -> bool {
        self.linked.as_ref().is_some_and(|linked| linked.count > 0 && linked.last_offer.has_room)
    }

    #[inline]
    fn set_aside(&self) -> usize {
        self.linked.as_ref().map_or(0, |linked| linked.aside.len())
    }

    /// How many messages of the queue a receiver may take.
    #[inline]
    fn passed_over(&self) -> usize {
        match &self.linked {
            Some(linked) if linked.count > 0 && self.has_news_for_links => 0,
            Some(linked) if linked.count > 0 => linked.last_offer.passed_over.min(self.queue.len()),
            _ => self.queue.len(),
        }
    }

    /// How many messages receivers may take now.
    #[inline]
    pub(crate) fn takeable(&self) -> usize {
        if self.is_claimed() { 0 } else { self.set_aside() + self.passed_over() }
    }

    #[inline]
    pub(super) fn is_drained(&self) -> bool {
        self.queue.is_empty() && self.set_aside() == 0 && !self.is_claimed()
    }

    pub(super) fn owes_links_nothing(&self) -> bool {
        let owes_copy = self.linked.as_ref().is_some_and(|linked| linked.last_offer.owes_copy);
        self.queue.is_empty() && !self.is_claimed() && !self.has_news_for_links && !owes_copy
    }

    /// Whether there are messages that no link will take.
    pub(super) fn awaits_a_receiver(&self) -> bool {
        self.set_aside() > 0 || (!self.queue.is_empty() && !self.has_links())
    }

    /// The weight of the messages that every link has declined, if there are any.
    pub(super) fn unwanted(&self) -> Option<Weight> {
        let linked =
            self.linked.as_ref().filter(|linked| linked.count > 0 && !linked.has_new_link)?;
        (!linked.aside.is_empty()).then(|| linked.aside.weight())
    }

    /// Whether nothing is set aside, and there are no routes to drop.
    #[inline]
    pub(super) fn is_tidy(&self) -> bool {
        self.linked.as_ref().is_none_or(|it| it.aside.is_empty() && !it.has_unused_routes())
    }

    /// Lets `fill` append to the queue, and gives the number and weight of what it has added.
    #[inline]
    pub(super) fn append(&mut self, fill: impl FnOnce(&mut Chunk)) -> (usize, Weight) {
        let (count, weight) = (self.queue.len(), self.queue.weight());
        fill(&mut self.queue);
        let added = self.queue.len() - count;
        // Behind a message that no link had room for, there is nothing new to offer.
        self.has_news_for_links |= count == 0 && added > 0;
        self.has_arrival |= added > 0;
        (added, self.queue.weight() - weight)
    }

    /// Has the links offered everything again, and asked for room.
    #[inline]
    pub(crate) fn offer_again(&mut self) {
        self.has_news_for_links = true;
        if let Some(linked) = &mut self.linked {
            linked.last_offer.has_room = false;
        }
    }

    /// Has the watchers woken.
    pub(crate) fn announce(&mut self) {
        self.has_arrival = true;
    }

    #[inline]
    pub(super) fn take_announcement(&mut self) -> bool {
        std::mem::take(&mut self.has_arrival)
    }

    #[inline]
    pub(crate) fn is_claimed(&self) -> bool {
        self.holder.is_some()
    }

    #[inline]
    pub(super) fn claimant(&self) -> Option<Claimant> {
        self.holder.map(|_| self.claimant)
    }

    pub(crate) fn claim(&mut self, claimant: Claimant) {
        debug_assert!(!self.is_claimed());
        (self.holder, self.claimant) = (Some(this_thread()), claimant);
    }

    /// Has the watchers woken when a claim is next released.
    pub(crate) fn announce_release(&mut self) {
        self.is_contended = true;
    }

    pub(crate) fn release(&mut self) {
        debug_assert!(self.is_claimed());
        self.holder = None;
        self.has_arrival |= std::mem::take(&mut self.is_contended);
    }

    pub(super) fn add_route(&mut self, route: Box<Route>) {
        let linked = self.linked();
        linked.has_filter = route.runs_user_code() || (linked.has_filter && linked.count > 0);
        (linked.count, linked.has_new_link) = (linked.count + 1, true);
        self.change_routes(Change::Add(route));
    }

    pub(super) fn remove_route(&mut self, id: u64) {
        self.linked().count -= 1;
        self.change_routes(Change::Remove(id));
        // What waited for that link may now be anyone's.
        self.announce();
    }

    pub(super) fn change_routes(&mut self, change: Change) {
        self.linked().changes.push(change);
        self.has_news_for_links = true;
    }

    /// Notes that every link has ended.
    pub(super) fn end_routes(&mut self) {
        if let Some(linked) = &mut self.linked {
            linked.count = 0;
        }
    }

    pub(super) fn drop_unused_routes(&mut self, garbage: &mut Garbage) {
        let is_claimed = self.is_claimed();
        if let Some(linked) =
            self.linked.as_mut().filter(|it| it.has_unused_routes() && !is_claimed)
        {
            garbage.add((linked.routes.take(), std::mem::take(&mut linked.changes)));
        }
    }

    /// The queues of messages that are not claimed.
    pub(super) fn queues(&mut self) -> impl Iterator<Item = &mut Chunk> {
        [&mut self.queue].into_iter().chain(self.linked.as_mut().map(|linked| &mut linked.aside))
    }

    pub(super) fn free_spare_memory(&mut self) {
        self.queue.free_if_empty();
        if let Some(linked) = &mut self.linked {
            linked.spare.free_if_empty();
        }
    }

    /// Claims the queue and the routes, for an offer to the links.
    pub(super) fn begin_offer(&mut self) -> (Box<Routes>, Chunk) {
        self.claim(Claimant::UserCode);
        self.has_news_for_links = false;
        let linked = self.linked.as_mut().expect("there are links");
        let mut routes = linked.routes.take().unwrap_or_default();
        routes.note(&mut linked.changes);
        if std::mem::take(&mut linked.has_new_link) {
            self.queue.prepend_all(&mut linked.aside);
        }
        (routes, std::mem::replace(&mut self.queue, std::mem::take(&mut linked.spare)))
    }

    pub(super) fn end_offer(&mut self, offering: Offering) {
        let Offering { routes, messages, mut aside, verdict, limit, .. } = offering;
        self.has_news_for_links |= limit.has_cut();
        self.has_arrival |= !aside.is_empty() || (verdict.passed_over > 0 && !messages.is_empty());
        self.put_back(messages, false);
        let linked = self.linked();
        if !aside.is_empty() {
            linked.aside.append_all(&mut aside);
        }
        (linked.routes, linked.last_offer) = (Some(routes), verdict);
    }

    /// How many messages a receiver may take from one queue, and whether those were set aside.
    #[inline]
    fn available(&self) -> Option<(usize, bool)> {
        let is_aside = self.set_aside() > 0;
        let available = if is_aside { self.set_aside() } else { self.passed_over() };
        (available > 0 && !self.is_claimed()).then_some((available, is_aside))
    }

    /// Claims the oldest messages, if a receiver may take any.
    fn begin_reserve(&mut self) -> Option<Claimed> {
        let (available, is_aside) = self.available()?;
        self.claim(Claimant::Receiver);
        let spare = std::mem::take(&mut self.linked().spare);
        let messages = std::mem::replace(self.oldest(is_aside), spare);
        Some(Claimed { messages, available, is_aside })
    }

    #[inline]
    fn oldest(&mut self, is_aside: bool) -> &mut Chunk {
        if is_aside { &mut self.linked().aside } else { &mut self.queue }
    }

    /// Releases the claim, with what is left of the messages.
    fn put_back(&mut self, mut messages: Chunk, is_aside: bool) {
        self.release();
        self.oldest(is_aside).prepend_all(&mut messages);
        messages.messages.tidy();
        self.linked().spare = messages;
    }

    /// The links may have been asked only about the message that a receiver has now taken.
    #[inline]
    fn note_taken(&mut self) {
        self.has_news_for_links |=
            self.linked.as_ref().is_some_and(|linked| linked.last_offer.passed_over == 1);
    }
}

impl Linked {
    #[inline]
    fn has_unused_routes(&self) -> bool {
        self.count == 0 && (self.routes.is_some() || !self.changes.is_empty())
    }
}
