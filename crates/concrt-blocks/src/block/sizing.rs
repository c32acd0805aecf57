//! How a pipeline's stage finds its own capacity.
//!
//! A large capacity makes cheap messages fast, because they travel in large chunks. It makes slow
//! or large messages stale and costly, because so many of them wait. So a stage begins small. It
//! has a *size*, which is the room for its messages and for one result of each. A source or a flat
//! map, whose results may be many and small where its messages are few and large, has a separate
//! *room* for them. Every commit applies these rules:
//!
//! - The size **doubles** when a sender has waited for room, and afterwards a lane has no message
//!   though all results have been taken. The stage is then not the bottleneck, nor is any after it.
//! - The room **doubles** when a lane has waited for it, and afterwards all results have been
//!   taken.
//! - The size **halves** when a message has waited for longer than [`LONGEST_WAIT`] to be begun.
//!   Both halve when a result has waited as long to be taken.
//!
//! No message is timed. The stage records the newest message of a queue with the time, and each
//! commit checks whether that message has left. A stage that is stuck or idle has no commits, so
//! its pipeline also [checks](Block::check_size) it from a timer.
//!
//! Tiny messages may grow the size to several chunks. A chunk that arrives at an empty queue only
//! changes hands, but one that arrives behind others must be copied. So a stage takes no input
//! while it has a whole chunk queued for each lane (*plenty*), and makes no results while as many
//! wait for its links.

use std::task::Waker;

use concrt_scheduler::internal::clock::coarse_nanos;
use concrt_scheduler::internal::jobs::Dispatch;
use concrt_scheduler::internal::waits::Wakeups;

use super::accounts::Accounts;
use super::kind::{Kind, Notice, Pressure};
use super::store::Store;
use super::{Block, BlockState, DEFAULT_CAPACITY};
use crate::chunk::Element;

/// How long a message or a result may wait before the size halves, in nanoseconds.
const LONGEST_WAIT: u64 = 50_000_000;

/// Messages that own no heap memory may fill so many bytes, if that is more than the usual ceiling.
const PLAIN_BYTES: usize = 256 << 10;

pub(crate) struct Sizing {
    size: usize,
    /// The separate room for results, or 0 while the size has been enough for them.
    room: usize,
    /// The size is never below this, nor below two messages for each of the `lanes`.
    least: usize,
    lanes: usize,
    /// How many messages fill [`PLAIN_BYTES`], or 0 if they may own heap memory.
    plain: usize,
    /// The ceiling for each lane, which is lower for messages that are large in themselves.
    most_for_a_lane: usize,
    /// Room that the block has beside its size, for what its operator keeps.
    pub(crate) extra: usize,
    /// This many finished results may wait beside the size, for a reader who comes later.
    allowance: usize,
    /// `false` for a keyed stage, since the messages of a hot key must wait however small the size
    /// is.
    pub(crate) may_shrink: bool,
    /// A sender has waited for room since the size last changed.
    was_full: bool,
    /// A lane has waited for room for its results since that room last changed.
    has_lacked_room: bool,
    /// How many messages and results there had been at the latest doubling.
    progress: u64,
    /// The message whose wait to be begun is being timed.
    input: Option<Marker>,
    /// The result whose wait to be taken is being timed.
    output: Option<Marker>,
    /// Asks the pipeline for a [check](Block::check_size), while the block is cramped or has grown.
    check_waker: Waker,
    /// A check has been asked for since the latest one.
    has_asked_for_check: bool,
}

/// The newest message of a queue at some time.
#[derive(Clone, Copy)]
struct Marker {
    /// How many messages had entered the queue.
    entered: u64,
    /// The time, in nanoseconds on the coarse clock.
    tick: u64,
}

/// Returns whether the marked message has waited too long. If it has, or if it has left, the newest
/// message is marked in its place. `entered` and `left` count the queue's messages.
fn is_overdue(marker: &mut Option<Marker>, entered: u64, left: u64) -> bool {
    marker.take_if(|marker| marker.entered <= left);
    if entered <= left {
        return false;
    }
    let now = coarse_nanos();
    let was_overdue =
        marker.take_if(|marker| now.saturating_sub(marker.tick) > LONGEST_WAIT).is_some();
    marker.get_or_insert(Marker { entered, tick: now });
    was_overdue
}

