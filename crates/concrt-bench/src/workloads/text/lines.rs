//! A function of about 0.3 µs on each line, whose results are written to a file in order.

use concrt::prelude::*;
use rayon::prelude::*;

use super::by_hand::map_lines;
use super::word_count::PROSE;
use super::{Output, Size, WIDTH};
use crate::harness::Role::{Ours, Peer, Shown};
use crate::harness::{Checksum, Entry, Workload};
use crate::workloads::churn;

fn digest(line: &str) -> u64 {
    let seed =
        line.bytes().take(8).fold(line.len() as u64, |seed, byte| seed << 7 ^ u64::from(byte));
    churn(seed, 150) >> 40
}

fn ours<const SIZE: Size, const IS_ADAPTIVE: bool>() -> Checksum {
    let mut output = Output::new();
    let digests = Pipeline::lines(PROSE.open(SIZE)).par_map(WIDTH, digest);
    let digests = if IS_ADAPTIVE { digests.adaptive() } else { digests };
    digests.for_each(|digest| output.write(digest)).expect("nothing fails");
    output.finish()
}

fn by_hand<const SIZE: Size>() -> Checksum {
    let mut output = Output::new();
    map_lines(PROSE.open(SIZE), digest, |digest| output.write(digest));
    output.finish()
}

/// rayon keeps the order only of what is in memory.
fn on_rayon<const SIZE: Size>() -> Checksum {
    let mut output = Output::new();
    let digests: Vec<_> = PROSE.read_whole(SIZE).par_lines().map(digest).collect();
    digests.into_iter().for_each(|digest| output.write(digest));
    output.finish()
}

fn serial<const SIZE: Size>() -> Checksum {
    let mut output = Output::new();
    PROSE.for_each_line(SIZE, |line| output.write(digest(line)));
    output.finish()
}

pub fn workload<const SIZE: Size>(name: &'static str) -> Workload {
    let entries: [Entry; _] = [
        ("concrt", Ours, ours::<SIZE, false>),
        ("concrt, adaptive", Shown, ours::<SIZE, true>),
        ("crossbeam, pieces", Peer, by_hand::<SIZE>),
        ("rayon, in memory", Shown, on_rayon::<SIZE>),
        ("serial loop", Peer, serial::<SIZE>),
    ];
    super::workload(name, SIZE, PROSE.lines(SIZE), &entries)
}
