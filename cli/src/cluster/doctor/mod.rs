//! `torsion doctor`. It works outwards: this host, its way to the server, what the server lists,
//! and what each node says of itself. It changes nothing.

mod clock;
mod examination;
mod listings;
mod reach;
mod report;
mod this_host;
mod users;

use std::{
    ffi::OsString,
    io,
    path::{self, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use clap::Parser;
use torsion_client::{Client, Error};
use torsion_proto::{Code, host::ServerHome};

use self::{
    listings::Listings,
    report::{Report, Severity},
    this_host::ThisHost,
};
use super::token;
use crate::daemons::conclude;

/// For a daemon that has only just started.
const PATIENCE: Duration = Duration::from_secs(5);

const STATUSES: &str = "Exit status:
  0  nothing, or only notes
  1  warnings: some jobs will fail or wait, or are not held to their limits
  2  faults: the cluster, a host or a user can get no work done";

/// Finds the usual mistakes in a cluster's set-up, and says the fix for each.
///
/// It runs on any host, for any user, and changes nothing. For root on the head node, or another
/// manager, it also examines every node.
#[derive(Parser)]
#[command(name = "torsion doctor", bin_name = "torsion doctor", after_help = STATUSES)]
pub struct Options {
    /// Examine only these nodes, with ranges such as n[01-16]
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    /// Look for these users on the nodes [default: the owners of jobs, and this host's ordinary
    /// users, up to 200]
    #[arg(long = "user", value_name = "USER,...", value_delimiter = ',')]
    users: Vec<String>,
    /// The home of this host's daemons [default: the one that the commands use]
    #[arg(short = 'd', value_name = "HOME")]
    home: Option<PathBuf>,
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let (options, mut worst) = (Options::parse_from(arguments), Severity::Fault);
    conclude("torsion doctor", || {
        let mut report = Report::default();
        diagnose(&options, &mut report)?;
        worst = report.worst();
        Ok(report.write(&mut io::stdout().lock())?)
    });
    ExitCode::from(worst as u8)
}

fn diagnose(options: &Options, report: &mut Report) -> Result<()> {
    let named = token::expand(&options.nodes)?;
    let client = match &options.home {
        Some(home) => Client::at(ServerHome::new(path::absolute(home)?)),
        None => Client::from_environment(),
    };
    let client = &mut client.with_patience(PATIENCE);
    let host = ThisHost::at(client.home());
    if !host.check(report) {
        return Ok(());
    }
    match Listings::fetch(client) {
        Ok(listings) => {
            listings.check(report);
            let nodes = listings.nodes_that_are_up(&named)?;
            let users = users::to_look_for(&options.users, client);
            examination::check((&host, &listings), &nodes, users, client, report);
        }
        Err(error) => explain(&error, &host, report),
    }
    Ok(())
}

fn explain(error: &Error, host: &ThisHost, report: &mut Report) {
    let fix = match error {
        _ if error.to_string().contains("upgrade ") => {
            "install one release on all hosts, the servers first, and restart the daemons".into()
        }
        Error::Refused(why) if why.is(Code::BadUser) => users::FIX.into(),
        Error::Refused(why) if why.detail.contains("PBS_DEFAULT") => {
            "unset that variable, or add its value to the file server_name".into()
        }
        Error::Refused(why) if why.is(Code::BadHost) => {
            let problem = format!("this user may not use the server from here: {}", why.detail);
            let fix =
                "use a login node; a manager makes this host one by adding it to submit_hosts";
            return report.add(Severity::Note, &host.name, problem, fix);
        }
        _ => format!("see {}", this_host::log_of(&host.daemon())),
    };
    report.add(Severity::Fault, &host.name, format!("commands fail: {error}"), fix);
}
