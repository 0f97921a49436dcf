//! The value of each attribute of a job, an array, or one member of an array.

use std::{cell::OnceCell, fmt::Display, ops::Deref};

use itertools::Itertools;
use torsion_proto::{
    Indices, JobId, JobName, Timestamp,
    attributes::{Dependencies, Dependency, JobAttribute, MOST_DEPENDENCIES, Side},
    exit_status,
    resources::{Size, Span},
    sheet::list_variable,
    wire::node::End,
};

use super::{Sink, run, show_resources, show_value};
use crate::{
    model::{Cancellation, Hold, Job, Origin, Phase, Run, Stream, Wait, scope_of},
    state::{Entry, JobState, Stall, State},
};

/// A job, with what is worked out only once for all of its members.
pub struct Subject<'a> {
    pub state: &'a State,
    pub entry: &'a Entry,
    /// Whether the viewer may see its arguments and its own variables.
    pub is_trusted: bool,
    pub now: Timestamp,
    ready: OnceCell<Indices>,
    why_waiting: OnceCell<Option<String>>,
}

pub struct JobView<'a> {
    subject: &'a Subject<'a>,
    /// Not set for an array as a whole.
    pub member: Option<u32>,
    /// As it is for that member.
    pub job: &'a Job,
    pub job_state: JobState,
}

impl<'a> Subject<'a> {
    pub fn new(state: &'a State, entry: &'a Entry, is_trusted: bool, now: Timestamp) -> Self {
        let (ready, why_waiting) = Default::default();
        Self { state, entry, is_trusted, now, ready, why_waiting }
    }

    pub fn whole(&self) -> JobView<'_> {
        let (job, job_state) = (&self.entry.job, self.entry.state());
        JobView { subject: self, member: job.array().is_none().then_some(0), job, job_state }
    }

    /// Only a slot limit makes a member's state depend on all the others, which are costly to go
    /// through for each of many ids.
    pub fn member(&self, member: u32) -> JobView<'_> {
        let entry = self.entry;
        let job_state = match entry.pending.contains(member).then(|| entry.stall_of(member)) {
            Some(None) => JobState::Queued,
            Some(Some(Stall::SlotLimit(_) | Stall::IdleSlotLimit(_))) => {
                entry.state_of(member, self.ready.get_or_init(|| entry.ready()))
            }
            _ => entry.state_of(member, &Indices::default()),
        };
        JobView { subject: self, member: Some(member), job: entry.job_of(member), job_state }
    }

    pub fn why_waiting(&self) -> Option<&str> {
        let ask = || self.state.scheduler.why_waiting(self.entry.job.number, self.now);
        self.why_waiting.get_or_init(|| Some(ask()?.to_string())).as_deref()
    }

    pub fn has_asked_scheduler(&self) -> bool {
        self.why_waiting.get().is_some()
    }
}

impl<'a> Deref for JobView<'a> {
    type Target = Subject<'a>;

    fn deref(&self) -> &Subject<'a> {
        self.subject
    }
}

