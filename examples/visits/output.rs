//! Writes the visits, and the lines that are set aside.

use std::borrow::Cow;
use std::fmt::Display;
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use concrt::streams::Windowed;
use concrt_example_support::{Escaped, check_not_an_input, create_output, with_path};
use smol_str::SmolStr;

use crate::{Arguments, Visit};

type File = Box<dyn Write + Send>;

pub struct Outputs {
    pub visits: Visits,
    pub late: SetAside,
    pub rejects: SetAside,
}

impl Outputs {
    pub fn create(Arguments { file, output, late, rejects, .. }: &Arguments) -> io::Result<Self> {
        // No file is emptied until all are known to be writable, and to be different files.
        let mut checked = vec![file.as_path()];
        for path in [Some(output), late.as_ref(), rejects.as_ref()].into_iter().flatten() {
            if path != Path::new("-") && (path.is_file() || path.is_dir() || !path.exists()) {
                fs::File::options()
                    .create(true)
                    .append(true)
                    .open(path)
                    .map_err(with_path(path))?;
                check_not_an_input(path, checked.iter().copied())?;
                checked.push(path);
            }
        }
        let create = |path: &PathBuf| create_output(path, []).map(|file| (path.clone(), file));
        let visits = Visits::new(create(output)?)?;
        let late = SetAside::new(late.as_ref().map(create).transpose()?, "--late");
        let rejects = SetAside::new(rejects.as_ref().map(create).transpose()?, "--rejects");
        Ok(Self { visits, late, rejects })
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.late.flush()?;
        self.rejects.flush()
    }
}

/// Puts an apostrophe before a text that a spreadsheet would run as a formula. One that has
/// apostrophes there already gets another, so that two texts never become one.
fn as_text(text: &str) -> Cow<'_, str> {
    let start = text.trim_start_matches('\'');
    let is_formula =
        start.starts_with(['\t', '\r']) || start.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{text}").into() } else { text.into() }
}

pub struct Visits {
    path: PathBuf,
    csv: csv::Writer<File>,
}

impl Visits {
    fn new((path, file): (PathBuf, File)) -> io::Result<Self> {
        let mut visits = Self { path, csv: csv::Writer::from_writer(file) };
        visits.csv.write_record(["user", "first", "last", "events"])?;
        visits.write(Vec::new())?;
        Ok(visits)
    }

    /// Writes `visits`, and flushes the file.
    pub fn write(&mut self, visits: Vec<Windowed<SmolStr, Visit>>) -> io::Result<()> {
        let written = visits.into_iter().try_for_each(|Windowed { key, start, value, .. }| {
            self.csv.serialize((
                as_text(&key),
                start.as_millis(),
                value.last.as_millis(),
                value.events,
            ))
        });
        let written = written.map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => unreachable!("every row has the same plain fields: {other:?}"),
        });
        written.and_then(|()| self.csv.flush()).map_err(with_path(&self.path))
    }
}

/// The file for late lines or for bad ones, with tabs between each line's number, cause and text.
pub struct SetAside {
    file: Option<(PathBuf, BufWriter<File>)>,
    /// The option that names the file.
    option: &'static str,
}

impl SetAside {
    fn new(file: Option<(PathBuf, File)>, option: &'static str) -> Self {
        Self { file: file.map(|(path, file)| (path, BufWriter::new(file))), option }
    }

    /// Sets a line aside, or fails if there is no file.
    pub fn write(&mut self, number: usize, cause: &dyn Display, text: &[u8]) -> io::Result<()> {
        let cause = cause.to_string();
        let cause = Escaped(&cause);
        let Some((path, file)) = &mut self.file else {
            let option = self.option;
            let advice = format!("to set such lines aside, give {option} FILE");
            return Err(io::Error::other(format!("line {number}: {cause}; {advice}")));
        };
        let text = String::from_utf8_lossy(text);
        writeln!(file, "{number}\t{cause}\t{}", Escaped(&as_text(&text))).map_err(failure_of(path))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.as_mut().map_or(Ok(()), |(path, file)| file.flush().map_err(failure_of(path)))
    }
}

/// Names `path` in an error, and hides the error's kind. A broken pipe would otherwise count as a
/// success, though visits are still to be written.
fn failure_of(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(with_path(path)(error))
}
