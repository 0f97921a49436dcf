//! checkjob and showstart.

use std::io;

use clap::Parser;
use itertools::Itertools;
use serde_json::json;
use torsion_proto::wire::batch::inquiry::Subject;
use torsion_scheduler::SystemPriority;
use torsion_server::answers::{JobCheck, JobState, Start};

use super::{
    server::{Format, Out, ask},
    style::{between, bracketed, date, plural, span, walltime},
};
use crate::commands::shared::{
    console::{Console, Outcome, Stop},
    text::printable,
};

/// Show a job. For one that waits, say what stops it and when it should start.
#[derive(Parser)]
pub struct Checkjob {
    /// Also say what each node could give it now
    #[arg(short)]
    verbose: bool,
    /// Such as 17, 17.server or '20[3]'
    job: String,
    #[command(flatten)]
    format: Format,
}

/// Say when a job should start, if every job ahead runs for its whole walltime.
#[derive(Parser)]
pub struct Showstart {
    /// Such as 17, 17.server or '20[3]'
    job: String,
    #[command(flatten)]
    format: Format,
}

pub fn checkjob(options: Checkjob, console: &mut Console) -> Outcome {
    let check: JobCheck = ask(Subject::Job, &options.job)?;
    options.format.print(console, &check, |out, check| {
        describe(out, check, options.verbose)?;
        explain(out, check, options.verbose)
    })
}

pub fn showstart(options: Showstart, console: &mut Console) -> Outcome {
    let check: JobCheck = ask(Subject::Job, &options.job)?;
    let JobCheck { now, id, job, start, reason, .. } = &check;
    let Some(time) = start.time() else {
        let why = reason.as_ref().map_or("it is over", |why| &why.text);
        return Err(Stop::local(format_args!("cannot tell when job {id} will start: {why}")));
    };
    let end = job.walltime.map(|limit| time.saturating_add_unsigned(limit));
    let answer = json!({ "now": now, "id": id, "procs": job.procs, "start": start, "end": end });
    options.format.print(console, &answer, |out, _| {
        let (procs, limit) = (job.procs, walltime(job.walltime));
        writeln!(out, "job {id} requires {procs} proc{} for {}", plural(procs), span(limit))?;
        for (event, time) in [("start", time), ("completion", time.saturating_add(limit))] {
            let label = format!("Earliest {event} in");
            writeln!(out, "{label:<22} {:>11} on {}", span(time - now), date(time))?;
        }
        if let Some(partition) = &check.partition {
            writeln!(out, "Best Partition: {partition}")?;
        }
        if matches!(start, Start::IfReleased(_) | Start::After(_)) {
            writeln!(out, "{}", forecast(&check))?;
        }
        writeln!(out)
    })
}

fn describe(out: Out, check: &JobCheck, is_verbose: bool) -> io::Result<()> {
    let JobCheck { now, id, full_id, job, .. } = check;
    let known_as = if is_verbose { format!(" (RM job '{full_id}')") } else { String::new() };
    writeln!(out, "\n\nchecking job {id}{known_as}\n\nState: {:?}", job.state)?;
    let account = job.account.iter().map(|name| format!("account:{}  ", printable(name))).join("");
    let (user, group, class) = (&job.user, &job.group, &job.class);
    let qos = printable(job.qos.as_deref().unwrap_or("DEFAULT"));
    writeln!(out, "Creds:  user:{user}  group:{group}  {account}class:{class}  qos:{qos}")?;
    let run = job.run.as_ref();
    let used = run.map_or(0, |run| run.seconds as i64);
    writeln!(out, "WallTime: {} of {}", span(used), span(walltime(job.walltime)))?;
    let until = run.map_or(*now, |run| run.started);
    let [total, eligible] =
        [job.submitted, job.eligible.unwrap_or(until)].map(|t| span((until - t).max(0)));
    writeln!(
        out,
        "SubmitTime: {}\n  (Time Queued  Total: {total}  Eligible: {eligible})\n",
        date(job.submitted)
    )?;
    if let Some(run) = run {
        writeln!(out, "StartTime: {}", date(run.started))?;
    }
    let partition = run.map_or("ALL", |run| run.partition.as_deref().unwrap_or("DEFAULT"));
    writeln!(out, "Total Tasks: {0}\n\nReq[0]  TaskCount: {0}  Partition: {partition}", job.procs)?;
    let resources = check.resources.iter().map(|(name, value)| format!("{name}={value}")).join(",");
    writeln!(out, "Resources: {}", printable(&resources))?;
    if let Some(run) = run {
        let nodes = run.nodes.iter().map(|share| format!("{}:{}", share.node, share.procs));
        writeln!(out, "Allocated Nodes:\n{}", bracketed(nodes))?;
    }
    writeln!(out, "\nStartCount: {}", run.map_or(0, |run| run.attempt))?;
    if let Some(start) = check.start.time().filter(|_| job.has_reservation) {
        let end = job.walltime.map(|limit| start.saturating_add_unsigned(limit));
        let (from, to, length) =
            (span(start - now), between(Some(*now), end), between(Some(start), end));
        writeln!(out, "Reservation '{id}' ({from} -> {to}  Duration: {length})")?;
    }
    if !check.holds.is_empty() {
        writeln!(out, "Holds:    {}", check.holds.join("  "))?;
    }
    if let Some(parts) = &job.priority_parts {
        let system = match parts.system_priority {
            Some(SystemPriority::Absolute(value)) => format!("  SystemPriority:  {value}"),
            Some(SystemPriority::Relative(change)) => format!("  SystemPriority:  {change:+}"),
            None => String::new(),
        };
        writeln!(out, "StartPriority:  {:.0}{system}", parts.priority)?;
    }
    Ok(())
}

fn explain(out: Out, check: &JobCheck, is_verbose: bool) -> io::Result<()> {
    if let Some(why) = &check.reason {
        writeln!(out, "job cannot run now: {}\n{}", printable(&why.text), forecast(check))?;
    }
    if is_verbose && check.job.state == JobState::Idle {
        writeln!(out, "\nDetailed Node Availability Information:\n")?;
        for verdict in &check.nodes {
            let rule = verdict.rule.as_ref().map(|why| why.text.as_str());
            let text = match verdict.usable_procs {
                0 => format!(
                    "rejected : {}",
                    rule.unwrap_or("too little is free, or it lacks a feature")
                ),
                procs => format!("accepted : {procs} proc{} usable", plural(procs)),
            };
            writeln!(out, "{:<24} {}", verdict.node, printable(&text))?;
        }
    }
    writeln!(out)
}

fn forecast(check: &JobCheck) -> String {
    let when = |time| format!("in {}, on {}", span(time - check.now), date(time));
    match check.start {
        Start::Started(time) => format!("it started on {}", date(time)),
        Start::Reserved(time) => {
            format!("it should start {}; nodes are reserved for it", when(time))
        }
        Start::Expected(time) => {
            format!("it should start {}, unless a later job outranks it", when(time))
        }
        Start::IfReleased(time) => {
            format!("if it were free to run now, it should start {}", when(time))
        }
        Start::After(time) => format!("it should start some time after {}", date(time)),
        Start::Unknown => {
            "its start cannot be foreseen: it waits for an admin, or for a job with no walltime"
                .into()
        }
    }
}
