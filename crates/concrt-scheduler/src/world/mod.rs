//! What a simulation puts in the system's place: threads that take turns, a virtual clock, and chance.
//!
//! A *world* is a set of real threads of which one, the holder of the *baton*, runs at a time. It may
//! lose the baton at each *step*: on either side of a critical section, after a wake-up, and at a
//! [`checkpoint`]. It never does so while it holds a lock, so within a world no lock is contended.
//!
//! The library calls the functions of this file wherever it would ask the system. Outside a world
//! they do nothing, and without the feature `sim` they compile to nothing. `sim/` begins and ends worlds.

mod baton;
mod chance;
mod local;
mod stamp;
mod state;

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::thread::LocalKey;
use std::time::{Duration, Instant};

pub(crate) use baton::{Hooks, Member, World};
pub(crate) use local::PerWorld;
pub use stamp::Stamp;
pub(crate) use state::{Failure, MOST_STEPS, Until};

use crate::error::{Error, ErrorKind, error};

const ENABLED: bool = cfg!(feature = "sim");
/// The payload with which a thread unwinds when its world ends.
pub(crate) const ENDED: &str = "the simulated world has ended";
/// A thread that passes so many checkpoints, quiet ones or after its world has ended, is in a loop.
const GRACE: u32 = 1000;

// None has a destructor, so they also work while the thread's other values are dropped.
thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    static ME: RefCell<ManuallyDrop<Option<Member>>> = const { RefCell::new(ManuallyDrop::new(None)) };
    /// How many [`Exclusive`]s the thread has.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    /// The quiet checkpoints since the last step.
    static QUIET_CALLS: Cell<u32> = const { Cell::new(0) };
    /// The checkpoints since the world's end: those of the running job, and those that start one.
    static LATE_CALLS: Cell<u32> = const { Cell::new(0) };
    static LATE_SPAWNS: Cell<u32> = const { Cell::new(0) };
}

/// One `T` with the feature, and no bytes without it.
pub(crate) type IfEnabled<T> = [T; ENABLED as usize];

/// Whether the calling thread belongs to a world.
#[inline(always)]
pub fn is_inside() -> bool {
    ENABLED && IS_INSIDE.get()
}

/// Looks at the calling thread's place in its world, if it has one.
#[inline(always)]
pub(crate) fn with_me<R>(look: impl FnOnce(&Member) -> R) -> Option<R> {
    #[cold]
    fn inside<R>(look: impl FnOnce(&Member) -> R) -> Option<R> {
        ME.with_borrow(|me| me.as_ref().map(look))
    }
    if is_inside() { inside(look) } else { None }
}

/// Makes the calling thread `member`, or with `None` an ordinary thread again.
fn become_member(member: Option<Member>) -> Option<Member> {
    IS_INSIDE.set(member.is_some());
    QUIET_CALLS.set(0);
    ME.with_borrow_mut(|me| std::mem::replace(&mut **me, member))
}

/// Runs `code` as if the calling thread belonged to no world, and so takes no step. `Debug` needs that:
/// its caller may hold the lock on standard output, and a line that is printed must not change a history.
pub fn outside<R>(code: impl FnOnce() -> R) -> R {
    struct Return(bool);
    impl Drop for Return {
        fn drop(&mut self) {
            IS_INSIDE.set(self.0);
        }
    }
    let _return = Return(IS_INSIDE.replace(false));
    code()
}

/// A point at which the seed may let another thread run.
#[inline(always)]
pub(crate) fn step() {
    with_me(|me| {
        QUIET_CALLS.set(0);
        if DEPTH.get() == 0 { me.step(false) } else { me.world().beat() }
    });
}

/// A step at which the thread asks the others to go first. It tells whether that was possible.
#[inline]
pub(crate) fn yield_now() -> bool {
    with_me(|me| (DEPTH.get() == 0).then(|| me.step(true))).flatten().is_some()
}

