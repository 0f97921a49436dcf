//! The MOM's end of the process that forks shepherds.

use std::{
    io,
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::{self, Child, Stdio},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};
use torsion_proto::host::MomHome;

use crate::shepherd::{ShepherdId, factory};

pub struct Factory {
    process: Child,
    socket: UnixStream,
}

impl Factory {
    pub fn start(home: &MomHome) -> io::Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        // This very binary, even if an upgrade has replaced the file.
        let process = process::Command::new("/proc/self/exe")
            .arg0("pbs_mom")
            .args([&format!("--{}", factory::FLAG), "-d"])
            .arg(home.root())
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        ours.set_nonblocking(true)?;
        Ok(Self { process, socket: UnixStream::from_std(ours)? })
    }

    pub async fn make(&mut self, home: &MomHome, id: ShepherdId) -> io::Result<()> {
        if self.process.try_wait()?.is_some() {
            *self = Self::start(home)?;
        }
        self.socket.write_u64(id.0).await?;
        match self.socket.read_u8().await? {
            0 => Ok(()),
            number => Err(io::Error::from_raw_os_error(number.into())),
        }
    }
}
