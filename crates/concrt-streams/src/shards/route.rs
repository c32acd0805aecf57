//! The stage that splits each round among the shards.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Instant;

use concrt_blocks::scheduler::{BoxError, Context};
use concrt_blocks::{Behavior, Emitter};
use foldhash::fast::FixedState;

use super::operator::{Keyed, Operator, Progress};
use crate::input::{LateEvents, Round, Stamped};
use crate::outcome::{Failure, Order, attempt};
use crate::timestamp::Timestamp;

/// One shard's share of a round.
pub(super) struct Part<K, T> {
    pub(super) shard: usize,
    pub(super) round: RoundInfo,
    /// Each event with the watermark that it met, which is the time of its failure, if it has one.
    pub(super) events: Vec<(Timestamp, Keyed<K, T>)>,
    /// The failures of the round so far. Only the first shard's part has any.
    pub(super) failures: Vec<(Order, Failure)>,
}

/// What all parts of a round have in common.
#[derive(Clone, Copy)]
pub(super) struct RoundInfo {
    pub(super) progress: Progress,
    pub(super) events: usize,
    pub(super) began: Instant,
}

pub(super) struct Router<'env, O: Operator> {
    operator: Arc<O>,
    shards: usize,
    late: LateEvents<'env, O::Event>,
    /// How many events have arrived.
    count: u64,
    greatest: Timestamp,
}

impl<'env, O: Operator> Router<'env, O> {
    pub(super) fn new(operator: Arc<O>, shards: usize, late: LateEvents<'env, O::Event>) -> Self {
        Self { operator, shards, late, count: 0, greatest: Timestamp::MIN }
    }
}

/// Returns the shard of `key`. The hash has a fixed seed, so that a simulation can be replayed.
#[inline]
fn shard_of(key: &impl std::hash::Hash, shards: usize) -> usize {
    if shards == 1 {
        return 0;
    }
    let hash = FixedState::default().hash_one(key);
    // The high bits of a product spread evenly even if the keys are consecutive numbers.
    let spread = hash.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
    ((spread * shards as u64) >> 32) as usize
}

impl<O: Operator> Behavior for Router<'_, O> {
    type In = Round<O::Event>;
    type Out = Part<O::Key, O::Event>;

    fn on_message(
        &mut self,
        round: Round<O::Event>,
        out: &mut Emitter<'_, Self::Out>,
    ) -> Result<(), BoxError> {
        let began = Context::now();
        let events = round.events.len();
        let Self { ref operator, shards, ref mut late, count, mut greatest } = *self;
        let share = events.min(events / shards + events / shards / 4);
        let mut parts = Vec::from_iter((0..shards).map(|_| Vec::with_capacity(share)));
        let mut failures = Vec::new();

        for (stamped, number) in round.events.into_iter().zip(count..) {
            let Stamped { time, watermark, .. } = stamped;
            let routed = attempt(|| {
                if stamped.is_late() {
                    return late.handle(stamped);
                }
                greatest = greatest.max(time);
                let event = stamped.event;
                let key = operator.key(&event);
                parts[shard_of(&key, shards)].push((watermark, Keyed { time, number, key, event }));
                Ok(())
            });
            if let Err(failure) = routed {
                failures.push((Order::of_event(watermark, number), failure));
            }
        }

        self.count += events as u64;
        self.greatest = greatest;
        let progress = Progress { watermark: round.watermark, greatest };
        let round = RoundInfo { progress, events, began };
        for (shard, events) in parts.into_iter().enumerate() {
            out.emit(Part { shard, round, events, failures: std::mem::take(&mut failures) });
        }
        Ok(())
    }
}
