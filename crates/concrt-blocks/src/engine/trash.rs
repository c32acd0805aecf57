//! Values that were let go under a lock, and are dropped after it.

use std::collections::VecDeque;

use concrt_scheduler::Result;
use concrt_scheduler::internal::catch;

type Disposal = Box<dyn FnOnce() -> Result<()> + Send>;

/// It is one word while empty.
#[derive(Default)]
#[expect(clippy::box_collection)]
pub(crate) struct Trash(Option<Box<Vec<Disposal>>>);

impl Trash {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn add(&mut self, value: impl Send + 'static) {
        self.0.get_or_insert_default().push(Box::new(|| catch(|| drop(value))));
    }

    /// The messages are dropped one by one, since two panics in one `drop` would abort.
    pub(crate) fn add_all<T: Send + 'static>(&mut self, messages: VecDeque<T>) {
        if !messages.is_empty() {
            let dispose = || all(messages.into_iter().map(|message| catch(|| drop(message))));
            self.0.get_or_insert_default().push(Box::new(dispose));
        }
    }

    /// Drops everything, and returns the first panic.
    pub(crate) fn dispose(self) -> Result<()> {
        all(self.0.into_iter().flat_map(|disposals| *disposals).map(|dispose| dispose()))
    }
}

/// Unlike `collect`, it goes on after an error.
fn all(outcomes: impl Iterator<Item = Result<()>>) -> Result<()> {
    outcomes.reduce(Result::and).unwrap_or(Ok(()))
}
