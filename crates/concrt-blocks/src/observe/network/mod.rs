//! Operations on many blocks at once: waiting for them, draining them and reporting on them.
//!
//! No two blocks are ever locked together. So everything here inspects one block at a time, while
//! the others may change. To establish that nothing moves, the code compares the blocks' message
//! counts from two passes: the counts only grow, so equal counts mean that no message has moved.
//!
//! | file | its job |
//! |---|---|
//! | `survey` | finds and inspects the blocks that are linked to one block |
//! | `summary` | totals for the blocks that ended long ago |
//! | `stages` | extends a survey to all the stages of a profile |
//! | `tracker` | the blocks and links that a [`Network`] remembers |
//! | `abandoned` | the blocks in which an ended reader has left messages |
//! | `cycles` | finds cycles in the graph of who waits for whom |
//! | `findings` | the walk that produces the lines of a stall report |
//! | `stall` | the [`StallReport`], and adding it to a timeout's error |
//! | `alarm` | prints a stall report when a wait hangs |
//! | `simulated` | a block's part in ending a simulation and in its deadlock report |
//! | `dot` | the Graphviz picture |
//! | `quiescence` | whether a run's stages can still move by themselves |
//! | `caller` | the blocks that the waiting code must not wait for |
//! | `backpressure` | a wait for one block that gives up if unread results block it |
//! | `follow` | waits for messages to pass one block after another |
//! | `downstream` | waits for a run's messages in all the blocks that they can reach |
//! | `flush` | [`Network::flush`] |
//! | `shutdown` | [`Network::wait`] and [`Network::drain`] |

// Each of these imports only from those before it.
mod survey;
mod summary;
mod stages;
mod tracker;
pub(crate) mod abandoned;
mod cycles;
mod findings;
mod stall;
mod alarm;
mod simulated;
mod dot;
mod quiescence;
mod caller;
mod backpressure;
mod follow;
mod downstream;
mod flush;
mod shutdown;

use std::fmt;
use std::sync::Arc;

use concrt_scheduler::internal::simulation;
use concrt_scheduler::internal::waits::wait_for;
use concrt_scheduler::{BoxError, Error, ErrorKind, Result, Wait};

pub use self::alarm::StallAlarm;
pub(crate) use self::caller::CallerBlocks;
pub use self::cycles::FOR_A_REPLY;
use self::dot::Dot;
pub(crate) use self::downstream::Downstream;
use self::flush::Flush;
pub(crate) use self::follow::follow_message;
pub(crate) use self::quiescence::detect_quiescence;
use self::shutdown::Shutdown;
pub use self::stall::{AskStart, StallReport, explain_timeout, explain_world};
pub(crate) use self::stall::{explain, explain_all};
use self::survey::{Survey, SurveyedBlock};
pub(crate) use self::survey::{address, links};
use self::tracker::NetworkTracker;
use super::profile::Profile;
use crate::block::{Block, BlockStats, Neighbor, Phase};

/// The blocks that are linked to one block, directly or not and in either direction.
///
/// A `Network` follows links that are made later. It remembers links that have ended, but not links
/// that were undone. While new links keep coming, as they do from runs into a shared target, it
/// keeps at least the latest 256 blocks that have ended. Of earlier blocks it keeps the first
/// failure, and the statistics added up by name. A `Network` does not count as an input or an
/// output of any block.
///
/// ```
/// use concrt_blocks::{Block, BlockBuilder, LinkOptions, Overflow, Source, Target};
///
/// // A cycle has no last input to end it, so it is drained.
/// let halve = BlockBuilder::new().flat_map(|n: u32| (n > 1).then_some(n / 2));
/// halve.link_with(&halve, LinkOptions::new().overflow(Overflow::Grow))?;
/// halve.send(64)?;
/// halve.network().drain()?;
/// assert_eq!(halve.stats().processed, 7);
/// # Ok::<(), concrt_blocks::scheduler::Error>(())
/// ```
#[derive(Clone)]
pub struct Network(Arc<NetworkTracker>);

impl Network {
    pub(crate) fn around(root: Arc<Block>) -> Self {
        let tracker = NetworkTracker::new(root);
        // Find the blocks and stages now, so that the tracker keeps them when they end.
        tracker.stages(&tracker.survey());
        Self(tracker)
    }

    /// Cancels every block, also across isolated links.
    pub fn cancel(&self) {
        for SurveyedBlock { block, .. } in &self.0.survey().blocks {
            block.cancel(block);
        }
    }

    /// Like [`cancel`](Self::cancel), but every block fails with `cause`, and so does a pipeline's
    /// run. A cause that is one of concrt's errors keeps its own origin.
    pub fn fail(&self, cause: impl Into<BoxError>) {
        let cause = match cause.into().downcast::<Error>() {
            Ok(error) => *error,
            Err(cause) => {
                Error::new(ErrorKind::Failed, cause).with_origin(self.0.root.name().clone())
            }
        };
        for SurveyedBlock { block, .. } in &self.0.survey().blocks {
            block.fail(Phase::Aborted, cause.clone());
        }
    }

    /// Whether a block keeps messages back until more come or a time has passed, as a batch or a
    /// throttle does, while no result waits for a receiver.
    ///
    /// A source can use this to learn why its messages are not getting through.
    pub fn is_gathering(&self) -> bool {
        let blocks = self.0.survey().blocks;
        blocks.iter().any(|block| block.state.withheld > 0)
            && !blocks.iter().any(|block| block.state.awaits_a_receiver)
    }

