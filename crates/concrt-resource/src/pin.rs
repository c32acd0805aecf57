//! Binds the calling thread to CPUs.

use crate::{Cpu, Error, Topology, budget, discover};

/// `core_affinity` aborts the process on a larger id, or overflows its mask on Windows.
const ID_LIMIT: usize = if cfg!(windows) { usize::BITS as usize } else { 1024 };

impl Topology {
    /// Lets the calling thread run only on `cpus`. On Linux, threads and processes that it starts
    /// later inherit that. To undo it, pin to all of [`Topology::current`].
    ///
    /// On Windows it reaches the 64 CPUs of one processor group, and a pin to more than one CPU needs
    /// the feature `hwloc`. macOS has no pinning.
    ///
    /// # Errors
    /// If the topology is imaginary, `cpus` is empty or not part of it, or the system refuses.
    pub fn pin_current_thread(&self, cpus: &[Cpu]) -> Result<(), Error> {
        self.bind(cpus).map_err(Error::NotPinned)
    }

    fn bind(&self, cpus: &[Cpu]) -> Result<(), String> {
        if !self.real {
            return Err("the topology describes another machine".into());
        }
        // Both are read on first use, which must come before the main thread is pinned.
        let (allowed, _) = (Topology::current(), budget());
        for cpu in cpus {
            let id = cpu.id();
            if !self.cpus().contains(cpu) {
                return Err(format!("CPU {id} is not part of the topology"));
            } else if id >= ID_LIMIT {
                return Err(format!("CPU {id} is beyond the {ID_LIMIT} that can be addressed"));
            } else if !allowed.cpus().iter().any(|cpu| cpu.id() == id) {
                return Err(format!("this process may not use CPU {id}"));
            }
        }
        match cpus.iter().map(Cpu::id).collect::<Vec<_>>()[..] {
            [] => Err("no CPU was given".into()),
            // A sandbox may kill the process for the call, needed or not.
            ref ids if discover::mask::is_own(ids) => Ok(()),
            [id] if core_affinity::set_for_current(core_affinity::CoreId { id }) => Ok(()),
            [id] => Err(format!("the system refused CPU {id}")),
            ref ids => discover::bind(ids),
        }
    }
}
