//! [`Timed`], with the methods that make one and set its options. `operators` has those that end
//! it.

mod operators;

use std::convert::identity;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use concrt_blocks::scheduler::BoxError;
use concrt_blocks::{OneOf, Pipeline, Target, discard};

#[cfg(feature = "checkpoint")]
pub(crate) use self::operators::either;
use crate::feeds::Feeds;
use crate::input::{Handler, Input, Late, Policy, Round, Side, Source, merge, stamp};
use crate::names::StageNames;
use crate::shelf::Shelf;
use crate::timestamp::Timestamp;

/// Adds [`event_time`](Self::event_time) to every [`Pipeline`].
pub trait EventTime<'env, T>: sealed::Sealed {
    /// Says when each event has happened, and how long after a later event it may still arrive.
    ///
    /// The *watermark* is the greatest time so far, less `lateness`. It closes windows and fires
    /// timers. An event before the watermark is [late](Late), and fails the run unless
    /// [`late_to`](Timed::late_to), [`on_late`](Timed::on_late) or [`drop_late`](Timed::drop_late)
    /// says otherwise. With a `lateness` of `Duration::MAX` no event is late, and all results wait
    /// for the end of the input.
    ///
    /// ```
    /// use std::time::Duration;
    /// use concrt_streams::blocks::Pipeline;
    /// use concrt_streams::{EventTime, Timestamp};
    ///
    /// let seconds = Pipeline::new([2, 1, 4, 3]);
    /// let timed = seconds.event_time(|&time| Timestamp::from_secs(time), Duration::from_secs(1));
    /// assert_eq!(timed.sorted().collect::<Vec<_>>()?, [1, 2, 3, 4]);
    /// # Ok::<(), concrt_streams::blocks::scheduler::Error>(())
    /// ```
    #[doc(alias = "watermark", alias = "assignTimestampsAndWatermarks")]
    fn event_time(
        self,
        time: impl FnMut(&T) -> Timestamp + Send + 'env,
        lateness: Duration,
    ) -> Timed<'env, T>;
}

pub(crate) mod sealed {
    pub trait Sealed {}

    impl<T> Sealed for concrt_blocks::Pipeline<'_, T> {}
}

impl<'env, T: Send + 'static> EventTime<'env, T> for Pipeline<'env, T> {
    #[track_caller]
    fn event_time(
        self,
        time: impl FnMut(&T) -> Timestamp + Send + 'env,
        lateness: Duration,
    ) -> Timed<'env, T> {
        let source =
            Source::new(StageNames::new("event_time").of_last(), lateness, Feeds::of(&self));
        let build = move |sources: &[Source], _| stamp(self, time, &sources[0]);
        Timed::new(Box::new(build), String::new(), vec![source])
    }
}

/// Events that have times and a watermark, as [`event_time`](EventTime::event_time) returns them.
///
/// | | |
/// |---|---|
/// | options | [`late_to`](Self::late_to), [`on_late`](Self::on_late), [`drop_late`](Self::drop_late), [`max_leap`](Self::max_leap), [`idle_after`](Self::idle_after), [`name`](Self::name) |
/// | one input | [`window`](Self::window), [`sorted`](Self::sorted), [`process_by_key`](Self::process_by_key) |
/// | two inputs | [`merge`](Self::merge), [`join`](Self::join), [`lookup`](Self::lookup) |
///
/// Each operator returns an ordinary [`Pipeline`], and these rules hold for all of them:
///
/// - The results and their order depend only on the order of the events in each input, unless you
///   use `idle_after`.
/// - A failure comes after exactly the results that were due before it. Nothing is given for what
///   is still open then.
/// - [`skip_errors`](Pipeline::skip_errors) after the operator skips the failures of its functions,
///   and late events that have no policy.
///
/// After a merge, an option applies to each input that has not been given that option itself.
#[must_use = "events are not read until an operator is added and its pipeline is run"]
pub struct Timed<'env, T> {
    /// Adds the stages, once the options are known. It gets `sources` and `name`.
    build: Box<Build<'env, T>>,
    /// The name of the last merge, if there is one.
    name: String,
    pub(crate) sources: Vec<Source>,
    /// The sides of the merges so far. The last is for these events as a side of the next merge.
    pub(crate) sides: Vec<Shelf<Side<T>>>,
    /// The watermark of all sources together, if an operator's input has a stage that keeps one.
    pub(crate) watermark: Shelf<Timestamp>,
    /// What to do with the late events of the sources that have these indices.
    policies: Vec<(Range<u32>, Policy<'env, T>)>,
}

type Build<'env, T> = dyn FnOnce(&[Source], String) -> Pipeline<'env, Round<T>> + Send + 'env;

