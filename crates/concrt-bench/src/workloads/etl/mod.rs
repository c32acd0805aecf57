//! The job of the example `log_report`: with its own pipeline, wired by hand, and as a plain loop.
//!
//! All three share the code that parses and writes. Each round is a process of its own, so
//! that its peak of memory can be read.

mod by_hand;
mod log;
#[path = "../../../../../examples/log_report/job/mod.rs"]
#[expect(dead_code, reason = "only the example has a sample log")]
mod logs;
mod plain;

use std::cell::{LazyCell, OnceCell};
use std::error::Error;
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::Path;
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use concrt::BoxError;
use indicatif::ProgressBar;
use tempfile::TempDir;

use self::logs::{Database, Job, Log, Reject, Rejects, Request, parse_line};
use super::text::by_hand::{Piece, pieces};
use crate::harness::{Contender, Figure, Role, Workload, cpu_time, peak_bytes};

/// The option with which a round's process is started. A contender and a folder follow.
pub const JOB: &str = "--etl-job";

/// A checksum of the table. Through the visit numbers, it depends on the order of each client's
/// requests.
const CHECKSUM: &str = "SELECT sum((visit * time + status * bytes \
    + length(client || request || referrer || agent)) % 1000003) FROM requests";

const CONTENDERS: [(&str, Role, &str); 3] = [
    ("concrt", Role::Ours, include_str!("../../../../../examples/log_report/job/pipeline.rs")),
    ("by hand", Role::Peer, include_str!("by_hand.rs")),
    ("plain loop", Role::Shown, include_str!("plain.rs")),
];

/// The workload on a log of `size` bytes.
pub fn etl(name: &'static str, size: usize) -> Workload {
    let prepared = Rc::new(LazyCell::new(move || prepare(size).expect("the log can be written")));
    let expected = Rc::new(OnceCell::new());
    let contender = |(name, role, source)| {
        let prepared = prepared.clone();
        let expected = expected.clone();
        let round = move || {
            let (folder, lines) = &**prepared;
            let ([nanos, cpu, megabytes], result) =
                round(name, folder.path()).expect("the job succeeds");
            assert!(*expected.get_or_init(|| result.clone()) == result, "the results differ");
            let time = Figure { value: nanos, cpu: Some(cpu) } / *lines as f64;
            vec![time, megabytes.into(), (wiring_lines(source) as f64).into()]
        };
        Contender { name, role, round: Box::new(round) }
    };
    let units = &["ns", "MB resident", "lines of wiring"];
    Workload { name, units, contenders: CONTENDERS.map(contender).into() }
}

fn prepare(size: usize) -> Result<(TempDir, u64), BoxError> {
    let folder = TempDir::new()?;
    let file = File::create(folder.path().join("log"))?;
    let lines = log::write(BufWriter::new(&file), size)?;
    // Without this, the system would write the file to disk during some round.
    file.sync_all()?;
    Ok((folder, lines))
}

/// The checksum of the table, and the rejects.
type Loaded = (i64, Vec<u8>);

fn round(contender: &str, folder: &Path) -> Result<([f64; 3], Loaded), BoxError> {
    let job = Command::new(std::env::current_exe()?).args([JOB, contender]).arg(folder).output()?;
    let figures: Vec<f64> = str::from_utf8(&job.stdout)?
        .split_whitespace()
        .map(str::parse)
        .collect::<Result<_, _>>()?;
    let figures = figures.try_into().map_err(|_| String::from_utf8_lossy(&job.stderr))?;
    let database = folder.join("database");
    let checksum =
        rusqlite::Connection::open(&database)?.query_one(CHECKSUM, [], |row| row.get(0))?;
    fs::remove_file(database)?;
    Ok((figures, (checksum, fs::read(folder.join("rejects"))?)))
}

/// Counts the lines of the function `load` in `source` that are neither blank nor comments.
fn wiring_lines(source: &str) -> usize {
    let function = source.lines().skip_while(|line| !line.starts_with("pub fn load"));
    function.map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//")).count()
}

/// Runs one round, and prints its wall-clock nanoseconds, its CPU nanoseconds and its peak of
/// memory in megabytes.
pub fn run_job(contender: &str, folder: &Path) -> Result<(), Box<dyn Error>> {
    let began = Instant::now();
    load(contender, folder).map_err(|error| error as Box<dyn Error>)?;
    let nanos = began.elapsed().as_nanos();
    let cpu = cpu_time().as_nanos();
    println!("{nanos} {cpu} {}", peak_bytes()? / 1e6);
    Ok(())
}

fn load(contender: &str, folder: &Path) -> Result<(), BoxError> {
    let logs = vec![Log::of_file(&folder.join("log"), &ProgressBar::hidden())?];
    let rejects = Rejects::create(Some(&folder.join("rejects")), [])?;
    let database = Database::begin(Some(&folder.join("database")), Arc::default())?;
    let job = Job { logs, rejects, database };
    match contender {
        "concrt" => logs::pipeline::load(job, drop).map(drop),
        "by hand" => by_hand::load(job),
        _ => plain::load(job),
    }
}

/// Reads `logs` in pieces, and returns a function for each that parses its lines.
fn parsers(
    logs: Vec<Log>,
) -> impl Iterator<Item = io::Result<impl FnOnce() -> Vec<Result<Request, Reject>>>> {
    logs.into_iter().flat_map(|log| {
        let file = log.name.clone();
        let mut next_number = 1;
        pieces(log).map(move |piece| {
            let (file, piece, first): (_, Piece, _) = (file.clone(), piece?, next_number);
            next_number += piece.count_lines();
            Ok(move || {
                let lines = (first..).zip(piece.byte_lines().map(parse_line));
                lines
                    .filter_map(|(number, line)| Some(line?.map_err(|bad| bad.at(&file, number))))
                    .collect()
            })
        })
    })
}
