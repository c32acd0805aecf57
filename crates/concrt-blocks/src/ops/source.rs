//! The items of an iterator, as far as a pipeline wants them.

use concrt_scheduler::{BoxError, Event};

use super::flat_map;
use crate::exec::Operator;

/// What ends a source before it runs out.
#[derive(Default)]
pub(crate) struct Cutoff {
    /// How many more items are wanted.
    pub(crate) limit: Option<usize>,
    /// It ends when one of these is set.
    pub(crate) stops: Vec<Event>,
}

impl Cutoff {
    pub(crate) fn is_never(&self) -> bool {
        self.limit.is_none() && self.stops.is_empty()
    }

    pub(crate) fn is_reached(&self) -> bool {
        self.limit == Some(0) || self.stops.iter().any(Event::is_set)
    }

    /// Counts an item, unless it is an error, which either is skipped or ends everything.
    pub(super) fn count<T, E>(&mut self, item: &Result<T, E>) {
        self.limit = self.limit.map(|limit| limit - usize::from(item.is_ok()));
    }

    pub(crate) fn apply<T, E>(
        mut self,
        mut items: impl Iterator<Item = Result<T, E>>,
    ) -> impl Iterator<Item = Result<T, E>> {
        std::iter::from_fn(move || {
            if self.is_reached() { None } else { items.next().inspect(|item| self.count(item)) }
        })
    }
}

/// Gives all of `items` for its one message.
pub(crate) fn source<T>(
    items: impl Iterator<Item = Result<T, BoxError>> + Send,
) -> impl Operator<In = (), Out = T> {
    let mut items = Some(items);
    flat_map(move |()| Ok(items.take().expect("it gets one message")))
}
