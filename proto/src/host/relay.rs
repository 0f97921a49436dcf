//! A command's connection inside a gRPC call, between the agent on its host and the server.

use bytes::BytesMut;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
};
use tonic::Streaming;

use crate::wire::membership::Chunk;

/// The metadata that names the command's user.
pub const USER: &str = "user-bin";
pub const CHUNK_BYTES: usize = 32 << 10;
/// With room for the chunk's header.
pub const MESSAGE_BYTES: usize = CHUNK_BYTES + 16;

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
