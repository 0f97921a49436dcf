//! `pbs_tmrsh`: stands in for rsh or ssh, so that what a launcher starts is part of the job.

use std::{env, ffi::OsString, os::unix::ffi::OsStringExt};

use clap::{Arg, Command};
use torsion_client::task::{Job, Roster};
use torsion_proto::{VERSION, host, wire::task::Spawn};

use super::{
    crew::{self, NO_STATUS, Plan, Telling},
    own_environment,
};
use crate::commands::shared::{
    arguments::with_conventions,
    console::{Console, Outcome, Stop},
};

const USAGE: &str = "Usage: pbs_tmrsh [OPTIONS] [USER@]HOST [OPTIONS] COMMAND...";
const HELP: &str = "Runs a shell command on one of this job's nodes. The options of rsh and ssh, \
                    and the user, are ignored.";
/// Those of ssh's options, which include rsh's, that are followed by a value.
const TAKE_A_VALUE: &[u8] = b"BDEFIJLOPQRSWbceilmopw";

/// Only for the manual: clap could not skip options that it does not know.
pub fn definition() -> Command {
    let host = Arg::new("HOST").help("One of the job's nodes, as $PBS_NODEFILE names it");
    let words = Arg::new("COMMAND").num_args(1..).help("Joined by spaces, and given to /bin/sh");
    let command = Command::new("pbs_tmrsh").about(HELP).args([host, words]);
    with_conventions(command.override_usage(USAGE.trim_start_matches("Usage: ")))
}

pub fn main(words: Vec<OsString>, console: &mut Console) -> Outcome {
    match words.get(1).and_then(|word| word.to_str()) {
        Some("--help") => return Err(Stop::Answer(format!("{HELP}\n\n{USAGE}\n"))),
        Some("--version") => return Err(Stop::Answer(format!("Version: {VERSION}\n"))),
        _ => {}
    }
    let words: Vec<Vec<u8>> = words.into_iter().skip(1).map(OsString::into_vec).collect();
    let own_trouble = |message| Stop::failure(NO_STATUS, message);
    let (host, command) = parse(&words).ok_or_else(|| own_trouble(USAGE.into()))?;
    let job = Job::join().map_err(|error| own_trouble(error.to_string()))?;
    let node = find(job.roster(), &host);
    let node = node.ok_or_else(|| own_trouble(format!("{host} is not one of this job's nodes")))?;
    let slot = job.roster().slots_on(node).start;
    let spawn = Spawn {
        arguments: vec!["/bin/sh".into(), "-c".into(), command.into()],
        // No profile is read there, so this is how a loaded module reaches the other nodes.
        environment: own_environment(),
        capture: true,
        ..Spawn::default()
    };
    let copies = vec![(slot as usize, slot)];
    let plan = Plan { spawn, copies, is_one_at_a_time: false, telling: Telling::OwnTrouble };
    crew::run(job, plan, console)
}

/// The host, and the command for its shell.
pub fn parse(words: &[Vec<u8>]) -> Option<(String, Vec<u8>)> {
    let (target, rest) = skip_options(words).split_first()?;
    let host = String::from_utf8_lossy(target.rsplit(|&byte| byte == b'@').next()?);
    let command = Some(skip_options(rest)).filter(|command| !command.is_empty())?;
    Some((host.into(), command.join(&b' ')))
}

fn skip_options(mut words: &[Vec<u8>]) -> &[Vec<u8>] {
    while let [word, rest @ ..] = words
        && let Some(letters) = word.strip_prefix(b"-")
    {
        let valued = letters.iter().position(|letter| TAKE_A_VALUE.contains(letter));
        let is_value_next = valued.is_some_and(|at| at + 1 == letters.len());
        words = rest.get(usize::from(is_value_next)..).unwrap_or_default();
    }
    words
}

fn find(roster: &Roster, name: &str) -> Option<u32> {
    let is_here = || host::is_same(name, "localhost") || host::is_same(name, &host::name());
    let own_node = || env::var("PBS_NODENUM").ok()?.parse().ok();
    roster.find(name).or_else(|| own_node().filter(|_| is_here()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Option<String> {
        let (host, command) = parse(&Vec::from_iter(line.split(' ').map(Vec::from)))?;
        Some(format!("{host}: {}", String::from_utf8(command).unwrap()))
    }

    #[test]
    fn options_before_and_after_the_host_are_skipped_but_not_the_commands() {
        for line in [
            "n1 ls -l x",
            "-x n1 -n ls -l x",
            "-nl ann n1 ls -l x",
            "-lann -o BatchMode=yes -oA=b -p 22 ann@n1 -l ann -- ls -l x",
        ] {
            assert_eq!(parsed(line).as_deref(), Some("n1: ls -l x"), "{line}");
        }
        assert_eq!(["n1", "-l", "n1 -n", "-l n1 ls"].map(parsed), [None, None, None, None]);
    }
}
