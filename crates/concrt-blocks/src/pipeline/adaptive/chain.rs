//! The loop that drives a pipeline's stages on the caller.
//!
//! The loop always calls the last stage that has anything to do, so each item passes through all
//! stages before the next is produced. The stages end from the first to the last: the first is told
//! that its input has ended, passes on its last results, and is dropped.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;

use concrt_scheduler::internal::activity::with_activity;
use concrt_scheduler::internal::waits::Interrupt;
use concrt_scheduler::{Error, ErrorKind, Result};

use super::sampler::{MovePolicy, Sampler};
use super::stage::{CallOutcome, CallerStage};
use crate::api::StageDefaults;
use crate::block::{Owner, SenderObserver};
use crate::chunk::{Chunk, Type};
use crate::observe::profile::AdaptiveStats;
use crate::pipeline::assembly::Assembly;
use crate::pipeline::plan::plan_pacing;
use crate::pipeline::settings::StageSettings;
use crate::pipeline::stage::{BuildStage, StageDefinition};
use crate::stage::OperatorEvent;

/// With more stages than this, a few items cost as much on the caller as starting the workers.
const MAX_STAGES: usize = 64;

/// Returns the name of the first stage or option that keeps `stages` from running on the caller.
pub(in crate::pipeline) fn find_obstacle(stages: &[StageDefinition<'_>]) -> Option<&'static str> {
    if stages.len() > MAX_STAGES {
        return Some("over 64 stages");
    }
    stages.iter().find_map(|stage| {
        if matches!(stage.build, BuildStage::Blocks(_)) || stage.properties.needs_timer {
            Some(stage.kind)
        } else if !stage.finalizers.is_empty() {
            Some("finally")
        } else if !stage.network_callbacks.is_empty() {
            Some("with_network")
        } else if !stage.hooks.is_empty() {
            Some("hook")
        } else if stage.options.charge.is_some() {
            Some("charge")
        } else if stage.options.hints.is_blocking {
            Some("blocking")
        } else {
            // Building the blocks reports the error.
            stage.options.invalid_option
        }
    })
}

/// Why [`CallerChain::advance`] has returned.
pub(in crate::pipeline) enum AdvanceOutcome<'a> {
    /// The last stage has results, of which the consumer must take the first.
    Result(&'a mut Chunk),
    /// All stages have ended, with this outcome.
    Ended(Result<()>),
    /// The stages should move to workers.
    ShouldMove,
}

/// The stages of a run that is on its caller.
pub(in crate::pipeline) struct CallerChain {
    /// The stages that have not been dropped. The first of them gets no more messages.
    stages: VecDeque<CallerStage>,
    /// How the input of the first stage has ended. With no stage left, this is the run's outcome.
    input_outcome: Result<()>,
    /// Whether the first stage has been told of the end of its input, or has ended by itself.
    is_first_closed: bool,
    /// The index of the stage to work on. The stages after it have nothing to do.
    current: usize,
    sampler: Sampler,
    should_move: bool,
    /// Whether the caller can be asked to stop, as an agent can.
    is_interruptible: bool,
    /// Records the blocks for which a stage owns a `Sender`, when the stage is dropped.
    sender_observer: Arc<dyn SenderObserver>,
}

impl CallerChain {
    /// Begins a run of `stages`, for which [`find_obstacle`] must have returned `None`.
    pub(in crate::pipeline) fn begin<'env>(
        mut stages: Vec<StageDefinition<'env>>,
        policy: MovePolicy,
        assembly: &Assembly<'_, 'env>,
    ) -> Self {
        let defaults = StageDefaults::default();
        // These stages never need a pacer, but a `take` still limits the source.
        plan_pacing(&mut stages, &defaults);
        let build_stage = |StageDefinition { properties, options, build, .. }| {
            let BuildStage::Operators(make_operators) = build else {
                unreachable!("a stage that needs blocks is an obstacle")
            };
            let mut settings = StageSettings::new(options, properties, &defaults, assembly.run);
            let operators = assembly.scope.erase_lifetime(make_operators(&mut settings));
            CallerStage::new(settings, operators)
        };
        let mut chain = Self {
            stages: stages.into_iter().map(build_stage).collect(),
            input_outcome: Ok(()),
            is_first_closed: false,
            current: 0,
            sampler: Sampler::new(policy),
            should_move: false,
            is_interruptible: with_activity(|activity| activity.interrupt().is_some())
                == Some(true),
            sender_observer: assembly.targets.sender_observer(),
        };
        if !chain.end_if_interrupted() {
            // A source emits all its items in response to one message.
            let mut start = Chunk::default();
            start.push(Type::new(), ());
            let outcome = chain.stages[0].handle_message(&mut start);
            chain.after_call(0, outcome);
        }
        chain
    }

    /// Ends the run if its caller has been asked to stop, and returns whether it did.
    ///
    /// A stop also ends a wait inside the source. Without this check, that could be mistaken for
    /// the normal end of the source's items.
    #[inline]
    fn end_if_interrupted(&mut self) -> bool {
        if self.is_interruptible
            && let Err(stop) = Interrupt::check()
        {
            self.end(Err(stop));
            return true;
        }
        false
    }

    /// Drops all stages. The senders that they own end with `outcome`.
    pub(in crate::pipeline) fn end(&mut self, outcome: Result<()>) {
        self.input_outcome = outcome;
        while !self.stages.is_empty() {
            _ = self.drop_first();
        }
    }

    /// Handles the `outcome` of a call. If the stage at `index` has ended, it becomes the first.
    #[inline]
    fn after_call(&mut self, index: usize, outcome: CallOutcome) {
        if let ControlFlow::Break(outcome) = outcome {
            self.input_outcome = outcome;
            // The earlier stages are only dropped, so a panic in their destructors is ignored.
            for _ in 0..index {
                _ = self.drop_first();
            }
            self.is_first_closed = true;
            self.current = 0;
        }
    }

    /// Runs the stages until there is a result, the run ends, or it should move to workers.
    pub(in crate::pipeline) fn advance(&mut self) -> AdvanceOutcome<'_> {
        while !self.stages.is_empty() && !self.end_if_interrupted() {
            let index = self.current;
            let is_last = index + 1 == self.stages.len();
            let stage = &mut self.stages[index];
            if !stage.begun.results.is_empty() {
                // Pass one result on.
                self.sampler.count(stage.creates_items().into());
                if is_last {
                    return AdvanceOutcome::Result(&mut self.stages[index].begun.results);
                }
                let [stage, next] = self
                    .stages
                    .make_contiguous()
                    .get_disjoint_mut([index, index + 1])
                    .expect("both stages exist");
                let outcome = next.handle_message(&mut stage.begun.results);
                self.current += 1;
                self.after_call(index + 1, outcome);
            } else if stage.begun.is_suspended {
                // The stage has more to emit. All later stages are idle, so the run can move here.
                self.should_move = self.should_move || self.sampler.should_move();
                if self.should_move {
                    return AdvanceOutcome::ShouldMove;
                }
                let outcome = stage.handle_event(OperatorEvent::Resume, None);
                self.after_call(index, outcome);
            } else if index > 0 {
                self.current -= 1;
            } else if !self.is_first_closed {
                self.is_first_closed = true;
                let outcome =
                    stage.handle_event(OperatorEvent::Close, self.input_outcome.as_ref().err());
                self.after_call(0, outcome);
            } else {
                let dropped = self.drop_first();
                self.input_outcome = self.input_outcome.clone().and(dropped);
                self.is_first_closed = false;
            }
        }
        AdvanceOutcome::Ended(self.input_outcome.clone())
    }

    /// Drops the first stage. Fails if a destructor panics.
    fn drop_first(&mut self) -> Result<()> {
        let failure = self.input_outcome.clone().err();
        let owner = Owner { failure, sender_observer: Some(self.sender_observer.clone()) };
        self.stages.pop_front().expect("a stage is left").drop_user_code(owner)
    }

    /// Returns what the profile shows about the run's time on the caller.
    pub(in crate::pipeline) fn stats(&self) -> AdaptiveStats {
        AdaptiveStats { moves: self.should_move.into(), ..self.sampler.stats() }
    }

    /// Adds a block for each remaining stage to `assembly`, which continues where the stage
    /// stopped.
    pub(in crate::pipeline) fn move_to(mut self, assembly: &mut Assembly<'_, '_>) {
        assembly.continue_after(self.input_outcome.clone());
        while let Some(stage) = self.stages.pop_front() {
            stage.into_block(assembly);
        }
    }
}

impl Drop for CallerChain {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.input_outcome =
                Err(Error::new(ErrorKind::Panicked, "the pipeline's consumer panicked"));
        }
        self.end(self.input_outcome.clone());
    }
}
