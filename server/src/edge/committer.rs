//! Group commit. While one step goes to disk, the state machine gathers the next.
//!
//! Any error ends the tenure: memory is then ahead of the store, and has to be loaded again.
//! Nothing of that step has been acknowledged, and commands ask again.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use anyhow::Result;
use bytes::Bytes;
use jiff::tz::TimeZone;
use torsion_proto::{
    host::{ServerHome, files},
    wire::{node::order, replication, store::PendingAccounting},
};

use super::hub::{Footing, Hub, Work};
use crate::{
    accounting::{self, ServerLog},
    disk::SharedDisk,
    machine::{Dispatch, Parcel, Step},
    mail::Postman,
    replication::Leadership,
    store::Batch,
};

pub struct Committer {
    pub hub: Arc<Hub>,
    pub disk: SharedDisk,
    pub home: ServerHome,
}

/// What a step stores.
struct Changes {
    batch: Batch,
    lines: Vec<PendingAccounting>,
    nodes_file: Option<String>,
}

impl Committer {
    pub fn run(self) -> Result<()> {
        if let Footing::Full(_) = self.hub.footing {
            self.hub.wait_until_closed();
            return Ok(());
        }
        let (postman, zone) = (Postman::on(&tokio::runtime::Handle::current()), TimeZone::system());
        let logs = self.home.log().with_file_name("");
        let mut server_log = ServerLog::new(logs, self.home.accounting());
        // A replica syncs its accounting log by itself.
        let own_disk = self.hub.leadership().is_none().then_some(&self.disk);
        loop {
            let patience = own_disk.and_then(|disk| disk.lock().patience());
            let Work { step, waiters, keeping, is_last } = self.hub.next_work(patience);
            let Step {
                batch,
                accounting,
                dispatches,
                nodes_file,
                letters,
                happenings,
                changed_jobs,
            } = step;
            let events = if keeping.has_server_log { accounting.clone() } else { Vec::new() };
            let changes =
                Changes { batch, lines: accounting::lines_of(accounting, &zone), nodes_file };
            let is_heard = !(dispatches.is_empty() && waiters.is_empty() && letters.is_empty());
            let began = (!changes.batch.is_empty()).then(std::time::Instant::now);
            match self.hub.leadership() {
                Some(leadership) => replicate(leadership, changes, is_heard)?,
                None => self.store(changes)?,
            }
            began.inspect(|began| super::metrics::observe_commit(began.elapsed(), &happenings));
            self.hub.committed();
            self.dispatch(dispatches)?;
            for waiter in waiters {
                // Its command may have gone.
                let _ = waiter.send(());
            }
            self.hub.announce(&changed_jobs);
            postman.post(letters);
            server_log.follow(&events, keeping);
            own_disk.map_or(Ok(()), |disk| disk.lock().settle(is_last))?;
            if is_last {
                return Ok(());
            }
        }
    }

    fn store(&self, Changes { batch, lines, nodes_file }: Changes) -> Result<()> {
        let mut disk = self.disk.lock();
        // The file is read again at the next start, so it must never be older than the store.
        if let Some(text) = nodes_file {
            disk.check_room_for(&batch)?;
            files::replace(&self.home.nodes(), text, 0o644)?;
        }
        disk.commit(batch, lines)
    }

    fn dispatch(&self, dispatches: Vec<Dispatch>) -> Result<()> {
        // The members of an array share these.
        let (mut scripts, mut environments) = (HashMap::new(), HashMap::new());
        for Dispatch { session, parcel } in dispatches {
            let message = match parcel {
                Parcel::Order(order) => Ok(order),
                Parcel::Dismissal(why) => Err(tonic::Status::aborted(why)),
                Parcel::Start { mut start, script, variables } => {
                    let store = &self.hub.store;
                    let script = script.map(|id| cached(&mut scripts, id, |id| store.blob(id)));
                    let script = script.unwrap_or(Ok(Some(Bytes::new())))?;
                    let variables =
                        variables.map(|id| cached(&mut environments, id, |id| store.variables(id)));
                    // They are gone only if the job was purged in this very step.
                    let (Some(script), Some(variables)) =
                        (script, variables.unwrap_or(Ok(Some(Vec::new())))?)
                    else {
                        continue;
                    };
                    start.script = script;
                    // Those that qalter has given are there already, and win.
                    let given: HashSet<_> =
                        start.variables.iter().map(|v| v.name.clone()).collect();
                    start
                        .variables
                        .extend(variables.into_iter().filter(|v| !given.contains(&v.name)));
                    Ok(order::Kind::Start(start).into())
                }
            };
            if let Some(outbox) = self.hub.sessions.lock().get(&session) {
                // If the MOM has gone, it is brought up to date when it joins again.
                let _ = outbox.send(message);
            }
        }
        Ok(())
    }
}

/// Even a step that stores nothing waits for a majority if anything of it `is_heard` outside: a
/// deposed leader must renew no lease, and show no listing.
fn replicate(leadership: &Leadership, changes: Changes, is_heard: bool) -> Result<()> {
    let Changes { mut batch, lines, nodes_file } = changes;
    if nodes_file.is_some() {
        batch.put_nodes_file(nodes_file);
    }
    let runtime = &leadership.replica.runtime;
    if !(batch.is_empty() && lines.is_empty()) {
        let step = replication::Step { writes: Some(batch.into_writes()), accounting: lines };
        runtime.block_on(leadership.commit(step))?;
    } else if is_heard {
        runtime.block_on(leadership.confirm())?;
    }
    Ok(())
}

fn cached<K: Copy + Eq + std::hash::Hash, V: Clone>(
    cache: &mut HashMap<K, V>,
    key: K,
    read: impl FnOnce(K) -> Result<V>,
) -> Result<V> {
    Ok(match cache.get(&key) {
        Some(value) => value.clone(),
        None => cache.entry(key).insert_entry(read(key)?).get().clone(),
    })
}
