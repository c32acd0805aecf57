//! Lets blocks, which are `'static`, run closures that borrow.
//!
//! Each operator is boxed with a token, which is dropped after it, and [`scope`] does not return or
//! unwind until every token is gone. That is all that soundness rests on. The box's lifetime is
//! erased rather than the closure's, so a stage costs no more dynamic calls than one that owns.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::Arc;

use concrt_scheduler::internal::outwait;
use concrt_scheduler::{Event, Result};

use crate::core::{Edge, Gathers, Node, Signal, signal};
use crate::exec::lanes::{Factory, LocalFactory};
use crate::exec::{self, BoxOperator, Emitter, Operator, Style};

pub(super) struct Scope<'env> {
    token: Arc<Token>,
    blocks: RefCell<Vec<Arc<dyn Node>>>,
    /// From the last to the first.
    links: RefCell<Vec<Arc<Edge>>>,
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
        let (blocks, links) = Default::default();
        Self { token: Arc::new(Token(all_dropped)), blocks, links, env: PhantomData }
    }

    /// Has `block` ended when the scope ends.
    pub(super) fn adopt(&self, block: Arc<dyn Node>) {
        self.blocks.borrow_mut().push(block);
    }

    /// Call it on the later links first.
    pub(super) fn adopt_link(&self, edge: Arc<Edge>) {
        self.links.borrow_mut().push(edge);
    }

    /// The last is stopped first, so that none is told of an early end by the one before it.
    pub(super) fn stop(&self) {
        // A failure may still be on its way upstream. It must get there before the stop does, and before
        // the run returns.
        self.links.take().iter().for_each(|edge| edge.tell_source_if_ended());
        self.blocks.take().iter().rev().for_each(|block| signal(&**block, Signal::Stop));
    }

    pub(super) fn lend<P: Operator + Send + 'env>(
        &self,
        operator: P,
    ) -> BoxOperator<'static, P::In, P::Out> {
        let lent: BoxOperator<'env, P::In, P::Out> =
            Box::new(Lent { inner: operator, token: self.token.clone() });
        // SAFETY: only the lifetime changes. `Lent` keeps the token until the operator is dropped, and
        // `'env` is either `'static` or outlives a call of `scope`, which waits for the token.
        unsafe { std::mem::transmute(lent) }
    }

    /// As [`Scope::lend`], for each operator that `make` gives.
    pub(super) fn lend_each<P: Operator + Send + 'env>(
        &self,
        make: impl FnMut() -> P + Send + 'env,
    ) -> Factory<'static, P::In, P::Out> {
        let mut factory = Lent { inner: make, token: self.token.clone() };
        let lent: Factory<'env, P::In, P::Out> = Box::new(move || Box::new(factory.make()));
        // SAFETY: as in `lend`. The factory has a token, and so has each of its operators.
        unsafe { std::mem::transmute(lent) }
    }

    /// As [`Scope::lend_each`], for operators that stay on the thread that makes them.
    pub(super) fn lend_local<P: Operator + 'env>(
        &self,
        make: impl Fn() -> Result<P> + Send + Sync + 'env,
    ) -> LocalFactory<'static, P::In, P::Out> {
        let factory = Lent { inner: make, token: self.token.clone() };
        let lent: LocalFactory<'env, P::In, P::Out> =
            Arc::new(move || Ok(Box::new(factory.try_make()?)));
        // SAFETY: as in `lend_each`.
        unsafe { std::mem::transmute(lent) }
    }
}

/// Fields are dropped in order, even if the first panics.
struct Lent<T> {
    inner: T,
    token: Arc<Token>,
}

impl<P, F: FnMut() -> P> Lent<F> {
    fn make(&mut self) -> Lent<P> {
        Lent { inner: (self.inner)(), token: self.token.clone() }
    }
}

impl<P, F: Fn() -> Result<P>> Lent<F> {
    fn try_make(&self) -> Result<Lent<P>> {
        Ok(Lent { inner: (self.inner)()?, token: self.token.clone() })
    }
}

impl<P: Operator> Operator for Lent<P> {
    type In = P::In;
    type Out = P::Out;

    fn style(&self) -> Style {
        self.inner.style()
    }

    fn gathers(&self) -> Option<Gathers> {
        self.inner.gathers()
    }

    #[inline]
    fn on_message(&mut self, message: P::In, out: &mut Emitter<'_, P::Out>) -> Result<()> {
        self.inner.on_message(message, out)
    }

    fn on_run(&mut self, run: &mut VecDeque<P::In>, out: &mut Emitter<'_, P::Out>) -> Result<()> {
        self.inner.on_run(run, out)
    }

    fn on_event(&mut self, event: exec::Event, out: &mut Emitter<'_, P::Out>) -> Result<()> {
        self.inner.on_event(event, out)
    }

    fn held(&self) -> usize {
        self.inner.held()
    }

    fn has_ready(&self) -> bool {
        self.inner.has_ready()
    }
}
