//! The methods that turn timed events into a pipeline of results.

use std::hash::Hash;
use std::marker::PhantomData;
use std::time::Duration;

use concrt_blocks::scheduler::BoxError;
use concrt_blocks::{OneOf, Pipeline};

use super::Timed;
use crate::names::StageNames;
use crate::ops::{
    Functions, Join, Joined, KeyContext, Lookup, Process, Sessions, Shape, Sliding, Sorted,
    Tumbling, Window, Windowed,
};
use crate::shards::{Shards, run};

impl<'env, T: Send + 'static> Timed<'env, T> {
    /// Folds the events of each `key` in each window into a state, for up to `width` keys at a
    /// time. A state is given when the watermark reaches the end of its window, or when the input
    /// ends. A window with no events gives nothing.
    ///
    /// `fold` gets the events as they arrive, which may not be in the order of their times. `merge`
    /// adds a later state to an earlier one. It is called where an event bridges two sessions, and
    /// to put sliding windows together from clones of their parts.
    ///
    /// The results leave in the order of their ends. Those with one end leave in the order in which
    /// their first events arrived.
    ///
    /// ```
    /// use std::time::Duration;
    /// use concrt_streams::blocks::Pipeline;
    /// use concrt_streams::{EventTime, Timestamp, Window};
    ///
    /// // The click at 20 arrives last, and joins two visits into one.
    /// let clicks = [("ada", 0), ("ada", 40), ("alan", 41), ("ada", 20)];
    /// let visit = Window::sessions(Duration::from_secs(30));
    /// let visits: Vec<_> = Pipeline::new(clicks)
    ///     .event_time(|&(_, time)| Timestamp::from_secs(time), Duration::from_secs(60))
    ///     .window(2, visit, |&(user, _)| user, || 0, |n, _| *n += 1, |n, other| *n += other)
    ///     .map(|visit| (visit.key, visit.start.as_secs()..visit.end.as_secs(), visit.value))
    ///     .collect()?;
    /// assert_eq!(visits, [("ada", 0..70, 3), ("alan", 41..71, 1)]);
    /// # Ok::<(), concrt_streams::blocks::scheduler::Error>(())
    /// ```
    ///
    /// The keys are divided among `width` lanes, or 256 if that is less, and a slow call holds up
    /// the other keys of its lane. For one state in each window, use `|_| ()` as the key.
    ///
    /// # Panics
    /// If `width` is 0.
    #[track_caller]
    #[doc(alias = "aggregate", alias = "fold_window")]
    pub fn window<K, S>(
        self,
        width: usize,
        window: Window,
        key: impl Fn(&T) -> K + Send + Sync + 'env,
        init: impl Fn() -> S + Send + Sync + 'env,
        fold: impl Fn(&mut S, T) + Send + Sync + 'env,
        merge: impl Fn(&mut S, S) + Send + Sync + 'env,
    ) -> Pipeline<'env, Windowed<K, S>>
    where
        K: Hash + Eq + Clone + Send + 'static,
        S: Clone + Send + 'static,
    {
        let names = &StageNames::new("window");
        let input = self.into_input(names);
        let functions = Functions((init, fold, merge), PhantomData);
        match window.0 {
            Shape::Fixed(grid) if grid.is_tumbling() => {
                run(input, Shards::shelved(width), key, Tumbling(grid, functions), names)
            }
            Shape::Fixed(grid) => {
                run(input, Shards::shelved(width), key, Sliding(grid, functions), names)
            }
            Shape::Sessions { gap } => {
                run(input, Shards::shelved(width), key, Sessions(gap, functions), names)
            }
        }
    }

    /// Gives the events in the order of their times, and those of one time as they arrived. Each
    /// event waits until the watermark has reached it.
    /// [`event_time`](crate::EventTime::event_time) has an example.
    #[track_caller]
    pub fn sorted(self) -> Pipeline<'env, T> {
        let names = &StageNames::new("sorted");
        run(self.into_input(names), Shards::shelved(1), |_| (), Sorted(PhantomData), names)
    }

    /// Calls `on_event` on each event with the state of its `key`, and `on_timer` when the key's
    /// [timer](KeyContext::set_timer) fires, for up to `width` keys at a time. The calls of one key
    /// are in the order of time, and so are the results of all keys together.
    ///
    /// A key's state is `None` at first. A key that has neither a state nor a timer is forgotten.
    ///
    /// ```
    /// use std::time::Duration;
    /// use concrt_streams::blocks::Pipeline;
    /// use concrt_streams::{EventTime, Timestamp};
    ///
    /// // Reports each host that has sent no heartbeat for 10 seconds.
    /// let heartbeats = [("db", 0), ("web", 1), ("web", 9), ("web", 17), ("db", 18)];
    /// let silent: Vec<_> = Pipeline::new(heartbeats)
    ///     .event_time(|&(_, time)| Timestamp::from_secs(time), Duration::ZERO)
    ///     .process_by_key(
    ///         2,
    ///         |&(host, _)| host,
    ///         |_, _: &mut Option<()>, _, cx| Ok(cx.set_timer(cx.time() + Duration::from_secs(10))),
    ///         |&host, _, cx| {
    ///             if !cx.has_input_ended() {
    ///                 cx.emit((host, cx.time().as_secs()));
    ///             }
    ///             Ok(())
    ///         },
    ///     )
    ///     .collect()?;
    /// assert_eq!(silent, [("db", 10)]);
    /// # Ok::<(), concrt_streams::blocks::scheduler::Error>(())
    /// ```
    ///
    /// At the end of the input all timers fire, also those that timers set then. So a timer that
    /// repeats must stop when [`has_input_ended`](KeyContext::has_input_ended). The run fails if a
    /// key's timer fires 1000 times more often after the end than the key has had events. A state
    /// that has no timer at the end is dropped.
    ///
    /// # Panics
    /// If `width` is 0.
    #[track_caller]
    #[doc(alias = "KeyedProcessFunction")]
    pub fn process_by_key<K, S: Send + 'static, U: Send + 'static>(
        self,
        width: usize,
        key: impl Fn(&T) -> K + Send + Sync + 'env,
        on_event: impl Fn(&K, &mut Option<S>, T, &mut KeyContext<'_, U>) -> Result<(), BoxError>
        + Send
        + Sync
        + 'env,
        on_timer: impl Fn(&K, &mut Option<S>, &mut KeyContext<'_, U>) -> Result<(), BoxError>
        + Send
        + Sync
        + 'env,
    ) -> Pipeline<'env, U>
    where
        K: Hash + Eq + Send + 'static,
    {
        let names = &StageNames::new("process_by_key");
        let process = Process { on_event, on_timer, types: PhantomData };
        run(self.into_input(names), Shards::shelved(width), key, process, names)
    }

    /// Pairs each event with every event of `other` that has the same key, and whose time is at
    /// most `within` earlier or later. An event that finds no partner is given alone.
    ///
    /// A pair leaves at the time of its later event, and an event without a partner just over
    /// `within` after its own time. The two inputs are read as in [`merge`](Self::merge).
    ///
    /// ```
    /// use std::time::Duration;
    /// use concrt_streams::blocks::Pipeline;
    /// use concrt_streams::{EventTime, Joined, Timestamp};
    ///
    /// // Each event has the number of an order, and a time.
    /// let [orders, payments] = [[(1, 0), (2, 5)], [(1, 20), (2, 99)]].map(|events| {
    ///     Pipeline::new(events).event_time(|&(_, time)| Timestamp::from_secs(time), Duration::ZERO)
    /// });
    /// let minute = Duration::from_secs(60);
    /// let joined: Vec<_> = orders.join(payments, minute, |o| o.0, |p| p.0).collect()?;
    /// assert_eq!(joined, [Joined::Both((1, 0), (1, 20)), Joined::Left((2, 5)), Joined::Right((2, 99))]);
    /// # Ok::<(), concrt_streams::blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "intervalJoin")]
    pub fn join<U: Clone + Send + 'static, K: Hash + Eq + Send + 'static>(
        self,
        other: Timed<'env, U>,
        within: Duration,
        key: impl Fn(&T) -> K + Send + Sync + 'env,
        other_key: impl Fn(&U) -> K + Send + Sync + 'env,
    ) -> Pipeline<'env, Joined<T, U>>
    where
        T: Clone,
    {
        let names = &StageNames::new("join");
        let join = Join { within: within.into(), types: PhantomData };
        run(
            self.into_input_with(other, names),
            Shards::shelved(1),
            either(key, other_key),
            join,
            names,
        )
    }

    /// Gives each event with the latest of `values` that has the same key and is no later than the
    /// event, if there is one. Of two values with one time, the later to arrive counts.
    ///
    /// The results are in the order of time. The two inputs are read as in [`merge`](Self::merge),
    /// so live values that seldom change need [`idle_after`](Self::idle_after). The latest value of
    /// every key is kept until the end.
    ///
    /// ```
    /// use std::time::Duration;
    /// use concrt_streams::blocks::Pipeline;
    /// use concrt_streams::{EventTime, Timestamp};
    ///
    /// let orders = Pipeline::new([("tea", 1), ("tea", 5), ("tea", 9)])
    ///     .event_time(|&(_, time)| Timestamp::from_secs(time), Duration::ZERO);
    /// let prices = Pipeline::new([("tea", 2, 300), ("tea", 9, 350)])
    ///     .event_time(|&(_, time, _)| Timestamp::from_secs(time), Duration::ZERO);
    /// let priced = orders.lookup(prices, |order| order.0, |price| price.0);
    /// let cents: Vec<_> = priced.map(|(_, price)| price.map(|price| price.2)).collect()?;
    /// assert_eq!(cents, [None, Some(300), Some(350)]);
    /// # Ok::<(), concrt_streams::blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "asof", alias = "temporal_join", alias = "enrich")]
    pub fn lookup<V: Clone + Send + 'static, K: Hash + Eq + Send + 'static>(
        self,
        values: Timed<'env, V>,
        key: impl Fn(&T) -> K + Send + Sync + 'env,
        value_key: impl Fn(&V) -> K + Send + Sync + 'env,
    ) -> Pipeline<'env, (T, Option<V>)> {
        let names = &StageNames::new("lookup");
        let key = either(key, value_key);
        run(
            self.into_input_with(values, names),
            Shards::shelved(1),
            key,
            Lookup(PhantomData),
            names,
        )
    }
}

/// Returns the key function for the events of two sides.
pub(crate) fn either<L, R, K>(
    left: impl Fn(&L) -> K,
    right: impl Fn(&R) -> K,
) -> impl Fn(&OneOf<L, R>) -> K {
    move |event| match event {
        OneOf::A(event) => left(event),
        OneOf::B(event) => right(event),
        _ => unreachable!("there are two sides"),
    }
}
