//! A block's inputs and outputs, and how their endings travel.
//!
//! Each side of a link keeps its own record of it. A side that lets go removes its record and
//! signals the other, which ignores the signal if it has let go too.

use std::collections::{BTreeMap, VecDeque};
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use concrt_scheduler::internal::Awaited;
use concrt_scheduler::{Error, Result};

use super::node::Sample;
use super::route::{Change, Routes};
use super::{Node, Phase, Queue, Store, past};

/// A new id for an input or output. Ids rise, so they also give the order of links.
pub(crate) fn next_id() -> u64 {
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
    /// It was undone, so a `Network` that remembers it is to forget it.
    pub(crate) unlinked: AtomicBool,
}

impl Edge {
    /// Joins two blocks. `attach` gives the source its end.
    pub(crate) fn connect(self, attach: impl FnOnce(End)) -> Result<Arc<Self>> {
        let edge = Arc::new(self);
        edge.target.add_input(edge.id, End::Link(edge.clone()))?;
        attach(End::Link(edge.clone()));
        // If the target ended it in between, its signal came before the source knew the link.
        if let Some(ending) = edge.target.ending_of_input(edge.id) {
            signal(&*edge.source, Signal::OutputEnded(edge.id, ending));
        }
        Ok(edge)
    }

    /// An ordinary link, not yet connected.
    pub(crate) fn new(source: Arc<dyn Node>, target: Arc<dyn Node>) -> Self {
        Self {
            id: next_id(),
            source,
            target,
            isolated: false,
            pulled: false,
            unlinked: AtomicBool::new(false),
        }
    }
}

/// One input or output.
#[derive(Clone)]
pub(crate) enum End {
    Link(Arc<Edge>),
    /// A `Sender` or `Receiver` and its clones, with where the first was made.
    Handle(&'static Location<'static>),
}

#[derive(Clone)]
pub(crate) enum Ending {
    Normal,
    /// The link is gone, and neither side ends because of it.
    Unlinked,
    Failed(Error),
    Canceled(Error),
}

pub(crate) enum Signal {
    Close,
    /// Move on to this phase for this reason.
    Fail(Phase, Error),
    InputEnded(u64, Ending),
    OutputEnded(u64, Ending),
    /// The target of this link has granted it room.
    Room(u64),
    Poke,
    /// The number of inlets may have reached or left 0.
    InletsChanged,
    LastOutletGone,
}

/// Signals that have yet to be delivered.
pub(crate) type Agenda = VecDeque<(Arc<dyn Node>, Signal)>;

/// Delivers `signal`, and everything that follows from it.
pub(crate) fn signal(node: &(impl Node + ?Sized), signal: Signal) {
    let mut agenda = Agenda::new();
    node.deliver(signal, &mut agenda);
    work_off(agenda);
}

pub(super) fn work_off(mut agenda: Agenda) {
    while let Some((node, signal)) = agenda.pop_front() {
        node.deliver(signal, &mut agenda);
    }
}

#[derive(Default)]
pub(crate) struct Ends {
    by_id: BTreeMap<u64, End>,
    /// Those that are not isolated links.
    counted: usize,
}

impl End {
    fn counts(&self) -> bool {
        !matches!(self, Self::Link(edge) if edge.isolated)
    }

    /// Whether the source offers messages along it.
    pub(super) fn is_routed(&self) -> bool {
        matches!(self, Self::Link(edge) if !edge.pulled)
    }
}

impl Ends {
    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn contains(&self, id: u64) -> bool {
        self.by_id.contains_key(&id)
    }

    pub(super) fn sample(&self, most: usize) -> Sample<End> {
        Sample::new(self.by_id.values().take(most).cloned(), self.len())
    }

    pub(super) fn insert(&mut self, id: u64, end: End) {
        self.counted += usize::from(end.counts());
        self.by_id.insert(id, end);
    }

    fn remove(&mut self, id: u64) -> Option<End> {
        self.by_id.remove(&id).inspect(|end| self.counted -= usize::from(end.counts()))
    }

    fn extract(&mut self, which: impl Fn(&End) -> bool) -> impl Iterator<Item = End> {
        let extracted = self.by_id.extract_if(.., move |_, end| which(end));
        extracted.map(|(_, end)| end).inspect(|end| self.counted -= usize::from(end.counts()))
    }
}

