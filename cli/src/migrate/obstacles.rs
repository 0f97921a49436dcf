//! What, in the state of the two homes, makes a migration unsafe.

use std::{os::unix::fs::MetadataExt, path::Path};

use anyhow::{Result, ensure};
use nix::unistd::{getegid, geteuid};
use torsion_proto::host::{MomHome, PidLock, ServerHome};

use super::{
    Options,
    report::{Report, Topic},
};
use crate::daemons::torque;

/// Fails if the source is no home of Torque's at all.
pub fn look_for(options: &Options, home: &Path, report: &mut Report) -> Result<()> {
    let (old, node) = (ServerHome::new(&options.source), MomHome::new(&options.source));
    let shown = options.source.display();
    let is_torsions = old.store().exists() || node.tls().exists();
    ensure!(!is_torsions, "{shown} is Torsion's home; name the one that Torque had");
    let marks = [old.private(), old.torque_cfg(), node.private(), node.server_name()];
    ensure!(marks.iter().any(|mark| mark.exists()), "{shown} is not a home of Torque's");

    let obstacles = running_daemon(options).into_iter().chain(occupant(options, home)?);
    obstacles.chain(open_to_others(options)).for_each(|what| report.say(Topic::Obstacle, what));
    Ok(())
}

fn running_daemon(Options { source, node, .. }: &Options) -> Option<String> {
    let (lock, daemon, danger) = match node {
        true => (MomHome::new(source).lock(), "pbs_mom", "its jobs would share the node's cores"),
        false => (ServerHome::new(source).lock(), "pbs_server", "its jobs would run twice"),
    };
    let pid = PidLock::holder(&lock)?;
    Some(format!("Torque's {daemon} is running, as process {pid}: stop it, or {danger}"))
}

/// What lies where Torsion's home is to be: a source, or the home that a source is a copy of.
fn occupant(options: &Options, home: &Path) -> Result<Option<String>> {
    let real = home.canonicalize().or_else(|_| std::path::absolute(home))?;
    let source = ([&options.source].into_iter().chain(&options.maui))
        .find(|source| source.canonicalize().is_ok_and(|source| real.starts_with(source)));
    let occupant = source.map(|it| it.as_path()).or(torque::owns(home).then_some(home));
    Ok(occupant.map(|path| {
        format!("{} is to be Torsion's home: move it aside, and migrate from there", path.display())
    }))
}

/// These say which jobs run as whom, and which programs run as root. A copy may be a user's.
fn open_to_others(options: &Options) -> impl Iterator<Item = String> {
    let (old, node) = (ServerHome::new(&options.source), MomHome::new(&options.source));
    let mut trusted = vec![options.source.clone(), old.torque_cfg(), node.environment()];
    trusted.extend([node.private(), node.config()]);
    if !options.node {
        trusted.extend([old.private(), old.private().join("jobs"), old.private().join("arrays")]);
    }
    let is_open = |found: std::fs::Metadata| {
        let writers = if [0, getegid().as_raw()].contains(&found.gid()) { 0o002 } else { 0o022 };
        ![0, geteuid().as_raw()].contains(&found.uid()) || found.mode() & writers != 0
    };
    trusted.into_iter().filter(move |path| path.metadata().is_ok_and(is_open)).map(|path| {
        format!("others than root can change {}: check it, then chown or chmod it", path.display())
    })
}
