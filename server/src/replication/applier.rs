//! Committed entries go into the store and the accounting log, as a single server's steps do. The
//! store is thus always a snapshot, and none has to be made to shorten the log.

use std::{io, sync::Arc, time::Instant};

use anyhow::Result;
use openraft::{
    EntryPayload, RaftSnapshotBuilder,
    storage::{EntryResponder, RaftStateMachine},
    type_config::alias,
};
use parking_lot::Mutex;
use prost::Message;
use tokio::{sync::watch, task::spawn_blocking};
use tokio_stream::{Stream, StreamExt};
use torsion_proto::{
    host::ServerHome,
    wire::replication::{self as wire, Position},
};

use super::{
    Faults,
    snapshot::{self, Content, Source},
    types::*,
};
use crate::{
    disk::{Disk, SharedDisk},
    store::Batch,
};

pub type Snapshot = alias::SnapshotOf<Types, Content>;

#[derive(Clone)]
pub struct Applier {
    pub home: ServerHome,
    pub disk: SharedDisk,
    /// Changes only while `disk` is locked.
    pub position: Arc<watch::Sender<Position>>,
    /// Hears when the text of maui.cfg or of the nodes file may have changed.
    pub files: Arc<watch::Sender<()>>,
    /// When the work began that `disk` is locked for.
    pub busy_since: Arc<Mutex<Option<Instant>>>,
    pub faults: Faults,
}

/// Makes one commit of the entries, and returns whether they touch a shared file.
pub fn apply(
    disk: &mut Disk,
    position: &mut Position,
    entries: impl IntoIterator<Item = Entry>,
) -> Result<bool> {
    let (mut batch, mut lines) = (Batch::default(), Vec::new());
    for Entry { log_id, payload } in entries {
        position.applied = Some(encode_id(log_id));
        match payload {
            EntryPayload::Blank => {}
            EntryPayload::Normal(step) => {
                let wire::Step { writes, accounting } = wire::Step::decode(step.0)?;
                batch.add_writes(writes.unwrap_or_default());
                lines.extend(accounting);
            }
            EntryPayload::Membership(members) => {
                position.members = Some(encode_members(&members));
                position.members_since = position.applied;
            }
        }
    }
    let touches_files = batch.touches_files();
    batch.put_position(position);
    disk.commit(batch, lines).map(|()| touches_files)
}

impl Applier {
    pub async fn with_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &mut Disk) -> Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let own = self.clone();
        let outcome = spawn_blocking(move || {
            let mut disk = own.disk.lock();
            *own.busy_since.lock() = Some(Instant::now());
            let outcome = work(&own, &mut disk);
            *own.busy_since.lock() = None;
            outcome
        });
        outcome.await?.map_err(|error| self.faults.report(error))
    }
}

impl RaftStateMachine<Types> for Applier {
    type SnapshotData = Content;
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogId>, alias::StoredMembershipOf<Types>)> {
        let meta = meta_of(&self.position.borrow()).map_err(io::Error::other)?;
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, stream: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let all: Vec<_> = stream.collect::<io::Result<_>>().await?;
        let (entries, responders): (Vec<_>, Vec<_>) = all.into_iter().unzip();
        self.with_disk(move |own, disk| {
            let mut position = own.position.borrow().clone();
            let touches_files = apply(disk, &mut position, entries)?;
            own.position.send_replace(position);
            own.files.send_if_modified(|()| touches_files);
            responders.into_iter().flatten().for_each(|responder| responder.send(()));
            disk.settle(false)
        })
        .await
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &Meta, content: Content) -> io::Result<()> {
        let Content::Received(arrival) = content else {
            return Err(io::Error::other("a server's own store is in place already"));
        };
        self.with_disk(move |own, disk| {
            disk.settle(true)?;
            arrival.accept()?;
            snapshot::put_in_place(&own.home)?;
            *disk = Disk::open(&own.home)?;
            own.position.send_replace(disk.reader().position()?.unwrap_or_default());
            own.files.send_replace(());
            tracing::info!("took the leader's snapshot");
            Ok(())
        })
        .await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let snapshot = self.build_snapshot().await?;
        Ok(snapshot.meta.last_log_id.is_some().then_some(snapshot))
    }
}

impl RaftSnapshotBuilder<Types> for Applier {
    type SnapshotData = Content;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.with_disk(|own, disk| {
            let position = own.position.borrow().clone();
            let meta = meta_of(&position)?;
            let source = Source::new(&own.home, disk.reader().clone(), position)?;
            Ok(Snapshot { meta, snapshot: Content::Own(source) })
        })
        .await
    }
}
