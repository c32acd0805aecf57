//! What sets one kind of block apart from the others.

use std::sync::Arc;
use std::time::Duration;

use concrt_scheduler::Result;
use concrt_scheduler::internal::Activity;

use super::{
    ActorProgress, Admitted, Attempt, Cursor, Engine, Locked, Node, Reservation, Routing, Store,
    Tag,
};
use crate::budget::Share;
use crate::profile::{Occupancy, Reading, Role};

/// A kind of block. The value lives under the block's lock, so only the methods that are given the
/// engine may run user code, and they unlock first.
pub(crate) trait Kind: Send + Sized + 'static {
    type In: Send + 'static;
    type Out: Send + 'static;
    /// What its senders use without the lock.
    type Shared: Default + Send + Sync;
    const DELIVERY: Delivery;

    /// It is called once, when the block is built.
    fn share(&self) -> Self::Shared {
        Self::Shared::default()
    }

    /// That of a pipeline's source.
    #[inline]
    fn interruption(_: &Self::Shared) -> Option<&super::Interruption> {
        None
    }

    /// Takes in an admitted message, which is the latest in the accounts.
    fn accept(&mut self, message: Self::In, tag: Tag, store: &mut Store<Self::Out>);

    /// Takes in admitted messages, which are the latest in the accounts.
    fn accept_run(&mut self, run: Admitted<'_, Self::In>, store: &mut Store<Self::Out>) {
        run.into_messages().for_each(|(message, tag)| self.accept(message, tag, store));
    }

    /// Whether [`Kind::work`] has something to do now.
    fn has_work(&self, _: &Store<Self::Out>) -> bool {
        false
    }

    /// Whether messages that came now would change nothing for anyone until the block is next locked,
    /// given that nobody waits to receive. If so, they may wait in the [send window](super::window).
    fn input_can_wait(&self, _: &Store<Self::Out>) -> bool {
        false
    }

    /// Whether it is a plain queue, which has no concern with what is taken from it.
    fn only_holds(&self) -> bool {
        false
    }

    /// Whether its turns are known to be brief.
    fn is_brief(&self) -> bool {
        false
    }

    /// Does one step of work on a worker.
    fn work<'a>(_: &'a Arc<Engine<Self>>, state: Locked<'a, Self>) -> Locked<'a, Self> {
        state
    }

    /// Moves the finished results of running calls to the store, and tells whether it found any.
    fn flush(&mut self, _: &mut Store<Self::Out>) -> bool {
        false
    }

    /// Takes a [`Signal::Wake`](super::Signal::Wake).
    fn wake(&mut self, _token: u64, _: &mut Store<Self::Out>) {}

    /// Takes a [`Signal::Release`](super::Signal::Release).
    fn release(&mut self) {}

    /// Takes a [`Signal::Limit`](super::Signal::Limit).
    fn limit(&mut self, _: Limit) {}

    /// Learns that an input has ended, or that the block takes none. It may be called repeatedly.
    fn lose_input(&self, _: &Store<Self::Out>) {}

    /// Brings the accounts up to date for one who reads them.
    fn catch_up(&self, _: &mut Store<Self::Out>) {}

    /// Drops the input that a failed or canceled block will not process. It is called repeatedly.
    fn halt(&mut self, _: &mut Store<Self::Out>) {}

    fn status(&self, _: &Store<Self::Out>) -> Status {
        Status::default()
    }

    /// What it is in a profile, and its width.
    fn role(&self) -> (Role, usize) {
        (if Self::DELIVERY == Delivery::Ticks { Role::Timer } else { Role::Holding }, 1)
    }

    /// Adds what its accounts do not tell.
    fn amend(&self, _: &mut Reading) {}

    /// As [`Activity::related`].
    fn related(&self, _: &Store<Self::Out>, _most: usize) -> Vec<Arc<dyn Activity>> {
        Vec::new()
    }

    /// Tells its ledger what its lanes are doing.
    #[inline]
    fn meter(&self, store: &mut Store<Self::Out>) {
        let holds = Self::DELIVERY != Delivery::Latest && store.accounts.held() > 0;
        store.note_occupancy(store.occupancy(|| store.idle(holds)));
    }

    /// If it only calls an actor or a function, and holds no results of it, what that is doing. That is `Runnable`
    /// exactly if it has work, given that the block is open and has no links.
    #[inline(always)]
    fn plain_occupancy(&self, _: &Store<Self::Out>) -> Option<Occupancy> {
        None
    }

    /// Whether a message that came now would not have to wait for an earlier one.
    fn could_start(&self, store: &Store<Self::Out>) -> bool {
        Self::DELIVERY == Delivery::Latest || store.accounts.held() == 0
    }

    /// The blocks behind it for which it stands as one, from the first to the last.
    fn parts(_: &Engine<Self>) -> Vec<Arc<dyn Node>> {
        Vec::new()
    }

    /// Whether it has something that it releases only to a taker.
    fn awaits_demand(&self) -> bool {
        false
    }

    /// When a link counts as a taker.
    fn link_demand(&self) -> LinkDemand {
        LinkDemand::Room
    }

    /// Lets a kind that awaits demand serve a taker who will not wait.
    fn serve_now<'a>(_: &'a Arc<Engine<Self>>, state: Locked<'a, Self>) -> Locked<'a, Self> {
        state
    }

    /// Offers the claimed messages to the links. It may panic, as filters do.
    fn route(_: &Engine<Self>, routing: &mut Routing<Self::Out>) -> Result<()> {
        routing.offer_in_link_order(Self::DELIVERY == Delivery::Buffered)
    }

    /// Whether [`Kind::reserve`] may find a message that is not queued. If not, the watchers are
    /// woken when that changes.
    fn may_give(&self, _: &Store<Self::Out>, _: Option<&Cursor>) -> bool {
        false
    }

    /// Claims what can be received.
    fn reserve(block: Arc<Engine<Self>>, _: Option<&Cursor>) -> Attempt<Reservation<Self::Out>> {
        block.reserve_queued(block.lock_for_taking())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LinkDemand {
    /// Its target has room.
    Room,
    /// Its target could start on a message at once.
    Start,
    /// The same, but a target that only stores messages need only have room.
    StartOrStore,
}

/// How a block's output reaches its links and receivers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Delivery {
    /// Each result goes to one taker, and one that no link wants is a failure.
    Results,
    /// Each message goes to one taker, and one that no link wants is set aside.
    Buffered,
    /// As results, but they never run out, and so do not count as in flight.
    Ticks,
    /// Every link gets a copy of each message.
    Broadcast,
    /// Every taker gets a copy of a value that the kind keeps.
    Latest,
    /// The kind makes a result only once a taker has asked.
    Direct,
}

