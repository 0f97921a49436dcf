//! Which of a job's checkpoint images are still wanted, and having its nodes discard the rest.

use itertools::Itertools;
use torsion_proto::{
    Indices, JobName, JobNumber,
    wire::{
        checkpoint::{Discard, Image, step::Kind},
        node::order,
    },
};

use super::Machine;
use crate::{
    model::{Phase, Run},
    state::{SessionId, Write},
};

impl Machine {
    /// For members that wait: if they run again, it is from their beginning.
    pub(super) fn forget_progress(&mut self, number: JobNumber, members: &Indices) {
        for run in self.state.continuations_in(number, members).into_iter().cloned().collect_vec() {
            let run = self.start_afresh(run);
            self.write(Write::Run(run));
        }
    }

    /// As `forget_progress`, for members that will not run again.
    pub(super) fn forget_for_good(&mut self, number: JobNumber, members: &Indices) {
        for run in self.state.continuations_in(number, members).into_iter().cloned().collect_vec() {
            self.send_discard(&run, self.last_discard(&run));
            self.write(Write::Run(without_progress(run)));
        }
    }

    fn last_discard(&self, run: &Run) -> Discard {
        Discard { job_id: self.state.full_id(run.id.job), unstages: true, ..Discard::default() }
    }

    /// The run without what its job has done so far.
    pub(super) fn start_afresh(&mut self, run: Run) -> Run {
        let run = without_progress(run);
        self.discard_unwanted_images(&run);
        run
    }

    /// All but those that the run lists. A node that cannot be told now asks when it is back.
    pub(super) fn discard_unwanted_images(&mut self, run: &Run) {
        self.discard_order(run).into_iter().for_each(|discard| self.send_discard(run, discard));
    }

    fn send_discard(&mut self, run: &Run, discard: Discard) {
        for session in run.shares.iter().filter_map(|s| self.session_of(&s.node)).collect_vec() {
            self.send(session, order::Kind::Discard(discard.clone()));
        }
    }

    /// `jobs` are those of which a node that has just joined has images.
    pub(super) fn review_images(&mut self, session: SessionId, jobs: Vec<String>) {
        for job_id in jobs {
            // Another cluster may keep its images in the same directory.
            let Ok(JobName::One(id)) = self.state.parse_id(&job_id) else { continue };
            let discard = match self.state.run_of(id) {
                Some((entry, run)) if run.is_active() || entry.pending.contains(run.member()) => {
                    self.discard_order(run)
                }
                Some((_, run))
                    if matches!(run.phase, Phase::Requeued(_))
                        && self.session_of(run.first_node()) == Some(session) =>
                {
                    Some(self.last_discard(run))
                }
                _ => Some(Discard { job_id, ..Discard::default() }),
            };
            discard
                .into_iter()
                .for_each(|discard| self.send(session, order::Kind::Discard(discard)));
        }
    }

    fn discard_order(&self, run: &Run) -> Option<Discard> {
        self.state.job_of(run.id.job)?.image_request()?;
        let under_way = run.conduct().and_then(|conduct| conduct.step);
        let under_way = under_way.filter(|step| !matches!(step.kind(), Kind::Unlock | Kind::Thaw));
        let kept = run.images().iter().map(|saved| saved.image);
        Some(Discard {
            job_id: self.state.full_id(run.id.job),
            through: Some(Image {
                attempt: run.id.attempt,
                sequence: run
                    .conduct()
                    .map_or(if run.is_active() { 0 } else { u32::MAX }, |c| c.dumps),
            }),
            keep: kept.chain(under_way.map(|step| step.image)).flatten().collect(),
            unstages: false,
        })
    }
}

fn without_progress(mut run: Run) -> Run {
    if let Some(past) = &mut run.past {
        (past.images, past.progress_millis) = Default::default();
    }
    run
}
