//! The stages that gather messages into batches.

use std::hash::Hash;

use super::Pipeline;
use super::pacing::Appetite;
use super::stage::{Stage, Traits};
use crate::ops::{Batch, BatchByKey, Batching};
use crate::stage::Operators;

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    /// Adds a stage that gathers messages into batches. None is empty, and the last leaves when the
    /// input ends, even if that is in a failure.
    ///
    /// A batch that is old enough leaves only when the next stage could start on it, so a slow
    /// stage gets fewer and larger batches rather than a queue of small ones. The capacity counts
    /// messages, and a batch that fills a given one leaves. That of the next stage counts batches.
    ///
    /// ```
    /// use concrt_blocks::{Batching, Pipeline};
    ///
    /// let batches: Vec<_> = Pipeline::new(1..=5).batch(Batching::new(2)).collect()?;
    /// assert_eq!(batches, [&[1, 2][..], &[3, 4], &[5]]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "chunks", alias = "ready_chunks", alias = "groupedWithin")]
    pub fn batch(self, batching: Batching<T>) -> Pipeline<'env, Vec<T>> {
        let appetite = batching.fixed_size().map_or(Appetite::Unknown, Appetite::Each);
        self.then(Stage::anywhere("batch", Traits { appetite, ..traits(&batching) }, |settings| {
            Operators::one(Batch::new(batching.within(settings.capacity)))
        }))
    }

    /// As [`batch`](Self::batch), with a batch for each `key`. When those that are gathering fill
    /// the capacity the oldest leaves. That is 1024 by default, or twice a batch's size if that is
    /// more, so give it room for a batch of each key that is in use at one time. An eighth as many
    /// again may wait to be gathered. A batch that is past its age leaves before any younger one.
    ///
    /// ```
    /// use concrt_blocks::{Batching, Pipeline};
    ///
    /// let batches: Vec<_> = Pipeline::new(1..=5).batch_by_key(Batching::new(2), |n| n % 2).collect()?;
    /// assert_eq!(batches, [(1, vec![1, 3]), (0, vec![2, 4]), (1, vec![5])]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    pub fn batch_by_key<K: Hash + Eq + Clone + Send + 'static>(
        self,
        batching: Batching<T>,
        key: impl Fn(&T) -> K + Send + Sync + 'env,
    ) -> Pipeline<'env, (K, Vec<T>)> {
        self.then(Stage::anywhere("batch_by_key", traits(&batching), |settings| {
            settings.fix_capacity();
            let operator = BatchByKey::new(batching, settings.capacity, key);
            // With many keys it is always full, and would admit one message at a time.
            settings.extra_capacity = settings.capacity / 8;
            Operators::one(operator)
        }))
    }
}

fn traits<T>(batching: &Batching<T>) -> Traits {
    Traits {
        ample_capacity: batching.ample_capacity(),
        needs_timer: batching.has_age(),
        appetite: Appetite::Unknown,
        ..Traits::PLAIN
    }
}
