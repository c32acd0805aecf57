//! Where the time goes. Nothing here knows of blocks: each stage keeps a [`Ledger`] and gives a
//! [`Reading`] of it, and a [`Profile`] is made of readings.

mod advice;
mod choices;
mod diagnosis;
mod ledger;
mod order;
mod reading;
pub(crate) mod report;
mod row;
mod table;
mod text;

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

pub(crate) use self::choices::OnCaller;
use self::diagnosis::Diagnosis;
pub(crate) use self::ledger::Ledger;
pub(crate) use self::order::{components, flow_order};
pub(crate) use self::reading::{Metered, Reading, address};
use self::row::Row;
use self::table::Table;

/// Where the time of a [`Network`](crate::Network) has gone, and which stage is its bottleneck.
///
/// It prints as a table of at most 100 columns, whose last line is advice. Setting the environment
/// variable `CONCRT_PROFILE` to `1` prints that table for every network as it ends.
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
    /// In the order of the flow, each with whether it feeds none of the others.
    readings: Vec<(Reading, bool)>,
    elapsed: Duration,
    /// How many it is the sum of.
    runs: u64,
    rows: Vec<Row>,
    /// One for each row.
    stages: Vec<StageProfile>,
    diagnosis: Diagnosis,
}

/// One stage of a [`Profile`].
///
/// From its first message to its end, each of its lanes is busy, blocked, starved or runnable. So
/// the four times add up to that span times the width. They are sampled where calls take only
/// microseconds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StageProfile {
    /// The name of the block, stage or agent.
    pub name: String,
    /// How many messages it has processed, or given if it takes none.
    pub messages: u64,
    /// How many calls it may make at once. With `auto_width` that is its latest choice.
    pub width: usize,
    /// The capacity that it has chosen, if it is a stage of a pipeline that was given none.
    pub chosen_capacity: Option<usize>,
    /// Whether it begins a pipeline. Such a stage is busy while its iterator or stream waits, too.
    pub is_source: bool,
    /// Time in its user's code, with the sleeps and awaits in there, other than a wait to send.
    pub busy: Duration,
    /// Time in which what is downstream, or its budget, held it up.
    pub blocked: Duration,
    /// Time without input that it could start on.
    pub starved: Duration,
    /// Time in which it had work and waited for a core.
    pub runnable: Duration,
}

pub(crate) struct Load {
    /// The part of the time for which the lanes that it could use were busy.
    pub(crate) share: f64,
    pub(crate) is_bottleneck: bool,
}

impl Profile {
    /// Edges are pairs of addresses. Those that name no reading are left out.
    pub(crate) fn new(readings: Vec<Reading>, edges: &[[usize; 2]]) -> Self {
        let index: HashMap<_, _> =
            readings.iter().map(|reading| reading.address).zip(0..).collect();
        let find = |[source, target]: &[usize; 2]| Some([*index.get(source)?, *index.get(target)?]);
        let edges: Vec<[usize; 2]> = edges.iter().filter_map(find).collect();
        let rank = flow_order(readings.len(), &edges);
        let mut readings: Vec<_> = readings.into_iter().map(|reading| (reading, true)).collect();
        for &[source, _] in edges.iter() {
            readings[source].1 = false;
        }
        readings.sort_by_cached_key(|(reading, _)| rank[index[&reading.address]]);
        Self::of_one_run(readings)
    }

    fn of_one_run(readings: Vec<(Reading, bool)>) -> Self {
        let spans = readings.iter().filter_map(|(reading, _)| reading.span.clone());
        let spans = spans.filter(|span| !span.is_empty());
        let whole = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        Self::of(readings, whole.map_or(Duration::ZERO, |whole| whole.end - whole.start), 1)
    }

    fn of(readings: Vec<(Reading, bool)>, elapsed: Duration, runs: u64) -> Self {
        let rows = Row::all(&readings);
        let diagnosis = Diagnosis::of(&rows, elapsed.as_nanos() as f64);
        let stages = rows.iter().map(Row::public).collect();
        Self { readings, elapsed, runs, rows, stages, diagnosis }
    }

    /// Its stages, in the order of the flow.
    pub fn stages(&self) -> &[StageProfile] {
        &self.stages
    }

    /// The stage with the most busy time for each lane that it could use, or when the cores are
    /// full, with the most CPU time.
    ///
    /// There is none if no stage was busy for a millisecond and a tenth of the time, or if the
    /// results waited for a reader that is no stage.
    pub fn bottleneck(&self) -> Option<&StageProfile> {
        self.diagnosis.bottleneck().map(|index| &self.stages[index])
    }

    /// What has happened since an `earlier` profile of the same network.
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
            earlier.readings.iter().map(|(reading, _)| (identity(reading), reading)).collect();
        let subtract = |(reading, is_exit): (Reading, bool)| match earlier.get(&identity(&reading))
        {
            Some(before) => (reading.since(before), is_exit),
            None => (reading, is_exit),
        };
        Self::of_one_run(self.readings.iter().cloned().map(subtract).collect())
    }

    /// By the address of each row's stage. Blocks that only hold are left out, but for a
    /// bottleneck.
    pub(crate) fn loads(&self) -> HashMap<usize, Load> {
        let elapsed = (self.elapsed.as_nanos() as f64).max(1.0);
        let rows = self.rows.iter().zip(0..);
        rows.map(|(row, index)| (row, self.diagnosis.bottleneck() == Some(index)))
            .filter(|(row, is_bottleneck)| !row.reading.role.only_holds() || *is_bottleneck)
            .map(|(row, is_bottleneck)| {
                (row.reading.address, Load { share: row.load / elapsed, is_bottleneck })
            })
            .collect()
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Table { profile: self, most_rows: usize::MAX }.fmt(f)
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
