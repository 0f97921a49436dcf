//! What follows from a job's start or end, whatever brought it about: mail, and its dependents' fate.

use torsion_proto::Indices;

use super::Machine;
use crate::{
    mail::{Letter, News, Occasion},
    model::{Cancellation, Job, Phase, Run},
    state::Write,
};

impl Machine {
    /// Before the write is applied.
    pub(super) fn spread_news(&mut self, write: &Write) {
        let letter = match write {
            Write::Run(run) => {
                self.stir(run.id.job.number, || Indices::one(run.member()));
                self.step.happenings.extend(self.happening_of(run));
                self.letter_on_run(run)
            }
            Write::Cancellation(cancellation) => {
                self.stir(cancellation.number, || cancellation.members.clone());
                self.letter_on_cancellation(cancellation)
            }
            _ => None,
        };
        self.step.letters.extend(letter);
        self.step.changed_jobs.extend(write.job_number());
    }

    fn letter_on_run(&self, run: &Run) -> Option<Letter> {
        let entry = self.state.jobs.get(&run.id.job.number)?;
        let (job, old) = (entry.job_of(run.member()), entry.runs.get(&run.member()));
        let old = old.filter(|old| old.is_active());
        let (occasion, comment) = match (&run.phase, old) {
            (Phase::Active(_), None) => (Occasion::Begun, ""),
            (Phase::Ended(end), Some(old)) => {
                let occasion = match old.deletion() {
                    Some(stop) if !is_owner(job, &stop.requestor) => Occasion::Deleted,
                    None if end.exit_status < 0 => Occasion::Aborted,
                    _ => Occasion::Ended { has_failed: end.exit_status != 0 },
                };
                (occasion, end.comment.as_str())
            }
            _ => return None,
        };
        let (state, name) = (&self.state, run.id.job.into());
        News { state, job, name, run: Some(run), occasion, comment }.letter()
    }

    fn letter_on_cancellation(&self, cancellation: &Cancellation) -> Option<Letter> {
        let (entry, members) = (self.state.jobs.get(&cancellation.number)?, &cancellation.members);
        let job = entry.job_of(members.first()?);
        let occasion = match cancellation.requestor.as_str() {
            "" => Occasion::Aborted,
            requestor if is_owner(job, requestor) => return None,
            _ => Occasion::Deleted,
        };
        let mut comment = cancellation.comment();
        if members.len() > 1 {
            comment += &format!("\nMembers: {:.1000}", members.to_string());
        }
        let (state, name) = (&self.state, job.name_of(members));
        News { state, job, name, run: None, occasion, comment: &comment }.letter()
    }
}

fn is_owner(job: &Job, requestor: &str) -> bool {
    requestor.split_once('@').is_some_and(|(user, _)| *job.who().user == *user)
}
