//! `server_priv/replica`, which only one of several servers has; and how a home gets and loses it.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use torsion_proto::{
    host::{self, PidLock, ServerHome, files},
    wire::{
        membership::{Authority, Papers, Server},
        replication::{Identity, LogId, Members, Position, members::Voters},
    },
};

use super::{
    applier,
    journal::{Contents, Journal},
    snapshot,
    types::Vote,
};
use crate::{
    disk::Disk,
    store::Batch,
    tools::{Loss, mend},
};

/// Stands for all that a single server had stored. No log holds it, so others need a snapshot.
const FOUNDING: LogId = LogId { term: 1, index: 1 };

/// For one of several servers whose files cannot be used.
pub const REMEDY: &str = "if the other servers work, run `torsion servers remove` for this one, move its \
                          server_priv away, and add it again";

#[derive(Clone)]
pub struct ReplicaHome(PathBuf);

impl ReplicaHome {
    pub fn of(home: &ServerHome) -> Self {
        Self(home.replica())
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn journal(&self) -> PathBuf {
        self.0.join("journal")
    }

    /// Passes for a single server.
    pub fn check_journal(&self) -> Result<()> {
        self.identity()?.map_or(Ok(()), |_| Contents::read(&self.journal()).map(drop))
    }

    /// The servers' addresses.
    pub fn servers(&self) -> PathBuf {
        self.0.join("servers")
    }

    pub fn incoming(&self) -> PathBuf {
        self.0.join("incoming")
    }

    pub fn arrived(&self) -> PathBuf {
        self.0.join("arrived")
    }

    /// `None` for a single server.
    pub fn identity(&self) -> Result<Option<Identity>> {
        let path = self.0.join("identity");
        let identity = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.and_then(|bytes| Ok(Identity::decode(&*bytes)?)),
        };
        identity.map(Some).with_context(|| format!("cannot read {}", path.display()))
    }

    /// The identity is written last, since it says that the rest is there.
    pub fn create(&self, identity: &Identity, addresses: &[String]) -> Result<()> {
        files::create_directory(&self.0, 0o700)?;
        fs::File::open(self.0.join(".."))?.sync_all()?;
        let id = identity.server.as_ref().map_or(0, |server| server.id);
        Journal::create(
            &self.journal(),
            identity.is_founder.then(|| Vote::new(FOUNDING.term, id)),
        )?;
        self.remember(addresses)?;
        files::replace(&self.0.join("identity"), identity.encode_to_vec(), 0o600)
    }

    pub fn remember(&self, addresses: &[String]) -> Result<()> {
        files::replace(&self.servers(), addresses.join("\n") + "\n", 0o644)
    }
}

/// How far the store has come. That of a server that was single until now is given its start.
pub fn position(home: &ServerHome, identity: &Identity, disk: &mut Disk) -> Result<Position> {
    let stored = disk.reader().position()?;
    let is_founding = stored.is_none()
        && identity.is_founder
        && Contents::read(&ReplicaHome::of(home).journal())?.0.is_blank();
    if !is_founding {
        return Ok(stored.unwrap_or_default());
    }
    let servers = Vec::from_iter(identity.server.clone());
    let voters = vec![Voters { ids: servers.iter().map(|server| server.id).collect() }];
    let position = Position {
        applied: Some(FOUNDING),
        members_since: Some(FOUNDING),
        members: Some(Members { voters, servers }),
        founded: host::now(),
    };
    let mut batch = Batch::default();
    batch.put_position(&position);
    batch.put_nodes_file(files::read_optional(&home.nodes())?);
    disk.commit(batch, Vec::new()).map(|()| position)
}

/// Readies the home of a server that is about to join others.
pub fn prepare_to_join(home: &ServerHome) -> Result<()> {
    home.root().parent().map(fs::create_dir_all).transpose()?;
    files::create_directory(home.root(), 0o755)?;
    files::create_directory(&home.private(), 0o750)?;
    ensure!(PidLock::holder(&home.lock()).is_none(), "stop the pbs_server that runs here first");
    if [home.store(), home.replica()].iter().any(|path| path.exists()) {
        bail!("{} holds a server's data; move it away first", home.private().display());
    }
    Ok(())
}

/// With the papers that the leader has given it.
pub fn join(home: &ServerHome, server: Server, papers: Papers) -> Result<()> {
    let authority = Authority { key: papers.authority_key, certificate: papers.authority };
    let identity = Identity { server: Some(server), authority: Some(authority), is_founder: false };
    ReplicaHome::of(home).create(&identity, &papers.servers)
}

/// Makes a stopped server a single one, with all that it has heard of, committed or not. It
/// cannot know what it has missed, so it is mended as a backup is. Returns what the admin must know.
pub fn stand_alone(home: &ServerHome) -> Result<Vec<String>> {
    let (own, _lock) = (ReplicaHome::of(home), PidLock::acquire(&home.lock())?);
    snapshot::put_in_place(home)?;
    ensure!(home.store().exists(), "{} holds no store", home.root().display());
    crate::tools::vet(home)?;
    let mut disk = Disk::open(home)?;
    disk.complete_log()?;
    let position = disk.reader().position()?;
    ensure!(position.is_some() || own.root().exists(), "this is a single server already");
    if let Some(mut position) = position {
        if own.journal().exists() {
            let applied = position.applied.map_or(0, |id| id.index);
            let entries = Contents::read(&own.journal())?.0.entries.into_iter();
            let rest = entries.filter(|entry| entry.log_id.index > applied);
            applier::apply(&mut disk, &mut position, rest)?;
        }
        // A single server takes these from its files.
        super::mirror::restore(home, disk.reader())?;
    }
    // In this order: until its position has gone too, the store is refused.
    if own.root().exists() {
        fs::remove_dir_all(own.root())?;
    }
    let now = host::now();
    let report = mend(disk.store_mut(), home, Loss::Since(now), None, now)?;
    let mut batch = Batch::default();
    batch.forget_replication();
    disk.commit(batch, Vec::new())?;
    disk.settle(true).map(|()| report)
}
