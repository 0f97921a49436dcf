//! A daemon's certificate, which can be exchanged while it runs, and whom it no longer believes.

use std::{fs, io, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use hyper_util::rt::TokioIo;
use parking_lot::RwLock;
use prost::Message;
use rcgen::KeyPair;
use rustls::{
    ClientConfig, ServerConfig,
    client::Resumption,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::{NoServerSessionStorage, WebPkiClientVerifier, danger::ClientCertVerifier},
    time_provider::TimeProvider,
    version::TLS13,
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsConnector, TlsStream};
use tonic::transport::{Channel, Endpoint};

use super::{
    AUTHORITY_FILE, ENROLMENT, GRPC, Holder, IDENTITY_FILE, Line, NAME_FILE, REVOCATIONS_FILE,
    SERVER_NAME,
    lines::Lines,
    read,
    verifiers::{AnyKey, provider, roots, unix_time},
};
use crate::{
    Timestamp,
    host::{self, files, serving},
    wire::membership::{Papers, Revocations},
};

#[derive(Clone)]
pub struct Credentials(Arc<Shared>);

struct Shared {
    configs: RwLock<Arc<Configs>>,
    revocations: RwLock<Revocations>,
    lines: Lines,
}

pub(super) struct Configs {
    pub verifier: Arc<dyn ClientCertVerifier>,
    pub for_members: Arc<ServerConfig>,
    pub for_applicants: Arc<ServerConfig>,
    dialling: Arc<ClientConfig>,
}

/// The time by which others' certificates are judged. On a node it stands still from the issue of
/// its own, so neither a fast clock nor a long outage of the server parts it from its sisters.
#[derive(Debug)]
struct Clock(Option<Timestamp>);

impl TimeProvider for Clock {
    fn current_time(&self) -> Option<UnixTime> {
        Some(unix_time(host::now().min(self.0.unwrap_or(Timestamp::MAX))))
    }
}

/// The name under which the host with this TLS directory has joined.
pub fn node_name(directory: &Path) -> Result<String> {
    ensure!(
        directory.join(AUTHORITY_FILE).exists(),
        "this host has not joined a cluster: run `torsion token NAME` on the server's host, and \
         here the command that it prints"
    );
    read(directory, NAME_FILE)
}

impl Configs {
    fn new(authority: &str, certificate: &str, key: &str) -> Result<Self> {
        let authority = CertificateDer::from_pem_slice(authority.as_bytes())?;
        let own = CertificateDer::from_pem_slice(certificate.as_bytes())?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())?;
        let holder = Holder::of(&own).context("the certificate names no host")?;
        let clock = Arc::new(Clock(holder.issued.filter(|_| holder.name != SERVER_NAME)));
        let roots = roots(&authority)?;
        let listening = |verifier, protocol: &[u8], chain| {
            let mut config = ServerConfig::builder_with_details(provider(), clock.clone())
                .with_protocol_versions(&[&TLS13])?
                .with_client_cert_verifier(verifier)
                .with_single_cert(chain, key.clone_key())?;
            config.alpn_protocols = vec![protocol.into()];
            // A resumed session would get past the check of the certificate.
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
            anyhow::Ok(Arc::new(config))
        };
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider()).build()?;
        let mut dialling = ClientConfig::builder_with_details(provider(), clock.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(vec![own.clone()], key.clone_key())?;
        dialling.alpn_protocols = vec![GRPC.into()];
        dialling.resumption = Resumption::disabled();
        Ok(Self {
            for_members: listening(verifier.clone(), GRPC, vec![own.clone()])?,
            for_applicants: listening(Arc::new(AnyKey), ENROLMENT, vec![own, authority])?,
            dialling: Arc::new(dialling),
            verifier,
        })
    }

    fn in_files(directory: &Path) -> Result<Self> {
        node_name(directory)?;
        let identity = read(directory, IDENTITY_FILE)?;
        Self::new(&read(directory, AUTHORITY_FILE)?, &identity, &identity)
            .with_context(|| format!("cannot use the certificates in {}", directory.display()))
    }

    fn of((papers, key): &(Papers, KeyPair)) -> Result<Self> {
        Self::new(&papers.authority, &papers.certificate, &key.serialize_pem())
    }
}

