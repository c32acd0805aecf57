//! A block's inputs and outputs.
//!
//! Each side of a link keeps its own record of it. A side that lets go removes its record and
//! signals the other, which ignores the signal if it has let go too.

use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use concrt_scheduler::internal::backports::extract_if;
use concrt_scheduler::{Error, Result};

use super::inspection::Sample;
use super::neighbors::{Neighbor, Neighbors};
use super::signal::Signals;
use super::{Entered, Node, Signal, Tied, history, signal};
use crate::profile::report;

/// A new id for an input or output. Ids rise, so they also give the order of links.
pub(super) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

/// A link as both sides see it. It keeps both alive until it ends.
pub(crate) struct Edge {
    pub(crate) id: u64,
    pub(crate) source: Arc<dyn Node>,
    pub(crate) target: Arc<dyn Node>,
    pub(crate) isolated: bool,
    /// The target is a join, which takes messages itself and finds out itself when they run out.
    pub(crate) pulled: bool,
    /// Set if it brings a run's messages to a block in the middle of that run.
    pub(crate) passage: Option<Passage>,
    /// If the target is a registry.
    pub(crate) entered: Option<Arc<Entered>>,
    undone: AtomicBool,
}

/// What a run brings to a block that it passes through.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Passage {
    Plain,
    /// Jobs that the stages before the block have read ahead from a shared queue.
    SharedJobs,
}

/// Learns of the links that are made to or from a block.
pub(crate) trait LinkObserver: Send + Sync {
    /// Called under no lock, before the first message or ending crosses `edge`.
    fn linked(self: Arc<Self>, _: &Arc<Edge>) {}

    /// Called under no lock, when a `Sender` of `target` ends with the function of `owner`.
    fn sender_ended(self: Arc<Self>, _owner: &Arc<dyn Node>, _target: &Arc<dyn Node>) {}
}

impl Edge {
    /// An ordinary link, not yet connected.
    pub(super) fn new(source: Arc<dyn Node>, target: Arc<dyn Node>) -> Self {
        Self {
            id: next_id(),
            source,
            target,
            isolated: false,
            pulled: false,
            passage: None,
            entered: None,
            undone: AtomicBool::new(false),
        }
    }

    /// Makes `source` an input of `join`, unless that is closed.
    pub(crate) fn pull(source: &Arc<dyn Node>, join: &Arc<dyn Node>) {
        let edge = Self { pulled: true, ..Self::new(source.clone(), join.clone()) };
        let id = edge.id;
        _ = edge.connect(|end| source.add_output(id, end));
    }

    /// Joins two blocks. `attach` gives the source its end.
    pub(super) fn connect(self, attach: impl FnOnce(End)) -> Result<Arc<Self>> {
        // Once the target has its end, a panic would leave it an input that never ends.
        self.source.check_world();
        let edge = Arc::new(self);
        edge.target.add_input(edge.id, End::Link(edge.clone()))?;
        let observers = [&edge.source, &edge.target].map(|node| node.link_observers());
        observers.into_iter().flatten().for_each(|observer| observer.linked(&edge));
        report::connected(edge.source.clone(), edge.target.clone());
        attach(End::Link(edge.clone()));
        // If the target ended it in between, its signal came before the source knew the link.
        edge.tell_source_if_ended();
        Ok(edge)
    }

    /// If the target has ended it, the source knows so afterwards, wherever the target's own signal is.
    pub(crate) fn tell_source_if_ended(&self) {
        if let Some(ending) = self.target.ending_of_input(self.id) {
            signal(&*self.source, Signal::OutputEnded(self.id, ending));
        }
    }

    /// Takes it away without ending either block.
    pub(crate) fn cut(&self) {
        signal(&*self.source, Signal::OutputEnded(self.id, Ending::Unlinked));
        signal(&*self.target, Signal::InputEnded(self.id, Ending::Unlinked));
    }

    /// Ends it for both blocks, as if the other had closed.
    pub(crate) fn end(&self) {
        history::remember(self);
        signal(&*self.target, Signal::InputEnded(self.id, Ending::Normal));
        signal(&*self.source, Signal::OutputEnded(self.id, Ending::Normal));
    }

    /// As [`Edge::cut`], and a `Network` that remembers it is to forget it.
    pub(crate) fn undo(&self) {
        self.undone.store(true, Relaxed);
        self.cut();
    }

    pub(crate) fn is_undone(&self) -> bool {
        self.undone.load(Relaxed)
    }
}

/// One input or output.
#[derive(Clone)]
pub(crate) enum End {
    Link(Arc<Edge>),
    /// A `Sender` or `Receiver` and its clones, with where the first was made.
    Handle(&'static Location<'static>),
}

impl End {
    pub(crate) fn edge(&self) -> Option<&Arc<Edge>> {
        if let Self::Link(edge) = self { Some(edge) } else { None }
    }

    /// Whether it carries endings.
    pub(super) fn counts(&self) -> bool {
        !self.edge().is_some_and(|edge| edge.isolated)
    }

    /// Whether the source offers messages along it.
    pub(super) fn is_routed(&self) -> bool {
        self.edge().is_some_and(|edge| !edge.pulled)
    }
}

