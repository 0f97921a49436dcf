//! The cluster's own certificate authority, and mutual TLS between the server and its MOMs.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::{
    pki_types::{CertificateDer, ServerName},
    server::ParsedCertificate,
};
use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};

use crate::host::files::{create_directory, replace};

/// The name in the server's certificate, so that it holds at any address.
const SERVER_NAME: &str = "server.torsion.invalid";

const AUTHORITY_CERTIFICATE: &str = "ca.crt";
const AUTHORITY_KEY: &str = "ca.key";
/// A daemon's certificate and key, in one file so that they change together.
const IDENTITY: &str = "identity.pem";
const NODE_NAME: &str = "name";

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: String,
}

impl Authority {
    /// Opens the authority in the server's TLS directory, or founds it there.
    pub fn open_or_create(directory: &Path) -> Result<Self> {
        if directory.join(AUTHORITY_CERTIFICATE).exists() {
            let key = KeyPair::from_pem(&read(directory, AUTHORITY_KEY)?)?;
            let certificate = read(directory, AUTHORITY_CERTIFICATE)?;
            return Ok(Self { issuer: Issuer::new(authority_parameters(), key), certificate });
        }
        let key = KeyPair::generate()?;
        let certificate = authority_parameters().self_signed(&key)?.pem();
        create_directory(directory, 0o700)?;
        replace(&directory.join(AUTHORITY_KEY), key.serialize_pem(), 0o600)?;
        let authority = Self { issuer: Issuer::new(authority_parameters(), key), certificate };
        authority.issue(directory, SERVER_NAME)?;
        Ok(authority)
    }

    /// Fills a MOM's TLS directory.
    pub fn enrol_node(&self, directory: &Path, name: &str) -> Result<()> {
        ensure!(!name.eq_ignore_ascii_case(SERVER_NAME), "no node may have the server's name");
        create_directory(directory, 0o700)?;
        replace(&directory.join(NODE_NAME), name, 0o600)?;
        self.issue(directory, name)
    }

    fn issue(&self, directory: &Path, name: &str) -> Result<()> {
        let key = KeyPair::generate()?;
        let mut parameters = CertificateParams::new([name.to_owned()])?;
        parameters.distinguished_name.push(DnType::CommonName, name);
        parameters.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let certificate = parameters.signed_by(&key, &self.issuer)?;
        replace(&directory.join(IDENTITY), certificate.pem() + &key.serialize_pem(), 0o600)?;
        // Last, since its presence says that the directory is complete.
        replace(&directory.join(AUTHORITY_CERTIFICATE), &self.certificate, 0o600)
    }
}

fn authority_parameters() -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, "Torsion cluster authority");
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    parameters
}

pub fn server_config(directory: &Path) -> Result<ServerTlsConfig> {
    let (authority, identity) = credentials(directory)?;
    Ok(ServerTlsConfig::new().client_ca_root(authority).identity(identity))
}

/// For dialling the server; another `domain_name` makes it fit for dialling that node.
pub fn node_config(directory: &Path) -> Result<ClientTlsConfig> {
    let (authority, identity) = credentials(directory)?;
    Ok(ClientTlsConfig::new().ca_certificate(authority).identity(identity).domain_name(SERVER_NAME))
}

/// The name under which the node with this TLS directory was enrolled.
pub fn node_name(directory: &Path) -> Result<String> {
    read(directory, NODE_NAME)
}

/// Whether a certificate that TLS has already accepted was issued to `name`.
pub fn is_issued_to(certificate: &CertificateDer, name: &str) -> bool {
    match (ParsedCertificate::try_from(certificate), ServerName::try_from(name)) {
        (Ok(parsed), Ok(name)) => rustls::client::verify_server_name(&parsed, &name).is_ok(),
        _ => false,
    }
}

fn credentials(directory: &Path) -> Result<(Certificate, Identity)> {
    let authority = Certificate::from_pem(read(directory, AUTHORITY_CERTIFICATE)?);
    let identity = read(directory, IDENTITY)?;
    Ok((authority, Identity::from_pem(&identity, &identity)))
}

fn read(directory: &Path, name: &str) -> Result<String> {
    let path = directory.join(name);
    fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
}
