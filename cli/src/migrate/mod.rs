//! `torsion migrate`: brings a Torque and Maui site across. It only ever reads the old homes.

mod formats;
mod host_files;
mod jobs;
mod maui;
mod nodes;
mod obstacles;
mod report;
mod settings;
mod site;
mod target;

use std::{
    ffi::OsString,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
use torsion_client::Client;
use torsion_proto::host::{PidLock, ServerHome};

use self::{
    host_files::HostFiles,
    report::{Report, Topic},
    site::Site,
    target::{Present, Target},
};
use crate::{Program, daemons::conclude};

pub const PROGRAMS: &[Program] = &[Program {
    name: "migrate",
    summary: "Bring a Torque and Maui site across",
    run: main,
    definition: Options::command,
}];

/// The exit status when all is brought but some jobs.
const JOBS_LEFT_BEHIND: u8 = 3;
const EARLIER: &str = "brought earlier, and now left alone";

/// Shows what would be brought across from Torque and Maui, and all that cannot be; with --apply,
/// brings it. It never changes their files, and never brings anything twice.
#[derive(Parser)]
#[command(name = "torsion migrate", bin_name = "torsion migrate")]
struct Options {
    /// Torque's home, such as /var/spool/torque.old
    #[arg(value_name = "TORQUE_HOME")]
    source: PathBuf,
    /// What Torque's qmgr -c 'print server' printed
    #[arg(long, value_name = "FILE", required_unless_present = "node")]
    qmgr: Option<PathBuf>,
    /// Maui's home, such as /usr/local/maui
    #[arg(long, value_name = "MAUI_HOME")]
    maui: Option<PathBuf>,
    /// On a compute or login node: only this host's own files
    #[arg(long, conflicts_with_all = ["qmgr", "maui"])]
    node: bool,
    /// Make the changes
    #[arg(long)]
    apply: bool,
    /// Torsion's home; by default the one that the commands use
    #[arg(short = 'd', value_name = "HOME")]
    home: Option<PathBuf>,
}

fn main(arguments: Vec<OsString>) -> ExitCode {
    let (options, mut status) = (Options::parse_from(arguments), ExitCode::SUCCESS);
    match conclude("torsion migrate", || migrate(&options).map(|ending| status = ending)) {
        ExitCode::SUCCESS => status,
        failure => failure,
    }
}

fn migrate(options: &Options) -> Result<ExitCode> {
    let source = &options.source;
    source.read_dir().with_context(|| format!("cannot read {}", source.display()))?;
    let home = options.home.clone().map(ServerHome::new);
    let home = home.unwrap_or_else(|| Client::from_environment().home().clone());
    let mut report = Report::default();
    obstacles::look_for(options, home.root(), &mut report)?;
    let files = HostFiles::read(source, home.root(), &mut report);
    let site = options.qmgr.as_ref();
    let site = site.map(|dump| Site::read(source, dump, options.maui.as_deref(), &mut report));
    let site = site.transpose()?;

    let is_serving = home.store().exists() && PidLock::holder(&home.lock()).is_some();
    if site.is_some() && options.apply && !is_serving {
        let home = home.root().display();
        report.say(
            Topic::Obstacle,
            format_args!("no server runs in {home}: run torsion setup first"),
        );
    }
    let is_applying = options.apply && !report.has(Topic::Obstacle);
    let mut client = (is_serving && site.is_some()).then(|| Client::at(home));
    let present = client.as_mut().map(Present::of).transpose()?.unwrap_or_default();
    if is_applying {
        files.write()?;
    }
    files.sum_up(&mut report);
    if let Some(site) = &site {
        let mut target = match client {
            Some(client) if is_applying => Target::Server(client),
            client => Target::rehearsal(client, &present)?,
        };
        match site.bring(&present, &mut target, &mut report) {
            Err(error) if is_applying => {
                // It tells of holds and new numbers that the next run will not.
                write!(io::stdout(), "{report}")?;
                return Err(error.context("stopped half way; run it again"));
            }
            outcome => outcome?,
        }
    }

    let (ending, status) = match (report.has(Topic::Obstacle), is_applying) {
        (true, _) => ("Nothing was changed, and nothing will be while that is in the way.", 1),
        (false, false) => ("Nothing was changed. Add --apply to bring this across.", 0),
        (false, true) if site.is_some() && !present.goes_on_scheduling() => {
            ("Done. Once the nodes have joined, run: qmgr -c 'set server scheduling = true'", 0)
        }
        (false, true) => ("Done.", 0),
    };
    writeln!(io::stdout(), "{report}\n{ending}")?;
    Ok(if status == 0 && report.has(Topic::LeftBehind) { JOBS_LEFT_BEHIND } else { status }.into())
}
