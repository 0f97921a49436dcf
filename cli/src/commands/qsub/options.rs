//! Reading flags. One grammar reads both the command line and `#PBS` lines.

use std::{ffi::OsString, fmt::Display, time::Duration};

use clap::{Arg, ArgAction, Command, value_parser};
use torsion_proto::attributes::{Attribute, JobAttribute};

use super::flags::{self, Effect, Flag, Listed};
use crate::commands::shared::{
    arguments::{self, with_conventions},
    console::{Outcome, Stop},
    typography::{RETYPE_DASH, is_typographic_dash},
};

const OPERANDS: &str = "operands";

const EXAMPLES: &str =
    "Options may also stand in the script, on #PBS lines before its first command. The command line
wins over them. The job starts in your home; `cd $PBS_O_WORKDIR` goes to where qsub was run.

Examples:
  echo hostname | qsub
  qsub -l nodes=2:ppn=8,walltime=4:00:00 job.sh
  qsub -t 1-100%10 -j oe -o logs/ sweep.sh      100 members, 10 at a time
  qsub -W depend=afterok:$(qsub a.sh) b.sh      b.sh runs once a.sh has succeeded
  qsub -W block=true job.sh && echo done        wait, and exit with the job's status
  qsub -I -l nodes=1:ppn=4                      a shell on a node

Then: `qstat -s` says why a job waits, `qstat -f ID` all that is known of it; `qdel ID` ends it.";

/// One use of a flag.
pub struct Given {
    pub flag: &'static Flag,
    pub value: OsString,
    /// `FILE:LINE`, unless it is from the command line.
    pub place: Option<String>,
}

impl Given {
    pub fn locate(&self, stop: Stop) -> Stop {
        match &self.place {
            Some(place) => stop.at(place),
            None => stop,
        }
    }

    pub fn misplaced(&self, why: impl Display) -> Stop {
        self.locate(Stop::usage(format_args!("-{} {why}", self.flag.letter)))
    }

    pub fn illegal(&self, why: impl Display) -> Stop {
        let (letter, note) = (self.flag.letter, self.typography().unwrap_or_default());
        self.locate(Stop::usage(format_args!("illegal -{letter} value: {why}{note}")))
    }

    /// To add to a complaint about the value, since such a dash is hard to tell from a hyphen.
    pub fn typography(&self) -> Option<String> {
        let dash = self.value.to_str()?.chars().find(|&c| is_typographic_dash(c))?;
        Some(format!("; '{dash}' is a typographic dash; {RETYPE_DASH}"))
    }

    pub fn text(&self) -> Outcome<&str> {
        self.value.to_str().ok_or_else(|| self.illegal("it is not UTF-8 text"))
    }

    pub fn patience(&self) -> Outcome<Duration> {
        let seconds: i64 = self.text()?.parse().map_err(|_| self.illegal("give whole seconds"))?;
        Ok(arguments::patience(seconds))
    }

    /// Finds what is wrong whatever else is given, so that qsub says so before it waits for input.
    pub fn check(&self) -> Outcome {
        let attribute = match self.flag.effect {
            Effect::Sets(attribute) => attribute,
            Effect::Name if !self.value.is_empty() => JobAttribute::Name,
            Effect::Patience => return self.patience().map(drop),
            _ => return Ok(()),
        };
        self.check_as(attribute, self.text()?)
    }

    pub fn check_as(&self, attribute: JobAttribute, value: &str) -> Outcome {
        let parsed = attribute.definition().kind.parse(value);
        parsed.map(drop).map_err(|refusal| self.illegal(refusal.detail))
    }
}

/// In order: a later one wins.
#[derive(Default)]
pub struct Options(pub Vec<Given>);

impl Options {
    pub fn all(&self, effect: Effect) -> impl DoubleEndedIterator<Item = &Given> {
        self.0.iter().filter(move |given| given.flag.effect == effect)
    }

    pub fn last(&self, effect: Effect) -> Option<&Given> {
        self.all(effect).next_back()
    }
}

pub struct Grammar {
    /// Without arguments.
    command: Command,
    operands: Arg,
    flags: Vec<Listed>,
}

