//! A file in the JSON array form of the Trace Event format.
//!
//! That form may lack its closing bracket, and events are written whole, so the file of a process
//! that was killed opens too.

use std::cell::Cell;
use std::fmt::{self, Display, Formatter, Write as _};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Instant;

use concrt_scheduler::Context;
use concrt_scheduler::internal::sync::fork::generation;

use super::{console, lock, ticker};
use crate::observe::profile::Reading;
use crate::observe::profile::text::{inert, without_directories};

/// All that it keeps in memory.
const BUFFER: usize = 64 << 10;
/// About a million turns, which viewers still open quickly.
const MOST_BYTES: usize = 100_000_000;
const END: &str = "\n]\n";

thread_local! {
    /// The number of this thread's track, once that has its name.
    static TRACK: Cell<u64> = const { Cell::new(0) };
}

pub(super) struct Timeline {
    path: PathBuf,
    origin: Instant,
    process: u32,
    /// The child of a fork leaves the file to its parent.
    generation: usize,
    /// `None` once it has ended or failed.
    output: Mutex<Option<Output>>,
}

struct Output {
    file: BufWriter<File>,
    /// How many more bytes it may take.
    room: usize,
    tracks: u64,
    /// Only room to work in.
    event: String,
}

impl Timeline {
    pub(super) fn create(path: PathBuf) -> Option<Self> {
        Self::with_limit(path, MOST_BYTES)
    }

    fn with_limit(path: PathBuf, most_bytes: usize) -> Option<Self> {
        let (origin, process) = (Context::now(), std::process::id());
        let this =
            Self { path, origin, process, generation: generation(), output: Mutex::default() };
        let first = format!(
            r#"[{{"ph":"M","name":"process_name","pid":{process},"tid":0,"args":{{"name":"concrt"}}}}"#
        );
        let begun = File::create(&this.path)
            .and_then(|mut file| file.write_all(first.as_bytes()).map(|()| file));
        let file = BufWriter::with_capacity(BUFFER, begun.map_err(|error| this.warn(error)).ok()?);
        let room = most_bytes - first.len() - END.len();
        *lock(&this.output) = Some(Output { file, room, tracks: 0, event: String::new() });
        Some(this)
    }

    fn warn(&self, error: io::Error) {
        let path = inert(&self.path.to_string_lossy());
        console::warn(&format!("CONCRT_TRACE: no more is written to \"{path}\": {error}"));
    }

    /// An error ends the timeline with a warning, and `false` ends it without one.
    fn with_output(&self, write: impl FnOnce(&mut Output) -> io::Result<bool>) {
        if self.generation != generation() {
            return;
        }
        let mut output = lock(&self.output);
        let Some(outcome) = output.as_mut().map(write) else { return };
        if !outcome.map_err(|error| self.warn(error)).unwrap_or(false) {
            *output = None;
        }
    }

    fn micros(&self, time: Instant) -> Micros {
        Micros(time.saturating_duration_since(self.origin).as_nanos())
    }

    pub(super) fn add_slice(&self, stage: &str, Range { start, end }: Range<Instant>) {
        let stage = without_directories(stage);
        let (name, pid, length) = (Json(&stage), self.process, Micros((end - start).as_nanos()));
        self.with_output(|output| {
            if TRACK.get() == 0 {
                output.tracks += 1;
                TRACK.set(output.tracks);
                let (tid, thread) = (output.tracks, std::thread::current());
                let name = Json(thread.name().unwrap_or("unnamed"));
                output.add(format_args!(
                    r#""ph":"M","name":"thread_name","pid":{pid},"tid":{tid},"args":{{"name":"{name}"}}"#
                ))?;
            }
            let (tid, start) = (TRACK.get(), self.micros(start));
            output.add(format_args!(
                r#""ph":"X","name":"{name}","pid":{pid},"tid":{tid},"ts":{start},"dur":{length}"#
            ))
        });
    }

    /// Blocks of one name are told apart by the id.
    pub(super) fn add_depths(&self, Reading { name, address, depths, .. }: &Reading) {
        let name = without_directories(name);
        let (name, pid, [pending, held]) = (Json(&name), self.process, depths);
        self.with_output(|output| {
            let now = self.micros(Context::now());
            output.add(format_args!(
                r#""ph":"C","name":"{name}","id":"{address:#x}","pid":{pid},"tid":0,"ts":{now},"args":{{"pending":{pending},"held":{held}}}"#
            ))
        });
    }

    pub(super) fn flush(&self) {
        self.with_output(|output| output.file.flush().map(|()| true));
    }

    pub(super) fn finish(&self) {
        self.with_output(|output| output.close().map(|()| false));
    }
}

impl Output {
    fn add(&mut self, fields: fmt::Arguments<'_>) -> io::Result<bool> {
        self.event.clear();
        _ = write!(self.event, ",\n{{{fields}}}");
        let Some(room) = self.room.checked_sub(self.event.len()) else {
            self.close()?;
            return Err(io::Error::other(format!(
                "it is at its limit of {} MB",
                MOST_BYTES / 1_000_000
            )));
        };
        if self.file.buffer().is_empty() {
            ticker::start();
        }
        self.room = room;
        self.file.write_all(self.event.as_bytes()).map(|()| true)
    }

    fn close(&mut self) -> io::Result<()> {
        self.file.write_all(END.as_bytes())?;
        self.file.flush()
    }
}

/// Nanoseconds, in the format's unit.
struct Micros(u128);

impl Display for Micros {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

/// Text inside a JSON string.
struct Json<'a>(&'a str);

impl Display for Json<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '"' | '\\' | ..' ' => write!(f, "\\u{:04x}", u32::from(c)),
            c => f.write_char(c),
        })
    }
}

#[cfg(all(test, not(concrt_loom)))]
mod tests {
    use super::*;

    #[test]
    fn at_its_limit_the_file_ends_as_valid_json() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (timeline, now) =
            (Timeline::with_limit(file.path().into(), 2000).unwrap(), Context::now());
        (0..100).for_each(|_| timeline.add_slice("turn", now..now));
        let text = std::fs::read_to_string(file).unwrap();
        let events: Vec<serde_json::Value> = serde_json::from_str(&text).unwrap();
        assert!((1900..=2000).contains(&text.len()) && events.len() > 10, "{text}");
    }
}
