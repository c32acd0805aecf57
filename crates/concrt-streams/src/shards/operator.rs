//! What differs between a window, a join and the other operators.

use std::hash::Hash;
use std::panic::{AssertUnwindSafe, catch_unwind};

use concrt_blocks::discard;
use concrt_blocks::scheduler::{BoxError, Context, Error, ErrorKind};

use crate::outcome::{Failure, Order, Outcome, attempt};
use crate::timestamp::Timestamp;

/// The code of an operator, which all shards share. Each shard has a `State`, which is plain data.
pub(crate) trait Operator: Send + Sync {
    type Event: Send + 'static;
    type Key: Hash + Send + 'static;
    type Out: Send + 'static;
    type State: Default + Send + 'static;

    /// What reports call the things that [`Operator::open`] counts.
    const OPEN: &'static str;

    /// Adds an event that is not late. Events come in the order of their arrival.
    fn insert(
        &self,
        state: &mut Self::State,
        event: Keyed<Self::Key, Self::Event>,
    ) -> Result<(), BoxError>;

    /// Deals with the earliest thing that is due at the watermark, and returns whether there was
    /// one. The outcomes may be in any order, but none may come before one of an earlier call.
    fn fire(
        &self,
        state: &mut Self::State,
        progress: Progress,
        out: &mut Vec<Outcome<Self::Out>>,
    ) -> bool;

    /// How many windows, events or keys `state` holds.
    fn open(state: &Self::State) -> usize;
}

/// An event as its shard gets it.
pub(crate) struct Keyed<K, T> {
    pub(crate) time: Timestamp,
    /// How many of the operator's events have arrived before this one.
    pub(crate) number: u64,
    pub(crate) key: K,
    pub(crate) event: T,
}

/// How far an operator's input has come.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    pub(crate) watermark: Timestamp,
    /// The greatest time of an event so far, in any shard.
    pub(crate) greatest: Timestamp,
}

impl Progress {
    pub(crate) fn has_ended(self) -> bool {
        self.watermark == Timestamp::MAX
    }
}

/// So many outcomes may always be made at once.
pub(super) const OUTCOMES_AT_ONCE: usize = 4096;

/// Fires what is due, until `out` has at least `most` outcomes. Returns whether more may be due.
pub(super) fn fire_due<O: Operator>(
    operator: &O,
    state: &mut O::State,
    progress: Progress,
    (out, most): (&mut Vec<Outcome<O::Out>>, usize),
) -> bool {
    let mut fired: usize = 0;
    let fire_all = || {
        while out.len() < most {
            if !operator.fire(state, progress, out) {
                if progress.has_ended() {
                    discard(std::mem::take(state));
                }
                return Ok(false);
            }
            fired += 1;
            if fired.is_multiple_of(256) && Context::is_canceling() {
                out.insert(
                    0,
                    (Order::FIRST, Err(Failure::of_error(Error::from(ErrorKind::Canceled)))),
                );
                return Ok(false);
            }
        }
        Ok(true)
    };
    // An operator catches the failures of the user's functions. So this is the panic of a key's
    // `Hash` or of a destructor, after which the state cannot be trusted.
    attempt(fire_all).unwrap_or_else(|panic| {
        out.push((out.iter().map(|&(order, _)| order).max().unwrap_or(Order::FIRST), Err(panic)));
        let untrusted = std::mem::take(state);
        _ = catch_unwind(AssertUnwindSafe(|| drop(untrusted)));
        false
    })
}
