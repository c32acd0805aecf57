//! Methods of the standard library that Rust 1.88 does not have.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Bound, RangeBounds};
use std::time::Duration;

/// `VecDeque::pop_front_if`.
#[inline]
pub fn pop_front_if<T>(queue: &mut VecDeque<T>, is_taken: impl FnOnce(&T) -> bool) -> Option<T> {
    if is_taken(queue.front()?) { queue.pop_front() } else { None }
}

/// `BTreeMap::extract_if`, for the values alone.
pub fn extract_if<K: Ord + Copy, V>(
    map: &mut BTreeMap<K, V>,
    keys: impl RangeBounds<K>,
    mut is_taken: impl FnMut(&mut V) -> bool,
) -> impl Iterator<Item = V> {
    let mut left = (keys.start_bound().cloned(), keys.end_bound().cloned());
    std::iter::from_fn(move || {
        let key = map.range_mut(left).find_map(|(&key, value)| is_taken(value).then_some(key))?;
        left.0 = Bound::Excluded(key);
        map.remove(&key)
    })
}

/// `Duration::from_nanos_u128`, except that it saturates.
pub fn from_nanos(nanos: u128) -> Duration {
    const SECOND: u128 = 1_000_000_000;
    u64::try_from(nanos / SECOND)
        .map_or(Duration::MAX, |seconds| Duration::new(seconds, (nanos % SECOND) as u32))
}

/// The text up to `str::floor_char_boundary`.
pub fn prefix_within(text: &str, bytes: usize) -> &str {
    (0..=bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}
