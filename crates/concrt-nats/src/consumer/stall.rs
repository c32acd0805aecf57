//! Says so when a pipeline waits for more messages than it may hold.

use std::time::Duration;

use crate::blocks::{Network, Profile};
use crate::scheduler::internal::complain;
use crate::wire::{Ticks, ticks};

/// How long no stage must have worked. It tells a stall from a job that is slow.
const IDLE: Ticks = ticks(Duration::from_secs(5));

#[derive(Default)]
pub(super) struct Stall {
    /// `None` once it has spoken.
    pub(super) network: Option<Network>,
    settled: u64,
    quiet: Ticks,
    earlier: Option<Profile>,
}

impl Stall {
    /// `full_at` is the limit of the source with this `name`, if it holds that many.
    pub(super) fn tick(&mut self, name: &str, settled: u64, full_at: Option<usize>) {
        let has_moved = std::mem::replace(&mut self.settled, settled) != settled;
        let (Some(network), Some(limit), false) = (&self.network, full_at, has_moved) else {
            (self.quiet, self.earlier) = (0, None);
            return;
        };
        self.quiet += 1;
        // The first look is a second in, so that a pipeline which moves is never surveyed.
        if self.quiet % IDLE != ticks(Duration::from_secs(1)) {
            return;
        }
        let profile = network.profile();
        let is_idle = self.earlier.replace(profile.clone()).is_some_and(|earlier| {
            let recent = profile.since(&earlier);
            recent.stages().iter().all(|stage| stage.busy.is_zero() || stage.name == name)
        });
        if is_idle {
            self.network = None;
            complain(&format!(
                "{name:?} holds its limit of {limit} messages and takes no more, but no stage is working on \
                 them. A batch needs a `max_age` or a size below that limit, and an envelope that is kept \
                 needs its `ack`."
            ));
        }
    }
}
