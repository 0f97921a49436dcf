//! A run on several nodes: the first starts it only when all are ready, then polls them, and
//! passes on that it is ending. Also the lease of a run that the server may give to other nodes.

use std::{sync::Arc, time::Duration};

use torsion_proto::{
    RunId, exit_status,
    silence::NodeTimeout,
    wire::{
        node::{End, Lease, OnNodeFailure, PollRequest, Roll, Stop},
        shepherd::{Muster, Team, command},
    },
};

use super::{Action, Agent, Place, Run};
use crate::{moment::Moment, shepherd::ShepherdId};

/// A run as it stands, for those who pass calls on.
pub struct Contact {
    pub id: RunId,
    pub team: Arc<Team>,
    pub lost_nodes: Vec<u32>,
    /// Not set before the run has begun here, or once it has ended.
    pub shepherd: Option<ShepherdId>,
}

impl Agent {
    pub fn timeout(&self) -> NodeTimeout {
        self.timeout
    }

    pub fn contact(&self, id: RunId) -> Option<Contact> {
        let run = self.runs.get(&id)?;
        Some(Contact {
            id,
            team: run.team.clone()?,
            lost_nodes: run.state.lost_nodes.clone(),
            shepherd: run.live_shepherd(),
        })
    }

    pub fn at_work(&self) -> Vec<Contact> {
        let contacts = self.runs.keys().filter_map(|&id| self.contact(id));
        contacts.filter(|contact| contact.shepherd.is_some()).collect()
    }

    /// The job's run that is at work here.
    pub fn contact_for(&self, job: torsion_proto::JobId) -> Option<Contact> {
        let runs = self.runs.range(RunId { job, attempt: 0 }..=RunId { job, attempt: u32::MAX });
        runs.rev()
            .find(|(_, run)| run.live_shepherd().is_some())
            .and_then(|(&id, _)| self.contact(id))
    }

    /// On a sister: heeds a poll, and returns its own entry in the roll.
    pub fn answer_poll(
        &mut self,
        id: RunId,
        poll: &PollRequest,
        now: Moment,
    ) -> (Roll, Vec<Action>) {
        let mut roll = Roll::default();
        let Some(run) = self.runs.get(&id) else { return (roll, Vec::new()) };
        if run.state.end.is_some() {
            roll.ended.push(run.own_node);
        } else if let Some(shepherd) = run.live_shepherd() {
            // Usage comes with the shepherd's word that it has set the job up.
            let list =
                if run.state.usage.is_some() { &mut roll.ready } else { &mut roll.preparing };
            list.push(run.own_node);
            let abandon_at = (now + NodeTimeout(poll.node_timeout).lease()).0;
            let muster =
                Muster { abandon_at, lost_nodes: poll.lost_nodes.clone(), is_alone: false };
            self.actions.push(Action::Command(shepherd, command::Kind::Muster(muster)));
            if let Some(kill_delay) =
                poll.kill_delay.filter(|&delay| run.state.kill_delay.is_none_or(|own| delay < own))
            {
                let stop = Stop { id: poll.id, kill_delay, ..Stop::default() };
                self.actions.push(Action::Command(shepherd, command::Kind::Stop(stop)));
            }
        }
        (roll, std::mem::take(&mut self.actions))
    }

    /// In place of any poll that is planned or under way.
    pub(super) fn poll(&mut self, id: RunId, after: Duration) {
        let is_cut_short = self.is_cut_short(id);
        let Some(run) =
            self.runs.get_mut(&id).filter(|run| run.state.end.is_none() && !is_cut_short)
        else {
            return;
        };
        let Some(team) = run.team.clone().filter(|team| team.is_first() && team.has_sisters())
        else {
            return;
        };
        run.watch.lost.extend(&run.state.lost_nodes);
        let request = PollRequest {
            id: Some(id.into()),
            sender: 0,
            budget_millis: self.timeout.patience().as_millis() as u32,
            node_timeout: self.timeout.0,
            lost_nodes: run.watch.lost.iter().copied().collect(),
            kill_delay: run.state.kill_delay,
        };
        self.actions.push(Action::Poll { id, team, request, after });
    }

    pub(super) fn polled(&mut self, id: RunId, roll: &Roll, began: Moment) {
        let Some(run) = self.runs.get_mut(&id).filter(|run| run.state.end.is_none()) else {
            return;
        };
        let Some(team) = run.team.clone() else { return };
        let (is_ending, lost_before) = (run.state.kill_delay.is_some(), run.watch.lost.len());
        let finding = run.watch.take(roll, team.hosts.len() as u32, began, is_ending, self.timeout);
        let mut is_eager = is_ending && !finding.all_ended;
        match (&run.place, run.live_shepherd()) {
            (Place::Gathering(_) | Place::Ready(_), _) if !run.watch.lost.is_empty() => {
                let lost_nodes = team.names_of(run.watch.lost.iter().copied());
                let comment = format!("node {} did not join it", lost_nodes.join(", "));
                self.ready.retain(|&waiting| waiting != id);
                return self.end(
                    id,
                    End { exit_status: exit_status::RETRY, comment, lost_nodes, ..End::default() },
                );
            }
            (Place::Gathering(_), _) if finding.all_ready => {
                if let Place::Gathering(launch) =
                    std::mem::replace(&mut run.place, Place::Preparing)
                {
                    run.place = Place::Ready(launch);
                    self.ready.push_back(id);
                }
            }
            (Place::Gathering(_), _) => is_eager = true,
            (_, Some(shepherd)) => {
                let muster = Muster {
                    abandon_at: (self.now + self.timeout.lease()).0,
                    lost_nodes: run.watch.lost.iter().copied().collect(),
                    is_alone: is_ending && finding.all_ended,
                };
                self.actions.push(Action::Command(shepherd, command::Kind::Muster(muster)));
                // The others hear of a loss at once.
                is_eager |= run.watch.lost.len() > lost_before;
            }
            _ => {}
        }
        let pause = run.watch.pause(is_eager, self.timeout);
        self.poll(id, (began + pause).since(self.now));
    }

    pub(super) fn take_lease(&mut self, lease: Lease) {
        let timeout = NodeTimeout(lease.node_timeout);
        self.freeze_at = match lease.sent_at {
            // Not an answer, so it can shorten the lease but not lengthen it.
            0 => self.freeze_at.min(self.now + timeout.lease()),
            sent_at => Moment(sent_at) + timeout.lease(),
        };
        let leased =
            self.runs.values().filter(|run| run.is_leased()).filter_map(Run::live_shepherd);
        self.actions.extend(
            leased.map(|shepherd| {
                Action::Command(shepherd, command::Kind::FreezeAt(self.freeze_at.0))
            }),
        );
        if std::mem::replace(&mut self.timeout, timeout) != timeout {
            self.actions.push(Action::Heartbeat);
            for id in self.runs.keys().copied().collect::<Vec<_>>() {
                self.poll(id, Duration::ZERO);
            }
        }
    }
}

impl Run {
    pub(super) fn is_leased(&self) -> bool {
        self.team.as_ref().is_some_and(|team| team.on_node_failure() == OnNodeFailure::Requeue)
    }

    pub(super) fn live_shepherd(&self) -> Option<ShepherdId> {
        let Place::With(shepherd) = self.place else { return None };
        self.state.end.is_none().then_some(shepherd)
    }
}
