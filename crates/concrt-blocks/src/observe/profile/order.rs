//! The order of the flow. Nothing here recurses, since a chain may be very long.

/// The rank of each of `count` nodes, such that it comes after those that feed it, except along the
/// back edge of a cycle. Edges are pairs of indices.
///
/// It is the reverse postorder from the nodes that nothing feeds. In a graph that is all cycle, the
/// start is the source of the first edge.
pub(crate) fn flow_order(count: usize, edges: &[[usize; 2]]) -> Vec<usize> {
    let (mut targets, mut fed) = (vec![Vec::new(); count], vec![false; count]);
    for &[source, target] in edges {
        targets[source].push(target);
        fed[target] = true;
    }
    let sources = edges.iter().map(|&[source, _]| source);
    let (mut seen, mut rank, mut next) = (vec![false; count], vec![0; count], count);
    for start in (0..count).rev().filter(|&node| !fed[node]).chain(sources) {
        let mut path =
            Vec::from_iter((!std::mem::replace(&mut seen[start], true)).then_some(start));
        while let Some(&node) = path.last() {
            match targets[node].pop() {
                Some(target) if std::mem::replace(&mut seen[target], true) => {}
                Some(target) => path.push(target),
                None => {
                    next -= 1;
                    rank[node] = next;
                    path.pop();
                }
            }
        }
    }
    rank
}

/// The strongly connected component of each node, given its `rank` in the [`flow_order`]. Nodes
/// share one if they lie on a cycle, and a component has a lower number than those that it feeds.
pub(crate) fn components(rank: &[usize], edges: &[[usize; 2]]) -> Vec<usize> {
    let mut sources = vec![Vec::new(); rank.len()];
    for &[source, target] in edges.iter() {
        sources[target].push(source);
    }
    let mut starts = Vec::from_iter(0..rank.len());
    starts.sort_unstable_by_key(|&node| rank[node]);
    // Kosaraju's algorithm: what reaches the earliest node that is left lies on a cycle with it.
    let mut component = vec![usize::MAX; rank.len()];
    for start in starts {
        let mut unvisited = vec![start];
        while let Some(node) = unvisited.pop() {
            if component[node] == usize::MAX {
                component[node] = rank[start];
                unvisited.append(&mut sources[node]);
            }
        }
    }
    component
}