pub(crate) struct Wiring<T> {
    pub(super) inputs: Ends,
    pub(super) outputs: Ends,
    /// How many outputs are routed links.
    pub(super) links: usize,
    /// `None` while a claim has them, and while there is no link.
    pub(super) routes: Option<Box<Routes<T>>>,
    /// What has happened to the routes since they were last claimed.
    pub(super) changes: Vec<Change<T>>,
    /// Messages that no link wanted. They are older than all in the outbox.
    pub(super) aside: Queue<T>,
    /// A link has been added that may want them.
    pub(super) has_new_link: bool,
    /// Stands in for a queue that a receiver has claimed.
    pub(super) spare: Queue<T>,
    /// How many messages at the front of the outbox every link has passed over.
    pub(super) passed: usize,
    /// A link has yet to get a copy of a value that the kind keeps.
    pub(super) owes_copy: bool,
    pub(super) has_room: bool,
    /// What the block's function is waiting for.
    pub(super) awaited: Option<Awaited>,
}

impl<T> Default for Wiring<T> {
    fn default() -> Self {
        Self {
            inputs: Ends::default(),
            outputs: Ends::default(),
            links: 0,
            routes: None,
            changes: Vec::new(),
            aside: Queue::default(),
            has_new_link: false,
            spare: Queue::default(),
            passed: 0,
            owes_copy: false,
            has_room: false,
            awaited: None,
        }
    }
}

impl<T: Send + 'static> Store<T> {
    /// How it ends its links.
    pub(super) fn ending(&self) -> Ending {
        match self.cause() {
            Some(cause) if self.phase == Phase::Canceled => Ending::Canceled(cause.clone()),
            Some(cause) => Ending::Failed(cause.clone()),
            None if self.abandoned => Ending::Unlinked,
            None => Ending::Normal,
        }
    }

    pub(super) fn input_ended(&mut self, id: u64, ending: Ending) {
        let inputs = &mut self.wiring().inputs;
        let Some(end) = inputs.remove(id) else { return self.trash.add(ending) };
        let was_last = inputs.counted == 0;
        self.react(end, ending, was_last, Phase::Draining);
    }

    pub(super) fn output_ended(&mut self, id: u64, ending: Ending, closes: bool) {
        let wiring = self.wiring();
        let Some(end) = wiring.outputs.remove(id) else { return self.trash.add(ending) };
        let was_last = wiring.outputs.counted == 0;
        if end.is_routed() {
            wiring.links -= 1;
            self.change_routes(Change::Remove(id));
        }
        self.react(end, ending, was_last && closes, Phase::Aborted);
    }

    fn react(&mut self, end: End, ending: Ending, was_last: bool, on_failure: Phase) {
        match ending {
            _ if !end.counts() => self.trash.add(ending),
            Ending::Normal if was_last => self.close(),
            Ending::Normal | Ending::Unlinked => {}
            Ending::Failed(cause) => self.fail(on_failure, cause),
            Ending::Canceled(cause) => self.fail(Phase::Canceled, cause),
        }
        if let End::Link(edge) = end {
            self.trash.add(edge);
        }
    }

    pub(super) fn change_routes(&mut self, change: Change<T>) {
        self.wiring().changes.push(change);
        self.offer_due = true;
    }

    pub(super) fn end_inputs(&mut self, agenda: &mut Agenda) {
        if self.wiring.as_ref().is_some_and(|wiring| !wiring.inputs.is_empty()) {
            let ending = self.ending();
            for edge in ended(self.wiring().inputs.extract(|_| true), &ending) {
                agenda
                    .push_back((edge.source.clone(), Signal::OutputEnded(edge.id, ending.clone())));
            }
        }
    }

    /// Ends the routed links, or with `all` every output.
    pub(super) fn end_outputs(&mut self, all: bool, agenda: &mut Agenda) {
        let has_outputs = || self.wiring.as_ref().is_some_and(|wiring| !wiring.outputs.is_empty());
        if self.has_links() || (all && has_outputs()) {
            let (ending, wiring) = (self.ending(), self.wiring());
            for edge in ended(wiring.outputs.extract(|end| all || end.is_routed()), &ending) {
                agenda
                    .push_back((edge.target.clone(), Signal::InputEnded(edge.id, ending.clone())));
            }
            wiring.links = 0;
        }
    }
}

/// Dropping one of these frees no block: this one is in use, and the agenda takes the other.
fn ended(ends: impl Iterator<Item = End>, ending: &Ending) -> impl Iterator<Item = Arc<Edge>> {
    let edges = ends.filter_map(|end| match end {
        End::Link(edge) => Some(edge),
        End::Handle(_) => None,
    });
    edges.inspect(move |edge| {
        if !matches!(ending, Ending::Unlinked) {
            past::remember(edge);
        }
    })
}
