//! Builds a pipeline's blocks from the first to the last, and then wires them from the last to the
//! first, so that no message meets a loose end.

use std::any::Any;
use std::sync::Arc;

use concrt_scheduler::internal::{error, of};
use concrt_scheduler::{Error, ErrorKind, Result};

use super::scope::Scope;
use super::settings::Settings;
use super::stage::{Build, Observer, Options, Stage, Traits, limit_sources};
use super::targets::Targets;
use super::venue::{Staged, Venue};
use crate::api::{Inherited, Receiver, Sender, force};
use crate::budget::{Members, Share};
use crate::core::{Edge, End, Inlet, Node, Outlet, Phase, Signal, Terms, link, signal, waker};
use crate::exec::Operator;
use crate::network::Network;
use crate::ops::{Cutoff, map};
use crate::profile::Role;
use crate::profile::report::RunId;

/// That of the block which only stands between a user's block and what cannot use it directly.
const RELAY_CAPACITY: usize = 64;

/// Makes a link or starts a source, and gives the links that lead into the stage.
type Connect = Box<dyn FnOnce(&mut Targets) -> Vec<Arc<Edge>>>;

struct Connection {
    connect: Connect,
    /// Messages may come once it is made.
    starts_flow: bool,
}

pub(super) struct Assembly<'a, 'env> {
    pub(super) scope: &'a Scope<'env>,
    pub(super) targets: &'a mut Targets,
    inherited: Inherited,
    /// Those that no stage has taken yet.
    tails: Vec<Tail<'env>>,
    connections: Vec<Connection>,
    observers: Vec<Observer<'env>>,
    /// The block whose output was last taken.
    end: Option<Arc<dyn Node>>,
    /// How the input of the first block has ended, if the stages before it ran on the caller.
    before: Option<Result<()>>,
    pub(super) run: Option<RunId>,
}

/// The end of what has been built so far of a chain.
struct Tail<'env> {
    /// An `Outlet`, whose type is erased so that stages lie in a list.
    outlet: Box<dyn Any>,
    node: Arc<dyn Node>,
    /// It may have messages before the pipeline's sources are started.
    is_flowing: bool,
    origin: Origin,
    lineage: Lineage,
    /// It is for the link that takes the messages.
    cutoff: Cutoff,
    /// If its messages are charged.
    share: Option<Share>,
    /// Adds a stage that only passes messages on. A stage needs none, and so none is compiled for it.
    relay: Option<fn(&mut Assembly<'_, 'env>, &Settings)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// A block of the pipeline's own, which does nothing until it is wired.
    Stage,
    /// A merge or a zip, which is at work as soon as it is built.
    Junction,
    /// Others may read it too.
    Foreign,
}

/// Where a chain's messages come from.
#[derive(Default)]
pub(super) struct Lineage {
    /// They may never come, where an iterator gives its next or ends.
    pub(super) may_go_quiet: bool,
    /// The blocks that they have passed, if they come from the entrance of a pipeline that is a block.
    pub(super) parts: Option<Vec<Arc<dyn Node>>>,
}

impl<'a, 'env> Assembly<'a, 'env> {
    pub(super) fn new(
        inherited: Inherited,
        scope: &'a Scope<'env>,
        targets: &'a mut Targets,
        run: Option<RunId>,
    ) -> Self {
        let (tails, connections, observers, end, before) = Default::default();
        Self { scope, targets, inherited, tails, connections, observers, end, before, run }
    }

