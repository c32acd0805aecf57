//! A value that the user's code and a checkpoint both use, one at a time.

use std::cell::RefCell;
use std::sync::Mutex;

use crate::shelf::lock;

thread_local! {
    /// The addresses of the values that this thread is using.
    static IN_USE: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

/// A mutex that reports the two mistakes with which its user would wait for ever.
pub(super) struct Exclusive<T>(Mutex<T>);

impl<T> Exclusive<T> {
    pub(super) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    #[inline]
    #[track_caller]
    pub(super) fn with<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        struct EndOfUse;
        impl Drop for EndOfUse {
            fn drop(&mut self) {
                IN_USE.with_borrow_mut(Vec::pop);
            }
        }

        let address = std::ptr::from_ref(self).addr();
        let is_nested = IN_USE.with_borrow_mut(|in_use| {
            in_use.push(address);
            in_use[..in_use.len() - 1].contains(&address)
        });
        let _end = EndOfUse;
        assert!(!is_nested, "`with` was called inside its own function");
        f(&mut lock(&self.0))
    }
}

/// Whether this thread is inside a call of [`Exclusive::with`]. A job that was run there could take
/// no checkpoint.
pub(super) fn is_any_in_use() -> bool {
    IN_USE.with_borrow(|in_use| !in_use.is_empty())
}
