//! Carrying out the scheduler's preemptions. Each is a stored record, and its beneficiary starts in
//! the commit that learns that the last victim has stopped or gone.

use itertools::Itertools;
use torsion_proto::{
    JobId, RunId,
    attributes::{QueueAttribute, ServerAttribute},
    wire::store::{self, run::Stopping},
};
use torsion_scheduler::{Method, Placement};

use super::{Happening, Machine};
use crate::{
    accounting,
    model::{Preemption, Run},
    state::Write,
};

enum Prospect {
    Waiting,
    Clear(Placement),
    Void,
}

impl Machine {
    pub(super) fn preempt(&mut self, plan: torsion_scheduler::Preemption) {
        let run_of = |(job, method)| Some((self.state.run_of(job)?.1.clone(), method));
        // The start of one may just have been withheld.
        let runs = plan.victims.into_iter().filter_map(run_of);
        let victims = runs.filter(|(run, _)| run.is_active()).collect_vec();
        self.write(Write::Preemption(Preemption {
            beneficiary: plan.beneficiary,
            shares: plan.placement.shares().to_vec(),
            victims: victims.iter().map(|(run, method)| (run.id, *method)).collect(),
            decided: self.now,
        }));
        let cause = format!("for job {}", self.state.full_id(plan.beneficiary));
        for (run, method) in victims {
            self.step.happenings.push(Happening::Preempted(method));
            self.make_way(run, method, &cause);
        }
    }

    /// Starts the beneficiaries whose way is clear, and gives up the preemptions that cannot end so.
    pub(super) fn review_preemptions(&mut self) {
        for id in self.state.preemptions.keys().copied().collect_vec() {
            let Some(preemption) = self.state.preemptions.get(&id) else { continue };
            match self.prospect_of(preemption) {
                Prospect::Waiting => continue,
                Prospect::Clear(placement) => match self.withholds(id) {
                    true => continue,
                    false => self.start(id, &placement),
                },
                Prospect::Void => self.let_victims_stay(preemption.victims.clone()),
            }
            self.write(Write::RemovePreemption(id));
        }
    }

    /// How a run whose checkpoint has failed may be preempted instead.
    pub(super) fn fallback_for(&self, id: JobId) -> Option<store::preemption::Method> {
        let job = self.state.job_of(id)?;
        let queue = self.state.queues.get(&job.who().queue);
        let own =
            queue.and_then(|entry| entry.queue.settings.text(QueueAttribute::OnCheckpointFailure));
        match own.or(self.state.server.text(ServerAttribute::OnCheckpointFailure)) {
            Some("continue") => None,
            Some("requeue") if job.is_rerunnable() => Some(store::preemption::Method::Requeue),
            _ => Some(store::preemption::Method::Suspend),
        }
    }

    fn make_way(&mut self, run: Run, method: Method, cause: &str) {
        let id = run.id.job;
        tracing::info!("job {id} is preempted by {method} {cause}");
        let kill_delay = self.state.job_of(id).map_or(0, |job| self.state.kill_delay_of(job));
        let stopping = |verb: &str, requeues| Stopping {
            kill_delay,
            reason: format!("Job {verb} to make way {cause}"),
            requeues,
            ..Stopping::default()
        };
        match method {
            Method::Suspend => self.suspend(run, false, cause.into()),
            Method::Requeue => self.stop(run, stopping("requeued", true)),
            Method::Cancel => {
                self.account(accounting::Kind::Deleted, id, "requestor=PREEMPTPOLICY".into());
                self.stop(run, stopping("cancelled", false));
            }
            Method::Checkpoint => {
                let why = format!("Job checkpointed to make way {cause}");
                if self.checkpoint(run.clone(), Some(why)).is_err() && run.stopping().is_none() {
                    self.refuse_checkpoints(
                        run,
                        "Checkpoint failed: the job does not allow one".into(),
                    );
                }
            }
        }
    }

    fn prospect_of(
        &self,
        Preemption { beneficiary, shares, victims, .. }: &Preemption,
    ) -> Prospect {
        let member = beneficiary.member();
        let entry = self.state.jobs.get(&beneficiary.number);
        let Some(entry) = entry.filter(|entry| entry.ready().contains(member)) else {
            return Prospect::Void;
        };
        let mut is_clear = true;
        for (run, method) in
            victims.iter().filter_map(|&(id, how)| Some((self.active_run(id)?, how)))
        {
            let is_going =
                run.stopping().is_some() || run.conduct().is_some_and(|c| c.wish.is_some());
            match method {
                Method::Suspend if run.suspension().is_some() => is_clear &= run.is_suspended(),
                _ if is_going => is_clear = false,
                _ => return Prospect::Void,
            }
        }
        // After a restart, the server has to wait for its nodes before it knows anything of them.
        let is_unsettled = |share: &torsion_scheduler::Share| {
            self.state.nodes.get(share.node).is_some_and(|entry| match &entry.link {
                Some(link) => !link.is_clear(),
                None => !entry.is_lost,
            })
        };
        if shares.iter().any(is_unsettled) {
            return Prospect::Waiting;
        }
        match self.state.scheduler.placement_on(&entry.job_of(member).needs.request, shares) {
            None => Prospect::Void,
            Some(_) if !is_clear => Prospect::Waiting,
            // A node that has been shrunk may have lost the very slots that were cleared.
            Some(placement) if self.new_run(*beneficiary, &placement).is_none() => Prospect::Void,
            Some(placement) => Prospect::Clear(placement),
        }
    }

    /// Those that were to be checkpointed go on after their dump. The scheduler resumes the suspended.
    fn let_victims_stay(&mut self, victims: Vec<(RunId, Method)>) {
        for (id, _) in victims.into_iter().filter(|&(_, method)| method == Method::Checkpoint) {
            let is_held = |run: &&Run| {
                self.state
                    .jobs
                    .get(&id.job.number)
                    .is_some_and(|e| e.job.held().contains(run.member()))
            };
            let is_wished =
                |run: &&Run| run.conduct().is_some_and(|conduct| conduct.wish.is_some());
            if let Some(run) = self.active_run(id).filter(is_wished).filter(|run| !is_held(run)) {
                self.alter_conduct(run.clone(), |conduct| conduct.wish = None);
            }
        }
    }

    fn active_run(&self, id: RunId) -> Option<&Run> {
        self.state.run_of(id.job).map(|(_, run)| run).filter(|run| run.id == id && run.is_active())
    }
}
