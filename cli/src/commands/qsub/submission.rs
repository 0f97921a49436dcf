//! Turns options into the request that the server gets.

use std::{
    ffi::OsString,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use jiff::Zoned;
use torsion_proto::{
    attributes::{Attribute, JobAttribute},
    limits,
    wire::batch::{Setting, Submit},
};

use super::{
    lists,
    options::{Effect, Given, Options},
    paths, start_time, variables,
};
use crate::commands::shared::console::{Outcome, Stop};

/// What a submission depends on besides its options. What costs time is asked for only if needed.
pub struct Surroundings {
    pub directory: PathBuf,
    pub environment: Vec<(OsString, OsString)>,
    pub is_directory: fn(&Path) -> bool,
    pub now: fn() -> Zoned,
}

/// All but the script.
pub fn build(
    options: &Options,
    script: Option<&Path>,
    arguments: &[OsString],
    surroundings: &Surroundings,
) -> Outcome<Submit> {
    let directory = |effect| options.last(effect).map(|given| directory(given, surroundings));
    let start_directory = directory(Effect::StartDirectory).transpose()?;
    let work_directory = directory(Effect::WorkDirectory).transpose()?;
    let work_directory =
        work_directory.as_ref().or(start_directory.as_ref()).unwrap_or(&surroundings.directory);

    let mut settings = vec![Setting::new(JobAttribute::Name.name(), default_name(script))];
    for given in &options.0 {
        settings.extend(settings_of(given, work_directory, surroundings)?);
    }
    if !arguments.is_empty() {
        let line = arguments.iter().map(|word| word.display()).join(" ");
        let line = cut(line.replace(char::is_control, " "), limits::VALUE_BYTES);
        settings.push(Setting::new(JobAttribute::SubmitArguments.name(), line));
    }
    let environment = &surroundings.environment;
    Ok(Submit {
        queue: options.last(Effect::Queue).map_or(Ok(""), Given::text)?.into(),
        settings,
        variables: variables::collect(
            options,
            environment,
            start_directory.as_deref(),
            work_directory,
        )?,
        script: Default::default(),
    })
}

/// The directive that sets the attribute which a refusal is about, if only directives do.
pub fn place_of<'a>(subject: &str, options: &'a Options, around: &Surroundings) -> Option<&'a str> {
    let subject = Setting::new(subject, "");
    let is_subject = |setting: &Setting| {
        setting.name.eq_ignore_ascii_case(&subject.name)
            && setting.resource.eq_ignore_ascii_case(&subject.resource)
    };
    let sets_it = |given: &&Given| {
        settings_of(given, &around.directory, around).is_ok_and(|all| all.iter().any(is_subject))
    };
    options.0.iter().filter(sets_it).exactly_one().ok()?.place.as_deref()
}

fn directory(given: &Given, surroundings: &Surroundings) -> Outcome<PathBuf> {
    let path = paths::absolute(&surroundings.directory, &given.value);
    match (surroundings.is_directory)(&path) {
        true => Ok(path),
        false => Err(given.illegal(format_args!("{} is not a directory", path.display()))),
    }
}

fn settings_of(
    given: &Given,
    work_directory: &Path,
    around: &Surroundings,
) -> Outcome<Vec<Setting>> {
    let (attribute, value) = match given.flag.effect {
        Effect::Resources => return resources(given),
        Effect::Attributes => return attributes(given),
        Effect::Sets(attribute) => (attribute, given.text()?.into()),
        Effect::Switches(attribute, value) => (attribute, value.into()),
        Effect::Name if !given.value.is_empty() => (JobAttribute::Name, given.text()?.into()),
        Effect::Array => (JobAttribute::Array, given.text()?.into()),
        Effect::Stream(attribute) => {
            let path = paths::stream(given.text()?, work_directory, around.is_directory);
            (attribute, path.map_err(|why| given.illegal(why))?)
        }
        Effect::StartTime => {
            let time = start_time::parse(given.text()?, &(around.now)());
            let time = time.ok_or_else(|| given.illegal("write [[[[CC]YY]MM]DD]hhmm[.SS]"))?;
            (JobAttribute::ExecutionTime, time.to_string())
        }
        _ => return Ok(Vec::new()),
    };
    Ok(vec![Setting::new(attribute.name(), value)])
}

fn pairs(given: &Given) -> Outcome<impl Iterator<Item = (String, Option<String>)>> {
    given.text()?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes.trim_ascii()).into_owned();
    let items = lists::items(given.value.as_bytes()).into_iter();
    Ok(items.map(move |(name, value)| (text(name), value.map(text))))
}

