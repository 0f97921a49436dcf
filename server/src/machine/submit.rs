//! `qsub`. Every check comes before the first write, so a refusal leaves nothing behind.

use bytes::Bytes;
use prost::Message;
use torsion_proto::{
    Code, Indices, Refusal,
    attributes::{Access, Attribute, JobAttribute as J, ServerAttribute as S, Settings, Value},
    host, limits,
    resources::{Resource, ResourceList},
    wire::{
        batch::{Done, Submit, Variable},
        store,
    },
};
use torsion_scheduler::Credentials;

use super::{Caller, Machine, admission::Applicant};
use crate::{
    accounting,
    model::{BlobId, Hold, Job, Needs, Origin, wishes_in},
    state::Write,
    store::Key,
};

/// The server says these itself.
const OWN_VARIABLES: [&str; 4] = ["PBS_O_QUEUE", "PBS_O_HOST", "PBS_O_SERVER", "PBS_ARRAYID"];

impl Machine {
    pub(super) fn submit(&mut self, caller: &Caller, submit: Submit) -> Result<Done, Refusal> {
        self.check_submitter(caller)?;
        check_script(&submit.script)?;
        let (public, private) = sort_variables(submit.variables)?;
        let mut settings = Settings::<J>::from_wire(&submit.settings)?;
        settings
            .iter()
            .try_for_each(|(attribute, _)| caller.require_to_set(&self.state, attribute))?;
        check_settings(caller, &settings)?;
        let group = group_for(caller, settings.list(J::GroupList))?;
        let members = self.limit_array(&mut settings)?;
        let mut holds: [Indices; 3] = Default::default();
        if let Some(letters) = settings.unset(J::HoldTypes) {
            for hold in self.permitted_holds(caller, &letters.to_string())? {
                holds[hold as usize] = members.clone();
            }
        }

        let asked = take_resources(&mut settings)?;
        let applicant = Applicant { state: &self.state, caller, group, members: members.len() };
        let (queue, resources) = applicant.admit(&submit.queue, asked)?;
        let wishes = wishes_in(&resources, &settings)?;
        let needs = Needs::new(resources, wishes)?;

        let fields = format!("queue={queue}");
        let who = Credentials {
            user: caller.account.name.as_str().into(),
            group: group.into(),
            account: settings.text(J::Account).map(Into::into),
            queue,
        };
        self.check_policy(&who, &needs)?;
        let private = (!private.is_empty()).then_some(store::Variables { variables: private });
        let job = Job {
            number: self.state.next_job_number,
            origin: Origin::new(who, caller.host.to_string(), &public),
            needs,
            settings,
            script: self.keep_blob(submit.script),
            variables: private.map(|private| self.keep_blob(private.encode_to_vec().into())),
            created: self.now,
            modified: self.now,
            eligible: None,
            deferred: false,
            holds,
        };
        let name = job.whole();
        self.write(Write::NextJobNumber(job.number + 1));
        self.write(Write::Job(job.touched(self.now)));
        self.account(accounting::Kind::Queued, name, fields);
        Ok(Done { job_id: self.state.full_id(name), ..Done::default() })
    }

    pub(super) fn permitted_holds(
        &self,
        caller: &Caller,
        letters: &str,
    ) -> Result<Vec<Hold>, Refusal> {
        J::HoldTypes
            .definition()
            .kind
            .parse(letters)
            .map_err(|why| why.about(J::HoldTypes.name()))?;
        let permit = |hold: Hold| caller.require(&self.state, hold.access()).map(|()| hold);
        Hold::named_in(letters).map(permit).collect()
    }

    fn check_submitter(&self, caller: &Caller) -> Result<(), Refusal> {
        let server = &self.state.server;
        if caller.account.uid == 0 && !caller.is_in(server.list(S::Roots)) {
            return Err(
                Code::BadUser.because("root may submit only if the server's acl_roots says so")
            );
        }
        if server.is_on(S::UserAclEnabled) && !caller.is_in(server.list(S::Users)) {
            let why = format!("{} is not in the server's acl_users", caller.requestor());
            return Err(Code::Unauthorized.because(why));
        }
        Ok(())
    }

