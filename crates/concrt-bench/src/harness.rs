//! Rounds, medians and ratios.

use std::fmt;
use std::time::Instant;

pub struct Settings {
    pub rounds: usize,
    /// The one contender to run, for a profiler.
    pub only: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Ours,
    /// The ratio is to the best of these.
    Peer,
    /// It is shown, but not compared.
    Shown,
}

pub struct Contender {
    pub name: &'static str,
    pub role: Role,
    /// One round. It gives a figure for each of the workload's units, and lower is better.
    pub round: Box<dyn Fn() -> Vec<f64>>,
}

pub struct Workload {
    pub name: &'static str,
    pub units: &'static [&'static str],
    pub contenders: Vec<Contender>,
}

/// A checksum that depends on the order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checksum(pub u64);

impl Checksum {
    #[inline]
    pub fn add(&mut self, value: u64) {
        self.0 = (self.0.rotate_left(5) ^ value).wrapping_add(1);
    }

    pub fn of(values: impl IntoIterator<Item = u64>) -> Self {
        values.into_iter().fold(Self::default(), |mut sum, value| {
            sum.add(value);
            sum
        })
    }
}

/// Nanoseconds for each of `items` that `run` takes. It must give `expected`.
pub fn time(items: u64, expected: Checksum, run: impl FnOnce() -> Checksum) -> f64 {
    let start = Instant::now();
    let checksum = run();
    let nanos = start.elapsed().as_nanos() as f64;
    assert_eq!(checksum, expected, "the result is wrong");
    nanos / items as f64
}

pub fn median(samples: &mut [f64]) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// A contender's name and role, and what it does.
pub type Entry = (&'static str, Role, fn() -> Checksum);

impl Workload {
    /// Every contender handles `items`, and must agree with `reference`.
    pub fn timed(
        name: &'static str,
        items: u64,
        reference: fn() -> Checksum,
        entries: &[Entry],
    ) -> Self {
        let expected = std::rc::Rc::new(std::cell::LazyCell::new(reference));
        let contender = |&(name, role, run): &Entry| {
            let expected = expected.clone();
            Contender { name, role, round: Box::new(move || vec![time(items, **expected, run)]) }
        };
        Self { name, units: &["ns"], contenders: entries.iter().map(contender).collect() }
    }

    /// The same under another name, with every round beside two spinning threads for each core.
    pub fn crowded(self, name: &'static str) -> Self {
        let crowd = |Contender { name, role, round }| Contender {
            name,
            role,
            round: Box::new(move || concrt_testing::crowded(&round)),
        };
        Self { name, contenders: self.contenders.into_iter().map(crowd).collect(), ..self }
    }

    pub fn run(&self, settings: &Settings) -> Outcome {
        let is_chosen = |contender: &&Contender| {
            settings.only.as_ref().is_none_or(|only| only == contender.name)
        };
        let contenders: Vec<&Contender> = self.contenders.iter().filter(is_chosen).collect();
        let mut samples = vec![Vec::new(); contenders.len()];
        // The first round warms up, and does not count.
        for _ in 0..=settings.rounds {
            contenders
                .iter()
                .zip(&mut samples)
                .for_each(|(contender, samples)| samples.push((contender.round)()));
        }
        let table = |(column, &unit)| {
            let row = |(contender, samples): (&&Contender, &Vec<Vec<f64>>)| {
                let mut samples: Vec<f64> =
                    samples[1..].iter().map(|round: &Vec<f64>| round[column]).collect();
                let median = median(&mut samples);
                Row {
                    name: contender.name,
                    role: contender.role,
                    median,
                    range: (samples[0], samples[samples.len() - 1]),
                }
            };
            Table { unit, rows: contenders.iter().zip(&samples).map(row).collect() }
        };
        Outcome { name: self.name, tables: self.units.iter().enumerate().map(table).collect() }
    }
}

pub struct Outcome {
    pub name: &'static str,
    pub tables: Vec<Table>,
}

pub struct Table {
    pub unit: &'static str,
    rows: Vec<Row>,
}

struct Row {
    name: &'static str,
    role: Role,
    median: f64,
    range: (f64, f64),
}

impl Table {
    /// The best peer, and its figure over ours.
    pub fn ratio(&self) -> Option<(&'static str, f64)> {
        let best = |role| {
            self.rows
                .iter()
                .filter(|row| row.role == role)
                .min_by(|a, b| a.median.total_cmp(&b.median))
        };
        let (peer, ours) = best(Role::Peer).zip(best(Role::Ours))?;
        Some((peer.name, peer.median / ours.median))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for table in &self.tables {
            writeln!(f, "{}, {}", self.name, table.unit)?;
            for Row { name, median, range: (low, high), .. } in &table.rows {
                writeln!(f, "  {name:<18} {median:>9.1}   ({low:.1} to {high:.1})")?;
            }
            if let Some((peer, ratio)) = table.ratio() {
                writeln!(f, "  ratio {ratio:.2} ({peer} / concrt)")?;
            }
        }
        Ok(())
    }
}
