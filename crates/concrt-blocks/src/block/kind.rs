//! What sets one kind of block apart from the others.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::Block;
use super::admission::entry::Arrival;
use super::handles::Cursor;
use super::links::offer::Copies;
use super::lock::Locked;
use super::observer::description::{Description, Role};
use super::output::reserve::Reservation;
use super::output::take::Attempt;
use super::store::Store;
use crate::budget::Share;

/// What a block does with its input. The value lives under the block's lock, so only the three
/// functions that are given the lock may run user code, and they unlock first.
pub(crate) trait Kind: Any + Send {
    /// Takes in messages that have been admitted. They are the latest in the accounts.
    fn accept(&mut self, arrival: Arrival<'_>, store: &mut Store);

    /// What the kind needs of its block now. Every commit asks.
    fn outlook(&self, _: &Store) -> Outlook {
        Outlook::default()
    }

    /// Whether the kind has something that it gives only to a taker, and when a link counts as one.
    fn demand(&self) -> Option<LinkDemand> {
        None
    }

    /// What keeps the kind from working faster. Every commit of a block that sizes itself asks.
    fn strain(&self, _: &Store) -> Strain {
        Strain::default()
    }

    /// Tells the store's meter what the kind is doing. Every commit calls it.
    #[inline]
    fn meter(&self, store: &mut Store) {
        let occupancy = store.occupancy(|| store.idle(store.accounts.held() > 0));
        store.metering.set(occupancy);
    }

    /// How the kind stands, for the end of the block, for waits and for reports.
    fn status(&self, store: &Store) -> Status {
        Status { could_start: store.accounts.held() == 0, ..Status::default() }
    }

    /// What the profile shows beside the accounts.
    fn describe(&self) -> Description {
        Description::of(Role::Holding)
    }

    /// Learns of something that has happened outside the block.
    fn notify(&mut self, _: Notice, _: &mut Store) {}

    /// Moves the finished results of running calls to the store, because one of those calls is slow
    /// or is about to wait. It tells whether that has set anything free.
    fn flush(&mut self, _: &mut Store) -> bool {
        false
    }

    /// Drops the input that a failed or canceled block will not process. It is called repeatedly.
    fn halt(&mut self, _: &mut Store) {}

    /// What the links are to get copies of, if they do not share out the output.
    fn copies(&self, _: &Store) -> Option<Copies> {
        None
    }

    /// Whether [`Kind::reserve`] may find a message that is not in the output. If not, the watchers
    /// are woken when that changes.
    fn may_give(&self, _: &Store, _: Option<&Cursor>) -> bool {
        false
    }

    /// The blocks behind this one for which it stands as one, from the first to the last.
    fn parts(&self) -> &[Arc<Block>] {
        &[]
    }

    /// How the output reaches links and receivers. It never changes.
    fn delivery(&self) -> Delivery;

    /// Does one step of work on a worker, if there is any.
    fn work<'a>(_: &'a Arc<Block>, state: Locked<'a>) -> Locked<'a>
    where
        Self: Sized,
    {
        state
    }

    /// Lets a kind that awaits demand serve a receiver who will not wait, on that one's thread.
    fn serve_now<'a>(_: &'a Arc<Block>, state: Locked<'a>) -> Locked<'a>
    where
        Self: Sized,
    {
        state
    }

    /// Claims what can be received.
    fn reserve(block: Arc<Block>, _: Option<&Cursor>) -> Attempt<Reservation>
    where
        Self: Sized,
    {
        block.reserve_queued(block.lock_for_taking())
    }
}

type Step = for<'a> fn(&'a Arc<Block>, Locked<'a>) -> Locked<'a>;

/// The functions of a [`Kind`] that have no `self`, and so cannot be in its vtable.
pub(super) struct Hooks {
    pub(super) work: Step,
    pub(super) serve_now: Step,
    pub(super) reserve: fn(Arc<Block>, Option<&Cursor>) -> Attempt<Reservation>,
}

impl Hooks {
    pub(super) fn of<K: Kind>() -> &'static Self {
        const { &Self { work: K::work, serve_now: K::serve_now, reserve: K::reserve } }
    }
}

