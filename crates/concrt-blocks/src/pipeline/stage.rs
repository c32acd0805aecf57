//! The definition of a stage: what a pipeline holds before any block is built.

use std::panic::Location;
use std::sync::Arc;
use std::task::{Context, Poll};

use concrt_scheduler::BoxError;
use concrt_scheduler::internal::tokio::TokioContext;

use super::agreement::Vote;
use super::assembly::{Assembly, NetworkCallback};
use super::hooks::{Hooks, StageOutline};
use super::options::{StageOptions, StageProperties};
use super::reading::is_shared_queue;
use super::settings::StageSettings;
use super::targets::{Finalizer, TargetInput};
use crate::block::{AnyOutlet, Block, KeepOpen};
use crate::chunk::Type;
use crate::ops::Polled;
use crate::stage::Operators;

/// One stage of a pipeline that has not run yet.
///
/// A pipeline lists its stages in postfix order: each comes after its inputs, and the sides of a
/// merge or a zip lie one after the other. So code visits them with a stack, and never recurses.
pub(super) struct StageDefinition<'env> {
    /// The kind of stage, such as "map", for errors and the default name.
    pub(super) kind: &'static str,
    pub(super) properties: StageProperties,
    pub(super) options: StageOptions,
    /// The user's block that a `through` stage sends to, which must still be open.
    pub(super) through: Option<Arc<Block>>,
    /// The user's block that a `through` or `from_source` stage takes messages from.
    pub(super) reads: Option<Arc<Block>>,
    /// The user's blocks outside the chain that the stage sends to.
    pub(super) target_inputs: Vec<TargetInput>,
    /// The arguments of the calls of `finally` that follow this stage.
    pub(super) finalizers: Vec<Finalizer>,
    /// The arguments of the calls of `with_network` that follow this stage.
    pub(super) network_callbacks: Vec<NetworkCallback<'env>>,
    pub(super) hooks: Hooks,
    /// Set if the stage reads a branch of a fork.
    pub(super) vote: Option<Arc<Vote>>,
    pub(super) build: BuildStage<'env>,
}

/// The function that builds a stage when the pipeline runs.
pub(super) enum BuildStage<'env> {
    /// The stage needs a timer, a block or a thread, and so cannot run on the caller.
    Blocks(Box<AddBlocks<'env>>),
    /// The stage consists only of operators, which can run in a block or on the caller.
    Operators(Box<MakeOperators<'env>>),
}

type AddBlocks<'env> = dyn FnOnce(StageSettings, &mut Assembly<'_, 'env>) + Send + 'env;
type MakeOperators<'env> = dyn FnOnce(&mut StageSettings) -> Operators<'env> + Send + 'env;

impl<'env> StageDefinition<'env> {
    /// Defines a stage that needs blocks. `add_blocks` must take the stage's inputs from the
    /// assembly, and leave its own output there.
    #[track_caller]
    pub(super) fn with_blocks(
        kind: &'static str,
        properties: StageProperties,
        add_blocks: impl FnOnce(StageSettings, &mut Assembly<'_, 'env>) + Send + 'env,
    ) -> Self {
        Self::new(kind, properties, BuildStage::Blocks(Box::new(add_blocks)))
    }

    /// Defines a stage that can also run on the caller. `make_operators` is called when the run
    /// begins.
    #[track_caller]
    pub(super) fn with_operators_from(
        kind: &'static str,
        properties: StageProperties,
        make_operators: impl FnOnce(&mut StageSettings) -> Operators<'env> + Send + 'env,
    ) -> Self {
        Self::new(kind, properties, BuildStage::Operators(Box::new(make_operators)))
    }

    /// Defines a stage that can also run on the caller, and whose `operators` need no settings.
    #[track_caller]
    pub(super) fn with_operators(
        kind: &'static str,
        properties: StageProperties,
        operators: Operators<'env>,
    ) -> Self {
        Self::with_operators_from(kind, properties, |_| operators)
    }

    /// Defines a stage that runs `operators` in a block, and never on the caller.
    #[track_caller]
    pub(super) fn in_block(
        kind: &'static str,
        properties: StageProperties,
        make_operators: impl FnOnce(&mut StageSettings) -> Operators<'env> + Send + 'env,
    ) -> Self {
        Self::with_blocks(kind, properties, |mut settings, assembly| {
            let operators = make_operators(&mut settings);
            assembly.add_stage(settings, operators);
        })
    }

    /// Defines a source that takes messages of type `T` from the block of `outlet`.
    #[track_caller]
    pub(super) fn reading<T: Send + 'static>(outlet: AnyOutlet, keep_open: KeepOpen) -> Self {
        let reads = Some(outlet.block().clone());
        let properties = StageProperties {
            may_go_quiet: true,
            may_charge: false,
            role: None,
            ..StageProperties::SOURCE
        };
        let source = (outlet, Type::<T>::new().element());
        let stage = Self::with_blocks("from_source", properties, move |mut settings, assembly| {
            assembly.when_wiring(|| drop(keep_open));
            let stops = std::mem::take(&mut settings.early_stop.stops);
            if settings.is_paced {
                assembly.add_source_gate(&settings, source, stops);
            } else {
                assembly.add_user_source(source, stops);
                if settings.needs_block {
                    assembly.add_relay(&settings);
                }
            }
        });
        Self { reads, ..stage }
    }

    /// Defines a source that calls `poll` for each item, as if it were a stream.
    #[track_caller]
    pub(super) fn polling<T: Send + 'static, E: Into<BoxError>>(
        kind: &'static str,
        properties: StageProperties,
        poll: impl FnMut(&mut Context<'_>) -> Poll<Option<Result<T, E>>> + Send + 'env,
    ) -> Self {
        let tokio = TokioContext::current();
        Self::in_block(kind, properties, |settings| {
            let early_stop = std::mem::take(&mut settings.early_stop);
            Operators::one(Polled::new(poll, early_stop, settings.tokio(tokio)))
        })
    }

    pub(super) fn outline(&self) -> StageOutline {
        StageOutline {
            kind: self.kind.into(),
            name: self.options.name.clone(),
            has_period: self.properties.needs_timer,
            hooks: self.hooks.clone(),
        }
    }

    #[track_caller]
    fn new(kind: &'static str, properties: StageProperties, build: BuildStage<'env>) -> Self {
        Self {
            kind,
            properties,
            options: StageOptions { name: default_name(kind), ..StageOptions::default() },
            through: None,
            reads: None,
            target_inputs: Vec::new(),
            finalizers: Vec::new(),
            network_callbacks: Vec::new(),
            hooks: Vec::new(),
            vote: None,
            build,
        }
    }
}

/// Whether a source among `stages` is a queue that others can read too.
pub(super) fn reads_shared_queue(stages: &[StageDefinition<'_>]) -> bool {
    let sources = stages.iter().filter(|stage| stage.properties.inputs == 0);
    sources.filter_map(|source| source.reads.as_deref()).any(is_shared_queue)
}

/// Returns the default name of a stage or a consumer: its `kind`, and the user's file and line.
#[track_caller]
pub(super) fn default_name(kind: &str) -> String {
    let location = Location::caller();
    format!("{kind}@{}:{}", location.file(), location.line())
}
