//! qdel, qhold, qrls and qrun: one request for all the jobs named, and a line for each failure.

use std::time::Duration;

use clap::{Args, Parser};
use torsion_proto::{
    Code, JobName, Refusal,
    attributes::{Attribute, JobAttribute},
    wire::batch::{
        Control, change,
        control::{Action, Delete, Holds, Run},
    },
};

use super::shared::console::{Console, LOCAL_ERROR, Outcome};
use torsion_client::{self as client, Client};

/// Delete jobs. A running job gets SIGTERM, and SIGKILL a few seconds later.
#[derive(Parser)]
#[command(after_help = "Examples:\n  qdel 17 18\n  qdel -t 3-9 '20[]'\n  qdel all")]
pub struct Qdel {
    /// Forget the job at once, without waiting for its node (managers only)
    #[arg(short = 'p', conflicts_with = "delay")]
    purge: bool,
    /// Seconds between SIGTERM and SIGKILL, in place of kill_delay
    #[arg(short = 'W', value_name = "SECONDS")]
    delay: Option<u32>,
    /// For how long to wait for a server that is restarting
    #[arg(short = 'b', value_name = "SECONDS")]
    patience: Option<u32>,
    #[command(flatten)]
    targets: Targets,
}

/// Keep jobs from starting until qrls releases them. A running job goes on.
#[derive(Parser)]
#[command(after_help = "Examples:\n  qhold 17\n  qhold -t 5-9 '20[]'")]
pub struct Qhold {
    #[command(flatten)]
    holds: HoldOptions,
}

/// Release jobs that qhold or qsub -h holds.
#[derive(Parser)]
#[command(after_help = "Examples:\n  qrls 17\n  qrls -h uos 17")]
pub struct Qrls {
    #[command(flatten)]
    holds: HoldOptions,
}

/// Start jobs now, ahead of their turn (operators and managers only).
#[derive(Parser)]
#[command(after_help = "Examples:\n  qrun 17\n  qrun -H n1+n2 17")]
pub struct Qrun {
    /// The nodes to run on, joined by +; by default the scheduler chooses
    #[arg(short = 'H', value_name = "HOSTS")]
    hosts: Option<String>,
    /// Do not wait for the node, which qrun never does
    #[arg(short = 'a')]
    _asynchronous: bool,
    /// Such as 17, 17.server or '20[3]'
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
}

#[derive(Args)]
struct HoldOptions {
    /// Which holds: u user, o operator, s system
    #[arg(short = 'h', value_name = "LETTERS", default_value = "u", value_parser = hold_types)]
    types: String,
    #[command(flatten)]
    targets: Targets,
}

#[derive(Args)]
struct Targets {
    /// Only these members of an array, such as 1-5,9
    #[arg(short = 't', value_name = "INDICES")]
    members: Option<String>,
    /// Such as 17, 17.server, '20[]' or '20[3]'; `all` is every job that you may act on
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
}

fn hold_types(text: &str) -> Result<String, String> {
    let parsed = JobAttribute::HoldTypes.definition().kind.parse(text);
    parsed.map(|types| types.to_string()).map_err(|refusal| refusal.detail)
}

pub fn qdel(options: Qdel, console: &mut Console) -> Outcome {
    let action = Action::Delete(Delete {
        delay: options.delay,
        purge: options.purge,
        message: String::new(),
    });
    control(action, options.targets, options.patience, console)
}

pub fn qhold(Qhold { holds }: Qhold, console: &mut Console) -> Outcome {
    control(Action::Hold(Holds { types: holds.types }), holds.targets, None, console)
}

pub fn qrls(Qrls { holds }: Qrls, console: &mut Console) -> Outcome {
    control(Action::Release(Holds { types: holds.types }), holds.targets, None, console)
}

pub fn qrun(options: Qrun, console: &mut Console) -> Outcome {
    let action = Action::Run(Run { hosts: options.hosts.unwrap_or_default() });
    control(action, Targets { members: None, jobs: options.jobs }, None, console)
}

fn control(action: Action, targets: Targets, wait: Option<u32>, console: &mut Console) -> Outcome {
    let mut jobs = Vec::with_capacity(targets.jobs.len());
    for typed in &targets.jobs {
        match job_id(typed) {
            Some(id) => jobs.push(id.to_owned()),
            None => console.fail(LOCAL_ERROR, format!("illegally formed job identifier: {typed}")),
        }
    }
    if jobs.is_empty() {
        return Ok(());
    }
    let members = targets.members.unwrap_or_default();
    let request = Control { jobs, members, action: Some(action.clone()) };
    let mut client = Client::from_environment();
    if let Some(seconds) = wait {
        client = client.with_patience(Duration::from_secs(seconds.into()));
    }
    let (refusals, notices) = match client.change(change::Kind::Control(request)) {
        Ok(done) => (done.refusals, done.notices),
        Err(client::Error::Refused(refusal)) => (vec![refusal], Vec::new()),
        Err(error) => return Err(error.into()),
    };
    notices.iter().for_each(|notice| console.notice(notice));
    for refusal in &refusals {
        let (status, message) = complaint(&action, refusal);
        console.fail(status, message);
    }
    Ok(())
}

/// Some clients leave qsub's line break on the id.
fn job_id(typed: &str) -> Option<&str> {
    match typed.trim() {
        "all" | "ALL" => Some("all"),
        id => JobName::parse(id).map(|_| id),
    }
}

fn complaint(action: &Action, refusal: &Refusal) -> (u8, String) {
    let message = match (action, refusal.target.as_str()) {
        (_, "") => refusal.to_string(),
        (Action::Delete(_), job) if refusal.is(Code::UnknownJob) => {
            format!("nonexistent job id: {job}")
        }
        (_, job) => format!("{refusal} {job}"),
    };
    (if matches!(action, Action::Run(_)) { 2 } else { refusal.exit_status() }, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::shared::{arguments::parse, console::Stop};

    #[test]
    fn ids_are_checked_and_trimmed() {
        let ids = ["7.s\n", "ALL", "7[]", "abc", ""].map(job_id);
        assert_eq!(ids, [Some("7.s"), Some("all"), Some("7[]"), None, None]);
    }

    #[test]
    fn complaints_follow_each_command() {
        let unknown = Refusal::from(Code::UnknownJob).on("9");
        let denied = Refusal::from(Code::Unauthorized).on("3.s");
        let delete = Action::Delete(Delete::default());
        assert_eq!(complaint(&delete, &unknown), (153, "nonexistent job id: 9".into()));
        assert_eq!(complaint(&delete, &denied), (159, "Unauthorized Request  3.s".into()));
        assert_eq!(complaint(&Action::Run(Run::default()), &denied).0, 2);
    }

    #[test]
    fn h_names_holds_and_mistakes_take_one_line() {
        assert_eq!(parse::<Qhold>(["qhold", "-h", "so", "3"]).unwrap().holds.types, "so");
        assert_eq!(parse::<Qrls>(["qrls", "3"]).unwrap().holds.types, "u");
        let missing = "the following required arguments were not provided: <JOB>...";
        assert_eq!(parse::<Qdel>(["qdel"]).err(), Some(Stop::usage(missing)));
        assert_eq!(parse::<Qrun>(["qrun"]).err(), Some(Stop::usage(missing)));
    }
}
