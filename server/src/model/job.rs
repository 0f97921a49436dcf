//! A job as it was submitted. An array is one of these; a plain job is an array whose only member
//! is 0, and which shows no index.

use std::sync::{Arc, LazyLock};

use internment::ArcIntern;
use itertools::Itertools;
use torsion_proto::{
    ArrayRequest, Code, Indices, JobId, JobName, JobNumber, Refusal, Timestamp,
    attributes::{Access, JobAttribute, Settings, Value},
    resources::{Request, Resource, ResourceList, add_up_chunks},
    wire::{
        batch::{Setting, Variable, control},
        store::{Event, Particulars, event},
    },
};
use torsion_scheduler::{Credentials, Sharing, SystemPriority, Wishes};

use super::{BlobId, Shared, deleted_by};

const MOST_EVENTS: usize = 32;

#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    pub number: JobNumber,
    /// Jobs come in floods that differ in little, so these two are kept once in memory.
    pub origin: ArcIntern<Origin>,
    pub needs: ArcIntern<Needs>,
    pub settings: Shared<Settings<JobAttribute>>,
    pub script: BlobId,
    /// Those given with `-v` and `-V`.
    pub variables: Option<BlobId>,
    pub created: Timestamp,
    pub modified: Timestamp,
    pub eligible: Option<Timestamp>,
    /// Its `Execution_Time` has not come yet.
    pub deferred: bool,
    /// The members that have each of `Hold::ALL`.
    pub holds: Shared<[Indices; 3]>,
    pub particulars: Option<Box<Particulars>>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub who: Credentials,
    pub host: String,
    /// The `PBS_O_` variables, which anyone who may list the job may see.
    pub variables: Vec<Variable>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Needs {
    pub list: ResourceList,
    pub request: Arc<Request>,
    pub wishes: Wishes,
    /// Those of the list that a queue or the server has filled in.
    pub defaulted: Vec<Resource>,
}

/// Members that were deleted while they waited.
#[derive(Debug, Clone, PartialEq)]
pub struct Cancellation {
    pub number: JobNumber,
    pub members: Indices,
    pub time: Timestamp,
    /// Empty if the server did it, for `reason`.
    pub requestor: String,
    pub reason: String,
    /// The one that could not be met, if that is the reason.
    pub dependency: String,
    pub exit_status: Option<i32>,
}

impl Cancellation {
    pub fn comment(&self) -> String {
        if self.requestor.is_empty() { self.reason.clone() } else { deleted_by(&self.requestor) }
    }
}

/// What a queue's `disallowed_types` can refuse a job for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct JobTypes([bool; 7]);

impl JobTypes {
    pub const ALL: [(&str, Code); 7] = [
        ("interactive", Code::NoInteractive),
        ("batch", Code::NoBatch),
        ("rerunable", Code::NoRerunnable),
        ("nonrerunable", Code::NoNonRerunnable),
        ("fault_tolerant", Code::NoFaultTolerant),
        ("fault_intolerant", Code::NoFaultIntolerant),
        ("job_array", Code::NoArrays),
    ];

    pub fn of(settings: &Settings<JobAttribute>) -> Self {
        let interactive = settings.is_on(JobAttribute::Interactive);
        let rerunnable = settings.flag(JobAttribute::Rerunnable) != Some(false);
        let tolerant = settings.is_on(JobAttribute::FaultTolerant)
            || settings.text(JobAttribute::OnNodeFailure) == Some("continue");
        let array = settings.get(JobAttribute::Array).is_some();
        Self([interactive, !interactive, rerunnable, !rerunnable, tolerant, !tolerant, array])
    }

    pub fn iter(self) -> impl Iterator<Item = (&'static str, Code)> {
        Self::ALL.into_iter().zip(self.0).filter_map(|(named, is_it)| is_it.then_some(named))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    User,
    Other,
    System,
}

impl Hold {
    pub const ALL: [Self; 3] = [Self::User, Self::Other, Self::System];

