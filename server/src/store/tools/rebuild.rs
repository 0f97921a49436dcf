//! Giving a stopped server a new store, from a backup or from what is intact of its own. The new
//! one is built apart and takes the place of the old one in one step; the old files are kept.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fs::{self, File, Permissions},
    io::{self, BufRead},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use itertools::Itertools;
use nix::unistd::geteuid;
use prost::Message;
use tempfile::TempDir;
use torsion_proto::{
    JobNumber,
    host::{self, PidLock, ServerHome, files},
    wire::store::{Header, PendingAccounting, Policy},
};

use super::{
    backup::{Backup, is_portable},
    mend::{Loss, mend},
    raw::Log,
    trial::Verdict,
    vetting::{judge, sweep},
};
use crate::{
    accounting,
    model::BlobId,
    replication::REMEDY,
    state::State,
    store::{
        Batch, Key, Store, check_format,
        chunks::{HEADER_PIECE, joined, weigh},
        decode, marked_in,
        records::Record,
        redo, tag,
    },
};

const RECORDS_AT_ONCE: usize = 1000;
pub const DRAFT: &str = "store.draft-";
/// A new store has its commit mark inside it under this name, until it is in place.
const MARK: &str = "commit";

/// A store in a directory of its own, which is removed with it.
pub struct Draft {
    pub store: Store,
    directory: TempDir,
}

pub fn private_directory(parent: &Path, prefix: &str) -> io::Result<TempDir> {
    let mode = Permissions::from_mode(0o700);
    tempfile::Builder::new().prefix(prefix).permissions(mode).tempdir_in(parent)
}

impl Draft {
    pub fn of(parent: &Path, records: impl Iterator<Item = Result<Record>>) -> Result<Self> {
        let mut draft = Self::empty(parent)?;
        fill(&mut draft.store, records).map(|()| draft)
    }

    /// Its files have no names, so nothing is left of them however the process ends.
    pub fn nameless(records: impl Iterator<Item = Result<Record>>) -> Result<Store> {
        let Self { mut store, directory } = Self::empty(&std::env::temp_dir())?;
        store.redo = Some(store.begin_redo()?);
        directory.close()?;
        fill(&mut store, records).map(|()| store)
    }

    fn empty(parent: &Path) -> Result<Self> {
        let directory = private_directory(parent, DRAFT)
            .with_context(|| format!("cannot write in {}", parent.display()))?;
        let home = ServerHome::new(directory.path());
        files::create_directory(&home.private(), 0o700)?;
        Ok(Self { store: Store::open(&home)?, directory })
    }

    fn install(mut self, home: &ServerHome, report: &mut Vec<String>) -> Result<()> {
        // A server whose maui.cfg is missing goes over to the default policy.
        let policy = self.store.reader.records.get(&Key::Policy.bytes())?.unwrap_or_default();
        if let Some(text) = Policy::decode(policy)?.text.filter(|_| !home.maui_cfg().exists()) {
            files::replace(&home.maui_cfg(), text, 0o644)?;
        }
        self.store.file_everything()?;
        self.store.mark.sync_all()?;
        drop(self.store);
        files::replace(&report_in(home), report.join("\n") + "\n", 0o600)?;
        let made = ServerHome::new(self.directory.path());
        fs::rename(made.commit_mark(), made.store().join(MARK))?;
        File::open(made.store())?.sync_all()?;
        fs::rename(made.store(), ready_in(home))?;
        File::open(home.private())?.sync_all()?;
        let kept = put_in_place(home)?;
        report.extend(kept.map(|kept| format!("The old files are in {}.", kept.display())));
        Ok(())
    }
}

fn fill(store: &mut Store, records: impl Iterator<Item = Result<Record>>) -> Result<()> {
    for lot in &records.chunks(RECORDS_AT_ONCE) {
        let records = lot.map_ok(|(key, value)| (Key::Raw(key), Some(value))).try_collect()?;
        store.commit(Batch { records, expiry: None })?;
    }
    Ok(())
}

/// What the last restore or recovery has said.
pub fn report_in(home: &ServerHome) -> PathBuf {
    home.private().join("restore.log")
}

fn ready_in(home: &ServerHome) -> PathBuf {
    home.store().with_extension("ready")
}

/// Whether a new store is whole, but not wholly in place.
pub fn is_ready(home: &ServerHome) -> bool {
    ready_in(home).exists() || home.store().join(MARK).exists()
}

/// Does nothing unless a new store is ready, and can be repeated after a crash. Returns where the
/// old files have gone.
pub fn put_in_place(home: &ServerHome) -> Result<Option<PathBuf>> {
    let mut old = vec![home.commit_mark(), home.store()];
    old.retain(|path| path.symlink_metadata().is_ok() && ready_in(home).exists());
    let kept = (!old.is_empty()).then(|| private_directory(&home.private(), "store.old-"));
    let kept = kept.transpose()?.map(TempDir::keep);
    for (path, kept) in old.iter().cartesian_product(&kept) {
        fs::rename(path, kept.join(path.file_name().unwrap_or_default()))
            .with_context(|| format!("cannot move {}", path.display()))?;
        File::open(kept)?.sync_all()?;
    }
    for (from, to) in
        [(ready_in(home), home.store()), (home.store().join(MARK), home.commit_mark())]
    {
        if from.exists() {
            fs::rename(from, to)?;
            File::open(home.private())?.sync_all()?;
        }
    }
    Ok(kept)
}

