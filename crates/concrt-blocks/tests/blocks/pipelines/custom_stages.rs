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
