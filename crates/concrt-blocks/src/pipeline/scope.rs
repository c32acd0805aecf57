//! Lets blocks, which are `'static`, run closures that borrow.
//!
//! Each closure is boxed with a token, which is dropped after it, and [`scope`] does not return or
//! unwind until every token is gone. That is all that soundness rests on. The box's lifetime is
//! erased rather than the closure's, so a stage still costs one dynamic call per run.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::Arc;

use concrt_scheduler::internal::outwait;
use concrt_scheduler::{BoxError, Event};

use crate::engine::parallel::{Batch, Plain, Scratch};
use crate::engine::serial::{Driver, Hook, Style};
use crate::engine::{Node, Signal, signal};
use crate::{Emitter, block};

pub(super) struct Scope<'env> {
    token: Arc<Token>,
    blocks: RefCell<Vec<Arc<dyn Node>>>,
    /// Invariant, so that `'env` cannot shrink to something that ends inside [`scope`].
    env: PhantomData<&'env mut &'env ()>,
}

/// Sets its event when the last clone is dropped.
struct Token(Event);

impl Drop for Token {
    fn drop(&mut self) {
        self.0.set();
    }
}

/// Runs `body`, and then ends the blocks that it adopted and waits until their closures are dropped.
pub(super) fn scope<'env, R>(body: impl FnOnce(&Scope<'env>) -> R) -> R {
    struct Outwait(Event);
    impl Drop for Outwait {
        fn drop(&mut self) {
            outwait(&self.0);
        }
    }
    struct Stop<'env>(Scope<'env>);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.stop();
        }
    }

    let all_dropped = Outwait(Event::new());
    let scope = Stop(Scope::new(all_dropped.0.clone()));
    body(&scope.0)
}

impl Scope<'static> {
    /// Nothing is borrowed, so nothing needs to be waited for.
    pub(super) fn unending() -> Self {
        Self::new(Event::new())
    }
}

impl<'env> Scope<'env> {
    fn new(all_dropped: Event) -> Self {
        Self { token: Arc::new(Token(all_dropped)), blocks: RefCell::default(), env: PhantomData }
    }

    /// Has `block` ended when the scope ends.
    pub(super) fn adopt(&self, block: Arc<dyn Node>) {
        self.blocks.borrow_mut().push(block);
    }

    /// The blocks are closed first, so that the cancellation does not reach the user's source.
    pub(super) fn stop(&self) {
        let blocks = self.blocks.take();
        blocks.iter().for_each(|block| signal(&**block, Signal::Close));
        blocks.iter().for_each(|block| block::cancel(&**block));
    }

    pub(super) fn serial<I: 'static, O: 'static>(
        &self,
        driver: Box<dyn Driver<I, O> + 'env>,
    ) -> Box<dyn Driver<I, O>> {
        // SAFETY: only the lifetime changes. `Lent` keeps the token until the box is dropped, and
        // `'env` is either `'static` or outlives a call of `scope`, which waits for the token.
        let inner = unsafe {
            std::mem::transmute::<Box<dyn Driver<I, O> + 'env>, Box<dyn Driver<I, O>>>(driver)
        };
        Box::new(Lent { inner, _token: self.token.clone() })
    }

    pub(super) fn parallel<I: 'static, O: 'static>(
        &self,
        plain: Box<dyn Plain<I, O> + 'env>,
    ) -> Box<dyn Plain<I, O>> {
        // SAFETY: as in `serial`.
        let inner = unsafe {
            std::mem::transmute::<Box<dyn Plain<I, O> + 'env>, Box<dyn Plain<I, O>>>(plain)
        };
        Box::new(Lent { inner, _token: self.token.clone() })
    }
}

/// Fields are dropped in order, even if the first panics.
struct Lent<T: ?Sized> {
    inner: Box<T>,
    _token: Arc<Token>,
}

impl<I, O> Driver<I, O> for Lent<dyn Driver<I, O>> {
    fn style(&self) -> Style {
        self.inner.style()
    }

    fn run(&mut self, run: &mut VecDeque<I>, out: &mut Emitter<'_, O>) -> Result<(), BoxError> {
        self.inner.run(run, out)
    }

    fn hook(&mut self, hook: Hook, out: &mut Emitter<'_, O>) -> Result<(), BoxError> {
        self.inner.hook(hook, out)
    }

    fn holds(&self) -> usize {
        self.inner.holds()
    }
}

impl<I, O> Plain<I, O> for Lent<dyn Plain<I, O>> {
    fn run(&self, scratch: &mut Scratch, batch: &Batch<I, O>) -> Result<(), BoxError> {
        self.inner.run(scratch, batch)
    }
}
