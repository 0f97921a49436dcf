//! One job in depth: what stops it, and when it should start.

use torsion_proto::{Code, Indices, JobId, Refusal, Timestamp, attributes::ServerAttribute};
use torsion_scheduler::{Scheduler, reports::Estimate};

use super::{
    Scope,
    facts::{Facts, run_facts},
};
use crate::{
    answers::{JobCheck, JobState, NodeVerdict, Start, Why},
    model::Hold,
    state::{Entry, Stall},
};

/// What it takes to explain a job that waits.
struct Prospects {
    id: JobId,
    facts: Facts,
    not_before: Timestamp,
    scheduler: Scheduler,
    is_scheduling: bool,
}

impl Scope<'_> {
    pub(super) fn job(&self, typed: &str) -> Result<impl FnOnce() -> JobCheck + use<>, Refusal> {
        let ((entry, member), state, now) = (self.member_named(typed)?, self.state, self.now);
        let (facts, id) = (Facts::of(entry), entry.job.id(member));
        let resources = facts.of_member(member).1.list.iter();
        let mut check = JobCheck {
            now,
            id: id.to_string(),
            full_id: state.full_id(id),
            job: facts.row(&Indices::one(member), JobState::Completed),
            resources: resources
                .map(|(name, value)| (name.to_string(), value.to_string()))
                .collect(),
            holds: Vec::new(),
            reason: None,
            start: Start::Unknown,
            partition: None,
            nodes: Vec::new(),
        };
        let is_waiting = entry.pending.contains(member);
        if let Some(run) = entry.runs.get(&member).filter(|_| !is_waiting) {
            let run = run_facts(state, run, now);
            (check.start, check.partition) = (Start::Started(run.started), run.partition.clone());
            check.job = facts.run_row(member, run);
            if let Some(running) = state.scheduler.running_job(id) {
                check.job.qos = running.qos;
            }
        }
        let prospects = is_waiting.then(|| Prospects {
            id,
            facts,
            not_before: entry.job_of(member).execution_time().unwrap_or(now).max(now),
            scheduler: state.scheduler.clone(),
            is_scheduling: state.server.is_on(ServerAttribute::Scheduling),
        });
        Ok(move || {
            prospects.inspect(|prospects| prospects.explain(&mut check));
            check
        })
    }

    /// A whole array stands for its first member that waits, or else runs.
    fn member_named(&self, typed: &str) -> Result<(&Entry, u32), Refusal> {
        let unknown = || Refusal::from(Code::UnknownJob).on(typed);
        let name = self.state.parse_id(typed)?;
        let entry = self.state.jobs.get(&name.number()).ok_or_else(unknown)?;
        let members = entry.members_named(name).ok_or_else(unknown)?;
        if !self.sees(&entry.job) {
            return Err(Code::Unauthorized.because("the server's query_other_jobs is not set"));
        }
        let running = || Some(entry.active_runs(&members).next()?.member());
        let member = (&entry.pending & &members).first().or_else(running).or(members.first());
        Ok((entry, member.ok_or_else(unknown)?))
    }
}

impl Prospects {
    fn explain(&self, check: &mut JobCheck) {
        let member = self.id.member();
        match self.facts.stalled.iter().find(|(members, _)| members.contains(member)) {
            Some((_, stall)) => self.explain_stalled(check, &Indices::one(member), stall),
            None => self.explain_candidate(check, &Indices::one(member)),
        }
        if !self.is_scheduling {
            let off = Why::new("scheduling_off", "the server's scheduling is off");
            (check.reason, check.start) = (check.job.blocked.clone().or(Some(off)), Start::Unknown);
        }
    }

    fn explain_stalled(&self, check: &mut JobCheck, member: &Indices, stall: &Stall) {
        check.job = self.facts.stalled_row(member, stall);
        check.reason = check.job.blocked.clone();
        if let Stall::Held(holds) = stall {
            check.holds = holds.iter().map(|&hold| hold_name(hold).into()).collect();
        }
        let freed = self.facts.as_candidate(self.id, self.not_before);
        self.foresee(check, self.scheduler.outlook(check.now).start_once_free(self.id, freed));
        if let Start::Expected(time) = check.start
            && *stall != Stall::Deferred
        {
            check.start = Start::IfReleased(time);
        }
    }

    fn explain_candidate(&self, check: &mut JobCheck, member: &Indices) {
        let (Self { id, scheduler, .. }, now) = (self, check.now);
        let Some((waiting, reason)) = scheduler.waiting_job(*id, now) else { return };
        check.job = self.facts.waiting_row(member, &waiting);
        check.job.priority_parts = scheduler.priority(id.number, now);
        let in_turn = || Why::new("turn", "jobs ahead of it in the queue go first");
        check.reason = Some(reason.map_or_else(in_turn, Why::from));
        self.foresee(check, scheduler.outlook(now).start_of(*id));
        check.job.has_reservation = matches!(check.start, Start::Reserved(_));
        let verdicts = scheduler.node_verdicts(id.number, now).into_iter();
        check.nodes.extend(verdicts.filter_map(|verdict| {
            let (node, rule) = (scheduler.node_name(verdict.node)?, verdict.rule.map(Why::from));
            Some(NodeVerdict { node, usable_procs: verdict.usable_cores, rule })
        }));
    }

    fn foresee(&self, check: &mut JobCheck, estimate: Estimate) {
        let shares;
        (check.start, shares) = match estimate {
            // The job is known to wait, so it has started only in the outlook.
            Estimate::Started { start } => (Start::Expected(start), Vec::new()),
            Estimate::Expected { start, shares } => (Start::Expected(start), shares),
            Estimate::Booked { start, shares } => (Start::Reserved(start), shares),
            Estimate::After { time } => (Start::After(time), Vec::new()),
            Estimate::Unknown => (Start::Unknown, Vec::new()),
        };
        check.partition = shares.first().and_then(|share| self.scheduler.partition_of(share.node));
    }
}

/// As Maui calls them.
fn hold_name(hold: Hold) -> &'static str {
    match hold {
        Hold::User => "User",
        Hold::Other => "Batch",
        Hold::System => "System",
    }
}
