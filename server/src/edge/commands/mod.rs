//! What commands ask of the server, and who answers each kind of request.

mod backup;
mod change;
mod connection;
mod follow;
mod import;
mod inquiry;
mod listing;
mod reading;
pub mod relayed;
mod shares;
mod shutdown;

use std::sync::Arc;

use anyhow::Result;
pub use connection::{Answer, Connection, Failure};
use nix::unistd::geteuid;
pub use shares::{Party, Share, Shares};
use tokio::{net::UnixListener, sync::Semaphore, task::spawn_blocking};
use torsion_proto::{
    Code, Refusal,
    attributes::Access,
    host::{
        self,
        accounts::{Account, Accounts, Who},
        serving::{self, Visitor},
    },
    limits,
    tls::Holder,
    wire::batch::{self, reply, request},
    wire::{membership::petition, replication},
};

use super::{
    hub::Hub,
    members::{LookAgain, Members},
    metrics,
};
use crate::{machine::Caller, store::Reader};

/// Each works on a copy of the queue, so this bounds the memory and the cores that they take.
const SURVEYS_AT_ONCE: usize = 2;

async fn dispatch(connection: &mut Connection, caller: Caller, kind: request::Kind) -> Answer {
    let Service { hub, members, .. } = &*connection.service;
    match kind {
        request::Kind::Change(request) => {
            let is_manage = matches!(request.kind, Some(batch::change::Kind::Manage(_)));
            let _news = is_manage.then(|| LookAgain(members.clone()));
            let moved = metrics::are_moved_by(&request).then(|| hub.clone());
            let answer = change::answer(connection, caller, request).await;
            match moved {
                Some(hub) => metrics::after_move(&hub, answer).await,
                None => answer,
            }
        }
        request::Kind::Membership(petition) => {
            let kind = petition.kind.ok_or_else(|| Code::Protocol.because("an empty request"))?;
            match (&kind, hub.want_of_room()) {
                (petition::Kind::ListServers(_), _) => {
                    return Ok(reply::Kind::Roster(members.list_servers().await?));
                }
                (petition::Kind::RemoveServer(name), _) => {
                    hub.read(|state, _| caller.require(state, Access::Manager)).await??;
                    return Ok(reply::Kind::Roster(members.remove_server(name).await?));
                }
                (petition::Kind::List(_), _) | (_, None) => {}
                (_, Some(why)) => return Err(Code::System.because(why).into()),
            }
            let decided = hub.decide(|machine| {
                machine.petition(&caller, kind).inspect(|_| members.look_again())
            });
            Ok(reply::Kind::Roster(members.signed(decided.await??)))
        }
        request::Kind::Describe(request) => listing::describe(connection, request).await,
        request::Kind::ListJobs(request) => listing::answer(connection, caller, request).await,
        request::Kind::Backup(_) => backup::answer(connection, caller).await,
        request::Kind::Import(request) => import::answer(connection, caller, request).await,
        request::Kind::Tunnel(open) => super::tunnels::answer(connection, caller, open).await,
        request::Kind::Inquiry(request) => inquiry::answer(connection, caller, request).await,
        request::Kind::Await(request) => follow::await_state(connection, caller, request).await,
        request::Kind::Trace(request) => follow::trace(connection, caller, request).await,
        request::Kind::Shutdown(request) => shutdown::answer(connection, caller, request).await,
    }
}

pub struct Service {
    pub hub: Arc<Hub>,
    pub members: Arc<Members>,
    pub shares: Shares,
    accounts: Accounts,
    host: Arc<str>,
    own_uid: u32,
    surveys: Semaphore,
}

/// Who is at the other end of a connection.
pub enum Origin {
    /// As the kernel says.
    Local { uid: u32 },
    /// As the agent with this certificate says.
    Relayed { holder: Holder, user: String },
    /// As the kernel on another server's host says.
    Visiting(replication::Visitor),
}

pub async fn serve(listener: UnixListener, service: Arc<Service>) -> Result<()> {
    let attend = |Visitor { stream, who, seat }| {
        let share = service.shares.of(Party::Local(who.uid()));
        let mut connection = Connection::new(service.clone(), share, stream);
        async move {
            let Some(_seat) = seat else {
                return connection.refuse(limits::too_many_connections()).await;
            };
            connection.serve(Origin::Local { uid: who.uid() }).await
        }
    };
    serving::admit(listener, limits::CONNECTIONS_PER_USER, attend).await
}

impl Service {
    pub fn new(hub: Arc<Hub>, members: Arc<Members>) -> Self {
        Self {
            hub,
            members,
            shares: Shares::default(),
            accounts: Accounts::default(),
            host: host::name().into(),
            own_uid: geteuid().as_raw(),
            surveys: Semaphore::new(SURVEYS_AT_ONCE),
        }
    }

    /// Afresh for each request: a connection can outlast its host's right to speak for the user.
    async fn identify(&self, origin: &Origin, request: &request::Kind) -> Result<Caller, Refusal> {
        match origin {
            &Origin::Local { uid } => {
                let account = self.account(Who::Uid(uid)).await?;
                Ok(Caller::local(account, self.host.clone(), uid == self.own_uid))
            }
            Origin::Visiting(replication::Visitor { user, host, runs_server }) => {
                let account = self.account(Who::Name(user.clone())).await?;
                Ok(Caller::local(account, host.as_str().into(), *runs_server))
            }
            Origin::Relayed { holder, user } => {
                let account = self.account(Who::Name(user.clone())).await?;
                self.hub
                    .peek(|state| Caller::vouched(state, holder, account)?.asking(state, request))
            }
        }
    }

    async fn account(&self, who: Who) -> Result<Arc<Account>, Refusal> {
        match self.accounts.find(who.clone()).await {
            Ok(Some(account)) if [0, account.uid].contains(&self.own_uid) => Ok(account),
            Ok(Some(_)) => Err(Code::Unauthorized.because(
                "this cluster was started without root, and serves only the user who started it",
            )),
            Ok(None) => Err(Code::BadUser.because(format!("{who} has no account on the server"))),
            // Not a refusal: this may be a change that is being sent again, and is already done.
            Err(error) => Err(Code::Busy.because(format!("cannot look up {who}: {error}"))),
        }
    }

    pub async fn with_store<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Reader) -> Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        let store = self.hub.store.clone();
        let outcome =
            spawn_blocking(move || read(&store)).await.map_err(anyhow::Error::from).flatten();
        outcome.map_err(|error| Code::System.because(format!("cannot read the store: {error:#}")))
    }
}
