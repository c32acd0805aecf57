//! An operator's last stage, which puts the outcomes of all shards in order and raises failures.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use concrt_blocks::scheduler::{BoxError, Context};
use concrt_blocks::{Behavior, Emitter, Gauge};

use super::operator::Operator;
use super::part::Fired;
use super::route::PartOf;
use super::tuning::Tuning;
use crate::input::WatermarkGauge;
use crate::outcome::{Order, Outcome};

pub(super) struct Sequencer<O: Operator> {
    operator: Arc<O>,
    /// What each shard has fired, from the current round on.
    shards: Vec<VecDeque<Fired<O::State, O::Out>>>,
    /// Whether the current round has given outcomes before, and has more.
    is_round_begun: bool,
    /// The outcomes that leave next.
    ready: std::vec::IntoIter<Outcome<O::Out>>,
    tuning: Tuning,
    watermark: WatermarkGauge,
    open: Gauge,
}

impl<O: Operator> Sequencer<O> {
    pub(super) fn new(
        operator: Arc<O>,
        shards: usize,
        tuning: Tuning,
        watermark: WatermarkGauge,
        open: Gauge,
    ) -> Self {
        let shards = (0..shards).map(|_| VecDeque::new()).collect();
        let ready = Vec::new().into_iter();
        Self { operator, shards, is_round_begun: false, ready, tuning, watermark, open }
    }

    fn has_whole_round(&self) -> bool {
        self.shards.iter().all(|fired| !fired.is_empty())
    }

    /// Gives the outcomes of all whole rounds, but of a round with a loan only the next few.
    fn give(&mut self, out: &mut Emitter<'_, O::Out>) -> Result<(), BoxError> {
        let mut has_loan = false;
        loop {
            for (_, outcome) in &mut self.ready {
                match outcome {
                    Ok(result) => out.emit(result),
                    Err(failure) => {
                        // If the failure is skipped, this has the stage asked for the rest.
                        out.set_timer(Some(Duration::ZERO));
                        return Err(failure.raise());
                    }
                }
            }
            if has_loan || !self.has_whole_round() {
                return Ok(());
            }
            self.ready = self.next_outcomes().into_iter();
            has_loan = self.is_round_begun;
        }
    }

    /// Returns the next outcomes of the current round, which must be whole. They are at least one,
    /// unless the round ends with them.
    fn next_outcomes(&mut self) -> Vec<Outcome<O::Out>> {
        let round = self.shards[0][0].round;
        if !self.is_round_begun {
            let busy = self.shards.iter().map(|fired| fired[0].busy).sum();
            self.tuning.learn(round.events, busy, Context::now() - round.began);
            self.watermark.set(round.progress.watermark);
        }
        // No outcome that a lent state has yet to make comes before this place.
        let mut known = Order::NEVER;
        for fired in self.shards.iter_mut().map(|fired| &mut fired[0]) {
            if fired.outcomes.is_empty() {
                fired.fire_lent(&*self.operator);
            }
            sort(&mut fired.outcomes);
            if let (Some(_), Some(&(last, _))) = (&fired.loan, fired.outcomes.last()) {
                known = known.min(last);
            }
        }

        let mut outcomes = Vec::new();
        let mut open = 0;
        self.is_round_begun = false;
        for fired in self.shards.iter_mut().map(|fired| &mut fired[0]) {
            let count = fired.outcomes.partition_point(|&(order, _)| order <= known);
            if outcomes.is_empty() && count == fired.outcomes.len() {
                outcomes = std::mem::take(&mut fired.outcomes);
            } else {
                outcomes.extend(fired.outcomes.drain(..count));
            }
            let failures = fired.failures.extract_if(.., |&mut (order, _)| order <= known);
            outcomes.extend(failures.map(|(order, failure)| (order, Err(failure))));
            self.is_round_begun |= fired.loan.is_some();
            open += fired.open;
        }
        self.open.set(open as i64);
        if !self.is_round_begun {
            for fired in &mut self.shards {
                fired.pop_front();
            }
        }
        sort(&mut outcomes);
        outcomes
    }
}

/// Keeps outcomes that share a place in their order, and only merges runs that are sorted already.
fn sort<U>(outcomes: &mut [Outcome<U>]) {
    outcomes.sort_by_key(|&(order, _)| order);
}

impl<O: Operator> Behavior for Sequencer<O> {
    type In = PartOf<O>;
    type Out = O::Out;

    fn on_message(
        &mut self,
        part: Self::In,
        out: &mut Emitter<'_, O::Out>,
    ) -> Result<(), BoxError> {
        let fired = part.finish(&*self.operator)?;
        self.shards[fired.shard].push_back(fired);
        if self.is_round_begun { Ok(()) } else { self.give(out) }
    }

    fn on_demand(&mut self, out: &mut Emitter<'_, O::Out>) -> Result<(), BoxError> {
        self.give(out)
    }

    /// The parts of a round that is not whole must not count, or they could keep the others out.
    fn held(&self) -> usize {
        self.ready.len() + usize::from(self.has_whole_round())
    }
}
