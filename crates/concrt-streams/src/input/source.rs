//! The stage of `event_time`, which reads each event's time and gathers the events into rounds.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use concrt_blocks::scheduler::BoxError;
use concrt_blocks::{Behavior, Emitter, Gauge, Pipeline};

use super::round::{Round, Spares, Stamp};
use crate::outcome::attempt;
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
}

/// What a source's stage shares with later stages.
pub(super) struct Shared {
    /// How many events the stage has passed on, and one more if it holds any.
    pub(super) read: AtomicU64,
    /// How many events the stage may gather.
    round_size: AtomicUsize,
}

impl Source {
    pub(crate) fn new(name: String, lateness: Duration) -> Self {
        let shared = Shared { read: 0.into(), round_size: RoundSize::FIRST.into() };
        Self {
            name,
            index: 0,
            lateness,
            max_leap: None,
            idle_after: None,
            late: Gauge::new("late events"),
            shared: Arc::new(shared),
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
        greatest: Timestamp::MIN,
        has_timer: false,
        gauge,
    };
    let rounds = events.custom(stamper).name(&source.name).capacity(RoundSize::FIRST);
    rounds.gauge(&shown).gauge(&source.late)
}

/// Gives a round whenever the next stage has room, so no event waits for a later one.
struct Stamper<T, F> {
    time_of: F,
    source: Source,
    /// The next round, which has no stamps yet, and the watermark before its events.
    round: Round<T>,
    spares: Spares<T>,
    /// How many events the latest round had, and so how many the next one gets room for.
    latest_length: usize,
    passed_on: u64,
    /// The time that leaps are measured from: the greatest so far, and any idle time since.
    greatest: Timestamp,
    has_timer: bool,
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
        let Round { ref events, ref mut stamps, mut watermark, .. } = self.round;
        let (mut greatest, mut has_late) = (self.greatest, false);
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
        (self.round.watermark, self.greatest, self.round.may_have_late) =
            (watermark, greatest, has_late);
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
        let next = self.spares.round(self.round.watermark);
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
        if !self.round.events.is_empty() {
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
        if self.round.events.is_empty() && out.is_input_idle() {
            self.greatest = self.greatest + self.source.idle_after.unwrap_or_default();
            self.give_round(self.source.idle_after, out);
        }
        Ok(())
    }

    fn on_close(&mut self, out: &mut Emitter<'_, Round<T>>) -> Result<(), BoxError> {
        if !self.round.events.is_empty() {
            self.give_round(None, out);
        }
        if !out.has_input_failed() {
            self.round.watermark = Timestamp::MAX;
            self.give_round(None, out);
        }
        Ok(())
    }

    fn held(&self) -> usize {
        self.round.events.len()
    }
}
