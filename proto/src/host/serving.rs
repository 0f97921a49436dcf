//! What the two daemons have in common as they wait for callers.

use std::{
    collections::HashMap,
    net::{SocketAddr, TcpListener},
    path::Path,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::{
    net::{UnixListener, UnixStream, unix::UCred},
    signal::unix::{SignalKind, signal},
    sync::{OwnedSemaphorePermit, Semaphore},
};
use tonic::transport::{Server, ServerTlsConfig, server::TcpIncoming};

use super::files;
use crate::limits;

/// For a TLS handshake, and for a caller's first message.
pub const GREETING_LIMIT: Duration = Duration::from_secs(30);

/// Listens at the `ADDRESS:PORT` in `file`, or else on every address at `default_port`.
pub fn listen_for_moms(file: &Path, default_port: u16) -> Result<TcpIncoming> {
    let text = files::read_optional(file)?.unwrap_or_else(|| format!("0.0.0.0:{default_port}"));
    let address: SocketAddr = text
        .trim()
        .parse()
        .with_context(|| format!("{} must hold ADDRESS:PORT", file.display()))?;
    let listener = patiently(|| Ok(TcpListener::bind(address)?))
        .with_context(|| format!("cannot listen at {address}"))?;
    listener.set_nonblocking(true)?;
    Ok(TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?).with_nodelay(Some(true)))
}

pub fn grpc_server(tls: ServerTlsConfig) -> Result<Server> {
    let server = Server::builder().tls_config(tls.timeout(GREETING_LIMIT))?;
    Ok(server
        .http2_keepalive_interval(Some(limits::KEEPALIVE))
        .http2_keepalive_timeout(Some(limits::KEEPALIVE)))
}

/// A daemon that was just killed gives up its lock a moment before its other files.
pub fn patiently<T>(take: impl Fn() -> Result<T>) -> Result<T> {
    for _ in 0..20 {
        match take() {
            Ok(taken) => return Ok(taken),
            Err(_) => thread::sleep(Duration::from_millis(50)),
        }
    }
    take()
}

/// Ends at SIGTERM or SIGINT, which are caught from this call on.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

pub struct Visitor {
    pub stream: UnixStream,
    /// As the kernel says.
    pub who: UCred,
    /// `None` if this user has too many connections already, and is to be told to try again.
    pub seat: Option<OwnedSemaphorePermit>,
}

/// Serves each connection to a local socket in a task of its own.
pub async fn admit<F>(
    listener: UnixListener,
    seats_per_user: usize,
    serve: impl Fn(Visitor) -> F,
) -> !
where
    F: Future<Output: Send> + Send + 'static,
{
    let mut seats: HashMap<u32, Arc<Semaphore>> = HashMap::new();
    loop {
        match listener.accept().await.and_then(|(stream, _)| Ok((stream.peer_cred()?, stream))) {
            Ok((who, stream)) => {
                let seats = seats
                    .entry(who.uid())
                    .or_insert_with(|| Arc::new(Semaphore::new(seats_per_user)));
                tokio::spawn(serve(Visitor {
                    stream,
                    who,
                    seat: seats.clone().try_acquire_owned().ok(),
                }));
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
