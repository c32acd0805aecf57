//! `for_each_async` and `send_to_async`, which run a pipeline for an async caller.

use std::pin::pin;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use concrt_blocks::scheduler::{ErrorKind, Event, block_on};
use concrt_testing::{Patiently, assert_says, poll_once, send_all};

use super::*;

#[test]
fn for_each_async_keeps_its_width_in_flight_and_finishes_the_futures_before_a_failure() {
    simulated(|| {
        let now = stopwatch();
        let finished = Arc::new(AtomicU32::new(0));
        let counter = finished.clone();
        let run = Pipeline::new(0..).for_each_async(10, move |n| {
            let counter = counter.clone();
            async move {
                if n >= 25 {
                    return Err(format!("number {n}").into());
                }
                Context::sleep_async(ms(10)).await?;
                counter.fetch_add(1, Relaxed);
                Ok(())
            }
        });
        assert_says(&block_on(run).unwrap_err(), &["for_each_async@", "number 25"]);
        assert_eq!((finished.load(Relaxed), now()), (25, 30));
    });
}

#[test]
fn dropping_send_to_async_cancels_its_target_runs_its_finalizer_and_spares_its_source() {
    simulated(|| {
        let (sender, jobs) = channel(4);
        let (target, written) = writer("writer");
        let is_final = Event::new();
        let finalizer = is_final.clone();
        let pipeline = Pipeline::from_source(&jobs).map(|n| n).finally(async move {
            finalizer.set();
            Ok(())
        });
        let other_reader = jobs.clone();
        {
            let mut run = pin!(pipeline.send_to_async(&target));
            assert!(poll_once(&mut run).is_pending());
            send_all(&sender, [1, 2]);
            sleep(10);
        }
        is_final.wait_async().patiently().unwrap();
        assert_eq!(target.wait().unwrap_err().kind(), ErrorKind::Canceled);
        assert_eq!(*written.lock().unwrap(), (vec![1, 2], false));
        send_all(&sender, [3]);
        assert_eq!(other_reader.receive().unwrap(), 3);
    });
}

#[test]
fn send_to_async_does_nothing_until_it_is_polled_and_reports_a_closed_target() {
    simulated(|| {
        let (target, written) = writer("writer");
        drop(Pipeline::new([1]).send_to_async(&target));
        block_on(Pipeline::new([2, 3]).send_to_async(&target)).unwrap();
        assert_eq!(*written.lock().unwrap(), (vec![2, 3], true));
        let error = block_on(Pipeline::new([4]).send_to_async(&target)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidState);
    });
}

#[test]
fn a_batch_before_send_to_async_fills_while_the_target_is_busy() {
    simulated(|| {
        let target = Call::new(|_: Vec<u64>| sleep(50));
        let batches = at_times(0..100, 100).batch(Batching::new(1000).max_age(Duration::ZERO));
        block_on(batches.send_to_async(&target)).unwrap();
        assert!(target.stats().processed <= 4, "{:?}", target.stats());
    });
}
