//! `torsion backup`, `torsion restore` and `torsion store`.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, IsTerminal, Seek, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use clap::{Args, CommandFactory, Parser, Subcommand};
use torsion_client::Client;
use torsion_proto::{
    JobNumber,
    host::ServerHome,
    wire::batch::{Backup, request},
};
use torsion_server::tools;

use crate::{Program, daemons::conclude};

pub const PROGRAMS: &[Program] = &[
    Program {
        name: "backup",
        summary: "Copy the running server's store to a file",
        run: backup,
        definition: BackupOptions::command,
    },
    Program {
        name: "restore",
        summary: "Give a stopped server a backup's store",
        run: restore,
        definition: RestoreOptions::command,
    },
    Program {
        name: "store",
        summary: "Check, recover or export the store",
        run: store,
        definition: StoreOptions::command,
    },
];

/// For a manager. Copies the jobs, their history and the settings, as of one moment, while the
/// server goes on. The file holds users' scripts and the key of the certificate authority.
#[derive(Parser)]
#[command(name = "torsion backup", bin_name = "torsion backup")]
struct BackupOptions {
    /// Replaced once the backup is whole, and readable by its owner only; - for standard output
    file: PathBuf,
}

/// Gives a stopped server the store of a backup, and keeps its old files. Jobs that have run since
/// are held, and scheduling is turned off.
#[derive(Parser)]
#[command(name = "torsion restore", bin_name = "torsion restore")]
struct RestoreOptions {
    /// - for standard input
    file: PathBuf,
    #[command(flatten)]
    target: Target,
}

#[derive(Args)]
struct Home {
    /// The server's home; by default the one that the commands use
    #[arg(short = 'd', value_name = "HOME")]
    home: Option<PathBuf>,
}

#[derive(Args)]
struct Target {
    #[command(flatten)]
    home: Home,
    /// In place of skipping a million; never below a number that is known to be used
    #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(u64).range(..1 << 62))]
    next_job_number: Option<JobNumber>,
}

/// Checks, recovers or exports the server's store.
#[derive(Parser)]
#[command(name = "torsion store", bin_name = "torsion store")]
struct StoreOptions {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Read all of a stopped server's store, or of a backup, and change nothing
    Check {
        #[arg(conflicts_with = "home")]
        backup: Option<PathBuf>,
        #[command(flatten)]
        home: Home,
    },
    /// Make a new store of what is intact in a damaged one, and say what is lost
    Recover(Target),
    /// Write a backup, or else the running server's store, as JSON lines
    Export { backup: Option<PathBuf> },
    #[command(name = tools::TRIAL, hide = true)]
    Trial { home: PathBuf, copy: PathBuf },
}

impl Home {
    fn resolve(self) -> Result<ServerHome> {
        let root = self.home.unwrap_or_else(|| Client::from_environment().home().root().into());
        Ok(ServerHome::new(std::path::absolute(root)?))
    }
}

fn backup(arguments: Vec<OsString>) -> ExitCode {
    let BackupOptions { file } = BackupOptions::parse_from(arguments);
    conclude("torsion backup", || {
        if file == Path::new("-") {
            ensure!(!io::stdout().is_terminal(), "a backup is not for a terminal");
            let mut draft = tempfile::tempfile()?;
            download(&mut draft)?;
            draft.rewind()?;
            io::copy(&mut draft, &mut io::stdout().lock())?;
            return Ok(io::stdout().flush()?);
        }
        let (path, unwritten) = (std::path::absolute(&file)?, || cannot("write", &file));
        let is_file = path.metadata().map_or(true, |metadata| metadata.is_file());
        ensure!(is_file, "{} is not a plain file", file.display());
        let directory = path.parent().with_context(unwritten)?;
        let mut draft = tempfile::NamedTempFile::new_in(directory).with_context(unwritten)?;
        let summary = download(draft.as_file_mut())?;
        draft.as_file().sync_all().with_context(unwritten)?;
        draft.persist(&path).map_err(|failure| failure.error).with_context(unwritten)?;
        File::open(directory)?.sync_all()?;
        say([format!("{}: {summary}", file.display())])
    })
}

/// Reads it back, so that a backup that was broken off is never taken for a whole one.
fn download(file: &mut File) -> Result<String> {
    io::copy(&mut from_server()?, file).context("cannot copy the backup")?;
    file.rewind()?;
    tools::verify_backup(BufReader::new(file))
}

fn from_server() -> Result<impl BufRead> {
    Ok(Client::from_environment().open(request::Kind::Backup(Backup {}))?)
}

fn restore(arguments: Vec<OsString>) -> ExitCode {
    let RestoreOptions { file, target } = RestoreOptions::parse_from(arguments);
    conclude("torsion restore", || {
        let restored =
            tools::restore(&target.home.resolve()?, read(&file)?, target.next_job_number);
        say(restored.with_context(|| cannot("restore", &file))?)
    })
}

fn store(arguments: Vec<OsString>) -> ExitCode {
    let StoreOptions { action } = StoreOptions::parse_from(arguments);
    conclude("torsion store", || match action {
        Action::Check { backup: None, home } => say([tools::check(&home.resolve()?)?]),
        Action::Check { backup: Some(file), .. } => {
            let summary =
                tools::verify_backup(read(&file)?).with_context(|| cannot("use", &file))?;
            say([format!("{} is whole: {summary}", file.display())])
        }
        Action::Recover(target) => {
            say(tools::recover(&target.home.resolve()?, target.next_job_number)?)
        }
        Action::Export { backup } => {
            let output = BufWriter::new(io::stdout().lock());
            let exported = match backup {
                Some(file) => tools::export(read(&file)?, output),
                None => tools::export(from_server()?, output),
            };
            exported.or_else(|error| match error.downcast_ref().map(io::Error::kind) {
                Some(io::ErrorKind::BrokenPipe) => Ok(()),
                _ => Err(error),
            })
        }
        Action::Trial { home, copy } => tools::try_copy(&ServerHome::new(home), &copy),
    })
}

fn read(file: &Path) -> Result<Box<dyn BufRead>> {
    Ok(match file == Path::new("-") {
        true => Box::new(io::stdin().lock()),
        false => Box::new(BufReader::new(File::open(file).with_context(|| cannot("read", file))?)),
    })
}

fn cannot(verb: &str, file: &Path) -> String {
    format!("cannot {verb} {}", file.display())
}

fn say(lines: impl IntoIterator<Item = String>) -> Result<()> {
    Ok(lines.into_iter().try_for_each(|line| writeln!(io::stdout(), "{line}"))?)
}
