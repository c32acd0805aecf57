//! Lets blocks, which are `'static`, run closures that borrow.
//!
//! Each operator is boxed together with a token, which is dropped after the operator. [`scope`]
//! does not return or unwind until every token is gone. Soundness rests on that alone: stopping the
//! blocks only makes the wait end.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Poll, Waker};

use concrt_scheduler::internal::jobs::Spawner;
use concrt_scheduler::internal::waits::{block_uninterruptibly, wait_uninterruptibly};
use concrt_scheduler::{Event, Result};

use crate::block::{Block, Condition, Edge, Watch};
use crate::chunk::{Buffer, TrayWriter};
use crate::stage::{
    AnyOperator, AsyncFactory, AsyncOperator, BoxOperator, Factory, LocalFactory, Operators,
    StepContext,
};

/// The blocks and links of one run, and the lifetime that its closures may borrow for.
pub(super) struct Scope<'env> {
    token: Arc<ScopeToken>,
    blocks: RefCell<Vec<Arc<Block>>>,
    /// In order from the last stage to the first.
    links: RefCell<Vec<Arc<Edge>>>,
    /// Invariant, so that `'env` cannot shrink to something that ends inside [`scope`].
    env: PhantomData<&'env mut &'env ()>,
}

/// Sets its event when it is dropped. The scope and all its closures share one token in an `Arc`.
struct ScopeToken(Event);

impl Drop for ScopeToken {
    fn drop(&mut self) {
        self.0.set();
    }
}

/// Runs `body`, stops the blocks that the scope has adopted, and waits until they have dropped
/// their messages and their closures. The last two steps happen even if `body` panics.
pub(super) fn scope<'env, R>(body: impl FnOnce(&Scope<'env>) -> R) -> R {
    struct WaitOnDrop(Event);
    impl Drop for WaitOnDrop {
        fn drop(&mut self) {
            wait_uninterruptibly(&self.0);
        }
    }

    struct StopOnDrop<'env>(Scope<'env>);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            // A block that has dropped its closure may still hold results, or be dropping them.
            for block in self.0.stop() {
                let mut done = Watch::new(block, Condition::Done);
                block_uninterruptibly("for a stage to stop", |waker| done.poll(waker).map(drop));
            }
        }
    }

    // The guards are dropped in reverse order: first the blocks are stopped, then the wait begins.
    let all_dropped = WaitOnDrop(Event::new());
    let scope = StopOnDrop(Scope::new(all_dropped.0.clone()));
    body(&scope.0)
}

impl Scope<'static> {
    /// Creates a scope for closures that borrow nothing. Dropping it neither stops nor waits for
    /// the blocks.
    pub(super) fn new_static() -> Self {
        Self::new(Event::new())
    }
}

impl<'env> Scope<'env> {
    fn new(all_dropped: Event) -> Self {
        Self {
            token: Arc::new(ScopeToken(all_dropped)),
            blocks: RefCell::default(),
            links: RefCell::default(),
            env: PhantomData,
        }
    }

    /// Makes the scope stop `block` when it ends. Call this on earlier stages first.
    pub(super) fn adopt(&self, block: Arc<Block>) {
        self.blocks.borrow_mut().push(block);
    }

    /// Records a link that leads into a stage. Call this on later links first.
    pub(super) fn adopt_link(&self, edge: Arc<Edge>) {
        self.links.borrow_mut().push(edge);
    }

    /// Stops the adopted blocks from the last to the first, so that none of them mistakes the stop
    /// of an earlier one for the normal end of its input. Returns the blocks.
    pub(super) fn stop(&self) -> Vec<Arc<Block>> {
        // A failure may still be on its way upstream. It must arrive before the stop does, and
        // before the run returns.
        for edge in self.links.take().iter() {
            edge.tell_source_if_ended();
        }
        let blocks = self.blocks.take();
        for block in blocks.iter().rev() {
            block.stop();
        }
        blocks
    }

