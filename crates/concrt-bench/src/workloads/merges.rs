//! Several streams into one.

use std::thread;

use concrt::prelude::*;

use super::{CAPACITY, folding, summing};
use crate::harness::Role::{Ours, Peer};
use crate::harness::{Checksum, Workload};

const PRODUCERS: usize = 4;
const EACH: u64 = 500_000;

/// The order is checked for each producer.
type Sums = [Checksum; PRODUCERS];

fn add(sums: &mut Sums, message: u64) {
    sums[message as usize % PRODUCERS].add(message);
}

fn messages(producer: usize) -> impl Iterator<Item = u64> {
    (0..EACH).map(move |n| n * PRODUCERS as u64 + producer as u64)
}

fn total(sums: Sums) -> Checksum {
    Checksum::of(sums.map(|sum| sum.0))
}

fn produce<S: Clone + Send + 'static>(sender: S, send: impl Fn(&S, u64) + Copy + Send + 'static) {
    for (producer, sender) in std::iter::repeat_n(sender, PRODUCERS).enumerate() {
        thread::spawn(move || messages(producer).for_each(|message| send(&sender, message)));
    }
}

pub fn fan_in() -> Workload {
    let ours = || {
        let (sink, sums) = folding(Sums::default(), add);
        produce(sink.into_sender(), |sender, message| sender.send(message).expect("it is open"));
        total(sums.receive().expect("nothing fails"))
    };
    let channel = || {
        let ((sender, receiver), mut sums) = (concrt::blocks::channel(CAPACITY), Sums::default());
        produce(sender, |sender, message| sender.send(message).expect("it is open"));
        receiver.into_iter().for_each(|message| add(&mut sums, message.expect("nothing fails")));
        total(sums)
    };
    let crossbeam = || {
        let ((sender, receiver), mut sums) =
            (crossbeam_channel::bounded(CAPACITY), Sums::default());
        produce(sender, |sender, message| sender.send(message).expect("it is open"));
        receiver.into_iter().for_each(|message| add(&mut sums, message));
        total(sums)
    };
    let reference = || total(std::array::from_fn(|producer| Checksum::of(messages(producer))));
    Workload::timed(
        "fan-in",
        EACH * PRODUCERS as u64,
        reference,
        &[
            ("concrt", Ours, ours),
            ("crossbeam-channel", Peer, crossbeam),
            ("concrt channel", crate::harness::Role::Shown, channel),
        ],
    )
}

pub fn join() -> Workload {
    const PAIRS: u64 = 1_000_000;
    fn value((a, b): (u64, u64)) -> u64 {
        a * 3 + b
    }
    let ours = || {
        let streams = [(); 2].map(|()| BoundedBuffer::new(CAPACITY));
        let (sink, sum) = summing(value);
        Join::new((&streams[0], &streams[1]), JoinType::Greedy)
            .link_target(&sink)
            .expect("it is open");
        for sender in streams.map(|stream| stream.into_sender()) {
            thread::spawn(move || (0..PAIRS).for_each(|n| sender.send(n).expect("it is open")));
        }
        sum.receive().expect("nothing fails")
    };
    let crossbeam = || {
        let [a, b] = [(); 2].map(|()| {
            let (sender, receiver) = crossbeam_channel::bounded(CAPACITY);
            thread::spawn(move || (0..PAIRS).for_each(|n| sender.send(n).expect("it is open")));
            receiver
        });
        Checksum::of(a.into_iter().zip(b).map(value))
    };
    let reference = || Checksum::of((0..PAIRS).map(|n| value((n, n))));
    Workload::timed(
        "join",
        PAIRS,
        reference,
        &[("concrt", Ours, ours), ("crossbeam-channel", Peer, crossbeam)],
    )
}
