//! showstats.

use std::io;

use clap::Parser;
use serde::Serialize;
use torsion_proto::wire::batch::inquiry::Subject;
use torsion_scheduler::{Kind, Totals};
use torsion_server::answers::{Backlog, Node, Nodes, Usage};

use super::{
    credentials, nodes,
    server::{Format, Out, ask},
    style::{date, percent, ratio},
};
use crate::commands::shared::console::{Console, Outcome};

const HOUR: f64 = 3600.0;

/// Show statistics on the jobs that run and have run.
#[derive(Parser)]
pub struct Options {
    #[command(flatten)]
    kinds: credentials::KindFlags,
    /// Qualities of service
    #[arg(short, group = "report")]
    qos: bool,
    /// Nodes
    #[arg(short, group = "report")]
    nodes: bool,
    /// Accepted for Maui's sake: everything is always shown
    #[arg(short = 'v')]
    _verbose: bool,
    /// Only this credential or node
    #[arg(requires = "report")]
    name: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Summary {
    #[serde(flatten)]
    queue: Backlog,
    completed: Totals,
}

pub fn main(options: Options, console: &mut Console) -> Outcome {
    let (format, name) = (options.format, options.name.as_deref());
    if options.nodes {
        return format.print(console, &ask(Subject::Nodes, name.unwrap_or_default())?, by_node);
    }
    let kind = options.kinds.chosen(options.qos);
    let usage = credentials::usage(kind, name)?;
    if let Some(kind) = kind {
        return format.print(console, &usage, |out, usage| by_credential(out, usage, kind));
    }
    let summary =
        Summary { queue: ask(Subject::Backlog, "")?, completed: usage.report.system.totals };
    format.print(console, &summary, overall)
}

fn overall(out: Out, summary: &Summary) -> io::Result<()> {
    let Summary { queue, completed: done } = summary;
    let Backlog { now, active_jobs, eligible_jobs, blocked_jobs, cluster, .. } = queue;
    let share = |out: Out, label: &str, part: u64, whole: u64| {
        writeln!(out, "{label:<31}{part:>9}/{whole:<9} ({:.3}%)", percent(part, whole))
    };
    let mean = |sum| ratio(sum, done.jobs as f64);
    writeln!(out, "\ncurrent scheduler time: {}\n", date(*now))?;
    share(out, "Eligible/Idle Jobs:", *eligible_jobs, eligible_jobs + blocked_jobs)?;
    writeln!(out, "Active Jobs: {:>27}\nCompleted Jobs: {:>24}", active_jobs, done.jobs)?;
    writeln!(
        out,
        "Avg/Max QTime (Hours): {:>17.2}/{:.2}",
        mean(done.wait_sum) / HOUR,
        done.wait_most / HOUR
    )?;
    writeln!(
        out,
        "Avg/Max XFactor: {:>23.2}/{:.2}\n",
        mean(done.expansion_sum),
        done.expansion_most
    )?;
    writeln!(out, "Dedicated ProcHours: {:>19.2}\n", done.core_seconds_used / HOUR)?;
    share(out, "Current Active/Total Procs:", cluster.active_procs, cluster.procs)?;
    share(out, "Current Active/Total Nodes:", cluster.active_nodes, cluster.nodes)?;
    writeln!(out, "\nAvg WallClock Accuracy: {:>15.3}%", 100.0 * mean(done.accuracy_sum))?;
    writeln!(
        out,
        "Est Backlog (Hours): {:>19.2}",
        ratio(queue.backlog_proc_hours, cluster.procs as f64)
    )
}

fn by_credential(out: Out, Usage { report, .. }: &Usage, kind: Kind) -> io::Result<()> {
    writeln!(
        out,
        "         |- Active -|------------------------------ Completed ------------------------------|"
    )?;
    writeln!(
        out,
        "{:<9} Jobs Procs Jobs    %    PHReq    %    PHDed    %   FSTgt  AvgXF  MaxXF  AvgQH  WCAcc",
        kind.to_string().to_lowercase()
    )?;
    let all = report.system.totals;
    for (_, name, own) in &report.credentials {
        let (done, mean) = (own.totals, |sum| ratio(sum, own.totals.jobs as f64));
        let hours = |own: f64, all| format!("{:>6.1} {:>6.2}", own / HOUR, 100.0 * ratio(own, all));
        let requested = hours(done.core_seconds_requested, all.core_seconds_requested);
        let used = hours(done.core_seconds_used, all.core_seconds_used);
        let target = own.target.map_or("-----".into(), |target| format!("{:.2}", target.percent));
        write!(
            out,
            "{name:<9} {:>4} {:>5} {:>4} {:>6.2} {requested} {used} {target:>5}",
            own.running_jobs,
            own.running_cores,
            done.jobs,
            percent(done.jobs, all.jobs)
        )?;
        let means = [
            mean(done.expansion_sum),
            done.expansion_most,
            mean(done.wait_sum) / HOUR,
            100.0 * mean(done.accuracy_sum),
        ];
        means.iter().try_for_each(|figure| write!(out, " {figure:>6.2}"))?;
        writeln!(out)?;
    }
    writeln!(out)
}

fn by_node(out: Out, answer: &Nodes) -> io::Result<()> {
    writeln!(out, "Node Statistics\n\n            NodeName      Busy NodeState")?;
    for Node { state, report } in &answer.nodes {
        let busy = percent(
            report.capacity.minus(report.unused).cores.into(),
            report.capacity.cores.into(),
        );
        writeln!(out, "{:>20} {busy:>8.2}% {:>9}", report.name, format!("{state:?}"))?;
    }
    writeln!(out)?;
    nodes::summary(out, answer)
}