#[derive(Clone)]
pub(crate) enum Ending {
    Normal,
    /// The link is gone, and neither side ends because of it.
    Unlinked,
    Failed(Error),
    Canceled(Error),
}

/// The inputs of a block, or its outputs.
#[derive(Default)]
pub(super) struct Ends {
    by_id: BTreeMap<u64, End>,
    /// Those that carry endings.
    counted: usize,
}

impl Ends {
    pub(super) fn insert(&mut self, id: u64, end: End) {
        self.counted += usize::from(end.counts());
        self.by_id.insert(id, end);
    }

    /// The end, and whether no other is left that counts.
    pub(super) fn remove(&mut self, id: u64) -> Option<(End, bool)> {
        let end = self.by_id.remove(&id)?;
        self.counted -= usize::from(end.counts());
        Some((end, self.counted == 0))
    }

    /// Removes those that `which` picks, and has `tell` make the signal for the other side of each
    /// link. That frees no block: this one is in use, and the signal takes the other.
    fn end(&mut self, which: impl Fn(&End) -> bool, ending: &Ending, mut tell: impl FnMut(&Edge)) {
        for end in extract_if(&mut self.by_id, .., |end| which(end)) {
            self.counted -= usize::from(end.counts());
            let Some(edge) = end.edge() else { continue };
            if !matches!(ending, Ending::Unlinked) {
                history::remember(edge);
            }
            tell(edge);
        }
    }

    fn sample(&self, most: usize) -> Sample<End> {
        Sample::new(self.by_id.values().take(most).cloned(), self.by_id.len())
    }
}

/// Everything that is wired to a block.
pub(crate) struct Links {
    /// Made on first use, so that a mailbox stays small.
    wiring: Option<Box<Wiring>>,
}

#[derive(Default)]
struct Wiring {
    inputs: Ends,
    outputs: Ends,
    observers: Vec<Weak<dyn LinkObserver>>,
    ties: Vec<Tied>,
    neighbors: Neighbors,
    /// What a [`Signal::Exit`] has left with it.
    keepsake: Option<Box<dyn Send>>,
    /// How many runs are about to be linked through it.
    expected_runs: u32,
}

impl Links {
    pub(super) const fn new() -> Self {
        Self { wiring: None }
    }

    fn wiring(&mut self) -> &mut Wiring {
        self.wiring.get_or_insert_default()
    }

    pub(super) fn was_ever_wired(&self) -> bool {
        self.wiring.is_some()
    }

    pub(super) fn inputs(&mut self) -> &mut Ends {
        &mut self.wiring().inputs
    }

    pub(super) fn outputs(&mut self) -> &mut Ends {
        &mut self.wiring().outputs
    }

    pub(super) fn has_input(&self, id: u64) -> bool {
        self.wiring.as_ref().is_some_and(|wiring| wiring.inputs.by_id.contains_key(&id))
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
        wiring.inputs.end(
            |_| true,
            &ending,
            |edge| {
                signals
                    .push_back((edge.source.clone(), Signal::OutputEnded(edge.id, ending.clone())));
            },
        );
    }

    pub(super) fn end_outputs(
        &mut self,
        which: fn(&End) -> bool,
        ending: Ending,
        signals: &mut Signals,
    ) {
        let Some(wiring) = &mut self.wiring else { return };
        wiring.outputs.end(which, &ending, |edge| {
            signals.push_back((edge.target.clone(), Signal::InputEnded(edge.id, ending.clone())));
        });
    }

    /// The first inputs and outputs.
    pub(super) fn sample(&self, most: usize) -> [Sample<End>; 2] {
        let sample =
            |wiring: &Wiring| [&wiring.inputs, &wiring.outputs].map(|ends| ends.sample(most));
        self.wiring.as_deref().map(sample).unwrap_or_default()
    }

    pub(super) fn observe(&mut self, observer: Weak<dyn LinkObserver>) {
        let observers = &mut self.wiring().observers;
        observers.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&observer));
        observers.push(observer);
    }

    pub(super) fn is_observed(&self) -> bool {
        self.wiring.as_ref().is_some_and(|wiring| !wiring.observers.is_empty())
    }

    /// What the runs bring that pass through the block, and may have more messages for it.
    pub(super) fn passage(&self) -> Option<Passage> {
        let wiring = self.wiring.as_ref()?;
        let passages = wiring.inputs.by_id.values().filter_map(|end| end.edge()?.passage);
        passages.chain((wiring.expected_runs > 0).then_some(Passage::Plain)).max()
    }

    pub(super) fn expect_run(&mut self, begins: bool) {
        let count = &mut self.wiring().expected_runs;
        *count = if begins { *count + 1 } else { *count - 1 };
    }

    pub(super) fn keep(&mut self, keepsake: Box<dyn Send>) {
        self.wiring().keepsake = Some(keepsake);
    }

    pub(super) fn take_keepsake(&mut self) -> Option<Box<dyn Send>> {
        self.wiring.as_mut()?.keepsake.take()
    }

    pub(super) fn observers(&self) -> Vec<Arc<dyn LinkObserver>> {
        self.wiring.iter().flat_map(|wiring| &wiring.observers).filter_map(Weak::upgrade).collect()
    }

    /// Gives back those that it forgets.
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
