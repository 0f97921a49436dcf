//! Commands on this host. They find this socket where they would find the server's, and each
//! connection is passed on, unread, with the name that the kernel gives its user.

use std::{collections::HashMap, future::pending, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixStream, unix::ReadHalf},
    sync::{Semaphore, mpsc, watch},
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, metadata::MetadataValue};
use torsion_proto::{
    Code, Refusal, frame,
    host::{
        MomHome, ServerHome,
        accounts::{Accounts, Who},
        relay,
        serving::{self, Visitor},
        socket,
    },
    limits,
    wire::{
        batch::{Reply, reply},
        membership::{Chunk, hosts_client::HostsClient},
    },
};

use super::link::{Link, Server};

/// After this, a command is told why there is no server. It asks again by itself.
const PATIENCE: Duration = Duration::from_secs(1);

/// A command may send this much between answers without taking one of its user's lanes.
const SMALL_REQUEST_BYTES: usize = 8 << 10;
/// All of a host's commands share one connection, which one user's uploads must not fill.
const LANES_PER_USER: usize = 8;

pub(super) fn start(home: &MomHome, server: Server, accounts: Arc<Accounts>) -> Result<()> {
    let shared = ServerHome::new(home.root());
    // On the server's own host the two may have one home, and the socket is then the server's.
    if shared.store().exists() {
        return Ok(());
    }
    let listener =
        socket::listen_for_users(&shared.socket()).context("cannot listen for commands")?;
    let lanes = Mutex::new(HashMap::new());
    tokio::spawn(serving::admit(listener, limits::CONNECTIONS_PER_USER, move |visitor| {
        let fresh = || Arc::new(Semaphore::new(LANES_PER_USER));
        let lanes = lanes.lock().entry(visitor.who.uid()).or_insert_with(fresh).clone();
        attend(visitor, server.clone(), accounts.clone(), lanes)
    }));
    Ok(())
}

async fn attend(
    Visitor { mut stream, who, seat }: Visitor,
    server: Server,
    accounts: Arc<Accounts>,
    lanes: Arc<Semaphore>,
) {
    let outcome = match seat {
        Some(_) => pass_on(&mut stream, who.uid(), server, &accounts, &lanes).await,
        None => Err(limits::too_many_connections()),
    };
    if let Err(refusal) = outcome {
        let reply = Reply { kind: Some(reply::Kind::Refusal(refusal)), resume: None };
        // The command may have gone.
        let _ = stream.write_all(&frame::encode(&reply)).await;
    }
}

/// A refusal means that nothing of the command's has left this host.
async fn pass_on(
    stream: &mut UnixStream,
    uid: u32,
    mut server: Server,
    accounts: &Accounts,
    lanes: &Semaphore,
) -> Result<(), Refusal> {
    let account = (accounts.find(Who::Uid(uid)).await)
        .map_err(|error| Code::Busy.because(format!("cannot look up uid {uid}: {error}")))?
        .ok_or_else(|| Code::BadUser.because(format!("uid {uid} has no account on this host")))?;
    let _ = timeout(PATIENCE, server.wait_for(|link| matches!(link, Link::Up { .. }))).await;
    let channel = match &*server.borrow_and_update() {
        Link::Up { channel, .. } => channel.clone(),
        Link::Down(why) => return Err(Code::Busy.because(format!("this host's pbs_mom has {why}"))),
    };
    let (answers, answered) = watch::channel(());
    let ((from_command, mut to_command), (sender, chunks)) = (stream.split(), mpsc::channel(1));
    let mut request = Request::new(ReceiverStream::new(chunks));
    request
        .metadata_mut()
        .insert_bin(relay::USER, MetadataValue::from_bytes(account.name.as_bytes()));
    let asking = async {
        upload(from_command, sender, lanes, answered).await;
        pending().await
    };
    let answering = async {
        if let Ok(replies) = HostsClient::new(channel).relay(request).await {
            let mut replies = replies.into_inner();
            while let Ok(Some(chunk)) = replies.message().await
                && to_command.write_all(&chunk.bytes).await.is_ok()
            {
                answers.send_replace(());
            }
        }
    };
    // However it ends, the command sees what it would if a server of its own had gone.
    tokio::select! {
        () = asking => {}
        () = answering => {}
        _ = server.changed() => {}
    }
    Ok(())
}

/// Until either side ends. A large request keeps its lane until the server answers.
async fn upload(
    mut from: ReadHalf<'_>,
    to: mpsc::Sender<Chunk>,
    lanes: &Semaphore,
    mut answered: watch::Receiver<()>,
) {
    let (mut sent, mut lane) = (0, None);
    loop {
        let room = if lane.is_some() { relay::CHUNK_BYTES } else { SMALL_REQUEST_BYTES - sent };
        let mut bytes = Vec::with_capacity(room);
        tokio::select! {
            Ok(()) = answered.changed() => (sent, lane) = (0, None),
            taken = lanes.acquire(), if room == 0 => lane = taken.ok(),
            read = from.read_buf(&mut bytes), if room > 0 => {
                sent = SMALL_REQUEST_BYTES.min(sent + bytes.len());
                if !matches!(read, Ok(1..)) || to.send(Chunk { bytes: bytes.into() }).await.is_err() {
                    return;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_large_request_waits_for_a_lane_and_gives_it_back_when_it_is_answered() {
        let (mut command, mut ours) = UnixStream::pair().unwrap();
        let ((sender, mut chunks), (answers, answered)) = (mpsc::channel(1), watch::channel(()));
        let lanes = Semaphore::new(0);
        command.write_all(&[0; 3 * SMALL_REQUEST_BYTES]).await.unwrap();
        let server = async {
            assert_eq!(
                chunks.recv().await.map(|c: Chunk| c.bytes.len()),
                Some(SMALL_REQUEST_BYTES)
            );
            tokio::task::yield_now().await;
            assert!(chunks.is_empty());
            lanes.add_permits(1);
            assert_eq!(chunks.recv().await.unwrap().bytes.len(), 2 * SMALL_REQUEST_BYTES);
            assert_eq!(lanes.available_permits(), 0);
            answers.send_replace(());
            drop(lanes.acquire().await);
            drop(command);
        };
        tokio::join!(upload(ours.split().0, sender, &lanes, answered), server);
    }
}