fn take_over(home: &ServerHome) -> Result<PidLock> {
    files::create_directory(home.root(), 0o755)?;
    files::create_directory(&home.private(), 0o750)?;
    let owner = fs::metadata(home.private())?.uid();
    ensure!(owner == geteuid().as_raw(), "run this as the server's user, whose uid is {owner}");
    if let Some(pid) = PidLock::holder(&home.lock()) {
        bail!("the server is running, as process {pid}; stop it first");
    }
    ensure!(
        !home.replica().exists(),
        "this is one of several servers, and would become a second cluster: {REMEDY}. If all are \
         stopped for good, move {} away first",
        home.replica().display()
    );
    let lock = PidLock::acquire(&home.lock())?;
    sweep(home);
    put_in_place(home).map(|_| lock)
}

/// Returns what the admin must know, in lines.
pub fn restore(
    home: &ServerHome,
    input: impl BufRead,
    next_number: Option<JobNumber>,
) -> Result<Vec<String>> {
    let backup = Backup::open(input)?;
    let (_lock, loss) = (take_over(home)?, Loss::Since(backup.header.time));
    let mut draft = Draft::of(&home.private(), backup.records())?;
    let mut report = mend(&mut draft.store, home, loss, next_number, host::now())?;
    draft.install(home, &mut report).map(|()| report)
}

/// Returns what the admin must know, in lines.
pub fn recover(home: &ServerHome, next_number: Option<JobNumber>) -> Result<Vec<String>> {
    ensure!(home.private().exists(), "there is no store in {}", home.private().display());
    let _lock = take_over(home)?;
    let mut report = match judge(home, &mut |_, _| {}) {
        Ok(Verdict::Whole { .. }) => return Ok(vec!["The store is whole; nothing to do.".into()]),
        Ok(Verdict::Unusable(why)) => bail!("cannot use the store: {why}"),
        Ok(Verdict::Damaged(why)) => vec![format!("The store is damaged: {why}.")],
        // Such as from a bad block, which the salvage goes round.
        Err(error) => vec![format!("The store cannot be checked: {error:#}.")],
    };
    let pieces = match Log::open(&home.store().join("db")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Default::default(),
        log => log?.salvage()?,
    };
    let header = pieces.get(HEADER_PIECE).and_then(|bytes| Header::decode(&bytes[..]).ok());
    let Header { format, commit, digest, is_counted, .. } = header.unwrap_or_default();
    check_format(format)?;
    let found = pieces.iter().fold(0, |sum: u64, (key, value)| sum.wrapping_add(weigh(key, value)));
    let redo = redo::Found::read(&home.store())?;
    // With no header to say where sled ends, only these are surely later than what it has.
    let filed = header.map(|_| commit).or(redo.start_of_last_row().map(|first| first - 1));
    let later = redo.after(filed.unwrap_or(0));
    let last = commit + later.len() as u64;
    let has_no_gap = redo::lacking(&home.store(), format).is_none()
        && later.keys().copied().eq(commit + 1..=last);
    let is_long_enough = marked_in(home).map_or(!is_counted, |marked| last >= marked);
    let is_complete = digest == Some(found) && has_no_gap && is_long_enough && {
        let log = Log::open(&home.store().join("db"))?;
        log.batches_after(&header.unwrap_or_default().encode_to_vec())? <= 1
    };

    let mut records: BTreeMap<_, _> =
        joined(pieces.into_iter().map(Ok::<_, Infallible>)).flatten().collect();
    for record in later.into_values().flat_map(|writes| writes.records) {
        match record.value {
            Some(value) => records.insert(record.key.into(), value),
            None => records.remove(&record.key[..]),
        };
    }
    let (portable, own): (Vec<_>, Vec<_>) =
        records.into_iter().partition(|(key, _)| is_portable(key));
    let lines = own.into_iter().filter(|(key, _)| key.starts_with(&[tag::ACCOUNTING]));
    let lines = lines.filter_map(|(_, value)| PendingAccounting::decode(value).ok()).collect_vec();
    accounting::Log::open(home.accounting(), &lines)?.settle(&mut Batch::default())?;

    let sound = portable.into_iter().filter(|(key, value)| is_complete || is_sound(key, value));
    let mut draft = Draft::of(&home.private(), sound.map(Ok))?;
    match is_complete {
        true => report.push("Every record was found, so nothing is lost.".into()),
        false => report.extend(mend(&mut draft.store, home, Loss::Any, next_number, host::now())?),
    }
    draft.install(home, &mut report).map(|()| report)
}

/// Whether a value is whole, and under its own key.
fn is_sound(key: &[u8], value: &Bytes) -> bool {
    match key {
        [tag::BLOB, id @ ..] => BlobId::of(value).0 == id,
        // `mend` makes these anew.
        [tag::HISTORY_BY_AGE, ..] | [] => false,
        [kind, rest @ ..] => decode(key, value.clone()).is_ok_and(|write| {
            let mut batch = Batch::default();
            batch.record(&write, &State::default());
            let key = [&[if *kind == tag::HISTORY { tag::JOB } else { *kind }], rest].concat();
            batch.records.keys().map(Key::bytes).eq([key])
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "a step of tests/fixtures/make"]
    fn copy_a_store_without_its_key() {
        let Some(home) = std::env::var_os("STORE_HOME").map(ServerHome::new) else { return };
        let (store, key) = (Store::open(&home).unwrap(), Key::Membership(b"a".into()).bytes());
        let records = store.reader().everything().filter_ok(|record| record.0 != key);
        Draft::of(&home.private(), records).unwrap().install(&home, &mut Vec::new()).unwrap();
        Store::open(&home).unwrap();
    }
}
