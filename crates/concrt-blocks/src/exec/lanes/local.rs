//! Lanes whose operators may not leave their threads.
//!
//! Each such operator lives on the stack of one long task, which takes runs as a turn would. Turns
//! only summon the tasks. Between runs a task waits, and so keeps its thread but no processor.

use std::marker::PhantomData;
use std::sync::Arc;

use concrt_scheduler::internal::{Activity, Dispatch, catch, on_behalf_of};
use concrt_scheduler::{Context, Event, Result};

use super::build::build_with;
use super::{Lanes, Serve, Spec};
use crate::core::{
    Engine, Inlet, Locked, Node, Outlet, Phase, Setup, State, Store, dropping_after, user_code,
};
use crate::exec::{Emitter, Operator, Style};
use crate::profile::report::Slice;

/// Makes an operator of [`Style::Function`] on the thread that will use it. Its error fails the block.
pub(crate) type LocalFactory<'env, I, O> =
    Arc<dyn Fn() -> Result<Box<dyn Serve<I, O> + 'env>> + Send + Sync + 'env>;

pub(crate) fn build_local<I: Send + 'static, O: Send + 'static>(
    setup: Setup<I>,
    factory: LocalFactory<'static, I, O>,
    spec: Spec<I, O>,
) -> (Inlet<I>, Outlet<O>) {
    let tasks =
        Tasks { factory: Some(factory), idle: Vec::new(), alive: 0, starting: 0, coming: 0 };
    let placeholder = Box::new(|| Box::new(Placeholder(PhantomData)) as _);
    build_with(setup, placeholder, spec, Some(tasks))
}

pub(super) struct Tasks<I, O> {
    /// `None` once the block has retired.
    factory: Option<LocalFactory<'static, I, O>>,
    idle: Vec<Bell>,
    alive: usize,
    /// Those that have yet to make their operators, which may take any time.
    starting: usize,
    /// Those that are between runs and not idle, and so will look for one unasked.
    coming: usize,
}

/// Wakes an idle task when it is dropped.
struct Bell(Arc<Event>);

impl Drop for Bell {
    fn drop(&mut self) {
        self.0.set();
    }
}

impl<I: Send + 'static, O: Send + 'static> Tasks<I, O> {
    pub(super) fn are_alive(&self) -> bool {
        self.alive > 0
    }

    /// Whether another could be summoned, and would find one of so many `runs` left for it.
    pub(super) fn are_too_few(&self, runs: usize, width: usize) -> bool {
        match self.idle.is_empty() {
            true => self.coming + self.starting < runs && self.alive < width,
            false => self.coming < runs,
        }
    }

    pub(super) fn dismiss(&mut self, store: &mut Store<O>) {
        self.coming += self.idle.len();
        store.garbage.add_all(std::mem::take(&mut self.idle));
        store.retire(self.factory.take());
    }
}

impl<I, O> Lanes<I, O> {
    fn tasks(&mut self) -> &mut Tasks<I, O> {
        self.tasks.as_mut().expect("its lanes are local")
    }
}

impl<I: Send + 'static, O: Send + 'static> Engine<Lanes<I, O>> {
    /// Wakes an idle task, or starts a new one.
    pub(super) fn summon<'a>(
        self: &'a Arc<Self>,
        mut state: Locked<'a, Lanes<I, O>>,
    ) -> Locked<'a, Lanes<I, O>> {
        let tasks = state.kind.tasks();
        let bell = tasks.idle.pop();
        if bell.is_some() {
            tasks.coming += 1;
        } else {
            (tasks.alive, tasks.starting) = (tasks.alive + 1, tasks.starting + 1);
        }
        drop(state);
        if bell.is_none() {
            let block = self.clone();
            self.place().call(move || block.be_a_lane());
        }
        drop(bell);
        self.lock()
    }

    fn be_a_lane(self: &Arc<Self>) {
        let factory = self.lock().kind.tasks().factory.clone();
        let made =
            on_behalf_of(self, || user_code(|| factory.as_ref().map(|make| make()).transpose()));
        let mut state = self.lock();
        let tasks = state.kind.tasks();
        (tasks.starting, tasks.coming) = (tasks.starting - 1, tasks.coming + 1);
        drop(state);
        let (operator, outcome) = match made.and_then(|made| made) {
            Ok(Some(mut operator)) => {
                let outcome = self.serve(&mut *operator);
                (Some(operator), outcome)
            }
            other => (None, other.map(drop)),
        };
        let fail = |state: &mut State<_>, error| {
            state.store.accounts.count_errors(1);
            state.store.fail_at_message(error);
        };
        let outcome = outcome.map_err(|error| self.blame(error));

        let mut state = self.lock();
        outcome.unwrap_or_else(|error| fail(&mut state, error));
        let cause = state.store.life.cause().cloned();
        self.commit(state);
        let dropped = dropping_after(cause, || self.catch(|| drop((operator, factory))));

        let mut state = self.lock();
        dropped.unwrap_or_else(|panic| state.store.fail(Phase::Halted, panic));
        let tasks = state.kind.tasks();
        (tasks.alive, tasks.coming) = (tasks.alive - 1, tasks.coming - 1);
        self.commit(state);
    }

    /// Takes runs until the block retires, or the task may not wait. It counts as coming before and after.
    fn serve(self: &Arc<Self>, operator: &mut dyn Serve<I, O>) -> Result<()> {
        let bell = Arc::new(Event::new());
        loop {
            let mut state = self.lock();
            let State { kind, store } = &mut *state;
            if kind.source.is_none() {
                return Ok(());
            }
            kind.tasks().coming -= 1;
            if let Some(access) = kind.enter(store) {
                let slice = Slice::begin();
                state = self.run_calls(state, access, Some(operator));
                state.kind.tasks().coming += 1;
                self.commit_as(state, Dispatch::Share);
                slice.into_iter().for_each(|slice| slice.end(self.name()));
                // Either call unwinds at the end of a simulated world.
                catch(Context::yield_now)?;
                continue;
            }
            kind.tasks().idle.push(Bell(bell.clone()));
            self.commit(state);
            if let Err(refusal) = catch(|| bell.wait()).and_then(|outcome| outcome) {
                let mut state = self.lock();
                let tasks = state.kind.tasks();
                let own = tasks.idle.iter().position(|other| Arc::ptr_eq(&other.0, &bell));
                tasks.coming += usize::from(own.is_some());
                let own = own.map(|index| tasks.idle.remove(index));
                drop((state, own));
                return Err(refusal);
            }
            bell.reset();
        }
    }
}

/// Stands in a lane for the operator that a task brings along.
struct Placeholder<I, O>(PhantomData<fn(I) -> O>);

impl<I, O> Operator for Placeholder<I, O> {
    type In = I;
    type Out = O;

    fn style(&self) -> Style {
        Style::Function
    }

    fn on_message(&mut self, _: I, _: &mut Emitter<'_, O>) -> Result<()> {
        unreachable!("only tasks take the runs of local lanes")
    }
}
