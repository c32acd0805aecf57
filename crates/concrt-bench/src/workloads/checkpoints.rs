//! Jobs that take a checkpoint each second, beside the same pipelines without checkpoints.

use std::cell::{LazyCell, OnceCell};
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use concrt::BoxError;
use concrt::prelude::*;
use concrt::streams::checkpoint::{Job, Resume, Save};
use concrt::streams::{EventTime, Timestamp, Window};
use tempfile::TempDir;

use super::folds::scramble;
use crate::harness::{Checksum, Contender, Role, Workload};

const OPEN: u64 = 100_000;

/// Returns a folder whose file `log` has `count` lines from `line`, and is on the disk already.
fn with_log(count: u64, line: impl Fn(u64) -> String) -> TempDir {
    let folder = TempDir::new().unwrap();
    let mut log = BufWriter::new(File::create(folder.path().join("log")).unwrap());
    (0..count).try_for_each(|number| writeln!(log, "{}", line(number))).unwrap();
    log.into_inner().unwrap().sync_all().unwrap();
    folder
}

/// The example `visits`, whose program must have been built.
pub fn visits() -> Workload {
    const EVENTS: u64 = 15_000_000;
    // An event comes each millisecond, from one of 100,000 users who are slowly replaced.
    let event = |number: u64| {
        let (user, delay) = (number / 20 + scramble(number) % OPEN, scramble(!number) % 5000);
        format!(r#"{{"user": "user {user}", "time": {}}}"#, 1_772_442_000_000 + number - delay)
    };
    let folder = Rc::new(LazyCell::new(move || with_log(EVENTS, event)));
    let expected = Rc::new(OnceCell::new());
    let contender = |name, role, options: &'static [&str]| {
        let (folder, expected) = (folder.clone(), expected.clone());
        let round = move || {
            let program = std::env::current_exe().unwrap().with_file_name("examples/visits");
            let mut visits = Command::new(program);
            visits.current_dir(folder.path()).args(["log", "--output", "csv", "--gap", "300"]);
            let began = Instant::now();
            assert!(visits.args(options).status().unwrap().success());
            let nanos = began.elapsed().as_nanos() as f64 / EVENTS as f64;
            let output = fs::read(folder.path().join("csv")).unwrap();
            assert!(*expected.get_or_init(|| output.clone()) == output, "the results differ");
            fs::remove_file(folder.path().join("csv")).unwrap();
            _ = fs::remove_dir_all(folder.path().join("job"));
            vec![nanos.into()]
        };
        Contender { name, role, round: Box::new(round) }
    };
    let contenders = vec![
        contender("concrt", Role::Ours, &["--checkpoint", "job"]),
        contender("no checkpoints", Role::Peer, &[]),
    ];
    Workload { name: "checkpoint", units: &["ns"], contenders }
}

struct Numbers(Range<u64>);

impl Resume for Numbers {
    type Item = u64;
    type Position = u64;

    #[inline]
    fn poll_next(&mut self, _: &mut Context<'_>) -> Poll<Option<Result<u64, BoxError>>> {
        Poll::Ready(self.0.next().map(Ok))
    }

    fn position(&self) -> u64 {
        self.0.start
    }

    fn resume(&mut self, position: u64) -> Result<(), BoxError> {
        self.0.start = position;
        Ok(())
    }
}

const NUMBERS: u64 = 60_000_000;

/// Calls `run` with a new job.
fn as_job(run: impl FnOnce(&Job) -> Checksum) -> Checksum {
    let folder = TempDir::new().unwrap();
    run(&Job::open(folder.path()).unwrap())
}

