//! Keeps the division of the machine up to date as clients register, leave and change their demand.
//!
//! A *client* is the holder of a [`Lease`], usually a scheduler. Each client *owns* the CPUs that
//! it would get if all clients were busy, and is *granted* those that it should use now. A client
//! with no demand is granted what it owns, so that it can start at once. The busy clients divide
//! the whole core budget among themselves, and so *borrow* the CPUs of the idle ones.
//!
//! A single lock protects all clients. Listeners are user code, so they are called and dropped
//! outside it.

pub mod internal;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::allot::allot;
use crate::claim::Claim;
use crate::discover::budget;
use crate::topology::{Cpu, Topology};

type Listener = Arc<dyn Fn() + Send + Sync>;

static GLOBAL: OnceLock<ResourceManager> = OnceLock::new();

/// Divides a machine among the clients that register with it. Clones refer to the same manager.
///
/// ```
/// use concrt_resource::{Claim, ResourceManager};
///
/// let lease = ResourceManager::global().register(Claim::new().with_max(1), || {});
/// assert_eq!(lease.cpus().len(), 1);
/// ```
#[derive(Clone)]
pub struct ResourceManager(Arc<ManagerState>);

struct ManagerState {
    topology: Topology,
    /// How many CPUs the manager gives out. It is written only while `clients` is locked.
    budget: AtomicUsize,
    clients: Mutex<Clients>,
}

#[derive(Default)]
struct Clients {
    /// The clients in order of registration, and so sorted by id.
    list: Vec<Client>,
    next_id: u64,
}

struct Client {
    id: u64,
    claim: Claim,
    /// The CPUs that the client would get if all clients were busy.
    owned: Vec<Cpu>,
    /// The CPUs that the client should use now.
    granted: Vec<Cpu>,
    /// Called when `granted` has changed.
    listener: Listener,
}

impl ResourceManager {
    /// Returns the process-wide manager, which divides [`Topology::current`] and starts with
    /// [`budget`] CPUs.
    ///
    /// When the CPU quota changes, as in a container that is resized, the manager's
    /// [budget](Self::budget) follows within about a second. The schedulers' monitor checks the
    /// quota as long as any worker is busy.
    pub fn global() -> Self {
        GLOBAL.get_or_init(|| Self::with_budget(Topology::current(), budget())).clone()
    }

    /// Creates a separate manager that gives out all the CPUs of `topology`.
    pub fn new(topology: Topology) -> Self {
        Self::with_budget(topology, usize::MAX)
    }

    /// Creates a separate manager that gives out at most `budget` CPUs of `topology`, and at least
    /// one.
    pub fn with_budget(topology: Topology, budget: usize) -> Self {
        let budget = AtomicUsize::new(budget.clamp(1, topology.cpus().len()));
        Self(Arc::new(ManagerState { topology, budget, clients: Mutex::default() }))
    }

    /// The machine that the manager divides.
    pub fn topology(&self) -> &Topology {
        &self.0.topology
    }

    /// How many CPUs the manager gives out at present.
    pub fn budget(&self) -> usize {
        self.0.budget.load(Relaxed)
    }

    /// Adds a client, which stays registered until the returned lease is dropped.
    ///
    /// `on_change` is called whenever [`Lease::cpus`] may have changed after this call. It runs on
    /// the thread that caused the change, under no lock. If it panics, the panic is caught and
    /// ignored.
    pub fn register(&self, claim: Claim, on_change: impl Fn() + Send + Sync + 'static) -> Lease {
        let id = self.change(|clients| {
            let id = clients.next_id;
            clients.next_id += 1;
            let listener = Arc::new(on_change);
            clients.list.push(Client { id, claim, owned: vec![], granted: vec![], listener });
            self.recompute_shares(clients);
            id
        });
        Lease { manager: self.clone(), id }
    }

    fn lock_clients(&self) -> MutexGuard<'_, Clients> {
        self.0.clients.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Applies `edit` under the lock, and then notifies the existing clients whose CPUs it changed.
    fn change<R>(&self, edit: impl FnOnce(&mut Clients) -> R) -> R {
        let (result, listeners) = self.change_without_notifying(edit);
        notify(listeners);
        result
    }

