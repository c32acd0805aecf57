//! A function of a message and of its key's state.

use std::hash::Hash;
use std::marker::PhantomData;

use concrt_scheduler::{BoxError, Result};

use super::index::Index;
use super::lane::keyed_lanes;
use super::shape;
use super::states::States;
use crate::chunk::TrayWriter;
use crate::stage::{AnyOperator, Operators, StepContext};

pub(crate) fn map_by_key<'env, K, S, I, O>(
    key: impl Fn(&I) -> K + Send + 'env,
    function: impl Fn(&mut Option<S>, I) -> Result<O, BoxError> + Send + Sync + 'env,
) -> Operators<'env>
where
    K: Hash + Eq + Send + 'static,
    S: Send + 'static,
    I: Send + 'static,
    O: Send + 'static,
{
    let states = States::new();
    let keyer = Keyer { index: Index::new(states.clone()), key, message: PhantomData };
    let lanes = keyed_lanes::<false, _, _, _>(states, move |state, message, out| {
        function(state, message).map(|result| out.emit_last(result))
    });
    Operators { keyer: Some(Box::new(keyer)), ..Operators::of_factory(shape::<I, O>(None), lanes) }
}

struct Keyer<K, S, F, T> {
    index: Index<K, S>,
    key: F,
    message: PhantomData<fn(T)>,
}

impl<K: Hash + Eq, S, F: Fn(&T) -> K, T: Send + 'static> AnyOperator for Keyer<K, S, F, T> {
    fn run_step(&mut self, tray: &mut TrayWriter, step: &mut StepContext) -> Result<()> {
        if step.event.is_none() {
            return self.index.list_keys(&self.key, tray, step);
        }
        self.index.prune(&step.keys);
        Ok(())
    }
}
