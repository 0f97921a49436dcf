//! The real server under simulated nodes and a long queue, at two sizes. `docs/performance.md`
//! describes the method.

mod gauges;
mod workloads;

use clap::Parser;
use workloads::{Figure, Size};

#[derive(Parser)]
struct Options {
    /// At the larger size; the smaller has a tenth
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(40..))]
    nodes: u32,
    /// Likewise [default: 100 for each node]
    #[arg(long)]
    jobs: Option<u64>,
    /// Leave the smaller size out
    #[arg(long)]
    one_size: bool,
    /// Only the workloads with one of these in their names
    #[arg(long, value_name = "TEXT", value_delimiter = ',', default_value = "")]
    only: Vec<String>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let Options { nodes, jobs, one_size, only, .. } = Options::parse();
    let jobs = jobs.unwrap_or(100 * u64::from(nodes));
    let sizes = [Size { nodes: nodes / 10, jobs: jobs / 10 }, Size { nodes, jobs }];
    let sizes = &sizes[usize::from(one_size)..];
    let is_wanted = |name: &str| only.iter().any(|text| name.contains(text));
    let columns: Vec<_> = sizes.iter().map(|&size| workloads::measure(size, is_wanted)).collect();

    let heads = sizes.iter().map(|Size { nodes, jobs }| format!(" {nodes} nodes, {jobs} jobs |"));
    println!("| Figure |{} Target |", heads.collect::<String>());
    println!("|{}", "---|".repeat(sizes.len() + 2));
    for (row, Figure { name, target, .. }) in columns[0].iter().enumerate() {
        let cells = columns.iter().map(|column| format!(" {} |", column[row]));
        println!("| {name} |{} {target} |", cells.collect::<String>());
    }
}
