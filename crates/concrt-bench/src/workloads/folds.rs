//! A state for each key, folded over a long input.

use std::hint::black_box;
use std::sync::{Arc, LazyLock, Mutex};

use concrt::prelude::*;
use foldhash::HashMap;
use timely::dataflow::InputHandle;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::{Input, Operator};

use crate::harness::Role::{Ours, Peer, Shown};
use crate::harness::{Checksum, Entry, Workload};

const EVENTS: u64 = 10_000_000;

/// A key and a value.
type Event = (u64, u64);

pub(super) fn scramble(n: u64) -> u64 {
    let n = n.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (n ^ (n >> 32)).wrapping_mul(0xD6E8_FEB8_6659_FD93) >> 32
}

fn events<const KEYS: u64>() -> impl Iterator<Item = Event> + Send {
    (0..EVENTS).map(|n| black_box((scramble(n) % KEYS, n)))
}

/// Adds one key's checksum to `total`, which does not depend on the order of the keys.
fn add_up(total: &mut Checksum, (key, sum): (u64, Checksum)) {
    total.0 = total.0.wrapping_add(scramble(key).wrapping_mul(sum.0));
}

fn total_of(sums: impl IntoIterator<Item = (u64, Checksum)>) -> Checksum {
    let mut total = Checksum::default();
    sums.into_iter().for_each(|sum| add_up(&mut total, sum));
    total
}

/// The expected checksum, computed in little memory so that it does not set the peak.
fn reference<const KEYS: u64>() -> Checksum {
    let mut sums = vec![Checksum::default(); KEYS as usize];
    events::<KEYS>().for_each(|(key, value)| sums[key as usize].add(value));
    total_of((0..).zip(sums))
}

fn serial<const KEYS: u64>() -> Checksum {
    let mut sums = HashMap::<u64, Checksum>::default();
    events::<KEYS>().for_each(|(key, value)| sums.entry(key).or_default().add(value));
    total_of(sums)
}

fn ours<const KEYS: u64>() -> Checksum {
    let mut total = Checksum::default();
    Pipeline::new(events::<KEYS>())
        .fold_by_key(2, None, |&(key, _)| key, Checksum::default, |sum, (_, value)| sum.add(value))
        .for_each(|sum| add_up(&mut total, sum))
        .expect("nothing fails");
    total
}

/// Two workers, of which the first also reads the input.
fn timely<const KEYS: u64>() -> Checksum {
    /// The first worker lets its operators run after this many events.
    const STEP: u64 = 4096;
    let total = Arc::new(Mutex::new(Checksum::default()));
    let shared = total.clone();
    let workers = timely::execute(timely::Config::process(2), move |worker| {
        let mut input = InputHandle::new();
        let total = shared.clone();
        worker.dataflow::<u64, _, _>(|scope| {
            let mut sums = HashMap::<u64, Checksum>::default();
            let by_key = Exchange::new(|&(key, _): &Event| key);
            let events = scope.input_from(&mut input).container::<Vec<Event>>();
            events.sink(by_key, "fold", move |(input, frontier)| {
                input.for_each(|_, events: &mut Vec<Event>| {
                    events.drain(..).for_each(|(key, n)| sums.entry(key).or_default().add(n));
                });
                if frontier.is_empty() {
                    let mut total = total.lock().expect("nothing panics");
                    sums.drain().for_each(|sum| add_up(&mut total, sum));
                }
            });
        });
        if worker.index() == 0 {
            for event in events::<KEYS>() {
                input.send(event);
                if event.1 % STEP == 0 {
                    worker.step();
                }
            }
        }
    });
    drop(workers.expect("timely starts"));
    *total.lock().expect("nothing panics")
}

fn fold<const KEYS: u64>(name: &'static str) -> Workload {
    let entries: [Entry; _] = [
        ("concrt", Ours, ours::<KEYS>),
        ("timely", Peer, timely::<KEYS>),
        ("serial loop", Shown, serial::<KEYS>),
    ];
    Workload::timed(name, EVENTS, reference::<KEYS>, &entries)
}

pub fn fold_keys() -> Workload {
    fold::<1000>("fold-keys")
}

pub fn fold_many_keys() -> Workload {
    fold::<1_000_000>("fold-many-keys").with_memory()
}

pub(super) const WORDS_IN_A_LINE: u64 = 10;

/// Returns the line with this `number`. Of its 50,000 words, the first are the commonest by far.
pub(super) fn line_of_words(number: u64) -> String {
    let word = |n| format!("Word{:x}", scramble(n) % 50_000 % (1 + scramble(!n) % 50_000));
    Vec::from_iter((number * WORDS_IN_A_LINE..(number + 1) * WORDS_IN_A_LINE).map(word)).join(" ")
}

pub(super) fn total_of_counts(counts: impl IntoIterator<Item = (String, u64)>) -> Checksum {
    let digest = |word: String| Checksum::of(word.bytes().map(u64::from)).0;
    total_of(counts.into_iter().map(|(word, count)| (digest(word), Checksum(count))))
}

/// Counts words, each of which becomes a `String`.
pub fn word_strings() -> Workload {
    const LINES: u64 = 300_000;
    static TEXT: LazyLock<String> =
        LazyLock::new(|| (0..LINES).map(|n| line_of_words(n) + "\n").collect());
    fn lines() -> impl Iterator<Item = String> + Send {
        TEXT.lines().map(str::to_owned)
    }

    fn words(line: String) -> Vec<String> {
        line.split_whitespace().map(str::to_lowercase).collect()
    }
    let serial = || {
        let mut counts = HashMap::<String, u64>::default();
        lines().flat_map(words).for_each(|word| *counts.entry(word).or_default() += 1);
        total_of_counts(counts)
    };
    let ours = || {
        let counts = Pipeline::new(lines())
            .flat_map(words)
            .fold_by_key(2, None, String::clone, || 0, |count, _| *count += 1)
            .collect::<Vec<_>>();
        total_of_counts(counts.expect("nothing fails"))
    };
    let entries: [Entry; _] = [("concrt", Ours, ours), ("serial loop", Peer, serial)];
    Workload::timed("word-strings", LINES * WORDS_IN_A_LINE, serial, &entries)
}
