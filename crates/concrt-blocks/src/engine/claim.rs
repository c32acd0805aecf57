//! The claim: the right to move a source's messages, held without its lock so that filters and
//! clones can run. A source has one.

use std::cell::Cell;
use std::num::NonZeroUsize;

use concrt_scheduler::internal::sync::local;
use concrt_scheduler::internal::{catch, error};
use concrt_scheduler::{ErrorKind, Result};

use super::route::{Routes, TimeLimit};
use super::{Core, Kind, Locked, Offer, Phase, Queue, State, Store};

/// Tells this thread from the others that are alive.
pub(super) fn this_thread() -> NonZeroUsize {
    local! {
        static MARK: Cell<u8> = Cell::new(0);
    }
    MARK.with(|mark| NonZeroUsize::new(mark.as_ptr().addr()).unwrap_or(NonZeroUsize::MAX))
}

impl<T: Send + 'static> Store<T> {
    pub(crate) fn claim(&mut self) {
        self.claimant = Some(this_thread());
    }

    /// Has the watchers woken when a claim is next released.
    pub(crate) fn announce_release(&mut self) {
        self.contended = true;
    }

    pub(crate) fn release(&mut self) {
        self.claimant = None;
        self.arrived |= std::mem::take(&mut self.contended);
    }
}

/// A claim taken to offer messages to the links, and what came of it.
pub(crate) struct Claim<T> {
    pub(crate) routes: Box<Routes<T>>,
    /// What is left in it goes back to the front of the outbox.
    pub(crate) run: Queue<T>,
    /// The number of the run's first message, in a block whose output is its input.
    pub(crate) first: u64,
    /// How many messages that left the run were delivered. The others count as dropped.
    pub(crate) delivered: usize,
    /// Copies that a link has dropped.
    pub(crate) dropped_copies: u64,
    /// A link is still to get a copy of a value that is not in the run.
    pub(crate) owes_copy: bool,
    pub(crate) limit: TimeLimit,
    aside: Queue<T>,
    /// How many messages at the front of the run no link is waiting for.
    passed: usize,
}

impl<T> Claim<T> {
    /// Gives each message to the first link that wants it and has room.
    pub(super) fn route_to_first_taker(&mut self, sets_aside: bool) -> Result<()> {
        if self.routes.filtered == 0 {
            let Self { routes, run, delivered, limit, .. } = self;
            if !run.is_empty() {
                routes.first_open(|route| route.offer_run(run, delivered, limit) != Offer::Blocked);
            }
            self.passed = usize::MAX;
            return Ok(());
        }
        'messages: while !self.run.is_empty() && self.limit.allows_another() {
            let mut passed_over = false;
            for route in self.routes.iter_mut() {
                match route.offer_first(&mut self.run) {
                    Offer::Declined => {}
                    // Passing it on would break the filter's promise that it goes here.
                    Offer::Blocked if route.is_filtered() => return Ok(()),
                    Offer::Blocked => passed_over = true,
                    offer @ (Offer::Taken | Offer::Dropped) => {
                        self.delivered += usize::from(offer == Offer::Taken);
                        continue 'messages;
                    }
                }
            }
            if passed_over {
                self.passed = 1;
                break;
            } else if !sets_aside {
                let cause = "every link declined it; add a last link without a filter";
                return Err(error(ErrorKind::Unrouted, None, cause));
            } else if let Some((message, tag)) = self.run.pop() {
                self.aside.push(message, tag);
            }
        }
        Ok(())
    }
}

impl<K: Kind> Core<K> {
    /// Offers the outbox to the links, if they have not seen it as it is. The caller commits.
    #[inline]
    pub(crate) fn route_if_due<'a>(&'a self, state: Locked<'a, K>) -> Locked<'a, K> {
        if state.store.is_routing_due() { self.route(state, TimeLimit::NONE) } else { state }
    }

    /// As [`Core::route_if_due`], but what there is no time for is left due, for the next turn.
    #[inline]
    pub(super) fn route_in_turn<'a>(&'a self, state: Locked<'a, K>) -> Locked<'a, K> {
        if state.store.is_routing_due() { self.route(state, TimeLimit::of_a_turn()) } else { state }
    }

    fn route<'a>(&'a self, mut state: Locked<'a, K>, limit: TimeLimit) -> Locked<'a, K> {
        let State { kind, store } = &mut *state;
        let seeks_taker = kind.seeks_taker();
        let mut claim = store.begin_routing(limit);
        let (count, weight) = (claim.run.len(), claim.run.weight());
        drop(state);

        let outcome = catch(|| {
            claim.routes.apply_changes();
            K::route(self, &mut claim)?;
            let has_room = seeks_taker
                && claim.run.is_empty()
                && claim.routes.first_open(|route| route.room() > 0);
            if !has_room {
                claim.routes.return_grants();
            }
            Ok(has_room)
        });
        let outcome = outcome.flatten().map_err(|error| self.blame(error));

        let mut state = self.lock();
        let store = &mut state.store;
        let gone = count - claim.run.len() - claim.aside.len();
        store.ledger.delivered += claim.delivered as u64;
        store.ledger.dropped_output += (gone - claim.delivered) as u64 + claim.dropped_copies;
        store.ledger.produced += claim.dropped_copies;
        store.gate.remove(weight - claim.run.weight() - claim.aside.weight());
        store.end_routing(claim, *outcome.as_ref().unwrap_or(&false));
        if let Err(error) = outcome {
            store.ledger.errors += 1;
            store.fail(Phase::Aborted, error);
        }
        state
    }
}

impl<T: Send + 'static> Store<T> {
    fn begin_routing(&mut self, limit: TimeLimit) -> Claim<T> {
        self.claim();
        self.offer_due = false;
        let wiring = self.wiring.as_mut().expect("there are links");
        let mut routes = wiring.routes.take().unwrap_or_default();
        std::mem::swap(&mut routes.changes, &mut wiring.changes);
        if std::mem::take(&mut wiring.has_new_link) {
            self.outbox.prepend(&mut wiring.aside);
        }
        let run = std::mem::replace(&mut self.outbox, std::mem::take(&mut routes.spare));
        let first = self.ledger.accepted.wrapping_sub(run.len() as u64);
        Claim {
            routes,
            run,
            first,
            delivered: 0,
            dropped_copies: 0,
            owes_copy: false,
            limit,
            aside: Queue::default(),
            passed: 0,
        }
    }

    fn end_routing(&mut self, claim: Claim<T>, has_room: bool) {
        let Claim { mut routes, mut run, mut aside, passed, owes_copy, limit, .. } = claim;
        self.release();
        self.offer_due |= limit.has_cut;
        self.arrived |= !aside.is_empty() || (passed > 0 && !run.is_empty());
        self.outbox.prepend(&mut run);
        self.outbox.trim();
        run.trim();
        routes.spare = run;
        let wiring = self.wiring();
        while let Some((message, tag)) = aside.pop() {
            wiring.aside.push(message, tag);
        }
        (wiring.routes, wiring.passed) = (Some(routes), passed);
        (wiring.owes_copy, wiring.has_room) = (owes_copy, has_room);
    }
}
