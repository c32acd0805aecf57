//! The seam to the system's threads: no other library code starts, parks, yields or joins one.
//!
//! In a simulation each call goes to the world instead, where masks and priorities mean nothing.
#![allow(clippy::disallowed_methods)]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use concrt_resource::{Cpu, Topology};

use super::fork::{self, PerProcess};
#[cfg(concrt_loom)]
use super::model::Unparker;
use super::{MODEL, thread};
use crate::error::{ErrorKind, Result, error};
use crate::os;
use crate::world::{self, Member, Until};

/// How many of our threads are alive.
static ALIVE: PerProcess<AtomicUsize> = PerProcess::new();

/// The sizes of the workers' stacks, added up.
static STACKS: PerProcess<AtomicUsize> = PerProcess::new();

/// A 32-bit process has 3 or 4 GiB of addresses, and aborts when stacks leave none for its heap.
const MOST_STACKS: usize = if usize::BITS == 32 { 2 << 30 } else { usize::MAX };

/// A share of one of those counts, for as long as a thread lives.
struct Counted(&'static AtomicUsize, usize);

impl Counted {
    /// Also returns the count before.
    fn add(count: &'static PerProcess<AtomicUsize>, share: usize) -> (Self, usize) {
        let count = count.get_or_init(AtomicUsize::default);
        (Self(count, share), count.fetch_add(share, Relaxed))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

/// The id of the thread whose mask the others take, or 0.
static MASK_MODEL: PerProcess<AtomicU32> = PerProcess::new();

/// What the latest wait found, for those who read no clock.
static CROWDED: AtomicBool = AtomicBool::new(false);

/// The system's `T`, or a world's thread in its place.
#[derive(Clone)]
enum Kind<T> {
    Real(T),
    Simulated(Member),
}

/// One of our threads. Dropping this lets it run on.
pub(crate) struct Thread(Kind<thread::JoinHandle<()>>);

impl Thread {
    pub(crate) fn bell(&self) -> Bell {
        Bell(match &self.0 {
            Kind::Real(handle) => Kind::Real(Unparker::for_thread(handle.thread())),
            Kind::Simulated(member) => Kind::Simulated(member.clone()),
        })
    }

    pub(crate) fn join(self) {
        match self.0 {
            Kind::Real(handle) => _ = handle.join(),
            Kind::Simulated(member) => {
                _ = world::with_me(|me| me.wait(Until::Exit(member.number())))
            }
        }
    }
}

/// Starts a thread for the scheduler called `owner`, unless the process has all that it can bear.
pub(crate) fn start_worker(
    owner: &Arc<str>,
    id: u64,
    stack_size: usize,
    body: impl FnOnce() + Send + 'static,
) -> Result<Thread> {
    let ours = ALIVE.get_or_init(AtomicUsize::default).load(Relaxed);
    if !MODEL && os::thread_count().unwrap_or(ours) >= os::most_threads() {
        let advice = format!(
            "the process is at its limit of {}, which follows from vm.max_map_count; \
             await the `_async` form in an async task, or share a scheduler",
            os::most_threads()
        );
        return Err(error(ErrorKind::TooManyThreads, Some(owner), advice));
    }
    let (stack, others) = Counted::add(&STACKS, stack_size);
    if MOST_STACKS.checked_sub(others).is_none_or(|left| left < stack_size) {
        let advice = "the stacks of a 32-bit process may take 2 GiB; lower stack_size, or await \
                      the `_async` form in an async task";
        return Err(error(ErrorKind::TooManyThreads, Some(owner), advice));
    }
    start(owner, format!("{owner}-{id}"), Some(stack_size), move || {
        let _stack = stack;
        body();
    })
}

/// Starts a thread that serves every scheduler. There are few, so they fit in above the limit.
pub(crate) fn start_service(name: &str, body: impl FnOnce() + Send + 'static) -> Result<Thread> {
    start(&name.into(), name.into(), None, move || {
        _ = set_niceness(0);
        body();
    })
}

fn start(
    owner: &Arc<str>,
    name: String,
    stack_size: Option<usize>,
    body: impl FnOnce() + Send + 'static,
) -> Result<Thread> {
    fork::watch();
    let (counted, _) = Counted::add(&ALIVE, 1);
    let body = move || {
        let _counted = counted;
        unpin();
        body();
    };
    let started = match world::with_me(Member::clone) {
        Some(me) => me.spawn(name, stack_size, body).map(Kind::Simulated),
        None => {
            let builder = thread::Builder::new().name(name);
            stack_size
                .into_iter()
                .fold(builder, thread::Builder::stack_size)
                .spawn(body)
                .map(Kind::Real)
        }
    };
    let refused =
        |cause| error(ErrorKind::Os, Some(owner), format!("cannot start a thread: {cause}"));
    started.map(Thread).map_err(refused)
}

/// Runs `body`, and meanwhile has new threads take the calling one's CPU mask. Nobody pins it, so that
/// changes only when the whole process is moved, as by `taskset --all-tasks`.
pub(crate) fn as_mask_model(body: impl FnOnce()) {
    if world::is_inside() {
        return body();
    }
    let (model, me) = (MASK_MODEL.get_or_init(AtomicU32::default), os::thread_id());
    model.store(me, Relaxed);
    body();
    _ = model.compare_exchange(me, 0, Relaxed, Relaxed);
}

/// Makes the calling thread `steps` nicer than the main thread.
pub(crate) fn set_niceness(steps: i32) -> std::io::Result<()> {
    if world::is_inside() { Ok(()) } else { os::set_niceness(steps) }
}

/// Lets the calling thread use only `cpus`.
pub(crate) fn pin(topology: &Topology, cpus: &[Cpu]) -> Result<(), String> {
    if world::is_inside() { Ok(()) } else { os::pin(topology, cpus) }
}

/// Lets the calling thread use all the process's CPUs.
pub(crate) fn unpin() {
    if world::is_inside() {
        return;
    }
    let model =
        Some(MASK_MODEL.get_or_init(AtomicU32::default).load(Relaxed)).filter(|&id| id != 0);
    // The child of a fork is often given CPUs of its own.
    os::unpin(model.or((fork::generation() > 0).then(std::process::id)));
}

/// Whether this process was forked from one in which our threads were running.
pub(crate) fn were_lost_in_a_fork() -> bool {
    ALIVE.inherited().any(|alive| alive.load(Relaxed) > 0) && !world::is_inside()
}

/// Lets another thread have the core. On a crowded machine that lasts a whole time slice.
pub(crate) fn yield_now() {
    if !world::yield_now() {
        thread::yield_now();
    }
}

pub(crate) fn set_crowded(crowded: bool) {
    if is_crowded() != crowded {
        CROWDED.store(crowded, Relaxed);
    }
}

pub(crate) fn is_crowded() -> bool {
    CROWDED.load(Relaxed) && !world::is_inside()
}

/// Gives up the core for a moment, and unlike a yield is soon given it back.
#[cfg(not(concrt_loom))]
pub(super) fn nap(duration: Duration) {
    thread::sleep(duration);
}

/// Wakes one thread. A ring that comes first is kept, and a wait may end without one.
#[derive(Clone)]
pub(crate) struct Bell(Kind<Unparker>);

impl Bell {
    pub(crate) fn for_this_thread() -> Self {
        let simulated = world::with_me(Member::clone).map(Kind::Simulated);
        Self(simulated.unwrap_or_else(|| Kind::Real(Unparker::for_this_thread())))
    }

    pub(crate) fn ring(&self) {
        match &self.0 {
            Kind::Real(unparker) => unparker.ring(),
            Kind::Simulated(member) => member.ring(),
        }
    }

    /// Only the bell's own thread may call it.
    pub(crate) fn wait(&self, timeout: Option<Duration>) {
        self.wait_as(timeout, Until::Rung(timeout));
    }

    /// As [`Bell::wait`], with a timeout on the monitor's clock.
    pub(crate) fn await_tick(&self, timeout: Option<Duration>) {
        self.wait_as(timeout, timeout.map_or(Until::Rung(None), Until::Tick));
    }

    fn wait_as(&self, timeout: Option<Duration>, until: Until) {
        match &self.0 {
            Kind::Real(unparker) => unparker.wait(timeout),
            Kind::Simulated(member) => member.wait(until),
        }
    }
}

#[cfg(not(concrt_loom))]
#[derive(Clone)]
struct Unparker(thread::Thread);

#[cfg(not(concrt_loom))]
impl Unparker {
    fn for_this_thread() -> Self {
        Self(thread::current())
    }

    fn for_thread(thread: &thread::Thread) -> Self {
        Self(thread.clone())
    }

    fn ring(&self) {
        self.0.unpark();
    }

    fn wait(&self, timeout: Option<Duration>) {
        timeout.map_or_else(thread::park, thread::park_timeout);
    }
}
