//! The one stream to the server that leads, dialled again whenever it breaks or another leads.

use std::{error::Error, net::IpAddr, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use tokio::{
    net::{TcpSocket, TcpStream},
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Streaming, transport::Channel};
use torsion_proto::{
    Code, Refusal,
    host::{
        MomHome,
        leader::{Finder, Reign, spread},
    },
    limits,
    silence::NodeTimeout,
    wire::node::{Order, Report, nodes_client::NodesClient, order},
};

use super::{Inputs, membership::Membership};
use crate::agent::Event;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const SHORTEST_PATIENCE: Duration = Duration::from_millis(500);
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// How often each of several servers is asked to show that it is there.
const WATCH_SECONDS: u32 = 10;

pub type Uplink = mpsc::UnboundedSender<Report>;

pub enum Link {
    /// Other calls may share the connection.
    Up {
        channel: Channel,
    },
    Down(Outage),
}

pub struct Outage {
    why: String,
    finder: Finder,
}

impl Outage {
    /// What commands are told. It may change while one attempt to connect goes on.
    pub fn refusal(&self) -> Refusal {
        let own = || Code::Busy.because(format!("this host's pbs_mom has {}", self.why));
        self.finder.view().borrow().trouble().unwrap_or_else(own)
    }
}

pub type Server = watch::Receiver<Link>;

struct Dialler {
    finder: Finder,
    membership: Membership,
    inputs: Inputs,
    link: watch::Sender<Link>,
    /// Where this MOM listens.
    own_ip: IpAddr,
}

pub(super) fn start(
    home: &MomHome,
    own_ip: IpAddr,
    servers: Vec<String>,
    membership: Membership,
    inputs: Inputs,
) -> Server {
    let finder =
        Finder::start(membership.credentials.clone(), servers, home.servers(), WATCH_SECONDS);
    let outage = Outage { why: "not reached its server yet".into(), finder: finder.clone() };
    let (link, server) = watch::channel(Link::Down(outage));
    tokio::spawn(membership.clone().keep_renewed(finder.clone()));
    tokio::spawn(Dialler { finder, membership, inputs, link, own_ip }.keep_connected());
    server
}

/// A connection that has been through a partition may back off for longer than that lasted, so one
/// on which heartbeats go unanswered is dropped for a new one.
fn patience(timeout: NodeTimeout) -> Duration {
    timeout.patience().max(SHORTEST_PATIENCE)
}

/// A `Status` with a source comes from the transport, and would show every layer of that.
pub(super) fn in_plain_words(error: &anyhow::Error) -> String {
    match error.downcast_ref::<tonic::Status>() {
        Some(status) if status.source().is_some() => "the connection has ended".into(),
        Some(status) => status.message().into(),
        None => format!("{error:#}"),
    }
}

impl Dialler {
    async fn keep_connected(self) {
        let (mut pause, mut last_complaint) = (SHORTEST_PAUSE, String::new());
        for attempt in 0.. {
            let (server, known) = (self.finder.address(attempt), self.finder.view().borrow().reign);
            let mut joined = None;
            let outcome = self.converse(&server, known, &mut joined).await;
            let complaint = match &outcome {
                Ok(()) => format!("no connection to {server}"),
                Err(error) => format!("no connection to {server}: {}", in_plain_words(error)),
            };
            let trouble = self.finder.view().borrow().trouble();
            let news = trouble.map_or_else(|| complaint.clone(), |trouble| trouble.detail);
            if outcome.is_err() && (joined.is_some() || news != last_complaint) {
                tracing::warn!("{news}");
            }
            self.link
                .send_replace(Link::Down(Outage { why: complaint, finder: self.finder.clone() }));
            last_complaint = news;
            pause = match joined {
                Some(since) if since.elapsed() > pause => SHORTEST_PAUSE,
                _ => (pause * 2).min(LONGEST_PAUSE),
            };
            let pause = spread(pause.min(self.inputs.timeout().await.interval()));
            tokio::select! {
                () = sleep(pause) => {}
                () = self.finder.successor(known) => {}
            }
        }
    }

    async fn converse(
        &self,
        server: &str,
        known: Reign,
        joined: &mut Option<Instant>,
    ) -> Result<()> {
        let node_timeout = self.inputs.timeout().await;
        let (channel, reign) = self.unless_deposed(known, self.reach(server, node_timeout)).await?;
        self.unless_deposed(reign, async {
            let (uplink, reports) = mpsc::unbounded_channel();
            // Behind every order of the last connection, so the greeting accounts for all of them.
            self.inputs.connected(uplink);
            let mut client =
                NodesClient::new(channel.clone()).max_decoding_message_size(limits::MESSAGE_BYTES);
            let orders = client.join(UnboundedReceiverStream::new(reports));
            let orders = timeout(patience(node_timeout), orders).await?.inspect_err(|_| self.membership.doubt());
            let orders = orders.map_err(|status| anyhow::anyhow!("{}", status.message()))?;
            *joined = Some(Instant::now());
            tracing::info!("joined the server at {server}");
            self.link.send_replace(Link::Up { channel: channel.clone() });
            let is_past = |term| self.finder.is_past(reign, term);
            tokio::select! {
                biased;
                obeyed = obey(orders.into_inner(), channel.clone(), &self.inputs, node_timeout, is_past) => obeyed,
                followed = self.membership.follow_revocations(channel) => followed,
            }
        })
        .await
    }

    async fn unless_deposed<T>(
        &self,
        reign: Reign,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            () = self.finder.successor(reign) => bail!("there is a new leader"),
            outcome = work => outcome,
        }
    }

    async fn reach(&self, server: &str, node_timeout: NodeTimeout) -> Result<(Channel, Reign)> {
        let limit = patience(node_timeout).min(CONNECT_LIMIT);
        let socket = timeout(limit, self.dial(server)).await??;
        let greet = async {
            let channel =
                timeout(limit, self.membership.credentials.greet_server(socket)).await??;
            let reign = timeout(patience(node_timeout), self.finder.confirm(&channel)).await??;
            anyhow::Ok((channel, reign))
        };
        let (channel, reign) = greet.await.inspect_err(|_| self.membership.doubt())?;
        Ok((channel, reign.context("it does not lead")?))
    }

    /// Sisters dial the address that the server sees, and on loopback that would be 127.0.0.1.
    async fn dial(&self, server: &str) -> std::io::Result<TcpStream> {
        match server.parse() {
            Ok(std::net::SocketAddr::V4(to))
                if to.ip().is_loopback() && self.own_ip.is_loopback() =>
            {
                let socket = TcpSocket::new_v4()?;
                socket.bind((self.own_ip, 0).into())?;
                socket.connect(to.into()).await
            }
            _ => TcpStream::connect(server).await,
        }
    }
}

async fn obey(
    mut orders: Streaming<Order>,
    channel: Channel,
    inputs: &Inputs,
    mut node_timeout: NodeTimeout,
    is_past: impl Fn(u64) -> bool,
) -> Result<()> {
    // They end with the connection that they share.
    let mut tunnels = tokio::task::JoinSet::new();
    while let Some(order) =
        timeout(node_timeout.interval() + patience(node_timeout), orders.message())
            .await
            .context("the server is silent")??
    {
        ensure!(!is_past(order.term), "it has been deposed");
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
