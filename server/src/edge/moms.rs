//! The gRPC services that MOMs dial. Only holders of the authority's certificates get this far.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::Result;
use prost::Message;
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc},
    task::yield_now,
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use torsion_proto::{
    Code,
    host::{
        fairness::Complaints,
        relay,
        serving::{self, Both, GREETING_LIMIT},
    },
    limits,
    tls::Holder,
    version,
    wire::{
        membership::{
            Chunk, Nothing, Revocations,
            hosts_server::{Hosts, HostsServer},
        },
        node::{
            Health, Hello, Lease, Order, Report,
            nodes_server::{Nodes, NodesServer},
            order, report,
        },
        replication::servers_server::ServersServer,
    },
};
use torsion_scheduler::NodeId;

use super::{
    commands::{self, Party, Share, relayed},
    hub::Hub,
    tunnels,
};
use crate::{
    replication::{Herald, Lines},
    state::SessionId,
};

/// With this many orders unsent, a node's reports, which cause more, are not read.
const BACKLOG: usize = 1024;
/// More runs unknown to the server than any node can have had.
const STRAYS: usize = 2 * limits::NODE_SLOTS as usize;

type Orders = mpsc::Sender<Result<Order, Status>>;

pub async fn serve(lines: Lines, commands: Arc<commands::Service>) -> Result<()> {
    let herald = commands.hub.leadership().map(|leadership| leadership.replica.herald());
    let herald = ServersServer::new(herald.unwrap_or_else(Herald::of_single_server));
    let service = Arc::new(Service {
        hub: commands.hub.clone(),
        commands,
        sessions_opened: AtomicU64::new(0),
        complaints: Complaints::default(),
    });
    let nodes =
        NodesServer::from_arc(service.clone()).max_decoding_message_size(limits::GREETING_BYTES);
    let hosts = HostsServer::from_arc(service).max_decoding_message_size(relay::MESSAGE_BYTES);
    Ok(serving::grpc_server().serve_with_incoming(Both(herald, Both(hosts, nodes)), lines).await?)
}

struct Service {
    hub: Arc<Hub>,
    commands: Arc<commands::Service>,
    sessions_opened: AtomicU64,
    complaints: Complaints,
}

impl Service {
    fn refuse(&self, peer: Option<SocketAddr>, why: &str) -> Status {
        self.complaints.log(format_args!("refused a MOM at {peer:?}: {why:?}"));
        Status::permission_denied(why)
    }

    fn member<T>(&self, request: &Request<T>) -> Result<Holder, Status> {
        let holder = request.peer_certs().and_then(|chain| Holder::of(chain.first()?));
        (holder.filter(|holder| self.hub.peek(|state| state.membership.admits(holder))))
            .ok_or_else(|| self.refuse(request.remote_addr(), "its certificate has been revoked"))
    }

    /// For a call that lasts.
    fn seat(&self, holder: &Holder) -> Result<(Arc<Share>, OwnedSemaphorePermit), Status> {
        let share = self.commands.shares.of(Party::Host(holder.name.clone()));
        let seat = share.connections.clone().try_acquire_owned();
        Ok((
            share,
            seat.map_err(|_| Status::resource_exhausted("this host has too many calls open"))?,
        ))
    }
}

#[tonic::async_trait]
impl Nodes for Service {
    type TunnelStream = tunnels::Chunks;
    type JoinStream = ReceiverStream<Result<Order, Status>>;

    async fn tunnel(
        &self,
        call: Request<Streaming<Chunk>>,
    ) -> Result<Response<tunnels::Chunks>, Status> {
        tunnels::take_call(&self.hub, &self.member(&call)?.name, call.into_inner()).await
    }

    async fn join(
        &self,
        request: Request<Streaming<Report>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        let (holder, peer) = (self.member(&request)?, request.remote_addr());
        let (share, seat) = self.seat(&holder)?;
        let mut reports = request.into_inner();
        let Ok(Ok(Some(Report { kind: Some(report::Kind::Hello(hello)) }))) =
            timeout(GREETING_LIMIT, share.turns.take(reports.message())).await
        else {
            return Err(self.refuse(peer, "it did not say hello"));
        };
        if hello.name != holder.name {
            return Err(self.refuse(peer, "its certificate is for another node"));
        }
        version::check("this pbs_mom", hello.protocol)
            .map_err(|why| self.refuse(peer, &why.detail))?;
        if !is_modest(&hello) {
            return Err(self.refuse(peer, "its greeting is too long"));
        }

        // Other MOMs reach it where the server sees it, so no name has to resolve.
        let address = peer
            .map(|peer| SocketAddr::new(peer.ip().to_canonical(), hello.port as u16).to_string());
        let (address, name) = (address.unwrap_or_default(), hello.name.clone());
        let session = SessionId(self.sessions_opened.fetch_add(1, Ordering::Relaxed));
        let ((outbox, backlog), (orders, sent)) = (mpsc::unbounded_channel(), mpsc::channel(16));
        let (hub, changes) = (self.hub.clone(), self.commands.members.changes.subscribe());
        let health = hello.health.clone().unwrap_or_default();
        // It may have been revoked while it took its time over the greeting.
        let joined = hub.tell(|machine| match machine.state().membership.admits(&holder) {
            // With nowhere to store what it reports, it is only a way in for commands.
            true if hub.want_of_room().is_some() => Err(Code::UnknownNode.into()),
            true => machine.mom_joined(session, hello, address).inspect(|_| {
                hub.sessions.lock().insert(session, outbox);
            }),
            false => Err(Code::BadHost.because("its certificate has been revoked")),
        });
        let node = match joined {
            Ok(node) => Some(node),
            Err(refusal) if refusal.is(Code::UnknownNode) => None,
            Err(refusal) => return Err(self.refuse(peer, &refusal.to_string())),
        };
        let kind = if node.is_some() { "node" } else { "host" };
        tracing::info!("{kind} {name} is up");
        tokio::spawn(async move {
            let _seat = seat;
            match node {
                Some(node) => {
                    share
                        .turns
                        .take(converse(&hub, (node, session), reports, backlog, orders))
                        .await;
                    hub.sessions.lock().remove(&session);
                    hub.tell(|machine| machine.mom_left(node, session));
                }
                None => {
                    let is_node = || {
                        hub.want_of_room().is_none()
                            && hub.peek(|state| state.nodes.named(&name).is_some())
                    };
                    let mut changes = changes;
                    tokio::select! {
                        () = share.turns.take(keep_company(&hub, health, reports, orders)) => {}
                        // It then joins again, as that.
                        _ = changes.wait_for(|_| is_node()) => {}
                    }
                }
            }
            tracing::info!("{kind} {name} has closed a connection");
        });
        Ok(Response::new(sent.into()))
    }
}

