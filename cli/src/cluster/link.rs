//! `torsion link`.

use std::{env, ffi::OsString, fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, ensure};
use clap::Parser;

use super::layout::link_commands;
use crate::daemons::conclude;

/// Makes qsub, qstat, pbs_server and all the others in a directory, as links to this binary.
#[derive(Parser)]
#[command(name = "torsion link", bin_name = "torsion link")]
pub struct Options {
    /// Such as /usr/local/bin
    directory: PathBuf,
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let Options { directory } = Options::parse_from(arguments);
    conclude("torsion link", || {
        let binary = env::current_exe()?;
        link_commands(&binary, &directory)
            .with_context(|| format!("cannot make links in {}", directory.display()))?;
        let is_other =
            |name: &&str| fs::canonicalize(directory.join(name)).ok().as_ref() != Some(&binary);
        let others: Vec<_> =
            crate::linked_programs().map(|program| program.name).filter(is_other).collect();
        ensure!(
            others.is_empty(),
            "{} has other programs by these names, which are left as they are: {}",
            directory.display(),
            others.join(", ")
        );
        Ok(())
    })
}
