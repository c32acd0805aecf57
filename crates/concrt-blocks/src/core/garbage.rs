//! Values that were let go under a lock, and are dropped after it.

use concrt_scheduler::internal::world::afresh;
use concrt_scheduler::{Error, Result};

use super::{dropping_after, user_code};

type Disposal = Box<dyn FnOnce() -> Result<()> + Send>;

/// It is one word while empty.
#[derive(Default)]
#[expect(clippy::box_collection)]
pub(crate) struct Garbage(Option<Box<Vec<Disposal>>>);

impl Garbage {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn add(&mut self, value: impl Send + 'static) {
        self.add_all([value]);
    }

    pub(crate) fn add_all(&mut self, values: impl Values) {
        self.add_after(None, values);
    }

    /// Adds the function or state of a block that has ended with `failure`, or normally.
    pub(super) fn add_after(&mut self, failure: Option<Error>, values: impl Values) {
        let values = values.into_iter();
        if values.len() > 0 {
            // One by one, since two panics in one `drop` would abort.
            let dispose = || all(values.map(|value| afresh(|| user_code(|| drop(value)))));
            self.0.get_or_insert_default().push(Box::new(|| dropping_after(failure, dispose)));
        }
    }

    /// Drops everything, and returns the first panic.
    pub(super) fn dispose(self) -> Result<()> {
        all(self.0.into_iter().flat_map(|disposals| *disposals).map(|dispose| dispose()))
    }
}

/// A collection that owns its values.
pub(crate) trait Values: IntoIterator<IntoIter: ExactSizeIterator + Send + 'static> {}

impl<C: IntoIterator<IntoIter: ExactSizeIterator + Send + 'static>> Values for C {}

/// Unlike `collect`, it goes on after an error.
fn all(outcomes: impl Iterator<Item = Result<()>>) -> Result<()> {
    outcomes.reduce(Result::and).unwrap_or(Ok(()))
}