    pub fn letter(self) -> char {
        match self {
            Self::User => 'u',
            Self::Other => 'o',
            Self::System => 's',
        }
    }

    /// Who may set and release it.
    pub fn access(self) -> Access {
        match self {
            Self::User => Access::Owner,
            Self::Other => Access::Operator,
            Self::System => Access::Manager,
        }
    }

    pub fn named_in(letters: &str) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|hold| letters.contains(hold.letter()))
    }
}

impl Origin {
    pub const WORK_DIRECTORY: &str = "PBS_O_WORKDIR";
    pub const START_DIRECTORY: &str = "PBS_O_INITDIR";

    pub fn new(who: Credentials, host: String, variables: &[Variable]) -> ArcIntern<Self> {
        // As they arrive they are slices of a whole message, which they would keep in memory.
        let copy =
            |variable: &Variable| Variable::new(variable.name.to_vec(), variable.value.to_vec());
        ArcIntern::new(Self { who, host, variables: variables.iter().map(copy).collect() })
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        let variable = self.variables.iter().rfind(|variable| variable.name == name)?;
        str::from_utf8(&variable.value).ok()
    }

    pub fn work_directory(&self) -> &str {
        self.variable(Self::WORK_DIRECTORY).unwrap_or_default()
    }

    pub fn owner(&self) -> String {
        format!("{}@{}", self.who.user, self.host)
    }
}

impl Needs {
    pub fn new(
        list: ResourceList,
        wishes: Wishes,
        is_defaulted: impl Fn(&Resource) -> bool,
    ) -> Result<ArcIntern<Self>, Refusal> {
        let request = Arc::new(Request::from_resources(&list)?);
        let given = list.iter().map(|(resource, _)| resource);
        let defaulted =
            given.filter(|&it| it != Resource::NodeCount).filter(is_defaulted).collect();
        Ok(ArcIntern::new(Self { request, list, wishes, defaulted }))
    }
}

/// What `-l`, `-W x=` and `-n` ask of the policy.
pub fn wishes_in(
    list: &ResourceList,
    settings: &Settings<JobAttribute>,
) -> Result<Wishes, Refusal> {
    let extension = settings.text(JobAttribute::Extension).unwrap_or_default();
    let mut wishes = Wishes::from_resources(list, extension)
        .map_err(|why| Code::BadValue.because(why).about("a request to the scheduler"))?;
    if settings.is_on(JobAttribute::NodeExclusive) {
        wishes.sharing = wishes.sharing.max(Sharing::SingleJob);
    }
    Ok(wishes)
}

pub fn system_priority(asked: control::SystemPriority) -> Option<SystemPriority> {
    (asked.value != 0).then(|| match asked.relative {
        true => SystemPriority::Relative(asked.value),
        false => SystemPriority::Absolute(asked.value.unsigned_abs()),
    })
}

impl Job {
    pub fn who(&self) -> &Credentials {
        &self.origin.who
    }

    pub fn array(&self) -> Option<&ArrayRequest> {
        let Value::Array(array) = self.settings.get(JobAttribute::Array)? else { return None };
        Some(array)
    }

    pub fn members(&self) -> Indices {
        self.array().map_or_else(|| Indices::one(0), |array| array.members.clone())
    }

    pub fn id(&self, member: u32) -> JobId {
        JobId { number: self.number, index: self.array().map(|_| member) }
    }

    /// The whole job's id, as qsub prints it.
    pub fn whole(&self) -> JobName {
        match self.array() {
            Some(_) => JobName::Array(self.number),
            None => JobName::One(self.id(0)),
        }
    }

    /// The id of one member, or else of the whole job.
    pub fn name_of(&self, members: &Indices) -> JobName {
        members
            .first()
            .filter(|_| members.len() == 1)
            .map_or(self.whole(), |one| self.id(one).into())
    }

    pub fn check_whole(&self, members: &Indices) -> Result<(), Refusal> {
        match *members == self.members() {
            true => Ok(()),
            false => Err(Code::BadArray.because(format!("name the whole array, {}", self.whole()))),
        }
    }

