//! The tables for `CONCRT_PROFILE`: sorts stages into groups, and prints each group when all of its
//! stages have ended.
//!
//! Connecting two stages merges their groups. A pipeline's run is the exception while it is
//! attached to its caller. The networks that the run reads or feeds may outlive it and serve many
//! runs at once, so they keep their own groups, and the run lists their stages as shared.
//!
//! A group keeps its stages alive until they end. Freeing a stage may run a user's destructor, so a
//! group is never dropped under a lock. The lock order is [`write_lock`], [`registry`], and then a
//! stage's own lock.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use concrt_scheduler::internal::sync::fork::PerProcess;

use super::console::{self, Console};
use super::group::{Direction, GroupMember, SharedStage, StageGroup, TrackedStage};
use super::shapes::Shapes;
use crate::block::RunId;
use crate::observe::profile::analysis::Profile;
use crate::observe::profile::reading::{Metered, Reading, only_holds, stage_address};
use crate::std_lock::lock;

#[derive(Default)]
struct GroupRegistry {
    /// The groups that have not been closed, by id.
    groups: BTreeMap<u64, StageGroup>,
    /// Where to find each member, by its address.
    members: HashMap<usize, MemberKey>,
    /// The latest serial number. One sequence numbers the groups, the members and the edges.
    last_serial: u64,
    shapes: Shapes,
    console: Console,
    /// Closed groups, to be dropped after unlocking.
    closed: Vec<StageGroup>,
    /// The groups that were closed at exit. They are never dropped, and are stored here so that a
    /// leak checker can still reach them.
    leaked: Vec<StageGroup>,
}

#[derive(Clone, Copy)]
struct MemberKey {
    group: u64,
    serial: u64,
}

fn registry() -> &'static Mutex<GroupRegistry> {
    static REGISTRY: PerProcess<Mutex<GroupRegistry>> = PerProcess::new();
    REGISTRY.get_or_init(Mutex::default)
}

/// The lock that keeps the output in order. It is held during a write to standard error, which may
/// block for any length of time.
fn write_lock() -> &'static Mutex<()> {
    static WRITE_LOCK: PerProcess<Mutex<()>> = PerProcess::new();
    WRITE_LOCK.get_or_init(Mutex::default)
}

/// Calls `change` under the registry's lock. After unlocking, drops the groups that `change` has
/// closed and writes the text that it has printed.
fn with_registry<R>(change: impl FnOnce(&mut GroupRegistry) -> R) -> R {
    let mut locked = lock(registry());
    let buffered_before = locked.console.buffered_len();
    let result = change(&mut locked);
    let closed = std::mem::take(&mut locked.closed);
    let has_printed = locked.console.buffered_len() > buffered_before;
    drop(locked);
    drop(closed);
    if has_printed {
        flush();
    }
    result
}

fn flush() {
    let _writing = lock(write_lock());
    let text = lock(registry()).console.take_buffer();
    console::write(&text);
}

impl GroupRegistry {
    fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    /// Returns the group with this `id`, and creates it if there is none.
    fn group(&mut self, id: u64) -> &mut StageGroup {
        self.groups.entry(id).or_default()
    }

    /// Returns the id of the group of `stage`. A stage that is not tracked yet joins the group of
    /// `run`, or else a new group.
    fn track(&mut self, stage: &Arc<dyn Metered>, run: Option<RunId>) -> u64 {
        let address = stage_address(&**stage);
        if let Some(key) = self.members.get(&address) {
            return key.group;
        }
        let serial = self.next_serial();
        let tracked = TrackedStage::new(stage);
        if stage.read().has_ended {
            tracked.end();
        }
        let group = run.map_or(serial, |RunId(id)| id);
        let member = GroupMember { stage: tracked, was_shared: false, covering_run: None };
        self.group(group).add(serial, member);
        self.members.insert(address, MemberKey { group, serial });
        group
    }

