//! Diagnostics. The feature `tracing` is dealt with here, so that no other file needs a `cfg`.

/// Emits an event at `$level` whose fields are displayed.
#[cfg(feature = "tracing")]
#[doc(hidden)]
#[macro_export]
macro_rules! __trace {
    ($level:ident, $message:literal $(, $field:ident = $value:expr)*) => {
        // A subscriber is user code, and this may be a worker between two tasks.
        _ = $crate::internal::catch(|| {
            $crate::internal::tracing::$level!($($field = %$value,)* $message)
        })
    };
}

/// Does nothing, but keeps its arguments checked.
#[cfg(not(feature = "tracing"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __trace {
    ($level:ident, $message:literal $(, $field:ident = $value:expr)*) => {
        if false { $(let _ = &$value;)* }
    };
}

/// Tells the user, on standard error, of a hang that no call can return as an error.
pub fn complain(message: &str) {
    use std::io::Write;
    // `eprintln!` panics if that fails, and a test's capture would lose it in a hang.
    _ = writeln!(std::io::stderr(), "concrt: {message}");
}

pub use crate::__trace as trace;
