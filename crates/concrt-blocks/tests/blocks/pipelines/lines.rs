//! `lines` and `byte_lines`, on text as people save it and as pipes deliver it.

use std::io::{self, Read};
use std::num::ParseIntError;

use concrt_blocks::scheduler::{Error, Event};
use concrt_testing::{Patiently, assert_says, setup};

use super::*;

/// A reader that returns one of its parts for each read.
struct Parts<I>(I);

impl<I: Iterator<Item = io::Result<Vec<u8>>>> Read for Parts<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let part = self.0.next().transpose()?.unwrap_or_default();
        buffer[..part.len()].copy_from_slice(&part);
        Ok(part.len())
    }
}

fn in_parts(bytes: &[u8], size: usize) -> impl Read + Send {
    Parts(bytes.chunks(size).map(|part| Ok(part.to_vec())))
}

/// Returns the lines before the run's failure, and that failure.
fn read(lines: Lines<'_>) -> (Vec<String>, Option<Error>) {
    let mut read = Vec::new();
    let outcome = lines.par_map(2, str::to_owned).for_each(|line| read.push(line));
    (read, outcome.err())
}

#[test]
fn endings_a_byte_order_mark_and_the_size_of_reads_make_no_difference() {
    let _setup = setup(2);
    let lines = ["één", "", "a\rb", "\u{feff}", "last"];
    for (mark, ending, last) in [("", "\n", "\n"), ("\u{feff}", "\r\n", "\r\n"), ("", "\r\n", "")] {
        let text = format!("{mark}{}{last}", lines.join(ending));
        for size in [1, 2, 3, 7, 100] {
            let (read, failure) =
                read(Pipeline::lines(in_parts(text.as_bytes(), size)).max_line(5));
            assert_eq!((read, failure.is_none()), (Vec::from(lines.map(String::from)), true));
            let bytes = Pipeline::byte_lines(in_parts(text.as_bytes(), size));
            let bytes: Vec<_> = bytes.par_map(2, <[u8]>::to_vec).collect().unwrap();
            assert_eq!(bytes, lines.map(str::as_bytes));
        }
    }
    for (text, count) in [("", 0), ("\u{feff}", 0), ("\n", 1), ("\u{feff}\r\n\n", 2)] {
        assert_eq!(read(Pipeline::lines(text.as_bytes())).0, vec![""; count]);
    }
}

#[test]
fn a_bad_line_is_named_by_its_number_after_exactly_the_lines_before_it() {
    let _setup = setup(2);
    let good = "12345\n".repeat(30_000);
    let long = "x".repeat(200_000);
    let cases: [(&[u8], _); 4] = [
        (b"12\xff45", "line 30001: byte 3 is not UTF-8"),
        (b"123456", "line 30001: it is longer than the limit of 5 bytes"),
        (long.as_bytes(), "line 30001: it is longer than the limit of 5 bytes"),
        (b"1234x", "line 30001: invalid digit"),
    ];
    for (bad, message) in cases {
        let text = [good.as_bytes(), bad, b"\n7\n"].concat();
        let numbers = || {
            let lines = Pipeline::lines(&text[..]).max_line(5);
            lines.try_par_map(2, |line| Ok(line.parse::<u32>()?)).name("parse")
        };
        let mut count = 0;
        let error = numbers().for_each(|_| count += 1).unwrap_err();
        assert_says(&error, &[message]);
        assert_eq!((count, error.origin()), (30_000, Some("parse")));
        assert_eq!(error.downcast_ref::<ParseIntError>().is_some(), bad == b"1234x");

        let rest = numbers().skip_errors().enumerate().consume(|all| all.last()).unwrap();
        assert_eq!(rest, Some((30_000, 7)));
    }
}

#[test]
fn every_stage_on_lines_reports_a_bad_line() {
    simulated(|| {
        let lines = || Pipeline::lines(&b"a\nb\n\xff\nc\n\xff"[..]);
        let errors = [
            lines().par_filter_map(2, |_| None::<()>).for_each(drop).unwrap_err(),
            lines().par_flat_map(2, |_| [(); 2]).for_each(drop).unwrap_err(),
            lines().par_fold(2, || (), |(), _| {}, |(), ()| {}).unwrap_err(),
            lines().adaptive().par_fold(2, || (), |(), _| {}, |(), ()| {}).unwrap_err(),
        ];
        for error in errors {
            assert_says(&error, &["line 3: byte 1 is not UTF-8"]);
        }
    });
}

#[test]
fn a_truncated_line_keeps_its_beginning_and_the_next_keeps_its_place() {
    let _setup = setup(2);
    let text = format!("\u{feff}abc{}\r\nde\r\nfghi", "x".repeat(200_000));
    for size in [1, 5, 60_000] {
        let lines = Pipeline::byte_lines(in_parts(text.as_bytes(), size)).truncate(3);
        let lines: Vec<_> = lines.par_map(2, <[u8]>::to_vec).collect().unwrap();
        assert_eq!(lines, ["abc", "de", "fgh"].map(str::as_bytes));
    }
}

#[test]
fn an_endless_line_ends_neither_a_failure_nor_a_take_late() {
    let _setup = setup(2);
    let (_, failure) = read(Pipeline::lines(io::repeat(0)));
    assert_says(&failure.unwrap(), &["line 1: it is longer than the limit of 16777216 bytes"]);

    let endless = Pipeline::byte_lines(io::repeat(0)).truncate(2);
    let first: Vec<_> =
        endless.par_filter_map(2, |line| Some(line.len())).take(1).collect().unwrap();
    assert_eq!(first, [2]);
}

