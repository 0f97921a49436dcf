//! qsub's flags. One definition reads both the command line and `#PBS` lines.

use std::{ffi::OsString, fmt::Display, time::Duration};

use clap::{Arg, ArgAction, Command, value_parser};
use torsion_proto::attributes::{Attribute, JobAttribute};

use crate::commands::shared::{
    arguments::with_conventions,
    console::{Outcome, Stop},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// The value is this attribute's, as typed.
    Sets(JobAttribute),
    /// A switch that gives an attribute this value.
    Switches(JobAttribute, &'static str),
    Stream(JobAttribute),
    Name,
    Array,
    StartTime,
    Resources,
    Attributes,
    Queue,
    Variables,
    AllVariables,
    StartDirectory,
    WorkDirectory,
    Checkpoint,
    Prefix,
    Patience,
    Silent,
    /// Torque has it and Torsion does not; the flag's help names what is missing.
    Unsupported,
}

pub struct Flag {
    letter: &'static str,
    /// Empty for a switch.
    value_name: &'static str,
    pub effect: Effect,
    help: &'static str,
}

const fn flag(
    letter: &'static str,
    value_name: &'static str,
    effect: Effect,
    help: &'static str,
) -> Flag {
    Flag { letter, value_name, effect, help }
}

#[rustfmt::skip]
static FLAGS: &[Flag] = {
    use {Effect::*, JobAttribute as Job};
    &[
        flag("l", "NAME=VALUE,...", Resources, "Resources, such as nodes=2:ppn=4,mem=8gb,walltime=1:30:00"),
        flag("q", "QUEUE[@SERVER]", Queue, "The queue; by default the server's default_queue"),
        flag("N", "NAME", Name, "The job's name; by default the script's"),
        flag("o", "[HOST:]PATH", Stream(Job::OutputPath), "File or directory for standard output; by default ./NAME.oNUMBER"),
        flag("e", "[HOST:]PATH", Stream(Job::ErrorPath), "File or directory for standard error; by default ./NAME.eNUMBER"),
        flag("j", "oe|eo|n", Sets(Job::JoinPath), "Join both streams in the output (oe) or the error (eo) file"),
        flag("k", "o|e|oe|n", Sets(Job::KeepFiles), "Keep these streams in your home on the node"),
        flag("t", "INDICES[%LIMIT]", Array, "An array, such as 1-100%10; each member has its own PBS_ARRAYID"),
        flag("v", "NAME[=VALUE],...", Variables, "Pass variables to the job; quote a value with commas: \"A='1,2'\""),
        flag("V", "", AllVariables, "Pass your whole environment to the job"),
        flag("d", "DIRECTORY", StartDirectory, "Start the job here, not in your home"),
        flag("w", "DIRECTORY", WorkDirectory, "PBS_O_WORKDIR; by default the current directory"),
        flag("F", "ARGUMENTS", Sets(Job::Arguments), "Arguments for the script"),
        flag("S", "SHELL", Sets(Job::Shells), "The shell that starts the script; by default your login shell"),
        flag("a", "TIME", StartTime, "Do not start before [[[[CC]YY]MM]DD]hhmm[.SS], local time"),
        flag("h", "", Switches(Job::HoldTypes, "u"), "Hold the job until qrls releases it"),
        flag("A", "ACCOUNT", Sets(Job::Account), "The account to charge"),
        flag("p", "PRIORITY", Sets(Job::Priority), "From -1024 to 1023"),
        flag("r", "y|n", Sets(Job::Rerunnable), "Whether the job may be run again after a failure"),
        flag("f", "", Switches(Job::FaultTolerant, "True"), "Mark the job as able to lose a node"),
        flag("m", "LETTERS", Sets(Job::MailPoints), "When to mail: a aborted, b begun, e ended, n never"),
        flag("M", "ADDRESS,...", Sets(Job::MailUsers), "Whom to mail"),
        flag("u", "USER", Sets(Job::UserList), "The user to run as, which can only be you"),
        flag("W", "NAME=VALUE,...", Attributes, "Other attributes, such as umask=022 or group_list=GROUP"),
        flag("c", "none", Checkpoint, "Take no checkpoints, which is the default"),
        flag("C", "PREFIX", Prefix, "What starts a directive, in place of #PBS; '' reads none"),
        flag("b", "SECONDS", Patience, "For how long to wait for a server that is restarting"),
        flag("z", "", Silent, "Do not print the job's id"),
        flag("I", "", Unsupported, "interactive jobs"),
        flag("x", "", Unsupported, "commands in interactive jobs"),
        flag("X", "", Unsupported, "X11 forwarding"),
        flag("n", "", Switches(Job::NodeExclusive, "True"), "Share the job's nodes with no other job"),
        flag("D", "PATH", Unsupported, "a different root directory"),
        flag("P", "USER", Unsupported, "submitting for another user; for PBS Pro's project, use -A"),
        flag("J", "ID", Unsupported, "choosing a job's id; for PBS Pro's arrays, use -t"),
        flag("L", "REQUEST", Unsupported, "NUMA requests; use -l nodes=N:ppn=CORES"),
        flag("T", "TYPE", Unsupported, "job types"),
        flag("K", "SECONDS", Unsupported, "a job's own kill delay; use qdel -W"),
        flag("i", "LIMIT", Unsupported, "a limit on an array's idle members"),
    ]
};

const SCRIPT: &str = "SCRIPT";

const EXAMPLES: &str =
    "Options may also stand in the script, on #PBS lines before its first command.
The command line wins over them.

Examples:
  echo hostname | qsub
  qsub -l nodes=2:ppn=8,walltime=4:00:00 job.sh
  qsub -t 1-100%10 -j oe -o logs/ sweep.sh";

/// One use of a flag.
pub struct Given {
    pub flag: &'static Flag,
    pub value: OsString,
    /// `FILE:LINE`, for a directive.
    pub place: Option<String>,
}

impl Given {
    pub fn locate(&self, stop: Stop) -> Stop {
        match &self.place {
            Some(place) => stop.at(place),
            None => stop,
        }
    }

    pub fn illegal(&self, why: impl Display) -> Stop {
        self.locate(Stop::usage(format_args!("illegal -{} value: {why}", self.flag.letter)))
    }

    pub fn text(&self) -> Outcome<&str> {
        self.value.to_str().ok_or_else(|| self.illegal("it is not UTF-8 text"))
    }

    pub fn seconds(&self) -> Outcome<Duration> {
        let seconds = self.text()?.parse().map_err(|_| self.illegal("give whole seconds"))?;
        Ok(Duration::from_secs(seconds))
    }

    /// Finds what is wrong whatever else is given, so that qsub says so before it waits for input.
    fn check(&self) -> Outcome {
        let unsupported = |what: &str| {
            let letter = self.flag.letter;
            Err(Stop::usage(format_args!(
                "-{letter} cannot be used: Torsion does not support {what}"
            )))
        };
        let attribute = match self.flag.effect {
            Effect::Sets(attribute) => attribute,
            Effect::Name if !self.value.is_empty() => JobAttribute::Name,
            Effect::Patience => return self.seconds().map(drop),
            Effect::Unsupported => return unsupported(self.flag.help),
            Effect::Checkpoint if !matches!(self.text()?, "none" | "u" | "n") => {
                return unsupported("checkpoints");
            }
            _ => return Ok(()),
        };
        let parsed = attribute.definition().kind.parse(self.text()?);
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

pub struct Grammar(Command);

impl Grammar {
    pub fn new() -> Self {
        let argument = |flag: &Flag| {
            let argument = Arg::new(flag.letter)
                .short(flag.letter.chars().next())
                .help(flag.help)
                .hide(flag.effect == Effect::Unsupported)
                .action(ArgAction::Append)
                .value_parser(value_parser!(OsString));
            match flag.value_name {
                "" => argument.num_args(0).default_missing_value(""),
                name => {
                    argument.value_name(name).allow_hyphen_values(matches!(flag.letter, "F" | "p"))
                }
            }
        };
        let script = Arg::new(SCRIPT)
            .help("The job's script; by default standard input")
            .value_parser(value_parser!(OsString));
        let command = Command::new("qsub")
            .about("Submit a script as a job, and print the job's id")
            .after_help(EXAMPLES)
            .no_binary_name(true)
            .args(FLAGS.iter().map(argument))
            .arg(script);
        Self(with_conventions(command))
    }

    /// The options, and the one word that belongs to none of them.
    pub fn parse(&mut self, words: &[OsString]) -> Outcome<(Options, Option<OsString>)> {
        let parsed = self.parse_exactly(words);
        // As a flag's value such a dash is just text; anywhere else it explains the failure.
        let stray = match &parsed {
            Ok((_, word)) => word.as_slice(),
            Err(_) => words,
        };
        let is_dashed = |word: &&str| word.starts_with(is_typographic_dash);
        match stray.iter().filter_map(|word| word.to_str()).find(is_dashed) {
            Some(word) => Err(Stop::usage(format_args!(
                "'{word}' starts with a typographic dash; retype it as a plain hyphen (-)"
            ))),
            None => parsed,
        }
    }

    fn parse_exactly(&mut self, words: &[OsString]) -> Outcome<(Options, Option<OsString>)> {
        let mut matches = self.0.try_get_matches_from_mut(words)?;
        let mut options = Options::default();
        for flag in matches.ids().filter_map(|id| FLAGS.iter().find(|flag| id == flag.letter)) {
            for value in matches.get_raw(flag.letter).into_iter().flatten() {
                let given = Given { flag, value: value.into(), place: None };
                given.check()?;
                options.0.push(given);
            }
        }
        Ok((options, matches.remove_one(SCRIPT)))
    }
}

/// What word processors and web pages turn a hyphen into.
pub fn is_typographic_dash(c: char) -> bool {
    matches!(c, '\u{2010}'..='\u{2015}' | '\u{2212}' | '\u{fe63}' | '\u{ff0d}')
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn parse(line: &str) -> Outcome<(Options, Option<OsString>)> {
        let words: Vec<_> = shlex::split(line).unwrap().into_iter().map(OsString::from).collect();
        Grammar::new().parse(&words)
    }

    pub fn spelled(options: &Options) -> Vec<String> {
        options.0.iter().map(|o| format!("{} {}", o.flag.letter, o.value.display())).collect()
    }

    #[test]
    fn options_may_follow_the_script_and_repeat() {
        let (options, script) = parse("-hV job.sh -lnodes=1 -l mem=1gb -p -5 -F '-x y'").unwrap();
        assert_eq!(spelled(&options), ["h ", "V ", "l nodes=1", "l mem=1gb", "p -5", "F -x y"]);
        assert_eq!(script.unwrap(), "job.sh");
    }

    #[test]
    fn mistakes_name_their_cause() {
        for (line, message) in [
            ("-Z", "unexpected argument '-Z' found"),
            ("-j x", "illegal -j value: \"x\" is not one of oe, eo, n"),
            ("-I", "-I cannot be used: Torsion does not support interactive jobs"),
            ("-c enabled", "-c cannot be used: Torsion does not support checkpoints"),
            ("–N x", "'–N' starts with a typographic dash; retype it as a plain hyphen (-)"),
        ] {
            assert_eq!(parse(line).err(), Some(Stop::usage(message)));
        }
    }
}
