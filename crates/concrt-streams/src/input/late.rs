//! Late events, and what becomes of them.

use std::fmt;
use std::ops::Range;

use concrt_blocks::scheduler::BoxError;
use concrt_blocks::{Behavior, Emitter, Gauge, Inlet, Pipeline};

use super::round::{ROUNDS_IN_A_STAGE, Round, Spares, Stamp};
use super::source::Source;
use crate::feeds::covered;
use crate::names::StageNames;
use crate::timestamp::Timestamp;

/// An event that cannot be used, because of its time.
///
/// It prints as the cause alone. If it fails a run, the error has a `Late<()>` among its causes.
///
/// ```
/// use std::time::Duration;
/// use concrt_streams::blocks::Pipeline;
/// use concrt_streams::{EventTime, Late, Timestamp};
///
/// let seconds = Pipeline::new([10, 7]);
/// let timed = seconds.event_time(|&time| Timestamp::from_secs(time), Duration::from_secs(2));
/// let error = timed.sorted().for_each(drop).unwrap_err();
/// let late = error.downcast_ref::<Late<()>>().expect("7 is late");
/// assert_eq!((late.time.as_secs(), late.watermark.as_secs()), (7, 8));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Late<T> {
    /// The event itself.
    pub event: T,
    /// The event's time.
    pub time: Timestamp,
    /// The watermark when the event arrived.
    pub watermark: Timestamp,
    /// What is wrong with the time.
    pub reason: LateReason,
}

/// Why an event is [`Late`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LateReason {
    /// Its time is before the watermark.
    Behind,
    /// Its time is further ahead than [`max_leap`](crate::Timed::max_leap) allows.
    Leap,
    /// Its time is not one that a [`Timestamp`] can hold.
    OutOfRange,
}

impl<T> Late<T> {
    fn new(Stamp { watermark, is_implausible, .. }: Stamp, (time, event): (Timestamp, T)) -> Self {
        let reason = match (time.is_in_range(), is_implausible) {
            (false, _) => LateReason::OutOfRange,
            (true, true) => LateReason::Leap,
            (true, false) => LateReason::Behind,
        };
        Self { event, time, watermark, reason }
    }

    fn map<U>(self, convert: impl FnOnce(T) -> U) -> Late<U> {
        let Self { event, time, watermark, reason } = self;
        Late { event: convert(event), time, watermark, reason }
    }
}

impl<T> fmt::Display for Late<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { time, watermark, .. } = self;
        match self.reason {
            LateReason::Behind => {
                let delay = watermark.duration_since(*time);
                write!(f, "its time, {time}, is {delay:?} before the watermark, {watermark}")
            }
            LateReason::Leap => {
                write!(f, "its time, {time}, leaps too far from the watermark, {watermark}")
            }
            LateReason::OutOfRange => {
                f.write_str("its time is outside the years 1678 to 2261, and may have a wrong unit")
            }
        }
    }
}

impl<T: fmt::Debug> std::error::Error for Late<T> {}

/// The error for a late event whose source has no policy.
#[derive(Debug, thiserror::Error)]
#[error(
    "an event of {name:?} cannot be used: {source}; to go on after such events, use `late_to`, \
     `on_late` or `drop_late`"
)]
struct Unhandled {
    name: String,
    source: Late<()>,
}

type LateFn<'env, T> = Box<dyn FnMut(Late<T>) -> Result<(), BoxError> + Send + 'env>;

/// What the user has said to do with late events of the type `T`.
pub(crate) enum Policy<'env, T> {
    Call(LateFn<'env, T>),
    Send(Inlet<Late<T>>),
}

/// A policy, for the events of some of an operator's sources. The operator's events have the type
/// `E`, which in a join is not the type of any source's events.
pub(crate) struct Handler<'env, E> {
    sources: Range<u32>,
    action: Action<'env, E>,
}