fn not_a_pair(given: &Given, item: &str) -> Stop {
    let message = format!("Cannot find an attr=value pair in comma separated value '{item}'");
    given.locate(Stop::local(message))
}

fn resources(given: &Given) -> Outcome<Vec<Setting>> {
    let setting = |(resource, value): (String, Option<String>)| match value {
        Some(value) if !resource.is_empty() => {
            Ok(Setting { resource, ..Setting::new(JobAttribute::ResourceList.name(), value) })
        }
        _ => Err(not_a_pair(given, &resource)),
    };
    pairs(given)?.map(setting).collect()
}

fn attributes(given: &Given) -> Outcome<Vec<Setting>> {
    let mut settings: Vec<Setting> = Vec::new();
    for (name, value) in pairs(given)? {
        match (value, settings.last_mut()) {
            (Some(mask), _) if JobAttribute::named(&name) == Some(JobAttribute::Umask) => {
                let mask = u32::from_str_radix(&mask, 8).ok().filter(|mask| *mask <= 0o777);
                let mask = mask.ok_or_else(|| given.illegal("a umask is octal, such as 022"))?;
                settings.push(Setting::new(&name, mask.to_string()));
            }
            (Some(value), _) => settings.push(Setting::new(&name, value)),
            // The comma was inside a value, as in group_list=a,b.
            (None, Some(last)) => last.value.extend([",", &name]),
            (None, None) => return Err(not_a_pair(given, &name)),
        }
    }
    Ok(settings)
}

fn default_name(script: Option<&Path>) -> String {
    let name =
        script.and_then(Path::file_name).map_or("STDIN".into(), |name| name.to_string_lossy());
    cut(name.replace(|c: char| c.is_whitespace() || c.is_control(), "_"), limits::NAME_BYTES)
}

fn cut(mut text: String, bytes: usize) -> String {
    text.truncate((0..=bytes).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0));
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::qsub::options::tests::parse;

    fn surroundings() -> Surroundings {
        let environment = [("HOME", "/h"), ("A", "1"), ("F%%", "() {\n :\n}"), ("PBS_O_HOST", "x")];
        Surroundings {
            directory: "/w".into(),
            environment: environment.map(|(name, value)| (name.into(), value.into())).into(),
            is_directory: |path| path.ends_with("run"),
            now: || jiff::Timestamp::UNIX_EPOCH.to_zoned(jiff::tz::TimeZone::UTC),
        }
    }

    fn submit(line: &str) -> Outcome<Submit> {
        let (options, script) = parse(line)?;
        build(&options, script.as_deref().map(Path::new), &["a\nb".into()], &surroundings())
    }

    #[test]
    fn options_become_settings() {
        let line = "'d/my job' -h -a 0001 -d run -o o -l 'mem = 1G, nodes=1:ppn=2' -q b \
                    -W umask=027,group_list=a,b";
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
        let variables = submit("-v \"A='2,3',UNSET\" -V -d run").unwrap().variables;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        assert_eq!(
            variables.iter().map(|v| format!("{}={}", text(&v.name), text(&v.value))).join("|"),
            "PBS_O_HOME=/h|PBS_O_INITDIR=/w/run|HOME=/h|F%%=() {\n :\n}|A=2,3|UNSET=|PBS_O_WORKDIR=/w/run"
        );
    }

    #[test]
    fn bad_values_are_explained() {
        assert_eq!(submit("-d /x"), Err(Stop::usage("illegal -d value: /x is not a directory")));
        let message = "Cannot find an attr=value pair in comma separated value 'wd'";
        assert_eq!(submit("-l wd"), Err(Stop::local(message)));
        assert!(submit("-W umask=8").is_err() && submit("-v A=1,2").is_err());
    }

    #[test]
    fn a_refusal_is_traced_to_its_directive() {
        let (mut options, _) = parse("-l mem=x -l walltime=1").unwrap();
        options.0[0].place = Some("a.sh:3".into());
        assert_eq!(place_of("Resource_List.mem", &options, &surroundings()), Some("a.sh:3"));
        assert_eq!(place_of("Resource_List.walltime", &options, &surroundings()), None);
    }

    #[test]
    fn a_long_name_is_cut_between_characters() {
        assert_eq!(cut("aé".into(), 2), "a");
        assert_eq!(cut("aé".into(), 9), "aé");
    }
}
