//! The variables that a job takes along.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use itertools::Itertools;
use torsion_proto::wire::batch::Variable;

use super::{
    lists,
    options::{Effect, Options},
};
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

pub fn collect(
    options: &Options,
    environment: &[(OsString, OsString)],
    start_directory: Option<&Path>,
    work_directory: &Path,
) -> Outcome<Vec<Variable>> {
    let environment = environment.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
    let look_up =
        |wanted: &[u8]| environment.clone().find(|(name, _)| *name == wanted).map(|v| v.1);

    let mut found: Vec<(&[u8], &[u8])> = Vec::new();
    for name in FROM_ORIGIN.map(str::as_bytes) {
        found.extend(look_up(&name[ORIGIN_PREFIX.len()..]).map(|value| (name, value)));
    }
    if let Some(directory) = start_directory {
        found.push((b"PBS_O_INITDIR", directory.as_os_str().as_bytes()));
    }
    if options.last(Effect::AllVariables).is_some() {
        // Inside a job, these describe that job's submission and not this one.
        found.extend(environment.clone().filter(|(name, _)| !name.starts_with(ORIGIN_PREFIX)));
    }
    for given in options.all(Effect::Variables) {
        for (name, value) in lists::items(given.value.as_bytes()) {
            let value = value.or_else(|| look_up(name));
            if name.is_empty() || (value.is_none() && !is_identifier(name)) {
                return Err(given.illegal(format_args!(
                    "'{}' is not a variable's name; quote a value that has commas: \"A='1,2'\"",
                    OsStr::from_bytes(name).display()
                )));
            }
            found.push((name, value.unwrap_or_default()));
        }
    }
    found.push((b"PBS_O_WORKDIR", work_directory.as_os_str().as_bytes()));

    let latest = found.into_iter().rev().unique_by(|(name, _)| *name);
    let mut variables =
        latest.map(|(name, value)| Variable::new(name.to_vec(), value.to_vec())).collect_vec();
    variables.reverse();
    Ok(variables)
}

fn is_identifier(name: &[u8]) -> bool {
    !name.first().is_some_and(u8::is_ascii_digit)
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
}
