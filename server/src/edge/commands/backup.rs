//! `torsion backup`. Commits go on while the store is read, on another thread.

use std::{
    io::{self, BufWriter},
    time::Duration,
};

use tokio::{io::AsyncWriteExt, sync::mpsc, task::spawn_blocking, time::timeout};
use torsion_proto::{
    attributes::Access,
    host,
    wire::batch::{Done, reply},
};

use super::{Answer, Connection, Failure};
use crate::{machine::Caller, store::tools::write_backup};

const PIECE_BYTES: usize = 256 << 10;
/// The store keeps old values for as long as a backup lasts, so one that is not read is dropped.
const PATIENCE: Duration = Duration::from_secs(60);

struct Pieces(mpsc::Sender<Vec<u8>>);

impl io::Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(bytes.into()).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub async fn answer(connection: &mut Connection, caller: Caller) -> Answer {
    let hub = connection.service.hub.clone();
    hub.read(|state, _| caller.require(state, Access::Manager)).await??;
    tracing::info!("taking a backup at request of {}", caller.requestor());
    connection.send(reply::Kind::Done(Done::default()), None).await?;
    let ((sender, mut pieces), store) = (mpsc::channel(2), hub.store.clone());
    spawn_blocking(move || {
        let (time, output) = (host::now(), BufWriter::with_capacity(PIECE_BYTES, Pieces(sender)));
        if let Err(error) = write_backup(store.everything(), time, output) {
            tracing::warn!("a backup was broken off: {error:#}");
        }
    });
    while let Some(piece) = pieces.recv().await {
        timeout(PATIENCE, connection.stream.write_all(&piece)).await.map_err(io::Error::from)??;
    }
    connection.stream.shutdown().await?;
    Err(Failure::Broken)
}
