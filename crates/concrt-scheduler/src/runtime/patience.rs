//! How long a thread spins before it sleeps.
//!
//! Waking a sleeper on another core costs tens of microseconds, and reaching a spinner next to
//! nothing. So a thread spins while its recent waits have been that short, and not otherwise: an
//! idle or trickling scheduler does not spin.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::internal::local;
use crate::sync::MODEL;

/// About the cost of a sleep and a wake-up.
const LONGEST_SPIN: Duration = Duration::from_micros(50);
/// A wait that includes a wake-up and is still this short would have been won by spinning.
const SHORT_WAIT: Duration = Duration::from_micros(150);
/// After this long it lets other threads use the core between looks.
const YIELD_AFTER: Duration = Duration::from_micros(2);

local! {
    static BUDGET: Cell<Duration> = Cell::new(Duration::ZERO);
}

/// A wait that began with a spin.
#[must_use]
pub(super) struct Spin {
    began: Instant,
}

/// Spins until `done`, for as long as that has lately been worth it.
pub(super) fn spin(mut done: impl FnMut() -> bool) -> Spin {
    let began = Instant::now();
    let budget = if MODEL { Duration::ZERO } else { BUDGET.with(Cell::get) };
    let mut spent = Duration::ZERO;
    while spent < budget && !done() {
        if spent < YIELD_AFTER {
            (0..8).for_each(|_| std::hint::spin_loop());
        } else {
            std::thread::yield_now();
        }
        spent = began.elapsed();
    }
    Spin { began }
}

impl Spin {
    /// Call it when the wait is over.
    pub(super) fn learn(self) {
        let short = self.began.elapsed() < SHORT_WAIT;
        BUDGET.with(|budget| budget.set(if short { LONGEST_SPIN } else { budget.get() / 4 }));
    }
}
