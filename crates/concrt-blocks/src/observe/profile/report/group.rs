//! A group of stages that are printed in one table: a network, or one run of a pipeline.
//!
//! Each tracked stage is a *member* of exactly one group. A run's group also lists *shared* stages:
//! members of other groups that the run reads or feeds.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use crate::backports::extract_if;
use crate::observe::profile::analysis::Profile;
use crate::observe::profile::reading::{Metered, Reading};
use crate::std_lock::lock;

/// Pruning keeps this many members beyond the most that were ever alive at once.
const KEPT_ENDED: usize = 256;

/// Holds a stage until it ends, and from then on only its last reading. To keep an ended block
/// would keep its filter alive, and the filter may own the last `Sender` of another block.
pub(super) struct TrackedStage {
    /// Keeps the stage's address from being reused.
    allocation: Weak<dyn Metered>,
    state: Mutex<Liveness>,
    /// While the stage's message count is at most this, one run's table has shown all its work.
    /// Zero means that no table has.
    printed_messages: AtomicU64,
}

enum Liveness {
    Alive(Arc<dyn Metered>),
    Ended(Box<Reading>),
}

impl TrackedStage {
    pub(super) fn new(stage: &Arc<dyn Metered>) -> Arc<Self> {
        Arc::new(Self {
            allocation: Arc::downgrade(stage),
            state: Mutex::new(Liveness::Alive(stage.clone())),
            printed_messages: AtomicU64::new(0),
        })
    }

    pub(super) fn address(&self) -> usize {
        self.allocation.as_ptr().addr()
    }

    pub(super) fn read(&self) -> Reading {
        match &*lock(&self.state) {
            Liveness::Alive(stage) => stage.read(),
            Liveness::Ended(reading) => (**reading).clone(),
        }
    }

    /// Records that a table has shown all of the stage's work so far. One more message for each
    /// lane counts as shown, since the calls that are still running do not merit another table.
    pub(super) fn mark_printed(&self) {
        let reading = self.read();
        let messages = reading.messages().saturating_add(reading.lanes() as u64);
        self.printed_messages.store(messages, Relaxed);
    }

    /// Whether one run's table has shown all of the stage's work.
    pub(super) fn is_printed(&self) -> bool {
        let printed = self.printed_messages.load(Relaxed);
        printed > 0 && self.read().messages() <= printed
    }

    fn has_ended(&self) -> bool {
        matches!(*lock(&self.state), Liveness::Ended(_))
    }

    /// Replaces the stage by its last reading. The caller must hold another reference to the stage,
    /// so that the stage is not freed under a lock.
    pub(super) fn end(&self) {
        let last = Box::new(self.read());
        *lock(&self.state) = Liveness::Ended(last);
    }
}

pub(super) struct GroupMember {
    pub(super) stage: Arc<TrackedStage>,
    /// Whether any run has listed the stage as shared.
    pub(super) was_shared: bool,
    /// The id of the run whose table will show all that the stage has done.
    pub(super) covering_run: Option<u64>,
}

/// A member of another group that a run reads or feeds.
#[derive(Clone)]
pub(super) struct SharedStage {
    pub(super) stage: Arc<TrackedStage>,
    /// The stage's reading when the run connected to it, which the run's table subtracts. `None` if
    /// all of the stage's work counts for this run.
    pub(super) baseline: Option<Reading>,
}

impl SharedStage {
    fn read(&self) -> Reading {
        let reading = self.stage.read();
        match &self.baseline {
            Some(baseline) => reading.since(baseline),
            None => reading,
        }
    }
}

/// Maps the addresses of a source and its target to the serial number of their first connection.
type Edges = HashMap<[usize; 2], u64>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Upstream,
    Downstream,
}

/// The stages of one table. Both maps are keyed by the serial number that a stage gets when it is
/// first tracked.
#[derive(Default)]
pub(super) struct StageGroup {
    pub(super) members: BTreeMap<u64, GroupMember>,
    pub(super) shared: BTreeMap<u64, SharedStage>,
    pub(super) edges: Edges,
    /// How many members have not ended.
    alive: usize,
    /// The highest value that `alive` has had.
    peak_alive: usize,
    /// Whether the group is exactly one run of a pipeline, and has absorbed no other group.
    pub(super) is_pipeline: bool,
    /// Whether the group is a run that is still being wired, or whose caller waits for it. An
    /// attached run does not end by itself, and lists the stages that it is connected to as shared.
    pub(super) is_attached_run: bool,
    /// The group's profile at the previous update of the live view.
    pub(super) previous_profile: Option<Profile>,
}

