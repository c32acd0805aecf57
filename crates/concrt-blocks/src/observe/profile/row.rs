//! One row of a profile: a stage's reading, and the figures that are derived from it.

use std::time::Duration;

use super::meter::{SampledTimes, Times};
use super::reading::Reading;
use crate::block::{Limit, Role};

/// One stage of a [`Profile`](crate::Profile).
///
/// From the stage's first message to its end, each of its lanes is busy, blocked, starved or
/// runnable. So the four times add up to that span times the width. The times are sampled where
/// calls take only microseconds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StageProfile {
    /// The name of the block, stage or agent.
    pub name: String,
    /// How many messages the stage has processed, or produced if it has no input.
    pub messages: u64,
    /// How many calls the stage may make at once. With `auto_width`, this is its latest choice.
    pub width: usize,
    /// The capacity that a pipeline's stage has chosen, if it was given none.
    pub chosen_capacity: Option<usize>,
    /// Whether the stage begins a pipeline. A source also counts as busy while its iterator or
    /// stream waits.
    pub is_source: bool,
    /// Time in the user's code. Sleeps and awaits in that code count, except a wait to send.
    pub busy: Duration,
    /// Time spent waiting for room downstream, or for the stage's budget.
    pub blocked: Duration,
    /// Time without input that the stage could start on.
    pub starved: Duration,
    /// Time in which the stage had work and waited for a core.
    pub runnable: Duration,
    /// The name and the latest number of each of the stage's [gauges](crate::Gauge).
    pub gauges: Vec<(&'static str, i64)>,
}

/// The internal form of a [`StageProfile`]. Times are in nanoseconds.
#[derive(Clone, Debug)]
pub(super) struct Row {
    pub(super) reading: Reading,
    /// Whether the stage's results leave the profile, because no other stage takes them.
    pub(super) is_exit: bool,
    /// The busy time divided by the number of lanes that the stage could use.
    pub(super) load: f64,
    /// What limited the number of usable lanes for the largest part of the load.
    pub(super) limit: Limit,
    /// `None` if no step had its CPU time measured.
    pub(super) usage: Option<EstimatedUsage>,
}

/// The CPU usage of all of a stage's calls, extrapolated from the sampled steps.
#[derive(Clone, Copy, Debug)]
pub(super) struct EstimatedUsage {
    /// How long the calls had a core or wanted one.
    pub(super) awake: f64,
    /// How long the calls had a core.
    cpu: f64,
}

impl EstimatedUsage {
    fn of(times: &Times) -> Option<Self> {
        let SampledTimes { elapsed, awake, cpu } = times.sampled;
        let extrapolate = |time: f64| time * times.calling / elapsed;
        (elapsed > 0.0).then(|| Self { awake: extrapolate(awake), cpu: extrapolate(cpu) })
    }
}

impl Row {
    fn new(reading: &Reading) -> Self {
        let loads = reading.times.load;
        // `max_by` returns the last of equal elements, so reversing makes the first limit win.
        let limit = Limit::ALL
            .into_iter()
            .rev()
            .max_by(|&a, &b| loads[a as usize].total_cmp(&loads[b as usize]))
            .unwrap_or_default();
        Self {
            reading: reading.clone(),
            is_exit: !reading.feeds_a_stage,
            load: loads.iter().sum(),
            limit,
            usage: EstimatedUsage::of(&reading.times),
        }
    }

    /// Returns the rows for `readings`, which are in flow order. A block that the user did not ask
    /// for (`Role::Relay`) is merged into the row before it.
    pub(super) fn all(readings: &[Reading]) -> Vec<Self> {
        let mut rows: Vec<Self> = Vec::new();
        for reading in readings {
            let row = Self::new(reading);
            match rows.last_mut() {
                Some(last) if reading.role == Role::Relay => last.is_exit |= row.is_exit,
                _ => rows.push(row),
            }
        }
        rows
    }

    pub(super) fn times(&self) -> &Times {
        &self.reading.times
    }

    /// Returns the stage's CPU time. Without samples, all busy time inside calls counts.
    pub(super) fn cpu(&self) -> f64 {
        match self.usage {
            Some(usage) => usage.cpu,
            None => self.times().calling.min(self.times().busy),
        }
    }

    /// Whether the stage has counted a message, or has been in any state other than starved.
    pub(super) fn had_messages(&self) -> bool {
        let Times { busy, runnable, blocked, .. } = self.reading.times;
        self.reading.messages() > 0 || busy + runnable + blocked > 0.0
    }

    /// Whether the stage slept or awaited for more than half of its busy time.
    pub(super) fn is_mostly_asleep(&self) -> bool {
        let awake = self.usage.map_or(self.times().calling, |usage| usage.awake);
        awake < self.times().busy / 2.0
    }

    /// Whether each lane has had a thread of its own for most of the profile. A stage that finds
    /// out by itself that its calls sleep makes its first calls without such threads, so it counts
    /// only after 16 messages for each lane.
    pub(super) fn has_a_thread_for_each_lane(&self) -> bool {
        let Reading { choices, width, .. } = self.reading;
        choices.is_blocking
            || (choices.has_found_sleep && self.reading.messages() / 16 >= width as u64)
    }

    /// Converts a `time` that is summed over the lanes to the average for one lane.
    pub(super) fn per_lane(&self, time: f64) -> f64 {
        let Times { busy, blocked, starved, runnable, elapsed, .. } = self.reading.times;
        if self.reading.choices.width.is_some() && elapsed > 0.0 {
            // The width has changed over time, so divide by its average.
            time * elapsed / (busy + blocked + starved + runnable)
        } else {
            time / self.reading.width.min(u32::MAX as usize) as f64
        }
    }

    pub(super) fn to_stage_profile(&self) -> StageProfile {
        let duration = |nanos: f64| Duration::from_nanos(nanos as u64);
        let times = self.times();
        StageProfile {
            name: self.reading.name.to_string(),
            messages: self.reading.messages(),
            width: self.reading.lanes(),
            chosen_capacity: self.reading.choices.capacity,
            is_source: self.reading.role == Role::Source,
            busy: duration(times.busy),
            blocked: duration(times.blocked),
            starved: duration(times.starved),
            runnable: duration(times.runnable),
            gauges: self.reading.gauges.iter().map(|gauge| (gauge.name, gauge.value)).collect(),
        }
    }
}

/// Returns the CPU time of all `rows`. It is at least one nanosecond, so it is safe to divide by.
pub(super) fn total_cpu(rows: &[Row]) -> f64 {
    rows.iter().map(Row::cpu).sum::<f64>().max(1.0)
}
