//! Starting a host's daemon for good: as a service where systemd runs, and else in the background.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::geteuid;
use torsion_proto::host::{ServerHome, files};

use super::link;
use crate::daemons::Daemon;

/// Where the packaged units look for the daemons.
const PACKAGED_BIN: &str = "/usr/bin";
const OWN_UNITS: &str = "/usr/local/lib/systemd/system";

macro_rules! units {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../../deploy/systemd/", $name)))),*]
    };
}

const UNITS: [(&str, &str); 3] =
    units!["torsion-server.service", "torsion-mom.service", "torsion-jobs.service"];

pub struct Service {
    daemon: Daemon,
    /// Has the commands, if this is the host's own installation.
    bin: Option<PathBuf>,
}

/// Whether the daemon is the host's own, rather than one in a directory for trying things out.
fn is_the_hosts(daemon: &Daemon) -> bool {
    geteuid().is_root() && daemon.home == Path::new(ServerHome::DEFAULT)
}

pub fn is_for_systemd(daemon: &Daemon) -> bool {
    is_the_hosts(daemon) && Path::new("/run/systemd/system").is_dir()
}

pub fn is_enabled(daemon: &Daemon) -> bool {
    systemctl(&["is-enabled", daemon.unit]).is_ok()
}

impl Service {
    /// Installs the commands and the units, where no package has.
    pub fn prepare(daemon: Daemon) -> Result<Self> {
        let bin = is_the_hosts(&daemon).then(link::install_for_all).transpose()?;
        let is_packaged = ["/usr/lib", "/lib"]
            .iter()
            .any(|lib| Path::new(lib).join("systemd/system").join(daemon.unit).exists());
        if let Some(bin) = bin.as_deref().filter(|_| is_for_systemd(&daemon) && !is_packaged) {
            write_units(bin)?;
        }
        Ok(Self { daemon, bin })
    }

    /// Leaves alone a daemon that runs already. Returns how things stand, in words.
    pub fn start(&self) -> Result<String> {
        let (daemon, name, unit) = (&self.daemon, self.daemon.name, self.daemon.unit);
        if !is_for_systemd(daemon) {
            if daemon.pid().is_none() {
                daemon.detach(self.bin.as_deref())?;
            }
            return Ok(format!("{name} is running"));
        }
        systemctl(&["enable", unit])?;
        if daemon.pid().is_none() {
            systemctl(&["restart", unit])?;
            daemon.await_start(|| check(unit).map(|()| daemon.pid().is_some()))?;
        }
        Ok(match systemctl(&["is-active", unit]) {
            Ok(()) => format!("{name} is running, as {unit}"),
            Err(_) => format!("{name} is running, and {unit} takes over at the next boot"),
        })
    }
}

fn write_units(bin: &Path) -> Result<()> {
    let directory = Path::new(OWN_UNITS);
    fs::create_dir_all(directory).with_context(|| format!("cannot create {OWN_UNITS}"))?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-+".contains(c);
    let bin = (bin.to_str().filter(|text| text.chars().all(is_plain)))
        .with_context(|| format!("a unit cannot name {bin:?}; put the binary in /usr/local/bin"))?;
    for (name, text) in UNITS {
        let text = text.replace(&format!("{PACKAGED_BIN}/pbs_"), &format!("{bin}/pbs_"));
        files::replace(&directory.join(name), text, 0o644)?;
    }
    systemctl(&["daemon-reload"])
}

/// An error, in the daemon's own last words, if it has exited.
fn check(unit: &str) -> Result<()> {
    if systemctl(&["is-active", unit]).is_err() {
        // They may still be on their way to the journal.
        thread::sleep(Duration::from_millis(200));
        let mut journal = Command::new("journalctl");
        let said =
            journal.args(["--unit", unit, "--priority=err..err", "--lines=1", "--output=cat"]);
        let said = said.output().map(|output| output.stdout).unwrap_or_default();
        bail!(
            "{unit} does not start; see `journalctl -u {unit}`\n{}",
            String::from_utf8_lossy(&said).trim()
        );
    }
    Ok(())
}

fn systemctl(arguments: &[&str]) -> Result<()> {
    let outcome = Command::new("systemctl").args(arguments).stdin(Stdio::null()).output();
    let outcome = outcome.context("cannot run systemctl")?;
    let complaint = String::from_utf8_lossy(&outcome.stderr);
    ensure!(outcome.status.success(), "systemctl {}: {}", arguments.join(" "), complaint.trim());
    Ok(())
}
