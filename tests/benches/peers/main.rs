//! The same work through Torsion's commands, through Slurm's where it is installed, and with no
//! batch system at all. `docs/performance.md` describes the workloads.

mod systems;
mod workloads;

use std::{env, os::unix::process::CommandExt, process::Command};

use clap::Parser;
use systems::System;
use torsion_tests::{is_installed, is_root, torsion};
use workloads::{FIGURES, Figure, Target};

#[derive(Parser)]
struct Options {
    /// Each figure is the median of this many runs
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Leave Slurm out, which takes most of the time
    #[arg(long)]
    no_slurm: bool,
    /// Only the rows with this in their names
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
    #[arg(long, hide = true)]
    isolated: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let options = Options::parse();
    let is_wanted = |figure: &Figure| figure.name.contains(&options.only);
    assert!(FIGURES.iter().any(is_wanted), "no row has {:?} in its name", options.only);
    torsion();
    let with_slurm = !options.no_slurm
        && is_root()
        && ["slurmctld", "slurmd", "sbatch", "munged", "ip"].into_iter().all(is_installed);
    if with_slurm && !options.isolated {
        // Slurm listens on every address, and finds none if 127.0.0.1 is the only one.
        let set_up =
            r#"ip link set lo up && ip addr add 127.0.0.2/8 dev lo && exec "$@" --isolated"#;
        let mut unshare = Command::new("unshare");
        panic!("{}", unshare.args(["--net", "sh", "-c", set_up, "sh"]).args(env::args()).exec());
    }
    if !with_slurm && !options.no_slurm {
        eprintln!(
            "Slurm is left out: it needs root, and the packages slurmctld slurmd slurm-client munge iproute2"
        );
    }

    let systems = [System::Torsion, System::Slurm, System::None];
    let mut rounds: [Vec<_>; 3] = Default::default();
    let mut leftovers = Vec::new();
    for round in 1..=options.rounds {
        for (system, results) in systems.iter().zip(&mut rounds) {
            if with_slurm || *system != System::Slurm {
                eprintln!("round {round}: {system:?}");
                results.push(workloads::measure(*system, is_wanted, &mut leftovers));
            }
        }
    }

    println!(
        "| Figure | Torsion | Slurm | No batch system | Ratio | Target |\n|---|---|---|---|---|---|"
    );
    for (row, figure) in FIGURES.iter().enumerate().filter(|(_, figure)| is_wanted(figure)) {
        let [ours, slurm, bare] = rounds
            .each_ref()
            .map(|results| workloads::median(results.iter().filter_map(|r| r[row])));
        let better_than = |other: Option<f64>| {
            let ratio = ours? / other?;
            Some(if figure.more_is_better { ratio } else { 1.0 / ratio })
        };
        let (ratio, target) = match figure.target {
            Target::TimesSlurm(times) => {
                (better_than(slurm).map(|ratio| format!("{ratio:.1}x Slurm")), format!("{times}x"))
            }
            Target::PercentOfBare(percent) => (
                better_than(bare).map(|ratio| format!("{:.0}% of none", ratio * 100.0)),
                format!("{percent}%"),
            ),
        };
        let [ours, slurm, bare] = [ours, slurm, bare].map(|value| match value {
            Some(value) => format!("{value:.*}", if value < 100.0 { 2 } else { 0 }),
            None => String::new(),
        });
        println!(
            "| {} | {ours} | {slurm} | {bare} | {} | {target} |",
            figure.name,
            ratio.unwrap_or_default()
        );
    }
}
