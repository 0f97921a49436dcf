//! The one network port of a server among several. It outlasts every change of leader, and hands
//! MOMs on only while this server leads.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
    time::timeout,
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Request, Response, Status};
use torsion_proto::{
    PROTOCOL,
    host::serving::{self, Both},
    tls::{Door, Line, Stranger},
    wire::{
        membership::verdict,
        replication::{
            Interest, Standing,
            peers_server::PeersServer,
            servers_server::{Servers, ServersServer},
        },
    },
};

use super::{Call, Replica, peers};

pub type Lines = ReceiverStream<Result<Line, Infallible>>;

/// To the tenure of this server, which has the other ends as its `Entrance`.
#[derive(Clone)]
pub struct Doors {
    lines: mpsc::Sender<Result<Line, Infallible>>,
    applicants: mpsc::Sender<Stranger>,
    pub calls: mpsc::Sender<Call>,
}

pub struct Entrance {
    pub lines: Lines,
    pub applicants: mpsc::Receiver<Stranger>,
    pub calls: mpsc::Receiver<Call>,
}

impl Doors {
    pub fn new() -> (Self, Entrance) {
        let (lines, applicants, calls) = (mpsc::channel(1), mpsc::channel(1), mpsc::channel(1));
        let entrance = Entrance { lines: lines.1.into(), applicants: applicants.1, calls: calls.1 };
        (Self { lines: lines.0, applicants: applicants.0, calls: calls.0 }, entrance)
    }
}

pub async fn serve(listener: TcpListener, replica: Replica) -> Result<()> {
    let (sender, mut applicants) = mpsc::channel(1);
    let mut lines = Door::open(listener, replica.credentials().clone(), Some(sender));
    let ((to_peers, of_peers), (to_others, of_others)) = (mpsc::channel(1), mpsc::channel(1));
    let sort = async {
        loop {
            // Each waits in a task of its own, so that a busy tenure keeps no server out.
            tokio::select! {
                Some(Ok(line)) = lines.next() => {
                    let to = match replica.doors() {
                        _ if line.is_from_a_server() => to_peers.clone(),
                        Some(doors) => doors.lines,
                        None => to_others.clone(),
                    };
                    tokio::spawn(async move { drop(to.send(Ok::<_, Infallible>(line)).await) });
                }
                Some(stranger) = applicants.recv() => match replica.doors() {
                    Some(Doors { applicants, .. }) => {
                        tokio::spawn(async move { drop(applicants.send(stranger).await) });
                    }
                    None => drop(stranger.2.send(verdict::Kind::Delay("it does not lead".into()))),
                },
                else => return,
            }
        }
    };
    let herald = ServersServer::new(Herald(replica.standing.subscribe()));
    let peers = PeersServer::new(peers::Service::new(replica.clone()));
    let for_peers = Both(peers.max_decoding_message_size(usize::MAX), herald.clone());
    let serve = serving::grpc_server;
    tokio::select! {
        () = sort => Ok(()),
        served = serve().serve_with_incoming(for_peers, Lines::new(of_peers)) => Ok(served?),
        served = serve().serve_with_incoming(herald, Lines::new(of_others)) => Ok(served?),
    }
}

/// Tells hosts whether this server leads.
pub struct Herald(pub watch::Receiver<Standing>);

impl Herald {
    pub fn of_single_server() -> Self {
        Self(watch::channel(Standing { protocol: PROTOCOL, is_leading: true, ..<_>::default() }).1)
    }
}

#[tonic::async_trait]
impl Servers for Herald {
    type WatchStream = ReceiverStream<Result<Standing, Status>>;

    async fn watch(
        &self,
        request: Request<Interest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let pause = Duration::from_secs(request.into_inner().seconds.clamp(1, 60).into());
        let (mut standing, (sender, sent)) = (self.0.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            while let Ok(room) = sender.reserve().await {
                room.send(Ok(standing.borrow_and_update().clone()));
                if let Ok(Err(_)) = timeout(pause, standing.changed()).await {
                    return;
                }
            }
        });
        Ok(Response::new(sent.into()))
    }
}
