//! Builds a pipeline's blocks from the first to the last, and then wires them from the last to the
//! first, so that no message meets a loose end.

use std::any::Any;
use std::sync::Arc;

use concrt_scheduler::{ErrorKind, Event, Result};

use super::checks::check;
use super::pacing::{Roster, is_shared_queue, plan};
use super::scope::Scope;
use super::settings::Settings;
use super::stage::{Build, Observer, Options, Stage, Traits};
use super::targets::Targets;
use super::venue::{Staged, Venue};
use crate::api::{Inherited, Receiver, Sender, force};
use crate::budget::{Members, Share};
use crate::core::{
    Edge, Inlet, Node, Outlet, Passage, Phase, Signal, Terms, dropping_after, link, signal,
    signal_waker, waker,
};
use crate::exec::Operator;
use crate::kinds::select::merge;
use crate::kinds::subscribe;
use crate::network::{Network, address, links};
use crate::ops::map;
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
    /// If the pipeline needs a pacer.
    roster: Option<Roster>,
    notices: Vec<UntilWired>,
}

/// A user's block that has been told `true`, and is told `false` when the run is wired.
struct UntilWired(Arc<dyn Node>, fn(bool) -> Signal);

impl UntilWired {
    fn new(block: &Arc<dyn Node>, news: fn(bool) -> Signal) -> Self {
        signal(&**block, news(true));
        Self(block.clone(), news)
    }
}

impl Drop for UntilWired {
    fn drop(&mut self) {
        signal(&*self.0, self.1(false));
    }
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
    /// They end the link that takes the messages.
    stops: Vec<Event>,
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
    /// They are read ahead from a queue that others can read.
    is_shared: bool,
    /// The blocks that they have passed, if they come from the entrance of a pipeline that is a block.
    pub(super) parts: Option<Vec<Arc<dyn Node>>>,
    /// The pacer's indices of the blocks that they have just left.
    latest: Vec<usize>,
}

impl<'a, 'env> Assembly<'a, 'env> {
    pub(super) fn new(
        inherited: Inherited,
        scope: &'a Scope<'env>,
        targets: &'a mut Targets,
        run: Option<RunId>,
    ) -> Self {
        Self {
            scope,
            targets,
            inherited,
            tails: Vec::new(),
            connections: Vec::new(),
            observers: Vec::new(),
            end: None,
            before: None,
            run,
            roster: None,
            notices: Vec::new(),
        }
    }

    /// Builds the blocks, unless the pipeline cannot run.
    pub(super) fn build(mut self, mut stages: Vec<Stage<'env>>) -> Result<Self> {
        let feeds = stages.iter_mut().flat_map(|stage| stage.feeds.drain(..));
        feeds.for_each(|feed| self.targets.add(feed));
        self.targets.epilogues.extend(stages.iter_mut().flat_map(|it| it.epilogues.drain(..)));
        self.roster = plan(&mut stages, &self.inherited).then(Roster::default);
        let passed = stages.iter().filter_map(|stage| stage.through.as_ref());
        self.notices.extend(passed.map(|block| UntilWired::new(block, Signal::ExpectRun)));
        if let Err(cause) = check(&stages, self.targets) {
            dropping_after(Some(cause.clone()), || drop(stages));
            return Err(cause);
        }
        self.pause_shared_copies(&stages);

        let mut members = Members::default();
        for Stage { traits, mut options, observers, build, .. } in stages {
            if let Some(roster) = &mut self.roster {
                roster.begin_stage(&traits, &options, self.inherited.capacity);
            }
            self.observers.extend(observers);
            let charge = options.charge.take();
            let mut settings = Settings::new(options, traits, &self.inherited, self.run);
            let share = settings.join(charge, &mut members);
            match build {
                Build::Blocks(build) => build(settings, &mut self),
                Build::Anywhere(build) => build(settings, Venue::Workers(&mut self)),
            }
            let tail = self.tails.last_mut().expect(HAS_SOURCE);
            tail.share = share;
            tail.lineage.may_go_quiet |= traits.may_go_quiet;
        }
        Ok(self)
    }

