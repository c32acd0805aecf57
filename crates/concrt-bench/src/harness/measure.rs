//! Timing one round, and checking its result.

use std::error::Error;
use std::time::{Duration, Instant};

use concrt_testing::peak_kilobytes;
use rustix::time::{ClockId, clock_gettime};

/// A checksum that depends on the order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checksum(pub u64);

impl Checksum {
    #[inline]
    pub fn add(&mut self, value: u64) {
        self.0 = (self.0.rotate_left(5) ^ value).wrapping_add(1);
    }

    pub fn of(values: impl IntoIterator<Item = u64>) -> Self {
        values.into_iter().fold(Self::default(), |mut sum, value| {
            sum.add(value);
            sum
        })
    }
}

/// A measured value.
#[derive(Clone, Copy)]
pub struct Figure {
    pub value: f64,
    /// If the value is a time, the CPU time of all threads within it, in the same unit.
    pub cpu: Option<f64>,
}

impl From<f64> for Figure {
    fn from(value: f64) -> Self {
        Self { value, cpu: None }
    }
}

impl std::ops::Div<f64> for Figure {
    type Output = Self;

    fn div(self, divisor: f64) -> Self {
        Self { value: self.value / divisor, cpu: self.cpu.map(|cpu| cpu / divisor) }
    }
}

/// The CPU time of the whole process so far.
pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().expect("it is not negative")
}

/// The peak of the process's resident memory so far.
pub fn peak_bytes() -> Result<f64, Box<dyn Error>> {
    let peak = peak_kilobytes(std::process::id());
    Ok(peak.ok_or("the system does not tell the peak of memory")? as f64 * 1024.0)
}

/// Times `run`, which must return `expected`, in nanoseconds for each of `items`.
pub fn time(items: u64, expected: Checksum, run: impl FnOnce() -> Checksum) -> Figure {
    let cpu_before = cpu_time();
    let start = Instant::now();
    let checksum = run();
    let wall = start.elapsed();
    let cpu = cpu_time() - cpu_before;
    assert_eq!(checksum, expected, "the result is wrong");
    Figure { value: wall.as_nanos() as f64, cpu: Some(cpu.as_nanos() as f64) } / items as f64
}

pub fn median(samples: &mut [f64]) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
