//! Runs concrt and its peers interleaved, and prints medians, ranges and ratios.
//!
//! `concrt-bench [NAME...] [--rounds N] [--runs N] [--only CONTENDER] [--chart FILE]`
//!
//! With no name it runs every workload except the `advice` and `-large` ones. The names `scaling`
//! and `growth` run the sweeps. After several runs it prints a table of concrt's worst results.

mod chart;
mod harness;
mod scaling;
mod summary;
mod workloads;

use std::error::Error;
use std::num::NonZeroUsize;

use harness::Settings;

fn main() -> Result<(), Box<dyn Error>> {
    let mut names = Vec::new();
    let mut settings = Settings { rounds: 7, only: None };
    let mut runs = 1;
    let mut chart = None;
    let mut arguments = std::env::args().skip(1);
    while let Some(argument) = arguments.next() {
        let mut value = || arguments.next().ok_or(format!("{argument} needs a value"));
        match argument.as_str() {
            "--rounds" => settings.rounds = value()?.parse::<NonZeroUsize>()?.get(),
            "--runs" => runs = value()?.parse::<NonZeroUsize>()?.get(),
            "--only" => settings.only = Some(value()?),
            "--chart" => chart = Some(value()?),
            scaling::growth::ROUND => {
                return scaling::growth::print_round(&value()?, value()?.parse()?);
            }
            harness::ROUND => return harness::print_round(&workloads::all(), &value()?, &value()?),
            harness::SPIN => return harness::spin(),
            workloads::actors::RESIDENT => {
                return workloads::actors::print_resident_bytes(&value()?);
            }
            #[cfg(feature = "etl")]
            workloads::etl::JOB => return workloads::etl::run_job(&value()?, value()?.as_ref()),
            #[cfg(feature = "nats")]
            workloads::nats::WORKER => return workloads::nats::work(&value()?, &value()?),
            _ => names.push(argument),
        }
    }

    let all = workloads::all();
    let known: Vec<&str> =
        all.iter().map(|workload| workload.name).chain(["scaling", "growth"]).collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(
            format!("there is no workload {unknown:?}; there are {}", known.join(", ")).into()
        );
    }
    let wanted = |name: &str| names.iter().any(|wanted| wanted == name);
    let chosen = all.iter().filter(|workload| {
        if names.is_empty() {
            // The `advice` workloads only compare concrt with itself, and large ones take long.
            !workload.name.starts_with("advice") && !workload.name.ends_with("-large")
        } else {
            wanted(workload.name)
        }
    });
    let outcomes = chosen.map(|workload| workload.run(&settings));
    let run = |_| outcomes.clone().inspect(|outcome| println!("{outcome}")).collect();
    let runs: Vec<_> = (0..runs).map(run).collect();
    let lines = summary::lines(&runs);
    if runs.len() > 1 {
        println!("{}", summary::Summary(&lines));
    }
    if wanted("scaling") {
        scaling::run(&settings);
    }
    if wanted("growth") {
        scaling::growth::run(&settings)?;
    }
    if let Some(path) = chart {
        std::fs::write(path, chart::Chart(&lines).to_string())?;
    }
    Ok(())
}
