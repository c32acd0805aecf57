//! Starting and ending worker threads, and what the system made of their pins and priorities.

use std::collections::HashMap;
use std::sync::Arc;

use concrt_resource::Cpu;

use super::Shift;
use crate::error::Result;
use crate::event::Event;
use crate::policy::Pinning;
use crate::runtime::Core;
use crate::runtime::parker::Parker;
use crate::sync::threads::{Thread, pin, set_niceness, start_worker, unpin};

/// The threads of one scheduler that have not ended. It lives under the pool's lock.
#[derive(Default)]
pub(in crate::runtime) struct Threads {
    alive: HashMap<u64, Alive>,
    next_id: u64,
    /// The thread that ended last. The next to end joins it, so the last has outlived them all.
    ended: Option<Thread>,
    pub(in crate::runtime) pinned: usize,
    pub(in crate::runtime) pinning_error: Option<String>,
    pub(in crate::runtime) priority_error: Option<String>,
}

struct Alive {
    handle: Thread,
    parker: Arc<Parker>,
}

impl Threads {
    /// Starts a thread that waits for a gift on the parker that is returned.
    pub(in crate::runtime) fn spawn(&mut self, core: &Arc<Core>) -> Result<Arc<Parker>> {
        let (id, policy, employer) = (self.next_id, &core.policy, core.clone());
        let handle =
            start_worker(&policy.name, id, policy.stack_size(), move || live(&employer, id))?;
        let parker = Parker::with_bell(handle.bell(), None);
        self.alive.insert(id, Alive { handle, parker: parker.clone() });
        self.next_id += 1;
        Ok(parker)
    }
}

fn live(core: &Arc<Core>, id: u64) {
    let priority = core.policy.thread_priority();
    let niceness = set_niceness(priority.niceness());
    let mut pool = core.pool.lock();
    if let Err(why) = niceness {
        pool.threads.priority_error = Some(format!("{priority:?} priority was refused: {why}"));
    }
    let parker = pool.threads.alive[&id].parker.clone();
    drop(pool);

    let shift = Shift { core: core.clone(), parker };
    core.policy.run_wrapped(|| shift.run());

    let mut pool = core.pool.lock();
    let me = pool.threads.alive.remove(&id).map(|alive| alive.handle);
    let previous = std::mem::replace(&mut pool.threads.ended, me);
    let last = pool.threads.alive.is_empty();
    let events = if last { std::mem::take(&mut pool.shutdown_events) } else { Vec::new() };
    drop(pool);
    if let Some(previous) = previous {
        previous.join();
    }
    events.iter().for_each(Event::set);
}

/// Where the calling worker thread is pinned.
#[derive(Default)]
pub(super) struct Pin {
    /// The CPU of the processor that it last followed.
    cpu: Option<Cpu>,
    holds: bool,
}

impl Pin {
    /// Moves the thread to where a processor on `cpu` belongs.
    pub(super) fn follow(&mut self, core: &Core, cpu: Option<Cpu>) {
        let pinning = core.policy.pinning();
        let Some(cpu) = cpu.filter(|&cpu| pinning != Pinning::Off && self.cpu != Some(cpu)) else {
            return;
        };
        let manager = &core.manager;
        let near =
            |other: &Cpu| *other == cpu || (pinning == Pinning::Node && other.node() == cpu.node());
        let cpus: Vec<Cpu> = manager.topology().cpus().iter().copied().filter(near).collect();
        let outcome = pin(manager.topology(), &cpus);
        if outcome.is_err() && self.holds {
            unpin();
        }
        self.cpu = Some(cpu);
        self.record(core, outcome.is_ok());
        if let Err(why) = outcome {
            core.pool.lock().threads.pinning_error = Some(why);
        }
    }

    pub(super) fn record(&mut self, core: &Core, holds: bool) {
        if std::mem::replace(&mut self.holds, holds) != holds {
            let pinned = &mut core.pool.lock().threads.pinned;
            *pinned = if holds { *pinned + 1 } else { *pinned - 1 };
        }
    }
}
