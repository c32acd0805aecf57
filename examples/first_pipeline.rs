//! Finds the primes below two million on two cores, and prints them in batches.

use concrt::{blocks::Batching, prelude::*};

fn main() -> concrt::Result<()> {
    Pipeline::new(2..2_000_000_u64)
        .name("count")
        .par_map(2, |n| (n, (2..=n.isqrt()).all(|divisor| n % divisor != 0)))
        .name("test")
        .filter_map(|(n, is_prime)| is_prime.then_some(n))
        .name("keep")
        .batch(Batching::new(50_000))
        .for_each(|primes| println!("{} primes from {}", primes.len(), primes[0]))
}
