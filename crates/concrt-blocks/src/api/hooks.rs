//! What `concrt-agents` builds its readers and routers on. All of it is hidden from users.

use std::sync::Arc;
use std::task::Poll;

use concrt_scheduler::internal::activity::Activity;
use concrt_scheduler::internal::jobs::Spawner;
use concrt_scheduler::internal::waits::wait_for;
use concrt_scheduler::{Error, Result, Wait};

use super::condition_wait::ConditionWait;
use super::handles::OverwriteBuffer;
use crate::block::{
    AnyOutlet, Attempt, Block, Cursor, Delivery, Inlet, LinkConfig, Name, Outlet, Owner, Router,
    Setup, TakeOptions, Tie,
};
use crate::chunk::Type;
use crate::hold::{Keep, broadcast, buffer, latest, routing, subscribe, subscribe_on};
use crate::observe::network::abandoned;
use crate::observe::{Network, setup};

/// Builds a buffer that has a capacity and no other options.
pub fn buffer_with_capacity<T: Send + 'static>(
    name: Name,
    spawner: &Spawner,
    capacity: usize,
) -> (Inlet<T>, Outlet<T>) {
    let (inlet, outlet) = buffer::build(setup(name, spawner, capacity));
    (inlet.typed(), outlet.typed())
}

/// Builds the buffer that holds the status of the agent called `name`.
pub fn status_buffer<T: Clone + Send + Sync + 'static>(
    name: &str,
    spawner: Spawner,
) -> OverwriteBuffer<T> {
    let setup = setup(Name::new(Some(format!("{name} status").into()), &"status"), &spawner, 1);
    let (inlet, outlet) = latest::build(setup, Keep::Latest);
    OverwriteBuffer { inlet, outlet }
}

/// Builds a block in which `router` picks the target of each message. The `ties` end when the block
/// does, and with its outcome.
pub fn routing_block<R: Router>(
    name: Name,
    spawner: &Spawner,
    ties: Vec<Tie>,
    router: R,
) -> Inlet<R::Message> {
    let ties = ties.into_iter().map(|tie| tie.0.0).collect();
    routing::build(Setup { ties, ..setup(name, spawner, 1) }, router)
}

/// Waits until `block` is closed and has processed its input.
pub fn wait_until_done<'a>(block: &Arc<Block>) -> Wait<'a, ()> {
    wait_for(ConditionWait::for_end(block.clone()))
}

/// Returns the network of all blocks that are linked to `block`.
pub fn network_around(block: &Arc<Block>) -> Network {
    Network::around(block.clone())
}

/// Records for the stall reports that `reader` has ended, if it has left messages in `block`.
pub fn record_abandoned_messages(block: &Arc<Block>, reader: &dyn Activity) {
    abandoned::add(block, reader);
}

/// Runs `drop`, which drops the state of a reader of `block`.
///
/// The senders in that state fail with `failure`, or end normally if there is none. A run that has
/// ended the reader then waits for the blocks that those senders close.
pub fn drop_reader_state<R>(
    block: &Arc<Block>,
    failure: Option<Error>,
    drop: impl FnOnce() -> R,
) -> R {
    Owner { failure, sender_observer: Some(block.clone()) }.dropping(drop)
}

/// A snapshot of a block's output, as the block's reader needs it.
#[derive(Debug)]
pub struct OutputSnapshot {
    /// How many results have been taken from the block.
    pub taken: u64,
    /// Whether no more results will come.
    pub has_ended: bool,
    /// How many results are waiting to be taken.
    pub held: u64,
    /// Whether results stay in the block when they are read, as in an overwrite buffer.
    pub keeps: bool,
    /// How many more results may come from the messages that the block has now.
    pub coming: u64,
    /// Whether the block has a second reader or any output, or keeps its results. A reader then
    /// cannot count on getting each result exactly once.
    pub is_shared: bool,
}

impl OutputSnapshot {
    /// Takes a snapshot of `block`.
    pub fn of(block: &Block) -> Self {
        let state = block.inspect(0);
        let held = state.accounts.held();
        Self {
            taken: state.accounts.delivered(),
            has_ended: state.has_ended,
            held,
            keeps: state.keeps,
            coming: state.accounts.pending() + state.shown().held() - held,
            is_shared: state.live_readers > 1 || state.outputs.total() > 0 || state.keeps,
        }
    }
}

impl<T> Outlet<T> {
    /// Returns an outlet that yields each message once, even if the block hands out copies.
    #[doc(hidden)]
    #[must_use]
    pub fn subscribe(&self) -> Self {
        Self { any: subscribe(&self.any), of: self.of }
    }

    /// Like [`Outlet::subscribe`], but the new outlet does not count as an output of the block.
    ///
    /// This makes a broadcast a topic, which drops its messages whenever it has no link.
    #[doc(hidden)]
    #[must_use]
    pub fn subscribe_isolated(&self) -> Self {
        let any = subscribe_on(&self.any, LinkConfig { isolated: true, ..LinkConfig::default() });
        if self.block().delivery() == Delivery::Broadcast {
            self.block().wake(broadcast::TOPIC);
        }
        Self { any, of: self.of }
    }

    /// Whether [`Outlet::take_now`] may find a message or the block's end.
    #[doc(hidden)]
    pub fn may_be_ready(&self) -> bool {
        matches!(self.any.peek(), Attempt::Got(()) | Attempt::Ended(_))
    }

    /// Takes a message if one is available. Never waits, and registers no waker.
    #[doc(hidden)]
    pub fn take_now(&self) -> Poll<Result<T>> {
        self.take(TakeOptions::default()).into_poll()
    }
}

/// A reference to a block's output that does not count as an outlet, so the block keeps no messages
/// for it.
#[derive(Debug)]
pub struct WeakOutlet<T> {
    block: Arc<Block>,
    cursor: Option<Cursor>,
    message_type: Type<T>,
}

impl<T> WeakOutlet<T> {
    /// Returns the weak form of `outlet`.
    pub fn of(outlet: &Outlet<T>) -> Self {
        Self {
            block: outlet.block().clone(),
            cursor: outlet.any.cursor.clone(),
            message_type: outlet.of,
        }
    }

    /// Returns an outlet. A block that had already lost its last outlet continues to drop its
    /// messages.
    pub fn upgrade(&self) -> Outlet<T> {
        Outlet {
            any: AnyOutlet::new(self.block.clone(), self.cursor.clone()),
            of: self.message_type,
        }
    }
}

impl<T> Clone for WeakOutlet<T> {
    fn clone(&self) -> Self {
        Self {
            block: self.block.clone(),
            cursor: self.cursor.clone(),
            message_type: self.message_type,
        }
    }
}
