//! The operator that gives the lines of a reader.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::task::{Poll, Waker};

use concrt_scheduler::Result;
use memchr::{memchr, memchr_iter};

use super::pieces::{Piece, Pieces};
use super::reader::{BYTE_ORDER_MARK, PieceReader};
use super::tracker::{LinePosition, LineTracker};
use super::{Line, LineError};
use crate::ops::source::EarlyStop;
use crate::stage::{Emitter, Operator, OperatorEvent, Style, Until, failed};

/// Gives all lines for its one message.
pub(crate) struct LineSource<'env> {
    reader: PieceReader<'env>,
    /// Whether the lines are wanted as text.
    is_text: bool,
    early_stop: EarlyStop,
    pieces: Arc<Pieces>,
    /// The piece that has lines left to give.
    current: Option<Cursor>,
    /// How many lines have been read.
    count: u64,
    tracker: Option<Box<dyn LineTracker + 'env>>,
}

/// A place in a piece.
struct Cursor {
    piece: Arc<Piece>,
    /// The next line, except for its length.
    next: Line,
}

impl<'env> LineSource<'env> {
    pub(crate) fn new(
        reader: PieceReader<'env>,
        is_text: bool,
        pieces: Arc<Pieces>,
        early_stop: EarlyStop,
    ) -> Self {
        Self { reader, is_text, early_stop, pieces, current: None, count: 0, tracker: None }
    }

    /// Makes the source begin at `start`, where its reader is, and report to `tracker`.
    pub(crate) fn track(&mut self, start: LinePosition, tracker: Box<dyn LineTracker + 'env>) {
        (self.count, self.reader.consumed) = (start.lines, start.bytes);
        self.tracker = Some(tracker);
    }

    /// Leaves out the input's first line, unless the source begins after that.
    pub(crate) fn skip_header(&mut self) {
        if self.reader.consumed == 0 {
            self.reader.leave_out_line();
            self.count = 1;
        }
    }

    fn pull(&mut self, out: &mut Emitter<'_, Line>) -> Result<()> {
        let failure = |error: LineError| failed(error.into());
        if let Some(until) = self.give_some(out).map_err(failure)? {
            out.suspend(until);
        } else if let Some(mut tracker) = self.tracker.take() {
            tracker.end(self.position().map_err(failure)?, self.has_given_all());
        }
        Ok(())
    }

    /// Gives the lines of one piece at most. The step so ends before the next read, and no line
    /// waits in it while that read blocks. Returns what to wait for, or `None` at the end.
    fn give_some(&mut self, out: &mut Emitter<'_, Line>) -> Result<Option<Until>, LineError> {
        if self.early_stop.is_reached() || out.step().is_unread {
            return Ok(None);
        }
        match self.ask_tracker(&out.step().waker)? {
            Poll::Ready(true) => {}
            Poll::Ready(false) => return Ok(None),
            Poll::Pending => return Ok(Some(Until::Woken)),
        }
        if self.current.is_none() && out.step().room > 0 {
            if self.pieces.poll_room(&out.step().waker).is_pending() {
                return Ok(Some(Until::Woken));
            }
            self.current = self.read_piece()?;
            if self.current.is_none() {
                return Ok(None);
            }
        }
        self.current.take_if(|cursor| cursor.give_lines(&mut self.early_stop, out));
        Ok((!self.early_stop.is_reached()).then_some(Until::Room))
    }

    /// Returns whether to go on. After a last line that has no ending, the tracker is not asked,
    /// since nobody could go on from there.
    fn ask_tracker(&mut self, waker: &Waker) -> Result<Poll<bool>, LineError> {
        let Some(mut tracker) = self.tracker.take() else { return Ok(Poll::Ready(true)) };
        let position = self.position()?;
        let answer =
            if self.has_given_all() { false.into() } else { tracker.poll_go_on(position, waker) };
        self.tracker = Some(tracker);
        Ok(answer)
    }

    fn has_given_all(&self) -> bool {
        self.current.is_none() && self.reader.has_ended()
    }

    /// Returns the place after the lines that have been given.
    fn position(&mut self) -> Result<LinePosition, LineError> {
        let Some(Cursor { piece, next }) = &self.current else {
            self.reader.skip_excess().map_err(in_line(self.count))?;
            return Ok(LinePosition { lines: self.count, bytes: self.reader.consumed });
        };
        // A byte-order mark counts as a part of the first line.
        let given = if next.index == 0 { 0 } else { next.start as usize };
        let bytes = self.reader.consumed - (piece.bytes().len() - given) as u64;
        Ok(LinePosition { lines: piece.first_number - 1 + u64::from(next.index), bytes })
    }

    /// Adds the next piece to the table. Returns its first line, or `None` at the end.
    fn read_piece(&mut self) -> Result<Option<Cursor>, LineError> {
        self.reader.skip_excess().map_err(in_line(self.count))?;
        let bytes = self.reader.read_piece().map_err(in_line(self.count + 1))?;
        let has_mark = self.count == 0 && bytes.starts_with(BYTE_ORDER_MARK);
        let start = if has_mark { BYTE_ORDER_MARK.len() } else { 0 };
        if start == bytes.len() {
            return Ok(None);
        }
        let lines = memchr_iter(b'\n', &bytes).count() + usize::from(!bytes.ends_with(b"\n"));
        let piece = Arc::new(Piece::new(bytes, self.count + 1, self.is_text));
        self.count += lines as u64;
        let key = self.pieces.insert(piece.clone(), lines);
        Ok(Some(Cursor {
            piece,
            next: Line { piece: key, index: 0, start: start as u32, length: 0 },
        }))
    }
}

fn in_line(number: u64) -> impl Fn(io::Error) -> LineError {
    move |error| LineError { number, source: error.into() }
}

impl Cursor {
    /// Gives lines as far as they are wanted and there is room. Returns whether none is left.
    fn give_lines(&mut self, early_stop: &mut EarlyStop, out: &mut Emitter<'_, Line>) -> bool {
        let bytes = self.piece.bytes();
        let mut next = self.next;
        let mut lines = std::iter::from_fn(|| {
            let rest = &bytes[next.start as usize..];
            if rest.is_empty() || early_stop.is_reached() {
                return None;
            }
            let (length, with_ending) = match memchr(b'\n', rest) {
                Some(end) => (end - usize::from(rest[..end].ends_with(b"\r")), end + 1),
                None => (rest.len(), rest.len()),
            };
            let line = Ok::<_, Infallible>(Line { length: length as u32, ..next });
            early_stop.count(&line);
            next.index += 1;
            next.start += with_ending as u32;
            Some(line)
        });
        let Ok(_has_ended) = out.emit_from(&mut lines);
        self.next = next;
        next.start as usize == bytes.len()
    }
}

impl Operator for LineSource<'_> {
    type In = ();
    type Out = Line;
    const STYLE: Style = Style::Async;

    fn on_message(&mut self, (): (), out: &mut Emitter<'_, Line>) -> Result<()> {
        self.pull(out)
    }

    fn on_event(&mut self, _: OperatorEvent, out: &mut Emitter<'_, Line>) -> Result<()> {
        self.pull(out)
    }
}
