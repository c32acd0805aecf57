//! Folds messages into a few states, one for each call that may run at a time.
//!
//! A state does not belong to a lane, because lanes move between workers, and a large state would
//! then move between the cores' caches. Each step takes the state that its thread had last.

use std::marker::PhantomData;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use concrt_scheduler::{BoxError, Result};

use super::map::map;
use crate::chunk::{TrayWriter, Type};
use crate::stage::{AnyOperator, OperatorShape, Operators, StepContext, Style, drive};
use crate::std_lock::lock;

/// The states of a fold, and the function that makes one.
pub(crate) struct FoldStates<S, N> {
    pool: Mutex<Pool<S>>,
    init: N,
}

struct Pool<S> {
    /// The states that no step is using, each with the thread that had it last.
    free: Vec<(ThreadId, S)>,
    /// How many more states may be made.
    spare: usize,
}

impl<S, N: Fn() -> S> FoldStates<S, N> {
    pub(crate) fn new(width: usize, init: N) -> Arc<Self> {
        Arc::new(Self { pool: Mutex::new(Pool { free: Vec::new(), spare: width }), init })
    }

    /// Takes this thread's state if there is one. Otherwise it makes a new one, and once there are
    /// enough of those it takes another thread's.
    fn take(&self, this_thread: ThreadId) -> S {
        let mut pool = lock(&self.pool);
        let own = pool.free.iter().rposition(|&(thread, _)| thread == this_thread);
        let index = own.or((pool.spare == 0).then_some(0)).filter(|_| !pool.free.is_empty());
        if let Some(index) = index {
            return pool.free.swap_remove(index).1;
        }
        pool.spare = pool.spare.saturating_sub(1);
        drop(pool);
        (self.init)()
    }

    /// Merges the states of a run that has succeeded.
    pub(crate) fn merge(&self, mut merge: impl FnMut(&mut S, S)) -> S {
        let free = std::mem::take(&mut lock(&self.pool).free);
        let mut states = free.into_iter().map(|(_, state)| state);
        let mut total = states.next().unwrap_or_else(&self.init);
        for state in states {
            merge(&mut total, state);
        }
        total
    }
}

/// Calls `fold` on each message and one of the `states`, and gives no results.
pub(crate) fn par_fold<'env, T: Send + 'static, S: Send + 'env>(
    states: Arc<FoldStates<S, impl Fn() -> S + Send + Sync + 'env>>,
    fold: impl Fn(&mut S, T) -> Result<(), BoxError> + Send + Sync + 'env,
) -> Operators<'env> {
    let fold = Arc::new(fold);
    let lane = move || {
        Box::new(FoldLane { states: states.clone(), fold: fold.clone(), message: PhantomData }) as _
    };
    let types = [Type::<T>::new().element(), Type::<()>::new().element()];
    let shape = OperatorShape { style: Style::Function, gathers: None, closes: false, types };
    Operators::of_factory(shape, Box::new(lane))
}

struct FoldLane<S, N, F, T> {
    states: Arc<FoldStates<S, N>>,
    fold: Arc<F>,
    message: PhantomData<fn(T)>,
}

impl<S, N: Fn() -> S, F, T: Send + 'static> AnyOperator for FoldLane<S, N, F, T>
where
    F: Fn(&mut S, T) -> Result<(), BoxError>,
{
    /// A panic drops the state, since nothing can skip the errors of this stage.
    fn run_step(&mut self, tray: &mut TrayWriter, step: &mut StepContext) -> Result<()> {
        let this_thread = thread::current().id();
        let mut state = self.states.take(this_thread);
        let mut calls = map(|message| (self.fold)(&mut state, message).map(|()| None::<()>));
        let outcome = drive(&mut calls, tray, step);
        drop(calls);
        lock(&self.states.pool).free.push((this_thread, state));
        outcome
    }
}
