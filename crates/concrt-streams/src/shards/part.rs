//! One shard's part of a round, and how the shard's state passes from one round to the next.
//!
//! The routing stage *lends* a state to whoever works on it, and gets a channel through which the
//! state will come back. If the next round is a job too, that channel is lent in its turn.
//!
//! One step of the watermark may make any number of results due, as with a long sliding window or a
//! timer that repeats. A shard makes only about as many at once as it holds things. If more are
//! due, its state is lent on to the last stage, which makes the rest as there is room for them.

use std::time::{Duration, Instant};

use concrt_blocks::scheduler::{BoxError, Context, block_on};
use concrt_blocks::{Receiver, Sender, Source, Target, channel};

use super::operator::{Keyed, OUTCOMES_AT_ONCE, Operator, Progress, fire_due};
use crate::outcome::{Failure, Order, Outcome, attempt};
use crate::timestamp::Timestamp;

/// Where a shard's state is.
pub(crate) enum Home<S> {
    Here(S),
    Lent(Receiver<S>),
}

impl<S: Default + Send + 'static> Home<S> {
    /// Takes the state, and first waits for it if it is lent.
    pub(crate) fn take(&mut self) -> Result<S, BoxError> {
        match std::mem::replace(self, Self::Here(S::default())) {
            Self::Here(state) => Ok(state),
            // A stage that is canceled keeps its results until its call ends, and the state may be
            // among them.
            Self::Lent(returned) => {
                Ok(block_on(Context::unless_canceled(returned.receive_async()))??)
            }
        }
    }

    /// Returns what has been here, and the way by which the state must come back.
    pub(super) fn lend(&mut self) -> (Self, Sender<S>) {
        let (back, returned) = channel(1);
        (std::mem::replace(self, Self::Lent(returned)), back)
    }
}

/// What all parts of a round have in common.
#[derive(Clone, Copy)]
pub(super) struct RoundInfo {
    pub(super) progress: Progress,
    pub(super) events: usize,
    pub(super) began: Instant,
}

pub(super) enum Part<K, T, S, U> {
    Job(Job<K, T, S, U>),
    Fired(Fired<S, U>),
}

/// The work for a lane.
pub(super) struct Job<K, T, S, U> {
    /// Each event with the watermark that it met, which is the time of its failure, if it has one.
    pub(super) events: Vec<(Timestamp, Keyed<K, T>)>,
    pub(super) state: (Home<S>, Sender<S>),
    /// The result so far.
    pub(super) fired: Fired<S, U>,
}

/// What a shard has made of its part of a round.
pub(super) struct Fired<S, U> {
    pub(super) shard: usize,
    pub(super) round: RoundInfo,
    /// The failures of events as they arrived, in no particular order.
    pub(super) failures: Vec<(Order, Failure)>,
    pub(super) outcomes: Vec<Outcome<U>>,
    /// The shard's state and its way back, while more outcomes are due.
    pub(super) loan: Option<(S, Sender<S>)>,
    /// See [`Operator::open`].
    pub(super) open: usize,
    /// How long the work has taken.
    pub(super) busy: Duration,
}

impl<K, T, S: Default + Send + 'static, U> Part<K, T, S, U> {
    pub(super) fn shard(&self) -> usize {
        match self {
            Self::Job(Job { fired, .. }) | Self::Fired(fired) => fired.shard,
        }
    }

    /// Does the job, if this is one.
    pub(super) fn finish(
        self,
        operator: &impl Operator<Key = K, Event = T, State = S, Out = U>,
    ) -> Result<Fired<S, U>, BoxError> {
        let Job { events, state: (mut home, back), mut fired } = match self {
            Self::Job(job) => job,
            Self::Fired(fired) => return Ok(fired),
        };
        let mut state = home.take()?;
        let began = Context::now();
        for (watermark, event) in events {
            let order = Order::of_event(watermark, event.number);
            if let Err(failure) = attempt(|| operator.insert(&mut state, event)) {
                fired.failures.push((order, failure));
            }
        }
        fired.loan = Some((state, back));
        fired.fire_lent(operator);
        fired.busy = Context::now() - began;
        Ok(fired)
    }
}

impl<S: Send + 'static, U> Fired<S, U> {
    pub(super) fn new(shard: usize, round: RoundInfo) -> Self {
        let (failures, outcomes) = (Vec::new(), Vec::new());
        Self { shard, round, failures, outcomes, loan: None, open: 0, busy: Duration::ZERO }
    }

    /// Makes the next outcomes from `state`, and returns whether more are due.
    pub(super) fn fire<O: Operator<State = S, Out = U>>(
        &mut self,
        operator: &O,
        state: &mut S,
    ) -> bool {
        let most = OUTCOMES_AT_ONCE + 2 * O::open(state);
        let has_more = fire_due(operator, state, self.round.progress, (&mut self.outcomes, most));
        self.open = O::open(state);
        has_more
    }

    /// Makes the next outcomes from the lent state, if there is one, and gives that back once no
    /// more are due.
    pub(super) fn fire_lent(&mut self, operator: &impl Operator<State = S, Out = U>) {
        let Some((mut state, back)) = self.loan.take() else { return };
        if self.fire(operator, &mut state) {
            self.loan = Some((state, back));
        } else {
            // Nobody waits for the state after the last round.
            _ = back.send(state);
        }
    }
}
