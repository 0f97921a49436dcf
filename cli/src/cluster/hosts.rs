//! `torsion hosts` and `torsion revoke`.

use std::{
    ffi::OsString,
    io::{self, Write},
    process::ExitCode,
};

use anyhow::{Result, bail};
use clap::Parser;
use jiff::{Timestamp, tz::TimeZone};
use torsion_client::Client;
use torsion_proto::wire::{
    batch::{reply, request},
    membership::{
        Nothing, Petition, Roster,
        petition::{Kind, Revoke},
    },
};

use super::token::expand;
use crate::daemons::conclude;

/// For a manager. Lists the hosts that have joined or been revoked, and those that have a token.
#[derive(Parser)]
#[command(name = "torsion hosts", bin_name = "torsion hosts")]
pub struct ListOptions {}

/// For a manager. Voids a host's certificates and tokens, and cuts its connections to the server
/// and to every node. A node stays in the nodes file, down, and its jobs end as on any lost node.
#[derive(Parser)]
#[command(name = "torsion revoke", bin_name = "torsion revoke")]
pub struct RevokeOptions {
    /// Names, with ranges such as n[01-16]
    #[arg(required = true, value_name = "HOST")]
    hosts: Vec<String>,
}

pub fn list(arguments: Vec<OsString>) -> ExitCode {
    ListOptions::parse_from(arguments);
    conclude("torsion hosts", || {
        let roster = roster(&mut Client::from_environment())?;
        let zone = TimeZone::system();
        let at = |time| {
            let time = Timestamp::from_second(time).unwrap_or(Timestamp::MAX);
            time.to_zoned(zone.clone()).strftime("%F %T").to_string()
        };
        let mut out = io::stdout().lock();
        for host in &roster.hosts {
            match host.is_member {
                true => writeln!(out, "{:24} joined   {}", host.name, at(host.joined)),
                false => writeln!(out, "{:24} revoked  {}", host.name, at(host.floor_raised)),
            }?;
        }
        for token in &roster.tokens {
            let kind = if token.is_reusable { "diskless" } else { "token" };
            let until =
                token.expires.map_or("for ever".into(), |time| format!("until {}", at(time)));
            for host in &token.hosts {
                writeln!(out, "{host:24} {kind:8} {until}, from {}", token.requestor)?;
            }
        }
        Ok(())
    })
}

pub fn revoke(arguments: Vec<OsString>) -> ExitCode {
    let options = RevokeOptions::parse_from(arguments);
    conclude("torsion revoke", || {
        let revoke = Kind::Revoke(Revoke { hosts: expand(&options.hosts)? });
        petition(&mut Client::from_environment(), revoke).map(drop)
    })
}

pub fn roster(client: &mut Client) -> Result<Roster> {
    petition(client, Kind::List(Nothing {}))
}

pub fn petition(client: &mut Client, kind: Kind) -> Result<Roster> {
    match client.ask(request::Kind::Membership(Petition { kind: Some(kind) }))? {
        reply::Kind::Roster(roster) => Ok(roster),
        reply::Kind::Refusal(refusal) => Err(refusal.into()),
        _ => bail!("the server's answer does not fit the request"),
    }
}
