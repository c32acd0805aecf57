//! Estimates how much of a profile's CPU time is the cost of its messages, and not of their work.
//!
//! The allocator cannot be timed, so the estimate is made from the counts and from typical costs.
//! No stage is charged more than the CPU time that it has used.

use super::row::{Row, total_cpu};

/// The nanoseconds that a stage takes to pass on a result.
const PLAIN_RESULT: f64 = 10.0;
/// The nanoseconds that a stage takes to allocate, fill and pass on a result such as a `String`.
const ALLOCATED_RESULT: f64 = 75.0;
/// The next stage, which reads and frees a result on another core, takes this many times as long.
const RECEIVING_FACTOR: f64 = 2.0;

/// What the estimate needs of one stage.
#[derive(Clone, Copy)]
struct StageCost {
    cpu: f64,
    results: f64,
    may_allocate: bool,
}

/// Whether most CPU time of `rows`, which are in flow order, goes to moving, allocating and freeing
/// messages.
pub(super) fn is_mostly_overhead(rows: &[Row]) -> bool {
    let costs = rows.iter().map(|row| StageCost {
        cpu: row.cpu(),
        results: row.reading.counts.produced as f64,
        may_allocate: row.reading.may_allocate,
    });
    overhead(costs) > total_cpu(rows) / 2.0
}

fn overhead(stages: impl IntoIterator<Item = StageCost>) -> f64 {
    let mut total = 0.0;
    let mut receiving = 0.0;
    for StageCost { cpu, results, may_allocate } in stages {
        let making = cpu.min(results * if may_allocate { ALLOCATED_RESULT } else { PLAIN_RESULT });
        total += cpu.min(receiving + making);
        receiving = RECEIVING_FACTOR * making;
    }
    total
}

#[cfg(all(test, not(concrt_loom)))]
mod tests {
    use super::*;

    /// Returns the overhead's percentage, for stages with so many nanoseconds and results for each
    /// line of a text, and with results that may or may not own memory.
    fn percentage(stages: [(f64, f64, bool); 3]) -> f64 {
        let costs =
            stages.map(|(cpu, results, may_allocate)| StageCost { cpu, results, may_allocate });
        (100.0 * overhead(costs) / stages.iter().map(|stage| stage.0).sum::<f64>()).round()
    }

    #[test]
    fn a_string_for_each_word_is_mostly_overhead_and_a_borrowed_line_or_a_slow_call_is_not() {
        let word_strings = [(100.0, 1.0, true), (700.0, 10.0, true), (1500.0, 0.0, true)];
        let borrowed_lines = [(15.0, 1.0, true), (300.0, 1.0, false), (50.0, 0.0, false)];
        let slow_calls = [(100.0, 1.0, true), (3000.0, 1.0, true), (100.0, 0.0, false)];
        assert_eq!([word_strings, borrowed_lines, slow_calls].map(percentage), [95.0, 21.0, 13.0]);
    }
}
