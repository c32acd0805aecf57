//! Lets the branches of a fork end their targets only together.
//!
//! A branch with targets waits, before it ends its inputs to them, until every branch has processed
//! its messages or one has failed. So no branch commits its work if another fails. A fork inside a
//! branch joins the same agreement. It follows that no branch may wait for the end of a block that
//! another branch or the trunk feeds.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use concrt_scheduler::{Error, Event, Result};

use crate::block::Block;
use crate::observe::network::Downstream;
use crate::std_lock::lock;

#[derive(Default)]
pub(super) struct Agreement {
    state: Mutex<AgreementState>,
    /// Set when no vote is missing, or there is a veto.
    is_decided: Event,
}

#[derive(Default)]
struct AgreementState {
    missing_votes: usize,
    veto: Option<Error>,
    /// The blocks behind the targets of the runs that have begun so far.
    fed: Vec<Arc<Downstream>>,
    /// The blocks whose ends those runs wait for.
    awaited: Vec<Arc<Block>>,
}

/// One branch's say in an [`Agreement`].
pub(super) struct Vote {
    pub(super) agreement: Arc<Agreement>,
    is_cast: AtomicBool,
}

impl Agreement {
    /// Adds a branch. Call this while an earlier vote is still missing, or before any is cast.
    pub(super) fn add_vote(self: &Arc<Self>) -> Arc<Vote> {
        lock(&self.state).missing_votes += 1;
        Arc::new(Vote { agreement: self.clone(), is_cast: AtomicBool::new(false) })
    }

    /// Fails the agreement with `cause`, unless it has failed already.
    pub(super) fn veto(&self, cause: &Error) {
        lock(&self.state).veto.get_or_insert_with(|| cause.clone());
        self.is_decided.set();
    }

    /// Records which blocks a run feeds, and whose ends it awaits. Returns a block that one of the
    /// fork's runs feeds and one awaits, if there is any.
    pub(super) fn add_run(
        &self,
        fed: impl Iterator<Item = Arc<Downstream>>,
        awaited: &[&Arc<Block>],
    ) -> Option<Arc<Block>> {
        let mut state = lock(&self.state);
        state.fed.extend(fed);
        state.awaited.extend(awaited.iter().copied().cloned());
        let is_fed = |block: &&Arc<Block>| state.fed.iter().any(|fed| fed.contains(block));
        state.awaited.iter().find(is_fed).cloned()
    }

    /// Waits for the decision.
    async fn decision(&self) -> Result<()> {
        self.is_decided.wait_async().await?;
        lock(&self.state).veto.clone().map_or(Ok(()), Err)
    }
}

impl Vote {
    /// Records that the branch has succeeded so far. Only the first call counts.
    pub(super) fn approve(&self) {
        if self.is_cast.swap(true, Relaxed) {
            return;
        }
        let mut state = lock(&self.agreement.state);
        state.missing_votes -= 1;
        if state.missing_votes == 0 {
            drop(state);
            self.agreement.is_decided.set();
        }
    }
}

/// Casts all `votes` in favor, and waits for the decisions.
pub(super) async fn agree(votes: &[Arc<Vote>]) -> Result<()> {
    for vote in votes {
        vote.approve();
    }
    for vote in votes {
        vote.agreement.decision().await?;
    }
    Ok(())
}
