//! `qsub`. Every check comes before the first write, so a refusal leaves nothing behind.

use bytes::Bytes;
use prost::Message;
use torsion_proto::{
    Code, Indices, JobId, JobName, JobNumber, Refusal,
    attributes::{
        Access, Attribute, JobAttribute as J, QueueAttribute, ServerAttribute as S, Settings, Value,
    },
    limits,
    wire::{
        batch::{Done, Submit},
        store,
    },
};
use torsion_scheduler::Credentials;

use super::{
    Caller, Lookups, Machine,
    admission::{Admitted, Applicant, settle_checkpoints},
    alter::cap_slot_limits,
    request,
};
use crate::{
    accounting,
    model::{BlobId, Hold, Job, Needs, Origin, wishes_in},
    state::Write,
    store::Key,
};

impl Machine {
    pub(super) fn submit(
        &mut self,
        caller: &Caller,
        submit: Submit,
        lookups: &Lookups,
    ) -> Result<Done, Refusal> {
        self.submit_as(caller, submit, lookups, None)
    }

    /// A job that is `imported` under a number has been admitted elsewhere, so it stays in its
    /// queue whatever that would now refuse.
    pub(super) fn submit_as(
        &mut self,
        caller: &Caller,
        submit: Submit,
        lookups: &Lookups,
        imported: Option<JobNumber>,
    ) -> Result<Done, Refusal> {
        check_script(&submit.script)?;
        request::check_count(&submit.settings)?;
        request::check_variables(&submit.variables)?;
        if !submit.variables.iter().any(|variable| variable.name == Origin::WORK_DIRECTORY) {
            let why = format!("{} is missing", Origin::WORK_DIRECTORY);
            return Err(Code::BadValue.because(why).about(J::Variables.name()));
        }
        let (public, private) = request::sort_variables(submit.variables);
        let (given, extra) = request::sort_extra(&self.state, submit.settings)?;
        given.iter().try_for_each(request::check_resource)?;
        let mut settings = Settings::<J>::from_wire(&given)?;
        settings
            .iter()
            .try_for_each(|(attribute, _)| caller.require_to_set(&self.state, attribute))?;
        let owner = self.owner_for(caller, &mut settings, lookups)?;
        let user = owner.account.name.as_str();
        self.check_submitter(&owner)?;
        request::check_settings(user, &mut settings)?;
        let group = request::group_for(&owner, settings.list(J::GroupList))?;
        let members = self.limit_array(&mut settings)?;
        let mut holds: [Indices; 3] = Default::default();
        if let Some(letters) = settings.unset(J::HoldTypes) {
            for hold in self.permitted_holds(caller, &letters.to_string())? {
                holds[hold as usize] = members.clone();
            }
        }

        let number = imported.unwrap_or(self.state.next_job_number);
        let name = match settings.get(J::Array) {
            Some(_) => JobName::Array(number),
            None => JobName::One(JobId { number, index: None }),
        };
        let (plan, expected) = match settings.unset(J::Depend) {
            Some(Value::Depend(list)) => {
                (self.plan_dependencies(caller, &[name], &list, lookups)?, list.on)
            }
            _ => Default::default(),
        };
        let (asked, groups) = (request::take_resources(&mut settings), self.groups_to_keep(&owner));
        let applicant = Applicant {
            state: &self.state,
            user,
            host: &caller.host,
            group,
            groups: &groups,
            settings: &settings,
            members: members.len(),
            is_held: holds.contains(&members) || expected > 0 || plan.holds_back(number),
            is_deferred: settings.number(J::ExecutionTime).is_some_and(|time| time > self.now),
            present: None,
        };
        let given: Vec<_> = asked.iter().map(|(resource, _)| resource).collect();
        let Admitted { queue, list, is_en_route } = match imported {
            None => applicant.admit(&submit.queue, asked)?,
            Some(_) => applicant.readmit(&submit.queue, asked)?,
        };
        settle_checkpoints(&self.state, &queue, &mut settings);
        let wishes = wishes_in(&list, &settings)?;
        let needs = Needs::new(list, wishes, |resource| !given.contains(resource))?;

        let fields = format!("queue={queue}");
        let who = Credentials {
            user: user.into(),
            group: group.into(),
            account: settings.text(J::Account).map(Into::into),
            queue,
        };
        if !is_en_route && imported.is_none() {
            self.check_policy(&who, &needs)?;
        }
        let private = (!private.is_empty()).then_some(store::Variables { variables: private });
        let particulars =
            store::Particulars { expected, is_en_route, groups, ..Default::default() };
        let mut job = Job {
            number,
            origin: Origin::new(who, caller.host.to_string(), &public),
            needs,
            settings: settings.into(),
            script: self.keep_blob(submit.script),
            variables: private.map(|private| self.keep_blob(private.encode_to_vec().into())),
            created: self.now,
            modified: self.now,
            eligible: None,
            deferred: false,
            holds: holds.into(),
            particulars: (particulars != Default::default()).then(|| Box::new(particulars)),
        };
        job.add_extra_resources(extra);
        self.write(Write::NextJobNumber(self.state.next_job_number.max(number + 1)));
        self.write(Write::Job(job.touched(self.now)));
        self.account(accounting::Kind::Queued, name, fields);
        self.make_dependencies(plan);
        Ok(Done { job_id: self.state.full_id(name), ..Done::default() })
    }

    /// The caller, or with `qsub -P` the user whom the caller acts for.
    fn owner_for(
        &self,
        caller: &Caller,
        settings: &mut Settings<J>,
        lookups: &Lookups,
    ) -> Result<Caller, Refusal> {
        let Some(proxy) = settings.text(J::ProxyUser).map(String::from) else {
            return Ok(caller.clone());
        };
        let is_allowed = self.state.server.is_on(S::AllowProxyUser);
        caller.require(&self.state, if is_allowed { Access::Operator } else { Access::Manager })?;
        let (user, group) = proxy.split_once(':').unwrap_or((&proxy, ""));
        let account = lookups.proxy.clone().filter(|account| account.name == user);
        let account =
            account.ok_or_else(|| Code::BadUser.because(format!("no user is named {user}")))?;
        // Or an operator could become root.
        if account.uid == 0 && caller.account.uid != 0 {
            return Err(Code::BadUser.because("nobody may submit for root"));
        }
        if !group.is_empty() {
            settings.set(J::GroupList, J::GroupList.definition().kind.parse(group)?);
        }
        let mut owner = caller.clone();
        owner.account = account;
        Ok(owner)
    }

    /// Routing and qmove need them later, but only where `acl_group_sloppy` is in use.
    fn groups_to_keep(&self, owner: &Caller) -> Vec<String> {
        let mut queues = self.state.queues.values();
        let is_needed = self.state.server.is_on(S::AnyGroup)
            || queues.any(|entry| entry.queue.settings.is_on(QueueAttribute::AnyGroup));
        owner.account.groups.iter().filter(|_| is_needed).map(|group| group.name.clone()).collect()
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
        cap_slot_limits(&self.state.server, settings);
        let Some(Value::Array(array)) = settings.get(J::Array) else {
            return Ok(Indices::one(0));
        };
        let server = &self.state.server;
        if let Some(most) =
            server.count(S::MaxArraySize).filter(|&most| array.members.len() > most.into())
        {
            return Err(Code::BadArray.because(format!("max_job_array_size allows {most} members")));
        }
        Ok(array.members.clone())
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
