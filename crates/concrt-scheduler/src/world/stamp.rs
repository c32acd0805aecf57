//! Keeps worlds apart from each other, and from the real one.
//!
//! Whatever can be waited for has a stamp. To use it elsewhere panics. To drop it elsewhere must not,
//! so the few things that a drop can set going, a job or a wake-up, go through [`Stamp::visit`].

use std::cell::Cell;
use std::fmt;
use std::panic::Location;
use std::sync::{Arc, Weak};

use super::{ENABLED, Failure, IfEnabled, World, is_inside, outside, with_me};

thread_local! {
    static HAS_CROSSED: Cell<bool> = const { Cell::new(false) };
}

/// Whether a destructor has just used a handle of another world. In a panic that cannot be refused, but
/// nothing would ever end its wait.
#[inline(always)]
pub(crate) fn has_crossed() -> bool {
    ENABLED && HAS_CROSSED.take() && std::thread::panicking()
}

/// In which world something was made, and where in the source. Without the feature it is empty.
pub struct Stamp(IfEnabled<Mark>);

struct Mark {
    /// `None` is the real world.
    world: Option<Weak<World>>,
    site: &'static Location<'static>,
}

impl Stamp {
    /// For something that the caller is making.
    #[inline]
    #[track_caller]
    pub fn here() -> Self {
        let site = Location::caller();
        Self(std::array::from_fn(|_| Mark {
            world: with_me(|me| Arc::downgrade(me.world())),
            site,
        }))
    }

    /// Whether the calling thread is in its world.
    #[inline(always)]
    fn is_here(&self) -> bool {
        self.0.iter().all(|mark| match &mark.world {
            None => !is_inside(),
            Some(world) => with_me(|me| Arc::as_ptr(me.world()) == world.as_ptr()) == Some(true),
        })
    }

    /// Such as "the Event made at src/main.rs:7".
    pub fn describe(&self, kind: &str) -> String {
        match self.0.first() {
            Some(Mark { site, .. }) => {
                format!("the {kind} made at {}:{}", site.file(), site.line())
            }
            None => format!("the {kind}"),
        }
    }

    /// # Panics
    /// If the calling thread is not in its world. `what` names its owner.
    #[inline(always)]
    pub fn check(&self, what: impl FnOnce() -> String) {
        if !self.is_here() {
            self.refuse(&what());
        }
    }

    fn world(&self) -> Option<&Weak<World>> {
        self.0.first()?.world.as_ref()
    }

    #[cold]
    fn refuse(&self, what: &str) {
        if std::thread::panicking() {
            return HAS_CROSSED.set(true);
        }
        let home = self.world().and_then(Weak::upgrade).filter(|world| !world.has_ended());
        let why = match (self.world(), &home, is_inside()) {
            (None, ..) => "was made outside the simulated world that uses it; make it in the body",
            (_, Some(_), false) => {
                "belongs to a simulated world, and is used by a thread that concrt did not start \
                 there; use an agent or a task in place of that thread"
            }
            (_, None, false) => "belongs to a simulated world that has ended; return plain values",
            (.., true) => "belongs to another simulated world; make a new one in each",
        };
        let failure = Failure::Crossing(format!("{what} {why}"));
        // Any other thread's panic would become an error, which nobody may look at.
        with_me(|me| (!me.is_body()).then(|| me.world().fail(failure.clone())));
        home.filter(|_| !is_inside()).inspect(|world| world.fail(failure));
        panic!("{what} {why}")
    }

    /// Runs `code` as a thread of its world would. Nobody else may disturb a simulated one, so that
    /// fails instead.
    #[inline(always)]
    pub(crate) fn visit(&self, code: impl FnOnce()) {
        if self.is_here() { code() } else { self.intrude(code) }
    }

    #[cold]
    fn intrude(&self, code: impl FnOnce()) {
        let Some(world) = self.world() else { return outside(code) };
        let what = "a thread outside the simulated world dropped one of its handles, or woke one of \
                    its waits; use an agent or a task in place of that thread";
        world.upgrade().inspect(|world| world.fail(Failure::Crossing(what.into())));
    }
}

impl fmt::Debug for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Stamp")
    }
}
