//! What an operator works with during a step: the [`Emitter`] for its results, what it is told
//! about its block, and what it can ask of the block.

use std::fmt;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use concrt_scheduler::Context;
use concrt_scheduler::internal::activity::{deferred_endings, with_activity};

use super::operator::{OperatorEvent, Style};
use crate::block::{Weigh, as_block, positive};
use crate::budget::Share;
use crate::chunk::{Chunk, ResultSlots};

/// What an operator can suspend for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Until {
    /// There is room for more results.
    Room,
    /// The step's waker has been called.
    Woken,
}

/// What an operator has asked of its block during a step.
#[derive(Default)]
pub(crate) struct Requests {
    /// A new deadline for the timer, or `Some(None)` to turn the timer off.
    pub(crate) timer: Option<Option<Instant>>,
    pub(super) capacity: Option<usize>,
    pub(super) close: bool,
    pub(crate) wants_no_more: bool,
    pub(crate) suspend: Option<Until>,
    /// How many messages the operator has dropped on purpose.
    pub(super) dropped: usize,
    /// The stage's keyer is to get an [`OperatorEvent::Prune`].
    pub(crate) prune: bool,
}

/// How a stage charges its results to a budget.
#[derive(Clone)]
pub(crate) struct Charging {
    pub(crate) share: Share,
    pub(crate) weigh: Arc<dyn Weigh>,
    /// Results need not wait for earlier ones before they leave.
    pub(crate) leave_at_once: bool,
}

impl Charging {
    /// Charges the last message of `results`, and returns whether the step may make another.
    pub(super) fn charge_last(&self, results: &mut Chunk) -> bool {
        let last = results.len() - 1;
        let weight = self.weigh.weigh(results.get(last));
        let (charge, may_go_on) = self.share.charge(weight, self.leave_at_once);
        results.columns.set_charge(last, charge);
        may_go_on
    }
}

/// All that an operator works with during one step, apart from its tray.
pub(crate) struct StepContext {
    /// Set if the step is one call for this event, and has no messages.
    pub(crate) event: Option<OperatorEvent>,
    /// How many results the step is likely to give.
    pub(crate) slots: usize,
    /// How many more results an eager operator may give.
    pub(crate) room: usize,
    /// Nobody can read the results.
    pub(crate) is_unread: bool,
    /// The input has ended in a failure.
    pub(crate) is_failing: bool,
    /// The weights of the step's messages. Those past the end of the list weigh 1.
    pub(super) weights: Vec<usize>,
    /// The weight of the latest message, during an event.
    pub(super) latest_weight: usize,
    /// The keys of the step's messages, for a stage with a keyer.
    pub(crate) keys: Vec<u64>,
    pub(crate) waker: Waker,
    pub(crate) requests: Requests,
    /// Set if the results of this step are charged.
    pub(super) charging: Option<Charging>,
    /// Where a result gets its weight and charge, on its way to the tray.
    pub(super) spill: Chunk,
    /// An operator that gives on demand may give many results at once, and cannot be cut short.
    /// Those for which its budget has no room wait here, uncharged.
    pub(super) withheld: Chunk,
    /// Results that the budget has no room for go to `withheld`.
    withholds: bool,
    /// Every result needs a weight or a charge.
    spills_all: bool,
}

impl Default for StepContext {
    fn default() -> Self {
        Self {
            event: None,
            slots: 0,
            room: 0,
            is_unread: false,
            is_failing: false,
            weights: Vec::new(),
            latest_weight: 1,
            keys: Vec::new(),
            waker: Waker::noop().clone(),
            requests: Requests::default(),
            charging: None,
            spill: Chunk::default(),
            withheld: Chunk::default(),
            withholds: false,
            spills_all: false,
        }
    }
}

impl StepContext {
    /// The weight of the message at this `position` in the step, or during an event of the latest.
    #[inline]
    fn weight_at(&self, position: usize) -> usize {
        self.weights.get(position).copied().unwrap_or(self.latest_weight)
    }

