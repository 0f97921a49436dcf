//! The open connections to other hosts, kept in a list so that they can be cut.

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, IoSlice},
    os::fd::{AsRawFd, RawFd},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use nix::sys::socket::{Shutdown, shutdown};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};
use tokio_rustls::{TlsStream, server};
use tonic::transport::server::{Connected, TcpConnectInfo, TlsConnectInfo};

use super::Holder;
use crate::limits::CONNECTIONS_PER_HOST;

#[derive(Clone, Default)]
pub(super) struct Lines(Arc<Mutex<Open>>);

#[derive(Default)]
struct Open {
    /// By name, then by age.
    by_host: HashMap<String, BTreeMap<u64, (Holder, RawFd)>>,
    made: u64,
}

/// A connection whose peer has a certificate from the authority.
pub struct Line<S = server::TlsStream<TcpStream>> {
    /// Dropped first, so that the list never holds a descriptor that has been closed.
    entry: Entry,
    stream: S,
}

struct Entry {
    lines: Lines,
    name: String,
    number: u64,
}

impl Lines {
    pub fn incoming(&self, holder: Holder, stream: server::TlsStream<TcpStream>) -> Line {
        Line { entry: self.enter(holder, stream.get_ref().0), stream }
    }

    pub fn outgoing(
        &self,
        holder: Holder,
        stream: TlsStream<TcpStream>,
    ) -> Line<TlsStream<TcpStream>> {
        Line { entry: self.enter(holder, stream.get_ref().0), stream }
    }

    /// A host with too many loses its oldest, which may well be from before it restarted.
    fn enter(&self, holder: Holder, socket: &TcpStream) -> Entry {
        let mut open = self.0.lock();
        open.made += 1;
        let (number, name) = (open.made, holder.name.clone());
        let own = open.by_host.entry(name.clone()).or_default();
        own.insert(number, (holder, socket.as_raw_fd()));
        if own.len() > CONNECTIONS_PER_HOST {
            own.pop_first().inspect(|(_, (_, socket))| cut(*socket));
        }
        Entry { lines: self.clone(), name, number }
    }

    pub fn cut_unless(&self, may_stay: impl Fn(&Holder) -> bool) {
        let open = self.0.lock();
        let lines = open.by_host.values().flat_map(BTreeMap::values);
        lines.filter(|(holder, _)| !may_stay(holder)).for_each(|(_, socket)| cut(*socket));
    }
}

fn cut(socket: RawFd) {
    // It may have ended by itself.
    let _ = shutdown(socket, Shutdown::Both);
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut open = self.lines.0.lock();
        let Some(own) = open.by_host.get_mut(&self.name) else { return };
        own.remove(&self.number);
        if own.is_empty() {
            open.by_host.remove(&self.name);
        }
    }
}

impl Line {
    pub fn is_from_a_server(&self) -> bool {
        self.entry.name == super::SERVER_NAME
    }
}

impl Connected for Line {
    type ConnectInfo = TlsConnectInfo<TcpConnectInfo>;

    fn connect_info(&self) -> Self::ConnectInfo {
        self.stream.connect_info()
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Line<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Line<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        pieces: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
