//! A node, and the MOM's edge around the real agent.

mod images;
mod link;
mod part;
mod polls;
mod shepherds;

use std::collections::BTreeMap;

pub use images::Images;
use link::Link;
pub use part::Script;
use polls::Poll;
use shepherds::Shepherd;
use torsion_mom::pure::{Action, Agent, Event, Moment};
use torsion_proto::{
    RunId, Timestamp, exit_status,
    wire::{
        checkpoint::Setup,
        node::{End, Start, report},
        shepherd::{Bounds, Launch, Team, launch},
    },
};

use crate::{
    Situation,
    dice::Dice,
    witness::Harm,
    world::{EPOCH, Millis, SECOND, World},
};

const DRAIN_KILL_DELAY: u32 = 2;
const DRAIN_PATIENCE: Millis = 3 * SECOND;
/// What a monotonic clock shows when its node has just started.
const UPTIME_AT_START: Millis = 5 * SECOND;

pub struct Node {
    pub name: String,
    pub slots: u64,
    pub gpus: u64,
    /// Of its wall clock, in seconds.
    pub skew: Timestamp,
    boots: u32,
    /// Still to come while it has no power.
    booted: Millis,
    mom: Option<Mom>,
    shepherds: BTreeMap<u64, Shepherd>,
}

struct Mom {
    /// Tells it from those before and after it.
    serial: u64,
    agent: Agent,
    is_draining: bool,
    link: Option<Link>,
    redial_pause: Millis,
    next_heartbeat: Millis,
    polls: BTreeMap<RunId, Poll>,
}

impl Node {
    pub fn draw(index: usize, dice: &mut Dice) -> Self {
        Self {
            name: format!("n{index}"),
            slots: dice.pick([1, 2, 2, 4]),
            gpus: dice.pick([0, 0, 1, 2]),
            skew: 0,
            boots: 0,
            booted: 0,
            mom: None,
            shepherds: BTreeMap::new(),
        }
    }

    fn moment(&self, now: Millis) -> Moment {
        Moment(now - self.booted + UPTIME_AT_START)
    }

    fn time(&self, now: Millis) -> Timestamp {
        EPOCH + (now / SECOND) as Timestamp + self.skew
    }

    /// A run that it still knows of.
    pub fn leftover(&self) -> Option<RunId> {
        let known = self.mom.iter().flat_map(|mom| mom.agent.runs()).filter_map(|run| run.id);
        known.chain(self.shepherds.values().filter_map(Shepherd::run)).next().map(Into::into)
    }

    pub fn is_serving(&self) -> bool {
        self.mom.as_ref().is_some_and(|mom| !mom.is_draining && mom.link.is_some())
    }
}

impl World {
    pub fn start_mom(&mut self, node: usize, is_draining: bool) {
        if self.nodes[node].mom.is_some() || self.now < self.nodes[node].booted {
            return;
        }
        self.trace(format_args!("n{node} starts its MOM"));
        let met = self.recover_shepherds(node);
        self.nodes[node].mom = Some(Mom {
            serial: self.unique(),
            agent: Agent::default(),
            is_draining,
            link: None,
            redial_pause: 0,
            next_heartbeat: 0,
            polls: BTreeMap::new(),
        });
        met.into_iter().for_each(|event| self.tell_agent(node, event));
        if is_draining {
            self.with_agent(node, |agent, _| agent.drain(DRAIN_KILL_DELAY, "shut down"));
            self.for_mom(node, DRAIN_PATIENCE, move |world| _ = world.review_drain(node));
        } else {
            self.tell_agent(node, Event::Quiet);
        }
        self.heartbeat(node);
        self.dial(node);
    }

    fn review_drain(&mut self, node: usize) -> Option<()> {
        let has_server = self.nodes[node].mom.as_ref()?.link.is_some();
        self.witness.note_harm(node, Harm::Blow, DRAIN_PATIENCE);
        self.with_agent(node, |agent, _| agent.review_spared(has_server));
        if self.nodes[node].mom.as_ref()?.agent.runs().all(|run| run.end.is_some()) {
            self.witness.reach(Situation::Drained);
            self.kill_mom(node);
            let outage = self.outage();
            self.witness.note_silence(node, outage);
            self.after(outage, move |world| world.start_mom(node, false));
        } else {
            self.for_mom(node, DRAIN_PATIENCE, move |world| _ = world.review_drain(node));
        }
        Some(())
    }

