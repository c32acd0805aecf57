//! Where a stage keeps its state between calls, so that a checkpoint can reach it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Locks `mutex`. No lock of this crate guards a value that a panic could leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value that its users take turns with: a stage in its calls, and a checkpoint while no stage
/// has a call. Each takes the value out, so that no user code runs under the lock.
pub(crate) struct Shelf<T>(Arc<Mutex<Option<T>>>);

impl<T> Shelf<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(Some(value))))
    }

    /// Takes the value, which the caller must [`put`](Self::put) back unless the run fails.
    pub(crate) fn take(&self) -> T {
        self.take_if_there().expect("a stage and a checkpoint take turns")
    }

    /// Takes the value, unless a panic has lost it.
    pub(crate) fn take_if_there(&self) -> Option<T> {
        lock(&self.0).take()
    }

    pub(crate) fn put(&self, value: T) {
        *lock(&self.0) = Some(value);
    }

    #[inline]
    pub(crate) fn with<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        let mut value = self.take();
        let result = f(&mut value);
        self.put(value);
        result
    }
}

impl<T> Clone for Shelf<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
