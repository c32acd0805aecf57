//! Splits what a reader gives into lines, without allocating for each.
//!
//! The text is read in *pieces* of whole lines, which wait in a table. A [`Line`] is a message of a
//! few numbers that say where it lies, so the engine chunks and orders lines as it does any other
//! messages. Each lane has a [`Lender`], which turns lines into slices. No line touches a reference
//! count, which would cost more than all the rest of its way.
//!
//! The source fails only if the reader does. A line that is too long or is not UTF-8 is passed on
//! as well, and fails in the stage that looks at it, whose error policy then applies.

mod lender;
mod pieces;
mod reader;
mod source;
mod tracker;

use concrt_scheduler::BoxError;

pub(crate) use self::lender::{Lender, LineLimit, View};
pub(crate) use self::pieces::{Piece, Pieces};
pub(crate) use self::reader::PieceReader;
pub(crate) use self::source::LineSource;
pub use self::tracker::{LinePosition, LineTracker};

/// The highest limit on a line's length, so that every position in a piece fits a `u32`.
pub(crate) const LONGEST_LINE: usize = 1 << 30;

/// One line, without its ending. Of a line that is too long, this is only the beginning.
#[derive(Clone, Copy)]
pub(crate) struct Line {
    /// The key of the line's piece in [`Pieces`].
    piece: u32,
    /// How many lines of the piece come before this one.
    index: u32,
    start: u32,
    length: u32,
}

/// A failure that concerns one line.
#[derive(Debug, thiserror::Error)]
#[error("line {number}: {source}")]
struct LineError {
    number: u64,
    source: BoxError,
}
