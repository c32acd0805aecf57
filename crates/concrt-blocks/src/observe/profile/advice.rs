//! The last line of a profile.

use super::Profile;
use super::diagnosis::Diagnosis;
use super::row::Row;
use super::table::COLUMNS;
use super::text::{fit, width};
use crate::block::Limit;
use crate::block::Role;

/// In nanoseconds. A call that takes less is mostly the cost of its message.
const CHEAP_CALL: f64 = 100.0;

const OVERSUBSCRIBE: &str = "Put its waits in `Context::oversubscribe`";
const COARSEN: &str = "Use fewer, larger messages";

fn is_cheap(row: &Row) -> bool {
    row.busy < CHEAP_CALL * row.reading.messages() as f64
}

/// A line about one stage: `before "name" after detail. action.`
struct Line<'a> {
    before: &'a str,
    name: &'a str,
    after: &'a str,
    /// From the longest to the shortest.
    details: Vec<String>,
    action: &'a str,
}

impl Line<'_> {
    /// It gives up detail, and then the middle of the name.
    fn fitted(&self) -> String {
        let Self { before, name, after, details, action } = self;
        let line =
            |name: &str, detail: &str| format!("{before}\"{name}\"{after}{detail}. {action}.");
        let whole = fit(name, usize::MAX);
        let mut lines = details.iter().map(|detail| line(&whole, detail));
        let shortest = || line(&fit(name, COLUMNS - line("", "").len()), "");
        lines.find(|line| width(line) <= COLUMNS).unwrap_or_else(shortest)
    }
}

pub(super) fn advice(Profile { rows, elapsed, diagnosis, .. }: &Profile) -> String {
    let percent = |time: f64| (100.0 * time / elapsed.as_nanos() as f64).min(100.0).round();
    let about = |row: usize, action| Line {
        before: "",
        name: &rows[row].reading.name,
        after: " is the bottleneck",
        details: Vec::new(),
        action,
    };
    let is_blocked = |row: &Row| percent(row.per_lane(row.reading.times.blocked)) >= 25.0;
    let is_over_budget = |row: &Row| percent(row.reading.times.over_budget) >= 25.0;
    let is_timer = |row: &Row| row.reading.role == Role::Timer;
    let over_budget = rows.iter().rposition(is_over_budget);
    if let (Diagnosis::Idle | Diagnosis::Busiest(_), Some(row)) = (diagnosis, over_budget) {
        return Line { before: "The budget holds up ", after: "", ..about(row, "Raise its limit") }
            .fitted();
    }
    let line = match *diagnosis {
        Diagnosis::NoMessages => {
            return "There is no bottleneck, since no message has come.".into();
        }
        Diagnosis::Crowded(row) => Line {
            before: "The cores are full of other work, so ",
            after: " waits",
            ..about(row, "Give it a scheduler of its own")
        },
        Diagnosis::Idle => match rows.iter().position(is_timer) {
            Some(timer) => Line {
                before: "There is no bottleneck: the stages wait for input or for ",
                after: "",
                ..about(timer, "Speed those up")
            },
            None if rows.iter().any(is_blocked) => {
                return "There is no bottleneck: the stages wait for each other. Raise their capacities."
                    .into();
            }
            None => {
                return "There is no bottleneck: the stages wait for input. Send it faster.".into();
            }
        },
        Diagnosis::TooShort(row) => Line {
            before: "Too short to show a bottleneck; ",
            after: " was busiest",
            ..about(row, "Run it on more input")
        },
        Diagnosis::Unread(row) => Line {
            before: "The bottleneck is what comes after ",
            after: "",
            ..about(row, "Take its results faster")
        },
        Diagnosis::Busiest(row) => Line {
            after: " is nearest to a bottleneck",
            details: vec![format!(", but only {}% busy", percent(rows[row].load))],
            ..about(
                row,
                match rows.iter().any(is_blocked) {
                    true => "Raise the capacities",
                    false => "Send input faster",
                },
            )
        },
        Diagnosis::HoldsWorkers(row) => Line {
            details: vec![": it sleeps on the workers".into()],
            ..about(
                row,
                if rows[row].reading.role.has_lanes() {
                    "Mark it as `blocking`"
                } else {
                    OVERSUBSCRIBE
                },
            )
        },
        Diagnosis::TooWide(row) => Line {
            details: vec![": its lanes wait for threads".into()],
            ..about(row, "More will not help; try `map_async`")
        },
        Diagnosis::CoresFull(row) => {
            let share = 100.0 * rows[row].cpu() / rows.iter().map(Row::cpu).sum::<f64>().max(1.0);
            Line {
                before: "The cores are full, and ",
                details: vec![
                    format!(" with {share:.0}% of the CPU time"),
                    format!(" ({share:.0}% of CPU)"),
                ],
                ..about(row, if is_cheap(&rows[row]) { COARSEN } else { "Make it cheaper" })
            }
        }
        Diagnosis::Loaded(index) => {
            let row = &rows[index];
            let (finding, action) = remedy(row, row.busy / elapsed.as_nanos() as f64);
            let (load, asleep) = (percent(row.load), row.is_mostly_asleep());
            let asleep = if asleep { ", mostly asleep" } else { "" };
            let details = match finding {
                Finding::Busy(who) => vec![
                    format!(": {who} busy {load}% of the time{asleep}"),
                    format!(": {load}% busy{asleep}"),
                    format!(": {load}% busy"),
                ],
                Finding::Other(finding) => vec![format!(": {finding}")],
            };
            Line { details, ..about(index, action) }
        }
    };
    line.fitted()
}

