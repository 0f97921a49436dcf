//! The jobs that hold something: at work, suspended, or about to start in their victims' place.

use torsion_proto::{JobId, Timestamp};

use crate::{
    Claim, Flag, Method, Scheduler, Share,
    cluster::Tenancy,
    ledger::Usage,
    terms::Job,
    time::{NEVER, Window, elapsed},
};

#[derive(Debug, Clone)]
pub(crate) struct Running {
    pub job: Job,
    pub shares: Vec<Share>,
    /// While it is suspended, as it stood when it stopped.
    pub window: Window,
    /// When it became free to start.
    pub queued: Timestamp,
    /// The seconds of earlier suspensions.
    stopped: u64,
    pub phase: Phase,
    /// It is no victim before this.
    pub spared_until: Timestamp,
    /// How it makes way where the policy says CHECKPOINT; not at all if this is not set.
    pub for_checkpoint: Option<Method>,
    /// As it was charged, so that the same is given back.
    pub usage: Usage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Its victims have yet to make way.
    Awaited,
    Working,
    /// It is expected to keep its memory until `gone_by`.
    Suspended {
        at: Timestamp,
        by_hand: bool,
        gone_by: Timestamp,
    },
}

impl Running {
    pub fn new(job: Job, shares: Vec<Share>, queued: Timestamp, start: Timestamp) -> Self {
        Self {
            window: Window { start, end: job.window(start).end.min(NEVER) },
            job,
            shares,
            queued,
            stopped: 0,
            phase: Phase::Working,
            spared_until: Timestamp::MIN,
            for_checkpoint: Some(Method::Checkpoint),
            usage: Usage::default(),
        }
    }

    pub fn waited(&self) -> u64 {
        elapsed(self.queued, self.window.start)
    }

    /// The seconds for which it has not been suspended.
    pub fn worked(&self, now: Timestamp) -> u64 {
        let until = if let Phase::Suspended { at, .. } = self.phase { at } else { now };
        elapsed(self.window.start, until).saturating_sub(self.stopped)
    }

    /// The walltime that it has left at this time; `None` if it has no limit.
    pub fn left_at(&self, time: Timestamp) -> Option<u64> {
        (self.window.end < NEVER).then(|| elapsed(time, self.window.end))
    }

    fn seat(&self) -> (Tenancy, Window) {
        match self.phase {
            Phase::Suspended { gone_by, .. } => {
                (Tenancy::Suspended, Window { end: gone_by, ..self.window })
            }
            Phase::Awaited | Phase::Working => (Tenancy::Running, self.window),
        }
    }

    fn is_preemptee(&self) -> bool {
        self.phase == Phase::Working && self.job.terms.has(Flag::Preemptee)
    }
}

impl Scheduler {
    /// A start from `plan` is already counted, and reporting it changes nothing. The start of a
    /// preemption's beneficiary ends that preemption.
    pub fn started(&mut self, id: JobId, claim: Claim) {
        self.preemption_over(id);
        if !self.running.contains_key(&id) {
            self.take_claim(id, claim, Phase::Working);
        }
    }

    /// The job holds nothing any more. Its run time goes into the history.
    pub fn ended(&mut self, id: JobId, now: Timestamp) {
        self.preemption_over(id);
        self.ledger.advance(now);
        let Some(running) = self.release(id) else { return };
        let (job, ran) = (&running.job, running.worked(now));
        let walltime = job.request.walltime;
        // A run that was cut short says nothing of how long its owner's jobs take.
        if self.preemptions.fate_of(id).is_none() {
            self.ledger[job.terms.user].run_times.learn((job.cores, walltime), ran);
        }
        for &account in &job.terms.accounts {
            self.ledger[account].totals.add(running.usage.cores(), running.waited(), ran, walltime);
        }
        self.agenda.job_ended(now);
    }

    /// Takes back a start that did not happen. Nothing goes into the history of ended jobs.
    pub fn withdraw(&mut self, id: JobId) {
        self.preemption_over(id);
        self.release(id);
        self.agenda.changed();
    }

    /// Every process of the job has stopped, so its cores can be lent. One that was suspended
    /// `by_hand` stays so until it is reported without that; any other is resumed when it can be.
    pub fn suspended(&mut self, id: JobId, at: Timestamp, by_hand: bool) {
        self.ledger.advance(at);
        self.amend(id, |running| {
            running.phase = match running.phase {
                Phase::Awaited => Phase::Awaited,
                Phase::Working => Phase::Suspended { at, by_hand, gone_by: NEVER },
                Phase::Suspended { at, .. } => Phase::Suspended { at, by_hand, gone_by: NEVER },
            }
        });
        self.agenda.changed();
    }

