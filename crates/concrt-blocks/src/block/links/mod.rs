//! A block's inputs and outputs.
//!
//! An input or an output is a [`Port`]: either a link, or a `Sender` or `Receiver`.
//!
//! Each side of a link keeps its own record of the link. A side that lets go removes its record and
//! signals the other, which ignores the signal if it has let go too.

pub(super) mod edge;
pub(crate) mod history;
pub(super) mod offer;
pub(super) mod route;
pub(super) mod table;
pub(super) mod time_limit;

use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::{Arc, Weak};

use concrt_scheduler::Result;

use self::edge::{Edge, RunTraffic};
use self::route::Route;
use super::endings::endpoint::Tied;
use super::endings::owner::SenderObserver;
use super::endings::signal::{Ending, Signal, Signals};
use super::inspection::Truncated;
use super::neighbors::{Neighbor, Neighbors};
use super::{Block, BlockState};
use crate::backports::extract_if;

/// One input or output.
#[derive(Clone)]
pub(crate) enum Port {
    Link(Arc<Edge>),
    /// A `Sender` or `Receiver` and its clones, with the call site that made the first.
    Handle(&'static Location<'static>),
}

impl Port {
    pub(crate) fn edge(&self) -> Option<&Arc<Edge>> {
        if let Self::Link(edge) = self { Some(edge) } else { None }
    }

    /// Whether closing and failure pass through this port.
    pub(super) fn counts(&self) -> bool {
        !self.edge().is_some_and(|edge| edge.isolated)
    }

    /// Whether this is a link along which the source offers messages.
    pub(super) fn is_routed(&self) -> bool {
        self.edge().is_some_and(|edge| !edge.pulled)
    }
}

/// The inputs of a block, or its outputs.
#[derive(Default)]
pub(super) struct Ports {
    by_id: BTreeMap<u64, Port>,
    /// How many of them carry endings.
    counted: usize,
}

impl Ports {
    fn insert(&mut self, id: u64, port: Port) {
        self.counted += usize::from(port.counts());
        self.by_id.insert(id, port);
    }

    /// Removes a port. Returns it, and whether no other is left that carries endings.
    pub(super) fn remove(&mut self, id: u64) -> Option<(Port, bool)> {
        let port = self.by_id.remove(&id)?;
        self.counted -= usize::from(port.counts());
        Some((port, self.counted == 0))
    }

    /// Removes the ports that `which` picks, and calls `tell` to make the signal for the other side
    /// of each link. No block is freed here: this one is in use, and the signal holds the other.
    fn end(&mut self, which: fn(&Port) -> bool, ending: &Ending, mut tell: impl FnMut(&Edge)) {
        for port in extract_if(&mut self.by_id, .., |port| which(port)) {
            self.counted -= usize::from(port.counts());
            let Some(edge) = port.edge() else { continue };
            if !matches!(ending, Ending::Unlinked) {
                history::remember(edge);
            }
            tell(edge);
        }
    }

    /// Up to `most` inputs, and as many outputs.
    fn sample(&self, most: usize) -> Truncated<Port> {
        Truncated::new(self.by_id.values().take(most).cloned(), self.by_id.len())
    }
}

/// Everything that is wired to a block.
#[derive(Default)]
pub(crate) struct Links {
    /// Made on first use, so that a block without links stays small.
    wiring: Option<Box<Wiring>>,
}

#[derive(Default)]
struct Wiring {
    inputs: Ports,
    outputs: Ports,
    observers: Vec<Weak<dyn LinkObserver>>,
    /// The `Sender`s that end when the block drops its function.
    ties: Vec<Tied>,
    neighbors: Neighbors,
    /// What [`Block::mark_as_exit`] has left with the block.
    exit_guard: Option<Box<dyn Send>>,
    /// How many runs are about to be linked through the block.
    expected_runs: u32,
}

/// Learns of the links that are made to or from a block.
pub(crate) trait LinkObserver: Send + Sync {
    /// Called with no lock held, before the first message or ending crosses `edge`.
    fn linked(self: Arc<Self>, _: &Arc<Edge>) {}

    /// Called with no lock held, when a `Sender` of `target` ends with the function of `owner`.
    fn sender_ended(self: Arc<Self>, _owner: &Arc<Block>, _target: &Arc<Block>) {}
}

impl Links {
    fn wiring(&mut self) -> &mut Wiring {
        self.wiring.get_or_insert_default()
    }

    pub(super) fn inputs(&mut self) -> &mut Ports {
        &mut self.wiring().inputs
    }

    pub(super) fn outputs(&mut self) -> &mut Ports {
        &mut self.wiring().outputs
    }

    pub(super) fn has_input(&self, id: u64) -> bool {
        self.wiring.as_ref().is_some_and(|wiring| wiring.inputs.by_id.contains_key(&id))
    }

    /// Whether the block has a link to a target, which may be one that pulls its messages.
    pub(super) fn has_output_link(&self) -> bool {
        let outputs = self.wiring.iter().flat_map(|wiring| wiring.outputs.by_id.values());
        outputs.filter_map(Port::edge).next().is_some()
    }

    #[inline]
    pub(super) fn output_count(&self) -> usize {
        self.wiring.as_ref().map_or(0, |wiring| wiring.outputs.by_id.len())
    }

    #[inline]
    pub(super) fn has_inputs(&self) -> bool {
        self.wiring.as_ref().is_some_and(|wiring| !wiring.inputs.by_id.is_empty())
    }

