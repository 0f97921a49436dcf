//! The calls that change something.

use std::{
    ffi::c_int,
    fs::File,
    os::unix::ffi::OsStringExt,
    path::{self, Path},
};

use jiff::{civil::DateTime, tz::TimeZone};
use torsion_client::{Client, script};
use torsion_proto::{
    Code, Refusal,
    attributes::{Attribute, JobAttribute as Job},
    wire::batch::{
        Control, Manage, Object, Setting, Submit, Variable, change,
        control::{Action, Alter, Delete, Holds, Remark},
        manage::Verb,
        setting::Operation,
        shutdown::Manner,
    },
};

use super::{Entry, Failure, operator};

/// The name of the queue, where it is given as an attribute.
pub const DESTINATION: &str = "destination";
const WORK_DIRECTORY: &str = "PBS_O_WORKDIR";

pub fn submit(
    client: &mut Client,
    entries: &[Entry],
    script: &Path,
    destination: &str,
) -> Result<String, Failure> {
    let script = read_script(script).map_err(|why| Code::BadScript.because(why))?;
    let Alter { settings: given, mut variables } = alteration(entries)?;
    let mut settings = vec![Setting::new(Job::Name.name(), "none")];
    let (mut queue, mut directory) = (destination.to_owned(), ".".to_owned());
    for setting in given.into_iter().filter(|setting| !setting.value.is_empty()) {
        match Job::named(&setting.name) {
            None if setting.name == DESTINATION && queue.is_empty() => queue = setting.value,
            None if setting.name == DESTINATION => {}
            Some(Job::WorkDirectory) => directory = setting.value,
            // The server knows.
            Some(Job::SubmitHost) => {}
            _ => settings.push(setting),
        }
    }
    // Relative paths mean nothing without it.
    if let Some(named) = variables.extract_if(.., |v| v.name == WORK_DIRECTORY).last() {
        directory = String::from_utf8_lossy(&named.value).into_owned();
    }
    let directory = path::absolute(directory)
        .map_err(|error| Code::BadValue.because(error.to_string()).about(WORK_DIRECTORY))?;
    variables.push(Variable::new(WORK_DIRECTORY, directory.into_os_string().into_vec()));

    let queue = client.resolve(Object::Queue, &queue)?.into();
    let submit = Submit { queue, settings, variables, script: script.into() };
    Ok(client.change(change::Kind::Submit(submit))?.job_id)
}

fn read_script(path: &Path) -> Result<Vec<u8>, String> {
    if path.as_os_str().is_empty() {
        return Ok(Vec::new());
    }
    let read = File::open(path).and_then(script::read_bounded);
    script::clean(read.map_err(|error| format!("{}: {error}", path.display()))?)
}

pub fn alteration(entries: &[Entry]) -> Result<Alter, Failure> {
    let mut alter = Alter::default();
    for entry in entries {
        match Job::named(&entry.name) {
            Some(Job::Variables) => alter.variables.extend(variables(&entry.value)?),
            Some(Job::ExecutionTime) => alter.settings.push(in_epoch_seconds(entry.setting()?)),
            _ => alter.settings.push(entry.setting()?),
        }
    }
    Ok(alter)
}

/// pbs-drmaa writes a time as `qsub -a` takes it.
fn in_epoch_seconds(setting: Setting) -> Setting {
    let time = DateTime::strptime("%Y%m%d%H%M.%S", &setting.value);
    match time.and_then(|time| TimeZone::system().to_timestamp(time)) {
        Ok(time) => Setting { value: time.as_second().to_string(), ..setting },
        Err(_) => setting,
    }
}

/// `NAME=VALUE,...`. A comma is part of a value after a backslash, or if no `=` follows it.
fn variables(list: &[u8]) -> Result<Vec<Variable>, Refusal> {
    let mut found: Vec<(&[u8], Vec<u8>)> = Vec::new();
    for item in list.split(|&byte| byte == b',') {
        let last = found.last_mut().map(|(_, value)| value);
        match (last, item.iter().position(|&byte| byte == b'=')) {
            (Some(value), _) if value.ends_with(b"\\") => {
                value.pop();
                value.extend(b",".iter().chain(item));
            }
            (_, Some(at)) => found.push((item[..at].trim_ascii(), item[at + 1..].into())),
            _ if item.is_empty() => {}
            (Some(value), None) => value.extend(b",".iter().chain(item)),
            (None, None) => {
                return Err(Code::BadValue
                    .because("write NAME=VALUE")
                    .about(Job::Variables.name()));
            }
        }
    }
    Ok(found.into_iter().map(|(name, value)| Variable::new(name.to_vec(), value)).collect())
}

