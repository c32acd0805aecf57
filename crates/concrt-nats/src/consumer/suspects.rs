//! Finds the job that ends its worker's process.
//!
//! All that outlasts a crash is the server's count of deliveries, and that rises alike for the
//! culprit and for each job that was held beside it. A job that is delivered more often than its
//! tries allow is a *suspect*, and from then on a delivery is made to mean one run by itself:
//!
//! - A worker keeps one suspect, lets its pipeline run empty, and starts no other job before it.
//! - It gives any others back, each with a longer delay, so that they come again one by one.
//! - It pulls one message at a time, at its start and after a suspect, until it has had a first
//!   delivery or none. The server delivers repeats first, so no suspect is waiting then.
//!
//! An innocent suspect is thus done within two or three more deliveries, while the culprit's count
//! goes on rising.

use std::time::Duration;

use super::jobs::Key;

/// No job is a suspect before it has been delivered this often, since each clean stop counts too.
const FEWEST_DELIVERIES: u32 = 5;
/// How many deliveries a suspect is given before it is set aside.
const CHANCES: u32 = 5;
/// The time between the suspects that are given back.
const SPACING: Duration = Duration::from_millis(50);

pub(super) struct Suspects {
    /// The most deliveries of a job that is no suspect.
    usual: u32,
    /// The one that it has kept, and whether that has started.
    kept: Option<(Key, bool)>,
    /// How many it has given back since it kept that.
    given_back: u32,
    may_be_waiting: bool,
}

/// What is to be done with a job that has arrived.
#[derive(Debug, PartialEq)]
pub(super) enum Arrival {
    Ordinary,
    Kept,
    GiveBack(Duration),
    SetAside,
}

impl Suspects {
    pub(super) fn new(tries: u32, max_deliver: u32) -> Self {
        let usual = tries.max(FEWEST_DELIVERIES);
        Self { usual, kept: None, given_back: 0, may_be_waiting: usual < max_deliver }
    }

    /// Decides on the job with `key`, at its `deliveries`th delivery, which may be its last.
    pub(super) fn judge(
        &mut self,
        key: Key,
        deliveries: u32,
        is_last: bool,
        can_set_aside: bool,
    ) -> Arrival {
        let excess = deliveries.saturating_sub(self.usual);
        self.may_be_waiting = excess > 0 || (self.may_be_waiting && deliveries > 1);
        if excess == 0 {
            Arrival::Ordinary
        } else if is_last {
            // After one more crash the server would keep it from all workers, and tell none.
            if can_set_aside { Arrival::SetAside } else { Arrival::Ordinary }
        } else if self.kept.is_some() {
            self.given_back += 1;
            Arrival::GiveBack(SPACING * self.given_back)
        } else if can_set_aside && excess.is_multiple_of(CHANCES + 1) {
            // A count that is far higher has risen where no suspects were kept apart, and proves
            // nothing. Such a job too gets its runs, until the next multiple.
            Arrival::SetAside
        } else {
            (self.kept, self.given_back) = (Some((key, false)), 0);
            Arrival::Kept
        }
    }

    /// How long a job with so many `deliveries`, which has run and waits to run again, must stay away
    /// from a suspect. Its count would otherwise keep pace with the culprit's.
    pub(super) fn absence(&self, deliveries: u32, ack_wait: Duration) -> Option<Duration> {
        (deliveries > self.usual).then(|| ack_wait.saturating_mul(CHANCES))
    }

    /// The most messages that a pull may ask for.
    pub(super) fn room(&self) -> usize {
        match self.kept {
            Some(_) => 0,
            None if self.may_be_waiting => 1,
            None => usize::MAX,
        }
    }

    /// Notes that a pull has expired. If it has brought a suspect, those given back are yet to come.
    pub(super) fn note_expiry(&mut self) {
        self.may_be_waiting = self.kept.is_some();
    }

    pub(super) fn has_one(&self) -> bool {
        self.kept.is_some()
    }

    /// Gives the one that it has kept, to be started.
    pub(super) fn start(&mut self) -> Option<Key> {
        let (key, has_started) = self.kept.as_mut()?;
        (!std::mem::replace(has_started, true)).then_some(*key)
    }

    pub(super) fn finish(&mut self, key: Key) {
        self.kept.take_if(|(kept, _)| *kept == key);
    }

    /// Stops keeping one apart, and gives that if it has not started.
    pub(super) fn release(&mut self) -> Option<Key> {
        self.kept.take().and_then(|(key, has_started)| (!has_started).then_some(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suspect_runs_five_times_before_it_is_set_aside() {
        let judge = |deliveries| Suspects::new(3, u32::MAX).judge(0, deliveries, false, true);
        let expected =
            [Arrival::Ordinary, Arrival::Kept, Arrival::Kept, Arrival::SetAside, Arrival::Kept];
        assert_eq!([5, 6, 10, 11, 200].map(judge), expected);
        assert_eq!(Suspects::new(3, u32::MAX).judge(0, 11, false, false), Arrival::Kept);
    }

    #[test]
    fn those_that_come_with_a_suspect_go_back_one_by_one() {
        let mut suspects = Suspects::new(5, u32::MAX);
        let expected = [Arrival::Kept, Arrival::GiveBack(SPACING), Arrival::GiveBack(SPACING * 2)];
        assert_eq!([0, 1, 2].map(|key| suspects.judge(key, 6, false, true)), expected);
        assert_eq!((suspects.room(), suspects.start(), suspects.start()), (0, Some(0), None));
        suspects.finish(0);
        assert_eq!(suspects.room(), 1);
    }
}
