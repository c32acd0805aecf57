//! Finds each user's visits in a log whose events are out of order. `find_visits` has all the code
//! that connects the stages.

mod event;
mod output;

use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use concrt::BoxError;
use concrt::blocks::Batching;
use concrt::prelude::*;
use concrt::streams::{EventTime, Timestamp, Window};
use concrt_example_support::{exit_code, io_cause, open_input};
use event::{Event, LONGEST_LINE};
use output::Outputs;

/// Reads JSON Lines with the fields `user` and `time`, and writes each user's visits as CSV.
///
/// A time is a number of milliseconds since 1970, or a text like 2026-03-02T09:00:00Z. The visits
/// are written in the order of their last events. If the job fails, the output has only the
/// visits that had ended by then.
#[derive(Parser)]
struct Arguments {
    /// The events, or - for standard input
    file: PathBuf,
    /// Where the visits go, or - for standard output
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    /// Where the late lines go, each after its number and the cause [default: one fails the job]
    #[arg(long, value_name = "FILE")]
    late: Option<PathBuf>,
    /// Where the bad lines go, each after its number and the cause [default: one fails the job]
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
    /// A visit ends when this long or more passes with no event
    #[arg(long, value_name = "SECONDS", default_value = "1800", value_parser = some_seconds)]
    gap: Duration,
    /// How much earlier than the latest event so far an event may be
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    lateness: Duration,
    /// An event that is more than this after all before it is late, as from a wrong clock
    #[arg(long, value_name = "SECONDS", value_parser = some_seconds)]
    max_leap: Option<Duration>,
}

fn seconds(text: &str) -> Result<Duration, BoxError> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

fn some_seconds(text: &str) -> Result<Duration, BoxError> {
    Some(seconds(text)?).filter(|time| !time.is_zero()).ok_or("it must be more than 0".into())
}

fn main() -> ExitCode {
    exit_code("visits", run(&Arguments::parse()))
}

fn run(arguments: &Arguments) -> Result<(), BoxError> {
    let input = open_input(&arguments.file)?;
    let mut outputs = Outputs::create(arguments)?;
    let outcome = find_visits(input, &mut outputs, arguments).map_err(BoxError::from);
    // The errors of files and lines say all that matters, without the name of their stage.
    outcome.map_err(|error| match io_cause(&error) {
        Some(cause) => std::io::Error::new(cause.kind(), cause.to_string()).into(),
        None => error,
    })?;
    Ok(outputs.flush()?)
}

/// What is known of a visit, apart from its user and its start.
#[derive(Clone)]
struct Visit {
    last: Timestamp,
    events: u64,
}

impl Visit {
    const EMPTY: Self = Self { last: Timestamp::MIN, events: 0 };

    fn merge(&mut self, other: Self) {
        self.last = self.last.max(other.last);
        self.events += other.events;
    }
}

fn find_visits(
    input: impl Read + Send + 'static,
    Outputs { visits, late, rejects }: &mut Outputs,
    arguments: &Arguments,
) -> concrt::Result<()> {
    let width = concrt::resource::budget();
    let keeps_text = arguments.late.is_some();
    // These stages borrow nothing, so a failure need not wait for a read from a quiet pipe.
    let lines = Pipeline::byte_lines(input)
        .truncate(LONGEST_LINE + 1)
        .par_map(width, move |line| Event::parse(line, keeps_text))
        .name("parse")
        .start();
    Pipeline::from_source(&lines)
        .enumerate()
        .filter_map(|(index, parsed)| event::on_line(index + 1, parsed))
        .on_error(|(line, bad)| Ok(rejects.write(line, &bad.cause, &bad.text)?))
        .event_time(|event| event.time, arguments.lateness)
        .max_leap(arguments.max_leap.unwrap_or(Duration::MAX))
        .on_late(|why| Ok(late.write(why.event.line, &why, &why.event.text)?))
        .window(
            width,
            Window::sessions(arguments.gap),
            |event| event.user.clone(),
            || Visit::EMPTY,
            |visit, event| visit.merge(Visit { last: event.time, events: 1 }),
            Visit::merge,
        )
        .name("visits")
        // A batch is what is ready, so a visit from a live pipe is written as soon as it has ended.
        .batch(Batching::new(4096).max_age(Duration::ZERO))
        .try_for_each(|batch| Ok(visits.write(batch)?))
}
