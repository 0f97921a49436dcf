//! The socket on which a job's processes ask for tasks, and the carrying of shepherds' mail.

use std::{io, time::Duration};

use procfs::process::Process;
use tokio::{
    io::AsyncWriteExt,
    net::{UnixListener, unix::UCred},
    time::{sleep, timeout},
};
use torsion_proto::{
    JobName, PROTOCOL, RunId, frame,
    host::serving::{self, GREETING_LIMIT, Visitor},
    wire::{
        shepherd::{Delivered, command},
        task::{Answer, Call, Mail, Request, answer, call, failure::Cause},
    },
};

use super::{Inputs, sisters::Peers};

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
            let mut request: Request =
                timeout(GREETING_LIMIT, frame::read_async(&mut stream)).await??;
            match (admit(&request, who, &inputs).await, request.call.take()) {
                (Ok((id, node)), Some(call)) => pass_on(id, node, call, &peers).await,
                (Ok(_), None) => Cause::System.saying("an unknown call"),
                (Err(refusal), _) => refusal,
            }
        }
    };
    timeout(GREETING_LIMIT, stream.write_all(&frame::encode(&Answer::from(answer)))).await?
}

/// A spawn is seen through from here: hydra asks for the answer only once its tasks have run, so
/// it would never learn that it has to try again.
async fn pass_on(id: RunId, node: u32, call: Call, peers: &Peers) -> answer::Kind {
    if !matches!(call.kind, Some(call::Kind::Spawn(_))) {
        return peers.route(id, node, call).await;
    }
    let mut pause = FIRST_PAUSE;
    loop {
        match peers.route(id, node, call.clone()).await {
            answer::Kind::Failure(failure) if failure.cause() == Cause::TryAgain => {}
            answer => return answer,
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// The run and the node that the request is for, if its sender may make it.
async fn admit(
    request: &Request,
    who: UCred,
    inputs: &Inputs,
) -> Result<(RunId, u32), answer::Kind> {
    if request.protocol != PROTOCOL {
        return Err(Cause::System.saying(format!(
            "the caller speaks protocol {}, and this MOM {PROTOCOL}",
            request.protocol
        )));
    }
    let no_job = || Cause::NotFound.saying("the job is not running on this node");
    let Some((JobName::One(job), _)) = JobName::parse(&request.job_id) else {
        return Err(no_job());
    };
    let found = inputs.ask(move |mom| {
        let contact = mom.agent.contact_for(job)?;
        Some((mom.pool.pid_of(contact.shepherd?)?, contact))
    });
    let (shepherd, contact) = found.await.flatten().ok_or_else(no_job)?;
    let team = &contact.team;
    match request.call.as_ref().and_then(|call| call.kind.as_ref()) {
        Some(call::Kind::Adopt(_)) if who.uid() == team.uid || who.uid() == 0 => {
            Ok((contact.id, team.own_node))
        }
        Some(call::Kind::Adopt(_) | call::Kind::Mail(_)) => {
            Err(Cause::Forbidden.saying("the job is another user's"))
        }
        _ if who.pid().is_some_and(|pid| descends_from(pid, shepherd)) => {
            Ok((contact.id, request.node))
        }
        _ => Err(Cause::Forbidden.saying("only the job's own processes may ask this")),
    }
}

fn descends_from(pid: i32, ancestor: i32) -> bool {
    let parent_of = |&pid: &i32| Some(Process::new(pid).ok()?.stat().ok()?.ppid);
    // A process in the line may exit while it is followed; the shepherd then adopts its children.
    (0..3)
        .any(|_| std::iter::successors(Some(pid), parent_of).take(4096).any(|pid| pid == ancestor))
}

/// Relays mail until it has arrived, its node is lost or the run is over.
pub(super) async fn carry(id: RunId, node: u32, mail: Mail, inputs: Inputs, peers: Peers) {
    let position = mail.position + mail.letters.len() as u64;
    let (call, mut pause) = (Call { kind: Some(call::Kind::Mail(mail)) }, FIRST_PAUSE);
    loop {
        let has_arrived =
            matches!(peers.route(id, node, call.clone()).await, answer::Kind::Done(_));
        let goes_on = inputs.ask(move |mom| {
            let contact =
                mom.agent.contact(id).filter(|contact| !contact.lost_nodes.contains(&node))?;
            if has_arrived {
                mom.pool.command(
                    contact.shepherd?,
                    command::Kind::Delivered(Delivered { node, position }),
                );
            }
            contact.shepherd.filter(|_| !has_arrived)
        });
        if goes_on.await.flatten().is_none() {
            return;
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