    /// Merges two groups, and returns the id of the result. The members of the smaller group move,
    /// so building a chain of n stages takes O(n log n) moves.
    fn merge(&mut self, mut ids: [u64; 2]) -> u64 {
        ids.sort_by_key(|id| self.groups[id].members.len());
        let [small, large] = ids;
        let small = self.groups.remove(&small).expect("the group has a member");
        for (&serial, member) in &small.members {
            self.members.insert(member.stage.address(), MemberKey { group: large, serial });
        }
        self.group(large).absorb(small);
        for address in self.group(large).prune() {
            self.members.remove(&address);
        }
        large
    }

    /// Lists stages of another group as shared by `run`: the stage at `address`, which lies in this
    /// `direction` from the run, and the stages beyond it in the same direction.
    fn share(&mut self, run: u64, address: usize, direction: Direction) {
        let mut shared = std::mem::take(&mut self.group(run).shared);
        let key = self.members[&address];
        let other = self.group(key.group);
        let (reached, edges) = other.reachable(address, direction);

        // What the stages have done so far also counts for this run in two cases: they are a
        // pipeline that was started for the run, or all of their results still wait for it.
        let has_worked_for_run = other.is_pipeline
            || (direction == Direction::Upstream
                && holds_all_results(&other.members[&key.serial].stage.read()));

        for (&serial, indirect) in &other.shared {
            if reached.contains(&indirect.stage.address()) {
                shared.entry(serial).or_insert_with(|| indirect.clone());
            }
        }
        for (&serial, member) in &mut other.members {
            if !reached.contains(&member.stage.address()) || shared.contains_key(&serial) {
                continue;
            }
            // Only the first run to share a stage can claim its earlier work.
            let claims_earlier_work = has_worked_for_run && !member.was_shared;
            member.was_shared = true;
            let reading = member.stage.read();
            let baseline =
                if claims_earlier_work || !has_begun(&reading) { None } else { Some(reading) };
            member.covering_run = if baseline.is_none() { Some(run) } else { None };
            shared.insert(serial, SharedStage { stage: member.stage.clone(), baseline });
        }

        let run = self.group(run);
        shared.retain(|serial, _| !run.members.contains_key(serial));
        run.shared = shared;
        run.edges.extend(edges);
    }

    /// Whether `group` needs no table of its own, because for each member some run's table has
    /// shown all of its work, or will.
    fn is_covered(&self, group: &StageGroup) -> bool {
        group.members.values().all(|member| {
            member.covering_run.is_some_and(|run| self.groups.contains_key(&run))
                || member.stage.is_printed()
        })
    }

    /// Stops tracking a group, and prints its table unless the tables of runs cover it.
    fn close(&mut self, id: u64) {
        let Some(group) = self.groups.remove(&id) else { return };
        for member in group.members.values() {
            self.members.remove(&member.stage.address());
        }
        if !self.is_covered(&group) {
            let profile = group.profile();
            if has_worked(&profile) {
                self.shapes.add(profile, &mut self.console);
            }
        }
        for shared in group.shared.values().filter(|shared| shared.baseline.is_none()) {
            shared.stage.mark_printed();
        }
        self.closed.push(group);
    }

    fn close_if_ended(&mut self, id: u64) {
        if self.groups.get(&id).is_some_and(StageGroup::has_ended) {
            self.close(id);
        }
    }

    /// Returns a profile of the time since the previous call for each group that has worked in that
    /// time, the busiest first.
    fn take_recent_profiles(&mut self) -> Vec<Profile> {
        let uncovered = self.groups.iter().filter(|(_, group)| !self.is_covered(group));
        let ids: Vec<u64> = uncovered.map(|(&id, _)| id).collect();
        let mut recent = Vec::new();
        for id in ids {
            let group = self.group(id);
            let current = group.profile();
            recent.push(match &group.previous_profile {
                Some(previous) => current.since(previous),
                None => current.clone(),
            });
            group.previous_profile = Some(current);
        }
        let busy = |profile: &Profile| profile.rows.iter().map(|row| row.times().busy).sum::<f64>();
        recent.sort_by(|a, b| busy(b).total_cmp(&busy(a)));
        recent.retain(has_worked);
        recent
    }
}

