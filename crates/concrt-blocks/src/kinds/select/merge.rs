//! Takes the messages of any number of sources, in turn from those that have some.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use concrt_scheduler::ErrorKind;

use super::side::Side;
use super::{Selector, WHILE_ROOM};
use crate::core::{Attempt, Outlet, Reservation, Reserved, Setup};

struct Merger<T> {
    sides: Vec<Side<T>>,
    /// The index of the side whose turn is next.
    turn: Arc<AtomicUsize>,
}

/// A source that is named twice counts once.
pub(crate) fn build<T: Send + 'static>(
    setup: Setup<Infallible>,
    sources: Vec<Outlet<T>>,
) -> Outlet<T> {
    super::build::<_, WHILE_ROOM>(setup, |block| {
        let mut seen = std::collections::HashSet::new();
        let sources = sources.into_iter().filter(|it| seen.insert(Arc::as_ptr(&it.port).addr()));
        let sides = sources.map(|source| Side::new(source, block)).collect();
        Ok(Box::new(Merger { sides, turn: Arc::default() }))
    })
}

impl<T: Send + 'static> Selector<T> for Merger<T> {
    fn select(&mut self) -> Attempt<Reservation<T>> {
        let (count, turn) = (self.sides.len(), self.turn.load(Relaxed));
        let (mut ready, mut otherwise) = (VecDeque::new(), None);
        for index in (0..count).map(|offset| (turn + offset) % count) {
            match (self.sides[index].watched().reserve(), &otherwise) {
                (Attempt::Got(reserved), _) => ready.push_back((index, reserved)),
                (Attempt::Ended(end), _) if end.kind() != ErrorKind::Closed => {
                    return Attempt::Ended(end);
                }
                (nothing, None | Some(Attempt::Ended(_))) => otherwise = Some(nothing),
                _ => {}
            }
        }
        match otherwise.filter(|_| ready.is_empty()) {
            Some(nothing) => nothing,
            None => Attempt::Got(Box::new(InTurn { ready, turn: self.turn.clone() })),
        }
    }

    fn is_canceled(&self) -> bool {
        self.sides.iter().any(Side::is_canceled)
    }

    fn width(&self) -> usize {
        1
    }
}

struct InTurn<T> {
    /// The sides that have messages left, with their indices, in the order of their turns.
    ready: VecDeque<(usize, Reservation<T>)>,
    turn: Arc<AtomicUsize>,
}

impl<T> Reserved<T> for InTurn<T> {
    fn available(&self) -> usize {
        self.ready.iter().map(|(_, side)| side.available()).sum()
    }

    fn take(&mut self) -> T {
        let (index, mut side) = self.ready.pop_front().expect("one is available");
        self.turn.store(index + 1, Relaxed);
        let message = side.take();
        if side.available() > 0 {
            self.ready.push_back((index, side));
        }
        message
    }
}
