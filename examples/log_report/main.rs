//! Loads web server logs into SQLite, all or nothing. This file handles the command line and the
//! signals. Read `job/pipeline.rs` first: it has all the code that connects the stages.

mod job;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use clap::Parser;
use concrt::BoxError;
use concrt_example_support::{exit_code, io_cause, termination_signals};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use job::{Database, Job, Log, Rejects};

const SAMPLE: &str = include_str!("sample.log");

/// Loads access logs in the combined format of Apache and nginx into SQLite, and prints a summary.
///
/// Apache's vhost_combined and combinedio are read too. A client's visit ends after 30 quiet
/// minutes. The database changes only if the whole job succeeds, and some line is good.
#[derive(Parser)]
struct Arguments {
    /// The logs from the oldest on, plain or gzipped, or - for standard input [default: a small
    /// sample; or with an option, what is piped in]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The database, whose table `requests` is replaced [default: a temporary one]
    #[arg(long, value_name = "FILE")]
    database: Option<PathBuf>,
    /// Where the lines go that are malformed or longer than 65536 bytes, each with its file, number
    /// and cause [default: they are only counted]
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
}

fn main() -> ExitCode {
    exit_code("log_report", run(Arguments::parse()))
}

fn run(Arguments { mut files, database, rejects }: Arguments) -> Result<(), BoxError> {
    if files.is_empty() && (database.is_some() || rejects.is_some()) && system::is_input_piped() {
        files.push("-".into());
    }
    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in termination_signals() {
        signal_hook::flag::register(signal, is_interrupted.clone())?;
    }
    let on_signal = system::watch_signals()?;

    let bar = if files.iter().all(|file| file.is_file()) { "{wide_bar}" } else { "{spinner}" };
    let style = ProgressStyle::with_template(&format!("{bar} {{bytes}} at {{bytes_per_sec}}"))?;
    let progress = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
    let logs = if files.is_empty() {
        vec![Log::of_text("sample.log", SAMPLE)]
    } else {
        files.iter().map(|file| Log::of_file(file, &progress)).collect::<Result<_, _>>()?
    };
    let table = Database::begin(database.as_deref(), is_interrupted.clone())?;
    let protected = files.iter().chain(&database).map(PathBuf::as_path);
    let rejects = Rejects::create(rejects.as_deref(), protected)?;

    let outcome = job::pipeline::load(Job { logs, rejects, database: table }, |network| {
        std::thread::spawn(|| on_signal(Box::new(move || network.cancel())));
    });
    progress.finish_and_clear();
    if outcome.is_err() && is_interrupted.load(Relaxed) {
        return Err("interrupted; the database is as it was".into());
    }
    // An error in reading names its file, and needs none of the stages that it has passed.
    let summary = outcome.map_err(|error| match io_cause(&error) {
        Some(cause) => cause.to_string().into(),
        None => error,
    })?;
    let heading =
        if files.is_empty() { "A sample log; `--help` tells how to load yours.\n" } else { "" };
    match writeln!(io::stdout(), "{heading}{summary}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("the log is loaded, but the summary cannot be printed: {error}").into())
        }
        _ => Ok(()),
    }
}

#[cfg(unix)]
mod system {
    use std::io;
    use std::os::unix::fs::FileTypeExt;
    use std::sync::Arc;
    use std::sync::atomic::AtomicBool;

    use signal_hook::consts::SIGXFSZ;
    use signal_hook::iterator::Signals;

    /// Whether standard input is neither a terminal nor `/dev/null`.
    pub fn is_input_piped() -> bool {
        std::fs::metadata("/dev/stdin").is_ok_and(|input| !input.file_type().is_char_device())
    }

    /// Returns a function that waits for a signal such as Ctrl-C, and then calls its argument.
    pub fn watch_signals() -> io::Result<impl FnOnce(Box<dyn FnOnce()>)> {
        // With a handler for SIGXFSZ, a write past the limit on a file's size fails instead of
        // killing the program.
        signal_hook::flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false)))?;
        let mut signals = Signals::new(concrt_example_support::termination_signals())?;
        Ok(move |stop: Box<dyn FnOnce()>| {
            if signals.forever().next().is_some() {
                stop();
            }
        })
    }
}

/// Outside Unix, Ctrl-C is noticed only at the next write to the database.
#[cfg(not(unix))]
mod system {
    use std::io::{self, IsTerminal};

    pub fn is_input_piped() -> bool {
        !io::stdin().is_terminal()
    }

    pub fn watch_signals() -> io::Result<impl FnOnce(Box<dyn FnOnce()>)> {
        Ok(drop)
    }
}
