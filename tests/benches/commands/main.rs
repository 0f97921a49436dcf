//! Every command and interface against a long queue, at two sizes. `docs/performance.md` describes
//! the method.

#[expect(dead_code, reason = "the other benchmark has uses for the rest")]
#[path = "../scale/gauges.rs"]
mod gauges;
mod stopwatch;
mod workloads;

use clap::Parser;
use stopwatch::Row;
use torsion_tests::is_installed;
use workloads::{GROUPS, Size};

#[derive(Parser)]
struct Options {
    /// At the larger size; the smaller has a tenth
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(40..))]
    nodes: u32,
    /// Likewise [default: 100 for each node]
    #[arg(long, value_parser = clap::value_parser!(u64).range(4000..))]
    jobs: Option<u64>,
    /// Leave the smaller size out
    #[arg(long)]
    one_size: bool,
    /// Only these groups of rows
    #[arg(long, value_name = "GROUP", value_delimiter = ',', value_parser = GROUPS.map(|group| group.0))]
    only: Vec<String>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let Options { nodes, jobs, one_size, only, .. } = Options::parse();
    assert!(is_installed("time") && is_installed("cc"), "this needs GNU time and a C compiler");
    let jobs = jobs.unwrap_or(100 * u64::from(nodes));
    let is_wanted = |group: &str| only.is_empty() || only.iter().any(|name| name == group);
    let measure = |nodes, jobs| workloads::measure(Size { nodes, jobs }, is_wanted);
    let small = if one_size { Vec::new() } else { measure(nodes / 10, jobs / 10) };
    let large = measure(nodes, jobs);

    println!(
        "At 10x there are {nodes} nodes, and N is {jobs}; the last four columns are for 10x.\n"
    );
    println!(
        "| | 1x (ms) | 10x (ms) | Growth | Server's CPU (ms) | Longest wait of others (ms) \
         | Command's peak (MB) | Server's rise (MB) |\n|{}",
        "---|".repeat(8)
    );
    for (place, row) in large.iter().enumerate() {
        let Row { name, millis, server_millis, longest_wait, peak, server_rise } = row;
        let before = small.get(place).map(|row| row.millis);
        let figures = [before, Some(*millis), before.map(|before| millis / before)];
        let others = [Some(*server_millis), Some(*longest_wait), *peak, Some(*server_rise)];
        let cells = figures.into_iter().chain(others).map(|figure| match figure {
            Some(figure) => format!(" {figure:.*} |", usize::from(figure < 20.0)),
            None => " |".into(),
        });
        println!("| {name} |{}", cells.collect::<String>());
    }
}
