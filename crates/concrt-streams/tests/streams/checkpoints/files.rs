//! Files of lines, and appended files.

use std::io;
use std::time::Duration;

use concrt_streams::blocks::Pipeline;
use concrt_streams::blocks::scheduler::{BoxError, Event, sim};
use concrt_streams::checkpoint::{Job, JobErrorKind};
use concrt_testing::{assert_says, setup};

use super::support::Ledger;
use super::{Folder, assert_fails};

/// Copies the numbers of `in` to `out` after a heading, and stops cleanly once it has seen
/// `stop_at`.
pub fn copy(folder: &Folder, stop_at: u32) -> Result<Job, BoxError> {
    let (job, stop) = (Job::open(folder.path("job"))?.every(Duration::ZERO), Event::new());
    let mut output = job.file_with_header(folder.path("out"), "heading\n")?;
    let numbers = job.lines(folder.path("in"))?.try_par_map(1, |line| Ok(line.parse::<u32>()?));
    numbers.capacity(1).until(&stop).try_for_each(|number| {
        if number == stop_at {
            stop.set();
        }
        Ok(writeln!(output, "{number}")?)
    })?;
    Ok(job)
}

pub fn lines(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

/// Returns a folder whose job has been stopped in the middle of its input.
pub fn stopped_job() -> Folder {
    let folder = Folder::new();
    folder.write("in", lines(0..2000));
    let job = sim::run(1, || copy(&folder, 20).unwrap());
    assert!(!job.is_resumed() && !job.is_finished());
    folder
}

#[test]
fn a_stopped_job_goes_on_with_a_file_that_has_grown_and_cuts_its_output_back() {
    let folder = stopped_job();
    let written = folder.read("out");
    folder.write("in", lines(0..2500));
    folder.write("out", written.clone() + "what a crash has left");
    let job = copy(&folder, u32::MAX).unwrap();
    assert!(job.is_resumed() && job.is_finished());
    let [start] = job.resumed_at()[..] else { panic!("there is one file") };
    assert_eq!(written, format!("heading\n{}", lines(0..start.lines as u32)));
    assert_eq!(folder.read("out"), format!("heading\n{}", lines(0..2500)));
}

#[test]
fn the_numbers_of_lines_go_on_and_a_job_goes_on_once_its_bad_line_is_mended() {
    let folder = stopped_job();
    folder.write("in", lines(0..2000) + "bad\n");
    assert_says(&copy(&folder, u32::MAX).unwrap_err(), &["line 2001: invalid digit"]);
    folder.write("in", lines(0..2001));
    copy(&folder, u32::MAX).unwrap();
    assert_eq!(folder.read("out"), format!("heading\n{}", lines(0..2001)));
}

#[test]
fn a_finished_job_leaves_its_output_alone() {
    let folder = stopped_job();
    copy(&folder, u32::MAX).unwrap();
    let noted = folder.read("out") + "a note\n";
    folder.write("out", &noted);
    assert!(copy(&folder, u32::MAX).unwrap().is_finished());
    assert_eq!(folder.read("out"), noted);
}

#[test]
fn a_job_may_move_with_its_files() {
    let (folder, moved) = (stopped_job(), Folder::new());
    for name in ["in", "out", "job"] {
        std::fs::rename(folder.path(name), moved.path(name)).unwrap();
    }
    copy(&moved, u32::MAX).unwrap();
    assert_eq!(moved.read("out"), format!("heading\n{}", lines(0..2000)));
}

#[test]
fn every_checkpoint_is_between_two_lines_of_a_file_as_people_save_it() {
    let (folder, long) = (Folder::new(), "x".repeat(300_000));
    folder
        .write("in", format!("\u{feff}a\r\n\n\u{feff}b\r\n{long}\nc\n{long}\r\nd\ne\nf\ng\nlast"));
    let run = |ledger: &Ledger<Vec<String>>, has_header| {
        let lines = ledger.job().byte_lines(folder.path("in")).unwrap().truncate(5);
        let (lines, first) = if has_header { (lines.skip_header(), "") } else { (lines, "a|") };
        let texts = lines.par_map(1, |line| String::from_utf8_lossy(line).into()).capacity(1);
        texts.for_each(|text| ledger.push(text)).unwrap();
        assert_eq!(
            ledger.results().join("|"),
            format!("{first}|\u{feff}b|xxxxx|c|xxxxx|d|e|f|g|last")
        );
    };
    sim::check(12, || {
        let _setup = setup(2);
        for has_header in [false, true] {
            let ledger = Ledger::default();
            run(&ledger, has_header);
            ledger.crashes().iter().for_each(|crashed| run(crashed, has_header));
        }
    });
}

#[test]
fn a_last_line_with_no_ending_must_not_be_continued_later() {
    let folder = Folder::new();
    let run = || -> Result<(), BoxError> {
        let (job, stop) = (Job::open(folder.path("job"))?, Event::new());
        let open = job.source("open", super::support::Items::open([]))?.until(&stop);
        let stop_soon = |_| {
            sim::settle();
            stop.set();
        };
        Ok(job.lines(folder.path("in"))?.par_map(1, str::len).merge(open).for_each(stop_soon)?)
    };
    folder.write("in", "12");
    sim::run(1, run).unwrap();
    folder.write("in", "123\n");
    assert_fails(run(), JobErrorKind::InputGrew, &["beyond 2 bytes", "had no ending"]);
}

#[test]
fn outputs_may_share_a_name_or_be_added_and_take_nothing_outside_the_run() {
    let folder = stopped_job();
    std::fs::create_dir(folder.path("more")).unwrap();
    let job = Job::open(folder.path("job")).unwrap();
    job.file(folder.path("out")).unwrap();
    let mut added = job.file_with_header(folder.path("more/out"), "header, ").unwrap();
    let plain = Pipeline::new([1]).try_for_each(|n| Ok(writeln!(added, "{n}")?));
    assert_says(&plain.unwrap_err(), &["out", "not running", "source from the job"]);
    let last = job.lines(folder.path("in")).unwrap().par_map(1, |line| line == "1999");
    let write = |_| {
        added.write_with(|out| write!(out, "lost").and(Err(io::Error::other("no")))).unwrap_err();
        added.write_with(|out| write!(out, "kept")).unwrap();
    };
    last.filter(|&is_last| is_last).for_each(write).unwrap();
    assert_says(&added.write_all(b"late").unwrap_err(), &["out", "its job has ended"]);
    assert_eq!(folder.read("more/out"), "header, kept");
}
