//! Publishes each stage through the `metrics` crate, once a second and when the stage ends.
//!
//! Except for users' gauges, only increments are published. So stages with the same label add up,
//! and so do the runs of a pipeline. The recorder is user code, and is never called under the
//! registry's lock.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use concrt_scheduler::internal::panics::catch;
use concrt_scheduler::internal::sync::fork::PerProcess;
use metrics::{Unit, counter, describe_counter, describe_gauge, gauge};

use crate::block::{GaugeReading, Role};
use crate::observe::profile::reading::{Metered, Reading, stage_address};
use crate::observe::profile::text::fit;
use crate::std_lock::lock;

/// Names beyond this many share [`OVERFLOW_LABEL`].
const MAX_LABELS: usize = 256;
const MAX_LABEL_WIDTH: usize = 128;
const OVERFLOW_LABEL: &str = "other";

struct Metric {
    name: &'static str,
    help: &'static str,
}

const COUNTERS: [Metric; 3] = [
    Metric {
        name: "concrt_stage_messages_total",
        help: "Messages that the stage has processed, or given if it takes none.",
    },
    Metric {
        name: "concrt_stage_dropped_total",
        help: "Messages and results that the stage has dropped.",
    },
    Metric {
        name: "concrt_stage_errors_total",
        help: "Errors and panics of the stage's function.",
    },
];
const DEPTHS: Metric = Metric {
    name: "concrt_stage_queued_messages",
    help: "Inputs that are pending in the stage, and results that it holds.",
};
const QUEUES: [&str; 2] = ["pending", "held"];
/// The times are a gauge, since the counters of the `metrics` crate are whole numbers.
const TIMES: Metric = Metric {
    name: "concrt_stage_time_seconds",
    help: "Time that the stage's lanes have spent in each state. It only grows.",
};
const STATES: [&str; 4] = ["busy", "blocked", "starved", "runnable"];
const GAUGES: Metric =
    Metric { name: "concrt_stage_gauge", help: "The latest number of each of the stage's gauges." };

/// A stage's values, or their increments, in the order of [`COUNTERS`], [`QUEUES`] and [`STATES`].
#[derive(Clone, Copy, Default)]
struct MetricValues {
    counts: [u64; 3],
    depths: [f64; 2],
    seconds: [f64; 4],
}

impl MetricValues {
    fn of(reading: &Reading) -> Self {
        let Reading { counts, times, .. } = reading;
        let [mut pending, held] = if reading.has_ended { [0; 2] } else { reading.depths };
        if reading.role == Role::Source {
            // A source's only input is the internal message that starts it.
            pending = 0;
        }
        Self {
            counts: [reading.messages(), counts.dropped, counts.errors],
            depths: [pending as f64, held as f64],
            seconds: [times.busy, times.blocked, times.starved, times.runnable]
                .map(|time| time / 1e9),
        }
    }

    /// Adds the difference between `before` and `now`.
    fn add_difference(&mut self, before: Self, now: Self) {
        for (index, sum) in self.counts.iter_mut().enumerate() {
            *sum += now.counts[index].saturating_sub(before.counts[index]);
        }
        for (index, sum) in self.depths.iter_mut().enumerate() {
            *sum += now.depths[index] - before.depths[index];
        }
        for (index, sum) in self.seconds.iter_mut().enumerate() {
            *sum += now.seconds[index] - before.seconds[index];
        }
    }
}

/// The increments and the gauges to publish, by label.
type Increments = BTreeMap<Arc<str>, (MetricValues, Vec<GaugeReading>)>;

struct PublishedStage {
    stage: Arc<dyn Metered>,
    label: Arc<str>,
    /// Whether this stage was the first to use its label.
    has_new_label: bool,
    /// The values that have been published so far.
    values: MetricValues,
}

impl PublishedStage {
    /// Reads the stage, and adds what has changed since the previous call to `increments`.
    fn collect_increments(&mut self, increments: &mut Increments) {
        let reading = self.stage.read();
        let now = MetricValues::of(&reading);
        let before = std::mem::replace(&mut self.values, now);
        let (values, gauges) = increments.entry(self.label.clone()).or_default();
        values.add_difference(before, now);
        gauges.extend(reading.gauges);
    }
}

