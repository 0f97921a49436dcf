//! The start of a run, and the orders that go to its nodes.

use std::ops::Range;

use itertools::Itertools;
use torsion_proto::{
    JobId, RunId,
    attributes::{JobAttribute as J, QueueAttribute, ServerAttribute},
    resources::{self, Resource},
    wire::{
        batch::Variable,
        checkpoint::{Step, step},
        node::{self, Grant, OnNodeFailure, Order, Usage, order, start},
        store::run::{Conduct, Contact, Past, Stopping},
    },
};
use torsion_scheduler::{Decision, Placement, Preemption, Start};

use super::{Dispatch, Machine, Parcel};
use crate::{
    accounting,
    model::{Active, Job, Origin, Phase, Run, Share, Stream},
    state::{SessionId, Write},
};

/// Every node of a job is told of all the others, so a longer list is sent packed.
const MOST_PLAIN_HOSTS: usize = 32;

impl Machine {
    pub(super) fn start_jobs(&mut self) {
        self.review_embargoes();
        self.review_preemptions();
        self.state.update_candidates();
        if !self.state.server.is_on(ServerAttribute::Scheduling) || self.is_halting {
            return;
        }
        for decision in self.state.scheduler.plan(self.now) {
            match decision {
                Decision::Start(Start { job, .. })
                | Decision::Preempt(Preemption { beneficiary: job, .. })
                    if self.withholds(job) =>
                {
                    self.state.scheduler.withdraw(job)
                }
                Decision::Start(start) => self.start(start.job, &start.placement),
                Decision::Resume(job) => drop(self.resume(job)),
                Decision::Preempt(preemption) => self.preempt(preemption),
            }
        }
        self.state.update_candidates();
    }

    pub(super) fn start(&mut self, id: JobId, placement: &Placement) {
        let Some(run) = self.new_run(id, placement) else {
            debug_assert!(false, "{placement:?} for job {id} does not fit the state");
            tracing::error!("job {id} was placed where it cannot run, and stays queued");
            self.state.scheduler.withdraw(id);
            return;
        };
        if let Some(job) = self.state.job_of(id) {
            self.account(accounting::Kind::Started, id, accounting::start_fields(job, &run));
        }
        self.write(Write::Run(run));
        let parts = self.state.parts.get_mut(&id).into_iter().flatten();
        parts.for_each(|part| part.heard = Some(self.steady));
        self.send_starts(id, 0..placement.shares().len());
        self.plan_periodic_checkpoint(id);
    }

