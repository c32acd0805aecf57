//! Builds a pipeline's blocks from the first to the last, and then wires them from the last to the
//! first, so that no message meets a loose end.

use std::any::Any;
use std::sync::Arc;

use concrt_scheduler::internal::{error, of};
use concrt_scheduler::{Error, ErrorKind, Result};

use super::scope::Scope;
use super::stage::{Options, Settings, Stage, Traits, limit_sources};
use super::targets::Targets;
use crate::api::{Inherited, Receiver, Sender, force};
use crate::core::{Edge, End, Inlet, KeepOpen, Node, Outlet, Phase, Terms, link, waker};
use crate::exec::lanes::{self, Factory};
use crate::exec::{Operator, serial};
use crate::ops::{Cutoff, map};

/// That of the block which only stands between a user's block and what cannot use it directly.
const RELAY_CAPACITY: usize = 64;

/// Makes a link or starts a source, and gives the links that lead into the stage.
type Connect = Box<dyn FnOnce(&mut Targets) -> Vec<Arc<Edge>>>;

pub(super) struct Assembly<'a, 'env> {
    pub(super) scope: &'a Scope<'env>,
    pub(super) targets: &'a mut Targets,
    inherited: Inherited,
    /// Those that no stage has taken yet.
    outputs: Vec<Output>,
    connections: Vec<Connect>,
    /// Every block but the user's sources.
    parts: Vec<Arc<dyn Node>>,
}

/// The end of what has been built so far of a chain.
struct Output {
    /// An `Outlet`, whose type is erased so that stages lie in a list.
    outlet: Box<dyn Any>,
    name: Arc<str>,
    origin: Origin,
    /// It is for the link that takes the messages.
    cutoff: Cutoff,
    /// It depends on messages that may never come, where an iterator gives its next or ends.
    may_go_quiet: bool,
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

impl<'a, 'env> Assembly<'a, 'env> {
    /// Builds the blocks, unless the pipeline cannot run.
    pub(super) fn build(
        mut stages: Vec<Stage<'env>>,
        inherited: Inherited,
        scope: &'a Scope<'env>,
        targets: &'a mut Targets,
    ) -> Result<Self> {
        stages
            .iter_mut()
            .flat_map(|stage| stage.feeds.drain(..))
            .for_each(|feed| targets.add(feed));
        stages.iter().try_for_each(check)?;
        targets.check()?;
        limit_sources(&mut stages, &inherited);
        let (outputs, connections, parts) = Default::default();
        let mut this = Self { scope, targets, inherited, outputs, connections, parts };
        for Stage { traits, options, build, .. } in stages {
            build(Settings::new(options, traits, &this.inherited), &mut this);
        }
        Ok(this)
    }

    /// Sets everything going, and gives the blocks.
    pub(super) fn wire(self) -> Vec<Arc<dyn Node>> {
        for connect in self.connections.into_iter().rev() {
            connect(self.targets).into_iter().for_each(|edge| self.scope.adopt_link(edge));
        }
        self.parts
    }

    /// Begins a chain with a block that gives all its results for one message.
    pub(super) fn source<O: Send + 'static>(
        &mut self,
        settings: &Settings,
        operator: impl Operator<In = (), Out = O> + Send + 'env,
        may_go_quiet: bool,
    ) {
        let operator = self.scope.lend(operator);
        let (inlet, outlet) = serial::build(settings.setup(), operator, settings.on_error.clone());
        // It closes when the inlet is dropped. If it has already, nothing downstream wants its items.
        self.when_wiring(move || _ = force(&inlet, ()));
        self.put(outlet, Origin::Stage, may_go_quiet);
    }

