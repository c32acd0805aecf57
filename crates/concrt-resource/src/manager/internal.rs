//! The part of the resource manager that only `concrt-scheduler` needs. It can change in any
//! release.
//!
//! Listeners are user code, which the scheduler's monitor must not run. So the functions that the
//! monitor calls return a closure that notifies the listeners, or `None` if no client's CPUs
//! changed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{GLOBAL, Lease, Listener, ResourceManager, notify};
use crate::claim::Claim;
use crate::discover;

/// Whether `manager` is [`ResourceManager::global`], which a simulation must not use.
pub fn is_global(manager: &ResourceManager) -> bool {
    GLOBAL.get().is_some_and(|global| Arc::ptr_eq(&global.0, &manager.0))
}

/// Reads the CPU quota again, and divides the new core budget. The calling thread must have the
/// process's affinity mask.
#[must_use]
pub fn refresh_quota(manager: &ResourceManager) -> Option<impl FnOnce() + Send + use<>> {
    let budget = discover::budget_of_this_thread().min(manager.topology().cpus().len());
    if budget == manager.budget() || !discover::can_read_quota() {
        return None;
    }
    let ((), listeners) = manager.change_without_notifying(|clients| {
        manager.0.budget.store(budget, Relaxed);
        manager.recompute_shares(clients);
    });
    notify_later(listeners)
}

/// Does what [`Lease::set_demand`] does, except for notifying the listeners.
#[must_use]
pub fn set_demand(lease: &Lease, demand: usize) -> Option<impl FnOnce() + Send + use<>> {
    notify_later(lease.set_demand_without_notifying(demand))
}

/// Replaces the lease's claim with the one that `claim_for` returns for the current core budget,
/// but keeps its demand. This function calls the listeners itself.
pub fn renew_claim(lease: &Lease, claim_for: impl FnOnce(usize) -> Claim) {
    let manager = &lease.manager;
    manager.change(|clients| {
        let index = lease.index_in(clients);
        let claim = &mut clients.list[index].claim;
        *claim = claim_for(manager.budget()).with_demand_of(claim);
        manager.recompute_shares(clients);
    });
}

fn notify_later(listeners: Vec<Listener>) -> Option<impl FnOnce() + Send> {
    if listeners.is_empty() { None } else { Some(move || notify(listeners)) }
}
