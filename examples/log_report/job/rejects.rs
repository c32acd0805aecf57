//! Counts the lines that cannot be parsed, and writes them to a file.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use concrt::BoxError;
use concrt_example_support::{Escaped, create_output, with_path};

use super::LONGEST_LINE;
use super::summary::Rejected;

/// How many bytes are shown of a line that is too long.
const EXCERPT: usize = 200;

/// A line that cannot be parsed, and the cause.
pub struct BadLine {
    cause: &'static str,
    text: Box<str>,
}

/// A bad line with its origin.
pub struct Reject {
    file: Arc<Path>,
    number: usize,
    line: BadLine,
}

impl BadLine {
    pub fn new(cause: &'static str, text: &str) -> Self {
        let shown =
            if text.len() > LONGEST_LINE { text.floor_char_boundary(EXCERPT) } else { text.len() };
        Self { cause, text: text[..shown].into() }
    }

    pub fn at(self, file: &Arc<Path>, number: usize) -> Reject {
        Reject { file: file.clone(), number, line: self }
    }
}

/// Writes a line for each reject, with tabs between its file, line number, cause and text.
pub struct Rejects {
    path: PathBuf,
    output: BufWriter<Box<dyn Write + Send>>,
    rejected: Rejected,
}

impl Rejects {
    /// Creates the file at `path`, which must not be one of `protected`. Without a path, the
    /// rejects are only counted.
    pub fn create<'a>(
        path: Option<&Path>,
        protected: impl IntoIterator<Item = &'a Path>,
    ) -> io::Result<Self> {
        let output = match path {
            Some(path) => create_output(path, protected)?,
            None => Box::new(io::sink()),
        };
        let path = path.map(Path::to_owned).unwrap_or_default();
        Ok(Self { path, output: BufWriter::new(output), rejected: Rejected::default() })
    }

    pub fn write(&mut self, Reject { file, number, line }: Reject) -> Result<(), BoxError> {
        let BadLine { cause, text } = line;
        let file = file.to_string_lossy();
        let file = Escaped(&file);
        let text = Escaped(&text);
        self.rejected.count += 1;
        self.rejected.first.get_or_insert_with(|| format!("{file}:{number}: {cause}"));
        let written = writeln!(self.output, "{file}\t{number}\t{cause}\t{text}");
        written.map_err(|error| self.explain(error))
    }

    pub fn finish(mut self) -> Result<Rejected, BoxError> {
        self.output.flush().map_err(|error| self.explain(error))?;
        Ok(self.rejected)
    }

    /// Names the file in `error`, and turns the error into a string. `exit_code` would count a
    /// broken pipe as a success, but here it is a failure, since the job is not committed.
    fn explain(&self, error: io::Error) -> BoxError {
        with_path(&self.path)(error).to_string().into()
    }
}
