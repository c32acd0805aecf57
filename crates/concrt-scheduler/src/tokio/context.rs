//! Which runtime async code is run in.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll};

use ::tokio::runtime::{EnterGuard, Handle};
use pin_project_lite::pin_project;

use super::unconstrained;
use crate::error::catch;
use crate::sync::local;

local! {
    /// The thread is a worker that is in a runtime for its whole life, which comes before any other.
    static HAS_OWN: Cell<bool> = Cell::new(false);
}

/// The tokio runtime that something was built in, if any.
#[derive(Clone, Debug, Default)]
pub struct TokioContext(pub(crate) Option<Handle>);

impl TokioContext {
    /// The one that the calling thread is in.
    #[inline]
    pub fn current() -> Self {
        Self(Handle::try_current().ok())
    }

    /// This one, unless it is none.
    pub fn or(self, other: impl FnOnce() -> Self) -> Self {
        if self.0.is_some() { self } else { other() }
    }

    /// Runs `call` in it, unless this is a worker with a runtime of its own.
    #[inline(always)]
    pub fn in_scope<R>(&self, call: impl FnOnce() -> R) -> R {
        let _entered = self.enter();
        call()
    }

    /// For a destructor, which may run while its thread ends. By then tokio would panic.
    pub fn in_last_scope(&self, call: impl FnOnce()) {
        let is_too_late = || Handle::try_current().is_err_and(|it| it.is_thread_local_destroyed());
        if self.0.is_none() || is_too_late() { call() } else { self.in_scope(call) }
    }

    #[inline]
    fn enter(&self) -> Option<EnterGuard<'_>> {
        self.0.as_ref().filter(|_| HAS_OWN.try_with(Cell::get) == Ok(false)).map(Handle::enter)
    }

    /// Has `future` polled in it, and dropped in it too, since a destructor may spawn a task.
    pub fn around<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        Around { future: Some(future), context: self }
    }

    /// Runs a worker's whole life in it, or else in the runtime that the thread is in already.
    pub(crate) fn adopt(&self, shift: impl FnOnce()) {
        let _entered = self.0.as_ref().map(Handle::enter);
        HAS_OWN.with(|has_own| has_own.set(Handle::try_current().is_ok()));
        // A wrapper may run the worker inside `block_on`, whose budget would never be renewed.
        unconstrained(shift);
    }
}

pin_project! {
    struct Around<F> {
        #[pin]
        future: Option<F>,
        context: TokioContext,
    }

    impl<F> PinnedDrop for Around<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            _ = catch(|| this.context.in_last_scope(|| this.future.set(None)));
        }
    }
}

impl<F: Future> Future for Around<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let future = this.future.as_pin_mut().expect("only the destructor takes it");
        this.context.in_scope(|| future.poll(cx))
    }
}
