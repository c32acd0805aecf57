//! Every system but Linux.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use concrt_resource::{Cpu, Topology};

#[cfg(windows)]
pub(crate) use super::windows::{cpu_time, idle_time, thread_id};

static EVER_PINNED: AtomicBool = AtomicBool::new(false);

#[cfg(not(windows))]
pub(crate) fn thread_id() -> u32 {
    0
}

pub(crate) fn is_asleep(_: u32) -> Option<bool> {
    None
}

#[cfg(not(windows))]
pub(crate) fn cpu_time(_: u32) -> Option<std::time::Duration> {
    None
}

#[cfg(not(windows))]
pub(crate) fn idle_time() -> Option<std::time::Duration> {
    None
}

pub(crate) fn own_usage() -> Option<super::ThreadUsage> {
    None
}

pub(crate) fn coarse_time() -> Option<std::time::Duration> {
    None
}

pub(crate) fn set_niceness(steps: i32) -> std::io::Result<()> {
    match steps {
        0 => Ok(()),
        _ => Err(std::io::Error::other("thread priorities are supported only on Linux")),
    }
}

pub(crate) fn pin(topology: &Topology, cpus: &[Cpu]) -> Result<(), String> {
    EVER_PINNED.store(true, Relaxed);
    topology.pin_current_thread(cpus).map_err(|error| error.to_string())
}

/// Undoes a pin, which a new thread may have inherited from the worker that started it.
pub(crate) fn unpin(_: Option<u32>) {
    if EVER_PINNED.load(Relaxed) {
        let machine = Topology::current();
        _ = pin(&machine, machine.cpus());
    }
}

pub(crate) fn thread_count() -> Option<usize> {
    None
}

/// A thread too many is refused with an error here.
pub(crate) fn most_threads() -> usize {
    usize::MAX
}

pub(crate) fn current_cpu() -> Option<usize> {
    None
}
