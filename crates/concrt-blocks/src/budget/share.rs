//! One stage's side of a budget.

use std::sync::Arc;
use std::task::Waker;

use concrt_scheduler::internal::Wakeups;

use super::pool::{Access, Pool, StageId};
use super::{Budget, Totals};

pub(crate) type Weigh<T> = Arc<dyn Fn(&T) -> usize + Send + Sync>;

/// One run of a pipeline in one budget.
struct Member {
    budget: Budget,
    pipeline: usize,
}

impl Drop for Member {
    fn drop(&mut self) {
        let mut wakeups = Wakeups::default();
        self.budget.0.lock().remove_pipeline(self.pipeline, &mut wakeups);
    }
}

/// The budgets that one run of a pipeline is charged to.
#[derive(Default)]
pub(crate) struct Members(Vec<Arc<Member>>);

impl Members {
    /// Call it for the stages in the order of the flow.
    pub(crate) fn share(&mut self, budget: Budget) -> Share {
        let known = self.0.iter().find(|member| Arc::ptr_eq(&member.budget.0, &budget.0));
        let member = known.cloned().unwrap_or_else(|| {
            let pipeline = budget.0.lock().add_pipeline();
            let member = Arc::new(Member { budget, pipeline });
            self.0.push(member.clone());
            member
        });
        let id = member.budget.0.lock().add_stage(member.pipeline);
        Share { member, id }
    }
}

/// Its methods are those of the [`Pool`], for one stage.
#[derive(Clone)]
pub(crate) struct Share {
    member: Arc<Member>,
    id: StageId,
}

impl Share {
    pub(super) fn with<R>(&self, change: impl FnOnce(&mut Pool, StageId) -> R) -> R {
        change(&mut self.member.budget.0.lock(), self.id)
    }

    pub(crate) fn totals(&self) -> Totals {
        self.with(|pool, _| pool.totals())
    }

    pub(crate) fn enter(
        &self,
        may_be_exempt: bool,
        waker: &Waker,
        wakeups: &mut Wakeups,
    ) -> Access {
        self.with(|pool, id| pool.enter(id, may_be_exempt, waker, wakeups))
    }

    pub(crate) fn end_turn(&self, wakeups: &mut Wakeups) {
        self.with(|pool, id| pool.end_turn(id, wakeups));
    }

    /// Whether it may give a result that it has already.
    pub(crate) fn may_give(&self) -> bool {
        self.with(|pool, id| pool.may_go_on(id) || !pool.has_outstanding(id))
    }

    pub(crate) fn list(&self, weights: &[usize], wakeups: &mut Wakeups) {
        self.with(|pool, id| pool.list(id, weights, wakeups));
    }

    pub(crate) fn note_gone(&self, count: usize, wakeups: &mut Wakeups) {
        self.with(|pool, id| pool.note_gone(id, count, wakeups));
    }

    pub(crate) fn abandon(&self, wakeups: &mut Wakeups) {
        self.with(|pool, id| pool.abandon(id, wakeups));
    }

    pub(crate) fn retire(&self, wakeups: &mut Wakeups) {
        self.with(|pool, id| pool.retire(id, wakeups));
    }
}

/// How a stage charges its results. Its methods run user code.
pub(crate) struct Charge<T> {
    pub(crate) share: Share,
    pub(crate) weigh: Weigh<T>,
}

impl<T> Charge<T> {
    /// Charges a result that is to be [listed](Share::list) later. It gives the weight, and whether the
    /// run may go on.
    pub(crate) fn add(&self, result: &T) -> (usize, bool) {
        let weight = (self.weigh)(result);
        self.share.with(|pool, id| {
            pool.charge(id, weight);
            (weight, pool.may_go_on(id))
        })
    }

    /// Charges the result that leaves next, and tells whether the run may go on.
    pub(crate) fn add_next(&self, result: &T) -> bool {
        let (weight, mut wakeups) = ((self.weigh)(result), Wakeups::default());
        self.share.with(|pool, id| {
            pool.charge(id, weight);
            pool.list(id, &[weight], &mut wakeups);
            pool.may_go_on(id)
        })
    }
}

impl<T> Clone for Charge<T> {
    fn clone(&self) -> Self {
        Self { share: self.share.clone(), weigh: self.weigh.clone() }
    }
}
