//! A job is crashed at each of its changes to the disk, and again while it recovers.

mod disk;

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use concrt_blocks::scheduler::{BoxError, Error, sim};

use self::disk::{Fault, Loss, SimulatedDisk};
use super::{Job, Save};
use crate::ops::Window;
use crate::timed::EventTime;
use crate::timestamp::Timestamp;

const OUTPUTS: [&str; 3] = ["/out/sessions", "/out/late", "/out/rejects"];

/// Every path that the job syncs.
const SYNCED: [&str; 7] =
    ["/", "/job", "/job/checkpoint.next", "/out", OUTPUTS[0], OUTPUTS[1], OUTPUTS[2]];

fn new_disk() -> SimulatedDisk {
    SimulatedDisk::with_files(&[
        ("/in/left", "1\n2\nx\n9\n3\n10\n20\ny\n21\n5\n30\n31\nz\n40"),
        ("/in/right", "4\n11\n12\n22\n7\n33\n41\n50\n"),
        (
            "/out/late",
            "This is left over from another job, and is long enough to show at the end.\n",
        ),
    ])
}

/// Runs the job, and returns whether it had finished before.
fn run(disk: &SimulatedDisk, seed: u64) -> Result<bool, BoxError> {
    sim::run(seed, || {
        let _setup = concrt_testing::setup(2);
        let job = Job::on_disk(Arc::new(disk.clone()), "/job".as_ref())?.every(Duration::ZERO);
        let was_finished = job.is_finished();
        let mut sessions = job.file_with_header(OUTPUTS[0], "start sum\n")?;
        let (mut late, mut rejects) = (job.file(OUTPUTS[1])?, job.file(OUTPUTS[2])?);
        let parse = |line: &str| line.parse::<i64>().map_err(|_| line.to_owned());
        let time = |&seconds: &i64| Timestamp::from_secs(seconds);
        let left = job.lines("/in/left")?.par_map(1, parse).saved("numbers").enumerate();
        let left = left
            .map(|(index, parsed)| parsed.map_err(|text| (index, text)))
            .on_error(|(index, text)| Ok(writeln!(rejects, "{index} {text}")?));
        let right = job.lines("/in/right")?.try_par_map(1, |line| Ok(line.parse()?));
        let [left, right] = [left, right].map(|side| side.event_time(time, Duration::from_secs(1)));
        let (gap, add) = (Window::sessions(Duration::from_secs(4)), |sum: &mut i64, n| *sum += n);
        left.merge(right)
            .on_late(|event| Ok(writeln!(late, "{}", event.event)?))
            .saved("sessions")
            .window(1 + seed as usize % 2, gap, |seconds| seconds % 2, || 0, add, add)
            .try_for_each(|sum| Ok(writeln!(sessions, "{} {}", sum.start.as_secs(), sum.value)?))?;
        Ok(was_finished)
    })
}

fn outputs(disk: &SimulatedDisk) -> [Option<String>; 3] {
    OUTPUTS.map(|path| disk.text(path))
}

/// A run that has no fault.
struct Whole {
    outputs: [Option<String>; 3],
    changes: Vec<String>,
}

/// The seed of each first run, whose changes are so the same up to its fault.
const SEED: u64 = 1;

impl Whole {
    fn new() -> Self {
        let disk = new_disk().restarted(Loss::None, None);
        assert!(!run(&disk, SEED).unwrap());
        Self { outputs: outputs(&disk), changes: std::mem::take(&mut disk.state().changes) }
    }

    /// Runs the job to its end, and checks that no crash can undo that any more.
    fn check_recovery(&self, disk: &SimulatedDisk, loss: Loss, seed: u64) -> Result<(), BoxError> {
        let disk = disk.restarted(loss, None);
        run(&disk, seed)?;
        for disk in [disk.restarted(Loss::None, None), disk.restarted(Loss::All, None)] {
            if outputs(&disk) != self.outputs {
                return Err(format!("the outputs are {:?}", outputs(&disk)).into());
            }
        }
        let job = Job::on_disk(Arc::new(disk.restarted(Loss::All, None)), "/job".as_ref())?;
        if job.is_finished() { Ok(()) } else { Err("the last checkpoint is lost".into()) }
    }

