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
mod checkpoints;
mod local;
mod stamp;
mod state;

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

pub(crate) use baton::{Hooks, Member, World, lock};
pub(crate) use checkpoints::{ENDED, Role, canceled, quiet_checkpoint, set_role, unwind};
pub use checkpoints::{afresh, before_spawn, checkpoint};
pub use local::PerWorld;
pub use stamp::Stamp;
pub(crate) use stamp::has_crossed;
use state::Step;
pub(crate) use state::{Failure, MOST_STEPS, Until};

const ENABLED: bool = cfg!(feature = "sim");

// None has a destructor, so they also work while the thread's other values are dropped.
thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    static ME: RefCell<ManuallyDrop<Option<Member>>> = const { RefCell::new(ManuallyDrop::new(None)) };
    /// How many [`Exclusive`]s the thread has.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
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
    checkpoints::reset();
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
        let step = checkpoints::next_step();
        if DEPTH.get() == 0 { me.step(step) } else { me.world().beat() }
    });
}

/// A step at which the thread asks the others to go first. It tells whether that was possible.
#[inline]
pub(crate) fn yield_now() -> bool {
    with_me(|me| (DEPTH.get() == 0).then(|| me.step(Step::Yield))).flatten().is_some()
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
        if is_inside() {
            step();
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
