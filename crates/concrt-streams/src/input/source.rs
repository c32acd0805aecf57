//! The stage of `event_time`, which reads each event's time and gathers the events into rounds.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use concrt_blocks::scheduler::BoxError;
use concrt_blocks::{Behavior, Emitter, Gauge, Pipeline};

use super::round::{Round, Spares, Stamp};
use crate::feeds::{Feed, Feeds, covered};
use crate::outcome::attempt;
use crate::shelf::Shelf;
use crate::timestamp::{Span, Timestamp};

/// One call of `event_time`, with its options.
#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) name: String,
    /// The source's index among those of its operator.
    pub(crate) index: u32,
    lateness: Duration,
    pub(crate) max_leap: Option<Duration>,
    pub(crate) idle_after: Option<Duration>,
    pub(super) late: Gauge,
    pub(super) shared: Arc<Shared>,
    pub(crate) clock: Shelf<Clock>,
    pub(super) feeds: Feeds,
    /// Whether the times are those of the events. If they are made up, reports leave them out.
    pub(crate) has_times: bool,
}

/// How far a source's time has come with the rounds that it has given, its end apart.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    pub(crate) watermark: Timestamp,
    /// The time that leaps are measured from: the greatest so far, and any idle time since.
    pub(crate) greatest: Timestamp,
}

/// What a source's stage shares with later stages.
pub(super) struct Shared {
    /// How many events the stage has passed on, and one more if it holds any.
    pub(super) read: AtomicU64,
    /// How many events the stage may gather.
    round_size: AtomicUsize,
}

impl Source {
    pub(crate) fn new(name: String, lateness: Duration, feeds: Feeds) -> Self {
        let shared = Shared { read: 0.into(), round_size: RoundSize::FIRST.into() };
        Self {
            name,
            index: 0,
            lateness,
            max_leap: None,
            idle_after: None,
            late: Gauge::new("late events"),
            shared: Arc::new(shared),
            clock: Shelf::new(Clock { watermark: Timestamp::MIN, greatest: Timestamp::MIN }),
            feeds,
            has_times: true,
        }
    }
}

/// How many events each source of an operator may gather into a round.
pub(crate) struct RoundSize(Vec<Arc<Shared>>);

impl RoundSize {
    const FIRST: usize = 16;
    const LEAST: usize = 4;
    /// One program may feed several sources, and get this far ahead on one of them, as with a
    /// `zip`.
    const LEAST_IN_A_MERGE: usize = 1024;

    pub(super) fn of(sources: &[Source]) -> Self {
        let this = Self(sources.iter().map(|source| source.shared.clone()).collect());
        this.set(Self::FIRST);
        this
    }

    pub(crate) fn get(&self) -> usize {
        self.0[0].round_size.load(Relaxed)
    }

    pub(crate) fn set(&self, size: usize) {
        let size = size.max(if self.0.len() > 1 { Self::LEAST_IN_A_MERGE } else { Self::LEAST });
        self.0.iter().for_each(|source| source.round_size.store(size, Relaxed));
    }
}

/// Shows a watermark in reports. Its number is in nanoseconds.
pub(crate) struct WatermarkGauge(pub(crate) Gauge);

impl WatermarkGauge {
    pub(crate) fn new() -> Self {
        let gauge = Gauge::new("watermark");
        gauge.set_with_text(Timestamp::MIN.as_nanos(), "none yet");
        Self(gauge)
    }

    pub(crate) fn set(&self, watermark: Timestamp) {
        if self.0.get() != watermark.as_nanos() {
            self.0.set_with_text(watermark.as_nanos(), watermark);
        }
    }
}

/// Adds the stage of `source` to `events`.
pub(crate) fn stamp<'env, T: Send + 'static>(
    events: Pipeline<'env, T>,
    time_of: impl FnMut(&T) -> Timestamp + Send + 'env,
    source: &Source,
) -> Pipeline<'env, Round<T>> {
    let gauge = WatermarkGauge::new();
    let shown = gauge.0.clone();
    let spares = Spares::new();
    let stamper = Stamper {
        time_of,
        source: source.clone(),
        round: spares.round(Timestamp::MIN),
        spares,
        latest_length: 0,
        passed_on: 0,
        has_timer: false,
        owes_round: source.feeds.is_job(),
        gauge,
    };
    let rounds = covered(events.custom(stamper)).name(&source.name).capacity(RoundSize::FIRST);
    if source.has_times { rounds.gauge(&shown).gauge(&source.late) } else { rounds }
}