    /// Has all branches that read one block that copies begin at the same message.
    fn pause_shared_copies(&mut self, stages: &[Stage<'_>]) {
        let sources = stages.iter().filter_map(|stage| stage.reads.as_ref());
        let mut copying = Vec::from_iter(sources.filter(|source| source.delivery().copies()));
        while let Some(source) = copying.pop() {
            if copying.iter().any(|other| address(other) == address(source)) {
                self.notices.push(UntilWired::new(source, Signal::Pause));
            }
        }
    }

    /// Has the run print its stall report if it hangs. Call it once its end has been taken.
    pub(super) fn report_stalls(&mut self) {
        self.targets.report_stalls(self.end.clone().expect("its end has been taken"));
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
        let Self { scope, targets, mut connections, observers, end, roster, notices, .. } = self;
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
        drop(notices);
        if let Some(roster) = roster {
            roster.spawn_pacer();
        }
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
    ) {
        let (inlet, outlet) = settings.build_serial(self.scope, operator, None);
        // It closes when the inlet is dropped. If it has already, nothing downstream wants its items.
        self.when_wiring(move || _ = force(&inlet, ()));
        self.put(outlet, Origin::Stage, Lineage::default());
    }

    /// Begins a chain with a block that is not the pipeline's own, and may be its entrance.
    pub(super) fn foreign_source<O: Send + 'static>(
        &mut self,
        outlet: Outlet<O>,
        stops: Vec<Event>,
        is_entrance: bool,
    ) {
        let is_shared = !is_entrance && is_shared_queue(&*outlet.port);
        let lineage = Lineage { is_shared, ..Lineage::default() };
        let tail = self.put_relayed(outlet, Origin::Foreign, lineage);
        (tail.stops, tail.lineage.parts) = (stops, is_entrance.then(Vec::new));
        tail.is_flowing = !is_entrance;
    }