impl<'env, T: Send + 'static> Timed<'env, T> {
    fn new(build: Box<Build<'env, T>>, name: String, sources: Vec<Source>) -> Self {
        let sides = vec![Shelf::new(Side::new(&sources))];
        let watermark = Shelf::new(Timestamp::MIN);
        Self { build, name, sources, sides, watermark, policies: Vec::new() }
    }

    /// Sends each late event to `target`, which becomes a part of the run as with
    /// [`Pipeline::tee`].
    ///
    /// ```
    /// use std::time::Duration;
    /// use concrt_streams::blocks::{Pipeline, Source, UnboundedBuffer};
    /// use concrt_streams::{EventTime, Timestamp};
    ///
    /// let late = UnboundedBuffer::new();
    /// let timed = Pipeline::new([5, 1, 6]).event_time(|&n| Timestamp::from_secs(n), Duration::ZERO);
    /// assert_eq!(timed.late_to(&late).sorted().collect::<Vec<_>>()?, [5, 6]);
    /// assert_eq!(late.receive()?.event, 1);
    /// # Ok::<(), concrt_streams::blocks::scheduler::Error>(())
    /// ```
    #[doc(alias = "sideOutputLateData")]
    pub fn late_to(self, target: &dyn Target<In = Late<T>>) -> Self {
        self.with_policy(Policy::Send(target.inlet().clone()))
    }

    /// Calls `f` on each late event, in the order of their arrival. An error from `f` fails the
    /// run.
    pub fn on_late(self, f: impl FnMut(Late<T>) -> Result<(), BoxError> + Send + 'env) -> Self {
        self.with_policy(Policy::Call(Box::new(f)))
    }

    /// [`discard`]s each late event. The profile still counts them.
    pub fn drop_late(self) -> Self {
        self.on_late(|late| {
            discard(late);
            Ok(())
        })
    }

    fn with_policy(mut self, policy: Policy<'env, T>) -> Self {
        self.policies.push((0..self.sources.len() as u32, policy));
        self
    }

    /// Treats an event as late if it is more than `leap` after the greatest time so far. Such an
    /// event does not move the watermark, so one wrong clock cannot make all other events late.
    ///
    /// The first event is always believed. Choose a `leap` that is longer than any real pause,
    /// since all events after such a pause would be leaps. With [`idle_after`](Self::idle_after),
    /// the time for which the input has been idle is added.
    ///
    /// ```
    /// use std::time::Duration;
    /// use concrt_streams::blocks::Pipeline;
    /// use concrt_streams::{EventTime, Timestamp};
    ///
    /// let timed = Pipeline::new([1, 999, 2]).event_time(|&n| Timestamp::from_secs(n), Duration::ZERO);
    /// let sorted = timed.max_leap(Duration::from_secs(60)).drop_late().sorted();
    /// assert_eq!(sorted.collect::<Vec<_>>()?, [1, 2]);
    /// # Ok::<(), concrt_streams::blocks::scheduler::Error>(())
    /// ```
    pub fn max_leap(mut self, leap: Duration) -> Self {
        for source in &mut self.sources {
            source.max_leap.get_or_insert(leap);
        }
        self
    }

    /// Lets time go on without this input, once it has had no event for `quiet` on the clock. Use
    /// this for live inputs. **The results then depend on when events arrive.**
    ///
    /// An idle input does not hold back a merge or a join. While all inputs are idle or have ended,
    /// the watermark follows the clock in steps of `quiet`, so that the last windows close. The
    /// input's next event is late if the watermark has passed it meanwhile.
    ///
    /// An input is idle only if its source has been asked and has nothing. It is not idle while one
    /// of its stages is slow or held up.
    ///
    /// ```
    /// use std::time::Duration;
    /// use concrt_streams::blocks::{Pipeline, Source, Target, channel};
    /// use concrt_streams::{EventTime, Timestamp};
    ///
    /// let (sender, events) = channel(16);
    /// let sorted = Pipeline::from_source(&events)
    ///     .event_time(|&time| Timestamp::from_millis(time), Duration::from_millis(10))
    ///     .idle_after(Duration::from_millis(5))
    ///     .sorted()
    ///     .start();
    /// sender.send(1000)?;
    /// assert_eq!(sorted.receive()?, 1000);
    /// # Ok::<(), concrt_streams::blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Panics
    /// If `quiet` is 0.
    #[track_caller]
    #[doc(alias = "withIdleness")]
    pub fn idle_after(mut self, quiet: Duration) -> Self {
        assert!(!quiet.is_zero(), "`quiet` must be longer than 0");
        for source in &mut self.sources {
            source.idle_after.get_or_insert(quiet);
        }
        self
    }

    /// Sets the name that errors and reports give this input.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        match &mut self.sources[..] {
            [only] => only.name = name.into(),
            _ => self.name = name.into(),
        }
        self
    }

    /// Combines two inputs, each with its own watermark, lateness and options. The merged watermark
    /// is the earlier of the two.
    ///
    /// The next event is taken from the input whose watermark is behind, or from this one if they
    /// are level. So the order is the same on every run, and an input that is ahead waits in its
    /// source. An input that has ended or is [idle](Self::idle_after) holds nothing back.
    ///
    /// ```
    /// use std::time::Duration;
    /// use concrt_streams::blocks::Pipeline;
    /// use concrt_streams::{EventTime, Timestamp};
    ///
    /// let [odd, even] = [[1, 3, 5], [2, 4, 6]].map(|log| {
    ///     Pipeline::new(log).event_time(|&time| Timestamp::from_secs(time), Duration::ZERO)
    /// });
    /// assert_eq!(odd.merge(even).sorted().collect::<Vec<_>>()?, [1, 2, 3, 4, 5, 6]);
    /// # Ok::<(), concrt_streams::blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "union")]
    pub fn merge(mut self, mut other: Self) -> Self {
        other.number_from(self.sources.len());
        let policies = [&mut self, &mut other].map(|side| std::mem::take(&mut side.policies));
        let convert = |(OneOf::A(event) | OneOf::B(event))| event;
        let sides = [&self.sides[..], &other.sides].concat();
        let mut merged = self.combine(other, convert, StageNames::new("merge").of_last());
        merged.policies.extend(policies.into_iter().flatten());
        merged.sides.splice(..0, sides);
        merged
    }

    /// Makes room for `count` sources before this input's own.
    fn number_from(&mut self, count: usize) {
        let count = count as u32;
        for source in &mut self.sources {
            source.index += count;
        }
        for (sources, _) in &mut self.policies {
            *sources = sources.start + count..sources.end + count;
        }
    }

    /// Merges with `other`, whose sources must be numbered after these. The result has no policies
    /// and no earlier sides, and takes over the shelf of this watermark.
    fn combine<U: Send + 'static, E: Send + 'static>(
        mut self,
        mut other: Timed<'env, U>,
        convert: impl Fn(OneOf<T, U>) -> E + Send + 'static,
        name: String,
    ) -> Timed<'env, E> {
        let count = self.sources.len();
        let sides = self.sides.pop().zip(other.sides.pop()).expect("each input has its own side");
        let build = move |sources: &[Source], name| {
            let (left, right) = sources.split_at(count);
            let left = ((self.build)(left, self.name), sides.0);
            merge(left, ((other.build)(right, other.name), sides.1), convert).name(name)
        };
        let mut sources = self.sources;
        for mut source in other.sources {
            // Inputs that one line of code has made must be told apart in reports.
            if sources.iter().any(|earlier| earlier.name == source.name) {
                source.name += &format!(" #{}", sources.len() + 1);
            }
            sources.push(source);
        }
        Timed { watermark: self.watermark, ..Timed::new(Box::new(build), name, sources) }
    }

    /// Takes the policies, for an operator whose events `unwrap` turns into those of this input.
    fn take_handlers<E: Send + 'static>(&mut self, unwrap: fn(E) -> T) -> Vec<Handler<'env, E>> {
        self.policies.drain(..).map(|(sources, policy)| policy.handler(sources, unwrap)).collect()
    }

    fn build_input(self, handlers: Vec<Handler<'env, T>>, names: &StageNames) -> Input<'env, T> {
        let rounds = (self.build)(&self.sources, self.name);
        Input::new(rounds, &self.sources, self.watermark, handlers, names)
    }

    /// Returns the input of an operator that reads these events alone.
    pub(crate) fn into_input(mut self, names: &StageNames) -> Input<'env, T> {
        let handlers = self.take_handlers(identity);
        self.build_input(handlers, names)
    }

    /// Returns the input of an operator that reads these events and those of `other`.
    pub(crate) fn into_input_with<U: Send + 'static>(
        mut self,
        mut other: Timed<'env, U>,
        names: &StageNames,
    ) -> Input<'env, OneOf<T, U>> {
        const OWN_SIDE: &str = "a policy gets only the events of its own side";
        other.number_from(self.sources.len());
        let mut handlers = self.take_handlers(|event| match event {
            OneOf::A(event) => event,
            OneOf::B(_) => unreachable!("{OWN_SIDE}"),
        });
        handlers.extend(other.take_handlers(|event| match event {
            OneOf::A(_) => unreachable!("{OWN_SIDE}"),
            OneOf::B(event) => event,
        }));
        self.combine(other, identity, names.of_part("inputs")).build_input(handlers, names)
    }
}

impl<T> fmt::Debug for Timed<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.sources.iter().map(|source| &source.name));
        f.debug_struct("Timed").field("inputs", &names).finish_non_exhaustive()
    }
}
