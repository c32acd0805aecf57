//! Says so when a pipeline waits for more messages than it can be given.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::Consumer;
use super::acks::Acks;
use crate::blocks::{Network, Profile};
use crate::scheduler::internal::complain;
use crate::wire::{Ticks, ticks};

/// How long no stage must have worked. It tells a stall from a job that is slow.
const IDLE: Ticks = ticks(Duration::from_secs(5));
/// The first look comes this late, so that a pipeline which moves is never surveyed.
const FIRST_LOOK: Ticks = ticks(Duration::from_secs(1));

#[derive(Default)]
pub(super) struct Stall {
    pub(super) network: Option<Network>,
    /// How many it held and had settled at the last tick.
    counts: (usize, u64),
    quiet: Ticks,
    earlier: Option<Profile>,
    is_said: Arc<AtomicBool>,
}

impl Stall {
    pub(super) fn tick(&mut self, consumer: &Consumer, acks: &Acks, limit: usize) {
        let counts @ (held, _) = (acks.held(), acks.settled());
        if std::mem::replace(&mut self.counts, counts) != counts || held == 0 {
            (self.quiet, self.earlier) = (0, None);
            return;
        }
        self.quiet += 1;
        if self.quiet % IDLE == FIRST_LOOK && !self.is_said.load(Relaxed) && self.is_idle(consumer)
        {
            tokio::spawn(explain(consumer.clone(), held, limit, self.is_said.clone()));
        }
    }

    /// Whether no stage but the source has been busy since the last look.
    fn is_idle(&mut self, consumer: &Consumer) -> bool {
        let Some(profile) = self.network.as_ref().map(Network::profile) else { return false };
        self.earlier.replace(profile.clone()).is_some_and(|earlier| {
            let recent = profile.since(&earlier);
            recent.stages().iter().all(|it| it.busy.is_zero() || it.name == *consumer.name)
        })
    }
}

/// It says nothing if there are merely no more messages.
async fn explain(consumer: Consumer, held: usize, limit: usize, is_said: Arc<AtomicBool>) {
    let bound = if held >= limit {
        format!("its limit of {limit} messages")
    } else {
        let Ok(info) = consumer.remote.get_info().await else { return };
        let most = info.config.max_ack_pending;
        if usize::try_from(most).is_ok_and(|most| info.num_ack_pending >= most) {
            format!("{held} of the {most} messages that `max_ack_pending` allows all workers")
        } else {
            return;
        }
    };
    if !is_said.swap(true, Relaxed) {
        complain(&format!(
            "{:?} holds {bound} and gets no more, but no stage is working on them. A batch needs a \
             `max_age` or a smaller size, and an envelope that is kept needs its `ack`.",
            consumer.name
        ));
    }
}