    /// Waits until every block is closed and has processed its input, and every actor that reads a
    /// block has ended. The target of `errors_to` is included, but if it has other inputs, it need
    /// only have processed what it has received so far.
    ///
    /// # Errors
    /// The failure of a block, `Canceled`, or an error of [`Wait::block`].
    pub fn wait(&self) -> Result<()> {
        self.wait_async().block()
    }

    /// The future form of [`wait`](Self::wait). If it times out, the error says what is stuck.
    pub fn wait_async(&self) -> Wait<'_, ()> {
        wait_for(Shutdown::wait(&self.0))
    }

    /// Finishes the work in flight, closes every block from upstream to downstream, and waits for
    /// them. This is how a cycle ends. Stop sending to the network first.
    ///
    /// Whenever nothing moves, a batch, a fold or a `debounce` releases what it holds, and those
    /// results go round the cycle too. A custom block does the same through its `on_close`, which
    /// is called again if more messages come round to it. A custom block counts as busy while it
    /// has a timer set.
    ///
    /// # Errors
    /// The errors of [`wait`](Self::wait). A failure ends the drain at once, and blocks that the
    /// failure does not reach may stay open. [`cancel`](Self::cancel) ends those blocks.
    pub fn drain(&self) -> Result<()> {
        self.drain_async().block()
    }

    /// The future form of [`drain`](Self::drain). If it times out, the error says what is stuck.
    pub fn drain_async(&self) -> Wait<'_, ()> {
        wait_for(Shutdown::drain(&self.0))
    }

    /// Waits until the messages in flight have passed through every block and through a pipeline's
    /// consumer, and leaves the blocks open. Stop sending to the network first.
    ///
    /// A batch is given early, and a fold keeps its states. The wait goes on while a custom block
    /// [holds](crate::Behavior::held) messages, a join lacks the partner of one, or a call waits
    /// for an iterator's next item. Results that wait for a [`Receiver`](crate::Receiver) count as
    /// having passed. Blocks that get messages without a link, such as the target of a `tee`, are
    /// not waited for. Nor is the block of a `from_source` before the run has linked it.
    ///
    /// ```
    /// use concrt_blocks::{Batching, Pipeline, Source, Target, channel};
    ///
    /// let (sender, rows) = channel(16);
    /// let (keep, kept) = std::sync::mpsc::channel();
    /// let batches = Pipeline::from_source(&rows)
    ///     .batch(Batching::new(100))
    ///     .with_network(move |wired| keep.send(wired).expect("it is awaited"))
    ///     .start();
    /// sender.send("first")?;
    /// kept.recv()?.flush()?;
    /// assert_eq!(batches.try_receive()?, ["first"]);
    /// # Ok::<(), concrt_blocks::scheduler::BoxError>(())
    /// ```
    ///
    /// # Errors
    /// - The failure of a block, `Canceled`, or an error of [`Wait::block`].
    /// - `Closed` if a block has been stopped or a pipeline's consumer has ended, since messages
    ///   may then have been dropped.
    pub fn flush(&self) -> Result<()> {
        self.flush_async().block()
    }

    /// The future form of [`flush`](Self::flush). If it times out, the error says what is stuck.
    pub fn flush_async(&self) -> Wait<'_, ()> {
        wait_for(Flush::new(&self.0))
    }

    /// Returns the statistics of every block, upstream first, followed by those of the targets of
    /// `errors_to`. The sums for blocks that ended long ago come first of all.
    pub fn stats(&self) -> Vec<BlockStats> {
        simulation::checkpoint();
        let mut surveys = vec![self.0.survey()];
        let mut stats = self.0.summary().stats();
        // No link leads to a target of `errors_to`, so each may add another survey to the list.
        let mut next = 0;
        while let Some(survey) = surveys.get(next) {
            for SurveyedBlock { block, state } in &survey.blocks {
                stats.push(state.shown().stats(block.name()));
            }
            let error_targets: Vec<_> = survey
                .blocks
                .iter()
                .flat_map(|surveyed| surveyed.block.neighbors())
                .filter(|neighbor| matches!(neighbor, Neighbor::Errors(_)))
                .filter_map(Neighbor::into_block)
                .collect();
            for target in error_targets {
                if !surveys.iter().any(|survey| survey.contains(&target)) {
                    surveys.push(Survey::around(target));
                }
            }
            next += 1;
        }
        stats
    }

    /// Returns where the time has gone since the first message. Times are always measured, and
    /// remain available after the network has ended.
    ///
    /// The profile's stages are the blocks, the agents that have tied an endpoint of a block, a
    /// pipeline's consumer and targets, and all that these are in turn linked or tied to. See
    /// [`Profile`] for an example.
    pub fn profile(&self) -> Profile {
        simulation::checkpoint();
        self.0.stages(&self.0.survey()).profile()
    }

    /// Returns a picture in Graphviz's DOT language, with queue depths and the load of each stage
    /// of the [`profile`](Self::profile). Failed blocks, stuck blocks and the bottleneck are
    /// marked.
    pub fn to_dot(&self) -> String {
        let survey = self.0.survey();
        Dot::new(&survey, self.0.stages(&survey)).to_string()
    }

    /// Returns what the network is waiting for now, in plain words.
    pub fn stall_report(&self) -> StallReport {
        let blocks = self.0.survey().blocks.into_iter().map(|surveyed| surveyed.block as _);
        StallReport::complete(blocks)
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Network").field("around", self.0.root.name()).finish_non_exhaustive()
    }
}
