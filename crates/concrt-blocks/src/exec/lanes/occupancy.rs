//! What the lanes are doing, for the profile.

use super::Lanes;
use crate::core::Store;
use crate::profile::{LaneCounts, Limit};

impl<I: Send + 'static, O: Send + 'static> Lanes<I, O> {
    pub(super) fn count_lanes(&self, store: &Store<O>) -> LaneCounts {
        // A block that has retired has dropped its lanes, and may still hold results.
        let in_hand = if self.source.is_some() { self.in_hand() } else { 0 };
        let width = self.tuning.width().max(in_hand).min(u32::MAX as usize);
        let (stalled, awaits_budget) = (self.stalled.len(), self.awaits_budget());
        let working = in_hand - stalled - self.woken.len();
        // A link's filter runs in a lane's place, if there is one to spare.
        let routing = usize::from(store.is_routing() && in_hand < width);
        let startable =
            if awaits_budget { 0 } else { self.available().min(width - in_hand - routing) };
        let (busy, runnable) = (working + routing, self.woken.len() + startable);
        let idle = width - busy - runnable;

        let has_results = store.accounts.held() > 0;
        let waiting = (store.accounts.pending() as usize).saturating_sub(in_hand + startable);
        let (blocked, unusable, limit) = match () {
            () if awaits_budget => (idle, 0, Limit::Width),
            () if has_results && store.needs_takers() => (idle, 0, Limit::Width),
            () if has_results && stalled > 0 => (stalled, 0, Limit::Width),
            () if self.run_ahead.is_some() => (0, idle, Limit::OneWorker),
            () if self.backlog.is_keyed() && waiting > 0 => {
                (0, if store.is_full() { idle } else { idle.min(waiting) }, Limit::Keys)
            }
            () if store.is_full() && self.reorder.is_some() && waiting > 0 => {
                (0, idle, Limit::Order)
            }
            () if store.is_full() => (0, idle, Limit::Capacity),
            () => (0, stalled, Limit::Order),
        };
        let [width, busy, runnable, blocked, calling, unusable] =
            [width, busy, runnable, blocked, self.running.len() + routing, unusable]
                .map(|lanes| lanes as u32);
        let limit = if unusable > 0 { limit } else { Limit::Width };
        LaneCounts { width, busy, runnable, blocked, calling, unusable, limit, awaits_budget }
    }
}
