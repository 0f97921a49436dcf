//! showres, and the table of `diagnose -r`.

use std::{collections::BTreeMap, io};

use clap::Parser;
use itertools::Itertools;
use torsion_proto::wire::batch::inquiry::Subject;
use torsion_server::answers::{Holder, Reservation, Reservations};

use super::{
    server::{Format, Out, ask},
    style::{between, date, or_none, plural, span},
};
use crate::commands::shared::console::{Console, Outcome, Stop};

/// Show the reservations of running jobs, of jobs with a promised start, and of admins.
#[derive(Parser)]
pub struct Showres {
    /// A line for each reservation on each node
    #[arg(short)]
    nodes: bool,
    /// Only this one; `maint` also finds `maint.0`
    reservation: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub fn showres(options: Showres, console: &mut Console) -> Outcome {
    let answer = find(options.reservation.as_deref())?;
    options.format.print(console, &answer, if options.nodes { on_each_node } else { list })
}

pub fn find(name: Option<&str>) -> Outcome<Reservations> {
    let mut answer: Reservations = ask(Subject::Reservations, "")?;
    let Some(name) = name else { return Ok(answer) };
    let has_stem = |own: &str| own.rsplit_once('.').is_some_and(|(stem, _)| stem == name);
    answer.reservations.retain(|one| one.name == name || has_stem(&one.name));
    match answer.reservations.is_empty() {
        true => Err(Stop::local(format_args!("cannot locate reservation '{name}'"))),
        false => Ok(answer),
    }
}

pub fn kind(reservation: &Reservation) -> &'static str {
    if matches!(reservation.holder, Holder::User { .. }) { "User" } else { "Job" }
}

pub fn procs(reservation: &Reservation) -> u64 {
    reservation.nodes.iter().map(|share| share.procs).sum()
}

/// Each with the cores that it has there.
pub fn by_node(all: &[Reservation]) -> BTreeMap<&str, Vec<(&Reservation, u64)>> {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for one in all {
        one.nodes
            .iter()
            .for_each(|share| nodes.entry(&*share.node).or_default().push((one, share.procs)));
    }
    nodes
}

fn job_state(reservation: &Reservation) -> Option<&'static str> {
    match reservation.holder {
        Holder::RunningJob => Some("Running"),
        Holder::IdleJob => Some("Idle"),
        Holder::User { .. } => None,
    }
}

/// Its start and end from now, and its length.
fn times(one: &Reservation, answer: &Reservations) -> [String; 3] {
    let now = Some(answer.now);
    [between(now, one.start), between(now, one.end), between(one.start, one.end)]
}

fn list(out: Out, answer: &Reservations) -> io::Result<()> {
    writeln!(
        out,
        "Reservations\n\nReservationID       Type S       Start         End    Duration    N/P    StartTime\n"
    )?;
    for one in &answer.reservations {
        let (name, kind, state) = (&one.name, kind(one), job_state(one).unwrap_or("-"));
        let ([start, end, length], nodes, procs) =
            (times(one, answer), one.nodes.len(), procs(one));
        let date = one.start.map_or("-".into(), date);
        writeln!(
            out,
            "{name:<18} {kind:>5} {state:.1} {start:>11} {end:>11} {length:>11} {nodes:>4}/{procs:<4} {date}"
        )?;
    }
    let count = answer.reservations.len();
    writeln!(out, "\n{count} reservation{} located\n", plural(count))
}

fn on_each_node(out: Out, answer: &Reservations) -> io::Result<()> {
    writeln!(out, "reservations on {}\n", date(answer.now))?;
    writeln!(
        out,
        "            NodeName       Type      ReservationID   JobState Task       Start    Duration            StartTime\n"
    )?;
    let nodes = by_node(&answer.reservations);
    for (node, here) in &nodes {
        for (one, procs) in here {
            let (name, kind, state) = (&one.name, kind(one), job_state(one).unwrap_or("N/A"));
            let ([start, _, length], date) =
                (times(one, answer), one.start.map_or("-".into(), date));
            writeln!(
                out,
                "{node:>20} {kind:>10} {name:>18} {state:>10} {procs:>4} {start:>11} {length:>11}  {date}"
            )?;
        }
    }
    writeln!(out, "{} nodes reserved", nodes.values().map(Vec::len).sum::<usize>())
}

pub fn table(out: Out, answer: &Reservations) -> io::Result<()> {
    writeln!(
        out,
        "Diagnosing Reservations\nResID                      Type   StartTime     EndTime     Duration Node Proc"
    )?;
    writeln!(
        out,
        "-----                      ----   ---------     -------     -------- ---- ----"
    )?;
    for one in &answer.reservations {
        let (name, kind, [start, end, length]) = (&one.name, kind(one), times(one, answer));
        writeln!(
            out,
            "{name:<26} {kind:>4} {start:>11} {end:>11} {length:>12} {:>4} {:>4}",
            one.nodes.len(),
            procs(one)
        )?;
        let Holder::User { standing, access } = &one.holder else {
            writeln!(out, "    ACL: JOB=={name}=")?;
            continue;
        };
        let flags = [("STANDINGRES", *standing), ("BYNAME", access.by_name)];
        let flags = flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag).join(" ");
        let grants = access.grants.iter().map(|grant| {
            format!("{}{}{}", grant.kind, if grant.denies { "!=" } else { "==" }, grant.name)
        });
        let brief = access.time_limit.map(|limit| format!("DURATION<={}", span(limit as i64)));
        writeln!(
            out,
            "    Flags: {}\n    ACL: {}",
            or_none(flags),
            or_none(grants.chain(brief).join(" "))
        )?;
        writeln!(
            out,
            "    Attributes (HostList='{}')",
            one.nodes.iter().map(|share| &share.node).format(",")
        )?;
    }
    writeln!(out)
}
