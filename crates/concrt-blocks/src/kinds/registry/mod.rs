//! A block that puts each message in the mailbox of its key, and has an actor started for a key that has none.
//!
//! It has no queue. A sender looks up the mailbox and enters that, so a full key holds up nobody else.
//! A key keeps its place in the table until its actor has ended. If the mailbox closes before that, the
//! next message makes a new one, whose actor is started only then.
//!
//! A key whose actor has failed keeps its place too, with no actor, so that its next message can be
//! known as its recovery.

mod port;
mod spelling;
mod table;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use concrt_scheduler::internal::{Activity, error, world};
use concrt_scheduler::{Error, ErrorKind, Result};
use slab::Slab;

use self::table::{Address, Table};
use crate::core::{
    Delivery, Engine, InPort, Inlet, Kind, Locked, Name, Outlet, Phase, Progress, Setup, Signal,
    State, Status, Store, Tag, signal,
};

/// So many keys that have failed are watched for a recovery. Of the others only the first failure is kept.
const MOST_FAILED_KEYS: usize = 1024;

/// What an actor of a registry is started with.
pub struct Member<K, M> {
    /// Its key.
    pub key: K,
    /// Its mailbox, which holds a message.
    pub mailbox: (Inlet<M>, Outlet<M>),
    /// To be called with its outcome, when it has ended and its state is dropped.
    pub on_end: Box<dyn FnOnce(Result<()>) + Send>,
}

impl<K, M> std::fmt::Debug for Member<K, M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Member").field(&self.mailbox.0).finish()
    }
}

pub(crate) type Start<K, M> = Arc<dyn Fn(Member<K, M>) + Send + Sync>;

/// Its messages are keys and `M`, but come by another [`port`] than the engine's own.
pub(crate) struct Registry<K, M> {
    table: Arc<Table<K, M>>,
    /// How many keys have an actor, and the number of the latest.
    active: usize,
    latest_number: u64,
    /// The mailboxes that permits wait at.
    detours: Slab<Arc<dyn InPort<M>>>,
    /// `None` once it has retired.
    start: Option<Start<K, M>>,
    /// That of the mailboxes.
    name: Name,
    /// The phase that the mailboxes have been told of.
    told: Phase,
    /// By number, the keys whose latest actor has failed. The first failure is the block's own at the end.
    failures: BTreeMap<u64, Error>,
}

type Block<K, M> = Engine<Registry<K, M>>;
type KeyedInlet<K, M> = Inlet<(K, M)>;

/// The capacity is that of each mailbox.
pub(crate) fn build<K: Hash + Eq + Clone + Send + 'static, M: Send + 'static>(
    setup: Setup<Infallible>,
    start: Start<K, M>,
) -> (KeyedInlet<K, M>, Arc<Block<K, M>>) {
    let (mut this, name, start) = (Weak::new(), setup.name.clone(), Some(start));
    let _ends = Engine::build(setup, |block, _| {
        this = block.clone();
        let (table, active, latest_number, detours, failures) = Default::default();
        Registry { table, active, latest_number, detours, start, name, told: Phase::Open, failures }
    });
    let block = this.upgrade().expect("its ends keep it");
    (Inlet::new(block.clone()), block)
}

impl<K: Hash + Eq + Clone + Send + 'static, M: Send + 'static> Block<K, M> {
    /// How many keys have an actor.
    pub(crate) fn active(&self) -> usize {
        self.lock().kind.active
    }

    fn start(&self, start: &Start<K, M>, at: Address, key: K, mailbox: (Inlet<M>, Outlet<M>)) {
        let this = self.arc();
        start(Member { key, mailbox, on_end: Box::new(move |outcome| this.on_end(at, outcome)) });
    }

    /// The registry's error for the `failure` of the key at this address.
    fn name_key(&self, at: Address, failure: Error) -> Error {
        let key = self.with_key(at, spelling::spell).unwrap_or_else(|_| "?".into());
        let origin = format!("{}[{key}]", self.name()).into();
        error(failure.kind(), Some(&origin), failure)
    }