#[test]
fn an_error_of_the_reader_is_never_skipped_and_gives_no_partial_line() {
    simulated(|| {
        let interrupted = io::Error::from(io::ErrorKind::Interrupted);
        let parts = [
            Ok(b"one\nt".into()),
            Err(interrupted),
            Ok(b"wo\nthr".into()),
            Err(io::Error::other("unplugged")),
        ];
        let mut read = Vec::new();
        let lines = Pipeline::lines(Parts(parts.into_iter())).par_map(2, str::to_owned);
        let error = lines.skip_errors().for_each(|line| read.push(line)).unwrap_err();
        assert_says(&error, &["lines@", "line 3: unplugged"]);
        assert!(error.downcast_ref::<io::Error>().is_some());
        assert_eq!(read, ["one", "two"]);
    });
}

#[test]
fn a_reader_is_not_read_again_after_its_end() {
    simulated(|| {
        let terminal = Parts(["one", "", "typed later\n"].into_iter().map(|part| Ok(part.into())));
        assert_eq!(read(Pipeline::lines(terminal)).0, ["one"]);
    });
}

#[test]
fn a_line_from_a_pipe_arrives_while_the_next_is_incomplete() {
    let _setup = setup(2);
    let (reader, mut writer) = io::pipe().unwrap();
    let lines = Pipeline::lines(reader).par_map(2, str::to_owned).start();
    for burst in [1, 1, 3000, 1, 2] {
        io::Write::write_all(&mut writer, ("ne\nli".repeat(burst)).as_bytes()).unwrap();
        for _ in 0..burst {
            assert!(lines.receive_async().patiently().unwrap().ends_with("ne"));
        }
    }
}

#[test]
fn a_started_pipeline_reports_a_bad_line_while_its_reader_is_blocked() {
    let _setup = setup(2);
    let (pipe, _writer) = io::pipe().unwrap();
    let is_reading = Event::new();
    let reading = is_reading.clone();
    let signal = Parts(std::iter::from_fn(move || {
        reading.set();
        None
    }));
    let lines = Pipeline::lines(b"bad\n".chain(signal).chain(pipe));
    let fail = move |_: &str| Err::<(), _>(is_reading.wait().map(|()| "no good")?.into());
    let error = lines.try_par_map(2, fail).start().receive_async().patiently().unwrap_err();
    assert_says(&error, &["line 1: no good"]);
}

#[test]
fn the_lines_of_a_small_input_are_shared_among_the_lanes() {
    simulated(|| {
        let has_overtaken = Event::new();
        let lines = Pipeline::lines("first\nsecond\n".as_bytes()).try_par_map(2, |line| {
            if line == "first" {
                has_overtaken.wait()?
            } else {
                has_overtaken.set()
            }
            Ok(line.len())
        });
        assert_eq!(lines.collect::<Vec<_>>().unwrap(), [5, 6]);
    });
}

/// Records each place that it is told of, and ends the source once it has passed `most` lines.
struct Places<'a> {
    places: &'a Mutex<Vec<(u64, u64, Option<bool>)>>,
    most: u64,
}

impl LineTracker for Places<'_> {
    fn poll_go_on(&mut self, at: LinePosition, _: &std::task::Waker) -> std::task::Poll<bool> {
        self.places.lock().unwrap().push((at.lines, at.bytes, None));
        (at.lines < self.most).into()
    }

    fn end(&mut self, at: LinePosition, is_whole: bool) {
        self.places.lock().unwrap().push((at.lines, at.bytes, Some(is_whole)));
    }
}

#[test]
fn a_tracker_is_told_only_of_places_between_lines_and_may_end_the_source() {
    let text = "\u{feff}a\r\nmuch too long\nb\nlast".as_bytes();
    simulated(|| {
        for (most, end) in [(9, (4, 26, Some(true))), (2, (2, 20, Some(false)))] {
            let places = Mutex::default();
            let lines = Pipeline::byte_lines(in_parts(text, 2)).truncate(2);
            let lines = lines.track(LinePosition::default(), Places { places: &places, most });
            assert_eq!(
                lines.par_map(1, |_| ()).consume(|all| all.count()).unwrap(),
                end.0 as usize
            );
            let mut places = places.into_inner().unwrap();
            places.dedup();
            assert_eq!(places.pop(), Some(end));
            let between = [(0, 0, None), (1, 6, None), (2, 20, None), (3, 22, None)];
            assert_eq!(places, between[..places.len()]);
        }
    });
}

#[test]
fn a_header_is_left_out_and_counts_as_the_first_line() {
    let numbers = |text: &'static str| {
        let rows = Pipeline::lines(in_parts(text.as_bytes(), 2)).max_line(4).skip_header();
        rows.try_par_map(1, |row| Ok(row.parse::<u8>()?)).collect::<Vec<_>>()
    };
    simulated(|| {
        assert_eq!(numbers("\u{feff}a long name\r\n1\r\n2").unwrap(), [1, 2]);
        assert_eq!([numbers("").unwrap(), numbers("name").unwrap()], [[], []]);
        assert_says(&numbers("name\n1\nx\n").unwrap_err(), &["line 3"]);
    });
}
