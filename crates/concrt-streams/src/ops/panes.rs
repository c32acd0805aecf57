//! The open panes of tumbling and sliding windows. A tumbling window is exactly one pane.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::ops::Range;

use concrt_blocks::scheduler::BoxError;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::key_table::TOO_MANY_KEYS;
use super::window::{Fold, Grid, Windowed};
use crate::outcome::{Order, Outcome};
use crate::shards::{Keyed, Operator, Progress};
use crate::timestamp::Timestamp;

/// The state of some of a key's events.
#[derive(Clone)]
pub(super) struct Folded<S> {
    /// The number of the first of those events to arrive.
    pub(super) first: u64,
    pub(super) value: S,
}

pub(super) struct Pane<K, S> {
    pub(super) times: Range<Timestamp>,
    /// In the order of their first events.
    pub(super) keys: Vec<(K, Folded<S>)>,
    /// The index in `keys` of each key.
    indices: HashTable<u32>,
}

pub(crate) struct Panes<K, S> {
    hasher: RandomState,
    /// The latest pane, which most events belong to.
    pub(super) latest: Option<Pane<K, S>>,
    /// The other panes, by their ends.
    pub(super) earlier: BTreeMap<Timestamp, Pane<K, S>>,
    /// How many keys the panes have together.
    len: usize,
    /// How many keys the next new pane gets room for.
    expected_keys: usize,
}

impl<K, S> Default for Panes<K, S> {
    fn default() -> Self {
        Self {
            hasher: RandomState::default(),
            latest: None,
            earlier: BTreeMap::new(),
            len: 0,
            expected_keys: 0,
        }
    }
}

impl<K: Hash + Eq, S> Panes<K, S> {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(super) fn insert<F: Fold<Key = K, Value = S>>(
        &mut self,
        (grid, functions): (Grid, &F),
        Keyed { time, number, key, event }: Keyed<K, F::Event>,
    ) -> Result<(), BoxError> {
        let new = || Folded { first: number, value: functions.init() };
        self.update((time, || grid.pane_of(time)), (key, new), |value| functions.fold(value, event))
    }

    /// Calls `f` on the value of `key` in the pane of `time`. A new pane gets its times from
    /// `pane_of`, and a new key its state from `new`.
    #[inline(always)]
    pub(super) fn update(
        &mut self,
        (time, pane_of): (Timestamp, impl FnOnce() -> Option<Range<Timestamp>>),
        (key, new): (K, impl FnOnce() -> Folded<S>),
        f: impl FnOnce(&mut S),
    ) -> Result<(), BoxError> {
        let pane = match &mut self.latest {
            Some(latest) if latest.times.contains(&time) => latest,
            latest => {
                other_pane(latest, &mut self.earlier, &mut self.expected_keys, pane_of, time)?
            }
        };
        let Pane { keys, indices, .. } = pane;
        let hash = self.hasher.hash_one(&key);
        let index = match indices.find(hash, |&index| keys[index as usize].0 == key) {
            Some(&index) => index,
            None => {
                let index = keys.len().try_into().expect(TOO_MANY_KEYS);
                keys.push((key, new()));
                self.len += 1;
                indices.insert_unique(hash, index, |&index| {
                    self.hasher.hash_one(&keys[index as usize].0)
                });
                index
            }
        };
        f(&mut keys[index as usize].1.value);
        Ok(())
    }

    pub(super) fn first_times(&self) -> Option<&Range<Timestamp>> {
        self.earlier.values().next().or(self.latest.as_ref()).map(|pane| &pane.times)
    }

    /// Removes the first pane, if that ends no later than `limit`.
    pub(super) fn pop_until(&mut self, limit: Timestamp) -> Option<Pane<K, S>> {
        self.first_times().filter(|times| times.end <= limit)?;
        let pane = self.earlier.pop_first().map(|(_, pane)| pane).or_else(|| self.latest.take())?;
        self.len -= pane.keys.len();
        self.expected_keys = pane.keys.len();
        Some(pane)
    }
}

/// Finds or adds the pane of `time`, which is not the `latest`.
#[inline(never)]
fn other_pane<'a, K, S>(
    latest: &'a mut Option<Pane<K, S>>,
    earlier: &'a mut BTreeMap<Timestamp, Pane<K, S>>,
    expected_keys: &mut usize,
    pane_of: impl FnOnce() -> Option<Range<Timestamp>>,
    time: Timestamp,
) -> Result<&'a mut Pane<K, S>, BoxError> {
    // Asking the previous pane first spares most delayed events the divisions in `pane_of`.
    let previous = earlier.last_key_value().map(|(_, pane)| pane.times.clone());
    let times = previous.filter(|times| times.contains(&time)).or_else(pane_of);
    let times = times.ok_or_else(|| {
        format!("a window of the event at {time} would reach beyond the years 1678 to 2261")
    })?;
    let end = times.end;
    let new_pane = || {
        let capacity = std::mem::take(expected_keys);
        Pane {
            times,
            keys: Vec::with_capacity(capacity),
            indices: HashTable::with_capacity(capacity),
        }
    };
    if let Some(previous) = latest.take_if(|latest| latest.times.end < end) {
        earlier.insert(previous.times.end, previous);
    }
    Ok(match latest {
        Some(_) => earlier.entry(end).or_insert_with(new_pane),
        None => latest.insert(new_pane()),
    })
}

pub(crate) struct Tumbling<F>(pub(crate) Grid, pub(crate) F);

impl<F: Fold> Operator for Tumbling<F> {
    type Event = F::Event;
    type Key = F::Key;
    type Out = Windowed<F::Key, F::Value>;
    type State = Panes<F::Key, F::Value>;

    const OPEN: &'static str = "open windows";

    #[inline]
    fn insert(
        &self,
        panes: &mut Self::State,
        event: Keyed<F::Key, F::Event>,
    ) -> Result<(), BoxError> {
        panes.insert((self.0, &self.1), event)
    }

    fn fire(
        &self,
        panes: &mut Self::State,
        progress: Progress,
        out: &mut Vec<Outcome<Self::Out>>,
    ) -> bool {
        let Some(Pane { times: Range { start, end }, keys, .. }) =
            panes.pop_until(progress.watermark)
        else {
            return false;
        };
        out.extend(keys.into_iter().map(|(key, Folded { first, value })| {
            (Order::closing(end, first), Ok(Windowed { key, start, end, value }))
        }));
        true
    }

    fn open(panes: &Self::State) -> usize {
        panes.len()
    }
}
