//! The value of each attribute of a job, an array, or one member of an array.

use std::fmt::Display;

use itertools::Itertools;
use torsion_proto::{
    JobName, Timestamp,
    attributes::{JobAttribute, ServerAttribute},
    resources::{Size, Span},
    wire::{batch::Variable, node::End},
};

use super::{Sink, run, show_resources, show_value};
use crate::{
    model::{Hold, Origin, Phase, Run, Stream, deleted_by},
    state::{Entry, JobState, State},
};

pub struct JobView<'a> {
    pub state: &'a State,
    pub entry: &'a Entry,
    /// Not set for an array as a whole.
    pub member: Option<u32>,
    pub job_state: JobState,
    /// Whether the viewer may see its arguments and its own variables.
    pub is_trusted: bool,
    pub now: Timestamp,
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
        let job = self.member.map_or(&self.entry.job, |member| self.entry.job_of(member));
        let mut put = |value: &dyn Display| sink("", value);
        let or = |default: &'static &'static str| {
            job.settings.get(attribute).map_or(default as &dyn Display, |v| v)
        };
        match attribute {
            Name => match self.index() {
                None => put(&job.name()),
                index => put(&job.member_name(index)),
            },
            JobOwner => put(&job.origin.owner()),
            State => put(&self.letter()),
            Queue => put(&job.who().queue),
            Server => put(&self.state.server_name()),
            Checkpoint => put(or(&"u")),
            Created | Queued => put(&job.created),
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
            Variables => put(&self.variables().concat()),
            User => put(&job.who().user),
            Group => put(&job.who().group),
            QueueType => put(&"E"),
            SubmitHost => put(&job.origin.host),
            WorkDirectory => put(&job.origin.work_directory()),
            RequestVersion => put(&1),
            ExecHost => maybe(self.run().map(Run::exec_host), sink),
            ExecGpus => maybe(self.run().and_then(Run::exec_gpus), sink),
            Session => maybe(self.run().map(|run| run.usage.session).filter(|&id| id > 0), sink),
            Started => maybe(self.run().map(|run| run.started), sink),
            StartCount => maybe(self.latest_run().map(|run| run.id.attempt), sink),
            Comment => maybe(self.comment(), sink),
            Eligible => maybe(job.eligible, sink),
            ExitStatus => maybe(self.end().map(|end| end.exit_status), sink),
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
            ResourceList => show_resources(&job.needs.list, sink),
            Walltime => {
                let active = self.run().filter(|run| run.is_active());
                if let Some((run, limit)) = active.zip(job.needs.request.walltime) {
                    sink("Remaining", &run::walltime_left(run, limit, self.now));
                }
            }
            Array if self.member.is_some() => {}
            CheckpointDirectory => maybe(job.images().and_then(|c| c.directory.as_ref()), sink),
            CheckpointName => {
                let image = self.latest_run().and_then(Run::origin);
                maybe(image.map(|image| format!("{}.{}", image.attempt, image.sequence)), sink);
            }
            CheckpointTime => {
                maybe(self.latest_run().and_then(|run| Some(run.images().last()?.time)), sink)
            }
            RestartStatus => {}
            SubmitArguments | Arguments | ForwardX11 | InteractiveCommand if !self.is_trusted => {}
            Array | SubmitArguments | Arguments | Account | ExecutionTime | GroupList
            | MailUsers | Shells | UserList | Umask | OnNodeFailure | Extension | NodeExclusive
            | Depend | Interactive | StageIn | StageOut | ForwardX11 | JobType
            | InteractiveCommand | ProxyUser | KillDelay | IdleSlotLimit | TaskRequest => {
                show_value(job.settings.get(attribute), sink)
            }
        }
    }

    /// `Variable_List` before and after the place where the job's own variables belong.
    pub fn variables(&self) -> [String; 2] {
        let origin = &self.entry.job.origin;
        let index = self.index().map(|index| format!("PBS_ARRAYID={index},")).unwrap_or_default();
        let (last, first): (Vec<_>, Vec<_>) =
            origin.variables.iter().partition(|variable| variable.name == Origin::WORK_DIRECTORY);
        let server = self.state.server_name();
        [
            format!("{index}PBS_O_QUEUE={},{}", origin.who.queue, listed(first)),
            format!("{}PBS_O_HOST={},PBS_O_SERVER={server}", listed(last), origin.host),
        ]
    }

    fn index(&self) -> Option<u32> {
        self.entry.job.id(self.member?).index
    }

    fn latest_run(&self) -> Option<&Run> {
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

    fn comment(&self) -> Option<String> {
        let run = self.latest_run();
        let mut remarks = match self.job_state {
            JobState::Queued if !self.state.server.is_on(ServerAttribute::Scheduling) => {
                vec!["Not Running: the server's scheduling is off".into()]
            }
            JobState::Queued => {
                let why = self.state.scheduler.why_waiting(self.entry.job.number, self.now);
                why.iter().map(|why| format!("Not Running: {why}")).collect()
            }
            JobState::Running => run::remarks(run?).chain(self.absent_nodes(run?)).collect(),
            JobState::Complete => self
                .entry
                .cancellation_of(self.member?)
                .iter()
                .map(|deleted| deleted_by(&deleted.requestor))
                .collect(),
            JobState::Held | JobState::Waiting => Vec::new(),
        };
        remarks.extend(run.and_then(Run::end).map(|end| end.comment.clone()));
        remarks.extend(run.map(|run| run.earlier.clone()));
        Some(remarks.into_iter().filter(|remark| !remark.is_empty()).unique().join("; "))
            .filter(|text| !text.is_empty())
    }

    fn absent_nodes(&self, run: &Run) -> Vec<String> {
        let first = self.state.parts.get(&run.id.job).and_then(|parts| parts.first());
        let remarks = (0..).zip(&run.shares).filter_map(|(place, share)| {
            let entry = self.state.nodes.named(&share.node)?;
            if entry.is_lost || first.is_some_and(|first| first.state.lost_nodes.contains(&place)) {
                return Some(format!("node {} was lost", share.node));
            }
            entry.link.is_none().then(|| format!("node {} cannot be reached", share.node))
        });
        remarks.collect()
    }
}

fn maybe(value: Option<impl Display>, sink: Sink) {
    if let Some(value) = value {
        sink("", &value);
    }
}

/// `NAME=value,` for each; as in Torque, a backslash guards a comma in a value.
pub fn listed<'a>(variables: impl IntoIterator<Item = &'a Variable>) -> String {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace(',', "\\,");
    variables
        .into_iter()
        .map(|variable| format!("{}={},", text(&variable.name), text(&variable.value)))
        .collect()
}
