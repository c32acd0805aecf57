//! The pieces of text whose lines are in flight.
//!
//! A piece is freed when the lanes have reported all its lines as lent. The table also bounds the
//! bytes in flight, since a stage's capacity counts lines and would let thousands of huge ones pile
//! up.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, Waker};

use concrt_scheduler::internal::sync::Lock;
use slab::Slab;

/// No more is read while the pieces have this many bytes, unless lanes would lack lines.
const MOST_BYTES: usize = 4 << 20;

/// Consecutive lines with their endings.
pub(crate) struct Piece {
    contents: Contents,
    /// The number of the piece's first line. The first line of the input has the number 1.
    pub(super) first_number: u64,
}

enum Contents {
    /// Lines that are known to be UTF-8. One check of a piece is much faster than one of each line.
    Text(String),
    Bytes(Vec<u8>),
}

impl Piece {
    /// `is_text` says whether the lines are wanted as text.
    pub(super) fn new(bytes: Vec<u8>, first_number: u64, is_text: bool) -> Self {
        let checked = if is_text {
            String::from_utf8(bytes).map_err(|bad| bad.into_bytes())
        } else {
            Err(bytes)
        };
        Self { contents: checked.map_or_else(Contents::Bytes, Contents::Text), first_number }
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        match &self.contents {
            Contents::Text(text) => text.as_bytes(),
            Contents::Bytes(bytes) => bytes,
        }
    }

    pub(crate) fn byte_line(&self, range: Range<usize>) -> Option<&[u8]> {
        self.bytes().get(range)
    }

    /// Returns `None` if the line is not UTF-8.
    pub(crate) fn text_line(&self, range: Range<usize>) -> Option<&str> {
        match &self.contents {
            Contents::Text(text) => text.get(range),
            Contents::Bytes(bytes) => str::from_utf8(&bytes[range]).ok(),
        }
    }
}

pub(crate) struct Pieces {
    table: Lock<Table>,
    /// This many pieces may be held, whatever their size. An idle lane has not reported the lines
    /// of its latest piece, so this must exceed the number of lanes.
    least_pieces: usize,
}

#[derive(Default)]
struct Table {
    /// Each piece, with the number of its lines that have not been reported as lent.
    entries: Slab<(Arc<Piece>, usize)>,
    bytes: usize,
    /// Set while the source waits for room.
    source: Option<Waker>,
}

impl Pieces {
    /// `width` is that of the stage that takes the lines.
    pub(crate) fn new(width: usize) -> Arc<Self> {
        Arc::new(Self { table: Lock::default(), least_pieces: width.saturating_mul(2) })
    }

    /// Is ready when another piece may be read.
    pub(super) fn poll_room(&self, waker: &Waker) -> Poll<()> {
        let mut table = self.table.lock();
        if self.has_room(&table) {
            return Poll::Ready(());
        }
        table.source.get_or_insert_with(|| waker.clone());
        Poll::Pending
    }

    fn has_room(&self, table: &Table) -> bool {
        table.bytes < MOST_BYTES || table.entries.len() < self.least_pieces
    }

    /// Adds a piece of so many `lines`, and returns its key.
    pub(super) fn insert(&self, piece: Arc<Piece>, lines: usize) -> u32 {
        let mut table = self.table.lock();
        table.bytes += piece.bytes().len();
        u32::try_from(table.entries.insert((piece, lines))).expect("far fewer lines are in flight")
    }

    pub(super) fn get(&self, key: u32) -> Arc<Piece> {
        self.table.lock().entries[key as usize].0.clone()
    }

    /// Records that `count` more lines of a piece have been lent.
    pub(super) fn report_lent(&self, key: u32, count: usize) {
        let mut table = self.table.lock();
        let (_, unlent) = &mut table.entries[key as usize];
        *unlent -= count;
        if *unlent > 0 {
            return;
        }
        let (piece, _) = table.entries.remove(key as usize);
        table.bytes -= piece.bytes().len();
        let source = if self.has_room(&table) { table.source.take() } else { None };
        drop(table);
        if let Some(source) = source {
            source.wake();
        }
    }
}
