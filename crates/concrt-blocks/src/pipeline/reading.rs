//! How a run reads a block: whether it shares the block with others, and until when it is linked.

use std::sync::Arc;

use concrt_scheduler::{ErrorKind, Event};

use super::targets::RunTargets;
use crate::block::{
    AnyInlet, AnyOutlet, Block, Edge, Endpoint, LinkConfig, Side, dropping_after, link, waker,
};
use crate::observe::network::links;

/// Whether others could take the messages that a pipeline leaves in `source`. The pipeline itself
/// holds one of the block's outlets.
pub(super) fn is_shared_queue(source: &Block) -> bool {
    let has_links = || links(&source.inspect(usize::MAX).outputs).next().is_some();
    !source.delivery().copies() && (source.handles().outlets() > 1 || has_links())
}

/// Links `source` to `target` until one of `stops` is set. Returns the link, if one was made.
pub(super) fn link_until_stopped(
    source: AnyOutlet,
    target: &AnyInlet,
    stops: Vec<Event>,
    config: LinkConfig,
    targets: &mut RunTargets,
) -> Vec<Arc<Edge>> {
    if stops.iter().any(Event::is_set) {
        // No message may cross, but both blocks must see an end as if the link had existed.
        dropping_after(None, || {
            let input = Endpoint::new(target.block().clone(), Side::Sender);
            let output = Endpoint::new(source.block().clone(), Side::Receiver);
            drop(input);
            drop(output);
        });
        return Vec::new();
    }

    match link(&source, target, config) {
        Ok(edge) => {
            let edge_to_end = edge.clone();
            targets.wake_when_set(stops, move || waker(move || edge_to_end.end()));
            vec![edge]
        }
        // The target has ended already. The source gets that end as if the link had been made in
        // time.
        Err(end) => {
            let output = Endpoint::new(source.block().clone(), Side::Receiver);
            if end.kind() != ErrorKind::Closed {
                output.fail_with(end);
            }
            Vec::new()
        }
    }
}
