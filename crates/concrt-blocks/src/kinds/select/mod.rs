//! The kind of block that takes messages from other blocks itself: choices, joins, merges and zips.
//!
//! A [`Selector`] watches the sources, and wakes the block when one may have something. Whoever has
//! taken the selector out of the block may use it.

pub(crate) mod choice;
pub(crate) mod join;
pub(crate) mod merge;
mod set;
mod side;
mod watched;
pub(crate) mod zip;

use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use concrt_scheduler::internal::{busy_clock, in_context};
use concrt_scheduler::{Error, ErrorKind, Result};

pub use self::set::OneOf;
pub(crate) use self::set::{BoxSet, List, Member};
pub(crate) use self::watched::Watched;
use crate::core::{
    Attempt, Claimant, Cursor, Delivery, Engine, Kind, Limit, Locked, Node, Outlet, Phase,
    Progress, Reservation, Reserved, Setup, Signal, State, Status, Store, Tag, WhenUnread, signal,
    user_code,
};
use crate::profile::Reading;

trait Selector<T>: Send {
    /// Watches the sources again, and then reserves what they can give.
    fn select(&mut self) -> Attempt<Reservation<T>>;

    /// Whether a source has been canceled.
    fn is_canceled(&self) -> bool;

    /// How many messages go into one result.
    fn width(&self) -> usize;
}

/// The token of a wake-up after which it looks at its sources even if it has no room. So it notices
/// their end.
pub(crate) const PROBE: u64 = 1;

/// When it takes messages.
const ONCE: u8 = 0;
const WHILE_ROOM: u8 = 1;
const ON_DEMAND: u8 = 2;

struct Select<T, const WHEN: u8> {
    selector: Option<Box<dyn Selector<T>>>,
    /// Since when the selector has been out. With neither, the block has retired.
    busy_since: Option<Duration>,
    is_woken: bool,
    /// The sources had a result when they were last asked.
    is_ready: bool,
    /// Its latest results used up the room.
    was_filled: bool,
    probe: Probe,
    limit: Limit,
    /// Its limit has ever risen by one at a time.
    was_stepwise: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Probe {
    None,
    Due,
    Running,
}

/// Builds the block, and then its selector, which needs the block to link to and to wake.
fn build<T: Send + 'static, const WHEN: u8>(
    setup: Setup<Infallible>,
    selector: impl FnOnce(&Arc<dyn Node>) -> Result<Box<dyn Selector<T>>>,
) -> Outlet<T> {
    let mut this = Weak::new();
    let is_stage = setup.when_unread == WhenUnread::Stop;
    let limit = Limit { results: setup.limit, is_stepwise: false };
    let when_unread = if is_stage { WhenUnread::Stop } else { WhenUnread::Unlink };
    let (inlet, outlet) = Engine::build(Setup { when_unread, ..setup }, |block, _| {
        this = block.clone();
        let busy_since = Some(busy_clock());
        Select::<T, WHEN> {
            selector: None,
            busy_since,
            is_woken: true,
            is_ready: false,
            was_filled: false,
            probe: Probe::None,
            limit,
            was_stepwise: false,
        }
    });
    let (block, selector) =
        (this.upgrade().expect("the outlet keeps it"), selector(&inlet.into_node()));
    let mut state = block.lock();
    state.kind.busy_since = None;
    match selector {
        Ok(selector) => state.kind.selector = Some(selector),
        Err(error) => state.store.fail(Phase::Halted, in_context(error, outlet.port.name())),
    }
    block.commit(state);
    outlet
}

