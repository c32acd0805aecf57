//! The checkpoints of each released format still open, and give back what was saved.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use concrt_streams::blocks::Pipeline;
use concrt_streams::blocks::scheduler::{BoxError, Event, sim};
use concrt_streams::checkpoint::{Data, Job, JobErrorKind, Save};
use concrt_streams::{EventTime, Joined, KeyContext, Timed, Timestamp, Window, Windowed};
use serde::{Deserialize, Serialize};

use super::files::lines;
use super::support::{Items, Ledger};
use super::{Folder, assert_fails};
use crate::secs;

/// What `write_the_checkpoint_of_this_format` has written. Never change such a file.
const FORMAT_1: &[u8] = include_bytes!("format-1.checkpoint");

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Item {
    second: i64,
    weight: u32,
}

fn timed(items: Pipeline<'_, Item>) -> Timed<'_, Item> {
    items.event_time(|item| Timestamp::from_secs(item.second), secs(5))
}

fn key(item: &Item) -> String {
    format!("key {}", item.weight % 3)
}

fn sum<'a>(items: Pipeline<'a, Item>, name: &str, window: Window) -> Pipeline<'a, Item> {
    let mix = |sum: &mut u32, weight| *sum = (*sum * 3 + weight) % 1009;
    let sums = timed(items).saved(name).window(
        2,
        window,
        key,
        || 1,
        move |sum, item| mix(sum, item.weight),
        mix,
    );
    sums.map(|sum: Windowed<_, _>| Item { second: sum.time().as_secs(), weight: sum.value })
}

/// Runs a job that has each kind of part. Returns its total and the value of its own.
fn run(job: &Job, folder: &Folder, stop_at: i64) -> Result<(u64, u32), BoxError> {
    let (mut output, seen, stop) =
        (job.file(folder.path("out"))?, job.value("seen", 0u32)?, Event::new());
    let item = |second: i64| Item { second, weight: (second * second % 101) as u32 };
    let source = |name| job.source(name, Items::new((0..300).step_by(2).map(item)));
    let first = job.lines(folder.path("in"))?.try_par_map(1, |line| Ok(item(line.parse()?)));
    let first = first.capacity(1).until(&stop).inspect(|item| {
        seen.with(|seen| *seen += item.weight);
        if item.second == stop_at {
            stop.set();
        }
    });
    let items = timed(first).merge(timed(source("merged")?)).saved("sorted").sorted();
    let items = sum(items, "tumbling", Window::tumbling(secs(2)).offset(secs(1)));
    let items = sum(items, "sliding", Window::sliding(secs(9), secs(2)));
    let items = sum(items, "sessions", Window::sessions(secs(2)));
    let on_event = |_: &String, count: &mut Option<u32>, item: Item, cx: &mut KeyContext<'_, _>| {
        *count.get_or_insert(0) += 1;
        cx.set_timer(cx.time() + secs(item.weight as u64 % 7));
        Ok(())
    };
    let on_timer = |_: &String, count: &mut Option<u32>, cx: &mut KeyContext<'_, _>| {
        cx.emit(Item { second: cx.time().as_secs(), weight: count.unwrap() });
        Ok(())
    };
    let items = timed(items).saved("timers").process_by_key(2, key, on_event, on_timer);
    let joined = timed(items).saved("join").join(timed(source("joined")?), secs(8), key, key);
    let items = joined.filter_map(|joined| match joined {
        Joined::Both(left, right) => Some(Item { second: left.second.max(right.second), ..right }),
        _ => None,
    });
    let found = timed(items).saved("lookup").lookup(timed(source("values")?), key, key);
    let add = |sum: &mut Option<u32>, (item, value): (Item, Option<Item>)| {
        Ok(*sum.insert(sum.unwrap_or(0) + item.weight + value.map_or(0, |value| value.weight)))
    };
    let sums = found.saved("keys").map_by_key(2, |(item, _)| key(item), add);
    let written = sums
        .saved("count")
        .enumerate()
        .try_map(|(index, sum)| Ok(writeln!(output, "{index} {sum}").map(|()| sum)?));
    Ok((written.saved("total").fold(0, |total, sum| total + u64::from(sum))?, seen.get()))
}

fn with_input() -> Folder {
    let folder = Folder::new();
    folder.write("in", lines(0..300));
    folder
}

#[test]
#[ignore = "this writes the file for a new format, which must then be added to the test below"]
fn write_the_checkpoint_of_this_format() {
    let (folder, ledger) = (with_input(), Ledger::<()>::default());
    sim::run(1, || run(&ledger.job().every(Duration::MAX), &folder, 150).unwrap());
    std::fs::write("tests/streams/checkpoints/new.checkpoint", &ledger.checkpoints()[0]).unwrap();
}

#[test]
fn a_checkpoint_of_format_1_resumes() {
    assert_eq!(FORMAT_1[..12], *b"concrtcp\x01\0\0\0");
    let folder = with_input();
    let whole = run(&Ledger::<()>::default().job(), &folder, -1).unwrap();
    let output = folder.read("out");
    let job = Ledger::<()>::with_checkpoint(FORMAT_1.into()).job();
    assert_eq!(run(&job, &folder, -1).unwrap(), whole);
    assert_eq!(folder.read("out"), output);
    assert!((150..250).contains(&job.resumed_at()[0].lines));
    for entry in [
        "open",
        "closed",
        "event",
        "key",
        "left",
        "right",
        "held_left",
        "held_right",
        "value",
        "latest",
    ] {
        let tag = [&[0x81, 0xa0 + entry.len() as u8], entry.as_bytes()].concat();
        assert!(FORMAT_1.windows(tag.len()).any(|bytes| bytes == tag), "it has no {entry}");
    }
}

#[test]
fn a_value_comes_back_as_it_was_or_fails_the_checkpoint() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Wrapped(Option<u8>);
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Unit;
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Shape {
        Named { inner: Option<Option<u8>> },
        Single(Option<()>),
    }

    fn save<T: Data + Clone + Debug + PartialEq>(value: T, other: T) -> Result<(), BoxError> {
        let ledger = Ledger::<()>::default();
        let job = ledger.job();
        job.value("state", value.clone())?;
        job.source("items", Items::new([1]))?.for_each(drop)?;
        assert_eq!(ledger.job().value("state", other)?.get(), value);
        Ok(())
    }

    save(Some(Some(1)), None).unwrap();
    save(Some(Unit), None).unwrap();
    save(Some((None::<u8>, ())), None).unwrap();
    save(Some(Shape::Single(None)), None).unwrap();
    for outcome in [
        save(Some(None::<u8>), None),
        save(Some(Wrapped(None)), None),
        save(vec![Shape::Named { inner: Some(None) }], Vec::new()),
        save(BTreeMap::from([(1, (2, Shape::Single(Some(()))))]), BTreeMap::new()),
    ] {
        assert_fails(outcome, JobErrorKind::Failed, &["\"state\"", "`Some(None)`"]);
    }
}
