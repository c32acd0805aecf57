//! What sets one kind of block apart from the others.

use std::any::Any;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Block;
use super::admission::admit::Arrival;
use super::handles::Cursor;
use super::links::offer::Copies;
use super::lock::Locked;
use super::observer::description::{Description, Role};
use super::output::reserve::Reservation;
use super::output::take::Attempt;
use super::store::Store;
use crate::budget::Share;

/// What a block does with its input: queue it, copy it, run code on it, or select from other
/// blocks.
///
/// The value lives under the block's lock, so its methods must not run user code. The exceptions
/// are the three functions without `self`, which unlock first.
pub(crate) trait Kind: Any + Send {
    /// Takes messages that have just been admitted. The store's accounts already count them.
    fn accept(&mut self, arrival: Arrival<'_>, store: &mut Store);

    /// Tells the commit whether the kind has work for a worker.
    fn work_needed(&self, _: &Store) -> WorkNeeded {
        WorkNeeded::default()
    }

    /// Whether the kind has a next step that should follow on the same worker, whose cache has its
    /// state. Otherwise that worker goes on with the results, and the next step may move.
    fn keeps_worker(&self, _: &Store) -> bool {
        false
    }

    /// `Some` if the kind holds results back until somebody is ready for one. The value says when a
    /// link counts as ready.
    fn demand(&self) -> Option<LinkDemand> {
        None
    }

    /// Tells the commit what keeps the kind from working faster. Only a block that chooses its own
    /// capacity asks.
    fn pressure(&self, _: &Store) -> Pressure {
        Pressure::default()
    }

    /// Tells the profile's meter what the kind is doing. Every commit calls this.
    #[inline]
    fn meter(&self, store: &mut Store) {
        let occupancy = store.occupancy(|| store.idle(store.accounts.held() > 0));
        store.metering.set(occupancy);
    }

    /// Describes the kind's work in progress, for the block's life cycle, for waits and for
    /// reports.
    fn status(&self, store: &Store) -> Status {
        Status { could_start: store.accounts.held() == 0, ..Status::default() }
    }

    /// What the profile shows beside the accounts.
    fn describe(&self) -> Description {
        Description::of(Role::Holding)
    }

    /// Learns of something that has happened outside the block.
    fn notify(&mut self, _: Notice, _: &mut Store) {}

    /// Moves the finished results of running steps to the store, because a call in one of those
    /// steps is slow or is about to wait. Returns whether any result or message was freed.
    fn flush(&mut self, _: &mut Store) -> bool {
        false
    }

    /// Drops the input that a failed or canceled block will not process. Every commit of such a
    /// block calls this.
    fn halt(&mut self, _: &mut Store) {}

    /// `Some` if every link gets a copy of each message, and `None` if each message goes to one
    /// link.
    fn copies(&self, _: &Store) -> Option<Copies> {
        None
    }

    /// Whether [`Kind::reserve`] may find a message that is not in the output. If this returns
    /// `false`, the kind must wake those who wait for an arrival when that changes.
    fn may_give(&self, _: &Store, _: Option<&Cursor>) -> bool {
        false
    }

    /// For the entrance of a chain of blocks that users see as one block: the other blocks of the
    /// chain, in order.
    fn parts(&self) -> &[Arc<Block>] {
        &[]
    }

    /// How the output reaches links and receivers. It never changes.
    fn delivery(&self) -> Delivery;

    /// Does one step of work on a worker, if there is any. A kind that runs user code commits, runs
    /// the code, and locks again. The caller commits the returned guard.
    fn work<'a>(_: &'a Arc<Block>, state: Locked<'a>) -> Locked<'a>
    where
        Self: Sized,
    {
        state
    }

    /// Makes a result on the calling thread, for a `try_receive` on a kind that gives results only
    /// on demand.
    fn serve_now<'a>(_: &'a Arc<Block>, state: Locked<'a>) -> Locked<'a>
    where
        Self: Sized,
    {
        state
    }

    /// Claims the messages that can be received, so that the caller can take or leave them.
    fn reserve(block: Arc<Block>, _: Option<&Cursor>) -> Attempt<Reservation>
    where
        Self: Sized,
    {
        block.reserve_queued(block.lock_for_taking())
    }
}

type StepFn = for<'a> fn(&'a Arc<Block>, Locked<'a>) -> Locked<'a>;

/// The functions of a [`Kind`] that have no `self`, and so cannot be in its vtable.
pub(super) struct KindFns {
    pub(super) work: StepFn,
    pub(super) serve_now: StepFn,
    pub(super) reserve: fn(Arc<Block>, Option<&Cursor>) -> Attempt<Reservation>,
}

impl KindFns {
    pub(super) fn of<K: Kind>() -> &'static Self {
        const { &Self { work: K::work, serve_now: K::serve_now, reserve: K::reserve } }
    }
}

/// Whether a kind has work for a worker.
#[derive(Clone, Copy, Default)]
pub(crate) struct WorkNeeded {
    /// How many steps could begin now, each in a turn of its own.
    pub(crate) turns: u32,
    /// The steps are known to be too short to be worth waking another worker for.
    pub(crate) is_brief: bool,
    /// A new message would give nobody anything to do before the block is next locked, so messages
    /// may wait in the send bypass.
    pub(crate) input_can_wait: bool,
}

