//! The stage in which the shards work side by side.
//!
//! One step of the watermark may make any number of results due, as with a long sliding window or a
//! timer that repeats. A shard makes only about as many at once as it holds things. If more are
//! due, it *lends* its state to the next stage, which makes the rest as there is room for them.

use concrt_blocks::scheduler::BoxError;
use concrt_blocks::{Receiver, Sender, Source, channel};

use super::operator::{OUTCOMES_AT_ONCE, Operator, fire_due};
use super::route::{Part, RoundInfo};
use crate::outcome::{Failure, Order, Outcome, attempt};

/// Where a shard's state is.
pub(super) enum Home<S> {
    Here(S),
    Lent(Receiver<S>),
}

/// The state of a shard that has more outcomes due.
pub(super) struct Loan<S> {
    pub(super) state: S,
    /// Takes the state back to its shard.
    pub(super) home: Sender<S>,
}

/// What a shard has made of its part of a round.
pub(super) struct Fired<S, U> {
    pub(super) shard: usize,
    pub(super) round: RoundInfo,
    /// The failures of events as they arrived, in no particular order.
    pub(super) failures: Vec<(Order, Failure)>,
    pub(super) outcomes: Vec<Outcome<U>>,
    pub(super) loan: Option<Loan<S>>,
    /// See [`Operator::open`].
    pub(super) open: usize,
}

/// Inserts the events of `part` into the state of its shard, and fires what is due.
pub(super) fn run<O: Operator>(
    operator: &O,
    home: &mut Option<Home<O::State>>,
    Part { shard, round, events, mut failures }: Part<O::Key, O::Event>,
) -> Result<Fired<O::State, O::Out>, BoxError> {
    let mut state = match home.take() {
        None => O::State::default(),
        Some(Home::Here(state)) => state,
        Some(Home::Lent(returned)) => returned.receive()?,
    };
    for (watermark, event) in events {
        let order = Order::of_event(watermark, event.number);
        if let Err(failure) = attempt(|| operator.insert(&mut state, event)) {
            failures.push((order, failure));
        }
    }

    let mut outcomes = Vec::new();
    let most = OUTCOMES_AT_ONCE + 2 * O::open(&state);
    let has_more = fire_due(operator, &mut state, round.progress, (&mut outcomes, most));
    let open = O::open(&state);
    let loan = if has_more {
        let (back, returned) = channel(1);
        *home = Some(Home::Lent(returned));
        Some(Loan { state, home: back })
    } else {
        *home = Some(Home::Here(state));
        None
    };
    Ok(Fired { shard, round, failures, outcomes, loan, open })
}