impl Grammar {
    pub fn of_qsub() -> Self {
        let script = Arg::new(OPERANDS)
            .value_name("SCRIPT")
            .help("The job's script; by default standard input");
        let command = Command::new("qsub")
            .about("Submit a script as a job, and print the job's id")
            .override_usage(
                "qsub [OPTIONS] [SCRIPT]\n       qsub -I [OPTIONS] [-x [--] COMMAND...]",
            )
            .after_help(EXAMPLES);
        Self::new(command, script, flags::of_qsub().collect())
    }

    pub fn new(command: Command, operands: Arg, flags: Vec<Listed>) -> Self {
        let operands =
            operands.id(OPERANDS).action(ArgAction::Append).value_parser(value_parser!(OsString));
        Self { command: command.no_binary_name(true), operands, flags }
    }

    fn command_with(&self, is_wanted: impl Fn(&Flag) -> bool) -> Command {
        let flags = self.flags.iter().filter(|(_, flag)| is_wanted(flag)).map(argument);
        with_conventions(self.command.clone().args(flags).arg(&self.operands))
    }

    pub fn into_definition(self) -> Command {
        self.command_with(|_| true)
    }

    /// The options, and the words that belong to none of them.
    pub fn parse(&self, words: &[OsString]) -> Outcome<(Options, Vec<OsString>)> {
        // Telling clap of every flag would take a tenth of qsub's time; only help needs them all.
        let is_typed = |flag: &Flag| {
            let mut dashed = words.iter().filter_map(|it| it.as_encoded_bytes().strip_prefix(b"-"));
            dashed.any(|letters| flag.letter.bytes().all(|letter| letters.contains(&letter)))
        };
        let mut matches = arguments::matches(&mut self.command_with(is_typed), words)
            .or_else(|_| arguments::matches(&mut self.command_with(|_| true), words))?;
        let known = |id: &clap::Id| self.flags.iter().find(|(_, flag)| id == flag.letter);
        let mut options = Options::default();
        for &(_, flag) in matches.ids().filter_map(known) {
            for value in matches.get_raw(flag.letter).into_iter().flatten() {
                let given = Given { flag, value: value.into(), place: None };
                given.check()?;
                options.0.push(given);
            }
        }
        Ok((options, matches.remove_many(OPERANDS).into_iter().flatten().collect()))
    }
}

fn argument(&(heading, flag): &Listed) -> Arg {
    let argument = Arg::new(flag.letter)
        .short(flag.letter.chars().next())
        .help(flag.help)
        .help_heading(heading)
        .hide(flag.help.is_empty())
        .action(ArgAction::Append)
        .value_parser(value_parser!(OsString));
    match flag.value_name {
        "" => argument.num_args(0).default_missing_value(""),
        name => {
            argument.value_name(name).allow_hyphen_values(matches!(flag.letter, "F" | "p" | "b"))
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn words(line: &str) -> Vec<OsString> {
        shlex::split(line).unwrap().into_iter().map(OsString::from).collect()
    }

    pub fn parse(line: &str) -> Outcome<(Options, Vec<OsString>)> {
        Grammar::of_qsub().parse(&words(line))
    }

    pub fn spelled(options: &Options) -> Vec<String> {
        options.0.iter().map(|o| format!("{} {}", o.flag.letter, o.value.display())).collect()
    }

    #[test]
    fn options_may_follow_the_script_and_repeat() {
        let (options, script) = parse("-hV job.sh -lnodes=1 -l mem=1gb -p -5 -F '-x y'").unwrap();
        assert_eq!(spelled(&options), ["h ", "V ", "l nodes=1", "l mem=1gb", "p -5", "F -x y"]);
        assert_eq!(script, ["job.sh"]);
    }

    #[test]
    fn mistakes_name_their_cause() {
        for (line, message) in [
            ("-Z", "unexpected argument '-Z' found"),
            ("-j x", "illegal -j value: \"x\" is not one of oe, eo, n"),
            ("–N x", "'–N' starts with a typographic dash; retype it as a plain hyphen (-)"),
        ] {
            assert_eq!(parse(line).err(), Some(Stop::usage(message)));
        }
    }
}
