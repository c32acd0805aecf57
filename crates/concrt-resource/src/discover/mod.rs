//! Asks the operating system what we may run on.
//!
//! The main thread may be pinned later, so every answer is taken once, before any pinning of ours.

mod flat;
#[cfg(feature = "hwloc")]
mod hwloc;
pub(crate) mod mask;

use std::sync::OnceLock;

#[cfg(not(feature = "hwloc"))]
pub(crate) use flat::{bind, topology};
#[cfg(feature = "hwloc")]
pub(crate) use hwloc::{bind, topology};

/// How many cores this process can keep busy: the least of its main thread's affinity mask, its
/// cpuset and its CPU quota, and at least 1. It is read once, on first use.
///
/// ```
/// assert!(concrt_resource::budget() >= 1);
/// ```
pub fn budget() -> usize {
    static BUDGET: OnceLock<usize> = OnceLock::new();
    *BUDGET
        .get_or_init(|| mask::as_process(std::thread::available_parallelism).map_or(1, usize::from))
}