/// What a kind needs of its block at one moment.
#[derive(Clone, Copy, Default)]
pub(crate) struct Outlook {
    /// How many turns would each find a step of work now.
    pub(crate) turns: u32,
    /// Those steps are known to be brief, so they are not worth waking a worker for.
    pub(crate) is_brief: bool,
    /// Messages that came now would change nothing for anyone until the block is next locked. So
    /// they may wait in the send window.
    pub(crate) input_can_wait: bool,
}

/// What a block that sizes itself needs to know of its kind.
#[derive(Clone, Copy, Default)]
pub(crate) struct Strain {
    /// How many lanes it needs messages for, or 0 if it has none.
    pub(crate) lanes: usize,
    /// How many messages have been accepted and not begun.
    pub(crate) queued: usize,
    /// A lane is idle for lack of a message that it could begin.
    pub(crate) is_starved: bool,
    /// A lane is idle for lack of room for its results.
    pub(crate) lacks_room: bool,
}

/// When a link counts as a taker, for a kind that gives on demand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LinkDemand {
    /// The link's target has room.
    Room,
    /// The link's target could start on a message at once.
    Start,
    /// The same, but a target that only stores messages need only have room.
    StartOrStore,
}

/// How a block's output reaches its links and receivers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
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
    /// Whether each taker gets a copy. Subscribers then come and go without closing the block.
    pub const fn copies(self) -> bool {
        matches!(self, Self::Broadcast | Self::Latest)
    }

    /// Whether all that can be received is in the output.
    pub(crate) const fn is_queued(self) -> bool {
        !matches!(self, Self::Latest | Self::Direct)
    }
}

/// Something that a kind is told.
#[derive(Clone, Copy)]
pub(crate) enum Notice {
    /// Something that it waits for has happened. The token is the kind's own.
    Wake(u64),
    /// It is to give what it has gathered, though more messages may come.
    Release,
    Limit(ResultLimit),
    /// The links have been offered [`Copies::Latest`] up to the number `end`, and one of them has
    /// taken the value before the number `read`.
    Copied {
        end: u64,
        read: u64,
    },
    /// The block has had no message for a while, and is to give back the memory of its queues.
    Idle,
}

/// How far a pipeline's source or junction may go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ResultLimit {
    /// How many results it may make in all.
    pub(crate) results: u64,
    /// The limit rises by one at a time, which the profile is to say.
    pub(crate) is_stepwise: bool,
}

/// How a kind stands, for the end of its block, for waits and for reports.
#[derive(Default)]
pub(crate) struct Status {
    /// It means something only once the block is closed.
    pub(crate) progress: Progress,
    /// A message that came now would not have to wait for an earlier one.
    pub(crate) could_start: bool,
    /// Since when, on the busy clock, a call has been running.
    pub(crate) busy_since: Option<Duration>,
    /// How many calls have begun and not returned.
    pub(crate) calls: usize,
    /// The user's code has asked to be called later.
    pub(crate) has_timer: bool,
    /// It has been told to look at its sources, and has not finished that.
    pub(crate) is_probing: bool,
    /// The sources that it takes from had a message when it last looked.
    pub(crate) has_offer: bool,
    /// It is sure to have a result for the next taker.
    pub(crate) withholds: bool,
    /// That result waits until a block beside this one has taken a message.
    pub(crate) is_sending: bool,
    /// How much an operator that gives on demand holds.
    pub(crate) withheld: usize,
    /// How many of the pending messages have had their call, and only have results to come. Users
    /// see those as processed.
    pub(crate) suspended: usize,
    /// The number of the first message that counts as processed but has results to come.
    pub(crate) unfinished: Option<u64>,
    pub(crate) gathers: Option<Gathers>,
    /// It stands for a chain that may want no more input after any message.
    pub(crate) may_stop: bool,
    /// A [`Notice::Release`] may get results from it.
    pub(crate) may_release: bool,
    /// How many values it keeps for reading.
    pub(crate) kept: usize,
    /// The budget that it waits for.
    pub(crate) awaited_budget: Option<Share>,
}

/// How far the kind of a closed block has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Progress {
    Working,
    /// It has processed its input, but may release more output.
    Processed,
    /// It will produce nothing more, and has given up its function.
    #[default]
    Retired,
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
