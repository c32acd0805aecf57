//! Takes the messages of two sources in the order that a user's function chooses.
//!
//! While the block waits for one side, the other fills up and stops. If both sides come from one
//! source, that would stop the awaited side too. The block then takes from whichever side has a
//! message.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use concrt_scheduler::internal::clock::Alarm;
use concrt_scheduler::{Context, Error, ErrorKind};

use super::input::SelectInput;
use super::{Selector, TakePolicy};
use crate::block::{AnyOutlet, Attempt, Block, Condition, Reservation, Reserved, Setup, Watch};
use crate::chunk::Buffer;

/// The side from which [`Pipeline::interleave`](crate::Pipeline::interleave) takes its next
/// message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NextSide {
    /// The pipeline on which `interleave` was called.
    Left,
    /// The other pipeline.
    Right,
    /// Whichever has a message. They take turns while both have some.
    Either,
}

/// Takes one message of the side with this index, and adds its result to the buffer.
pub(crate) type Steer = Box<dyn FnMut(usize, &mut dyn Reserved, &mut Buffer) -> NextSide + Send>;

/// Another run may link the sides to one source later, so the search for that source is repeated.
/// Its period doubles from the first of these to the second, and then it stops, since a timer that
/// never stopped would keep a simulation from detecting a deadlock.
const SEARCH_PERIODS: [Duration; 2] = [Duration::from_millis(1), Duration::from_secs(3600)];

struct Interleaver {
    sides: [InterleavedSide; 2],
    steer: Steer,
    next: NextSide,
    /// The index of the side that was most recently reserved.
    chosen: usize,
    has_common_source: bool,
    /// Rings when it is time to search for a common source again.
    next_search: Alarm,
    search_period: Duration,
    waker: Waker,
}

struct InterleavedSide {
    input: SelectInput,
    failure: Watch,
    may_go_quiet: bool,
    /// Set once the side has ended normally.
    end: Option<Error>,
}

/// Builds the block. It waits for the side that `steer` names even if the other side has failed,
/// unless the named side `may_go_quiet` for ever.
pub(crate) fn build(
    setup: Setup,
    [left, right]: [AnyOutlet; 2],
    may_go_quiet: [bool; 2],
    steer: Steer,
    limit: u64,
) -> AnyOutlet {
    super::build(setup, TakePolicy::WhileRoom, limit, |block| {
        let sources = [(left, may_go_quiet[0]), (right, may_go_quiet[1])];
        let sides = sources.map(|(source, may_go_quiet)| InterleavedSide {
            failure: Watch::new(source.block().clone(), Condition::Failed),
            input: SelectInput::new(source, block),
            may_go_quiet,
            end: None,
        });
        Ok(Box::new(Interleaver {
            sides,
            steer,
            next: NextSide::Left,
            chosen: 0,
            has_common_source: false,
            next_search: Alarm::new(Some(Context::now())),
            search_period: SEARCH_PERIODS[0],
            waker: Block::waker(block.weak(), 0),
        }))
    })
}

impl Interleaver {
    /// Returns the index of the side to take from first, and whether the other side must wait.
    fn preference(&self) -> (usize, bool) {
        let (side, is_named) = match self.next {
            NextSide::Left => (0, true),
            NextSide::Right => (1, true),
            NextSide::Either => (1 - self.chosen, false),
        };
        if self.sides[side].end.is_some() { (1 - side, true) } else { (side, is_named) }
    }

    /// Whether to take from the other side although the `awaited` one was named and has nothing.
    fn may_pass_over(&mut self, awaited: usize) -> bool {
        if !self.has_common_source && self.next_search.poll(&self.waker).is_ready() {
            let [left, right] = self.sides.each_ref().map(|side| &side.failure.block);
            self.has_common_source = left.shares_a_source_with(right);
            let is_repeated = !self.has_common_source && self.search_period < SEARCH_PERIODS[1];
            self.next_search = Alarm::new(is_repeated.then(|| Context::now() + self.search_period));
            self.search_period *= 2;
            if self.next_search.poll(&self.waker).is_ready() {
                self.waker.wake_by_ref();
            }
        }
        // The other side's failure must not wait for a message that may never come.
        self.has_common_source
            || (self.sides[awaited].may_go_quiet
                && self.sides[1 - awaited].failure.poll(&self.waker).is_ready())
    }

    /// Reserves the side with this `index`. A normal end is recorded, and counts as no message.
    fn reserve(&mut self, index: usize) -> Attempt<Reservation> {
        let side = &mut self.sides[index];
        match side.input.watched().reserve() {
            Attempt::Ended(end) if end.kind() == ErrorKind::Closed => {
                side.end = Some(end);
                Attempt::Empty
            }
            attempt => attempt.map(|reserved| {
                self.chosen = index;
                reserved
            }),
        }
    }
}

impl Selector for Interleaver {
    fn select(&mut self) -> Attempt<Reservation> {
        let (first, is_named) = self.preference();
        let other = 1 - first;
        let attempt = self.reserve(first);
        if matches!(attempt, Attempt::Got(_) | Attempt::Ended(_)) {
            return attempt;
        }
        let has_ended = self.sides[first].end.is_some();
        let must_wait = is_named && !has_ended && self.sides[other].end.is_none();
        if must_wait && !self.may_pass_over(first) {
            return attempt;
        }
        let attempt = self.reserve(other);
        match &self.sides[other].end {
            Some(end) if has_ended => Attempt::Ended(end.clone()),
            _ => attempt,
        }
    }

    fn take(&mut self, first: Reservation, wanted: usize, into: &mut Buffer) {
        let mut reserved = [None, None];
        reserved[self.chosen] = Some(first);
        for _ in 0..wanted {
            let Some(side) = reserved[self.chosen].as_mut().filter(|side| side.available() > 0)
            else {
                return;
            };
            self.next = (self.steer)(self.chosen, &mut **side, into);
            let (next, _) = self.preference();
            match &reserved[next] {
                Some(side) if side.available() > 0 => self.chosen = next,
                Some(_) => return,
                None => match self.reserve(next) {
                    Attempt::Got(side) => reserved[next] = Some(side),
                    _ => return,
                },
            }
        }
    }

    fn awaited_input(&self) -> Option<&Arc<Block>> {
        let (side, is_named) = self.preference();
        (is_named && !self.has_common_source).then_some(&self.sides[side].failure.block)
    }

    fn is_canceled(&self) -> bool {
        self.sides.iter().any(|side| side.input.is_canceled())
    }

    fn width(&self) -> usize {
        1
    }
}
