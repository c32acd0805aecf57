//! The user's blocks that a run sends to, and how its end reaches them.
//!
//! The run is an input of each, and ends those inputs only when its own outcome is known. So no
//! target takes its last step, such as a commit, for a run that has yet to fail.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Waker;

use concrt_scheduler::internal::{Listener, wait_for};
use concrt_scheduler::{Error, ErrorKind, Event, Result};

use super::Pipeline;
use super::assembly::{refusal, unwirable};
use crate::api::Await;
use crate::core::{
    Condition, Ending, Endpoint, Flush, Inlet, Node, Phase, Side, Signal, Watch, sends_to, signal,
    waker,
};

/// The last thing that a run waits for.
pub(super) type Epilogue = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

/// Has the run await `epilogue` after its stages and targets, however they ended. Its error counts if
/// there is no other.
pub fn finally<'env, T: Send + 'static>(
    mut pipeline: Pipeline<'env, T>,
    epilogue: impl Future<Output = Result<()>> + Send + 'static,
) -> Pipeline<'env, T> {
    pipeline.last().epilogues.push(Box::pin(epilogue));
    pipeline
}

/// The run as an input of one target.
pub(super) struct Feed {
    input: Arc<Endpoint>,
    has_run: bool,
}

impl Feed {
    #[track_caller]
    pub(super) fn of<T>(target: &Inlet<T>) -> Self {
        Self { input: Endpoint::new(target.port.node(), Side::Sender), has_run: false }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        if self.has_run { self.input.fail_if_panicking() } else { self.input.end(Ending::Unlinked) }
    }
}

#[derive(Default)]
pub(super) struct Targets {
    /// In the order of the stages.
    feeds: Vec<Feed>,
    /// The stages that send to them.
    senders: Vec<Arc<dyn Node>>,
    /// They last as long as the run.
    watches: Vec<Box<dyn Send>>,
    pub(super) epilogues: Vec<Epilogue>,
}

impl Targets {
    /// Whether [`end`](Self::end) has anything to do.
    pub(super) fn outlast_stages(&self) -> bool {
        !self.feeds.is_empty() || !self.epilogues.is_empty()
    }

    pub(super) fn add(&mut self, mut feed: Feed) {
        feed.has_run = true;
        self.feeds.push(feed);
    }

    /// Fails if one of them is not open.
    pub(super) fn check(&self) -> Result<()> {
        match self.feeds.iter().find_map(|feed| refusal(&**feed.input.node())) {
            Some(closed) if closed.kind() == ErrorKind::Closed => Err(unwirable(&closed)),
            failure => failure.map_or(Ok(()), Err),
        }
    }

    /// Notes that `stage` sends to `target`, whose failure is to halt it even while it has nothing to send.
    pub(super) fn add_sender(&mut self, stage: Arc<dyn Node>, target: Arc<dyn Node>) {
        sends_to(&stage, &target);
        let mut watch = Watch::new(target.clone(), Condition::Failed);
        self.senders.push(stage.clone());
        let halt = waker(move || {
            if let Some(cause) = target.inspect(0).cause {
                signal(&*stage, Signal::Fail(Phase::Halted, cause));
            }
        });
        if watch.poll(&halt).is_ready() {
            halt.wake();
        }
        self.watches.push(Box::new(watch));
    }

    /// Has the waker that `make` gives woken, on the thread that sets one of `events` during the run.
    pub(super) fn when_set(&mut self, events: Vec<Event>, make: impl FnOnce() -> Waker) {
        let Some(waker) = (!events.is_empty()).then(make) else { return };
        for mut listener in events.into_iter().map(Listener::new) {
            if listener.poll_set(&waker).is_ready() {
                waker.wake_by_ref();
            }
            self.watches.push(Box::new(listener));
        }
    }

    /// Stops the stages that send to them, but for the pipeline's `last`, which has yet to be read.
    pub(super) fn stop_senders(&self, last: &Arc<dyn Node>) {
        let earlier = self.senders.iter().filter(|stage| !Arc::ptr_eq(stage, last));
        earlier.for_each(|stage| signal(&**stage, Signal::Stop));
    }

    /// Passes on the failure of a run that nobody can wait for.
    pub(super) fn fail(self, cause: &Error) {
        self.feeds.iter().for_each(|feed| feed.input.end(Ending::Failed(cause.clone())));
    }

    /// Passes on the `outcome` of a run whose stages are ending, and waits until the targets have
    /// processed what they were given. One's failure becomes the outcome for those that have not ended.
    pub(super) async fn end(mut self, mut outcome: Result<()>) -> Result<()> {
        self.watches.clear();
        for stage in self.senders {
            _ = wait_for(Await::new(stage, Condition::Through, &"for the end of")).await;
        }
        let targets: Vec<_> = self.feeds.iter().map(|feed| feed.input.node().clone()).collect();
        for target in &targets {
            if outcome.is_ok() {
                outcome = wait_for(Flush::of(&**target)).await;
            }
        }
        for (feed, target) in self.feeds.into_iter().zip(targets) {
            feed.input.end(outcome.clone().map_or_else(Ending::Failed, |()| Ending::Normal));
            // One that has other inputs stays open.
            if refusal(&*target).is_some() {
                let done = Await::new(target.last_part(), Condition::Done, &"for the end of");
                outcome = outcome.and(wait_for(done).await);
            }
        }
        for epilogue in self.epilogues {
            outcome = outcome.and(epilogue.await);
        }
        outcome
    }
}
