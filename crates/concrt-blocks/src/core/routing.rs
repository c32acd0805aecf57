//! One offer of a block's output to its links, made under the claim and no lock.

use concrt_scheduler::internal::error;
use concrt_scheduler::{ErrorKind, Result};
use smallvec::SmallVec;

use super::output::Verdict;
use super::route::{Interest, Moved, Route};
use super::routes::Routes;
use super::{Engine, Kind, Locked, Node, Phase, Queue, State, TimeLimit, longest_run, user_code};

pub(crate) struct Routing<T> {
    pub(super) routes: Box<Routes<T>>,
    /// What is left in it goes back to the front of the output. What leaves it without being
    /// delivered or set aside counts as dropped.
    pub(super) run: Queue<T>,
    /// The number of the run's first message, in a block whose output is its input.
    first: u64,
    pub(super) aside: Queue<T>,
    pub(super) limit: TimeLimit,
    /// The most messages that a turn deals out.
    longest: usize,
    pub(super) verdict: Verdict,
    delivered: usize,
    dropped_copies: usize,
}

/// Why messages are no longer dealt out to the links.
enum Pause {
    /// Those that are staged are to be sent first.
    Send,
    /// The next must wait for a link whose filter wants it.
    Wait,
    /// Every link that wants the next is full, so a receiver may have it.
    PassedOver,
}

impl<T> Routing<T> {
    pub(super) fn new(routes: Box<Routes<T>>, first: u64, run: Queue<T>, limit: TimeLimit) -> Self {
        let (aside, verdict) = Default::default();
        Self {
            routes,
            run,
            first,
            aside,
            limit,
            longest: longest_run::<T>(),
            verdict,
            delivered: 0,
            dropped_copies: 0,
        }
    }

    /// Gives each message to the first link that wants it and has room.
    #[inline]
    pub(super) fn offer_in_link_order(&mut self, sets_aside: bool) -> Result<()> {
        let (mut moved, mut outcome) = (Moved::default(), Ok(Pause::Send));
        if !self.routes.has_filters() {
            if !self.run.is_empty() {
                self.routes
                    .first_open(|route| route.send_run(&mut self.run, &mut self.limit, &mut moved));
            }
            self.verdict.passed_over = usize::MAX;
        } else {
            // Links send one after the other, which would reorder messages for a target that has two.
            let most = if self.routes.share_a_target() { 1 } else { self.longest };
            let left_over = self.run.len().saturating_sub(self.longest);
            while matches!(outcome, Ok(Pause::Send))
                && !self.run.is_empty()
                && self.limit.allows_another()
            {
                outcome = self.deal(most, sets_aside, &mut moved);
                if self.run.len() <= left_over {
                    self.limit.end_turn();
                }
            }
            self.verdict.passed_over = usize::from(matches!(outcome, Ok(Pause::PassedOver)));
        }
        self.delivered += moved.taken;
        outcome.and(moved.outcome())
    }

    /// Stages messages with the links that want them, and then has each link send its own.
    ///
    /// If a link cannot send a message after all, that one is taken back with all later ones that are
    /// not sent yet. Those that are sent went to earlier links, which did not want what is taken
    /// back. So no link gets messages out of order.
    fn deal(&mut self, most: usize, sets_aside: bool, moved: &mut Moved) -> Result<Pause> {
        const ASIDE: usize = usize::MAX;
        let Self { routes, run, aside, limit, .. } = self;
        let (mut later, mut reached) = (routes.iter_mut(), SmallVec::<[&mut Route<T>; 8]>::new());
        // For each message, the index of its link.
        let mut dealt = SmallVec::<[usize; 8]>::with_capacity(run.len().min(most));
        let mut deal_next = || -> Result<Option<Pause>> {
            let Some(message) = run.messages().front() else { return Ok(Some(Pause::Send)) };
            let mut is_passed_over = false;
            for index in 0.. {
                if index == reached.len() {
                    let Some(route) = later.next() else { break };
                    reached.push(route);
                }
                let route = &mut *reached[index];
                if route.is_blocked() && !route.is_filtered() {
                    is_passed_over = true;
                    continue;
                }
                return Ok(match route.consider(message) {
                    Interest::Declines => continue,
                    Interest::Fails if !route.is_filtered() => Some(Pause::Send),
                    Interest::Wants(tag) if !route.is_blocked() => {
                        dealt.push(index);
                        let fits = route.stage(run.pop().expect("it is the first"), tag);
                        (!fits).then_some(Pause::Send)
                    }
                    // Passing it on would break the filter's promise that it goes here.
                    Interest::Wants(_) | Interest::Fails => Some(Pause::Wait),
                });
            }
            if is_passed_over {
                return Ok(Some(Pause::PassedOver));
            } else if !sets_aside {
                let cause = "every link declined it; add a last link without a filter";
                return Err(error(ErrorKind::Unrouted, None, cause));
            }
            let (message, weight) = run.pop().expect("it is the first");
            aside.push(message, weight);
            dealt.push(ASIDE);
            Ok(None)
        };
        let mut outcome = user_code(|| {
            for _ in 0..most {
                if let Some(pause) = deal_next()?.or(limit.is_over().then_some(Pause::Send)) {
                    return Ok(pause);
                }
            }
            Ok(Pause::Send)
        })
        .and_then(|outcome| outcome);

        for index in 0..reached.len() {
            reached[index].send_staged(outcome.is_err(), moved);
            while reached[index].has_staged() {
                let link = dealt.pop().expect("each staged message was dealt");
                let unsent =
                    reached.get_mut(link).map_or_else(|| aside.pop_back(), |route| route.unstage());
                unsent.into_iter().for_each(|(message, weight)| run.push_front(message, weight));
                outcome = outcome.map(|_| Pause::Send);
            }
        }
        outcome
    }