impl JobView<'_> {
    pub fn name(&self) -> JobName {
        self.member.map_or(self.entry.job.whole(), |member| JobName::One(self.entry.job.id(member)))
    }

    pub fn letter(&self) -> &'static str {
        let active = self.latest_run().filter(|run| run.is_active());
        active.map_or(self.job_state.letter(), |active| run::letter(self.state, active))
    }

    pub fn show(&self, attribute: JobAttribute, sink: Sink) {
        use JobAttribute::*;
        let job = self.job;
        let mut put = |value: &dyn Display| sink("", value);
        let or = |default: &'static &'static str| {
            job.settings.get(attribute).map_or(default as &dyn Display, |v| v)
        };
        match attribute {
            Name => match self.index() {
                None => put(&job.name()),
                index => put(&job.member_name(index)),
            },
            JobOwner => put(&format_args!("{}@{}", job.who().user, job.origin.host)),
            State => put(&self.letter()),
            Queue => put(&job.who().queue),
            Server => put(&self.state.server_name()),
            Checkpoint => put(or(&"u")),
            Created => put(&job.created),
            Queued => put(&job.queued()),
            Depend => maybe(self.dependencies(), sink),
            ErrorPath | OutputPath => {
                let stream = if attribute == ErrorPath { Stream::Error } else { Stream::Output };
                let destination = job.path_of(stream, self.index());
                put(&format_args!("{}:{}", destination.host, destination.path));
            }
            HoldTypes => put(&self.holds()),
            JoinPath | KeepFiles => put(or(&"n")),
            MailPoints => put(or(&"a")),
            Priority | Radix => put(or(&"0")),
            Rerunnable => put(or(&"True")),
            FaultTolerant => put(or(&"False")),
            Modified => {
                let times = [self.run().map(|run| run.started), self.completed()];
                put(&times.into_iter().flatten().fold(job.modified, Timestamp::max));
            }
            Variables => {
                let mut list = String::new();
                self.variables(|name, value| {
                    list_variable(
                        &mut list,
                        &String::from_utf8_lossy(name),
                        &String::from_utf8_lossy(value),
                    )
                });
                put(&list);
            }
            User => put(&job.who().user),
            Group => put(&job.who().group),
            QueueType => put(&if job.particulars().is_en_route { "R" } else { "E" }),
            SubmitHost => put(&job.origin.host),
            WorkDirectory => put(&job.origin.work_directory()),
            RequestVersion => put(&1),
            ExecHost => maybe(self.run().map(Run::exec_host), sink),
            ExecGpus => maybe(self.run().and_then(Run::exec_gpus), sink),
            Session => maybe(self.run().map(|run| run.usage.session).filter(|&id| id > 0), sink),
            Started => maybe(self.run().map(|run| run.started), sink),
            StartCount => maybe(self.latest_run().map(|run| run.id.attempt), sink),
            Comment => maybe(self.comment(), sink),
            Eligible => maybe(job.eligible.filter(|_| !self.is_dependent()), sink),
            ExitStatus => maybe(self.exit_status(), sink),
            Completed => maybe(self.completed(), sink),
            ArrayIndex => maybe(self.index(), sink),
            TotalRuntime => {
                let millis = self.end().and(self.run()).map(|run| run.usage.wall_millis);
                maybe(
                    millis.map(|millis| format!("{}.{:03}000", millis / 1000, millis % 1000)),
                    sink,
                );
            }
            ResourcesUsed => self.show_usage(sink),
            ResourceList => {
                show_resources(&job.needs.list, sink);
                job.particulars()
                    .extra_resources
                    .iter()
                    .for_each(|extra| sink(&extra.resource, &extra.value));
            }
            Walltime => {
                let active = self.run().filter(|run| run.is_active());
                if let Some((run, limit)) = active.zip(job.needs.request.walltime) {
                    sink("Remaining", &run::walltime_left(run, limit, self.now));
                }
            }
            IdleSlotLimit => show_value(self.entry.job.settings.get(attribute), sink),
            Array if self.member.is_some() => {}
            CheckpointDirectory => {
                maybe(job.image_request().and_then(|c| c.directory.as_ref()), sink)
            }
            CheckpointName => {
                let image = self.latest_run().and_then(Run::last_image);
                maybe(image.map(|image| format!("{}.{}", image.attempt, image.sequence)), sink);
            }
            CheckpointTime => {
                maybe(self.latest_run().and_then(|run| Some(run.images().last()?.time)), sink)
            }
            RestartStatus => maybe(self.latest_run().and_then(run::checkpoint_status), sink),
            SubmitArguments | Arguments | ForwardX11 | InteractiveCommand if !self.is_trusted => {}
            Array | SubmitArguments | Arguments | Account | ExecutionTime | GroupList
            | MailUsers | Shells | UserList | Umask | OnNodeFailure | Extension | NodeExclusive
            | Interactive | StageIn | StageOut | ForwardX11 | JobType | InteractiveCommand
            | ProxyUser | KillDelay | TaskRequest => show_value(job.settings.get(attribute), sink),
        }
    }

    /// All but those that are only in the store, which belong between the first and the last.
    pub fn variables(&self, mut take: impl FnMut(&[u8], &[u8])) {
        self.first_variables(&mut take);
        self.last_variables(take);
    }

    pub fn first_variables(&self, mut take: impl FnMut(&[u8], &[u8])) {
        if let Some(index) = self.index() {
            take(b"PBS_ARRAYID", index.to_string().as_bytes());
        }
        take(b"PBS_O_QUEUE", self.job.who().queue.as_bytes());
        let public = self.job.origin.variables.iter().filter(|v| v.name != Origin::WORK_DIRECTORY);
        let altered = self.job.particulars().variables.iter().filter(|_| self.is_trusted);
        public.chain(altered).for_each(|variable| take(&variable.name, &variable.value));
    }

    pub fn last_variables(&self, mut take: impl FnMut(&[u8], &[u8])) {
        let public = self.job.origin.variables.iter().filter(|v| v.name == Origin::WORK_DIRECTORY);
        public.for_each(|variable| take(&variable.name, &variable.value));
        take(b"PBS_O_HOST", self.job.origin.host.as_bytes());
        take(b"PBS_O_SERVER", self.state.server_name().as_bytes());
    }

    pub fn exit_status(&self) -> Option<i32> {
        let deleted = || Some(self.cancellation()?.exit_status.unwrap_or(exit_status::TERMINATED));
        self.end().map(|end| end.exit_status).or_else(deleted)
    }

    /// For an array, only one that took all of its members.
    pub(super) fn cancellation(&self) -> Option<&Cancellation> {
        let Some(member) = self.member else {
            let (_, first) = self.entry.cancellations().next()?;
            return (first.members == self.entry.job.members()).then_some(first);
        };
        self.entry.cancellation_of(member)
    }

    fn is_dependent(&self) -> bool {
        let is_blocked = self.member.map_or(self.entry.is_blocked(), |one| self.entry.blocks(one));
        (is_blocked && self.job_state == JobState::Held)
            || self.cancellation().is_some_and(|deleted| !deleted.dependency.is_empty())
    }

    /// What it waits for.
    pub(super) fn waits(&self) -> Vec<Wait> {
        match scope_of(self.name()) {
            id @ JobId { index: None, .. } => {
                self.state.waits.of(id).take(MOST_DEPENDENCIES).collect()
            }
            id => self.state.waits.binding(id).take(MOST_DEPENDENCIES).collect(),
        }
    }

    fn dependencies(&self) -> Option<String> {
        if self.job_state == JobState::Complete {
            return Some(self.cancellation()?.dependency.clone()).filter(|text| !text.is_empty());
        }
        let state = self.state;
        let waiter = |wait: Wait| {
            let job = &state.jobs.get(&wait.waiter.number)?.job;
            let job = wait.waiter.index.map_or(job.whole(), |member| job.id(member).into());
            Some(Dependency { side: Side::Before, job, count: None, ..state.dependency_of(wait) })
        };
        let dependents = state.waits.holding.on(scope_of(self.name())).take(MOST_DEPENDENCIES);
        let jobs = (self.waits().into_iter().map(|wait| state.dependency_of(wait)))
            .chain(dependents.filter_map(waiter).sorted_by_key(|waiter| waiter.milestone));
        let list = Dependencies { jobs: jobs.collect(), on: self.entry.job.particulars().expected };
        (list != Dependencies::default()).then(|| list.to_string())
    }

    fn index(&self) -> Option<u32> {
        self.entry.job.id(self.member?).index
    }

    pub(super) fn latest_run(&self) -> Option<&Run> {
        self.entry.runs.get(&self.member?).map(Box::as_ref)
    }

    /// A run that was undone tells nothing about the job any more.
    fn run(&self) -> Option<&Run> {
        self.latest_run().filter(|run| !matches!(run.phase, Phase::Requeued(_)))
    }

    fn end(&self) -> Option<&End> {
        let Phase::Ended(end) = &self.run()?.phase else { return None };
        Some(end)
    }

    fn completed(&self) -> Option<Timestamp> {
        match self.member {
            None => (self.job_state == JobState::Complete).then_some(self.entry.last_end),
            Some(member) => {
                let deleted = || Some(self.entry.cancellation_of(member)?.time);
                self.end().map(|end| end.time).or_else(deleted)
            }
        }
    }

    fn show_usage(&self, sink: Sink) {
        let continued = || self.latest_run().filter(|run| run.is_continued());
        let Some(run) = self.run().or_else(continued) else { return };
        let usage = run.total_usage();
        sink("cput", &Span(usage.cpu_millis / 1000));
        sink("energy_used", &0);
        sink("mem", &Size::in_kilobytes(usage.memory_bytes));
        sink("vmem", &Size::in_kilobytes(usage.virtual_bytes));
        sink("walltime", &Span(run::walltime_used(run, self.now)));
    }

    fn holds(&self) -> String {
        let is_held = |&hold: &Hold| {
            if hold == Hold::System && self.is_dependent() {
                return true;
            }
            let held = &self.entry.job.holds[hold as usize];
            match self.member {
                Some(member) => held.contains(member),
                None => !held.is_empty() && (&self.entry.pending - held).is_empty(),
            }
        };
        let letters: String =
            Hold::ALL.into_iter().rev().filter(is_held).map(Hold::letter).collect();
        match (letters.is_empty(), self.job_state, self.member) {
            (false, ..) => letters,
            (true, JobState::Held, Some(_)) => "l".into(),
            (true, ..) => "n".into(),
        }
    }
}

fn maybe(value: Option<impl Display>, sink: Sink) {
    if let Some(value) = value {
        sink("", &value);
    }
}
