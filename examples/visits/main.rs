//! Finds each user's visits in a log whose events are out of order. `parse` and `find_visits` have
//! the stages, which are the same with and without checkpoints.

mod event;
mod output;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use concrt::BoxError;
use concrt::blocks::{Batching, Lines};
use concrt::prelude::*;
use concrt::resource::budget;
use concrt::streams::checkpoint::{Job, JobError, Save};
use concrt::streams::{EventTime, Timestamp, Window};
use concrt_example_support::{exit_code, io_cause, open_input};
use event::{Event, LONGEST_LINE, Parsed};
use output::Outputs;
use serde::{Deserialize, Serialize};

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
    /// Where to save the job's progress each second, so that the same command goes on after a kill
    #[arg(long, value_name = "DIRECTORY")]
    checkpoint: Option<PathBuf>,
}

impl Arguments {
    fn outputs(&self) -> impl Iterator<Item = &Path> {
        [Some(&*self.output), self.late.as_deref(), self.rejects.as_deref()].into_iter().flatten()
    }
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
    let outcome = match &arguments.checkpoint {
        Some(directory) => run_as_job(directory, arguments),
        None => run_once(arguments),
    };
    // The errors of jobs, files and lines say all that matters, without the name of their stage.
    outcome.map_err(|error| {
        let of_job = error.downcast_ref().and_then(concrt::Error::downcast_ref::<JobError>);
        match (of_job.or(error.downcast_ref()), io_cause(&error)) {
            (Some(cause), _) => cause.to_string().into(),
            (None, Some(cause)) => std::io::Error::new(cause.kind(), cause.to_string()).into(),
            (None, None) => error,
        }
    })
}

fn run_once(arguments: &Arguments) -> Result<(), BoxError> {
    let input = open_input(&arguments.file)?;
    let mut outputs = Outputs::create(arguments)?;
    // These stages borrow nothing, so a failure need not wait for a read from a quiet pipe.
    let parsed = parse(Pipeline::byte_lines(input), arguments).start();
    find_visits(Pipeline::from_source(&parsed), &mut outputs, arguments)?;
    Ok(outputs.flush()?)
}

fn run_as_job(directory: &Path, arguments: &Arguments) -> Result<(), BoxError> {
    if arguments.outputs().chain([&*arguments.file]).any(|path| path == Path::new("-")) {
        return Err(
            "--checkpoint needs files, since standard input and output cannot go back".into()
        );
    }
    let job = Job::open(directory)?;
    let lines = job.byte_lines(&arguments.file)?;
    let mut outputs = Outputs::of_job(&job, arguments)?;
    // The network is there only if nothing has refused the job.
    let parsed = parse(lines, arguments).with_network(|_| {
        if job.is_finished() {
            eprintln!("visits: the job has finished already");
        } else if job.is_resumed() {
            eprintln!("visits: resuming at line {}", job.resumed_at()[0].lines + 1);
        }
    });
    Ok(find_visits(parsed, &mut outputs, arguments)?)
}

/// What is known of a visit, apart from its user and its start.
#[derive(Clone, Serialize, Deserialize)]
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

fn parse<'a>(lines: Lines<'a, [u8]>, arguments: &Arguments) -> Pipeline<'a, Parsed> {
    let keeps_text = arguments.late.is_some();
    let parse = move |line: &[u8]| Event::parse(line, keeps_text);
    lines.truncate(LONGEST_LINE + 1).par_map(budget(), parse).name("parse")
}

/// `saved` does nothing unless the lines are those of a job.
fn find_visits<'a>(
    lines: Pipeline<'a, Parsed>,
    Outputs { visits, late, rejects }: &'a mut Outputs,
    arguments: &Arguments,
) -> concrt::Result<()> {
    lines
        .saved("line numbers")
        .enumerate()
        .filter_map(|(index, parsed)| event::on_line(index + 1, parsed))
        .on_error(|(line, bad)| Ok(rejects.write(line, &bad.cause, &bad.text)?))
        .event_time(|event| event.time, arguments.lateness)
        .max_leap(arguments.max_leap.unwrap_or(Duration::MAX))
        .on_late(|why| Ok(late.write(why.event.line, &why, &why.event.text)?))
        .saved("visits")
        .window(
            budget(),
            Window::sessions(arguments.gap),
            |event| event.user.clone(),
            || Visit::EMPTY,
            |visit, event| visit.merge(Visit { last: event.time, events: 1 }),
            Visit::merge,
        )
        // A batch is what is ready, so a visit from a live pipe is written as soon as it has ended.
        .batch(Batching::new(4096).max_age(Duration::ZERO))
        .try_for_each(|batch| Ok(visits.write(batch)?))
}
