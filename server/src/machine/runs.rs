//! The start of a run, and the orders that go to its nodes.

use itertools::Itertools;
use torsion_proto::{
    Indices, JobId, RunId,
    attributes::{JobAttribute as J, QueueAttribute, ServerAttribute},
    resources::Shape,
    wire::{
        batch::Variable,
        node::{self, OnNodeFailure, Order, Usage, order, start},
        store::run::{Contact, Stopping},
    },
};
use torsion_scheduler::Placement;

use super::{Dispatch, Machine, Parcel};
use crate::{
    accounting,
    model::{Active, Job, Origin, Phase, Run, Share, Stream},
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
        (0..placement.shares().len()).for_each(|place| self.send_start(id, place));
    }

    /// Picks slots and GPUs; `None` if the job does not wait, or a node has not what was placed.
    fn new_run(&self, id: JobId, placement: &Placement) -> Option<Run> {
        let member = id.index.unwrap_or(0);
        let entry =
            self.state.jobs.get(&id.number).filter(|entry| entry.pending.contains(member))?;
        let pick = |all: u32, used: &Indices, count: u32| {
            Some((&Indices::from(0..all) - used).lowest(count.into()))
                .filter(|got| got.len() == u64::from(count))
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
        let contact = |share: &torsion_scheduler::Share| {
            Some(self.state.nodes.get(share.node)?.link.as_ref()?.contact.clone())
        };
        let last = entry.runs.get(&member);
        Some(Run {
            id: RunId { job: id, attempt: last.map_or(1, |last| last.id.attempt + 1) },
            started: self.now,
            shares: shares.collect::<Option<_>>()?,
            usage: Usage::default(),
            phase: Phase::Active(Active {
                contacts: placement.shares().iter().map(contact).collect::<Option<_>>()?,
                on_node_failure: self.on_node_failure(&entry.job),
                stopping: None,
            }),
            earlier: last.map(|last| last.earlier.clone()).unwrap_or_default(),
        })
    }

    fn on_node_failure(&self, job: &Job) -> OnNodeFailure {
        let queue = self.state.queues.get(&job.who().queue);
        let named = (job.settings.text(J::OnNodeFailure))
            .or(job.settings.is_on(J::FaultTolerant).then_some("continue"))
            .or(queue.and_then(|entry| entry.queue.settings.text(QueueAttribute::OnNodeFailure)))
            .or(self.state.server.text(ServerAttribute::OnNodeFailure));
        match named {
            Some("continue") => OnNodeFailure::Continue,
            Some("requeue") if job.settings.flag(J::Rerunnable) != Some(false) => {
                OnNodeFailure::Requeue
            }
            _ => OnNodeFailure::Kill,
        }
    }

    /// `place` is the node's among the run's.
    pub(super) fn send_start(&mut self, id: JobId, place: usize) {
        let Some((entry, run)) = self.state.run_of(id) else { return };
        let session = run.shares.get(place).and_then(|share| self.session_of(&share.node));
        let Some((session, active)) = session.zip(run.active()) else { return };
        let start = Box::new(node::Start {
            own_node: place as u32,
            ..self.start_order(&entry.job, run, active)
        });
        let (script, variables) = ((place == 0).then_some(entry.job.script), entry.job.variables);
        self.step
            .dispatches
            .push(Dispatch { session, parcel: Parcel::Start { start, script, variables } });
    }

    fn start_order(&self, job: &Job, run: &Run, active: &Active) -> node::Start {
        let (who, index) = (job.who(), run.id.job.index);
        let mut variables = job.origin.variables.clone();
        variables.extend([
            Variable::new("PBS_O_QUEUE", who.queue.to_string()),
            Variable::new("PBS_O_HOST", job.origin.host.clone()),
            Variable::new("PBS_O_SERVER", self.state.server_name().to_owned()),
        ]);
        let host = |(share, contact): (&Share, &Contact)| start::Host {
            address: contact.address.clone(),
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
            hosts: run.shares.iter().zip(&active.contacts).map(host).collect(),
            cores_per_node: match &job.needs.request.shape {
                Shape::Parts(parts) => parts.first().map_or(1, |part| part.cores),
                Shape::Procs { .. } => 1,
            },
            walltime: job.needs.request.walltime,
            overrun: self.state.scheduler.policy().overrun(&who.queue),
            kill_delay: self.state.kill_delay(&who.queue),
            script: Default::default(),
            arguments: job.settings.text(J::Arguments).and_then(shlex::split).unwrap_or_default(),
            variables,
            shells: job.settings.list(J::Shells).to_vec(),
            directory: job.origin.variable(Origin::START_DIRECTORY).unwrap_or_default().into(),
            own_node: 0,
            on_node_failure: active.on_node_failure.into(),
            resources: job
                .needs
                .list
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .join(","),
            earlier: run.earlier.clone(),
            umask: job.settings.count(J::Umask),
            output: Some(job.destination_of(joined.unwrap_or(Stream::Output), index)),
            error: joined.is_none().then(|| job.destination_of(Stream::Error, index)),
            ..Default::default()
        }
    }

    /// Remembers that the run is to end, and tells its first node, which tells the others.
    pub(super) fn stop(&mut self, mut run: Run, request: Stopping) {
        if let Some(session) = self.session_of(run.first_node()) {
            self.send_stop(session, run.id, request.kill_delay);
        }
        if let Phase::Active(active) = &mut run.phase {
            active.stopping = Some(request);
        }
        self.write(Write::Run(run));
    }

    pub(super) fn send_stop(&mut self, session: SessionId, id: RunId, kill_delay: u32) {
        self.send(
            session,
            order::Kind::Stop(node::Stop { id: Some(id.into()), kill_delay, ..Default::default() }),
        );
    }

    /// As `send_stop`, for a node whose fellows have ended or are lost.
    pub(super) fn abandon(
        &mut self,
        session: SessionId,
        id: RunId,
        kill_delay: u32,
        reason: String,
    ) {
        self.send(
            session,
            order::Kind::Stop(node::Stop {
                id: Some(id.into()),
                kill_delay,
                reason,
                is_abandoned: true,
                ..Default::default()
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
}
