//! Chooses the width for calls that wait, from one epoch after another.
//!
//! Up to the *knee* of what the calls wait for, their latency is a *base* that no width changes.
//! Beyond it they queue, and latency grows as the width does. So the knee is the width times the
//! base over the latency. The search stays somewhat beyond the knee, where a change of capacity
//! either way shows in the latency, and so it need not probe. All rests on the base, which it
//! trusts only from two widths that agree.

use std::ops::Range;

use super::epoch::{Outcome, Terms};

/// How far beyond the knee it aims, and how far off that it may be without a change.
const HEADROOM: f64 = 1.75;
const TOLERANCE: f64 = 0.25;
/// The multiples of a base that are taken to be that base.
const AGREES: Range<f64> = 0.9..1.25;
/// With less than this share of the best throughput, calls do not queue.
const BELOW_KNEE: f64 = 0.65;
/// So many calls give their mean latency within a tenth, even if they vary as much as that is.
const THOROUGH: usize = 96;
/// Until it has seen fit to be thorough, an epoch lasts no more than about so many calls in each
/// lane.
const HASTY_ROUNDS: usize = 24;
/// The epochs at one width after which it doubts a hasty base, or first tries a width again that
/// has failed.
const PATIENCE: u32 = 4;
const MOST_PATIENCE: u32 = 32;
/// While more than this share of the calls fail, their latency tells nothing.
const OUTAGE: f64 = 0.9;

pub(super) struct Search {
    width: usize,
    most: usize,
    phase: Phase,
    is_thorough: bool,
    /// How many epochs it has had at this width.
    age: u32,
    usual_failures: f64,
    ceiling: Option<Ceiling>,
    /// The latest width at which no more failed than is usual.
    safe: usize,
}

#[derive(Clone, Copy)]
struct Point {
    width: f64,
    latency: f64,
}

#[derive(Clone, Copy)]
enum Phase {
    /// It doubles after short epochs, and pools the latency of so many calls.
    Rushing { base: f64, calls: f64 },
    /// It narrows until the latency is the base that it expects, or stops falling. It notes the
    /// best throughput on the way.
    Descending { above: Point, best: f64, expected: Option<f64> },
    /// It keeps to the headroom. `from` is the width that it has just left.
    Holding { base: f64, from: Option<Point>, is_off: bool },
}

/// The least width at which calls have failed.
#[derive(Clone, Copy)]
struct Ceiling {
    width: usize,
    patience: u32,
}

/// If it expects a base it goes to the knee, where checking that costs no throughput.
fn descend(above: Point, best: f64, expected: Option<f64>) -> (Phase, f64) {
    let knee = expected.map_or(0.0, |base| above.throughput() * base).min(above.width / 1.5);
    (Phase::Descending { above, best, expected }, knee.max(above.width / 2.0).floor())
}

fn hold(base: f64, from: Option<Point>) -> Phase {
    Phase::Holding { base, from, is_off: false }
}

impl Point {
    fn throughput(self) -> f64 {
        self.width / self.latency
    }

    /// Whether latency has grown notably from a `narrower` point: by a quarter, for twice the
    /// width.
    fn queues_over(self, narrower: Self) -> bool {
        self.latency / narrower.latency > (self.width / narrower.width).cbrt()
    }
}

