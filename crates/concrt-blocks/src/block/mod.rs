//! One block's state, and the protocols by which blocks pass messages and endings.
//!
//! A [`Block`] is one lock over two things: a [`Store`], which is the state that every block has,
//! and a [`Kind`], which decides what this block does with its input. Neither knows the type of the
//! messages. Every operation has the same shape: [lock](Block::lock), change the state, and
//! [commit](Block::commit). The commit works out from the new state whom to wake and whether the
//! block needs a worker, and does those things after unlocking.
//!
//! # Invariants
//!
//! - No two blocks are locked together.
//! - No user code runs under a block's lock. The user's function runs in a *turn*, which is a job
//!   on a worker (`turn.rs`). Link filters and clones run while their thread has the *claim* on the
//!   output (`output/`). Wakers and destructors run after the commit has unlocked. A debug build
//!   checks this rule and the one above.
//! - A block tells its neighbors that it has ended through a queue of signals, and not by
//!   recursion, so the stack does not grow with the network.
//!
//! # Where things are
//!
//! - `admission/`: how a message gets in, and the senders that wait for room.
//! - `output/` and `links/`: how a result gets out, to a receiver or along a link.
//! - `waiting/`: everyone who waits for something other than room.
//! - `life.rs`, `wind_down.rs` and `endings/`: closing, failing and canceling.
//! - `bypass.rs`: a fast path for streams of single messages.
//! - `observer/`, `accounts.rs` and `inspection.rs`: what profiles and reports are told.
//! - `upstream.rs`: the blocks that lead to this one, and whether a message is on its way.

mod accounts;
mod activity;
#[allow(missing_debug_implementations, reason = "its hooks are exported only to the layer above")]
mod admission;
mod bypass;
mod commit;
mod control;
mod endings;
mod garbage;
mod handles;
mod inspection;
mod kind;
mod life;
mod links;
mod lock;
mod name;
mod neighbors;
mod observer;
mod output;
mod sizing;
mod store;
mod turn;
mod upstream;
mod waiting;
mod wind_down;

use std::any::Any;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use concrt_scheduler::internal::diagnostics::trace;
use concrt_scheduler::internal::jobs::Spawner;
use concrt_scheduler::internal::sync::Lock;
use concrt_scheduler::{Error, ErrorKind, Result};
use once_cell::race::OnceBox;

pub(crate) use self::accounts::Accounts;
pub use self::accounts::BlockStats;
pub(crate) use self::activity::as_block;
pub use self::admission::admit::Refusal;
pub(crate) use self::admission::admit::{Arrival, OfferState};
#[cfg(all(test, not(concrt_loom)))]
pub(crate) use self::admission::filter::Tag;
pub(crate) use self::admission::filter::{InputFilter, KeyHash, Predicate, Typed, Weigh};
pub(crate) use self::admission::pending::PendingSend;
pub(crate) use self::admission::reached::ReachedTargets;
pub(crate) use self::admission::router::RouterState;
pub use self::admission::router::{
    Forwarder, Recipient, Refused, Router, RouterLeftovers, RouterTargets,
};
use self::bypass::Bypasses;
pub(crate) use self::control::waker;
pub use self::endings::discard::{discard, is_discarding};
pub(crate) use self::endings::endpoint::Endpoint;
pub use self::endings::endpoint::{KeepOpen, Side, Tie, Tied};
pub(crate) use self::endings::interruption::Interruption;
pub(crate) use self::endings::owner::{Owner, SenderObserver};
pub use self::endings::owner::{dropping_after, owner_failure};
pub use self::endings::refused::drop_refused_messages;
pub(crate) use self::endings::refused::is_dropping_refused;
pub(crate) use self::endings::signal::Ending;
pub(crate) use self::garbage::drop_each;
use self::handles::Handles;
pub(crate) use self::handles::{AnyInlet, AnyOutlet, Cursor};
pub use self::handles::{Inlet, Outlet, WeakInlet};
pub(crate) use self::inspection::{Inspection, StagePosition};
pub use self::kind::Delivery;
use self::kind::KindFns;
pub(crate) use self::kind::{
    Gathers, Kind, LinkDemand, Notice, Pressure, Progress, ResultLimit, Status, WorkNeeded,
};
use self::life::LifeCycle;
pub use self::life::Phase;
pub(crate) use self::life::WhenUnread;
pub(crate) use self::links::edge::{Edge, RunTraffic};
use self::links::history::History;
pub(crate) use self::links::offer::{Copies, Value};
pub use self::links::route::Overflow;
pub(crate) use self::links::route::{LinkConfig, link};
pub(crate) use self::links::{LinkObserver, Port, history};
pub(crate) use self::lock::Locked;
pub use self::lock::user_code;
pub use self::name::Name;
pub use self::neighbors::{Neighbor, Participant};
pub(crate) use self::observer::description::{
    Choices, Chosen, Counts, Description, Role, Snapshot,
};
pub use self::observer::gauge::Gauge;
pub(crate) use self::observer::gauge::GaugeReading;
pub(crate) use self::observer::occupancy::{LaneCounts, Limit, Occupancy};
pub(crate) use self::observer::{BlockEvent, Interests, Meter, Observer, RunId};
pub(crate) use self::output::Claimant;
pub(crate) use self::output::readers::ReaderCall;
pub use self::output::readers::{ReaderEvent, ReaderId};
pub(crate) use self::output::reserve::{Reservation, Reserved};
pub(crate) use self::output::take::{Attempt, Destination, TakeOptions};
pub(crate) use self::sizing::Sizing;
pub(crate) use self::store::{Room, Store};
pub use self::waiting::condition::{Condition, Watch};

