//! A job's `comment`: why it waits, or what ended it.

use itertools::Itertools;
use jiff::tz::TimeZone;
use torsion_proto::{
    attributes::{Dependencies, QueueAttribute, ServerAttribute},
    wire::store::event,
};

use super::{job::JobView, run};
use crate::{
    model::{Cancellation, Hold, Run},
    state::{JobState, Stall},
};

const MOST_NAMED: usize = 5;

impl JobView<'_> {
    pub(super) fn comment(&self) -> Option<String> {
        let run = self.latest_run();
        let mut remarks = match self.job_state {
            JobState::Queued if self.entry.job.particulars().is_en_route => {
                vec![format!("Not Running: {}", self.why_en_route())]
            }
            JobState::Queued if !self.state.server.is_on(ServerAttribute::Scheduling) => {
                vec!["Not Running: the server's scheduling is off".into()]
            }
            JobState::Queued => {
                self.why_waiting().iter().map(|why| format!("Not Running: {why}")).collect()
            }
            JobState::Running => run::remarks(run?).chain(self.absent_nodes(run?)).collect(),
            JobState::Complete => {
                self.cancellation().map(Cancellation::comment).into_iter().collect()
            }
            JobState::Held | JobState::Waiting => self.why_stalled().into_iter().collect(),
        };
        remarks.extend(run.and_then(Run::end).map(|end| end.comment.clone()));
        remarks.extend(run.map(|run| run.earlier.clone()));
        remarks.retain(|remark| !remark.is_empty());
        if remarks.len() > 1 { Some(remarks.iter().unique().join("; ")) } else { remarks.pop() }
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

    fn why_stalled(&self) -> Option<String> {
        let stall = match self.member {
            Some(member) => self.entry.stall_of(member)?,
            None => self.entry.stalls().into_iter().next()?.1,
        };
        let why = match stall {
            Stall::Held(holds) => holds.into_iter().map(|hold| self.held_by(hold)).join(", "),
            Stall::Dependent => self.why_dependent(),
            Stall::Deferred => {
                let own = self.member.and(self.job.execution_time());
                let time =
                    jiff::Timestamp::from_second(own.or(self.entry.deferred_until())?).ok()?;
                let time = time.to_zoned(TimeZone::system());
                format!("waiting until {}", time.strftime("%a %b %e %H:%M:%S %Y"))
            }
            Stall::SlotLimit(most) => format!("its array's slot limit lets {most} run at once"),
            Stall::IdleSlotLimit(most) => {
                format!("its array's idle_slot_limit lets {most} be queued at once")
            }
            Stall::EnRoute => self.why_en_route(),
        };
        Some(format!("Not Running: {why}"))
    }

    fn held_by(&self, hold: Hold) -> String {
        let job = &self.entry.job;
        let mut events = job.particulars().events.iter();
        let set =
            events.rfind(|e| e.kind() == event::Kind::Held && e.detail.contains(hold.letter()));
        let kind = match hold {
            Hold::User => "user",
            Hold::Other => "operator",
            Hold::System => "system",
        };
        match set {
            Some(event) => format!("{kind} hold set by {}", event.requestor),
            None if hold == Hold::User => format!("{kind} hold set by {}", job.origin.owner()),
            None => format!("{kind} hold"),
        }
    }

    fn why_dependent(&self) -> String {
        let mut waits = self.waits();
        waits.retain(|wait| !wait.is_deadline);
        let jobs =
            waits.iter().take(MOST_NAMED).map(|&wait| self.state.dependency_of(wait)).collect();
        let list = Dependencies { jobs, on: self.entry.job.particulars().expected };
        match (list == Dependencies::default(), waits.len().saturating_sub(MOST_NAMED)) {
            (true, _) => "its members wait for dependencies".into(),
            (false, 0) => format!("waiting for dependency {list}"),
            (false, more) => format!("waiting for dependency {list} and {more} more"),
        }
    }

    fn why_en_route(&self) -> String {
        let name = &self.entry.job.who().queue;
        let queue = self.state.queues.get(name);
        match queue.is_some_and(|entry| entry.queue.settings.is_on(QueueAttribute::Started)) {
            true => format!("no destination of routing queue {name} is enabled and has room"),
            false => format!("routing queue {name} is stopped"),
        }
    }
}
