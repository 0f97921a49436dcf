//! Running the programs that checkpoints need.

use std::{
    env,
    fs::File,
    io::{self, Seek, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};
use nix::{
    sys::{
        memfd::{MFdFlags, memfd_create},
        wait::{WaitStatus, waitpid},
    },
    unistd::{AccessFlags, ForkResult, access},
};

use super::Fork;
use crate::sys;

/// A daemon's PATH often lacks these.
const SYSTEM_DIRECTORIES: &str = "/usr/local/sbin:/usr/sbin:/sbin:/usr/bin:/bin";
const COMPLAINT_CHARACTERS: usize = 300;

pub fn find(name: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&path).chain(env::split_paths(SYSTEM_DIRECTORIES));
    let mut candidates = directories.filter(|d| d.is_absolute()).map(|d| d.join(name));
    candidates.find(|path| is_runnable(path)).with_context(|| format!("{name} is not installed"))
}

fn is_runnable(path: &Path) -> bool {
    path.is_file() && access(path, AccessFlags::X_OK).is_ok()
}

/// A file in memory, to be read from its start.
pub fn memory_file(content: &str) -> io::Result<File> {
    let mut file = File::from(memfd_create(c"text", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(content.as_bytes())?;
    file.rewind().map(|()| file)
}

/// An error has the program's own words.
pub fn run(command: &mut Command) -> Result<()> {
    run_by(command, |command| Ok(command.status()?.success()))
}

/// As `run`, in a child that `fork` makes.
pub fn run_in(fork: Fork, command: &mut Command) -> Result<()> {
    run_by(command, |command| match fork()? {
        ForkResult::Parent { child } => Ok(waitpid(child, None)? == WaitStatus::Exited(child, 0)),
        ForkResult::Child => {
            let error = command.exec();
            let _ = writeln!(io::stderr(), "{error}");
            sys::exit_now(1)
        }
    })
}

fn run_by(command: &mut Command, how: impl FnOnce(&mut Command) -> io::Result<bool>) -> Result<()> {
    let name = Path::new(command.get_program()).display().to_string();
    // Not a pipe, whose end would be put off by whatever the program leaves running.
    let mut said = memory_file("")?;
    if !how(command.stderr(said.try_clone()?)).with_context(|| format!("cannot run {name}"))? {
        said.rewind()?;
        bail!("{name} failed{}", complaint(io::read_to_string(said).unwrap_or_default().lines()));
    }
    Ok(())
}

/// The beginning of what was said, after a colon.
pub fn complaint<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let lines = lines.map(str::trim).filter(|line| !line.is_empty());
    let words = lines.zip([": ", "; ", "; "]).flat_map(|(line, before)| [before, line]);
    words.flat_map(str::chars).take(COMPLAINT_CHARACTERS).collect()
}
