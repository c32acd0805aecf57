//! How long a thread spins before it sleeps, and whether it yields meanwhile.
//!
//! Waking a sleeper on another core costs tens of microseconds, and reaching a spinner next to
//! nothing. So a thread spins while its recent waits have been that short, and not otherwise: an
//! idle or trickling scheduler does not spin.
//!
//! Whoever is waited for may need the spinner's core. On a quiet machine a yield lends it. On a
//! [crowded](super::crowding) one a yield would give it to a stranger for milliseconds, where a
//! sleeper is woken at once. There a thread keeps its core while it spins, and if that is in vain it
//! stops spinning, but for a try now and then.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::crowding::{self, Yielder};
use super::worker::here;
use crate::sync::{MODEL, local};
use crate::time::now;
use crate::world;

/// About the cost of a sleep and a wake-up.
const LONGEST_SPIN: Duration = Duration::from_micros(50);
/// A wait that includes a wake-up and is still this short would have been won by spinning.
const SHORT_WAIT: Duration = Duration::from_micros(150);
/// After this long it lets other threads use the core between looks.
const YIELD_AFTER: Duration = Duration::from_micros(2);
/// A yield that takes this long has let another thread run.
const LENT: Duration = Duration::from_micros(3);
/// The most waits between two tries at spinning.
const RAREST_TRY: u32 = 256;

local! {
    static BUDGET: Cell<Duration> = Cell::new(Duration::ZERO);
    /// Its latest yield let another thread run, which is likely to be waiting for the core again.
    static SHARES_CORE: Cell<bool> = Cell::new(false);
    /// How many waits in a row a spin has not ended.
    static MISSES: Cell<u32> = Cell::new(0);
}

/// A wait that began with a spin.
#[must_use]
pub(super) struct Spin {
    began: Instant,
}

/// Spins until `done`, for as long as that has lately been worth it.
pub(super) fn spin(mut done: impl FnMut() -> bool) -> Spin {
    let began = now();
    // Each look of a spin is like the first, so a model or a simulation takes just that.
    let looks_once = MODEL || world::is_inside();
    let budget = if looks_once { LONGEST_SPIN } else { BUDGET.with(Cell::get) };
    if budget.is_zero() || done() || looks_once {
        return Spin { began };
    }
    let is_crowded = crowding::is_crowded(began);
    if is_crowded && !is_worth_a_try() {
        return Spin { began };
    }
    let (mut latest, mut yielder) = (began, None);
    while latest - began < budget {
        if is_crowded || (latest - began < YIELD_AFTER && !SHARES_CORE.with(Cell::get)) {
            (0..8).for_each(|_| std::hint::spin_loop());
            latest = now();
        } else {
            let back = yielder.get_or_insert_with(Yielder::new).step_aside(latest);
            SHARES_CORE.with(|shares| shares.set(back - latest > LENT));
            latest = back;
        }
        if done() {
            MISSES.with(|misses| misses.set(0));
            break;
        }
    }
    Spin { began }
}

/// Spins until `deadline`, which is a moment away, unless the core has a better use.
pub fn linger(deadline: Instant) {
    if MODEL || world::is_inside() {
        return;
    }
    while now() < deadline && !here::is_needed() {
        (0..4).for_each(|_| std::hint::spin_loop());
    }
}

/// Counts the wait as a miss until it proves otherwise. The tries grow rarer by halves.
fn is_worth_a_try() -> bool {
    let misses = MISSES.with(|misses| misses.replace(misses.get().wrapping_add(1)));
    misses.is_power_of_two() || misses.is_multiple_of(RAREST_TRY)
}

impl Spin {
    /// Call it when the wait is over.
    pub(super) fn learn(self) {
        if world::is_inside() {
            return;
        }
        let short = now() - self.began < SHORT_WAIT;
        BUDGET.with(|budget| budget.set(if short { LONGEST_SPIN } else { budget.get() / 4 }));
    }
}

/// How a world's thread waits for the baton. That is back within microseconds more often than not, and
/// the thread does not live long enough to learn so. Sleeping at once halves the schedules a second.
#[cfg(feature = "sim")]
pub(crate) fn wait(done: &dyn Fn() -> bool, sleep: &dyn Fn()) {
    let began = now();
    let (mut latest, mut yielder) = (began, None);
    while !done() && latest - began < SHORT_WAIT && !crowding::is_crowded(latest) {
        latest = yielder.get_or_insert_with(Yielder::new).step_aside(latest);
    }
    drop(yielder);
    sleep();
}
