//! The one clock, and the timers and alarms on it. No other library code reads the time.

mod alarm;
mod clock;
mod timers;

pub use alarm::Alarm;
pub(crate) use clock::{advance_busy_clock, monitor_time, now};
pub use clock::{busy_clock, busy_nanos};
pub(crate) use timers::{TimerHold, held_up, is_timer_thread, run_soon};