/// The capacity of a block that is built by hand and was given none.
pub(crate) const DEFAULT_CAPACITY: usize = 1024;

/// Returns `value`, an argument of the public API.
///
/// # Panics
/// If `value` is 0.
#[track_caller]
pub fn positive(argument: &str, value: usize) -> usize {
    assert!(value > 0, "`{argument}` must be at least 1");
    value
}

/// Returns `value`, an argument of the public API.
///
/// # Panics
/// If the duration is zero.
#[track_caller]
pub fn nonzero(argument: &str, value: Duration) -> Duration {
    assert!(!value.is_zero(), "`{argument}` must be longer than 0");
    value
}

/// What every block is built with.
pub(crate) struct Setup {
    pub(crate) name: Name,
    pub(crate) spawner: Spawner,
    pub(crate) capacity: usize,
    /// Set if the block chooses its own capacity, starting from `capacity`.
    pub(crate) sizing: Option<Box<Sizing>>,
    pub(crate) extras: Extras,
    pub(crate) when_unread: WhenUnread,
    /// The `Sender`s that the block keeps open while it lives, and that fail if it fails.
    pub(crate) ties: Vec<Arc<Endpoint>>,
    /// The block that receives this block's errors.
    pub(crate) errors_to: Option<Arc<Block>>,
    pub(crate) observer: &'static dyn Observer,
    /// The pipeline run of which the block is a stage.
    pub(crate) run: Option<RunId>,
}

/// The parts of a block that are used without its lock, and that most blocks lack.
#[derive(Default)]
pub(crate) struct Extras {
    pub(crate) filter: Option<InputFilter>,
    /// Set for a pipeline's source.
    pub(crate) interruption: Option<Interruption>,
    pub(crate) router: Option<RouterState>,
    pub(crate) gauges: Vec<Gauge>,
}

impl Setup {
    /// The setup of a block with no filter, no ties and a fixed capacity.
    pub(crate) fn new(
        name: Name,
        spawner: &Spawner,
        capacity: usize,
        observer: &'static dyn Observer,
    ) -> Self {
        Self {
            name,
            spawner: spawner.clone(),
            capacity,
            sizing: None,
            extras: Extras::default(),
            when_unread: WhenUnread::Drain,
            ties: Vec::new(),
            errors_to: None,
            observer,
            run: None,
        }
    }

    /// The setup of a block that concrt builds as a `part` of `whole`, such as a join's input
    /// buffer.
    pub(crate) fn part_of(whole: &Block, part: &str, capacity: usize) -> Self {
        let name = Name::new(Some(format!("{} {part}", whole.name()).into()), &"part");
        let usual = Self::new(name, &whole.spawner, capacity, whole.observer);
        Self { when_unread: WhenUnread::Unlink, ..usual }
    }

    /// Whether the capacity counts weights, and not messages.
    pub(crate) fn is_weighted(&self) -> bool {
        self.extras.filter.as_ref().is_some_and(InputFilter::has_weight)
    }
}

/// Everything that a block's lock guards.
pub(crate) struct BlockState {
    pub(crate) kind: Box<dyn Kind>,
    pub(crate) store: Store,
}

impl BlockState {
    /// Returns the kind with its concrete type, and the store. `K` must be this block's kind.
    #[inline]
    pub(crate) fn split<K: Kind>(&mut self) -> (&mut K, &mut Store) {
        let kind: &mut dyn Any = &mut *self.kind;
        (kind.downcast_mut().expect("a block keeps its kind"), &mut self.store)
    }
}

/// A message block of any kind, for messages of any type.
///
/// The order of the fields is fixed. A send through the bypass reads only `extras` and `bypasses`,
/// which lie among fields that never change, and so share no cache line with what a turn writes.
#[repr(C)]
pub struct Block {
    state: Lock<BlockState>,
    this: Weak<Self>,
    handles: Handles,
    name: Name,
    spawner: Spawner,
    extras: Option<Box<Extras>>,
    bypasses: OnceBox<Bypasses>,
    history: History,
    kind_fns: &'static KindFns,
    observer: &'static dyn Observer,
    delivery: Delivery,
}