    /// Applies `edit` under the lock. Returns its result, and the listeners of the existing clients
    /// whose CPUs it changed.
    fn change_without_notifying<R>(
        &self,
        edit: impl FnOnce(&mut Clients) -> R,
    ) -> (R, Vec<Listener>) {
        let mut clients = self.lock_clients();
        let before: Vec<_> =
            clients.list.iter().map(|client| (client.id, client.granted.clone())).collect();
        let result = edit(&mut clients);
        let mut listeners = Vec::new();
        for (id, granted_before) in before {
            let Some(index) = clients.index_of(id) else { continue };
            let client = &clients.list[index];
            if client.granted != granted_before {
                listeners.push(client.listener.clone());
            }
        }
        (result, listeners)
    }

    /// Works out which CPUs each client owns, as if all had unlimited demand, and then what each is
    /// granted.
    fn recompute_shares(&self, clients: &mut Clients) {
        let all = clients.list.iter_mut();
        self.divide(all.map(|client| (client.claim.with_demand(usize::MAX), &mut client.owned)));
        self.recompute_granted(clients);
    }

    /// Grants each idle client the CPUs that it owns, and divides all the CPUs among the busy ones.
    fn recompute_granted(&self, clients: &mut Clients) {
        for client in &mut clients.list {
            // A busy client with no CPUs yet also starts from those it owns, which `allot` then
            // prefers for it.
            if client.claim.demand() == 0 || client.granted.is_empty() {
                client.granted.clone_from(&client.owned);
            }
        }
        let busy = clients.list.iter_mut().filter(|client| client.claim.demand() > 0);
        self.divide(busy.map(|client| (client.claim, &mut client.granted)));
    }

    /// Replaces the share of each claim with a new one, which keeps as many of its CPUs as
    /// possible.
    fn divide<'a>(&self, claims_and_shares: impl Iterator<Item = (Claim, &'a mut Vec<Cpu>)>) {
        let (claims, mut shares): (Vec<_>, Vec<_>) = claims_and_shares.unzip();
        let previous: Vec<_> = shares.iter_mut().map(|share| std::mem::take(*share)).collect();
        let new_shares = allot(&self.0.topology, self.budget(), &claims, &previous);
        for (share, new_share) in shares.into_iter().zip(new_shares) {
            *share = new_share;
        }
    }
}

/// Calls the listeners, and ignores their panics: the calling thread belongs to another client, and
/// the remaining listeners must still be called.
fn notify(listeners: Vec<Listener>) {
    for listener in listeners {
        _ = catch_unwind(AssertUnwindSafe(move || listener()));
    }
}

impl Clients {
    fn index_of(&self, id: u64) -> Option<usize> {
        self.list.binary_search_by_key(&id, |client| client.id).ok()
    }
}

impl fmt::Debug for ResourceManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResourceManager").field("budget", &self.budget()).finish_non_exhaustive()
    }
}

/// A client's registration with a [`ResourceManager`]. Dropping the lease returns its cores.
#[derive(Debug)]
#[must_use = "dropping a lease gives its cores back"]
pub struct Lease {
    manager: ResourceManager,
    id: u64,
}

impl Lease {
    /// Returns the CPUs that the client should run on now, the best first.
    pub fn cpus(&self) -> Vec<Cpu> {
        let clients = self.manager.lock_clients();
        clients.list[self.index_in(&clients)].granted.clone()
    }

    /// Sets how many cores the client could keep busy. With a demand of 0, the client lends all its
    /// cores to the others.
    pub fn set_demand(&self, demand: usize) {
        notify(self.set_demand_without_notifying(demand));
    }

    /// Sets the demand, and returns the listeners that must be notified.
    fn set_demand_without_notifying(&self, demand: usize) -> Vec<Listener> {
        let ((), listeners) = self.manager.change_without_notifying(|clients| {
            let index = self.index_in(clients);
            let claim = &mut clients.list[index].claim;
            *claim = claim.with_demand(demand);
            self.manager.recompute_granted(clients);
        });
        listeners
    }

    fn index_in(&self, clients: &Clients) -> usize {
        clients.index_of(self.id).expect("a client is listed until its lease is dropped")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // The closure returns the client, so that its listener is dropped outside the lock.
        self.manager.change(|clients| {
            let client = clients.list.remove(self.index_in(clients));
            self.manager.recompute_shares(clients);
            client
        });
    }
}
