//! Whether a site's script may be run with the MOM's rights.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use nix::unistd::geteuid;

const STICKY: u32 = 0o1000;

/// Only root, or whoever runs the MOM, may be able to change it or to put another in its place.
pub fn check(script: &Path) -> Result<(), String> {
    let unreadable = |error| format!("{}: {error}", script.display());
    let real = fs::canonicalize(script).map_err(unreadable)?;
    for path in real.ancestors().chain(script.ancestors().skip(1)) {
        let found = fs::metadata(path).map_err(unreadable)?;
        let is_sticky = found.is_dir() && found.mode() & STICKY != 0;
        let fault = if ![0, geteuid().as_raw()].contains(&found.uid()) {
            "is not owned by root"
        } else if found.mode() & 0o022 != 0 && !is_sticky {
            "can be written by others than its owner"
        } else if path == real && !(found.is_file() && found.mode() & 0o100 != 0) {
            "is not an executable file"
        } else {
            continue;
        };
        return Err(format!("{} {fault}", path.display()));
    }
    Ok(())
}
