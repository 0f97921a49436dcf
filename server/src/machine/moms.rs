//! What MOMs report. Each time one joins, what it runs is compared with what it should run, so no
//! order or report needs to survive a broken connection.

use std::collections::HashSet;

use torsion_proto::{
    Code, PROTOCOL, Refusal, RunId, Timestamp, exit_status,
    wire::node::{End, Health, Hello, RunState, order},
};
use torsion_scheduler::NodeId;

use super::{Dispatch, Machine, Parcel};
use crate::{
    model::{Node, Phase, Run},
    state::{Link, SessionId, Write},
};

/// Keeps a node that cannot start jobs from taking the same one over and over.
const REST_SECONDS: Timestamp = 10;

impl Machine {
    /// The edge has checked the name against the MOM's certificate.
    pub fn mom_joined(&mut self, session: SessionId, hello: Hello) -> Result<NodeId, Refusal> {
        if hello.protocol != PROTOCOL {
            let why =
                format!("the MOM speaks protocol {}, and this server {PROTOCOL}", hello.protocol);
            return Err(Code::Protocol.because(why));
        }
        let unknown =
            || Code::UnknownNode.because(format!("{} is not in the nodes file", hello.name));
        let id = self.state.nodes.named(&hello.name).ok_or_else(unknown)?.node.id;
        self.dismiss(id, "another MOM has joined under this name");
        let link = Link {
            session,
            incarnation: hello.incarnation.as_str().into(),
            health: Health::default(),
            heard: self.now,
            draining: hello.draining,
            resting_until: None,
        };
        self.alter_link(id, |slot| *slot = Some(link));
        self.mom_health(id, session, hello.health.unwrap_or_default());

        let known: HashSet<RunId> =
            hello.runs.iter().filter_map(|run| run.id).map(Into::into).collect();
        for state in hello.runs {
            self.mom_run(id, session, state);
        }
        let jobs = self.state.nodes.get(id).into_iter().flat_map(|entry| &entry.jobs);
        let runs = jobs.filter_map(|&job| Some(self.state.run_of(job)?.1));
        let expected: Vec<Run> =
            runs.filter(|run| run.first_node() == hello.name).cloned().collect();
        for run in expected {
            let Phase::Active { incarnation, stopping } = &run.phase else { continue };
            let end = |exit_status, comment: String| End { exit_status, comment, time: 0 };
            match (known.contains(&run.id), **incarnation == hello.incarnation, stopping) {
                (true, _, None) => {}
                (true, _, Some(stopping)) => self.send_stop(session, run.id, stopping.kill_delay),
                (false, true, None) => self.send_start(run.id.job),
                (false, true, Some(_)) => self.finish(run, end(exit_status::RETRY, String::new())),
                // It may have run, so it must not run again.
                (false, false, _) => {
                    let why = format!("Job lost: node {} was restarted", hello.name);
                    self.finish(run, end(exit_status::LOST, why));
                }
            }
        }
        Ok(id)
    }

    pub fn mom_left(&mut self, id: NodeId, session: SessionId) {
        if self.is_current(id, session) {
            self.alter_link(id, |link| *link = None);
        }
    }

    pub fn mom_health(&mut self, id: NodeId, session: SessionId, health: Health) {
        let Some(entry) = self.state.nodes.get_mut(id) else { return };
        let Some(link) = entry.link.as_mut().filter(|link| link.session == session) else { return };
        let memory = Some(health.memory_bytes).filter(|&bytes| bytes > 0);
        (link.health, link.heard) = (health, self.now);
        if memory.is_some() && memory != entry.node.memory {
            let node = Node { memory, ..entry.node.clone() };
            self.write(Write::Node(node));
        }
    }

    pub fn mom_run(&mut self, node: NodeId, session: SessionId, state: RunState) {
        let Some(id) = state.id.map(RunId::from).filter(|_| self.is_current(node, session)) else {
            return;
        };
        // A node speaks only for the latest run, and only for one that it was sent.
        let name = self.state.nodes.get(node).map(|entry| entry.node.name.clone());
        let runs = self.state.jobs.get_mut(&id.job.number).map(|entry| &mut entry.runs);
        let run = (runs.and_then(|runs| runs.get_mut(&id.job.index.unwrap_or(0)))).filter(|run| {
            run.id == id && run.is_active() && Some(run.first_node()) == name.as_deref()
        });
        let Some(run) = run else {
            return match state.end {
                Some(_) => self.send(session, order::Kind::Forget(id.into())),
                None => self.send_stop(session, id, 0),
            };
        };
        run.usage = state.usage.unwrap_or_default();
        if let Some(end) = state.end {
            let run = Run::clone(run);
            if end.exit_status == exit_status::RETRY && run.stopping().is_none() {
                tracing::warn!("job {} goes back to its queue: {:?}", id.job, end.comment);
                self.rest(node);
            }
            self.finish(run, end);
            self.send(session, order::Kind::Forget(id.into()));
        }
    }

    fn rest(&mut self, id: NodeId) {
        let until = self.now + REST_SECONDS;
        self.resting_nodes.insert((until, id));
        self.alter_link(id, |link| {
            link.iter_mut().for_each(|link| link.resting_until = Some(until))
        });
    }

    pub(super) fn end_rest(&mut self, id: NodeId) {
        let now = self.now;
        self.alter_link(id, |link| {
            link.iter_mut()
                .for_each(|link| link.resting_until = link.resting_until.filter(|&at| at > now));
        });
    }

    pub(super) fn dismiss(&mut self, id: NodeId, why: &'static str) {
        if let Some(link) = self.state.nodes.get(id).and_then(|entry| entry.link.as_ref()) {
            self.step
                .dispatches
                .push(Dispatch { session: link.session, parcel: Parcel::Dismissal(why) });
        }
    }

    fn is_current(&self, id: NodeId, session: SessionId) -> bool {
        let link = self.state.nodes.get(id).and_then(|entry| entry.link.as_ref());
        link.is_some_and(|link| link.session == session)
    }

    fn alter_link(&mut self, id: NodeId, alter: impl FnOnce(&mut Option<Link>)) {
        if let Some(entry) = self.state.nodes.get_mut(id) {
            alter(&mut entry.link);
            self.state.node_changed(id);
        }
    }
}
