//! Commands on other hosts, whose agent passes their connections on.

use std::{future::pending, sync::Arc};

use tokio::{
    io::{duplex, split},
    sync::{OwnedSemaphorePermit, mpsc},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};
use torsion_proto::{
    Code, Refusal, frame,
    host::{accounts::Who, relay},
    limits,
    tls::Holder,
    wire::{
        batch::{Reply, reply},
        membership::Chunk,
        replication::Visitor,
    },
};

use super::{Connection, Origin, Party, Service, Share};
use crate::machine::Caller;

pub type Replies = ReceiverStream<Result<Chunk, Status>>;
type Seat = (Arc<Share>, OwnedSemaphorePermit);

/// A refusal goes where the answer would, since it is for the command and not for its agent.
pub async fn serve(
    service: Arc<Service>,
    holder: Holder,
    user: String,
    requests: Streaming<Chunk>,
) -> Replies {
    let (sender, replies) = mpsc::channel(1);
    let seated = seat(&service, &holder, &user).await;
    converse(service, seated, Origin::Relayed { holder, user }, requests, sender);
    replies.into()
}

/// For a user on another server's host, who counts as one on this host would.
pub async fn serve_visitor(
    service: Arc<Service>,
    visitor: Visitor,
    requests: Streaming<Chunk>,
    sender: mpsc::Sender<Result<Chunk, Status>>,
) {
    let account = service.account(Who::Name(visitor.user.clone())).await;
    let seated = account.and_then(|account| sit(&service, Party::Local(account.uid)));
    converse(service, seated, Origin::Visiting(visitor), requests, sender);
}

fn converse(
    service: Arc<Service>,
    seated: Result<Seat, Refusal>,
    origin: Origin,
    requests: Streaming<Chunk>,
    sender: mpsc::Sender<Result<Chunk, Status>>,
) {
    let (share, seat) = match seated {
        Ok(seated) => seated,
        Err(refusal) => {
            let reply = Reply { kind: Some(reply::Kind::Refusal(refusal)), resume: None };
            // The channel is new, so it has room.
            let _ = sender.try_send(Ok(Chunk { bytes: frame::encode(&reply).into() }));
            return;
        }
    };
    let (near, far) = duplex(relay::CHUNK_BYTES);
    let (from_far, to_far) = split(far);
    let served = Connection::new(service, share.clone(), near).serve(origin);
    let conversation = Box::pin(async move {
        let _seat = seat;
        let asking = async {
            let _ = tokio::join!(relay::receive(requests, to_far), served);
            pending().await
        };
        // In this order, a request and its answer take one turn between them.
        tokio::select! {
            biased;
            () = asking => {}
            () = relay::send(from_far, sender, Ok) => {}
        }
    });
    tokio::spawn(async move { share.turns.take(conversation).await });
}

/// A host that may not speak for the user takes nothing of their share.
async fn seat(service: &Service, holder: &Holder, user: &str) -> Result<Seat, Refusal> {
    let (host, who) = (service.shares.of(Party::Host(holder.name.clone())), Who::Name(user.into()));
    if user.len() > limits::NAME_BYTES {
        return Err(Code::BadUser.because("that name is too long for a user's"));
    }
    let look_up = (!service.accounts.remembers(&who)).then(|| host.look_ups.try_acquire());
    let _look_up = look_up
        .transpose()
        .map_err(|_| Code::Busy.because("too many of this host's users are being looked up"))?;
    let account = service.account(who).await?;
    let party = match account.uid {
        0 => Party::Root(holder.name.clone()),
        uid => Party::Relayed(uid),
    };
    service.hub.peek(|state| Caller::vouched(state, holder, account))?;
    sit(service, party)
}

fn sit(service: &Service, party: Party) -> Result<Seat, Refusal> {
    let share = service.shares.of(party);
    let seat = share
        .connections
        .clone()
        .try_acquire_owned()
        .map_err(|_| limits::too_many_connections())?;
    Ok((share, seat))
}
