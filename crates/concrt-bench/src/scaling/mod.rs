//! How concrt's cost grows with one parameter at a time, to find sudden jumps.

mod break_even;
pub mod growth;

use std::sync::{Arc, Barrier};
use std::thread;

use concrt::BoxError;
use concrt::agents::{ActorContext, Reply};
use concrt::prelude::*;

use crate::harness::{self, Checksum, Settings, median};
use crate::workloads::{churn, folding, summing};

/// A title, the values of the parameter, and a function that measures one value.
type Sweep = (&'static str, &'static [usize], fn(usize) -> f64);

const WORKERS: &[usize] = &[1, 2, 16, 64];

pub fn run(settings: &Settings) {
    let sweeps: [Sweep; _] = [
        ("stages: ns per message and stage", &[1, 4, 10, 30, 100], |stages| {
            chain::<1>(stages, 1024, 1_000_000) / stages as f64
        }),
        ("bytes: ns per message through 4 stages", &[8, 64, 1024, 16_384, 65_536], bytes),
        ("capacity: ns per message through 4 stages", &[1, 4, 16, 128, 1024, 65_536], |capacity| {
            chain::<1>(4, capacity, (capacity as u64 * 10_000).clamp(100_000, 2_000_000))
        }),
        ("producers: ns per message", &[1, 2, 4, 16, 64], producers),
        (
            "work in ns: two stages' speed over a serial loop's",
            &[0, 100, 1000, 10_000, 100_000, 1_000_000],
            break_even::two_stages,
        ),
        (
            "work in ns: a parallel map's speed over a serial loop's",
            &[0, 10, 30, 100, 1000],
            break_even::parallel_map,
        ),
        (
            "work in ns for each line: speed over a serial loop's",
            &[0, 10, 30, 100, 1000],
            break_even::line_work,
        ),
        (
            "work in µs in a whole job on lines: speed over a serial loop's",
            &[10, 30, 100, 300, 1000, 10_000],
            break_even::job_length,
        ),
        (
            "work in ns for each node of a tree: speed over a serial loop's",
            &[100, 1000, 3000, 10_000, 100_000],
            break_even::tree_walk,
        ),
        ("workers: ns per message through 4 stages", WORKERS, |workers| {
            on(workers, || chain::<1>(4, 1024, 2_000_000))
        }),
        ("workers: ns per item of 2 µs in as many lanes", WORKERS, |workers| {
            on(workers, || lanes(workers))
        }),
        ("workers: ns per message to 1000 actors", WORKERS, |workers| on(workers, actors)),
        ("workers: ns per task spawned inside", WORKERS, tasks),
    ];
    for (title, sizes, measure) in sweeps
        .into_iter()
        .filter(|sweep| settings.only.as_ref().is_none_or(|only| sweep.0.starts_with(only)))
    {
        println!("{title}");
        for &size in sizes {
            println!(
                "  {size:>9} {:>10.2}",
                median(&mut (0..settings.rounds).map(|_| measure(size)).collect::<Vec<_>>())
            );
        }
    }
}

fn time(items: u64, expected: Checksum, run: impl FnOnce() -> Checksum) -> f64 {
    harness::time(items, expected, run).value
}

/// Messages of `WORDS` × 8 bytes, held by value.
fn chain<const WORDS: usize>(stages: usize, capacity: usize, count: u64) -> f64 {
    time(count, Checksum::of((0..count).map(|n| n + stages as u64)), || {
        let (sink, sum) = summing(|message: [u64; WORDS]| message[0]);
        let first = (0..stages).fold(sink.inlet().clone(), |next, _| {
            let stage =
                BlockBuilder::new().capacity(capacity).transform(|mut message: [u64; WORDS]| {
                    message[0] += 1;
                    message
                });
            stage.link_target(&next).expect("the queue is open");
            stage.inlet().clone()
        });
        let sender = first.into_sender();
        (0..count).for_each(|n| sender.send([n; WORDS]).expect("the queue is open"));
        drop(sender);
        sum.receive().expect("nothing fails")
    })
}

fn bytes(size: usize) -> f64 {
    let chain = match size {
        8 => chain::<1>,
        64 => chain::<8>,
        1024 => chain::<128>,
        16_384 => chain::<2048>,
        _ => chain::<8192>,
    };
    chain(4, 1024, (200_000_000 / size as u64).min(1_000_000))
}

fn producers(count: usize) -> f64 {
    let each = 20_000_000 / count as u64;
    time(each * count as u64, Checksum(each * count as u64), || {
        let (sink, sum) = folding(0, |sum: &mut u64, n: u64| *sum += n);
        let start = Arc::new(Barrier::new(count));
        for (sender, start) in std::iter::repeat_n((sink.into_sender(), start), count) {
            thread::spawn(move || {
                start.wait();
                (0..each).for_each(|_| sender.send(1).expect("the queue is open"));
            });
        }
        Checksum(sum.receive().expect("nothing fails"))
    })
}

/// A scheduler with exactly `workers` workers, whatever the machine.
fn scheduler(workers: usize) -> Scheduler {
    let policy = Policy::new().with_min_concurrency(workers).with_max_concurrency(workers);
    Scheduler::new(policy).expect("the settings are valid")
}

fn on(workers: usize, measure: impl FnOnce() -> f64) -> f64 {
    let _current = scheduler(workers).attach();
    measure()
}

fn lanes(width: usize) -> f64 {
    let items = 0..100_000;
    let work = |n| churn(n, 1200);
    time(items.end, Checksum::of(items.clone().map(work)), || {
        let results = Pipeline::new(items).par_map(width, work).collect::<Vec<_>>();
        Checksum::of(results.expect("nothing fails"))
    })
}

fn actors() -> f64 {
    const EACH: u64 = 500;
    let tallies = Vec::from_iter((0..1000).map(|_| Address::spawn(Tally(0))));
    time(1000 * EACH, Checksum::of([EACH; 1000]), || {
        let round =
            || tallies.iter().try_for_each(|tally| tally.send(None)).expect("the actors are alive");
        (0..EACH).for_each(|_| round());
        Checksum::of(tallies.iter().map(|tally| tally.ask(Some).expect("the actor is alive")))
    })
}

/// Counts the messages that ask nothing.
struct Tally(u64);

impl Actor for Tally {
    type Message = Option<Reply<u64>>;

    async fn handle(
        &mut self,
        reply: Self::Message,
        _: &ActorContext<Self::Message>,
    ) -> Result<(), BoxError> {
        match reply {
            Some(reply) => reply.send(self.0),
            None => self.0 += 1,
        }
        Ok(())
    }
}

fn tasks(workers: usize) -> f64 {
    /// Each task spawns two, down to `depth` 0.
    fn tree(depth: u32) {
        (0..if depth > 0 { 2 } else { 0 })
            .for_each(|_| CurrentScheduler::schedule_task(move || tree(depth - 1)));
    }
    let scheduler = scheduler(workers);
    let ended = Event::new();
    scheduler.register_shutdown_event(&ended);
    time((1 << 21) - 1, Checksum::default(), || {
        scheduler.schedule_task(|| tree(20));
        drop(scheduler);
        ended.wait().expect("this thread may block");
        Checksum::default()
    })
}
