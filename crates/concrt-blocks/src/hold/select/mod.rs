//! The kind of block that takes messages from other blocks itself: choices, joins, merges, zips and
//! interleaves.
//!
//! A [`Selector`] watches the sources, and wakes the block when one may have something. A turn or a
//! receiver takes the selector out of the block to use it, because it locks the sources.

pub(crate) mod choice;
mod input;
pub(crate) mod interleave;
pub(crate) mod join;
pub(crate) mod merge;
mod set;
mod watched;
pub(crate) mod zip;

use std::sync::{Arc, Weak};
use std::time::Duration;

use concrt_scheduler::internal::clock::busy_clock;
use concrt_scheduler::{Error, ErrorKind, Result};

pub use self::set::OneOf;
pub(crate) use self::set::{Combine, Label, SetMember, SourceSet, take_one, take_several};
pub(crate) use self::watched::WatchedSources;
use crate::block::{
    AnyOutlet, Arrival, Attempt, Block, Choices, Claimant, Cursor, Delivery, Description, Kind,
    LinkDemand, Locked, Notice, Phase, Pressure, Progress, Reservation, Reserved, ResultLimit,
    Role, Room, Setup, Status, Store, WhenUnread, WorkNeeded, user_code,
};
use crate::chunk::{Buffer, Chunk};

/// What differs between a choice, a join, a merge, a zip and an interleave.
trait Selector: Send {
    /// Watches the sources again, and then reserves what they can give.
    fn select(&mut self) -> Attempt<Reservation>;

    /// Makes up to `wanted` results from what `select` has `reserved`.
    fn take(&mut self, mut reserved: Reservation, wanted: usize, into: &mut Buffer) {
        reserved.take(wanted.min(reserved.available()), into);
    }

    /// The source from which the next message must come, if no other will do.
    fn awaited_input(&self) -> Option<&Arc<Block>> {
        None
    }

    /// Whether a source has been canceled.
    fn is_canceled(&self) -> bool;

    /// How many messages go into one result.
    fn width(&self) -> usize;
}

/// The token of a wake-up after which the block looks at its sources even if it has no room, and so
/// notices their end.
pub(crate) const PROBE: u64 = 1;

/// When the block takes messages.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TakePolicy {
    /// As soon as there is one, and then the block closes.
    Once,
    /// For as long as there is room for results.
    WhileRoom,
    /// Only when a link or a receiver is ready for the result.
    OnDemand,
}

struct Select {
    policy: TakePolicy,
    /// `None` while it is in use, and once the block is torn down.
    selector: Option<Box<dyn Selector>>,
    /// Set while the selector is in use.
    busy_since: Option<Duration>,
    /// A source may have changed since the selector last looked.
    is_woken: bool,
    /// The sources had a result when they were last asked.
    is_ready: bool,
    /// The latest results have used up the room.
    was_filled: bool,
    probe: Probe,
    /// The most results that the block may make in all.
    limit: u64,
    /// The limit has ever risen by one at a time.
    was_stepwise: bool,
    /// The selector's latest [`Selector::awaited_input`].
    awaited_input: Option<Weak<Block>>,
    /// Scratch space for the results of a step.
    results: Chunk,
}

/// The state of a check of the sources that [`PROBE`] has asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Probe {
    None,
    Due,
    Running,
}

/// Builds the block, and then its selector, which needs the block to link to and to wake. The block
/// makes no more results than `limit` until it is given another.
fn build(
    setup: Setup,
    policy: TakePolicy,
    limit: u64,
    selector: impl FnOnce(&Arc<Block>) -> Result<Box<dyn Selector>>,
) -> AnyOutlet {
    let is_stage = setup.when_unread == WhenUnread::Stop;
    let when_unread = if is_stage { WhenUnread::Stop } else { WhenUnread::Unlink };
    let (inlet, outlet) = Block::build(Setup { when_unread, ..setup }, |_, _| Select {
        policy,
        selector: None,
        busy_since: Some(busy_clock()),
        is_woken: true,
        is_ready: false,
        was_filled: false,
        probe: Probe::None,
        limit,
        was_stepwise: false,
        awaited_input: None,
        results: Chunk::default(),
    });
    let block = inlet.into_block();
    let selector = selector(&block);

    let mut state = block.lock();
    let (select, store) = state.split::<Select>();
    select.busy_since = None;
    match selector {
        Ok(selector) => select.keep(selector),
        Err(error) => store.fail(Phase::Halted, error.with_origin(block.name().clone())),
    }
    block.commit(state);
    outlet
}

