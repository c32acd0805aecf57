//! The one engine behind every block.
//!
//! A block is a [`Core`]: one lock over a [`Store`], which every block has, and a [`Kind`], which
//! says what this block does with its input. Every operation has the same shape: lock, change the
//! state, then [`Core::commit`], which works out what follows from the new state and does it after
//! unlocking.
//!
//! - No lock is taken under a block's lock, except those of its own batches and of the past.
//! - No user code runs under it. Functions run in the block's *turn* on a worker, filters and clones
//!   under its *claim*, wakers and destructors in the commit.
//! - Blocks tell each other of endings by [`Signal`]s, which are worked off a list, so the stack
//!   does not grow with the network.

mod admit;
mod claim;
mod commit;
mod gate;
mod node;
mod on_error;
mod pace;
pub(crate) mod parallel;
pub(crate) mod past;
mod port;
mod queue;
mod route;
pub(crate) mod serial;
mod store;
mod take;
mod trash;
mod wiring;

use std::panic::Location;
use std::sync::{Arc, Weak};
use std::time::Duration;

use concrt_scheduler::Result;
use concrt_scheduler::internal::sync::{Guard, Lock};
use concrt_scheduler::internal::{Dispatch, Place, Turn};
use once_cell::race::OnceBox;

pub(crate) use admit::{Entry, Refusal, Screen};
pub(crate) use claim::Claim;
pub(crate) use gate::Pass;
pub(crate) use node::{Condition, Inspection, Watch};
pub(crate) use on_error::OnError;
pub(crate) use port::{
    Attempt, Cursor, Handles, InPort, Node, OutPort, Reservation, Reserved, poker,
};
pub(crate) use queue::{Queue, Tag};
pub(crate) use route::{Filter, Offer, Route, TimeLimit};
pub(crate) use store::{Ledger, Phase, Store};
pub(crate) use wiring::{Edge, End, Ending, Signal, next_id, signal};

use crate::{Inlet, Outlet};

/// The capacity of a block that was given none.
pub(crate) const DEFAULT_CAPACITY: usize = 1024;

/// What one kind of block does. The value lives under the block's lock, so only the methods that
/// are given the core may run user code, and they unlock first.
pub(crate) trait Kind: Send + Sized + 'static {
    type In: Send + 'static;
    type Out: Send + 'static;

    /// Every link gets each message, and subscribers come and go without closing the block.
    const COPIES: bool = false;
    /// A message that no link wants is kept, rather than a failure.
    const SETS_ASIDE: bool = false;
    /// What can be received is in the outbox. If not, [`Kind::reserve`] finds it.
    const STORES: bool = true;
    /// Its messages are a timer's ticks, which never run out and so are not in flight.
    const TICKS: bool = false;

    /// Takes in an admitted message.
    fn accept(&mut self, message: Self::In, tag: Tag, store: &mut Store<Self::Out>);

    /// Takes in the first `count` messages of a run, or as many as it does before it closes.
    fn accept_run(
        &mut self,
        run: &mut Queue<Self::In>,
        count: usize,
        store: &mut Store<Self::Out>,
    ) {
        for _ in 0..count {
            if store.is_open()
                && let Some((message, _)) = run.pop()
            {
                store.count_input(1, 1);
                self.accept(message, Tag::UNIT, store);
            }
        }
    }

    /// Whether the input just accepted changes nothing for anyone, so the commit can be skipped.
    fn is_calm(&self, _: &Store<Self::Out>) -> bool {
        false
    }

    /// Whether [`Kind::work`] has something to do now.
    fn has_work(&self, _: &Store<Self::Out>) -> bool {
        false
    }

    /// Whether its turns are known to be brief.
    fn is_brief(&self) -> bool {
        false
    }

    /// Does one step of work on a worker.
    fn work<'a>(_: &'a Arc<Core<Self>>, state: Locked<'a, Self>) -> Locked<'a, Self> {
        state
    }

    /// Moves the finished results of running calls to the store, and tells whether it found any.
    fn flush(&mut self, _: &mut Store<Self::Out>) -> bool {
        false
    }

    /// Drops the input that a failed or canceled block will not process. It is called repeatedly.
    fn halt(&mut self, _: &mut Store<Self::Out>) {}

    /// A waker made by [`poker`] has been woken.
    fn poke(&mut self, _: &mut Store<Self::Out>) {}

    /// How far a closed block has come.
    fn progress(&self, _: &Store<Self::Out>) -> Progress {
        Progress::Retired
    }

    /// Whether the message with this number, counted from 0, has been processed.
    fn has_processed(&self, number: u64, store: &Store<Self::Out>) -> bool {
        number < store.ledger.processed
    }

    /// Since when, on the busy clock, user code has been running.
    fn busy_since(&self) -> Option<Duration> {
        None
    }

    /// Whether it will produce something later without further input.
    fn has_more_coming(&self) -> bool {
        self.has_timer()
    }

    /// Whether its user's code has asked to be called later.
    fn has_timer(&self) -> bool {
        false
    }

    /// Whether it has something that it releases only to a taker.
    fn seeks_taker(&self) -> bool {
        false
    }

    /// Whether it is sure to have a result for the next taker.
    fn withholds(&self) -> bool {
        self.seeks_taker()
    }

    /// Lets a kind that seeks a taker answer one that will not wait.
    fn answer<'a>(_: &'a Arc<Core<Self>>, state: Locked<'a, Self>) -> Locked<'a, Self> {
        state
    }

    /// The messages that it holds for reading, outside the outbox.
    fn kept(&self) -> usize {
        0
    }

    /// The cursor with which a new link starts.
    fn first_for_link(_: &Store<Self::Out>) -> u64 {
        0
    }

    /// Offers the claimed messages to the links. It may panic, as filters do.
    fn route(_: &Core<Self>, claim: &mut Claim<Self::Out>) -> Result<()> {
        claim.route_to_first_taker(Self::SETS_ASIDE)
    }

    /// Whether [`Kind::reserve`] may find a message outside the outbox. If not, the watchers are
    /// woken when that changes.
    fn may_give(&self, _: &Store<Self::Out>, _: Option<&Cursor>) -> bool {
        false
    }

    /// Claims what can be received.
    fn reserve(core: Arc<Core<Self>>, _: Option<&Cursor>) -> Attempt<Reservation<Self::Out>> {
        core.reserve_stored(core.lock_for_taking())
    }

    /// The outlet for a new subscriber, if that is not the block's own.
    fn subscribe(_: &Core<Self>, _: &Outlet<Self::Out>) -> Option<Outlet<Self::Out>> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Progress {
    Working,
    /// It has processed its input, but may release more output.
    Processed,
    /// It will produce nothing more, and has given up its function.
    Retired,
}

