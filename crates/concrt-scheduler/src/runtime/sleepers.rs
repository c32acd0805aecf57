//! Runs that have given up their processors because their calls sleep. The monitor watches them here,
//! as it watches other runs in their seats.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::seat::Watched;
use super::worker::here::{Lent, current_core, lend_processor};
use super::{Core, monitor};
use crate::activity::Activity;
use crate::sync::Lock;

#[derive(Default)]
pub(super) struct Sleepers {
    /// By their tickets, which rise.
    runs: BTreeMap<u64, Arc<Watched>>,
    next_ticket: u64,
    /// The next ticket at the latest tick, and at the one before.
    at_ticks: [u64; 2],
}

impl Sleepers {
    pub(super) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Gives those that are there for the second tick.
    pub(super) fn tick(&mut self) -> Vec<Arc<Watched>> {
        let [latest, earlier] = self.at_ticks;
        self.at_ticks = [self.next_ticket, latest];
        self.runs.range(earlier..latest).map(|(_, run)| run.clone()).collect()
    }
}

struct Listed(Arc<Core>, u64);

impl Listed {
    fn new(core: Arc<Core>, activity: Arc<dyn Activity>) -> Self {
        let run = Arc::new(Lock::new(Some(activity)));
        let mut sleepers = core.sleepers.lock();
        let ticket = sleepers.next_ticket;
        sleepers.next_ticket += 1;
        sleepers.runs.insert(ticket, run);
        drop(sleepers);
        // A thread that has no processor may have looked idle since its last run.
        monitor::rouse();
        Self(core, ticket)
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        let run = self.0.sleepers.lock().runs.remove(&self.1);
        // The monitor may hold the entry, and must not be the one to free the activity.
        drop(run.map(|run| run.lock().take()));
    }
}

/// While it lives, the thread is as in [`Context::oversubscribe`](crate::Context::oversubscribe). If that
/// turns out long, the monitor flushes the activity once.
#[expect(missing_debug_implementations, reason = "exported only to the other layers")]
pub struct Sleeper {
    _lent: Option<Lent>,
    _listed: Option<Listed>,
}

impl Sleeper {
    /// At the thread limit it keeps the processor.
    pub fn new(activity: Arc<dyn Activity>) -> Self {
        let _listed = current_core().map(|core| Listed::new(core, activity));
        Self { _lent: lend_processor(), _listed }
    }
}
