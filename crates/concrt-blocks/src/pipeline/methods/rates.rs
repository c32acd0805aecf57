//! The stages that delay messages, or drop some of them.

use std::time::Duration;

use crate::block::{Role, nonzero, positive};
use crate::ops::{Debounce, KeepLatest, Throttle};
use crate::pipeline::chain::Pipeline;
use crate::pipeline::options::{Consumption, StageProperties};
use crate::pipeline::stage::StageDefinition;
use crate::stage::Operators;

/// A stage that drops surplus messages by design.
const LOSSY: StageProperties =
    StageProperties { consumption: Consumption::WholeInput, ..StageProperties::BASE };

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    /// Adds a stage that passes on `count` messages `per` period, evenly spaced. It delays
    /// messages, and never drops any.
    ///
    /// The first message passes at once, and no interval of length `per` has more than `count`
    /// messages. A pause on either side is not followed by a large burst: the stage catches up on
    /// at most a tenth of a second, and emits a message only when the next stage is ready for it.
    /// If the next stage is a buffer, that is ready whenever it has room.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    ///
    /// let began = Instant::now();
    /// concrt_blocks::Pipeline::new(0..3).throttle(200, Duration::from_secs(1)).for_each(drop)?;
    /// assert!(began.elapsed() >= Duration::from_millis(10));
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Panics
    /// If `count` or `per` is 0.
    #[track_caller]
    #[doc(alias = "rate_limit")]
    pub fn throttle(self, count: u32, per: Duration) -> Self {
        positive("count", count as usize);
        let properties =
            StageProperties { role: Some(Role::Throttle), ..StageProperties::PASS_THROUGH };
        let operator = Throttle::<T>::new(count, nonzero("per", per));
        self.add_stage(StageDefinition::in_block("throttle", properties, |_| {
            Operators::one(operator)
        }))
    }

    /// Adds a stage that emits the latest message once no other has come for `quiet`, or when the
    /// input ends. The earlier messages are dropped, and counted as dropped.
    ///
    /// ```
    /// let typed = concrt_blocks::Pipeline::new(["c", "co", "con"]);
    /// let settled = typed.debounce(std::time::Duration::from_secs(60));
    /// assert_eq!(settled.collect::<Vec<_>>()?, ["con"]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    pub fn debounce(self, quiet: Duration) -> Self {
        let operator = Debounce::<T>::new(quiet);
        self.add_stage(StageDefinition::in_block("debounce", LOSSY, |_| Operators::one(operator)))
    }

    /// Adds a stage that never holds up its input. It keeps the newest `count` messages, and drops
    /// and counts the older ones. Until the input ends, a message is passed on only when the next
    /// stage is ready for it.
    ///
    /// ```
    /// let mut shown = Vec::new();
    /// let frames = concrt_blocks::Pipeline::new(0..=100_000);
    /// frames.keep_latest(1).for_each(|frame| shown.push(frame))?;
    /// assert!(shown.is_sorted() && shown.ends_with(&[100_000]));
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Panics
    /// If `count` is 0.
    #[track_caller]
    #[doc(alias = "conflate")]
    pub fn keep_latest(self, count: usize) -> Self {
        let operator = KeepLatest::<T>::new(positive("count", count));
        let stage = StageDefinition::in_block("keep_latest", LOSSY, move |settings| {
            // The kept messages, and the one that was emitted last, must not use up the input's
            // capacity.
            settings.extra_capacity = count.saturating_add(1);
            Operators::one(operator)
        });
        self.add_stage(stage)
    }
}