    /// Adds a result that has no slot, or needs a weight or a charge.
    #[cold]
    #[inline(never)]
    fn spill_into<T>(
        &mut self,
        results: &mut ResultSlots<'_, T>,
        result: T,
        weight: Option<usize>,
    ) {
        self.spill.push(results.of(), result);
        if !self.finish_spilled(weight, results.position()) {
            results.cut();
        }
        results.append(&mut self.spill);
        if self.spills_all {
            results.close_slots();
        }
    }

    /// Weighs and charges the one result in `spill`, or moves it to `withheld`. Returns whether the
    /// step may go on.
    #[cold]
    fn finish_spilled(&mut self, weight: Option<usize>, position: usize) -> bool {
        self.spill.columns.set_weight(0, weight.unwrap_or_else(|| self.weight_at(position)));
        let Some(charging) = &self.charging else { return true };
        if self.withholds && !(self.withheld.is_empty() && charging.share.may_give()) {
            self.withheld.append_all(&mut self.spill);
            return false;
        }
        charging.charge_last(&mut self.spill)
    }
}

/// How a [`Behavior`](crate::Behavior) gives results and steers its block. The functions of
/// [`process_by_key`](crate::Pipeline::process_by_key) get one too, but have no timer.
pub struct Emitter<'a, T> {
    results: ResultSlots<'a, T>,
    step: &'a mut StepContext,
}

impl<'a, T> Emitter<'a, T> {
    #[inline]
    pub(super) fn new(
        mut results: ResultSlots<'a, T>,
        step: &'a mut StepContext,
        style: Style,
    ) -> Self {
        // A function's results get the weights of its messages when the block collects them.
        let is_weighted = !step.weights.is_empty() || step.latest_weight != 1;
        step.spills_all = step.charging.is_some() || (is_weighted && style != Style::Function);
        step.withholds = style.is_on_demand();
        if step.spills_all {
            results.close_slots();
        }
        Self { results, step }
    }
}