enum Finding {
    /// Who is, with the verb.
    Busy(String),
    Other(String),
}

/// What holds back a stage that has so many `lanes` busy on average, and what would help.
fn remedy(row: &Row, lanes: f64) -> (Finding, &'static str) {
    let (it, width) = (Finding::Busy("it is".into()), row.reading.lanes());
    let in_use = || Finding::Other(format!("{lanes:.1} of {width} lanes are in use"));
    match (row.reading.role, row.limit) {
        (Role::Throttle, _) => {
            (Finding::Other("messages wait for its tokens".into()), "Raise its rate")
        }
        (Role::Source, _) if row.is_mostly_asleep() => (it, "Read from more sources at once"),
        _ if is_cheap(row) => (it, COARSEN),
        (Role::Consumer, _) if row.reading.on_caller.runs > row.reading.on_caller.moves => {
            (it, "Leave out `adaptive` to see each stage")
        }
        (Role::Source | Role::Consumer | Role::Agent, _) => {
            (it, "Move its work to a parallel stage")
        }
        (Role::Reader, _) if row.is_mostly_asleep() => (it, "Use `pipe` for what it waits for"),
        (Role::Reader, _) => (it, "Spread its work over more actors"),
        (Role::Holding | Role::Timer, _) => (it, "Make its filters and clones cheaper"),
        (Role::Serial | Role::Relay, _) => (it, "Make it parallel, or do less in it"),
        (_, Limit::KeyFunction) => {
            (Finding::Other("keys are made one at a time".into()), "Make its key function cheaper")
        }
        (_, Limit::Keys) => (in_use(), "Spread its hot keys over more keys"),
        (_, Limit::Capacity) => (in_use(), "Raise its capacity"),
        (_, Limit::Order) => (in_use(), "Make it unordered, or raise its capacity"),
        (_, Limit::OneWorker) => (it, COARSEN),
        (_, Limit::Width) if width < row.reading.width => {
            (Finding::Other("more lanes did not help".into()), "Speed up what it waits for")
        }
        (_, Limit::Width) if width == 1 => (it, "Raise its width"),
        (_, Limit::Width) => (Finding::Busy(format!("its {width} lanes are")), "Raise its width"),
    }
}
