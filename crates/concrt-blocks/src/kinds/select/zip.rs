//! Pairs the messages of two sources, and takes none that it cannot pair.

use std::convert::Infallible;
use std::sync::Arc;

use concrt_scheduler::ErrorKind;
use concrt_scheduler::internal::world::rank;

use super::side::Side;
use super::{Selector, WHILE_ROOM};
use crate::core::{Attempt, Outlet, Reservation, Reserved, Setup};

struct Zipper<A, B> {
    left: Side<A>,
    right: Side<B>,
    may_go_quiet: [bool; 2],
}

/// A side's failure counts only if the other has not ended there, so it waits to learn that, unless
/// the other `may_go_quiet`.
pub(crate) fn build<A: Send + 'static, B: Send + 'static>(
    setup: Setup<Infallible>,
    (left, right): (Outlet<A>, Outlet<B>),
    may_go_quiet: [bool; 2],
) -> Outlet<(A, B)> {
    super::build::<_, WHILE_ROOM>(setup, |block| {
        let (left, right) = (Side::new(left, block), Side::new(right, block));
        Ok(Box::new(Zipper { left, right, may_go_quiet }))
    })
}

impl<A: Send + 'static, B: Send + 'static> Selector<(A, B)> for Zipper<A, B> {
    fn select(&mut self) -> Attempt<Reservation<(A, B)>> {
        use Attempt::{Empty, Ended, Got};
        let (left, right) = (self.left.watched(), self.right.watched());
        // As with a join, claims are tried in address order.
        let is_left_first =
            rank(Arc::as_ptr(&left.port).addr()) < rank(Arc::as_ptr(&right.port).addr());
        let pairs = match [left.peek(), right.peek()] {
            [Ended(end), _] | [_, Ended(end)] if end.kind() == ErrorKind::Closed => Ended(end),
            [Ended(failure), Got(()) | Ended(_)] | [Got(()), Ended(failure)] => Ended(failure),
            [Ended(failure), _] if self.may_go_quiet[1] => Ended(failure),
            [_, Ended(failure)] if self.may_go_quiet[0] => Ended(failure),
            [Got(()), Got(())] if is_left_first => {
                left.reserve().and_then(|left| right.reserve().map(|right| Pairs(left, right)))
            }
            [Got(()), Got(())] => {
                right.reserve().and_then(|right| left.reserve().map(|left| Pairs(left, right)))
            }
            _ => Empty,
        };
        pairs.map(|pairs| Box::new(pairs) as _)
    }

    fn is_canceled(&self) -> bool {
        self.left.is_canceled() || self.right.is_canceled()
    }

    fn width(&self) -> usize {
        2
    }
}

struct Pairs<A, B>(Reservation<A>, Reservation<B>);

impl<A, B> Reserved<(A, B)> for Pairs<A, B> {
    fn available(&self) -> usize {
        self.0.available().min(self.1.available())
    }

    fn take(&mut self) -> (A, B) {
        (self.0.take(), self.1.take())
    }
}
