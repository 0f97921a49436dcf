//! Joins a command's connection to a call that a MOM makes for it. See `tunnel.proto`.

mod admission;
mod attendance;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use admission::Target;
use attendance::Attendance;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    io::AsyncReadExt,
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status, Streaming};
use torsion_proto::{
    JobNumber, host, tunnel,
    wire::{
        batch::{Done, reply},
        membership::Chunk,
        node::{Order, order},
        tunnel::{Open, Summons},
    },
};

use super::{
    commands::{Answer, Connection, Failure},
    hub::Hub,
};
use crate::{machine::Caller, state::SessionId};

const ROLL_CALL_INTERVAL: Duration = Duration::from_secs(2);
const SUMMONS_LIMIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Tunnels {
    /// By ticket.
    summoned: Mutex<HashMap<Bytes, Summoned>>,
    attendance: Mutex<Attendance>,
}

struct Summoned {
    node: Arc<str>,
    command: oneshot::Sender<NodeEnd>,
}

type NodeEnd = (Streaming<Chunk>, mpsc::Sender<Result<Chunk, Status>>);

pub async fn answer(connection: &mut Connection, caller: Caller, mut open: Open) -> Answer {
    let hub = connection.service.hub.clone();
    match hub.read(|state, _| admission::admit(state, &caller, &mut open)).await?? {
        Target::Attendance(job) => attend(connection, &caller, job).await?,
        Target::Node(node, session) => {
            let (incoming, outgoing) = summon(&hub, node, session, open).await?;
            connection.send(reply::Kind::Done(Done::default()), None).await?;
            tunnel::carry(&mut connection.stream, incoming, outgoing, Ok).await;
        }
    }
    Err(Failure::Broken)
}

async fn summon(
    hub: &Hub,
    node: Arc<str>,
    session: SessionId,
    open: Open,
) -> Result<NodeEnd, Failure> {
    let (ticket, (sender, end)) =
        (Bytes::copy_from_slice(&host::random_bytes::<16>()?), oneshot::channel());
    {
        let mut summoned = hub.tunnels.summoned.lock();
        summoned.retain(|_, earlier| !earlier.command.is_closed());
        summoned.insert(ticket.clone(), Summoned { node: node.clone(), command: sender });
    }
    let order = Order::from(order::Kind::Summons(Summons { ticket, open: Some(open) }));
    let outbox = hub.sessions.lock().get(&session).cloned();
    let silent = || admission::out_of_reach(&node);
    let outbox = outbox.filter(|outbox| outbox.send(Ok(order)).is_ok()).ok_or_else(silent)?;
    let end = tokio::select! {
        end = timeout(SUMMONS_LIMIT, end) => end.ok().and_then(Result::ok),
        () = outbox.closed() => None,
    };
    Ok(end.ok_or_else(silent)?)
}

async fn attend(
    connection: &mut Connection,
    caller: &Caller,
    job: JobNumber,
) -> Result<(), Failure> {
    let hub = connection.service.hub.clone();
    let presence = hub.tunnels.attendance.lock().arrive(job);
    connection.send(reply::Kind::Done(Done::default()), None).await?;
    let _ = connection.stream.read_u8().await;
    drop(presence);
    // From another host, it may only be the agent there that has stopped.
    if caller.is_local() && !hub.tunnels.attendance.lock().is_attended(job) {
        hub.tell(|machine| machine.delete_unattended(job));
    }
    Ok(())
}

/// Deletes interactive jobs whose qsub has stayed away for too long.
pub async fn call_the_roll(hub: &Hub) -> anyhow::Result<()> {
    loop {
        sleep(ROLL_CALL_INTERVAL).await;
        let abandoned = hub.read(|state, _| {
            let mut attendance = hub.tunnels.attendance.lock();
            attendance.abandoned(&state.interactive, state.node_timeout(), Instant::now())
        });
        for job in abandoned.await.unwrap_or_default() {
            hub.tell(|machine| machine.delete_unattended(job));
        }
    }
}

pub type Chunks = ReceiverStream<Result<Chunk, Status>>;

/// The call of this node's MOM in answer to a summons.
pub async fn take_call(
    hub: &Hub,
    node: &str,
    mut incoming: Streaming<Chunk>,
) -> Result<Response<Chunks>, Status> {
    let unasked = || Status::permission_denied("this node was given no such ticket");
    let ticket = timeout(SUMMONS_LIMIT, incoming.message()).await.map_err(|_| unasked())??;
    let summoned = ticket.and_then(|ticket| hub.tunnels.summoned.lock().remove(&ticket.bytes));
    let command = summoned.filter(|summoned| *summoned.node == *node).ok_or_else(unasked)?.command;
    let (outgoing, chunks) = mpsc::channel(tunnel::BACKLOG);
    command.send((incoming, outgoing)).map_err(|_| Status::cancelled("the command has left"))?;
    Ok(Response::new(chunks.into()))
}
