//! The commands that act on jobs: one request for all the jobs named, and a line for each failure.

mod options;

use std::ffi::OsString;

use torsion_client::{self as client, Client};
use torsion_proto::{
    Code, JobName, Refusal,
    wire::batch::{
        Control, Object, change,
        control::{Action, Delete, Holds, Plain, Remark, Rerun, Run},
    },
};

use self::options::*;
use super::{
    qsub::Alteration,
    shared::{
        arguments,
        console::{Console, LOCAL_ERROR, Outcome, USAGE_ERROR},
        server,
    },
};

pub fn qdel(options: Qdel, console: &mut Console) -> Outcome {
    let Qdel { delay, purge, message, members, jobs, clean, .. } = options;
    let mut client = Client::from_environment();
    if let Some(seconds) = options.patience {
        client = client.with_patience(arguments::patience(seconds));
    }
    let action = Action::Delete(Delete {
        delay,
        purge: purge || clean,
        message: message.unwrap_or_default(),
    });
    match clean {
        true => send_to(&mut client, action, None, vec!["completed".into()], console),
        false => send(&mut client, action, members.indices, &jobs, console),
    }
}

pub fn qhold(Qhold { holds }: Qhold, console: &mut Console) -> Outcome {
    act(Action::Hold(Holds { types: holds.types }), holds.targets, console)
}

pub fn qrls(Qrls { holds }: Qrls, console: &mut Console) -> Outcome {
    act(Action::Release(Holds { types: holds.types }), holds.targets, console)
}

pub fn qrun(options: Qrun, console: &mut Console) -> Outcome {
    act(Action::Run(Run { hosts: options.hosts.unwrap_or_default() }), options.targets, console)
}

pub fn qsig(options: Qsig, console: &mut Console) -> Outcome {
    let Qsig { signal, targets: Targets { members, jobs }, asynchronous } = options;
    let mut client = Client::from_environment();
    let is_awaited = signal.eq_ignore_ascii_case("suspend") && !asynchronous;
    send(&mut client, Action::Signal(signal), members.indices, &jobs, console)?;
    // A job shows S only once all its nodes have stopped it, and the next qstat should see that.
    if is_awaited && !console.has_failed() {
        for job in
            jobs.iter().filter(|job| matches!(JobName::parse(job), Some((JobName::One(_), _))))
        {
            if let Some(id) = server::job_id(&mut client, job)? {
                client.await_state(id, "SECQH")?;
            }
        }
    }
    Ok(())
}

pub fn qrerun(options: Qrerun, console: &mut Console) -> Outcome {
    act(Action::Rerun(Rerun { force: options.force }), options.targets, console)
}

pub fn qchkpt(options: Qchkpt, console: &mut Console) -> Outcome {
    act(Action::Checkpoint(Plain {}), options.targets, console)
}

pub fn qmsg(options: Qmsg, console: &mut Console) -> Outcome {
    let Qmsg { text, to_output, to_error, targets } = options;
    let remark = Remark { text, to_output, to_error: to_error || !to_output };
    act(Action::Remark(remark), targets, console)
}

pub fn qalter(words: Vec<OsString>, console: &mut Console) -> Outcome {
    let Alteration { alter, members, jobs } = Alteration::read(&words)?;
    send(&mut Client::from_environment(), Action::Alter(alter), Some(members), &jobs, console)
}

pub fn qmove(options: Qmove, console: &mut Console) -> Outcome {
    let mut client = Client::from_environment();
    let queue = client.resolve(Object::Queue, &options.destination)?;
    send(&mut client, Action::Move(queue.into()), None, &options.jobs, console)
}

pub fn qorder(Qorder { first, second }: Qorder, console: &mut Console) -> Outcome {
    send(&mut Client::from_environment(), Action::Swap(Plain {}), None, &[first, second], console)
}

fn act(action: Action, targets: Targets, console: &mut Console) -> Outcome {
    send(&mut Client::from_environment(), action, targets.members.indices, &targets.jobs, console)
}

fn send(
    client: &mut Client,
    action: Action,
    members: Option<String>,
    typed: &[String],
    console: &mut Console,
) -> Outcome {
    let mut jobs = Vec::with_capacity(typed.len());
    for typed in typed {
        match server::job_id(client, typed) {
            Ok(Some(id)) => jobs.push(id.to_owned()),
            Ok(None) if matches!(typed.trim(), "all" | "ALL") => jobs.push("all".into()),
            Ok(None) => console.fail(LOCAL_ERROR, server::malformed(typed)),
            Err(client::Error::Refused(refusal)) => {
                let (status, message) = complaint(&action, refusal.on(typed));
                console.fail(status, message);
            }
            Err(error) => return Err(error.into()),
        }
    }
    // Half of a swap is nothing that can be done.
    if jobs.is_empty() || (matches!(action, Action::Swap(_)) && console.has_failed()) {
        return Ok(());
    }
    send_to(client, action, members, jobs, console)
}

fn send_to(
    client: &mut Client,
    action: Action,
    members: Option<String>,
    jobs: Vec<String>,
    console: &mut Console,
) -> Outcome {
    let members = members.unwrap_or_default();
    let request = Control { jobs, members, action: Some(action.clone()) };
    let (refusals, notices) = match client.change(change::Kind::Control(request)) {
        Ok(done) => (done.refusals, done.notices),
        Err(client::Error::Refused(refusal)) => (vec![refusal], Vec::new()),
        Err(error) => return Err(error.into()),
    };
    notices.iter().for_each(|notice| console.notice(notice));
    for refusal in refusals {
        let (status, message) = complaint(&action, refusal);
        console.fail(status, message);
    }
    Ok(())
}

fn complaint(action: &Action, refusal: Refusal) -> (u8, String) {
    let status = if matches!(action, Action::Run(_)) { USAGE_ERROR } else { refusal.exit_status() };
    let message = match (action, refusal.target.as_str()) {
        (_, "") => refusal.to_string(),
        (Action::Delete(_), job) if refusal.is(Code::UnknownJob) => {
            format!("nonexistent job id: {job}")
        }
        (_, job) => format!("{refusal} {job}"),
    };
    (status, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::shared::arguments::parse;

    #[test]
    fn complaints_follow_each_command() {
        let unknown = Refusal::from(Code::UnknownJob).on("9");
        let denied = || Refusal::from(Code::Unauthorized).on("3.s");
        let delete = Action::Delete(Delete::default());
        assert_eq!(complaint(&delete, unknown), (153, "nonexistent job id: 9".into()));
        assert_eq!(complaint(&delete, denied()), (159, "Unauthorized Request  3.s".into()));
        assert_eq!(complaint(&Action::Run(Run::default()), denied()).0, 2);
    }

    #[test]
    fn h_names_holds() {
        assert_eq!(parse::<Qhold>(["qhold", "-h", "so", "3"]).unwrap().holds.types, "so");
        assert_eq!(parse::<Qrls>(["qrls", "3"]).unwrap().holds.types, "u");
    }
}
