//! `torsion servers`.

use std::{
    ffi::OsString,
    io::{self, Write},
    net::SocketAddr,
    path::{self, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use torsion_client::Client;
use torsion_proto::{
    DEFAULT_PORT,
    host::{self, ServerHome, files},
    tls::enrolment::{Candidate, Token},
    wire::membership::{
        Nothing, Server, ServerStatus,
        petition::{Invite, Kind},
        server_status::Role,
    },
};

use super::{
    hosts::petition,
    join::{self, Application},
    token,
};
use crate::daemons::{Daemon, conclude};

/// Shows the cluster's servers, which of them leads, and how far each has come; or changes them.
/// Three servers survive the loss of one, and five the loss of two.
#[derive(Parser)]
#[command(name = "torsion servers", bin_name = "torsion servers")]
pub struct Options {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// For a manager: print the command that makes a host a server. It works once, within an hour
    Add {
        #[arg(required = true, value_name = "HOST")]
        hosts: Vec<String>,
    },
    /// Make this host a server, with what `add` has printed, and start pbs_server
    Join {
        #[command(flatten)]
        application: Application,
        /// How other hosts reach this one [default: as in server_priv/address, or else by its name]
        #[arg(long, value_name = "HOST[:PORT]")]
        address: Option<String>,
    },
    /// For a manager: take a server out, whether it is up or gone for good
    Remove { name: String },
    /// Make this stopped server a single one. Only for when the others are gone for good
    Alone {
        /// The server's home
        #[arg(short = 'd', value_name = "HOME", default_value = ServerHome::DEFAULT)]
        home: PathBuf,
    },
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let Options { action } = Options::parse_from(arguments);
    conclude("torsion servers", || {
        let client = &mut Client::from_environment();
        match action {
            None => show(&list(client)?),
            Some(Action::Add { hosts }) => {
                token::expand(&hosts)?.into_iter().try_for_each(|name| {
                    let (token, servers) = invite(client, &name)?;
                    let servers = shlex::try_quote(&servers)?;
                    Ok(writeln!(
                        io::stdout(),
                        "torsion servers join {servers} {token} --name {name}"
                    )?)
                })
            }
            Some(Action::Join { application, address }) => {
                join_and_start(&application, address.as_deref())
            }
            Some(Action::Remove { name }) => remove(client, name),
            Some(Action::Alone { home }) => {
                let report = torsion_server::stand_alone(&ServerHome::new(path::absolute(home)?))?;
                Ok(writeln!(io::stdout(), "{}", report.join("\n"))?)
            }
        }
    })
}

pub fn list(client: &mut Client) -> Result<Vec<ServerStatus>> {
    Ok(petition(client, Kind::ListServers(Nothing {}))?.servers)
}

fn show(servers: &[ServerStatus]) -> Result<()> {
    let mut out = io::stdout().lock();
    let mut row = |[name, address, role, term, entry, note]: [&str; 6]| {
        let line = format!("{name:16} {address:24} {role:8} {term:>5} {entry:>10}  {note}");
        writeln!(out, "{}", line.trim_end())
    };
    row(["Server", "Address", "Role", "Term", "Log entry", ""])?;
    for status in servers {
        let Server { name, address, .. } = status.server.clone().unwrap_or_default();
        let note = match (status.role(), status.silent_seconds) {
            (Role::Silent, Some(seconds)) => format!("last heard {seconds} s ago"),
            (Role::Silent, None) => "not heard from in this term".into(),
            (Role::Joining, _) => "it votes once it has caught up".into(),
            _ => String::new(),
        };
        let [term, entry] = [Some(status.term).filter(|&term| term > 0), status.stored]
            .map(|number| number.map_or("-".into(), |number| number.to_string()));
        row([&name, &address, &status.role().as_str_name().to_lowercase(), &term, &entry, &note])?;
    }
    let voters = servers.iter().filter(|status| status.is_voter).count();
    if voters % 2 == 0 {
        writeln!(out, "{voters} servers survive no more losses than {} would", voters - 1)?;
    }
    Ok(())
}

fn remove(client: &mut Client, name: String) -> Result<()> {
    let mut servers = list(client)?.into_iter().filter_map(|status| status.server);
    ensure!(servers.any(|one| host::is_same(&one.name, &name)), "no server is called {name:.300}");
    petition(client, Kind::RemoveServer(name)).map(drop)
}

/// Returns the token, and the servers' addresses.
pub fn invite(client: &mut Client, name: &str) -> Result<(Token, String)> {
    let (hosts, seconds) = (vec![name.into()], token::DEFAULT_SECONDS);
    token::make(client, Invite { hosts, seconds, is_for_server: true, ..Invite::default() })
}

fn join_and_start(application: &Application, address: Option<&str>) -> Result<()> {
    let (token, name) = (application.token()?, application.name());
    let home = ServerHome::new(application.home()?);
    let service = application.service(Daemon::server(&home))?;
    enrol(&home, &application.servers, &token, (&name, address), application.patience())?;
    let next = service.map_or(Ok("start pbs_server".into()), |service| service.start())?;
    Ok(writeln!(io::stdout(), "joined as server {name}; {next}")?)
}

/// Leaves `home` ready for its server to start.
pub fn enrol(
    home: &ServerHome,
    servers: &str,
    token: &Token,
    (name, address): (&str, Option<&str>),
    patience: Duration,
) -> Result<()> {
    // Before the token is spent.
    torsion_server::prepare_to_join(home)?;
    let listens_at = files::read_optional(&home.address())?.map(|text| text.trim().parse());
    let listens_at: Option<SocketAddr> = listens_at
        .transpose()
        .with_context(|| format!("{} must hold ADDRESS:PORT", home.address().display()))?;
    let port = listens_at.map_or(DEFAULT_PORT, |own| own.port());
    let address = match (address, listens_at.filter(|own| !own.ip().is_unspecified())) {
        (Some(given), _) if given.contains(':') => given.into(),
        (None, Some(own)) => own.to_string(),
        (host, _) => format!("{}:{port}", host.unwrap_or(name)),
    };
    let dialled = address.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
    let dialled =
        dialled.filter(|&port| port > 0).with_context(|| format!("{address:.300} has no port"))?;
    if listens_at.is_none() && dialled != port {
        files::replace(&home.address(), format!("0.0.0.0:{dialled}\n"), 0o644)?;
    }
    let id = u64::from_be_bytes(host::random_bytes()?).max(1);
    let server = Server { id, name: name.into(), address, ..Server::default() };
    let candidate = Candidate::with_token(token, name, 0)?.for_server(server.clone());
    let papers =
        join::apply(&candidate, &host::server_list(servers).collect::<Vec<_>>(), patience)?;
    torsion_server::join(home, server, papers)
}
