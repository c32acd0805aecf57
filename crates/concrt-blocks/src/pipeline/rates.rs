//! The stages that slow a flow down, or thin it out.

use std::time::Duration;

use super::Pipeline;
use super::pacing::Appetite;
use super::stage::{Stage, Traits};
use crate::block::{Role, nonzero, positive};
use crate::ops::{Debounce, KeepLatest, Throttle};
use crate::stage::Operators;

const THINNING: Traits = Traits { appetite: Appetite::All, ..Traits::PLAIN };

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    /// Adds a stage that lets `count` messages pass `per` period, evenly spaced. It delays and
    /// never drops.
    ///
    /// The first passes at once, and no stretch of one period holds more than `count`. It saves up
    /// for at most a tenth of a second, and gives messages only when the next stage could start on
    /// one, so no pause on either side is followed by a burst. A buffer as the next stage takes
    /// them while it has room.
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
        let traits = Traits { role: Some(Role::Throttle), ..Traits::PASSING };
        let operator = Throttle::<T>::new(count, nonzero("per", per));
        self.then(Stage::new("throttle", traits, |settings, assembly| {
            _ = assembly.stage(settings, Operators::one(operator))
        }))
    }

    /// Adds a stage that gives the latest message once no other has come for `quiet`, or when the
    /// input ends. The others count as dropped.
    ///
    /// ```
    /// let typed = concrt_blocks::Pipeline::new(["c", "co", "con"]);
    /// assert_eq!(typed.debounce(std::time::Duration::from_secs(60)).collect::<Vec<_>>()?, ["con"]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    pub fn debounce(self, quiet: Duration) -> Self {
        self.then(Stage::new("debounce", THINNING, move |settings, assembly| {
            assembly.stage(settings, Operators::one(Debounce::<T>::new(quiet)));
        }))
    }

    /// Adds a stage that never holds up its input. It keeps the newest `count` messages and counts
    /// the others as dropped. The next stage takes from it only what it can start on, until the
    /// input ends.
    ///
    /// ```
    /// let mut shown = Vec::new();
    /// concrt_blocks::Pipeline::new(0..=100_000).keep_latest(1).for_each(|frame| shown.push(frame))?;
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
        self.then(Stage::new("keep_latest", THINNING, move |mut settings, assembly| {
            // Those that it keeps, and the one that it has given, leave the whole capacity to the
            // input.
            settings.extra_capacity = count.saturating_add(1);
            assembly.stage(settings, Operators::one(operator));
        }))
    }
}
