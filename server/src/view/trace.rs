//! `tracejob`: a job's life, told from its records, so that no log need be searched.

use torsion_proto::{
    Indices, JobName, Timestamp,
    wire::{
        batch::{Events, events::Event},
        store::{self, event},
    },
};

use crate::{
    accounting,
    model::{Phase, Run, deleted_by, stopping_reason},
    state::{Entry, State},
};

/// Of an array as a whole; each member can be traced by itself.
const MOST_MEMBERS: usize = 1000;

struct Story<'a> {
    entry: &'a Entry,
    /// Whether lines must say which member they are about.
    is_of_many: bool,
    /// Each with the members that were running.
    deletions: Vec<(&'a store::Event, Indices)>,
    events: Vec<Event>,
}

pub fn trace(state: &State, entry: &Entry, name: JobName, members: &Indices) -> Events {
    let job = &entry.job;
    let deeds = &job.particulars().events;
    let deletions = deeds.iter().filter(|deed| deed.kind() == event::Kind::Deleted);
    let deletions = deletions.filter_map(|deed| Some((deed, deed.detail.parse().ok()?))).collect();
    let mut story = Story { entry, is_of_many: members.len() > 1, deletions, events: Vec::new() };
    let left = deeds.iter().filter(|deed| deed.kind() == event::Kind::Moved);
    let mut queues = left.map(|deed| deed.detail.as_str()).chain([&*job.who().queue]);
    story.enqueue(job.created, queues.next().unwrap_or_default());
    for deed in deeds {
        story.tell_deed(deed);
        if deed.kind() == event::Kind::Moved {
            story.enqueue(deed.time, queues.next().unwrap_or_default());
        }
    }
    for (_, run) in members.ranges().flat_map(|range| entry.runs.range(range)).take(MOST_MEMBERS) {
        story.tell_run(run);
    }
    let cancellations = entry.cancellations().map(|(_, cancellation)| cancellation);
    for deleted in cancellations.filter(|c| !(&c.members & members).is_empty()).take(MOST_MEMBERS) {
        story.add(deleted.time, "S", deleted.comment());
        story.account(deleted.time, accounting::cancellation_fields(deleted).1);
    }
    // As in Torque, within a second the server's lines come first.
    story.events.sort_by_key(|event| (event.time, event.source == "A"));
    let name = if members.len() > 1 { job.whole() } else { name };
    Events { job_id: state.full_id(name), events: story.events }
}

impl Story<'_> {
    fn add(&mut self, time: Timestamp, source: &str, text: String) {
        self.events.push(Event { time, source: source.into(), text });
    }

    fn account(&mut self, time: Timestamp, mut fields: String) {
        accounting::add_owner(&mut fields, &self.entry.job);
        self.add(time, "A", fields);
    }

    fn enqueue(&mut self, time: Timestamp, queue: &str) {
        self.add(time, "S", format!("enqueuing into {queue}, state 1 hop 1"));
        self.account(time, format!("queue={queue}"));
    }

    fn tell_deed(&mut self, deed: &store::Event) {
        let store::Event { requestor, detail, .. } = deed;
        let text = match deed.kind() {
            event::Kind::Altered => format!("Job Modified at request of {requestor}: {detail}"),
            event::Kind::Held => format!("Holds {detail} set at request of {requestor}"),
            event::Kind::Released => format!("Holds {detail} released at request of {requestor}"),
            event::Kind::Moved if requestor.is_empty() => format!("Job routed from {detail}"),
            event::Kind::Moved => format!("Job moved from {detail} at request of {requestor}"),
            event::Kind::Swapped => format!("Job swapped with {detail} at request of {requestor}"),
            event::Kind::Run | event::Kind::Deleted => return,
        };
        self.add(deed.time, "S", text);
    }

    fn tell_run(&mut self, run: &Run) {
        let (job, id) = (self.entry.job_of(run.member()), run.id.job.to_string());
        let about = if self.is_of_many { format!("{id}: ") } else { String::new() };
        let mut deeds = self.entry.job.particulars().events.iter();
        let by_hand = deeds.rfind(|deed| {
            deed.kind() == event::Kind::Run && deed.detail == id && deed.time == run.started
        });
        let starter = by_hand.map_or("Scheduler", |deed| &deed.requestor);
        if !run.earlier.is_empty() && !matches!(run.phase, Phase::Requeued(_)) {
            self.add(run.started, "S", format!("{about}{}", run.earlier));
        }
        self.add(run.started, "S", format!("{about}Job Run at request of {starter}"));
        self.account(run.started, accounting::start_fields(job, run));
        let deletion = self.deletions.iter().find(|(_, members)| members.contains(run.member()));
        let deletion = deletion.map(|&(deed, _)| (deed, deleted_by(&deed.requestor)));
        if let Some((deed, text)) = &deletion {
            self.add(deed.time, "S", format!("{about}{text}"));
            self.account(deed.time, accounting::requestor_field(&deed.requestor));
        }
        let stopping = run.stopping().map(|stopping| (run.started, stopping_reason(stopping)));
        let ending = stopping.or_else(|| run.end().map(|end| (end.time, end.comment.clone())));
        let told = deletion.map(|(_, text)| text).unwrap_or_default();
        if let Some((time, text)) = ending.filter(|(_, text)| !text.is_empty() && *text != told) {
            self.add(time, "S", format!("{about}{text}"));
        }
        if let Phase::Ended(end) = &run.phase {
            let fields = accounting::end_fields(job, run, end);
            let outcome = &fields[fields.rfind("Exit_status=").unwrap_or(0)..];
            self.add(end.time, "S", format!("{about}{outcome}"));
            self.account(end.time, fields);
        }
    }
}
