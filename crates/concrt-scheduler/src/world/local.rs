//! What a process has once, and each world has for itself: its timers, its monitor, its default scheduler.

use std::any::Any;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use super::baton::lock;
use super::{World, with_me};

/// One value of each type, in the order in which they were first used.
#[derive(Default)]
pub(super) struct Locals(Mutex<Vec<Arc<dyn Any + Send + Sync>>>);

impl World {
    /// Its own value of this type. `default` must not ask for another.
    pub(crate) fn local<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let locals = &mut *lock(&self.locals.0);
        let at = locals.iter().position(|local| local.is::<T>()).unwrap_or_else(|| {
            locals.push(Arc::new(T::default()));
            locals.len() - 1
        });
        locals[at].clone().downcast().expect("it has that type")
    }

    /// Gives up its values, for the caller to drop.
    pub(crate) fn take_locals(&self) -> Vec<Arc<dyn Any + Send + Sync>> {
        std::mem::take(&mut lock(&self.locals.0))
    }
}

/// The value of this type that the calling thread is to use.
#[derive(Debug)]
pub enum PerWorld<T: 'static> {
    /// Outside a simulation.
    Process(&'static T),
    /// Inside one.
    World(Arc<T>),
}

impl<T: Default + Send + Sync> PerWorld<T> {
    /// That of the thread's world, or else the process's.
    #[inline]
    pub fn or(of_process: impl FnOnce() -> &'static T) -> Self {
        with_me(|me| me.world().local()).map_or_else(|| Self::Process(of_process()), Self::World)
    }
}

impl<T> Deref for PerWorld<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match self {
            Self::Process(value) => value,
            Self::World(value) => value,
        }
    }
}