impl Select {
    /// How many results to take now.
    fn wanted(&self, store: &Store) -> usize {
        match self.policy {
            TakePolicy::Once => 1,
            TakePolicy::WhileRoom => self.room(store).left.min(self.allowed(store)),
            TakePolicy::OnDemand => {
                usize::from(store.output.is_empty() && store.output.has_room_downstream())
            }
        }
    }

    fn room(&self, store: &Store) -> Room {
        store.room_for_results(1, usize::MAX)
    }

    /// How many more results the limit allows.
    fn allowed(&self, store: &Store) -> usize {
        usize::try_from(self.limit.saturating_sub(store.accounts.produced())).unwrap_or(usize::MAX)
    }

    fn has_work(&self, store: &Store) -> bool {
        let is_due = match self.policy {
            TakePolicy::Once => self.is_woken,
            // Once full, the block waits for half of the room, so that it goes on in long steps.
            TakePolicy::WhileRoom => {
                let room = self.room(store);
                let has_room = if self.was_filled { room.is_ample() } else { room.left > 0 };
                (self.is_woken && has_room) || self.probe == Probe::Due
            }
            TakePolicy::OnDemand => {
                !store.output.is_claimed()
                    && (self.is_woken || (self.is_ready && self.wanted(store) > 0))
            }
        };
        self.selector.is_some() && (is_due || !store.life.is_open())
    }

    fn awaits_demand(&self) -> bool {
        self.policy == TakePolicy::OnDemand && self.is_ready
    }

    fn take_out(&mut self, store: &mut Store) -> Box<dyn Selector> {
        if self.policy == TakePolicy::OnDemand {
            store.output.claim(Claimant::UserCode);
        }
        if self.probe == Probe::Due {
            self.probe = Probe::Running;
        }
        self.busy_since = Some(busy_clock());
        self.selector.take().expect("the selector is not in use")
    }

    fn keep(&mut self, selector: Box<dyn Selector>) {
        self.awaited_input = selector.awaited_input().map(Arc::downgrade);
        self.selector = Some(selector);
    }

    fn put_back(&mut self, selector: Box<dyn Selector>, results: usize, store: &mut Store) {
        store.count_accepted(results * selector.width(), 0);
        store.count_next_processed(results * selector.width(), 0);
        self.keep(selector);
        self.busy_since = None;
        if self.probe == Probe::Running {
            self.probe = Probe::None;
        }
        if self.policy == TakePolicy::OnDemand {
            store.output.release();
        }
    }
}

/// Ends `block` as its source has ended.
fn follow(block: &Block, end: Error, selector: &dyn Selector) {
    match end.kind() {
        ErrorKind::Closed => block.close(),
        _ if selector.is_canceled() => block.fail(Phase::Canceled, end),
        _ => block.fail(Phase::Draining, end),
    }
}

impl Kind for Select {
    fn delivery(&self) -> Delivery {
        if self.policy == TakePolicy::OnDemand { Delivery::Direct } else { Delivery::Results }
    }

    fn accept(&mut self, _: Arrival<'_>, _: &mut Store) {
        unreachable!("it has no inlet");
    }

    fn work_needed(&self, store: &Store) -> WorkNeeded {
        WorkNeeded { turns: self.has_work(store).into(), ..WorkNeeded::default() }
    }

    fn demand(&self) -> Option<LinkDemand> {
        self.awaits_demand().then_some(LinkDemand::Room)
    }

    fn pressure(&self, store: &Store) -> Pressure {
        let lacks_room = self.was_filled && self.is_ready && self.allowed(store) > 0;
        Pressure { lacks_room, ..Pressure::default() }
    }

    fn status(&self, store: &Store) -> Status {
        let is_torn_down = self.selector.is_none() && self.busy_since.is_none();
        Status {
            progress: if is_torn_down { Progress::TornDown } else { Progress::Working },
            could_start: store.accounts.held() == 0,
            busy_since: self.busy_since,
            withholds: self.awaits_demand(),
            has_offer: self.is_ready,
            awaited_input: self.awaited_input.clone(),
            is_probing: self.probe != Probe::None && !is_torn_down,
            ..Status::default()
        }
    }

    fn describe(&self) -> Description {
        let choices = Choices { is_stepwise: self.was_stepwise, ..Choices::default() };
        Description { choices, ..Description::of(Role::Holding) }
    }

