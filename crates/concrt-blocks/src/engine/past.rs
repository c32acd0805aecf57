//! Which blocks were joined by links that have ended.
//!
//! A finished block drops its links, and one without a handle is then freed. Yet waiting for the
//! network of a block that has just finished must cover those downstream that have not. So blocks
//! that were ever joined by an ended link form a *circle*, which keeps none of them alive.
//!
//! Its lock is taken under a block's, and nothing is taken under it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::{Edge, Node};

/// Blocks are known by their address, which a `Weak` keeps from being used again.
static PAST: Mutex<Past> =
    Mutex::new(Past { circle_of: BTreeMap::new(), circles: BTreeMap::new() });

struct Past {
    circle_of: BTreeMap<usize, u64>,
    circles: BTreeMap<u64, Circle>,
}

#[derive(Default)]
struct Circle {
    members: BTreeMap<usize, Weak<dyn Node>>,
    links: Vec<Ended>,
}

#[derive(Clone)]
struct Ended {
    id: u64,
    ends: [Weak<dyn Node>; 2],
    isolated: bool,
}

fn lock() -> MutexGuard<'static, Past> {
    PAST.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn remember(edge: &Edge) {
    let past = &mut *lock();
    let ends = [&edge.source, &edge.target].map(Arc::downgrade);
    let mut circles =
        ends.iter().filter_map(|end| past.circle_of.get(&end.as_ptr().addr()).copied());
    let (mut id, mut other) = (circles.next().unwrap_or(edge.id), circles.next());
    // The smaller circle moves, so a chain of any length is joined in n log n.
    if let Some(other) = other
        .as_mut()
        .filter(|other| past.circles[other].members.len() > past.circles[&id].members.len())
    {
        std::mem::swap(&mut id, other);
    }
    let absorbed = other
        .filter(|&other| other != id)
        .and_then(|other| past.circles.remove(&other))
        .unwrap_or_default();
    let circle = past.circles.entry(id).or_default();
    for member in absorbed.members.into_values().chain(ends.clone()) {
        past.circle_of.insert(member.as_ptr().addr(), id);
        circle.members.insert(member.as_ptr().addr(), member);
    }
    if circle.links.len() + absorbed.links.len() >= circle.links.capacity() {
        circle.links.retain(|link| link.ends.iter().all(|end| end.strong_count() > 0));
        circle.links.reserve(circle.links.len());
    }
    circle.links.extend(absorbed.links);
    circle.links.push(Ended { id: edge.id, ends, isolated: edge.isolated });
}

/// Call it when the block at `address` is freed.
pub(super) fn forget(address: usize) {
    let past = &mut *lock();
    if let Some(id) = past.circle_of.remove(&address) {
        let members = &mut past.circles.get_mut(&id).expect("a member's circle exists").members;
        members.remove(&address);
        if members.is_empty() {
            past.circles.remove(&id);
        }
    }
}

/// The living members of `node`'s circle and the links between them, unless `is_new` turns down
/// the circle's id.
pub(crate) fn circle_of(
    node: &Arc<dyn Node>,
    is_new: impl FnOnce(u64) -> bool,
) -> (Vec<Arc<dyn Node>>, Vec<Arc<Edge>>) {
    let past = lock();
    let circle = past
        .circle_of
        .get(&Arc::as_ptr(node).addr())
        .filter(|&&id| is_new(id))
        .map(|id| &past.circles[id]);
    let (members, links): (Vec<_>, _) = circle
        .map(|circle| (circle.members.values().cloned().collect(), circle.links.clone()))
        .unwrap_or_default();
    // Letting go of a block may free it, which takes the lock.
    drop(past);
    let edge = |Ended { id, ends: [source, target], isolated }| {
        Some(Arc::new(Edge { id, isolated, ..Edge::new(source.upgrade()?, target.upgrade()?) }))
    };
    (
        members.iter().filter_map(Weak::upgrade).collect(),
        links.into_iter().filter_map(edge).collect(),
    )
}
