//! Where a node keeps images. Its directory, which only root may change, has one for each job with:
//!
//! | `RUN.SEQUENCE.NODE`           | a whole part, synced before it got this name           |
//! | `RUN.SEQUENCE.NODE.draft`     | one that is being written, or has been unsealed        |
//! | `RUN.SEQUENCE.NODE.work`      | CRIU's log while it restores                           |
//! | `RUN.SEQUENCE.NODE.elsewhere` | where a part is that was sealed for `-c dir=`          |
//! | `RUN.SEQUENCE.NODE.staged`    | the staged files, should the job never run again       |

mod upkeep;

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use nix::libc;
use prost::Message;
use torsion_proto::{
    host::{self, files},
    wire::{
        checkpoint::{Elsewhere, Image, Owner, Part, Setup, Staged},
        shepherd::Team,
    },
};
pub use upkeep::{discard, jobs};

use super::{
    owner::{act_as, first_not_roots},
    programs, seal,
};

const MANIFEST: &str = "manifest";
const SEALED: &str = ".ckpt";
/// Nodes that read the same id here share the directory.
const ID: &str = ".id";
/// A site's script may give a part's directory to the owner, who must then be able to reach it.
const PASSABLE: u32 = 0o711;

/// The place of one node's part of one image.
pub(super) struct Shelf {
    store: PathBuf,
    job_id: String,
    name: String,
    /// From `-c dir=`.
    directory: String,
    key: Bytes,
    owner: Owner,
}

impl Shelf {
    pub fn new(setup: &Setup, team: &Team, image: Image, owner: Owner) -> Self {
        let plan = setup.plan.clone().unwrap_or_default();
        Self {
            store: setup.store.clone().into(),
            job_id: team.job_id.clone(),
            name: format!("{}.{}.{}", image.attempt, image.sequence, team.own_node),
            directory: plan.directory,
            key: plan.key,
            owner,
        }
    }

    /// Has `write` fill an empty directory, and keeps all of that or none.
    pub fn put(&self, write: impl FnOnce(&Path) -> Result<Part>) -> Result<()> {
        let draft = self.new_draft()?;
        let kept = write(&draft).and_then(|part| {
            fs::write(draft.join(MANIFEST), part.encode_to_vec())?;
            if !part.staged.is_empty() {
                let staged = Staged { paths: part.staged, owner: Some(self.owner.clone()) };
                files::replace(&self.path(".staged"), staged.encode_to_vec(), 0o600)?;
            }
            if self.directory.is_empty() {
                self.keep_here(&draft)
            } else {
                self.keep_sealed(&draft)
            }
        });
        // A program that has run out of room may not have been able to say so.
        let is_full =
            nix::sys::statvfs::statvfs(&draft).is_ok_and(|disk| disk.blocks_available() == 0);
        self.tidy();
        match kept {
            Err(_) if is_full => bail!("no space is left in {}", self.store.display()),
            kept => kept,
        }
    }

    /// Makes the part ready to be read at `readable`.
    pub fn fetch(&self) -> Result<Part> {
        ready(&self.store)?;
        if !self.path("").exists() && !self.directory.is_empty() {
            let unsealed = self.unseal();
            unsealed.inspect_err(|_| self.tidy())?;
        }
        let manifest = self.readable().join(MANIFEST);
        let manifest = fs::read(&manifest)
            .with_context(|| format!("its image is not in {}", self.path("").display()))?;
        let part = Part::decode(&*manifest)?;
        ensure!(part.uid == self.owner.uid, "its image is another user's");
        Ok(part)
    }

    pub fn readable(&self) -> PathBuf {
        Some(self.path("")).filter(|whole| whole.exists()).unwrap_or_else(|| self.path(".draft"))
    }

    pub fn tidy(&self) {
        for suffix in [".draft", ".work"] {
            let _ = fs::remove_dir_all(self.path(suffix));
        }
    }

    /// Empty, and gone with `tidy`.
    pub fn work_directory(&self) -> Result<PathBuf> {
        let work = self.path(".work");
        let _ = fs::remove_dir_all(&work);
        files::create_directory(&work, 0o700).map(|()| work)
    }

    fn path(&self, suffix: &str) -> PathBuf {
        self.store.join(&self.job_id).join(format!("{}{suffix}", self.name))
    }

    fn new_draft(&self) -> Result<PathBuf> {
        ready(&self.store)?;
        files::create_directory(&self.store.join(&self.job_id), PASSABLE)?;
        self.tidy();
        files::create_directory(&self.path(".draft"), 0o700).map(|()| self.path(".draft"))
    }

