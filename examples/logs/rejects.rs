//! The lines that cannot be parsed.

use std::fmt::{self, Display, Write as _};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use concrt::BoxError;
use concrt_examples::{about, create};

use super::{LONGEST_LINE, Summary};

/// How many bytes are shown of a line that is too long.
const EXCERPT: usize = 200;

pub struct Reject {
    file: Arc<Path>,
    line: u64,
    cause: &'static str,
    text: Box<str>,
}

impl Reject {
    pub fn new(file: &Arc<Path>, line: u64, cause: &'static str, text: &str) -> Self {
        let shown =
            if text.len() > LONGEST_LINE { text.floor_char_boundary(EXCERPT) } else { text.len() };
        Self { file: file.clone(), line, cause, text: text[..shown].into() }
    }
}

/// Text whose control characters are escaped, so that it stays in its column and off the terminal's controls.
struct Plain<'a>(&'a str);

impl Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c.is_control() {
            true => c.escape_default().fmt(f),
            false => f.write_char(c),
        })
    }
}

/// Writes a line for each, with tabs between its file, line number, cause and text.
pub struct Rejects {
    path: PathBuf,
    output: BufWriter<Box<dyn Write + Send>>,
    count: u64,
    first: Option<String>,
    summary: Arc<Mutex<Summary>>,
}

impl Rejects {
    /// Without a path it only counts them. It will not overwrite one of `others`.
    pub fn create<'a>(
        path: Option<&Path>,
        others: impl IntoIterator<Item = &'a Path>,
        summary: Arc<Mutex<Summary>>,
    ) -> io::Result<Self> {
        let output = path.map_or(Ok(Box::new(io::sink()) as _), |path| create(path, others))?;
        let path = path.map(Path::to_owned).unwrap_or_default();
        Ok(Self { path, output: BufWriter::new(output), count: 0, first: None, summary })
    }

    pub fn write(&mut self, Reject { file, line, cause, text }: Reject) -> Result<(), BoxError> {
        let file = file.to_string_lossy();
        let (file, text) = (Plain(&file), Plain(&text));
        self.count += 1;
        self.first.get_or_insert_with(|| format!("{file}:{line}: {cause}"));
        let written = writeln!(self.output, "{file}\t{line}\t{cause}\t{text}");
        written.map_err(|error| self.explain(error))
    }

    pub fn finish(mut self) -> Result<(), BoxError> {
        self.output.flush().map_err(|error| self.explain(error))?;
        let mut summary = self.summary.lock().expect("nothing panics while it holds the summary");
        (summary.rejects, summary.first_reject) = (self.count, self.first);
        Ok(())
    }

    /// As mere text, since a reader that has gone is a failure here: the job is not committed.
    fn explain(&self, error: io::Error) -> BoxError {
        about(&self.path)(error).to_string().into()
    }
}
