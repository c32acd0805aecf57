//! Collects a pipeline's blocks as they are built, and then links them.
//!
//! The stages add their blocks from the first to the last. The assembly keeps a stack of
//! [`ChainEnd`]s: a source pushes one, an ordinary stage replaces the top one, and a *junction*,
//! which is a merge or a zip, replaces several with one.
//!
//! Links between stages are not made at once, but queued. [`Assembly::wire`] makes them from the
//! last to the first, so that no message reaches a block whose output is not linked yet.

use std::sync::Arc;

use concrt_scheduler::{Event, Result};

use super::capacity_timer::CapacityTimer;
use super::options::{StageOptions, StageProperties};
use super::pacing::{HelperBlock, PacerBuilder};
use super::reading::{is_shared_queue, link_until_stopped};
use super::scope::Scope;
use super::settings::StageSettings;
use super::targets::RunTargets;
use crate::api::StageDefaults;
use crate::block::{
    AnyInlet, AnyOutlet, Block, Edge, LinkConfig, Phase, Role, RunId, RunTraffic, Setup,
};
use crate::chunk::Element;
use crate::hold::select::merge;
use crate::hold::{buffer, subscribe};
use crate::observe::Network;
use crate::observe::network::{address, links};
use crate::stage::{AsyncFactory, Operators, Order, StartedOperator, build_futures, build_stage};

/// The capacity of a *relay*: a buffer that only passes messages on, and is inserted where a block
/// of the pipeline's own is needed after a user's block or a junction.
const RELAY_CAPACITY: usize = 64;

const HAS_SOURCE: &str = "a pipeline has a source";

/// A function that was passed to [`Pipeline::with_network`](crate::Pipeline::with_network).
pub(super) type NetworkCallback<'env> = Box<dyn FnOnce(Network) + Send + 'env>;

/// The outlet of a stage, and the type of its results.
pub(super) type StageOutlet = (AnyOutlet, &'static Element);

/// Makes a link or starts a source. Returns the links that lead into the stage.
type Connect = Box<dyn FnOnce(&mut RunTargets) -> Vec<Arc<Edge>>>;

/// A queued part of the wiring.
struct Connection {
    connect: Connect,
    /// Whether messages may flow as soon as the connection is made.
    starts_flow: bool,
}

/// The blocks of one run, between being built and being wired.
pub(super) struct Assembly<'a, 'env> {
    pub(super) scope: &'a Scope<'env>,
    pub(super) targets: &'a mut RunTargets,
    pub(super) defaults: StageDefaults,
    /// The ends of the chains that no later stage has taken yet. The last is the *current* chain.
    chain_ends: Vec<ChainEnd>,
    connections: Vec<Connection>,
    pub(super) network_callbacks: Vec<NetworkCallback<'env>>,
    /// The block whose output was taken most recently. In the end that is the pipeline's last.
    last_block: Option<Arc<Block>>,
    /// In a run that moves from its caller: the outcome of the stages that have ended there.
    outcome_on_caller: Option<Result<()>>,
    /// The id under which the run's blocks appear in a report, if reports are enabled.
    pub(super) run: Option<RunId>,
    /// Set if the pipeline needs a pacer.
    pub(super) pacer: Option<PacerBuilder>,
    wiring_flags: Vec<WiringFlag>,
    capacity_timer: Arc<CapacityTimer>,
}

/// Keeps a flag of a user's block set until this guard is dropped.
struct WiringFlag {
    block: Arc<Block>,
    set: fn(&Block, bool),
}

impl Drop for WiringFlag {
    fn drop(&mut self) {
        (self.set)(&self.block, false);
    }
}

/// The last block that has been built so far of a chain of stages.
struct ChainEnd {
    outlet: AnyOutlet,
    /// The type of the block's results.
    element: &'static Element,
    /// Whether the block may have results before the pipeline's sources are started.
    is_flowing: bool,
    origin: BlockOrigin,
    upstream: UpstreamInfo,
    /// The `until` events, which end the link that takes the block's results.
    stops: Vec<Event>,
}

/// Who built a block of the run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BlockOrigin {
    /// The pipeline, as an ordinary stage, which does nothing until it is wired.
    Stage,
    /// The pipeline, as a merge, a zip or a gate, which takes messages as soon as it is built.
    Junction,
    /// The user, so others may read the block too.
    User,
}

