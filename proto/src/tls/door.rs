//! A daemon's network port, up to the end of the handshake. Until then a caller is a stranger, and
//! all strangers together get a bounded lobby and one user's share of the time.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use rustls::{pki_types::UnixTime, server::Acceptor};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot},
    task::yield_now,
    time::{sleep, timeout},
};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};
use tonic::codegen::tokio_stream::wrappers::ReceiverStream;

use super::{Credentials, Digest, ENROLMENT, Holder, Line, digest};
use crate::{
    frame,
    host::{
        fairness::{Complaints, Turns},
        serving::GREETING_LIMIT,
    },
    limits,
    wire::membership::{Application, Verdict, verdict},
};

/// Someone who has proved that they hold a key, and no more.
pub struct Applicant {
    pub address: IpAddr,
    pub key: Digest,
    /// If the key is in a certificate from the authority that has not expired.
    pub holder: Option<Holder>,
    pub(super) public_key: Vec<u8>,
}

/// An applicant, what they ask, and where the answer goes.
pub type Stranger = (Applicant, Application, oneshot::Sender<verdict::Kind>);

pub struct Door {
    credentials: Credentials,
    members: mpsc::Sender<Result<Line, Infallible>>,
    applicants: Option<mpsc::Sender<Stranger>>,
    lobby: Mutex<Lobby<oneshot::Sender<()>>>,
    complaints: Complaints,
    turns: Turns,
}

impl Door {
    /// Returns the connections of those who have a certificate. Without a place for `applicants`,
    /// no one else gets past the handshake.
    pub fn open(
        listener: TcpListener,
        credentials: Credentials,
        applicants: Option<mpsc::Sender<Stranger>>,
    ) -> ReceiverStream<Result<Line, Infallible>> {
        let (members, admitted) = mpsc::channel(1);
        let (lobby, complaints, turns) = Default::default();
        let door = Arc::new(Self { credentials, members, applicants, lobby, complaints, turns });
        tokio::spawn(async move { door.turns.take(door.accept(listener)).await });
        admitted.into()
    }

    async fn accept(self: &Arc<Self>, listener: TcpListener) {
        for number in 0.. {
            match listener.accept().await {
                Ok((socket, peer)) => {
                    let (ticket, evicted) = oneshot::channel();
                    self.lobby.lock().enter(peer.ip(), number, ticket, limits::STRANGERS);
                    tokio::spawn(self.clone().attend(socket, peer, number, evicted));
                }
                Err(error) => {
                    self.complaints.log(format_args!("cannot accept a connection: {error}"));
                    sleep(Duration::from_millis(100)).await;
                }
            }
            yield_now().await;
        }
    }

    async fn attend(
        self: Arc<Self>,
        socket: TcpStream,
        peer: SocketAddr,
        number: u64,
        evicted: oneshot::Receiver<()>,
    ) {
        let greeting = timeout(GREETING_LIMIT, self.turns.take(self.greet(socket, peer)));
        let outcome = tokio::select! {
            outcome = greeting => outcome.context("it did not say who it is").flatten(),
            _ = evicted => Err(anyhow::anyhow!("too many callers have not said who they are")),
        };
        self.lobby.lock().leave(peer.ip(), number);
        if let Err(why) = outcome {
            self.complaints.log(format_args!("refused a connection from {peer}: {why:#}"));
        }
    }

    async fn greet(&self, socket: TcpStream, peer: SocketAddr) -> Result<()> {
        socket.set_nodelay(true)?;
        let begun = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
        let applies = begun.client_hello().alpn().into_iter().flatten().any(|one| one == ENROLMENT);
        let configs = self.credentials.configs();
        if let Some(applicants) = self.applicants.as_ref().filter(|_| applies) {
            let stream = begun.into_stream(configs.for_applicants.clone()).await?;
            return self.hear(stream, peer.ip().to_canonical(), applicants).await;
        }
        let stream = begun.into_stream(configs.for_members.clone()).await?;
        // Room first, so that nothing comes between the check and the entry in the list.
        let room = self.members.reserve().await?;
        let holder = self.credentials.holder(stream.get_ref().1.peer_certificates())?;
        room.send(Ok(self.credentials.lines().incoming(holder, stream)));
        Ok(())
    }

    async fn hear(
        &self,
        mut stream: TlsStream<TcpStream>,
        address: IpAddr,
        applicants: &mpsc::Sender<Stranger>,
    ) -> Result<()> {
        let Some([certificate, ..]) = stream.get_ref().1.peer_certificates() else {
            bail!("it has no key");
        };
        let public_key =
            webpki::EndEntityCert::try_from(certificate)?.subject_public_key_info().to_vec();
        let verifier = &self.credentials.configs().verifier;
        let verified = verifier.verify_client_cert(certificate, &[], UnixTime::now());
        let holder = verified.ok().and_then(|_| Holder::of(certificate));
        let applicant = Applicant { address, key: digest(&public_key), holder, public_key };
        let application = frame::read_within(&mut stream, limits::APPLICATION_BYTES).await?;
        let (answer, answered) = oneshot::channel();
        applicants.send((applicant, application, answer)).await.ok().context("stopping")?;
        stream.write_all(&frame::encode(&Verdict { kind: Some(answered.await?) })).await?;
        Ok(stream.shutdown().await?)
    }
}

/// When it is full, the address with the most callers loses its oldest.
struct Lobby<T> {
    by_address: HashMap<IpAddr, VecDeque<(u64, T)>>,
    count: usize,
}

impl<T> Default for Lobby<T> {
    fn default() -> Self {
        Self { by_address: HashMap::new(), count: 0 }
    }
}

impl<T> Lobby<T> {
    /// A caller's `ticket` is dropped when it leaves or is put out.
    fn enter(&mut self, address: IpAddr, number: u64, ticket: T, room: usize) {
        self.by_address.entry(address).or_default().push_back((number, ticket));
        self.count += 1;
        if self.count > room {
            let oldest = self.by_address.iter().filter_map(|(address, callers)| {
                Some((std::cmp::Reverse(callers.len()), callers.front()?.0, *address))
            });
            if let Some((_, number, address)) = oldest.min() {
                self.leave(address, number);
            }
        }
    }

    fn leave(&mut self, address: IpAddr, number: u64) {
        let Some(callers) = self.by_address.get_mut(&address) else { return };
        if let Ok(place) = callers.binary_search_by_key(&number, |(number, _)| *number) {
            callers.remove(place);
            self.count -= 1;
        }
        if callers.is_empty() {
            self.by_address.remove(&address);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_from_one_address_puts_out_only_its_own_oldest() {
        let (quiet, loud) = (IpAddr::from([10, 0, 0, 1]), IpAddr::from([10, 0, 0, 2]));
        let mut lobby = Lobby::default();
        lobby.enter(quiet, 0, (), 4);
        (1..=1000).for_each(|number| lobby.enter(loud, number, (), 4));
        assert_eq!(lobby.by_address[&quiet], [(0, ())]);
        assert_eq!(lobby.by_address[&loud], [(998, ()), (999, ()), (1000, ())]);
        (0..=1000).for_each(|number| lobby.leave(loud, number));
        assert_eq!((lobby.count, lobby.by_address.len()), (1, 1));
    }
}
