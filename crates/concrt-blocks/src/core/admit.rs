//! How messages get into a block, one at a time or as a run.

use std::sync::Arc;

use concrt_scheduler::internal::{Dispatch, of};
use concrt_scheduler::{Error, ErrorKind, Result};

use super::admission::Permit;
use super::screen::{Pass, Tags};
use super::{
    Delivery, Edge, Engine, Entered, InPort, Kind, Locked, Node, Overflow, Phase, Queue, Screen,
    Signal, State, Store, Tag, TimeLimit, longest_run, signal, total, user_code,
};
use crate::budget::Intake;

/// What to do about a full block.
pub(crate) enum Entry<'a> {
    Force,
    /// Wait with this permit, which is armed. With a receipt, the message can be waited for.
    Wait {
        permit: &'a mut Permit,
        receipt: bool,
    },
}

pub(crate) enum Refusal {
    /// With the message's tag, so that it need not be screened again.
    Full(Tag),
    /// The filter has declined it, or the block or the link has ended.
    Final(Error),
}

/// The state of one who offers runs to a block: a link, or a sender of many.
#[derive(Default)]
pub(crate) struct Offer {
    pub(super) permit: Permit,
    link: Option<u64>,
    overflow: Overflow,
    /// As far as the run has been screened.
    pub(super) tags: Tags,
    /// How many of a sender's messages have passed the screen, and wait for room.
    screened: usize,
    /// The messages that it brings are charged until the block is done with them.
    intake: Option<Intake>,
}

impl Offer {
    pub(super) fn along(edge: &Edge, overflow: Overflow, intake: Option<Intake>) -> Self {
        let mut offer = Self { link: Some(edge.id), overflow, intake, ..Self::default() };
        offer.permit.entered.clone_from(&edge.entered);
        offer
    }

    /// Where a registry is to note the mailboxes that it enters.
    pub(crate) fn entered(&self) -> Option<Arc<Entered>> {
        self.permit.entered.clone()
    }

    pub(crate) fn link(&self) -> Option<u64> {
        self.link
    }

    /// How one of its messages enters, or `None` if only where there is room now.
    pub(crate) fn entry(&mut self, force: bool) -> Option<Entry<'_>> {
        match if force { Overflow::Grow } else { self.overflow } {
            Overflow::Grow => Some(Entry::Force),
            Overflow::Wait => Some(Entry::Wait { permit: &mut self.permit, receipt: false }),
            Overflow::DropNewest => None,
        }
    }

    pub(super) fn overflow(&self) -> Overflow {
        self.overflow
    }
}

/// The first messages of a run, which have been admitted. The kind must take them all.
pub(crate) struct Admitted<'a, T> {
    pub(super) run: &'a mut Queue<T>,
    pub(super) count: usize,
    /// Either is empty if the block has none.
    pub(super) weights: &'a [usize],
    pub(super) keys: &'a [u64],
}

impl<T> Admitted<'_, T> {
    pub(crate) fn len(&self) -> usize {
        self.count
    }

    pub(crate) fn is_tagged(&self) -> bool {
        !self.weights.is_empty() || !self.keys.is_empty()
    }

    #[inline]
    pub(crate) fn append_to(self, queue: &mut Queue<T>) {
        queue.take_from(self.run, self.count, self.weights);
    }

    #[inline]
    pub(crate) fn into_messages(self) -> impl Iterator<Item = (T, Tag)> {
        let Self { run, count, weights, keys } = self;
        run.drain(count).enumerate().map(|(index, message)| {
            let weight = weights.get(index).copied().unwrap_or(1);
            (message, Tag { weight, key: keys.get(index).copied().unwrap_or(0) })
        })
    }
}

/// How many of the first `count` messages have room, and their weight. The first has entered.
fn fitting(count: usize, weights: &[usize], room: usize) -> (usize, u128) {
    if weights.is_empty() {
        let count = count.min(room).max(1);
        return (count, count as u128);
    }
    let (mut count, mut weight) = (count, total(&weights[..count]));
    while count > 1 && weight > room as u128 {
        count -= 1;
        weight -= weights[count] as u128;
    }
    (count, weight)
}

