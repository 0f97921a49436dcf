//! What MOMs report. Each time one joins, what it runs is compared with what it should run, so no
//! order or report needs to survive a broken connection.

use std::collections::{BTreeMap, HashSet};

use torsion_proto::{
    Code, JobId, Refusal, RunId, exit_status,
    silence::NodeTimeout,
    wire::{
        node::{End, Health, Hello, Lease, RunState, order, report},
        store::run::Contact,
    },
};
use torsion_scheduler::NodeId;

use super::{Dispatch, Machine, Parcel, timers::Alarm};
use crate::{
    model::{Node, Phase, Run},
    state::{Link, SessionId, Write},
};

impl Machine {
    /// The edge has checked the protocol, and the name against the MOM's certificate.
    pub fn mom_joined(
        &mut self,
        session: SessionId,
        hello: Hello,
        address: String,
    ) -> Result<NodeId, Refusal> {
        let unknown =
            || Code::UnknownNode.because(format!("{} is not in the nodes file", hello.name));
        let id = self.state.nodes.named(&hello.name).ok_or_else(unknown)?.node.id;
        self.check_is_latest(id, &hello)?;
        self.dismiss(id, "another MOM has joined under this name");
        let link = Link {
            session,
            contact: Contact { incarnation: hello.incarnation.clone(), address },
            strays: Default::default(),
            unstopped: self.unstopped_among(&hello.runs),
            health: Health::default(),
            heard: self.now,
            draining: hello.draining,
            is_resting: false,
            is_unfit: false,
            unpacks_hosts: hello.protocol > 2,
            trouble: None,
        };
        if let Some(entry) = self.state.nodes.get_mut(id) {
            (entry.link, entry.is_lost) = (Some(link), false);
        }
        self.state.node_changed(id);

        let known: HashSet<RunId> =
            hello.runs.iter().filter_map(|run| run.id).map(Into::into).collect();
        for state in hello.runs {
            self.mom_run(id, session, state);
        }
        // After the orders to stop: a lease thaws what the node has frozen.
        self.mom_health(id, session, hello.health.unwrap_or_default());
        for job in self.jobs_on(id) {
            self.catch_up(job, &hello.name, &hello.incarnation, &known);
        }
        if hello.draining {
            self.checkpoint_for_shutdown(self.jobs_on(id), &format!("node {}", hello.name));
        }
        Ok(id)
    }

    /// A greeting that the MOM had given up on may come after its next, and lacks the runs since.
    fn check_is_latest(&mut self, id: NodeId, hello: &Hello) -> Result<(), Refusal> {
        let last = &mut self.state.nodes.get_mut(id).ok_or(Code::UnknownNode)?.last_greeting;
        let sent_at = hello.health.as_ref().map_or(0, |health| health.sent_at);
        if last.as_ref().is_some_and(|(own, at)| *own == hello.incarnation && *at > sent_at) {
            return Err(Code::Protocol.because("it has greeted this server again since"));
        }
        *last = Some((hello.incarnation.clone(), sent_at));
        Ok(())
    }

    fn unstopped_among(&self, states: &[RunState]) -> BTreeMap<RunId, u32> {
        let unstopped = states.iter().filter(|state| state.end.is_none()).filter_map(|state| {
            let id = RunId::from(state.id?);
            let run = self.state.run_of(id.job)?.1;
            let serial = run.conduct()?.serial;
            (run.id == id && run.is_suspended() && state.course < serial).then_some((id, serial))
        });
        unstopped.collect()
    }

    fn note_if_stopped(&mut self, node: NodeId, id: RunId, state: &RunState) -> Option<()> {
        let link = self.state.nodes.link_mut(node)?;
        link.unstopped.get(&id).filter(|&&serial| state.course >= serial || state.end.is_some())?;
        link.unstopped.remove(&id);
        self.state.node_changed(node);
        self.repeat_courses(node)
    }

