//! Copying one spooled file to where it belongs, as the job's owner.

use std::{
    fs::File,
    io::{self, Read, Seek},
    process::ExitStatus,
};

use nix::{
    sys::memfd::{MFdFlags, memfd_create},
    unistd::Pid,
};
use torsion_proto::wire::shepherd::Launch;

use super::workplace::Workplace;

pub struct Copy {
    pub pid: Pid,
    pub status: Option<ExitStatus>,
    log: File,
}

impl Copy {
    pub fn start(
        command: &[String],
        launch: &Launch,
        workplace: &mut Workplace,
    ) -> io::Result<Self> {
        workplace.renew_cgroup()?;
        let log = File::from(memfd_create(c"copy", MFdFlags::MFD_CLOEXEC)?);
        let pid = workplace.spawner.command(launch, command, &log, workplace.cgroup.as_ref())?;
        Ok(Self { pid, status: None, log })
    }

    /// Why it failed, in its own words if it said any; `None` if it went well.
    pub fn complaint(&mut self) -> Option<String> {
        let status = self.status.filter(|status| !status.success())?;
        let mut text = Vec::new();
        let _ = self.log.rewind().and_then(|()| (&self.log).take(512).read_to_end(&mut text));
        Some(
            String::from_utf8_lossy(&text)
                .lines()
                .next()
                .map_or_else(|| status.to_string(), String::from),
        )
    }
}
