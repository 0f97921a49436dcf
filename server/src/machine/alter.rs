//! `qalter`.

mod variants;

use itertools::Itertools;
use torsion_proto::{
    Code, Indices, JobName, JobNumber, Refusal,
    attributes::{
        Access, Alterable, Attribute, Dependencies, JobAttribute as J, MOST_DEPENDENCIES,
        ServerAttribute, Settings, Value,
    },
    limits,
    resources::Resource,
    wire::{
        batch::{Setting, Variable, control::Alter, setting::Operation},
        store::event::Kind,
    },
};
use torsion_scheduler::Credentials;

use super::{
    Caller, Lookups, Machine,
    admission::{Applicant, SHAPES, settle_checkpoints},
    request,
};
use crate::{
    model::{Hold, Job, Origin},
    state::{Entry, Write},
};

/// A request of qalter's, sorted by what each part acts on.
struct Changes<'a> {
    /// Those that a member may have for itself.
    own: Vec<Setting>,
    variables: &'a [Variable],
    /// Those that only a whole array has.
    shared: Vec<(J, &'a Setting)>,
    holds: Option<&'a str>,
    depend: Option<Dependencies>,
    /// The first that a running job cannot take.
    too_late: Option<String>,
    /// The first that a checkpointed job cannot take.
    shaping: Option<String>,
}

impl Machine {
    pub(super) fn alter(
        &mut self,
        caller: &Caller,
        number: JobNumber,
        members: &Indices,
        alter: &Alter,
        lookups: &Lookups,
    ) -> Result<(), Refusal> {
        let changes = self.sort_changes(caller, alter)?;
        let entry = self.entry(number)?;
        let (is_whole, waiting) = (*members == entry.job.members(), &entry.pending & members);
        if let Some(subject) = changes.too_late.as_ref().filter(|_| waiting.is_empty()) {
            return Err(Refusal::from(Code::JobRunning).about(subject));
        }
        if let Some(subject) = changes.shaping.as_ref()
            && !self.state.continuations_in(number, members).is_empty()
        {
            return Err(Code::BadState.because("the job goes on from a checkpoint").about(subject));
        }
        let (mut job, variants) = self.altered_groups(caller, entry, members, &changes)?;
        self.alter_shared(&mut job, &changes.shared)?;
        if let Some(letters) = changes.holds {
            self.set_holds(caller, &mut job, members, letters)?;
        }
        let mut plan = None;
        if let Some(list) = &changes.depend {
            let own: Vec<JobName> = match is_whole {
                true => vec![job.whole()],
                false if list.on > 0 => return job.check_whole(members),
                false if list.jobs.is_empty() => Vec::new(),
                // One more than may be planned is enough to be refused.
                false => (waiting.iter().map(|member| job.id(member).into()))
                    .take(MOST_DEPENDENCIES + 1)
                    .collect(),
            };
            plan = Some(self.plan_dependencies(caller, &own, list, lookups)?);
            if is_whole {
                job.particulars_mut().expected = list.on;
            }
        }

        let walltime = |entry: &Entry, member| entry.job_of(member).needs.request.walltime;
        let running: Vec<_> = (entry.active_runs(members))
            .map(|run| (run.member(), run.id.job, walltime(entry, run.member())))
            .collect();
        let names = alter.settings.iter().map(request::name_of).unique().take(16).join(",");
        job.note(self.now, Kind::Altered, &caller.requestor(), names);
        self.write(Write::Job(job.touched(self.now)));
        self.replace_variants(number, variants);
        if let Some(plan) = plan {
            self.drop_dependencies(number, members, is_whole);
            self.make_dependencies(plan);
        }
        for (member, id, old) in running {
            if walltime(self.entry(number)?, member) != old {
                self.walltime_changed(id);
            }
        }
        Ok(())
    }