impl StageGroup {
    pub(super) fn for_run() -> Self {
        Self { is_pipeline: true, is_attached_run: true, ..Self::default() }
    }

    pub(super) fn add(&mut self, serial: u64, member: GroupMember) {
        if !member.stage.has_ended() {
            self.alive += 1;
        }
        self.peak_alive = self.peak_alive.max(self.alive);
        self.shared.remove(&serial);
        self.members.insert(serial, member);
    }

    /// Records the end of a member. The caller must hold another reference to the stage, so that
    /// the stage is not freed under a lock.
    pub(super) fn end_member(&mut self, serial: u64) {
        let stage = &self.members[&serial].stage;
        if !stage.has_ended() {
            self.alive -= 1;
        }
        stage.end();
    }

    pub(super) fn has_ended(&self) -> bool {
        self.alive == 0 && !self.is_attached_run
    }

    pub(super) fn absorb(&mut self, other: Self) {
        for (serial, member) in other.members {
            self.add(serial, member);
        }
        let shared = other.shared.into_iter();
        self.shared.extend(shared.filter(|(serial, _)| !self.members.contains_key(serial)));
        self.edges.extend(other.edges);
        self.is_pipeline = false;
    }

    /// Forgets the oldest ended stages, once the group has twice as many members as it must keep.
    /// Returns the addresses of the forgotten members.
    pub(super) fn prune(&mut self) -> Vec<usize> {
        let kept = self.peak_alive + KEPT_ENDED;
        if self.members.len() <= 2 * kept {
            return Vec::new();
        }
        let excess = self.members.len() - kept;
        let forgotten = extract_if(&mut self.members, .., |member| member.stage.has_ended())
            .take(excess)
            .map(|member| member.stage.address())
            .collect();
        self.shared.retain(|_, shared| !shared.stage.has_ended());
        let remaining: HashSet<_> = self.addresses().collect();
        self.edges.retain(|ends, _| ends.iter().all(|end| remaining.contains(end)));
        forgotten
    }

    /// Returns the addresses of `start` and of all stages in one `direction` from it, and the edges
    /// between them. Following one direction leaves out the others that feed or read a shared
    /// block. A group that is one pipeline is returned whole.
    pub(super) fn reachable(&self, start: usize, direction: Direction) -> (HashSet<usize>, Edges) {
        let mut successors: HashMap<usize, Vec<usize>> = HashMap::new();
        for &[source, target] in self.edges.keys() {
            match direction {
                Direction::Downstream => successors.entry(source).or_default().push(target),
                Direction::Upstream => successors.entry(target).or_default().push(source),
            }
        }
        let mut unvisited = vec![start];
        if self.is_pipeline {
            unvisited.extend(self.addresses());
        }
        let mut reached = HashSet::new();
        while let Some(address) = unvisited.pop() {
            reached.insert(address);
            unvisited.extend(successors.remove(&address).unwrap_or_default());
        }
        let edges = self
            .edges
            .iter()
            .filter(|(ends, _)| ends.iter().all(|end| reached.contains(end)))
            .map(|(&ends, &serial)| (ends, serial))
            .collect();
        (reached, edges)
    }

    /// Returns the addresses of the members and the shared stages.
    fn addresses(&self) -> impl Iterator<Item = usize> {
        let members = self.members.values().map(|member| member.stage.address());
        members.chain(self.shared.values().map(|shared| shared.stage.address()))
    }

    pub(super) fn profile(&self) -> Profile {
        let members = self.members.values().map(|member| member.stage.read());
        let shared = self.shared.values().map(SharedStage::read);
        let mut edges: Vec<_> = self.edges.keys().copied().collect();
        edges.sort_by_key(|edge| self.edges[edge]);
        Profile::new(members.chain(shared).collect(), &edges)
    }
}
