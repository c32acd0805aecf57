//! The messages that are ready to leave a block, and who may move them.
//!
//! Links have the first offer. A receiver gets what they have set aside or passed over. Whoever
//! needs to look at messages without the lock, as filters and joins do, takes the *claim*, and with
//! it the older messages. There is one claim, and it is only ever tried, never waited for.

use std::cell::Cell;
use std::num::NonZeroUsize;

use concrt_scheduler::internal::sync::local;

use super::garbage::Garbage;
use super::route::Route;
use super::routes::{Change, Routes};
use super::{Queue, Routing, TimeLimit};

/// What the claim was taken for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claimant {
    /// Filters or clones, which may take any time.
    UserCode,
    /// A receiver that lets go in a moment.
    Receiver,
}

pub(crate) struct Output<T> {
    queue: Queue<T>,
    /// The thread that has the claim.
    holder: Option<NonZeroUsize>,
    claimant: Claimant,
    /// Somebody found the claim taken, and must hear of its release.
    is_contended: bool,
    /// The links have not seen everything that has happened.
    is_offer_due: bool,
    /// There may be something new to receive.
    has_arrival: bool,
    /// Made on first use, so that a mailbox stays small.
    linked: Option<Box<Linked<T>>>,
}

struct Linked<T> {
    /// How many links are offered messages.
    count: usize,
    /// `None` while they are claimed, and while there is no link.
    routes: Option<Box<Routes<T>>>,
    /// What has happened to the routes since they were last claimed.
    changes: Vec<Change<T>>,
    /// Messages that no link wanted. They are older than all in the queue.
    aside: Queue<T>,
    /// A link has been added that may want them.
    has_new_link: bool,
    /// Stands in for a queue that is claimed, so that neither is ever allocated again.
    spare: Queue<T>,
    last_offer: Verdict,
    /// One of the links has had a filter, or a target that screens its messages.
    has_filter: bool,
    /// How many have paused the offers, and the cursor at which the links that are made meanwhile begin.
    pauses: u32,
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
pub(super) struct Reserve<T> {
    pub(super) run: Queue<T>,
    /// How many of them it may take.
    pub(super) available: usize,
    is_aside: bool,
}

/// Tells this thread from the others that are alive.
pub(super) fn this_thread() -> NonZeroUsize {
    local! {
        static MARK: Cell<u8> = Cell::new(0);
    }
    MARK.with(|mark| NonZeroUsize::new(mark.as_ptr().addr()).unwrap_or(NonZeroUsize::MAX))
}

impl<T: Send + 'static> Output<T> {
    pub(super) fn new() -> Self {
        Self {
            queue: Queue::default(),
            holder: None,
            claimant: Claimant::UserCode,
            is_contended: false,
            is_offer_due: false,
            has_arrival: false,
            linked: None,
        }
    }

    fn linked(&mut self) -> &mut Linked<T> {
        self.linked.get_or_insert_with(|| {
            let (routes, changes, aside, spare, last_offer) = Default::default();
            Box::new(Linked {
                count: 0,
                routes,
                changes,
                aside,
                has_new_link: false,
                spare,
                last_offer,
                has_filter: false,
                pauses: 0,
                paused_at: 0,
            })
        })
    }

    /// Whether nothing is queued. Messages may be claimed or set aside.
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

