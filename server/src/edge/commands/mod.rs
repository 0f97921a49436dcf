//! What commands ask of the server, and who answers each kind of request.

mod change;
mod connection;
mod follow;
mod inquiry;
mod listing;
mod shutdown;

use std::sync::Arc;

use anyhow::Result;
pub use connection::{Answer, Connection, Failure};
use nix::unistd::geteuid;
use tokio::{net::UnixListener, sync::Semaphore, task::spawn_blocking};
use torsion_proto::{
    Code, Refusal,
    host::{
        self,
        accounts::{Accounts, Who},
        serving::{self, Visitor},
    },
    limits,
    wire::batch::{Statuses, reply, request},
};

use super::hub::Hub;
use crate::{machine::Caller, store::Reader, view};

/// Each works on a copy of the queue, so this bounds the memory and the cores that they take.
const SURVEYS_AT_ONCE: usize = 2;

async fn dispatch(connection: &mut Connection, caller: Caller, kind: request::Kind) -> Answer {
    let hub = &connection.service.hub;
    match kind {
        request::Kind::Change(request) => change::answer(connection, caller, request).await,
        request::Kind::Membership(_) => Err(Refusal::from(Code::Unsupported).into()),
        request::Kind::Describe(describe) => {
            let statuses = hub.read(|state, _| view::describe(state, &describe)).await??;
            Ok(reply::Kind::Statuses(Statuses { statuses }))
        }
        request::Kind::ListJobs(request) => listing::answer(connection, caller, request).await,
        request::Kind::Inquiry(request) => inquiry::answer(connection, caller, request).await,
        request::Kind::Await(request) => follow::await_state(connection, caller, request).await,
        request::Kind::Trace(request) => follow::trace(connection, caller, request).await,
        request::Kind::Shutdown(request) => shutdown::answer(connection, caller, request).await,
    }
}

pub struct Service {
    pub hub: Arc<Hub>,
    accounts: Accounts,
    host: Arc<str>,
    own_uid: u32,
    surveys: Semaphore,
}

/// Who is at the other end of a connection.
pub enum Origin {
    /// As the kernel says.
    Local { uid: u32 },
}

pub async fn serve(listener: UnixListener, hub: Arc<Hub>) -> Result<()> {
    let service = Arc::new(Service {
        hub,
        accounts: Accounts::default(),
        host: host::name().into(),
        own_uid: geteuid().as_raw(),
        surveys: Semaphore::new(SURVEYS_AT_ONCE),
    });
    let attend = |Visitor { stream, who, seat }| {
        let mut connection = Connection::new(service.clone(), stream);
        async move {
            let Some(_seat) = seat else {
                let why = format!("a user may have {} connections", limits::CONNECTIONS_PER_USER);
                return connection.refuse(Code::Busy.because(why)).await;
            };
            connection.serve(Origin::Local { uid: who.uid() }).await
        }
    };
    serving::admit(listener, limits::CONNECTIONS_PER_USER, attend).await
}

impl Service {
    async fn identify(&self, &Origin::Local { uid }: &Origin) -> Result<Caller, Failure> {
        let runs_server = uid == self.own_uid;
        if !runs_server && self.own_uid != 0 {
            let why =
                "this cluster was started without root, and serves only the user who started it";
            return Err(Code::Unauthorized.because(why).into());
        }
        match self.accounts.find(Who::Uid(uid)).await {
            Ok(Some(account)) => Ok(Caller::local(account, self.host.clone(), runs_server)),
            Ok(None) => {
                Err(Code::BadUser.because(format!("uid {uid} has no account on the server")).into())
            }
            // Not a refusal: this may be a change that is being sent again, and is already done.
            Err(error) => {
                Err(Code::Busy.because(format!("cannot look up uid {uid}: {error}")).into())
            }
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