/// What every block is built with.
pub(crate) struct Setup<I> {
    pub(crate) name: Name,
    pub(crate) place: Place,
    pub(crate) capacity: usize,
    pub(crate) screen: Option<Box<Screen<I>>>,
    /// Once nobody can read the block, it unlinks from its sources and closes.
    pub(crate) needs_reader: bool,
}

/// A block's name. The default one is put together only if somebody asks.
#[derive(Debug)]
pub struct Name {
    /// Both are thin pointers, since every actor has two names.
    text: OnceBox<Arc<str>>,
    kind: &'static &'static str,
    site: &'static Location<'static>,
}

impl Name {
    /// The `given` name, or else `kind` and the call site.
    #[track_caller]
    pub fn new(given: Option<Arc<str>>, kind: &'static &'static str) -> Self {
        Self {
            text: given.map(Box::new).map_or_else(OnceBox::new, OnceBox::with_value),
            kind,
            site: Location::caller(),
        }
    }

    /// The text.
    pub fn get(&self) -> &Arc<str> {
        let (kind, file, line) = (self.kind, self.site.file(), self.site.line());
        self.text.get_or_init(|| Box::new(format!("{kind}@{file}:{line}").into()))
    }
}

pub(crate) struct State<K: Kind> {
    pub(crate) kind: K,
    pub(crate) store: Store<K::Out>,
}

pub(crate) type Locked<'a, K> = Guard<'a, State<K>>;

pub(crate) struct Core<K: Kind> {
    state: Lock<State<K>>,
    this: Weak<Self>,
    pub(crate) name: Name,
    pub(crate) place: Place,
    screen: Option<Box<Screen<K::In>>>,
    handles: Handles,
}

impl<K: Kind> Core<K> {
    /// Builds a block, whose kind may need to refer to it.
    pub(crate) fn build(
        setup: Setup<K::In>,
        kind: impl FnOnce(&Weak<Self>) -> K,
    ) -> (Inlet<K::In>, Outlet<K::Out>) {
        let Setup { name, place, capacity, screen, needs_reader } = setup;
        let store = Store::new(capacity, place.hold(), K::COPIES, needs_reader);
        let core = Arc::new_cyclic(|this| Self {
            state: Lock::new(State { kind: kind(this), store }),
            this: this.clone(),
            name,
            place,
            screen,
            handles: Handles::default(),
        });
        (Inlet::new(core.clone()), Outlet::new(core, None))
    }

    #[inline]
    pub(crate) fn lock(&self) -> Locked<'_, K> {
        self.state.lock()
    }

    #[inline]
    pub(crate) fn arc(&self) -> Arc<Self> {
        self.this.upgrade().expect("a block is only reached through its `Arc`")
    }
}

impl<K: Kind> Drop for Core<K> {
    fn drop(&mut self) {
        if self.lock().store.wiring.is_some() {
            past::forget(std::ptr::from_mut(self).addr());
        }
    }
}

impl<K: Kind> Turn for Core<K> {
    /// Passes on what is finished, does one step of work, and passes on its results.
    ///
    /// `scheduled` is clear only while user code runs, because only then can another turn be of
    /// use: to pass results on, or to run another lane.
    fn turn(self: Arc<Self>) {
        let mut state = self.route_in_turn(self.lock());
        if state.kind.has_work(&state.store) {
            state.store.scheduled = false;
            state = K::work(&self, state);
            if std::mem::replace(&mut state.store.scheduled, true) {
                // Another turn is on its way, and will clear the flag.
                return self.commit(self.route_in_turn(state));
            }
            state = self.route_in_turn(state);
        }
        state.store.scheduled = false;
        self.commit_as(state, Dispatch::Later);
    }
}
