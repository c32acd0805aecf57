//! Several runs as one table, in Markdown. Each row is from the run in which concrt did worst.

use std::fmt;

use crate::harness::{Outcome, Role, Row, Table};

/// The ratio that each workload aims for.
const TARGETS: &[(f64, &[&str])] = &[
    (0.5, &["lockstep"]),
    (0.6, &["short", "weighted"]),
    (0.7, &["word-strings"]),
    (0.75, &["fold-many-keys"]),
    (0.8, &["registry", "sleepy"]),
    (0.9, &["checkpoint"]),
    (0.95, &["adaptive-records"]),
    (1.0, &["ask", "async-stage", "fork-join", "join", "parallel-for", "records"]),
    (1.0, &["crowded-call", "crowded-chain", "crowded-tight", "trickle"]),
    (1.0, &["json-lines", "lines", "word-count"]),
    (1.0, &["nexmark-5", "nexmark-7", "nexmark-8", "nexmark-11"]),
    (1.1, &["ring"]),
    (1.2, &["fan-in", "producers", "routed"]),
    (1.3, &["idle-actors"]),
    (1.4, &["words"]),
    (1.5, &["channel", "fold-keys", "ping-pong", "spawn"]),
    (1.5, &["sessions", "sliding", "tumbling"]),
    (1.7, &["adaptive-heavy", "keyed", "par-cheap"]),
    (1.75, &["par-records"]),
    (1.85, &["ordered-map"]),
    (2.0, &["adaptive-short", "chain", "tight"]),
    (3.0, &["call", "pipeline"]),
    (5.0, &["pipeline-iter"]),
];

/// The ratios of one workload in one unit, over all runs.
pub struct Line<'a> {
    pub name: &'static str,
    pub worst: &'a Table,
    pub peer: &'a Row,
    pub lowest: f64,
    pub highest: f64,
    pub target: Option<f64>,
}

/// A line for each unit of each workload that has a peer. All `runs` have the same workloads.
pub fn lines(runs: &[Vec<Outcome>]) -> Vec<Line<'_>> {
    let line = |workload: usize, unit: usize| {
        let tables = runs.iter().map(|run| &run[workload].tables[unit]);
        let mut ratios: Vec<_> = tables.filter_map(|table| Some((table, table.ratio()?))).collect();
        ratios.sort_by(|(_, (_, a)), (_, (_, b))| a.total_cmp(b));
        let (&(worst, (peer, lowest)), &(_, (_, highest))) = ratios.first().zip(ratios.last())?;
        let name = runs[0][workload].name;
        let target = TARGETS.iter().find(|(_, names)| names.contains(&name)).map(|target| target.0);
        Some(Line { name, worst, peer, lowest, highest, target })
    };
    let units = |(workload, outcome): (usize, &Outcome)| {
        (0..outcome.tables.len()).filter_map(move |unit| line(workload, unit))
    };
    runs[0].iter().enumerate().flat_map(units).collect()
}

/// Formats `value` with three digits, or more if they come before the decimal point.
fn rounded(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 100.0) + usize::from(value < 10.0))
}

fn figures(row: &Row) -> String {
    let cpu = row.counted.cpu.map(|cpu| format!(" ({})", rounded(cpu))).unwrap_or_default();
    format!("{}{}{cpu}", rounded(row.counted.value), if row.is_erratic { "†" } else { "" })
}

pub struct Summary<'a>(pub &'a [Line<'a>]);

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| workload | concrt (CPU) | strongest peer (CPU) | ratio \
             | at best | target | not counted |"
        )?;
        writeln!(f, "|---|--:|---|--:|--:|--:|---|")?;
        for &Line { name, worst, peer, lowest, highest, target } in self.0 {
            let ours = worst.best(Role::Ours).map(figures).unwrap_or_default();
            let target = target.map(|target| {
                if lowest >= target { target.to_string() } else { format!("{target}, missed") }
            });
            let shown = worst.rows.iter().filter(|row| row.role == Role::Shown);
            let shown = shown.map(|row| format!("{} {}", row.name, rounded(row.counted.value)));
            writeln!(
                f,
                "| `{name}`, {} | {ours} | {} {} | **{lowest:.2}** | {highest:.2} | {} | {} |",
                worst.unit,
                peer.name,
                figures(peer),
                target.unwrap_or_default(),
                shown.collect::<Vec<_>>().join("; "),
            )?;
        }
        Ok(())
    }
}