    fn sort_changes<'a>(&self, caller: &Caller, alter: &'a Alter) -> Result<Changes<'a>, Refusal> {
        request::check_count(&alter.settings)?;
        request::check_variables(&alter.variables)?;
        let mut changes = Changes {
            own: Vec::new(),
            variables: &alter.variables,
            shared: Vec::new(),
            holds: None,
            depend: None,
            shaping: None,
            too_late: (!alter.variables.is_empty()).then(|| J::Variables.name().into()),
        };
        for setting in &alter.settings {
            let attribute = J::find(&setting.name)?;
            caller.require_to_set(&self.state, attribute)?;
            let is_in_time = match attribute.alterable() {
                Alterable::Never => {
                    let why = "it is fixed when a job is submitted";
                    return Err(Code::ReadOnly.because(why).about(attribute.name()));
                }
                _ if attribute == J::ResourceList => {
                    Resource::named(&setting.resource) == Some(Resource::Walltime)
                }
                alterable => alterable == Alterable::WhileRunning,
            };
            if !is_in_time && matches!(attribute, J::ResourceList | J::Checkpoint | J::GroupList) {
                changes.shaping.get_or_insert_with(|| request::name_of(setting));
            }
            if !is_in_time {
                changes.too_late.get_or_insert_with(|| request::name_of(setting));
            }
            match attribute {
                J::HoldTypes => changes.holds = Some(&setting.value),
                J::Array | J::IdleSlotLimit => changes.shared.push((attribute, setting)),
                J::Depend => changes.depend = Some(request::dependencies_in(setting)?),
                _ => changes.own.push(setting.clone()),
            }
        }
        Ok(changes)
    }

    fn altered(
        &self,
        caller: &Caller,
        entry: &Entry,
        old: &Job,
        changes: &Changes,
        is_waiting: bool,
    ) -> Result<Job, Refusal> {
        let mut job = old.clone();
        let (settings, extra) = request::sort_extra(&self.state, changes.own.clone())?;
        let is_given = |attribute| settings.iter().any(|s| J::named(&s.name) == Some(attribute));
        let mut list = old.asked();
        let is_shape =
            |s: &Setting| Resource::named(&s.resource).is_some_and(|r| SHAPES.contains(&r));
        if settings.iter().any(is_shape) {
            SHAPES.iter().for_each(|&shape| drop(list.unset(shape)));
        }
        job.settings.set(J::ResourceList, Value::Resources(Box::new(list)));
        for setting in &settings {
            request::check_resource(setting)?;
            job.settings.change(setting)?;
        }
        let asked = request::take_resources(&mut job.settings);
        request::check_settings(&old.who().user, &mut job.settings)?;
        if is_given(J::Checkpoint) {
            settle_checkpoints(&self.state, &old.who().queue, &mut job.settings);
        }
        job.add_extra_resources(extra);

        let (public, private) = request::sort_variables(changes.variables.to_vec());
        job.add_variables(&private);
        if job.particulars().variables.iter().map(request::size_of).sum::<usize>()
            > limits::VALUE_BYTES
        {
            let why = format!("qalter can add at most {} bytes", limits::VALUE_BYTES);
            return Err(Code::BadValue.because(why).about(J::Variables.name()));
        }

        let mut who = Credentials {
            account: job.settings.text(J::Account).map(Into::into),
            ..old.who().clone()
        };
        if is_given(J::GroupList) {
            if !caller.owns(old) {
                return Err(Code::BadGroup.because("only its owner can choose a job's group"));
            }
            who.group = request::group_for(caller, job.settings.list(J::GroupList))?.into();
        }
        let is_replaced = |old: &&Variable| public.iter().any(|new| new.name == old.name);
        let kept = old.origin.variables.iter().filter(|old| !is_replaced(old));
        let variables: Vec<_> = kept.chain(&public).cloned().collect();
        request::check_variables(&variables)?;
        job.origin = Origin::new(who, old.origin.host.clone(), &variables);

        // Limits that have come since the job was admitted do not keep it from being renamed.
        let (queue, applicant) =
            (self.state.queue(&old.who().queue)?, Applicant::of(&self.state, entry, &job));
        let is_bound = caller.role(&self.state) < Access::Operator;
        if is_bound && job.who().group != old.who().group {
            applicant.check_lists(queue)?;
        }
        if is_bound && (is_given(J::Rerunnable) || is_given(J::FaultTolerant)) {
            applicant.check_types(queue)?;
        }
        let list = match is_given(J::ResourceList) {
            true => applicant.resources_in(queue, asked, is_bound)?,
            false => old.needs.list.clone(),
        };
        let given = settings.iter().filter_map(|s| Resource::named(&s.resource)).collect_vec();
        job.set_resources(list, &given)?;
        let is_new_request = job.needs != old.needs || job.who() != old.who();
        if is_waiting && is_new_request && !job.particulars().is_en_route {
            self.check_policy(job.who(), &job.needs)?;
        }
        Ok(job.touched(self.now))
    }

    fn alter_shared(&self, job: &mut Job, changes: &[(J, &Setting)]) -> Result<(), Refusal> {
        for &(attribute, setting) in changes {
            let Some(array) = job.array() else {
                return Err(Code::BadArray.because("the job is not an array"));
            };
            if attribute == J::IdleSlotLimit {
                job.settings.change(setting)?;
                continue;
            }
            let value = match setting.value.split_once('%') {
                Some((_, limit)) => format!("{}%{limit}", array.members),
                None if setting.operation() == Operation::Unset => array.members.to_string(),
                None => return Err(Code::BadArray.because("only its slot limit can be altered")),
            };
            job.settings.change(&Setting::new(J::Array.name(), value))?;
        }
        if !changes.is_empty() {
            cap_slot_limits(&self.state.server, &mut job.settings);
        }
        Ok(())
    }

    /// `qalter -h`: of the holds that the caller may set, the members get exactly these.
    fn set_holds(
        &self,
        caller: &Caller,
        job: &mut Job,
        members: &Indices,
        letters: &str,
    ) -> Result<(), Refusal> {
        let (wanted, role) = (self.permitted_holds(caller, letters)?, caller.role(&self.state));
        for hold in Hold::ALL.into_iter().filter(|hold| role >= hold.access()) {
            match wanted.contains(&hold) {
                true => job.holds[hold as usize].add(members),
                false => job.holds[hold as usize].remove(members),
            }
        }
        if !wanted.is_empty() {
            job.note(self.now, Kind::Held, &caller.requestor(), letters.into());
        }
        Ok(())
    }
}

/// Holds an array to the server's `max_slot_limit` and `idle_slot_limit`.
pub(super) fn cap_slot_limits(server: &Settings<ServerAttribute>, settings: &mut Settings<J>) {
    let Some(Value::Array(mut array)) = settings.unset(J::Array) else { return };
    let most = server.count(ServerAttribute::MaxSlotLimit);
    array.slot_limit = array.slot_limit.into_iter().chain(most).min();
    settings.set(J::Array, Value::Array(array));
    let limits = [settings.number(J::IdleSlotLimit), server.number(ServerAttribute::IdleSlotLimit)];
    if let Some(limit) = limits.into_iter().flatten().min() {
        settings.set(J::IdleSlotLimit, Value::Number(limit));
    }
}