impl Delivery {
    /// Whether subscribers come and go without closing the block.
    pub(crate) const fn copies(self) -> bool {
        matches!(self, Self::Broadcast | Self::Latest)
    }

    /// Whether all that can be received is in the store.
    pub(crate) const fn is_queued(self) -> bool {
        !matches!(self, Self::Latest | Self::Direct)
    }
}

/// How a kind stands, for the end of a block and for reports.
#[derive(Default)]
pub(crate) struct Status {
    /// It means something only once the block is closed.
    pub(crate) progress: Progress,
    /// Since when, on the busy clock, a call has been running.
    pub(crate) busy_since: Option<Duration>,
    /// How many calls have begun and not returned.
    pub(crate) calls: usize,
    /// Its user's code has asked to be called later.
    pub(crate) has_timer: bool,
    /// It has been told to look at its sources, and has not finished that.
    pub(crate) is_probing: bool,
    /// The sources that it takes from had a message when it last looked.
    pub(crate) has_offer: bool,
    /// It is sure to have a result for the next taker.
    pub(crate) withholds: bool,
    /// That result waits until a block beside it has taken a message.
    pub(crate) is_sending: bool,
    /// How much an operator that gives on demand holds.
    pub(crate) withheld: usize,
    /// The number of the first message that counts as processed but has results to come.
    pub(crate) unfinished: Option<u64>,
    pub(crate) gathers: Option<Gathers>,
    /// It stands for a chain that may want no more input after any message.
    pub(crate) may_stop: bool,
    /// A [`Signal::Release`](super::Signal::Release) may get results from it.
    pub(crate) may_release: bool,
    /// That of the actor which runs in its turns, and may outlast its messages.
    pub(crate) actor: Option<ActorProgress>,
    /// The values that it keeps for reading.
    pub(crate) kept: usize,
    /// The budget that it waits for.
    pub(crate) awaited_budget: Option<Share>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Progress {
    Working,
    /// It has processed its input, but may release more output.
    Processed,
    /// It will produce nothing more, and has given up its function.
    #[default]
    Retired,
}

impl Status {
    /// Whether an actor that has not ended runs in its turns.
    pub(crate) fn has_actor(&self) -> bool {
        self.actor.is_some_and(|actor| !actor.has_ended)
    }
}

/// What an operator keeps until a timer or the end of its input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gathers {
    Batches,
    /// One message, which the next supersedes.
    Latest,
    /// States, each of which should leave as seldom as possible.
    Totals,
    /// Whatever a user's behavior gives when it closes.
    Unknown,
}

/// How far a pipeline's source or junction may go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Limit {
    /// How many results it may make in all.
    pub(crate) results: u64,
    /// The limit rises by one at a time, which the profile is to say.
    pub(crate) is_stepwise: bool,
}
