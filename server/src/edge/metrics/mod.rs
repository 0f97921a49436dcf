//! Prometheus metrics. Like the counts that they serve, they belong to the process and outlast its
//! phases. Until `metrics_address` is first set there is no thread, and nothing is counted.

mod exporter;
mod meters;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::Result;
pub use meters::{observe_commit, observe_pass};
use parking_lot::Mutex;
use tokio::{task::spawn_blocking, time::sleep};
use torsion_proto::{
    attributes::{Attribute, ServerAttribute, Settings},
    wire::{
        batch::{Change, Object, change, reply},
        membership::Server,
    },
};

use super::{commands::Answer, hub::Hub};
use crate::{replication::Replica, store::Reader};

const LOOK_AT_STORE: Duration = Duration::from_millis(500);

/// Dangles while this server does not lead.
static LEADING: Mutex<Weak<Hub>> = Mutex::new(Weak::new());

/// While it lasts, the metrics say that this server leads, and tell of the cluster.
pub struct Leading(());

impl Leading {
    pub fn with(hub: &Arc<Hub>) -> Self {
        *LEADING.lock() = Arc::downgrade(hub);
        exporter::serve_at(addresses_of_leader(hub));
        Self(())
    }
}

impl Drop for Leading {
    fn drop(&mut self) {
        *LEADING.lock() = Weak::new();
    }
}

/// A follower has no machine, and learns the address from its store.
pub async fn follow<T>(replica: &Replica) -> Result<T> {
    loop {
        let own = replica.clone();
        let look = move || -> Result<_> {
            let disk = own.disk().lock();
            let mut addresses = listed(&disk.reader().server_settings()?.unwrap_or_default());
            if !addresses.is_empty() && shares_host(&own.server, disk.reader()) {
                addresses.remove(0);
            }
            Ok(addresses)
        };
        exporter::serve_at(spawn_blocking(look).await??);
        sleep(LOOK_AT_STORE).await;
    }
}

pub fn are_moved_by(change: &Change) -> bool {
    let is_address = |name| ServerAttribute::named(name) == Some(ServerAttribute::MetricsAddress);
    matches!(&change.kind, Some(change::Kind::Manage(manage))
        if manage.object() == Object::Server && manage.settings.iter().any(|s| is_address(&s.name)))
}

/// Holds back the answer to such a change until it has taken effect, or adds why it has not.
pub async fn after_move(hub: &Hub, mut answer: Answer) -> Answer {
    if let Ok(reply::Kind::Done(done)) = &mut answer {
        done.notices.extend(exporter::serve_at(addresses_of_leader(hub)).trouble().await);
    }
    answer
}

/// Servers that share a host cannot all have the first address, so there it is the leader's.
fn addresses_of_leader(hub: &Hub) -> Vec<String> {
    let mut addresses = hub.peek(|state| listed(&state.server));
    let own = hub.leadership().map(|leadership| &leadership.replica.server);
    if addresses.len() > 1 && own.is_some_and(|own| shares_host(own, &hub.store)) {
        addresses.truncate(1);
    }
    addresses
}

fn listed(settings: &Settings<ServerAttribute>) -> Vec<String> {
    settings.list(ServerAttribute::MetricsAddress).to_vec()
}

fn shares_host(own: &Server, store: &Reader) -> bool {
    fn host(server: &Server) -> &str {
        server.address.rsplit_once(':').map_or(&server.address, |(host, _)| host)
    }
    let members = store.position().ok().flatten().and_then(|position| position.members);
    let servers = members.unwrap_or_default().servers;
    servers.iter().any(|other| other.id != own.id && host(other) == host(own))
}
