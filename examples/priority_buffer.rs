//! A block of one's own, with no lock and no unsafe code: a buffer that gives the most urgent
//! message first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use concrt::BoxError;
use concrt::blocks::{Behavior, Emitter};
use concrt::prelude::*;

struct PriorityBuffer<T> {
    waiting: BTreeMap<(Reverse<u8>, u64), T>,
    arrivals: u64,
}

impl<T: Send + 'static> Behavior for PriorityBuffer<T> {
    type In = (u8, T);
    type Out = T;

    fn on_message(
        &mut self,
        (priority, message): (u8, T),
        _: &mut Emitter<'_, T>,
    ) -> Result<(), BoxError> {
        self.arrivals += 1;
        self.waiting.insert((Reverse(priority), self.arrivals), message);
        Ok(())
    }

    /// The choice is put off until somebody wants a message, so a late urgent one still wins.
    fn on_demand(&mut self, out: &mut Emitter<'_, T>) -> Result<(), BoxError> {
        if let Some((_, message)) = self.waiting.pop_first() {
            out.emit(message);
        }
        Ok(())
    }

    fn held(&self) -> usize {
        self.waiting.len()
    }
}

fn main() -> concrt::Result<()> {
    let chores =
        BlockBuilder::new().custom(PriorityBuffer { waiting: BTreeMap::new(), arrivals: 0 });
    for chore in [
        (0, "water the plants"),
        (9, "put out the fire"),
        (0, "sort the mail"),
        (5, "call the plumber"),
    ] {
        chores.send(chore)?;
    }
    chores.close();
    Pipeline::from_source(&chores).for_each(|chore| println!("{chore}"))
}
