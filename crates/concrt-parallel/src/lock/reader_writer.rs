//! The lock for many readers or one writer.

use std::fmt;
use std::sync::Arc;

use concrt_scheduler::internal::sync::Lock;
use concrt_scheduler::{Result, Wait};

use super::turnstile::{Access, Admission, Turnstile};
use super::{ADMITTED, guard};

/// A fair lock for many readers or one writer: a reader who comes after a waiting writer waits too.
/// Otherwise it is like a [`CriticalSection`](crate::CriticalSection).
///
/// ```
/// let lock = concrt_parallel::ReaderWriterLock::new(1);
/// *lock.write()? += 1;
/// let (a, b) = (lock.read()?, lock.read()?);
/// assert_eq!(*a + *b, 4);
/// # Ok::<(), concrt_parallel::scheduler::Error>(())
/// ```
#[doc(alias = "reader_writer_lock", alias = "RwLock")]
pub struct ReaderWriterLock<T> {
    turnstile: Turnstile,
    value: Lock<Option<Arc<T>>>,
}

/// Shared access to the value of a [`ReaderWriterLock`], until it is dropped.
#[must_use = "the lock is released at once if the guard is not kept"]
#[doc(alias = "scoped_lock_read")]
pub struct ReadGuard<'a, T> {
    /// Dropped before the admission, so a writer finds the value unshared.
    value: Option<Arc<T>>,
    _admission: Admission<'a>,
}

/// Exclusive access to the value of a [`ReaderWriterLock`], until it is dropped.
#[must_use = "the lock is released at once if the guard is not kept"]
pub struct WriteGuard<'a, T> {
    value: Option<T>,
    home: &'a Lock<Option<Arc<T>>>,
    _admission: Admission<'a>,
}

impl<T: Send + Sync> ReaderWriterLock<T> {
    /// An unlocked one.
    #[track_caller]
    pub fn new(value: T) -> Self {
        Self { turnstile: Turnstile::new(), value: Lock::new(Some(Arc::new(value))) }
    }

    /// Waits for shared access.
    ///
    /// # Errors
    /// Those of [`Wait::block`].
    #[doc(alias = "lock_read")]
    pub fn read(&self) -> Result<ReadGuard<'_, T>> {
        self.try_read().map_or_else(|| self.read_async().block(), Ok)
    }

    /// The future form of [`read`](Self::read).
    pub fn read_async(&self) -> Wait<'_, ReadGuard<'_, T>> {
        self.turnstile.enter(Access::Shared, |admission| self.reader(admission))
    }

    /// Takes shared access if no writer has the lock or waits for it.
    pub fn try_read(&self) -> Option<ReadGuard<'_, T>> {
        self.turnstile.try_enter(Access::Shared).map(|admission| self.reader(admission))
    }

    /// Waits for exclusive access.
    ///
    /// # Errors
    /// Those of [`Wait::block`].
    pub fn write(&self) -> Result<WriteGuard<'_, T>> {
        self.try_write().map_or_else(|| self.write_async().block(), Ok)
    }

    /// The future form of [`write`](Self::write).
    pub fn write_async(&self) -> Wait<'_, WriteGuard<'_, T>> {
        self.turnstile.enter(Access::Exclusive, |admission| self.writer(admission))
    }

    /// Takes exclusive access if the lock is free and nobody waits for it.
    pub fn try_write(&self) -> Option<WriteGuard<'_, T>> {
        self.turnstile.try_enter(Access::Exclusive).map(|admission| self.writer(admission))
    }

    /// The value.
    ///
    /// # Panics
    /// If a guard was leaked.
    pub fn into_inner(self) -> T {
        self.take().expect("a guard was leaked")
    }

    fn take(&self) -> Option<T> {
        self.value.lock().take().and_then(Arc::into_inner)
    }

    fn reader<'a>(&'a self, _admission: Admission<'a>) -> ReadGuard<'a, T> {
        ReadGuard { value: Some(self.value.lock().clone().expect(ADMITTED)), _admission }
    }

    fn writer<'a>(&'a self, _admission: Admission<'a>) -> WriteGuard<'a, T> {
        WriteGuard { value: Some(self.take().expect(ADMITTED)), home: &self.value, _admission }
    }
}

impl<T: Default + Send + Sync> Default for ReaderWriterLock<T> {
    #[track_caller]
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> fmt::Debug for ReaderWriterLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReaderWriterLock").finish_non_exhaustive()
    }
}

guard!(ReadGuard);
guard!(mut WriteGuard);

impl<T> Drop for WriteGuard<'_, T> {
    fn drop(&mut self) {
        let value = self.value.take().map(Arc::new);
        *self.home.lock() = value;
    }
}
