//! The one clock, and the timers and alarms on it. No other library code reads the time.

mod alarm;
mod clock;
mod timers;

pub use alarm::Alarm;
pub use clock::busy_clock;
pub(crate) use clock::{advance_busy_clock, busy_nanos, now};
pub(crate) use timers::{TimerHold, is_timer_thread, run_soon};
