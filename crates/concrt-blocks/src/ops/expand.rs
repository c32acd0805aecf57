//! Recursion: a call may add more work, and the run ends when none is left.
//!
//! The work waits in a stack that the lanes share. It never passes through a block, so no capacity
//! limits it and no cycle can fill up. A source only sends the lanes *tickets*, which are empty
//! messages. A lane that gets a ticket takes the newest item at that moment, if there is one, so
//! the traversal is depth-first however many tickets are in flight.

use std::sync::Arc;
use std::task::{Poll, Waker};

use concrt_scheduler::BoxError;
use concrt_scheduler::internal::sync::Lock;

use super::flat_map::flat_map;
use crate::stage::Operator;

/// The source keeps this many tickets in flight for each waiting item. A depth-first stack is
/// short, so with one each the lanes would keep waiting for the source, which halves the speed of
/// calls of 1 µs.
const TICKETS_FOR_AN_ITEM: usize = 16;

/// The items that wait for a call.
pub(crate) struct WorkList<I>(Lock<WorkListState<I>>);

struct WorkListState<I> {
    stack: Vec<I>,
    /// How many tickets are in flight. While the source waits, there is one for each item at least.
    tickets: usize,
    /// How many items are on the stack or in a call.
    unfinished: usize,
    /// Set while the source waits for more items or for the end.
    source: Option<Waker>,
}

impl<I> WorkList<I> {
    pub(crate) fn new(mut roots: Vec<I>) -> Arc<Self> {
        roots.reverse();
        let state =
            WorkListState { unfinished: roots.len(), stack: roots, tickets: 0, source: None };
        Arc::new(Self(Lock::new(state)))
    }

    /// Polls for the source's next ticket. Is ready with `None` when all work is finished.
    pub(crate) fn poll_ticket(&self, waker: &Waker) -> Poll<Option<()>> {
        let mut state = self.0.lock();
        if state.tickets < state.stack.len().saturating_mul(TICKETS_FOR_AN_ITEM) {
            state.tickets += 1;
            Poll::Ready(Some(()))
        } else if state.unfinished == 0 {
            Poll::Ready(None)
        } else {
            state.source.get_or_insert_with(|| waker.clone());
            Poll::Pending
        }
    }

    /// Uses up a ticket, and takes the newest item.
    fn take(&self) -> Option<I> {
        let mut state = self.0.lock();
        state.tickets -= 1;
        state.stack.pop()
    }
}

/// A running call. When it ends, even in an error or a panic, the items that it has found are added
/// to the list.
struct Visit<'a, I> {
    list: &'a WorkList<I>,
    found: &'a mut Vec<I>,
}

impl<I> Drop for Visit<'_, I> {
    fn drop(&mut self) {
        let count = self.found.len();
        let mut state = self.list.0.lock();
        state.stack.extend(self.found.drain(..).rev());
        state.unfinished = state.unfinished + count - 1;
        let source = if count > 0 || state.unfinished == 0 { state.source.take() } else { None };
        drop(state);
        if let Some(source) = source {
            source.wake();
        }
    }
}

/// Calls `function` on an item of `list` for each ticket, and gives the items of its result.
pub(crate) fn expand<I: Send, R>(
    list: Arc<WorkList<I>>,
    function: impl Fn(I, &mut Vec<I>) -> Result<R, BoxError> + Send,
) -> impl Operator<In = (), Out = R::Item> + Send
where
    R: IntoIterator<Item: Send + 'static, IntoIter: Send>,
{
    let mut found = Vec::new();
    flat_map(move |()| {
        let results = list.take().map(|item| {
            let visit = Visit { list: &list, found: &mut found };
            function(item, visit.found).map(R::into_iter)
        });
        Ok(results.transpose()?.into_iter().flatten().map(Ok))
    })
}
