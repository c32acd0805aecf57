//! The stages that end a pipeline early.

use super::Pipeline;
use super::pacing::Appetite;
use super::stage::{Stage, Traits};
use crate::ops::take;
use crate::stage::Operators;

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    /// Adds a stage that ends normally after `count` messages. It then stops the stages before it,
    /// and what they hold is discarded. A failure that would have come later is not reported,
    /// unless it has failed a block that the failing function holds the last `Sender` of.
    ///
    /// From a queue that others can read, it takes no more than the same chain of iterators would.
    /// After a stage whose number of results cannot be known, such as a flat map, that means one
    /// job at a time. The sides of a [`merge`](Self::merge) take turns to pull. An iterator is read
    /// ahead, unless each stage up to here gives one result for each message.
    ///
    /// ```
    /// let odd = concrt_blocks::Pipeline::new(0u64..).filter(|n| n % 2 == 1);
    /// assert_eq!(odd.take(3).collect::<Vec<_>>()?, [1, 3, 5]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    pub fn take(self, count: usize) -> Self {
        let traits = Traits { appetite: Appetite::Take(count), ..Traits::PASSING };
        let operator = take(Some(count), |_: &T| true);
        if count > 0 {
            return self.serial("take", traits, operator);
        }
        self.then(Stage::new("take", traits, move |settings, assembly| {
            let block = assembly.stage(settings, Operators::one(operator));
            assembly.when_wiring(move || block.close());
        }))
    }

    /// As [`take`](Self::take), up to the first message that `keep` does not want, which is
    /// dropped. From a queue that others can read, it takes one job at a time.
    ///
    /// ```
    /// let squares = concrt_blocks::Pipeline::new(1u64..).map(|n| n * n);
    /// assert_eq!(squares.take_while(|&square| square < 10).collect::<Vec<_>>()?, [1, 4, 9]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    pub fn take_while(self, keep: impl FnMut(&T) -> bool + Send + 'env) -> Self {
        let traits = Traits { appetite: Appetite::TakeWhile, ..Traits::MAPPING };
        self.serial("take_while", traits, take(None, keep))
    }
}
