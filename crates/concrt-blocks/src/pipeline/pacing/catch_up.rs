//! A clean stop after a zip: the sources pause, the side that is behind catches up, and then they
//! end.

use std::task::Waker;

use super::pacer::{Demand, Pacer};
use super::{ALL, Appetite};
use crate::block::{Accounts, Gathers, Inspection, Notice};

/// Two flat maps may overtake each other for ever, so the lead may change sides only so often.
const MOST_OVERTAKINGS: u32 = 1 << 12;

#[derive(Default)]
pub(super) struct CatchUp {
    /// The index of the block whose results last waited for partners.
    leader: Option<usize>,
    overtakings: u32,
    /// The accounts of the blocks, if the previous look found a stopping zip's at rest.
    at_rest: Vec<Accounts>,
}

impl CatchUp {
    /// Notes which of a zip's `sides` is ahead, and tells whether they will never be level.
    fn is_hopeless(&mut self, sides: &[usize], states: &[Option<Inspection>]) -> bool {
        let has_results = |side: &&usize| states[**side].as_ref().is_some_and(|it| it.has_results);
        if let [&leader] = Vec::from_iter(sides.iter().filter(has_results))[..] {
            self.overtakings += u32::from(self.leader.replace(leader) != Some(leader));
        }
        self.overtakings >= MOST_OVERTAKINGS
    }
}

impl Pacer {
    /// Pauses the sources before each zip whose stop has been set.
    pub(super) fn hear_stops(&mut self, waker: &Waker) {
        let heard = self.listeners.extract_if(.., |(_, stop)| stop.poll_set(waker).is_ready());
        for zip in Vec::from_iter(heard.map(|(zip, _)| zip)) {
            self.is_stopping[zip] = true;
            for index in self.upstream(zip) {
                if self.blocks[index].pace.end.is_some() {
                    self.set_limit(index, 0, false);
                }
            }
        }
    }

    /// Whether the block at `index`, which is before the stopping `zip` or is that, has yet to
    /// move.
    fn will_move(
        &self,
        index: usize,
        zip: usize,
        states: &[Option<Inspection>],
        demand: Demand,
    ) -> bool {
        let (block, Some(state)) = (&self.blocks[index], &states[index]) else { return false };
        let has_results = |&input: &usize| states[input].as_ref().is_some_and(|it| it.has_results);
        let could_take = match block.appetite {
            Appetite::Zip => block.inputs.iter().all(has_results),
            Appetite::Merge => block.inputs.iter().any(has_results),
            _ => false,
        };
        let is_allowed = index == zip
            || !block.pace.is_limited()
            || self.limits[index] > state.accounts.produced();
        let waits_for_a_take = block.pace.is_limited()
            && !block.pace.takes_turns
            && demand.owed.is_some_and(|(count, _)| count > demand.most);
        state.is_active
            || state.has_grants
            || waits_for_a_take
            || if state.has_results { index == zip } else { could_take && is_allowed }
    }

    /// Takes the next step for the stopping `zip`, and tells whether it needs another look at once.
    pub(super) fn finish(
        &mut self,
        zip: usize,
        states: &[Option<Inspection>],
        demands: &[Demand],
        has_raised: bool,
    ) -> bool {
        let is_before = |&index: &usize| demands[index].owed.is_some_and(|(_, it)| it == zip);
        let region = Vec::from_iter((0..=zip).filter(is_before));
        let inspected =
            || region.iter().filter_map(|&index| Some((index, states[index].as_ref()?)));
        if !self.catch_up.is_hopeless(&self.blocks[zip].inputs, states) {
            if has_raised
                || region.iter().any(|&index| self.will_move(index, zip, states, demands[index]))
            {
                return false;
            }
            // The counts only grow, so if two looks find them the same, nothing has moved in
            // between.
            let accounts = Vec::from_iter(inspected().map(|(_, state)| state.accounts));
            if std::mem::replace(&mut self.catch_up.at_rest, accounts) != self.catch_up.at_rest {
                return true;
            }
            // What a batch or a fold has gathered needs partners too.
            let is_gathering =
                |state: &Inspection| state.gathered.is_some_and(|it| it != Gathers::Unknown);
            if let Some((index, _)) =
                inspected().find(|(index, it)| is_gathering(it) && !self.blocks[*index].is_foreign)
            {
                self.blocks[index].block.notify(Notice::Release);
                return true;
            }
        }
        for index in region {
            self.is_stopping[index] = false;
            if let Some(end) = self.blocks[index].pace.end.take() {
                end.set();
                self.set_limit(index, ALL, false);
            }
        }
        self.catch_up = CatchUp::default();
        true
    }
}
