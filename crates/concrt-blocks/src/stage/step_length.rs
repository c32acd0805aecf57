//! How many messages a block takes for one step.
//!
//! Long steps spread the cost of a turn, and short ones keep results moving and workers fair. So a
//! step is sized to take about [`TARGET`], from one reading of the clock on either side of it. In a
//! simulation, where code takes no time, the seed picks the size.

use std::time::{Duration, Instant};

use concrt_scheduler::Context;
use concrt_scheduler::internal::simulation;
use concrt_scheduler::internal::sync::IS_LOOM;

/// How long a step should take.
const TARGET: Duration = Duration::from_micros(250);
/// A *brief* step takes less than this, which is about what it costs to wake a worker and to move
/// the messages into its cache.
const BRIEF: Duration = Duration::from_micros(8);

/// A keyed call that takes less than this is *cheap*: not worth running in parallel.
const CHEAP_CALL: Duration = Duration::from_nanos(200);
/// A keyed call that takes less than this is *short*: not worth sorting by key.
const SHORT_CALL: Duration = Duration::from_micros(8);
/// How many calls in a row must have been short before calls count as short or cheap.
const SHORT_STREAK: u8 = 32;

/// The most single-message steps in a row after a flush. This many cost about as much time as the
/// monitor takes to notice a slow call.
const MOST_SINGLE_STEPS: u16 = 4096;

/// Learns how many messages a step should take.
pub(super) struct StepLength {
    /// How many messages are expected to take [`TARGET`].
    limit: usize,
    /// This many messages take too little time to be worth sharing among lanes.
    least: usize,
    /// One lane's share of the capacity. A step takes all of that only if it is brief.
    most: usize,
    /// The most that a step takes otherwise, so that the other half can fill meanwhile.
    half: usize,
    /// The capacity that `most` and `half` were worked out from.
    capacity: usize,
    is_brief: bool,
    /// The most messages of this type that stay in the cache.
    longest: usize,
    /// The latest step would have been longer with a larger capacity.
    is_capped: bool,
    /// Counts steps, so that every sixteenth step of a single message can be timed.
    lone_steps: u8,
    /// How many calls in a row have been short.
    short_streak: u8,
    was_cheap: bool,
    /// How many more steps take a single message, because a slow call has held back the results of
    /// its step.
    single_steps_left: u16,
    /// What `single_steps_left` is set to the next time that happens.
    next_single_steps: u16,
}

impl StepLength {
    pub(super) fn new(longest: usize) -> Self {
        Self {
            limit: if IS_LOOM { longest } else { 1 },
            least: 1,
            most: 1,
            half: 1,
            capacity: 1,
            is_brief: false,
            longest,
            is_capped: false,
            lone_steps: 0,
            short_streak: 0,
            was_cheap: false,
            single_steps_left: 0,
            next_single_steps: 0,
        }
    }

    #[inline]
    pub(super) fn limit(&self) -> usize {
        self.limit.min(self.most)
    }

    /// One lane's share of the capacity.
    #[inline]
    pub(super) fn most(&self) -> usize {
        self.most
    }

    #[inline]
    pub(super) fn longest(&self) -> usize {
        self.longest
    }

    #[inline]
    pub(super) fn is_capped(&self) -> bool {
        self.is_capped
    }

    /// Whether a step of `count` messages is known to be worth another core.
    #[inline]
    pub(super) fn is_long(&self, count: usize) -> bool {
        count > self.least && self.least < self.most
    }

    /// How many steps it is worth splitting the `ready` messages into.
    #[inline]
    pub(super) fn steps_for(&self, ready: usize) -> usize {
        ready.div_ceil(self.least.min(self.limit()).max(1))
    }

    /// How many of the `ready` messages one step takes, if so many `lanes` share them.
    pub(super) fn share(&self, ready: usize, lanes: usize) -> usize {
        ready.div_ceil(lanes).max(self.least.min(ready)).min(self.limit())
    }

    /// Returns the start time if this step is to be timed. A step of a single message is timed if
    /// it is expected to be long. Otherwise it is timed only now and then, and only in a block that
    /// has timed steps before or has no longer ones. `capacity` is the block's capacity for each
    /// lane.
    #[inline]
    pub(super) fn start(&mut self, available: usize, capacity: usize) -> Option<Instant> {
        if std::mem::replace(&mut self.capacity, capacity) != capacity {
            self.most = capacity.clamp(1, self.longest);
            self.half = self.most.min(capacity.div_ceil(2).max(1));
        }
        if simulation::is_inside() {
            self.draw();
            return None;
        }
        let is_counted = self.most == 1 || self.is_brief || self.limit > 1;
        self.lone_steps = self.lone_steps.wrapping_add(u8::from(is_counted));
        let is_due = self.is_long(1) || (is_counted && self.lone_steps % 16 == 1);
        ((available > 1 || is_due) && !IS_LOOM).then(Context::now)
    }

    /// Has a simulation's seed pick the length. Short steps are as likely as long ones.
    #[cold]
    fn draw(&mut self) {
        let choose = |bound: usize| simulation::choose(bound as u64).unwrap_or(0) as usize;
        self.limit = 1 + choose(self.most.min(2 << choose(9)));
        self.least = 1 + choose(self.limit);
        self.is_brief = choose(2) == 0;
        self.extend_streak(self.limit.min(8), choose(16) > 0);
        self.was_cheap = choose(2) == 0;
    }

