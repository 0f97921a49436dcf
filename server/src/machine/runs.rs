//! The start, the stop and the end of a run.

use torsion_proto::{
    Indices, JobId, RunId,
    attributes::{JobAttribute as J, ServerAttribute},
    exit_status,
    resources::Shape,
    wire::{
        batch::Variable,
        node::{self, End, Order, Usage, order, start},
        store::run::Stopping,
    },
};
use torsion_scheduler::Placement;

use super::{Dispatch, Machine, Parcel};
use crate::{
    accounting,
    model::{Job, Origin, Phase, Run, Share, Stream},
    state::{SessionId, Write},
};

impl Machine {
    pub(super) fn start_jobs(&mut self) {
        self.state.update_candidates();
        if self.state.server.is_on(ServerAttribute::Scheduling) {
            for start in self.state.scheduler.plan(self.now) {
                self.start(start.job, &start.placement);
            }
            self.state.update_candidates();
        }
    }

    pub(super) fn start(&mut self, id: JobId, placement: &Placement) {
        let Some(run) = self.new_run(id, placement) else {
            debug_assert!(false, "{placement:?} for job {id} does not fit the state");
            tracing::error!("job {id} was placed where it cannot run, and stays queued");
            self.state.scheduler.withdraw(id);
            return;
        };
        if let Some(entry) = self.state.jobs.get(&id.number) {
            self.account(accounting::Kind::Started, id, accounting::start_fields(&entry.job, &run));
        }
        self.write(Write::Run(run));
        self.send_start(id);
    }

    /// Picks slots and GPUs; `None` if the job does not wait, or a node has not what was placed.
    fn new_run(&self, id: JobId, placement: &Placement) -> Option<Run> {
        let member = id.index.unwrap_or(0);
        let entry =
            self.state.jobs.get(&id.number).filter(|entry| entry.pending.contains(member))?;
        let pick = |all: u32, used: &Indices, count: u32| {
            Some((&Indices::from(0..all) - used).lowest(count.into()))
                .filter(|got| got.len() == count.into())
        };
        let shares = placement.shares().iter().map(|share| {
            let host = self.state.nodes.get(share.node)?;
            Some(Share {
                node: host.node.name.clone(),
                slots: pick(host.node.slots(), &host.used_slots, share.amount.cores)?,
                gpus: pick(host.node.gpus(), &host.used_gpus, share.amount.gpus)?,
                memory: share.amount.memory,
            })
        });
        let link = self.state.nodes.get(placement.shares().first()?.node)?.link.as_ref()?;
        Some(Run {
            id: RunId {
                job: id,
                attempt: entry.runs.get(&member).map_or(1, |last| last.id.attempt + 1),
            },
            started: self.now,
            shares: shares.collect::<Option<_>>()?,
            usage: Usage::default(),
            phase: Phase::Active { incarnation: link.incarnation.clone(), stopping: None },
        })
    }

    pub(super) fn send_start(&mut self, id: JobId) {
        let Some((entry, run)) = self.state.run_of(id) else { return };
        let Some(session) = self.session_of(run.first_node()) else { return };
        let start = Box::new(self.start_order(&entry.job, run));
        let parcel =
            Parcel::Start { start, script: entry.job.script, variables: entry.job.variables };
        self.step.dispatches.push(Dispatch { session, parcel });
    }

    fn start_order(&self, job: &Job, run: &Run) -> node::Start {
        let (who, index) = (job.who(), run.id.job.index);
        let mut variables = job.origin.variables.clone();
        variables.extend([
            Variable::new("PBS_O_QUEUE", who.queue.to_string()),
            Variable::new("PBS_O_HOST", job.origin.host.clone()),
            Variable::new("PBS_O_SERVER", self.state.server_name().to_owned()),
        ]);
        let host = |share: &Share| start::Host {
            name: share.node.to_string(),
            slots: share.slots.len() as u32,
            gpus: share.gpus.iter().collect(),
        };
        let joined = job.joined_into();
        node::Start {
            id: Some(run.id.into()),
            job_id: self.state.full_id(run.id.job),
            job_name: job.member_name(index),
            queue: who.queue.to_string(),
            user: who.user.to_string(),
            group: who.group.to_string(),
            hosts: run.shares.iter().map(host).collect(),
            cores_per_node: match &job.needs.request.shape {
                Shape::Parts(parts) => parts.first().map_or(1, |part| part.cores),
                Shape::Procs { .. } => 1,
            },
            walltime: job.needs.request.walltime,
            kill_delay: self.state.kill_delay(&who.queue),
            script: Default::default(),
            arguments: job.settings.text(J::Arguments).and_then(shlex::split).unwrap_or_default(),
            variables,
            shells: job.settings.list(J::Shells).to_vec(),
            directory: job.origin.variable(Origin::START_DIRECTORY).unwrap_or_default().into(),
            umask: job.settings.count(J::Umask),
            output: Some(job.destination_of(joined.unwrap_or(Stream::Output), index)),
            error: joined.is_none().then(|| job.destination_of(Stream::Error, index)),
        }
    }

    /// Remembers that the run is to end, and tells its node if that can be reached.
    pub(super) fn stop(&mut self, mut run: Run, request: Stopping) {
        if let Some(session) = self.session_of(run.first_node()) {
            self.send_stop(session, run.id, request.kill_delay);
        }
        if let Phase::Active { stopping, .. } = &mut run.phase {
            *stopping = Some(request);
        }
        self.write(Write::Run(run));
    }

    pub(super) fn send_stop(&mut self, session: SessionId, id: RunId, kill_delay: u32) {
        self.send(
            session,
            order::Kind::Stop(node::Stop {
                id: Some(id.into()),
                kill_delay,
                reason: String::new(),
            }),
        );
    }

    pub(super) fn send(&mut self, session: SessionId, order: order::Kind) {
        self.step
            .dispatches
            .push(Dispatch { session, parcel: Parcel::Order(Order { kind: Some(order) }) });
    }

    pub(super) fn session_of(&self, node: &str) -> Option<SessionId> {
        Some(self.state.nodes.named(node)?.link.as_ref()?.session)
    }

    pub(super) fn finish(&mut self, mut run: Run, mut end: End) {
        // The node knows best when the run ended, but its clock may be off.
        end.time = if end.time == 0 { self.now } else { end.time.min(self.now) }.max(run.started);
        let id = run.id.job;
        let never_began = end.exit_status == exit_status::RETRY;
        if let Some(Stopping { requestor, .. }) = run.stopping() {
            let deleted = format!("Job deleted at request of {requestor}");
            if never_began || end.comment.is_empty() {
                end.comment = deleted;
            } else {
                end.comment = format!("{deleted}; {}", end.comment);
            }
            if never_began {
                end.exit_status = exit_status::TERMINATED;
            }
        } else if never_began {
            self.account(accounting::Kind::Requeued, id, String::new());
            run.phase = Phase::Requeued(end);
            return self.write(Write::Run(run));
        }
        if let Some(entry) = self.state.jobs.get(&id.number) {
            self.account(
                accounting::Kind::Ended,
                id,
                accounting::end_fields(&entry.job, &run, &end),
            );
        }
        run.phase = Phase::Ended(end);
        self.write(Write::Run(run));
    }
}
