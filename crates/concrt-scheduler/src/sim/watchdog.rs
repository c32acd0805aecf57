//! Ends the process if a world takes no step for long. Its running thread is then in a wait or a loop
//! that concrt cannot see, and nothing can get it out.

use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::os;
use crate::sync::Mutex;
use crate::sync::threads::{self, Bell, Thread};
use crate::world::{self, World};

/// It counts its looks and reads no clock, so a process that was suspended is not blamed for that.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// How long a thread may sleep in the kernel.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
/// How long it may compute, or where the kernel does not tell, do either.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// The world to watch, or `None` when it is time to end.
type Charge = Arc<Mutex<Option<Weak<World>>>>;

/// A thread outside all worlds, which watches one after another.
pub(super) struct Watchdog {
    charge: Charge,
    thread: Option<Thread>,
}

impl Watchdog {
    pub(super) fn start() -> Self {
        let charge = Arc::new(Mutex::new(Some(Weak::new())));
        let watched = charge.clone();
        let thread = threads::start_service("concrt-watchdog", move || run(&watched));
        let thread = thread.unwrap_or_else(|error| panic!("cannot start a simulation: {error}"));
        Self { charge, thread: Some(thread) }
    }

    pub(super) fn watch(&self, world: &Arc<World>) {
        world::outside(|| *self.charge.lock() = Some(Arc::downgrade(world)));
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        *self.charge.lock() = None;
        if let Some(thread) = self.thread.take() {
            thread.bell().ring();
            thread.join();
        }
    }
}

fn run(charge: &Charge) {
    let (bell, mut seen) = (Bell::for_this_thread(), None);
    let (mut silent, mut asleep) = (Duration::ZERO, Duration::ZERO);
    loop {
        bell.wait(Some(LOOK_EVERY));
        let Some(world) = charge.lock().clone() else { return };
        let Some(world) = world.upgrade() else { continue };
        let progress = (world.seed, world.beats());
        if seen.replace(progress) != Some(progress) {
            (silent, asleep) = (Duration::ZERO, Duration::ZERO);
            continue;
        }
        let (name, id) = world.holder();
        silent += LOOK_EVERY;
        asleep += LOOK_EVERY * u32::from(os::is_asleep(id) == Some(true));
        if asleep >= LONGEST_SLEEP || silent >= LONGEST_SILENCE {
            world.give_up(&format!(
                "thread {name:?} of a simulated world has made no call to concrt for {silent:.0?}, \
                 and no other can run meanwhile. It is in a wait or a loop that concrt cannot see: \
                 on a std lock, channel or atomic, another executor, or I/O. Look also for a std lock \
                 that another thread holds across a call to concrt."
            ));
        }
    }
}
