//! Counts words, and allocates only for a word that is new.

use std::collections::HashMap;

use concrt::prelude::*;
use rayon::prelude::*;

use super::by_hand::fold_lines;
use super::{Size, Text, WIDTH};
use crate::harness::Role::{Ours, Peer, Shown};
use crate::harness::{Checksum, Entry, Workload};
use crate::workloads::folds::{WORDS_IN_A_LINE, line_of_words, total_of_counts};

pub(super) const PROSE: Text = Text { name: "prose", lines_in_a_unit: 115, line: line_of_words };

type Counts = HashMap<String, u64>;

fn count(counts: &mut Counts, line: &str) {
    for word in line.split_whitespace() {
        match counts.get_mut(word) {
            Some(count) => *count += 1,
            None => _ = counts.insert(word.to_owned(), 1),
        }
    }
}

fn merge(counts: &mut Counts, more: Counts) {
    for (word, count) in more {
        *counts.entry(word).or_default() += count;
    }
}

fn merged(mut counts: Counts, more: Counts) -> Counts {
    merge(&mut counts, more);
    counts
}

fn ours<const SIZE: Size, const IS_ADAPTIVE: bool>() -> Checksum {
    let lines = Pipeline::lines(PROSE.open(SIZE));
    let lines = if IS_ADAPTIVE { lines.adaptive() } else { lines };
    total_of_counts(lines.par_fold(WIDTH, Counts::new, count, merge).expect("nothing fails"))
}

fn by_hand<const SIZE: Size>() -> Checksum {
    let counts = fold_lines(PROSE.open(SIZE), count).into_iter().reduce(merged);
    total_of_counts(counts.unwrap_or_default())
}

fn on_rayon<const SIZE: Size>() -> Checksum {
    let add = |mut counts, line| {
        count(&mut counts, line);
        counts
    };
    let text = PROSE.read_whole(SIZE);
    total_of_counts(text.par_lines().fold(Counts::new, add).reduce_with(merged).unwrap_or_default())
}

fn serial<const SIZE: Size>() -> Checksum {
    let mut counts = Counts::new();
    PROSE.for_each_line(SIZE, |line| count(&mut counts, line));
    total_of_counts(counts)
}

pub fn workload<const SIZE: Size>(name: &'static str) -> Workload {
    let entries: [Entry; _] = [
        ("concrt", Ours, ours::<SIZE, false>),
        ("concrt, adaptive", Shown, ours::<SIZE, true>),
        ("crossbeam, pieces", Peer, by_hand::<SIZE>),
        ("rayon, in memory", Shown, on_rayon::<SIZE>),
        ("serial loop", Peer, serial::<SIZE>),
    ];
    super::workload(name, SIZE, PROSE.lines(SIZE) * WORDS_IN_A_LINE, &entries)
}
