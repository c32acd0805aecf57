//! The commands that a pipeline and its envelopes send to the driver of their consumer.

use concrt_blocks::Network;
use tokio::sync::oneshot;

use crate::outcome::Outcome;

/// Identifies a job while its driver holds it. The key may be reused afterwards.
pub(crate) type JobKey = usize;

/// How a driver has ended. The error is the text of its first failure.
pub(crate) type DriverResult = Result<(), String>;

pub(crate) enum Command {
    /// Hands over the pipeline's blocks, so that the driver can profile them, and can fail them if
    /// a job hangs.
    SetNetwork(Network),
    /// Starts pulling messages. The source sends this when it is first polled.
    Start,
    /// Reports the outcome of a job whose last envelope is gone.
    Settle(JobKey, Outcome),
    /// Stops pulling, and gives back the jobs that are not in the pipeline.
    Stop,
    /// Stops, releases the pipeline's blocks, and replies once the server has confirmed every
    /// outcome so far.
    Flush(oneshot::Sender<DriverResult>),
}
