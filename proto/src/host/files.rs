//! Files and directories with exact modes, whatever the umask.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::Path,
};

use anyhow::{Context, Result, bail};

/// Creates a directory if it is missing, and leaves an existing one as its admin set it.
pub fn create_directory(path: &Path, mode: u32) -> Result<()> {
    match fs::DirBuilder::new().mode(mode).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        created => created.and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode))),
    }
    .with_context(|| format!("cannot create {}", path.display()))
}

/// Replaces a file so that, even across a power cut, it is either the old one or the new one.
pub fn replace(path: &Path, content: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    let write = || -> io::Result<()> {
        let directory = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(content.as_ref())?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(directory)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// The text of a file that need not exist, without any byte-order mark.
pub fn read_optional(path: &Path) -> Result<Option<String>> {
    match fs::read(path) {
        Ok(bytes) if has_bare_return(&bytes) => bail!("{}: {BARE_RETURN}", path.display()),
        Ok(bytes) => {
            Ok(Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into()))
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

pub const BARE_RETURN: &str =
    "its lines end in carriage returns alone; save it with Unix line ends";

/// Whether the text would be read as one line although it looks like several.
pub fn has_bare_return(text: &[u8]) -> bool {
    let text = text.trim_ascii();
    text.contains(&b'\r') && !text.contains(&b'\n')
}

/// The lines of a configuration file that say something, numbered from 1, without comments.
pub fn setting_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}