/// A step at the beginning of a call that user code may repeat for ever, such as `try_receive`. A job
/// that goes on after its world has ended unwinds from here, so nothing may be half done.
#[inline(always)]
pub fn checkpoint() {
    with_me(|me| pass_checkpoint(me, &LATE_CALLS));
}

/// The [`checkpoint`] of a call that shares nothing with other threads. Users make those under their own
/// locks, so it is a step only if the thread seems to do nothing else.
#[inline(always)]
pub(crate) fn quiet_checkpoint() {
    with_me(|me| {
        if QUIET_CALLS.replace(QUIET_CALLS.get().saturating_add(1)) >= GRACE {
            pass_checkpoint(me, &LATE_CALLS);
            QUIET_CALLS.set(GRACE);
        }
    });
}

/// The [`checkpoint`] of a call that starts a job. It also ends a chain of jobs that start each other.
#[inline(always)]
pub fn before_spawn() {
    with_me(|me| pass_checkpoint(me, &LATE_SPAWNS));
}

/// The step between two jobs of a worker.
#[inline(always)]
pub(crate) fn after_job() {
    with_me(|_| LATE_CALLS.set(0));
    step();
}

fn pass_checkpoint(me: &Member, late: &'static LocalKey<Cell<u32>>) {
    step();
    let is_overdue = || late.replace((late.get() + 1) % GRACE) == GRACE - 1;
    if me.world().has_ended() && DEPTH.get() == 0 && (me.is_body() || is_overdue()) {
        unwind();
    }
}

/// Leaves user code that the world's end has no other way to stop. It returns only in a panic.
pub(crate) fn unwind() {
    if !std::thread::panicking() {
        std::panic::resume_unwind(Box::new(ENDED));
    }
}

/// The error of a wait that outlasts its world.
pub(crate) fn canceled() -> Error {
    error(ErrorKind::Canceled, None, ENDED)
}

/// Whether the calling thread is in a world whose body has returned, or that has failed.
#[inline(always)]
pub(crate) fn has_ended() -> bool {
    with_me(|me| me.world().has_ended()).unwrap_or(false)
}

/// While it lives the thread keeps the baton, unless it waits. There is a step on either side.
#[derive(Debug)]
#[must_use]
pub(crate) struct Exclusive(());

impl Exclusive {
    /// Takes a step, and then no more.
    #[inline(always)]
    pub(crate) fn begin() -> Self {
        step();
        Self::at_once()
    }

    /// Without the step before it.
    #[inline(always)]
    pub(crate) fn at_once() -> Self {
        if is_inside() {
            DEPTH.set(DEPTH.get() + 1);
        }
        Self(())
    }
}

impl Drop for Exclusive {
    #[inline(always)]
    fn drop(&mut self) {
        if is_inside() {
            DEPTH.set(DEPTH.get() - 1);
            step();
        }
    }
}

/// A number below `bound` that the seed picks, if this is a world.
#[inline(always)]
pub fn choose(bound: u64) -> Option<u64> {
    with_me(|me| me.world().lock().chance.below(bound))
}

/// The virtual time, if this is a world.
#[inline(always)]
pub(crate) fn now() -> Option<Instant> {
    with_me(|me| me.world().origin + me.world().lock().now)
}

/// How long the steps so far are taken to have lasted, if this is a world. The virtual time stands
/// still while code runs, so this is what ends time slices and paces the monitor.
#[inline(always)]
pub(crate) fn busy_time() -> Option<Duration> {
    with_me(|me| me.world().lock().busy)
}

/// [`busy_time`] as an instant.
pub(crate) fn busy_now() -> Option<Instant> {
    with_me(|me| me.world().origin + me.world().lock().busy)
}

/// Tells the calling thread from the others of its world, if it has one.
#[inline(always)]
pub fn thread_number() -> Option<u64> {
    with_me(Member::number)
}
