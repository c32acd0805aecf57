//! Takes the messages of any number of sources, in turn from those that have some.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use concrt_scheduler::ErrorKind;

use super::side::Side;
use super::{Selector, When};
use crate::block::{AnyOutlet, Attempt, Reservation, Reserved, Setup};
use crate::chunk::Buffer;

struct Merger {
    sides: Vec<Side>,
    /// The index of the side whose turn is next.
    turn: Arc<AtomicUsize>,
}

/// A source that is named twice counts once.
pub(crate) fn build(setup: Setup, sources: Vec<AnyOutlet>, limit: u64) -> AnyOutlet {
    super::build(setup, (When::WhileRoom, limit), |block| {
        let mut seen = std::collections::HashSet::new();
        let sources = sources.into_iter().filter(|it| seen.insert(Arc::as_ptr(it.block()).addr()));
        let sides = sources.map(|source| Side::new(source, block)).collect();
        Ok(Box::new(Merger { sides, turn: Arc::default() }))
    })
}

impl Selector for Merger {
    fn select(&mut self) -> Attempt<Reservation> {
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

struct InTurn {
    /// The sides that have messages left, with their indices, in the order of their turns.
    ready: VecDeque<(usize, Reservation)>,
    turn: Arc<AtomicUsize>,
}

impl Reserved for InTurn {
    fn available(&self) -> usize {
        self.ready.iter().map(|(_, side)| side.available()).sum()
    }

    fn take(&mut self, mut count: usize, into: &mut Buffer) {
        while count > 0 {
            let (index, mut side) = self.ready.pop_front().expect("one is available");
            let taken = if self.ready.is_empty() { count } else { 1 };
            side.take(taken, into);
            count -= taken;
            self.turn.store(index + 1, Relaxed);
            if side.available() > 0 {
                self.ready.push_back((index, side));
            }
        }
    }
}