/// A keyed fold of cheap items, which shows what a job adds to each item.
pub fn keys() -> Workload {
    let saved = || {
        as_job(|job| {
            let numbers = job.source("numbers", Numbers(0..NUMBERS)).unwrap().saved("sums");
            add_up(numbers.fold_by_key(2, key, || 0, |sum, number| *sum += number))
        })
    };
    let plain =
        || add_up(Pipeline::new(0..NUMBERS).fold_by_key(2, None, key, || 0, |sum, n| *sum += n));
    let entries = [("concrt", Role::Ours, saved as _), ("no checkpoints", Role::Peer, plain as _)];
    Workload::timed("checkpoint-keys", NUMBERS, plain, &entries)
}

fn key(&number: &u64) -> u64 {
    scramble(number) % OPEN
}

fn add_up(sums: Pipeline<'_, (u64, u64)>) -> Checksum {
    let mut total = 0u64;
    sums.for_each(|(key, sum)| total = total.wrapping_add(scramble(key) ^ sum)).unwrap();
    Checksum(total)
}

/// Windows over two sources, which a job's merge holds up in turn.
pub fn merge() -> Workload {
    const EACH: Range<u64> = 0..NUMBERS / 4;
    fn sums(sides: [Pipeline<'_, u64>; 2]) -> Checksum {
        let time = |&number: &u64| Timestamp::from_micros(number as i64);
        let [left, right] = sides.map(|side| side.event_time(time, Duration::ZERO));
        let (second, add) =
            (Window::tumbling(Duration::from_secs(1)), |sum: &mut u64, n| *sum += n);
        let sums = left.merge(right).saved("sums").window(2, second, key, || 0, add, add);
        add_up(sums.map(|window| (window.key, window.value)))
    }
    let saved = || {
        as_job(|job| sums(["left", "right"].map(|name| job.source(name, Numbers(EACH)).unwrap())))
    };
    let plain = || sums([EACH, EACH].map(Pipeline::new));
    let entries = [("concrt", Role::Ours, saved as _), ("no checkpoints", Role::Peer, plain as _)];
    Workload::timed("checkpoint-merge", 2 * EACH.end, plain, &entries)
}

/// Counts the lines of `folder` by key, and stops at the line `stop_at` or after it. Returns the
/// time from opening the job to its first line.
fn count_lines(folder: &Path, keys: u64, stop_at: u64) -> Result<Duration, BoxError> {
    // glibc merges the small blocks that the previous job has freed when a large one is wanted.
    drop(std::hint::black_box(vec![0u8; 1 << 16]));
    let (began, stop, mut first) = (Instant::now(), Event::new(), None);
    Job::open(folder.join("job"))?
        .lines(folder.join("log"))?
        .try_par_map(2, |line| Ok(line.parse::<u64>()?))
        .until(&stop)
        .inspect(|&number| {
            first.get_or_insert_with(|| began.elapsed());
            if number >= stop_at {
                stop.set();
            }
        })
        .saved("counts")
        .fold_by_key(2, |number| format!("user {}", number % keys), || 0u64, |count, _| *count += 1)
        .for_each(drop)?;
    Ok(first.ok_or("the log is used up")?)
}

/// The time from opening a job to its first line, for several sizes of its state and of the input
/// that it has read.
pub fn resume() -> Workload {
    let contender = |(name, role, keys, read): (_, _, u64, u64)| {
        let folder = LazyCell::new(move || {
            let folder = with_log(read + 10_000_000, |number| number.to_string());
            count_lines(folder.path(), keys, read).unwrap();
            folder
        });
        let round =
            move || vec![(count_lines(folder.path(), keys, 0).unwrap().as_secs_f64() * 1e3).into()];
        Contender { name, role, round: Box::new(round) }
    };
    let contenders = [
        ("1M keys, 30M lines", Role::Ours, 1_000_000, 30_000_000),
        ("1M keys, 1M lines", Role::Peer, 1_000_000, 1_000_000),
        ("100K keys, 30M lines", Role::Shown, 100_000, 30_000_000),
    ];
    Workload {
        name: "checkpoint-resume",
        units: &["ms"],
        contenders: contenders.map(contender).into(),
    }
}
