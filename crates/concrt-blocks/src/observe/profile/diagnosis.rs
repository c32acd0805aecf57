//! Finds the bottleneck.

use super::row::Row;
use crate::block::Role;

/// In nanoseconds. A stage that was busy for less has only warmed up.
const LEAST_BUSY: f64 = 1e6;
/// The rest are shares of the elapsed time. A stage with work for less than this holds nothing up.
const NOTABLE: f64 = 0.1;
/// A stage with work for less than this mostly waits for something else.
const MOSTLY: f64 = 0.5;
/// So much of the cores' time in calls leaves only what the runtime needs itself.
const FULL: f64 = 0.85;

/// The numbers are indices of rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Diagnosis {
    NoMessages,
    /// With the busiest.
    TooShort(usize),
    /// All wait for input, or for each other.
    Idle,
    /// It waits for a core, and no stage has them.
    Crowded(usize),
    /// Its results wait for a reader that is no stage.
    Unread(usize),
    /// It has the most load, and yet mostly waits for others.
    Busiest(usize),
    Loaded(usize),
    /// Its calls sleep on the workers that its other lanes wait for.
    HoldsWorkers(usize),
    /// Its lanes sleep on threads of their own, and cannot get those to run fast enough.
    TooWide(usize),
    /// It has the most CPU time.
    CoresFull(usize),
}

impl Diagnosis {
    /// `elapsed` is in nanoseconds.
    pub(super) fn of(rows: &[Row], elapsed: f64) -> Self {
        let first_with_most = |measure: fn(&Row) -> f64| {
            (0..rows.len()).rev().max_by(|&a, &b| measure(&rows[a]).total_cmp(&measure(&rows[b])))
        };
        let Some(index) =
            first_with_most(|row| row.load).filter(|_| rows.iter().any(Row::had_messages))
        else {
            return Self::NoMessages;
        };
        let (top, greediest) = (&rows[index], first_with_most(Row::cpu).unwrap_or(index));
        let runnable = top.per_lane(top.reading.times.runnable);
        let share = (top.load + runnable) / elapsed;
        let is_unread =
            |row: &Row| row.is_exit && row.per_lane(row.reading.times.blocked) > MOSTLY * elapsed;
        let is_kept_waiting =
            |row: &Row| row.per_lane(row.reading.times.runnable) > MOSTLY * elapsed;
        let kept_waiting = rows.iter().position(is_kept_waiting);
        match (rows.iter().rposition(is_unread), kept_waiting) {
            _ if rows[greediest].busy >= LEAST_BUSY && are_cores_full(rows, elapsed) => {
                Self::CoresFull(greediest)
            }
            (Some(exit), _) if share < MOSTLY && elapsed >= LEAST_BUSY => Self::Unread(exit),
            _ if top.busy < LEAST_BUSY && elapsed * NOTABLE < LEAST_BUSY => Self::TooShort(index),
            (_, Some(row)) if share < MOSTLY => Self::Crowded(row),
            _ if top.busy < LEAST_BUSY && share >= MOSTLY => Self::Crowded(index),
            _ if top.busy < LEAST_BUSY || share < NOTABLE => Self::Idle,
            _ if share < MOSTLY => Self::Busiest(index),
            _ if 3.0 * runnable > top.load
                && top.has_a_thread_for_each_lane()
                && top.is_mostly_asleep() =>
            {
                Self::TooWide(index)
            }
            _ if runnable < top.load => Self::Loaded(index),
            _ if top.is_mostly_asleep() => Self::HoldsWorkers(index),
            // Other work has them.
            _ => Self::CoresFull(greediest),
        }
    }

    pub(super) fn bottleneck(self) -> Option<usize> {
        match self {
            Self::Busiest(row) | Self::Loaded(row) | Self::HoldsWorkers(row) => Some(row),
            Self::TooWide(row) | Self::CoresFull(row) => Some(row),
            Self::NoMessages | Self::TooShort(_) | Self::Idle => None,
            Self::Crowded(_) | Self::Unread(_) => None,
        }
    }
}

/// Under today's CPU quota.
fn cores_of_the_process() -> usize {
    concrt_scheduler::Policy::new().resource_manager().budget()
}

/// How many the stages can use.
pub(super) fn cores(rows: &[Row]) -> usize {
    let processors = rows.iter().map(|row| row.reading.processors).max();
    processors.unwrap_or(1).min(cores_of_the_process())
}

/// A consumer runs on its caller's thread, and so needs a core but none of the scheduler's
/// processors.
fn are_cores_full(rows: &[Row], elapsed: f64) -> bool {
    let awake = |row: &Row| row.usage.map_or(0.0, |[awake, _]| awake);
    let on_workers = rows.iter().filter(|row| row.reading.role != Role::Consumer);
    let fills = |awake: f64, cores: usize| awake >= FULL * cores as f64 * elapsed;
    fills(on_workers.map(awake).sum(), cores(rows))
        || fills(rows.iter().map(awake).sum(), cores_of_the_process())
}
