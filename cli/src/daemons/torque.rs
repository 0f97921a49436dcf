//! Torsion's home is where Torque's was, and must not be mistaken for it.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use torsion_proto::host::{MomHome, ServerHome};

/// Whether Torque has been installed or has run there, and Torsion has not.
pub fn owns(root: &Path) -> bool {
    let (server, mom) = (ServerHome::new(root), MomHome::new(root));
    let ours = [server.store(), server.replica(), mom.tls(), mom.shepherds()];
    let theirs = [server.private().join("serverdb"), mom.undelivered()];
    let is_dated =
        |log: fs::DirEntry| log.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
    let mut logs = fs::read_dir(mom.log().with_file_name("")).into_iter().flatten().flatten();
    // What this user may not look at could be Torsion's.
    ours.iter().all(|path| path.try_exists().is_ok_and(|exists| !exists))
        && (theirs.iter().any(|path| path.exists()) || logs.any(is_dated))
}

pub fn remedy(root: &Path) -> String {
    let root = root.display();
    format!(
        "stop Torque and run `mv {root} {root}.old`; once Torsion is set up, `torsion migrate` \
         brings the site across from there"
    )
}

pub fn keep_out(root: &Path) -> Result<()> {
    ensure!(
        !owns(root),
        "{} is Torque's home, and is left as it is: {}",
        root.display(),
        remedy(root)
    );
    Ok(())
}
