//! Hosts joining and leaving. Keys and secrets are made elsewhere, and only compared here.

use bytes::Bytes;
use torsion_proto::{
    Code, Refusal,
    attributes::{Access, Attribute, NodeAttribute, ServerAttribute, Value},
    host, limits,
    tls::{self, Digest, Holder},
    wire::{
        batch::{Setting, setting::Operation},
        membership::{
            Application, Authority, Host, Record, Roster, Token,
            petition::{self, Invite},
            record,
        },
    },
};

use super::{Caller, Machine};
use crate::state::{State, Write};

/// What the edge has found out about a host that asks for a certificate.
pub struct Evidence {
    /// The key that it holds.
    pub key: Digest,
    /// Its certificate, if that is from the authority and has not expired.
    pub holder: Option<Holder>,
    /// It calls from an address that the name it gives resolves to.
    pub is_at_its_address: bool,
}

impl State {
    /// The member whose key this is.
    pub fn renewing(&self, name: &str, evidence: &Evidence) -> Option<&Host> {
        let host = self.membership.host(name).filter(|host| host.is_member)?;
        let is_certified =
            |holder: &Holder| holder.name == host.name && self.membership.admits(holder);
        (host.key == evidence.key[..] || evidence.holder.as_ref().is_some_and(is_certified))
            .then_some(host)
    }

    /// The token that an application shows, and the name in it that it asks for.
    pub fn invitation(&self, application: &Application) -> Result<(&Token, &str), Refusal> {
        if application.secret.is_empty() {
            return Err(Code::BadHost
                .because("this host is no longer a member under that key; it needs a new token"));
        }
        let token = self.membership.tokens.get(&tls::digest(&application.secret)[..]);
        let token = token.ok_or_else(|| Code::BadHost.because(SPENT))?;
        if token.is_for_server != application.server.is_some() {
            let kind = if token.is_for_server { "a server" } else { "a node" };
            return Err(Code::BadHost.because(format!("the token is for {kind}")));
        }
        let hosts = || token.hosts.iter();
        let name = hosts().find(|name| name.eq_ignore_ascii_case(&application.name));
        let name = name.or_else(|| hosts().find(|name| host::is_same(name, &application.name)));
        let other =
            || Code::BadHost.because(format!("the token is not for {:?}", application.name));
        Ok((token, name.ok_or_else(other)?))
    }
}

const SPENT: &str = "the token has been used or withdrawn, or has expired";

impl Machine {
    /// With an authority that `was_imported`, the nodes that there are keep their certificates.
    pub fn found_authority(&mut self, authority: Authority, was_imported: bool) {
        self.write_membership(record::Kind::Authority(authority));
        let nodes = self.state.nodes.iter().filter(|_| was_imported);
        for name in nodes.map(|entry| entry.node.name.to_string()).collect::<Vec<_>>() {
            let host =
                Host { name, is_member: true, joined: self.now, was_imported, ..Host::default() };
            self.write_membership(record::Kind::Host(host));
        }
    }

    pub fn petition(&mut self, caller: &Caller, kind: petition::Kind) -> Result<Roster, Refusal> {
        caller.require(&self.state, Access::Manager)?;
        self.drop_expired_tokens();
        match kind {
            petition::Kind::Invite(invite) => self.invite(caller, invite)?,
            petition::Kind::Revoke(revoke) => {
                let names = revoke.hosts.iter().map(|name| self.known_as(name));
                for name in names.collect::<Result<Vec<_>, _>>()? {
                    tracing::info!("{name} is revoked at the request of {}", caller.requestor());
                    self.revoke_host(&name);
                }
            }
            // The servers are not the machine's to keep.
            petition::Kind::ListServers(_) | petition::Kind::RemoveServer(_) => {}
            petition::Kind::List(_) => {
                let membership = &self.state.membership;
                let unused = membership.tokens.values().filter(|token| token.claimed_by.is_empty());
                let public = |token: &Token| Token { digest: Bytes::new(), ..token.clone() };
                return Ok(Roster {
                    hosts: membership.hosts().cloned().collect(),
                    tokens: unused.map(public).collect(),
                    ..Roster::default()
                });
            }
        }
        Ok(Roster::default())
    }

    fn invite(&mut self, caller: &Caller, invite: Invite) -> Result<(), Refusal> {
        let Invite { digest, hosts, seconds, is_reusable, is_for_login, is_for_server } = invite;
        let refuse = |why: String| Err(Code::InvalidRequest.because(why));
        if digest.len() != size_of::<Digest>() {
            return refuse("a token needs the digest of its secret".into());
        }
        if !(1..=if is_reusable { limits::HOSTS_AT_ONCE } else { 1 }).contains(&hosts.len()) {
            let most = limits::HOSTS_AT_ONCE;
            return refuse(format!("a token is for one host, or if reusable for up to {most}"));
        }
        if is_for_server && (is_reusable || is_for_login) {
            return refuse("a server's token is for one use, and for nothing else".into());
        }
        if seconds == 0 && !is_reusable {
            return refuse("a token for one use must expire".into());
        }
        // A node's certificate has to be in the name that the nodes file has.
        let spelt = |name: String| {
            self.state.nodes.find(&name).map_or(name, |entry| entry.node.name.to_string())
        };
        let hosts: Vec<_> = hosts.into_iter().map(spelt).collect();
        if let Some(bad) = hosts.iter().find(|name| !tls::is_name(name)) {
            return refuse(format!("{bad:.300} is not a host name that a certificate can hold"));
        }
        self.write_membership(record::Kind::Token(Token {
            digest,
            is_shared: hosts.len() > 1,
            hosts,
            expires: (seconds > 0).then(|| self.now.saturating_add_unsigned(seconds)),
            is_reusable,
            is_for_login,
            is_for_server,
            requestor: caller.requestor(),
            claimed_by: Bytes::new(),
        }));
        Ok(())
    }

