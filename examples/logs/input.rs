//! Reads logs, plain or gzipped, in chunks of whole lines.

use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use concrt_examples::{about, open};
use flate2::bufread::GzDecoder;
use indicatif::ProgressBar;

use super::request::Parser;
use super::{LONGEST_LINE, Reject, Request};

const CHUNK: usize = 256 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The chunks of several logs, each of which is opened when its turn comes.
pub struct Input {
    paths: std::vec::IntoIter<PathBuf>,
    current: Option<Log>,
    progress: ProgressBar,
}

struct Log {
    name: Arc<Path>,
    reader: Box<dyn BufRead + Send>,
    next_line: u64,
}

pub struct Chunk {
    file: Arc<Path>,
    first_line: u64,
    bytes: Vec<u8>,
}

impl Input {
    /// Fails at once if a file is missing. `progress` counts the bytes as they are stored.
    pub fn of_files(paths: Vec<PathBuf>, progress: ProgressBar) -> io::Result<Self> {
        for path in paths.iter().filter(|path| *path != "-") {
            progress.inc_length(path.metadata().map_err(about(path))?.len());
        }
        Ok(Self { paths: paths.into_iter(), current: None, progress })
    }

    pub fn of_text(name: &str, text: &'static str) -> Self {
        let log =
            Log { name: Path::new(name).into(), reader: Box::new(text.as_bytes()), next_line: 1 };
        Self { paths: Default::default(), current: Some(log), progress: ProgressBar::hidden() }
    }

    fn next_chunk(&mut self) -> io::Result<Option<Chunk>> {
        loop {
            if let Some(log) = &mut self.current
                && let chunk @ Some(_) = log.next_chunk().map_err(about(&log.name))?
            {
                return Ok(chunk);
            }
            let Some(path) = self.paths.next() else { return Ok(None) };
            let stored = self.progress.wrap_read(open(&path)?);
            self.current = Some(Log::new(&path, stored).map_err(about(&path))?);
        }
    }
}

impl Iterator for Input {
    type Item = io::Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_chunk().transpose()
    }
}

impl Log {
    fn new(path: &Path, mut stored: impl Read + Send + 'static) -> io::Result<Self> {
        let mut start = Vec::new();
        stored.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
        // A gzip file can be cut off even before its second byte.
        let is_gzip = GZIP_MAGIC.starts_with(&start)
            && (!start.is_empty() || path.extension().is_some_and(|end| end == "gz"));
        let stored = BufReader::with_capacity(32 << 10, io::Cursor::new(start).chain(stored));
        let reader: Box<dyn BufRead + Send> = match is_gzip {
            true => Box::new(BufReader::new(Gzip(Some(GzDecoder::new(stored))))),
            false => Box::new(stored),
        };
        Ok(Self { name: path.into(), reader, next_line: 1 })
    }

    fn next_chunk(&mut self) -> io::Result<Option<Chunk>> {
        let mut bytes = Vec::with_capacity(CHUNK + 1024);
        let is_full = self.reader.by_ref().take(CHUNK as u64).read_to_end(&mut bytes)? == CHUNK;
        if is_full && !bytes.ends_with(b"\n") {
            // Enough of the last line is kept to tell that it is too long, and no more.
            self.reader.by_ref().take(LONGEST_LINE as u64 + 8).read_until(b'\n', &mut bytes)?;
            if !bytes.ends_with(b"\n") {
                self.reader.skip_until(b'\n')?;
                bytes.push(b'\n');
            }
        }
        let first_line = self.next_line;
        self.next_line += memchr::memchr_iter(b'\n', &bytes).count() as u64;
        Ok((!bytes.is_empty()).then(|| Chunk { file: self.name.clone(), first_line, bytes }))
    }
}

/// The members of a gzip file, one after the other. It skips the zeros with which tapes and some
/// tools pad a file, which flate2's decoder of several members takes for damage.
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

impl Chunk {
    /// Its lines, without the blank ones. Bytes that are not UTF-8 become U+FFFD.
    pub fn parse(self) -> Vec<Result<Request, Reject>> {
        let Self { file, first_line, bytes } = self;
        let text = String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        let (mut parser, mut start, mut lines) =
            (Parser::default(), 0, Vec::with_capacity(CHUNK / 128));
        for (number, end) in
            (first_line..).zip(memchr::memchr_iter(b'\n', text.as_bytes()).chain([text.len()]))
        {
            let line = text[start..end].trim_start_matches('\u{feff}');
            let line = line.strip_suffix('\r').unwrap_or(line);
            if line.len() > LONGEST_LINE || !line.trim_ascii().is_empty() {
                lines.push(
                    parser.parse(line).map_err(|cause| Reject::new(&file, number, cause, line)),
                );
            }
            start = end + 1;
        }
        lines
    }
}
