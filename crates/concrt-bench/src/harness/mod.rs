//! The harness. A *workload* is a job that several *contenders* implement: concrt and its peers. In
//! each *round* every contender does the job once, and a *run* takes the median of several rounds.

mod crowd;
mod measure;
mod memory;
mod outcome;

use std::cell::LazyCell;
use std::rc::Rc;

pub use self::crowd::{SPIN, spin};
pub use self::measure::{Checksum, Figure, cpu_time, median, peak_bytes, time};
pub use self::memory::{ROUND, print_round};
pub use self::outcome::{Outcome, Row, Table};

pub struct Settings {
    pub rounds: usize,
    /// The one contender to run, for a profiler.
    pub only: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// concrt.
    Ours,
    /// An alternative to concrt. The ratio compares concrt with the best peer.
    Peer,
    /// An alternative that guarantees less, and so is shown but not compared.
    Shown,
}

pub struct Contender {
    pub name: &'static str,
    pub role: Role,
    /// Runs one round, and returns a figure for each of the workload's units. Lower is better.
    pub round: Box<dyn Fn() -> Vec<Figure>>,
}

pub struct Workload {
    pub name: &'static str,
    pub units: &'static [&'static str],
    pub contenders: Vec<Contender>,
}

const WITH_MEMORY: &[&str] = &["ns", "MB resident"];

/// A contender's name and role, and what it does.
pub type Entry = (&'static str, Role, fn() -> Checksum);

impl Workload {
    /// A workload in nanoseconds for each of `items`. Every contender's checksum must match that of
    /// `reference`.
    pub fn timed(
        name: &'static str,
        items: u64,
        reference: fn() -> Checksum,
        entries: &[Entry],
    ) -> Self {
        Self::repeated(name, 1, items, reference, entries)
    }

    /// Like [`Self::timed`], for a job so short that a round does it this many `times`.
    pub fn repeated(
        name: &'static str,
        times: u64,
        items: u64,
        reference: fn() -> Checksum,
        entries: &[Entry],
    ) -> Self {
        let expected = Rc::new(LazyCell::new(reference));
        let contender = |&(name, role, run): &Entry| {
            let expected = expected.clone();
            let last_of_all = move || (0..times).fold(Checksum::default(), |_, _| run());
            let round = move || vec![time(times * items, **expected, last_of_all)];
            Contender { name, role, round: Box::new(round) }
        };
        Self { name, units: &["ns"], contenders: entries.iter().map(contender).collect() }
    }

    /// This workload under another name, with every round run beside two spinning threads for each
    /// core.
    pub fn crowded(self, name: &'static str) -> Self {
        let crowd = |Contender { name, role, round }| Contender {
            name,
            role,
            round: Box::new(move || crowd::beside_a_crowd(&round)),
        };
        Self { name, contenders: self.contenders.into_iter().map(crowd).collect(), ..self }
    }

    /// This workload, which must be only timed, with the peak of memory as a second unit.
    pub fn with_memory(self) -> Self {
        Self { units: WITH_MEMORY, ..self }
    }

    pub fn run(&self, settings: &Settings) -> Outcome {
        let is_chosen = |contender: &&Contender| {
            settings.only.as_ref().is_none_or(|only| only == contender.name)
        };
        let contenders: Vec<&Contender> = self.contenders.iter().filter(is_chosen).collect();
        let round_of = |contender: &&Contender| match self.units {
            WITH_MEMORY => memory::round(self.name, contender.name).expect("the round succeeds"),
            _ => (contender.round)(),
        };
        let round = || contenders.iter().map(round_of).collect::<Vec<_>>();
        let _warm_up = round();
        let rounds: Vec<_> = (0..settings.rounds).map(|_| round()).collect();
        let table = |(column, &unit): (usize, _)| {
            let row = |(index, contender): (usize, &&Contender)| {
                Row::new(contender, rounds.iter().map(|round| round[index][column]).collect())
            };
            Table { unit, rows: contenders.iter().enumerate().map(row).collect() }
        };
        Outcome { name: self.name, tables: self.units.iter().enumerate().map(table).collect() }
    }
}
