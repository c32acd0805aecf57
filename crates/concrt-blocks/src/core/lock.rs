//! A block's lock, and the check in debug builds that it excludes other blocks' and user code.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

use concrt_scheduler::Result;
use concrt_scheduler::internal::catch;
use concrt_scheduler::internal::sync::{Guard, Lock, local};

use super::{Kind, State};

local! {
    static HOLDS_A_BLOCK: Cell<bool> = Cell::new(false);
}

pub(crate) struct Locked<'a, K: Kind>(Guard<'a, State<K>>);

impl<'a, K: Kind> Locked<'a, K> {
    #[inline]
    pub(super) fn new(lock: &'a Lock<State<K>>) -> Self {
        debug_assert!(!set_held(true), "a block is locked under a block's lock");
        Self(lock.lock())
    }
}

impl<K: Kind> Drop for Locked<'_, K> {
    #[inline]
    fn drop(&mut self) {
        if cfg!(debug_assertions) {
            set_held(false);
        }
    }
}

fn set_held(held: bool) -> bool {
    HOLDS_A_BLOCK.try_with(|holds| holds.replace(held)).unwrap_or(false)
}

/// The one way into user code.
///
/// # Errors
/// `Panicked`, with no origin yet.
#[inline]
pub(crate) fn user_code<R>(code: impl FnOnce() -> R) -> Result<R> {
    debug_assert!(!set_held(false), "user code runs under a block's lock");
    catch(code)
}

impl<K: Kind> Deref for Locked<'_, K> {
    type Target = State<K>;

    #[inline]
    fn deref(&self) -> &State<K> {
        &self.0
    }
}

impl<K: Kind> DerefMut for Locked<'_, K> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State<K> {
        &mut self.0
    }
}
