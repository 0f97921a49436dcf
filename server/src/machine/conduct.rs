//! What can be done to a running job: suspension, signals, remarks and reruns. Its nodes are told
//! the whole of how it is to go on, under a serial, and each answers with the serial it has reached.

use nix::sys::signal::Signal;
use torsion_proto::{
    Code, Indices, JobId, JobNumber, Refusal,
    attributes::{Access, JobAttribute},
    exit_status,
    wire::{
        batch::control::Action,
        checkpoint::step::Kind,
        node::{Course, End, Poke, order},
        store::run::{Conduct, Stopping, conduct::Suspension},
    },
};

use super::{Caller, Machine};
use crate::{
    model::{Job, Phase, Run},
    state::{SessionId, Write},
};

/// What `qsig -s` names.
#[derive(Debug, Clone, Copy)]
enum Sign {
    Suspend,
    Resume,
    /// 0 only checks that the job can be reached.
    Signal(i32),
}

impl Sign {
    fn parse(text: &str) -> Result<Self, Refusal> {
        let name = text.trim().to_ascii_uppercase();
        Ok(match name.strip_prefix("SIG").unwrap_or(&name) {
            "SUSPEND" => Self::Suspend,
            "RESUME" => Self::Resume,
            "NULL" => Self::Signal(0),
            number if let Ok(number @ 0..=64) = number.parse() => Self::Signal(number),
            name => {
                let signal = format!("SIG{name}").parse::<Signal>();
                Self::Signal(signal.map_err(|_| Code::UnknownSignal)? as i32)
            }
        })
    }
}

impl Machine {
    /// `active` are the runs of the members that were named, and `waiting` the rest of those.
    pub(super) fn act_on_runs(
        &mut self,
        caller: &Caller,
        action: &Action,
        number: JobNumber,
        waiting: &Indices,
        active: Vec<Run>,
    ) -> Result<(), Refusal> {
        let sign = if let Action::Signal(name) = action { Some(Sign::parse(name)?) } else { None };
        let is_rerun = matches!(action, Action::Rerun(_));
        if is_rerun || matches!(sign, Some(Sign::Suspend | Sign::Resume)) {
            caller.require(&self.state, Access::Operator)?;
        }
        if let Action::Rerun(rerun) = action {
            let mut saved = self.state.continuations_in(number, waiting).into_iter();
            saved.try_for_each(|run| self.check_rerunnable(run.id.job, rerun.force).map(drop))?;
            self.forget_progress(number, waiting);
        } else if active.is_empty() {
            return Err(Code::BadState.because("the job is not running"));
        }
        // One member's refusal does not keep the others from being acted on.
        let outcomes = active.into_iter().map(|run| match (action, sign) {
            (_, Some(sign)) => self.signal(caller, run, sign),
            (Action::Rerun(rerun), _) => self.rerun(caller, run, rerun.force),
            (Action::Remark(remark), _) => {
                self.poke(&run, Poke { remark: Some(remark.clone()), ..Poke::default() })
            }
            _ => self.checkpoint(run, None),
        });
        outcomes.fold(Ok(()), Result::and)
    }

    fn signal(&mut self, caller: &Caller, run: Run, sign: Sign) -> Result<(), Refusal> {
        let suspension = run.suspension();
        match sign {
            Sign::Signal(signal) => self.poke(&run, Poke { signal, ..Poke::default() })?,
            Sign::Suspend if run.stopping().is_some() => {
                return Err(Code::BadState.because("the job is ending"));
            }
            Sign::Suspend => {
                run.shares.iter().try_for_each(|share| self.reach(&share.node).map(drop))?;
                let cause = format!("at request of {}", caller.requestor());
                self.suspend(run, true, cause);
            }
            // The scheduler resumes it, once its cores are free.
            Sign::Resume if suspension.is_some_and(|suspension| suspension.by_hand) => {
                self.alter_conduct(run, |conduct| {
                    conduct.suspension.iter_mut().for_each(|held| held.by_hand = false);
                });
            }
            Sign::Resume => {}
        }
        Ok(())
    }

    fn check_rerunnable(&self, id: JobId, force: bool) -> Result<&Job, Refusal> {
        let job = self.state.job_of(id).ok_or(Code::UnknownJob)?;
        if job.settings.is_on(JobAttribute::Interactive) || !(force || job.is_rerunnable()) {
            let why = format!("job {} not rerunnable", self.state.full_id(id));
            return Err(Code::NotRerunnable.because(why));
        }
        Ok(job)
    }

