//! The panics with which the blocks, agents and tasks of a world have ended.
//!
//! concrt turns a panic into an error, so a test that never asks for that error would pass though an
//! assertion has failed. A world therefore fails unless each such error was given to its code.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::error::Error;
use crate::world::{self, World};

/// Oldest first, each with its flag and its text. It keeps no value of a user's alive.
#[derive(Default)]
struct Panics(Mutex<Vec<(Arc<AtomicBool>, String)>>);

/// Has the world fail at its end if `error` stems from a panic that nobody has seen by then.
#[inline(always)]
pub fn must_be_seen(error: &Error) {
    world::with_me(|me| {
        let is_due = |seen: &&Arc<AtomicBool>| !seen.load(Relaxed) && !me.world().has_ended();
        if let Some(seen) = error.is_panic_seen().filter(is_due) {
            let panics = me.world().local::<Panics>();
            let mut panics = world::lock(&panics.0);
            if !panics.iter().any(|(known, _)| Arc::ptr_eq(known, seen)) {
                panics.retain(|(known, _)| !known.load(Relaxed));
                panics.push((seen.clone(), error.to_string()));
            }
        }
    });
}

/// Notes that a user's code is given `error`.
#[inline(always)]
pub fn mark_seen(error: &Error) {
    if let Some(seen) = error.is_panic_seen().filter(|_| world::is_inside()) {
        seen.store(true, Relaxed);
    }
}

/// The text of the first panic that nobody has seen.
pub(crate) fn unseen_panic(world: &World) -> Option<String> {
    let panics = world.local::<Panics>();
    let panics = world::lock(&panics.0);
    panics.iter().find(|(seen, _)| !seen.load(Relaxed)).map(|(_, text)| text.clone())
}
