//! A MOM's one connection to the server, dialled again whenever it breaks or falls silent.

use torsion_mom::pure::Event;
use torsion_proto::{
    PROTOCOL,
    wire::node::{Health, Hello, order, report},
};

use crate::{
    Situation,
    network::{Host, Stream},
    world::{Millis, SECOND, World},
};

const SHORTEST_PAUSE: Millis = 20;
const LONGEST_PAUSE: Millis = 2 * SECOND;
const LONGEST_CONNECT: Millis = 10 * SECOND;

pub struct Link {
    /// Of the server at the other end.
    term: u64,
    session: u64,
    reports: Stream,
    /// Unless an order comes first.
    given_up_at: Millis,
}

impl World {
    pub(super) fn dial(&mut self, node: usize) -> Option<()> {
        let patience = self.nodes[node].mom.as_ref()?.agent.timeout().patience().as_millis() as u64;
        if !self.network.joins(Host::Node(node), Host::Head, self.now) {
            let wait = patience.min(LONGEST_CONNECT);
            self.witness.note_silence(node, wait);
            self.for_mom(node, wait, move |world| _ = world.redial(node));
            return None;
        }
        let Some(term) = self.head.server.as_ref().map(|server| server.term) else {
            return self.redial(node);
        };
        let (session, reports) = (self.unique(), Stream::new(Host::Node(node), Host::Head));
        let (mut health, own) = (self.health(node)?, &mut self.nodes[node]);
        let mom = own.mom.as_mut()?;
        mom.link = Some(Link { term, session, reports, given_up_at: self.now + patience });
        let hello = Hello {
            protocol: PROTOCOL,
            name: own.name.clone(),
            incarnation: own.boots.to_string(),
            runs: mom.agent.runs().cloned().collect(),
            health: Some(health.clone()),
            draining: mom.is_draining,
            ..Hello::default()
        };
        self.send_report(node, Some(report::Kind::Hello(hello)));
        let jobs = self.images.jobs_on(node);
        if !jobs.is_empty() {
            health.checkpoints.as_mut()?.jobs = jobs;
            self.send_report(node, Some(report::Kind::Health(health)));
        }
        self.watch_link(node, session)
    }

    fn redial(&mut self, node: usize) -> Option<()> {
        let mom = self.nodes[node].mom.as_mut()?;
        mom.link = None;
        mom.redial_pause = (mom.redial_pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let pause = mom.redial_pause.min(mom.agent.timeout().interval().as_millis() as u64);
        let pause = self.dice.within(pause / 2..=pause);
        self.for_mom(node, pause, move |world| _ = world.dial(node));
        Some(())
    }

    fn watch_link(&mut self, node: usize, session: u64) -> Option<()> {
        let left = self.link(node, session)?.given_up_at.saturating_sub(self.now);
        if left == 0 {
            self.trace(format_args!("n{node} gives up session {session}"));
            self.send_report(node, None);
            return self.redial(node);
        }
        // An order may bring a shorter timeout.
        let wait = left.min(self.climate.timeout_millis() / 2);
        self.after(wait, move |world| _ = world.watch_link(node, session));
        Some(())
    }

    fn link(&mut self, node: usize, session: u64) -> Option<&mut Link> {
        self.nodes[node].mom.as_mut()?.link.as_mut().filter(|link| link.session == session)
    }

    /// Its MOM may see only by the silence that its connection is of no more use.
    pub fn note_dead_link(&mut self, node: usize) -> Option<()> {
        let given_up_at = self.nodes[node].mom.as_ref()?.link.as_ref()?.given_up_at;
        self.witness.note_silence(node, given_up_at.saturating_sub(self.now));
        Some(())
    }

    /// Until it has heard from a server, it bears with silence for as long as the default says.
    pub fn is_too_patient(&self, node: usize) -> bool {
        self.nodes[node].mom.as_ref().is_some_and(|mom| mom.agent.timeout() == <_>::default())
    }

    /// One end hears of it at once; the other perhaps only by the silence.
    pub fn break_connection(&mut self, node: usize) {
        let link = self.nodes[node].mom.as_ref().and_then(|mom| mom.link.as_ref());
        let Some(session) = link.map(|link| link.session) else { return };
        let (at_mom, at_server) = self.dice.pick([(true, true), (true, false), (false, true)]);
        if at_mom {
            self.redial(node);
        }
        self.note_dead_link(node);
        if at_server {
            self.forget_session(session);
        }
    }

    /// `None` is the end of the connection.
    pub fn hear_server(&mut self, node: usize, session: u64, order: Option<order::Kind>) {
        let Some(term) = self.link(node, session).map(|link| link.term) else { return };
        let Some(order) = order else {
            self.redial(node);
            return;
        };
        if !matches!(order, order::Kind::Lease(_)) {
            let is_late = self.head.server.as_ref().is_some_and(|server| server.term != term);
            self.witness.reach_if(is_late, Situation::OrderFromDeposedServer);
            match &order {
                order::Kind::Start(start) => self.trace(format_args!(
                    "n{node} hears Start({:?}) {:?}",
                    start.id,
                    start.on_node_failure()
                )),
                order => self.trace(format_args!("n{node} hears {order:?}")),
            }
            self.tempt_fate(Some(node));
        }
        self.tell_agent(node, Event::Order(order));
        if let Some(mom) = &mut self.nodes[node].mom
            && let Some(link) = &mut mom.link
        {
            let timeout = mom.agent.timeout();
            mom.redial_pause = 0;
            link.given_up_at =
                self.now + (timeout.interval() + timeout.patience()).as_millis() as u64;
        }
    }

    /// `None` closes the connection.
    pub(super) fn send_report(&mut self, node: usize, report: Option<report::Kind>) -> Option<()> {
        let arrival = self.arrival(self.nodes[node].mom.as_ref()?.link.as_ref()?.reports.way());
        let boots = self.nodes[node].boots;
        let link = self.nodes[node].mom.as_mut()?.link.as_mut()?;
        let (connection, arrival) = ((link.term, link.session), link.reports.in_order(arrival));
        self.at(arrival, move |world| {
            // Only the kernel that sent it sends it again.
            if world.nodes[node].boots == boots {
                world.hear_mom(connection, node, report);
            }
        });
        Some(())
    }

    pub(super) fn heartbeat(&mut self, node: usize) -> Option<()> {
        let health = self.health(node)?;
        self.send_report(node, Some(report::Kind::Health(health)));
        let mom = self.nodes[node].mom.as_mut()?;
        let interval = mom.agent.timeout().interval().as_millis() as u64;
        mom.next_heartbeat = self.now + interval;
        self.after(interval, move |world| {
            if world.nodes[node].mom.as_ref().is_some_and(|mom| mom.next_heartbeat == world.now) {
                world.heartbeat(node);
            }
        });
        Some(())
    }

    fn health(&self, node: usize) -> Option<Health> {
        let own = &self.nodes[node];
        Some(Health {
            node_timeout: own.mom.as_ref()?.agent.timeout().0,
            sent_at: own.moment(self.now).0,
            checkpoints: Some(self.images.ability()),
            ..Health::default()
        })
    }
}