impl<T> Emitter<'_, T> {
    #[inline]
    pub(super) fn finish_message(&mut self) {
        self.results.finish_message();
    }

    #[inline]
    pub(super) fn is_suspended(&self) -> bool {
        self.step.requests.suspend.is_some()
    }

    /// Adds a result that is not published yet. Without a `weight` it weighs as much as the latest
    /// message.
    #[inline(always)]
    fn add(&mut self, result: T, weight: Option<usize>) {
        if self.results.has_slot() && weight.is_none_or(|weight| weight == 1) {
            self.results.push(result);
            return;
        }
        self.results.with_copy(|results| self.step.spill_into(results, result, weight));
    }

    /// Gives a result, whether or not the block has room. It weighs as much as the latest input.
    #[inline]
    pub fn emit(&mut self, result: T) {
        self.add(result, None);
        self.results.publish();
    }

    /// Has [`on_timer`](crate::Behavior::on_timer) called once after `delay`, in place of any
    /// earlier request. `None` only withdraws that request.
    pub fn set_timer(&mut self, delay: Option<Duration>) {
        self.set_deadline(delay.and_then(|delay| Context::now().checked_add(delay)));
    }

    /// Changes the block's capacity, for a behavior that learns how much it should hold. If the
    /// block holds more already, the excess stays, and keeps further messages out.
    ///
    /// # Panics
    /// If `capacity` is 0.
    #[track_caller]
    pub fn set_capacity(&mut self, capacity: usize) {
        self.step.requests.capacity = Some(positive("capacity", capacity));
    }

    /// Whether the input has ended in a failure. In [`on_close`](crate::Behavior::on_close), this
    /// tells a behavior not to give totals that would look complete.
    pub fn has_input_failed(&self) -> bool {
        self.step.is_failing
    }

    /// Whether no message waits for this block or is on its way there, because the sources have
    /// been asked and have nothing. In [`on_timer`](crate::Behavior::on_timer), this tells a quiet
    /// source from a stage that is slow or held up.
    ///
    /// This looks at every block upstream, so do not call it for each message.
    pub fn is_input_idle(&self) -> bool {
        let block = with_activity(|activity| as_block(&**activity)).flatten();
        block.is_some_and(|block| block.is_input_idle())
    }

    /// Closes the block. The messages that it has accepted are still handled.
    ///
    /// That ends a run which passes [`through`](crate::Pipeline::through) the block. The run fails
    /// with `InvalidState` if stages before the block read ahead from a queue that others can read.
    pub fn close(&mut self) {
        self.step.requests.close = true;
    }

    /// Counts messages that the behavior has discarded on purpose, in the block's
    /// [`dropped_output`](crate::BlockStats::dropped_output).
    ///
    /// ```
    /// use concrt_blocks::scheduler::BoxError;
    /// use concrt_blocks::{Behavior, Block, BlockBuilder, Emitter, Target};
    ///
    /// /// Passes on a reading only if it differs from the one before.
    /// struct Changes(Option<u8>);
    ///
    /// impl Behavior for Changes {
    ///     type In = u8;
    ///     type Out = u8;
    ///
    ///     fn on_message(&mut self, value: u8, out: &mut Emitter<'_, u8>) -> Result<(), BoxError> {
    ///         if self.0.replace(value) == Some(value) {
    ///             out.count_dropped(1);
    ///         } else {
    ///             out.emit(value);
    ///         }
    ///         Ok(())
    ///     }
    /// }
    ///
    /// let changes = BlockBuilder::new().custom(Changes(None));
    /// [7, 7, 8].into_iter().try_for_each(|reading| changes.send(reading))?;
    /// changes.close();
    /// changes.wait()?;
    /// assert_eq!((changes.stats().held, changes.stats().dropped_output), (2, 1));
    /// # Ok::<(), BoxError>(())
    /// ```
    pub fn count_dropped(&mut self, count: usize) {
        self.step.requests.dropped = self.step.requests.dropped.saturating_add(count);
    }

    /// Gives the result of a [`Style::Function`]. Nothing that can panic may follow in the same
    /// call, since the result is published only together with the end of its message.
    #[inline]
    pub(crate) fn emit_last(&mut self, result: T) {
        self.add(result, Some(1));
    }

    /// Gives a result with a `weight` of its own, such as a batch.
    #[inline]
    pub(crate) fn emit_weighing(&mut self, result: T, weight: usize) {
        self.add(result, Some(weight));
        self.results.publish();
    }

    /// Gives the items of `results` while there is room. Returns whether the iterator has ended.
    #[inline(always)]
    pub(crate) fn emit_from<E>(
        &mut self,
        results: &mut impl Iterator<Item = Result<T, E>>,
    ) -> Result<bool, E> {
        // As a local, the room stays in a register.
        let mut room = self.step.room;
        let outcome = loop {
            if room == 0 || self.results.is_cut() {
                break Ok(false);
            }
            match results.next() {
                Some(Ok(result)) => {
                    deferred_endings::apply(None);
                    self.emit(result);
                    room -= 1;
                }
                Some(Err(error)) => break Err(error),
                None => break Ok(true),
            }
        };
        self.step.room = room;
        outcome
    }

    /// Whether the step should end now, because a call was slow or the budget is spent.
    #[inline]
    pub(crate) fn is_cut(&self) -> bool {
        self.results.is_cut()
    }

    /// Has the block end normally, and drop the messages after this one. The stage must have one
    /// lane.
    pub(crate) fn want_no_more(&mut self) {
        self.step.requests.wants_no_more = true;
        self.results.cut();
    }

    /// Like [`Emitter::set_timer`], for a point in time.
    pub(crate) fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.step.requests.timer = Some(deadline);
    }

    /// Has the block call the operator with [`OperatorEvent::Resume`] when `until` has happened,
    /// and give it no message before a call has returned without suspending. A call that suspends
    /// and then fails is resumed too, if its error is skipped.
    pub(crate) fn suspend(&mut self, until: Until) {
        self.step.requests.suspend = Some(until);
    }

    /// What the operator is told of its block.
    #[inline]
    pub(crate) fn step(&mut self) -> &mut StepContext {
        self.step
    }

    /// The weight of the message in hand.
    #[inline]
    pub(crate) fn weight(&self) -> usize {
        self.step.weight_at(self.results.position())
    }

    /// The key of the message that comes `ahead` places after the current one.
    #[inline]
    pub(crate) fn key(&self, ahead: usize) -> u64 {
        self.step.keys.get(self.results.position() + ahead).copied().unwrap_or(0)
    }
}

impl<T> fmt::Debug for Emitter<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Emitter").finish_non_exhaustive()
    }
}