impl Search {
    pub(super) fn new(most: usize) -> Self {
        let phase = Phase::Rushing { base: 0.0, calls: 0.0 };
        Self {
            width: 1,
            most,
            phase,
            is_thorough: false,
            age: 0,
            usual_failures: 0.0,
            ceiling: None,
            safe: 0,
        }
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    pub(super) fn terms(&self) -> Terms {
        let rounds = |count: usize| self.width.saturating_mul(count);
        let length = match self.phase {
            Phase::Rushing { .. } => rounds(2).max(8),
            _ if self.is_thorough => rounds(4).max(THOROUGH),
            _ => rounds(4).max(THOROUGH.min(rounds(HASTY_ROUNDS))),
        };
        Terms { length, usual_failures: self.usual_failures }
    }

    pub(super) fn learn(&mut self, outcome: Outcome) {
        let width = match outcome {
            Outcome::Failing(failures) => self.back_off(failures),
            Outcome::Measured { latency, failures } => {
                let usual = self.usual_failures;
                // After an outage they are gone at once.
                let has_recovered = usual > 0.2 && failures < usual / 2.0;
                self.usual_failures =
                    if has_recovered { failures } else { usual + (failures - usual) / 4.0 };
                (self.safe, self.age) = (self.width, self.age.saturating_add(1));
                let wanted = self.advance(Point { width: self.width as f64, latency });
                self.within_ceiling((wanted.round() as usize).clamp(1, self.most))
            }
        };
        if std::mem::replace(&mut self.width, width) != width {
            self.age = 0;
        }
    }

    /// Gives up a third, or goes back to a safe width that is nearer.
    fn back_off(&mut self, failures: f64) -> usize {
        if self.width == 1 {
            // They are no overload.
            (self.usual_failures, self.ceiling) = (failures.min(1.0), None);
            return 1;
        }
        let patience = match self.ceiling {
            Some(tried) if tried.width == self.width => MOST_PATIENCE.min(2 * tried.patience),
            _ => PATIENCE,
        };
        self.ceiling = Some(Ceiling { width: self.width, patience });
        self.phase = match self.phase {
            Phase::Rushing { base, .. } | Phase::Holding { base, .. } if base > 0.0 => {
                hold(base, None)
            }
            phase => phase,
        };
        let safe = if self.safe < self.width { self.safe } else { 0 };
        safe.max(self.width - self.width.div_ceil(3))
    }

    /// It nears a ceiling by halves, and tries the ceiling itself only after some patience.
    fn within_ceiling(&mut self, wanted: usize) -> usize {
        self.ceiling.take_if(|ceiling| ceiling.width <= self.width);
        match self.ceiling {
            _ if wanted <= self.width => wanted,
            _ if self.usual_failures > OUTAGE => self.width,
            Some(Ceiling { width, .. }) if width - self.width > (width / 10).max(1) => {
                wanted.min(self.width.midpoint(width))
            }
            Some(Ceiling { width, patience }) if self.age >= patience => wanted.min(width),
            Some(_) => self.width,
            None => wanted,
        }
    }

    /// Moves on to the next phase, and gives the width for that.
    fn advance(&mut self, point: Point) -> f64 {
        let (phase, wanted) = match self.phase {
            Phase::Rushing { base, calls } => self.rush(point, base, calls),
            Phase::Descending { above, best, expected } => {
                let best = point.throughput().max(best);
                let agrees = expected.is_some_and(|base| AGREES.contains(&(point.latency / base)));
                let is_below_knee = self.width == 1 || point.throughput() < BELOW_KNEE * best;
                if !is_below_knee && !agrees && above.queues_over(point) {
                    descend(point, best, None)
                } else {
                    (hold(point.latency, None), HEADROOM * best * point.latency)
                }
            }
            Phase::Holding { base, from, is_off } => self.keep_headroom(point, base, from, is_off),
        };
        self.phase = phase;
        wanted
    }

    fn rush(&self, point: Point, base: f64, calls: f64) -> (Phase, f64) {
        let Point { width, latency } = point;
        let growth = if calls > 0.0 { latency / base } else { 1.0 };
        if growth > 1.35 + 2.0 / calls.sqrt() {
            return descend(point, 0.0, Some(base));
        }
        let (is_flat, added) = (growth < AGREES.end, self.terms().length as f64);
        let latency = if is_flat { latency } else { AGREES.end * base };
        let (base, calls) = ((base * calls + latency * added) / (calls + added), calls + added);
        if self.width == self.most {
            (hold(base, None), width)
        } else if is_flat {
            (Phase::Rushing { base, calls }, 2.0 * width)
        } else {
            (Phase::Rushing { base, calls }, (1.4 * width).ceil())
        }
    }

    fn keep_headroom(
        &mut self,
        point: Point,
        base: f64,
        from: Option<Point>,
        was_off: bool,
    ) -> (Phase, f64) {
        // A lone call queues behind none of its own.
        let base = if self.width == 1 { point.latency } else { base };
        let (width, aim) = (point.width, HEADROOM * point.throughput() * base);
        // A step that has not paid may have been taken because the base has changed.
        let is_base_wrong = |from: Point| match from.width / width {
            1.2.. => !from.queues_over(point) || point.throughput() < 0.85 * from.throughput(),
            ..0.8 => point.queues_over(from) && from.latency < AGREES.start * base,
            _ => false,
        };
        if let Some(from) = from.filter(|&from| is_base_wrong(from)) {
            return descend(point, from.throughput().max(point.throughput()), None);
        }
        let is_off = (aim - width).abs() > TOLERANCE * width;
        let is_base_hasty = !self.is_thorough && self.width < 2 * THOROUGH / HASTY_ROUNDS;
        // One epoch that is off may be chance.
        if is_off && (was_off || from.is_some()) {
            // Steps down are judged together, so that they add up to more than chance.
            let from = from.filter(|from| from.width > width && aim < width).unwrap_or(point);
            (hold(base, Some(from)), aim.clamp(width / 2.0, width * 2.0))
        } else if is_base_hasty && !is_off && self.age > PATIENCE {
            self.is_thorough = true;
            descend(point, point.throughput(), Some(base))
        } else {
            (Phase::Holding { base, from: None, is_off }, width)
        }
    }
}
