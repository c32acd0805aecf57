//! The user's blocks that a run sends to, and how the run's end reaches them.
//!
//! The run is an input of each target, and ends those inputs only when its own outcome is known. So
//! no target finishes normally, and commits its work for example, in a run that fails later.
//!
//! A run also reaches *indirect* targets, of which it is no input: the blocks behind a block that
//! it passes `through`, and the blocks for which its closures own a `Sender`. The run waits for
//! those too.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, Waker};

use concrt_scheduler::internal::panics::catch;
use concrt_scheduler::internal::waits::Listener;
use concrt_scheduler::{Error, ErrorKind, Event, Result};

use super::agreement::{Vote, agree};
use super::waits::wait_for_end;
use crate::block::{
    Block, Condition, Ending, Endpoint, Inlet, Phase, ReachedTargets, SenderObserver, Side, Watch,
    waker,
};
use crate::observe::network::{CallerBlocks, Downstream, StallAlarm};

/// Gets the run's outcome so far, and returns the last step of a `finally` or of a hook.
pub(super) type Finalizer =
    Box<dyn FnOnce(Result<()>) -> Pin<Box<dyn Future<Output = Result<()>> + Send>> + Send>;

/// The run as an input of one target.
pub(super) struct TargetInput {
    endpoint: Arc<Endpoint>,
    /// Whether the run has begun. A pipeline that is dropped before that leaves the target open.
    has_begun: bool,
    /// If the target is a router: the blocks that the run's messages have entered.
    pub(super) reached: Option<Arc<ReachedTargets>>,
    /// The target and the blocks behind it, recorded when the run begins.
    pub(super) downstream: Arc<Downstream>,
}

impl TargetInput {
    #[track_caller]
    pub(super) fn new<T>(target: &Inlet<T>) -> Self {
        Self {
            endpoint: Endpoint::new(target.block().clone(), Side::Sender),
            has_begun: false,
            reached: target.block().router().map(|_| Arc::default()),
            downstream: Downstream::new(),
        }
    }

    pub(super) fn target(&self) -> &Arc<Block> {
        self.endpoint.block()
    }
}

impl Drop for TargetInput {
    fn drop(&mut self) {
        if self.has_begun {
            self.endpoint.fail_if_panicking();
        } else {
            self.endpoint.end(Ending::Unlinked);
        }
    }
}

/// Everything outside its own stages that a run has to end or to wait for.
pub(super) struct RunTargets {
    /// The run's inputs to its targets, in the order of the stages.
    inputs: Vec<TargetInput>,
    /// The stages that send to the targets.
    sending_stages: Vec<Arc<Block>>,
    /// Registrations of wakers with blocks and events, which must last as long as the run.
    registrations: Vec<Box<dyn Send>>,
    pub(super) finalizers: Vec<Finalizer>,
    /// The run's votes, if it reads branches of forks.
    pub(super) votes: Vec<Arc<Vote>>,
    /// The blocks from each `through` block on, and how many of those
    /// are the block itself and its parts.
    behind_through: Vec<(Arc<Downstream>, usize)>,
    /// The blocks for which a stage's function or the consumer owned a `Sender` when it was
    /// dropped.
    behind_senders: Arc<Downstream>,
    /// The code that started the run. The run must not wait for a block that waits for that code.
    caller: CallerBlocks,
    pub(super) alarm: StallAlarm,
}

impl RunTargets {
    pub(super) fn new() -> Self {
        Self {
            inputs: Vec::new(),
            sending_stages: Vec::new(),
            registrations: Vec::new(),
            finalizers: Vec::new(),
            votes: Vec::new(),
            behind_through: Vec::new(),
            behind_senders: Downstream::new(),
            caller: CallerBlocks::current(),
            alarm: StallAlarm::default(),
        }
    }

    /// Whether [`end_inputs`](Self::end_inputs) or [`finish`](Self::finish) has anything to do.
    pub(super) fn has_work_left(&self) -> bool {
        !self.inputs.is_empty()
            || !self.finalizers.is_empty()
            || self.indirect_targets().next().is_some()
    }

    /// Returns the groups of blocks that get the run's messages although it is no input of theirs.
    fn indirect_targets(&self) -> impl Iterator<Item = &Arc<Downstream>> {
        let through = self.behind_through.iter().map(|(blocks, own)| (blocks, *own));
        let all = through.chain([(&self.behind_senders, 0)]);
        all.filter(|(blocks, own)| blocks.len() > *own).map(|(blocks, _)| blocks)
    }

    /// Adds an input when the run begins, and records the blocks behind its target.
    pub(super) fn add_input(&mut self, mut input: TargetInput) {
        input.has_begun = true;
        input.downstream.add(input.target(), input.reached.as_ref());
        self.inputs.push(input);
    }

    pub(super) fn inputs(&self) -> &[TargetInput] {
        &self.inputs
    }

    /// Returns the blocks behind each target.
    pub(super) fn fed_blocks(&self) -> impl Iterator<Item = Arc<Downstream>> {
        self.inputs.iter().map(|input| input.downstream.clone())
    }

    /// Records that the run passes through `block`. Returns the blocks from there on, as they are
    /// linked before the run is wired.
    pub(super) fn add_through_block(&mut self, block: &Arc<Block>) -> &Downstream {
        let blocks = Downstream::new();
        blocks.add(block, None);
        self.behind_through.push((blocks, 1 + block.parts().len()));
        &self.behind_through.last().expect("an entry has just been added").0
    }

    /// Makes the run wait for the blocks for which the function of `stage` owns a `Sender`.
    pub(super) fn add_stage(&self, stage: &Block) {
        self.behind_senders.observe(stage);
    }

