//! Writes the file for `CONCRT_TRACE`, in the JSON array form of the Trace Event format.
//!
//! Events are written whole, so the file of a process that was killed lacks only its latest events
//! and the closing bracket. The format allows that, but not every viewer does.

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

use super::console;
use crate::observe::profile::reading::Reading;
use crate::observe::profile::text::{escape_controls, without_directories};
use crate::std_lock::lock;

const BUFFER_BYTES: usize = 64 << 10;
/// The file's size limit. It holds about a million turns, which viewers still open quickly.
const MAX_BYTES: usize = 100_000_000;
const TRAILER: &str = "\n]\n";

thread_local! {
    /// The number of this thread's track, or 0 until the thread writes its first slice.
    static TRACK: Cell<u64> = const { Cell::new(0) };
}

pub(super) struct Timeline {
    path: PathBuf,
    /// The time that timestamps count from.
    origin: Instant,
    pid: u32,
    /// The fork generation that created the file. The child of a fork writes nothing.
    generation: usize,
    /// `None` once the timeline has finished or failed.
    writer: Mutex<Option<EventWriter>>,
}

struct EventWriter {
    file: BufWriter<File>,
    /// How many more bytes of events fit under the size limit.
    bytes_left: usize,
    /// How many threads have a track.
    tracks: u64,
    /// Scratch space for formatting an event, kept to avoid allocating for each.
    event: String,
    schedule_flush: fn(),
}

impl Timeline {
    /// Creates the file, or prints a warning and returns `None`.
    ///
    /// The timeline calls `schedule_flush` when an event enters its empty buffer. That function
    /// must arrange for a later call of [`Timeline::flush`].
    pub(super) fn create(path: PathBuf, schedule_flush: fn()) -> Option<Self> {
        Self::with_limit(path, MAX_BYTES, schedule_flush)
    }

    fn with_limit(path: PathBuf, max_bytes: usize, schedule_flush: fn()) -> Option<Self> {
        let pid = std::process::id();
        let timeline = Self {
            path,
            origin: Context::now(),
            pid,
            generation: generation(),
            writer: Mutex::default(),
        };
        let header = format!(
            r#"[{{"ph":"M","name":"process_name","pid":{pid},"tid":0,"args":{{"name":"concrt"}}}}"#
        );
        let create_file = || -> io::Result<File> {
            let mut file = File::create(&timeline.path)?;
            file.write_all(header.as_bytes())?;
            Ok(file)
        };
        let file = match create_file() {
            Ok(file) => file,
            Err(error) => {
                timeline.warn(error);
                return None;
            }
        };
        *lock(&timeline.writer) = Some(EventWriter {
            file: BufWriter::with_capacity(BUFFER_BYTES, file),
            bytes_left: max_bytes - header.len() - TRAILER.len(),
            tracks: 0,
            event: String::new(),
            schedule_flush,
        });
        Some(timeline)
    }

    fn warn(&self, error: io::Error) {
        let path = escape_controls(&self.path.to_string_lossy());
        console::warn(&format!("CONCRT_TRACE: no more is written to \"{path}\": {error}"));
    }

    /// Calls `write` under the lock, unless the timeline has ended or belongs to a parent process.
    /// An error ends the timeline with a warning.
    fn with_writer(&self, write: impl FnOnce(&mut EventWriter) -> io::Result<()>) {
        if self.generation != generation() {
            return;
        }
        let mut slot = lock(&self.writer);
        if let Some(writer) = &mut *slot
            && let Err(error) = write(writer)
        {
            self.warn(error);
            *slot = None;
        }
    }

    fn timestamp(&self, time: Instant) -> Micros {
        Micros { nanos: time.saturating_duration_since(self.origin).as_nanos() }
    }

    /// Adds a slice named after `stage` to the calling thread's track.
    pub(super) fn add_slice(&self, stage: &str, span: Range<Instant>) {
        let stage = without_directories(stage);
        let name = JsonText(&stage);
        let pid = self.pid;
        let start = self.timestamp(span.start);
        let length = Micros { nanos: (span.end - span.start).as_nanos() };
        self.with_writer(|writer| {
            let tid = writer.current_track(pid)?;
            writer.add(format_args!(
                r#""ph":"X","name":"{name}","pid":{pid},"tid":{tid},"ts":{start},"dur":{length}"#
            ))
        });
    }