#[derive(Default)]
struct MetricsRegistry {
    /// The stages that have begun and not ended, by address.
    stages: HashMap<usize, PublishedStage>,
    labels: HashSet<Arc<str>>,
}

fn registry() -> &'static Mutex<MetricsRegistry> {
    static REGISTRY: PerProcess<Mutex<MetricsRegistry>> = PerProcess::new();
    REGISTRY.get_or_init(Mutex::default)
}

impl MetricsRegistry {
    /// Returns the label for a stage's `name`, and registers it if it is new and there is room.
    fn label(&mut self, name: &str) -> Arc<str> {
        // The Prometheus exporter treats a backslash as an escape, which could merge the series of
        // two names.
        let label = fit(name, MAX_LABEL_WIDTH).replace('\\', "/");
        if self.labels.len() < MAX_LABELS && !self.labels.contains(&*label) {
            self.labels.insert(label.as_str().into());
        }
        self.labels.get(&*label).cloned().unwrap_or_else(|| OVERFLOW_LABEL.into())
    }
}

/// Registers `stage`. Returns whether the stage needs periodic calls of [`publish`].
pub(super) fn add(stage: Arc<dyn Metered>) -> bool {
    let mut registry = lock(registry());
    // The stage may be ending on another thread. Reading under the lock means that either this
    // reading shows the end, or that thread's call of `remove` comes after the insertion.
    let reading = stage.read();
    if reading.role == Role::Relay {
        return false;
    }
    let labels_before = registry.labels.len();
    let label = registry.label(&reading.name);
    let published = PublishedStage {
        stage: stage.clone(),
        label,
        has_new_label: registry.labels.len() > labels_before,
        values: MetricValues::default(),
    };
    registry.stages.insert(reading.address, published);
    drop(registry);
    if reading.has_ended {
        remove(&*stage);
    }
    !reading.has_ended
}

/// Publishes the final values of `stage`, and unregisters it.
pub(super) fn remove(stage: &dyn Metered) {
    let published = lock(registry()).stages.remove(&stage_address(stage));
    let Some(mut published) = published else { return };
    let mut increments = Increments::new();
    published.collect_increments(&mut increments);
    let series = if published.has_new_label { Series::All } else { Series::Changed };
    record(increments, series);
}

/// Publishes every registered stage. Returns whether there are any.
pub(super) fn publish() -> bool {
    let mut increments = Increments::new();
    for published in lock(registry()).stages.values_mut() {
        published.collect_increments(&mut increments);
    }
    if increments.is_empty() {
        return false;
    }
    record(increments, Series::All);
    true
}

/// Which series [`record`] updates.
#[derive(PartialEq, Eq)]
enum Series {
    /// Every series, and the descriptions of the metrics too.
    All,
    /// Only the series with a nonzero increment, since the rest would slow a short run down.
    Changed,
}

/// Passes `increments` to the recorder. A panic of the recorder is ignored, and fails no stage.
fn record(increments: Increments, series: Series) {
    let records_all = series == Series::All;
    _ = catch(|| {
        if records_all {
            for Metric { name, help } in COUNTERS {
                describe_counter!(name, help);
            }
            describe_gauge!(DEPTHS.name, DEPTHS.help);
            describe_gauge!(GAUGES.name, GAUGES.help);
            describe_gauge!(TIMES.name, Unit::Seconds, TIMES.help);
        }
        for (stage, (MetricValues { counts, depths, seconds }, gauges)) in increments {
            for GaugeReading { name, value, .. } in gauges {
                gauge!(GAUGES.name, "stage" => stage.clone(), "gauge" => name).set(value as f64);
            }
            for (Metric { name, .. }, count) in COUNTERS.into_iter().zip(counts) {
                if records_all || count > 0 {
                    counter!(name, "stage" => stage.clone()).increment(count);
                }
            }
            for (queue, depth) in QUEUES.into_iter().zip(depths) {
                if records_all || depth != 0.0 {
                    gauge!(DEPTHS.name, "stage" => stage.clone(), "queue" => queue)
                        .increment(depth);
                }
            }
            for (state, seconds) in STATES.into_iter().zip(seconds) {
                if records_all || seconds != 0.0 {
                    gauge!(TIMES.name, "stage" => stage.clone(), "state" => state)
                        .increment(seconds);
                }
            }
        }
    });
}