    /// Returns the `SenderObserver` for code that is dropped on the calling thread. The run then
    /// waits for the blocks for which that code owns a `Sender`.
    pub(super) fn sender_observer(&self) -> Arc<dyn SenderObserver> {
        self.behind_senders.clone()
    }

    /// Prints the stall report if the pipeline's `last` block and the targets hang.
    pub(super) fn report_stalls(&mut self, last: Arc<Block>) {
        let targets = self.inputs.iter().map(|input| input.target().clone());
        self.alarm.watch([last].into_iter().chain(targets).map(|block| block as _));
    }

    /// Records that `stage` sends to `target`. If the target fails, the stage fails at once, even
    /// while it has nothing to send.
    pub(super) fn add_sending_stage(&mut self, stage: Arc<Block>, target: Arc<Block>) {
        stage.feeds(&target);
        let mut watch = Watch::new(target.clone(), Condition::Failed);
        self.sending_stages.push(stage.clone());
        let fail_stage = waker(move || {
            if let Some(cause) = target.inspect(0).cause {
                stage.fail(Phase::Halted, cause);
            }
        });
        if watch.poll(&fail_stage).is_ready() {
            fail_stage.wake();
        }
        self.registrations.push(Box::new(watch));
    }

    /// Wakes a waker whenever one of `events` is set during the run, on the thread that sets it.
    /// `make_waker` is called only if there are any events.
    pub(super) fn wake_when_set(&mut self, events: Vec<Event>, make_waker: impl FnOnce() -> Waker) {
        if events.is_empty() {
            return;
        }
        let waker = make_waker();
        for mut listener in events.into_iter().map(Listener::new) {
            if listener.poll_set(&waker).is_ready() {
                waker.wake_by_ref();
            }
            self.registrations.push(Box::new(listener));
        }
    }

    /// Stops the stages that send to the targets. The pipeline's `last` stage is spared, since its
    /// results may still be read.
    pub(super) fn stop_sending_stages(&self, last: &Arc<Block>) {
        for stage in &self.sending_stages {
            if !Arc::ptr_eq(stage, last) {
                stage.stop();
            }
        }
    }

    /// Fails the targets without waiting for them, for a background run that could not be built.
    pub(super) fn fail(self, cause: &Error) {
        for input in &self.inputs {
            input.endpoint.end(Ending::Failed(cause.clone()));
        }
    }

    /// Returns a future that waits until the targets have processed what they have been sent by
    /// the time that it is polled.
    pub(super) fn processed(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let targets: Vec<_> = self.inputs.iter().map(|input| input.downstream.clone()).collect();
        let caller = self.caller.clone();
        async move {
            for target in targets {
                target.complete(&caller).await?;
            }
            Ok(())
        }
    }

    /// Waits until the targets have processed what they were sent, and then ends the run's inputs
    /// with its `outcome`, one after another. Call this when the stages are ending.
    ///
    /// A target's failure becomes the outcome for all inputs that have not ended yet, and is
    /// returned.
    pub(super) async fn end_inputs(&mut self, mut outcome: Result<()>) -> Result<()> {
        self.registrations.clear();
        for stage in std::mem::take(&mut self.sending_stages) {
            _ = wait_for_end(stage).await;
        }
        if outcome.is_ok() {
            outcome = self.processed().await;
        }
        outcome = outcome.and(self.wait_for_indirect_targets().await);
        if outcome.is_ok() && !self.inputs.is_empty() {
            outcome = agree(&self.votes).await;
        }
        for input in std::mem::take(&mut self.inputs) {
            // The failure of one of a router's targets must not come back and end all the others.
            let failed_here = input.reached.as_ref().is_some_and(|reached| reached.losses() > 0);
            let ending = match &outcome {
                Err(cause) if !failed_here => Ending::Failed(cause.clone()),
                _ => Ending::Normal,
            };
            input.downstream.refresh();
            input.endpoint.end(ending);
            // A target that has other inputs stays open, so there is no end to wait for.
            if closed_reason(input.target()).is_some() {
                outcome = outcome.and(input.downstream.complete(&self.caller).await);
            }
        }
        outcome
    }

    /// Waits for the indirect targets that are known so far, and then forgets them.
    async fn wait_for_indirect_targets(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        let groups: Vec<_> = self.indirect_targets().cloned().collect();
        for blocks in groups {
            outcome = outcome.and(blocks.complete(&self.caller).await);
        }
        self.behind_through = Vec::new();
        self.behind_senders = Downstream::new();
        outcome
    }

    /// Waits for the blocks for which the consumer owned a `Sender`, and then runs the finalizers.
    /// Returns `outcome` if that is an error, and otherwise the first error among these.
    pub(super) async fn finish(mut self, mut outcome: Result<()>) -> Result<()> {
        outcome = outcome.and(self.wait_for_indirect_targets().await);
        for finalizer in self.finalizers {
            outcome = outcome.clone().and(run_finalizer(finalizer, outcome).await);
        }
        outcome
    }
}

/// Awaits `finalizer`, and turns a panic in it into an error.
pub(super) async fn run_finalizer(finalizer: Finalizer, outcome: Result<()>) -> Result<()> {
    let mut last_step = catch(|| finalizer(outcome))?;
    poll_fn(|cx| {
        catch(|| last_step.as_mut().poll(cx)).unwrap_or_else(|panic| Poll::Ready(Err(panic)))
    })
    .await
}

/// Returns why `block` accepts no messages, which is `Closed` or its failure, or `None` if it is
/// open.
pub(super) fn closed_reason(block: &Block) -> Option<Error> {
    let state = block.inspect(0);
    let closed = || Error::from(ErrorKind::Closed).with_origin(block.name().clone());
    (state.phase != Phase::Open).then(|| state.cause.unwrap_or_else(closed))
}