    /// Applies the server's limits on arrays, and returns the job's members.
    fn limit_array(&self, settings: &mut Settings<J>) -> Result<Indices, Refusal> {
        let Some(Value::Array(mut array)) = settings.unset(J::Array) else {
            return Ok(Indices::one(0));
        };
        let server = &self.state.server;
        if let Some(most) =
            server.count(S::MaxArraySize).filter(|&most| array.members.len() > most.into())
        {
            return Err(Code::BadArray.because(format!("max_job_array_size allows {most} members")));
        }
        array.slot_limit = array.slot_limit.into_iter().chain(server.count(S::MaxSlotLimit)).min();
        let members = array.members.clone();
        settings.set(J::Array, Value::Array(array));
        Ok(members)
    }

    fn keep_blob(&mut self, content: Bytes) -> BlobId {
        let id = BlobId::of(&content);
        if !self.state.blob_users.contains_key(&id) {
            self.step.batch.put_bytes(Key::Blob(id), content);
        }
        id
    }
}

fn check_script(script: &[u8]) -> Result<(), Refusal> {
    match script.len() > limits::SCRIPT_BYTES {
        true => {
            Err(Code::BadScript
                .because(format!("a script has at most {} bytes", limits::SCRIPT_BYTES)))
        }
        false => Ok(()),
    }
}

/// Splits the variables into the `PBS_O_` ones and the private rest.
fn sort_variables(mut variables: Vec<Variable>) -> Result<(Vec<Variable>, Vec<Variable>), Refusal> {
    let refuse = |why: String| Err(Code::BadValue.because(why).about(J::Variables.name()));
    if variables.iter().map(|v| v.name.len() + v.value.len() + 2).sum::<usize>()
        > limits::VARIABLES_BYTES
    {
        return refuse(format!("a job's variables have at most {} bytes", limits::VARIABLES_BYTES));
    }
    for Variable { name, value } in &variables {
        let shown = name[..name.len().min(64)].escape_ascii();
        if name.is_empty() || name.contains(&b'=') || name.contains(&0) || value.contains(&0) {
            return refuse(format!("\"{shown}\" cannot be put in an environment"));
        }
        if name.len() + value.len() + 2 > limits::VARIABLE_BYTES {
            return refuse(format!(
                "{shown} is over the {} bytes that Linux allows",
                limits::VARIABLE_BYTES
            ));
        }
        let is_directory = *name == Origin::WORK_DIRECTORY || *name == Origin::START_DIRECTORY;
        if is_directory && !str::from_utf8(value).is_ok_and(|path| path.starts_with('/')) {
            return refuse(format!("{shown} must be an absolute path in UTF-8"));
        }
    }
    if !variables.iter().any(|variable| variable.name == Origin::WORK_DIRECTORY) {
        return refuse(format!("{} is missing", Origin::WORK_DIRECTORY));
    }
    variables.retain(|variable| !OWN_VARIABLES.iter().any(|own| variable.name == own));
    Ok(variables.into_iter().partition(|variable| variable.name.starts_with(b"PBS_O_")))
}

fn check_settings(caller: &Caller, settings: &Settings<J>) -> Result<(), Refusal> {
    let user = &caller.account.name;
    if let Some(other) =
        settings.list(J::UserList).iter().find(|u| u.split('@').next() != Some(user))
    {
        return Err(Code::BadUser.because(format!("{user} cannot run a job as {other}")));
    }
    if settings.text(J::Arguments).is_some_and(|arguments| shlex::split(arguments).is_none()) {
        return Err(Code::BadValue.because("a quote is not closed").about(J::Arguments.name()));
    }
    Ok(())
}

fn group_for<'a>(caller: &'a Caller, wanted: &[String]) -> Result<&'a str, Refusal> {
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

fn take_resources(settings: &mut Settings<J>) -> Result<ResourceList, Refusal> {
    let Some(Value::Resources(list)) = settings.unset(J::ResourceList) else {
        return Ok(ResourceList::default());
    };
    let is_reserved = |resource: &Resource| resource.definition().access != Access::Owner;
    let reserved = list.iter().map(|(resource, _)| resource).find(is_reserved);
    match reserved {
        Some(resource) => Err(Code::ReadOnly
            .because("it follows from nodes= or procs=")
            .about(format!("{}.{resource}", J::ResourceList))),
        None => Ok(*list),
    }
}
