//! One of a job's two output files. It is written in place where this node can reach it, and
//! otherwise spooled and copied when the job ends. What cannot be delivered is kept.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    },
    path::PathBuf,
    time::Duration,
};

use nix::{
    sys::stat::makedev,
    unistd::{Uid, seteuid},
};
use torsion_proto::{
    host::MomHome,
    wire::shepherd::{Launch, launch::Stream},
};

/// Appends, since the job may have written there too; a FIFO would block.
const APPEND: &str = r#"[ ! -p "$2" ] && cat "$1" >>"$2""#;

const NULL_DEVICE: u64 = makedev(1, 3);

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
        let path = home.spool().join(&self.stream.spool_name);
        let file = File::options().append(true).create(true).mode(0o600).open(path)?;
        give_to_owner(&file, launch)?;
        file.set_permissions(Permissions::from_mode(0o666 & !launch.umask))?;
        self.place = Place::Spooled(file);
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
        if !Uid::effective().is_root() {
            return file.write_all(bytes);
        }
        seteuid(Uid::from_raw(launch.team().uid))?;
        let written = file.write_all(bytes);
        seteuid(Uid::from_raw(0))?;
        written
    }

    /// A copy that takes longer than this has stalled, and must not keep the job's cores.
    pub fn copy_limit(&self) -> Duration {
        let size =
            self.spool().and_then(|file| file.metadata().ok()).map_or(0, |metadata| metadata.len());
        Duration::from_secs(60 + (size >> 20))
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
            io::copy(&mut source, &mut self.spool().ok_or(io::ErrorKind::NotFound)?)
        });
        let why = "it was deleted while the job ran";
        Some(self.give_up(
            home,
            &copied.map_or_else(|error| format!("{why}, and {error}"), |_| why.into()),
        ))
    }

    /// The command that delivers it, if it is in the spool.
    pub fn copy_command(&self, launch: &Launch, home: &MomHome) -> Option<Vec<String>> {
        self.spool()?;
        let source = home.spool().join(&self.stream.spool_name).to_string_lossy().into_owned();
        let program = match self.stream.host.is_empty() {
            true => ["/bin/sh", "-c", APPEND, "sh"].map(String::from).into(),
            false => launch.copy_command.clone(),
        };
        Some([program, vec![source, self.destination()]].concat())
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
        match self.stream.host.as_str() {
            "" => self.stream.path.clone(),
            host => format!("{host}:{}", self.stream.path),
        }
    }
}

/// Moves a spooled file among the undelivered, and returns where it is.
pub fn set_aside(home: &MomHome, name: &str) -> PathBuf {
    let (spooled, undelivered) = (home.spool().join(name), home.undelivered().join(name));
    if fs::rename(&spooled, &undelivered).is_ok() { undelivered } else { spooled }
}

pub fn give_to_owner(file: &File, launch: &Launch) -> io::Result<()> {
    match Uid::effective().is_root() {
        true => fchown(file, Some(launch.team().uid), Some(launch.gid)),
        false => Ok(()),
    }
}
