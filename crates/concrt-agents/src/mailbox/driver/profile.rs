//! The actor's row in the profile.
//!
//! If the mailbox is one plain buffer in the actor's own group, the actor uses that buffer's row,
//! which costs no memory and no extra lock. Otherwise it has a [`SeparateRow`].

use std::sync::Arc;
use std::task::Waker;

use concrt_blocks::internal::endings::Side;
use concrt_blocks::internal::readers::{Block, Name, ReaderEvent};
use concrt_blocks::internal::reports::{ExternalStage, Neighbor, TraceSlice};
use concrt_blocks::internal::runtime::activity::WaitKind;
use concrt_blocks::internal::runtime::jobs::Spawner;

use super::{DriverCore, HandlerState, MailboxDriver, TurnEnd};

/// An actor's own row in the profile, and what else the driver cannot take from `last_block`.
pub(super) struct SeparateRow {
    /// The blocks of the mailbox, from first to last.
    pub(super) blocks: Vec<Arc<Block>>,
    pub(super) row: Arc<ExternalStage>,
    pub(super) spawner: Spawner,
}

impl SeparateRow {
    pub(super) fn new(
        first: &Arc<Block>,
        last: &Arc<Block>,
        spawner: &Spawner,
        name: &Name,
    ) -> Self {
        let row = ExternalStage::of_reader(name.get().clone(), spawner.clone());
        row.attach(Side::Receiver, last);
        if !Arc::ptr_eq(&first.last_part(), last) {
            first.add_neighbor(Neighbor::ReadAt(Arc::downgrade(last)));
        }
        let mut blocks = [vec![first.clone()], first.parts(), vec![last.clone()]].concat();
        blocks.dedup_by(|a, b| Arc::ptr_eq(a, b));
        Self { blocks, row, spawner: spawner.clone() }
    }
}

impl<M: Send + 'static> MailboxDriver<M> {
    /// Passes on an event that only the profile needs, if the actor uses the block's row.
    #[inline]
    pub(super) fn notify_shared_row(&self, event: ReaderEvent) {
        if self.separate_row.is_none() {
            self.notify_block(event);
        }
    }

    /// Calls [`Self::drive`], and records the turn in the profile's timeline.
    #[inline]
    pub(super) fn drive_in_shared_row(&self, core: &mut DriverCore<M>, waker: &Waker) -> TurnEnd {
        let slice = TraceSlice::begin();
        let end = self.drive(core, waker);
        if let Some(slice) = slice {
            slice.end(self.last_block.name());
        }
        end
    }

    /// Calls [`Self::drive`], and accounts for the turn in `row`. An idle actor counts there as
    /// waiting to receive.
    pub(super) fn drive_in_separate_row(
        &self,
        row: &Arc<ExternalStage>,
        core: &mut DriverCore<M>,
        waker: &Waker,
    ) -> TurnEnd {
        row.end_wait(WaitKind::Receive);
        let profiled_waker = row.begin_poll(waker);
        let end = self.drive(core, &profiled_waker);
        match end {
            TurnEnd::Waiting => {
                if let Some(HandlerState::Idle(_)) = core.handler {
                    row.begin_wait(WaitKind::Receive);
                }
            }
            // The wake-up shows the row that the actor is runnable.
            TurnEnd::Yielded => profiled_waker.wake(),
            TurnEnd::ActorEnded => row.end(),
        }
        row.end_poll();
        end
    }
}
