//! The cluster's own certificate authority, and mutual TLS between its hosts.

mod authority;
mod certificate;
mod credentials;
mod door;
pub mod enrolment;
mod lines;
mod verifiers;

pub use authority::Authority;
pub use certificate::{Digest, Holder, digest, is_issued_to, is_name};
pub use credentials::{Credentials, node_name};
pub use door::{Applicant, Door, Stranger};
pub use lines::Line;

/// The name in the server's certificate, so that it holds at any address.
pub const SERVER_NAME: &str = "server.torsion.invalid";

/// In a TLS directory.
const AUTHORITY_FILE: &str = "ca.crt";
/// A host's certificate and key, in one file so that they change together.
const IDENTITY_FILE: &str = "identity.pem";
const NAME_FILE: &str = "name";
const REVOCATIONS_FILE: &str = "revoked";

/// What a caller says, in its first TLS message, that it has come for.
const GRPC: &[u8] = b"h2";
const ENROLMENT: &[u8] = b"torsion-enrol";

fn read(directory: &std::path::Path, name: &str) -> anyhow::Result<String> {
    let path = directory.join(name);
    anyhow::Context::with_context(std::fs::read_to_string(&path), || {
        format!("cannot read {}", path.display())
    })
}
