//! The conventions that every command line follows.

use std::ffi::OsString;

use clap::{Arg, ArgAction, Command, Parser, error::ErrorKind};
use itertools::Itertools;
use torsion_proto::VERSION;

use super::console::{Outcome, Stop};

/// Leaves `-V`, and `-h` where it is taken, to their meanings in Torque.
pub fn with_conventions(command: Command) -> Command {
    let is_h_free = command.get_arguments().all(|argument| argument.get_short() != Some('h'));
    let help = Arg::new("help").long("help").short(is_h_free.then_some('h'));
    let version = Arg::new("version").long("version");
    command
        .version(VERSION)
        .disable_help_flag(true)
        .disable_version_flag(true)
        .args_override_self(true)
        .arg(help.action(ArgAction::Help).help("Print this help"))
        .arg(version.action(ArgAction::Version).help("Print the version"))
}

pub fn parse<O: Parser>(words: impl IntoIterator<Item: Into<OsString> + Clone>) -> Outcome<O> {
    let mut matches = with_conventions(O::command()).try_get_matches_from(words)?;
    Ok(O::from_arg_matches_mut(&mut matches)?)
}

impl From<clap::Error> for Stop {
    fn from(error: clap::Error) -> Self {
        let text = error.to_string();
        match error.kind() {
            ErrorKind::DisplayHelp => Self::Answer(text),
            ErrorKind::DisplayVersion => Self::Answer(format!("Version: {VERSION}\n")),
            _ => {
                let cause = text.trim_start_matches("error: ").lines().map(str::trim);
                Self::usage(cause.take_while(|line| !line.is_empty()).join(" "))
            }
        }
    }
}