    fn on_end(&self, at: Address, outcome: Result<()>) {
        let failure = outcome.err().filter(is_failure).map(|failure| self.name_key(at, failure));
        let mut state = self.lock();
        let State { kind, store } = &mut *state;
        let mut shard = self.shared.lock(at.hash);
        let slot = shard.get(at).expect("a key stays until its actor ends");
        let Some(next) = slot.next.take() else {
            kind.active -= 1;
            if failure.is_none() || kind.failures.len() >= MOST_FAILED_KEYS {
                store.garbage.add(shard.remove(at));
            }
            match failure {
                Some(failure) if kind.failures.len() <= MOST_FAILED_KEYS => {
                    kind.failures.insert(at.number, failure);
                }
                failure => store.garbage.add_all(failure),
            }
            drop(shard);
            return self.commit(state);
        };
        let (inlet, start) = (slot.mailbox.clone(), kind.start.clone().expect("it has a member"));
        drop(shard);
        self.commit(state);
        self.start(&start, at, next.key, (inlet, next.outlet));
    }
}

/// A message is processed once it is in its mailbox.
fn count(messages: usize, store: &mut Store<Infallible>) {
    store.count_accepted(messages, 0);
    store.count_next_processed(messages, 0);
}

/// An actor that was asked to stop has not failed.
fn is_failure(error: &Error) -> bool {
    error.kind() != ErrorKind::Canceled
}

impl<K: Send + 'static, M: Send + 'static> Kind for Registry<K, M> {
    type In = Infallible;
    type Out = Infallible;
    type Shared = Arc<Table<K, M>>;
    const DELIVERY: Delivery = Delivery::Buffered;

    fn share(&self) -> Self::Shared {
        self.table.clone()
    }

    fn lose_input(&self, store: &Store<Infallible>) {
        self.table.lose_input(!store.life.is_open());
    }

    fn catch_up(&self, store: &mut Store<Infallible>) {
        count(self.table.take_entries(), store);
    }

    fn accept(&mut self, message: Infallible, _: Tag, _: &mut Store<Infallible>) {
        match message {}
    }

    #[inline]
    fn has_work(&self, store: &Store<Infallible>) -> bool {
        let may_retire = !store.life.is_open() && self.active == 0 && self.start.is_some();
        store.life.phase() > self.told || may_retire
    }

    /// Passes its own end on to the mailboxes, or retires.
    fn work<'a>(block: &'a Arc<Engine<Self>>, mut state: Locked<'a, Self>) -> Locked<'a, Self> {
        let State { kind, store } = &mut *state;
        kind.told = store.life.phase();
        if kind.active == 0 {
            for failure in std::mem::take(&mut kind.failures).into_values() {
                if store.life.cause().is_some() {
                    // The first stands for it.
                    world::mark_seen(&failure);
                }
                store.fail(Phase::Draining, failure);
            }
            store.garbage.add_all(kind.table.take_all());
            store.retire(kind.start.take());
            return state;
        }
        let (phase, cause) = (kind.told, store.life.cause().cloned());
        let mailboxes = kind.table.mailboxes(usize::MAX);
        drop(state);
        for mailbox in mailboxes {
            signal(&*mailbox, cause.clone().map_or(Signal::Close, |it| Signal::Fail(phase, it)));
        }
        drop(cause);
        block.lock()
    }

    fn status(&self, _: &Store<Infallible>) -> Status {
        let progress = if self.start.is_some() { Progress::Working } else { Progress::Retired };
        Status { progress, ..Status::default() }
    }

    /// While it is open only a full mailbox can hold anybody up.
    fn related(&self, store: &Store<Infallible>, most: usize) -> Vec<Arc<dyn Activity>> {
        let mailboxes = match store.life.is_open() {
            true => self.detours.iter().take(most).map(|(_, it)| it.clone()).collect(),
            false => self.table.mailboxes(most),
        };
        mailboxes.into_iter().map(|mailbox| mailbox as _).collect()
    }
}
