//! An operator's first stage, which finds each event's shard.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::vec;

use concrt_blocks::scheduler::{BoxError, Context};
use concrt_blocks::{Behavior, Emitter};
use foldhash::fast::FixedState;

use super::operator::{Keyed, Operator, Progress};
use super::part::{Fired, Home, Job, Part, RoundInfo};
use crate::input::{LateEvents, Round, Stamp};
use crate::outcome::{Order, attempt};
use crate::timestamp::Timestamp;

pub(super) type PartOf<O> = Part<
    <O as Operator>::Key,
    <O as Operator>::Event,
    <O as Operator>::State,
    <O as Operator>::Out,
>;

pub(super) struct Router<'env, O: Operator, KeyFn> {
    operator: Arc<O>,
    key: KeyFn,
    homes: Vec<Home<O::State>>,
    late: LateEvents<'env, O::Event>,
    uses_lanes: Arc<AtomicBool>,
    /// How many events have arrived.
    count: u64,
    greatest: Timestamp,
}

impl<'env, O: Operator, KeyFn: Fn(&O::Event) -> O::Key> Router<'env, O, KeyFn> {
    pub(super) fn new(
        operator: Arc<O>,
        key: KeyFn,
        shards: usize,
        late: LateEvents<'env, O::Event>,
        uses_lanes: Arc<AtomicBool>,
    ) -> Self {
        let homes = (0..shards).map(|_| Home::Here(O::State::default())).collect();
        Self { operator, key, homes, late, uses_lanes, count: 0, greatest: Timestamp::MIN }
    }

    /// Calls `deliver` on each event that is not late, with its shard and its stamp.
    /// Returns the beginning of each shard's result, the first of which has the failures.
    #[inline]
    fn route(
        &mut self,
        mut round: Round<O::Event>,
        mut deliver: impl FnMut(usize, &Stamp, Keyed<O::Key, O::Event>) -> Result<(), BoxError>,
    ) -> Vec<Fired<O::State, O::Out>> {
        let began = Context::now();
        let Round { ref mut events, ref stamps, may_have_late, watermark, .. } = round;
        let mut events = events.drain(..);
        let mut failures = Vec::new();
        // Catching a panic around the whole loop lets the loop keep its values in registers.
        while let Err(failure) =
            attempt(|| self.route_rest(&mut events, stamps, may_have_late, &mut deliver))
        {
            let index = stamps.len() - events.len() - 1;
            let order = Order::of_event(stamps[index].watermark, self.count + index as u64);
            failures.push((order, failure));
        }

        self.count += stamps.len() as u64;
        let shards = self.homes.len();
        let progress = Progress { watermark, greatest: self.greatest };
        let info = RoundInfo { progress, events: stamps.len(), began };
        drop(events);
        round.recycle();
        let mut fired = Vec::from_iter((0..shards).map(|shard| Fired::new(shard, info)));
        fired[0].failures = failures;
        fired
    }

    /// Goes on with the rest of a round's `events`, until one of them fails.
    #[inline(never)]
    fn route_rest(
        &mut self,
        events: &mut vec::Drain<'_, (Timestamp, O::Event)>,
        stamps: &[Stamp],
        may_have_late: bool,
        deliver: &mut impl FnMut(usize, &Stamp, Keyed<O::Key, O::Event>) -> Result<(), BoxError>,
    ) -> Result<(), BoxError> {
        let (shards, count) = (self.homes.len(), self.count);
        for (index, (time, event)) in (stamps.len() - events.len()..).zip(events) {
            let stamp = &stamps[index];
            if may_have_late && stamp.is_late(time) {
                self.late.handle(*stamp, (time, event))?;
                continue;
            }
            self.greatest = self.greatest.max(time);
            let key = (self.key)(&event);
            let number = count + index as u64;
            deliver(shard_of(&key, shards), stamp, Keyed { time, number, key, event })?;
        }
        Ok(())
    }

    fn make_jobs(&mut self, round: Round<O::Event>, out: &mut Emitter<'_, PartOf<O>>) {
        let share = round.events.len() / self.homes.len();
        let mut parts =
            Vec::from_iter(self.homes.iter().map(|_| Vec::with_capacity(share + share / 4)));
        let fired = self.route(round, |shard, stamp, event| {
            parts[shard].push((stamp.watermark, event));
            Ok(())
        });
        for ((events, fired), home) in parts.into_iter().zip(fired).zip(&mut self.homes) {
            out.emit(Part::Job(Job { events, state: home.lend(), fired }));
        }
    }

    fn work_here(
        &mut self,
        round: Round<O::Event>,
        out: &mut Emitter<'_, PartOf<O>>,
    ) -> Result<(), BoxError> {
        let mut states: Vec<_> = self.homes.iter_mut().map(Home::take).collect::<Result<_, _>>()?;
        let operator = self.operator.clone();
        let mut all =
            self.route(round, |shard, _, event| operator.insert(&mut states[shard], event));
        for ((mut state, fired), home) in states.into_iter().zip(&mut all).zip(&mut self.homes) {
            if fired.fire(&*operator, &mut state) {
                fired.loan = Some((state, home.lend().1));
            } else {
                *home = Home::Here(state);
            }
        }
        all[0].busy = Context::now() - all[0].round.began;
        all.into_iter().for_each(|fired| out.emit(Part::Fired(fired)));
        Ok(())
    }
}

/// Returns the shard of `key`. The hash has a fixed seed, so that a simulation can be replayed.
#[inline]
fn shard_of(key: &impl Hash, shards: usize) -> usize {
    if shards == 1 {
        return 0;
    }
    let hash = FixedState::default().hash_one(key);
    // The high bits of a product spread evenly even if the keys are consecutive numbers.
    let spread = hash.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
    ((spread * shards as u64) >> 32) as usize
}

impl<O: Operator, KeyFn: Fn(&O::Event) -> O::Key + Send> Behavior for Router<'_, O, KeyFn> {
    type In = Round<O::Event>;
    type Out = PartOf<O>;

    fn on_message(
        &mut self,
        round: Self::In,
        out: &mut Emitter<'_, Self::Out>,
    ) -> Result<(), BoxError> {
        if !self.uses_lanes.load(Relaxed) {
            return self.work_here(round, out);
        }
        self.make_jobs(round, out);
        Ok(())
    }
}
