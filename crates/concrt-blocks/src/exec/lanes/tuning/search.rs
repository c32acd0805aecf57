//! Chooses the width for calls that wait, from one epoch after another.
//!
//! Up to the *knee* of what the calls wait for, their latency is a *base* that no width changes. Beyond it
//! they queue, and latency grows as the width does. So the knee is the width times the base over the
//! latency. The search stays somewhat beyond the knee, where a change of capacity either way shows in the
//! latency, and so it need not probe. All rests on the base, which it trusts only from two widths that agree.

use super::epoch::{Outcome, Terms};

/// How far beyond the knee it aims, and how far off that it may be without a change.
const HEADROOM: f64 = 1.75;
const TOLERANCE: f64 = 0.25;
/// So many calls give their mean latency within a tenth, even if they vary as much as that is.
const THOROUGH: usize = 96;
/// Until it has seen fit to be thorough, an epoch lasts no more than about so many calls in each lane.
const HASTY_ROUNDS: usize = 24;
/// The epochs at one width after which it doubts a hasty base, or first tries a width again that has failed.
const PATIENCE: u32 = 4;
const MOST_PATIENCE: u32 = 32;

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
    /// It halves until the latency stops falling, and notes the best throughput on the way.
    Descending { above: Option<Point>, best: f64 },
    /// It keeps to the headroom. `from` is the width that it has just left.
    Holding { base: f64, from: Option<Point>, is_off: bool },
}

/// The least width at which calls have failed.
#[derive(Clone, Copy)]
struct Ceiling {
    width: usize,
    patience: u32,
}

const DESCEND: Phase = Phase::Descending { above: None, best: 0.0 };

fn hold(base: f64, from: Option<Point>) -> Phase {
    Phase::Holding { base, from, is_off: false }
}

impl Point {
    fn throughput(self) -> f64 {
        self.width / self.latency
    }

    /// Whether latency has grown more than throughput from a `narrower` point.
    fn queues_over(self, narrower: Self) -> bool {
        self.latency / narrower.latency > self.throughput() / narrower.throughput()
    }
}

impl Search {
    pub(super) fn new(width: usize, most: usize) -> Self {
        let phase = Phase::Rushing { base: 0.0, calls: 0.0 };
        let (is_thorough, age, usual_failures, ceiling, safe) = Default::default();
        Self { width, most, phase, is_thorough, age, usual_failures, ceiling, safe }
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    pub(super) fn terms(&self) -> Terms {
        let rounds = |count: usize| self.width.saturating_mul(count);
        let length = match self.phase {
            Phase::Rushing { .. } => rounds(2),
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
            _ => DESCEND,
        };
        let safe = if self.safe < self.width { self.safe } else { 0 };
        safe.max(self.width - self.width.div_ceil(3))
    }

    /// It nears a ceiling by halves, and tries the ceiling itself only after some patience.
    fn within_ceiling(&mut self, wanted: usize) -> usize {
        self.ceiling.take_if(|ceiling| ceiling.width <= self.width);
        match self.ceiling {
            _ if wanted <= self.width => wanted,
            _ if self.usual_failures > 0.5 => self.width,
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
        let (Point { width, latency }, best_so_far) = (point, |best| point.throughput().max(best));
        let (phase, wanted) = match self.phase {
            Phase::Rushing { base, calls } => self.rush(point, base, calls),
            Phase::Descending { above, best }
                if self.width > 1 && above.is_none_or(|above| above.queues_over(point)) =>
            {
                (Phase::Descending { above: Some(point), best: best_so_far(best) }, width / 2.0)
            }
            Phase::Descending { best, .. } => {
                (hold(latency, None), HEADROOM * best_so_far(best) * latency)
            }
            Phase::Holding { base, from, is_off } => self.keep_headroom(point, base, from, is_off),
        };
        self.phase = phase;
        wanted
    }

    fn rush(&self, Point { width, latency }: Point, base: f64, calls: f64) -> (Phase, f64) {
        let growth = if calls > 0.0 { latency / base } else { 1.0 };
        if growth > 1.35 + 2.0 / calls.sqrt() {
            return (DESCEND, width);
        }
        let (is_flat, added) = (growth < 1.25, self.terms().length as f64);
        let latency = if is_flat { latency } else { 1.25 * base };
        let (base, calls) = ((base * calls + latency * added) / (calls + added), calls + added);
        match () {
            () if self.width == self.most => (hold(base, None), width),
            () if is_flat => (Phase::Rushing { base, calls }, 2.0 * width),
            () => (Phase::Rushing { base, calls }, (1.4 * width).ceil()),
        }
    }

    fn keep_headroom(
        &mut self,
        point: Point,
        mut base: f64,
        from: Option<Point>,
        was_off: bool,
    ) -> (Phase, f64) {
        let Point { width, latency } = point;
        // A step that has not done what the base promised shows that the base has changed.
        match from {
            Some(wider) if wider.width > width && !wider.queues_over(point) => base = latency,
            Some(narrower)
                if narrower.width * 1.2 < width
                    && point.throughput() < 1.05 * narrower.throughput() =>
            {
                return (DESCEND, width);
            }
            _ => {}
        }
        let aim = HEADROOM * point.throughput() * base;
        let is_off = (aim / width - 1.0).abs() > TOLERANCE;
        let is_base_hasty = !self.is_thorough && self.width < 2 * THOROUGH / HASTY_ROUNDS;
        match () {
            // One epoch that is off may be chance.
            () if is_off && (was_off || from.is_some()) => {
                (hold(base, Some(point)), aim.clamp(width / 2.0, width * 2.0))
            }
            () if is_base_hasty && !is_off && self.age > PATIENCE => {
                self.is_thorough = true;
                (DESCEND, width)
            }
            () => (Phase::Holding { base, from: None, is_off }, width),
        }
    }
}
