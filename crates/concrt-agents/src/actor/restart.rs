//! How often an actor may fail.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// Whether an actor that fails starts afresh. A restart keeps the mailbox and the address, and
/// loses only the state and the message that was being handled. A panic in making the state is a
/// failure like any other.
///
/// ```
/// let patient = concrt_agents::Restart::at_most(3, std::time::Duration::from_secs(60));
/// assert_ne!(patient, concrt_agents::Restart::never());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Restart {
    times: u32,
    within: Duration,
}

impl Restart {
    /// The first failure is final.
    pub fn never() -> Self {
        Self::at_most(0, Duration::ZERO)
    }

    /// It restarts up to `times` times in any span of `within`. The next failure is final.
    pub fn at_most(times: u32, within: Duration) -> Self {
        Self { times, within }
    }

    /// `None` if it never restarts.
    pub(super) fn allowance(self) -> Option<Box<Allowance>> {
        (self.times > 0).then(|| Box::new(Allowance { policy: self, recent: VecDeque::new() }))
    }
}

pub(super) struct Allowance {
    policy: Restart,
    recent: VecDeque<Instant>,
}

impl Allowance {
    /// Uses up one restart, if there is one.
    pub(super) fn take(&mut self, now: Instant) -> bool {
        while self.recent.pop_front_if(|then| now - *then >= self.policy.within).is_some() {}
        let allowed = self.recent.len() < self.policy.times as usize;
        self.recent.extend(allowed.then_some(now));
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_restarts_no_longer_count() {
        let mut allowance = Restart::at_most(2, Duration::from_secs(10)).allowance().unwrap();
        let start = Instant::now();
        let allowed =
            [0, 5, 9, 10, 14, 15].map(|second| allowance.take(start + Duration::from_secs(second)));
        assert_eq!(allowed, [true, true, false, true, false, true]);
    }
}