    /// Sends a node again whatever it has missed about one of its jobs.
    fn catch_up(
        &mut self,
        job: JobId,
        node: &str,
        incarnation: &str,
        known: &HashSet<RunId>,
    ) -> Option<()> {
        let run = self.state.run_of(job)?.1;
        let (id, place) = (run.id, run.place_of(node)?);
        let sent_to = &run.active()?.contacts.get(place)?.incarnation;
        let (has_forgotten, was_restored) = (sent_to != incarnation, sent_to.is_empty());
        let is_stopping = run.stopping().is_some();
        let suspended_at = run.conduct().filter(|_| run.is_suspended()).map(|it| it.serial);
        let may_run_again = self.state.job_of(job)?.is_rerunnable()
            || run.is_restoring()
            || run.stopping().is_some_and(|stopping| stopping.requeues);
        if was_restored && known.contains(&id) {
            let mut run = run.clone();
            if let Phase::Active(active) = &mut run.phase {
                active.contacts.get_mut(place)?.incarnation = incarnation.into();
            }
            self.write(Write::Run(run));
        }
        let parts = self.state.parts.get_mut(&job)?;
        let is_ending = is_stopping || parts.first()?.state.end.is_some();
        let part = parts.get_mut(place)?;
        part.is_stopped = false;
        if known.contains(&id) {
            self.send_course(job, place);
            if place == 0 {
                self.send_stop(job);
                self.plan_periodic_checkpoint(job);
            }
        } else if has_forgotten {
            // It may have begun, so it must not simply be started again.
            let comment = match was_restored {
                true => "The store was restored, and nothing says how its run has ended".into(),
                false => format!("Job lost: node {node} was restarted"),
            };
            part.state.end = Some(End {
                exit_status: exit_status::LOST,
                comment,
                lost_nodes: vec![node.into()],
                // It may well have succeeded, so it must not take its dependents with it.
                holds_job: was_restored && may_run_again,
                ..End::default()
            });
        } else if is_ending {
            part.state.end = Some(End { exit_status: exit_status::RETRY, ..End::default() });
        } else {
            part.state = RunState::default();
            // It is launched before its course stops it, so its cores cannot be lent yet.
            let own = self.state.nodes.named(node).map(|entry| entry.node.id);
            if let Some((node, serial)) = own.zip(suspended_at) {
                self.alter_link(node, |link| {
                    link.iter_mut().for_each(|link| _ = link.unstopped.insert(id, serial));
                });
            }
            self.send_starts(job, place..place + 1);
        }
        self.settle(job);
        Some(())
    }

    /// Whether a report only renews the node's last: a heartbeat, or a running job's usage.
    pub fn is_routine(&self, node: NodeId, report: &report::Kind) -> bool {
        let renews = || match (report, self.state.nodes.get(node)?) {
            (report::Kind::Health(new), entry) => {
                let old = &entry.link.as_ref()?.health;
                Some((&old.fitness, &old.checkpoints) == (&new.fitness, &new.checkpoints))
            }
            (report::Kind::Run(new), entry) => {
                let job = RunId::from(new.id?).job;
                let place = self.state.run_of(job)?.1.place_of(&entry.node.name)?;
                let old = &self.state.parts.get(&job)?.get(place)?.state;
                let is_same_session = old.usage?.session == new.usage?.session;
                Some(is_same_session && *new == RunState { usage: new.usage, ..old.clone() })
            }
            (report::Kind::Hello(_), _) => None,
        };
        renews() == Some(true)
    }

    pub fn mom_left(&mut self, id: NodeId, session: SessionId) {
        if self.is_current(id, session) {
            self.alter_link(id, |link| *link = None);
        }
    }

    pub fn mom_health(&mut self, id: NodeId, session: SessionId, mut health: Health) {
        let imaged = health.checkpoints.as_mut().map(|ability| std::mem::take(&mut ability.jobs));
        self.review_images(session, imaged.unwrap_or_default());
        if !self.is_current(id, session) {
            return;
        }
        let (sent_at, held) = (health.sent_at, NodeTimeout(health.node_timeout));
        self.take_health(id, health);
        self.state.load_changed(id);
        // This lease may not arrive, and the node would then go by the one that it has.
        let timeout = self.state.node_timeout();
        let node = self.state.nodes.get(id).map(|entry| &entry.node);
        if let Some(node) = node.filter(|node| node.longer_timeout.is_some() && held == timeout) {
            self.write(Write::Node(Node { longer_timeout: None, ..node.clone() }));
        }
        self.expect_word(id, timeout.max(held));
        self.send(session, order::Kind::Lease(Lease { sent_at, node_timeout: timeout.0 }));
    }

    pub fn mom_run(&mut self, node: NodeId, session: SessionId, state: RunState) {
        let Some(id) = state.id.map(RunId::from).filter(|_| self.is_current(node, session)) else {
            return;
        };
        self.note_if_stopped(node, id, &state);
        // A node speaks only for its own part of the latest run.
        let run = self
            .state
            .run_of(id.job)
            .map(|(_, run)| run)
            .filter(|run| run.id == id && run.is_active());
        let place = run
            .zip(self.state.nodes.get(node))
            .and_then(|(run, entry)| run.place_of(&entry.node.name));
        let is_stopping = run.and_then(Run::stopping).is_some();
        let part = place.and_then(|place| self.state.parts.get_mut(&id.job)?.get_mut(place));
        let Some(part) = part else {
            return self.dispose_of_stray(node, id, state.end.is_some());
        };
        if part.state.end.is_some() {
            return;
        }
        let is_asked = is_stopping || part.is_stopped;
        let end = state.end.clone();
        let failure = end.filter(|end| end.exit_status == exit_status::RETRY && !end.holds_job);
        let has_begun =
            state.end.as_ref().map_or(state.usage.is_some_and(|u| u.session > 0), |end| {
                end.exit_status != exit_status::RETRY
            });
        part.heard = Some(self.steady);
        let lost_before = std::mem::replace(&mut part.state, state).lost_nodes;
        if place == Some(0) {
            let parts = self.state.parts.get_mut(&id.job).into_iter().flatten().zip(0..);
            let polled = parts.filter(|(_, place)| !lost_before.contains(place));
            polled.for_each(|(sister, _)| sister.heard = Some(self.steady));
        }
        if let Some(end) = failure.filter(|_| !is_asked) {
            tracing::warn!("job {} goes back to its queue: {:?}", id.job, end.comment);
            let named = |name: &String| Some(self.state.nodes.named(name)?.node.id);
            let missed: Vec<_> = end.lost_nodes.iter().filter_map(named).collect();
            missed
                .iter()
                .for_each(|&missed| self.failed_start(missed, id.job, &end.comment, false));
            if end.lost_nodes.is_empty() {
                self.failed_start(node, id.job, &end.comment, true);
            }
        } else if has_begun {
            self.job_began(node);
        }
        self.settle(id.job);
    }

