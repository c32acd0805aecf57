//! A real process is killed at random moments, and started again.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;

use concrt_streams::blocks::scheduler::BoxError;
use concrt_streams::checkpoint::{Job, JobErrorKind};
use concrt_streams::{EventTime, Timestamp, Window};
use concrt_testing::{command, test_name};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::{Folder, assert_fails};

/// In a child, this variable has the directory of its job.
const FOLDER: &str = "CONCRT_TEST_JOB";
const KILLS: usize = 100;

/// Sums the events of `folder` in sessions, and gives each result and each bad line to `write`.
pub fn sum_sessions(
    job: Job,
    folder: &Path,
    mut write: impl FnMut(&str, String) -> Result<(), BoxError> + Clone + Send,
) -> Result<(), BoxError> {
    let (mut reject, add) = (write.clone(), |sum: &mut i64, time| *sum += time);
    Ok(job
        .every(Duration::from_millis(1))
        .lines(folder.join("in"))?
        .par_map(2, |line| line.parse::<i64>().map_err(|_| line.to_owned()))
        .on_error(|line| reject("rejects", line))
        .event_time(|&time| Timestamp::from_secs(time), Duration::from_secs(9))
        .saved("sessions")
        .window(
            2,
            Window::sessions(Duration::from_secs(99)),
            |time| time * time % 71,
            || 0,
            add,
            add,
        )
        .try_for_each(|sum| write("sums", format!("{} {} {}", sum.key, sum.start, sum.value)))?)
}

fn with_input() -> Folder {
    let line =
        |n: i64| if n % 50 == 0 { format!("bad {n}\n") } else { format!("{}\n", n * 7 + n % 3) };
    let folder = Folder::new();
    folder.write("in", (0..20_000).map(line).collect::<String>());
    folder
}

/// Runs the calling test in a child, until that says that it has started. Also returns the rest of
/// its standard error.
fn start_child(folder: &Path) -> (Child, impl Iterator<Item = String> + use<>) {
    let mut child = command(&[], &std::env::current_exe().unwrap());
    child.args(["--exact", &test_name(), "--nocapture"]).env(FOLDER, folder);
    child.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = child.spawn().unwrap();
    let mut errors = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(errors.any(|line| line == "started"));
    (child, errors)
}

/// Has child processes `run` a job until they have been killed often enough. Whenever the job ends,
/// its `results` must be those of a run that was never killed.
pub fn check_kills(
    run: fn(&Path) -> Result<(), BoxError>,
    results: impl Fn(&Folder) -> [String; 2],
) {
    if let Some(folder) = std::env::var_os(FOLDER) {
        eprintln!("started");
        return run(folder.as_ref()).unwrap();
    }
    let whole = with_input();
    let began = std::time::Instant::now();
    run(&whole.path("")).unwrap();
    let (expected, length) = (results(&whole), began.elapsed());
    assert!(expected.iter().all(|text| text.lines().count() >= 400));

    let mut chance = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut kills = 0;
    while kills < KILLS {
        let folder = with_input();
        for attempt in 1.. {
            let (mut child, errors) = start_child(&folder.path(""));
            // The lives grow longer, so that the job ends however slow the machine is.
            let life = length.mul_f64(f64::from(chance.next_u32()) / f64::from(u32::MAX));
            std::thread::sleep(life * attempt / 16);
            child.kill().unwrap();
            assert_eq!(errors.collect::<Vec<_>>(), [""; 0]);
            if child.wait().unwrap().success() {
                break;
            }
            kills += 1;
        }
        assert!(results(&folder) == expected, "after {kills} kills");
    }
}

#[test]
fn a_job_with_files_is_killed_a_hundred_times() {
    let run = |folder: &Path| {
        let job = Job::open(folder.join("job"))?;
        let (mut sums, mut rejects) =
            (job.file(folder.join("sums"))?, job.file(folder.join("rejects"))?);
        sum_sessions(job, folder, move |name, text| {
            Ok(writeln!(if name == "sums" { &mut sums } else { &mut rejects }, "{text}")?)
        })
    };
    check_kills(run, |folder| ["sums", "rejects"].map(|name| folder.read(name)));
}

#[test]
fn another_process_cannot_have_the_job_until_the_first_is_killed() {
    if let Some(folder) = std::env::var_os(FOLDER) {
        let _job = Job::open(folder).unwrap();
        eprintln!("started");
        return drop(std::io::stdin().read_line(&mut String::new()));
    }
    let folder = Folder::new();
    let (mut child, _) = start_child(&folder.path("job"));
    assert_fails(Job::open(folder.path("job")), JobErrorKind::InUse, &["another process"]);
    child.kill().unwrap();
    child.wait().unwrap();
    Job::open(folder.path("job")).unwrap();
}
