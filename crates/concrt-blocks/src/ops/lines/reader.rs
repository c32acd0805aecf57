//! Reads whole lines, several at a time.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use concrt_scheduler::Context;
use memchr::{memchr, memrchr};

/// How many bytes are asked of the reader at a time.
const READ_SIZE: usize = 128 << 10;

pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(crate) struct PieceReader<'env> {
    reader: BufReader<Box<dyn Read + Send + 'env>>,
    max_line: usize,
    next: Next,
    /// How many bytes of the input have been returned or skipped.
    pub(super) consumed: u64,
}

/// What the reader has next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Line,
    /// The rest of a line that is too long, or a header.
    Excess,
    /// Nothing. A terminal would wait for more input if it were read again after its end.
    End,
}

impl<'env> PieceReader<'env> {
    pub(crate) fn new(reader: Box<dyn Read + Send + 'env>, max_line: usize) -> Self {
        let reader = BufReader::with_capacity(READ_SIZE, reader);
        Self { reader, max_line, next: Next::Line, consumed: 0 }
    }

    /// Has the next line count as excess.
    pub(super) fn leave_out_line(&mut self) {
        self.next = Next::Excess;
    }

    pub(super) fn has_ended(&self) -> bool {
        self.next == Next::End
    }

    fn consume(&mut self, count: usize) {
        self.reader.consume(count);
        self.consumed += count as u64;
    }

    /// Reads until it has a whole line, and returns that with the whole lines that came with it. Of
    /// a line that is too long, it returns only enough to show that. The result is empty at the end
    /// of the input.
    pub(super) fn read_piece(&mut self) -> io::Result<Vec<u8>> {
        // A byte-order mark and a carriage return do not count toward a line's length.
        let most = self.max_line + BYTE_ORDER_MARK.len() + 1;
        let mut bytes = Vec::new();
        loop {
            let available = self.available()?;
            let last_end = memrchr(b'\n', available);
            let count = last_end.map_or(available.len(), |end| end + 1);
            bytes.extend_from_slice(&available[..count]);
            self.consume(count);
            if last_end.is_some() || count == 0 {
                return Ok(bytes);
            }
            if bytes.len() > most {
                self.next = Next::Excess;
                return Ok(bytes);
            }
        }
    }

    /// If the reader is in a line that is too long or is left out, reads past the end of that line.
    pub(super) fn skip_excess(&mut self) -> io::Result<()> {
        while self.next == Next::Excess {
            // The line may never end, and its error has usually failed the run by now.
            if Context::is_canceling() {
                return Err(io::Error::other("the run was canceled in a line that is too long"));
            }
            let available = self.available()?;
            let line_end = memchr(b'\n', available);
            let count = line_end.map_or(available.len(), |end| end + 1);
            self.consume(count);
            if line_end.is_some() {
                self.next = Next::Line;
            }
        }
        Ok(())
    }

    /// Returns the bytes that have been read and not consumed. If there are none, this reads once,
    /// so that a line from a slow pipe never waits for later ones.
    fn available(&mut self) -> io::Result<&[u8]> {
        while self.next != Next::End {
            match self.reader.fill_buf() {
                Ok([]) => self.next = Next::End,
                Ok(_) => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(self.reader.buffer())
    }
}