impl<T: Send + 'static, const WHEN: u8> Select<T, WHEN> {
    /// How many results to take now.
    fn wanted(&self, store: &Store<T>) -> usize {
        match WHEN {
            ONCE => 1,
            WHILE_ROOM => store.admission.room().min(self.allowed(store)),
            _ => usize::from(store.output.is_empty() && store.output.has_room_downstream()),
        }
    }

    /// How many more results its limit allows.
    fn allowed(&self, store: &Store<T>) -> usize {
        let allowed = self.limit.results.saturating_sub(store.accounts.produced());
        usize::try_from(allowed).unwrap_or(usize::MAX)
    }

    fn take_out(&mut self, store: &mut Store<T>) -> Box<dyn Selector<T>> {
        if WHEN == ON_DEMAND {
            store.output.claim(Claimant::UserCode);
        }
        if self.probe == Probe::Due {
            self.probe = Probe::Running;
        }
        self.busy_since = Some(busy_clock());
        self.selector.take().expect("it is in")
    }

    fn put_back(&mut self, selector: Box<dyn Selector<T>>, results: usize, store: &mut Store<T>) {
        store.count_accepted(results * selector.width(), 0);
        store.count_next_processed(results * selector.width(), 0);
        (self.selector, self.busy_since) = (Some(selector), None);
        if self.probe == Probe::Running {
            self.probe = Probe::None;
        }
        if WHEN == ON_DEMAND {
            store.output.release();
        }
    }
}

/// Ends the block as its source ended.
fn follow<T>(end: Error, selector: &dyn Selector<T>) -> Signal {
    match end.kind() {
        ErrorKind::Closed => Signal::Close,
        _ if selector.is_canceled() => Signal::Fail(Phase::Canceled, end),
        _ => Signal::Fail(Phase::Draining, end),
    }
}

