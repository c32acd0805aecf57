//! The [`Block`] trait: what every block can do, whatever the type of its messages.

use std::fmt;
use std::sync::Arc;

use concrt_scheduler::internal::simulation;
use concrt_scheduler::internal::waits::wait_for;
use concrt_scheduler::{Result, Wait};

use super::condition_wait::ConditionWait;
use crate::block::{self, BlockStats};
use crate::observe::Network;

/// The engine's block behind a handle. The wrapper keeps that type out of the public API.
pub struct EngineBlock<'a>(pub(crate) &'a Arc<block::Block>);

impl fmt::Debug for EngineBlock<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.name().fmt(f)
    }
}

/// Keeps other crates from implementing [`Block`].
pub trait Sealed {
    fn engine_block(&self) -> EngineBlock<'_>;
}

/// The operations that every block's handle has: inspecting the block, ending it, and waiting for
/// its end.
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
    /// Returns the block's name. The default name is the block's kind and the place where it was
    /// built.
    fn name(&self) -> &str {
        self.engine_block().0.name()
    }

    /// Returns a snapshot of the block's message counts.
    fn stats(&self) -> BlockStats {
        simulation::checkpoint();
        let block = self.engine_block().0;
        let parts: Vec<_> = block.parts().iter().map(|part| part.inspect(0).shown()).collect();
        block.inspect(0).shown().followed_by(&parts).stats(block.name())
    }

    /// Returns the network of all blocks that are linked to this one, directly or through others.
    ///
    /// A block without a handle is freed when it finishes. Call this before the end if you want to
    /// inspect such a block afterwards.
    fn network(&self) -> Network {
        Network::around(self.engine_block().0.clone())
    }

    /// Closes the block. It refuses new messages, including those of senders that are waiting for
    /// room, and still processes and delivers the messages that it has.
    ///
    /// If a pipeline is still passing messages [`through`](crate::Pipeline::through) the block,
    /// that run cannot finish. The block then fails with `InvalidState`, after the messages that it
    /// has.
    fn close(&self) {
        self.engine_block().0.close_by_user();
    }

    /// Stops the block and all blocks linked to it at once, except across isolated links. The
    /// messages that they hold are dropped, and counted as dropped.
    ///
    /// A call that is running is not interrupted, but can check
    /// [`Context::is_canceling`](concrt_scheduler::Context::is_canceling).
    fn cancel(&self) {
        let block = self.engine_block().0;
        block.cancel(block);
        for part in block.parts().iter() {
            part.cancel(block);
        }
    }

    /// Waits until the block is closed and has processed its input.
    ///
    /// This does not wait for the results to be read, or for the blocks that this one is linked to.
    /// [`Network::wait`] waits for all linked blocks.
    ///
    /// # Errors
    /// The cause of the block's failure, `Canceled`, or an error of [`Wait::block`].
    fn wait(&self) -> Result<()> {
        self.wait_async().block()
    }

    /// The future form of [`wait`](Self::wait). If it times out, the error describes what is stuck.
    fn wait_async(&self) -> Wait<'_, ()> {
        wait_for(ConditionWait::for_end(self.engine_block().0.last_part()))
    }
}