/// Gives a round whenever the next stage has room, so no event waits for a later one.
struct Stamper<T, F> {
    time_of: F,
    source: Source,
    /// The next round, which has no stamps and no watermark yet.
    round: Round<T>,
    spares: Spares<T>,
    /// How many events the latest round had, and so how many the next one gets room for.
    latest_length: usize,
    passed_on: u64,
    has_timer: bool,
    /// A merge waits for a round of its left side before it takes any other, which in a job would
    /// hold up a checkpoint. So a job's source begins with a round, if need be an empty one.
    owes_round: bool,
    gauge: WatermarkGauge,
}

impl<T, F> Stamper<T, F> {
    /// Makes room for the round's events, and tells the merges that the source is not idle.
    #[cold]
    fn begin_round(&mut self, out: &mut Emitter<'_, Round<T>>) {
        self.source.shared.read.store(self.passed_on + 1, Relaxed);
        self.round.reserve(self.latest_length);
        out.set_capacity(self.source.shared.round_size.load(Relaxed));
    }

    /// Works out the stamps of the round's events, and the watermark after them.
    fn add_stamps(&mut self) {
        let Round { ref events, ref mut stamps, .. } = self.round;
        let Clock { mut watermark, mut greatest } = self.source.clock.take();
        let mut has_late = false;
        let Source { index: source, lateness, max_leap, .. } = self.source;
        let [lateness, max_leap] = [lateness, max_leap.unwrap_or(Duration::MAX)].map(Span::from);
        stamps.extend(events.iter().map(|&(time, _)| {
            let is_leap = time.minus(max_leap) > greatest && greatest.is_in_range();
            let stamp = Stamp { watermark, source, is_implausible: is_leap || !time.is_in_range() };
            has_late |= stamp.is_late(time);
            if !stamp.is_implausible {
                watermark = watermark.max(time.minus(lateness));
                greatest = greatest.max(time);
            }
            stamp
        }));
        self.source.clock.put(Clock { watermark, greatest });
        (self.round.watermark, self.round.may_have_late) = (watermark, has_late);
    }

    fn give_round(&mut self, idle: Option<Duration>, out: &mut Emitter<'_, Round<T>>) {
        self.add_stamps();
        self.latest_length = self.round.events.len();
        self.passed_on += self.latest_length as u64;
        self.source.shared.read.store(self.passed_on, Relaxed);
        self.gauge.set(self.round.watermark);
        if std::mem::take(&mut self.has_timer) {
            out.set_timer(None);
        }
        self.round.idle = idle;
        let next = self.spares.round(Timestamp::MIN);
        out.emit(std::mem::replace(&mut self.round, next));
    }
}

impl<T: Send + 'static, F: FnMut(&T) -> Timestamp + Send> Behavior for Stamper<T, F> {
    type In = T;
    type Out = Round<T>;

    #[inline]
    fn on_message(&mut self, event: T, out: &mut Emitter<'_, Round<T>>) -> Result<(), BoxError> {
        let time = match attempt(|| Ok((self.time_of)(&event))) {
            Ok(time) => time,
            Err(panic) => {
                self.give_round(None, out);
                return Err(panic.raise());
            }
        };
        if self.round.events.is_empty() {
            self.begin_round(out);
        }
        self.round.events.push((time, event));
        Ok(())
    }

    fn on_demand(&mut self, out: &mut Emitter<'_, Round<T>>) -> Result<(), BoxError> {
        if std::mem::take(&mut self.owes_round) || !self.round.events.is_empty() {
            self.give_round(None, out);
        } else if self.source.idle_after.is_some() && !std::mem::replace(&mut self.has_timer, true)
        {
            out.set_timer(self.source.idle_after);
        }
        Ok(())
    }

    /// The next demand sets the timer again.
    fn on_timer(&mut self, out: &mut Emitter<'_, Round<T>>) -> Result<(), BoxError> {
        self.has_timer = false;
        let Source { idle_after, clock, feeds, .. } = &self.source;
        let quiet = idle_after.unwrap_or_default();
        let is_idle = feeds.iter().all(|feed| feed.is_idle(quiet)) && out.is_input_idle();
        if self.round.events.is_empty() && is_idle {
            clock.with(|clock| clock.greatest = clock.greatest + quiet);
            feeds.iter().for_each(Feed::note_progress);
            self.give_round(Some(quiet), out);
        }
        Ok(())
    }

    fn on_close(&mut self, out: &mut Emitter<'_, Round<T>>) -> Result<(), BoxError> {
        if !self.round.events.is_empty() {
            self.give_round(None, out);
        }
        out.set_timer(None);
        // The input of a job that is stopped goes on in a later run.
        if !out.has_input_failed() && self.source.feeds.iter().all(Feed::has_ended) {
            self.gauge.set(Timestamp::MAX);
            out.emit(self.spares.round(Timestamp::MAX));
        }
        Ok(())
    }

    fn held(&self) -> usize {
        self.round.events.len()
    }
}
