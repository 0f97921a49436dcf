//! The gRPC service that MOMs dial. TLS admits only certificates from the cluster's authority.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::Result;
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{
    Request, Response, Status, Streaming,
    transport::{ServerTlsConfig, server::TcpIncoming},
};
use torsion_proto::{
    host::serving::{self, GREETING_LIMIT},
    limits, tls,
    wire::node::{
        Order, Report,
        nodes_server::{Nodes, NodesServer},
        report,
    },
};
use torsion_scheduler::NodeId;

use super::hub::Hub;
use crate::state::SessionId;

pub async fn serve(incoming: TcpIncoming, tls: ServerTlsConfig, hub: Arc<Hub>) -> Result<()> {
    let service = NodesServer::new(Service { hub, sessions_opened: AtomicU64::new(0) });
    let service = service.max_decoding_message_size(limits::MESSAGE_BYTES);
    Ok(serving::grpc_server(tls)?.serve_with_incoming(service, incoming).await?)
}

struct Service {
    hub: Arc<Hub>,
    sessions_opened: AtomicU64,
}

#[tonic::async_trait]
impl Nodes for Service {
    type JoinStream = UnboundedReceiverStream<Result<Order, Status>>;

    async fn join(
        &self,
        request: Request<Streaming<Report>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        let (certificates, peer) = (request.peer_certs(), request.remote_addr());
        let refuse = |why: String| {
            tracing::warn!("refused a MOM at {peer:?}: {why:?}");
            Status::permission_denied(why)
        };
        let mut reports = request.into_inner();
        let Ok(Ok(Some(Report { kind: Some(report::Kind::Hello(hello)) }))) =
            timeout(GREETING_LIMIT, reports.message()).await
        else {
            return Err(refuse("it did not say hello".into()));
        };
        let name = hello.name.clone();
        let certificate = certificates.as_ref().and_then(|chain| chain.first());
        if !certificate.is_some_and(|certificate| tls::is_issued_to(certificate, &name)) {
            return Err(refuse("its certificate is for another node".into()));
        }

        // Other MOMs reach it where the server sees it, so no name has to resolve.
        let address = peer
            .map(|peer| SocketAddr::new(peer.ip().to_canonical(), hello.port as u16).to_string());
        let address = address.unwrap_or_default();
        let session = SessionId(self.sessions_opened.fetch_add(1, Ordering::Relaxed));
        let (outbox, orders) = mpsc::unbounded_channel();
        self.hub.sessions.lock().insert(session, outbox);
        let node = self.hub.tell(|machine| machine.mom_joined(session, hello, address)).map_err(
            |refusal| {
                self.hub.sessions.lock().remove(&session);
                refuse(refusal.to_string())
            },
        )?;
        tracing::info!("node {name} is up");
        let hub = self.hub.clone();
        tokio::spawn(async move {
            listen(&hub, node, session, reports).await;
            hub.sessions.lock().remove(&session);
            hub.tell(|machine| machine.mom_left(node, session));
            tracing::info!("node {name} has closed a connection");
        });
        Ok(Response::new(orders.into()))
    }
}

async fn listen(hub: &Hub, node: NodeId, session: SessionId, mut reports: Streaming<Report>) {
    while let Ok(Some(report)) = reports.message().await {
        match report.kind {
            Some(report::Kind::Run(run)) => hub.tell(|machine| machine.mom_run(node, session, run)),
            Some(report::Kind::Health(health)) => {
                hub.tell(|machine| machine.mom_health(node, session, health))
            }
            Some(report::Kind::Hello(_)) | None => {}
        }
    }
}
