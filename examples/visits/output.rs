//! Writes the visits, and the lines that are set aside.

use std::borrow::Cow;
use std::fmt::Display;
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use concrt::BoxError;
use concrt::streams::Windowed;
use concrt::streams::checkpoint::{Job, Output};
use concrt_example_support::{Escaped, check_not_an_input, create_output, with_path};
use smol_str::SmolStr;

use crate::{Arguments, Visit};

pub struct Outputs {
    pub visits: Visits,
    pub late: SetAside,
    pub rejects: SetAside,
}

impl Outputs {
    pub fn create(arguments: &Arguments) -> Result<Self, BoxError> {
        // No file is emptied until all are known to be writable, and to be different files.
        let mut checked = vec![arguments.file.as_path()];
        for path in arguments.outputs() {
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
        Self::open(arguments, |path, header| {
            let mut file = File::Plain(path.into(), BufWriter::new(create_output(path, [])?));
            file.write(header)?;
            file.flush()?;
            Ok(file)
        })
    }

    pub fn of_job(job: &Job, arguments: &Arguments) -> Result<Self, BoxError> {
        Self::open(arguments, |path, header| Ok(File::OfJob(job.file_with_header(path, header)?)))
    }

    fn open(
        Arguments { output, late, rejects, .. }: &Arguments,
        open: impl Fn(&Path, &[u8]) -> Result<File, BoxError>,
    ) -> Result<Self, BoxError> {
        let visits = Visits(open(output, b"user,first,last,events\n")?);
        let open = |path| open(path, b"");
        let late = SetAside { file: late.as_deref().map(open).transpose()?, option: "--late" };
        let rejects =
            SetAside { file: rejects.as_deref().map(open).transpose()?, option: "--rejects" };
        Ok(Self { visits, late, rejects })
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let mut files = self.late.file.iter_mut().chain(&mut self.rejects.file);
        files.try_for_each(File::flush).map_err(hide_kind)
    }
}

/// A file whose errors name its path.
enum File {
    Plain(PathBuf, BufWriter<Box<dyn Write + Send>>),
    OfJob(Output),
}

impl File {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Plain(path, file) => file.write_all(bytes).map_err(with_path(path)),
            Self::OfJob(file) => file.write_all(bytes),
        }
    }

    /// A job flushes its files with each checkpoint.
    fn flush(&mut self) -> io::Result<()> {
        let Self::Plain(path, file) = self else { return Ok(()) };
        file.flush().map_err(with_path(path))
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

pub struct Visits(File);

impl Visits {
    /// Writes `visits` as CSV, and flushes the file.
    pub fn write(&mut self, visits: Vec<Windowed<SmolStr, Visit>>) -> io::Result<()> {
        let mut rows = csv::Writer::from_writer(Vec::new());
        for Windowed { key, start, value, .. } in visits {
            rows.serialize((
                as_text(&key),
                start.as_millis(),
                value.last.as_millis(),
                value.events,
            ))?;
        }
        rows.flush()?;
        self.0.write(rows.get_ref())?;
        self.0.flush()
    }
}

/// The file for late lines or for bad ones, with tabs between each line's number, cause and text.
pub struct SetAside {
    file: Option<File>,
    /// The option that names the file.
    option: &'static str,
}

impl SetAside {
    /// Sets a line aside, or fails if there is no file.
    pub fn write(&mut self, number: usize, cause: &dyn Display, text: &[u8]) -> io::Result<()> {
        let cause = cause.to_string();
        let cause = Escaped(&cause);
        let Some(file) = &mut self.file else {
            let option = self.option;
            let advice = format!("to set such lines aside, give {option} FILE");
            return Err(io::Error::other(format!("line {number}: {cause}; {advice}")));
        };
        let text = String::from_utf8_lossy(text);
        let line = format!("{number}\t{cause}\t{}\n", Escaped(&as_text(&text)));
        file.write(line.as_bytes()).map_err(hide_kind)
    }
}

/// A broken pipe would count as a success, though visits are still to be written.
fn hide_kind(error: io::Error) -> io::Error {
    io::Error::other(error)
}
