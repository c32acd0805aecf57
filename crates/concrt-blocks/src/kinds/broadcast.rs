//! A queue that every link reads with a cursor of its own. A message leaves when all are past it.

use std::marker::PhantomData;

use concrt_scheduler::Result;

use super::buffer;
use crate::engine::{
    Claim, Core, InPort, Kind, Name, Offer, Queue, Route, Setup, Store, Tag, TimeLimit,
};
use crate::{Inlet, Outlet, Source};

struct Broadcast<T>(PhantomData<fn(T) -> T>);

pub(crate) fn build<T: Clone + Send + 'static>(setup: Setup<T>) -> (Inlet<T>, Outlet<T>) {
    Core::build(setup, |_| Broadcast(PhantomData))
}

impl<T: Clone + Send + 'static> Kind for Broadcast<T> {
    type In = T;
    type Out = T;
    const COPIES: bool = true;

    fn accept(&mut self, message: T, tag: Tag, store: &mut Store<T>) {
        buffer::pass_through(message, tag, store);
    }

    /// The first link gets what has been waiting for one. A later one starts with the next message.
    fn first_for_link(store: &Store<T>) -> u64 {
        if store.has_links() { store.ledger.accepted } else { 0 }
    }

    fn route(_: &Core<Self>, claim: &mut Claim<T>) -> Result<()> {
        let mut slowest: Option<usize> = None;
        for route in claim.routes.iter_mut() {
            let mut next = route.cursor.saturating_sub(claim.first) as usize;
            claim.dropped_copies += copy(&claim.run, &mut next, route, &mut claim.limit);
            route.cursor = claim.first + next as u64;
            slowest = Some(slowest.map_or(next, |slowest| slowest.min(next)));
        }
        for _ in 0..slowest.unwrap_or(0).min(claim.run.len()) {
            claim.delivered += 1;
            claim.run.pop();
        }
        Ok(())
    }

    /// A subscriber is a buffer of its own, of one message if the broadcast may be weighing them.
    fn subscribe(core: &Core<Self>, outlet: &Outlet<T>) -> Option<Outlet<T>> {
        let capacity = if core.is_screened() { 1 } else { core.lock().store.gate.capacity };
        let name = Name::new(Some(format!("{} subscriber", core.name.get()).into()), &"buffer");
        let setup =
            Setup { name, place: core.place.clone(), capacity, screen: None, needs_reader: true };
        let (inlet, subscription) = buffer::build(setup);
        outlet.link_target(&inlet).expect("a new buffer is open");
        Some(subscription)
    }
}

/// Copies `run` from `next` on, for as long as the link takes it. Returns how many copies it dropped.
fn copy<T: Clone>(
    run: &Queue<T>,
    next: &mut usize,
    route: &mut Route<T>,
    limit: &mut TimeLimit,
) -> u64 {
    if route.is_plain() && *next + 1 < run.len() {
        let (room, mut copies, mut taken) = (route.room(), Queue::default(), 0);
        let wanted = (*next..run.len()).take(room);
        let in_time = wanted.take_while(|&at| at == *next || limit.allows_another());
        copies.extend(in_time.filter_map(|at| run.get(at)).cloned(), Tag::UNIT);
        let count = copies.len();
        let dropped =
            count > 0 && route.offer_run(&mut copies, &mut taken, limit) == Offer::Dropped;
        *next += if dropped { count } else { taken };
        if dropped || room == 0 {
            return (count - taken) as u64;
        }
    }
    // One by one, also to get a place in the queue of a target that the run has just filled.
    let mut dropped = 0;
    while let Some(message) = run.get(*next) {
        match route.offer_copy(message) {
            Offer::Blocked => break,
            offer => dropped += u64::from(offer == Offer::Dropped),
        }
        *next += 1;
        if *next < run.len() && !limit.allows_another() {
            break;
        }
    }
    dropped
}
