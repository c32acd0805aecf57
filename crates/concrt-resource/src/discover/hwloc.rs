//! The machine as hwloc sees it. No hwlocality type leaves this file.

use std::fmt::Display;
use std::sync::OnceLock;

use hwlocality::cpu::binding::CpuBindingFlags;
use hwlocality::cpu::cpuset::CpuSet;
use hwlocality::object::{TopologyObject, types::ObjectType};
use hwlocality::topology::builder::{BuildFlags, TopologyBuilder};

use super::{flat, mask};
use crate::{Cpu, Error, Topology};

impl Topology {
    /// An imaginary machine in hwloc's synthetic notation. Nothing is ever pinned on it.
    /// Needs the feature `hwloc`.
    ///
    /// ```
    /// let machine = concrt_resource::Topology::synthetic("pack:2 numa:2 l3:1 core:8 pu:2")?;
    /// assert_eq!((machine.cpus().len(), machine.nodes().len()), (64, 4));
    /// # Ok::<(), concrt_resource::Error>(())
    /// ```
    ///
    /// # Errors
    /// If hwloc cannot read the description.
    pub fn synthetic(description: &str) -> Result<Self, Error> {
        described(TopologyBuilder::new().from_synthetic(description)).map_err(|why| {
            Error::InvalidTopology(format!(
                "{description:?} is not a synthetic description like \"pack:2 core:4 pu:2\": {why}"
            ))
        })
    }

    /// A machine from the text that `lstopo --of xml` prints. Nothing is ever pinned on it.
    /// Needs the feature `hwloc`.
    ///
    /// # Errors
    /// If hwloc cannot read the XML.
    pub fn from_xml(xml: &str) -> Result<Self, Error> {
        described(TopologyBuilder::new().from_xml(xml.trim_start_matches('\u{feff}'))).map_err(
            |why| {
                Error::InvalidTopology(format!("the text is not XML as `lstopo` writes it: {why}"))
            },
        )
    }
}

fn described(builder: Result<TopologyBuilder, impl Display>) -> Result<Topology, String> {
    let loaded = builder.map_err(text)?.build().map_err(text)?;
    let mut topology = convert(&loaded)?;
    topology.real = false;
    Ok(topology)
}

/// This machine, loaded once because loading takes milliseconds.
fn machine() -> Result<&'static hwlocality::Topology, String> {
    static MACHINE: OnceLock<Result<hwlocality::Topology, String>> = OnceLock::new();
    let load = || {
        // The first two make hwloc respect the affinity mask. Without the third, discovery moves
        // the calling thread across every CPU.
        let flags = BuildFlags::RESTRICT_CPU_TO_THIS_PROCESS
            | BuildFlags::ASSUME_THIS_SYSTEM
            | BuildFlags::DONT_CHANGE_BINDING;
        TopologyBuilder::new().with_flags(flags).map_err(text)?.build().map_err(text)
    };
    MACHINE.get_or_init(load).as_ref().map_err(String::clone)
}

pub(crate) fn topology() -> Topology {
    // On Linux hwloc takes the masks of all threads together for the process's.
    let allowed = mask::of_process().filter(|_| cfg!(target_os = "linux"));
    let is_allowed = |cpu: &Cpu| allowed.as_ref().is_none_or(|ids| ids.contains(&cpu.id()));
    let restrict =
        |all: Topology| Topology::new(all.cpus().iter().copied().filter(is_allowed)).map_err(text);
    or_flat(machine().and_then(convert).and_then(restrict))
}

fn or_flat(discovered: Result<Topology, String>) -> Topology {
    discovered.unwrap_or_else(|reason| {
        let mut topology = flat::topology();
        topology.fallback = Some(reason.into());
        topology
    })
}

pub(crate) fn bind(ids: &[usize]) -> Result<(), String> {
    let mut set = CpuSet::new();
    ids.iter().for_each(|&id| set.set(id));
    machine()?.bind_cpu(&set, CpuBindingFlags::THREAD).map_err(text)
}

fn convert(machine: &hwlocality::Topology) -> Result<Topology, String> {
    // hwloc lists kinds from the slowest up, and has none to list on a uniform machine.
    let kinds: Vec<CpuSet> =
        machine.cpu_kinds().into_iter().flatten().map(|kind| kind.cpuset).collect();
    let cpus = machine.objects_with_type(ObjectType::PU).filter_map(|pu| {
        let id = pu.os_index()?;
        let above = |level| pu.first_ancestor_with_type(level).map(TopologyObject::logical_index);
        // Memory hangs beside the tree, so a node is no ancestor.
        let node = machine
            .objects_with_type(ObjectType::NUMANode)
            .find(|node| node.cpuset().is_some_and(|set| set.is_set(id)));
        let cpu = Cpu::new(id)
            .with_core(above(ObjectType::Core).unwrap_or(pu.logical_index()))
            .with_cache(above(ObjectType::L3Cache).or(above(ObjectType::L2Cache)).unwrap_or(0))
            .with_node(node.and_then(TopologyObject::os_index).unwrap_or(0))
            .with_package(above(ObjectType::Package).unwrap_or(0))
            .with_kind(kinds.iter().position(|kind| kind.is_set(id)).unwrap_or(0));
        Some(cpu)
    });
    Topology::new(cpus).map_err(text)
}

fn text(error: impl Display) -> String {
    error.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failed_discovery_falls_back_to_the_flat_topology_and_says_so() {
        let topology = or_flat(Err("no sysfs".into()));
        assert_eq!(topology.cpus(), flat::topology().cpus());
        assert_eq!(topology.fallback_reason(), Some("no sysfs"));
        assert!(topology.to_string().contains("discovery failed: no sysfs"));
    }
}
