//! What every block can do, whatever its messages are.

use std::sync::Arc;
use std::task::{Poll, Waker};

use concrt_scheduler::internal::{Awaited, Operation, wait_for, world};
use concrt_scheduler::{Error, Result, Wait};

use crate::core::{BlockStats, Condition, Node, OnRecord, Signal, Watch, signal};
use crate::network::{Network, explain};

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
        world::checkpoint();
        let node = self.hidden().0;
        node.inspect(0).accounts.stats(node.name())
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
        signal(self.hidden().0, Signal::cancel(self.hidden().0));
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
        wait_for(Finish(Watch::new(self.hidden().0.node(), Condition::Done), OnRecord::default()))
    }
}

/// Waits until a block is done.
struct Finish(Watch, OnRecord);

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
