//! The whole queue, and one job in depth.

use std::collections::{BTreeMap, HashMap};

use torsion_proto::{Code, Indices, JobId, JobNumber, Refusal, attributes::ServerAttribute};
use torsion_scheduler::reports::Estimate;

use super::{
    Scope,
    facts::{Facts, Stall, run_facts},
};
use crate::{
    answers::{self, JobCheck, JobState, NodeVerdict, Occupancy, Start, Why},
    model::Hold,
    state::{self, Entry},
};

impl Scope<'_> {
    pub(super) fn queue(&self, with_parts: bool) -> impl FnOnce() -> answers::Queue + use<> {
        let (state, now, cluster) = (self.state, self.now, self.occupancy());
        let unfinished = state.jobs.values().filter(|e| e.state() != state::JobState::Complete);
        let facts: Vec<_> =
            unfinished.filter(|e| self.sees(&e.job)).map(|e| Facts::of(e)).collect();
        let runs =
            state.parts.keys().filter_map(|&id| Some((id, run_facts(state, state.run_of(id)?.1))));
        let (mut runs, scheduler): (HashMap<_, _>, _) = (runs.collect(), state.scheduler.clone());
        move || {
            let facts_of =
                |number| facts.get(facts.binary_search_by_key(&number, |facts| facts.number).ok()?);
            let mut running: Vec<_> = scheduler.running_jobs().collect();
            running.sort_by_key(|job| (job.end.is_none(), job.end));
            let running = running.into_iter().filter_map(|running| {
                let (id, qos) = (running.job, running.qos);
                let row = facts_of(id.number)?.run_row(id.index.unwrap_or(0), runs.remove(&id)?);
                Some(answers::Job { qos, ..row })
            });
            let mut jobs: Vec<_> = running.collect();
            let mut booked = BTreeMap::<JobNumber, Indices>::new();
            for JobId { number, index } in scheduler.outlook(now).bookings().iter().map(|b| b.job) {
                booked.entry(number).or_default().add(&Indices::one(index.unwrap_or(0)));
            }
            for waiting in scheduler.waiting_jobs(now) {
                let Some(facts) = facts_of(waiting.number) else { continue };
                let members = waiting.members.clone().unwrap_or_else(|| Indices::one(0));
                let booked = booked.get(&waiting.number).cloned().unwrap_or_default();
                let groups = [(&members & &booked, true), (&members - &booked, false)];
                for (members, has_reservation) in groups.into_iter().filter(|(m, _)| !m.is_empty())
                {
                    let parts = with_parts.then(|| scheduler.priority(waiting.number, now));
                    let row = facts.waiting_row(&members, &waiting);
                    jobs.push(answers::Job {
                        has_reservation,
                        priority_parts: parts.flatten(),
                        ..row
                    });
                }
            }
            for facts in &facts {
                jobs.extend(
                    facts.stalled.iter().map(|(members, why)| facts.stalled_row(members, why)),
                );
            }
            answers::Queue { now, cluster, jobs }
        }
    }

    fn occupancy(&self) -> Occupancy {
        let mut sum = Occupancy::default();
        for entry in self.state.nodes.iter() {
            let is_active = !entry.jobs.is_empty();
            if is_active || (entry.is_up() && !entry.node.is_offline()) {
                sum.nodes += 1;
                sum.active_nodes += u64::from(is_active);
                sum.procs += u64::from(entry.node.slots());
                sum.active_procs += entry.used_slots.len();
            }
        }
        sum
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

    pub(super) fn job(&self, typed: &str) -> Result<impl FnOnce() -> JobCheck + use<>, Refusal> {
        let ((entry, member), now) = (self.member_named(typed)?, self.now);
        let (facts, id, members) = (Facts::of(entry), entry.job.id(member), Indices::one(member));
        let is_waiting = entry.pending.contains(member);
        let run =
            entry.runs.get(&member).filter(|_| !is_waiting).map(|run| run_facts(self.state, run));
        let (full_id, names) = (self.state.full_id(id), self.node_names());
        let is_scheduling = self.state.server.is_on(ServerAttribute::Scheduling);
        let not_before = entry.job.execution_time().unwrap_or(now).max(now);
        let scheduler = self.state.scheduler.clone();
        Ok(move || {
            let resources = facts.needs.list.iter();
            let mut check = JobCheck {
                now,
                id: id.to_string(),
                full_id,
                job: facts.row(&members, JobState::Completed),
                resources: resources.map(|(k, value)| (k.to_string(), value.to_string())).collect(),
                holds: Vec::new(),
                reason: None,
                start: Start::Unknown,
                nodes: Vec::new(),
            };
            let stall = facts.stalled.iter().find(|(members, _)| members.contains(member));
            if let Some(run) = run {
                check.start = Start::Started(run.started);
                check.job = facts.run_row(member, run);
                if let Some(running) = scheduler.running_jobs().find(|running| running.job == id) {
                    check.job.qos = running.qos;
                }
            } else if let Some((_, stall)) = stall {
                check.job = facts.stalled_row(&members, stall);
                check.reason = check.job.blocked.clone();
                if let Stall::Held(holds) = stall {
                    check.holds = holds.iter().map(|&hold| hold_name(hold).into()).collect();
                }
                let freed = facts.as_candidate(id, not_before);
                check.start =
                    match (start(scheduler.outlook(now).start_once_free(id, freed)), stall) {
                        (Start::Expected(time), Stall::Held(_) | Stall::SlotLimit(_)) => {
                            Start::IfReleased(time)
                        }
                        (start, _) => start,
                    };
            } else if let Some((waiting, reason)) = scheduler.waiting_job(id, now) {
                check.job = facts.waiting_row(&members, &waiting);
                check.job.priority_parts = scheduler.priority(id.number, now);
                let in_turn = || Why::new("turn", "jobs ahead of it in the queue go first");
                check.reason = Some(reason.map_or_else(in_turn, Why::from));
                check.start = start(scheduler.outlook(now).start_of(id));
                check.job.has_reservation = matches!(check.start, Start::Reserved(_));
                let verdicts = scheduler.node_verdicts(id.number, now).into_iter();
                check.nodes.extend(verdicts.filter_map(|verdict| {
                    let (node, rule) =
                        (names.get(&verdict.node)?.clone(), verdict.rule.map(Why::from));
                    Some(NodeVerdict { node, usable_procs: verdict.usable_cores, rule })
                }));
            }
            if is_waiting && !is_scheduling {
                let off = Why::new("scheduling_off", "the server's scheduling is off");
                (check.reason, check.start) =
                    (check.job.blocked.clone().or(Some(off)), Start::Unknown);
            }
            check
        })
    }
}

fn start(estimate: Estimate) -> Start {
    match estimate {
        // The job is known to wait, so it has started only in the outlook.
        Estimate::Started { start } | Estimate::Expected { start, .. } => Start::Expected(start),
        Estimate::Booked { start, .. } => Start::Reserved(start),
        Estimate::After { time } => Start::After(time),
        Estimate::Unknown => Start::Unknown,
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