    /// Builds the blocks, unless the pipeline cannot run.
    pub(super) fn build(mut self, mut stages: Vec<Stage<'env>>) -> Result<Self> {
        let feeds = stages.iter_mut().flat_map(|stage| stage.feeds.drain(..));
        feeds.for_each(|feed| self.targets.add(feed));
        self.targets.epilogues.extend(stages.iter_mut().flat_map(|it| it.epilogues.drain(..)));
        stages.iter().try_for_each(check)?;
        self.targets.check()?;
        limit_sources(&mut stages, &self.inherited);
        let mut members = Members::default();
        for Stage { traits, mut options, observers, build, .. } in stages {
            self.observers.extend(observers);
            let charge = options.charge.take();
            let mut settings = Settings::new(options, traits, &self.inherited, self.run);
            let share = settings.join(charge, &mut members);
            match build {
                Build::Blocks(build) => build(settings, &mut self),
                Build::Anywhere(build) => build(settings, Venue::Workers(&mut self)),
            }
            self.tails.last_mut().expect(HAS_SOURCE).share = share;
        }
        Ok(self)
    }

    /// Has the next block begin a chain, with an input that has ended so.
    pub(super) fn begin_after(&mut self, outcome: Result<()>) {
        self.before = Some(outcome);
    }

    /// Takes that of the latest chain's end, for one who takes the charges along with its messages.
    pub(super) fn take_share(&mut self) -> Option<Share> {
        self.tails.last_mut().expect(HAS_SOURCE).share.take()
    }

    /// Sets everything going, once its end has been taken.
    pub(super) fn wire(self) {
        let Self { scope, targets, mut connections, observers, end, .. } = self;
        let mut make = |Connection { connect, .. }| {
            connect(targets).into_iter().for_each(|edge| scope.adopt_link(edge));
        };
        connections.reverse();
        if let Some(end) = end.filter(|_| !observers.is_empty()) {
            connections.extract_if(.., |connection| !connection.starts_flow).for_each(&mut make);
            let network = Network::around(end);
            observers.into_iter().for_each(|observer| observer(network.clone()));
        }
        connections.into_iter().for_each(make);
    }

    fn add_connection(
        &mut self,
        starts_flow: bool,
        connect: impl FnOnce(&mut Targets) -> Vec<Arc<Edge>> + 'static,
    ) {
        self.connections.push(Connection { connect: Box::new(connect), starts_flow });
    }

    /// Does `action` once all that is built from now on has been wired, and nothing before.
    pub(super) fn when_wiring(&mut self, action: impl FnOnce() + 'static) {
        self.add_connection(true, move |_| {
            action();
            Vec::new()
        });
    }