    /// Adds a point to the counters for a block's queues. The event's id is the block's address,
    /// which keeps blocks with the same name apart.
    pub(super) fn add_depths(&self, reading: &Reading) {
        let Reading { address, depths: [pending, held], .. } = reading;
        let name = without_directories(&reading.name);
        let name = JsonText(&name);
        let pid = self.pid;
        self.with_writer(|writer| {
            let now = self.timestamp(Context::now());
            writer.add(format_args!(
                r#""ph":"C","name":"{name}","id":"{address:#x}","pid":{pid},"tid":0,"ts":{now},"args":{{"pending":{pending},"held":{held}}}"#
            ))
        });
    }

    pub(super) fn flush(&self) {
        self.with_writer(|writer| writer.file.flush());
    }

    /// Completes the file. Later events are ignored.
    pub(super) fn finish(&self) {
        if self.generation != generation() {
            return;
        }
        let mut slot = lock(&self.writer);
        if let Some(mut writer) = slot.take()
            && let Err(error) = writer.close()
        {
            self.warn(error);
        }
    }
}

impl EventWriter {
    /// Returns the number of the calling thread's track. The first call on a thread creates the
    /// track, and names it after the thread.
    fn current_track(&mut self, pid: u32) -> io::Result<u64> {
        if TRACK.get() == 0 {
            self.tracks += 1;
            let tid = self.tracks;
            TRACK.set(tid);
            let thread = std::thread::current();
            let name = JsonText(thread.name().unwrap_or("unnamed"));
            self.add(format_args!(
                r#""ph":"M","name":"thread_name","pid":{pid},"tid":{tid},"args":{{"name":"{name}"}}"#
            ))?;
        }
        Ok(TRACK.get())
    }

    /// Writes one event with these `fields`. At the size limit, completes the file instead and
    /// returns an error.
    fn add(&mut self, fields: fmt::Arguments<'_>) -> io::Result<()> {
        self.event.clear();
        _ = write!(self.event, ",\n{{{fields}}}");
        let Some(bytes_left) = self.bytes_left.checked_sub(self.event.len()) else {
            self.close()?;
            let megabytes = MAX_BYTES / 1_000_000;
            return Err(io::Error::other(format!("it is at its limit of {megabytes} MB")));
        };
        if self.file.buffer().is_empty() {
            (self.schedule_flush)();
        }
        self.bytes_left = bytes_left;
        self.file.write_all(self.event.as_bytes())
    }

    fn close(&mut self) -> io::Result<()> {
        self.file.write_all(TRAILER.as_bytes())?;
        self.file.flush()
    }
}

/// Displays a time in microseconds, which is the format's unit.
struct Micros {
    nanos: u128,
}

impl Display for Micros {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.nanos / 1000, self.nanos % 1000)
    }
}

/// Displays text with the escapes that it needs inside a JSON string.
struct JsonText<'a>(&'a str);

impl Display for JsonText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for c in self.0.chars() {
            match c {
                '"' | '\\' | ..' ' => write!(f, "\\u{:04x}", u32::from(c))?,
                c => f.write_char(c)?,
            }
        }
        Ok(())
    }
}

#[cfg(all(test, not(concrt_loom)))]
mod tests {
    use super::*;

    #[test]
    fn at_its_limit_the_file_ends_as_valid_json() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let timeline = Timeline::with_limit(file.path().into(), 2000, || {}).unwrap();
        let now = Context::now();
        for _ in 0..100 {
            timeline.add_slice("turn", now..now);
        }
        let text = std::fs::read_to_string(file).unwrap();
        let events: Vec<serde_json::Value> = serde_json::from_str(&text).unwrap();
        assert!((1900..=2000).contains(&text.len()) && events.len() > 10, "{text}");
    }
}