    /// Begins a chain with a block that takes from `source` only as much as the pacer allows.
    pub(super) fn gate<O: Send + 'static>(
        &mut self,
        settings: &Settings,
        source: Outlet<O>,
        stops: Vec<Event>,
    ) {
        let (original, source) = (address(&source.port), subscribe(&source));
        // Its own buffer of copies must let go of their source as soon as the gate lets go of it.
        let buffer = Some(source.port.node()).filter(|node| address(node) != original);
        let outlet = merge::build(settings.setup(), vec![source]);
        buffer.inspect(|buffer| signal(&**buffer, Signal::LastOutletGone));
        let gate = Arc::downgrade(&outlet.port.node());
        self.targets.when_set(stops, || signal_waker(gate, || Signal::Close));
        self.junction(outlet, vec![Lineage { may_go_quiet: true, ..Lineage::default() }]);
    }

    /// Ends a merge's side with a block that passes on only as much as the pacer allows.
    pub(super) fn gate_side<T: Send + 'static>(&mut self) {
        let (side, lineage) = self.take_side::<T>();
        let mut settings = self.relay_settings(side.port.name());
        settings.is_controlled = true;
        let gate = merge::build(settings.setup(), vec![side]);
        self.as_relay(true, |this| this.junction(gate, vec![lineage]));
    }

    /// Adds a block that only passes on the messages of the user's block before it.
    pub(super) fn relay(&mut self, settings: &Settings) {
        let relay = self.tails.last().and_then(|tail| tail.relay).expect("it follows such a block");
        self.as_relay(false, |this| relay(this, settings));
    }

    fn relay_settings(&self, source: &str) -> Settings {
        let (name, capacity) = (format!("{source} relay"), Some(RELAY_CAPACITY));
        let options = Options { name, capacity, ..Options::default() };
        let traits = Traits { role: Some(Role::Relay), ..Traits::PASSING };
        Settings::new(options, traits, &self.inherited, self.run)
    }

    /// A relay may be built for a junction, which is to keep its own part in the pacing.
    fn as_relay(&mut self, takes_turns: bool, add: impl FnOnce(&mut Self)) {
        let outer = self.roster.as_mut().map(|roster| roster.begin_relay(takes_turns));
        add(self);
        if let Some((roster, outer)) = self.roster.as_mut().zip(outer) {
            roster.resume(outer);
        }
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
        let lineage = self.feed(inlet, Terms { behind, ..Terms::default() });
        self.put(outlet, Origin::Stage, lineage);
    }

    /// Adds a block of the user's.
    pub(super) fn through<I: Send + 'static, O: Send + 'static>(
        &mut self,
        inlet: Inlet<I>,
        outlet: Outlet<O>,
    ) {
        let mut blocks = [vec![inlet.port.node()], inlet.port.parts()].concat();
        blocks.pop_if(|last| address(last) == address(&outlet.port));
        let has_jobs = |tail: &Tail<'_>| tail.lineage.is_shared && tail.origin != Origin::Foreign;
        let has_jobs = self.tails.last().is_some_and(has_jobs);
        let passage = Some(if has_jobs { Passage::SharedJobs } else { Passage::Plain });
        let mut lineage = self.feed(inlet, Terms { passage, ..Terms::default() });
        lineage.may_go_quiet = true;
        blocks.into_iter().for_each(|block| self.pass(block, Origin::Foreign, &mut lineage));
        let is_used = outlet.port.inspect(0).accounts.accepted() > 0;
        self.put_relayed(outlet, Origin::Foreign, lineage).is_flowing = is_used;
    }

    /// Adds a merge or a zip of chains that were [taken](Self::take_side).
    pub(super) fn junction<O: Send + 'static>(&mut self, outlet: Outlet<O>, sides: Vec<Lineage>) {
        let inputs = outlet.port.inspect(usize::MAX).inputs;
        self.add_connection(false, move |_| links(&inputs).cloned().collect());
        let mut lineage = Lineage::default();
        for side in sides {
            lineage.may_go_quiet |= side.may_go_quiet;
            lineage.is_shared |= side.is_shared;
            lineage.parts = lineage.parts.or(side.parts);
            lineage.latest.extend(side.latest);
        }
        let may_go_quiet = lineage.may_go_quiet;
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

    /// Takes the latest chain's end. That is a relay if it has stops, or `must_be_a_stage` and is none.
    pub(super) fn take_end<T: Send + 'static>(
        &mut self,
        must_be_a_stage: bool,
    ) -> (Outlet<T>, Origin, Lineage) {
        let Tail { node, stops, relay, .. } = self.tails.last().expect(HAS_SOURCE);
        if relay.is_some() && (must_be_a_stage || !stops.is_empty()) {
            self.relay(&self.relay_settings(node.name()));
        }
        let Tail { outlet, node, origin, lineage, .. } = self.tails.pop().expect(HAS_SOURCE);
        self.end = Some(node);
        (downcast(outlet), origin, lineage)
    }

    /// Has the latest chain linked to `inlet`.
    fn feed<I: Send + 'static>(&mut self, inlet: Inlet<I>, terms: Terms<I>) -> Lineage {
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
        let Tail { outlet, stops, share, lineage, is_flowing, .. } =
            self.tails.pop().expect(HAS_SOURCE);
        let (source, terms) = (downcast(outlet), Terms { share, ..terms });
        self.add_connection(is_flowing, move |targets| {
            connect(source, &inlet, stops, terms, targets)
        });
        lineage
    }

    /// Notes that the messages of a chain pass `block` next.
    fn pass(&mut self, block: Arc<dyn Node>, origin: Origin, lineage: &mut Lineage) {
        lineage.parts.iter_mut().for_each(|parts| parts.push(block.clone()));
        if let Some(roster) = &mut self.roster {
            roster.add(block, origin == Origin::Foreign, &mut lineage.latest);
        }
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
            self.targets.add_stage(&*node);
        }
        self.pass(node.clone(), origin, &mut lineage);
        self.tails.push(Tail {
            outlet: Box::new(outlet),
            node,
            is_flowing: false,
            origin,
            lineage,
            stops: Vec::new(),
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

fn connect<T: Send + 'static>(
    source: Outlet<T>,
    target: &Inlet<T>,
    stops: Vec<Event>,
    terms: Terms<T>,
    targets: &mut Targets,
) -> Vec<Arc<Edge>> {
    if stops.iter().any(Event::is_set) {
        // As a link that ends at once.
        dropping_after(None, || drop((Sender::new(target.clone()), Receiver::new(source))));
        return Vec::new();
    }

    match link(&source, target, terms) {
        Ok(edge) => {
            let stopped = edge.clone();
            targets.when_set(stops, move || waker(move || stopped.end()));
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
