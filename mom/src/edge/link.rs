//! The one stream to the server, dialled again whenever it breaks.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{ClientTlsConfig, Endpoint};
use torsion_proto::{
    host, limits,
    silence::NodeTimeout,
    wire::node::{Report, nodes_client::NodesClient, order},
};

use super::Inputs;
use crate::agent::Event;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const SHORTEST_PATIENCE: Duration = Duration::from_millis(500);
const CONNECT_LIMIT: Duration = Duration::from_secs(10);

pub type Uplink = mpsc::UnboundedSender<Report>;

pub(super) async fn keep_connected(servers: Vec<String>, tls: ClientTlsConfig, inputs: Inputs) {
    let (mut pause, mut last_complaint) = (SHORTEST_PAUSE, String::new());
    for server in servers.iter().cycle() {
        let mut joined = None;
        if let Err(error) = converse(server, tls.clone(), &inputs, &mut joined).await {
            let complaint = format!("no connection to {server}: {error:#}");
            if joined.is_some() || complaint != last_complaint {
                tracing::warn!("{complaint}");
            }
            last_complaint = complaint;
        }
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

async fn converse(
    server: &str,
    tls: ClientTlsConfig,
    inputs: &Inputs,
    joined: &mut Option<Instant>,
) -> Result<()> {
    // A connection that has been through a partition may back off for longer than that lasted, so
    // one on which heartbeats go unanswered is dropped for a new one.
    let patience = |timeout: NodeTimeout| timeout.patience().max(SHORTEST_PATIENCE);
    let mut node_timeout = inputs.timeout().await;
    let connect_limit = patience(node_timeout).min(CONNECT_LIMIT);
    let channel = Endpoint::from_shared(format!("https://{server}"))?
        .tls_config(tls.timeout(connect_limit))?
        .connect_timeout(connect_limit)
        .connect()
        .await?;
    let (uplink, reports) = mpsc::unbounded_channel();
    // Behind every order of the last connection, so the greeting accounts for all of them.
    inputs.connected(uplink);
    let mut client = NodesClient::new(channel).max_decoding_message_size(limits::MESSAGE_BYTES);
    let mut orders =
        timeout(patience(node_timeout), client.join(UnboundedReceiverStream::new(reports)))
            .await??
            .into_inner();
    *joined = Some(Instant::now());
    tracing::info!("joined the server at {server}");
    while let Some(order) =
        timeout(node_timeout.interval() + patience(node_timeout), orders.message())
            .await
            .context("the server is silent")??
    {
        if let Some(order::Kind::Lease(lease)) = &order.kind {
            node_timeout = NodeTimeout(lease.node_timeout);
        }
        order.kind.into_iter().for_each(|order| inputs.tell(Event::Order(order)));
    }
    Ok(())
}