impl Sizing {
    /// The sizing of a stage whose messages and results have these `types`, and whose size is never
    /// below `least`.
    pub(crate) fn new(least: usize, types: [&Element; 2], check_waker: Waker) -> Self {
        let is_plain = !types.iter().any(|element| element.may_own_memory());
        let largest =
            types.iter().fold(size_of::<usize>(), |most, element| most.max(element.size()));
        let longest_chunk = types[0].longest_chunk().min(types[1].longest_chunk());
        Self {
            size: least,
            room: 0,
            least,
            lanes: 1,
            plain: if is_plain { PLAIN_BYTES / largest } else { 0 },
            most_for_a_lane: DEFAULT_CAPACITY.min(8 * longest_chunk),
            extra: 0,
            allowance: 0,
            may_shrink: true,
            was_full: false,
            has_lacked_room: false,
            progress: 0,
            input: None,
            output: None,
            check_waker,
            has_asked_for_check: false,
        }
    }

    /// The block's capacity while `held` results wait. Results that have room of their own keep no
    /// message out.
    fn capacity(&self, held: u64) -> usize {
        let beside = if self.room > 0 { held as usize } else { self.allowance.min(held as usize) };
        self.size.saturating_add(self.extra).saturating_add(beside)
    }

    #[inline]
    pub(super) fn room_for_results(&self) -> usize {
        self.chosen().max(self.allowance)
    }

    /// The capacity that the profile shows.
    #[inline]
    pub(super) fn chosen(&self) -> usize {
        self.size.max(self.room)
    }

    pub(super) fn has_grown(&self) -> bool {
        self.chosen() > self.start()
    }

    /// Whether the stage lacks room that a block built by hand would have.
    fn is_cramped(&self, is_full: bool, pressure: Pressure) -> bool {
        (is_full || pressure.lacks_room) && self.size < DEFAULT_CAPACITY
    }

    /// The size that the stage begins with, and never falls below.
    fn start(&self) -> usize {
        self.least.max(self.lanes.saturating_mul(2))
    }

    /// How many messages make a whole chunk for each lane.
    #[inline]
    fn plenty(&self) -> usize {
        self.lanes.saturating_mul(DEFAULT_CAPACITY).max(self.least)
    }

    fn clamp(&self, count: usize) -> usize {
        count.min(self.lanes.saturating_mul(self.most_for_a_lane).max(self.plain)).max(self.start())
    }

    fn set_size(&mut self, size: usize) {
        self.size = size.max(self.start());
        self.was_full = false;
    }

    fn set_room(&mut self, room: usize) {
        self.room = if room > self.start() { self.clamp(room) } else { 0 };
        self.has_lacked_room = false;
    }

    /// Doubles the size or the room if the rules say so, and returns whether they did. Call this
    /// only when all results have been taken.
    fn double(&mut self, pressure: Pressure) -> bool {
        let needs_size = self.was_full && pressure.is_starved;
        let needs_room = self.has_lacked_room && (pressure.lacks_room || pressure.is_starved);
        if needs_room {
            self.set_room(self.chosen().saturating_mul(2));
        }
        if needs_size {
            self.set_size(self.clamp(self.size.saturating_mul(2)).max(self.size));
        }
        needs_size || needs_room
    }

    fn halve_if_overdue(&mut self, accounts: &Accounts, queued: usize) {
        let accepted = accounts.accepted();
        let gone = accounts.gone();
        let is_input_late = is_overdue(&mut self.input, accepted, accepted - queued as u64);
        let excused = gone.saturating_add(self.allowance as u64);
        let is_output_late = is_overdue(&mut self.output, accounts.produced(), excused);
        if is_input_late || is_output_late {
            self.set_size(self.size / 2);
        }
        if is_output_late {
            self.set_room(self.room / 2);
        }
    }
}

