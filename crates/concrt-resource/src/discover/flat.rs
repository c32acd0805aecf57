//! The machine without hwloc: one node of the allowed CPUs.

use crate::{Topology, budget};

pub(crate) fn topology() -> Topology {
    let allowed = core_affinity::get_core_ids().unwrap_or_default();
    Topology::flat(allowed.iter().map(|core| core.id))
        .or_else(|_| Topology::flat(0..budget()))
        .expect("the budget is at least 1")
}

#[cfg(all(not(feature = "hwloc"), target_os = "linux"))]
pub(crate) fn bind(ids: &[usize]) -> Result<(), String> {
    let mut set = rustix::thread::CpuSet::new();
    ids.iter().for_each(|&id| set.set(id));
    rustix::thread::sched_setaffinity(None, &set).map_err(|error| error.to_string())
}

#[cfg(all(not(feature = "hwloc"), not(target_os = "linux")))]
pub(crate) fn bind(_: &[usize]) -> Result<(), String> {
    Err("binding to several CPUs needs the feature `hwloc` on this system".into())
}
