//! qalter's command line, which has most of qsub's flags.

use std::ffi::OsString;

use clap::{Arg, Command};
use torsion_proto::{
    attributes::{Attribute, JobAttribute},
    wire::batch::{Setting, control::Alter},
};

use super::{
    flags::{self, Effect},
    options::{Given, Grammar},
    settings,
    site::Site,
    surroundings::Surroundings,
    variables,
};
use crate::commands::shared::console::{Outcome, Stop};

const EXAMPLES: &str = "Examples:
  qalter -l walltime=8:00:00 17
  qalter -t 2-5 -l mem=4gb '20[]'      only these members
  qalter -t %10 '20[]'                 let 10 members run at once";

fn grammar() -> Grammar {
    let command = Command::new("qalter")
        .about("Change jobs that were submitted, with the options of qsub")
        .after_help(EXAMPLES);
    let jobs = Arg::new("").value_name("JOB").required(true).help("Such as 17, '20[]' or '20[3]'");
    Grammar::new(command, jobs, flags::of_qalter().collect())
}

pub fn definition() -> Command {
    grammar().into_definition()
}

pub struct Alteration {
    pub alter: Alter,
    /// Of arrays; empty for all.
    pub members: String,
    /// As typed.
    pub jobs: Vec<String>,
}

impl Alteration {
    pub fn read(words: &[OsString]) -> Outcome<Self> {
        let (options, jobs) = grammar().parse(words.get(1..).unwrap_or_default())?;

        let around = Surroundings::here(Site::default())?;
        let sourced = settings::collect(&options, &around.directory, &around)?;
        let mut settings: Vec<_> = sourced.into_iter().map(|sourced| sourced.setting).collect();
        let array = options.last(Effect::Members).map_or(Ok(""), Given::text)?;
        let (members, limit) = array.split_at(array.find('%').unwrap_or(array.len()));
        if !limit.is_empty() {
            settings.push(Setting::new(JobAttribute::Array.name(), limit));
        }
        let variables = variables::owned(variables::named(&options, &around)?);
        if settings.is_empty() && variables.is_empty() {
            return Err(Stop::usage(
                "nothing to change; give an option, such as -l walltime=1:00:00",
            ));
        }
        let jobs = jobs.iter().map(|job| job.to_string_lossy().into_owned()).collect();
        Ok(Self { alter: Alter { settings, variables }, members: members.into(), jobs })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::qsub::options::tests::words;

    #[test]
    fn only_what_is_typed_is_changed() {
        let Alteration { alter, members, jobs } =
            Alteration::read(&words("qalter -q -h uo -l mem=1gb -t 2-3%4 -v A=1 7[] 8")).unwrap();
        let expected =
            [("Hold_Types", "uo"), ("Resource_List.mem", "1gb"), ("job_array_request", "%4")];
        assert_eq!(alter.settings, expected.map(|(name, value)| Setting::new(name, value)));
        assert_eq!((alter.variables.len(), members.as_str()), (1, "2-3"));
        assert_eq!(jobs, ["7[]", "8"]);
        assert!(Alteration::read(&words("qalter 7")).is_err());
    }
}