    pub fn particulars(&self) -> &Particulars {
        static NONE: LazyLock<Particulars> = LazyLock::new(Particulars::default);
        self.particulars.as_deref().unwrap_or(&NONE)
    }

    pub fn particulars_mut(&mut self) -> &mut Particulars {
        self.particulars.get_or_insert_default()
    }

    /// When it entered its queue.
    pub fn queued(&self) -> Timestamp {
        self.particulars().queued.unwrap_or(self.created)
    }

    pub fn place(&self) -> u64 {
        self.particulars().place.unwrap_or(self.number)
    }

    /// Remembers who did what, for comments and for tracejob.
    pub fn note(&mut self, time: Timestamp, kind: event::Kind, requestor: &str, detail: String) {
        let events = &mut self.particulars_mut().events;
        if events.len() == MOST_EVENTS {
            events.remove(0);
        }
        events.reserve_exact(1);
        events.push(Event { time, kind: kind.into(), requestor: requestor.into(), detail });
    }

    /// Its resources, less what a queue has worked out from them.
    pub fn asked(&self) -> ResourceList {
        let mut list = self.needs.list.clone();
        list.unset(Resource::NodeCount);
        let mut chunks = list.clone();
        chunks.unset(Resource::Mem);
        add_up_chunks(&mut chunks);
        if chunks.get(Resource::Mem).is_some() {
            list.unset(Resource::Mem);
        }
        list
    }

    /// As `asked`, less the defaults too.
    pub fn chosen(&self) -> ResourceList {
        let mut list = self.asked();
        self.needs.defaulted.iter().for_each(|&resource| drop(list.unset(resource)));
        list
    }

    /// Also to be called when its settings have changed. `given` are those that were named just now.
    pub fn set_resources(&mut self, list: ResourceList, given: &[Resource]) -> Result<(), Refusal> {
        let system_priority = self.needs.wishes.system_priority;
        let wishes = Wishes { system_priority, ..wishes_in(&list, &self.settings)? };
        let chosen = self.chosen();
        self.needs =
            Needs::new(list, wishes, |it| chosen.get(*it).is_none() && !given.contains(it))?;
        Ok(())
    }

    pub fn add_extra_resources(&mut self, resources: Vec<Setting>) {
        for resource in resources {
            let extra = &mut self.particulars_mut().extra_resources;
            extra.retain(|old| old.resource != resource.resource);
            extra.push(resource);
        }
    }

    pub fn add_variables(&mut self, variables: &[Variable]) {
        if !variables.is_empty() {
            let own = &mut self.particulars_mut().variables;
            let latest = variables.iter().rev().chain(own.iter().rev()).unique_by(|v| &v.name);
            *own = latest.map(|v| Variable::new(v.name.to_vec(), v.value.to_vec())).collect();
            own.reverse();
        }
    }

    pub fn name(&self) -> &str {
        self.settings.text(JobAttribute::Name).unwrap_or("STDIN")
    }

    /// A member's name ends in its index.
    pub fn member_name(&self, index: Option<u32>) -> String {
        index.map_or_else(|| self.name().into(), |index| format!("{}-{index}", self.name()))
    }

    pub fn execution_time(&self) -> Option<Timestamp> {
        self.settings.number(JobAttribute::ExecutionTime)
    }

    pub fn held(&self) -> Indices {
        let [user, other, system] = &*self.holds;
        &(user | other) | system
    }

    pub fn blobs(&self) -> impl Iterator<Item = BlobId> {
        [Some(self.script), self.variables].into_iter().flatten()
    }

    /// Brings what depends on the time up to date, after a change.
    pub fn touched(mut self, now: Timestamp) -> Self {
        self.modified = now;
        self.deferred = self.execution_time().is_some_and(|time| time > now);
        let is_free = !self.deferred && !(&self.members() - &self.held()).is_empty();
        self.eligible = is_free.then(|| self.eligible.unwrap_or(now));
        self
    }
}