    /// A resumption from `plan` is already counted, and reporting it only sets the job's end.
    pub fn resumed(&mut self, id: JobId, at: Timestamp, until: Option<Timestamp>) {
        self.resume(id, at);
        self.set_end(id, until);
    }

    /// After a change of walltime. For a suspended job, as if it had not stopped.
    pub fn set_end(&mut self, id: JobId, until: Option<Timestamp>) {
        self.amend(id, |running| running.window.end = until.unwrap_or(NEVER).min(NEVER));
        self.agenda.changed();
    }

    /// The run is not chosen as a victim before `until`.
    pub fn spare(&mut self, id: JobId, until: Timestamp) {
        if let Some(running) = self.running.get_mut(&id) {
            running.spared_until = until;
            self.agenda.changed();
        }
    }

    /// After a failed dump: how the rest of this run makes way where the policy says CHECKPOINT.
    pub fn instead_of_checkpoint(&mut self, id: JobId, method: Option<Method>) {
        if let Some(running) = self.running.get_mut(&id) {
            running.for_checkpoint = method;
            self.agenda.changed();
        }
    }

    pub(crate) fn resume(&mut self, id: JobId, now: Timestamp) {
        self.ledger.advance(now);
        self.amend(id, |running| {
            let Phase::Suspended { at, .. } = running.phase else { return };
            let pause = elapsed(at, now);
            running.stopped += pause;
            running.window.end = running.window.end.saturating_add_unsigned(pause).min(NEVER);
            running.phase = Phase::Working;
        });
    }

    pub(crate) fn take_claim(&mut self, id: JobId, claim: Claim, phase: Phase) {
        self.stop_waiting(id);
        let job = Job::new(self.terms_for(claim.who, claim.wishes), claim.request);
        let mut running = Running::new(job, claim.shares, claim.queued, claim.since);
        let end = claim.until.unwrap_or(NEVER).min(NEVER);
        // Only suspensions put the end further off than the walltime does.
        running.stopped = claim.until.map_or(0, |_| elapsed(running.window.end, end));
        (running.window.end, running.phase) = (end, phase);
        self.ledger.advance(claim.since);
        self.occupy(id, running);
        self.agenda.changed();
    }

    pub(crate) fn amend(&mut self, id: JobId, change: impl FnOnce(&mut Running)) {
        if let Some(mut running) = self.release(id) {
            change(&mut running);
            self.occupy(id, running);
        }
    }

    pub(crate) fn occupy(&mut self, id: JobId, mut running: Running) {
        let (tenancy, window) = running.seat();
        running.usage = self.cluster.usage_held(&running.job, &running.shares, window.end);
        let Running { job, shares, usage, .. } = &running;
        self.idle.stir(&job.terms);
        self.cluster.seat(id, &job.terms, shares, tenancy, window);
        if tenancy == Tenancy::Suspended {
            self.preemptions.suspended.insert(id);
        } else {
            self.ledger.adjust(&job.terms.accounts, |held| *held += *usage);
            self.deadlines.extend(self.has_timed_limits.then_some((window.end, id)));
        }
        if running.is_preemptee() {
            self.preemptions.preemptees.insert(id);
            self.preemptions.preemptee_cores += usage.cores() as u64;
        }
        self.running.insert(id, running);
    }

    pub(crate) fn release(&mut self, id: JobId) -> Option<Running> {
        let running = self.running.remove(&id)?;
        let (Running { job, shares, usage, .. }, (tenancy, window)) = (&running, running.seat());
        self.idle.stir(&job.terms);
        self.cluster.unseat(id, &job.terms, shares, tenancy, window);
        if tenancy == Tenancy::Suspended {
            self.preemptions.suspended.remove(&id);
            self.cluster.lift_comebacks(|comeback| comeback.id == id);
        } else {
            self.ledger.adjust(&job.terms.accounts, |held| *held -= *usage);
            self.deadlines.remove(&(window.end, id));
        }
        if running.is_preemptee() {
            self.preemptions.preemptees.remove(&id);
            self.preemptions.preemptee_cores -= usage.cores() as u64;
        }
        Some(running)
    }

    pub(crate) fn note_overdue(&mut self, now: Timestamp) {
        while let Some(&(end, id)) = self.deadlines.get_min().filter(|(end, _)| *end <= now) {
            self.deadlines.remove(&(end, id));
            let Some(Running { job, usage, .. }) = self.running.get_mut(&id) else { continue };
            let charged = std::mem::replace(usage, usage.overdue());
            self.ledger.adjust(&job.terms.accounts, |running| {
                *running -= charged;
                *running += *usage;
            });
        }
    }
}