    /// Whether all its messages are in the queue, for any receiver to take.
    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        !self.has_links() && !self.is_claimed() && self.set_aside() == 0
    }

    /// Moves the queue to an empty receive window.
    pub(super) fn lend(&mut self, window: &mut Queue<T>) {
        std::mem::swap(&mut self.queue, window);
    }

    /// Takes back what is left in the receive window.
    pub(super) fn take_back(&mut self, window: &mut Queue<T>) {
        self.queue.prepend(window);
        self.queue.trim();
        window.trim();
    }

    /// Whether it has ever had a link or a reservation.
    #[inline]
    pub(super) fn was_ever_claimed(&self) -> bool {
        self.linked.is_some()
    }

    #[inline]
    pub(crate) fn is_routing_due(&self) -> bool {
        self.is_offer_due
            && self.linked.as_ref().is_some_and(|linked| linked.count > 0 && linked.pauses == 0)
            && !self.is_claimed()
    }

    /// Whether a taker would have to wait for a link's filter, or run it.
    pub(super) fn is_behind_a_filter(&self) -> bool {
        self.linked.as_ref().is_some_and(|linked| linked.has_filter)
            && (self.is_routing_due() || self.claimant() == Some(Claimant::UserCode))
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
            Some(linked) if linked.count > 0 && self.is_offer_due => 0,
            Some(linked) if linked.count > 0 => linked.last_offer.passed_over.min(self.queue.len()),
            _ => self.queue.len(),
        }
    }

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
        self.queue.is_empty() && !self.is_claimed() && !self.is_offer_due && !owes_copy
    }

    /// Whether it has messages that no link will take.
    pub(super) fn awaits_a_receiver(&self) -> bool {
        self.set_aside() > 0 || (!self.queue.is_empty() && !self.has_links())
    }

    /// The weight of the messages that every link has declined, if there are any.
    pub(super) fn unwanted(&self) -> Option<u128> {
        let linked =
            self.linked.as_ref().filter(|linked| linked.count > 0 && !linked.has_new_link)?;
        (!linked.aside.is_empty()).then(|| linked.aside.weight())
    }

    /// Whether it has nothing set aside and no routes to drop.
    #[inline]
    pub(super) fn is_tidy(&self) -> bool {
        self.linked
            .as_ref()
            .is_none_or(|linked| linked.aside.is_empty() && !linked.has_unused_routes())
    }

    /// Lets `fill` append to the queue, and returns the number and weight of what it added.
    #[inline(always)]
    pub(super) fn append(&mut self, fill: impl FnOnce(&mut Queue<T>)) -> (usize, u128) {
        let (count, weight) = (self.queue.len(), self.queue.weight());
        fill(&mut self.queue);
        let added = self.queue.len() - count;
        // Behind a message that no link had room for, there is nothing new to offer.
        self.is_offer_due |= count == 0 && added > 0;
        self.has_arrival |= added > 0;
        (added, self.queue.weight() - weight)
    }

    /// Has the links offered everything again, and asked for room.
    #[inline]
    pub(crate) fn offer_again(&mut self) {
        self.is_offer_due = true;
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

    pub(super) fn claimant(&self) -> Option<Claimant> {
        self.holder.map(|_| self.claimant)
    }

    pub(super) fn is_claimed_here(&self) -> bool {
        self.holder == Some(this_thread())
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

    pub(super) fn add_route(&mut self, route: Box<Route<T>>) {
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

    pub(super) fn change_routes(&mut self, change: Change<T>) {
        self.linked().changes.push(change);
        self.is_offer_due = true;
    }

    /// Notes that every link has ended.
    pub(super) fn end_routes(&mut self) {
        self.linked.iter_mut().for_each(|linked| linked.count = 0);
    }

    pub(super) fn drop_unused_routes(&mut self, garbage: &mut Garbage) {
        let is_claimed = self.is_claimed();
        if let Some(linked) =
            self.linked.as_mut().filter(|linked| linked.has_unused_routes() && !is_claimed)
        {
            garbage.add((linked.routes.take(), std::mem::take(&mut linked.changes)));
        }
    }

    /// The queues of messages that are not claimed.
    pub(super) fn queues(&mut self) -> impl Iterator<Item = &mut Queue<T>> {
        [&mut self.queue].into_iter().chain(self.linked.as_mut().map(|linked| &mut linked.aside))
    }

    /// Claims the queue and the routes. `accepted` is the number after the queue's last message.
    pub(super) fn begin_routing(&mut self, accepted: u64, limit: TimeLimit) -> Routing<T> {
        self.claim(Claimant::UserCode);
        self.is_offer_due = false;
        let linked = self.linked.as_mut().expect("there are links");
        let mut routes = linked.routes.take().unwrap_or_default();
        routes.note(&mut linked.changes);
        if std::mem::take(&mut linked.has_new_link) {
            self.queue.prepend(&mut linked.aside);
        }
        let run = std::mem::replace(&mut self.queue, std::mem::take(&mut linked.spare));
        Routing::new(routes, accepted.wrapping_sub(run.len() as u64), run, limit)
    }

    pub(super) fn end_routing(&mut self, routing: Routing<T>) {
        let Routing { routes, run, mut aside, verdict, limit, .. } = routing;
        self.is_offer_due |= limit.has_cut();
        self.has_arrival |= !aside.is_empty() || (verdict.passed_over > 0 && !run.is_empty());
        self.put_back(run, false);
        let linked = self.linked();
        if !aside.is_empty() {
            linked.aside.append(&mut aside);
        }
        (linked.routes, linked.last_offer) = (Some(routes), verdict);
    }

    /// Takes the oldest message that a receiver may.
    #[inline(always)]
    pub(super) fn take(&mut self) -> Option<(T, usize)> {
        if self.linked.is_none() && !self.is_claimed() {
            return self.queue.pop().inspect(|_| self.queue.trim());
        } else if self.takeable() == 0 {
            return None;
        }
        let oldest = self.oldest(self.set_aside() > 0);
        let taken = oldest.pop();
        oldest.trim();
        self.note_taken();
        taken
    }

    /// Claims the oldest messages, if a receiver may take any.
    pub(super) fn begin_reserve(&mut self) -> Option<Reserve<T>> {
        let is_aside = self.set_aside() > 0;
        let available = if is_aside { self.set_aside() } else { self.passed_over() };
        (available > 0 && !self.is_claimed()).then(|| {
            self.claim(Claimant::Receiver);
            let spare = std::mem::take(&mut self.linked().spare);
            Reserve { run: std::mem::replace(self.oldest(is_aside), spare), available, is_aside }
        })
    }

    pub(super) fn end_reserve(&mut self, reserve: &mut Reserve<T>, took_any: bool) {
        self.put_back(std::mem::take(&mut reserve.run), reserve.is_aside);
        if took_any {
            self.note_taken();
        }
    }

    #[inline]
    fn oldest(&mut self, is_aside: bool) -> &mut Queue<T> {
        if is_aside { &mut self.linked().aside } else { &mut self.queue }
    }

    /// Releases the claim, with what is left of the messages.
    fn put_back(&mut self, mut run: Queue<T>, is_aside: bool) {
        self.release();
        let home = self.oldest(is_aside);
        home.prepend(&mut run);
        home.trim();
        run.trim();
        self.linked().spare = run;
    }

    /// The links may have been asked only about the message that a receiver took.
    #[inline]
    fn note_taken(&mut self) {
        self.is_offer_due |=
            self.linked.as_ref().is_some_and(|linked| linked.last_offer.passed_over == 1);
    }
}

impl<T> Linked<T> {
    #[inline]
    fn has_unused_routes(&self) -> bool {
        self.count == 0 && (self.routes.is_some() || !self.changes.is_empty())
    }
}