enum Action<'env, E> {
    Call(LateFn<'env, E>),
    /// Adds the stages that take the late events out of the rounds, and gives them this name.
    Divert(Box<dyn FnOnce(Rounds<'env, E>, Extractor, String) -> Rounds<'env, E> + 'env>),
}

type Rounds<'env, E> = Pipeline<'env, Round<E>>;

impl<'env, T: Send + 'static> Policy<'env, T> {
    /// Returns the handler for `sources`. `unwrap` is called only on the events of those.
    pub(crate) fn handler<E: Send + 'static>(
        self,
        sources: Range<u32>,
        unwrap: fn(E) -> T,
    ) -> Handler<'env, E> {
        let action = match self {
            Self::Call(mut f) => Action::Call(Box::new(move |late| f(late.map(unwrap)))),
            Self::Send(target) => Action::Divert(Box::new(move |rounds, extractor, name| {
                let extract = Extract { extractor, unwrap, spares: Spares::new() };
                let split = covered(rounds.custom(extract)).name(format!("find {name}"));
                let sent = split.capacity(ROUNDS_IN_A_STAGE).divert_errors(&target).name(name);
                // The capacity also counts the late events, which come in bursts.
                sent.capacity(4 * ROUNDS_IN_A_STAGE)
            })),
        };
        Handler { sources, action }
    }
}

/// Handles an operator's late events, each as the policy of its source says.
pub(crate) struct LateEvents<'env, E> {
    /// Each source, and the index in `functions` of the one that gets its late events.
    sources: Vec<(Source, Option<usize>)>,
    functions: Vec<LateFn<'env, E>>,
    /// Counts the late events of all sources.
    pub(crate) total: Gauge,
}

impl<'env, E: Send + 'static> LateEvents<'env, E> {
    /// Adds to `rounds` the stages that send late events to targets, and returns those with what
    /// handles all other late events. The first of the `handlers` that covers a source counts.
    pub(super) fn new(
        mut rounds: Rounds<'env, E>,
        sources: &[Source],
        handlers: Vec<Handler<'env, E>>,
        names: &StageNames,
    ) -> (Rounds<'env, E>, Self) {
        let mut late = Self {
            sources: sources.iter().map(|source| (source.clone(), None)).collect(),
            functions: Vec::new(),
            total: Gauge::new("late events"),
        };
        let mut unhandled = Vec::from_iter(sources);
        for Handler { sources: covered, action } in handlers {
            let own = unhandled.extract_if(.., |source| covered.contains(&source.index));
            match action {
                Action::Call(function) => {
                    for source in own {
                        late.sources[source.index as usize].1 = Some(late.functions.len());
                    }
                    late.functions.push(function);
                }
                Action::Divert(add_stages) => {
                    let extractor =
                        Extractor { sources: own.cloned().collect(), total: late.total.clone() };
                    rounds = add_stages(rounds, extractor, names.of_part("late"));
                }
            }
        }
        (rounds, late)
    }

    #[cold]
    pub(crate) fn handle(&mut self, stamp: Stamp, event: (Timestamp, E)) -> Result<(), BoxError> {
        let late = Late::new(stamp, event);
        let (source, function) = &self.sources[stamp.source as usize];
        source.late.add(1);
        self.total.add(1);
        match *function {
            Some(index) => self.functions[index](late),
            None => Err(Unhandled { name: source.name.clone(), source: late.map(drop) }.into()),
        }
    }
}

/// The sources whose late events go to one target, and the operator's count of late events.
struct Extractor {
    sources: Vec<Source>,
    total: Gauge,
}

/// The stage that turns a round into its late events and a round without them.
struct Extract<E, T> {
    extractor: Extractor,
    unwrap: fn(E) -> T,
    spares: Spares<E>,
}

impl<E: Send + 'static, T: Send + 'static> Behavior for Extract<E, T> {
    type In = Round<E>;
    type Out = Result<Round<E>, Late<T>>;

    fn on_message(
        &mut self,
        mut round: Round<E>,
        out: &mut Emitter<'_, Self::Out>,
    ) -> Result<(), BoxError> {
        let Extractor { sources, total } = &self.extractor;
        if round.may_have_late {
            let mut kept = self.spares.round(round.watermark);
            kept.idle = round.idle;
            for (&stamp, event) in round.stamps.iter().zip(round.events.drain(..)) {
                let is_own = |source: &&Source| source.index == stamp.source;
                match stamp.is_late(event.0).then(|| sources.iter().find(is_own)).flatten() {
                    None => kept.push(stamp, event),
                    Some(source) => {
                        source.late.add(1);
                        total.add(1);
                        out.emit(Err(Late::new(stamp, event).map(self.unwrap)));
                    }
                }
            }
            std::mem::replace(&mut round, kept).recycle();
        }
        out.emit(Ok(round));
        Ok(())
    }
}
