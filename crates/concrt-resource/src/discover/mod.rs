//! Asks the operating system what we may run on.
//!
//! The main thread may be pinned later, so every answer is taken once, before any pinning of ours.

mod flat;
#[cfg(feature = "hwloc")]
mod hwloc;
pub(crate) mod mask;
#[cfg(feature = "hwloc")]
mod xml;

use std::sync::OnceLock;

#[cfg(not(feature = "hwloc"))]
pub(crate) use flat::{bind, topology};
#[cfg(feature = "hwloc")]
pub(crate) use hwloc::{bind, topology};

/// How many cores this process can keep busy: the least of its main thread's affinity mask, its
/// cpuset and its CPU quota, and at least 1. It is read once, on first use. The
/// [global manager](crate::ResourceManager::global) follows a quota that changes after that.
///
/// ```
/// assert!(concrt_resource::budget() >= 1);
/// ```
pub fn budget() -> usize {
    static BUDGET: OnceLock<usize> = OnceLock::new();
    *BUDGET.get_or_init(|| mask::as_process(budget_of_this_thread))
}

/// std takes a quota that it cannot read, as in a sandbox or with no descriptor left, for none.
pub(crate) fn can_read_quota() -> bool {
    let places = ["/proc/self/cgroup", "/sys/fs/cgroup"];
    !cfg!(target_os = "linux") || places.iter().all(|place| std::fs::File::open(place).is_ok())
}

/// The budget as it is now, by the calling thread's mask.
pub(crate) fn budget_of_this_thread() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // On Windows std counts the whole processor group, whatever the process's mask.
    let mask = cfg!(windows).then(mask::of_process).flatten();
    mask.map_or(cores, |ids| cores.min(ids.len()))
}
