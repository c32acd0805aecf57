//! The public [`Profile`]: readings in flow order, with the rows and the diagnosis that follow from
//! them. Its `Display` is in `table.rs`.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use super::diagnosis::Diagnosis;
use super::reading::{Reading, only_holds};
use super::row::{Row, StageProfile};
use crate::observe::graph::flow_order;

/// Where the time of a [`Network`](crate::Network) has gone, and which stage is its bottleneck.
///
/// A profile prints as a table of at most 100 columns, whose last line is advice. Setting the
/// environment variable `CONCRT_PROFILE` to `1` prints that table for every network as it ends.
///
/// ```
/// use std::time::Duration;
/// use concrt_blocks::Pipeline;
///
/// let mut network = None;
/// Pipeline::new(0..10)
///     .par_map(2, |_| std::thread::sleep(Duration::from_millis(20)))
///     .name("lookup")
///     .with_network(|wired| network = Some(wired))
///     .for_each(drop)?;
/// let profile = network.expect("it has run").profile();
/// assert_eq!(profile.bottleneck().map(|stage| &*stage.name), Some("lookup"));
/// println!("{profile}");
/// # Ok::<(), concrt_blocks::scheduler::Error>(())
/// ```
#[derive(Clone)]
pub struct Profile {
    /// The readings, in flow order.
    pub(super) readings: Vec<Reading>,
    pub(super) elapsed: Duration,
    /// How many runs the profile is the sum of.
    pub(super) runs: u64,
    pub(super) rows: Vec<Row>,
    /// The public form of each row.
    stages: Vec<StageProfile>,
    pub(super) diagnosis: Diagnosis,
}

/// A stage's load, as the picture of a network shows it.
pub(crate) struct Load {
    /// The share of the elapsed time for which the stage's usable lanes were busy.
    pub(crate) share: f64,
    pub(crate) is_bottleneck: bool,
}

impl Profile {
    /// Sorts `readings` into flow order and analyzes them. Each edge is the addresses of a source
    /// and its target. An edge is ignored unless both have a reading.
    pub(crate) fn new(mut readings: Vec<Reading>, edges: &[[usize; 2]]) -> Self {
        let indices: HashMap<usize, usize> =
            readings.iter().map(|reading| reading.address).zip(0..).collect();
        let edges: Vec<[usize; 2]> = edges
            .iter()
            .filter_map(|[source, target]| Some([*indices.get(source)?, *indices.get(target)?]))
            .collect();
        for &[source, _] in &edges {
            readings[source].feeds_a_stage = true;
        }
        let ranks = flow_order(readings.len(), &edges);
        readings.sort_by_cached_key(|reading| ranks[indices[&reading.address]]);
        Self::of_one_run(readings)
    }

    /// Analyzes `readings` in flow order, over the time from their earliest start to their latest
    /// end.
    fn of_one_run(readings: Vec<Reading>) -> Self {
        let whole_span = readings
            .iter()
            .filter_map(|reading| reading.span.clone())
            .filter(|span| !span.is_empty())
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        let elapsed = whole_span.map_or(Duration::ZERO, |span| span.end - span.start);
        Self::of_runs(readings, elapsed, 1)
    }

    /// Analyzes `readings` in flow order, which are sums over `runs` runs that took `elapsed` in
    /// total.
    pub(super) fn of_runs(readings: Vec<Reading>, elapsed: Duration, runs: u64) -> Self {
        let rows = Row::all(&readings);
        let diagnosis = Diagnosis::of(&rows, elapsed.as_nanos() as f64);
        let stages = rows.iter().map(Row::to_stage_profile).collect();
        Self { readings, elapsed, runs, rows, stages, diagnosis }
    }

    /// Returns the stages, from upstream to downstream.
    pub fn stages(&self) -> &[StageProfile] {
        &self.stages
    }

    /// Returns the stage with the most busy time for each lane that it could use. When the cores
    /// are full, returns the stage with the most CPU time instead.
    ///
    /// Returns `None` if no stage was busy for a millisecond and a tenth of the time, if the results
    /// waited for a reader that is not a stage, or if a stage mostly waited for cores that other
    /// work had.
    pub fn bottleneck(&self) -> Option<&StageProfile> {
        self.diagnosis.bottleneck().map(|index| &self.stages[index])
    }

    /// Returns the profile of the time since an `earlier` profile of the same network.
    ///
    /// ```
    /// use concrt_blocks::{Block, Call, Target};
    ///
    /// let handler = Call::new(|_: u8| {});
    /// handler.send_and_wait(1)?;
    /// let before = handler.network().profile();
    /// handler.send_and_wait(2)?;
    /// assert_eq!(handler.network().profile().since(&before).stages()[0].messages, 1);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    pub fn since(&self, earlier: &Profile) -> Profile {
        let identity = |reading: &Reading| (reading.address, reading.began);
        let earlier: HashMap<_, _> =
            earlier.readings.iter().map(|reading| (identity(reading), reading)).collect();
        let subtract = |reading: Reading| match earlier.get(&identity(&reading)) {
            Some(before) => reading.since(before),
            None => reading,
        };
        Self::of_one_run(self.readings.iter().cloned().map(subtract).collect())
    }

    /// Returns each row's load, by the address of its stage. A block that only holds messages is
    /// left out, unless it is the bottleneck.
    pub(crate) fn loads(&self) -> HashMap<usize, Load> {
        let elapsed = (self.elapsed.as_nanos() as f64).max(1.0);
        let mut loads = HashMap::new();
        for (index, row) in self.rows.iter().enumerate() {
            let is_bottleneck = self.diagnosis.bottleneck() == Some(index);
            if is_bottleneck || !only_holds(row.reading.role) {
                let load = Load { share: row.load / elapsed, is_bottleneck };
                loads.insert(row.reading.address, load);
            }
        }
        loads
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile")
            .field("stages", &self.stages)
            .field("bottleneck", &self.bottleneck().map(|stage| &stage.name))
            .finish_non_exhaustive()
    }
}
