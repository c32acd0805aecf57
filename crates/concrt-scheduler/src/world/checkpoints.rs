//! How user code is stopped when its world has ended.
//!
//! Most of it returns, because its waits fail. A loop that ignores that, or only polls, must be made to
//! unwind. Not every step is fit for that, so the calls that users may repeat begin with a *checkpoint*,
//! where nothing is half done.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use super::{DEPTH, Member, Step, is_inside, step, with_me, yield_now};
use crate::error::{Error, ErrorKind, error};

/// The payload with which a thread unwinds when its world ends.
pub(crate) const ENDED: &str = "the simulated world has ended";
/// Code that passes so many checkpoints, quiet ones or after its world has ended, is taken for a loop.
const GRACE: u32 = 1000;

/// What a thread is doing, as far as checkpoints care.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Ordinary,
    /// If the world ends meanwhile it has failed, so it unwinds at once.
    Body,
    /// It keeps the baton, unless a destructor that it runs needs another thread.
    Evicting,
    /// It drops its thread-locals, where to unwind would abort the process.
    Exiting,
}

thread_local! {
    static ROLE: Cell<Role> = const { Cell::new(Role::Ordinary) };
    /// The quiet checkpoints since the last step.
    static QUIET: Cell<u32> = const { Cell::new(0) };
    /// The checkpoints of the running job or destructor since the world's end.
    static LATE: Cell<u32> = const { Cell::new(0) };
}

pub(super) fn reset() {
    set_role(Role::Ordinary);
    QUIET.set(0);
}

pub(crate) fn set_role(role: Role) {
    ROLE.set(role);
    LATE.set(0);
}

pub(super) fn next_step() -> Step {
    QUIET.set(0);
    if ROLE.get() == Role::Evicting || holds_loader_lock() { Step::Keep } else { Step::Plain }
}

/// Windows drops a thread's locals under a lock without which no other thread can start or end.
pub(super) fn holds_loader_lock() -> bool {
    cfg!(windows) && ROLE.get() == Role::Exiting
}

/// A step at the beginning of a call that user code may repeat for ever, such as `try_receive`.
#[inline(always)]
pub fn checkpoint() {
    with_me(pass);
}

/// The checkpoint of a call that shares nothing with other threads. Users make those under their own
/// locks, so it is a step only if the thread seems to do nothing else.
#[inline(always)]
pub(crate) fn quiet_checkpoint() {
    with_me(|me| {
        if QUIET.replace(QUIET.get() + 1) >= GRACE {
            pass(me);
            QUIET.set(GRACE);
        }
    });
}

/// The checkpoint of a call that starts a job. Jobs that start each other have one grace between them.
#[inline(always)]
pub fn before_spawn() {
    with_me(|me| {
        pass(me);
        if me.world().has_ended() && me.world().late_spawns.fetch_add(1, Relaxed) >= GRACE {
            unwind();
        }
    });
}

/// Runs a job or a destructor with a grace of its own, so that many short ones are not taken for a loop.
#[inline(always)]
pub fn afresh<R>(code: impl FnOnce() -> R) -> R {
    let outer = is_inside().then(|| LATE.take());
    let output = code();
    outer.inspect(|&outer| LATE.set(outer));
    output
}

fn pass(me: &Member) {
    step();
    (me.world().hooks.on_call)();
    if me.world().has_ended() {
        let is_overdue = LATE.replace((LATE.get() + 1) % GRACE) == GRACE - 1;
        match ROLE.get() {
            Role::Body => unwind(),
            Role::Evicting if is_overdue => set_role(Role::Ordinary),
            _ if is_overdue => unwind(),
            // It may be polling for a thread that has yet to learn of the end.
            Role::Ordinary if LATE.get().is_multiple_of(64) => _ = yield_now(),
            _ => {}
        }
    }
}

/// Leaves user code that the world's end has no other way to stop, if that is safe.
pub(crate) fn unwind() {
    if DEPTH.get() == 0 && ROLE.get() != Role::Exiting && !std::thread::panicking() {
        std::panic::resume_unwind(Box::new(ENDED));
    }
}

/// The error of a wait that outlasts its world.
pub(crate) fn canceled() -> Error {
    error(ErrorKind::Canceled, None, ENDED)
}
