//! Pipelines before and after the change that their profile advises. The ratio is what that gains.

use std::io::BufRead;
use std::sync::LazyLock;
use std::time::Duration;

use concrt::prelude::*;
use concrt::scheduler::Context;

use super::churn;
use crate::harness::Role::{Ours, Peer};
use crate::harness::{Checksum, Entry, Workload};

const MESSAGES: u64 = 1000;

/// A sum that does not depend on the order.
fn reference() -> Checksum {
    Checksum((0..MESSAGES).sum())
}

/// Runs `pipeline`, and checks that its profile gives this `advice`, and blames no stage but
/// "slow".
fn run(pipeline: Pipeline<'static, u64>, advice: Option<&str>) -> Checksum {
    let (sender, network) = std::sync::mpsc::channel();
    let mut sum = 0;
    let pipeline = pipeline.with_network(move |wired| _ = sender.send(wired));
    pipeline.for_each(|number| sum += number).expect("nothing fails");
    let table = network.recv().expect("it has run").profile().to_string();
    let last = table.lines().last().unwrap_or_default();
    let blamed = last.split('"').nth(1).unwrap_or("slow");
    assert!(advice.is_none_or(|advice| blamed == "slow" && last.contains(advice)), "{table}");
    Checksum(sum)
}

fn workload(name: &'static str, before: fn() -> Checksum, after: fn() -> Checksum) -> Workload {
    Workload::timed(name, MESSAGES, reference, &[("concrt", Ours, after), ("before", Peer, before)])
}

fn numbers() -> Pipeline<'static, u64> {
    Pipeline::new(0..MESSAGES)
}

fn waiting(milliseconds: u64, number: u64) -> u64 {
    Context::sleep(Duration::from_millis(milliseconds)).expect("nothing stops it");
    number
}

/// A serial stage that computes for 200 µs.
pub fn parallel() -> Workload {
    fn compute(number: u64) -> u64 {
        std::hint::black_box(churn(number, 100_000));
        number
    }
    workload(
        "advice-parallel",
        || run(numbers().map(compute).name("slow"), Some("Make it parallel")),
        || run(numbers().par_map(concrt::resource::budget(), compute), None),
    )
}

/// Two lanes that wait a millisecond for each message.
pub fn width() -> Workload {
    fn lookup(width: usize) -> Pipeline<'static, u64> {
        numbers().par_map(width, |number| waiting(1, number)).name("slow")
    }
    workload("advice-width", || run(lookup(2), Some("Raise its width")), || run(lookup(16), None))
}

/// Eight lanes, and four in five messages of one key. Afterwards that key is split in eight.
pub fn keys() -> Workload {
    fn keyed(parts: u64) -> Pipeline<'static, u64> {
        let key = move |&number: &u64| match number % 5 {
            0 => (number, 0),
            _ => (u64::MAX, number % parts),
        };
        numbers()
            .map_by_key(8, key, |_: &mut Option<()>, number| Ok(waiting(1, number)))
            .name("slow")
    }
    workload("advice-keys", || run(keyed(1), Some("hot keys")), || run(keyed(8), None))
}

/// Eight ordered lanes with little room, and one call in 25 that takes twenty times as long.
pub fn order() -> Workload {
    fn uneven() -> Pipeline<'static, u64> {
        let call = |number| waiting(if number % 25 == 0 { 20 } else { 1 }, number);
        numbers().par_map(8, call).name("slow").capacity(16)
    }
    workload(
        "advice-order",
        || run(uneven(), Some("unordered")),
        || run(uneven().unordered(), None),
    )
}

/// A `String` for each line and for each of its ten numbers. Afterwards no number is a message.
pub fn messages() -> Workload {
    const NUMBERS: u64 = 2_000_000;
    static TEXT: LazyLock<String> = LazyLock::new(|| {
        (0..NUMBERS).map(|n| format!("{n}{}", if n % 10 == 9 { '\n' } else { ' ' })).collect()
    });
    fn parse(word: &str) -> u64 {
        word.parse().expect("each word is a number")
    }
    let before = || {
        let numbers = Pipeline::try_new(TEXT.as_bytes().lines())
            .flat_map(|line| Vec::from_iter(line.split(' ').map(String::from)))
            .map(|word| parse(&word));
        run(numbers, Some("allocating and freeing messages"))
    };
    let after = || {
        let add_up = |sum: &mut u64, line: &str| *sum += line.split(' ').map(parse).sum::<u64>();
        let sum = Pipeline::lines(TEXT.as_bytes()).par_fold(2, || 0, add_up, |a, b| *a += b);
        Checksum(sum.expect("nothing fails"))
    };
    let entries: [Entry; _] = [("concrt", Ours, after), ("before", Peer, before)];
    Workload::timed("advice-messages", NUMBERS, || Checksum((0..NUMBERS).sum()), &entries)
}
