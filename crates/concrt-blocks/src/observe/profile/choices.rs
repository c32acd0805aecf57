//! What stages have decided for themselves, and the lines of a profile that tell of it.

use super::row::Row;
use super::table::COLUMNS;
use super::text::{fit, width};
use crate::block::Chosen;

/// What adaptive runs have done on their callers.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct OnCaller {
    /// How many have begun there, and how many of those have moved to workers.
    pub(crate) runs: u64,
    pub(crate) moves: u64,
    /// Those that a source or an expansion has made there, and the nanoseconds that they took.
    pub(crate) items: u64,
    pub(crate) time: f64,
    /// The kind of stage that kept a run from beginning there.
    pub(crate) obstacle: Option<&'static str>,
}

impl OnCaller {
    pub(super) fn add(&mut self, other: Self) {
        (self.runs, self.moves) = (self.runs + other.runs, self.moves + other.moves);
        (self.items, self.time) = (self.items + other.items, self.time + other.time);
    }

    fn line(self) -> Option<String> {
        let Self { runs, moves, items, time, obstacle } = self;
        let each = std::time::Duration::from_nanos((time / items.max(1) as f64) as u64);
        let work = format!("{items} items of {each:.1?} each");
        Some(match (runs, moves) {
            (0, _) => format!("It ran on workers from the outset ({}).", obstacle?),
            (_, 0) => format!("It stayed on the caller for all {work}, as one stage."),
            (1, _) => format!("It moved to workers after {work} on the caller."),
            _ => format!("{moves} of {runs} runs moved to workers, after {work} on the callers."),
        })
    }
}

/// `elapsed` is in nanoseconds.
pub(super) fn notes(row: &Row, elapsed: f64) -> impl Iterator<Item = String> {
    let (reading, choices) = (&row.reading, row.reading.choices);
    let chosen = choices.width.map(|Chosen { width, is_for_waits }| {
        let reason = if is_for_waits { "as its calls wait" } else { "as its calls compute" };
        format!(" has chosen {width} of at most {} lanes, {reason}.", reading.width)
    });
    let capacity = choices.capacity.filter(|_| choices.has_grown);
    let sleep = " has found that its calls sleep, so it gives each lane a thread.";
    let waited = (100.0 * reading.times.over_budget / elapsed).min(100.0).round();
    let budget = (waited > 0.0).then(|| format!(" waited for its budget {waited}% of the time."));
    let stepwise = " takes one job at a time, to leave the rest in their queue.";
    let facts = [
        chosen,
        capacity.map(|capacity| format!(" has chosen a capacity of {capacity}.")),
        choices.has_found_sleep.then(|| sleep.into()),
        budget,
        choices.is_stepwise.then(|| stepwise.into()),
    ];
    let line =
        |fact: String| format!("\"{}\"{fact}", fit(&reading.name, COLUMNS - 2 - width(&fact)));
    facts.into_iter().flatten().map(line).chain(reading.on_caller.line())
}
