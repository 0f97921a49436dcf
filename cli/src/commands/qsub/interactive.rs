//! What qsub does for `-I` before the job exists.

use std::{
    env,
    ffi::{OsStr, OsString},
    io::{self, IsTerminal},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::Path,
};

use torsion_proto::{
    attributes::{Attribute, JobAttribute as Job},
    wire::batch::{Setting, Submit},
};

use super::{flags::Effect, options::Options, paths, settings};
use crate::commands::shared::console::{Outcome, Stop};

pub fn is_asked_for(options: &Options) -> Outcome<bool> {
    Ok(options.last(Effect::Switches(Job::Interactive, "True")).is_some()
        || settings::is_on(options, Job::Interactive.name())?)
}

/// For a job that is not interactive.
pub fn refuse_its_flags(options: &Options) -> Outcome {
    match options.last(Effect::Command).or(options.last(Effect::Display)) {
        Some(given) => Err(given.misplaced("only works in an interactive job; add -I")),
        None => Ok(()),
    }
}

/// The line that `-x` gives to the shell. A lone word may be a whole line, as with ssh.
pub fn command(words: &[OsString], directory: &Path) -> Outcome<OsString> {
    let Some((first, rest)) = words.split_first() else {
        return Err(Stop::usage("-x needs a script or a command"));
    };
    // The job starts in another directory.
    let file = Some(paths::absolute(directory, first)).filter(|file| file.is_file());
    if file.is_none() && rest.is_empty() {
        return Ok(first.clone());
    }
    let program = file.as_ref().map_or(first.as_os_str(), |file| file.as_os_str());
    let words = [program.as_bytes()].into_iter().chain(rest.iter().map(|word| word.as_bytes()));
    shlex::bytes::try_join(words).map(OsString::from_vec).map_err(Stop::usage)
}

pub fn prepare(submit: &mut Submit, options: &Options, command: Option<&OsStr>) -> Outcome {
    if submit.settings.iter().any(|setting| Job::named(&setting.name) == Some(Job::Array)) {
        return Err(Stop::usage("interactive job can not be job array."));
    }
    let mut set = |attribute: Job, value: &str| {
        submit.settings.push(Setting::new(attribute.name(), value));
    };
    set(Job::Rerunnable, "False");
    if let Some(command) = command {
        set(Job::InteractiveCommand, &command.to_string_lossy().replace(char::is_control, " "));
    }
    if let Some(given) = options.last(Effect::Display) {
        if env::var_os("DISPLAY").is_none_or(|display| display.is_empty()) {
            return Err(given.misplaced("needs DISPLAY, which is not set; log in with ssh -X"));
        }
        set(Job::ForwardX11, "True");
    }
    if command.is_none() && !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        return Err(Stop::local(
            "standard input and output must be a terminal for interactive job submission",
        ));
    }
    // Only its directives count.
    submit.script.clear();
    Ok(())
}