    /// Learns from a step of `count` messages. The limit grows slowly, in case the next ones cost
    /// more.
    pub(super) fn learn(&mut self, count: usize, took: Duration) {
        let fitting = count as u128 * TARGET.as_nanos() / took.as_nanos().max(1);
        let is_brief = |count| fitting * BRIEF.as_nanos() >= count as u128 * TARGET.as_nanos();
        self.is_brief = is_brief(self.half);
        let most = if is_brief(self.most) { self.most } else { self.half };
        self.limit = fitting.clamp(1, (self.limit * 16).min(most) as u128) as usize;
        self.is_capped = count >= self.half && fitting > most as u128 && most < self.longest;
        self.least =
            (fitting * 2 * BRIEF.as_nanos() / TARGET.as_nanos()).min(self.most as u128) as usize;
        if self.single_steps_left > 0 {
            self.limit = 1;
            self.single_steps_left -= 1;
        } else if count > 1 {
            self.next_single_steps -= self.next_single_steps.div_ceil(8);
        }
        self.extend_streak(count, took < SHORT_CALL * count as u32);
        // In a brief step the calls may be the lesser part.
        self.was_cheap = took < CHEAP_CALL * count as u32 || (self.was_cheap && took < BRIEF);
    }

    fn extend_streak(&mut self, count: usize, is_short: bool) {
        let count = count.min(SHORT_STREAK.into()) as u8;
        self.short_streak = if is_short { self.short_streak.saturating_add(count) } else { 0 };
    }

    /// Goes back to single messages, because a call has turned out slow.
    pub(super) fn reset(&mut self) {
        self.limit = 1;
        self.least = 1;
        self.is_brief = false;
        self.short_streak = 0;
        self.is_capped = false;
    }

    /// Records that the slow call has held back earlier results. The call may be waiting for what
    /// comes of them, as a source does that is fed in answer to each item. If that happens in step
    /// after step, the steps stay at one message for ever longer.
    pub(super) fn note_held_results(&mut self) {
        // One is added for the running step, which will count down too.
        self.single_steps_left = self.next_single_steps + 1;
        self.next_single_steps = (self.next_single_steps * 8).clamp(1, MOST_SINGLE_STEPS);
    }

    pub(super) fn are_calls_cheap(&self) -> bool {
        self.are_calls_short() && self.was_cheap
    }

    pub(super) fn are_calls_short(&self) -> bool {
        self.short_streak >= SHORT_STREAK
    }

    /// Whether even the longest step is likely to be over in a moment.
    #[inline]
    pub(super) fn is_brief(&self) -> bool {
        self.is_brief
    }
}

#[cfg(all(test, not(concrt_loom)))]
mod tests {
    use super::*;

    fn with_capacity(longest: usize, capacity: usize) -> StepLength {
        let mut step_length = StepLength::new(longest);
        step_length.start(0, capacity);
        step_length.lone_steps = 0;
        step_length
    }

    /// The limits of successive steps whose messages take `each`.
    fn limits<const N: usize>(step_length: &mut StepLength, each: Duration) -> [usize; N] {
        [(); N].map(|()| {
            step_length.learn(step_length.limit(), each * step_length.limit() as u32);
            step_length.limit()
        })
    }

    #[test]
    fn steps_grow_slowly_up_to_the_target_time_and_shrink_at_once() {
        let mut step_length = with_capacity(1024, 1024);
        assert_eq!(limits(&mut step_length, TARGET / 100), [16, 100, 100]);
        assert!(!step_length.is_brief());
        assert_eq!(limits(&mut step_length, TARGET * 3), [1]);
    }

    #[test]
    fn a_step_takes_half_the_capacity_unless_it_is_brief_and_stays_in_the_cache() {
        let mut small = with_capacity(1024, 20);
        let mut bulky = with_capacity(8, 1024);
        assert_eq!(limits(&mut small, TARGET / 100), [10, 10]);
        assert_eq!(limits(&mut small, Duration::from_nanos(10)), [20, 20]);
        assert_eq!(limits(&mut bulky, Duration::ZERO), [8, 8]);
        assert!(small.is_brief());
        small.reset();
        assert_eq!((small.limit(), small.is_brief()), (1, false));
    }

    #[test]
    fn steps_stay_at_one_message_for_ever_longer_while_each_longer_one_holds_results_back() {
        let mut step_length = with_capacity(1024, 1024);
        let lone_steps_after_a_hold_up = |step_length: &mut StepLength| {
            step_length.note_held_results();
            std::iter::repeat_with(|| limits(step_length, Duration::ZERO))
                .take_while(|limit| *limit == [1])
                .count()
        };
        let spells = [(); 7].map(|()| lone_steps_after_a_hold_up(&mut step_length));
        assert_eq!(spells, [1, 2, 9, 65, 513, 4097, 4097]);
        limits::<64>(&mut step_length, Duration::ZERO);
        assert_eq!(lone_steps_after_a_hold_up(&mut step_length), 1);
    }

    #[test]
    fn lanes_share_what_is_ready_unless_it_is_over_in_a_moment() {
        let mut step_length = with_capacity(1024, 1024);
        assert_eq!(step_length.share(10, 2), 1);
        limits::<3>(&mut step_length, Duration::from_micros(1));
        assert_eq!([10, 20, 100, 1000].map(|ready| step_length.share(ready, 2)), [10, 16, 50, 250]);
    }

    #[test]
    fn a_lone_message_is_timed_only_now_and_then_where_all_are_lone_or_brief() {
        let timed = |capacity, available| {
            let mut step_length = with_capacity(1024, capacity);
            (0..64).filter(|_| step_length.start(available, capacity).is_some()).count()
        };
        assert_eq!([timed(1024, 2), timed(1024, 1), timed(1, 1)], [64, 0, 4]);

        let mut step_length = with_capacity(1024, 4);
        step_length.learn(2, Duration::ZERO);
        for _ in 0..16 {
            if step_length.start(1, 4).is_some() {
                step_length.learn(1, TARGET);
            }
        }
        assert!(!step_length.is_brief());
    }
}
