//! One block's state, and the protocols by which blocks pass messages and endings.
//!
//! A block is an [`Engine`]: one lock over a [`Store`], which every block has, and a [`Kind`], which
//! says what this block does with its input. Every operation has the same shape: lock, change the
//! state, then [`Engine::commit`], which works out what follows from the new state and does it after
//! unlocking.
//!
//! - No two blocks are locked together, and no user code runs under a block's lock. Functions run in
//!   the block's *turn* on a worker, filters and clones under the *claim* on its output, wakers and
//!   destructors in the commit. A debug build checks both.
//! - Blocks tell each other of endings by [`Signal`]s, which are worked off a list, so the stack
//!   does not grow with the network.

mod accounts;
mod admission;
mod admit;
mod charging;
mod commit;
mod discard;
mod endpoint;
mod entered;
mod garbage;
mod handled;
mod held_ending;
pub(crate) mod history;
mod inspection;
mod interruption;
mod kind;
mod life;
mod links;
mod lock;
mod metering;
mod name;
mod neighbors;
mod node;
mod output;
mod owner;
mod parcel;
mod party;
mod port;
mod prefetch;
mod queue;
mod record;
mod refused;
mod route;
mod routes;
mod routing;
mod screen;
mod signal;
mod store;
mod take;
mod time_limit;
mod waiting;
mod window;

use std::sync::{Arc, Weak};
use std::time::Duration;

use concrt_scheduler::Result;
use concrt_scheduler::internal::sync::Lock;
use concrt_scheduler::internal::{Dispatch, Place, Turn, world};
use once_cell::race::OnceBox;

pub(crate) use self::accounts::Accounts;
pub use self::accounts::BlockStats;
pub(crate) use self::admission::Permit;
pub(crate) use self::admit::{Admitted, Entry, Offer, Refusal};
pub use self::discard::{discard, is_discarding};
pub(crate) use self::endpoint::{Endpoint, Side};
pub use self::endpoint::{KeepOpen, Tie, Tied};
pub(crate) use self::entered::Entered;
pub(crate) use self::handled::{ActorNews, ActorProgress};
pub(crate) use self::inspection::Inspection;
pub(crate) use self::interruption::Interruption;
pub(crate) use self::kind::{Delivery, Gathers, Kind, Limit, LinkDemand, Progress, Status};
pub(crate) use self::life::{Phase, WhenUnread};
pub(crate) use self::links::{Edge, End, Ending, LinkObserver, Passage};
pub(crate) use self::lock::{Locked, user_code};
pub use self::name::Name;
pub(crate) use self::neighbors::{Neighbor, sends_to};
pub(crate) use self::output::Claimant;
pub(crate) use self::owner::{Owner, Witness};
pub use self::owner::{dropping_after, owner_failure};
pub(crate) use self::parcel::Parcel;
pub(crate) use self::party::Consumer;
pub use self::party::Party;
pub(crate) use self::port::{Attempt, Cursor, InPort, Node, OutPort, Reservation, Reserved, blame};
pub use self::port::{Inlet, Outlet};
pub(crate) use self::prefetch::{prefetch, prefetch_block};
pub(crate) use self::queue::{Queue, consume, longest_run, total, trim};
pub use self::record::OnRecord;
pub(crate) use self::refused::is_shedding;
pub use self::refused::shed_messages;
pub use self::route::Overflow;
pub(crate) use self::route::{Terms, link};
pub(crate) use self::routing::Routing;
pub(crate) use self::screen::{Filter, Screen, Tag};
pub(crate) use self::signal::{Signal, signal, signal_waker, waker};
pub(crate) use self::store::{Room, Store};
pub(crate) use self::time_limit::TimeLimit;
pub(crate) use self::waiting::{Condition, Watch};
use crate::profile::Role;
use crate::profile::report::{self, RunId, Slice};

/// The capacity of a block that was given none.
pub(crate) const DEFAULT_CAPACITY: usize = 1024;

/// Checks an argument of the public API.
#[track_caller]
pub fn positive(argument: &str, value: usize) -> usize {
    assert!(value > 0, "`{argument}` must be at least 1");
    value
}

/// As [`positive`], for a time.
#[track_caller]
pub fn nonzero(argument: &str, value: Duration) -> Duration {
    assert!(!value.is_zero(), "`{argument}` must be longer than 0");
    value
}

/// What every block is built with.
pub(crate) struct Setup<I> {
    pub(crate) name: Name,
    pub(crate) place: Place,
    pub(crate) capacity: usize,
    pub(crate) screen: Option<Box<Screen<I>>>,
    pub(crate) when_unread: WhenUnread,
    /// The senders that end no sooner than the block, and as it does.
    pub(crate) ties: Vec<Arc<Endpoint>>,
    /// Its role in a profile, if that is not the usual one of its kind.
    pub(crate) role: Option<Role>,
    /// The run of a pipeline that it is a stage of.
    pub(crate) run: Option<RunId>,
    /// Its first [`Limit`].
    pub(crate) limit: u64,
    /// The block of its ties that takes its errors.
    pub(crate) errors_to: Option<Arc<dyn Node>>,
}

