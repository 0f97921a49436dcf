//! The socket on which this node's processes call the MOM.

use std::{io, time::Duration};

use nix::unistd::geteuid;
use procfs::process::Process;
use tokio::{
    io::AsyncWriteExt,
    net::{UnixListener, unix::UCred},
    time::{sleep, timeout},
};
use torsion_proto::{
    JobName, RunId, frame,
    host::serving::{self, GREETING_LIMIT, Visitor},
    version::OF_TASKS,
    wire::{
        task::{Answer, Call, Empty, Inspection, Login, Request, answer, call, failure::Cause},
        tunnel::Errand,
    },
};

use super::{Inputs, errands, logins, sisters::Peers};
use crate::agent::Contact;

/// A launcher may wait on one for each of a job's nodes.
const CONNECTIONS_PER_USER: usize = 4096;
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub(super) async fn serve(listener: UnixListener, inputs: Inputs, peers: Peers) -> ! {
    serving::admit(listener, CONNECTIONS_PER_USER, |visitor| {
        attend(visitor, inputs.clone(), peers.clone())
    })
    .await
}

async fn attend(
    Visitor { mut stream, who, seat }: Visitor,
    inputs: Inputs,
    peers: Peers,
) -> io::Result<()> {
    let answer = match seat {
        None => Cause::TryAgain.saying("too many connections"),
        Some(_) => {
            let request = timeout(GREETING_LIMIT, frame::read_async(&mut stream)).await??;
            match admit(request, who, &inputs).await {
                Ok(Admitted::Call(id, node, call)) => pass_on(id, node, call, &peers).await,
                Ok(Admitted::Terminal(id)) => {
                    inputs.ask(move |mom| mom.terminals.offer(id, stream)).await;
                    return Ok(());
                }
                Ok(Admitted::Login(login)) => logins::answer(login, &inputs).await,
                Ok(Admitted::Errand(errand)) => return errands::run(errand, stream, &inputs).await,
                Err(answer) => answer,
            }
        }
    };
    timeout(GREETING_LIMIT, stream.write_all(&frame::encode(&Answer::from(answer)))).await?
}

/// What the run's shepherd on this node says, if it answers.
pub(super) async fn call_own(contact: &Contact, call: call::Kind, inputs: &Inputs) -> answer::Kind {
    match inputs.ask(|mom| mom.peers.clone()).await {
        Some(peers) => {
            peers.route(contact.id, contact.team.own_node, Call { kind: Some(call) }).await
        }
        None => Cause::TryAgain.saying("the MOM is stopping"),
    }
}

pub(super) async fn inspect(contact: &Contact, inputs: &Inputs) -> Option<Inspection> {
    match call_own(contact, call::Kind::Inspect(Empty {}), inputs).await {
        answer::Kind::Inspection(inspection) => Some(inspection),
        _ => None,
    }
}

/// A spawn is seen through from here: hydra asks for the answer only once its tasks have run, so
/// it would never learn that it has to try again.
async fn pass_on(id: RunId, node: u32, call: Call, peers: &Peers) -> answer::Kind {
    if !matches!(call.kind, Some(call::Kind::Spawn(_))) {
        return peers.route(id, node, call).await;
    }
    until_settled(|| async {
        match peers.route(id, node, call.clone()).await {
            answer::Kind::Failure(failure) if failure.cause() == Cause::TryAgain => None,
            answer => Some(answer),
        }
    })
    .await
}

/// Tries again, ever more rarely, until there is an outcome.
pub(super) async fn until_settled<T, F: Future<Output = Option<T>>>(attempt: impl Fn() -> F) -> T {
    let mut pause = FIRST_PAUSE;
    loop {
        if let Some(outcome) = attempt().await {
            return outcome;
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

enum Admitted {
    /// For this one of the run's nodes.
    Call(RunId, u32, Call),
    Terminal(RunId),
    Login(Login),
    Errand(Errand),
}

/// An error is the whole answer.
async fn admit(request: Request, who: UCred, inputs: &Inputs) -> Result<Admitted, answer::Kind> {
    if request.protocol != OF_TASKS {
        return Err(Cause::System.saying(format!(
            "the caller speaks protocol {}, and this MOM {OF_TASKS}; upgrade the older of them",
            request.protocol
        )));
    }
    let is_trusted = who.uid() == 0 || who.uid() == geteuid().as_raw();
    let kind = match request.call.and_then(|call| call.kind) {
        None => return Err(Cause::System.saying("an unknown call")),
        Some(call::Kind::Login(login)) if is_trusted => return Ok(Admitted::Login(login)),
        Some(call::Kind::Errand(errand)) if is_trusted => return Ok(Admitted::Errand(errand)),
        Some(call::Kind::Login(_) | call::Kind::Errand(_)) => {
            return Err(Cause::Forbidden.saying("only root may ask this"));
        }
        Some(kind) => kind,
    };
    let no_job = || Cause::NotFound.saying("the job is not running on this node");
    let Some((JobName::One(job), _)) = JobName::parse(&request.job_id) else {
        return Err(no_job());
    };
    let found = inputs.ask(move |mom| {
        let contact = mom.agent.contact_for(job)?;
        Some((mom.pool.pid_of(contact.shepherd?)?, contact))
    });
    let (shepherd, contact) = found.await.flatten().ok_or_else(no_job)?;
    let (team, own_process) =
        (&contact.team, who.pid().filter(|&pid| descends_from(pid, shepherd)));
    let node = match kind {
        // A pid from another namespace means nothing here, and all that a job sees in its own is its.
        call::Kind::Adopt(_) if who.pid().is_none_or(is_in_another_namespace) => {
            return Err(match own_process {
                Some(_) => answer::Kind::Done(Empty {}),
                None => Cause::Forbidden.saying("the caller is in another PID namespace"),
            });
        }
        call::Kind::Adopt(_) if who.uid() == team.uid || who.uid() == 0 => team.own_node,
        call::Kind::Adopt(_) => return Err(Cause::Forbidden.saying("the job is another user's")),
        call::Kind::Mail(_) | call::Kind::Inspect(_) | call::Kind::AdoptLogin(_) => {
            return Err(Cause::Forbidden.saying("only a MOM may ask this"));
        }
        _ if own_process.is_none() => {
            return Err(Cause::Forbidden.saying("only the job's own processes may ask this"));
        }
        call::Kind::OfferTerminal(_) => return Ok(Admitted::Terminal(contact.id)),
        _ => request.node,
    };
    Ok(Admitted::Call(contact.id, node, Call { kind: Some(kind) }))
}

/// A process has one pid for each namespace from ours down to its own.
fn is_in_another_namespace(pid: i32) -> bool {
    let status = Process::new(pid).and_then(|process| process.status());
    status.is_ok_and(|status| status.nspid.is_some_and(|pids| pids.len() > 1))
}

fn descends_from(pid: i32, ancestor: i32) -> bool {
    let parent_of = |&pid: &i32| Some(Process::new(pid).ok()?.stat().ok()?.ppid);
    // A process in the line may exit while it is followed; the shepherd then adopts its children.
    (0..3)
        .any(|_| std::iter::successors(Some(pid), parent_of).take(4096).any(|pid| pid == ancestor))
}
