//! Reads logs, plain or gzipped.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use concrt_example_support::{open_input, with_path};
use flate2::bufread::GzDecoder;
use indicatif::ProgressBar;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The text of one log. Its file is opened at the first read, since even that may block.
pub struct Log {
    pub name: Arc<Path>,
    text: Option<Box<dyn Read + Send>>,
    progress: ProgressBar,
}

impl Log {
    /// Fails at once if the file is missing. `progress` counts the bytes before decompression.
    pub fn of_file(path: &Path, progress: &ProgressBar) -> io::Result<Self> {
        if path != "-" {
            progress.inc_length(path.metadata().map_err(with_path(path))?.len());
        }
        Ok(Self { name: path.into(), text: None, progress: progress.clone() })
    }

    /// A log of `text`, which is called `name` in error messages.
    pub fn of_text(name: &str, text: &'static str) -> Self {
        let text = Some(Box::new(text.as_bytes()) as _);
        Self { name: Path::new(name).into(), text, progress: ProgressBar::hidden() }
    }
}

impl Read for Log {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let text = match &mut self.text {
            Some(text) => text,
            None => {
                let stored = self.progress.wrap_read(open_input(&self.name)?);
                self.text.insert(decompress(&self.name, stored).map_err(with_path(&self.name))?)
            }
        };
        text.read(buffer).map_err(with_path(&self.name))
    }
}

/// Returns the text that is `stored` in the file at `path`, whether that is gzipped or not.
fn decompress(
    path: &Path,
    mut stored: impl Read + Send + 'static,
) -> io::Result<Box<dyn Read + Send>> {
    let mut start = Vec::new();
    stored.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
    // A gzip file can be cut off even before its second byte.
    let is_gzip = GZIP_MAGIC.starts_with(&start)
        && (!start.is_empty() || path.extension().is_some_and(|end| end == "gz"));
    let stored = io::Cursor::new(start).chain(stored);
    if !is_gzip {
        return Ok(Box::new(stored));
    }
    Ok(Box::new(Gzip(Some(GzDecoder::new(BufReader::with_capacity(32 << 10, stored))))))
}

/// Decodes the members of a gzip file in order, and skips the zeros with which tapes and some tools
/// pad a file. flate2's `MultiGzDecoder` reports such padding as damage.
struct Gzip<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let explain = |error: io::Error| {
            io::Error::new(error.kind(), format!("the gzip data is cut off or damaged: {error}"))
        };
        while let Some(mut member) = self.0.take() {
            let count = member.read(buffer).map_err(explain)?;
            if count > 0 || buffer.is_empty() {
                self.0 = Some(member);
                return Ok(count);
            }
            let mut rest = member.into_inner();
            while rest.fill_buf()?.first() == Some(&0) {
                rest.consume(1);
            }
            self.0 = (!rest.fill_buf()?.is_empty()).then(|| GzDecoder::new(rest));
        }
        Ok(0)
    }
}
