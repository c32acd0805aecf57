//! Takes the messages of two sources, from each in turn while both have some.

use std::convert::Infallible;

use concrt_scheduler::ErrorKind;

use super::side::Side;
use super::{Selector, WHILE_ROOM};
use crate::core::{Attempt, Outlet, Reservation, Reserved, Setup};

/// The side whose turn it is comes first.
struct Merger<T>([Side<T>; 2]);

pub(crate) fn build<T: Send + 'static>(
    setup: Setup<Infallible>,
    sources: [Outlet<T>; 2],
) -> Outlet<T> {
    super::build::<_, WHILE_ROOM>(setup, |block| {
        Ok(Box::new(Merger(sources.map(|source| Side::new(source, block)))))
    })
}

impl<T: Send + 'static> Selector<T> for Merger<T> {
    fn select(&mut self) -> Attempt<Reservation<T>> {
        use Attempt::{Ended, Got};
        match self.0.each_mut().map(|side| side.watched().reserve()) {
            [Ended(end), _] | [_, Ended(end)] if end.kind() != ErrorKind::Closed => Ended(end),
            [Got(first), Got(second)] => {
                self.0.reverse();
                Got(Box::new(Alternating([first, second])))
            }
            [got @ Got(_), _] | [_, got @ Got(_)] => got,
            [Ended(_), other] | [other, _] => other,
        }
    }

    fn is_canceled(&self) -> bool {
        self.0.iter().any(Side::is_canceled)
    }

    fn width(&self) -> usize {
        1
    }
}

struct Alternating<T>([Reservation<T>; 2]);

impl<T> Reserved<T> for Alternating<T> {
    fn available(&self) -> usize {
        self.0.iter().map(|side| side.available()).sum()
    }

    fn take(&mut self) -> T {
        let side = usize::from(self.0[0].available() == 0);
        let message = self.0[side].take();
        self.0.reverse();
        message
    }
}
