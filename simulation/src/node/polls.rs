//! The first node's polls of a job's sisters. With so few nodes, the tree has one level.

use std::{sync::Arc, time::Duration};

use torsion_mom::pure::{Event, Moment};
use torsion_proto::{
    RunId,
    wire::{
        node::{PollRequest, Roll},
        shepherd::Team,
    },
};

use crate::{network::Host, world::World};

pub struct Poll {
    /// A later poll of the same run takes its place, but cannot call back what it has sent.
    serial: u64,
    began: Moment,
    roll: Roll,
    awaited: usize,
}

impl World {
    pub(super) fn plan_poll(
        &mut self,
        node: usize,
        id: RunId,
        team: Arc<Team>,
        request: PollRequest,
        after: Duration,
    ) {
        let (serial, began) = (self.unique(), self.nodes[node].moment(self.now) + after);
        let sisters = (0..).zip(&team.hosts).skip(1);
        let sisters: Vec<usize> = (sisters
            .filter(|(place, _)| !request.lost_nodes.contains(place)))
        .filter_map(|(_, host)| self.nodes.iter().position(|own| own.name == host.name))
        .collect();
        if let Some(mom) = &mut self.nodes[node].mom {
            let poll = Poll { serial, began, roll: Roll::default(), awaited: sisters.len() };
            mom.polls.insert(id, poll);
        }
        self.after(after.as_millis() as u64, move |world| {
            if world.poll(node, id, serial).is_none() {
                return;
            }
            let budget = if sisters.is_empty() { 1 } else { request.budget_millis.into() };
            world.after(budget, move |world| _ = world.end_poll(node, id, serial));
            for sister in sisters {
                let (arrival, request) =
                    (world.arrival((Host::Node(node), Host::Node(sister))), request.clone());
                world.at(arrival, move |world| world.hear_poll(node, sister, serial, &request));
            }
        });
    }

    fn hear_poll(&mut self, node: usize, sister: usize, serial: u64, request: &PollRequest) {
        let has_power = self.nodes[sister].booted <= self.now;
        let Some(id) = request.id.map(RunId::from).filter(|_| has_power) else { return };
        // Without a MOM, or one that knows the run, the call fails at once.
        let mut roll = Roll::default();
        self.with_agent(sister, |agent, now| {
            let answer = agent.contact(id).map(|_| agent.answer_poll(id, request, now));
            let (own, actions) = answer.unwrap_or_default();
            roll = own;
            actions
        });
        let arrival = self.arrival((Host::Node(sister), Host::Node(node)));
        self.at(arrival, move |world| {
            let Some(poll) = world.poll(node, id, serial) else { return };
            poll.roll.ready.extend(roll.ready);
            poll.roll.ended.extend(roll.ended);
            poll.roll.preparing.extend(roll.preparing);
            poll.awaited -= 1;
            if poll.awaited == 0 {
                world.end_poll(node, id, serial);
            }
        });
    }

    fn end_poll(&mut self, node: usize, id: RunId, serial: u64) -> Option<()> {
        self.poll(node, id, serial)?;
        let Poll { roll, began, .. } = self.nodes[node].mom.as_mut()?.polls.remove(&id)?;
        self.tell_agent(node, Event::Polled(id, roll, began));
        Some(())
    }

    fn poll(&mut self, node: usize, id: RunId, serial: u64) -> Option<&mut Poll> {
        self.nodes[node].mom.as_mut()?.polls.get_mut(&id).filter(|poll| poll.serial == serial)
    }
}
