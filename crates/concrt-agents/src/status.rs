//! The stages of an agent's life.

/// Where an agent is in its life.
///
/// ```text
/// Created ── start ──> Runnable ──> Started ──> Done, Failed or Canceled
///    └──── cancel ────────┴──> Canceled
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "agent_status")]
pub enum AgentStatus {
    /// It has not been started.
    Created,
    /// It waits for a worker.
    Runnable,
    /// Its body has begun.
    Started,
    /// It has ended with a value.
    Done,
    /// It was canceled before its body began, or was asked to stop and passed on the `Canceled`.
    Canceled,
    /// It has ended with an error or a panic.
    Failed,
}

impl AgentStatus {
    pub(crate) fn is_final(self) -> bool {
        matches!(self, Self::Done | Self::Canceled | Self::Failed)
    }
}
