//! The last line of a profile, which puts the diagnosis into words and says what to change.

use super::analysis::Profile;
use super::diagnosis::Diagnosis;
use super::overhead::is_mostly_overhead;
use super::row::{Row, total_cpu};
use super::text::{COLUMNS, fit, percent, width};
use crate::block::{Limit, Role};

/// A call that takes fewer nanoseconds than this mostly pays for passing its message.
const CHEAP_CALL: f64 = 100.0;
/// A stage that waits for this percentage of the time, or more, is worth advice on that wait.
const NOTABLE_WAIT_PERCENT: f64 = 25.0;

const USE_LARGER_MESSAGES: &str = "Use fewer, larger messages";

/// Returns the advice for `profile`, in at most [`COLUMNS`] columns.
pub(super) fn advice(profile: &Profile) -> String {
    let rows = &profile.rows;
    let elapsed = profile.elapsed.as_nanos() as f64;
    let is_notable = |time: f64| percent(time, elapsed) >= NOTABLE_WAIT_PERCENT;
    let is_any_blocked = rows.iter().any(|row| is_notable(row.per_lane(row.times().blocked)));

    if matches!(profile.diagnosis, Diagnosis::Idle | Diagnosis::PartlyLoaded(_))
        && let Some(row) = rows.iter().rfind(|row| is_notable(row.times().over_budget))
    {
        return Advice::new("The budget holds up ", row, "", "Raise its limit").to_line();
    }
    if is_limited_by_cpu(profile) && is_mostly_overhead(rows) {
        return "Most CPU time goes to moving, allocating and freeing messages. \
                Use `lines`, `batch` or `par_fold`."
            .into();
    }
    let advice = match profile.diagnosis {
        Diagnosis::NoMessages => {
            return "There is no bottleneck, since no message has come.".into();
        }
        Diagnosis::Idle => match rows.iter().find(|row| row.reading.role == Role::Timer) {
            Some(timer) => Advice::new(
                "There is no bottleneck: the stages wait for input or for ",
                timer,
                "",
                "Speed those up",
            ),
            None if is_any_blocked => {
                return "There is no bottleneck: the stages wait for each other. \
                        Raise their capacities."
                    .into();
            }
            None => {
                return "There is no bottleneck: the stages wait for input. Send it faster.".into();
            }
        },
        Diagnosis::WaitsForCores(index) => Advice::new(
            "The cores are full of other work, so ",
            &rows[index],
            " waits",
            "Give it a scheduler of its own",
        ),
        Diagnosis::TooShort(index) => Advice::new(
            "Too short to show a bottleneck; ",
            &rows[index],
            " was busiest",
            "Run it on more input",
        ),
        Diagnosis::SlowReader(index) => Advice::new(
            "The bottleneck is what comes after ",
            &rows[index],
            "",
            "Take its results faster",
        ),
        Diagnosis::PartlyLoaded(index) => {
            let row = &rows[index];
            let action = if is_any_blocked { "Raise the capacities" } else { "Send input faster" };
            Advice {
                details: vec![format!(", but only {}% busy", percent(row.load, elapsed))],
                ..Advice::new("", row, " is nearest to a bottleneck", action)
            }
        }
        Diagnosis::SleepsOnWorkers(index) => {
            let row = &rows[index];
            let action = match row.reading.role {
                Role::Parallel => "Mark it as `blocking`",
                _ => "Put its waits in `Context::oversubscribe`",
            };
            Advice::for_bottleneck(row, vec![": it sleeps on the workers".into()], action)
        }
        Diagnosis::TooWide(index) => Advice::for_bottleneck(
            &rows[index],
            vec![": its lanes wait for threads".into()],
            "More will not help; try `map_async`",
        ),
        Diagnosis::CoresFull(index) => {
            let row = &rows[index];
            let share = 100.0 * row.cpu() / total_cpu(rows);
            let details = vec![
                format!(" with {share:.0}% of the CPU time"),
                format!(" ({share:.0}% of CPU)"),
            ];
            let action = if has_cheap_calls(row) { USE_LARGER_MESSAGES } else { "Make it cheaper" };
            Advice {
                before: "The cores are full, and ",
                ..Advice::for_bottleneck(row, details, action)
            }
        }
        Diagnosis::Loaded(index) => advice_for_loaded(&rows[index], elapsed),
    };
    advice.to_line()
}

/// Advice about one stage. It prints as `{before}"{name}"{after}{detail}. {action}.`
struct Advice<'a> {
    before: &'a str,
    name: &'a str,
    after: &'a str,
    /// Alternative wordings of the detail, from the longest to the shortest.
    details: Vec<String>,
    action: &'a str,
}

