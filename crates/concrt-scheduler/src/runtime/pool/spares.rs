//! The threads that hold no processor and are in no task: which is woken, and when one ends.

use std::sync::Arc;

use super::Locked;
use super::Pool;
use crate::error::Result;
use crate::runtime::{Core, Parker, crowding};

pub(super) struct Spare {
    pub(super) parker: Arc<Parker>,
    /// Where it fell asleep, if the machine was crowded then.
    cpu: Option<usize>,
}

impl Spare {
    pub(super) fn of_this_thread(parker: &Arc<Parker>) -> Self {
        Self { parker: parker.clone(), cpu: crowding::contested_cpu() }
    }
}

impl Locked<'_> {
    pub(super) fn add_spare(&mut self) -> Result<()> {
        let parker = self.pool.threads.spawn(self.core)?;
        self.pool.spares.push(Spare { parker, cpu: None });
        Ok(())
    }

    /// If the system refuses a thread, the work waits for one that exists.
    pub(super) fn take_spare(&mut self) -> Option<Arc<Parker>> {
        if self.pool.spares.is_empty() && self.has_thread() {
            _ = self.add_spare();
        }
        self.pool.spares.pop().map(|spare| spare.parker)
    }

    /// A spare to run beside the caller.
    ///
    /// With no core idle, the kernel wakes a thread where it fell asleep. If that is the caller's
    /// core, the two take turns, at the price of a sleep each. So one that slept elsewhere is
    /// preferred, and if there is none, one more thread than usual is started in the hope of that.
    pub(super) fn take_distant_spare(&mut self) -> Option<Arc<Parker>> {
        if let here @ Some(_) = crowding::contested_cpu() {
            let Pool { spares, running, layout, .. } = &mut *self.pool;
            let mut latest = spares.iter().enumerate().rev().take(4);
            if let Some((at, _)) = latest.find(|(_, spare)| spare.cpu != here) {
                return Some(spares.remove(at).parker);
            }
            if layout.cpus.len() > 1
                && spares.len() + *running <= layout.granted
                && self.pool.thread_count() < self.core.policy.max_threads()
            {
                _ = self.add_spare();
            }
        }
        self.take_spare()
    }
}

impl Core {
    /// Whether there are more spares than could be put to work at once.
    pub(in crate::runtime) fn has_surplus(&self) -> bool {
        let pool = self.pool.lock();
        pool.spares.len() + pool.running > pool.layout.granted
    }

    /// Lets a spare that has not been needed for long end, if it is surplus and still spare.
    pub(in crate::runtime) fn try_retire(self: &Arc<Self>, me: &Arc<Parker>) -> bool {
        let mut locked = self.lock_pool();
        let pool = &mut *locked.pool;
        let surplus = pool.spares.len() + pool.running > pool.layout.granted;
        let at = pool.spares.iter().position(|spare| surplus && Arc::ptr_eq(&spare.parker, me));
        let retired = at.map(|at| pool.spares.remove(at)).is_some();
        locked.unlock();
        retired
    }
}
