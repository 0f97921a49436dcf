//! What a certificate says of its holder.

use rustls::pki_types::{CertificateDer, DnsName, pem::PemObject};

use super::SERVER_NAME;
use crate::Timestamp;

pub type Digest = [u8; 32];

pub fn digest(bytes: &[u8]) -> Digest {
    let mut digest = Digest::default();
    digest.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref());
    digest
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holder {
    pub name: String,
    /// Of its public key.
    pub key: Digest,
    /// Which of the keys that this name has had it is.
    pub generation: u64,
    /// By the server's clock. A certificate without it never expires.
    pub issued: Option<Timestamp>,
}

/// Starts a serial number that goes on with the generation and the time of issue.
const SERIAL_MARK: u8 = 1;

pub(super) fn serial(generation: u64, issued: Timestamp) -> Vec<u8> {
    [&[SERIAL_MARK][..], &generation.to_be_bytes(), &issued.to_be_bytes()].concat()
}

impl Holder {
    pub fn in_pem(text: &str) -> Option<Self> {
        Self::of(&CertificateDer::from_pem_slice(text.as_bytes()).ok()?)
    }

    /// This checks no signature.
    pub fn of(certificate: &CertificateDer) -> Option<Self> {
        let parsed = webpki::EndEntityCert::try_from(certificate).ok()?;
        let (generation, issued) =
            match parsed.serial().split_first().map(|(m, r)| (m, r.as_chunks())) {
                Some((&SERIAL_MARK, (&[generation, issued], []))) => {
                    (u64::from_be_bytes(generation), Some(Timestamp::from_be_bytes(issued)))
                }
                _ => (0, None),
            };
        let name = parsed.valid_dns_names().next()?.to_owned();
        Some(Self { name, key: digest(&parsed.subject_public_key_info()), generation, issued })
    }
}

/// Whether a certificate that TLS has already accepted was issued to `name`.
pub fn is_issued_to(certificate: &CertificateDer, name: &str) -> bool {
    Holder::of(certificate).is_some_and(|holder| holder.name.eq_ignore_ascii_case(name))
}

/// Whether a host can have a certificate under this name.
pub fn is_name(name: &str) -> bool {
    crate::resources::is_label(name)
        && DnsName::try_from(name).is_ok()
        && !name.ends_with('.')
        && !name.eq_ignore_ascii_case(SERVER_NAME)
}
