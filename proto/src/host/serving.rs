//! What the two daemons have in common as they wait for callers.

use std::{
    collections::HashMap,
    net::SocketAddr,
    path::Path,
    sync::Arc,
    task::{self, Poll},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::{
    net::{TcpListener, TcpSocket, UnixListener, UnixStream, unix::UCred},
    signal::unix::{SignalKind, signal},
    sync::{OwnedSemaphorePermit, Semaphore},
};
use tonic::{
    codegen::{Service, http},
    server::NamedService,
    transport::Server,
};

use super::{fairness::Turns, files};
use crate::limits;

/// For a TLS handshake, and for a caller's first message.
pub const GREETING_LIMIT: Duration = Duration::from_secs(30);

/// What one gRPC call may have sent that has not been read yet.
pub const STREAM_WINDOW: u32 = 128 << 10;
/// Room for every call's window, so that calls that are not being read hold up no other.
pub const CONNECTION_WINDOW: u32 = STREAM_WINDOW * (CALLS_PER_CONNECTION + 1);
const CALLS_PER_CONNECTION: u32 = 16_000;
const HEADER_BYTES: u32 = 4096;
/// Callers that the kernel keeps waiting; a whole cluster dials a server that has just started.
const BACKLOG: u32 = 4096;

/// Listens at the `ADDRESS:PORT` in `file`, or else on every address at `default_port`.
pub fn listen_for_moms(file: &Path, default_port: u16) -> Result<TcpListener> {
    let text = files::read_optional(file)?.unwrap_or_else(|| format!("0.0.0.0:{default_port}"));
    let address: SocketAddr = text
        .trim()
        .parse()
        .with_context(|| format!("{} must hold ADDRESS:PORT", file.display()))?;
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(socket.listen(BACKLOG)?)
    };
    patiently(listen).with_context(|| format!("cannot listen at {address}"))
}

/// For connections that have come through a `Door`.
pub fn grpc_server() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(limits::KEEPALIVE))
        .http2_keepalive_timeout(Some(limits::KEEPALIVE))
        .max_concurrent_streams(CALLS_PER_CONNECTION)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .http2_max_header_list_size(HEADER_BYTES)
        // A user who breaks off many commands must not cost their host its connection.
        .http2_max_pending_accept_reset_streams(Some(CALLS_PER_CONNECTION as usize))
        .http2_max_local_error_reset_streams(Some(usize::MAX))
}

/// Two gRPC services on one port. The second may be a `Both` itself.
#[derive(Clone)]
pub struct Both<A, B>(pub A, pub B);

impl<A, B, T> Service<http::Request<T>> for Both<A, B>
where
    A: Service<http::Request<T>> + NamedService,
    B: Service<http::Request<T>, Response = A::Response, Error = A::Error, Future = A::Future>,
{
    type Response = A::Response;
    type Error = A::Error;
    type Future = A::Future;

    fn poll_ready(&mut self, context: &mut task::Context) -> Poll<Result<(), Self::Error>> {
        task::ready!(self.0.poll_ready(context))?;
        self.1.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<T>) -> Self::Future {
        match request.uri().path().split('/').nth(1) == Some(A::NAME) {
            true => self.0.call(request),
            false => self.1.call(request),
        }
    }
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

/// Serves each connection to a local socket in a task of its own. Users take turns, however many
/// connections each has.
pub async fn admit<F>(
    listener: UnixListener,
    seats_per_user: usize,
    serve: impl Fn(Visitor) -> F,
) -> !
where
    F: Future<Output: Send> + Send + 'static,
{
    let mut users: HashMap<u32, (Arc<Semaphore>, Arc<Turns>)> = HashMap::new();
    loop {
        match listener.accept().await.and_then(|(stream, _)| Ok((stream.peer_cred()?, stream))) {
            Ok((who, stream)) => {
                let (seats, turns) = (users.entry(who.uid()))
                    .or_insert_with(|| (Arc::new(Semaphore::new(seats_per_user)), Arc::default()))
                    .clone();
                let seat = seats.try_acquire_owned().ok();
                let is_seated = seat.is_some();
                let visit = Box::pin(serve(Visitor { stream, who, seat }));
                // Those without a seat must not pile up waiting for a turn.
                tokio::spawn(async move {
                    if is_seated { turns.take(visit).await } else { visit.await }
                });
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