impl<K: Kind> Engine<K> {
    pub(crate) fn check_open(
        &self,
        store: &Store<K::Out>,
        link: Option<u64>,
    ) -> Result<(), Refusal> {
        let is_open = store.life.is_open() && link.is_none_or(|id| store.links.has_input(id));
        if is_open { Ok(()) } else { Err(Refusal::Final(self.end(store))) }
    }

    #[cold]
    fn declined(&self) -> Refusal {
        Refusal::Final(of(ErrorKind::Declined, Some(self.name.get())))
    }

    /// What was admitted before a message that made the screen panic is still processed.
    #[cold]
    pub(crate) fn fail_by_screen(&self, panic: Error) -> Refusal {
        let panic = self.blame(panic);
        signal(self, Signal::Fail(Phase::Draining, panic.clone()));
        Refusal::Final(panic)
    }

    #[inline(always)]
    fn tag(&self, message: &K::In) -> Result<Tag, Refusal> {
        let Some(screen) = &self.screen else { return Ok(Tag::UNIT) };
        match user_code(|| screen.apply(message)) {
            Ok(Some(tag)) => Ok(tag),
            Ok(None) => Err(self.declined()),
            Err(panic) => Err(self.fail_by_screen(panic)),
        }
    }

    #[inline(always)]
    fn accept(&self, mut state: Locked<'_, K>, message: K::In, tag: Tag) {
        let State { kind, store } = &mut *state;
        store.count_accepted(1, tag.weight as u128);
        store.count_for_agent(1, 0);
        kind.accept(message, tag, store);
        if const { matches!(K::DELIVERY, Delivery::Buffered) }
            && kind.plain_occupancy(store).is_some()
        {
            return self.commit_lightly(state, Dispatch::Next);
        }
        // Most messages join others that a turn is on its way to, and change nothing for anyone.
        let needs_turn = || kind.has_work(store) || store.output.is_routing_due();
        let needs_commit = match K::DELIVERY {
            Delivery::Results => false,
            Delivery::Latest => true,
            _ => store.waiting.has_receivers() || store.is_unread() || store.metering.is_due(),
        };
        if needs_commit || store.admission.has_waiters() || (!store.is_scheduled && needs_turn()) {
            store.windows.quiet_sends = 0;
            self.commit_lightly(state, Dispatch::Next);
        } else {
            self.offer_send_window(&mut state);
        }
    }

    #[inline(never)]
    fn admit_if_free(&self, message: K::In, tag: Tag) -> Result<(), (K::In, Refusal)> {
        let state = self.lock();
        if !state.store.life.is_open() || !state.store.admission.is_free_for(tag.weight) {
            let refusal = self.check_open(&state.store, None).err();
            return Err((message, refusal.unwrap_or(Refusal::Full(tag))));
        }
        self.accept(state, message, tag);
        Ok(())
    }

    #[inline(never)]
    fn try_admit_screened(&self, message: K::In) -> Result<(), (K::In, Refusal)> {
        match self.tag(&message) {
            Ok(tag) => self.try_admit_tagged(message, tag, self.screen.as_deref()),
            Err(refusal) => Err((message, refusal)),
        }
    }

    #[inline(always)]
    fn try_admit_tagged(
        &self,
        message: K::In,
        tag: Tag,
        screen: Option<&Screen<K::In>>,
    ) -> Result<(), (K::In, Refusal)> {
        self.send_through_window(message, tag, screen)
            .or_else(|message| self.admit_if_free(message, tag))
    }
}

impl<K: Kind> InPort<K::In> for Engine<K> {
    fn screen(&self) -> Option<&Screen<K::In>> {
        self.screen.as_deref()
    }

    fn try_admit(&self, message: K::In) -> Result<(), (K::In, Refusal)> {
        self.check_world();
        match self.screen {
            Some(_) => self.try_admit_screened(message),
            None => self.try_admit_tagged(message, Tag::UNIT, None),
        }
    }

