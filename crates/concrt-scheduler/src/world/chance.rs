//! Everything that the seed decides.
//!
//! Half the worlds pick the next thread uniformly, every few steps. That finds races between two
//! nearby steps. The other half follow PCT (Burckhardt et al., 2010): the thread with the highest of
//! random priorities runs, and at a few random steps it is demoted below all others. That finds races
//! in which one thread must get far ahead. Nobody knows how long a run will be, so each world also
//! draws the scale of its distances.

use std::time::Duration;

/// In a long run the distances between changes tend to at most this. It is long enough to make the
/// switches cheap, and short enough that a thread which spins does not use up the world's steps.
const USUAL_DISTANCE: u64 = 512;
/// From this step on no distance is longer than that.
const LONG_RUN: u64 = 1 << 16;

pub(super) struct Chance {
    state: u64,
    has_priorities: bool,
    /// The longest distance between two changes, at first.
    scale: u64,
    /// The priority of the thread that was demoted last.
    lowest: i64,
    /// How long a step is taken to last.
    pub(super) step_time: Duration,
}

impl Chance {
    pub(super) fn new(seed: u64) -> Self {
        let mut chance = Self {
            state: seed,
            has_priorities: false,
            scale: 0,
            lowest: 0,
            step_time: Duration::ZERO,
        };
        chance.has_priorities = chance.below(2) == 0;
        chance.scale =
            if chance.has_priorities { 32 << chance.below(8) } else { 4 << chance.below(5) };
        chance.step_time = Duration::from_nanos(250 << chance.below(8));
        chance
    }

    /// SplitMix64. It is written out because a seed must mean the same with any version of a dependency.
    pub(super) fn below(&mut self, bound: u64) -> u64 {
        self.state = self.state.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        ((u128::from(mixed ^ mixed >> 31) * u128::from(bound)) >> 64) as u64
    }

    /// The step of the next change, at which the running thread is demoted and the choice made anew.
    pub(super) fn next_change(&mut self, step: u64) -> u64 {
        let longest = if step < LONG_RUN { self.scale.max(step / 128) } else { USUAL_DISTANCE };
        step + 1 + self.below(longest)
    }

    pub(super) fn first_priority(&mut self) -> i64 {
        self.below(1 << 32).cast_signed()
    }

    pub(super) fn lowest_priority(&mut self) -> i64 {
        self.lowest -= 1;
        self.lowest
    }

    /// Whether a thread that is woken may take over at once.
    pub(super) fn preempts(&self) -> bool {
        self.has_priorities
    }

    /// The position of the next to run, among threads with these priorities.
    pub(super) fn pick(&mut self, priorities: impl ExactSizeIterator<Item = i64>) -> Option<usize> {
        match priorities.len() {
            count @ 2.. if !self.has_priorities => Some(self.below(count as u64) as usize),
            _ => priorities.enumerate().max_by_key(|&(_, priority)| priority).map(|(at, _)| at),
        }
    }
}