    /// For a run that is over as far as the server knows. Until the node agrees, its cores are not
    /// really free, so it gets no work.
    pub(super) fn dispose_of_stray(&mut self, node: NodeId, id: RunId, has_ended: bool) {
        let Some(link) = self.state.nodes.link_mut(node) else {
            return;
        };
        let session = link.session;
        let is_news = if has_ended { link.strays.remove(&id) } else { link.strays.insert(id) };
        // A dump that was under way may have finished after the job's images were discarded.
        let may_have_image = is_news && has_ended && link.checkpoint_method().is_some();
        if is_news && link.strays.is_empty() {
            self.repeat_courses(node);
        }
        if is_news {
            self.state.node_changed(node);
        }
        if may_have_image {
            self.review_images(session, vec![self.state.full_id(id.job)]);
        }
        if has_ended {
            self.send(session, order::Kind::Forget(id.into()));
        } else if is_news {
            let end = self
                .state
                .run_of(id.job)
                .filter(|(_, run)| run.id == id)
                .and_then(|(_, run)| run.end());
            let reason = end.map(|end| end.comment.clone()).unwrap_or_default();
            self.abandon(session, id, 0, reason);
        }
    }

    fn repeat_courses(&mut self, node: NodeId) -> Option<()> {
        let name = self.state.nodes.get(node)?.node.name.clone();
        for job in self.jobs_on(node) {
            let place = self.state.run_of(job).and_then(|(_, run)| run.place_of(&name));
            place.and_then(|place| self.send_course(job, place));
        }
        Some(())
    }

    pub(super) fn expect_word(&mut self, id: NodeId, timeout: NodeTimeout) {
        let longer = self.state.nodes.get(id).and_then(|entry| entry.node.longer_timeout);
        let timeout = longer.map_or(timeout, |longer| timeout.max(NodeTimeout(longer)));
        self.countdowns.set(Alarm::Silent(id), self.steady + timeout.server_seconds());
    }

    pub(super) fn announce_timeout(&mut self, old: NodeTimeout) {
        // A node may not hear of it, and the next server must then wait for as long as this one.
        let is_shorter = self.state.node_timeout() < old;
        let busy = self.state.nodes.iter().filter(|entry| is_shorter && !entry.jobs.is_empty());
        for node in busy.map(|entry| entry.node.clone()).collect::<Vec<_>>() {
            let longer_timeout = node.longer_timeout.max(Some(old.0));
            self.write(Write::Node(Node { longer_timeout, ..node }));
        }
        let lease = Lease { sent_at: 0, node_timeout: self.state.node_timeout().0 };
        let sessions: Vec<_> = self
            .state
            .nodes
            .iter()
            .filter_map(|entry| Some(entry.link.as_ref()?.session))
            .collect();
        sessions.into_iter().for_each(|session| self.send(session, order::Kind::Lease(lease)));
    }

    pub(super) fn give_up_node(&mut self, id: NodeId) {
        self.dismiss(id, "the node has been silent for too long");
        let Some(entry) = self.state.nodes.get_mut(id) else { return };
        tracing::warn!("node {} is lost", entry.node.name);
        (entry.link, entry.is_lost, entry.last_greeting) = (None, true, None);
        self.state.node_changed(id);
        self.jobs_on(id).into_iter().for_each(|job| self.settle(job));
    }

    fn jobs_on(&self, id: NodeId) -> Vec<JobId> {
        self.state.nodes.get(id).into_iter().flat_map(|entry| &entry.jobs).copied().collect()
    }

    pub(super) fn dismiss(&mut self, id: NodeId, why: &'static str) {
        if let Some(link) = self.state.nodes.link(id) {
            self.step
                .dispatches
                .push(Dispatch { session: link.session, parcel: Parcel::Dismissal(why) });
        }
    }

    fn is_current(&self, id: NodeId, session: SessionId) -> bool {
        self.state.nodes.link(id).is_some_and(|link| link.session == session)
    }

    fn alter_link(&mut self, id: NodeId, alter: impl FnOnce(&mut Option<Link>)) {
        if let Some(entry) = self.state.nodes.get_mut(id) {
            alter(&mut entry.link);
            self.state.node_changed(id);
        }
    }
}
