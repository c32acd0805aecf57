//! The wait for a condition of one block, such as its end.

use std::sync::Arc;
use std::task::{Poll, Waker};

use concrt_scheduler::internal::activity::{Awaited, WaitKind};
use concrt_scheduler::internal::waits::{OnRecord, Operation};
use concrt_scheduler::{Error, Result};

use crate::block::{Block, Condition, Watch};
use crate::observe::network::{StallAlarm, explain};

/// Waits until a condition of a block holds, and returns the block's outcome so far.
pub(crate) struct ConditionWait {
    watch: Watch,
    /// The words that a stall report puts between "waits" and the block's name.
    verb: &'static &'static str,
    record: OnRecord,
    is_interruptible: bool,
    /// Whether `alarm` still has to be started, which the first poll that is pending does.
    reports_stalls: bool,
    alarm: StallAlarm,
}

impl ConditionWait {
    /// Creates the wait. `verb` describes it in stall reports, as in "for the end of".
    pub(crate) fn new(
        block: Arc<Block>,
        condition: Condition,
        verb: &'static &'static str,
    ) -> Self {
        Self {
            watch: Watch::new(block, condition),
            verb,
            record: OnRecord::default(),
            is_interruptible: false,
            reports_stalls: false,
            alarm: StallAlarm::default(),
        }
    }

    /// Creates the wait for the end of `block`, which prints the stall report if it hangs.
    pub(crate) fn for_end(block: Arc<Block>) -> Self {
        Self { reports_stalls: true, ..Self::new(block, Condition::Done, &"for the end of") }
    }

    /// Makes the wait end with `Canceled` when the waiting agent is asked to stop.
    pub(crate) fn interruptible(self) -> Self {
        Self { is_interruptible: true, ..self }
    }
}

impl Operation for ConditionWait {
    type Output = ();

    fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        let Self { watch, verb, record, .. } = self;
        record.note(WaitKind::Other, || Awaited::new(verb, Arc::downgrade(&watch.block) as _));
        let poll = watch.poll(waker);
        if poll.is_pending() && std::mem::take(&mut self.reports_stalls) {
            self.alarm.watch([watch.block.clone() as _]);
        }
        poll
    }

    fn is_interruptible(&self) -> bool {
        self.is_interruptible
    }

    fn explain(&self, error: Error) -> Error {
        explain(error, self.watch.block.clone())
    }
}
