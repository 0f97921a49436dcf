//! Turns options into a job's attributes, for qsub and for qalter.

use std::{collections::HashMap, os::unix::ffi::OsStrExt, path::Path};

use itertools::Itertools;
use torsion_proto::{
    attributes::{Attribute, JobAttribute as Job, Kind, Value},
    wire::batch::Setting,
};

use super::{
    flags::Effect,
    lists,
    options::{Given, Options},
    paths, pro, start_time,
    surroundings::Surroundings,
};
use crate::commands::shared::console::{Outcome, Stop};

/// In `-W`, but for qsub and not for the server.
pub const BLOCK: &str = "block";
/// In `-l`, with no value: the job starts in its working directory.
const START_HERE: &str = "wd";
const TASKS: &str = "Resource_List.tasks";

/// A setting, and the options that it is made of.
pub struct Sourced<'a> {
    pub setting: Setting,
    pub sources: Vec<&'a Given>,
}

/// One for each attribute and resource, in the order in which they were last set.
pub fn collect<'a>(
    options: &'a Options,
    work_directory: &Path,
    around: &Surroundings,
) -> Outcome<Vec<Sourced<'a>>> {
    let mut all: Vec<Option<Sourced>> = Vec::with_capacity(options.0.len());
    let mut positions = HashMap::new();
    let has_account = options.last(Effect::Sets(Job::Account)).is_some();
    for given in &options.0 {
        let settings = match given.flag.effect {
            Effect::ProxyOrProject => pro::proxy_or_project(given, has_account, around),
            _ => settings_of(given, options, work_directory, around),
        };
        for setting in settings? {
            let key = (setting.name.to_ascii_lowercase(), setting.resource.to_ascii_lowercase());
            let earlier = positions.insert(key, all.len()).and_then(|at| all[at].take());
            all.push(Some(merge(earlier, setting, given)));
        }
    }
    Ok(all.into_iter().flatten().collect())
}

fn merge<'a>(earlier: Option<Sourced<'a>>, setting: Setting, given: &'a Given) -> Sourced<'a> {
    let joint = |earlier: &Sourced| {
        let is_alongside = earlier.sources[0].place.is_some() == given.place.is_some();
        match (Job::named(&setting.name)?, given.flag.effect) {
            (Job::Extension, _) => Some(";"),
            (Job::StageIn | Job::StageOut, _) => Some(","),
            // The command line's replace the script's.
            (Job::Depend, _) if is_alongside => Some(","),
            (_, Effect::Tasks) if is_alongside => Some("+"),
            _ => None,
        }
    };
    match earlier.and_then(|earlier| Some((joint(&earlier)?, earlier))) {
        Some((joint, mut earlier)) => {
            earlier.setting.value.extend([joint, &setting.value]);
            earlier.sources.push(given);
            earlier
        }
        None => Sourced { setting, sources: vec![given] },
    }
}

