//! Hosts joining and leaving.

use torsion_proto::wire::membership::{Host, Record, Token, record};

use super::Machine;
use crate::state::Write;

impl Machine {
    /// Voids every certificate that the host has had, and every token for it.
    pub(super) fn revoke_host(&mut self, name: &str) {
        let is_it = |host: &String| host.eq_ignore_ascii_case(name);
        let tokens = self.state.membership.tokens.values();
        let tokens: Vec<Token> =
            tokens.filter(|token| token.hosts.iter().any(is_it)).cloned().collect();
        for mut token in tokens {
            token.hosts.retain(|host| !is_it(host));
            self.write_membership(record::Kind::Token(token));
        }
        if let Some(host) = self.state.membership.host(name).filter(|host| host.is_member) {
            let (floor, floor_raised) = (host.generation + 1, self.now);
            let host = Host { is_member: false, floor, floor_raised, ..host.clone() };
            self.write_membership(record::Kind::Host(host));
        }
    }

    fn write_membership(&mut self, kind: record::Kind) {
        self.write(Write::Membership(Record { kind: Some(kind) }));
    }
}