pub fn control(
    client: &mut Client,
    jobs: &[&str],
    extension: &str,
    action: Action,
) -> Result<(), Failure> {
    if jobs.iter().any(|job| job.trim().is_empty()) {
        return Err(Failure::Missing("the job's id"));
    }
    let control = Control {
        jobs: jobs.iter().map(|job| job.trim().into()).collect(),
        members: extension.strip_prefix("array_range=").unwrap_or_default().into(),
        action: Some(action),
    };
    let mut done = client.change(change::Kind::Control(control))?;
    done.refusals.pop().map_or(Ok(()), |refusal| Err(refusal.into()))
}

pub fn delete(client: &mut Client, job: &str, extension: &str) -> Result<(), Failure> {
    let (mut job, mut delete) = (job, Delete::default());
    match extension.split_once('=').unwrap_or((extension, "")) {
        ("deldelay", seconds) => {
            let wrong = |_| Code::InvalidRequest.because("deldelay= takes whole seconds");
            delete.delay = Some(seconds.trim().parse().map_err(wrong)?);
        }
        ("delpurge", _) => delete.purge = true,
        ("purgecomplete", _) => (job, delete.purge) = ("completed", true),
        ("delasync" | "array_range", _) => {}
        _ => delete.message = extension.into(),
    }
    control(client, &[job], extension, Action::Delete(delete))
}

pub fn holds(types: String) -> Holds {
    Holds { types: if types.is_empty() { "u".into() } else { types } }
}

pub fn relocate(client: &mut Client, job: &str, destination: &str) -> Result<(), Failure> {
    let queue = client.resolve(Object::Queue, destination)?.into();
    control(client, &[job], "", Action::Move(queue))
}

/// `files` is `MSG_OUT`, `MSG_ERR` or both.
pub fn remark(files: c_int, text: String) -> Action {
    Action::Remark(Remark {
        text,
        to_output: files & 1 != 0,
        to_error: files & 2 != 0 || files == 0,
    })
}

pub fn manage(
    client: &mut Client,
    command: c_int,
    object: c_int,
    name: &str,
    entries: &[Entry],
) -> Result<(), Failure> {
    const CREATE: c_int = 0;
    const DELETE: c_int = 1;
    const SET: c_int = 2;
    const UNSET: c_int = 3;
    let invalid = |what: &str| Err(Code::InvalidRequest.because(format!("no such {what}")).into());
    let object = match (object, command) {
        (0, _) => Object::Server,
        (1, _) => Object::Queue,
        (2, DELETE) => return delete(client, name, ""),
        (2, SET) => return control(client, &[name], "", Action::Alter(alteration(entries)?)),
        (3, _) => Object::Node,
        _ => return invalid("type of object for this command"),
    };
    let verb = match command {
        CREATE => Verb::Create,
        DELETE => Verb::Delete,
        SET | UNSET => Verb::Set,
        _ => return invalid("command"),
    };
    let setting = |entry: &Entry| {
        let operation = match (command, entry.operator) {
            (UNSET, _) | (_, operator::UNSET) => Operation::Unset,
            (_, operator::INCR) => Operation::Add,
            (_, operator::DECR) => Operation::Remove,
            _ => Operation::Set,
        };
        entry.setting().map(|setting| setting.with(operation))
    };
    let manage = Manage {
        verb: verb.into(),
        object: object.into(),
        name: client.resolve(object, name)?.into(),
        settings: entries.iter().map(setting).collect::<Result<_, _>>()?,
    };
    Ok(client.change(change::Kind::Manage(manage)).map(drop)?)
}

pub fn terminate(client: &mut Client, manner: c_int) -> Result<(), Failure> {
    const IMMEDIATE: c_int = 0;
    Ok(client.shutdown(if manner == IMMEDIATE { Manner::Immediate } else { Manner::Quick })?)
}
