//! Each server's copies of maui.cfg and the nodes file, which follow the store.
//!
//! Beside each is kept the text that this server last saw in force, so an admin's edit can be told
//! from a copy that is only old. An edit goes to the leader, which takes it if it was made to what
//! is still in force.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use openraft::async_runtime::WatchReceiver;
use prost::Message;
use tokio::{sync::watch, task::block_in_place, time::sleep};
use torsion_proto::{
    host::{ServerHome, files},
    wire::replication::{Edit, Text, edit::File, ruling},
};

use super::Replica;
use crate::store::Reader;

const RETRY: Duration = Duration::from_millis(250);

struct Copy {
    file: File,
    path: PathBuf,
    base: PathBuf,
    /// The file may be read as an admin's finished edit.
    is_offered: bool,
}

impl Copy {
    fn both(home: &ServerHome) -> [Self; 2] {
        [(File::Policy, home.maui_cfg(), "policy.base"), (File::Nodes, home.nodes(), "nodes.base")]
            .map(|(file, path, base)| Self {
                file,
                path,
                base: home.replica().join(base),
                is_offered: true,
            })
    }

    fn base(&self) -> Option<Text> {
        Text::decode(&*fs::read(&self.base).ok()?).ok()
    }

    fn set_base(&self, text: &Text) -> Result<()> {
        match self.base().as_ref() == Some(text) || !self.base.with_file_name("").exists() {
            true => Ok(()),
            false => files::replace(&self.base, text.encode_to_vec(), 0o600),
        }
    }

    /// Brings the file up to date, unless it has been edited: the edit is then returned.
    fn follow(&self, store: &Reader) -> Result<Option<Edit>> {
        let (own, current) = (read(&self.path)?, store.text_of(self.file)?);
        match self.base() {
            _ if own == current => self.set_base(&current)?,
            Some(base) if base == own => self.overwrite(&current)?,
            Some(base) => {
                return Ok(Some(Edit { file: self.file.into(), from: Some(base), to: Some(own) }));
            }
            None => self.set_aside(&current)?,
        }
        Ok(None)
    }

    /// It is there while the leader shows the errors of this server's last edit.
    fn refusal_mark(&self) -> PathBuf {
        self.base.with_extension("refused")
    }

    /// An edit that has been undone counts as one too.
    fn edit_to_offer(&self, store: &Reader) -> Result<Option<Edit>> {
        let edit = self.follow(store)?;
        let base = self.base().filter(|_| self.refusal_mark().exists());
        Ok(edit.or(base.map(|base| Edit {
            file: self.file.into(),
            from: Some(base.clone()),
            to: Some(base),
        })))
    }

    fn overwrite(&self, current: &Text) -> Result<()> {
        match &current.text {
            Some(text) => files::replace(&self.path, text, 0o644)?,
            None => unless_missing(fs::remove_file(&self.path))?,
        }
        self.set_base(current)
    }

    fn set_aside(&self, current: &Text) -> Result<()> {
        let aside = self.path.with_added_extension("rejected");
        if self.path.exists() {
            fs::copy(&self.path, &aside)?;
            tracing::error!(
                "{} was not made from the version in force, which takes its place; it is kept as {}",
                self.path.display(),
                aside.display()
            );
        }
        self.overwrite(current)
    }

    /// Fails if it should be tried again.
    async fn reconcile(&mut self, replica: &Replica) -> Result<()> {
        let store = || replica.applier.disk.lock().reader().clone();
        if self.is_offered
            && let Some(edit) = block_in_place(|| self.edit_to_offer(&store()))?
        {
            let (text, is_undone) = (edit.to.clone().unwrap_or_default(), edit.from == edit.to);
            let ruling = offer(replica, edit).await?;
            // It decides only whether an error is shown for too long.
            let _ = block_in_place(|| match ruling {
                ruling::Kind::Unusable(_) => fs::write(self.refusal_mark(), ""),
                _ => fs::remove_file(self.refusal_mark()),
            });
            match ruling {
                ruling::Kind::Adopted(index) => {
                    let mut position = replica.applier.position.subscribe();
                    position
                        .wait_for(|now| now.applied.is_some_and(|id| id.index >= index))
                        .await?;
                    block_in_place(|| self.set_base(&text))?;
                }
                ruling::Kind::Unusable(why) => {
                    tracing::error!("{} cannot be used: {why:?}", self.path.display());
                }
                ruling::Kind::Stale(_) if is_undone => {}
                ruling::Kind::Stale(_) => {
                    block_in_place(|| self.set_aside(&store().text_of(self.file)?))?;
                }
            }
        }
        self.is_offered = false;
        block_in_place(|| {
            let (store, current) = (store(), store().text_of(self.file)?);
            match self.follow(&store)? {
                Some(edit) if edit.from.as_ref() != Some(&current) => self.set_aside(&current),
                _ => Ok(()),
            }
        })
    }
}

fn read(path: &Path) -> Result<Text> {
    Ok(Text { text: files::read_optional(path)? })
}

fn unless_missing(outcome: io::Result<()>) -> io::Result<()> {
    outcome
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

async fn offer(replica: &Replica, edit: Edit) -> Result<ruling::Kind> {
    let leader = {
        let metrics = replica.raft.metrics();
        let now = metrics.borrow_watched();
        now.current_leader.and_then(|id| now.membership_config.get_node(&id).cloned())
    };
    let mut leader = replica.network.peer(&leader.context("there is no leader")?);
    let ruling = leader.call(edit, async |mut peer, ask| peer.offer(ask).await).await?;
    ruling.kind.context("the leader's answer is empty")
}

/// As a single server does, it takes up an edit of maui.cfg at once, when `policy_edited` tells of
/// one, and an edit of the nodes file when it starts.
pub async fn keep(replica: Replica, mut policy_edited: watch::Receiver<()>) -> Result<()> {
    let applier = &replica.applier;
    let (mut copies, mut changes) = (Copy::both(&applier.home), applier.files.subscribe());
    applier.position.subscribe().wait_for(|position| position.applied.is_some()).await?;
    let mut last_complaint = String::new();
    loop {
        let mut complaint = String::new();
        for copy in &mut copies {
            if let Err(error) = copy.reconcile(&replica).await {
                complaint = format!("{} is not in step yet: {error:#}", copy.path.display());
            }
        }
        if !complaint.is_empty() && complaint != last_complaint {
            tracing::warn!("{complaint}");
        }
        last_complaint = complaint;
        tokio::select! {
            Ok(()) = policy_edited.changed() => copies[0].is_offered = true,
            changed = changes.changed() => changed?,
            () = sleep(RETRY), if !last_complaint.is_empty() => {}
        }
    }
}

/// For a server that is not running: makes both files say what the store does.
pub fn restore(home: &ServerHome, store: &Reader) -> Result<()> {
    Copy::both(home).iter().try_for_each(|copy| match copy.follow(store)? {
        Some(_) => copy.set_aside(&store.text_of(copy.file)?),
        None => Ok(()),
    })
}