impl<T: Send + 'static, const WHEN: u8> Kind for Select<T, WHEN> {
    type In = Infallible;
    type Out = T;
    type Shared = ();
    const DELIVERY: Delivery = if WHEN == ON_DEMAND { Delivery::Direct } else { Delivery::Results };

    fn accept(&mut self, message: Infallible, _: Tag, _: &mut Store<T>) {
        match message {}
    }

    fn has_work(&self, store: &Store<T>) -> bool {
        let is_due = match WHEN {
            ONCE => self.is_woken,
            // Once full it waits for half of the room, so that it goes on in runs.
            WHILE_ROOM => {
                let least = if self.was_filled { store.admission.capacity() / 2 } else { 0 };
                (self.is_woken && store.admission.room() > least) || self.probe == Probe::Due
            }
            _ => {
                !store.output.is_claimed()
                    && (self.is_woken || (self.is_ready && self.wanted(store) > 0))
            }
        };
        self.selector.is_some() && (is_due || !store.life.is_open())
    }

    fn work<'a>(block: &'a Arc<Engine<Self>>, mut state: Locked<'a, Self>) -> Locked<'a, Self> {
        let State { kind, store } = &mut *state;
        if !store.life.is_open() {
            kind.is_ready = false;
            store.garbage.add(kind.selector.take());
            return state;
        }
        let (wanted, mut selector) = (kind.wanted(store), kind.take_out(store));
        kind.is_woken = false;
        block.commit(state);

        let mut results = Vec::new();
        let take = |mut reserved: Reservation<T>| {
            // Once it is closed or abandoned, what is sent to its sources is not for it.
            let count = if block.lock().store.life.is_open() {
                wanted.min(reserved.available())
            } else {
                0
            };
            reserved.take_into(count, &mut results);
        };
        // Leaving a copy untaken drops it, which is user code.
        let attempt = block.catch(|| selector.select().map(take)).unwrap_or_else(Attempt::Ended);
        if let Attempt::Ended(end) = &attempt {
            signal(&**block, follow(end.clone(), &*selector));
        }

        let mut state = block.lock();
        let (State { kind, store }, count) = (&mut *state, results.len());
        kind.put_back(selector, count, store);
        store.produce(|output| output.take_from(&mut results.into(), count, &[]));
        (kind.is_ready, kind.was_filled) =
            (matches!(attempt, Attempt::Got(())), store.admission.room() == 0);
        match WHEN {
            ONCE if count > 0 => store.life.close(),
            // With no room it has left messages, and nothing will announce those again.
            WHILE_ROOM => kind.is_woken |= count > 0 || (kind.is_ready && kind.allowed(store) > 0),
            _ => store.output.offer_again(),
        }
        state
    }

    fn limit(&mut self, limit: Limit) {
        self.limit = limit;
        self.was_stepwise |= limit.is_stepwise;
        self.is_woken |= self.is_ready && limit.results > 0;
    }

    fn amend(&self, reading: &mut Reading) {
        reading.choices.is_stepwise = self.was_stepwise;
    }

    fn wake(&mut self, token: u64, store: &mut Store<T>) {
        self.is_woken = true;
        if token == PROBE {
            self.probe = Probe::Due;
        }
        if WHEN == ON_DEMAND {
            store.output.announce();
        }
    }

    fn status(&self, _: &Store<T>) -> Status {
        let has_retired = self.selector.is_none() && self.busy_since.is_none();
        let progress = if has_retired { Progress::Retired } else { Progress::Working };
        Status {
            progress,
            busy_since: self.busy_since,
            withholds: self.awaits_demand(),
            has_offer: self.is_ready,
            is_probing: self.probe != Probe::None && !has_retired,
            ..Status::default()
        }
    }

    fn awaits_demand(&self) -> bool {
        WHEN == ON_DEMAND && self.is_ready
    }

    fn may_give(&self, store: &Store<T>, _: Option<&Cursor>) -> bool {
        WHEN == ON_DEMAND
            && store.life.is_open()
            && (self.is_ready || self.is_woken || store.output.is_claimed())
    }

    /// A non-greedy join gives a taker the messages straight from its sources, so it never holds
    /// any for one that has gone.
    fn reserve(block: Arc<Engine<Self>>, _: Option<&Cursor>) -> Attempt<Reservation<T>> {
        let mut state = block.lock_for_taking();
        let State { kind, store } = &mut *state;
        let is_direct = WHEN == ON_DEMAND && store.life.is_open();
        if !(is_direct
            && kind.selector.is_some()
            && store.output.is_empty()
            && !store.output.is_claimed())
        {
            // The sources have not been asked, and tell nobody of what they already hold. So the
            // taker must hear when whatever is in its way has gone, and this lock must be kept.
            if is_direct && store.output.takeable() == 0 {
                store.output.announce_release();
            }
            return block.reserve_queued(state);
        }
        let selector = Some(kind.take_out(store));
        drop(state);
        let mut direct = Direct { reserved: None, selector, taken: 0, block };
        let selector = direct.selector.as_deref_mut().expect("only the destructor takes it");
        let attempt = selector.select();
        if let Attempt::Ended(end) = &attempt {
            signal(&*direct.block, follow(end.clone(), selector));
        }
        attempt.map(|reserved| {
            direct.reserved = Some(reserved);
            Box::new(direct) as _
        })
    }
}

/// A reservation of the sources, made through the join.
struct Direct<T: Send + 'static, const WHEN: u8> {
    reserved: Option<Reservation<T>>,
    selector: Option<Box<dyn Selector<T>>>,
    taken: usize,
    block: Arc<Engine<Select<T, WHEN>>>,
}

impl<T: Send + 'static, const WHEN: u8> Reserved<T> for Direct<T, WHEN> {
    fn available(&self) -> usize {
        self.reserved.as_ref().map_or(0, |reserved| reserved.available())
    }

    fn take(&mut self) -> T {
        self.taken += 1;
        self.reserved.as_mut().expect("one is available").take()
    }
}

impl<T: Send + 'static, const WHEN: u8> Drop for Direct<T, WHEN> {
    fn drop(&mut self) {
        _ = user_code(|| self.reserved = None);
        let mut state = self.block.lock();
        let State { kind, store } = &mut *state;
        kind.put_back(self.selector.take().expect("only this takes it"), self.taken, store);
        store.accounts.produce(self.taken);
        store.accounts.deliver(self.taken);
        self.block.commit(state);
    }
}