/// What is known about where a chain's messages come from.
#[derive(Default)]
pub(super) struct UpstreamInfo {
    /// Whether the next message may never come, as from a queue or a stream.
    pub(super) may_go_quiet: bool,
    /// Whether the messages are read ahead from a queue that others can read.
    is_from_shared_queue: bool,
    /// If the chain begins at the entrance of a pipeline that is built as a block: the blocks after
    /// the entrance.
    pub(super) parts: Option<Vec<Arc<Block>>>,
    /// The pacer's indices of the blocks that lead directly into the next one.
    pacer_inputs: Vec<usize>,
}

impl<'a, 'env> Assembly<'a, 'env> {
    pub(super) fn new(
        defaults: StageDefaults,
        scope: &'a Scope<'env>,
        targets: &'a mut RunTargets,
        run: Option<RunId>,
    ) -> Self {
        Self {
            scope,
            targets,
            defaults,
            chain_ends: Vec::new(),
            connections: Vec::new(),
            network_callbacks: Vec::new(),
            last_block: None,
            outcome_on_caller: None,
            run,
            pacer: None,
            wiring_flags: Vec::new(),
            capacity_timer: Arc::default(),
        }
    }

    /// Calls `set` on `block` with `true` now, and with `false` once the run is wired or abandoned.
    pub(super) fn set_until_wired(&mut self, block: &Arc<Block>, set: fn(&Block, bool)) {
        set(block, true);
        self.wiring_flags.push(WiringFlag { block: block.clone(), set });
    }

    /// Makes the run print its stall report if it hangs. Call this after
    /// [`take_output`](Self::take_output).
    pub(super) fn report_stalls(&mut self) {
        self.targets.report_stalls(self.last_block.clone().expect("the output has been taken"));
    }

    /// Makes the next stage the first block of a run that moves from its caller. That stage gets no
    /// link, and its input ends with the `outcome` of the stages before it.
    pub(super) fn continue_after(&mut self, outcome: Result<()>) {
        self.outcome_on_caller = Some(outcome);
    }

    /// Makes the links and starts the sources. Call this after [`take_output`](Self::take_output).
    pub(super) fn wire(self) {
        let Self {
            scope,
            targets,
            mut connections,
            network_callbacks,
            last_block,
            pacer,
            wiring_flags,
            ..
        } = self;
        let mut make = |Connection { connect, .. }| {
            for edge in connect(targets) {
                scope.adopt_link(edge);
            }
        };
        connections.reverse();
        if let Some(last_block) = last_block
            && !network_callbacks.is_empty()
        {
            // The callbacks must see as much of the network as can be linked with no message
            // flowing yet.
            for connection in connections.extract_if(.., |connection| !connection.starts_flow) {
                make(connection);
            }
            let network = Network::around(last_block);
            for callback in network_callbacks {
                callback(network.clone());
            }
        }
        for connection in connections {
            make(connection);
        }
        drop(wiring_flags);
        if let Some(pacer) = pacer {
            pacer.spawn();
        }
    }

    /// Queues `action` for the wiring. It runs after the connections that are queued later, and
    /// before any connection that was queued earlier starts the flow of messages.
    pub(super) fn when_wiring(&mut self, action: impl FnOnce() + 'static) {
        let connect: Connect = Box::new(move |_| {
            action();
            Vec::new()
        });
        self.connections.push(Connection { connect, starts_flow: true });
    }

    /// Returns the setup for a stage's block, whose messages and results have these `types`.
    pub(super) fn setup(&self, settings: &StageSettings, types: [&Element; 2]) -> Setup {
        settings.setup(types, &self.capacity_timer)
    }

    /// Builds a block for `operators`, without adding it to a chain. `begun` is the work that the
    /// operators have left unfinished on the caller.
    pub(super) fn build_stage_block(
        &self,
        mut settings: StageSettings,
        operators: Operators<'static>,
        begun: Option<StartedOperator>,
    ) -> (AnyInlet, StageOutlet) {
        if operators.keyer.is_some() {
            settings.spec.order = Order::Key;
        }
        let types = operators.shape.types;
        let (inlet, outlet) =
            build_stage(self.setup(&settings, types), operators, settings.spec, begun);
        (inlet, (outlet, types[1]))
    }

