//! Parses JSON lines, keeps a balance for each of 100,000 users, and writes each new balance.

use std::collections::HashMap;

use concrt::prelude::*;
use rayon::prelude::*;
use serde::Deserialize;

use super::by_hand::map_lines;
use super::{Output, Size, Text, WIDTH};
use crate::harness::Role::{Ours, Peer, Shown};
use crate::harness::{Checksum, Entry, Workload};
use crate::workloads::folds::scramble;

const PAYMENTS: Text = Text { name: "payments", lines_in_a_unit: 100, line: payment };

fn payment(number: u64) -> String {
    let user = scramble(number) % 100_000;
    let time = 1_767_225_600_000 + 7 * number;
    let amount = scramble(!number) % 10_000;
    let rest = r#""currency":"EUR","tags":["web","card"]"#;
    format!(r#"{{"user":"user-{user}","time":{time},"amount":{amount},{rest}}}"#)
}

#[derive(Deserialize)]
struct Payment {
    user: String,
    time: u64,
    amount: u64,
}

fn parse(line: &str) -> Payment {
    serde_json::from_str(line).expect("the input is valid")
}

/// Adds the payment to its user's balance, and returns what is written for it.
fn book(balance: &mut u64, time: u64, amount: u64) -> u64 {
    *balance += amount;
    *balance ^ (time & 0xff)
}

/// The balances and the output, on one thread.
struct Ledger {
    balances: HashMap<String, u64>,
    output: Output,
    total: u64,
}

impl Ledger {
    fn new() -> Self {
        Self { balances: HashMap::new(), output: Output::new(), total: 0 }
    }

    fn add(&mut self, Payment { user, time, amount }: Payment) {
        let entry = book(self.balances.entry(user).or_default(), time, amount);
        self.write(entry);
    }

    fn write(&mut self, entry: u64) {
        self.total = self.total.wrapping_add(scramble(entry));
        self.output.write(entry);
    }

    /// Returns a checksum that depends only on the order of each user's payments.
    fn finish(self) -> Checksum {
        self.output.finish();
        Checksum(self.total)
    }
}

fn ours<const SIZE: Size, const IS_ADAPTIVE: bool>() -> Checksum {
    let mut ledger = Ledger::new();
    let entries = Pipeline::lines(PAYMENTS.open(SIZE))
        .try_par_map(WIDTH, |line| Ok(serde_json::from_str::<Payment>(line)?))
        .map_by_key(
            WIDTH,
            |payment| payment.user.clone(),
            |balance, payment| Ok(book(balance.get_or_insert(0), payment.time, payment.amount)),
        );
    let entries = if IS_ADAPTIVE { entries.adaptive() } else { entries };
    entries.for_each(|entry| ledger.write(entry)).expect("nothing fails");
    ledger.finish()
}

fn by_hand<const SIZE: Size>() -> Checksum {
    let mut ledger = Ledger::new();
    map_lines(PAYMENTS.open(SIZE), parse, |payment| ledger.add(payment));
    ledger.finish()
}

fn on_rayon<const SIZE: Size>() -> Checksum {
    let mut ledger = Ledger::new();
    let payments: Vec<_> = PAYMENTS.read_whole(SIZE).par_lines().map(parse).collect();
    payments.into_iter().for_each(|payment| ledger.add(payment));
    ledger.finish()
}

fn serial<const SIZE: Size>() -> Checksum {
    let mut ledger = Ledger::new();
    PAYMENTS.for_each_line(SIZE, |line| ledger.add(parse(line)));
    ledger.finish()
}

pub fn workload<const SIZE: Size>(name: &'static str) -> Workload {
    let entries: [Entry; _] = [
        ("concrt", Ours, ours::<SIZE, false>),
        ("concrt, adaptive", Shown, ours::<SIZE, true>),
        ("crossbeam, pieces", Peer, by_hand::<SIZE>),
        ("rayon, in memory", Shown, on_rayon::<SIZE>),
        ("serial loop", Peer, serial::<SIZE>),
    ];
    super::workload(name, SIZE, PAYMENTS.lines(SIZE), &entries)
}