    /// The job starts again from its beginning, not from a checkpoint.
    fn rerun(&mut self, caller: &Caller, run: Run, force: bool) -> Result<(), Refusal> {
        let id = run.id.job;
        let job = self.check_rerunnable(id, force)?;
        let kill_delay = self.state.kill_delay_of(job);
        let reason = format!("Job requeued at request of {}", caller.requestor());
        if run.deletion().is_some() {
            return Err(Code::BadState.because("the job is being deleted"));
        }
        if !force {
            self.reach(run.first_node())?;
        }
        let run = self.start_afresh(run);
        let is_cut_off = self.session_of(run.first_node()).is_none();
        self.stop(run, Stopping { kill_delay, reason, requeues: true, ..Stopping::default() });
        if is_cut_off && let Some((_, run)) = self.state.run_of(id) {
            self.finish(run.clone(), End { exit_status: exit_status::LOST, ..End::default() });
        }
        Ok(())
    }

    pub(super) fn suspend(&mut self, run: Run, by_hand: bool, cause: String) {
        let (since, is_settled) =
            run.suspension().map_or((self.now, false), |s| (s.since, s.is_settled));
        self.alter_conduct(run, |conduct| {
            conduct.suspension = Some(Suspension { since, by_hand, cause, is_settled });
        });
    }

    /// To be called after news of a run.
    pub(super) fn settle_suspension(&mut self, id: JobId) -> Option<()> {
        let run = self.state.run_of(id)?.1;
        run.suspension().filter(|held| !held.is_settled && self.is_on_course(run))?;
        let mut run = run.clone();
        let Phase::Active(active) = &mut run.phase else { return None };
        active.conduct.as_mut()?.suspension.as_mut()?.is_settled = true;
        self.write(Write::Run(run));
        Some(())
    }

    /// On its own slots where it can, and on others where a job that goes on has taken those.
    pub(super) fn resume(&mut self, id: JobId) -> Option<()> {
        let mut run = self.state.run_of(id)?.1.clone();
        let stopped = self.now.saturating_sub(run.suspension()?.since).max(0).unsigned_abs();
        for share in &mut run.shares {
            share.slots = self.state.nodes.named(&share.node)?.slots_again(&share.slots);
        }
        self.alter_conduct(run, |conduct| {
            (conduct.suspension, conduct.has_resumed) = (None, true);
            conduct.stopped_seconds += stopped;
        });
        self.plan_periodic_checkpoint(id)
    }

    /// To be called once a running job has been given another walltime.
    pub(super) fn walltime_changed(&mut self, id: JobId) {
        if let Some((_, run)) = self.state.run_of(id).filter(|(_, run)| run.is_active()) {
            self.alter_conduct(run.clone(), |_| {});
        }
    }

    pub(super) fn alter_conduct(&mut self, mut run: Run, alter: impl FnOnce(&mut Conduct)) {
        let (id, nodes) = (run.id.job, run.shares.len());
        let Phase::Active(active) = &mut run.phase else { return };
        let conduct = active.conduct.get_or_insert_default();
        alter(conduct);
        conduct.serial += 1;
        self.write(Write::Run(run));
        for place in 0..nodes {
            self.send_course(id, place);
        }
    }

    pub(super) fn send_course(&mut self, id: JobId, place: usize) -> Option<()> {
        let run = self.state.run_of(id)?.1;
        let (conduct, share) = (run.conduct()?, run.shares.get(place)?);
        let link = self.state.nodes.named(&share.node)?.link.as_ref()?;
        // Its cores may have been lent to one of those. The course follows when the last has ended.
        if conduct.has_resumed && conduct.suspension.is_none() && !link.is_clear() {
            return None;
        }
        let course = Course {
            id: Some(run.id.into()),
            serial: conduct.serial,
            is_suspended: conduct.suspension.is_some(),
            walltime: self.state.time_allowed(run),
            own_slots: share.slots.iter().collect(),
            step: conduct.step,
        };
        self.send(link.session, order::Kind::Course(course));
        Some(())
    }

    /// Whether every node on which the run still has processes has carried out its latest course.
    pub(super) fn is_on_course(&self, run: &Run) -> bool {
        let serial = run.conduct().map_or(0, |conduct| conduct.serial);
        let parts = self.state.parts.get(&run.id.job).map_or(&[][..], Vec::as_slice);
        // A node that missed these and came back would stay frozen, so only the job can give it up.
        let step = run.conduct().and_then(|conduct| conduct.step);
        let frees = step.is_some_and(|step| matches!(step.kind(), Kind::Unlock | Kind::Thaw));
        parts.iter().zip(&run.shares).zip(0..).all(|((part, share), place)| {
            let is_given_up = || {
                self.is_lost(&share.node) && (!frees || parts[0].state.lost_nodes.contains(&place))
            };
            part.state.course == serial || part.state.end.is_some() || is_given_up()
        })
    }

    fn poke(&mut self, run: &Run, poke: Poke) -> Result<(), Refusal> {
        let session = self.reach(run.first_node())?;
        self.send(session, order::Kind::Poke(Poke { id: Some(run.id.into()), ..poke }));
        Ok(())
    }

    pub(super) fn reach(&self, node: &str) -> Result<SessionId, Refusal> {
        let unreachable = || Code::MomUnreachable.because(format!("node {node} cannot be reached"));
        self.session_of(node).ok_or_else(unreachable)
    }
}
