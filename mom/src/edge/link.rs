//! The one stream to the server, dialled again whenever it breaks.

use std::time::Duration;

use anyhow::Result;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{ClientTlsConfig, Endpoint};
use torsion_proto::{
    host, limits,
    wire::node::{Report, nodes_client::NodesClient},
};

use super::Inputs;
use crate::agent::Event;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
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
    let channel = Endpoint::from_shared(format!("https://{server}"))?
        .tls_config(tls.timeout(CONNECT_LIMIT))?
        .connect_timeout(CONNECT_LIMIT)
        .http2_keep_alive_interval(limits::KEEPALIVE)
        .keep_alive_timeout(limits::KEEPALIVE)
        .connect()
        .await?;
    let (uplink, reports) = mpsc::unbounded_channel();
    // Behind every order of the last connection, so the greeting accounts for all of them.
    inputs.connected(uplink);
    let mut client = NodesClient::new(channel).max_decoding_message_size(limits::MESSAGE_BYTES);
    let mut orders = client.join(UnboundedReceiverStream::new(reports)).await?.into_inner();
    *joined = Some(Instant::now());
    tracing::info!("joined the server at {server}");
    while let Some(order) = orders.message().await? {
        order.kind.into_iter().for_each(|order| inputs.tell(Event::Order(order)));
    }
    Ok(())
}