    fn keep_here(&self, draft: &Path) -> Result<()> {
        sync_tree(draft)?;
        fs::rename(draft, self.path(""))?;
        Ok(self.path("").ancestors().skip(1).take(2).try_for_each(sync)?)
    }

    fn sealed_name(&self) -> String {
        format!("{}.{}{SEALED}", self.job_id, self.name)
    }

    fn keep_sealed(&self, draft: &Path) -> Result<()> {
        let path = Path::new(&self.directory).join(self.sealed_name());
        // First, so that whatever is written there can be found and removed.
        self.note_elsewhere(&path)?;
        let mut tar = tar(draft, &["--create", "--sparse", "."])?.stdout(Stdio::piped()).spawn()?;
        let archive = tar.stdout.take().context("tar has no output")?;
        let written = act_as(&self.owner, || {
            fs::create_dir_all(&self.directory)?;
            let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            let written =
                seal::seal(&self.key, &self.sealed_name(), archive, &file).and_then(|()| {
                    Ok(file.sync_all().and_then(|()| sync(Path::new(&self.directory)))?)
                });
            written.inspect_err(|_| drop(fs::remove_file(&path)))
        });
        written.and(finish(tar)).with_context(|| format!("cannot write {}", path.display()))
    }

    fn unseal(&self) -> Result<()> {
        let noted = read_elsewhere(&self.path(".elsewhere")).map(|noted| noted.path.into());
        let path = noted.unwrap_or_else(|| Path::new(&self.directory).join(self.sealed_name()));
        let draft = self.new_draft()?;
        self.note_elsewhere(&path)?;
        let mut tar = tar(&draft, &["--extract"])?.stdin(Stdio::piped()).spawn()?;
        let archive = tar.stdin.take().context("tar has no input")?;
        let read = act_as(&self.owner, || {
            let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path)?;
            ensure!(file.metadata()?.is_file(), "it is not a plain file");
            seal::open(&self.key, &self.sealed_name(), file, archive)
        });
        read.and(finish(tar)).with_context(|| format!("cannot read {}", path.display()))
    }

    fn note_elsewhere(&self, path: &Path) -> Result<()> {
        let (path, owner) = (path.to_string_lossy().into(), Some(self.owner.clone()));
        files::replace(&self.path(".elsewhere"), Elsewhere { path, owner }.encode_to_vec(), 0o600)
    }
}

/// Makes the directory if need be, sees that it is safe, and returns its id.
pub fn ready(store: &Path) -> Result<String> {
    files::create_directory(store, PASSABLE)?;
    let real = store.canonicalize()?;
    let is_closed = real.metadata()?.mode() & 0o022 == 0;
    let above = store.parent().unwrap_or(store).canonicalize()?;
    let open = first_not_roots(&real).or(first_not_roots(&above)).or((!is_closed).then_some(&real));
    if let Some(open) = open {
        bail!(
            "images would not be safe in {}: not only root can change {}",
            store.display(),
            open.display()
        );
    }
    let id = store.join(ID);
    if !id.exists() {
        let mut new = tempfile::Builder::new().prefix(".").tempfile_in(store)?;
        io::Write::write_all(&mut new, hex::encode(host::random_bytes::<8>()?).as_bytes())?;
        new.as_file().sync_all()?;
        // Another node may have been quicker.
        let _ = new.persist_noclobber(&id);
    }
    Ok(fs::read_to_string(id)?)
}

fn read_elsewhere(path: &Path) -> Option<Elsewhere> {
    read_note(path, "elsewhere")
}

fn read_note<M: Message + Default>(path: &Path, kind: &str) -> Option<M> {
    path.extension().filter(|&extension| extension == kind)?;
    M::decode(&*fs::read(path).ok()?).ok()
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn sync_tree(directory: &Path) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        match entry.file_type()? {
            kind if kind.is_dir() => sync_tree(&entry.path())?,
            kind if kind.is_file() => sync(&entry.path())?,
            _ => {}
        }
    }
    sync(directory)
}

fn tar(directory: &Path, arguments: &[&str]) -> Result<Command> {
    let mut tar = Command::new(programs::find("tar")?);
    tar.env_clear().args(["--file=-", "--numeric-owner", "--directory"]).arg(directory);
    tar.args(arguments).stderr(Stdio::piped());
    Ok(tar)
}

fn finish(tar: Child) -> Result<()> {
    let ended = tar.wait_with_output()?;
    let said = String::from_utf8_lossy(&ended.stderr);
    ensure!(ended.status.success(), "tar failed{}", programs::complaint(said.lines()));
    Ok(())
}