/// Whether a stage that runs code has had messages. A buffer alone is not worth a table.
fn has_worked(profile: &Profile) -> bool {
    profile.rows.iter().any(|row| !only_holds(row.reading.role) && row.had_messages())
}

/// Whether the stage has had a message. `began` alone does not show that, since a reader is metered
/// from its start.
fn has_begun(reading: &Reading) -> bool {
    reading.began.is_some() && (reading.messages() > 0 || reading.depths != [0; 2])
}

/// Whether no result has left the stage yet.
fn holds_all_results(reading: &Reading) -> bool {
    let [_, held] = reading.depths;
    reading.counts.produced == held
}

/// Begins to track `stage`, in the group of `run` or else in a new group.
pub(super) fn add(stage: Arc<dyn Metered>, run: Option<RunId>) {
    with_registry(|registry| registry.track(&stage, run));
}

/// Records that `source` feeds `target`, and makes sure that one table shows both.
pub(super) fn connect(source: Arc<dyn Metered>, target: Arc<dyn Metered>) {
    let edge = [stage_address(&*source), stage_address(&*target)];
    with_registry(|registry| {
        let source_group = registry.track(&source, None);
        let target_group = registry.track(&target, None);
        let group = if source_group == target_group {
            source_group
        } else if registry.group(source_group).is_attached_run {
            registry.share(source_group, stage_address(&*target), Direction::Downstream);
            registry.close_if_ended(target_group);
            source_group
        } else if registry.group(target_group).is_attached_run {
            registry.share(target_group, stage_address(&*source), Direction::Upstream);
            registry.close_if_ended(source_group);
            target_group
        } else {
            registry.merge([source_group, target_group])
        };
        let serial = registry.next_serial();
        registry.group(group).edges.entry(edge).or_insert(serial);
        registry.close_if_ended(group);
    });
}

/// Records the end of `stage`, and closes its group if no other member is alive.
pub(super) fn end(stage: &dyn Metered) {
    with_registry(|registry| {
        if let Some(&MemberKey { group, serial }) = registry.members.get(&stage_address(stage)) {
            registry.group(group).end_member(serial);
            registry.close_if_ended(group);
        }
    });
}

/// Creates the group for a run. The run is attached until [`end_run`] or [`detach_run`].
pub(super) fn begin_run() -> RunId {
    with_registry(|registry| {
        let id = registry.next_serial();
        registry.groups.insert(id, StageGroup::for_run());
        RunId(id)
    })
}

/// Closes a run's group now, whether or not its stages have ended.
pub(super) fn end_run(RunId(id): RunId) {
    with_registry(|registry| registry.close(id));
}

/// Lets a run's group close when its stages have ended, as any other group does.
pub(super) fn detach_run(RunId(id): RunId) {
    with_registry(|registry| {
        registry.group(id).is_attached_run = false;
        registry.close_if_ended(id);
    });
}

/// Updates the live view. Returns whether any group is left.
pub(super) fn show_last_second() -> bool {
    // Skip the update while a write is in progress, or tables would pile up in the buffer when
    // nobody reads standard error.
    let can_write = write_lock().try_lock().is_ok();
    with_registry(|registry| {
        if can_write {
            let recent = registry.take_recent_profiles();
            registry.console.show_live(&recent);
        }
        !registry.groups.is_empty()
    })
}

/// Prints the groups that have not ended, and the sums of the runs that were not printed. This is
/// called at exit.
pub(super) fn finish() {
    with_registry(|registry| {
        // Close the covered groups first, while the runs that cover them are still registered.
        let (covered, uncovered): (Vec<u64>, Vec<u64>) =
            registry.groups.keys().partition(|&id| registry.is_covered(&registry.groups[id]));
        for id in covered.into_iter().chain(uncovered) {
            registry.close(id);
        }
        registry.shapes.finish(&mut registry.console);
        registry.console.show_live(&[]);
        // The report must not make destructors run that would not have run without it.
        registry.leaked.append(&mut registry.closed);
    });
    // Another thread may have buffered a table, and not have written it yet.
    flush();
}