    /// Adds a block that runs `operators`, and returns it. A source begins a new chain.
    pub(super) fn add_stage(
        &mut self,
        settings: StageSettings,
        operators: Operators<'env>,
    ) -> Arc<Block> {
        let is_source = settings.spec.role == Role::Source;
        let run_traffic = settings.may_close_itself.then(|| self.run_traffic());
        let operators = self.scope.erase_lifetime(operators);
        let (inlet, outlet) = self.build_stage_block(settings, operators, None);
        let block = inlet.block().clone();
        if is_source {
            // A source emits all its items in response to one message, and closes when its inlet is
            // dropped. If it refuses the message, nothing downstream wants its items.
            self.when_wiring(move || _ = inlet.typed().force(()));
            self.push_chain_end(outlet, BlockOrigin::Stage, UpstreamInfo::default());
        } else {
            let upstream =
                self.link_chain_to(inlet, LinkConfig { run_traffic, ..LinkConfig::default() });
            self.push_chain_end(outlet, BlockOrigin::Stage, upstream);
        }
        block
    }

    /// Builds a block for `operators` that is in no chain, and that the run does not stop.
    pub(super) fn add_detached_stage(
        &self,
        settings: StageSettings,
        operators: Operators<'static>,
    ) -> (AnyInlet, AnyOutlet) {
        let (inlet, (outlet, _)) = self.build_stage_block(settings, operators, None);
        self.capacity_timer.add_stage(inlet.block());
        (inlet, outlet)
    }

