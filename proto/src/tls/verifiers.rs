//! The two checks of an enrolment, in which neither side can yet check the other in the usual way.

use std::sync::{Arc, LazyLock};

use rustls::{
    DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, CryptoProvider},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};

use super::{Digest, Holder, digest};

#[allow(deprecated, reason = "ring has no post-quantum key exchange; docs/security.md says so")]
pub(super) fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        // rustls picks P-384 whenever both sides offer it, in any order. That is most of the cost
        // of a handshake, and a whole cluster shakes hands with a server that has just started.
        let kx_groups = vec![crypto::ring::kx_group::X25519];
        Arc::new(CryptoProvider { kx_groups, ..crypto::ring::default_provider() })
    });
    PROVIDER.clone()
}

pub(super) fn roots(authority: &CertificateDer) -> Result<Arc<RootCertStore>, Error> {
    let mut roots = RootCertStore::empty();
    roots.add(authority.clone())?;
    Ok(Arc::new(roots))
}

/// The peer must sign the handshake with its certificate's key, as always.
macro_rules! check_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(Error::General("TLS 1.2 is not spoken here".into()))
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = provider().signature_verification_algorithms;
            crypto::verify_tls13_signature(message, certificate, signature, &algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            provider().signature_verification_algorithms.supported_schemes()
        }
    };
}

/// Takes any certificate, and so proves only that the caller holds the key in it.
#[derive(Debug)]
pub(super) struct AnyKey;

impl ClientCertVerifier for AnyKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    check_signatures!();
}

/// Takes a server that has its certificate from the authority with this fingerprint.
#[derive(Debug)]
pub(super) struct Pinned(pub Digest);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let authority = chain.iter().find(|authority| digest(authority) == self.0);
        let authority = authority.ok_or(rustls::CertificateError::UnknownIssuer)?;
        let verifier = WebPkiServerVerifier::builder_with_provider(roots(authority)?, provider());
        // This host's clock may say anything. Whoever has had the server's key has had the
        // authority's too, so its age would tell nothing.
        let issued = Holder::of(certificate).and_then(|holder| holder.issued).unwrap_or(0);
        (verifier.build().map_err(|error| Error::General(error.to_string()))?).verify_server_cert(
            certificate,
            &[],
            name,
            &[],
            unix_time(issued),
        )
    }

    check_signatures!();
}

pub(super) fn unix_time(time: crate::Timestamp) -> UnixTime {
    UnixTime::since_unix_epoch(std::time::Duration::from_secs(time.max(0) as u64))
}
