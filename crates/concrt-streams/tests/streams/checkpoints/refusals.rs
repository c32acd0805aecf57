//! Each refusal names its cause, and leaves the checkpoint and the outputs as they were.

use std::collections::BTreeMap;
use std::time::Duration;

use concrt_streams::Window;
use concrt_streams::blocks::scheduler::{BoxError, Event, Result};
use concrt_streams::blocks::{Batching, Call, Pipeline, Source};
use concrt_streams::checkpoint::JobErrorKind::{self, *};
use concrt_streams::checkpoint::{Data, Job, Save};
use serde::{Deserialize, Serialize};

use super::files::{copy, lines, stopped_job};
use super::support::{Items, Ledger};
use super::{Folder, assert_fails};
use crate::{secs, timed};

/// Checks that `run` is refused in `folder`, whose output has bytes that a run would cut off.
#[track_caller]
fn assert_refused<T: std::fmt::Debug>(
    folder: &Folder,
    run: impl FnOnce() -> Result<T, BoxError>,
    kind: JobErrorKind,
    words: &[&str],
) {
    let files =
        || ["in", "out", "job/checkpoint"].map(|name| std::fs::read(folder.path(name)).ok());
    let before = files();
    assert_fails(run(), kind, words);
    assert_eq!(files(), before);
}

fn crashed_job() -> Folder {
    let folder = stopped_job();
    folder.write("out", folder.read("out") + "what a crash has left");
    folder
}

#[test]
fn a_job_that_is_open_elsewhere() {
    let folder = crashed_job();
    let other = Job::open(folder.path("job")).unwrap();
    assert_refused(&folder, || copy(&folder, 0), InUse, &["running already", "lock"]);
    drop(other);
    copy(&folder, 0).unwrap();
}

#[test]
fn an_input_that_is_another_or_shorter() {
    let folder = crashed_job();
    folder.write("in", lines(1..2000));
    assert_refused(
        &folder,
        || copy(&folder, 0),
        InputChanged,
        &["in\" does not begin with", "has read"],
    );
    folder.write("in", "0\n");
    assert_refused(
        &folder,
        || copy(&folder, 0),
        InputChanged,
        &["in\" has 2 bytes, but the job has read"],
    );
}

#[test]
fn a_long_input_that_differs_only_at_its_start_or_just_before_the_position() {
    let (folder, text) = (Folder::new(), lines(100_000..130_000));
    folder.write("in", &text);
    copy(&folder, 0).unwrap();
    for changed in [text.replace("100000", "200000"), text.replace("129999", "229999")] {
        folder.write("in", changed);
        assert_refused(&folder, || copy(&folder, 0), InputChanged, &["the 210000 bytes"]);
    }
}

#[test]
fn an_input_that_has_grown_after_the_job_has_finished() {
    let folder = stopped_job();
    copy(&folder, u32::MAX).unwrap();
    folder.write("in", lines(0..2001));
    assert_refused(
        &folder,
        || copy(&folder, 0),
        InputGrew,
        &["has grown beyond 8890 bytes", "its end"],
    );
}

#[test]
fn an_output_that_is_shorter_or_changed_or_missing() {
    let folder = crashed_job();
    folder.write("out", folder.read("out").replace("heading", "Heading"));
    assert_refused(
        &folder,
        || copy(&folder, 0),
        OutputChanged,
        &["does not begin with", "has written"],
    );
    folder.write("out", "heading\n");
    assert_refused(&folder, || copy(&folder, 0), OutputChanged, &["out\" has 8 bytes"]);
    std::fs::remove_file(folder.path("out")).unwrap();
    assert_refused(&folder, || copy(&folder, 0), OutputChanged, &["out\" is missing"]);
}

#[test]
fn a_checkpoint_that_is_damaged_or_of_a_newer_format() {
    let folder = crashed_job();
    let mut bytes = std::fs::read(folder.path("job/checkpoint")).unwrap();
    bytes[8] = 2;
    folder.write("job/checkpoint", &bytes);
    assert_refused(&folder, || copy(&folder, 0), Damaged, &["checkpoint\": it is damaged"]);
    let (checked, checksum) = bytes.split_last_chunk_mut().unwrap();
    *checksum = crc32fast::hash(checked).to_le_bytes();
    folder.write("job/checkpoint", &bytes);
    assert_refused(&folder, || copy(&folder, 0), NewerFormat, &["format 2", "up to 1"]);
}

