//! Events for the feature `tracing`, so that no other file needs a `cfg`.

/// Emits an event at `$level` whose fields are displayed.
#[cfg(feature = "tracing")]
#[doc(hidden)]
#[macro_export]
macro_rules! __trace {
    ($level:ident, $message:literal $(, $field:ident = $value:expr)*) => {
        // A subscriber is user code, and this may be the monitor or a worker between two tasks.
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

/// The span of an agent.
#[derive(Debug)]
pub struct Span(#[cfg(feature = "tracing")] tracing::Span);

#[cfg(feature = "tracing")]
impl Span {
    /// It asks for the name only if somebody listens.
    pub fn new<'a>(name: impl FnOnce() -> &'a str) -> Self {
        Self(tracing::info_span!("agent", name = name()))
    }

    /// Runs `f` inside it.
    pub fn in_scope<R>(&self, f: impl FnOnce() -> R) -> R {
        self.0.in_scope(f)
    }
}

#[cfg(not(feature = "tracing"))]
impl Span {
    /// Nothing.
    pub fn new<'a>(_: impl FnOnce() -> &'a str) -> Self {
        Self()
    }

    /// Runs `f`.
    pub fn in_scope<R>(&self, f: impl FnOnce() -> R) -> R {
        f()
    }
}
