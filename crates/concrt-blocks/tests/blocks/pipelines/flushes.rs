//! A flush waits for the messages in flight, and leaves the run open.

use concrt_blocks::scheduler::{BoxError, ErrorKind, Result};
use concrt_testing::threads::{Thread, spawn};

use super::*;

/// Runs `pipeline` into `consumer` on a thread of its own, and returns its network once the
/// sources are linked too.
fn run<T: Send + 'static>(
    pipeline: Pipeline<'static, T>,
    consumer: impl FnMut(T) -> Result<(), BoxError> + Send + 'static,
) -> (Network, Thread<Result<()>>) {
    let (keep, kept) = channel(1);
    let pipeline = pipeline.with_network(move |network| keep.try_send(network).unwrap());
    let thread = spawn(move || pipeline.try_for_each(consumer));
    sim::settle();
    (kept.receive().unwrap(), thread)
}

#[test]
fn a_flush_passes_through_a_merge_calls_a_batch_and_the_consumer() {
    sim::check(100, || {
        let _setup = concrt_testing::setup(2);
        let [(left, from_left), (right, from_right)] = [(); 2].map(|()| channel(8));
        let sides = [&from_left, &from_right].map(|side| Pipeline::from_source(side).map(|n| n));
        let [first, second] = sides;
        let batches = first.merge(second).par_map(2, taking(3)).batch(Batching::new(100));
        let consumed = Arc::new(Mutex::new(0));
        let count = consumed.clone();
        let (network, thread) = run(batches, move |batch: Vec<u32>| {
            sleep(5);
            *count.lock().unwrap() += batch.iter().sum::<u32>();
            Ok(())
        });
        for round in 1..=3 {
            left.send(1).and(right.send(10)).unwrap();
            network.flush().unwrap();
            assert_eq!(*consumed.lock().unwrap(), 11 * round);
        }
        drop((left, right));
        thread.join().unwrap().unwrap();
        assert_eq!(network.flush().unwrap_err().kind(), ErrorKind::Closed);
    });
}

#[test]
fn a_flush_does_not_succeed_after_a_message_has_failed() {
    for fails_in_consumer in [false, true] {
        simulated(|| {
            let check = move |is_consumer| {
                if is_consumer == fails_in_consumer { Err("bad".into()) } else { Ok(()) }
            };
            let (sender, messages) = channel(8);
            let stages = Pipeline::from_source(&messages).try_map(move |()| check(false));
            let (network, thread) = run(stages, move |()| check(true));
            sender.send(()).unwrap();
            network.flush().unwrap_err();
            thread.join().unwrap().unwrap_err();
        });
    }
}
