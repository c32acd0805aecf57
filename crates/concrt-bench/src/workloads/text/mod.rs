//! Jobs on files of lines, each on three sizes of input. The files are in the system's cache.

pub mod by_hand;
pub mod json_lines;
pub mod lines;
pub mod word_count;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;

use crate::harness::{Checksum, Entry, Workload};

/// The size of an input, in units of 10 KB.
pub type Size = usize;

pub const SMALL: Size = 1;
pub const MEDIUM: Size = 5000;
/// The medium file, read 20 times as one input.
pub const LARGE: Size = 20 * MEDIUM;

/// A round on the small input does its job this many times.
const SMALL_REPEATS: u64 = 500;

/// The width of every parallel contender.
const WIDTH: usize = 2;

/// A kind of input.
struct Text {
    name: &'static str,
    /// How many lines have about 10 KB.
    lines_in_a_unit: usize,
    /// Returns the line with this number, the same every time.
    line: fn(u64) -> String,
}

impl Text {
    /// Opens the input of this `size`. Its file is written the first time, beside this program.
    fn open(&self, size: Size) -> Box<dyn Read + Send> {
        let stored = size.min(MEDIUM);
        let program = std::env::current_exe().expect("the program has a path");
        let path = program.with_file_name(format!("{}-{stored}.txt", self.name));
        if !path.exists() {
            self.write(&path, stored).expect("the input can be written");
        }
        let open = || File::open(&path).expect("the input can be read");
        (1..size / stored).fold(Box::new(open()), |earlier, _| Box::new(earlier.chain(open())))
    }

    fn write(&self, path: &Path, size: Size) -> io::Result<()> {
        let partial = path.with_extension("partial");
        let mut file = BufWriter::new(File::create(&partial)?);
        for number in 0..self.lines(size) {
            writeln!(file, "{}", (self.line)(number))?;
        }
        file.into_inner()?.sync_all()?;
        fs::rename(partial, path)
    }

    fn lines(&self, size: Size) -> u64 {
        (size * self.lines_in_a_unit) as u64
    }

    /// Calls `f` on each line, as a loop that allocates none would.
    fn for_each_line(&self, size: Size, mut f: impl FnMut(&str)) {
        let mut reader = BufReader::with_capacity(64 << 10, self.open(size));
        let mut line = String::new();
        while reader.read_line(&mut line).expect("the input is text") > 0 {
            f(line.trim_end_matches(['\n', '\r']));
            line.clear();
        }
    }

    fn read_whole(&self, size: Size) -> String {
        io::read_to_string(self.open(size)).expect("the input is text")
    }
}

/// A workload on an input of this `size`, which has this many `items`. The last entry gives
/// the expected result.
fn workload(name: &'static str, size: Size, items: u64, entries: &[Entry]) -> Workload {
    // Only a small input could gain from `adaptive`.
    let fits = |&&(name, ..): &&Entry| size == SMALL || !name.contains("adaptive");
    let entries: Vec<_> = entries.iter().filter(fits).copied().collect();
    let (_, _, reference) = entries[entries.len() - 1];
    match size {
        SMALL => Workload::repeated(name, SMALL_REPEATS, items, reference, &entries),
        MEDIUM => Workload::timed(name, items, reference, &entries),
        _ => Workload::timed(name, items, reference, &entries).with_memory(),
    }
}

/// Writes numbers to a temporary file, one to a line.
struct Output {
    file: BufWriter<File>,
    sum: Checksum,
}

impl Output {
    fn new() -> Self {
        let file = tempfile::tempfile().expect("the output can be created");
        Self { file: BufWriter::with_capacity(64 << 10, file), sum: Checksum::default() }
    }

    fn write(&mut self, number: u64) {
        self.sum.add(number);
        writeln!(self.file, "{number}").expect("the output can be written");
    }

    fn finish(mut self) -> Checksum {
        self.file.flush().expect("the output can be written");
        self.sum
    }
}
