//! One of a job's two output files. It is written in place where this node can reach it, and
//! otherwise spooled and copied when the job ends. What cannot be delivered is kept.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, fchown},
    },
    path::PathBuf,
    time::Duration,
};

use nix::{
    sys::{stat::makedev, statvfs::fstatvfs},
    unistd::{Uid, seteuid},
};
use torsion_proto::{
    host::MomHome,
    resources::Size,
    wire::shepherd::{Launch, launch::Stream},
};

use super::copies;

const NULL_DEVICE: u64 = makedev(1, 3);
/// Of a deleted file, no more than this is saved, nor more than a tenth of the spool's free room.
const MOST_RESCUED: u64 = 64 << 20;

pub struct Output {
    stream: Stream,
    place: Place,
}

enum Place {
    /// The job's first process opens it, and hands it back.
    Direct(Option<File>),
    Spooled(File),
}

impl Output {
    pub fn new(stream: Stream, launch: &Launch, home: &MomHome) -> io::Result<Self> {
        let mut output = Self { stream, place: Place::Direct(None) };
        if !output.stream.host.is_empty() {
            output.start_spooling(launch, home)?;
        }
        Ok(output)
    }

    pub fn path(&self) -> &str {
        &self.stream.path
    }

    pub fn spool(&self) -> Option<&File> {
        let Place::Spooled(file) = &self.place else { return None };
        Some(file)
    }

    pub fn start_spooling(&mut self, launch: &Launch, home: &MomHome) -> io::Result<()> {
        self.place = Place::Spooled(create_spooled(&self.stream.spool_name, launch, home)?);
        Ok(())
    }

    pub fn set_opened(&mut self, file: File) {
        self.place = Place::Direct(Some(file));
    }

    pub fn file(&self) -> Option<&File> {
        let (Place::Direct(Some(file)) | Place::Spooled(file)) = &self.place else { return None };
        Some(file)
    }

    /// With the owner's rights, so that quotas and the checks of special files hold. Anything but a
    /// plain file could block, and is refused.
    pub fn append(&self, bytes: &[u8], launch: &Launch) -> io::Result<()> {
        let mut file = self.file().ok_or(io::ErrorKind::NotFound)?;
        let metadata = file.metadata()?;
        if metadata.file_type().is_char_device() && metadata.rdev() == NULL_DEVICE {
            return Ok(());
        }
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        as_owner(launch, || file.write_all(bytes))
    }

    /// Where it is being written.
    pub fn location(&self, home: &MomHome) -> PathBuf {
        match self.place {
            Place::Spooled(_) => home.spool().join(&self.stream.spool_name),
            Place::Direct(_) => self.stream.path.clone().into(),
        }
    }

    /// Past this the copy has stalled, and must not keep the cores.
    pub fn time_for_copy(&self) -> Duration {
        let size =
            self.spool().and_then(|file| file.metadata().ok()).map_or(0, |metadata| metadata.len());
        Duration::from_secs(60 + (size >> 20))
    }

    /// What to tell the owner if the spool has run out of room under it.
    pub fn shortage(&self) -> Option<String> {
        let space = fstatvfs(self.spool()?).ok()?;
        (space.blocks() > 0 && space.blocks_available() == 0).then(|| {
            format!("The first node's spool is full, so {} may lack its end", self.destination())
        })
    }

    /// If the file was deleted under the job, as with its directory, saves what the job wrote.
    pub fn rescue(&mut self, launch: &Launch, home: &MomHome) -> Option<String> {
        let Place::Direct(opened) = &mut self.place else { return None };
        let file = opened.take()?;
        let metadata = file.metadata().ok()?;
        // Reading it takes root's rights, which must not show the owner someone else's file.
        if metadata.nlink() > 0 || metadata.len() == 0 || metadata.uid() != launch.team().uid {
            return None;
        }
        let copied = self.start_spooling(launch, home).and_then(|()| {
            let mut source = File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
            let mut spool = self.spool().ok_or(io::ErrorKind::NotFound)?;
            let space = fstatvfs(spool)?;
            let room = space.blocks_available().saturating_mul(space.fragment_size()) / 10;
            let length = metadata.len().min(room).min(MOST_RESCUED);
            source.seek(SeekFrom::Start(metadata.len() - length))?;
            as_owner(launch, || io::copy(&mut source.take(length), &mut spool))
        });
        let more = match copied {
            Err(error) => format!(", and {error}"),
            Ok(length) if length < metadata.len() => {
                format!(", and only its last {} is saved", Size::roughly(length))
            }
            Ok(_) => String::new(),
        };
        Some(self.give_up(home, &format!("it was deleted while the job ran{more}")))
    }

    /// For a child that has become the owner.
    pub fn deliver(&self, launch: &Launch, home: &MomHome) -> io::Result<()> {
        copies::deliver(&self.location(home), &self.stream, launch)
    }

    pub fn delivered(&mut self, home: &MomHome) {
        self.place = Place::Direct(None);
        let _ = fs::remove_file(home.spool().join(&self.stream.spool_name));
    }

    /// Returns what to tell the owner.
    pub fn give_up(&mut self, home: &MomHome, why: &str) -> String {
        self.place = Place::Direct(None);
        let kept = set_aside(home, &self.stream.spool_name);
        format!(
            "Unable to deliver {} ({why}); it is kept on the job's first node in {}",
            self.destination(),
            kept.display()
        )
    }

    fn destination(&self) -> String {
        copies::address(&self.stream.host, &self.stream.path)
    }
}

/// Root's writes would pass quotas, and take the blocks that are kept for the system.
pub fn as_owner<T>(launch: &Launch, write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    if !Uid::effective().is_root() {
        return write();
    }
    seteuid(Uid::from_raw(launch.team().uid))?;
    let written = write();
    seteuid(Uid::from_raw(0))?;
    written
}

/// Never opens what is there already: a spool taken over from Torque is anyone's to write.
pub fn create_spooled(name: &str, launch: &Launch, home: &MomHome) -> io::Result<File> {
    let path = home.spool().join(name);
    if fs::symlink_metadata(&path).is_ok() {
        set_aside(home, name);
    }
    let file = File::options().append(true).create_new(true).mode(0o600).open(path)?;
    give_to_owner(&file, launch).map(|()| file)
}

/// Moves a spooled file among the undelivered, beside any of an earlier run. Returns where it is.
pub fn set_aside(home: &MomHome, name: &str) -> PathBuf {
    let spooled = home.spool().join(name);
    let names = [name.into()].into_iter().chain((2..1000).map(|count| format!("{name}.{count}")));
    let mut free = names.map(|name| home.undelivered().join(name));
    let free = free.find(|path| fs::symlink_metadata(path).is_err());
    free.filter(|path| fs::rename(&spooled, path).is_ok()).unwrap_or(spooled)
}

pub fn give_to_owner(file: &File, launch: &Launch) -> io::Result<()> {
    match Uid::effective().is_root() {
        true => fchown(file, Some(launch.team().uid), Some(launch.gid)),
        false => Ok(()),
    }
}
