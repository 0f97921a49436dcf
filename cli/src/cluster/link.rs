//! `torsion link`.

use std::{
    env,
    ffi::OsString,
    fs,
    io::{self, Write},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use torsion_proto::host::files;

use crate::daemons::conclude;

/// On every job's PATH, like `/usr/bin`.
const LOCAL_BIN: &str = "/usr/local/bin";

/// Makes qsub, qstat, pbs_server and all the others in a directory, as links to this binary.
#[derive(Parser)]
#[command(name = "torsion link", bin_name = "torsion link")]
pub struct Options {
    /// Such as /usr/local/bin
    directory: PathBuf,
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let Options { directory } = Options::parse_from(arguments);
    conclude("torsion link", || link_every_command(&env::current_exe()?, &directory))
}

/// Returns a directory with the commands. If there is none yet, they go where jobs will find them,
/// and so does the binary: `cargo install` leaves it in a home that other users cannot enter.
pub fn install_for_all() -> Result<PathBuf> {
    let (binary, local) = (env::current_exe()?, Path::new(LOCAL_BIN));
    let mut places = [Path::new("/usr/bin"), local].into_iter().chain(binary.parent());
    if let Some(linked) = places.find(|place| leads_to(&place.join("pbs_mom"), &binary)) {
        return Ok(linked.into());
    }
    let copy = local.join("torsion");
    let own = fs::read("/proc/self/exe")?;
    if !fs::read(&copy).is_ok_and(|copied| copied == own) {
        files::replace(&copy, own, 0o755)?;
        writeln!(io::stdout(), "# Copied {} to {LOCAL_BIN}, for all users", binary.display())?;
    }
    link_every_command(&copy.canonicalize()?, local).map(|()| local.into())
}

/// Leaves whatever is there already.
pub fn link_commands(binary: &Path, directory: &Path) -> io::Result<()> {
    crate::linked_programs().try_for_each(|program| {
        match symlink(binary, directory.join(program.name)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            linked => linked,
        }
    })
}

fn link_every_command(binary: &Path, directory: &Path) -> Result<()> {
    link_commands(binary, directory)
        .with_context(|| format!("cannot make links in {}", directory.display()))?;
    let names = crate::linked_programs().map(|program| program.name);
    let others: Vec<_> = names.filter(|name| !leads_to(&directory.join(name), binary)).collect();
    ensure!(
        others.is_empty(),
        "{} has other programs by these names, which are left as they are: {}; move them away if \
         Torsion's are to be used",
        directory.display(),
        others.join(", ")
    );
    Ok(())
}

fn leads_to(path: &Path, binary: &Path) -> bool {
    path.canonicalize().is_ok_and(|target| target == binary)
}
