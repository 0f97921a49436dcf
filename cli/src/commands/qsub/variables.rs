//! The variables that a job takes along.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use itertools::Itertools;
use torsion_proto::wire::batch::Variable;

use super::{flags::Effect, lists, options::Options, surroundings::Surroundings};
use crate::commands::shared::console::Outcome;

const ORIGIN_PREFIX: &[u8] = b"PBS_O_";
const FROM_ORIGIN: [&str; 7] = [
    "PBS_O_HOME",
    "PBS_O_LOGNAME",
    "PBS_O_PATH",
    "PBS_O_MAIL",
    "PBS_O_SHELL",
    "PBS_O_TZ",
    "PBS_O_LANG",
];

type Borrowed<'a> = (&'a [u8], &'a [u8]);

pub fn collect(
    options: &Options,
    around: &Surroundings,
    directories: [(&'static str, Option<&Path>); 2],
    work_directory: &Path,
) -> Outcome<Vec<Variable>> {
    let mut found: Vec<Borrowed> = Vec::new();
    for name in FROM_ORIGIN.map(str::as_bytes) {
        found.extend(look_up(around, &name[ORIGIN_PREFIX.len()..]).map(|value| (name, value)));
    }
    let uid = around.site.sends_uid.then(|| nix::unistd::getuid().to_string());
    if let Some(uid) = &uid {
        found.push((b"PBS_O_UID", uid.as_bytes()));
    }
    for (name, directory) in directories {
        found.extend(directory.map(|path| (name.as_bytes(), path.as_os_str().as_bytes())));
    }
    if options.last(Effect::AllVariables).is_some() {
        // Inside a job, these describe that job and not this one.
        let is_stale =
            |name: &[u8]| name.starts_with(ORIGIN_PREFIX) || name.starts_with(b"PBS_ARRAY");
        found.extend(environment(around).filter(|(name, _)| !is_stale(name)));
    }
    found.extend(named(options, around)?);
    found.push((b"PBS_O_WORKDIR", work_directory.as_os_str().as_bytes()));
    Ok(owned(found))
}

/// Those of `-v`.
pub fn named<'a>(options: &'a Options, around: &'a Surroundings) -> Outcome<Vec<Borrowed<'a>>> {
    let mut found = Vec::new();
    for given in options.all(Effect::Variables) {
        for (name, value) in lists::items(given.value.as_bytes()) {
            let value = value.or_else(|| look_up(around, name));
            if name.is_empty() || (value.is_none() && !is_identifier(name)) {
                return Err(given.illegal(format_args!(
                    "'{}' is not a variable's name; quote a value that has commas: \"A='1,2'\"",
                    OsStr::from_bytes(name).display()
                )));
            }
            found.push((name, value.unwrap_or_default()));
        }
    }
    Ok(found)
}

/// The last of each name.
pub fn owned(found: Vec<Borrowed>) -> Vec<Variable> {
    let latest = found.into_iter().rev().unique_by(|(name, _)| *name);
    let mut variables =
        latest.map(|(name, value)| Variable::new(name.to_vec(), value.to_vec())).collect_vec();
    variables.reverse();
    variables
}

fn environment(around: &Surroundings) -> impl Iterator<Item = Borrowed<'_>> {
    around.environment.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()))
}

fn look_up<'a>(around: &'a Surroundings, wanted: &[u8]) -> Option<&'a [u8]> {
    environment(around).find(|(name, _)| *name == wanted).map(|(_, value)| value)
}

fn is_identifier(name: &[u8]) -> bool {
    !name.first().is_some_and(u8::is_ascii_digit)
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
}