    /// Begins a chain with a block that gives all its results for one message.
    pub(super) fn source<O: Send + 'static>(
        &mut self,
        settings: &Settings,
        operator: impl Operator<In = (), Out = O> + Send + 'env,
        may_go_quiet: bool,
    ) {
        let (inlet, outlet) = settings.build_serial(self.scope, operator, None);
        // It closes when the inlet is dropped. If it has already, nothing downstream wants its items.
        self.when_wiring(move || _ = force(&inlet, ()));
        self.put(outlet, Origin::Stage, Lineage { may_go_quiet, parts: None });
    }

    /// Begins a chain with a block that is not the pipeline's own, and may be its entrance.
    pub(super) fn foreign_source<O: Send + 'static>(
        &mut self,
        outlet: Outlet<O>,
        cutoff: Cutoff,
        is_entrance: bool,
    ) {
        let tail =
            self.put_relayed(outlet, Origin::Foreign, Lineage { may_go_quiet: true, parts: None });
        (tail.cutoff, tail.lineage.parts) = (cutoff, is_entrance.then(Vec::new));
        tail.is_flowing = !is_entrance;
    }

    /// Adds a block that runs `operator`, and gives it.
    pub(super) fn serial<I: Send + 'static, O: Send + 'static>(
        &mut self,
        settings: &Settings,
        operator: impl Operator<In = I, Out = O> + Send + 'env,
    ) -> Arc<dyn Node> {
        let block = settings.build_serial(self.scope, operator, None);
        let node = block.0.port.node();
        self.append(block, None);
        node
    }

    /// Adds a block of lanes, each with an operator that `make` gives.
    pub(super) fn lanes<P: Staged<'env>>(
        &mut self,
        settings: &Settings,
        make: impl FnMut() -> P + Send + 'env,
    ) {
        let block = settings.build_lanes(self.scope, make, None, None);
        self.append(block, None);
    }

    /// Adds a block of the pipeline's own. It may only prepare the messages for one `behind` it.
    pub(super) fn append<I: Send + 'static, O: Send + 'static>(
        &mut self,
        (inlet, outlet): (Inlet<I>, Outlet<O>),
        behind: Option<Arc<dyn Node>>,
    ) {
        let lineage = self.feed(inlet, behind);
        self.put(outlet, Origin::Stage, lineage);
    }

    /// Adds a block of the user's.
    pub(super) fn through<I: Send + 'static, O: Send + 'static>(
        &mut self,
        inlet: Inlet<I>,
        outlet: Outlet<O>,
    ) {
        let blocks = [inlet.port.node()].into_iter().chain(inlet.port.parts());
        let mut parts = self.feed(inlet, None).parts;
        if let Some(parts) = &mut parts {
            parts.extend(blocks);
        }
        let is_used = outlet.port.inspect(0).accounts.accepted() > 0;
        let lineage = Lineage { may_go_quiet: true, parts };
        self.put_relayed(outlet, Origin::Foreign, lineage).is_flowing = is_used;
    }

    /// Adds a merge or a zip of chains that were [taken](Self::take_side).
    pub(super) fn junction<O: Send + 'static>(
        &mut self,
        outlet: Outlet<O>,
        [left, right]: [Lineage; 2],
    ) {
        let inputs = outlet.port.inspect(2).inputs;
        self.add_connection(false, move |_| inputs.iter().filter_map(End::edge).cloned().collect());
        let may_go_quiet = left.may_go_quiet || right.may_go_quiet;
        let lineage = Lineage { may_go_quiet, parts: left.parts.or(right.parts) };
        self.put_relayed(outlet, Origin::Junction, lineage).is_flowing = may_go_quiet;
    }

    /// Takes the latest chain's end for a merge or a zip.
    pub(super) fn take_side<T: Send + 'static>(&mut self) -> (Outlet<T>, Lineage) {
        let outlet: &Outlet<T> =
            self.tails.last().expect(HAS_SOURCE).outlet.downcast_ref().expect(IS_TYPED);
        let copies = outlet.port.delivery().copies();
        let (outlet, _, lineage) = self.take_end(copies);
        (outlet, lineage)
    }

    /// Takes the latest chain's end. That is a relay if it has a cutoff, or `must_be_a_stage` and is none.
    pub(super) fn take_end<T: Send + 'static>(
        &mut self,
        must_be_a_stage: bool,
    ) -> (Outlet<T>, Origin, Lineage) {
        let Tail { node, cutoff, relay, .. } = self.tails.last().expect(HAS_SOURCE);
        if let Some(relay) = relay.filter(|_| must_be_a_stage || !cutoff.is_never()) {
            let (name, capacity) = (format!("{} relay", node.name()), Some(RELAY_CAPACITY));
            let options = Options { name, capacity, ..Options::default() };
            let traits = Traits { role: Some(Role::Relay), ..Traits::PASSING };
            relay(self, &Settings::new(options, traits, &self.inherited, self.run));
        }
        let Tail { outlet, node, origin, lineage, .. } = self.tails.pop().expect(HAS_SOURCE);
        self.end = Some(node);
        (downcast(outlet), origin, lineage)
    }

    /// Has the latest chain linked to `inlet`.
    fn feed<I: Send + 'static>(
        &mut self,
        inlet: Inlet<I>,
        behind: Option<Arc<dyn Node>>,
    ) -> Lineage {
        if let Some(outcome) = self.before.take() {
            // It closes when the inlet is dropped.
            self.when_wiring(move || {
                let inlet = inlet;
                outcome.unwrap_or_else(|cause| {
                    signal(&*inlet.port, Signal::Fail(Phase::Draining, cause))
                });
            });
            return Lineage::default();
        }
        let Tail { outlet, cutoff, share, lineage, is_flowing, .. } =
            self.tails.pop().expect(HAS_SOURCE);
        let (source, terms) = (downcast(outlet), Terms { behind, share, ..Terms::default() });
        self.add_connection(is_flowing, move |targets| {
            connect(source, &inlet, cutoff, terms, targets)
        });
        lineage
    }

    fn put<O: Send + 'static>(
        &mut self,
        outlet: Outlet<O>,
        origin: Origin,
        mut lineage: Lineage,
    ) -> &mut Tail<'env> {
        let node = outlet.port.node();
        if origin != Origin::Foreign {
            self.scope.adopt(node.clone());
        }
        let (outlet, cutoff) = (Box::new(outlet), Cutoff::default());
        if let Some(parts) = &mut lineage.parts {
            parts.pop_if(|last| Arc::ptr_eq(last, &node));
            parts.push(node.clone());
        }
        self.tails.push(Tail {
            outlet,
            node,
            is_flowing: false,
            origin,
            lineage,
            cutoff,
            share: None,
            relay: None,
        });
        self.tails.last_mut().expect("one has just been added")
    }

    fn put_relayed<O: Send + 'static>(
        &mut self,
        outlet: Outlet<O>,
        origin: Origin,
        lineage: Lineage,
    ) -> &mut Tail<'env> {
        let tail = self.put(outlet, origin, lineage);
        tail.relay =
            Some(|this, settings| _ = this.serial(settings, map(|message: O| Ok(Some(message)))));
        tail
    }
}