impl Store {
    /// Applies the rules of this module, and sets the block's capacity.
    pub(super) fn resize(&mut self, pressure: Pressure, wakeups: &mut Wakeups) {
        let Some(sizing) = self.sizing.as_deref_mut() else { return };
        if pressure.lanes > 0
            && std::mem::replace(&mut sizing.lanes, pressure.lanes) != pressure.lanes
        {
            sizing.size = sizing.clamp(sizing.size);
        }
        let accounts = &self.accounts;
        let is_full = self.admission.has_waiters();
        sizing.was_full |= is_full;
        sizing.has_lacked_room |= pressure.lacks_room;

        let progress = accounts.accepted() + accounts.produced();
        if accounts.held() == 0 && progress > sizing.progress && sizing.double(pressure) {
            sizing.progress = progress;
        } else if sizing.may_shrink && sizing.has_grown() {
            sizing.halve_if_overdue(accounts, pressure.queued);
        }

        let needs_check = sizing.is_cramped(is_full, pressure) || sizing.has_grown();
        if needs_check && !std::mem::replace(&mut sizing.has_asked_for_check, true) {
            wakeups.push(sizing.check_waker.clone());
        }
        let most = if pressure.queued >= sizing.plenty() { pressure.queued } else { usize::MAX };
        self.admission.set_capacity(sizing.capacity(accounts.held()).min(most));
    }

    /// Gives the block this `capacity`, in place of any that it has chosen.
    pub(crate) fn fix_capacity(&mut self, capacity: usize) {
        self.garbage.add(self.sizing.take());
        self.admission.set_capacity(capacity);
    }

    /// The capacity that the lengths of steps follow from.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        let of_sized = |sizing: &Sizing| sizing.chosen().saturating_add(sizing.extra);
        self.sizing.as_deref().map_or(self.admission.capacity(), of_sized)
    }

    /// Whether a stage that chooses its own capacity should pause, because a whole chunk for each
    /// lane already waits for its links. More results would have to be copied to the end of those.
    /// This is `false` for a fixed capacity.
    #[inline]
    pub(crate) fn holds_plenty(&self) -> bool {
        self.sizing.as_ref().is_some_and(|sizing| self.accounts.held() > sizing.plenty() as u64)
            && self.output.has_links()
    }
}

/// What a timer's check finds in a stage that chooses its own capacity.
pub(crate) struct SizeCheck {
    /// The stage lacks room that it would have with the capacity of a block that is built by hand.
    pub(crate) is_cramped: bool,
    pub(crate) has_grown: bool,
}

impl Block {
    /// Checks the stage's size for its pipeline's timer, and lets the stage ask for another check.
    /// Returns `None` if the capacity is fixed, or if the stage will produce nothing more.
    pub(crate) fn check_size(&self) -> Option<SizeCheck> {
        let BlockState { kind, store } = &mut *self.lock();
        let is_full = store.admission.has_waiters();
        let pressure = kind.pressure(store);
        let sizing = store.sizing.as_mut().filter(|_| !store.life.is_exhausted())?;
        sizing.has_asked_for_check = false;
        Some(SizeCheck {
            is_cramped: sizing.is_cramped(is_full, pressure),
            has_grown: sizing.has_grown(),
        })
    }

    fn change_sizing(&self, change: impl FnOnce(&mut Sizing, &mut dyn Kind, &mut Store)) {
        let mut state = self.lock();
        let BlockState { kind, store } = &mut *state;
        if let Some(mut sizing) = store.sizing.take() {
            change(&mut sizing, &mut **kind, store);
            store.admission.set_capacity(sizing.capacity(store.accounts.held()));
            store.sizing = Some(sizing);
            // The caller may be the timer's thread.
            self.commit_restricted(state, Dispatch::Share);
        }
    }

    /// Gives a stage at least the capacity of a block that is built by hand, because its run
    /// would otherwise be stuck. The capacity may halve again.
    pub(crate) fn widen(&self) {
        self.change_sizing(|sizing, _, _| {
            sizing.set_size(sizing.size.max(DEFAULT_CAPACITY));
            sizing.input = None;
            sizing.output = None;
        });
    }

    /// Takes a stage back to the size that it began with and frees its buffers, if it is idle.
    pub(crate) fn narrow(&self) {
        let is_idle =
            |store: &Store| store.accounts.pending() == 0 && !store.admission.has_waiters();
        // Committing a stage that has not changed would ask for another check, and so on for ever.
        if !is_idle(&self.lock().store) {
            return;
        }
        self.change_sizing(|sizing, kind, store| {
            if is_idle(store) {
                sizing.set_size(0);
                sizing.set_room(0);
                store.output.free_spare_memory();
                kind.notify(Notice::Idle, store);
            }
        });
    }

    /// Lets as many finished results wait in a stage as in a block that is built by hand, since a
    /// program may send first and read later.
    pub(crate) fn allow_results_to_wait(&self) {
        self.change_sizing(|sizing, _, _| sizing.allowance = DEFAULT_CAPACITY);
    }
}
