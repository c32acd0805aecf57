//! Rounds that each have a process of their own, so that their peak of memory can be read.

use std::error::Error;
use std::process::Command;

use super::{Figure, Workload, peak_bytes};

/// The option with which such a process is started. A workload and a contender follow.
pub const ROUND: &str = "--round";

/// The time of one round, and then its peak in megabytes.
pub(super) fn round(workload: &str, contender: &str) -> Result<Vec<Figure>, Box<dyn Error>> {
    let round =
        Command::new(std::env::current_exe()?).args([ROUND, workload, contender]).output()?;
    let figures = str::from_utf8(&round.stdout)?.split_whitespace().map(str::parse);
    let [value, cpu, megabytes] = figures.collect::<Result<Vec<f64>, _>>()?[..] else {
        return Err(String::from_utf8_lossy(&round.stderr).into());
    };
    Ok(vec![Figure { value, cpu: Some(cpu) }, megabytes.into()])
}

/// Does a round in this process, and prints what [`round`] reads.
pub fn print_round(
    all: &[Workload],
    workload: &str,
    contender: &str,
) -> Result<(), Box<dyn Error>> {
    let named = all.iter().filter(|it| it.name == workload).flat_map(|it| &it.contenders);
    for contender in named.filter(|it| it.name == contender) {
        let Figure { value, cpu } = (contender.round)()[0];
        println!("{value} {} {}", cpu.unwrap_or_default(), peak_bytes()? / 1e6);
    }
    Ok(())
}