    /// Picks slots and GPUs; `None` if the job does not wait, or a node has not what was placed.
    pub(super) fn new_run(&self, id: JobId, placement: &Placement) -> Option<Run> {
        let member = id.member();
        let entry =
            self.state.jobs.get(&id.number).filter(|entry| entry.pending.contains(member))?;
        let shares = placement.shares().iter().map(|share| {
            let host = self.state.nodes.get(share.node)?;
            Some(Share {
                node: host.node.name.clone(),
                slots: host.pick_slots(share.amount.cores.into())?,
                gpus: host.pick_gpus(share.amount.gpus.into())?,
                memory: share.amount.memory,
            })
        });
        let contact = |share: &torsion_scheduler::Share| {
            Some(self.state.nodes.link(share.node)?.contact.clone())
        };
        let (job, last) = (entry.job_of(member), entry.runs.get(&member));
        let restore = last.and_then(|last| last.last_image()).map(|image| {
            let step = Step { kind: step::Kind::Lock.into(), image: Some(image), failed_tries: 0 };
            Box::new(Conduct { serial: 1, step: Some(step), ..Conduct::default() })
        });
        Some(Run {
            id: RunId { job: id, attempt: last.map_or(1, |last| last.id.attempt + 1) },
            started: self.now,
            shares: shares.collect::<Option<_>>()?,
            usage: Usage::default(),
            phase: Phase::Active(Active {
                contacts: placement.shares().iter().map(contact).collect::<Option<_>>()?,
                on_node_failure: self.on_node_failure(job),
                stopping: None,
                conduct: restore,
            }),
            earlier: last.map(|last| last.earlier.clone()).unwrap_or_default(),
            past: last.and_then(|last| {
                let usage = job.checkpoints().map(|_| last.total_usage());
                Some(Box::new(Past { usage, ..(**last.past.as_ref()?).clone() }))
            }),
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
            Some("requeue") if job.is_rerunnable() => OnNodeFailure::Requeue,
            _ => OnNodeFailure::Kill,
        }
    }

    /// `places` are the nodes' among the run's.
    pub(super) fn send_starts(&mut self, id: JobId, places: Range<usize>) -> Option<()> {
        let (entry, run) = self.state.run_of(id)?;
        let job = entry.job_of(run.member());
        let mut order = self.start_order(job, run, run.active()?);
        let (script, variables) = (job.script, job.variables);
        let hosts = std::mem::take(&mut order.hosts);
        let is_wide = hosts.len() > MOST_PLAIN_HOSTS;
        let packed = is_wide.then(|| node::Start::pack_hosts(hosts.clone()).ok()).flatten();
        for place in places {
            let share = self.state.run_of(id)?.1.shares.get(place)?;
            let entry = self.state.nodes.named(&share.node);
            let Some(link) = entry.and_then(|entry| entry.link.as_ref()) else { continue };
            let mut start = Box::new(order.clone());
            (start.own_node, start.grant) = (place as u32, self.grant(share));
            match packed.clone().filter(|_| place > 0 && link.unpacks_hosts) {
                Some(packed) => start.packed_hosts = packed,
                None => start.hosts.clone_from(&hosts),
            }
            let parcel = Parcel::Start { start, script: (place == 0).then_some(script), variables };
            self.step.dispatches.push(Dispatch { session: link.session, parcel });
            self.send_course(id, place);
        }
        Some(())
    }

    fn grant(&self, share: &Share) -> Option<Grant> {
        let node = &self.state.nodes.named(&share.node)?.node;
        Some(Grant {
            slots: share.slots.iter().collect(),
            node_slots: node.slots(),
            memory_bytes: share.memory,
            node_gpus: node.gpus(),
        })
    }

    fn start_order(&self, job: &Job, run: &Run, active: &Active) -> node::Start {
        let (who, index) = (job.who(), run.id.job.index);
        let mut variables = [&job.origin.variables[..], &job.particulars().variables].concat();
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
        let mut hosts = run.shares.iter().zip(&active.contacts).map(host).collect_vec();
        // With select=, the node file has a line for each rank rather than for each core.
        let has_chunks = job.needs.list.get(Resource::Select).is_some();
        if has_chunks {
            let ranks =
                self.state.scheduler.ranks_on(&job.needs.request, &self.state.shares_of(run));
            hosts
                .iter_mut()
                .zip(ranks.into_iter().flatten())
                .for_each(|(host, ranks)| host.slots = ranks);
            let threads = resources::threads(&job.needs.list);
            let named = ["OMP_NUM_THREADS", "NCPUS"].into_iter().cartesian_product(threads);
            variables.extend(named.map(|(name, count)| Variable::new(name, count.to_string())));
        }
        let joined = job.joined_into();
        node::Start {
            id: Some(run.id.into()),
            job_id: self.state.full_id(run.id.job),
            job_name: job.member_name(index),
            queue: who.queue.to_string(),
            user: who.user.to_string(),
            group: who.group.to_string(),
            hosts,
            cores_per_node: job.needs.request.cores_per_node(),
            walltime: job.needs.request.walltime.map(|limit| run.part_of(limit)),
            overrun: self.state.scheduler.policy().overrun(&who.queue),
            kill_delay: self.state.kill_delay_of(job),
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
                // A comma in a value would start a resource that no limit has been checked for.
                .map(|(name, value)| format!("{name}={value}").replace(',', " "))
                .join(","),
            earlier: run.earlier.clone(),
            umask: job.settings.count(J::Umask),
            output: Some(job.destination_of(joined.unwrap_or(Stream::Output), index)),
            error: joined.is_none().then(|| job.destination_of(Stream::Error, index)),
            grant: None,
            packed_hosts: Default::default(),
            cores: has_chunks.then(|| run.slot_count()),
            stage_in: job.settings.list(J::StageIn).to_vec(),
            stage_out: job.settings.list(J::StageOut).to_vec(),
            is_interactive: job.settings.is_on(J::Interactive),
            account: job.settings.text(J::Account).unwrap_or_default().into(),
            checkpoints: self.plan_for(job, run),
            root_directory: job.origin.variable("PBS_O_ROOTDIR").unwrap_or_default().into(),
            job_type: job.settings.text(J::JobType).unwrap_or_default().into(),
        }
    }

    /// Remembers that the run is to end, and tells its first node, which tells the others.
    pub(super) fn stop(&mut self, mut run: Run, request: Stopping) {
        let id = run.id.job;
        if let Phase::Active(active) = &mut run.phase {
            active.stopping = Some(Box::new(request));
        }
        self.write(Write::Run(run));
        self.send_stop(id);
    }

    pub(super) fn send_stop(&mut self, id: JobId) -> Option<()> {
        let run = self.state.run_of(id)?.1;
        let &Stopping { kill_delay, signal, requeues, .. } = run.stopping()?;
        let (id, is_requeue) = (Some(run.id.into()), requeues);
        let stop = node::Stop { id, kill_delay, signal, is_requeue, ..Default::default() };
        self.send(self.session_of(run.first_node())?, order::Kind::Stop(stop));
        Some(())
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
        self.step.dispatches.push(Dispatch { session, parcel: Parcel::Order(Order::from(order)) });
    }

    pub(super) fn session_of(&self, node: &str) -> Option<SessionId> {
        Some(self.state.nodes.named(node)?.link.as_ref()?.session)
    }
}
