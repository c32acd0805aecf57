//! One of the two sources of a merge or a zip.

use std::sync::Arc;
use std::task::Waker;

use crate::core::{Condition, Edge, Node, Outlet, Phase, Signal, Watch, signal_waker};

pub(super) struct Side<T> {
    watch: Watch,
    waker: Waker,
    outlet: Outlet<T>,
}

impl<T> Side<T> {
    /// Makes `outlet`, whose block does not copy, an input of `block`.
    pub(super) fn new(outlet: Outlet<T>, block: &Arc<dyn Node>) -> Self {
        Edge::pull(&outlet.port.node(), block);
        let waker = signal_waker(Arc::downgrade(block), || Signal::Wake(0));
        Self { watch: Watch::new(outlet.port.node(), Condition::Arrival), waker, outlet }
    }

    /// Its outlet, whose next arrival will wake the block.
    pub(super) fn watched(&mut self) -> &Outlet<T> {
        self.watch.renew(&self.waker);
        &self.outlet
    }

    pub(super) fn is_canceled(&self) -> bool {
        self.watch.node.inspect(0).phase == Phase::Canceled
    }
}
