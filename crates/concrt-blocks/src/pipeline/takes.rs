//! The stages that end a pipeline early.

use super::Pipeline;
use super::stage::{Stage, Traits};
use crate::core::{Signal, signal};
use crate::ops::take;

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    /// Adds a stage that ends normally after `count` messages. It then stops the stages before it, and
    /// what they hold is discarded. A failure that would have come later is not reported.
    ///
    /// Through stages that give one result for each message, the source is asked for no more than `count`.
    ///
    /// ```
    /// let odd = concrt_blocks::Pipeline::new(0u64..).filter(|n| n % 2 == 1);
    /// assert_eq!(odd.take(3).collect::<Vec<_>>()?, [1, 3, 5]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    pub fn take(self, count: usize) -> Self {
        let traits = Traits { most: Some(count), ..Traits::PASSING };
        let operator = take(Some(count), |_: &T| true);
        if count > 0 {
            return self.serial("take", traits, operator);
        }
        self.then(Stage::new("take", traits, move |settings, assembly| {
            let block = assembly.serial(&settings, operator);
            assembly.when_wiring(move || signal(&*block, Signal::Close));
        }))
    }

    /// As [`take`](Self::take), up to the first message that `keep` does not want, which is dropped.
    ///
    /// ```
    /// let squares = concrt_blocks::Pipeline::new(1u64..).map(|n| n * n);
    /// assert_eq!(squares.take_while(|&square| square < 10).collect::<Vec<_>>()?, [1, 4, 9]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    pub fn take_while(self, keep: impl FnMut(&T) -> bool + Send + 'env) -> Self {
        self.serial("take_while", Traits::MAPPING, take(None, keep))
    }
}
