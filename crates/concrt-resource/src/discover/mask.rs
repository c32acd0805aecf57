//! The CPUs that the process may use. On Linux each thread has a mask, and the main thread's counts.

#[cfg(target_os = "linux")]
mod system {
    use rustix::process::getpid;
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    /// `None` on a machine with more CPUs than a mask holds.
    pub(crate) fn of_process() -> Option<Vec<usize>> {
        let mask = sched_getaffinity(Some(getpid())).ok()?;
        Some((0..CpuSet::MAX_CPU).filter(|&id| mask.is_set(id)).collect())
    }

    /// Runs `ask`, which goes by the calling thread's mask, with the process's in its place.
    pub(crate) fn as_process<R>(ask: impl FnOnce() -> R) -> R {
        match (sched_getaffinity(None), sched_getaffinity(Some(getpid()))) {
            (Ok(own), Ok(process)) if own != process => {
                _ = sched_setaffinity(None, &process);
                let answer = ask();
                _ = sched_setaffinity(None, &own);
                answer
            }
            _ => ask(),
        }
    }

    pub(crate) fn from_ids(ids: &[usize]) -> CpuSet {
        let mut mask = CpuSet::new();
        ids.iter().for_each(|&id| mask.set(id));
        mask
    }

    /// Whether the calling thread may use exactly these.
    pub(crate) fn is_own(ids: &[usize]) -> bool {
        sched_getaffinity(None).is_ok_and(|own| own == from_ids(ids))
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    /// `None` for a process with threads in several of Windows' processor groups, whose mask is empty.
    pub(crate) fn of_process() -> Option<Vec<usize>> {
        let cores = core_affinity::get_core_ids().filter(|cores| !cores.is_empty())?;
        Some(cores.iter().map(|core| core.id).collect())
    }

    pub(crate) fn as_process<R>(ask: impl FnOnce() -> R) -> R {
        ask()
    }

    pub(crate) fn is_own(_: &[usize]) -> bool {
        false
    }
}

pub(crate) use system::*;
