//! Turns options into the request that the server gets.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use torsion_proto::{
    attributes::{Attribute, JobAttribute as Job},
    limits,
    wire::batch::{Setting, Submit},
};

use super::{
    flags::Effect,
    options::{Given, Options},
    paths,
    settings::{self, BLOCK, Sourced},
    surroundings::Surroundings,
    variables,
};
use crate::commands::shared::console::Outcome;

/// All but the script; and where the settings are from, in case one is refused.
pub fn build<'a>(
    options: &'a Options,
    script: Option<&Path>,
    arguments: &[OsString],
    around: &Surroundings,
) -> Outcome<(Submit, Vec<Sourced<'a>>)> {
    let directory = |effect| options.last(effect).map(|given| directory(given, around));
    let start_directory = directory(Effect::StartDirectory).transpose()?;
    let root_directory = directory(Effect::RootDirectory).transpose()?;
    let work_directory = directory(Effect::WorkDirectory).transpose()?;
    let work_directory =
        work_directory.as_ref().or(start_directory.as_ref()).unwrap_or(&around.directory);
    let start_directory = (start_directory.as_deref())
        .or_else(|| settings::starts_in_work_directory(options).then_some(work_directory));

    let mut sourced = settings::collect(options, work_directory, around)?;
    sourced.retain(|sourced| !sourced.setting.name.eq_ignore_ascii_case(BLOCK));
    let mut settings = vec![Setting::new(Job::Name.name(), default_name(script))];
    if around.site.output_host.is_some()
        && let Ok(directory) = paths::stream("./", work_directory, around)
    {
        settings
            .extend([Job::OutputPath, Job::ErrorPath].map(|s| Setting::new(s.name(), &directory)));
    }
    settings.extend(sourced.iter().map(|sourced| sourced.setting.clone()));
    if !arguments.is_empty() {
        let line = arguments.iter().map(|word| word.display()).join(" ");
        let line = cut(line.replace(char::is_control, " "), limits::VALUE_BYTES);
        settings.push(Setting::new(Job::SubmitArguments.name(), line));
    }
    let directories =
        [("PBS_O_INITDIR", start_directory), ("PBS_O_ROOTDIR", root_directory.as_deref())];
    let submit = Submit {
        queue: options.last(Effect::Queue).map_or(Ok(""), Given::text)?.trim().into(),
        settings,
        variables: variables::collect(options, around, directories, work_directory)?,
        script: Default::default(),
    };
    Ok((submit, sourced))
}

fn directory(given: &Given, around: &Surroundings) -> Outcome<PathBuf> {
    let path = paths::absolute(&around.directory, &given.value);
    match around.site.trusts_directories || (around.is_directory)(&path) {
        true => Ok(path),
        false if given.value.as_encoded_bytes().starts_with(b"$") => {
            Err(given.illegal("variables are not expanded here; write . for the current directory"))
        }
        false => Err(given.illegal(format_args!("{} is not a directory", path.display()))),
    }
}

fn default_name(script: Option<&Path>) -> String {
    let name =
        script.and_then(Path::file_name).map_or("STDIN".into(), |name| name.to_string_lossy());
    cut(name.replace(|c: char| c.is_whitespace() || c.is_control(), "_"), limits::NAME_BYTES)
}

fn cut(mut text: String, bytes: usize) -> String {
    text.truncate(text.floor_char_boundary(bytes));
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::{qsub::options::tests::parse, shared::console::Stop};

    fn submit(line: &str) -> Outcome<Submit> {
        let (options, script) = parse(line)?;
        let script = script.first().map(Path::new);
        Ok(build(&options, script, &["a\nb".into()], &Surroundings::example())?.0)
    }

    #[test]
    fn options_become_settings() {
        let line = "'d/my job' -h -a 0001 -d run -o o -l 'mem = 1G, nodes=1:ppn=2' -q b \
                    -W umask=027,block=true,group_list=a,b";
        let submit = submit(line).unwrap();
        let expected = [
            ("Job_Name", "my_job"),
            ("Hold_Types", "u"),
            ("Execution_Time", "60"),
            ("Output_Path", "/w/run/o"),
            ("Resource_List.mem", "1G"),
            ("Resource_List.nodes", "1:ppn=2"),
            ("umask", "23"),
            ("group_list", "a,b"),
            ("submit_args", "a b"),
        ];
        assert_eq!(submit.settings, expected.map(|(name, value)| Setting::new(name, value)));
        assert_eq!(submit.queue, "b");
    }

    #[test]
    fn named_variables_win_over_the_environment() {
        let variables = submit("-v \"A='2,3',UNSET\" -V -d run -D /run").unwrap().variables;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        assert_eq!(
            variables.iter().map(|v| format!("{}={}", text(&v.name), text(&v.value))).join("|"),
            "PBS_O_HOME=/h|PBS_O_INITDIR=/w/run|PBS_O_ROOTDIR=/run|HOME=/h|F%%=() {\n :\n}|A=2,3|UNSET=|PBS_O_WORKDIR=/w/run"
        );
    }

    #[test]
    fn bad_values_are_explained() {
        assert_eq!(submit("-d /x"), Err(Stop::usage("illegal -d value: /x is not a directory")));
        let message = "Cannot find an attr=value pair in comma separated value 'walltime'";
        assert_eq!(submit("-l walltime"), Err(Stop::local(message)));
        assert!(submit("-W umask=8").is_err() && submit("-v A=1,2").is_err());
    }

    #[test]
    fn a_long_name_is_cut_between_characters() {
        assert_eq!(cut("aé".into(), 2), "a");
        assert_eq!(cut("aé".into(), 9), "aé");
    }
}
