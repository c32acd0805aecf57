//! Runs a pipeline, the *trunk*, whose results go to two branches.
//!
//! The trunk ends in a stage that sends each message to the branches' *entrances*. Each branch is a
//! run of its own, which reads its entrance. The first branch runs on the caller, and the second on
//! a worker. The ends come in this order, so that no target commits if anything before that fails:
//!
//! 1. The trunk's stages end, and its targets process their messages.
//! 2. The entrances close, and the branches process their messages.
//! 3. The branches end their targets, once they [agree](super::agreement) that both have succeeded.
//! 4. Both branches have returned, and the trunk ends its targets.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex};
use std::thread;

use concrt_scheduler::internal::activity::deferred_endings;
use concrt_scheduler::internal::jobs::mark_long_running;
use concrt_scheduler::internal::tokio::TokioContext;
use concrt_scheduler::{Error, ErrorKind, Event, Result, ScheduleGroup};

use super::agreement::{Agreement, Vote};
use super::assembly::Assembly;
use super::build::build_blocks;
use super::chain::Pipeline;
use super::options::{StageOptions, StageProperties};
use super::run::run_blocking;
use super::settings::StageSettings;
use super::stage::{StageDefinition, default_name, reads_shared_queue};
use super::waits::wait_for_end;
use crate::block::{AnyInlet, AnyOutlet, Block, Ending, Endpoint, Phase, Side};
use crate::ops::{Split, map};
use crate::stage::Operators;
use crate::std_lock::lock;

/// Which branches get a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Routing {
    Both,
    One,
}

/// What the trunk and the branches share.
struct Fork {
    name: Arc<str>,
    /// Set if the trunk takes jobs from a queue that others can read, so that none may be dropped.
    shared_jobs: Option<Routing>,
    /// The trunk's last stage.
    split: Arc<Block>,
    entrances: [Arc<Block>; 2],
    agreement: Arc<Agreement>,
    /// Set once the trunk has failed by itself. The branches then get its earlier results.
    has_trunk_failed: Event,
    /// The first error that a branch has returned.
    failure: Mutex<Option<Error>>,
}

/// Runs `trunk`, whose messages `route` hands to the branches, and returns the branches' values.
#[track_caller]
pub(super) fn run_fork<'env, T: Send + 'static, A, B: Send + 'env>(
    trunk: Pipeline<'env, T>,
    routing: Routing,
    route: impl FnMut(T) -> [Option<T>; 2] + Send + 'env,
    first: impl FnOnce(Pipeline<'env, T>) -> Result<A>,
    second: impl FnOnce(Pipeline<'env, T>) -> Result<B> + Send + 'env,
) -> Result<(A, B)> {
    let name = default_name(match routing {
        Routing::Both => "fork",
        Routing::One => "partition",
    });
    let group = trunk.group.clone();
    run_blocking(trunk, &name.into(), None, Some((first, second)), |start, branches| {
        let shared_jobs = reads_shared_queue(&start.stages).then_some(routing);
        let mut assembly = build_blocks(start.assembly, start.stages, start.name)?;
        let (first, second) = branches.take().expect("the body runs once");
        let scope = assembly.scope;
        let (inlets, outlets) = add_entrances::<T>(&mut assembly, start.name);
        // With a second handle, an entrance counts as a shared queue too. A branch then takes only
        // the jobs that it uses, so the entrance's counts show whether any were lost.
        let _handles = shared_jobs.map(|_| outlets.clone());
        let split = Split::new(inlets.clone().map(AnyInlet::typed), route);
        let (fork, votes) =
            Fork::start(assembly, start.name, shared_jobs, inlets, Operators::one(split));
        let [first_outlet, second_outlet] = outlets;
        let [first_vote, second_vote] = votes;

        let second_end = Arc::new((Event::new(), Mutex::new(None)));
        let run_second = {
            let branch = branch(second_outlet, &second_vote, group.clone());
            let (fork, end) = (fork.clone(), second_end.clone());
            let tokio = TokioContext::current();
            move || {
                mark_long_running();
                let value = tokio.in_scope(|| fork.run_branch(&second_vote, || second(branch)));
                *lock(&end.1) = Some(value);
                end.0.set();
            }
        };
        scope.spawn(fork.split.spawner(), Box::new(run_second));
        let branch = branch(first_outlet, &first_vote, group);
        let first_value = fork.run_branch(&first_vote, || first(branch));

        if let Err(stop) = second_end.0.wait() {
            fork.fail(stop);
        }
        let second_value = lock(&second_end.1).take().unwrap_or(Ok(None));
        match (first_value, second_value) {
            (Err(panic), _) | (_, Err(panic)) => resume_unwind(panic),
            (Ok(Some(first)), Ok(Some(second))) => {
                fork.check_no_job_lost().map(|()| (first, second))
            }
            _ => Err(lock(&fork.failure).clone().expect("a branch has failed")),
        }
    })
}

/// Returns the settings of a block that the fork adds.
fn settings(assembly: &Assembly<'_, '_>, name: String) -> StageSettings {
    let options = StageOptions { name, ..StageOptions::default() };
    StageSettings::new(options, StageProperties::PASS_THROUGH, &assembly.defaults, assembly.run)
}

/// Builds the entrances. They are stages that pass each message on, and no buffers, so that they
/// choose their own capacities.
fn add_entrances<T: Send + 'static>(
    assembly: &mut Assembly<'_, '_>,
    name: &str,
) -> ([AnyInlet; 2], [AnyOutlet; 2]) {
    let [first, second] = ["first", "second"].map(|ordinal| {
        let settings = settings(assembly, format!("{ordinal} branch of {name}"));
        assembly.add_detached_stage(settings, Operators::one(map(|message: T| Ok(Some(message)))))
    });
    ([first.0, second.0], [first.1, second.1])
}

