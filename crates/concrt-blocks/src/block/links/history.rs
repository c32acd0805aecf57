//! Which blocks were joined by links that have ended.
//!
//! A finished block drops its links, and one without a handle is then freed. Yet waiting for the
//! network of a block that has just finished must cover those downstream that have not. So blocks
//! that were ever joined by an ended link form a *component*, which keeps none of them alive.
//!
//! Components are a union-find forest. Each has a lock of its own, which may be taken under a
//! block's. No other lock is taken under it, except that a merge locks two in address order.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use concrt_scheduler::internal::simulation::sort_key;
use once_cell::race::OnceBox;

use super::edge::Edge;
use crate::block::Block;
use crate::std_lock::lock;

/// A block's component. The block has none until one of its links has ended.
#[derive(Default)]
pub(crate) struct History(OnceBox<Arc<Component>>);

struct Component(Mutex<Node>);

enum Node {
    Root(Members),
    MergedInto(Arc<Component>),
}

#[derive(Clone, Default)]
struct Members {
    blocks: Vec<Weak<Block>>,
    links: Vec<EndedLink>,
    /// How many blocks and links were left when those of freed blocks were last forgotten.
    purged: usize,
}

#[derive(Clone)]
struct EndedLink {
    id: u64,
    ends: [Weak<Block>; 2],
    isolated: bool,
}

impl Component {
    fn lock(&self) -> MutexGuard<'_, Node> {
        lock(&self.0)
    }

    /// The root that `block` belongs to. It may have been merged again by the time it is locked.
    fn of(block: &Arc<Block>) -> Arc<Self> {
        let alone = || {
            let members = Members { blocks: vec![Arc::downgrade(block)], ..Members::default() };
            Box::new(Arc::new(Self(Mutex::new(Node::Root(members)))))
        };
        let mut component = block.history.0.get_or_init(alone).clone();
        loop {
            let parent = match &*component.lock() {
                Node::Root(_) => None,
                Node::MergedInto(parent) => Some(parent.clone()),
            };
            let Some(parent) = parent else { return component };
            component = parent;
        }
    }
}

impl Members {
    fn len(&self) -> usize {
        self.blocks.len() + self.links.len()
    }

    /// Adds an ended link. A `Weak` keeps the memory of its block, so the entries of freed blocks
    /// are dropped whenever the lists have doubled.
    fn add(&mut self, link: EndedLink) {
        self.links.push(link);
        if self.len() > 2 * self.purged + 8 {
            self.blocks.retain(|block| block.strong_count() > 0);
            self.links.retain(|link| link.ends.iter().all(|end| end.strong_count() > 0));
            self.purged = self.len();
            self.blocks.shrink_to(2 * self.purged);
            self.links.shrink_to(2 * self.purged);
        }
    }
}

/// Puts the two blocks of a link that is ending into one component.
pub(super) fn remember(edge: &Edge) {
    let ends = [&edge.source, &edge.target];
    let link = EndedLink { id: edge.id, ends: ends.map(Arc::downgrade), isolated: edge.isolated };
    loop {
        let mut roots = ends.map(Component::of);
        roots.sort_by_key(Arc::as_ptr);
        let mut first = roots[0].lock();
        let Node::Root(members) = &mut *first else { continue };
        if Arc::ptr_eq(&roots[0], &roots[1]) {
            members.add(link);
            return;
        }
        let mut second = roots[1].lock();
        let Node::Root(others) = &mut *second else { continue };

        // The smaller component moves, so a chain of any length is joined in n log n.
        let first_stays = members.len() >= others.len();
        let (kept, moved) = if first_stays { (members, others) } else { (others, members) };
        kept.blocks.append(&mut moved.blocks);
        kept.links.append(&mut moved.links);
        kept.add(link);
        let (merged, root) = if first_stays { (&mut second, 0) } else { (&mut first, 1) };
        **merged = Node::MergedInto(roots[root].clone());
        return;
    }
}

/// The living members of the component of `block` and the links between them, or nothing if
/// `is_new` returns `false` for the component's address.
pub(crate) fn component_of(
    block: &Arc<Block>,
    is_new: impl FnOnce(usize) -> bool,
) -> (Vec<Arc<Block>>, Vec<Arc<Edge>>) {
    if block.history.0.get().is_none() {
        return (Vec::new(), Vec::new());
    }
    let Members { mut blocks, links, .. } = loop {
        let root = Component::of(block);
        if let Node::Root(members) = &*root.lock() {
            let is_new = is_new(Arc::as_ptr(&root).addr());
            break if is_new { members.clone() } else { Members::default() };
        }
    };
    blocks.sort_by_cached_key(|member| sort_key(member.as_ptr().addr()));
    let edge = |EndedLink { id, ends: [source, target], isolated }| {
        let mut edge = Edge::new(source.upgrade()?, target.upgrade()?);
        edge.id = id;
        edge.isolated = isolated;
        Some(Arc::new(edge))
    };
    (
        blocks.iter().filter_map(Weak::upgrade).collect(),
        links.into_iter().filter_map(edge).collect(),
    )
}
