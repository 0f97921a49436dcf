//! Commands on this host. They find this socket where they would find the server's, and each
//! connection is passed on, unread, with the name that the kernel gives its user.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{net::UnixStream, sync::Semaphore, time::timeout};
use tonic::{Request, metadata::MetadataValue};
use torsion_proto::{
    Refusal,
    host::{
        MomHome, ServerHome,
        accounts::Accounts,
        relay,
        serving::{self, Visitor},
        socket,
    },
    limits,
    wire::membership::hosts_client::HostsClient,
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
    let lanes = relay::Lanes::default();
    tokio::spawn(serving::admit(listener, limits::CONNECTIONS_PER_USER, move |visitor| {
        let lanes = lanes.of(visitor.who.uid());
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
        relay::refuse(&mut stream, refusal).await;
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
    let user = relay::user_of(uid, accounts).await?;
    let _ = timeout(PATIENCE, server.wait_for(|link| matches!(link, Link::Up { .. }))).await;
    let channel = match &*server.borrow_and_update() {
        Link::Up { channel } => channel.clone(),
        Link::Down(outage) => return Err(outage.refusal()),
    };
    let call = async |chunks| {
        let mut request = Request::new(chunks);
        request.metadata_mut().insert_bin(relay::USER, MetadataValue::from_bytes(user.as_bytes()));
        HostsClient::new(channel).relay(request).await
    };
    relay::carry(stream, lanes, call, async { server.changed().await.unwrap_or_default() }).await;
    Ok(())
}
