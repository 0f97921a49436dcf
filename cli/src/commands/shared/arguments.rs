//! The conventions that every command line follows.

use std::{
    ffi::{OsStr, OsString},
    time::Duration,
};

use clap::{
    Arg, ArgAction, ArgMatches, Command, Parser,
    error::{ContextKind, ErrorKind},
};
use itertools::Itertools;
use torsion_proto::{VERSION, attributes::Attribute};

use super::{
    console::{Outcome, Stop},
    typography::{RETYPE_DASH, is_typographic_dash},
};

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

pub fn definition<O: Parser>() -> Command {
    with_conventions(O::command())
}

pub fn parse<O: Parser>(words: impl IntoIterator<Item: Into<OsString>>) -> Outcome<O> {
    let words: Vec<OsString> = words.into_iter().map(Into::into).collect();
    Ok(O::from_arg_matches_mut(&mut matches(&mut definition::<O>(), &words)?)?)
}

/// As clap reads `words`, but a flag that was typed with a typographic dash is named as such.
pub fn matches(command: &mut Command, words: &[OsString]) -> Outcome<ArgMatches> {
    let parsed = command.try_get_matches_from_mut(words);
    // As a flag's value or after `--`, such a dash is just text.
    let is_operand = |word: &OsStr| match &parsed {
        Ok(matches) => command
            .get_positionals()
            .filter_map(|operand| matches.get_raw(operand.get_id().as_str()))
            .any(|mut values| values.any(|value| value == word)),
        Err(error) => error.use_stderr(),
    };
    let is_dashed = |word: &&str| word.trim_start_matches('-').starts_with(is_typographic_dash);
    let texts = words.iter().take_while(|word| *word != "--").filter_map(|word| word.to_str());
    match texts.filter(is_dashed).find(|word| is_operand(word.as_ref())) {
        Some(word) => {
            Err(Stop::usage(format_args!("'{word}' starts with a typographic dash; {RETYPE_DASH}")))
        }
        None => {
            parsed.map_err(|error| lacking_a_dash(command, words, &error).unwrap_or(error.into()))
        }
    }
}

/// `-json` fails as the flag `-j`, which would explain nothing.
fn lacking_a_dash(command: &Command, words: &[OsString], error: &clap::Error) -> Option<Stop> {
    let is_typed = |long: &&str| words.iter().any(|word| *word == *format!("-{long}"));
    let long = command.get_arguments().filter_map(Arg::get_long).find(is_typed)?;
    let message = format!("unexpected argument '-{long}' found; did you mean --{long}?");
    error.use_stderr().then(|| Stop::usage(message))
}

/// The seconds of `-b`, where a negative number means for ever.
pub fn patience(seconds: i64) -> Duration {
    seconds.try_into().map_or(Duration::MAX, Duration::from_secs)
}

/// Reads a flag's value as the attribute's table says.
pub fn valid(
    attribute: impl Attribute + Send + Sync,
) -> impl Fn(&str) -> Result<String, String> + Clone + Send + Sync {
    move |text| {
        let parsed = attribute.definition().kind.parse(text);
        parsed.map(|value| value.to_string()).map_err(|refusal| refusal.detail)
    }
}

impl From<clap::Error> for Stop {
    fn from(error: clap::Error) -> Self {
        let text = error.to_string();
        match error.kind() {
            ErrorKind::DisplayHelp => Self::Answer(text),
            ErrorKind::DisplayVersion => Self::Answer(format!("Version: {VERSION}\n")),
            _ => {
                let lines = text.trim_start_matches("error: ").lines().map(str::trim);
                let cause = lines.take_while(|line| !line.is_empty()).join(" ");
                let near = [ContextKind::SuggestedArg, ContextKind::SuggestedValue];
                match near.into_iter().find_map(|kind| error.get(kind)) {
                    Some(near) => Self::usage(format_args!("{cause}; did you mean {near}?")),
                    None => Self::usage(cause),
                }
            }
        }
    }
}
