//! A `Behavior` as a stage.

use concrt_blocks::scheduler::{BoxError, ErrorKind};
use concrt_testing::send_all;

use super::*;

/// Emits the sum of its messages 10 ms after the first of them, and closes at a zero.
#[derive(Default)]
struct Sums(Option<u64>);

impl Behavior for Sums {
    type In = u64;
    type Out = u64;

    fn on_message(&mut self, n: u64, out: &mut Emitter<'_, u64>) -> Result<(), BoxError> {
        if n == 0 {
            out.close();
        } else if self.0.is_none() {
            out.set_timer(Some(ms(10)));
        }
        *self.0.get_or_insert(0) += n;
        Ok(())
    }

    fn on_timer(&mut self, out: &mut Emitter<'_, u64>) -> Result<(), BoxError> {
        if let Some(sum) = self.0.take() {
            out.emit(sum);
        }
        Ok(())
    }

    fn on_close(&mut self, out: &mut Emitter<'_, u64>) -> Result<(), BoxError> {
        self.on_timer(out)
    }
}

#[test]
fn a_custom_stage_gets_its_timer_and_its_close() {
    simulated(|| {
        let sums = at_times([1, 2, 20], 25).custom(Sums::default()).adaptive();
        assert_eq!(timed(sums, 0), [(11, 3), (25, 20)]);
    });
}

#[test]
fn a_custom_stage_that_closes_ends_the_run_unless_jobs_of_a_shared_queue_would_be_lost() {
    simulated(|| {
        let endless = Pipeline::new([5].into_iter().chain(std::iter::repeat(0)));
        assert_eq!(endless.custom(Sums::default()).collect::<Vec<_>>().unwrap(), [5]);

        let (sender, jobs) = channel(10);
        send_all(&sender, [5, 0, 6]);
        let run = Pipeline::from_source(&jobs).map(|job| job).custom(Sums::default());
        assert_eq!(run.for_each(drop).unwrap_err().kind(), ErrorKind::InvalidState);
    });
}

/// Keeps every message, raises its capacity up to 5, and at its close tells whether its input has
/// failed.
struct Hoard(usize);

impl Behavior for Hoard {
    type In = ();
    type Out = bool;

    fn on_message(&mut self, (): (), out: &mut Emitter<'_, bool>) -> Result<(), BoxError> {
        self.0 += 1;
        out.set_capacity(5.min(2 * self.0));
        Ok(())
    }

    fn on_close(&mut self, out: &mut Emitter<'_, bool>) -> Result<(), BoxError> {
        self.0 = 0;
        out.emit(out.has_input_failed());
        Ok(())
    }

    fn held(&self) -> usize {
        self.0
    }
}

#[test]
fn a_behavior_can_change_its_capacity() {
    simulated(|| {
        let hoard = BlockBuilder::new().capacity(1).custom(Hoard(0));
        let sends = (0..9).take_while(|_| hoard.send_async(()).timeout(ms(1)).block().is_ok());
        assert_eq!(sends.count(), 5);
    });
}

#[test]
fn a_behavior_learns_at_its_close_whether_its_input_has_failed() {
    simulated(|| {
        for end in [Ok(()), Err("lost")] {
            let results = Pipeline::try_new([Ok(()), end]).custom(Hoard(0)).start();
            assert_eq!(results.receive().unwrap(), end.is_err());
        }
    });
}