/// What a node says is kept, and is shown to users.
fn is_modest(hello: &Hello) -> bool {
    let parts = hello
        .runs
        .iter()
        .map(Message::encoded_len)
        .chain([hello.health.as_ref().map_or(0, Message::encoded_len)]);
    hello.incarnation.len() <= limits::NAME_BYTES
        && hello.runs.len() <= STRAYS
        && parts.max().is_none_or(|most| most <= limits::REPORT_BYTES)
}

async fn converse(
    hub: &Hub,
    (node, session): (NodeId, SessionId),
    mut reports: Streaming<Report>,
    mut backlog: mpsc::UnboundedReceiver<Result<Order, Status>>,
    orders: Orders,
) {
    loop {
        let has_room = backlog.len() < BACKLOG;
        let next_order = async { Some((orders.reserve().await.ok()?, backlog.recv().await?)) };
        tokio::select! {
            biased;
            next = next_order => {
                let Some((room, order)) = next else { return };
                let is_dismissal = order.is_err();
                room.send(order.map(|order| stamped(hub, order)));
                if is_dismissal {
                    return;
                }
            }
            report = reports.message(), if has_room => {
                let Ok(Some(report)) = report else { return };
                if !hear(hub, node, session, report) {
                    return tracing::warn!("a node has said more than any can have to say");
                }
                tokio::task::coop::consume_budget().await;
            }
        }
    }
}

fn stamped(hub: &Hub, order: Order) -> Order {
    Order { term: hub.leadership().map_or(0, |leadership| leadership.term), ..order }
}

/// Returns whether the node has stayed within bounds.
fn hear(hub: &Hub, node: NodeId, session: SessionId, report: Report) -> bool {
    if report.encoded_len() > limits::REPORT_BYTES {
        return false;
    }
    hub.tell_unhurried(|machine| {
        let is_routine = report.kind.as_ref().is_some_and(|kind| machine.is_routine(node, kind));
        match report.kind {
            Some(report::Kind::Run(run)) => machine.mom_run(node, session, run),
            Some(report::Kind::Health(health)) => machine.mom_health(node, session, health),
            Some(report::Kind::Hello(_)) | None => {}
        }
        let link = machine.state().nodes.link(node);
        (link.is_none_or(|link| link.strays.len() <= STRAYS), is_routine)
    })
}

/// A host that is no node gets no orders, but must be able to tell that its server is there.
async fn keep_company(
    hub: &Hub,
    mut health: Health,
    mut reports: Streaming<Report>,
    orders: Orders,
) {
    loop {
        let lease = Lease {
            // A real lease would thaw runs that may have been given to another node.
            sent_at: if hub.want_of_room().is_some() { 0 } else { health.sent_at },
            node_timeout: hub.peek(|state| state.node_timeout().0),
        };
        if orders.send(Ok(stamped(hub, order::Kind::Lease(lease).into()))).await.is_err() {
            return;
        }
        health = loop {
            yield_now().await;
            match reports.message().await {
                Ok(Some(Report { kind: Some(report::Kind::Health(health)) })) => break health,
                Ok(Some(_)) => {}
                _ => return,
            }
        };
    }
}

#[tonic::async_trait]
impl Hosts for Service {
    type FollowStream = ReceiverStream<Result<Revocations, Status>>;
    type RelayStream = relayed::Replies;

    async fn follow(
        &self,
        request: Request<Nothing>,
    ) -> Result<Response<Self::FollowStream>, Status> {
        let (_, seat) = self.seat(&self.member(&request)?)?;
        let (mut lists, (sender, sent)) =
            (self.commands.members.revocations.subscribe(), mpsc::channel(1));
        tokio::spawn(async move {
            let (_seat, mut told) = (seat, None);
            let tell = async {
                while let Ok(room) = sender.reserve().await
                    && let Ok(latest) =
                        lists.wait_for(|(revision, _)| told != Some(*revision)).await
                {
                    told = Some(latest.0);
                    room.send(Ok(Revocations::clone(&latest.1)));
                }
            };
            tokio::select! {
                () = tell => {}
                () = sender.closed() => {}
            }
        });
        Ok(Response::new(sent.into()))
    }

    async fn relay(
        &self,
        request: Request<Streaming<Chunk>>,
    ) -> Result<Response<Self::RelayStream>, Status> {
        let holder = self.member(&request)?;
        let user = request.metadata().get_bin(relay::USER).and_then(|user| user.to_bytes().ok());
        let user = user.and_then(|user| String::from_utf8(user.into()).ok());
        let user = user.ok_or_else(|| Status::invalid_argument("the call names no user"))?;
        Ok(Response::new(
            relayed::serve(self.commands.clone(), holder, user, request.into_inner()).await,
        ))
    }
}
