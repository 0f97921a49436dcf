//! Commands on this host. They find this socket where they would find the server's, and each
//! connection is passed on, unread, with the name that the kernel gives its user.

use std::{future::pending, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{io::AsyncWriteExt, net::UnixStream, sync::mpsc, time::timeout};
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
        membership::hosts_client::HostsClient,
    },
};

use super::link::{Link, Server};

/// After this, a command is told why there is no server. It asks again by itself.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) fn start(home: &MomHome, server: Server, accounts: Arc<Accounts>) -> Result<()> {
    let shared = ServerHome::new(home.root());
    // On the server's own host the two may have one home, and the socket is then the server's.
    if shared.store().exists() {
        return Ok(());
    }
    let listener =
        socket::listen_for_users(&shared.socket()).context("cannot listen for commands")?;
    tokio::spawn(serving::admit(listener, limits::CONNECTIONS_PER_USER, move |visitor| {
        attend(visitor, server.clone(), accounts.clone())
    }));
    Ok(())
}

async fn attend(
    Visitor { mut stream, who, seat }: Visitor,
    server: Server,
    accounts: Arc<Accounts>,
) {
    let outcome = match seat {
        Some(_) => pass_on(&mut stream, who.uid(), server, &accounts).await,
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
) -> Result<(), Refusal> {
    let account = (accounts.find(Who::Uid(uid)).await)
        .map_err(|error| Code::Busy.because(format!("cannot look up uid {uid}: {error}")))?
        .ok_or_else(|| Code::BadUser.because(format!("uid {uid} has no account on this host")))?;
    let _ = timeout(PATIENCE, server.wait_for(|link| matches!(link, Link::Up { .. }))).await;
    let channel = match &*server.borrow_and_update() {
        Link::Up { channel, .. } => channel.clone(),
        Link::Down(why) => return Err(Code::Busy.because(format!("this host's pbs_mom has {why}"))),
    };
    let ((from_command, to_command), (sender, chunks)) = (stream.split(), mpsc::channel(1));
    let mut request = Request::new(ReceiverStream::new(chunks));
    request
        .metadata_mut()
        .insert_bin(relay::USER, MetadataValue::from_bytes(account.name.as_bytes()));
    let asking = async {
        relay::send(from_command, sender, |chunk| chunk).await;
        pending().await
    };
    let answering = async {
        if let Ok(replies) = HostsClient::new(channel).relay(request).await {
            relay::receive(replies.into_inner(), to_command).await;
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
