//! Cutting a file into pieces of whole lines, and passing those between threads on crossbeam.

use std::io::{self, BufRead, BufReader, Read};
use std::thread;

use crossbeam_channel::bounded;

use super::WIDTH;

const PIECE_SIZE: usize = 256 << 10;

/// Whole lines, with their endings.
pub struct Piece(Vec<u8>);

impl Piece {
    pub fn lines(&self) -> impl Iterator<Item = &str> {
        let text = str::from_utf8(&self.0).expect("the input is text");
        self.ranges().map(|range| &text[range])
    }

    #[cfg(feature = "etl")]
    pub fn byte_lines(&self) -> impl Iterator<Item = &[u8]> {
        self.ranges().map(|range| &self.0[range])
    }

    #[cfg(feature = "etl")]
    pub fn count_lines(&self) -> usize {
        memchr::memchr_iter(b'\n', &self.0).count()
    }

    fn ranges(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        let mut start = 0;
        memchr::memchr_iter(b'\n', &self.0)
            .map(move |end| std::mem::replace(&mut start, end + 1)..end)
    }
}

pub fn pieces(reader: impl Read) -> impl Iterator<Item = io::Result<Piece>> {
    let mut reader = BufReader::new(reader);
    let mut read_piece = move || {
        let mut bytes = Vec::with_capacity(PIECE_SIZE + 1024);
        reader.by_ref().take(PIECE_SIZE as u64).read_to_end(&mut bytes)?;
        reader.read_until(b'\n', &mut bytes)?;
        Ok((!bytes.is_empty()).then_some(Piece(bytes)))
    };
    std::iter::from_fn(move || read_piece().transpose())
}

/// Calls `map` on the lines on several threads, and `consume` on the results in their order.
pub fn map_lines<T: Send>(
    reader: impl Read + Send,
    map: impl Fn(&str) -> T + Sync,
    mut consume: impl FnMut(T),
) {
    // Each piece has a channel for its results, and those channels are queued in order.
    let (to_workers, work) = bounded::<(Piece, crossbeam_channel::Sender<Vec<T>>)>(WIDTH);
    let (to_consumer, in_order) = bounded(4 * WIDTH);
    thread::scope(|scope| {
        for _ in 0..WIDTH {
            scope.spawn(|| {
                for (piece, done) in &work {
                    _ = done.send(piece.lines().map(&map).collect());
                }
            });
        }
        scope.spawn(move || {
            for piece in pieces(reader) {
                let (done, results) = bounded(1);
                _ = to_workers.send((piece.expect("the input can be read"), done));
                _ = to_consumer.send(results);
            }
        });
        for results in in_order {
            results.recv().expect("nothing panics").into_iter().for_each(&mut consume);
        }
    });
}

/// Folds the lines into a state on each of several threads, and returns the states.
pub fn fold_lines<S: Default + Send>(
    reader: impl Read,
    fold: impl Fn(&mut S, &str) + Sync,
) -> Vec<S> {
    let (to_workers, work) = bounded::<Piece>(2 * WIDTH);
    thread::scope(|scope| {
        let fold_pieces = || {
            let mut state = S::default();
            for piece in &work {
                piece.lines().for_each(|line| fold(&mut state, line));
            }
            state
        };
        let workers = [(); WIDTH].map(|()| scope.spawn(fold_pieces));
        for piece in pieces(reader) {
            _ = to_workers.send(piece.expect("the input can be read"));
        }
        drop(to_workers);
        workers.map(|worker| worker.join().expect("nothing panics")).into()
    })
}