/// Returns the pipeline that reads an entrance.
fn branch<'env, T: Send + 'static>(
    entrance: AnyOutlet,
    vote: &Arc<Vote>,
    group: Option<ScheduleGroup>,
) -> Pipeline<'env, T> {
    let name = entrance.block().name().to_string();
    let mut source = StageDefinition::reading::<T>(entrance, Default::default());
    source.options.name = name;
    source.vote = Some(vote.clone());
    Pipeline { group, ..Pipeline::with_source(source) }
}

impl Fork {
    /// Ends the trunk with the stage `split`, and starts it. Returns the branches' votes too.
    fn start<'env>(
        mut assembly: Assembly<'_, 'env>,
        name: &Arc<str>,
        shared_jobs: Option<Routing>,
        entrances: [AnyInlet; 2],
        split: Operators<'env>,
    ) -> (Arc<Self>, [Arc<Vote>; 2]) {
        let entrances = entrances.each_ref().map(|inlet| inlet.block().clone());
        let inputs = entrances.clone().map(|entrance| Endpoint::new(entrance, Side::Sender));
        let split = assembly.add_stage(settings(&assembly, name.to_string()), split);
        for entrance in &entrances {
            split.feeds(entrance);
        }

        // If the trunk is itself a branch, the new branches vote in its place.
        let outer_votes = &assembly.targets.votes;
        let agreement = outer_votes.first().map(|vote| vote.agreement.clone()).unwrap_or_default();
        // No branch has begun, so only a later one can wait for what the trunk feeds.
        agreement.add_run(assembly.targets.fed_blocks(), &[]);
        let votes = [agreement.add_vote(), agreement.add_vote()];
        for vote in outer_votes {
            vote.approve();
        }

        let fork = Arc::new(Self {
            name: name.clone(),
            shared_jobs,
            split,
            entrances,
            agreement,
            has_trunk_failed: Event::new(),
            failure: Mutex::default(),
        });
        let targets_processed = assembly.targets.processed();
        let _outlet = assembly.take_output();
        assembly.report_stalls();
        assembly.wire();
        fork.split.spawner().spawn(fork.clone().end_branch_inputs(targets_processed, inputs));
        (fork, votes)
    }

    /// Waits for the trunk and its targets, and ends the branches' `inputs` with their outcome.
    async fn end_branch_inputs(
        self: Arc<Self>,
        targets_processed: impl Future<Output = Result<()>>,
        inputs: [Arc<Endpoint>; 2],
    ) {
        let outcome = match wait_for_end(self.split.clone()).await {
            // A branch that was started in the background may still be reading.
            Ok(()) if self.split.inspect(0).phase == Phase::Aborted => {
                Err(Error::from(ErrorKind::Canceled).with_origin(self.name.clone()))
            }
            Ok(()) => targets_processed.await,
            failed => failed,
        };
        if outcome.is_err() {
            self.has_trunk_failed.set();
        }
        for input in inputs {
            input.end(outcome.clone().map_or_else(Ending::Failed, |()| Ending::Normal));
        }
    }

    /// Runs the user's code of one branch. Returns its value, or `None` if it has failed.
    fn run_branch<R>(
        &self,
        vote: &Vote,
        code: impl FnOnce() -> Result<R>,
    ) -> thread::Result<Option<R>> {
        // A `Sender` that the code owns ends as the branch does.
        let code = || {
            deferred_endings::scope(|| {
                code().inspect_err(|cause| deferred_endings::apply(Some(cause)))
            })
        };
        let caught = catch_unwind(AssertUnwindSafe(code)).inspect_err(|_| {
            let panic = Error::new(ErrorKind::Panicked, "one of its branches has panicked");
            self.fail(panic.with_origin(self.name.clone()));
        });
        let outcome = caught?.and_then(|value| {
            // All further jobs for this branch would be dropped.
            if self.shared_jobs == Some(Routing::One) && self.split.is_open() {
                return Err(self.lost_jobs_error());
            }
            vote.approve();
            Ok(value)
        });
        Ok(outcome.map_err(|cause| self.fail(cause)).ok())
    }

    /// Records a branch's failure, and ends the trunk and the other branch at once.
    fn fail(&self, cause: Error) {
        lock(&self.failure).get_or_insert_with(|| cause.clone());
        self.agreement.veto(&cause);
        if !self.has_trunk_failed.is_set() {
            for block in [&self.split].into_iter().chain(&self.entrances) {
                block.fail(Phase::Aborted, cause.clone());
            }
        }
    }

    /// If the trunk reads a shared queue, checks that it has ended by itself, and that a branch has
    /// taken each of its messages.
    fn check_no_job_lost(&self) -> Result<()> {
        let Some(routing) = self.shared_jobs else { return Ok(()) };
        let [first, second] =
            self.entrances.each_ref().map(|entrance| entrance.inspect(0).accounts.delivered());
        let delivered = match routing {
            Routing::Both => first.max(second),
            Routing::One => first + second,
        };
        let split = self.split.inspect(0);
        let is_whole = split.phase == Phase::Draining && delivered == split.accounts.accepted();
        if is_whole { Ok(()) } else { Err(self.lost_jobs_error()) }
    }

    fn lost_jobs_error(&self) -> Error {
        let cause = "a branch ended early, so jobs of a shared queue would be lost; end the run \
                     before it branches, with `take`, `take_while` or `until`";
        Error::new(ErrorKind::InvalidState, cause).with_origin(self.name.clone())
    }
}