    pub fn kill_mom(&mut self, node: usize) {
        self.send_report(node, None);
        if self.nodes[node].mom.take().is_some() {
            self.orphan_shepherds(node);
        }
    }

    pub fn cut_power(&mut self, node: usize, outage: Millis) {
        self.nodes[node].mom = None;
        self.witness.note_harm(node, Harm::Loss, outage);
        self.wipe_shepherds(node);
        let own = &mut self.nodes[node];
        (own.boots, own.booted) = (own.boots + 1, self.now + outage);
        self.after(outage, move |world| world.start_mom(node, false));
    }

    /// Plans an event that dies with the node's present MOM.
    fn for_mom(&mut self, node: usize, delay: Millis, event: impl FnOnce(&mut World) + 'static) {
        let serial = move |world: &World| Some(world.nodes[node].mom.as_ref()?.serial);
        if let own @ Some(_) = serial(self) {
            self.after(delay, move |world| {
                if serial(world) == own {
                    event(world);
                }
            });
        }
    }

    fn tell_agent(&mut self, node: usize, event: Event) {
        self.with_agent(node, |agent, now| agent.handle(event, now));
    }

    fn with_agent(&mut self, node: usize, act: impl FnOnce(&mut Agent, Moment) -> Vec<Action>) {
        let now = self.nodes[node].moment(self.now.max(self.nodes[node].booted));
        let actions = self.nodes[node].mom.as_mut().map(|mom| act(&mut mom.agent, now));
        for action in actions.into_iter().flatten() {
            match action {
                Action::Report(state) => {
                    self.trace(format_args!("n{node} reports {state:?}"));
                    if self.is_unlucky(self.climate.repeated_message) {
                        self.send_report(node, Some(report::Kind::Run(state.clone())));
                    }
                    self.send_report(node, Some(report::Kind::Run(state)));
                }
                Action::Prepare(id, start) => self.prepare(node, id, *start),
                Action::Command(shepherd, command) => self.command(node, shepherd.0, command),
                Action::Hire => self.hire(node),
                Action::Dismiss(shepherd) => drop(self.nodes[node].shepherds.remove(&shepherd.0)),
                Action::Poll { id, team, request, after } => {
                    self.plan_poll(node, id, team, request, after)
                }
                Action::Heartbeat => _ = self.heartbeat(node),
                Action::Discard(order) => self.images.discard(node, &order),
            }
        }
    }

    fn prepare(&mut self, node: usize, id: RunId, start: Start) {
        self.witness.note_start_order(id);
        let launch = match self.fails_on(node, self.climate.failed_start) {
            true => Err(End { exit_status: exit_status::RETRY, ..End::default() }),
            false => Ok(Box::new(launch_of(start))),
        };
        let look_up = self.delay_on_node(node);
        self.for_mom(node, look_up, move |world| {
            world.tell_agent(node, Event::Prepared(id, launch))
        });
    }

    /// Of something that is quick unless the node is in trouble.
    fn delay_on_node(&mut self, node: usize) -> Millis {
        match self.fails_on(node, self.climate.late_message) {
            true => self.dice.span(self.climate.timeout_millis()),
            false => self.dice.within(0..=3),
        }
    }

    fn fails_on(&mut self, node: usize, odds: u64) -> bool {
        let fails = self.is_unlucky(odds);
        if fails {
            self.witness.note_harm(node, Harm::Blow, 0);
        }
        fails
    }
}

/// As much as the agent and a [`part::Part`] read.
fn launch_of(start: Start) -> Launch {
    let is_first = start.own_node == 0;
    let walltime = start.walltime.filter(|_| is_first);
    Launch {
        id: start.id,
        script: is_first.then(|| launch::File { content: start.script, ..Default::default() }),
        walltime: walltime.map(|limit| limit.saturating_add(start.overrun)),
        kill_delay: start.kill_delay,
        bounds: start.grant.map(|grant| Bounds { slots: grant.slots, ..Bounds::default() }),
        team: Some(Team {
            job_id: start.job_id,
            hosts: start.hosts,
            own_node: start.own_node,
            on_node_failure: start.on_node_failure,
            is_saved_on_shutdown: start.checkpoints.as_ref().is_some_and(|plan| plan.on_shutdown),
            ..Team::default()
        }),
        checkpoints: start.checkpoints.map(|plan| Setup { plan: Some(plan), ..Setup::default() }),
        ..Launch::default()
    }
}
