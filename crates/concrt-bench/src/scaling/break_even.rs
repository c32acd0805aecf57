//! How much work a pipeline needs to be faster than a loop. Each function returns the pipeline's
//! speed divided by the loop's.

use std::io::BufRead;
use std::sync::LazyLock;
use std::time::Instant;

use concrt::prelude::*;

use super::time;
use crate::harness::Checksum;
use crate::workloads::churn;

/// Each side of a comparison works for about this many nanoseconds.
const TOTAL_WORK: usize = 100_000_000;

/// Returns a function that computes for about `nanos`.
fn work(nanos: usize) -> impl Fn(u64) -> u64 + Copy + Send + Sync {
    static STEPS_IN_A_NANOSECOND: LazyLock<f64> = LazyLock::new(|| {
        let start = Instant::now();
        std::hint::black_box(churn(1, 10_000_000));
        1e7 / start.elapsed().as_nanos() as f64
    });
    let steps = (nanos as f64 * *STEPS_IN_A_NANOSECOND) as u64;
    move |seed| churn(seed, steps)
}

/// Returns how many calls of `nanos` make a comparison.
fn call_count(nanos: usize) -> u64 {
    (TOTAL_WORK / (nanos + 50)).max(200) as u64
}

fn speedup(serial: impl FnOnce() -> Checksum, pipelined: impl FnOnce() -> Checksum) -> f64 {
    let start = Instant::now();
    let expected = serial();
    start.elapsed().as_nanos() as f64 / time(1, expected, pipelined)
}

fn checksum(numbers: Pipeline<'_, u64>) -> Checksum {
    let mut sum = Checksum::default();
    numbers.for_each(|number| sum.add(number)).expect("nothing fails");
    sum
}

/// Two serial stages, whose calls take `nanos`.
pub fn two_stages(nanos: usize) -> f64 {
    let (count, work) = (call_count(nanos), work(nanos));
    speedup(
        || Checksum::of((0..count).map(work).map(work)),
        || checksum(Pipeline::new(0..count).map(work).map(work)),
    )
}

/// A parallel map, whose calls take `nanos`.
pub fn parallel_map(nanos: usize) -> f64 {
    let (count, work) = (call_count(nanos), work(nanos));
    speedup(
        || Checksum::of((0..count).map(work)),
        || checksum(Pipeline::new(0..count).par_map(2, work)),
    )
}

/// A parallel map of lines of 80 bytes, whose calls take `nanos`.
pub fn line_work(nanos: usize) -> f64 {
    jobs_on_lines(1, call_count(nanos) as usize, nanos)
}

/// Many jobs on lines, one after another. The calls of each take `micros` in all.
pub fn job_length(micros: usize) -> f64 {
    jobs_on_lines(TOTAL_WORK / (1000 * micros), 4 * micros, 250)
}

fn jobs_on_lines(jobs: usize, lines: usize, nanos: usize) -> f64 {
    let text: String = (0..lines).map(|number| format!("{number:<79}\n")).collect();
    let work = work(nanos);
    let digest = |line: &str| work(u64::from(line.as_bytes()[0]));
    let serial = |_| {
        let (mut reader, mut line, mut sum) = (text.as_bytes(), String::new(), Checksum::default());
        while reader.read_line(&mut line).expect("the input is text") > 0 {
            sum.add(digest(&line));
            line.clear();
        }
        sum.0
    };
    let pipelined = |_| checksum(Pipeline::lines(text.as_bytes()).par_map(2, digest)).0;
    speedup(|| Checksum::of((0..jobs).map(serial)), || Checksum::of((0..jobs).map(pipelined)))
}

/// A walk of a binary tree by `expand`, whose calls take `nanos`.
pub fn tree_walk(nanos: usize) -> f64 {
    let (count, work) = (call_count(nanos + 200), work(nanos));
    let visit = |node: u64, more: &mut Vec<u64>| {
        more.extend([2 * node + 1, 2 * node + 2].into_iter().filter(|&child| child < count));
        Ok([work(node)])
    };
    let walk = || Pipeline::expand([0], 2, visit).fold(0, u64::wrapping_add);
    speedup(
        || Checksum((0..count).map(work).fold(0, u64::wrapping_add)),
        || Checksum(walk().expect("nothing fails")),
    )
}
