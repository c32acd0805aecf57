//! The exclusive lock.

use std::fmt;

use concrt_scheduler::internal::sync::Lock;
use concrt_scheduler::{Result, Wait};

use super::turnstile::{Access, Admission, Turnstile};
use super::{ADMITTED, guard};

/// A fair lock. A task that waits for it leaves its virtual processor to others, and its guard may
/// be held across any wait. It is not reentrant, and a panic does not poison it.
///
/// ```
/// use concrt_parallel::{CriticalSection, try_parallel_for};
///
/// let log = CriticalSection::new(Vec::new());
/// try_parallel_for(0..10, |index| Ok(log.lock()?.push(index)))?;
/// assert_eq!(log.into_inner().len(), 10);
/// # Ok::<(), concrt_parallel::scheduler::Error>(())
/// ```
#[doc(alias = "critical_section", alias = "Mutex")]
pub struct CriticalSection<T> {
    turnstile: Turnstile,
    value: Lock<Option<Box<T>>>,
}

/// Access to the value of a [`CriticalSection`], until it is dropped.
#[must_use = "the lock is released at once if the guard is not kept"]
#[doc(alias = "scoped_lock")]
pub struct CriticalSectionGuard<'a, T> {
    value: Option<Box<T>>,
    home: &'a Lock<Option<Box<T>>>,
    _admission: Admission<'a>,
}

impl<T: Send> CriticalSection<T> {
    /// An unlocked one.
    #[track_caller]
    pub fn new(value: T) -> Self {
        Self { turnstile: Turnstile::new(), value: Lock::new(Some(Box::new(value))) }
    }

    /// Waits for the lock.
    ///
    /// # Errors
    /// Those of [`Wait::block`].
    pub fn lock(&self) -> Result<CriticalSectionGuard<'_, T>> {
        self.try_lock().map_or_else(|| self.lock_async().block(), Ok)
    }

    /// The future form of [`lock`](Self::lock).
    pub fn lock_async(&self) -> Wait<'_, CriticalSectionGuard<'_, T>> {
        self.turnstile.enter(Access::Exclusive, |admission| self.guard(admission))
    }

    /// Takes the lock if it is free and nobody waits for it.
    pub fn try_lock(&self) -> Option<CriticalSectionGuard<'_, T>> {
        self.turnstile.try_enter(Access::Exclusive).map(|admission| self.guard(admission))
    }

    /// The value.
    ///
    /// # Panics
    /// If a guard was leaked.
    pub fn into_inner(self) -> T {
        *self.value.lock().take().expect("a guard was leaked")
    }

    fn guard<'a>(&'a self, _admission: Admission<'a>) -> CriticalSectionGuard<'a, T> {
        CriticalSectionGuard {
            value: Some(self.value.lock().take().expect(ADMITTED)),
            home: &self.value,
            _admission,
        }
    }
}

impl<T: Default + Send> Default for CriticalSection<T> {
    #[track_caller]
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> fmt::Debug for CriticalSection<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CriticalSection").finish_non_exhaustive()
    }
}

guard!(mut CriticalSectionGuard);

impl<T> Drop for CriticalSectionGuard<'_, T> {
    fn drop(&mut self) {
        *self.home.lock() = self.value.take();
    }
}