    /// Gives every link a copy of each message. A message leaves when all are past it.
    pub(crate) fn broadcast(&mut self) -> Result<()>
    where
        T: Clone,
    {
        let (mut moved, mut slowest) = (Moved::default(), None);
        for route in self.routes.iter_mut() {
            route.cursor = route.cursor.max(self.first);
            let copies = self.run.messages().iter().skip((route.cursor - self.first) as usize);
            route.send_copies(copies, &mut self.limit, &mut moved)?;
            slowest = Some(route.cursor.min(slowest.unwrap_or(u64::MAX)));
        }
        self.dropped_copies += moved.dropped;
        for _ in (self.first..slowest.unwrap_or(0)).take(self.run.len()) {
            self.delivered += 1;
            self.run.pop();
        }
        Ok(())
    }

    /// Gives every link copies of `values`, which are numbered from `first`, or only of the last if
    /// it cannot keep up. Returns the number after the latest that a link took.
    pub(crate) fn offer_latest(&mut self, first: u64, values: &[impl AsRef<T>]) -> Result<u64>
    where
        T: Clone,
    {
        let (end, mut read) = (first + values.len() as u64, 0);
        for route in self.routes.iter_mut().filter(|route| route.cursor < end && first < end) {
            if route.cursor < first || route.falls_behind((end - route.cursor) as usize) {
                route.cursor = end - 1;
            }
            let (unseen, mut moved) =
                (&values[(route.cursor - first) as usize..], Moved::default());
            route.send_copies(
                unseen.iter().map(AsRef::as_ref),
                &mut TimeLimit::none(),
                &mut moved,
            )?;
            if moved.taken > 0 {
                read = read.max(route.cursor);
            }
            self.dropped_copies += moved.dropped;
            self.verdict.owes_copy |= route.cursor < end;
        }
        Ok(read)
    }
}

impl<K: Kind> Engine<K> {
    /// Offers the output to the links, if they have not seen it as it is. The caller commits.
    #[inline]
    pub(crate) fn route_if_due<'a>(&'a self, state: Locked<'a, K>) -> Locked<'a, K> {
        if state.store.output.is_routing_due() {
            self.route(state, TimeLimit::none())
        } else {
            state
        }
    }

    /// As [`Engine::route_if_due`], but what there is no time for is left due, for the next turn.
    #[inline]
    pub(super) fn route_in_turn<'a>(&'a self, state: Locked<'a, K>) -> Locked<'a, K> {
        if state.store.output.is_routing_due() {
            self.route(state, TimeLimit::of_a_turn())
        } else {
            state
        }
    }

    fn route<'a>(&'a self, mut state: Locked<'a, K>, limit: TimeLimit) -> Locked<'a, K> {
        let State { kind, store } = &mut *state;
        let demand = kind.awaits_demand().then(|| kind.link_demand());
        let mut routing = store.output.begin_routing(store.accounts.accepted(), limit);
        let (count, weight) = (routing.run.len(), routing.run.weight());
        if weight > store.admission.capacity() as u128 / 2 {
            // Senders can fill one half while the filters look at the other.
            routing.longest = routing.longest.min(count.div_ceil(2));
        }
        if !store.metering.is_calling() {
            state.meter();
        }
        drop(state);

        let outcome = user_code(|| {
            routing.routes.apply_changes();
            K::route(self, &mut routing)?;
            let Routing { routes, run, verdict, .. } = &mut routing;
            verdict.has_room = routes.find_taker(demand.filter(|_| run.is_empty()));
            Ok(())
        });
        let outcome = outcome.and_then(|outcome| outcome).map_err(|error| self.blame(error));

        let mut state = if outcome.is_ok() { self.relock() } else { self.lock() };
        let (store, Routing { run, aside, delivered, dropped_copies, .. }) =
            (&mut state.store, &routing);
        store.count_delivered(*delivered, weight - run.weight() - aside.weight());
        let dropped = count - run.len() - aside.len() - delivered;
        store.accounts.drop_output(dropped);
        store.release_dropped(dropped);
        store.accounts.lose(*dropped_copies);
        store.output.end_routing(routing);
        if let Err(error) = outcome {
            store.accounts.count_errors(1);
            store.fail(Phase::Aborted, error);
        }
        state
    }
}
