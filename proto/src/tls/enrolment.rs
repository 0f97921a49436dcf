//! A host's side of getting a certificate: the first by a token, and later ones by its key.

use std::{fmt, fs, io, path::Path, str::FromStr, sync::Arc};

use anyhow::{Context, anyhow};
use rcgen::{CertificateParams, KeyPair};
use rustls::{
    CertificateError, ClientConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    version::TLS13,
};
use tokio::{io::AsyncWriteExt, net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;

use super::{
    AUTHORITY_FILE, Digest, ENROLMENT, IDENTITY_FILE, NAME_FILE, REVOCATIONS_FILE, SERVER_NAME,
    authority::new_key,
    digest, node_name, read,
    verifiers::{Pinned, provider},
};
use crate::{
    frame,
    host::{files, serving::GREETING_LIMIT},
    wire::membership::{Application, Papers, Server, Verdict, verdict},
};

/// Tells a host which cluster it is joining, and that cluster that it may.
#[derive(Clone)]
pub struct Token {
    pub authority: Digest,
    pub secret: [u8; 16],
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", hex::encode(self.authority), hex::encode(self.secret))
    }
}

impl FromStr for Token {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (authority, secret) = text.trim().split_once('.').unwrap_or_default();
        match (hex::FromHex::from_hex(authority), hex::FromHex::from_hex(secret)) {
            (Ok(authority), Ok(secret)) => Ok(Self { authority, secret }),
            _ => Err(anyhow!("that is not a whole token, as `torsion token` prints it")),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(String),
    /// Worth another try.
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}

/// A key, and what it is to be certified as.
pub struct Candidate {
    key: KeyPair,
    /// Only carries the key into the handshake.
    certificate: CertificateDer<'static>,
    authority: Digest,
    application: Application,
}

impl Candidate {
    pub fn with_token(token: &Token, name: &str, cores: u32) -> anyhow::Result<Self> {
        let key = new_key()?;
        let certificate = CertificateParams::default().self_signed(&key)?.into();
        let application = Application {
            name: name.into(),
            secret: token.secret.to_vec().into(),
            cores,
            ..<_>::default()
        };
        Ok(Self { key, certificate, authority: token.authority, application })
    }

    /// To become this server, instead of a node.
    pub fn for_server(mut self, server: Server) -> Self {
        self.application.server = Some(server);
        self
    }

    /// For a host that has joined, however long ago its certificate expired.
    pub fn with_files(directory: &Path) -> anyhow::Result<Self> {
        let (identity, authority) =
            (read(directory, IDENTITY_FILE)?, read(directory, AUTHORITY_FILE)?);
        Ok(Self {
            key: KeyPair::try_from(&PrivateKeyDer::from_pem_slice(identity.as_bytes())?)?,
            certificate: CertificateDer::from_pem_slice(identity.as_bytes())?,
            authority: digest(&CertificateDer::from_pem_slice(authority.as_bytes())?),
            application: Application { name: node_name(directory)?, ..Application::default() },
        })
    }

    /// If the answer is lost, asking again is harmless: the server then knows the key.
    pub async fn apply(&self, server: &str) -> Result<Papers, Error> {
        let verdict = timeout(GREETING_LIMIT, self.exchange(server)).await;
        match verdict.context("the server is silent")??.kind {
            Some(verdict::Kind::Papers(papers)) => Ok(papers),
            Some(verdict::Kind::Refusal(why)) => Err(Error::Refused(why)),
            Some(verdict::Kind::Delay(why)) => Err(anyhow!(why).into()),
            None => Err(anyhow!("the server's answer is empty").into()),
        }
    }

    async fn exchange(&self, server: &str) -> anyhow::Result<Verdict> {
        let key = PrivateKeyDer::Pkcs8(self.key.serialize_der().into());
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Pinned(self.authority)))
            .with_client_auth_cert(vec![self.certificate.clone()], key)?;
        config.alpn_protocols = vec![ENROLMENT.into()];
        let socket = TcpStream::connect(server).await?;
        socket.set_nodelay(true)?;
        let connector = TlsConnector::from(Arc::new(config));
        let mut stream = match connector.connect(SERVER_NAME.try_into()?, socket).await {
            Err(error) if is_from_another_authority(&error) => {
                let why = format!("{server} is the server of another cluster");
                return Ok(Verdict { kind: Some(verdict::Kind::Refusal(why)) });
            }
            stream => stream?,
        };
        let application = Application { dialled: server.into(), ..self.application.clone() };
        stream.write_all(&frame::encode(&application)).await?;
        stream.flush().await?;
        Ok(frame::read_async(&mut stream).await?)
    }

    /// Fills a MOM's TLS directory.
    pub fn keep(&self, papers: &Papers, directory: &Path) -> anyhow::Result<()> {
        files::create_directory(directory, 0o700)?;
        if read(directory, AUTHORITY_FILE).is_ok_and(|old| old != papers.authority) {
            // Another cluster's, whose names mean nothing in this one.
            let _ = fs::remove_file(directory.join(REVOCATIONS_FILE));
        }
        let identity = papers.certificate.clone() + &self.key.serialize_pem();
        // The authority's is last, since its presence says that the directory is complete.
        for (name, text) in [
            (NAME_FILE, &papers.name),
            (IDENTITY_FILE, &identity),
            (AUTHORITY_FILE, &papers.authority),
        ] {
            if read(directory, name).ok().as_ref() != Some(text) {
                files::replace(&directory.join(name), text, 0o600)?;
            }
        }
        Ok(())
    }

    /// As `keep`, unless the host has joined again meanwhile.
    pub fn keep_renewed(&self, papers: &Papers, directory: &Path) -> anyhow::Result<()> {
        match Self::with_files(directory)?.certificate == self.certificate {
            true => self.keep(papers, directory),
            false => Ok(()),
        }
    }

    pub fn certified(&self, papers: Papers) -> anyhow::Result<(Papers, KeyPair)> {
        Ok((papers, KeyPair::try_from(self.key.serialize_der())?))
    }
}

fn is_from_another_authority(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)))
}
