//! checknode, and the table of `diagnose -n`.

use std::io;

use clap::Parser;
use itertools::Itertools;
use torsion_proto::wire::batch::inquiry::Subject;
use torsion_scheduler::{Amount, reports::ResourceCount};
use torsion_server::answers::{Holder, Node, NodeState, Nodes};

use super::{
    reservations::{by_node, kind},
    server::{Format, Out, ask},
    style::{between, bracketed, megabytes},
};
use crate::commands::shared::{
    console::{Console, Outcome},
    text::head,
};

/// Show a node's resources, jobs and reservations.
#[derive(Parser)]
pub struct Checknode {
    /// Accepted for Maui's sake: everything is always shown
    #[arg(short = 'v')]
    _verbose: bool,
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    node: String,
    #[command(flatten)]
    format: Format,
}

pub fn checknode(options: Checknode, console: &mut Console) -> Outcome {
    let answer: Nodes = ask(Subject::Nodes, &options.node)?;
    options.format.print(console, &answer, |out, answer| {
        answer.nodes.iter().try_for_each(|node| describe(out, node, answer))
    })
}

fn describe(out: Out, Node { state, report }: &Node, answer: &Nodes) -> io::Result<()> {
    writeln!(out, "\n\nchecking node {}\n\nState: {:>9}", report.name, format!("{state:?}"))?;
    writeln!(out, "Configured Resources: {}", amount(report.capacity))?;
    writeln!(out, "Dedicated  Resources: {}", amount(report.capacity.minus(report.unused)))?;
    if report.lent_cores > 0 {
        writeln!(out, "Lent       Resources: PROCS: {}", report.lent_cores)?;
    }
    writeln!(out, "Generic    Resources: {}", generic(&report.resources))?;
    if let Some(load) = report.load {
        writeln!(
            out,
            "Utilized   Resources: MEM: {}M\nLoad: {:>11.3}",
            megabytes(load.memory),
            load.cores
        )?;
    }
    let access = format!("{:?}", report.sharing).to_uppercase();
    writeln!(out, "Partition:  {}  NodeAccess: {access}", report.partition)?;
    writeln!(out, "Features:   {}\n\nReservations:", bracketed(&report.features))?;
    let here = by_node(&answer.reservations).remove(&*report.name).unwrap_or_default();
    for (one, procs) in &here {
        let [from, to] = [one.start, one.end].map(|time| between(Some(answer.now), time));
        let (kind, name, length) = (kind(one), &one.name, between(one.start, one.end));
        writeln!(out, "  {kind} '{name}'(x{procs})  {from} -> {to} ({length})")?;
    }
    let running = here.iter().filter(|(one, _)| matches!(one.holder, Holder::RunningJob));
    writeln!(out, "JobList:  {}\n", running.map(|(one, _)| &one.name).format(","))
}

fn amount(Amount { cores, gpus, memory }: Amount) -> String {
    let gpus = if gpus > 0 { format!("  GPUS: {gpus}") } else { String::new() };
    format!("PROCS: {cores}  MEM: {}M{gpus}", megabytes(memory))
}

/// Free, then configured.
fn generic(counts: &[ResourceCount]) -> String {
    bracketed(
        counts.iter().map(|c| format!("{} {}:{}", c.name, c.total.saturating_sub(c.used), c.total)),
    )
}

pub fn table(out: Out, answer: &Nodes) -> io::Result<()> {
    writeln!(
        out,
        "diagnosing node table\nName                    State  Procs     Memory     Par   Load Res Features\n"
    )?;
    let amounts = |free: Amount, all: Amount| {
        let [free_memory, memory] = [free.memory, all.memory].map(megabytes);
        format!("{:>3}:{:<3} {free_memory:>6}:{memory:<6}", free.cores, all.cores)
    };
    let (reserved, mut free, mut all) =
        (by_node(&answer.reservations), Amount::default(), Amount::default());
    for Node { state, report } in &answer.nodes {
        let (name, state, partition) =
            (&report.name, format!("{state:?}"), head(&report.partition, 3));
        let (load, count) =
            (report.load.unwrap_or_default().cores, reserved.get(&**name).map_or(0, Vec::len));
        let (amounts, features) =
            (amounts(report.unused, report.capacity), bracketed(&report.features));
        writeln!(
            out,
            "{name:<20} {state:>8} {amounts} {partition:>3} {load:>6.2} {count:03} {features}"
        )?;
        (free, all) = (free.plus(report.unused), all.plus(report.capacity));
    }
    writeln!(out, "-----                     --- {}\n", amounts(free, all))?;
    if !answer.floating.is_empty() {
        writeln!(out, "GLOBAL Resources: {}\n", generic(&answer.floating))?;
    }
    summary(out, answer)
}

pub fn summary(out: Out, Nodes { nodes, .. }: &Nodes) -> io::Result<()> {
    use NodeState::*;
    let [active, idle, down] = [&[Running, Busy, Draining][..], &[Idle], &[Down, Drained]]
        .map(|states| nodes.iter().filter(|node| states.contains(&node.state)).count());
    writeln!(out, "Total Nodes: {}  (Active: {active}  Idle: {idle}  Down: {down})\n", nodes.len())
}