    pub(super) fn end_inputs(&mut self, ending: Ending, signals: &mut Signals) {
        let Some(wiring) = &mut self.wiring else { return };
        let tell = |edge: &Edge| {
            signals.push_back((edge.source.clone(), Signal::OutputEnded(edge.id, ending.clone())));
        };
        wiring.inputs.end(|_| true, &ending, tell);
    }

    pub(super) fn end_outputs(
        &mut self,
        which: fn(&Port) -> bool,
        ending: Ending,
        signals: &mut Signals,
    ) {
        let Some(wiring) = &mut self.wiring else { return };
        wiring.outputs.end(which, &ending, |edge| {
            signals.push_back((edge.target.clone(), Signal::InputEnded(edge.id, ending.clone())));
        });
    }

    /// The first inputs and outputs.
    pub(super) fn sample(&self, most: usize) -> [Truncated<Port>; 2] {
        let sample =
            |wiring: &Wiring| [&wiring.inputs, &wiring.outputs].map(|ends| ends.sample(most));
        self.wiring.as_deref().map(sample).unwrap_or_default()
    }

    pub(super) fn is_observed(&self) -> bool {
        self.wiring.as_ref().is_some_and(|wiring| !wiring.observers.is_empty())
    }

    /// `Some` if a run passes through the block, and may have more messages for it.
    pub(super) fn run_traffic(&self) -> Option<RunTraffic> {
        let wiring = self.wiring.as_ref()?;
        let traffic = wiring.inputs.by_id.values().filter_map(|port| port.edge()?.run_traffic);
        traffic.chain((wiring.expected_runs > 0).then_some(RunTraffic::Plain)).max()
    }

    pub(super) fn expect_run(&mut self, begins: bool) {
        let count = &mut self.wiring().expected_runs;
        *count = if begins { *count + 1 } else { *count - 1 };
    }

    pub(super) fn keep(&mut self, exit_guard: Box<dyn Send>) {
        self.wiring().exit_guard = Some(exit_guard);
    }

    pub(super) fn take_exit_guard(&mut self) -> Option<Box<dyn Send>> {
        self.wiring.as_mut()?.exit_guard.take()
    }

    /// Adds a neighbor, and returns the ended ones that are forgotten to make room.
    pub(super) fn add_neighbor(&mut self, neighbor: Neighbor) -> Vec<Neighbor> {
        self.wiring().neighbors.add(neighbor)
    }

    pub(super) fn neighbors(&self) -> Vec<Neighbor> {
        self.wiring.as_ref().map(|wiring| wiring.neighbors.all()).unwrap_or_default()
    }

    pub(super) fn tie(&mut self, tied: Tied) {
        self.wiring().ties.push(tied);
    }

    pub(super) fn take_ties(&mut self) -> Vec<Tied> {
        self.wiring.as_mut().map(|wiring| std::mem::take(&mut wiring.ties)).unwrap_or_default()
    }
}

impl Block {
    /// Adds an input, or says why the block takes none.
    pub(super) fn add_input(&self, id: u64, port: Port) -> Result<()> {
        self.check_world();
        let store = &mut self.lock().store;
        if !store.life.is_open() {
            return Err(self.end_error(store));
        }
        store.links.inputs().insert(id, port);
        Ok(())
    }

    /// Adds an output. One without a `route`, such as a `Receiver` or a join, fetches messages
    /// itself.
    pub(super) fn add_output(&self, id: u64, port: Port, route: Option<Box<Route>>) {
        self.check_world();
        let mut state = self.lock();
        if let Some(mut route) = route {
            route.cursor = state.first_for_a_new_link();
            state.store.output.add_route(route);
        }
        state.store.links.outputs().insert(id, port);
        self.commit(state);
    }

    /// Registers `observer` for the links that are made from now on, and returns the existing ones.
    pub(crate) fn observe_links(&self, observer: Weak<dyn LinkObserver>) -> Vec<Arc<Edge>> {
        let links = &mut self.lock().store.links;
        let Wiring { inputs, outputs, observers, .. } = links.wiring();
        observers.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&observer));
        observers.push(observer);
        inputs
            .by_id
            .values()
            .chain(outputs.by_id.values())
            .filter_map(Port::edge)
            .cloned()
            .collect()
    }

    fn link_observers(&self) -> Vec<Arc<dyn LinkObserver>> {
        let wiring = &self.lock().store.links.wiring;
        wiring.iter().flat_map(|wiring| &wiring.observers).filter_map(Weak::upgrade).collect()
    }

    /// Whether the block takes input.
    pub fn is_open(&self) -> bool {
        self.lock().store.life.is_open()
    }
}

impl SenderObserver for Block {
    fn sender_ended(self: Arc<Self>, target: &Arc<Block>) {
        for observer in self.link_observers() {
            observer.sender_ended(&self, target);
        }
    }
}

impl BlockState {
    /// For a block that copies: the number of the first message that a new link gets. That is the
    /// value that is kept, or the oldest message that has been waiting for a first link.
    pub(super) fn first_for_a_new_link(&self) -> u64 {
        let Self { kind, store } = self;
        let earlier = match kind.status(store).kept {
            0 if store.output.has_links() => 0,
            0 => store.accounts.held(),
            _ => 1,
        };
        store.output.paused_at().unwrap_or(store.accounts.accepted().wrapping_sub(earlier))
    }
}
