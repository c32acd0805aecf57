//! The stages that give at most one result for each message: maps and filters.

use std::sync::Arc;

use concrt_scheduler::BoxError;
use concrt_scheduler::internal::tokio::{InTokio, TokioContext};

use crate::block::discard;
use crate::chunk::Type;
use crate::ops::{map, map_async};
use crate::pipeline::chain::Pipeline;
use crate::pipeline::options::StageProperties;
use crate::pipeline::stage::StageDefinition;
use crate::stage::{Operators, failed};

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    /// Adds a stage that calls `f` on one message at a time.
    #[track_caller]
    pub fn map<U: Send + 'static>(
        self,
        mut f: impl FnMut(T) -> U + Send + 'env,
    ) -> Pipeline<'env, U> {
        self.try_map(move |message| Ok(f(message)))
    }

    /// Like [`map`](Self::map), but an error from `f` fails the pipeline.
    #[track_caller]
    pub fn try_map<U: Send + 'static>(
        self,
        mut f: impl FnMut(T) -> Result<U, BoxError> + Send + 'env,
    ) -> Pipeline<'env, U> {
        self.add_serial("map", StageProperties::MAP, map(move |message| f(message).map(Some)))
    }

    /// Adds a stage that passes on the messages for which `keep` returns `true`, and [`discard`]s
    /// the others.
    #[track_caller]
    pub fn filter(self, mut keep: impl FnMut(&T) -> bool + Send + 'env) -> Self {
        let filter = map(move |message| {
            if keep(&message) {
                return Ok(Some(message));
            }
            discard(message);
            Ok(None)
        });
        self.add_serial("filter", StageProperties::FILTER_MAP, filter)
    }

    /// Adds a stage that calls `f` on each message, and passes on the results that are `Some`.
    ///
    /// ```
    /// use concrt_blocks::Pipeline;
    ///
    /// let numbers = Pipeline::new(["1", "two", "3"]).filter_map(|text| text.parse().ok());
    /// assert_eq!(numbers.collect::<Vec<u8>>()?, [1, 3]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    pub fn filter_map<U: Send + 'static>(
        self,
        mut f: impl FnMut(T) -> Option<U> + Send + 'env,
    ) -> Pipeline<'env, U> {
        self.add_serial(
            "filter_map",
            StageProperties::FILTER_MAP,
            map(move |message| Ok(f(message))),
        )
    }

    /// Adds a stage that pairs each message with its index, from 0.
    ///
    /// ```
    /// let numbered: Vec<_> = concrt_blocks::Pipeline::new(["a", "b"]).enumerate().collect()?;
    /// assert_eq!(numbered, [(0, "a"), (1, "b")]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    pub fn enumerate(self) -> Pipeline<'env, (usize, T)> {
        let mut count: usize = 0;
        let enumerate = map(move |message| {
            let index = count;
            count =
                count.checked_add(1).ok_or("it has had more messages than a `usize` can count")?;
            Ok(Some((index, message)))
        });
        self.add_serial("enumerate", StageProperties::PASS_THROUGH, enumerate)
    }

    /// Adds a stage that calls `f` on each message, and passes the message on.
    ///
    /// ```
    /// let mut bytes = 0;
    /// concrt_blocks::Pipeline::new(["to", "be"]).inspect(|word| bytes += word.len()).for_each(drop)?;
    /// assert_eq!(bytes, 4);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    pub fn inspect(self, mut f: impl FnMut(&T) + Send + 'env) -> Self {
        let inspect = map(move |message| {
            f(&message);
            Ok(Some(message))
        });
        self.add_serial("inspect", StageProperties::MAP, inspect)
    }

    /// Adds a stage that calls `f` on up to `width` messages at a time. The results keep the order
    /// of the messages.
    ///
    /// # Panics
    /// If `width` is 0.
    #[track_caller]
    pub fn par_map<U: Send + 'static>(
        self,
        width: usize,
        f: impl Fn(T) -> U + Send + Sync + 'env,
    ) -> Pipeline<'env, U> {
        self.try_par_map(width, move |message| Ok(f(message)))
    }

    /// Like [`par_map`](Self::par_map), but an error from `f` fails the pipeline.
    ///
    /// # Panics
    /// If `width` is 0.
    #[track_caller]
    pub fn try_par_map<U: Send + 'static>(
        self,
        width: usize,
        f: impl Fn(T) -> Result<U, BoxError> + Send + Sync + 'env,
    ) -> Pipeline<'env, U> {
        self.add_parallel("par_map", StageProperties::MAP, width, f, |f| {
            map(move |message| f(message).map(Some))
        })
    }

    /// Like [`par_map`](Self::par_map), and passes on the results that are `Some`.
    ///
    /// ```
    /// let texts = concrt_blocks::Pipeline::new(["1", "two", "3"]);
    /// assert_eq!(texts.par_filter_map(2, |text| text.parse().ok()).collect::<Vec<u8>>()?, [1, 3]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Panics
    /// If `width` is 0.
    #[track_caller]
    pub fn par_filter_map<U: Send + 'static>(
        self,
        width: usize,
        f: impl Fn(T) -> Option<U> + Send + Sync + 'env,
    ) -> Pipeline<'env, U> {
        self.add_parallel("par_filter_map", StageProperties::FILTER_MAP, width, f, |f| {
            map(move |message| Ok(f(message)))
        })
    }

    /// Adds a stage with an async function, which has up to `width` futures in flight. The results
    /// keep the order of the messages. When a future fails, the futures of later messages are
    /// dropped.
    ///
    /// The futures are polled on the scheduler's workers, even while the next stage is busy, and
    /// must not block. With the feature `tokio`, they run in the tokio runtime of the scheduler's
    /// policy. If that has none, they use the runtime in which this method is called, or else the
    /// one in which the pipeline is run.
    ///
    /// ```
    /// use std::time::Duration;
    /// use concrt_blocks::{Pipeline, scheduler::Context};
    ///
    /// let host = String::from("example.org");
    /// let fetch = async |page: u64| {
    ///     Context::sleep_async(Duration::from_millis(3 - page)).await?;
    ///     Ok(format!("{host}/{page}"))
    /// };
    /// let pages: Vec<_> = Pipeline::new(1..=2).map_async(8, |page| fetch(page)).collect()?;
    /// assert_eq!(pages, ["example.org/1", "example.org/2"]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Panics
    /// If `width` is 0.
    #[track_caller]
    #[doc(alias = "buffered", alias = "mapAsync")]
    pub fn map_async<U: Send + 'static, F>(
        self,
        width: usize,
        f: impl Fn(T) -> F + Send + Sync + 'env,
    ) -> Pipeline<'env, U>
    where
        F: Future<Output = Result<U, BoxError>> + Send + 'env,
    {
        self.add_async("map_async", width, f, Some)
    }

    /// Adds a stage that awaits what `f` returns, and gives what `result` makes of its output.
    #[track_caller]
    pub(in crate::pipeline) fn add_async<R: 'env, U: Send + 'static, F>(
        self,
        kind: &'static str,
        width: usize,
        f: impl Fn(T) -> F + Send + Sync + 'env,
        result: fn(R) -> Option<U>,
    ) -> Pipeline<'env, U>
    where
        F: Future<Output = Result<R, BoxError>> + Send + 'env,
    {
        let properties =
            StageProperties { may_block: false, ..StageProperties::MAP.with_width(width) };
        let tokio = TokioContext::current();
        let stage = StageDefinition::with_blocks(kind, properties, move |settings, assembly| {
            let tokio = settings.tokio(tokio);
            let f = Arc::new(InTokio::new(f, tokio.clone()));
            let factory = Box::new(move || {
                let f = f.clone();
                map_async(move |message| f(message), result, tokio.clone())
            });
            assembly.add_async_stage(
                settings,
                factory,
                [Type::<T>::new().element(), Type::<U>::new().element()],
            );
        });
        self.add_stage(stage)
    }

    /// Like [`try_par_map`](Self::try_par_map), but `f` also gets a state that need not be `Send`,
    /// such as a connection or an interpreter. The stage has up to `width` states. Each is created
    /// by `init`, used and dropped on one thread.
    ///
    /// A state is created only when there is work for it. It then keeps its thread until the stage
    /// ends, but an idle thread does not count against the scheduler's concurrency. All states are
    /// dropped before the run returns. An error from `init` fails the pipeline even if errors are
    /// skipped.
    ///
    /// ```
    /// use std::rc::Rc;
    /// use concrt_blocks::Pipeline;
    ///
    /// let greet = |greeting: &mut Rc<str>, name| Ok(format!("{greeting}, {name}"));
    /// let lines = Pipeline::new(["Ada", "Alan"]).map_local(2, || Ok(Rc::from("Hello")), greet);
    /// assert_eq!(lines.collect::<Vec<_>>()?, ["Hello, Ada", "Hello, Alan"]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Panics
    /// If `width` is 0.
    #[track_caller]
    pub fn map_local<S: 'env, U: Send + 'static>(
        self,
        width: usize,
        init: impl Fn() -> Result<S, BoxError> + Send + Sync + 'env,
        f: impl Fn(&mut S, T) -> Result<U, BoxError> + Send + Sync + 'env,
    ) -> Pipeline<'env, U> {
        let properties = StageProperties::MAP.with_width(width);
        let f = Arc::new(f);
        let stage = StageDefinition::in_block("map_local", properties, move |_| {
            Operators::local(move || {
                let f = f.clone();
                let mut state = init().map_err(failed)?;
                Ok(map(move |message| f(&mut state, message).map(Some)))
            })
        });
        self.add_stage(stage)
    }
}

impl<'env, T: Send + 'static, E: Send + 'static> Pipeline<'env, Result<T, E>> {
    /// Adds a stage that calls `f` on each `Err`, and passes on each `Ok`. An error from `f` fails
    /// the pipeline.
    ///
    /// ```
    /// use std::fmt::Write;
    ///
    /// let mut rejects = String::new();
    /// let numbers: Vec<u8> = concrt_blocks::Pipeline::new(["1", "", "3"])
    ///     .map(str::parse)
    ///     .on_error(|error| Ok(writeln!(rejects, "{error}")?))
    ///     .collect()?;
    /// assert_eq!((numbers, &*rejects), (vec![1, 3], "cannot parse integer from empty string\n"));
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "rejects")]
    pub fn on_error(
        self,
        mut f: impl FnMut(E) -> Result<(), BoxError> + Send + 'env,
    ) -> Pipeline<'env, T> {
        let on_error = map(move |message| match message {
            Ok(result) => Ok(Some(result)),
            Err(error) => f(error).map(|()| None),
        });
        self.add_serial("on_error", StageProperties::FILTER_MAP, on_error)
    }
}