    fn admit(
        &self,
        message: K::In,
        tag: Option<Tag>,
        entry: Entry<'_>,
    ) -> Result<u64, (K::In, Refusal)> {
        self.check_world();
        let tag = match tag.map_or_else(|| self.tag(&message), Ok) {
            Ok(tag) => tag,
            Err(refusal) => return Err((message, refusal)),
        };
        let mut state = self.lock();
        let store = &mut state.store;
        if let Err(refusal) = self.check_open(store, None) {
            return Err((message, refusal));
        }
        let number = store.accounts.accepted();
        if let Entry::Wait { permit, receipt } = entry {
            if !store.admission.enter(permit, tag.weight) {
                self.commit(state);
                return Err((message, Refusal::Full(tag)));
            } else if receipt {
                store.waiting.expect_receipt(number);
            }
        }
        self.accept(state, message, tag);
        Ok(number)
    }

    fn admit_run(
        &self,
        run: &mut Queue<K::In>,
        offer: &mut Offer,
        limit: &mut TimeLimit,
    ) -> Result<(), Refusal> {
        self.check_world();
        let Some(screen) = &self.screen else {
            return self.admit_screened(run, run.len(), offer, false);
        };
        while !run.is_empty() && limit.allows_another() {
            let (count, is_declined) = if offer.screened > 0 {
                (offer.screened, Ok(false))
            } else {
                let messages = run.messages().iter().take(longest_run::<K::In>());
                screen.apply_all(
                    Pass { messages, room: self.room_for(offer), limit },
                    &mut offer.tags,
                )
            };
            let unscreened = run.len() - count;
            let admitted = self.admit_screened(run, count, offer, is_declined.is_err());
            match offer.link {
                // What a link could not pass on may go elsewhere.
                Some(_) => offer.tags.skip(count),
                None => offer.screened = run.len() - unscreened,
            }
            let is_declined = is_declined.map_err(|panic| self.fail_by_screen(panic))?;
            admitted?;
            if is_declined {
                return Err(self.declined());
            }
        }
        Ok(())
    }

    fn admit_screened(
        &self,
        run: &mut Queue<K::In>,
        count: usize,
        offer: &mut Offer,
        force: bool,
    ) -> Result<(), Refusal> {
        let Offer { permit, link, overflow, intake, tags: Tags { weights, keys }, .. } = offer;
        let overflow = if force { Overflow::Grow } else { *overflow };
        let mut state = self.lock();
        let State { kind, store } = &mut *state;
        let (mut next, mut outcome) = (0, Ok(()));
        while next < count && outcome.is_ok() {
            let weights = weights.get(next..).unwrap_or_default();
            let weight = weights.first().copied().unwrap_or(1);
            outcome = self.check_open(store, *link).and_then(|()| {
                let room = match overflow {
                    Overflow::Grow => usize::MAX,
                    Overflow::Wait if store.admission.enter(permit, weight) => {
                        store.admission.room()
                    }
                    Overflow::DropNewest if store.admission.is_free_for(weight) => {
                        store.admission.room()
                    }
                    _ => return Err(Refusal::Full(Tag::UNIT)),
                };
                // A block that keeps one value may close after any message.
                let most = if K::DELIVERY == Delivery::Latest { 1 } else { count - next };
                let (count, weight) = fitting(most, weights, room);
                let weights = weights.get(..count).unwrap_or_default();
                let keys = keys.get(next..next + count).unwrap_or_default();
                intake.iter().for_each(|intake| store.hold_charges(intake.take(count)));
                store.count_accepted(count, weight);
                kind.accept_run(Admitted { run, count, weights, keys }, store);
                next += count;
                Ok(())
            });
        }
        if link.is_none() {
            store.count_for_agent(next, 0);
        }
        self.commit(state);
        offer.tags.skip(next);
        outcome
    }

    fn room_for(&self, offer: &Offer) -> usize {
        match offer.overflow {
            Overflow::Grow => usize::MAX,
            _ => self.lock().store.admission.room_for(&offer.permit),
        }
    }

    fn probe(&self, permit: &mut Permit) -> bool {
        let store = &mut self.lock().store;
        store.life.is_open() && store.admission.probe(permit)
    }

    fn has_granted(&self, permit: &Permit) -> bool {
        self.lock().store.admission.has_granted(permit)
    }

    fn withdraw(&self, permit: &mut Permit) {
        if permit.is_in_use() {
            let mut state = self.lock();
            state.store.admission.leave(permit);
            self.commit(state);
        }
    }
}
