//! The seam to the system's threads: no other library code starts, parks, yields or joins one.
#![allow(clippy::disallowed_methods)]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
#[cfg(not(concrt_loom))]
use std::time::Duration;

use super::fork::{self, PerProcess};
#[cfg(concrt_loom)]
pub(crate) use super::model::Bell;
use super::{MODEL, thread};
use crate::error::{ErrorKind, Result, error};
use crate::os;

/// How many of our threads are alive.
static ALIVE: PerProcess<AtomicUsize> = PerProcess::new();

/// The id of the thread whose mask the others take, or 0.
static MASK_MODEL: PerProcess<AtomicU32> = PerProcess::new();

/// What the latest wait found, for those who read no clock.
static CROWDED: AtomicBool = AtomicBool::new(false);

/// One of our threads. Dropping this lets it run on.
pub(crate) struct Thread(thread::JoinHandle<()>);

impl Thread {
    pub(crate) fn bell(&self) -> Bell {
        Bell::for_thread(self.0.thread())
    }

    pub(crate) fn join(self) {
        _ = self.0.join();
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
    start(owner, thread::Builder::new().name(format!("{owner}-{id}")).stack_size(stack_size), body)
}

/// Starts a thread that serves every scheduler. There are few, so they fit in above the limit.
pub(crate) fn start_service(name: &str, body: impl FnOnce() + Send + 'static) -> Result<Thread> {
    start(&name.into(), thread::Builder::new().name(name.into()), move || {
        _ = os::set_niceness(0);
        body();
    })
}

fn start(
    owner: &Arc<str>,
    builder: thread::Builder,
    body: impl FnOnce() + Send + 'static,
) -> Result<Thread> {
    struct Counted(&'static AtomicUsize);
    impl Drop for Counted {
        fn drop(&mut self) {
            self.0.fetch_sub(1, Relaxed);
        }
    }

    fork::watch();
    let counted = Counted(ALIVE.get_or_init(AtomicUsize::default));
    counted.0.fetch_add(1, Relaxed);
    let started = builder.spawn(move || {
        let _counted = counted;
        unpin();
        body();
    });
    let refused =
        |cause| error(ErrorKind::Os, Some(owner), format!("cannot start a thread: {cause}"));
    started.map(Thread).map_err(refused)
}

/// Runs `body`, and meanwhile has new threads take the calling one's CPU mask. Nobody pins it, so that
/// changes only when the whole process is moved, as by `taskset --all-tasks`.
pub(crate) fn as_mask_model(body: impl FnOnce()) {
    let (model, me) = (MASK_MODEL.get_or_init(AtomicU32::default), os::thread_id());
    model.store(me, Relaxed);
    body();
    _ = model.compare_exchange(me, 0, Relaxed, Relaxed);
}

/// Lets the calling thread use all the process's CPUs.
pub(crate) fn unpin() {
    let model =
        Some(MASK_MODEL.get_or_init(AtomicU32::default).load(Relaxed)).filter(|&id| id != 0);
    // The child of a fork is often given CPUs of its own.
    os::unpin(model.or((fork::generation() > 0).then(std::process::id)));
}

/// Whether this process was forked from one in which our threads were running.
pub(crate) fn were_lost_in_a_fork() -> bool {
    ALIVE.inherited().any(|alive| alive.load(Relaxed) > 0)
}

/// Lets another thread have the core. On a crowded machine that lasts a whole time slice.
pub(crate) fn yield_now() {
    thread::yield_now();
}

pub(crate) fn set_crowded(crowded: bool) {
    if is_crowded() != crowded {
        CROWDED.store(crowded, Relaxed);
    }
}

pub(crate) fn is_crowded() -> bool {
    CROWDED.load(Relaxed)
}

/// Gives up the core for a moment, and unlike a yield is soon given it back.
#[cfg(not(concrt_loom))]
pub(super) fn nap(duration: Duration) {
    thread::sleep(duration);
}

/// Wakes one thread. A ring that comes first is kept, and a wait may end without one.
#[cfg(not(concrt_loom))]
#[derive(Clone)]
pub(crate) struct Bell(thread::Thread);

#[cfg(not(concrt_loom))]
impl Bell {
    pub(crate) fn for_this_thread() -> Self {
        Self(thread::current())
    }

    fn for_thread(thread: &thread::Thread) -> Self {
        Self(thread.clone())
    }

    pub(crate) fn ring(&self) {
        self.0.unpark();
    }

    /// Only the bell's own thread may call it.
    pub(crate) fn wait(&self, timeout: Option<Duration>) {
        timeout.map_or_else(thread::park, thread::park_timeout);
    }
}
