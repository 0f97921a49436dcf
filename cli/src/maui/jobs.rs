//! sethold, releasehold, setspri, setqos, canceljob and runjob.

use clap::{Args, Parser};
use serde_json::json;
use torsion_proto::{
    JobName, Refusal,
    wire::batch::{
        Control,
        control::{Action, Delete, Holds, Run, SystemPriority},
        steer,
    },
};

use super::server::{Format, complaint, steer};
use crate::commands::shared::console::{Console, LOCAL_ERROR, Outcome};

#[derive(Args)]
pub struct Targets {
    /// Such as 17, 17.server, '20[]' or '20[3]'; ALL is every job that you may act on
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
struct HoldTypes {
    /// Every hold, which is the default
    #[arg(short)]
    all: bool,
    /// The user hold
    #[arg(short)]
    user: bool,
    /// The batch hold, which is Torque's o (operators, ADMIN1 and ADMIN2 only)
    #[arg(short)]
    batch: bool,
    /// The system hold (managers and ADMIN1 only)
    #[arg(short)]
    system: bool,
}

/// Keep jobs from starting, with every hold that you may set or with those named.
#[derive(Parser)]
pub struct Sethold {
    #[command(flatten)]
    types: HoldTypes,
    #[command(flatten)]
    targets: Targets,
}

/// Release every hold on jobs, or those named.
#[derive(Parser)]
pub struct Releasehold {
    #[command(flatten)]
    types: HoldTypes,
    #[command(flatten)]
    targets: Targets,
}

/// Put jobs ahead of all that have no system priority (operators, ADMIN1 and ADMIN2 only).
#[derive(Parser)]
pub struct Setspri {
    /// Instead, add this much to the priority that the weights give
    #[arg(short)]
    relative: bool,
    /// From 1 to 1000, the highest first; 0 takes it away
    #[arg(allow_negative_numbers = true)]
    priority: i32,
    #[command(flatten)]
    targets: Targets,
}

/// Give waiting jobs another QOS, which a QLIST must allow them.
#[derive(Parser)]
pub struct Setqos {
    qos: String,
    #[command(flatten)]
    targets: Targets,
}

/// Cancel jobs, as qdel does.
#[derive(Parser)]
pub struct Canceljob {
    #[command(flatten)]
    targets: Targets,
}

/// Start jobs now on free cores, whatever the policy says (operators, ADMIN1 and ADMIN2 only).
#[derive(Parser)]
pub struct Runjob {
    /// The nodes to run on, joined by commas
    #[arg(short, value_delimiter = ',')]
    nodes: Vec<String>,
    /// Pass over limits and reservations, as runjob always does
    #[arg(short = 'f', short_alias = 'x')]
    _force: bool,
    #[command(flatten)]
    targets: Targets,
}

impl HoldTypes {
    fn holds(&self) -> Holds {
        let named = [(self.user, 'u'), (self.batch, 'o'), (self.system, 's')];
        let types: String =
            named.iter().filter(|(is_named, _)| *is_named).map(|(_, letter)| letter).collect();
        Holds { types: if self.all || types.is_empty() { "a".into() } else { types } }
    }
}

pub fn sethold(options: Sethold, console: &mut Console) -> Outcome {
    act(Action::Hold(options.types.holds()), options.targets, console)
}

pub fn releasehold(options: Releasehold, console: &mut Console) -> Outcome {
    act(Action::Release(options.types.holds()), options.targets, console)
}

pub fn setspri(Setspri { relative, priority, targets }: Setspri, console: &mut Console) -> Outcome {
    act(Action::SystemPriority(SystemPriority { value: priority, relative }), targets, console)
}

pub fn setqos(options: Setqos, console: &mut Console) -> Outcome {
    act(Action::Qos(options.qos), options.targets, console)
}

pub fn canceljob(options: Canceljob, console: &mut Console) -> Outcome {
    act(Action::Delete(Delete::default()), options.targets, console)
}

pub fn runjob(options: Runjob, console: &mut Console) -> Outcome {
    act(Action::Run(Run { hosts: options.nodes.join("+") }), options.targets, console)
}

pub fn act(action: Action, Targets { jobs, format }: Targets, console: &mut Console) -> Outcome {
    let control =
        Control { jobs: jobs.clone(), action: Some(action.clone()), ..Control::default() };
    let done = steer(steer::Kind::Control(control))?;
    done.notices.iter().for_each(|notice| console.notice(notice));
    done.refusals.iter().for_each(|refusal| console.fail(LOCAL_ERROR, complaint(refusal)));
    let is_refused = |typed: &str| done.refusals.iter().any(|refusal| is_about(refusal, typed));
    let changed: Vec<_> =
        jobs.iter().map(|job| job.trim()).filter(|job| !is_refused(job)).collect();
    let refused = done.refusals.iter().map(|refusal| {
        json!({ "job": refusal.target, "code": refusal.code, "text": complaint(refusal) })
    });
    let answer = json!({ "changed": changed, "refused": refused.collect::<Vec<_>>() });
    format.print(console, &answer, |out, _| match action {
        _ if changed.is_empty() => Ok(()),
        Action::Hold(_) | Action::Release(_) => writeln!(out, "\njob holds adjusted"),
        Action::SystemPriority(_) => writeln!(out, "\njob system priority adjusted"),
        Action::Qos(_) => writeln!(out, "\njob QOS adjusted"),
        Action::Delete(_) => {
            writeln!(out, "\n")?;
            changed.iter().try_for_each(|job| writeln!(out, "job '{job}' cancelled"))?;
            writeln!(out)
        }
        Action::Run(_) => changed.iter().try_for_each(|job| writeln!(out, "job '{job}' started")),
        Action::Signal(signal) => {
            let done = if signal == "suspend" { "suspended" } else { "resumed" };
            changed.iter().try_for_each(|job| writeln!(out, "job '{job}' {done}"))
        }
        _ => changed.iter().try_for_each(|job| writeln!(out, "job '{job}' preempted")),
    })
}

/// The server names a job by its full id, or as it was typed if there is no such job.
fn is_about(refusal: &Refusal, typed: &str) -> bool {
    let name = |text| JobName::parse(text).map(|(name, _)| name);
    typed.eq_ignore_ascii_case("all")
        || refusal.target.trim() == typed
        || name(typed).is_some_and(|typed| name(&refusal.target) == Some(typed))
}
