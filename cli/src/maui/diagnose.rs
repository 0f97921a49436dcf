//! diagnose: which report, and those on jobs.

use std::io;

use clap::{ArgGroup, Parser};
use torsion_proto::{JobName, wire::batch::inquiry::Subject};
use torsion_server::answers::{Job, Nodes, Queue};

use super::{
    credentials, nodes, priorities, reservations,
    server::{Format, Out, ask},
    showq::{Row, Sections},
    style::{span, walltime},
};
use crate::commands::shared::console::{Console, Outcome, Stop};

/// Show what the scheduler makes of jobs, nodes, reservations and credentials.
#[derive(Parser)]
#[command(group = ArgGroup::new("report").required(true))]
pub struct Options {
    /// What each eligible job's priority is made of
    #[arg(short, group = "report")]
    priorities: bool,
    /// Fairshare usage and targets
    #[arg(short, group = "report")]
    fairshare: bool,
    /// Blocked jobs, and what blocks them
    #[arg(short = 'q', group = "report")]
    blocked: bool,
    /// Jobs
    #[arg(short, group = "report")]
    jobs: bool,
    /// Nodes
    #[arg(short, group = "report")]
    nodes: bool,
    /// Reservations, and who may use them
    #[arg(short, group = "report")]
    reservations: bool,
    #[command(flatten)]
    kinds: credentials::KindFlags,
    /// Qualities of service
    #[arg(short = 'Q', group = "report")]
    qos: bool,
    /// Accepted for Maui's sake: everything is always shown
    #[arg(short = 'v')]
    _verbose: bool,
    /// Only this job, node, reservation or credential
    name: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub fn main(options: Options, console: &mut Console) -> Outcome {
    let (format, name) = (&options.format, options.name.as_deref());
    if let Some(kind) = options.kinds.chosen(options.qos) {
        let usage = credentials::usage(Some(kind), name)?;
        format.print(console, &usage, |out, usage| credentials::settings(out, usage, kind))
    } else if options.fairshare {
        format.print(console, &credentials::usage(None, name)?, credentials::fairshare)
    } else if options.nodes {
        format.print(
            console,
            &ask::<Nodes>(Subject::Nodes, name.unwrap_or_default())?,
            nodes::table,
        )
    } else if options.reservations {
        format.print(console, &reservations::find(name)?, reservations::table)
    } else {
        on_jobs(&options, console)
    }
}

fn on_jobs(options: &Options, console: &mut Console) -> Outcome {
    let typed = options.name.as_deref();
    let subject = match options {
        Options { priorities: true, .. } => Subject::Priorities,
        Options { blocked: true, name: None, .. } => Subject::Blocked,
        _ => Subject::Queue,
    };
    let mut queue: Queue = ask(subject, typed.unwrap_or_default())?;
    let named = typed.and_then(JobName::parse).map(|(name, _)| name);
    let all = Sections::of(&mut queue, |row| match named {
        Some(JobName::One(id)) if id.index.is_some() => row.id == id.to_string(),
        Some(name) => row.job.number == name.number(),
        None => typed.is_none(),
    });
    if let Some(typed) = typed.filter(|_| rows(&all).next().is_none()) {
        return Err(Stop::local(format_args!("cannot locate job '{typed}'")));
    }
    match options {
        Options { priorities: true, .. } => {
            options.format.print(console, &all.idle, |out, rows| priorities::table(out, rows))
        }
        Options { blocked: true, .. } => {
            options.format.print(console, &all.blocked, |out, rows| blocked(out, rows))
        }
        _ => options.format.print(console, &all, jobs),
    }
}

fn rows<'a>(all: &'a Sections) -> impl Iterator<Item = &'a Row<'a>> {
    all.active.iter().chain(&all.idle).chain(&all.blocked)
}

fn blocked(out: Out, rows: &[Row]) -> io::Result<()> {
    writeln!(out, "Diagnosing blocked jobs (policylevel HARD  partition ALL)\n")?;
    rows.iter().try_for_each(|row| {
        writeln!(out, "job {:<20} is blocked: {}", row.id, row.why_blocked())
    })?;
    writeln!(out)
}

fn jobs(out: Out, all: &Sections) -> io::Result<()> {
    writeln!(
        out,
        "Name                  State Proc QOS     WCLimit R     User    Group  Account  QueuedTime       Class\n"
    )?;
    for row @ Row { id, job: job @ Job { procs, user, group, class, .. } } in rows(all) {
        let (state, qos, limit) = (row.state(), row.short_qos(3), span(walltime(job.walltime)));
        let (reserved, account) =
            (u8::from(job.has_reservation), job.account.as_deref().unwrap_or("-"));
        let queued = span(all.now - job.submitted);
        writeln!(
            out,
            "{id:<18} {state:>8} {procs:>4} {qos:>3} {limit:>11} {reserved} {user:>8} {group:>8} {account:>8} {queued:>11} {class:>11}"
        )?;
    }
    writeln!(out, "\nTotal Jobs: {}  Active Jobs: {}\n", rows(all).count(), all.active.len())
}