#[test]
fn a_program_that_lacks_an_output_or_has_another_state() {
    let folder = crashed_job();
    let run = |output: &str, stage: fn(Pipeline<'_, ()>) -> Pipeline<'_, ()>| {
        let job = Job::open(folder.path("job"))?;
        job.file(folder.path(output))?;
        Ok(stage(job.lines(folder.path("in"))?.par_map(1, |_| ())).for_each(drop)?)
    };
    let words = [r#"the output "out" is in the checkpoint, but not in the job"#];
    assert_refused(&folder, || run("other", |same| same), ProgramChanged, &words);
    assert!(!folder.path("other").exists());
    let numbered = || run("out", |items| items.saved("index").enumerate().map(drop));
    assert_refused(&folder, numbered, ProgramChanged, &[r#"the state "index" is not in the"#]);
    let unsaved = || run("out", |items| items.enumerate().map(drop));
    assert_refused(&folder, unsaved, Unsaved, &["enumerate@", "put `.saved(name)` before it"]);
}

/// Runs a window whose state begins as `state`, and stops the job with that window open.
fn windowed<S: Data + Clone + Sync>(
    ledger: &Ledger<()>,
    name: &str,
    window: Window,
    state: S,
) -> Result<()> {
    let stop = Event::new();
    let seconds = ledger.job().source("seconds", Items::open([1]))?;
    if !ledger.checkpoints().is_empty() {
        stop.set();
    }
    let events = timed(seconds.until(&stop).inspect(|_| stop.set()), 0).saved(name);
    events.window(1, window, |_| (), || state.clone(), |_, _| (), |_, _| ()).for_each(drop)
}

#[test]
fn a_state_whose_name_or_window_or_type_has_changed() {
    let (ledger, sessions) = (Ledger::default(), Window::sessions(secs(60)));
    windowed(&ledger, "visits", sessions, vec![1u32]).unwrap();
    let checkpoints = ledger.checkpoints();
    let refused = |outcome, words: &[&str]| assert_fails(outcome, ProgramChanged, words);
    refused(
        windowed(&ledger, "trips", sessions, vec![1u32]),
        &[r#"the state "trips" is not in the checkpoint, which has the state "visits""#],
    );
    refused(
        windowed(&ledger, "visits", Window::sessions(secs(90)), vec![1u32]),
        &["was saved as `sessions(60s) of (), sequence`, and is now `sessions(90s) of"],
    );
    refused(
        windowed(&ledger, "visits", Window::tumbling(secs(60)), vec![1u32]),
        &["`tumbling(60s, 0ns)"],
    );
    refused(windowed(&ledger, "visits", sessions, 1.0), &["is now `sessions(60s) of (), f64`"]);
    refused(
        windowed(&ledger, "visits", sessions, vec![String::new()]),
        &[r#"the state "visits" does not fit what was saved"#, "expected a string"],
    );
    assert_eq!(ledger.checkpoints(), checkpoints);
}

#[test]
fn a_state_may_gain_a_field_that_has_a_default_but_not_lose_one() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Visit {
        pages: u32,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename = "Visit")]
    struct WithBytes {
        #[serde(default)]
        bytes: u64,
        pages: u32,
    }
    fn value<T: Data + Clone>(ledger: &Ledger<()>, initial: T) -> Result<T> {
        let (job, stop) = (ledger.job(), Event::new());
        let value = job.value("visit", initial)?;
        stop.set();
        job.source("none", Items::<()>::open([]))?.until(&stop).for_each(drop).map(|()| value.get())
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Deep<T> {
        Inside { visits: BTreeMap<(u8, u8), Vec<Option<T>>> },
    }
    let (ledger, deep_ledger) = Default::default();
    value(&ledger, Visit { pages: 3 }).unwrap();
    let gained = value(&ledger, WithBytes { bytes: 9, pages: 9 }).unwrap();
    assert_eq!(gained, WithBytes { bytes: 0, pages: 3 });
    let words = ["field is gone from the struct with { pages }", "delete its checkpoint"];
    assert_fails(value(&ledger, Visit { pages: 3 }).map(drop), ProgramChanged, &words);

    let deep = Deep::Inside { visits: [((1, 2), vec![Some(gained)])].into() };
    value(&deep_ledger, deep.clone()).unwrap();
    assert_eq!(value(&deep_ledger, Deep::Inside { visits: [].into() }).unwrap(), deep);
    let lost = value(&deep_ledger, Deep::<Visit>::Inside { visits: [].into() });
    assert_fails(lost.map(drop), ProgramChanged, &words);
}

#[test]
fn every_stage_that_would_lose_something_before_the_first_item() {
    type Numbers = Pipeline<'static, i64>;
    type Rest = fn(Numbers) -> Result<()>;
    fn end<T: Send + 'static>(pipeline: Pipeline<'_, T>) -> Result<()> {
        pipeline.for_each(drop)
    }
    let cases: [(&str, &str, Rest); 22] = [
        ("enumerate@", "`.saved(name)`", |n| end(n.enumerate())),
        ("take@", "`until`", |n| end(n.take(1))),
        ("take_while@", "`until`", |n| end(n.take_while(|_| true))),
        ("map_by_key@", "`.saved(name)`", |n| {
            end(n.map_by_key(1, |_| (), |_: &mut Option<()>, n| Ok(n)))
        }),
        ("fold_by_key@", "`.saved(name)`", |n| {
            end(n.fold_by_key(1, None, |_| (), || (), |_, _| ()))
        }),
        ("batch@", "`max_age`", |n| end(n.batch(Batching::new(2)))),
        ("debounce@", "keeps items", |n| end(n.debounce(Duration::ZERO))),
        ("keep_latest@", "keeps items", |n| end(n.keep_latest(1))),
        ("sorted@", "before an operator", |n| end(timed(n, 0).sorted())),
        ("sorted@", "before an operator", |n| end(timed(n, 0).sorted().saved("n").enumerate())),
        ("sorted late@", "`on_late`", |n| {
            end(timed(n, 0).late_to(&Call::new(drop)).saved("s").sorted())
        }),
        ("source@", "`Job::source`", |n| end(n.merge(Pipeline::new([1])))),
        ("source@", "`Job::source`", |n| end(n.zip(Pipeline::new([1])))),
        ("tee@", "`inspect`", |n| end(n.tee(&Call::new(drop)))),
        ("divert_errors@", "`on_error`", |n| {
            end(n.map(Ok::<_, ()>).divert_errors(&Call::new(drop)))
        }),
        ("send_to@", "`for_each`", |n| n.send_to(&Call::new(drop))),
        ("\"start\"", "`for_each`", |n| n.start().receive().map(drop)),
        ("fork@", "`for_each`", |n| n.fork(end, end).map(drop)),
        ("fold@", "`.saved(name)`", |n| n.fold((), |(), _| ())),
        ("collect@", "`Job::value`", |n| n.collect::<Vec<_>>().map(drop)),
        ("consume@", "`Job::value`", |n| n.consume(|numbers| numbers.count()).map(drop)),
        ("par_fold@", "`Job::value`", |n| n.par_fold(1, || (), |_, _| (), |_, _| ())),
    ];
    for (stage, advice, rest) in cases {
        let ledger = Ledger::<()>::default();
        let numbers = ledger.job().source("numbers", Items::new([1])).unwrap();
        assert_fails(
            rest(numbers.inspect(|_| panic!("an item has come"))),
            Unsaved,
            &[stage, advice],
        );
        assert!(ledger.checkpoints().is_empty());
    }
}

#[test]
fn a_job_that_is_put_together_wrongly() {
    let job = || Ledger::<()>::default().job();
    let items = |job: &Job, name| job.source(name, Items::new([1]));
    let (first, second) = (job(), job());
    let of_both = items(&first, "a").unwrap().merge(items(&second, "a").unwrap());
    assert_fails(of_both.for_each(drop), Invalid, &["two jobs"]);
    assert_fails(items(&first, "b"), Invalid, &["has been run"]);

    for used in 0..2 {
        let job = job();
        let mut sources = Vec::from(["a", "b"].map(|name| items(&job, name).unwrap()));
        assert_fails(items(&job, "a"), Invalid, &[r#"the source "a" is in the job twice"#]);
        assert_fails(sources.remove(used).for_each(drop), Invalid, &["lacks a source"]);
    }

    let job = job();
    let (value, source) = (job.value("total", 0).unwrap(), items(&job, "a").unwrap());
    assert_fails(value.with(|total| source.for_each(|n| *total += n)), Invalid, &["inside `with`"]);
}

#[test]
fn files_that_cannot_be_resumed_or_are_one_file() {
    let folder = Folder::new();
    folder.write("in", "1\n");
    std::fs::hard_link(folder.path("in"), folder.path("out")).unwrap();
    assert_refused(&folder, || copy(&folder, 0), Invalid, &["out\" is the same file as"]);
    let job = Job::open(folder.path("job")).unwrap();
    assert_fails(job.lines(folder.path("job")), Failed, &["not a regular file"]);
    assert_fails(job.lines(folder.path("missing")), Failed, &["cannot read", "missing"]);
    assert_fails(Job::open(folder.path("in")), Failed, &["cannot create the directory"]);
}
