//! The stages that keep a state for each key.

use std::hash::Hash;
use std::time::Duration;

use concrt_scheduler::BoxError;

use crate::block::nonzero;
use crate::ops::{fold_by_key, map_by_key, process_by_key};
use crate::pipeline::chain::Pipeline;
use crate::pipeline::options::{Consumption, StageProperties};
use crate::pipeline::stage::StageDefinition;
use crate::stage::Emitter;

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    /// Adds a stage that calls `f` on each message with the state of the message's `key`, for up to
    /// `width` keys at a time. A key's state is `None` at first. If `f` leaves it `None`, the key
    /// is forgotten.
    ///
    /// The messages of one key keep their order, but the results of different keys may overtake
    /// each other. If the stage fails, the results before the error are a prefix of each key's
    /// results.
    ///
    /// ```
    /// let payments = [("ada", 5), ("alan", 1), ("ada", 2)];
    /// let mut balances: Vec<_> = concrt_blocks::Pipeline::new(payments)
    ///     .map_by_key(2, |&(name, _)| name, |balance, (name, amount)| {
    ///         let total = balance.unwrap_or(0) + amount;
    ///         *balance = Some(total);
    ///         Ok((name, total))
    ///     })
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
        let properties =
            StageProperties { may_reorder: false, ..StageProperties::MAP.with_width(width) };
        let stage = StageDefinition::with_operators("map_by_key", properties, map_by_key(key, f));
        self.add_stage(stage)
    }

    /// Like [`map_by_key`](Self::map_by_key), but `each` also gets the key, and emits any number of
    /// results. When the input ends, `finish` is called on each state that is left, one at a time
    /// and in no particular order. It is not called if the input or the stage fails.
    ///
    /// ```
    /// // A user's visit ends when their next click is more than 30 minutes later.
    /// let clicks = [("ada", 0), ("alan", 5), ("ada", 20), ("ada", 90)];
    /// let mut visits: Vec<_> = concrt_blocks::Pipeline::new(clicks)
    ///     .process_by_key(
    ///         2,
    ///         |&(user, _)| user,
    ///         |&user, visit: &mut Option<(u32, u32)>, (_, minute), out| {
    ///             if let Some(ended) = visit.take_if(|&mut (_, last)| minute > last + 30) {
    ///                 out.emit((user, ended));
    ///             }
    ///             visit.get_or_insert((minute, minute)).1 = minute;
    ///             Ok(())
    ///         },
    ///         |user, visit, out| Ok(out.emit((user, visit))),
    ///     )
    ///     .collect()?;
    /// visits.sort();
    /// assert_eq!(visits, [("ada", (0, 20)), ("ada", (90, 90)), ("alan", (5, 5))]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// `key` is called a second time for a message whose key has no state. All that one call emits
    /// is held at once, so emit a collection or an iterator and follow with
    /// [`flat_map`](Self::flat_map) where that would be too much.
    ///
    /// # Panics
    /// If `width` is 0.
    #[track_caller]
    #[doc(alias = "flat_map_by_key", alias = "stateful_map")]
    pub fn process_by_key<K, S: Send + 'static, U: Send + 'static>(
        self,
        width: usize,
        key: impl Fn(&T) -> K + Send + Sync + 'env,
        each: impl Fn(&K, &mut Option<S>, T, &mut Emitter<'_, U>) -> Result<(), BoxError>
        + Send
        + Sync
        + 'env,
        finish: impl FnMut(K, S, &mut Emitter<'_, U>) -> Result<(), BoxError> + Send + 'env,
    ) -> Pipeline<'env, U>
    where
        K: Hash + Eq + Send + 'static,
    {
        let properties = StageProperties {
            may_reorder: false,
            may_expire: true,
            may_close_itself: true,
            ..StageProperties::FLAT_MAP.with_width(width)
        };
        self.add_stage(StageDefinition::in_block("process_by_key", properties, |settings| {
            process_by_key(settings.max_idle, key, each, finish)
        }))
    }

    /// Makes the preceding [`process_by_key`](Self::process_by_key) also call `finish` on a key
    /// that has had no message for `idle`, and then forget the key. That happens up to an eighth of
    /// `idle` late. One timer serves all keys.
    ///
    /// **The time goes by the clock**, from when a message reaches the stage, and also passes while
    /// the pipeline is held up. After any other stage, the run fails with `InvalidState`.
    ///
    /// ```
    /// use std::time::Duration;
    /// use concrt_blocks::{Pipeline, Source, Target, channel};
    ///
    /// let (heartbeats, received) = channel(16);
    /// let gone = Pipeline::from_source(&received)
    ///     .process_by_key(
    ///         1,
    ///         |&host| host,
    ///         |_, is_alive, _, _| Ok(*is_alive = Some(())),
    ///         |host, (), out| Ok(out.emit(host)),
    ///     )
    ///     .expire_after(Duration::from_millis(5))
    ///     .start();
    /// heartbeats.send("db1")?;
    /// assert_eq!(gone.receive()?, "db1");
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Panics
    /// If `idle` is 0.
    #[track_caller]
    #[doc(alias = "ttl")]
    pub fn expire_after(self, idle: Duration) -> Self {
        let idle = Some(nonzero("idle", idle));
        self.set_option(
            "expire_after",
            |stage| stage.properties.may_expire,
            |options| options.max_idle = idle,
        )
    }

    /// Adds a stage that folds the messages of each `key` into a state, for up to `width` keys at a
    /// time. When the input ends, the stage emits each key with its state, in no particular order.
    ///
    /// With `every`, the stage also emits the states at the end of each such period, and then
    /// begins with new ones. **The periods go by the clock**, counted from the start of the run. A
    /// message belongs to the period in which it reaches this stage, whatever time it carries. To
    /// group messages by their own timestamps, make the time a part of the key.
    ///
    /// Nothing is emitted for a key that had no messages in a period, or for a period in which the
    /// input or `fold` fails.
    ///
    /// ```
    /// use std::collections::BTreeMap;
    ///
    /// let words = ["to", "be", "or", "not", "to", "be"];
    /// let counts: BTreeMap<_, _> = concrt_blocks::Pipeline::new(words)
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
        if let Some(every) = every {
            nonzero("every", every);
        }
        let properties = StageProperties {
            may_reorder: false,
            needs_timer: every.is_some(),
            consumption: if every.is_some() {
                Consumption::Unknown
            } else {
                Consumption::WholeInput
            },
            ..StageProperties::FILTER_MAP.with_width(width)
        };
        let fold =
            move |state: &mut Option<S>, message| fold(state.get_or_insert_with(&init), message);
        // The operators are made when the run begins, since the periods count from then.
        let stage = StageDefinition::with_operators_from("fold_by_key", properties, move |_| {
            fold_by_key(every, key, fold)
        });
        self.add_stage(stage)
    }
}