    /// Returns the disk of a first run that has failed with `fault`, and its error.
    fn fail(&self, fault: Fault, unsynced: Option<&'static str>) -> (SimulatedDisk, BoxError) {
        let disk = new_disk().restarted(Loss::None, Some(fault));
        disk.state().unsynced = unsynced;
        let error = run(&disk, SEED).expect_err("the run reaches the fault");
        (disk, error)
    }

    /// Crashes the job at each change, with each kind of loss. Returns the first wrong recovery.
    fn crash_once(&self, unsynced: Option<&'static str>) -> Result<(), String> {
        for (number, change) in self.changes.iter().enumerate() {
            let (disk, _) = self.fail(Fault::Crash(number), unsynced);
            for loss in
                [Loss::None, Loss::All, Loss::Some(number as u8), Loss::Some(!(number as u8))]
            {
                let recovery = self.check_recovery(&disk, loss, number as u64);
                recovery.map_err(|error| format!("{loss:?} at {number}, {change}: {error}"))?;
            }
        }
        Ok(())
    }
}

#[test]
fn a_run_with_no_crash_gives_the_right_outputs_in_several_checkpoints() {
    let Whole { outputs, changes } = Whole::new();
    let sessions =
        "start sum\n1 1\n2 6\n9 20\n10 22\n21 21\n20 42\n30 30\n31 64\n40 40\n41 41\n50 50\n";
    assert_eq!(outputs.map(Option::unwrap), [sessions, "3\n5\n7\n", "2 x\n7 y\n12 z\n"]);
    assert!(
        changes.iter().filter(|change| change.starts_with("rename")).count() >= 3,
        "{changes:#?}"
    );
    let synced = changes.iter().filter_map(|change| change.strip_prefix("sync "));
    assert_eq!(BTreeSet::from_iter(synced), SYNCED.into());
}

#[test]
fn a_crash_at_any_change_leaves_the_outputs_of_a_run_with_none() {
    Whole::new().crash_once(None).unwrap();
}

/// The second crash comes at each change up to the end of the recovery's first checkpoint.
#[test]
fn so_does_a_second_crash_during_the_recovery() {
    let whole = Whole::new();
    for first in 0..whole.changes.len() {
        let (disk, _) = whole.fail(Fault::Crash(first), None);
        for second in 0.. {
            let seed = first * 31 + second;
            let losses = [Loss::None, Loss::All, Loss::Some(seed as u8)];
            let disk = disk.restarted(losses[seed % 3], Some(Fault::Crash(second)));
            let has_survived = run(&disk, first as u64).is_ok();
            let recovery = whole.check_recovery(&disk, losses[seed / 3 % 3], seed as u64);
            recovery.unwrap_or_else(|error| panic!("at {first} and {second}: {error}"));
            let changes = &disk.state().changes;
            if has_survived || changes[..second].iter().any(|change| change.starts_with("rename")) {
                break;
            }
        }
    }
}

#[test]
fn a_crash_does_harm_if_any_sync_is_left_out() {
    let whole = Whole::new();
    for path in SYNCED {
        assert!(whole.crash_once(Some(path)).is_err(), "{path} need not be synced");
    }
}

#[test]
fn a_full_disk_or_a_failed_sync_fails_the_job_and_leaves_the_last_checkpoint_good() {
    let whole = Whole::new();
    for (number, change) in whole.changes.iter().enumerate() {
        let (disk, error) = whole.fail(Fault::Error(number), None);
        let error = Error::new(concrt_blocks::scheduler::ErrorKind::Failed, error);
        let kind = error.downcast_ref().map(std::io::Error::kind);
        assert_eq!(kind, Some(ErrorKind::StorageFull), "{change}: {error}");
        let later = disk.state().changes.split_off(number + 1);
        assert!(!later.iter().any(|change| change.starts_with("rename")), "{change}: {later:?}");
        for loss in [Loss::None, Loss::All] {
            whole
                .check_recovery(&disk, loss, 2)
                .unwrap_or_else(|error| panic!("{change}: {error}"));
        }
    }
}
