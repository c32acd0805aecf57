//! The last link, which calls the consumer.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use concrt_scheduler::internal::{Interrupt, error, release_endings};
use concrt_scheduler::{ErrorKind, Result};

use super::Shared;
use super::link::{BoxLink, Link, Sink};
use crate::core::{Consumer, Owner};
use crate::pipeline::assembly::Assembly;

pub(super) type Payload = Box<dyn Any + Send>;

pub(super) struct Consume<F> {
    each: F,
    consumer: Option<Rc<Consumer>>,
    /// It has a consumer to count for, or a stop to look out for.
    is_watched: bool,
}

impl<F> Consume<F> {
    pub(super) fn new(each: F, consumer: Option<Rc<Consumer>>, can_be_stopped: bool) -> Self {
        Self { is_watched: can_be_stopped || consumer.is_some(), each, consumer }
    }

    #[inline(always)]
    fn call<T>(&mut self, result: T, shared: &Shared)
    where
        F: FnMut(T) -> Result<()>,
    {
        // The stages that it would unwind through would take the panic for their own.
        match catch_unwind(AssertUnwindSafe(|| (self.each)(result))) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => shared.end_at(0, Err(error)),
            Err(panic) => hold(panic, shared),
        }
    }

    #[inline(never)]
    fn call_watched<T>(&mut self, result: T, shared: &Shared)
    where
        F: FnMut(T) -> Result<()>,
    {
        if let Err(stop) = Interrupt::check() {
            return shared.end_at(0, Err(stop));
        }
        self.consumer.as_ref().inspect(|consumer| consumer.count(1));
        self.call(result, shared);
    }
}

#[cold]
fn hold(panic: Payload, shared: &Shared) {
    shared.panic.set(Some(panic));
    let failure = error(ErrorKind::Panicked, None, "the pipeline's consumer panicked");
    release_endings(Some(&failure));
    shared.end_at(0, Err(failure));
}

impl<'a, 'env, T, F: FnMut(T) -> Result<()>> Sink<'a, 'env, T> for Consume<F> {
    fn push(&mut self, result: T, shared: &Shared) {
        if self.is_watched { self.call_watched(result, shared) } else { self.call(result, shared) }
    }
}

impl<'a, 'env, F> Link<'a, 'env> for Consume<F> {
    fn resume(&mut self, _: &Shared) {}

    fn is_through(&self) -> bool {
        true
    }

    fn close(&mut self, _: bool, _: &Shared) {}

    fn retire(self: Box<Self>, _: Owner) -> (Option<BoxLink<'a, 'env>>, Result<()>) {
        (None, Ok(()))
    }

    fn into_block(self: Box<Self>, _: &mut Assembly<'_, 'env>) -> Option<BoxLink<'a, 'env>> {
        None
    }
}
