//! What every block can do, whatever its messages are.

use std::sync::Arc;
use std::task::{Poll, Waker};

use concrt_scheduler::internal::{Awaited, Operation, of, wait_for};
use concrt_scheduler::{Error, ErrorKind, Result, Wait};

use crate::Network;
use crate::engine::{Condition, Inspection, Node, Phase, Signal, Watch, signal};
use crate::network::{OnRecord, explain};

/// A block that is out of users' reach.
pub struct Hidden<'a>(pub(crate) &'a dyn Node);

impl std::fmt::Debug for Hidden<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.name().fmt(f)
    }
}

pub trait Sealed {
    fn hidden(&self) -> Hidden<'_>;
}

/// The handle of a block.
///
/// ```
/// use concrt_blocks::{Block, Call, Target};
///
/// let print = Call::new(|n: u8| println!("{n}"));
/// print.send(1)?;
/// print.close();
/// print.wait()?;
/// assert_eq!(print.stats().processed, 1);
/// # Ok::<(), concrt_blocks::scheduler::Error>(())
/// ```
pub trait Block: Sealed {
    /// The name that it was given, or else its kind and where it was built.
    fn name(&self) -> &str {
        self.hidden().0.name()
    }

    /// Its accounts at one moment.
    fn stats(&self) -> BlockStats {
        let node = self.hidden().0;
        BlockStats::new(node, &node.inspect(0))
    }

    /// Everything that is linked to it. A block without a handle is freed when it finishes, so take
    /// this before the end if you want to see such a block afterwards.
    fn network(&self) -> Network {
        Network::around(self.hidden().0.node())
    }

    /// Refuses new input, senders that are waiting included, and discards nothing.
    fn close(&self) {
        signal(self.hidden().0, Signal::Close);
    }

    /// Stops it and everything linked to it at once, and drops and counts what they hold. A call
    /// that is running is not interrupted, but sees
    /// [`Context::is_canceling`](concrt_scheduler::Context::is_canceling).
    fn cancel(&self) {
        cancel(self.hidden().0);
    }

    /// Waits until it is closed and has processed its input. Unread output does not delay that.
    ///
    /// # Errors
    /// The cause of its failure, `Canceled`, or one of [`Wait::block`].
    fn wait(&self) -> Result<()> {
        self.wait_async().block()
    }

    /// The future form of [`wait`](Self::wait). If it times out, the error tells what is stuck.
    fn wait_async(&self) -> Wait<'_, ()> {
        wait_for(Finish::new(self.hidden().0.node()))
    }
}

pub(crate) fn cancel(node: &dyn Node) {
    signal(node, Signal::Fail(Phase::Canceled, of(ErrorKind::Canceled, Some(node.name()))));
}

/// Waits until a block is done.
pub(crate) struct Finish(Watch, OnRecord);

impl Finish {
    pub(crate) fn new(node: Arc<dyn Node>) -> Self {
        Self(Watch::new(node, Condition::Done), OnRecord::default())
    }
}

impl Operation for Finish {
    type Output = ();

    fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        self.1.note(|| Awaited {
            verb: &"for the end of",
            object: Arc::downgrade(&self.0.node) as _,
        });
        self.0.poll(waker)
    }

    fn explain(&self, error: Error) -> Error {
        explain(error, self.0.node.clone())
    }
}

/// The accounts of a block. They always balance:
///
/// - `accepted` = `processed` + `pending` + `dropped_input`
/// - `produced` = `delivered` + `held` + `dropped_output`
///
/// See [`Block`] for an example.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockStats {
    /// The block's name.
    pub name: String,
    /// Messages that it has admitted.
    pub accepted: u64,
    /// Messages that it has dealt with, those that caused an error included.
    pub processed: u64,
    /// Messages that are queued, running, or waiting for earlier results.
    pub pending: u64,
    /// Messages that it dropped unprocessed, when it failed or was canceled.
    pub dropped_input: u64,
    /// Results. A block that copies counts each message once, and each copy that a link drops.
    pub produced: u64,
    /// Results that a link or receiver took.
    pub delivered: u64,
    /// Results that are waiting to be taken.
    pub held: u64,
    /// Results that nobody got.
    pub dropped_output: u64,
    /// Errors and panics of its function, whether skipped, routed or fatal.
    pub errors: u64,
}

impl BlockStats {
    pub(crate) fn new(node: &dyn Node, Inspection { ledger, .. }: &Inspection) -> Self {
        Self {
            name: node.name().to_string(),
            accepted: ledger.accepted,
            processed: ledger.processed,
            pending: ledger.pending(),
            dropped_input: ledger.dropped_input,
            produced: ledger.produced,
            delivered: ledger.delivered,
            held: ledger.held(),
            dropped_output: ledger.dropped_output,
            errors: ledger.errors,
        }
    }
}
