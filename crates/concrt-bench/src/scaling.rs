//! How our cost grows with one thing at a time, to find cliffs.

use std::thread;
use std::time::{Duration, Instant};

use concrt::blocks::Outlet;
use concrt::prelude::*;

use crate::harness::{self, Checksum, Settings, median};
use crate::workloads::{churn, folding, summing};

type Sweep = (&'static str, &'static [usize], fn(usize) -> f64);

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
            overlap,
        ),
        ("timers: ns to build, start, fire and end one", &[10, 1000, 100_000], timers),
        (
            "blocks: ns to build, pass, end and drop one of a chain",
            &[1000, 10_000, 100_000],
            blocks,
        ),
        ("links: ns for one into and one out of a single block", &[100, 1000, 10_000], links),
        ("workers: ns per message through 4 stages", &[1, 2, 4, 16, 64], |workers| {
            let _current = CurrentScheduler::create(Policy::new().with_max_concurrency(workers))
                .expect("it is valid");
            chain::<1>(4, 1024, 2_000_000)
        }),
        ("workers: ns per task spawned inside", &[1, 2, 4, 16, 64], tasks),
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
            stage.link_target(&next).expect("it is open");
            stage.inlet().clone()
        });
        let sender = first.into_sender();
        (0..count).for_each(|n| sender.send([n; WORDS]).expect("it is open"));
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
    let each = 2_000_000 / count as u64;
    time(each * count as u64, Checksum(each * count as u64), || {
        let (sink, sum) = folding(0, |sum: &mut u64, n: u64| *sum += n);
        for sender in std::iter::repeat_n(sink.into_sender(), count) {
            thread::spawn(move || (0..each).for_each(|_| sender.send(1).expect("it is open")));
        }
        Checksum(sum.receive().expect("nothing fails"))
    })
}

fn overlap(nanos: usize) -> f64 {
    let step = Instant::now();
    std::hint::black_box(churn(1, 1_000_000));
    let steps = (nanos as f64 * 1e6 / step.elapsed().as_nanos() as f64) as u64;
    let count = (100_000_000 / (nanos as u64 + 50)).max(200);
    let work = |n| churn(n, steps);

    let start = Instant::now();
    let expected = Checksum::of((0..count).map(work).map(work));
    let serial = start.elapsed().as_nanos() as f64;
    serial
        / time(1, expected, || {
            let mut sum = Checksum::default();
            Pipeline::new(0..count)
                .map(work)
                .map(work)
                .for_each(|n| sum.add(n))
                .expect("nothing fails");
            sum
        })
}

fn timers(count: usize) -> f64 {
    time(count as u64, Checksum(count as u64), || {
        let (sink, sum) = folding(0, |sum: &mut u64, n: u64| *sum += n);
        let timer = |index| Timer::once(Duration::from_nanos(index as u64 % 1000), 1);
        let timers: Vec<_> = (0..count).map(timer).collect();
        timers.iter().for_each(|timer| _ = timer.link_target(&sink).expect("it is open"));
        timers.iter().for_each(Timer::start);
        Checksum(sum.receive().expect("nothing fails"))
    })
}

/// One chain for each way to end.
fn blocks(count: usize) -> f64 {
    type Ending = fn(&Transformer<u64, u64>, &Outlet<u64>);
    let endings: [Ending; _] = [
        |head, _| head.close(),
        |head, _| head.cancel(),
        |_, tail| tail.into_receiver().fail("it has seen enough"),
    ];
    let run = |end: Ending| {
        let head = Transformer::new(|n| n);
        let tail = (0..count).fold(head.outlet().clone(), |last, _| {
            let next = Transformer::new(|n| n + 1);
            last.link_target(&next).expect("it is open");
            next.outlet().clone()
        });
        head.send(0).expect("it is open");
        let hops = tail.receive().expect("nothing has failed");
        end(&head, &tail);
        tail.receive().expect_err("it has ended");
        hops
    };
    time(3 * count as u64, Checksum::of([count as u64; 3]), || Checksum::of(endings.map(run)))
}

fn links(count: usize) -> f64 {
    time(count as u64, Checksum(count as u64), || {
        let hub = BoundedBuffer::new(8);
        let spoke = |_| {
            let (source, target) = (BoundedBuffer::new(1), BoundedBuffer::new(1));
            source.link_target(&hub).and(hub.link_target(&target)).expect("they are open");
            (source, target)
        };
        let (sources, targets): (Vec<_>, Vec<_>) = (0..count).map(spoke).unzip();
        sources.into_iter().for_each(|source| source.send(1).expect("it is open"));
        // A target that was read while the hub still held messages would get a second.
        targets.iter().for_each(|target| target.wait().expect("nothing fails"));
        Checksum(targets.iter().map(|target| target.receive().expect("each gets one")).sum())
    })
}

fn tasks(workers: usize) -> f64 {
    /// Each task spawns two, down to `depth` 0.
    fn tree(depth: u32) {
        (0..if depth > 0 { 2 } else { 0 })
            .for_each(|_| CurrentScheduler::schedule_task(move || tree(depth - 1)));
    }
    let (scheduler, ended) = (
        Scheduler::new(Policy::new().with_max_concurrency(workers)).expect("it is valid"),
        Event::new(),
    );
    scheduler.register_shutdown_event(&ended);
    time((1 << 21) - 1, Checksum::default(), || {
        scheduler.schedule_task(|| tree(20));
        drop(scheduler);
        ended.wait().expect("this is no task");
        Checksum::default()
    })
}
