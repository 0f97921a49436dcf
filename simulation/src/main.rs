//! Runs any range of seeds; the tests run a fixed one.

use std::process::ExitCode;

use clap::Parser;
use torsion_simulation::{Reached, simulate};

/// Simulates a cluster under faults, and checks what Torsion promises
#[derive(Parser)]
struct Options {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many to run
    #[arg(long, default_value_t = 1)]
    seeds: u64,
    /// Stop once this many have failed
    #[arg(long, default_value_t = 1)]
    failures: u64,
    /// Print what happens
    #[arg(long)]
    trace: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let (mut reached, mut events, mut passed, mut failed) = (Reached::default(), 0, 0, 0);
    for seed in options.from..options.from.saturating_add(options.seeds) {
        match simulate(seed, options.trace) {
            Ok(summary) => {
                reached.add(&summary.reached);
                (events, passed) = (events + summary.events, passed + 1);
            }
            Err(failure) => {
                println!("{failure}");
                failed += 1;
                if failed >= options.failures {
                    break;
                }
            }
        }
    }
    println!("{reached}{passed} seeds passed, in {events} events; {failed} failed");
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