    /// Adds a token to each of `operators`, and makes them `'static` so that a block can run them.
    pub(super) fn erase_lifetime(&self, operators: Operators<'env>) -> Operators<'static> {
        let Operators { shape, keyer, first, factory, local_factory } = operators;
        let add_token =
            |operator: BoxOperator<'env>| Box::new(self.with_token(operator)) as BoxOperator<'env>;
        let factory = factory.map(|factory| {
            let mut factory = self.with_token(factory);
            Box::new(move || Box::new(factory.make(|make| make())) as BoxOperator<'env>)
                as Factory<'env>
        });
        let local_factory = local_factory.map(|factory| {
            let factory = self.with_token(factory);
            Arc::new(move || {
                Ok(Box::new(factory.try_make(|make| make())?) as Box<dyn AnyOperator + 'env>)
            }) as LocalFactory<'env>
        });
        let scoped = Operators {
            shape,
            keyer: keyer.map(add_token),
            first: first.map(add_token),
            factory,
            local_factory,
        };
        // SAFETY: only the lifetime changes. Each operator and factory keeps a token until it is
        // dropped, and so does each operator that a factory makes. `'env` is either `'static` or
        // outlives a call of `scope`, which waits for the tokens.
        unsafe { std::mem::transmute(scoped) }
    }

    /// Like [`Scope::erase_lifetime`], for the tasks of an async stage.
    pub(super) fn erase_task_lifetime(&self, factory: AsyncFactory<'env>) -> AsyncFactory<'static> {
        let mut factory = self.with_token(factory);
        let scoped: AsyncFactory<'env> = Box::new(move || Box::new(factory.make(|make| make())));
        // SAFETY: as in `erase_lifetime`.
        unsafe { std::mem::transmute(scoped) }
    }

    /// Queues `job` with `spawner`. The scope does not end before the job has, or has been dropped.
    pub(super) fn spawn(&self, spawner: &Spawner, job: Box<dyn FnOnce() + Send + 'env>) {
        let job = self.with_token(job);
        let scoped: Box<dyn FnOnce() + Send + 'env> = Box::new(move || job.consume(|job| job()));
        // SAFETY: as in `erase_lifetime`.
        let job: Box<dyn FnOnce() + Send> = unsafe { std::mem::transmute(scoped) };
        spawner.queue_call(job);
    }

    fn with_token<T>(&self, inner: T) -> WithToken<T> {
        WithToken { inner, token: self.token.clone() }
    }
}

/// A value that may borrow, and the token that keeps its scope from ending. The token is dropped
/// after the value, even if the value's destructor panics.
///
/// A closure must use this type only through its methods. A closure that named `inner` would
/// capture that field without the token.
struct WithToken<T> {
    inner: T,
    token: Arc<ScopeToken>,
}

impl<T> WithToken<T> {
    /// Returns what `make` creates from the value, with a token of its own.
    fn make<U>(&mut self, make: impl FnOnce(&mut T) -> U) -> WithToken<U> {
        WithToken { inner: make(&mut self.inner), token: self.token.clone() }
    }

    /// Gives the value to `consume`, and keeps the token until that has returned or unwound.
    fn consume(self, consume: impl FnOnce(T)) {
        let Self { inner, token: _token } = self;
        consume(inner);
    }

    /// Like [`WithToken::make`], for a function that can fail.
    fn try_make<U>(&self, make: impl FnOnce(&T) -> Result<U>) -> Result<WithToken<U>> {
        Ok(WithToken { inner: make(&self.inner)?, token: self.token.clone() })
    }
}

impl<R: AnyOperator + ?Sized> AnyOperator for WithToken<Box<R>> {
    fn run_step(&mut self, tray: &mut TrayWriter, step: &mut StepContext) -> Result<()> {
        self.inner.run_step(tray, step)
    }

    fn holdings(&self) -> (usize, bool) {
        self.inner.holdings()
    }
}

impl AsyncOperator for WithToken<Box<dyn AsyncOperator + '_>> {
    fn poll(
        &mut self,
        message: &mut Buffer,
        results: &mut Buffer,
        waker: &Waker,
    ) -> Poll<Result<()>> {
        self.inner.poll(message, results, waker)
    }
}
