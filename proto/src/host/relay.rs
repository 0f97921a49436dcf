//! A command's connection inside a gRPC call, between the agent on its host and the server.

use std::{collections::HashMap, future::pending, sync::Arc};

use bytes::BytesMut;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{UnixStream, unix::ReadHalf},
    sync::{Semaphore, mpsc, watch},
};
use tonic::{Response, Status, Streaming, codegen::tokio_stream::wrappers::ReceiverStream};

use super::accounts::{Accounts, Who};
use crate::{
    Code, Refusal, frame,
    wire::{
        batch::{Reply, reply},
        membership::Chunk,
    },
};

/// The metadata that names the command's user.
pub const USER: &str = "user-bin";
pub const CHUNK_BYTES: usize = 32 << 10;
/// With room for the chunk's header.
pub const MESSAGE_BYTES: usize = CHUNK_BYTES + 16;

/// A command may send this much between answers without taking one of its user's lanes.
const SMALL_REQUEST_BYTES: usize = 8 << 10;
/// All of a host's commands share one connection, which one user's uploads must not fill.
const LANES_PER_USER: usize = 8;

#[derive(Default)]
pub struct Lanes(Mutex<HashMap<u32, Arc<Semaphore>>>);

impl Lanes {
    pub fn of(&self, uid: u32) -> Arc<Semaphore> {
        self.0.lock().entry(uid).or_insert_with(|| Arc::new(Semaphore::new(LANES_PER_USER))).clone()
    }
}

/// The name under which a command's user is passed on.
pub async fn user_of(uid: u32, accounts: &Accounts) -> Result<String, Refusal> {
    let account = (accounts.find(Who::Uid(uid)).await)
        .map_err(|error| Code::Busy.because(format!("cannot look up uid {uid}: {error}")))?
        .ok_or_else(|| Code::BadUser.because(format!("uid {uid} has no account on this host")))?;
    Ok(account.name.to_string())
}

/// In place of the server's answer.
pub async fn refuse(command: &mut UnixStream, refusal: Refusal) {
    let reply = Reply { kind: Some(reply::Kind::Refusal(refusal)), resume: None };
    // The command may have gone.
    let _ = command.write_all(&frame::encode(&reply)).await;
}

/// Joins a command to the `call` that is made for it. However that ends, the command sees what it
/// would if a server of its own had gone.
pub async fn carry<F: Future<Output = Result<Response<Streaming<Chunk>>, Status>>>(
    command: &mut UnixStream,
    lanes: &Semaphore,
    call: impl FnOnce(ReceiverStream<Chunk>) -> F,
    until: impl Future<Output = ()>,
) {
    let (answers, answered) = watch::channel(());
    let ((from_command, mut to_command), (sender, chunks)) = (command.split(), mpsc::channel(1));
    let asking = async {
        upload(from_command, sender, lanes, answered).await;
        pending().await
    };
    let answering = async {
        if let Ok(replies) = call(chunks.into()).await {
            let mut replies = replies.into_inner();
            while let Ok(Some(chunk)) = replies.message().await
                && to_command.write_all(&chunk.bytes).await.is_ok()
            {
                answers.send_replace(());
            }
        }
    };
    // An answer that came before the end is still passed on.
    tokio::select! {
        biased;
        () = asking => {}
        () = answering => {}
        () = until => {}
    }
}

/// Until either side ends.
pub async fn send<T>(
    mut from: impl AsyncRead + Unpin,
    to: mpsc::Sender<T>,
    wrap: impl Fn(Chunk) -> T,
) {
    let mut buffer = BytesMut::new();
    loop {
        buffer.reserve(CHUNK_BYTES / 4);
        let Ok(1..) = (&mut from).take(CHUNK_BYTES as u64).read_buf(&mut buffer).await else {
            return;
        };
        if to.send(wrap(Chunk { bytes: buffer.split().freeze() })).await.is_err() {
            return;
        }
    }
}

/// Until either side ends.
pub async fn receive(mut from: Streaming<Chunk>, mut to: impl AsyncWrite + Unpin) {
    while let Ok(Some(chunk)) = from.message().await
        && to.write_all(&chunk.bytes).await.is_ok()
    {}
    let _ = to.shutdown().await;
}

/// Until either side ends. A large request keeps its lane until the server answers.
async fn upload(
    mut from: ReadHalf<'_>,
    to: mpsc::Sender<Chunk>,
    lanes: &Semaphore,
    mut answered: watch::Receiver<()>,
) {
    let (mut sent, mut lane) = (0, None);
    loop {
        let room = if lane.is_some() { CHUNK_BYTES } else { SMALL_REQUEST_BYTES - sent };
        let mut bytes = Vec::with_capacity(room);
        tokio::select! {
            Ok(()) = answered.changed() => (sent, lane) = (0, None),
            taken = lanes.acquire(), if room == 0 => lane = taken.ok(),
            read = from.read_buf(&mut bytes), if room > 0 => {
                sent = SMALL_REQUEST_BYTES.min(sent + bytes.len());
                if !matches!(read, Ok(1..)) || to.send(Chunk { bytes: bytes.into() }).await.is_err() {
                    return;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_large_request_waits_for_a_lane_and_gives_it_back_when_it_is_answered() {
        let (mut command, mut ours) = UnixStream::pair().unwrap();
        let ((sender, mut chunks), (answers, answered)) = (mpsc::channel(1), watch::channel(()));
        let lanes = Semaphore::new(0);
        command.write_all(&[0; 3 * SMALL_REQUEST_BYTES]).await.unwrap();
        let server = async {
            assert_eq!(
                chunks.recv().await.map(|c: Chunk| c.bytes.len()),
                Some(SMALL_REQUEST_BYTES)
            );
            tokio::task::yield_now().await;
            assert!(chunks.is_empty());
            lanes.add_permits(1);
            assert_eq!(chunks.recv().await.unwrap().bytes.len(), 2 * SMALL_REQUEST_BYTES);
            assert_eq!(lanes.available_permits(), 0);
            answers.send_replace(());
            drop(lanes.acquire().await);
            drop(command);
        };
        tokio::join!(upload(ours.split().0, sender, &lanes, answered), server);
    }
}