impl<I> Setup<I> {
    /// For a block without options.
    pub(crate) fn new(name: Name, place: &Place, capacity: usize) -> Self {
        Self {
            name,
            place: place.clone(),
            capacity,
            screen: None,
            when_unread: WhenUnread::Drain,
            ties: Vec::new(),
            role: None,
            run: None,
            limit: u64::MAX,
            errors_to: None,
        }
    }

    /// For a block that concrt builds as a `part` of the block or agent called `whole`.
    pub(crate) fn part_of(whole: &str, part: &str, place: &Place, capacity: usize) -> Self {
        let name = Name::new(Some(format!("{whole} {part}").into()), &"part");
        Self { when_unread: WhenUnread::Unlink, ..Self::new(name, place, capacity) }
    }
}

pub(crate) struct State<K: Kind> {
    pub(crate) kind: K,
    pub(crate) store: Store<K::Out>,
}

/// A send through the window reads only the last fields, which so lie far from what a turn writes.
#[repr(C)]
pub(crate) struct Engine<K: Kind> {
    state: Lock<State<K>>,
    this: Weak<Self>,
    place: Place,
    handles: port::Handles,
    name: Name,
    pub(crate) shared: K::Shared,
    screen: Option<Box<Screen<K::In>>>,
    windows: OnceBox<window::Windows<K::In, K::Out>>,
}

impl<K: Kind> Engine<K> {
    /// Builds a block, whose kind may need to refer to it, or to prepare its store.
    pub(crate) fn build(
        setup: Setup<K::In>,
        kind: impl FnOnce(&Weak<Self>, &mut Store<K::Out>) -> K,
    ) -> (Inlet<K::In>, Outlet<K::Out>) {
        let Setup { name, place, capacity, screen, when_unread, ties, run, errors_to, .. } = setup;
        let (targets, mut role): (Vec<_>, _) =
            (ties.iter().map(|tie| tie.node().clone()).collect(), Role::Holding);
        let block = Arc::new_cyclic(|this: &Weak<Self>| {
            let mut store = Store::new(capacity, place.hold(), when_unread);
            for endpoint in ties {
                store.links.tie(Tied::at(endpoint, this.as_ptr().addr()));
            }
            let kind = kind(this, &mut store);
            role = kind.role().0;
            let shared = kind.share();
            let (state, this) = (Lock::new(State { kind, store }), this.clone());
            let (handles, windows) = Default::default();
            Self { state, this, place, handles, name, shared, screen, windows }
        });
        world::enrol(&block);
        report::made(&block, role, run);
        targets.iter().for_each(|target| sends_to(&block.node(), target));
        if let Some(target) = errors_to {
            block.add_neighbor(Neighbor::Errors(Arc::downgrade(&target)));
        }
        (Inlet::new(block.clone()), Outlet::new(block, None))
    }

    #[inline]
    pub(crate) fn arc(&self) -> Arc<Self> {
        self.this.upgrade().expect("a block is only reached through its `Arc`")
    }

    /// Runs a filter, a clone or a destructor. Its panic is blamed on this block.
    #[inline]
    pub(crate) fn catch<R>(&self, code: impl FnOnce() -> R) -> Result<R> {
        user_code(code).map_err(|panic| self.blame(panic))
    }
}

impl<K: Kind> Drop for Engine<K> {
    fn drop(&mut self) {
        if self.lock().store.links.was_ever_wired() {
            history::forget(std::ptr::from_mut(self).addr());
        }
    }
}

impl<K: Kind> Turn for Engine<K> {
    fn turn(self: Arc<Self>) {
        if K::DELIVERY == Delivery::Buffered {
            prefetch_block(&*self);
        }
        let slice = Slice::begin();
        self.take_turn();
        slice.into_iter().for_each(|slice| slice.end(self.name.get()));
    }
}

impl<K: Kind> Engine<K> {
    /// Passes on what is finished, does one step of work, and passes on its results.
    ///
    /// The block counts as scheduled except while user code runs, because only then can another
    /// turn be of use: to pass results on, or to run another lane.
    #[inline]
    fn take_turn(self: &Arc<Self>) {
        let mut state = self.route_in_turn(self.lock_for_turn());
        if state.kind.has_work(&state.store) {
            state.store.is_scheduled = false;
            state = K::work(self, state);
            if std::mem::replace(&mut state.store.is_scheduled, true) {
                // Another turn is on its way, and will clear the flag.
                return self.commit(self.route_in_turn(state));
            }
            state = self.route_in_turn(state);
        }
        state.store.is_scheduled = false;
        self.commit_lightly(state, Dispatch::Later);
    }
}
