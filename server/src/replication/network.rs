//! openraft's calls to another server.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, bail};
use openraft::{
    RaftNetworkFactory, RaftNetworkV2,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::RPCOption,
    raft::{
        AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse,
        TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
    },
};
use prost::Message;
use tokio::{sync::mpsc, task::spawn_blocking, time::timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, transport::Channel};
use torsion_proto::{
    PROTOCOL,
    host::fairness::Complaints,
    tls::{Credentials, SERVER_NAME},
    wire::{
        membership::Server,
        replication::{Canvass, Entries, Handover, Piece, peers_client::PeersClient},
    },
};

use super::{applier::Snapshot, snapshot::Content, types::*};
use crate::store::FORMAT;

/// For an answer. A connection that has been through a partition may back off for longer than that
/// lasted, so after this it is dropped for a new one.
const PATIENCE: Duration = Duration::from_secs(2);
/// The slowest that a large message may travel and be stored.
const BYTES_PER_SECOND: usize = 1 << 20;
/// Between the pieces of a snapshot.
pub const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(30);
const INSTALL_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Network {
    pub credentials: Credentials,
    /// How many snapshots are being sent.
    pub transfers: Arc<AtomicUsize>,
    pub complaints: Arc<Complaints>,
}

pub struct Peer {
    network: Network,
    server: Server,
    channel: Option<Channel>,
}

/// A request that only the server with this id will take.
pub fn addressed<T>(to: u64, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("to", to.into());
    request.metadata_mut().insert("protocol", PROTOCOL.into());
    request.metadata_mut().insert("format", FORMAT.into());
    request
}

impl Network {
    pub fn peer(&self, server: &Server) -> Peer {
        Peer { network: self.clone(), server: server.clone(), channel: None }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, _: u64, server: &Server) -> Peer {
        self.peer(server)
    }
}

impl Peer {
    fn dial(&self) -> Channel {
        self.network.credentials.channel(&self.server.address, SERVER_NAME, PATIENCE)
    }

    pub async fn call<Q: Message, A, F: Future<Output = Result<Response<A>, Status>>>(
        &mut self,
        question: Q,
        ask: impl FnOnce(PeersClient<Channel>, Request<Q>) -> F,
    ) -> Result<A, Unreachable<Types>> {
        let channel = self.channel.take().unwrap_or_else(|| self.dial());
        let limit =
            PATIENCE + Duration::from_secs((question.encoded_len() / BYTES_PER_SECOND) as _);
        let answer = ask(PeersClient::new(channel.clone()), addressed(self.server.id, question));
        let answer = timeout(limit, answer).await.map_err(Unreachable::from_string)?;
        let answer = answer.map_err(|status| {
            if status.code() == tonic::Code::FailedPrecondition {
                let (name, why) = (&self.server.name, status.message());
                self.network.complaints.log(format_args!("server {name} says: {why}"));
            }
            Unreachable::from_string(status)
        })?;
        self.channel = Some(channel);
        Ok(answer.into_inner())
    }

    async fn canvass(
        &mut self,
        request: VoteRequest<Types>,
        is_trial: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let canvass = Canvass {
            vote: Some(encode_vote(request.vote)),
            last: request.last_log_id.map(encode_id),
            handed_over_by: request.leadership_transfer_from.map(encode_vote),
            is_trial,
        };
        let ballot = self.call(canvass, async |mut peer, ask| peer.elect(ask).await).await?;
        let vote = decode_vote(ballot.vote.unwrap_or_default());
        Ok(VoteResponse::new(vote, ballot.last.map(decode_id), ballot.is_granted))
    }

    async fn send_snapshot(&self, vote: Vote, content: Content) -> Result<Vote> {
        let Content::Own(source) = content else { bail!("only its own store can be sent") };
        let ((reader, mut read), (pieces, sent)) = (mpsc::channel(1), mpsc::channel(1));
        let transfers = self.network.transfers.clone();
        let give_up = async move {
            // Nothing is read for a server that does not answer.
            for _ in 0..2 {
                timeout(SNAPSHOT_PATIENCE, pieces.send(Piece::default())).await??;
            }
            let reading = spawn_blocking(move || {
                transfers.fetch_add(1, Ordering::Relaxed);
                let outcome =
                    source.send(encode_vote(vote), |piece| Ok(reader.blocking_send(piece)?));
                transfers.fetch_sub(1, Ordering::Relaxed);
                outcome
            });
            while let Some(piece) = read.recv().await {
                timeout(SNAPSHOT_PATIENCE, pieces.send(piece)).await??;
            }
            reading
                .await?
                .inspect_err(|error| tracing::error!("cannot read a snapshot: {error:#}"))?;
            tokio::time::sleep(INSTALL_LIMIT).await;
            bail!("it does not answer")
        };
        let mut client = PeersClient::new(self.dial());
        tokio::select! {
            biased;
            answer = client.install(addressed(self.server.id, ReceiverStream::new(sent))) => {
                Ok(decode_vote(answer?.into_inner()))
            }
            failed = give_up => failed,
        }
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Content;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let entries = Entries {
            vote: Some(encode_vote(request.vote)),
            previous: request.prev_log_id.map(encode_id),
            entries: request.entries.iter().map(encode_entry).collect(),
            committed: request.leader_commit.map(encode_id),
        };
        let answer = self.call(entries, async |mut peer, ask| peer.append(ask).await).await?;
        Ok(match (answer.higher, answer.conflict) {
            (Some(vote), _) => Err(AppendError::HigherVote(decode_vote(vote))),
            (None, Some(id)) => {
                let ids: Vec<_> = answer.hint.into_iter().map(decode_id).collect();
                let hint = (!ids.is_empty()).then(|| ConflictHint::new(ids));
                Err(AppendError::Conflict { log_id: decode_id(id), hint })
            }
            (None, None) => Ok(answer.matched.map(decode_id)),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(request, true).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let handover = Handover {
            from: Some(encode_vote(*request.from_leader())),
            to: *request.to_node_id(),
            last: request.last_log_id().copied().map(encode_id),
        };
        self.call(handover, async |mut peer, ask| peer.hand_over(ask).await).await?;
        Ok(Ok(()))
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            answer = self.send_snapshot(vote, snapshot.snapshot) => {
                Ok(SnapshotResponse::new(answer.map_err(Unreachable::from_string)?))
            }
        }
    }
}