    /// Begins a chain with a user's block, which is kept `open` until it is linked.
    pub(super) fn foreign_source<O: Send + 'static>(
        &mut self,
        settings: Settings,
        outlet: Outlet<O>,
        open: KeepOpen,
    ) {
        self.when_wiring(|| drop(open));
        let (Settings { name, cutoff, .. }, outlet) = (settings, Box::new(outlet));
        self.outputs.push(Output {
            outlet,
            name,
            origin: Origin::Foreign,
            cutoff,
            may_go_quiet: true,
        });
    }

    /// Adds a block that runs `operator`, and gives it.
    pub(super) fn serial<I: Send + 'static, O: Send + 'static>(
        &mut self,
        settings: &Settings,
        operator: impl Operator<In = I, Out = O> + Send + 'env,
    ) -> Arc<dyn Node> {
        let operator = self.scope.lend(operator);
        let block = serial::build(settings.setup(), operator, settings.on_error.clone());
        let node = block.0.port.node();
        self.append(block, Origin::Stage, None);
        node
    }

    /// Adds a block that runs `width` operators.
    pub(super) fn lanes<I: Send + 'static, O: Send + 'static>(
        &mut self,
        settings: Settings,
        width: usize,
        factory: Factory<'static, I, O>,
    ) {
        let block =
            lanes::build(settings.setup(), factory, width, settings.order, settings.on_error);
        self.append(block, Origin::Stage, None);
    }

    /// Adds a block to the chain. It may only prepare the messages for one `behind` it.
    pub(super) fn append<I: Send + 'static, O: Send + 'static>(
        &mut self,
        (inlet, outlet): (Inlet<I>, Outlet<O>),
        origin: Origin,
        behind: Option<Arc<dyn Node>>,
    ) {
        let Output { outlet: source, cutoff, may_go_quiet, .. } = self.pop();
        if origin == Origin::Foreign {
            self.parts.extend([inlet.port.node()].into_iter().chain(inlet.port.parts()));
        }
        let source = downcast(source);
        self.connections
            .push(Box::new(move |targets| connect(source, &inlet, cutoff, behind, targets)));
        self.put(outlet, origin, may_go_quiet || origin == Origin::Foreign);
    }

    /// Adds a merge or a zip of outputs that were [taken](Self::take_side).
    pub(super) fn junction<O: Send + 'static>(&mut self, outlet: Outlet<O>, may_go_quiet: bool) {
        let inputs = outlet.port.inspect(2).inputs;
        self.connections
            .push(Box::new(move |_| inputs.iter().filter_map(End::edge).cloned().collect()));
        self.put(outlet, Origin::Junction, may_go_quiet);
    }

    /// Does `action` once all that is built from now on has been wired, and nothing before.
    pub(super) fn when_wiring(&mut self, action: impl FnOnce() + 'static) {
        self.connections.push(Box::new(move |_| {
            action();
            Vec::new()
        }));
    }

    /// Takes the latest chain's end for a merge or a zip, and tells whether it may go quiet.
    pub(super) fn take_side<T: Send + 'static>(&mut self) -> (Outlet<T>, bool) {
        let output = self.take_output::<T>(|outlet, _| !outlet.port.delivery().copies());
        (downcast(output.outlet), output.may_go_quiet)
    }

    /// Takes the pipeline's end, which is a relay's unless the block there `suits`.
    pub(super) fn take_end<T: Send + 'static>(
        &mut self,
        suits: impl FnOnce(Origin) -> bool,
    ) -> (Outlet<T>, Origin) {
        let output = self.take_output::<T>(|_, origin| suits(origin));
        (downcast(output.outlet), output.origin)
    }

    fn take_output<T: Send + 'static>(
        &mut self,
        suits: impl FnOnce(&Outlet<T>, Origin) -> bool,
    ) -> Output {
        let Output { outlet, name, origin, cutoff, .. } = self.outputs.last().expect(HAS_SOURCE);
        if !cutoff.is_never() || !suits(outlet.downcast_ref().expect(IS_TYPED), *origin) {
            let (name, capacity) = (format!("{name} relay"), Some(RELAY_CAPACITY));
            let options = Options { name, capacity, ..Options::default() };
            let settings = Settings::new(options, Traits::PASSING, &self.inherited);
            self.serial(&settings, map(|message: T| Ok(Some(message))));
        }
        self.pop()
    }

    fn pop(&mut self) -> Output {
        self.outputs.pop().expect(HAS_SOURCE)
    }

    fn put<O: Send + 'static>(&mut self, outlet: Outlet<O>, origin: Origin, may_go_quiet: bool) {
        let node = outlet.port.node();
        if origin != Origin::Foreign {
            self.scope.adopt(node.clone());
        }
        let name = node.name().clone();
        if !self.parts.last().is_some_and(|last| Arc::ptr_eq(last, &node)) {
            self.parts.push(node);
        }
        let (outlet, cutoff) = (Box::new(outlet), Cutoff::default());
        self.outputs.push(Output { outlet, name, origin, cutoff, may_go_quiet });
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
    behind: Option<Arc<dyn Node>>,
    targets: &mut Targets,
) -> Vec<Arc<Edge>> {
    if cutoff.is_reached() {
        // As a link that ends at once.
        drop((Sender::new(target.clone()), Receiver::new(source)));
        return Vec::new();
    }
    match link(&source, target, Terms { quota: cutoff.limit, behind, ..Terms::default() }) {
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
