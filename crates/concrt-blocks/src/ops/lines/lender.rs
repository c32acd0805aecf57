//! Lends lines to a user's function.

use std::ops::Range;
use std::sync::Arc;

use concrt_scheduler::BoxError;

use super::pieces::{Piece, Pieces};
use super::{Line, LineError};

/// Returns a line as the user's function sees it, or `None` if it is not UTF-8 and has to be.
pub(crate) type View<L> = fn(&Piece, Range<usize>) -> Option<&L>;

/// How long a line may be, and what becomes of a longer one.
#[derive(Clone, Copy)]
pub(crate) struct LineLimit {
    pub(crate) bytes: usize,
    /// Whether a longer line is cut to the limit. Otherwise it is an error.
    pub(crate) truncates: bool,
}

/// One lane's way to the text of its lines.
pub(crate) struct Lender<L: ?Sized> {
    pieces: Arc<Pieces>,
    view: View<L>,
    limit: LineLimit,
    latest: Option<LatestPiece>,
}

/// The piece of the latest line. Its key cannot be reused until `lent` has been reported.
struct LatestPiece {
    key: u32,
    piece: Arc<Piece>,
    lent: usize,
}

impl<L: ?Sized> Lender<L> {
    pub(crate) fn new(pieces: Arc<Pieces>, view: View<L>, limit: LineLimit) -> Self {
        Self { pieces, view, limit, latest: None }
    }

    /// Calls `f` on `line`, if that is valid. Either error names the line's number.
    #[inline]
    pub(crate) fn lend<U>(
        &mut self,
        line: Line,
        f: impl FnOnce(&L) -> Result<U, BoxError>,
    ) -> Result<U, BoxError> {
        let latest = match &mut self.latest {
            Some(latest) if latest.key == line.piece => latest,
            other => switch_piece(&self.pieces, other, line.piece),
        };
        latest.lent += 1;
        let piece = &*latest.piece;
        let (start, length) = (line.start as usize, line.length as usize);
        if length > self.limit.bytes && !self.limit.truncates {
            let cause = format!("it is longer than the limit of {} bytes", self.limit.bytes);
            return Err(blame(piece, line, cause.into()));
        }
        let range = start..start + length.min(self.limit.bytes);
        match (self.view)(piece, range.clone()) {
            Some(text) => f(text).map_err(|cause| blame(piece, line, cause)),
            None => Err(blame(piece, line, not_utf_8(&piece.bytes()[range]))),
        }
    }
}

#[inline(never)]
fn switch_piece<'a>(
    pieces: &Pieces,
    latest: &'a mut Option<LatestPiece>,
    key: u32,
) -> &'a mut LatestPiece {
    if let Some(previous) = latest.take() {
        pieces.report_lent(previous.key, previous.lent);
    }
    latest.insert(LatestPiece { key, piece: pieces.get(key), lent: 0 })
}

/// Puts the number of `line` before `cause`.
#[cold]
fn blame(piece: &Piece, line: Line, cause: BoxError) -> BoxError {
    Box::new(LineError { number: piece.first_number + u64::from(line.index), source: cause })
}

#[cold]
fn not_utf_8(line: &[u8]) -> BoxError {
    let valid = line.utf8_chunks().next().map_or(0, |chunk| chunk.valid().len());
    format!("byte {} is not UTF-8", valid + 1).into()
}
