//! One message at a time.

use std::time::{Duration, Instant};

use concrt::prelude::*;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::mpsc;

use super::{CAPACITY, TOKIO, folding, on_tokio};
use crate::harness::Role::{Ours, Peer};
use crate::harness::{Checksum, Contender, Workload, median};

const ROUND_TRIPS: u64 = 500_000;

pub fn ping_pong() -> Workload {
    let reference = || Checksum::of(1..=ROUND_TRIPS);
    Workload::timed(
        "ping-pong",
        ROUND_TRIPS,
        reference,
        &[("concrt", Ours, calls), ("tokio", Peer, tasks)],
    )
}

fn calls() -> Checksum {
    let (result, back) =
        (SingleAssignment::new(), std::sync::Arc::new(std::sync::OnceLock::<Call<u64>>::new()));
    let pong = Call::new({
        let back = back.clone();
        move |n: u64| back.get().expect("it is set first").send(n + 1).expect("it is open")
    });
    let (mut sum, last, next) = (Checksum::default(), result.clone(), pong.clone());
    back.get_or_init(|| {
        Call::new(move |n| {
            sum.add(n);
            if n < ROUND_TRIPS {
                next.send(n).expect("it is open")
            } else {
                last.send(sum).expect("it is empty")
            }
        })
    });
    pong.send(0).expect("it is open");
    let sum = result.receive().expect("nothing fails");
    pong.close();
    sum
}

fn tasks() -> Checksum {
    on_tokio(async {
        let ((ping, mut pings), (pong, mut pongs)) =
            (mpsc::channel(CAPACITY), mpsc::channel(CAPACITY));
        tokio::spawn(async move {
            while let Some(n) = pings.recv().await {
                pong.send(n + 1).await.expect("it is open");
            }
        });
        let (mut sum, mut n) = (Checksum::default(), 0);
        while n < ROUND_TRIPS {
            ping.send(n).await.expect("it is open");
            n = pongs.recv().await.expect("it is open");
            sum.add(n);
        }
        sum
    })
}

type Stamped = (u64, Instant);
type Arrivals = Vec<(u64, f64)>;

const TRICKLED: u64 = 500;
const STAGES: u64 = 4;

pub fn trickle() -> Workload {
    let contender = |name, role, run: fn() -> Arrivals| Contender {
        name,
        role,
        round: Box::new(move || latency_and_cpu(run)),
    };
    Workload {
        name: "trickle",
        units: &["µs median latency", "% of a core"],
        contenders: vec![
            contender("concrt", Ours, trickle_blocks),
            contender("tokio", Peer, trickle_tasks),
        ],
    }
}

fn latency_and_cpu(run: fn() -> Arrivals) -> Vec<f64> {
    let cpu =
        || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).expect("it is not negative");
    let (start, cpu_before) = (Instant::now(), cpu());
    let (numbers, mut latencies): (Vec<u64>, Vec<f64>) = run().into_iter().unzip();
    let share = (cpu() - cpu_before).div_duration_f64(start.elapsed());
    assert_eq!(Checksum::of(numbers), Checksum::of(STAGES..STAGES + TRICKLED));
    vec![median(&mut latencies), share * 100.0]
}

fn drip(send: impl Fn(Stamped)) {
    for n in 0..TRICKLED {
        std::thread::sleep(Duration::from_millis(1));
        send((n, Instant::now()));
    }
}

fn arrive(arrivals: &mut Arrivals, (n, sent): Stamped) {
    arrivals.push((n, sent.elapsed().as_secs_f64() * 1e6));
}

fn trickle_blocks() -> Arrivals {
    let (sink, arrivals) = folding(Vec::new(), arrive);
    let first = (0..STAGES).fold(sink.inlet().clone(), |next, _| {
        let stage = Transformer::new(|(n, sent): Stamped| (n + 1, sent));
        stage.link_target(&next).expect("it is open");
        stage.inlet().clone()
    });
    let sender = first.into_sender();
    drip(move |message| sender.send(message).expect("it is open"));
    arrivals.receive().expect("nothing fails")
}

fn trickle_tasks() -> Arrivals {
    let (sender, first) = mpsc::channel::<Stamped>(CAPACITY);
    let mut last = (0..STAGES).fold(first, |mut input, _| {
        let (sender, output) = mpsc::channel(CAPACITY);
        TOKIO.spawn(async move {
            while let Some((n, sent)) = input.recv().await {
                sender.send((n + 1, sent)).await.expect("it is open");
            }
        });
        output
    });
    let sink = TOKIO.spawn(async move {
        let mut arrivals = Vec::new();
        while let Some(message) = last.recv().await {
            arrive(&mut arrivals, message);
        }
        arrivals
    });
    drip(move |message| sender.blocking_send(message).expect("it is open"));
    TOKIO.block_on(sink).expect("it does not panic")
}
