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
    },
};

use super::{Connection, Origin, Party, Service, Share};
use crate::machine::Caller;

pub type Replies = ReceiverStream<Result<Chunk, Status>>;

/// A refusal goes where the answer would, since it is for the command and not for its agent.
pub async fn serve(
    service: Arc<Service>,
    holder: Holder,
    user: String,
    requests: Streaming<Chunk>,
) -> Replies {
    let (sender, replies) = mpsc::channel(1);
    let (share, seat) = match seat(&service, &holder, &user).await {
        Ok(seated) => seated,
        Err(refusal) => {
            let reply = Reply { kind: Some(reply::Kind::Refusal(refusal)), resume: None };
            // The channel is new, so it has room.
            let _ = sender.try_send(Ok(Chunk { bytes: frame::encode(&reply).into() }));
            return replies.into();
        }
    };
    let (near, far) = duplex(relay::CHUNK_BYTES);
    let (from_far, to_far) = split(far);
    let served =
        Connection::new(service, share.clone(), near).serve(Origin::Relayed { holder, user });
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
    replies.into()
}

/// A host that may not speak for the user takes nothing of their share.
async fn seat(
    service: &Service,
    holder: &Holder,
    user: &str,
) -> Result<(Arc<Share>, OwnedSemaphorePermit), Refusal> {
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
    let share = service.shares.of(party);
    let seat = share
        .connections
        .clone()
        .try_acquire_owned()
        .map_err(|_| limits::too_many_connections())?;
    Ok((share, seat))
}
