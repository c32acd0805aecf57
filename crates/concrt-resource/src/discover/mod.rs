//! Asks the operating system which CPUs the process may use, and how many it can keep busy.
//!
//! Pinning the main thread would change both answers. So each is cached before this crate pins any
//! thread. Only `refresh_quota` reads the core budget again, on a thread that is not pinned.
//!
//! The feature `hwloc` selects the backend, `hwloc.rs` or `flat.rs`. Each has `topology`, which
//! describes the machine, and `bind`, which pins the calling thread to several CPUs.

mod core_budget;
mod flat;
#[cfg(feature = "hwloc")]
mod hwloc;
pub(crate) mod mask;
#[cfg(feature = "hwloc")]
mod xml;

use std::sync::OnceLock;

pub use self::core_budget::budget;
pub(crate) use self::core_budget::{budget_of_this_thread, can_read_quota};
#[cfg(not(feature = "hwloc"))]
pub(crate) use self::flat::{bind, topology};
#[cfg(feature = "hwloc")]
pub(crate) use self::hwloc::{bind, topology};
use crate::topology::Topology;

impl Topology {
    /// Returns the CPUs that this process may use, as discovered on first use.
    ///
    /// Without the feature `hwloc`, or if discovery fails, the topology is one flat node.
    pub fn current() -> Self {
        static CURRENT: OnceLock<Topology> = OnceLock::new();
        CURRENT.get_or_init(topology).clone()
    }
}
