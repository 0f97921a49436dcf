//! showbf.

use std::{collections::BTreeMap, io};

use clap::Parser;
use torsion_proto::{
    resources::Span,
    wire::batch::{
        Inquiry,
        inquiry::{Applicant, Subject},
    },
};
use torsion_server::answers::{Backfill, Window};

use super::{
    server::{Format, Out, inquire},
    style::{FOREVER, date, megabytes, plural, span},
};
use crate::commands::shared::console::{Console, Outcome};

/// Show how many processors a job could start on at once, and for how long.
#[derive(Parser)]
pub struct Options {
    /// Only windows at least this long, as [[[DD:]HH:]MM:]SS
    #[arg(short, value_parser = str::parse::<Span>)]
    duration: Option<Span>,
    /// Only windows with at least this many processors
    #[arg(short = 'r', default_value_t = 1)]
    procs: u64,
    /// Only windows with at least this many nodes
    #[arg(short, default_value_t = 1)]
    nodes: usize,
    /// Only nodes with all of these features, joined by colons
    #[arg(short, value_delimiter = ':')]
    features: Vec<String>,
    /// A line for each node
    #[arg(short = 'S')]
    by_node: bool,
    /// For this user's job, not yours
    #[arg(short)]
    user: Option<String>,
    /// For a job of this group
    #[arg(short)]
    group: Option<String>,
    /// For a job of this account
    #[arg(short)]
    account: Option<String>,
    /// For a job of this queue, not the default one
    #[arg(short)]
    class: Option<String>,
    /// For a job of this QOS
    #[arg(short)]
    qos: Option<String>,
    /// Only this partition
    #[arg(short)]
    partition: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub fn main(options: Options, console: &mut Console) -> Outcome {
    let Options { user, group, account, class: queue, qos, partition, features, .. } = options;
    let place = partition.clone().unwrap_or("ALL".into());
    let applicant = Some(Applicant { user, group, account, queue, qos, partition, features });
    let mut answer: Backfill =
        inquire(Inquiry { subject: Subject::Backfill.into(), name: String::new(), applicant })?;
    answer.windows.retain(|window| {
        let is_long =
            window.seconds.zip(options.duration).is_none_or(|(has, Span(needs))| has >= needs);
        is_long && procs(window) >= options.procs && window.nodes.len() >= options.nodes
    });
    options.format.print(console, &answer, |out, answer| match options.by_node {
        true => by_node(out, answer),
        false => by_window(out, answer, &place),
    })
}

fn procs(window: &Window) -> u64 {
    window.nodes.iter().map(|node| u64::from(node.procs)).sum()
}

fn by_window(out: Out, answer: &Backfill, partition: &str) -> io::Result<()> {
    let (Backfill { user, group, windows, .. }, now) = (answer, date(answer.now));
    writeln!(
        out,
        "backfill window (user: '{user}' group: '{group}' partition: {partition}) {now}\n"
    )?;
    for window in windows {
        let length = window.seconds.map(|seconds| format!("for {:>13}", span(seconds as i64)));
        let (procs, length) = (procs(window), length.unwrap_or("with no timelimit".into()));
        writeln!(out, "{procs:>3} proc{} available {length}", plural(procs))?;
    }
    writeln!(out, "{}\n\n", if windows.is_empty() { "no procs available\n" } else { "" })
}

fn by_node(out: Out, answer: &Backfill) -> io::Result<()> {
    writeln!(out, "            HostName Procs Memory   Time Available")?;
    writeln!(out, "          ---------- ----- ------   --------------\n")?;
    // A later window is longer, and so takes the place of an earlier one with the same offer.
    let offers = answer.windows.iter().flat_map(|window| {
        window
            .nodes
            .iter()
            .map(|free| ((&free.node, free.procs), (free.memory_bytes, window.seconds)))
    });
    for ((node, procs), (memory, seconds)) in offers.collect::<BTreeMap<_, _>>() {
        let length = seconds.map_or(FOREVER.into(), |seconds| span(seconds as i64));
        writeln!(out, "{node:>20} {procs:>5} {:>6} {length:>16}", megabytes(memory))?;
    }
    writeln!(out)
}