impl<'a> Advice<'a> {
    fn new(before: &'a str, row: &'a Row, after: &'a str, action: &'a str) -> Self {
        Self { before, name: &row.reading.name, after, details: Vec::new(), action }
    }

    fn for_bottleneck(row: &'a Row, details: Vec<String>, action: &'a str) -> Self {
        Self { details, ..Self::new("", row, " is the bottleneck", action) }
    }

    /// Formats the advice with the longest detail that fits. If no detail fits, the line has none,
    /// and the name is shortened as far as needed.
    fn to_line(&self) -> String {
        let Self { before, name, after, details, action } = self;
        let line =
            |name: &str, detail: &str| format!("{before}\"{name}\"{after}{detail}. {action}.");
        let whole_name = fit(name, usize::MAX);
        details
            .iter()
            .map(|detail| line(&whole_name, detail))
            .find(|line| width(line) <= COLUMNS)
            .unwrap_or_else(|| line(&fit(name, COLUMNS - line("", "").len()), ""))
    }
}

/// Returns the advice for a stage that is the bottleneck by its load. What helps depends on the
/// kind of stage, and for a parallel stage on what limits its lanes.
fn advice_for_loaded(row: &Row, elapsed: f64) -> Advice<'_> {
    let lanes = row.reading.lanes();
    let load = percent(row.load, elapsed);
    let asleep = if row.is_mostly_asleep() { ", mostly asleep" } else { "" };

    // The three kinds of detail: how busy the stage is, a given reason, and the lanes in use.
    let busy_details = |subject: &str| {
        vec![
            format!(": {subject} busy {load}% of the time{asleep}"),
            format!(": {load}% busy{asleep}"),
            format!(": {load}% busy"),
        ]
    };
    let busy = || busy_details("it is");
    let reason = |reason: &str| vec![format!(": {reason}")];
    let in_use = || {
        let busy_lanes = row.times().busy / elapsed;
        reason(&format!("{busy_lanes:.1} of {lanes} lanes are in use"))
    };

    let adaptive = row.reading.adaptive;
    let (details, action) = match (row.reading.role, row.limit) {
        (Role::Throttle, _) => (reason("messages wait for its tokens"), "Raise its rate"),
        (Role::Source, _) if row.is_mostly_asleep() => (busy(), "Read from more sources at once"),
        _ if has_cheap_calls(row) => (busy(), USE_LARGER_MESSAGES),
        (Role::Consumer, _) if adaptive.runs > adaptive.moves => {
            (busy(), "Leave out `adaptive` to see each stage")
        }
        (Role::Source | Role::Consumer | Role::Agent, _) => {
            (busy(), "Move its work to a parallel stage")
        }
        (Role::Reader, _) if row.is_mostly_asleep() => (busy(), "Use `pipe` for what it waits for"),
        (Role::Reader, _) => (busy(), "Spread its work over more actors"),
        (Role::Holding | Role::Timer, _) => (busy(), "Make its filters and clones cheaper"),
        (Role::Serial | Role::Relay, _) => (busy(), "Make it parallel, or do less in it"),
        (_, Limit::KeyFunction) => {
            (reason("keys are made one at a time"), "Make its key function cheaper")
        }
        (_, Limit::Keys) => (in_use(), "Spread its hot keys over more keys"),
        (_, Limit::Capacity) => (in_use(), "Raise its capacity"),
        (_, Limit::Order) => (in_use(), "Make it unordered, or raise its capacity"),
        (_, Limit::OneWorker) => (busy(), USE_LARGER_MESSAGES),
        (_, Limit::Width) if lanes < row.reading.width => {
            (reason("more lanes did not help"), "Speed up what it waits for")
        }
        (_, Limit::Width) if lanes == 1 => (busy(), "Raise its width"),
        (_, Limit::Width) => (busy_details(&format!("its {lanes} lanes are")), "Raise its width"),
    };
    Advice::for_bottleneck(row, details, action)
}

/// Whether the pipeline would be faster if its stages took less CPU time.
fn is_limited_by_cpu(profile: &Profile) -> bool {
    match profile.diagnosis {
        Diagnosis::CoresFull(_) => true,
        Diagnosis::Loaded(index) => {
            let row = &profile.rows[index];
            row.reading.role != Role::Throttle && !row.is_mostly_asleep()
        }
        _ => false,
    }
}

fn has_cheap_calls(row: &Row) -> bool {
    row.times().busy < CHEAP_CALL * row.reading.messages() as f64
}
