//! The certificate authority, the hosts that it has certified, and the tokens that are out.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use torsion_proto::{
    Timestamp,
    attributes::ServerAttribute,
    tls::Holder,
    wire::membership::{Authority, Host, Record, Revocations, Token, record},
};

use super::State;

const DEFAULT_LIFETIME: u32 = 7 * 86400;
/// Twice the longest `certificate_lifetime`: by then no node takes the certificate anyway.
const LISTED_FOR: Timestamp = 60 * 86400;

#[derive(Default)]
pub struct Membership {
    pub authority: Option<Authority>,
    /// By name, in lower case.
    hosts: BTreeMap<String, Host>,
    /// By digest.
    pub tokens: BTreeMap<Bytes, Token>,
    expiries: BTreeSet<(Timestamp, Bytes)>,
    /// Rises whenever certificates are revoked. Not stored.
    pub revision: u64,
}

impl Membership {
    pub const AUTHORITY_PLACE: &[u8] = b"a";

    /// Where among its kind a record is stored, and whether it is to be there.
    pub fn place_of(record: &Record) -> (Vec<u8>, bool) {
        match &record.kind {
            Some(record::Kind::Authority(_)) => (Self::AUTHORITY_PLACE.into(), true),
            Some(record::Kind::Host(host)) => {
                ([b"h", host.name.to_ascii_lowercase().as_bytes(), &[0]].concat(), true)
            }
            Some(record::Kind::Token(token)) => {
                ([b"t", &token.digest[..]].concat(), !token.hosts.is_empty())
            }
            None => (b"-".into(), false),
        }
    }

    pub(super) fn apply(&mut self, record: Record) {
        match record.kind {
            Some(record::Kind::Authority(authority)) => self.authority = Some(authority),
            Some(record::Kind::Host(host)) => {
                let old_floor = self.host(&host.name).map_or(0, |old| old.floor);
                self.revision += u64::from(host.floor != old_floor);
                self.hosts.insert(host.name.to_ascii_lowercase(), host);
            }
            Some(record::Kind::Token(token)) => {
                let expiry = |token: &Token| Some((token.expires?, token.digest.clone()));
                if let Some(old) = self.tokens.remove(&token.digest).as_ref().and_then(expiry) {
                    self.expiries.remove(&old);
                }
                if !token.hosts.is_empty() {
                    self.expiries.extend(expiry(&token));
                    self.tokens.insert(token.digest.clone(), token);
                }
            }
            None => {}
        }
    }

    /// The digest of any token that has expired.
    pub fn expired_token(&self, now: Timestamp) -> Option<Bytes> {
        self.expiries.first().filter(|(time, _)| *time <= now).map(|(_, digest)| digest.clone())
    }

    pub fn host(&self, name: &str) -> Option<&Host> {
        self.hosts.get(&name.to_ascii_lowercase())
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.hosts.values()
    }

    /// Whether a certificate from the authority is for the key that its host has now.
    pub fn admits(&self, holder: &Holder) -> bool {
        self.host(&holder.name).is_some_and(|host| {
            host.is_member
                && host.generation == holder.generation
                && (host.key.is_empty() || host.key == holder.key[..])
        })
    }

    pub fn revocations(&self, now: Timestamp) -> Revocations {
        let listed = self.hosts.iter().filter(|(_, host)| {
            host.floor > 0 && (host.was_imported || now - host.floor_raised < LISTED_FOR)
        });
        Revocations { floors: listed.map(|(name, host)| (name.clone(), host.floor)).collect() }
    }
}

impl State {
    pub fn certificate_lifetime(&self) -> u32 {
        self.server.count(ServerAttribute::CertificateLifetime).unwrap_or(DEFAULT_LIFETIME)
    }

    /// A key that only this cluster's servers can work out, and that differs for each purpose.
    pub fn secret_for(&self, purpose: &str) -> [u8; 32] {
        let authority = self.membership.authority.as_ref();
        let key = authority.map(|authority| authority.key.as_bytes()).unwrap_or_default();
        let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, key);
        let mut secret = [0; 32];
        secret.copy_from_slice(ring::hmac::sign(&key, purpose.as_bytes()).as_ref());
        secret
    }
}
