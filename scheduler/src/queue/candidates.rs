//! Jobs joining the queue, and leaving it other than by a pass.

use torsion_proto::{Indices, JobId, JobNumber};

use super::Arrival;
use crate::{Candidate, Scheduler, cluster::Tenancy, terms::Job};

impl Scheduler {
    /// Says what of a job is now free to start, in place of what was said before. An array whose
    /// members differ has several candidates, and no member is in two of them.
    pub fn set_candidates(
        &mut self,
        number: JobNumber,
        candidates: impl IntoIterator<Item = Candidate>,
    ) {
        if self.has_idle_limits {
            let lines = self.waiting.fronts_of(number);
            lines.for_each(|(line, _)| self.idle.stir(&self.waiting.job(line).terms));
        }
        let was_waiting = self.waiting.remove(number);
        for Candidate { who, request, members, since, place, wishes } in candidates {
            if members.as_ref().is_none_or(|members| !members.is_empty()) {
                let job = Job::new(self.terms_for(who, wishes), request);
                let arrival = Arrival { since, place };
                self.enqueue(number, job, arrival, members);
            }
        }
        let beneficiaries: Vec<_> = self.preemptions.pending_of(number).map(|(id, _)| id).collect();
        beneficiaries.into_iter().for_each(|id| self.stop_waiting(id));
        if was_waiting {
            let waiting = &self.waiting;
            let line_of = |id| waiting.find(id).map(|(line, _)| waiting.job(line));
            self.cluster.lift(|b| b.id.number == number && line_of(b.id) != Some(&b.job));
            self.cluster.lift_comebacks(|c| c.id.number == number && c.tenancy == Tenancy::Kept);
            self.agenda.changed();
        }
    }

    pub(crate) fn enqueue(
        &mut self,
        number: JobNumber,
        job: Job,
        arrival: Arrival,
        members: Option<Indices>,
    ) {
        if job.terms.is_owed() {
            self.preemptions.owed.insert(number);
            self.agenda.changed();
        }
        self.idle.stir(&job.terms);
        self.agenda.arrived(number);
        self.waiting.insert(number, job, arrival, members);
    }

    pub(crate) fn stop_waiting(&mut self, id: JobId) {
        if let Some((line, ticket)) = self.waiting.find(id) {
            self.idle.stir(&self.waiting.job(line).terms);
            self.waiting.take(line, ticket);
            self.waiting.sweep();
            self.cluster.lift_one(id);
            self.cluster.lift_comebacks(|comeback| comeback.id == id);
        }
    }
}
