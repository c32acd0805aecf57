//! `Network::drain`, which finishes the work in a network, even one with a cycle, and then closes
//! it.

use concrt_blocks::scheduler::{BoxError, Context, ErrorKind, sim};
use concrt_blocks::*;
use concrt_testing::{MOMENT, collect, send_all, setup};

use crate::networks::named;

/// A job's number, and how many more laps of the cycle it needs.
type Job = (u32, u32);
type Lap = fn() -> (Inlet<Job>, Outlet<Job>);

fn ends(block: impl Target<In = Job> + Source<Out = Job>) -> (Inlet<Job>, Outlet<Job>) {
    (block.inlet().clone(), block.outlet().clone())
}

/// Holds every job until its input closes.
struct HoldUntilClose(Vec<Job>);

impl Behavior for HoldUntilClose {
    type In = Job;
    type Out = Job;

    fn on_message(&mut self, job: Job, _: &mut Emitter<'_, Job>) -> Result<(), BoxError> {
        self.0.push(job);
        Ok(())
    }

    fn on_close(&mut self, out: &mut Emitter<'_, Job>) -> Result<(), BoxError> {
        for job in self.0.drain(..) {
            out.emit(job);
        }
        Ok(())
    }
}

/// Blocks that gather a few jobs without producing a result, until a drain flushes them.
const GATHERERS: [Lap; 5] = [
    || ends(BlockBuilder::new().custom(HoldUntilClose(Vec::new()))),
    || {
        let batch = BlockBuilder::new().batch(50, None);
        let unbatch = BlockBuilder::new().flat_map(|all: Vec<Job>| all);
        batch.link_target(&unbatch).unwrap();
        (batch.inlet().clone(), unbatch.outlet().clone())
    },
    || ends(BlockBuilder::new().pipeline(|all| all.batch(Batching::new(50)).flat_map(|all| all))),
    || {
        let by_key =
            |all: Pipeline<'static, Job>| all.batch_by_key(Batching::new(50), |job| job.0 % 2);
        ends(BlockBuilder::new().pipeline(|all| by_key(all).flat_map(|(_, jobs)| jobs)))
    },
    || {
        let fold = |all: Pipeline<'static, Job>| {
            all.fold_by_key(2, None, |job| job.0, || 0, |laps, job| *laps = job.1)
        };
        ends(BlockBuilder::new().pipeline(fold))
    },
];

#[test]
fn what_is_gathered_goes_round_until_it_is_finished_in_whatever_order_the_links_were_made() {
    for (gatherer, first_link) in
        GATHERERS.into_iter().flat_map(|gatherer| (0..3).map(move |n| (gatherer, n)))
    {
        sim::check(8, || {
            let queue = UnboundedBuffer::new();
            let finished = UnboundedBuffer::new();
            let (inlet, outlet) = gatherer();
            let work = Transformer::new(|(number, laps): Job| (number, laps - 1));
            let again =
                || LinkOptions::new().filter(|job: &Job| job.1 > 0).overflow(Overflow::Grow);
            for link in (first_link..first_link + 3).map(|link| link % 3) {
                match link {
                    0 => queue.link_target(&inlet),
                    1 => outlet.link_target(&work),
                    _ => work.link_with(&queue, again()),
                }
                .unwrap();
            }
            work.link_target(&finished).unwrap();
            send_all(&queue, (0..7).map(|number| (number, 1 + number % 4)));
            let finished = finished.into_receiver();
            queue.network().drain().unwrap();
            let mut jobs = collect(&finished);
            jobs.sort_unstable();
            assert_eq!(jobs, (0..7).map(|number| (number, 0)).collect::<Vec<_>>());
        });
    }
}

#[test]
fn a_cycle_is_drained() {
    let _setup = setup(2);
    let split = named("split")
        .capacity(4)
        .flat_map(|n: u8| n.checked_sub(1).into_iter().flat_map(|n| [n, n]));
    split.link_with(&split, LinkOptions::new().overflow(Overflow::Grow)).unwrap();
    split.send(12).unwrap();
    split.network().drain().unwrap();
    assert_eq!(split.stats().processed, 8191);
    assert_eq!(split.send(1).unwrap_err().kind(), ErrorKind::Closed);
}

#[test]
fn draining_waits_for_messages_that_a_timer_throttles() {
    sim::check(20, || {
        let _setup = setup(2);
        for join_type in [JoinType::Greedy, JoinType::NonGreedy] {
            let queue = UnboundedBuffer::new();
            let ticks = Timer::repeating(MOMENT / 5, ());
            let count_down = BlockBuilder::new().flat_map(|((), n): ((), u8)| n.checked_sub(1));
            Join::new((&ticks, &queue), join_type).link_target(&count_down).unwrap();
            count_down.link_target(&queue).unwrap();
            queue.send(9).unwrap();
            ticks.start();
            queue.network().drain().unwrap();
            assert_eq!(count_down.stats().processed, 10);
        }
    });
}

#[test]
fn draining_ends_though_a_timer_lets_the_last_message_through_at_that_instant() {
    sim::check(200, || {
        let _setup = setup(2);
        let (queue, sink) = (UnboundedBuffer::new(), Call::new(drop));
        let ticks = Timer::repeating(MOMENT, ());
        Join::new((&ticks, &queue), JoinType::NonGreedy).link_target(&sink).unwrap();
        queue.send(1).unwrap();
        ticks.start();
        Context::sleep(MOMENT).unwrap();
        queue.network().drain_async().timeout(10 * MOMENT).block().unwrap();
        assert_eq!(sink.stats().processed, 1);
    });
}

#[test]
fn draining_passes_on_a_last_batch() {
    let _setup = setup(2);
    let head = UnboundedBuffer::new();
    let batch = BlockBuilder::new().batch(9, None);
    let tail = Transformer::new(|batch| batch);
    head.link_target(&batch).unwrap();
    batch.link_target(&tail).unwrap();
    send_all(&head, 0..3);
    tail.network().drain().unwrap();
    assert_eq!(collect(&tail), [[0, 1, 2]]);
}