    /// Returns the host that is to be certified.
    pub fn enrol(
        &mut self,
        application: &Application,
        evidence: &Evidence,
    ) -> Result<Host, Refusal> {
        let key = Bytes::copy_from_slice(&evidence.key);
        if let Some(host) = self.state.renewing(&application.name, evidence).cloned() {
            if host.key.is_empty() {
                self.write_membership(record::Kind::Host(Host { key, ..host.clone() }));
            }
            return Ok(host);
        }
        self.drop_expired_tokens();
        let (token, name) = self.state.invitation(application)?;
        // A shared token may list the whole cluster.
        let (digest, requestor) = (token.digest.clone(), token.requestor.clone());
        let token =
            Token { hosts: Vec::new(), claimed_by: Bytes::new(), digest, requestor, ..*token };
        let name = name.to_owned();
        if token.is_shared && !evidence.is_at_its_address {
            return Err(Code::BadHost.because(format!(
                "the token is shared, and this is not an address that {name} has on the server"
            )));
        }
        self.make_place_for(&name, &token, application.cores)?;
        let old = self.state.membership.host(&name).cloned().unwrap_or_default();
        // A diskless host has forgotten its old key, and telling every node at every boot would
        // cost the square of their number. Any other may be getting a new one because of a theft.
        let is_replaced = old.is_member && !token.is_reusable;
        let generation = old.generation + 1;
        let (floor, floor_raised) =
            if is_replaced { (generation, self.now) } else { (old.floor, old.floor_raised) };
        let host = Host {
            name,
            is_member: true,
            key,
            generation,
            floor,
            floor_raised,
            joined: self.now,
            ..old
        };
        tracing::info!("{} has joined by a token of {}", host.name, token.requestor);
        self.write_membership(record::Kind::Host(host.clone()));
        if !token.is_reusable {
            self.write_membership(record::Kind::Token(token));
        }
        Ok(host)
    }

    /// Spends a server's token on the holder of `key`, and returns the server's name.
    pub fn claim_token(
        &mut self,
        application: &Application,
        key: &Digest,
    ) -> Result<String, Refusal> {
        self.drop_expired_tokens();
        let (token, name) = self.state.invitation(application)?;
        let (token, name, key) = (token.clone(), name.to_owned(), Bytes::copy_from_slice(key));
        if token.claimed_by.is_empty() {
            self.write_membership(record::Kind::Token(Token { claimed_by: key, ..token }));
        } else if token.claimed_by != key {
            return Err(Code::BadHost.because(SPENT));
        }
        Ok(name)
    }

    /// Makes a new host a node, or a submit host.
    fn make_place_for(&mut self, name: &str, token: &Token, cores: u32) -> Result<(), Refusal> {
        let submit_hosts = self.state.server.list(ServerAttribute::SubmitHosts);
        if submit_hosts.iter().any(|listed| host::is_same(listed, name)) {
            return Ok(());
        }
        if token.is_for_login {
            let mut settings = self.state.server.clone();
            let listing = Setting::new(ServerAttribute::SubmitHosts.name(), name);
            settings.change(&listing.with(Operation::Add))?;
            self.write(Write::Server(settings));
        } else if self.state.nodes.find(name).is_err() {
            let (mut node, slots) = (self.blank_node(name), cores.clamp(1, limits::NODE_SLOTS));
            node.settings.set(NodeAttribute::Slots, Value::Number(slots.into()));
            self.write(Write::Node(node));
            self.rewrite_nodes_file();
        }
        Ok(())
    }

    /// By a name that a manager typed, which may lack the domain.
    fn known_as(&self, typed: &str) -> Result<String, Refusal> {
        let membership = &self.state.membership;
        let invited = membership.tokens.values().flat_map(|token| &token.hosts);
        let mut names = membership.hosts().map(|host| &host.name).chain(invited);
        let name = membership.host(typed).map(|host| &host.name);
        let name = name.or_else(|| names.find(|name| host::is_same(name, typed)));
        let unknown = || {
            Code::UnknownNode.because(format!("{typed:.300} has never joined, and has no token"))
        };
        name.cloned().ok_or_else(unknown)
    }

    fn drop_expired_tokens(&mut self) {
        while let Some(digest) = self.state.membership.expired_token(self.now) {
            self.write_membership(record::Kind::Token(Token { digest, ..Token::default() }));
        }
    }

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
