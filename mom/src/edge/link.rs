//! The one stream to the server, dialled again whenever it breaks.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::{
    net::TcpStream,
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Streaming, transport::Channel};
use torsion_proto::{
    host, limits,
    silence::NodeTimeout,
    wire::node::{Order, Report, nodes_client::NodesClient, order},
};

use super::{Inputs, membership::Membership};
use crate::agent::Event;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const SHORTEST_PATIENCE: Duration = Duration::from_millis(500);
const CONNECT_LIMIT: Duration = Duration::from_secs(10);

pub type Uplink = mpsc::UnboundedSender<Report>;

pub enum Link {
    /// Other calls may share the connection.
    Up { channel: Channel },
    /// With the reason.
    Down(String),
}

pub type Server = watch::Receiver<Link>;

pub(super) fn start(servers: Vec<String>, membership: Membership, inputs: Inputs) -> Server {
    let (link, server) = watch::channel(Link::Down("not reached its server yet".into()));
    tokio::spawn(membership.clone().keep_renewed(servers.clone()));
    tokio::spawn(keep_connected(servers, membership, inputs, link));
    server
}

async fn keep_connected(
    servers: Vec<String>,
    membership: Membership,
    inputs: Inputs,
    link: watch::Sender<Link>,
) {
    let (mut pause, mut last_complaint) = (SHORTEST_PAUSE, String::new());
    for server in servers.iter().cycle() {
        let mut joined = None;
        let outcome = converse(server, &membership, &inputs, &link, &mut joined).await;
        let complaint = match &outcome {
            Ok(()) => format!("no connection to {server}"),
            Err(error) => format!("no connection to {server}: {error:#}"),
        };
        if outcome.is_err() && (joined.is_some() || complaint != last_complaint) {
            tracing::warn!("{complaint}");
        }
        link.send_replace(Link::Down(complaint.clone()));
        last_complaint = complaint;
        pause = match joined {
            Some(since) if since.elapsed() > pause => SHORTEST_PAUSE,
            _ => (pause * 2).min(LONGEST_PAUSE),
        };
        let pause = pause.min(inputs.timeout().await.interval());
        // Spread out, so that a whole cluster does not dial a new server in the same instant.
        let [chance] = host::random_bytes().unwrap_or([u8::MAX]);
        sleep(pause / 2 + pause * u32::from(chance) / 512).await;
    }
}

/// A connection that has been through a partition may back off for longer than that lasted, so one
/// on which heartbeats go unanswered is dropped for a new one.
fn patience(timeout: NodeTimeout) -> Duration {
    timeout.patience().max(SHORTEST_PATIENCE)
}

async fn converse(
    server: &str,
    membership: &Membership,
    inputs: &Inputs,
    link: &watch::Sender<Link>,
    joined: &mut Option<Instant>,
) -> Result<()> {
    let node_timeout = inputs.timeout().await;
    let connect_limit = patience(node_timeout).min(CONNECT_LIMIT);
    let socket = timeout(connect_limit, TcpStream::connect(server)).await??;
    let greet = async {
        let channel = timeout(connect_limit, membership.credentials.greet_server(socket)).await??;
        let (uplink, reports) = mpsc::unbounded_channel();
        // Behind every order of the last connection, so the greeting accounts for all of them.
        inputs.connected(uplink);
        let mut client =
            NodesClient::new(channel.clone()).max_decoding_message_size(limits::MESSAGE_BYTES);
        let orders = client.join(UnboundedReceiverStream::new(reports));
        anyhow::Ok((channel, timeout(patience(node_timeout), orders).await??.into_inner()))
    };
    let (channel, orders) = greet.await.inspect_err(|_| membership.doubt())?;
    *joined = Some(Instant::now());
    tracing::info!("joined the server at {server}");
    link.send_replace(Link::Up { channel: channel.clone() });
    tokio::select! {
        biased;
        obeyed = obey(orders, channel.clone(), inputs, node_timeout) => obeyed,
        followed = membership.follow_revocations(channel) => followed,
    }
}

async fn obey(
    mut orders: Streaming<Order>,
    channel: Channel,
    inputs: &Inputs,
    mut node_timeout: NodeTimeout,
) -> Result<()> {
    // They end with the connection that they share.
    let mut tunnels = tokio::task::JoinSet::new();
    while let Some(order) =
        timeout(node_timeout.interval() + patience(node_timeout), orders.message())
            .await
            .context("the server is silent")??
    {
        if let Some(order::Kind::Lease(lease)) = &order.kind {
            node_timeout = NodeTimeout(lease.node_timeout);
        }
        match order.kind {
            Some(order::Kind::Summons(summons)) => {
                while tunnels.try_join_next().is_some() {}
                let server = NodesClient::new(channel.clone());
                tunnels.spawn(super::tunnels::answer(summons, server, inputs.clone()));
            }
            Some(order) => inputs.tell(Event::Order(order)),
            None => {}
        }
    }
    Ok(())
}