    /// Adds a block that polls futures, and whose messages and results have these `types`.
    pub(super) fn add_async_stage(
        &mut self,
        settings: StageSettings,
        factory: AsyncFactory<'env>,
        types: [&'static Element; 2],
    ) {
        let setup = self.setup(&settings, types);
        let factory = self.scope.erase_task_lifetime(factory);
        let (inlet, outlet) = build_futures(setup, factory, settings.spec);
        self.append(inlet, (outlet, types[1]));
    }

    /// Begins a chain with a user's block, which is read until one of `stops` is set.
    pub(super) fn add_user_source(&mut self, outlet: StageOutlet, stops: Vec<Event>) {
        let is_from_shared_queue = is_shared_queue(outlet.0.block());
        let upstream = UpstreamInfo { is_from_shared_queue, ..UpstreamInfo::default() };
        let end = self.push_chain_end(outlet, BlockOrigin::User, upstream);
        end.stops = stops;
        end.is_flowing = true;
    }

    /// Begins a chain with the entrance buffer of a pipeline that is built as a block.
    pub(super) fn add_entrance(&mut self, outlet: StageOutlet) {
        let end = self.push_chain_end(outlet, BlockOrigin::User, UpstreamInfo::default());
        end.upstream.parts = Some(Vec::new());
    }

    /// Begins a chain with a gate, which takes from the user's `source` only as many messages as
    /// the pacer allows. A gate is a merge with one input and a limit.
    pub(super) fn add_source_gate(
        &mut self,
        settings: &StageSettings,
        (source, element): StageOutlet,
        stops: Vec<Event>,
    ) {
        let subscription = subscribe(&source);
        // A subscription to a broadcast has a buffer of its own. That buffer must release the
        // broadcast as soon as the gate releases the buffer.
        let has_buffer = address(subscription.block()) != address(source.block());
        let buffer = has_buffer.then(|| subscription.block().clone());
        let setup = self.setup(settings, [element; 2]);
        let outlet = merge::build(setup, vec![subscription], settings.spec.limit);
        if let Some(buffer) = buffer {
            buffer.forget_outlets();
        }
        let gate = outlet.block().weak();
        self.targets.wake_when_set(stops, || Block::weak_waker(gate, Block::close));
        let upstream = UpstreamInfo { may_go_quiet: true, ..UpstreamInfo::default() };
        self.add_junction((outlet, element), vec![upstream]);
    }

    /// Ends the current chain, which is a side of a merge, with a gate that passes on only as many
    /// messages as the pacer allows.
    pub(super) fn add_side_gate(&mut self) {
        let element = self.current_end().element;
        let (side, upstream) = self.take_side();
        let setup = self.setup(&self.relay_settings(side.block().name()), [element; 2]);
        let gate = merge::build(setup, vec![side], 0);
        self.add_as_helper(HelperBlock::SideGate, |assembly| {
            assembly.add_junction((gate, element), vec![upstream]);
        });
    }

    /// Adds a relay to the current chain.
    pub(super) fn add_relay(&mut self, settings: &StageSettings) {
        let element = self.current_end().element;
        let (inlet, outlet) =
            buffer::build_relay(self.setup(settings, [element; 2]), settings.spec.role);
        self.add_as_helper(HelperBlock::Relay, |assembly| {
            assembly.append(inlet, (outlet, element));
        });
    }

    /// Returns the settings for a relay or a gate after the block called `source_name`.
    fn relay_settings(&self, source_name: &str) -> StageSettings {
        let options = StageOptions {
            name: format!("{source_name} relay"),
            capacity: Some(RELAY_CAPACITY),
            ..StageOptions::default()
        };
        let properties =
            StageProperties { role: Some(Role::Relay), ..StageProperties::PASS_THROUGH };
        StageSettings::new(options, properties, &self.defaults, self.run)
    }

    /// Calls `add`, whose block the pacer is to treat as a `helper`, and not as the stage that is
    /// being built.
    fn add_as_helper(&mut self, helper: HelperBlock, add: impl FnOnce(&mut Self)) {
        let stage = self.pacer.as_mut().map(|pacer| pacer.begin_helper(helper));
        add(self);
        if let (Some(pacer), Some(stage)) = (&mut self.pacer, stage) {
            pacer.resume_stage(stage);
        }
    }

    /// Adds a block of the pipeline's own to the current chain.
    pub(super) fn append(&mut self, inlet: AnyInlet, outlet: StageOutlet) {
        let upstream = self.link_chain_to(inlet, LinkConfig::default());
        self.push_chain_end(outlet, BlockOrigin::Stage, upstream);
    }

    /// Adds a user's block to the current chain.
    pub(super) fn add_user_block(&mut self, inlet: AnyInlet, outlet: StageOutlet) {
        // The user's block may consist of several. `push_chain_end` records the last of them.
        let mut blocks = [vec![inlet.block().clone()], inlet.block().parts()].concat();
        blocks.pop_if(|last| address(last) == address(outlet.0.block()));

        let run_traffic = Some(self.run_traffic());
        let mut upstream =
            self.link_chain_to(inlet, LinkConfig { run_traffic, ..LinkConfig::default() });
        upstream.may_go_quiet = true;
        for block in blocks {
            self.record_block(block, BlockOrigin::User, &mut upstream);
        }
        let has_had_messages = outlet.0.block().inspect(0).accounts.accepted() > 0;
        self.push_chain_end(outlet, BlockOrigin::User, upstream).is_flowing = has_had_messages;
    }

    /// Returns what a block after the current chain would lose by closing.
    fn run_traffic(&self) -> RunTraffic {
        let end = self.current_end();
        if end.upstream.is_from_shared_queue && end.origin != BlockOrigin::User {
            RunTraffic::SharedJobs
        } else {
            RunTraffic::Plain
        }
    }

    /// Adds a junction that reads `sides`, which come from [`take_side`](Self::take_side).
    pub(super) fn add_junction(&mut self, outlet: StageOutlet, sides: Vec<UpstreamInfo>) {
        // A junction is linked to its sides when it is built, so the scope only adopts the links.
        let inputs = outlet.0.block().inspect(usize::MAX).inputs;
        let connect: Connect = Box::new(move |_| links(&inputs).cloned().collect());
        self.connections.push(Connection { connect, starts_flow: false });

        let mut upstream = UpstreamInfo::default();
        for side in sides {
            upstream.may_go_quiet |= side.may_go_quiet;
            upstream.is_from_shared_queue |= side.is_from_shared_queue;
            upstream.parts = upstream.parts.or(side.parts);
            upstream.pacer_inputs.extend(side.pacer_inputs);
        }
        let may_go_quiet = upstream.may_go_quiet;
        self.push_chain_end(outlet, BlockOrigin::Junction, upstream).is_flowing = may_go_quiet;
    }

    /// Records that the next message of the current chain may never come.
    pub(super) fn mark_may_go_quiet(&mut self) {
        self.chain_ends.last_mut().expect(HAS_SOURCE).upstream.may_go_quiet = true;
    }

    /// Adds a relay to the current chain, unless that already ends in an ordinary stage.
    pub(super) fn end_with_stage(&mut self) {
        let end = self.current_end();
        if end.origin != BlockOrigin::Stage {
            self.add_relay(&self.relay_settings(end.outlet.block().name()));
        }
    }

    /// Takes the output of the current chain, as a side for a junction.
    pub(super) fn take_side(&mut self) -> (AnyOutlet, UpstreamInfo) {
        // A junction pulls its messages, and a block that copies delivers each only once to a link.
        if self.current_end().outlet.block().delivery().copies() {
            self.end_with_stage();
        }
        let (outlet, _, upstream) = self.take_output();
        (outlet, upstream)
    }

    /// Takes the output of the current chain, for a reader that the assembly does not link.
    pub(super) fn take_output(&mut self) -> (AnyOutlet, BlockOrigin, UpstreamInfo) {
        // An `until` event needs a link that it can end.
        if !self.current_end().stops.is_empty() {
            self.end_with_stage();
        }
        let ChainEnd { outlet, origin, upstream, .. } = self.chain_ends.pop().expect(HAS_SOURCE);
        self.last_block = Some(outlet.block().clone());
        (outlet, origin, upstream)
    }

    fn current_end(&self) -> &ChainEnd {
        self.chain_ends.last().expect(HAS_SOURCE)
    }

    /// Takes the end of the current chain, and queues a link from there to `inlet`.
    fn link_chain_to(&mut self, inlet: AnyInlet, config: LinkConfig) -> UpstreamInfo {
        if let Some(outcome) = self.outcome_on_caller.take() {
            // There is no block to link from. The new block closes when the inlet is dropped.
            self.when_wiring(move || {
                if let Err(cause) = outcome {
                    inlet.block().fail(Phase::Draining, cause);
                }
                drop(inlet);
            });
            return UpstreamInfo::default();
        }
        let ChainEnd { outlet: source, stops, upstream, is_flowing, .. } =
            self.chain_ends.pop().expect(HAS_SOURCE);
        let connect: Connect =
            Box::new(move |targets| link_until_stopped(source, &inlet, stops, config, targets));
        self.connections.push(Connection { connect, starts_flow: is_flowing });
        upstream
    }

    /// Records that a chain's messages pass `block` next.
    fn record_block(
        &mut self,
        block: Arc<Block>,
        origin: BlockOrigin,
        upstream: &mut UpstreamInfo,
    ) {
        if let Some(parts) = &mut upstream.parts {
            parts.push(block.clone());
        }
        if let Some(pacer) = &mut self.pacer {
            let inputs = std::mem::take(&mut upstream.pacer_inputs);
            let is_user_block = origin == BlockOrigin::User;
            upstream.pacer_inputs = vec![pacer.add_block(block, inputs, is_user_block)];
        }
    }

    /// Registers the block of `outlet` with the run, and makes it the end of the current chain.
    fn push_chain_end(
        &mut self,
        (outlet, element): StageOutlet,
        origin: BlockOrigin,
        mut upstream: UpstreamInfo,
    ) -> &mut ChainEnd {
        let block = outlet.block().clone();
        if origin != BlockOrigin::User {
            self.scope.adopt(block.clone());
            self.targets.add_stage(&block);
            self.capacity_timer.add_stage(&block);
        }
        self.record_block(block, origin, &mut upstream);
        self.chain_ends.push(ChainEnd {
            outlet,
            element,
            is_flowing: false,
            origin,
            upstream,
            stops: Vec::new(),
        });
        self.chain_ends.last_mut().expect("an end has just been added")
    }
}