    fn notify(&mut self, notice: Notice, store: &mut Store) {
        match notice {
            Notice::Limit(ResultLimit { results, is_stepwise }) => {
                self.limit = results;
                self.was_stepwise |= is_stepwise;
                self.is_woken |= self.is_ready && results > 0;
            }
            Notice::Wake(token) => {
                self.is_woken = true;
                if token == PROBE {
                    self.probe = Probe::Due;
                }
                if self.policy == TakePolicy::OnDemand {
                    store.output.announce();
                }
            }
            Notice::Idle => self.results.free_if_empty(),
            _ => {}
        }
    }

    fn may_give(&self, store: &Store, _: Option<&Cursor>) -> bool {
        self.policy == TakePolicy::OnDemand
            && store.life.is_open()
            && (self.is_ready || self.is_woken || store.output.is_claimed())
    }

    fn work<'a>(block: &'a Arc<Block>, mut state: Locked<'a>) -> Locked<'a> {
        let (select, store) = state.split::<Self>();
        if !select.has_work(store) {
            return state;
        }
        if !store.life.is_open() {
            select.is_ready = false;
            store.garbage.add(select.selector.take());
            return state;
        }
        let wanted = select.wanted(store);
        let mut selector = select.take_out(store);
        let mut results = std::mem::take(&mut select.results);
        select.is_woken = false;
        block.commit(state);

        let select_and_take = || {
            selector.select().map(|reserved| {
                // Once the block is closed or abandoned, what is sent to its sources is not for it.
                let wanted = if block.is_open() { wanted } else { 0 };
                selector.take(reserved, wanted, &mut results.messages);
            })
        };
        // An interleave runs user code, and so does dropping a copy that is left untaken.
        let attempt = block.catch(select_and_take).unwrap_or_else(Attempt::Ended);
        if let Attempt::Ended(end) = &attempt {
            follow(block, end.clone(), &*selector);
        }

        let mut state = block.lock();
        let (select, store) = state.split::<Self>();
        let count = results.len();
        select.put_back(selector, count, store);
        store.produce(|output| output.append_all(&mut results));
        select.results = results;
        select.is_ready = matches!(attempt, Attempt::Got(()));
        select.was_filled = select.room(store).left == 0;
        match select.policy {
            TakePolicy::Once if count > 0 => store.life.close(),
            // With no room, the block has left messages, and nothing will announce those again.
            TakePolicy::WhileRoom => {
                select.is_woken |= count > 0 || (select.is_ready && select.allowed(store) > 0)
            }
            _ => store.output.offer_again(),
        }
        state
    }

    /// A non-greedy join gives a receiver the messages straight from its sources, so it never holds
    /// any for one that has gone.
    fn reserve(block: Arc<Block>, _: Option<&Cursor>) -> Attempt<Reservation> {
        let mut state = block.lock_for_taking();
        let (select, store) = state.split::<Self>();
        let is_direct = select.policy == TakePolicy::OnDemand && store.life.is_open();
        let is_free =
            select.selector.is_some() && store.output.is_empty() && !store.output.is_claimed();
        if !(is_direct && is_free) {
            // The sources have not been asked, and tell nobody of what they already hold. So the
            // receiver must be woken when whatever is in its way has gone, and this lock must be
            // kept.
            if is_direct && store.output.takeable() == 0 {
                store.output.announce_release();
            }
            return block.reserve_queued(state);
        }
        let selector = Some(select.take_out(store));
        drop(state);

        let mut direct = Direct { reserved: None, selector, taken: 0, block };
        let selector = direct.selector.as_deref_mut().expect("only the destructor takes it");
        let attempt = selector.select();
        if let Attempt::Ended(end) = &attempt {
            follow(&direct.block, end.clone(), selector);
        }
        attempt.map(|reserved| {
            direct.reserved = Some(reserved);
            Box::new(direct) as _
        })
    }
}

/// A reservation of the sources, made through the join.
struct Direct {
    reserved: Option<Reservation>,
    selector: Option<Box<dyn Selector>>,
    taken: usize,
    block: Arc<Block>,
}

impl Reserved for Direct {
    fn available(&self) -> usize {
        self.reserved.as_ref().map_or(0, |reserved| reserved.available())
    }

    fn take(&mut self, count: usize, into: &mut Buffer) {
        self.taken += count;
        self.reserved.as_mut().expect("one is available").take(count, into);
    }
}

impl Drop for Direct {
    fn drop(&mut self) {
        _ = user_code(|| self.reserved = None);
        let mut state = self.block.lock();
        let (select, store) = state.split::<Select>();
        select.put_back(self.selector.take().expect("only this takes it"), self.taken, store);
        store.accounts.produce(self.taken);
        store.accounts.deliver(self.taken);
        self.block.commit(state);
    }
}
