//! The stages that send to a block beside the chain.

use super::Pipeline;
use super::stage::{Stage, Traits};
use super::targets::Feed;
use crate::api::Target;
use crate::ops::divert;
use crate::stage::Operators;

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    /// Adds a stage that sends a copy of each message to `target`, unless its filter declines that.
    ///
    /// The target is part of the job. It sets the pace, its failure fails the run, and the run
    /// returns only once it has processed all that it was given. That includes an actor's handler,
    /// and the blocks behind it, but not what is held up by results that nobody has read yet. From
    /// this call on the pipeline is one of its inputs, which ends or fails when the whole run has.
    /// So the target closes then, unless it has another input: keep a [`Sender`](crate::Sender) of
    /// one that is to serve several runs.
    ///
    /// ```
    /// use concrt_blocks::{Pipeline, Source, UnboundedBuffer};
    ///
    /// let audit = UnboundedBuffer::new();
    /// let doubled: Vec<_> = Pipeline::new([1, 2]).tee(&audit).map(|n| n * 2).collect()?;
    /// assert_eq!(doubled, [2, 4]);
    /// assert_eq!(audit.into_receiver().into_iter().collect::<Result<Vec<_>, _>>()?, [1, 2]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "alsoTo")]
    pub fn tee(self, target: &dyn Target<In = T>) -> Self
    where
        T: Clone,
    {
        self.branch("tee", Traits::PASSING, target, |message| {
            (Some(message.clone()), Some(message))
        })
    }

    #[track_caller]
    fn branch<S: Send + 'static, U: Send + 'static>(
        self,
        kind: &'static str,
        traits: Traits,
        target: &dyn Target<In = S>,
        split: impl Fn(T) -> (Option<S>, Option<U>) + Send + 'static,
    ) -> Pipeline<'env, U> {
        let (feed, inlet) = (Feed::of(target.inlet()), target.inlet().clone());
        let entered = feed.entered.clone();
        let stage = Stage::new(kind, traits, |settings, assembly| {
            let target = inlet.block().clone();
            let block = assembly.stage(settings, Operators::one(divert(inlet, entered, split)));
            assembly.targets.add_sender(block, target);
        });
        self.then(Stage { feeds: vec![feed], ..stage })
    }
}

impl<'env, T: Send + 'static, E: Send + 'static> Pipeline<'env, Result<T, E>> {
    /// Adds a stage that sends each `Err` to `target` and passes on each `Ok`. The target is part
    /// of the job as that of [`tee`](Self::tee) is, so it has dealt with every error by the time
    /// the run returns.
    ///
    /// ```
    /// use concrt_blocks::{Block, Call, Pipeline};
    ///
    /// let rejects = Call::new(|error| eprintln!("{error}"));
    /// let numbers: Vec<u8> = Pipeline::new(["1", "two", "3"]).map(str::parse).divert_errors(&rejects).collect()?;
    /// assert_eq!((numbers, rejects.stats().processed), (vec![1, 3], 1));
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "dead_letters", alias = "divertTo")]
    pub fn divert_errors(self, target: &dyn Target<In = E>) -> Pipeline<'env, T> {
        self.branch("divert_errors", Traits::PLAIN, target, |message| match message {
            Ok(result) => (None, Some(result)),
            Err(error) => (Some(error), None),
        })
    }
}
