//! What the server and a MOM both do with a tunnel.

use tokio::{
    io::{self, AsyncRead, AsyncWrite},
    sync::mpsc,
};
use tonic::Streaming;

use crate::{host::relay, wire::membership::Chunk};

/// The name under which the binary reads a job's output for `qpeek`.
pub const READER: &str = "pbs_reader";
/// How many chunks may wait to be sent.
pub const BACKLOG: usize = 2;

/// Copies both ways until the far side has closed, which it does once this side has.
pub async fn carry<T>(
    near: impl AsyncRead + AsyncWrite,
    incoming: Streaming<Chunk>,
    outgoing: mpsc::Sender<T>,
    wrap: fn(Chunk) -> T,
) {
    let (reading, writing) = io::split(near);
    let send = async {
        relay::send(reading, outgoing, wrap).await;
        std::future::pending().await
    };
    tokio::select! {
        () = send => {}
        () = relay::receive(incoming, writing) => {}
    }
}
