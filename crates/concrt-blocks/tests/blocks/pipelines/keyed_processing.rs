//! `process_by_key`, and the expiry of its keys.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use concrt_blocks::scheduler::{BoxError, ErrorKind};
use concrt_testing::assert_says;

use super::*;

/// Counts the messages of each key, which is a message's last digit, and emits each last count.
fn counts(numbers: Pipeline<'_, u64>) -> Pipeline<'_, (u64, u32)> {
    numbers.process_by_key(2, |n| n % 10, count, emit_count)
}

fn count<T>(
    _: &u64,
    count: &mut Option<u32>,
    _: u64,
    _: &mut Emitter<'_, T>,
) -> Result<(), BoxError> {
    *count.get_or_insert(0) += 1;
    Ok(())
}

fn emit_count(key: u64, count: u32, out: &mut Emitter<'_, (u64, u32)>) -> Result<(), BoxError> {
    out.emit((key, count));
    Ok(())
}

#[test]
fn a_key_expires_when_it_has_been_idle_and_then_begins_afresh() {
    simulated(|| {
        let expiring = counts(at_times([1, 12, 51, 101, 301], 350)).expire_after(ms(80));
        assert_eq!(timed(expiring, 0), [(92, (2, 1)), (181, (1, 3)), (350, (1, 1))]);
    });
}

#[test]
fn keys_that_expire_close_together_share_a_sweep_and_none_is_early() {
    simulated(|| {
        let expired = timed(counts(at_times(1..=9, 200)).expire_after(ms(80)), 0);
        assert_eq!(
            Vec::from_iter(expired.iter().map(|&(time, _)| time)),
            [81, 91, 91, 91, 91, 91, 91, 91, 91]
        );
    });
}

#[test]
fn every_message_is_counted_once_while_keys_expire_under_a_slow_consumer() {
    simulated(|| {
        let numbers = Pipeline::new(0..600).map(|n| if n % 7 == 0 { taking(1)(n) } else { n });
        let expiring = numbers.process_by_key(3, |n| n * n % 53, count, emit_count);
        let results = timed(expiring.expire_after(ms(2)).capacity(8), 1);
        assert!(results.len() > 53);
        assert_eq!(results.iter().map(|(_, (_, count))| count).sum::<u32>(), 600);
    });
}

#[test]
fn the_last_states_are_finished_only_as_there_is_room() {
    simulated(|| {
        let finished = AtomicU32::new(0);
        let finish = |key, count, out: &mut Emitter<'_, _>| {
            finished.fetch_add(1, Relaxed);
            emit_count(key, count, out)
        };
        let states = Pipeline::new(0..300).process_by_key(2, |&n| n, count, finish).capacity(4);
        let taken = states.fold(0, |taken, _| {
            assert!(finished.load(Relaxed) < taking(1)(taken) + 20);
            taken + 1
        });
        assert_eq!(taken.unwrap(), 300);
    });
}

#[test]
fn no_state_is_finished_after_a_failure_and_an_error_of_finish_fails_the_run_or_is_skipped() {
    simulated(|| {
        let failing = Pipeline::try_new([Ok(1), Err("unplugged")]);
        let error = counts(failing).expire_after(ms(5)).for_each(|_| unreachable!()).unwrap_err();
        assert_says(&error, &["unplugged"]);

        let finish = |key, count, out: &mut Emitter<'_, _>| match key {
            0 => Err("zero".into()),
            1 => planted(),
            _ => emit_count(key, count, out),
        };
        let states = || Pipeline::new(0..4).process_by_key(2, |&n| n, count, finish);
        assert_says(&states().for_each(drop).unwrap_err(), &["process_by_key@", "zero"]);
        assert_eq!(states().skip_errors().collect::<Vec<_>>().unwrap(), [(2, 1), (3, 1)]);
    });
}

#[test]
fn a_timer_and_an_expiry_that_nothing_would_honor_are_refused() {
    simulated(|| {
        let set_timer = |_: &_, _: &mut Option<u32>, _, out: &mut Emitter<'_, _>| {
            out.set_timer(Some(ms(1)));
            Ok(())
        };
        let timers = Pipeline::new(0..4).process_by_key(2, |&n| n, set_timer, emit_count);
        assert_says(&timers.for_each(drop).unwrap_err(), &["`set_timer` does not fit"]);

        let error = Pipeline::new(0..4).map(|n| n).expire_after(ms(1)).for_each(drop).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidState);
    });
}
