//! Which blocks were joined by links that have ended.
//!
//! A finished block drops its links, and one without a handle is then freed. Yet waiting for the
//! network of a block that has just finished must cover those downstream that have not. So blocks
//! that were ever joined by an ended link form a *component*, which keeps none of them alive.
//!
//! A link ends under its block's lock, so it is only queued then. Whoever takes the history's lock
//! works off that queue first.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use concrt_scheduler::internal::world::rank;
use crossbeam_queue::SegQueue;

use super::{Edge, Node};

/// Blocks are known by their address, which a `Weak` keeps from being used again.
static HISTORY: Mutex<History> =
    Mutex::new(History { component_of: BTreeMap::new(), components: BTreeMap::new() });

static UNRECORDED: SegQueue<Ended> = SegQueue::new();

struct History {
    component_of: BTreeMap<usize, u64>,
    components: BTreeMap<u64, Component>,
}

#[derive(Default)]
struct Component {
    members: BTreeMap<usize, Weak<dyn Node>>,
    links: Vec<Ended>,
}

#[derive(Clone)]
struct Ended {
    id: u64,
    ends: [Weak<dyn Node>; 2],
    isolated: bool,
}

fn lock() -> MutexGuard<'static, History> {
    let mut history = HISTORY.lock().unwrap_or_else(PoisonError::into_inner);
    while let Some(link) = UNRECORDED.pop() {
        record(&mut history, link);
    }
    history
}

pub(super) fn remember(edge: &Edge) {
    let ends = [&edge.source, &edge.target].map(Arc::downgrade);
    UNRECORDED.push(Ended { id: edge.id, ends, isolated: edge.isolated });
}

fn record(history: &mut History, link: Ended) {
    let ends = &link.ends;
    let mut components =
        ends.iter().filter_map(|end| history.component_of.get(&end.as_ptr().addr()).copied());
    let (mut id, mut other) = (components.next().unwrap_or(link.id), components.next());
    // The smaller component moves, so a chain of any length is joined in n log n.
    if let Some(other) = other.as_mut().filter(|other| {
        history.components[other].members.len() > history.components[&id].members.len()
    }) {
        std::mem::swap(&mut id, other);
    }
    let absorbed = other
        .filter(|&other| other != id)
        .and_then(|other| history.components.remove(&other))
        .unwrap_or_default();
    let component = history.components.entry(id).or_default();
    for member in absorbed.members.into_values().chain(ends.clone()) {
        history.component_of.insert(member.as_ptr().addr(), id);
        component.members.insert(member.as_ptr().addr(), member);
    }
    if component.links.len() + absorbed.links.len() >= component.links.capacity() {
        component.links.retain(|link| link.ends.iter().all(|end| end.strong_count() > 0));
        component.links.reserve(component.links.len());
    }
    component.links.extend(absorbed.links);
    component.links.push(link);
}

/// Call it when the block at `address` is freed.
pub(super) fn forget(address: usize) {
    let history = &mut *lock();
    if let Some(id) = history.component_of.remove(&address) {
        let members =
            &mut history.components.get_mut(&id).expect("a member's component exists").members;
        members.remove(&address);
        if members.is_empty() {
            history.components.remove(&id);
        }
    }
}

/// The living members of `node`'s component and the links between them, unless `is_new` turns down
/// the component's id.
pub(crate) fn component_of(
    node: &Arc<dyn Node>,
    is_new: impl FnOnce(u64) -> bool,
) -> (Vec<Arc<dyn Node>>, Vec<Arc<Edge>>) {
    let history = lock();
    let component = history
        .component_of
        .get(&Arc::as_ptr(node).addr())
        .filter(|&&id| is_new(id))
        .map(|id| &history.components[id]);
    let (mut members, links): (Vec<Weak<dyn Node>>, _) = component
        .map(|component| (component.members.values().cloned().collect(), component.links.clone()))
        .unwrap_or_default();
    // Letting go of a block may free it, which takes the lock.
    drop(history);
    members.sort_by_cached_key(|member| rank(member.as_ptr().addr()));
    let edge = |Ended { id, ends: [source, target], isolated }| {
        let mut edge = Edge::new(source.upgrade()?, target.upgrade()?);
        (edge.id, edge.isolated) = (id, isolated);
        Some(Arc::new(edge))
    };
    (
        members.iter().filter_map(Weak::upgrade).collect(),
        links.into_iter().filter_map(edge).collect(),
    )
}
