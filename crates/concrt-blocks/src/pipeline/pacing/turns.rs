//! Shares the results that a merge is sure to need among its sides.
//!
//! A job that one side has pulled from a shared queue would be lost if the other sides gave the
//! last results first. So each side ends in a gate, and a *turn* lets that gate pass one more
//! result. A side pulls jobs only for its turn, and the merge's limit bounds the turns of all sides
//! together.

use super::pacer::{Pacer, accounts};
use super::{Appetite, Restraint};
use crate::block::Inspection;

/// What a block could give if its limits allowed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Supply {
    /// Nothing, until a source gets more.
    Dry,
    /// A result is there or on its way, or a queue has a job for one.
    Likely,
    /// A message that the run has already pulled waits behind a limit.
    Pulled,
}

impl Pacer {
    /// Works out the supply of each block, from the first to the last.
    pub(super) fn supplies(&self, states: &[Option<Inspection>]) -> Vec<Supply> {
        let mut supplies = vec![Supply::Dry; states.len()];
        let has_pulled = |&input: &usize| {
            !self.blocks[input].is_foreign
                && states[input].as_ref().is_some_and(|it| it.has_results)
        };
        for (index, block) in self.blocks.iter().enumerate() {
            let Some(state) = &states[index] else { continue };
            // A side that reads ahead may be busy for good, and must not keep a turn meanwhile.
            let is_held_back = self.restraints[index] == Restraint::Exact;
            let is_busy = state.is_active || state.has_timer || state.in_hand() > 0;
            let supply_of = |&input: &usize| match supplies[input] {
                Supply::Dry if self.is_paused(input, states) => Supply::Likely,
                supply => supply,
            };
            let inputs = block.inputs.iter().map(supply_of).filter(|_| is_held_back);
            let of_inputs =
                if block.appetite == Appetite::Zip { inputs.min() } else { inputs.max() };
            let own = if block.pace.is_limited()
                && state.has_offer
                && block.inputs.iter().any(has_pulled)
            {
                Supply::Pulled
            } else if state.has_results || state.has_offer || (is_held_back && is_busy) {
                Supply::Likely
            } else {
                Supply::Dry
            };
            supplies[index] = own.max(of_inputs.unwrap_or(Supply::Dry));
        }
        supplies
    }

    /// Whether the block at `index` ends a side of a zip that is read one message ahead, and has
    /// nothing only because its source has not been allowed to make that message.
    fn is_paused(&self, index: usize, states: &[Option<Inspection>]) -> bool {
        let is_at_limit = |&it: &usize| {
            self.blocks[it].inputs.is_empty()
                && states[it].as_ref().is_some_and(|state| {
                    !state.has_ended && state.accounts.produced() >= self.limits[it]
                })
        };
        let is_active = |&it: &usize| states[it].as_ref().is_some_and(|state| state.is_active);
        self.restraints[index] == Restraint::OneAhead && {
            let side = self.upstream(index);
            side.iter().any(is_at_limit) && !side.iter().any(is_active)
        }
    }

    /// Gives turns to the sides that can use one, and tells whether there were any.
    pub(super) fn give_turns(
        &mut self,
        states: &[Option<Inspection>],
        supplies: &[Supply],
    ) -> bool {
        let mut has_given = false;
        for merge in 0..self.blocks.len() {
            if !self.blocks[merge].pace.gives_turns {
                continue;
            }
            let (sides, first) = (self.blocks[merge].inputs.clone(), self.next_turns[merge]);
            let has_turn =
                |pacer: &Self, side| pacer.limits[side] > accounts(states, side).produced();
            let has_spare_turn = |pacer: &Self| {
                sides.iter().map(|&side| pacer.limits[side]).sum::<u64>() < pacer.limits[merge]
            };
            for position in (first..first + sides.len()).map(|position| position % sides.len()) {
                let side = sides[position];
                if supplies[side] == Supply::Dry || has_turn(self, side) {
                    continue;
                }
                for &other in sides.iter().filter(|&&other| supplies[other] == Supply::Dry) {
                    if !has_spare_turn(self) && has_turn(self, other) {
                        self.take_turn_back(other);
                    }
                }
                if !has_spare_turn(self) {
                    break;
                }
                self.set_limit(side, self.limits[side] + 1, false);
                (self.next_turns[merge], has_given) = (position + 1, true);
            }
        }
        has_given
    }

    /// Takes the turn from a `side` that was found dry, unless a job has come meanwhile. Only a
    /// look after its gates have been shut can tell.
    fn take_turn_back(&mut self, side: usize) {
        let gates = self.upstream(side).into_iter().filter(|&it| self.blocks[it].pace.is_limited());
        let limits = Vec::from_iter(gates.map(|gate| (gate, self.limits[gate])));
        for &(gate, _) in limits.iter() {
            self.set_limit(gate, 0, false);
        }
        let states = self.look();
        let is_dry = self.supplies(&states)[side] == Supply::Dry;
        for (gate, limit) in limits {
            let used = accounts(&states, gate).produced();
            self.set_limit(gate, if is_dry { used } else { limit }, false);
        }
    }
}
