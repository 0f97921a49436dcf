//! Servers joining and leaving.

use std::net::IpAddr;

use torsion_proto::{
    Code, host,
    tls::Applicant,
    wire::{
        membership::{Application, Papers, Roster, Server, ServerStatus, server_status::Role},
        replication::Identity,
    },
};

use super::Members;
use crate::{edge::commands::Failure, replication::ReplicaHome};

impl Members {
    pub(super) async fn admit_server(
        &self,
        applicant: &Applicant,
        application: &Application,
    ) -> Result<Papers, Failure> {
        let authority = self.hub.peek(|state| state.membership.authority.clone());
        let name = self.hub.decide(|machine| machine.claim_token(application, &applicant.key));
        let (name, key) = (name.await??, applicant.key.to_vec().into());
        let Some(leadership) = self.hub.leadership() else {
            let server = Some(self.as_founder(application.dialled.clone())?);
            self.found(Identity { server, authority, is_founder: true })?;
            return Err(Code::Busy.because("the server is making room for another").into());
        };
        let server = Server { name, key, ..application.server.clone().unwrap_or_default() };
        leadership.add(server.clone()).await?;
        let authority = authority.unwrap_or_default();
        Ok(Papers {
            name: server.name,
            authority: authority.certificate,
            authority_key: authority.key,
            servers: leadership.servers().into_iter().map(|server| server.address).collect(),
            ..Papers::default()
        })
    }

    /// Servers on loopback share a host, so they go by the names of their homes.
    fn as_founder(&self, address: String) -> std::io::Result<Server> {
        let ip = address.rsplit_once(':').and_then(|(ip, _)| ip.parse::<IpAddr>().ok());
        let home = self.home.root().file_name().filter(|_| ip.is_some_and(|ip| ip.is_loopback()));
        let name = home.map_or_else(host::name, |name| name.to_string_lossy().into());
        let id = u64::from_be_bytes(host::random_bytes()?).max(1);
        Ok(Server { id, name, address, ..Server::default() })
    }

    /// The next phase finds the identity, and starts the log.
    fn found(&self, identity: Identity) -> Result<(), Failure> {
        let (own, addresses) = (ReplicaHome::of(&self.home), identity.server.iter());
        let addresses: Vec<_> = addresses.map(|server| server.address.clone()).collect();
        (own.identity()
            .and_then(|old| old.map_or_else(|| own.create(&identity, &addresses), |_| Ok(()))))
        .map_err(|error| Code::System.because(format!("{error:#}")))?;
        self.founded.notify_one();
        Ok(())
    }

    pub async fn list_servers(&self) -> Result<Roster, Failure> {
        self.hub.read(|_, _| ()).await?;
        let single = || {
            let server =
                Server { name: host::name(), address: self.address.clone(), ..<_>::default() };
            let role = Role::Single.into();
            vec![ServerStatus { server: Some(server), role, is_voter: true, ..<_>::default() }]
        };
        let servers = self.hub.leadership().map_or_else(single, |leadership| leadership.roll());
        Ok(Roster { servers, ..Roster::default() })
    }

    /// It has no receipt, so that one is no server any more is not an error; the command checks first.
    pub async fn remove_server(&self, name: &str) -> Result<Roster, Failure> {
        let single = || Code::InvalidRequest.because("this is the only server");
        self.hub.leadership().ok_or_else(single)?.remove(name).await?;
        Ok(Roster::default())
    }
}
