//! The checks that qsub's and qalter's requests share, and what must be looked up for them.

use std::{collections::HashMap, sync::Arc};

use torsion_proto::{
    Code, JobNumber, Refusal,
    attributes::{
        Access, Attribute, Dependencies, JobAttribute as J, Kind, ServerAttribute, Settings, Value,
    },
    host::{self, accounts::Account},
    limits,
    resources::{Resource, ResourceList},
    wire::batch::{Change, Setting, Variable, change, control::Action},
};

use super::Caller;
use crate::{
    model::Origin,
    state::{Entry, State},
};

const MOST_SETTINGS: usize = 1024;
/// The server says these itself.
const OWN_VARIABLES: [&str; 4] = ["PBS_O_QUEUE", "PBS_O_HOST", "PBS_O_SERVER", "PBS_ARRAYID"];

/// What the edge has found for a change, since the machine reads neither disks nor directories.
#[derive(Default)]
pub struct Lookups {
    /// Jobs that it depends on, but that are not in memory; `None` if not in history either.
    pub archived: HashMap<JobNumber, Option<Entry>>,
    /// The user of `qsub -P`.
    pub proxy: Option<Arc<Account>>,
}

impl Lookups {
    pub fn jobs_for(change: &Change) -> Vec<JobNumber> {
        let list = last_of(change, J::Depend).and_then(|setting| dependencies_in(setting).ok());
        list.unwrap_or_default().jobs.iter().map(|dependency| dependency.job.number()).collect()
    }

    pub fn user_for(change: &Change) -> Option<&str> {
        let name = last_of(change, J::ProxyUser)?.value.trim().split(':').next();
        name.filter(|name| Kind::Word.parse(name).is_ok())
    }
}

fn last_of(change: &Change, attribute: J) -> Option<&Setting> {
    let settings = match change.kind.as_ref()? {
        change::Kind::Submit(submit) => &submit.settings,
        change::Kind::Control(control) => match control.action.as_ref()? {
            Action::Alter(alter) => &alter.settings,
            _ => return None,
        },
        _ => return None,
    };
    settings.iter().rfind(|setting| setting.name.eq_ignore_ascii_case(attribute.name()))
}

pub fn dependencies_in(setting: &Setting) -> Result<Dependencies, Refusal> {
    match Kind::Depend.parse(&setting.value)? {
        Value::Depend(list) => Ok(*list),
        _ => Ok(Dependencies::default()),
    }
}

/// `Resource_List.mem`
pub fn name_of(setting: &Setting) -> String {
    let dot = if setting.resource.is_empty() { "" } else { "." };
    format!("{:.64}{dot}{:.64}", setting.name, setting.resource)
}

pub fn check_count(settings: &[Setting]) -> Result<(), Refusal> {
    match settings.len() > MOST_SETTINGS {
        true => Err(Code::InvalidRequest.because(format!("at most {MOST_SETTINGS} settings"))),
        false => Ok(()),
    }
}

/// Takes out the resources that only the server's `extra_resc` knows.
pub fn sort_extra(
    state: &State,
    mut settings: Vec<Setting>,
) -> Result<(Vec<Setting>, Vec<Setting>), Refusal> {
    let known = state.server.list(ServerAttribute::ExtraResources);
    let is_extra = |setting: &mut Setting| {
        known.contains(&setting.resource)
            && J::named(&setting.name) == Some(J::ResourceList)
            && Resource::named(&setting.resource).is_none()
    };
    let mut extra: Vec<_> = settings.extract_if(.., is_extra).collect();
    for setting in &mut extra {
        let value = Kind::Word.parse(&setting.value).map_err(|why| why.about(name_of(setting)))?;
        setting.value = value.to_string();
    }
    Ok((settings, extra))
}

pub fn check_resource(setting: &Setting) -> Result<(), Refusal> {
    let resource = Some(&setting.resource).filter(|name| !name.is_empty());
    match resource.and_then(|name| Resource::named(name)).map(|known| known.definition().access) {
        None | Some(Access::Owner) => Ok(()),
        _ => {
            Err(Code::ReadOnly.because("it follows from nodes= or procs=").about(name_of(setting)))
        }
    }
}

