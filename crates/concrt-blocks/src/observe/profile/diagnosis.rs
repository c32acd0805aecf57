//! Finds the bottleneck among a profile's rows, or the reason why there is none.

use super::row::Row;
use crate::block::Role;

/// A stage that was busy for fewer nanoseconds than this has only warmed up.
const MIN_BUSY: f64 = 1e6;
/// A stage that had work for less than this share of the elapsed time delays nothing.
const NOTABLE_SHARE: f64 = 0.1;
/// A stage is mostly in a state if it spends this share of the elapsed time there.
const MAJOR_SHARE: f64 = 0.5;
/// The cores are full if calls take this share of their time. The runtime needs the rest.
const FULL_SHARE: f64 = 0.85;

/// What limits a network's throughput. Each number is the index of the row concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Diagnosis {
    NoMessages,
    /// The profile is too short to judge. The row has the most load.
    TooShort(usize),
    /// All stages wait for input or for each other.
    Idle,
    /// The stage waits for a core, while work outside the profile has the cores.
    WaitsForCores(usize),
    /// The stage's results wait for a reader that is not a stage.
    SlowReader(usize),
    /// The stage has the most load, and yet mostly waits for other stages.
    PartlyLoaded(usize),
    /// The stage has the most load, and has work for most of the time.
    Loaded(usize),
    /// The stage's calls sleep on the workers that its other lanes wait for.
    SleepsOnWorkers(usize),
    /// The stage's lanes sleep on threads of their own, and wait too long for those threads to run.
    TooWide(usize),
    /// The cores are full, and the stage has the most CPU time.
    CoresFull(usize),
}

impl Diagnosis {
    /// Diagnoses a profile that covers `elapsed` nanoseconds. The first rule that applies wins.
    pub(super) fn of(rows: &[Row], elapsed: f64) -> Self {
        if !rows.iter().any(Row::had_messages) {
            return Self::NoMessages;
        }
        let most_loaded = first_max(rows, |row| row.load);
        let most_cpu = first_max(rows, Row::cpu);
        if rows[most_cpu].times().busy >= MIN_BUSY && are_cores_full(rows, elapsed) {
            return Self::CoresFull(most_cpu);
        }

        let top = &rows[most_loaded];
        let is_warming_up = top.times().busy < MIN_BUSY;
        let runnable = top.per_lane(top.times().runnable);
        // The share of the time for which the most loaded stage had work.
        let work_share = (top.load + runnable) / elapsed;
        let is_mostly = |row: &Row, time: f64| row.per_lane(time) > MAJOR_SHARE * elapsed;
        let is_too_wide =
            3.0 * runnable > top.load && top.has_a_thread_for_each_lane() && top.is_mostly_asleep();

        // A wait for a core does not count here, since the slow reader may be what has the cores.
        if top.load < MAJOR_SHARE * elapsed
            && elapsed >= MIN_BUSY
            && let Some(exit) =
                rows.iter().rposition(|row| row.is_exit && is_mostly(row, row.times().blocked))
        {
            Self::SlowReader(exit)
        } else if is_warming_up && elapsed * NOTABLE_SHARE < MIN_BUSY {
            Self::TooShort(most_loaded)
        } else if work_share < MAJOR_SHARE
            && let Some(waiting) = rows.iter().position(|row| is_mostly(row, row.times().runnable))
        {
            // The sleeping lanes may have all threads, and so keep their own input waiting.
            if is_too_wide { Self::TooWide(most_loaded) } else { Self::WaitsForCores(waiting) }
        } else if is_warming_up && work_share >= MAJOR_SHARE {
            Self::WaitsForCores(most_loaded)
        } else if is_warming_up || work_share < NOTABLE_SHARE {
            Self::Idle
        } else if work_share < MAJOR_SHARE {
            Self::PartlyLoaded(most_loaded)
        } else if is_too_wide {
            Self::TooWide(most_loaded)
        } else if runnable < top.load {
            Self::Loaded(most_loaded)
        } else if top.is_mostly_asleep() {
            Self::SleepsOnWorkers(most_loaded)
        } else {
            // The stage computes, yet waits for a core for longer than it runs. So work outside the
            // profile must fill the rest of the cores.
            Self::CoresFull(most_cpu)
        }
    }

    /// Returns the index of the row that is the bottleneck, if there is one.
    pub(super) fn bottleneck(self) -> Option<usize> {
        match self {
            Self::PartlyLoaded(row)
            | Self::Loaded(row)
            | Self::SleepsOnWorkers(row)
            | Self::TooWide(row)
            | Self::CoresFull(row) => Some(row),
            Self::NoMessages
            | Self::TooShort(_)
            | Self::Idle
            | Self::WaitsForCores(_)
            | Self::SlowReader(_) => None,
        }
    }
}

/// Returns the index of the first of the `rows` with the greatest `measure`.
fn first_max(rows: &[Row], measure: fn(&Row) -> f64) -> usize {
    // `max_by` returns the last of equal elements, hence the reversal.
    (0..rows.len())
        .rev()
        .max_by(|&a, &b| measure(&rows[a]).total_cmp(&measure(&rows[b])))
        .expect("there is a row")
}

/// Returns how many cores the process can use under its current CPU quota.
fn process_cores() -> usize {
    concrt_scheduler::Policy::new().resource_manager().budget()
}

/// Returns how many cores the stages' workers can use.
pub(super) fn worker_cores(rows: &[Row]) -> usize {
    let processors = rows.iter().map(|row| row.reading.processors).max();
    processors.unwrap_or(1).min(process_cores())
}

/// Whether the stages fill either their scheduler's processors or the cores of the process. A
/// consumer runs on its caller's thread, so it counts only against the cores of the process.
fn are_cores_full(rows: &[Row], elapsed: f64) -> bool {
    let awake = |row: &Row| row.usage.map_or(0.0, |usage| usage.awake);
    let on_workers = rows.iter().filter(|row| row.reading.role != Role::Consumer);
    let fills = |awake: f64, cores: usize| awake >= FULL_SHARE * cores as f64 * elapsed;
    fills(on_workers.map(awake).sum(), worker_cores(rows))
        || fills(rows.iter().map(awake).sum(), process_cores())
}