const HAS_SOURCE: &str = "a pipeline has a source";
const IS_TYPED: &str = "a stage takes what the one before gives";

fn downcast<T: 'static>(outlet: Box<dyn Any>) -> Outlet<T> {
    *outlet.downcast().expect(IS_TYPED)
}

fn check(Stage { kind, options, through, .. }: &Stage<'_>) -> Result<()> {
    if let Some(modifier) = options.misfit {
        let cause = format!("`{modifier}` does not fit a `{kind}` stage");
        return Err(error(ErrorKind::InvalidState, Some(&options.name.as_str().into()), cause));
    }
    through.as_deref().and_then(refusal).map_or(Ok(()), |refusal| Err(unwirable(&refusal)))
}

/// Why `block` takes no messages, if it takes none.
pub(super) fn refusal(block: &dyn Node) -> Option<Error> {
    let state = block.inspect(0);
    let closed = || of(ErrorKind::Closed, Some(block.name()));
    (state.phase != Phase::Open).then(|| state.cause.unwrap_or_else(closed))
}

/// As it is, a closed block's error would read as the pipeline's normal end.
pub(super) fn unwirable(refusal: &Error) -> Error {
    error(ErrorKind::InvalidState, None, format!("the pipeline cannot be wired: {refusal}"))
}

fn connect<T: Send + 'static>(
    source: Outlet<T>,
    target: &Inlet<T>,
    cutoff: Cutoff,
    terms: Terms<T>,
    targets: &mut Targets,
) -> Vec<Arc<Edge>> {
    if cutoff.is_reached() {
        // As a link that ends at once.
        drop((Sender::new(target.clone()), Receiver::new(source)));
        return Vec::new();
    }
    match link(&source, target, Terms { quota: cutoff.limit, ..terms }) {
        Ok(edge) => {
            let stopped = edge.clone();
            targets.when_set(cutoff.stops, move || waker(move || stopped.end()));
            vec![edge]
        }
        // The run is ending already, and the source learns that as if the link had been made in time.
        Err(end) => {
            let output = Receiver::new(source);
            if end.kind() != ErrorKind::Closed {
                output.fail_with(end);
            }
            Vec::new()
        }
    }
}
