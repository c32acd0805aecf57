//! The stages that keep a state for each key.

use std::hash::Hash;
use std::time::Duration;

use concrt_scheduler::BoxError;

use super::Pipeline;
use super::pacing::Appetite;
use super::stage::{Stage, Traits};
use crate::block::nonzero;
use crate::ops::{fold_by_key, map_by_key};

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    /// Adds a stage that calls `f` on each message with the state of its `key`, for up to `width`
    /// keys at a time. The state is `None` at first, and `f` sets it back to that to have the key
    /// forgotten.
    ///
    /// The messages of a key keep their order. Keys with work take turns, so their results may
    /// overtake each other, and a failure comes after a first part of each key's results.
    ///
    /// ```
    /// let payments = [("ada", 5), ("alan", 1), ("ada", 2)];
    /// let mut balances: Vec<_> = concrt_blocks::Pipeline::new(payments)
    ///     .map_by_key(2, |&(name, _)| name, |balance, (name, sum)| Ok((name, *balance.insert(balance.unwrap_or(0) + sum))))
    ///     .collect()?;
    /// balances.sort_by_key(|&(name, _)| name);
    /// assert_eq!(balances, [("ada", 5), ("ada", 7), ("alan", 1)]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Panics
    /// If `width` is 0.
    #[track_caller]
    pub fn map_by_key<K, S: Send + 'static, U: Send + 'static>(
        self,
        width: usize,
        key: impl Fn(&T) -> K + Send + Sync + 'env,
        f: impl Fn(&mut Option<S>, T) -> Result<U, BoxError> + Send + Sync + 'env,
    ) -> Pipeline<'env, U>
    where
        K: Hash + Eq + Clone + Send + 'static,
    {
        let traits = Traits { may_reorder: false, ..Traits::MAPPING.wide(width) };
        self.then(Stage::running("map_by_key", traits, map_by_key(key, f)))
    }

    /// Adds a stage that folds the messages of each `key` into a state, for up to `width` keys at a
    /// time, and gives the keys with their states, in no particular order, when the input ends.
    ///
    /// With `every`, it also gives them at the end of each such period since the start of the run,
    /// and begins afresh. A key without messages gives nothing. Nor does a period in which the
    /// input or `fold` fails.
    ///
    /// ```
    /// use std::collections::BTreeMap;
    ///
    /// let counts: BTreeMap<_, _> = concrt_blocks::Pipeline::new(["to", "be", "or", "not", "to", "be"])
    ///     .fold_by_key(2, None, |&word| word, || 0, |count, _| *count += 1)
    ///     .collect()?;
    /// assert_eq!(counts, [("be", 2), ("not", 1), ("or", 1), ("to", 2)].into());
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Panics
    /// If `width` or `every` is 0.
    #[track_caller]
    #[doc(alias = "group_by", alias = "window")]
    pub fn fold_by_key<K, S: Send + 'static>(
        self,
        width: usize,
        every: Option<Duration>,
        key: impl Fn(&T) -> K + Send + Sync + 'env,
        init: impl Fn() -> S + Send + Sync + 'env,
        fold: impl Fn(&mut S, T) + Send + Sync + 'env,
    ) -> Pipeline<'env, (K, S)>
    where
        K: Hash + Eq + Clone + Send + 'static,
    {
        nonzero("every", every.unwrap_or(Duration::MAX));
        let traits = Traits {
            may_reorder: false,

            needs_timer: every.is_some(),
            appetite: if every.is_some() { Appetite::Unknown } else { Appetite::All },
            ..Traits::CALLING.wide(width)
        };
        let fold =
            move |state: &mut Option<S>, message| fold(state.get_or_insert_with(&init), message);
        // The periods count from the start of the run.
        self.then(Stage::anywhere("fold_by_key", traits, move |_| fold_by_key(every, key, fold)))
    }
}
