//! The phase in which a server has no state machine. Commands on its host are passed on, unread, to
//! the server that leads, with the name that the kernel gives their user.

use std::{future::pending, sync::Arc, time::Duration};

use anyhow::Result;
use nix::unistd::geteuid;
use prost::Message;
use tokio::{
    net::UnixStream,
    sync::watch,
    time::{sleep, timeout},
};
use tonic::metadata::MetadataValue;
use torsion_proto::{
    Code, Refusal,
    host::{
        self,
        accounts::Accounts,
        leader::{Finder, View},
        relay, serving,
    },
    limits,
    tls::Credentials,
    wire::replication::{Visitor, peers_client::PeersClient},
};

use super::{Station, in_phase};
use crate::replication::{ReplicaHome, VISITOR, addressed};

/// After this, a command is told why there is no leader. It asks again by itself.
const PATIENCE: Duration = Duration::from_secs(1);
/// Longer than a deposed leader can take itself for the leader, with its old list of servers.
const DOUBT: Duration = Duration::from_secs(3);

/// This server, as one among several.
pub struct Fellow {
    pub id: u64,
    pub credentials: Credentials,
    pub policy_edited: watch::Sender<()>,
}

struct Desk {
    view: Option<watch::Receiver<View>>,
    want_of_room: Option<String>,
    accounts: Accounts,
    lanes: relay::Lanes,
}

/// Returns `None` if the server is to stop.
pub fn serve<T>(
    station: &mut Station,
    fellow: Option<&Fellow>,
    want_of_room: Option<String>,
    until: impl Future<Output = Result<T>>,
) -> Result<Option<T>> {
    in_phase(async {
        let (listener, servers) =
            (station.listen_for_commands()?, ReplicaHome::of(&station.home).servers());
        let view =
            fellow.map(|own| Finder::start(own.credentials.clone(), Vec::new(), servers, 1).view());
        let removed = await_removal(fellow.map(|own| own.id).zip(view.clone()));
        let desk = Arc::new(Desk {
            view,
            want_of_room,
            accounts: Accounts::default(),
            lanes: <_>::default(),
        });
        let attend = |visitor| desk.clone().attend(visitor);
        let tell = |_| fellow.iter().for_each(|own| own.policy_edited.send_replace(()));
        tokio::select! {
            never = serving::admit(listener, limits::CONNECTIONS_PER_USER, attend) => never,
            followed = station.policy_file.follow(tell) => followed.map(|()| None),
            () = removed => {
                tracing::warn!("this server has been removed from its cluster");
                Ok(None)
            }
            () = &mut station.stop => Ok(None),
            ended = until => ended.map(Some),
        }
    })
}

async fn await_removal(own: Option<(u64, watch::Receiver<View>)>) {
    let Some((id, mut view)) = own else { return pending().await };
    let is_out = |view: &View| view.leader.is_some() && view.servers.iter().all(|one| one.id != id);
    loop {
        let _ = view.wait_for(is_out).await;
        sleep(DOUBT).await;
        if is_out(&view.borrow()) {
            return;
        }
    }
}

impl Desk {
    async fn attend(self: Arc<Self>, serving::Visitor { mut stream, who, seat }: serving::Visitor) {
        let outcome = match seat {
            Some(_) => self.pass_on(&mut stream, who.uid()).await,
            None => Err(limits::too_many_connections()),
        };
        if let Err(refusal) = outcome {
            relay::refuse(&mut stream, refusal).await;
        }
    }

    /// A refusal means that nothing of the command's has left this host.
    async fn pass_on(&self, stream: &mut UnixStream, uid: u32) -> Result<(), Refusal> {
        let mut view = self.view.clone().ok_or_else(|| self.excuse(None))?;
        let user = relay::user_of(uid, &self.accounts).await?;
        let _ = timeout(PATIENCE, view.wait_for(|view| view.leader.is_some())).await;
        let (leader, reign) = {
            let view = view.borrow();
            (view.leader.clone().ok_or_else(|| self.excuse(view.trouble()))?, view.reign)
        };
        let visitor = Visitor { user, host: host::name(), runs_server: uid == geteuid().as_raw() };
        let call = async |chunks| {
            let mut request = addressed(leader.id, chunks);
            let visitor = MetadataValue::from_bytes(&visitor.encode_to_vec());
            request.metadata_mut().insert_bin(VISITOR, visitor);
            PeersClient::new(leader.channel).relay(request).await
        };
        let changed = async {
            let _ = view.wait_for(|view| view.leader.is_none() || view.reign != reign).await;
        };
        relay::carry(stream, &self.lanes.of(uid), call, changed).await;
        Ok(())
    }

    fn excuse(&self, trouble: Option<Refusal>) -> Refusal {
        match (&self.want_of_room, trouble) {
            (Some(why), trouble) => Refusal {
                will_last: trouble.is_none_or(|trouble| trouble.will_last),
                ..Code::Busy.because(why)
            },
            (None, Some(trouble)) => trouble,
            (None, None) => Code::Busy.because("this server has not reached the others yet"),
        }
    }
}
