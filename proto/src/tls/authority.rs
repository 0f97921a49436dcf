//! Signing certificates.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384, PublicKeyData,
    SignatureAlgorithm,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{AUTHORITY_FILE, Applicant, Digest, SERVER_NAME, certificate, digest, read};
use crate::{
    Timestamp,
    wire::membership::{self, Papers},
};

/// A certificate is renewed when this share of its life has passed.
const RENEWALS_PER_LIFE: u32 = 7;

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: String,
    pub fingerprint: Digest,
}

impl Authority {
    pub fn generate() -> Result<membership::Authority> {
        let key = new_key()?;
        let certificate = authority_parameters().self_signed(&key)?.pem();
        Ok(membership::Authority { key: key.serialize_pem(), certificate })
    }

    /// The authority that is kept in this directory's files, if there is one.
    pub fn in_files(directory: &Path) -> Result<Option<membership::Authority>> {
        if !directory.join(AUTHORITY_FILE).exists() {
            return Ok(None);
        }
        let (key, certificate) = (read(directory, "ca.key")?, read(directory, AUTHORITY_FILE)?);
        Ok(Some(membership::Authority { key, certificate }))
    }

    pub fn open(record: &membership::Authority) -> Result<Self> {
        Ok(Self {
            issuer: Issuer::new(authority_parameters(), KeyPair::from_pem(&record.key)?),
            certificate: record.certificate.clone(),
            fingerprint: digest(&CertificateDer::from_pem_slice(record.certificate.as_bytes())?),
        })
    }

    /// Of a certificate's life, the seconds after which it is renewed.
    pub fn renewal_after(lifetime: u32) -> u32 {
        (lifetime / RENEWALS_PER_LIFE).max(1)
    }

    pub fn certify(
        &self,
        applicant: &Applicant,
        host: &membership::Host,
        now: Timestamp,
        seconds: u32,
    ) -> Result<Papers> {
        let key = CurvePoint::in_key(&applicant.public_key)?;
        self.issue(&key, &host.name, host.generation, now, seconds)
    }

    /// The server's key is never written down: it has a new one with each certificate.
    pub fn certify_server(&self, now: Timestamp, seconds: u32) -> Result<(Papers, KeyPair)> {
        let key = new_key()?;
        Ok((self.issue(&key, SERVER_NAME, 0, now, seconds)?, key))
    }

    /// A certificate has no start worth the name, so a clock that is behind does no harm.
    fn issue(
        &self,
        key: &impl PublicKeyData,
        name: &str,
        generation: u64,
        now: Timestamp,
        seconds: u32,
    ) -> Result<Papers> {
        let mut parameters = CertificateParams::new([name.to_owned()])?;
        parameters.distinguished_name.push(DnType::CommonName, name);
        parameters.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        parameters.serial_number = Some(certificate::serial(generation, now).into());
        parameters.not_before = rcgen::date_time_ymd(1970, 1, 1);
        parameters.not_after =
            parameters.not_before + Duration::from_secs(now.max(0) as u64 + u64::from(seconds));
        Ok(Papers {
            certificate: parameters.signed_by(key, &self.issuer)?.pem(),
            authority: self.certificate.clone(),
            name: name.into(),
            renew_after_seconds: Self::renewal_after(seconds),
            ..Papers::default()
        })
    }
}

fn authority_parameters() -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, "Torsion cluster authority");
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    parameters
}

/// On the curve that is by far the quickest to shake hands with.
pub(super) fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

struct CurvePoint<'a>(&'a [u8], &'static SignatureAlgorithm);

impl<'a> CurvePoint<'a> {
    /// The point is the end of the key, which must come out the same when it is put together again.
    fn in_key(info: &'a [u8]) -> Result<Self> {
        let curves = [(65, &PKCS_ECDSA_P256_SHA256), (97, &PKCS_ECDSA_P384_SHA384)].into_iter();
        let mut points =
            curves.map(|(size, curve)| Self(&info[info.len().saturating_sub(size)..], curve));
        let point = points.find(|point| point.subject_public_key_info() == info);
        point.context("a host's key must be on the curve P-256 or P-384")
    }
}

impl PublicKeyData for CurvePoint<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.1
    }
}
