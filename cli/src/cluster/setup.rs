//! `torsion setup`.

use std::{
    collections::HashMap,
    ffi::OsString,
    io::{self, Write},
    path::{self, Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, bail, ensure};
use clap::Parser;
use itertools::Itertools;
use nix::unistd::geteuid;
use torsion_client::Client;
use torsion_proto::{
    host::{self, MomHome, ServerHome},
    tls,
    wire::batch::Object,
};

use super::{
    hosts, join,
    service::Service,
    settings,
    token::{self, Terms},
};
use crate::daemons::{Daemon, conclude, torque};

const EXAMPLES: &str = "Examples:
  torsion setup 'n[01-16]' --login login --shared /home
  torsion setup $(hostname)     a cluster of this host alone
  torsion setup                 the commands for the hosts that have yet to join";

/// Makes this host a cluster's head node, and prints the command to run on each other host.
///
/// It starts pbs_server, as a service where systemd runs, and gives a server without queues the
/// queue `batch`. It can be run again at any time: it changes no setting, and leaves the hosts
/// that have joined alone.
#[derive(Parser)]
#[command(name = "torsion setup", bin_name = "torsion setup", after_help = EXAMPLES)]
pub struct Options {
    /// The hosts that are to run jobs, with ranges such as n[01-16]; this one may be among them
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    /// A host that is to take users' commands, and run no jobs; may be repeated
    #[arg(long = "login", value_name = "HOST")]
    logins: Vec<String>,
    #[command(flatten)]
    terms: Terms,
    /// The server's home
    #[arg(short = 'd', value_name = "HOME", default_value = ServerHome::DEFAULT)]
    home: PathBuf,
}

struct Newcomer {
    name: String,
    is_login: bool,
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let options = Options::parse_from(arguments);
    conclude("torsion setup", || set_up(&options))
}

fn set_up(options: &Options) -> Result<()> {
    let (home, named) = (ServerHome::new(path::absolute(&options.home)?), options.named()?);
    check(&home)?;
    join::create_home(home.root())?;
    let mut out = io::stdout();
    writeln!(out, "# {}", Service::prepare(Daemon::server(&home))?.start()?)?;
    let client = &mut Client::at(home.clone());
    if settings::furnish(client, &[])? {
        writeln!(
            out,
            "# Made the queue batch, whose jobs get one core and one hour unless they ask"
        )?;
    }
    let (own, others): (Vec<_>, Vec<_>) = newcomers(client, named)?
        .into_iter()
        .partition(|new| host::is_same(&new.name, &host::name()));
    // Users' commands work on the server's host as it is.
    for Newcomer { name, .. } in own.into_iter().filter(|new| !new.is_login) {
        let (token, servers) = options.terms.invite(client, vec![name.clone()], false, false)?;
        let application = join::Application::own(&token, servers, name, home.root());
        writeln!(out, "# This host has {}", join::join(&application, &options.terms.sharing)?)?;
    }
    if others.is_empty() {
        writeln!(out, "# No other host has yet to join; `torsion setup NODE...` adds some")?;
    } else {
        writeln!(
            out,
            "# Run each line as root on the host that it names, then `torsion doctor` here"
        )?;
    }
    for Newcomer { name, is_login } in others {
        writeln!(out, "{}", options.terms.join_command(client, vec![name], is_login, false)?)?;
    }
    Ok(())
}

impl Options {
    fn named(&self) -> Result<Vec<Newcomer>> {
        let (nodes, logins) = (token::expand(&self.nodes)?, token::expand(&self.logins)?);
        if let Some(both) = logins.iter().find(|login| nodes.contains(login)) {
            bail!("{both} is named both as a node and with --login");
        }
        nodes.iter().chain(&logins).try_for_each(|name| join::check_name(name))?;
        Ok(kinds(nodes, logins).collect())
    }
}

fn kinds(nodes: Vec<String>, logins: Vec<String>) -> impl Iterator<Item = Newcomer> {
    let of = |names: Vec<String>, is_login| {
        names.into_iter().map(move |name| Newcomer { name, is_login })
    };
    of(nodes, false).chain(of(logins, true))
}

fn check(home: &ServerHome) -> Result<()> {
    ensure!(
        geteuid().is_root() || home.root() != Path::new(ServerHome::DEFAULT),
        "run this as root; `torsion up` starts a cluster for you alone"
    );
    torque::keep_out(home.root())?;
    let has_served = home.store().exists() || home.replica().exists();
    if let (false, Ok(name)) = (has_served, tls::node_name(&MomHome::new(home.root()).tls())) {
        bail!("this host has joined a cluster as {name}; run this on that cluster's head node");
    }
    Ok(())
}

/// Those that are named or that the server lists, and have not joined. One that has been revoked
/// must be named.
fn newcomers(client: &mut Client, named: Vec<Newcomer>) -> Result<Vec<Newcomer>> {
    let key = |name: &str| name.to_ascii_lowercase();
    let known = hosts::roster(client)?.hosts.into_iter();
    let is_member: HashMap<_, _> = known.map(|host| (key(&host.name), host.is_member)).collect();
    let nodes = client.describe(Object::Node, "")?.into_iter().map(|node| node.name).collect();
    let server = client.describe(Object::Server, "")?.pop().unwrap_or_default();
    let logins = settings::items(server.get("submit_hosts")).filter(|name| tls::is_name(name));
    let listed = kinds(nodes, logins.map(String::from).collect());
    let named = named.into_iter().filter(|new| is_member.get(&key(&new.name)) != Some(&true));
    let listed = listed.filter(|new| !is_member.contains_key(&key(&new.name)));
    Ok(named.chain(listed).unique_by(|new| key(&new.name)).collect())
}
