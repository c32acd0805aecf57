//! Windows and joins over events that carry their own times.

mod by_hand;
pub mod joins;
pub mod nexmark;
pub mod windows;

use std::hint::black_box;
use std::time::Duration;

use concrt::prelude::*;
use concrt::streams::{EventTime, Timed, Timestamp};

use super::folds::scramble;
use crate::harness::Checksum;

const KEYS: u64 = 10_000;
/// How many milliseconds an event may be delayed. That is the time of 5,000 events.
const LATENESS: i64 = 50;
/// A peer moves its watermark after this many events.
const STEP: u64 = 4096;

/// A key, a time in milliseconds and a value.
type Event = (u64, i64, u64);

/// 100 events for each millisecond, of which each key has ten in a second.
fn events(count: u64) -> impl Iterator<Item = Event> + Send {
    (0..count).map(event)
}

#[inline]
fn event(number: u64) -> Event {
    let random = scramble(number);
    let time = (number / 100 + (random >> 16) % LATENESS as u64) as i64;
    black_box((random % KEYS, time, number + 1))
}

fn millis(count: i64) -> Duration {
    Duration::from_millis(count as u64)
}

fn timed(events: impl Iterator<Item = Event> + Send + 'static) -> Timed<'static, Event> {
    Pipeline::new(events).event_time(|event| Timestamp::from_millis(event.1), millis(LATENESS))
}

/// Adds a result to `total`, which does not depend on the order of the results.
fn add_up(total: &mut Checksum, numbers: [u64; 3]) {
    total.0 = total.0.wrapping_add(Checksum::of(numbers).0.rotate_left(7) ^ numbers[0]);
}
