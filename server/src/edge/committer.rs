//! Group commit. While one step goes to disk, the state machine gathers the next.
//!
//! Any error stops the server: memory is then ahead of the disk, and only a restart makes the two
//! agree. Nothing of that step has been acknowledged, and commands ask again.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use bytes::Bytes;
use torsion_proto::{
    host::{ServerHome, files},
    wire::node::{Order, order},
};

use super::hub::{Hub, Work};
use crate::{
    accounting::{self, ServerLog},
    machine::{Dispatch, Parcel, Step},
    mail::Postman,
    store::{Batch, Store},
};

/// For how long accounting records stay in the store before the log itself is synced.
const ACCOUNTING_SYNC: Duration = Duration::from_secs(1);
/// Or sooner, after this many commits: sled copies a page for each key that one batch deletes.
const ACCOUNTING_COMMITS: u64 = 128;

pub struct Committer {
    pub hub: Arc<Hub>,
    pub store: Store,
    pub log: accounting::Log,
    pub home: ServerHome,
}

impl Committer {
    pub fn run(mut self) -> Result<()> {
        let mut synced = Instant::now();
        let postman = Postman::on(&tokio::runtime::Handle::current());
        let logs = self.home.log().with_file_name("");
        let mut server_log = ServerLog::new(logs, self.home.accounting());
        loop {
            let patience =
                (self.log.pending() > 0).then(|| ACCOUNTING_SYNC.saturating_sub(synced.elapsed()));
            let Work { step, waiters, keeping, is_last } = self.hub.next_work(patience);
            let Step { mut batch, accounting, dispatches, nodes_file, letters, changed_jobs } =
                step;
            let events = if keeping.has_server_log { accounting.clone() } else { Vec::new() };
            // The file is read again at the next start, so it must never be older than the store.
            if let Some(text) = nodes_file {
                files::replace(&self.home.nodes(), text, 0o644)?;
            }
            if self.log.pending() == 0 {
                synced = Instant::now();
            }
            let pieces = self.log.stage(accounting, &mut batch);
            self.commit(batch)?;
            self.hub.committed();
            pieces.iter().try_for_each(|piece| self.log.append(piece))?;
            self.dispatch(dispatches)?;
            for waiter in waiters {
                // Its command may have gone.
                let _ = waiter.send(());
            }
            self.hub.announce(&changed_jobs);
            postman.post(letters);
            server_log.follow(&events, keeping);
            let is_due = is_last || synced.elapsed() >= ACCOUNTING_SYNC;
            if self.log.pending() >= if is_due { 1 } else { ACCOUNTING_COMMITS } {
                let mut batch = Batch::default();
                self.log.settle(&mut batch)?;
                self.commit(batch)?;
            }
            if is_last {
                return Ok(());
            }
        }
    }

    fn commit(&mut self, batch: Batch) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        self.store.commit(batch).context("cannot write the store")
    }

    fn dispatch(&self, dispatches: Vec<Dispatch>) -> Result<()> {
        // The members of an array share these.
        let (mut scripts, mut environments) = (HashMap::new(), HashMap::new());
        for Dispatch { session, parcel } in dispatches {
            let message = match parcel {
                Parcel::Order(order) => Ok(order),
                Parcel::Dismissal(why) => Err(tonic::Status::aborted(why)),
                Parcel::Start { mut start, script, variables } => {
                    let store = self.store.reader();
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
                    Ok(Order { kind: Some(order::Kind::Start(start)) })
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