pub fn take_resources(settings: &mut Settings<J>) -> ResourceList {
    match settings.unset(J::ResourceList) {
        Some(Value::Resources(list)) => *list,
        _ => ResourceList::default(),
    }
}

pub fn size_of(variable: &Variable) -> usize {
    variable.name.len() + variable.value.len() + 2
}

pub fn check_variables(variables: &[Variable]) -> Result<(), Refusal> {
    let refuse = |why: String| Err(Code::BadValue.because(why).about(J::Variables.name()));
    if variables.iter().map(size_of).sum::<usize>() > limits::VARIABLES_BYTES {
        return refuse(format!("a job's variables have at most {} bytes", limits::VARIABLES_BYTES));
    }
    for variable @ Variable { name, value } in variables {
        let shown = name[..name.len().min(64)].escape_ascii();
        if name.is_empty() || name.contains(&b'=') || name.contains(&0) || value.contains(&0) {
            return refuse(format!("\"{shown}\" cannot be put in an environment"));
        }
        if size_of(variable) > limits::VARIABLE_BYTES {
            let most = limits::VARIABLE_BYTES;
            return refuse(format!("{shown} is over the {most} bytes that Linux allows"));
        }
        let is_directory = *name == Origin::WORK_DIRECTORY || *name == Origin::START_DIRECTORY;
        if is_directory && !str::from_utf8(value).is_ok_and(|path| path.starts_with('/')) {
            return refuse(format!("{shown} must be an absolute path in UTF-8"));
        }
    }
    Ok(())
}

/// Splits the variables into the `PBS_O_` ones and the private rest.
pub fn sort_variables(mut variables: Vec<Variable>) -> (Vec<Variable>, Vec<Variable>) {
    variables.retain(|variable| !OWN_VARIABLES.iter().any(|own| variable.name == own));
    variables.into_iter().partition(|variable| variable.name.starts_with(b"PBS_O_"))
}

/// `user` is the job's owner.
pub fn check_settings(user: &str, settings: &mut Settings<J>) -> Result<(), Refusal> {
    let refuse = |attribute: J, why: &str| Err(Code::BadValue.because(why).about(attribute.name()));
    if let Some(other) =
        settings.list(J::UserList).iter().find(|u| u.split('@').next() != Some(user))
    {
        return Err(Code::BadUser.because(format!("{user} cannot run a job as {other}")));
    }
    if settings.text(J::Arguments).is_some_and(|arguments| shlex::split(arguments).is_none()) {
        return refuse(J::Arguments, "a quote is not closed");
    }
    // Scripts are full of placeholders such as $USER@host. Those are kept, and get no mail.
    let is_hostile = |to: &&String| to.starts_with(['-', '|', '/']);
    if let Some(bad) = settings.list(J::MailUsers).iter().find(is_hostile) {
        return refuse(J::MailUsers, &format!("{bad:?} is not a mail address"));
    }
    if settings.text(J::JobType).is_some_and(|name| name.contains('/')) {
        return refuse(J::JobType, "it cannot hold a slash");
    }
    if settings.is_on(J::Interactive) {
        if settings.get(J::Array).is_some() {
            return Err(Code::BadArray.because("an interactive job cannot be an array"));
        }
        settings.set(J::Rerunnable, Value::Flag(false));
    }
    Ok(())
}

pub fn group_for<'a>(caller: &'a Caller, wanted: &[String]) -> Result<&'a str, Refusal> {
    let account = &caller.account;
    let Some(wanted) = host::choose_for(wanted, &caller.host) else {
        return Ok(&account.primary_group.name);
    };
    match account.groups.iter().find(|group| group.name == wanted) {
        Some(group) => Ok(&group.name),
        None => Err(Code::BadGroup.because(format!(
            "user {} is not a member of group {wanted} in server password file",
            account.name
        ))),
    }
}