fn settings_of(
    given: &Given,
    options: &Options,
    work_directory: &Path,
    around: &Surroundings,
) -> Outcome<Vec<Setting>> {
    let (attribute, value) = match given.flag.effect {
        Effect::Resources => return resources(given),
        Effect::Tasks => return Ok(vec![Setting::new(TASKS, given.text()?)]),
        Effect::Attributes => return attributes(given),
        Effect::ProArray => (Job::Array, pro::array(given, options)?),
        Effect::Sets(attribute) => (attribute, given.text()?.into()),
        Effect::Switches(attribute, value) => (attribute, value.into()),
        Effect::Name if !given.value.is_empty() => (Job::Name, given.text()?.into()),
        Effect::Array => (Job::Array, given.text()?.into()),
        Effect::Keep => (Job::KeepFiles, pro::kept_streams(given)?.into()),
        Effect::Stream(attribute) => {
            let path = paths::stream(given.text()?, work_directory, around);
            (attribute, path.map_err(|why| given.illegal(why))?)
        }
        Effect::StartTime => {
            let time = start_time::parse(given.text()?, &(around.now)());
            let time = time.ok_or_else(|| given.illegal("write [[[[CC]YY]MM]DD]hhmm[.SS]"))?;
            (Job::ExecutionTime, time.to_string())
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
        None if resource == START_HERE => None,
        Some(value) if !resource.is_empty() => {
            Some(Ok(Setting { resource, ..Setting::new(Job::ResourceList.name(), value) }))
        }
        _ => Some(Err(not_a_pair(given, &resource))),
    };
    let settings: Vec<Setting> = pairs(given)?.filter_map(setting).try_collect()?;
    let has = |resource| settings.iter().any(|setting| setting.resource == resource);
    match has("nodes") && has("procs") {
        true => Err(given.illegal("give either nodes or procs, not both")),
        false => Ok(settings),
    }
}

pub fn starts_in_work_directory(options: &Options) -> bool {
    let mut items = options.all(Effect::Resources).flat_map(|l| lists::items(l.value.as_bytes()));
    items.contains(&(START_HERE.as_bytes(), None))
}

fn attributes(given: &Given) -> Outcome<Vec<Setting>> {
    let mut settings: Vec<Setting> = Vec::new();
    for (name, value) in pairs(given)? {
        match (value, settings.last_mut()) {
            (Some(value), _) => settings.push(Setting::new(&name, value)),
            // The comma was inside a value, as in group_list=a,b.
            (None, Some(last)) => last.value.extend([",", &name]),
            // Torque takes `-W QOS:high` for `-W x=QOS:high`.
            (None, None) if name.contains(':') && !name.starts_with("after") => {
                settings.push(Setting::new(Job::Extension.name(), name));
            }
            (None, None) => return Err(not_a_pair(given, &name)),
        }
    }
    for Setting { name, value, .. } in &mut settings {
        match Job::named(name) {
            Some(Job::Umask) => {
                let mask = u32::from_str_radix(value, 8).ok().filter(|mask| *mask <= 0o777);
                let mask = mask.ok_or_else(|| given.illegal("a umask is octal, such as 022"))?;
                *value = mask.to_string();
            }
            Some(known @ (Job::Depend | Job::StageIn | Job::StageOut)) => {
                given.check_as(known, value)?;
            }
            _ => {}
        }
    }
    Ok(settings)
}

/// Whether `-W NAME=true` has the last word.
pub fn is_on(options: &Options, name: &str) -> Outcome<bool> {
    for given in options.all(Effect::Attributes).rev() {
        if let Some(last) = attributes(given)?.iter().rfind(|s| s.name.eq_ignore_ascii_case(name)) {
            let flag = Kind::Flag.parse(&last.value).map_err(|why| given.illegal(why.detail))?;
            return Ok(flag == Value::Flag(true));
        }
    }
    Ok(false)
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::commands::qsub::options::tests::parse;

    /// Each line of the script is one directive's options.
    pub fn options(script: &str, command_line: &str) -> Outcome<Options> {
        let mut options = Options::default();
        for (number, line) in (1..).zip(script.lines()) {
            let placed = |given| Given { place: Some(format!("a.sh:{number}")), ..given };
            options.0.extend(parse(line)?.0.0.into_iter().map(placed));
        }
        options.0.extend(parse(command_line)?.0.0);
        Ok(options)
    }

    fn shown(script: &str, command_line: &str) -> Outcome<String> {
        let options = options(script, command_line)?;
        let all = collect(&options, Path::new("/w"), &Surroundings::example())?;
        let show = |s: &Setting| format!("{}{}={}", s.name, s.resource, s.value);
        Ok(all.iter().map(|sourced| show(&sourced.setting)).join(" "))
    }

    #[test]
    fn a_later_value_replaces_an_earlier_one_but_lists_add_up() {
        let script = "-W x=A:1,depend=afterok:1\n-W B:2 -W depend=after:2\n-W stagein=a@h:b";
        assert_eq!(
            shown(script, "-W stagein=c@h:d").unwrap(),
            "x=A:1;B:2 depend=afterok:1,after:2 stagein=a@h:b,c@h:d"
        );
        assert!(shown(script, "-W depend=afterany:3").unwrap().ends_with("b depend=afterany:3"));
        assert_eq!(shown("-l MEM=bad", "-l mem=1gb,wd").unwrap(), "Resource_Listmem=1gb");
    }

    #[test]
    fn pbs_pro_is_told_from_torque() {
        for (script, command_line, expected) in [
            ("-J 1-10", "", "job_array_request=1-10"),
            ("-J 2-9:3%2", "", "job_array_request=2,5,8%2"),
            ("-J 1-9999999:1", "", "job_array_request=1-9999999"),
            ("", "-P ann:lab", "proxy_user=ann:lab"),
            ("-P p01 -k doe", "", "Account_Name=p01 Keep_Files=n"),
            ("-A a1\n-P p01", "", "Account_Name=a1"),
        ] {
            assert_eq!(shown(script, command_line).unwrap(), expected);
        }
        for wrong in [
            "-J 7",
            "-P ann -J 7.head",
            "-J 1-9:0",
            "-J 9-1:2",
            "-J 0-4000000000:2",
            "-P p01",
            "-k x",
        ] {
            assert!(shown("", wrong).is_err(), "{wrong}");
        }
    }
}