impl Block {
    /// Builds a block, and returns its first inlet and outlet. `kind` makes the block's [`Kind`],
    /// and gets a weak reference to the block and its empty store.
    pub(crate) fn build<K: Kind>(
        setup: Setup,
        kind: impl FnOnce(&Weak<Self>, &mut Store) -> K,
    ) -> (AnyInlet, AnyOutlet) {
        let Setup { name, spawner, capacity, sizing, extras, when_unread, ties, observer, .. } =
            setup;
        let targets: Vec<_> = ties.iter().map(|tie| tie.block().clone()).collect();
        let has_extras = extras.filter.is_some()
            || extras.interruption.is_some()
            || extras.router.is_some()
            || !extras.gauges.is_empty();

        let mut role = Role::Holding;
        let block = Arc::new_cyclic(|this: &Weak<Self>| {
            let life = LifeCycle::new(spawner.keep_alive(), when_unread);
            let mut store = Store::new(life, capacity, sizing, observer.interests());
            for endpoint in ties {
                store.links.tie(Tied::at(endpoint, this.as_ptr().addr()));
            }
            let kind = Box::new(kind(this, &mut store));
            role = kind.describe().role;
            Self {
                delivery: kind.delivery(),
                state: Lock::new(BlockState { kind, store }),
                this: this.clone(),
                handles: Handles::default(),
                name,
                history: History::default(),
                kind_fns: KindFns::of::<K>(),
                observer,
                spawner,
                extras: has_extras.then(|| Box::new(extras)),
                bypasses: OnceBox::new(),
            }
        });

        block.notify_observer(BlockEvent::Built(role, setup.run));
        for target in &targets {
            block.sends_to(target);
        }
        if let Some(target) = setup.errors_to {
            block.add_neighbor(Neighbor::Errors(Arc::downgrade(&target)));
        }
        (AnyInlet::new(block.clone()), AnyOutlet::new(block, None))
    }

    /// Another reference to the block, which counts as neither an inlet nor an outlet.
    #[inline]
    pub fn arc(&self) -> Arc<Self> {
        self.this.upgrade().expect("a block is only reached through its `Arc`")
    }

    pub(crate) fn weak(&self) -> Weak<Self> {
        self.this.clone()
    }

    /// The name that errors and reports give the block.
    pub fn name(&self) -> &Arc<str> {
        self.name.get()
    }

    /// Where the block's turns run.
    pub fn spawner(&self) -> &Spawner {
        &self.spawner
    }

    /// How the block's output reaches its links and receivers.
    #[inline]
    pub fn delivery(&self) -> Delivery {
        self.delivery
    }

    pub(crate) fn handles(&self) -> &Handles {
        &self.handles
    }

    #[inline]
    pub(crate) fn filter(&self) -> Option<&InputFilter> {
        self.extras.as_ref()?.filter.as_ref()
    }

    #[inline]
    pub(crate) fn router(&self) -> Option<&RouterState> {
        self.extras.as_ref()?.router.as_ref()
    }

    pub(crate) fn read_gauges(&self) -> Vec<GaugeReading> {
        self.extras.iter().flat_map(|extras| &extras.gauges).map(Gauge::read).collect()
    }

    #[inline]
    fn interruption(&self) -> Option<&Interruption> {
        self.extras.as_ref()?.interruption.as_ref()
    }

    /// Checks that the block is used inside the simulation that built it, or outside all if none
    /// did. Every operation on a handle calls this, except its drop.
    ///
    /// # Panics
    /// If the block belongs to another simulated world than the calling thread.
    #[inline]
    pub fn check_world(&self) {
        self.spawner.world_tag().check(|| format!("the block {:?}", self.name()));
    }

    /// Names this block as the origin of an error in user code, and logs the error. Call this with
    /// no lock held.
    pub(crate) fn blame(&self, error: Error) -> Error {
        blame(self.name(), error)
    }

    /// Runs a filter, a clone or a destructor. Its panic is blamed on this block.
    #[inline]
    pub(crate) fn catch<R>(&self, code: impl FnOnce() -> R) -> Result<R> {
        user_code(code).map_err(|panic| self.blame(panic))
    }

    /// The error that a sender or a receiver gets once the block has ended: the block's failure, or
    /// else `Closed`.
    pub(crate) fn end_error(&self, store: &Store) -> Error {
        store
            .life
            .cause()
            .cloned()
            .unwrap_or_else(|| Error::from(ErrorKind::Closed).with_origin(self.name().clone()))
    }
}

/// Names the stage called `name` as the origin of `error`, and logs the error.
#[cold]
pub(crate) fn blame(name: &Arc<str>, error: Error) -> Error {
    let error = error.with_origin(name.clone());
    trace!(warn, "block error", block = name, error = error);
    error
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Block").field(self.name()).finish()
    }
}
