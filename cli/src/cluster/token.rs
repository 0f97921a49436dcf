//! `torsion token`.

use std::{
    ffi::OsString,
    io::{self, Write},
    process::ExitCode,
};

use anyhow::{Context, Result, anyhow};
use clap::{Args, Parser};
use itertools::Itertools;
use torsion_client::Client;
use torsion_proto::{
    host, node_names,
    tls::{self, enrolment::Token},
    wire::membership::petition::{self, Invite},
};

use super::{hosts::petition, join::Sharing};
use crate::daemons::conclude;

pub const DEFAULT_SECONDS: u64 = 3600;

/// For a manager. Prints, for each host, the command that makes it join: run that there as root.
/// It works once. A host that has joined before gets a new key, and its old one is revoked.
#[derive(Parser)]
#[command(name = "torsion token", bin_name = "torsion token")]
pub struct Options {
    /// The hosts' names, with ranges such as n[01-16]; each becomes a node if it is not one yet
    #[arg(required = true, value_name = "HOST")]
    hosts: Vec<String>,
    /// Instead, each becomes a login node: it is added to submit_hosts, and runs no jobs
    #[arg(long)]
    login: bool,
    /// Print one command that works at every boot, for hosts that forget their key. If it is for
    /// several, each must call from an address that its name has on the server
    #[arg(long)]
    diskless: bool,
    #[command(flatten)]
    terms: Terms,
}

/// What goes into the commands that `token` and `setup` print.
#[derive(Args)]
pub struct Terms {
    /// For how long a command works, such as 10m or 48h [default: an hour; for diskless hosts, for ever]
    #[arg(long, value_name = "TIME", value_parser = seconds_in)]
    expires: Option<u64>,
    /// How the hosts reach the servers, joined by commas [default: by their hosts' names]
    #[arg(long, value_name = "HOST[:PORT]")]
    server: Option<String>,
    #[command(flatten)]
    pub sharing: Sharing,
}

fn seconds_in(text: &str) -> Result<u64> {
    let span: jiff::Span = text.parse()?;
    let duration = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours())?;
    u64::try_from(duration.as_secs())
        .ok()
        .filter(|&seconds| seconds > 0)
        .context("it is at least 1s")
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let options = Options::parse_from(arguments);
    conclude("torsion token", || {
        let (mut client, hosts) = (Client::from_environment(), expand(&options.hosts)?);
        let groups = hosts.chunks(if options.diskless { hosts.len().max(1) } else { 1 });
        for hosts in groups {
            let Options { login, diskless, terms, .. } = &options;
            let command = terms.join_command(&mut client, hosts.into(), *login, *diskless)?;
            writeln!(io::stdout(), "{command}")?;
        }
        Ok(())
    })
}

impl Terms {
    pub fn join_command(
        &self,
        client: &mut Client,
        hosts: Vec<String>,
        is_for_login: bool,
        is_reusable: bool,
    ) -> Result<String> {
        let name = if let [name] = &hosts[..] { Some(name.clone()) } else { None };
        let (token, servers) = self.invite(client, hosts, is_for_login, is_reusable)?;
        let token = token.to_string();
        let mut words = vec!["torsion", "join", &servers, &token];
        words.extend(name.iter().flat_map(|name| ["--name", name]));
        let shared = self.sharing.directories.iter().filter(|_| !is_for_login);
        words.extend(shared.flat_map(|directory| ["--shared", directory]));
        Ok(shlex::try_join(words)?)
    }

    /// As `make`, with the servers as the hosts are to know them.
    pub fn invite(
        &self,
        client: &mut Client,
        hosts: Vec<String>,
        is_for_login: bool,
        is_reusable: bool,
    ) -> Result<(Token, String)> {
        let seconds = self.expires.unwrap_or(if is_reusable { 0 } else { DEFAULT_SECONDS });
        let invite = Invite { hosts, seconds, is_reusable, is_for_login, ..Invite::default() };
        let (token, address) = make(client, invite)?;
        let port = address.rsplit(':').next().unwrap_or_default();
        let with_port = |host: &str| match host.contains(':') {
            true => host.to_owned(),
            false => format!("{host}:{port}"),
        };
        let given = self.server.as_ref().map(|all| all.split(',').map(with_port).join(","));
        Ok((token, given.unwrap_or(address)))
    }
}

pub fn expand(patterns: &[String]) -> Result<Vec<String>> {
    let names =
        patterns.iter().map(|pattern| node_names::expand(pattern).map_err(|why| anyhow!(why)));
    names.flatten_ok().process_results(|names| names.unique().collect())
}

/// Returns the token, and the servers' addresses, joined by commas.
pub fn make(client: &mut Client, invite: Invite) -> Result<(Token, String)> {
    let secret = host::random_bytes()?;
    let invite = Invite { digest: tls::digest(&secret).to_vec().into(), ..invite };
    let roster = petition(client, petition::Kind::Invite(invite))?;
    Ok((Token { authority: roster.authority[..].try_into()?, secret }, roster.address))
}
