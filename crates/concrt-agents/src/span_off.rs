//! What stands in for the span of an agent without the feature `tracing`.

pub(crate) struct Span;

impl Span {
    pub(crate) fn new<'a>(_: impl FnOnce() -> &'a str) -> Self {
        Self
    }

    pub(crate) fn in_scope<R>(&self, f: impl FnOnce() -> R) -> R {
        f()
    }
}
