//! The real primitives.

pub(super) use std::sync as base;
pub use std::sync::atomic;
pub(super) use std::thread;

pub use crossbeam_deque::{Injector, Steal, Stealer, Worker as Deque};
pub use crossbeam_queue::SegQueue;
pub use crossbeam_utils::CachePadded;

pub use super::spin::{Guard, Lock};

/// Declares a thread-local with a constant initialiser.
#[doc(hidden)]
#[macro_export]
macro_rules! __local {
    ($($(#[$doc:meta])* $vis:vis static $name:ident: $type:ty = $value:expr;)+) => {
        ::std::thread_local! { $($(#[$doc])* $vis static $name: $type = const { $value };)+ }
    };
}

/// `UnsafeCell` with loom's interface.
#[derive(Debug)]
#[repr(transparent)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline]
    pub fn with_mut<R>(&self, f: impl FnOnce(*mut T) -> R) -> R {
        f(self.0.get())
    }
}
