//! Locks that wait through the scheduler.
//!
//! A turnstile decides who may enter. The value itself moves into the guard and back, or is shared
//! with it, so no unsafe code is needed.

mod critical_section;
mod reader_writer;
mod turnstile;

pub use critical_section::{CriticalSection, CriticalSectionGuard};
pub use reader_writer::{ReadGuard, ReaderWriterLock, WriteGuard};

const ADMITTED: &str = "the turnstile admits nobody while the value is out";

/// Lets a guard be read, and displays it as its value.
macro_rules! guard {
    ($name:ident) => {
        impl<T> std::ops::Deref for $name<'_, T> {
            type Target = T;

            fn deref(&self) -> &T {
                self.value.as_ref().expect("only the destructor takes it")
            }
        }

        impl<T: std::fmt::Debug> std::fmt::Debug for $name<'_, T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                T::fmt(self, f)
            }
        }
    };
    (mut $name:ident) => {
        guard!($name);

        impl<T> std::ops::DerefMut for $name<'_, T> {
            fn deref_mut(&mut self) -> &mut T {
                self.value.as_mut().expect("only the destructor takes it")
            }
        }
    };
}
use guard;