/// What a block that sizes itself needs to know of its kind.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pressure {
    /// How many lanes the capacity must keep busy, or 0 for a kind without lanes.
    pub(crate) lanes: usize,
    /// How many messages have been accepted and not begun.
    pub(crate) queued: usize,
    /// A lane is idle for lack of a message that it could begin.
    pub(crate) is_starved: bool,
    /// A lane is idle for lack of room for its results.
    pub(crate) lacks_room: bool,
}

/// When a link counts as ready for a result that is given only on demand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LinkDemand {
    /// The link's target has room.
    Room,
    /// The link's target could start on a message at once.
    Start,
    /// The link's target could start on a message at once, or it is a buffer and has room.
    StartOrStore,
}

/// How a block's output reaches its links and receivers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// Each result goes to one link or receiver. A result that every link declines fails the block.
    Results,
    /// Each message goes to one link or receiver. A message that every link declines is kept for a
    /// receiver or a later link.
    Buffered,
    /// A timer's ticks. They are delivered like `Results`, but never run out, and so do not count
    /// as work in flight.
    Ticks,
    /// Every link gets a copy of each message.
    Broadcast,
    /// Every link and receiver gets a copy of a value that the kind keeps.
    Latest,
    /// The kind makes a result only once a link or a receiver has asked for it.
    Direct,
}

impl Delivery {
    /// Whether each link gets a copy. Subscribers then come and go without closing the block.
    pub const fn copies(self) -> bool {
        matches!(self, Self::Broadcast | Self::Latest)
    }

    /// Whether all that can be received is in the output.
    pub(crate) const fn is_queued(self) -> bool {
        !matches!(self, Self::Latest | Self::Direct)
    }
}

/// Something that has happened outside a block, and that its kind must know of.
#[derive(Clone, Copy)]
pub(crate) enum Notice {
    /// A waker of the kind was called. The number is the token that the kind gave to
    /// [`Block::waker`].
    Wake(u64),
    /// The kind is to pass on what it has gathered, such as a partial batch, though more messages
    /// may come.
    Release,
    /// The kind may make more results, or fewer.
    Limit(ResultLimit),
    /// Every link has been offered the [`Copies::Latest`] values that are numbered below `end`. The
    /// newest value that a link took is the one numbered `read - 1`.
    Copied { end: u64, read: u64 },
    /// The block has had no message for a while, and is to give back the memory of its queues.
    Idle,
}

/// A limit on the results of a pipeline's source, merge or zip, which keeps a run that may stop
/// early from taking messages that it would lose.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ResultLimit {
    /// How many results the block may make in all.
    pub(crate) results: u64,
    /// The limit rises by one at a time, which the profile is to say.
    pub(crate) is_stepwise: bool,
}

/// A kind's work in progress.
#[derive(Default)]
pub(crate) struct Status {
    /// How far the kind is from its end. This is meaningful only once the block is closed.
    pub(crate) progress: Progress,
    /// A message that came now would not have to wait for an earlier one.
    pub(crate) could_start: bool,
    /// Since when, on the busy clock, a call has been running.
    pub(crate) busy_since: Option<Duration>,
    /// How many calls have begun and not returned.
    pub(crate) calls: usize,
    /// The user's code has asked to be called later.
    pub(crate) has_timer: bool,
    /// A join, merge or zip has been told to check its sources, and has not finished the check.
    pub(crate) is_probing: bool,
    /// A join, merge or zip found a message in its sources when it last checked.
    pub(crate) has_offer: bool,
    /// The source from which an interleave's next message must come, if no other will do.
    pub(crate) awaited_input: Option<Weak<Block>>,
    /// The kind holds back a result, which it is sure to give to the next link or receiver that
    /// asks.
    pub(crate) withholds: bool,
    /// The result that is held back waits for a send to another block, as in a `tee`.
    pub(crate) is_sending: bool,
    /// How many messages an operator that gives on demand holds.
    pub(crate) withheld: usize,
    /// How many of the pending messages have had their call, and only have results to come. Users
    /// see those as processed.
    pub(crate) suspended: usize,
    /// The number of the first message that counts as processed but has results to come.
    pub(crate) unfinished: Option<u64>,
    /// What the operator keeps until a timer or the end of its input.
    pub(crate) gathers: Option<Gathers>,
    /// The block is the entrance of a chain that may stop taking input after any message.
    pub(crate) may_stop: bool,
    /// A [`Notice::Release`] may get results from the kind.
    pub(crate) may_release: bool,
    /// How many values the kind keeps after they are read, as an overwrite buffer does.
    pub(crate) kept: usize,
    /// The budget that the kind waits for.
    pub(crate) awaited_budget: Option<Share>,
}

impl Status {
    /// Whether the block has a result for the next link or receiver, in its output or on demand.
    pub(super) fn has_results(&self, store: &Store) -> bool {
        store.accounts.held() > self.kept as u64 || self.withholds
    }
}

/// How far the kind of a closed block has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Progress {
    /// The kind still has input to process.
    Working,
    /// The kind has processed its input, but may give more results.
    Processed,
    /// The kind will produce nothing more, and has let go of the user's function.
    #[default]
    TornDown,
}

/// What an operator keeps until a timer or the end of its input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gathers {
    /// Batches that are not full yet.
    Batches,
    /// One message, which the next supersedes.
    Latest,
    /// The states of a fold, each of which should leave as seldom as possible.
    Totals,
    /// Whatever a user's behavior gives when it closes.
    Unknown,
}
