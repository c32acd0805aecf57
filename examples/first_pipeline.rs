//! Reads numbers from lines of text, tests them on two cores, and prints the primes in batches.

use concrt::{blocks::Batching, prelude::*};

fn main() -> concrt::Result<()> {
    let text: String = (2..2_000_000).map(|n| format!("{n}\n")).collect();
    Pipeline::lines(text.as_bytes()) // Or a file, or standard input.
        .try_par_map(2, |line| Ok(line.parse::<u64>()?))
        .name("parse")
        .par_filter_map(2, |n| (2..=n.isqrt()).all(|divisor| n % divisor != 0).then_some(n))
        .name("test")
        .batch(Batching::new(50_000))
        .for_each(|primes| println!("{} primes from {}", primes.len(), primes[0]))
}