impl Credentials {
    fn new(configs: Configs, revocations: Revocations) -> Self {
        let (configs, revocations) = (RwLock::new(Arc::new(configs)), RwLock::new(revocations));
        Self(Arc::new(Shared { configs, revocations, lines: Lines::default() }))
    }

    pub fn of_server(certified: &(Papers, KeyPair)) -> Result<Self> {
        Ok(Self::new(Configs::of(certified)?, Revocations::default()))
    }

    pub fn of_node(directory: &Path) -> Result<Self> {
        let path = directory.join(REVOCATIONS_FILE);
        let revocations = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Revocations::default()),
            bytes => bytes.and_then(|bytes| Ok(Revocations::decode(&*bytes)?)),
        };
        let revocations = revocations.with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self::new(Configs::in_files(directory)?, revocations))
    }

    /// Connections that are open stay as they are.
    pub fn exchange(&self, certified: &(Papers, KeyPair)) -> Result<()> {
        *self.0.configs.write() = Arc::new(Configs::of(certified)?);
        Ok(())
    }

    /// Cuts the connections of those who are on the list. Returns whether it was news.
    pub fn revoke(&self, revocations: Revocations) -> bool {
        let is_news = *self.0.revocations.read() != revocations;
        if is_news {
            *self.0.revocations.write() = revocations;
            self.0.lines.cut_unless(|holder| !self.is_revoked(holder));
        }
        is_news
    }

    /// For the time between a MOM's start and its first word from the server.
    pub fn save_revocations(&self, directory: &Path) -> Result<()> {
        let bytes = self.0.revocations.read().encode_to_vec();
        files::replace(&directory.join(REVOCATIONS_FILE), bytes, 0o600)
    }

    pub(super) fn configs(&self) -> Arc<Configs> {
        self.0.configs.read().clone()
    }

    pub(super) fn lines(&self) -> &Lines {
        &self.0.lines
    }

    fn is_revoked(&self, holder: &Holder) -> bool {
        let revocations = self.0.revocations.read();
        let floor = revocations.floors.get(&holder.name.to_ascii_lowercase());
        floor.is_some_and(|&floor| holder.generation < floor)
    }

    /// Of the chain that a handshake has accepted.
    pub(super) fn holder(&self, chain: Option<&[CertificateDer]>) -> Result<Holder> {
        let holder = chain.and_then(|chain| Holder::of(chain.first()?));
        let holder = holder.context("its certificate names no host")?;
        ensure!(!self.is_revoked(&holder), "that certificate of {} is revoked", holder.name);
        Ok(holder)
    }

    /// A channel to the server at the other end of `socket`, which ends with that socket.
    pub async fn greet_server(&self, socket: TcpStream) -> Result<Channel> {
        let mut line = Some(TokioIo::new(self.secure(socket, SERVER_NAME).await?));
        let once = tower::service_fn(move |_| {
            std::future::ready(line.take().context("the connection has ended"))
        });
        Ok(endpoint().connect_with_connector(once).await?)
    }

    /// A channel to a node, which dials when it is used.
    pub fn channel(&self, address: &str, name: &str, limit: Duration) -> Channel {
        let (own, address, name) = (self.clone(), address.to_owned(), name.to_owned());
        endpoint().connect_with_connector_lazy(tower::service_fn(move |_| {
            let (own, address, name) = (own.clone(), address.clone(), name.clone());
            async move {
                let socket = timeout(limit, TcpStream::connect(address)).await??;
                let line = timeout(serving::GREETING_LIMIT, own.secure(socket, &name)).await??;
                anyhow::Ok(TokioIo::new(line))
            }
        }))
    }

    async fn secure(&self, socket: TcpStream, name: &str) -> Result<Line<TlsStream<TcpStream>>> {
        socket.set_nodelay(true)?;
        let connector = TlsConnector::from(self.configs().dialling.clone());
        let stream = connector.connect(ServerName::try_from(name.to_owned())?, socket).await?;
        let holder = self.holder(stream.get_ref().1.peer_certificates())?;
        Ok(self.0.lines.outgoing(holder, stream.into()))
    }
}

/// Its connector makes the TLS, so to tonic it is plain HTTP, and the name is not used.
fn endpoint() -> Endpoint {
    Endpoint::from_static("http://torsion.invalid")
        .initial_connection_window_size(serving::CONNECTION_WINDOW)
        .initial_stream_window_size(serving::STREAM_WINDOW)
}
