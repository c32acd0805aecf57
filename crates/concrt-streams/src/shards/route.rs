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
use crate::feeds::{Feed, Feeds};
use crate::input::{LateEvents, Round, Stamp};
use crate::outcome::{Order, attempt};
use crate::shelf::Shelf;
use crate::timestamp::Timestamp;

/// Each round costs a message for each shard, so a greater width gets no more shards.
const MOST_SHARDS: usize = 256;

pub(super) type PartOf<O> = Part<
    <O as Operator>::Key,
    <O as Operator>::Event,
    <O as Operator>::State,
    <O as Operator>::Out,
>;

/// The state of a whole operator.
pub(crate) struct Shards<S> {
    pub(crate) homes: Vec<Home<S>>,
    /// How many events have arrived.
    pub(crate) count: u64,
    pub(crate) greatest: Timestamp,
}

impl<S: Default> Shards<S> {
    /// Returns the empty state of an operator of this `width`.
    #[track_caller]
    pub(crate) fn shelved(width: usize) -> Shelf<Self> {
        assert!(width > 0, "`width` must be at least 1");
        let homes = (0..width.min(MOST_SHARDS)).map(|_| Home::Here(S::default())).collect();
        Shelf::new(Self { homes, count: 0, greatest: Timestamp::MIN })
    }
}

pub(super) struct Router<'env, O: Operator, KeyFn> {
    pub(super) operator: Arc<O>,
    pub(super) key: KeyFn,
    pub(super) shards: Shelf<Shards<O::State>>,
    pub(super) late: LateEvents<'env, O::Event>,
    pub(super) uses_lanes: Arc<AtomicBool>,
    pub(super) feeds: Feeds,
}

impl<O: Operator, KeyFn: Fn(&O::Event) -> O::Key> Router<'_, O, KeyFn> {
    /// Calls `deliver` on each event that is not late, with its shard and its stamp.
    /// Returns the beginning of each shard's result, the first of which has the failures.
    #[inline]
    fn route(
        &mut self,
        shards: &mut Shards<O::State>,
        mut round: Round<O::Event>,
        mut deliver: impl FnMut(usize, &Stamp, Keyed<O::Key, O::Event>) -> Result<(), BoxError>,
    ) -> Vec<Fired<O::State, O::Out>> {
        let began = Context::now();
        let Round { ref mut events, ref stamps, may_have_late, watermark, .. } = round;
        let mut events = events.drain(..);
        let mut failures = Vec::new();
        // Catching a panic around the whole loop lets the loop keep its values in registers.
        while let Err(failure) =
            attempt(|| self.route_rest(shards, &mut events, stamps, may_have_late, &mut deliver))
        {
            let index = stamps.len() - events.len() - 1;
            let order = Order::of_event(stamps[index].watermark, shards.count + index as u64);
            failures.push((order, failure));
        }

        shards.count += stamps.len() as u64;
        let progress = Progress { watermark, greatest: shards.greatest };
        let info = RoundInfo { progress, events: stamps.len(), began };
        drop(events);
        round.recycle();
        let mut fired =
            Vec::from_iter((0..shards.homes.len()).map(|shard| Fired::new(shard, info)));
        fired[0].failures = failures;
        fired
    }

    /// Goes on with the rest of a round's `events`, until one of them fails.
    #[inline(never)]
    fn route_rest(
        &mut self,
        Shards { homes, count, greatest }: &mut Shards<O::State>,
        events: &mut vec::Drain<'_, (Timestamp, O::Event)>,
        stamps: &[Stamp],
        may_have_late: bool,
        deliver: &mut impl FnMut(usize, &Stamp, Keyed<O::Key, O::Event>) -> Result<(), BoxError>,
    ) -> Result<(), BoxError> {
        let (shards, count) = (homes.len(), *count);
        for (index, (time, event)) in (stamps.len() - events.len()..).zip(events) {
            let stamp = &stamps[index];
            if may_have_late && stamp.is_late(time) {
                self.late.handle(*stamp, (time, event))?;
                continue;
            }
            *greatest = time.max(*greatest);
            let key = (self.key)(&event);
            let number = count + index as u64;
            deliver(shard_of(&key, shards), stamp, Keyed { time, number, key, event })?;
        }
        Ok(())
    }

    fn make_jobs(
        &mut self,
        shards: &mut Shards<O::State>,
        round: Round<O::Event>,
        out: &mut Emitter<'_, PartOf<O>>,
    ) {
        let share = round.events.len() / shards.homes.len();
        let mut parts =
            Vec::from_iter(shards.homes.iter().map(|_| Vec::with_capacity(share + share / 4)));
        let fired = self.route(shards, round, |shard, stamp, event| {
            parts[shard].push((stamp.watermark, event));
            Ok(())
        });
        for ((events, fired), home) in parts.into_iter().zip(fired).zip(&mut shards.homes) {
            out.emit(Part::Job(Job { events, state: home.lend(), fired }));
        }
    }

    fn work_here(
        &mut self,
        shards: &mut Shards<O::State>,
        round: Round<O::Event>,
        out: &mut Emitter<'_, PartOf<O>>,
    ) -> Result<(), BoxError> {
        let mut states: Vec<_> =
            shards.homes.iter_mut().map(Home::take).collect::<Result<_, _>>()?;
        let operator = self.operator.clone();
        let mut all =
            self.route(shards, round, |shard, _, event| operator.insert(&mut states[shard], event));
        for ((mut state, fired), home) in states.into_iter().zip(&mut all).zip(&mut shards.homes) {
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
pub(crate) fn shard_of(key: &impl Hash, shards: usize) -> usize {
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
        if round.watermark == Timestamp::MAX {
            self.feeds.iter().for_each(Feed::seal);
        }
        self.shards.clone().with(|shards| {
            if !self.uses_lanes.load(Relaxed) {
                return self.work_here(shards, round, out);
            }
            self.make_jobs(shards, round, out);
            Ok(())
        })
    }
}
