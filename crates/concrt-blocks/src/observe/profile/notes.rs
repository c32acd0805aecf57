//! The lines below a profile's table, which give the stages' gauges and what they have chosen for
//! themselves.

use std::time::Duration;

use super::adaptive::AdaptiveStats;
use super::reading::Reading;
use super::text::{COLUMNS, fit, percent, width};
use crate::block::{Chosen, GaugeReading};

/// A name is never shortened to fewer columns, even if its line gets too long.
const LEAST_NAME_WIDTH: usize = 16;

/// Returns the lines about one stage, in a profile that covers `elapsed` nanoseconds.
pub(super) fn notes(reading: &Reading, elapsed: f64) -> Vec<String> {
    let mut notes = Vec::new();
    // Each fact follows the stage's quoted name, which is shortened to fit the line.
    let mut add = |fact: &str| {
        let name =
            fit(&reading.name, (COLUMNS - 2).saturating_sub(width(fact)).max(LEAST_NAME_WIDTH));
        notes.push(format!("\"{name}\"{fact}"));
    };
    if let Some(gauges) = GaugeReading::list(&reading.gauges) {
        add(&format!(" has {gauges}."));
    }
    let choices = reading.choices;
    if let Some(Chosen { width, is_for_waits }) = choices.width {
        let reason = if is_for_waits { "as its calls wait" } else { "as its calls compute" };
        add(&format!(" has chosen {width} of at most {} lanes, {reason}.", reading.width));
    }
    if let Some(capacity) = choices.capacity
        && choices.has_grown
    {
        add(&format!(" has chosen a capacity of {capacity}."));
    }
    if choices.has_found_sleep {
        add(" has found that its calls sleep, so it gives each lane a thread.");
    }
    let waited = percent(reading.times.over_budget, elapsed);
    if waited > 0.0 {
        add(&format!(" waited for its budget {waited}% of the time."));
    }
    if choices.is_stepwise {
        add(" takes one job at a time, to leave the rest in their queue.");
    }
    notes.extend(adaptive_note(reading.adaptive));
    notes
}

/// Returns the line that says where a pipeline has run, or `None` if it is not adaptive.
fn adaptive_note(stats: AdaptiveStats) -> Option<String> {
    let AdaptiveStats { runs, moves, items, time, obstacle } = stats;
    let each = Duration::from_nanos((time / items.max(1) as f64) as u64);
    let work = format!("{items} items of {each:.1?} each");
    Some(match (runs, moves) {
        (0, _) => format!("It ran on workers from the outset ({}).", obstacle?),
        (_, 0) => format!("It stayed on the caller for all {work}, as one stage."),
        (1, _) => format!("It moved to workers after {work} on the caller."),
        _ => format!("{moves} of {runs} runs moved to workers, after {work} on the callers."),
    })
}
