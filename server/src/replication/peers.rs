//! What a server answers to the others. Only a server's certificate gets this far.

use std::{
    fmt::Display,
    sync::{Arc, atomic::Ordering},
    time::Instant,
};

use anyhow::Context;
use openraft::raft::{AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest};
use prost::Message;
use tokio::{
    sync::{Mutex, mpsc, oneshot},
    task::block_in_place,
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use torsion_proto::{
    PROTOCOL, version,
    wire::{
        membership::{Chunk, Nothing},
        replication::{
            self as wire, Appended, Ballot, Canvass, Edit, Entries, Handover, Piece, Ruling,
            Visitor, peers_server::Peers,
        },
    },
};

use super::{
    Replica, ReplicaHome,
    applier::Snapshot,
    network::SNAPSHOT_PATIENCE,
    snapshot::{Arrival, Content},
    types::*,
};
use crate::store::FORMAT;

/// The metadata that holds a `Visitor`.
pub const VISITOR: &str = "visitor-bin";

/// What another server wants of the one that leads.
pub enum Call {
    Command(Visitor, Box<Streaming<Chunk>>, mpsc::Sender<Result<Chunk, Status>>),
    Edit(Edit, oneshot::Sender<Ruling>),
}

pub struct Service {
    replica: Replica,
    receiving: Arc<Mutex<()>>,
}

type Answer<T> = Result<Response<T>, Status>;

fn failed(error: impl Display) -> Status {
    Status::unavailable(format!("{error:#}"))
}

fn number<T>(request: &Request<T>, name: &str) -> Option<u64> {
    request.metadata().get(name)?.to_str().ok()?.parse().ok()
}

impl Service {
    pub fn new(replica: Replica) -> Self {
        Self { replica, receiving: Arc::default() }
    }

    fn open<T>(&self, request: Request<T>) -> Result<T, Status> {
        // Servers are upgraded one at a time, so it may be a release ahead.
        let protocol = number(&request, "protocol").unwrap_or(0) as u32;
        if protocol != PROTOCOL + 1 {
            version::check("that server", protocol)
                .map_err(|refusal| Status::failed_precondition(refusal.detail))?;
        }
        match number(&request, "to") == Some(self.replica.server.id) {
            true => Ok(request.into_inner()),
            false => Err(Status::failed_precondition("another server has this address now")),
        }
    }

    /// Of one that leads, or wants to. Were this server to keep a newer release's records, it might
    /// lead one day and misread them. So a newer one leads only once a majority is upgraded.
    fn follow<T>(&self, request: Request<T>) -> Result<T, Status> {
        if let Some(format) = number(&request, "format").filter(|&it| it > FORMAT.into()) {
            let why = format!(
                "it reads store formats up to {FORMAT}, so it cannot follow a server that writes \
                 {format}; upgrade server {}",
                self.replica.server.name
            );
            self.replica.network.complaints.log(format_args!("{why}"));
            return Err(Status::failed_precondition(why));
        }
        self.open(request)
    }

    async fn pass_on(&self, call: Call) -> Result<(), Status> {
        let doors = self.replica.doors().ok_or_else(|| failed("it does not lead"))?;
        doors.calls.send(call).await.map_err(failed)
    }

    async fn receive(&self, mut pieces: Streaming<Piece>) -> anyhow::Result<Vote> {
        let alone = self.receiving.clone().lock_owned().await;
        let home = ReplicaHome::of(&self.replica.applier.home);
        let mut arrival = Box::new(block_in_place(|| Arrival::begin(home, alone))?);
        loop {
            let piece = timeout(SNAPSHOT_PATIENCE, pieces.message()).await??;
            let mut piece = piece.context("it was cut short")?;
            block_in_place(|| arrival.add(&mut piece))?;
            if let (Some(vote), Some(position)) = (piece.vote, piece.position) {
                let snapshot =
                    Snapshot { meta: meta_of(&position)?, snapshot: Content::Received(arrival) };
                let answer = self.replica.raft.install_full_snapshot(decode_vote(vote), snapshot);
                return Ok(answer.await?.vote);
            }
        }
    }
}

#[tonic::async_trait]
impl Peers for Service {
    type RelayStream = ReceiverStream<Result<Chunk, Status>>;

    async fn append(&self, request: Request<Entries>) -> Answer<Appended> {
        let Entries { vote, previous, entries, committed } = self.follow(request)?;
        let entries = entries.into_iter().map(decode_entry).collect::<anyhow::Result<_>>();
        let request = AppendEntriesRequest {
            vote: decode_vote(vote.unwrap_or_default()),
            prev_log_id: previous.map(decode_id),
            entries: entries.map_err(failed)?,
            leader_commit: committed.map(decode_id),
        };
        *self.replica.last_led.lock() = Instant::now();
        let mut answer = Appended::default();
        match self.replica.raft.append_entries(request).await.map_err(failed)? {
            Ok(matched) => answer.matched = matched.map(encode_id),
            Err(AppendError::HigherVote(vote)) => answer.higher = Some(encode_vote(vote)),
            Err(AppendError::Conflict { log_id, hint }) => {
                answer.conflict = Some(encode_id(log_id));
                answer.hint = hint.into_iter().flat_map(|h| h.log_ids).map(encode_id).collect();
            }
        }
        Ok(Response::new(answer))
    }

    async fn elect(&self, request: Request<Canvass>) -> Answer<Ballot> {
        let Canvass { vote, last, handed_over_by, is_trial } = self.follow(request)?;
        let request = VoteRequest {
            vote: decode_vote(vote.unwrap_or_default()),
            last_log_id: last.map(decode_id),
            leadership_transfer_from: handed_over_by.map(decode_vote),
        };
        let raft = &self.replica.raft;
        let answer = if is_trial { raft.pre_vote(request).await } else { raft.vote(request).await };
        let answer = answer.map_err(failed)?;
        Ok(Response::new(Ballot {
            vote: Some(encode_vote(answer.vote)),
            is_granted: answer.vote_granted,
            last: answer.last_log_id.map(encode_id),
        }))
    }

    async fn hand_over(&self, request: Request<Handover>) -> Answer<Nothing> {
        let Handover { from, to, last } = self.open(request)?;
        if to == self.replica.server.id && self.replica.is_hung.load(Ordering::Relaxed) {
            return Err(failed("its disk hangs"));
        }
        let from = decode_vote(from.unwrap_or_default());
        let request = TransferLeaderRequest::new(from, to, last.map(decode_id));
        self.replica.raft.handle_transfer_leader(request).await.map_err(failed)?.map_err(failed)?;
        Ok(Response::new(Nothing {}))
    }

    async fn install(&self, request: Request<Streaming<Piece>>) -> Answer<wire::Vote> {
        let vote = self.receive(self.follow(request)?).await.map_err(|error| {
            self.replica.network.complaints.log(format_args!("a snapshot has failed: {error:#}"));
            failed(error)
        })?;
        Ok(Response::new(encode_vote(vote)))
    }

    async fn relay(&self, request: Request<Streaming<Chunk>>) -> Answer<Self::RelayStream> {
        let visitor = request.metadata().get_bin(VISITOR).and_then(|bytes| bytes.to_bytes().ok());
        let visitor = visitor.and_then(|bytes| Visitor::decode(bytes).ok());
        let visitor = visitor.ok_or_else(|| Status::invalid_argument("the call names no user"))?;
        let (sender, replies) = mpsc::channel(1);
        self.pass_on(Call::Command(visitor, Box::new(self.open(request)?), sender)).await?;
        Ok(Response::new(replies.into()))
    }

    async fn offer(&self, request: Request<Edit>) -> Answer<Ruling> {
        let (sender, ruling) = oneshot::channel();
        self.pass_on(Call::Edit(self.open(request)?, sender)).await?;
        Ok(Response::new(ruling.await.map_err(failed)?))
    }
}
