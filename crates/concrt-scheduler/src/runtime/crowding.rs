//! Whether the machine is *crowded*: other threads want the cores, so a yield costs a time slice.
//!
//! Only a yield can tell. When one comes back late, all threads stop yielding for a while, and then
//! try again. Each such try costs a slice, so the while grows for as long as they fail.
//!
//! Our own workers are no crowd. While they keep every core busy, a late yield has lent the core to
//! useful work, and the thread finds many results when it comes back in place of a wake-up for each.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::policy::default_manager;
use crate::sync::{CachePadded, MODEL, local, threads};
use crate::time::now;
use crate::{os, world};

/// Well below a time slice, and well above a run of ours.
const LATE: Duration = Duration::from_micros(500);
/// What is allowed for each other thread that is yielding. Many senders that pass a core among
/// themselves are no crowd: they do work, and would be slower asleep.
const ONE_OF_OURS: Duration = Duration::from_micros(100);
/// So many yields that come back promptly have saved more than a late one costs. That one was an
/// accident, such as a virtual machine losing its core.
const WORTH_A_LATE_ONE: u32 = 512;
/// It bounds the cost of the tries to a few percent, and how long a crowd that has left is felt.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// How many ticks it takes to believe that our workers fill the cores.
const SATURATED: u32 = 4;

static PAUSE: Pause = Pause::new();
/// For [`offer_core`]. All threads share it, or those that spin for each other would take each other
/// for a crowd for ever.
static PAUSE_IN_OFFERS: Pause = Pause::new();
/// It rises at each tick at which our workers compute on every core, and falls faster at the others.
static SATURATION: AtomicU32 = AtomicU32::new(0);
static YIELDERS: CachePadded<AtomicU32> = CachePadded::new(AtomicU32::new(0));

local! {
    /// How many of this thread's yields have come back promptly since the last that did not. Its
    /// first late one is forgiven, because threads that start together keep each other waiting.
    static PROMPT: Cell<u32> = Cell::new(WORTH_A_LATE_ONE);
}

/// The latest time without yields. Racing updates may mix two, which is as good as either.
struct Pause {
    origin: LazyLock<Instant>,
    ends: AtomicU64,
    length: AtomicU64,
}

impl Pause {
    const fn new() -> Self {
        Self { origin: LazyLock::new(now), ends: AtomicU64::new(0), length: AtomicU64::new(0) }
    }

    fn nanos(&self, time: Instant) -> u64 {
        time.saturating_duration_since(*self.origin).as_nanos() as u64
    }

    fn covers(&self, time: Instant) -> bool {
        self.nanos(time) < self.ends.load(Relaxed)
    }

    /// Follows a yield that lasted from `left` until `back`.
    fn begin(&self, left: Instant, back: Instant) {
        if self.covers(back) {
            return;
        }
        let (lost, last) = ((back - left).as_nanos() as u64, self.length.load(Relaxed));
        let again = self.nanos(left) < self.ends.load(Relaxed) + last;
        let length =
            lost.max(if again { last * 4 } else { 0 }).min(LONGEST_PAUSE.as_nanos() as u64);
        self.length.store(length, Relaxed);
        self.ends.store(self.nanos(back) + length, Relaxed);
    }
}

/// The monitor calls it at each tick, with how many workers of all schedulers are computing.
pub(super) fn note_computing(workers: usize) {
    if world::is_inside() {
        return;
    }
    let (before, is_full) = (SATURATION.load(Relaxed), workers >= default_manager().budget());
    let after = if is_full { (before + 1).min(2 * SATURATED) } else { before.saturating_sub(2) };
    SATURATION.store(if workers > 0 { after } else { 0 }, Relaxed);
}

fn is_saturated() -> bool {
    SATURATION.load(Relaxed) >= SATURATED
}

/// The calling thread's CPU, while the machine is crowded.
pub(super) fn contested_cpu() -> Option<usize> {
    threads::is_crowded().then(os::current_cpu).flatten()
}

pub(super) fn is_crowded(now: Instant) -> bool {
    let is_crowded = PAUSE.covers(now) && !is_saturated();
    threads::set_crowded(is_crowded);
    is_crowded
}

/// Counts a yield of this thread, and tells whether it was late too soon after another.
fn is_one_too_many(is_late: bool) -> bool {
    let prompt = PROMPT.with(Cell::get);
    PROMPT.with(|count| count.set(if is_late { 0 } else { prompt.saturating_add(1) }));
    is_late && prompt < WORTH_A_LATE_ONE
}

/// Yields for a thread that has work to go on with, unless that has lately cost time slices.
///
/// Unlike a thread that waits, it holds back even while our workers fill the cores: it may be one of them.
pub(super) fn offer_core() {
    if MODEL || world::is_inside() {
        return threads::yield_now();
    }
    let left = now();
    if PAUSE_IN_OFFERS.covers(left) {
        return;
    }
    threads::yield_now();
    let back = now();
    if is_one_too_many(back - left >= LATE) {
        PAUSE_IN_OFFERS.begin(left, back);
    }
}

/// A thread that yields between its looks.
pub(super) struct Yielder {
    /// How many did so already when it began.
    others: u32,
}

impl Yielder {
    pub(super) fn new() -> Self {
        Self { others: YIELDERS.fetch_add(1, Relaxed) }
    }

    /// Yields at the time `left`, and returns the time after it.
    pub(super) fn step_aside(&self, left: Instant) -> Instant {
        threads::yield_now();
        let back = now();
        let is_late = |others| back - left >= LATE + ONE_OF_OURS * others;
        let is_late = is_late(self.others) && is_late(YIELDERS.load(Relaxed) - 1);
        if is_one_too_many(is_late) && !is_saturated() {
            PAUSE.begin(left, back);
            threads::set_crowded(true);
        }
        back
    }
}

impl Drop for Yielder {
    fn drop(&mut self) {
        YIELDERS.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_grows_while_yields_are_late_and_starts_afresh_after_a_quiet_spell() {
        let (pause, ms) = (Pause::new(), Duration::from_millis);
        let mut time = *pause.origin;
        let mut pause_after = |quiet| {
            pause.begin(time + ms(quiet), time + ms(quiet + 3));
            time += ms(quiet + 3);
            let length = (0..).find(|&length| !pause.covers(time + ms(length))).unwrap();
            time += ms(length);
            length
        };
        assert_eq!([0, 0, 0, 0, 0, 0, 300].map(&mut pause_after), [3, 12, 48, 192, 200, 200, 3]);
    }
}
