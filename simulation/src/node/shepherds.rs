//! Shepherds: their sockets, their records, and what is left when one or its MOM dies.

use std::collections::VecDeque;

use torsion_mom::pure::{Event, ShepherdId};
use torsion_proto::{
    exit_status,
    wire::{
        node::{self, End, RunState},
        shepherd::command,
    },
};

use super::part::{Part, Record, Surroundings};
use crate::{
    Situation,
    witness::Harm,
    world::{Millis, World},
};

/// The same for each, so that they stay in order.
const NOTICE_LATENCY: Millis = 1;
const PAUSE_AFTER_FAILURE: Millis = 200;

#[derive(Default)]
pub struct Shepherd {
    has_exited: bool,
    inbox: VecDeque<command::Kind>,
    part: Option<Part>,
    alarm: Option<Millis>,
    record: Option<Record>,
    /// A record is never synced, so this is what a power cut leaves of it.
    record_on_disk: Option<Record>,
}

impl Shepherd {
    pub fn run(&self) -> Option<node::RunId> {
        self.record.as_ref()?.state.id
    }

    /// What the MOM makes of its record once it has exited.
    fn remains(&self) -> Option<RunState> {
        let Record { mut state, exit_status, has_yielded, .. } = self.record.clone()?;
        let exit_status = exit_status.unwrap_or(exit_status::LOST);
        state.end.get_or_insert(End { exit_status, has_yielded, ..End::default() });
        Some(state)
    }
}

impl World {
    pub(super) fn hire(&mut self, node: usize) {
        if self.fails_on(node, self.climate.failed_start) {
            let failed = Event::HiringFailed("out of processes".into());
            return self.for_mom(node, PAUSE_AFTER_FAILURE, move |w| w.tell_agent(node, failed));
        }
        let (id, delay) = (self.unique(), self.delay_on_node(node));
        self.for_mom(node, delay, move |world| {
            world.nodes[node].shepherds.insert(id, Shepherd::default());
            world.tell_agent(node, Event::MetIdle(ShepherdId(id)));
        });
    }

    pub(super) fn command(&mut self, node: usize, id: u64, command: command::Kind) {
        let shepherd = self.nodes[node].shepherds.get_mut(&id);
        let Some(shepherd) = shepherd.filter(|shepherd| !shepherd.has_exited) else { return };
        shepherd.inbox.push_back(command);
        let delay = self.dice.within(0..=3);
        self.after(delay, move |world| _ = world.turn(node, id, true));
    }

    /// Obeys one command if asked to, and does what is due.
    fn turn(&mut self, node: usize, id: u64, obeys: bool) -> Option<()> {
        let Self { nodes, dice, climate, images, witness, now, .. } = self;
        let own = &mut nodes[node];
        own.shepherds.get(&id).filter(|shepherd| !shepherd.has_exited)?;
        let (moment, time, has_mom) = (own.moment(*now).0, own.time(*now), own.mom.is_some());
        let around = &mut Surroundings { node, now: moment, time, dice, climate, images, witness };
        let shepherd = own.shepherds.get_mut(&id)?;
        let command = obeys.then(|| shepherd.inbox.pop_front()).flatten();
        match (command, &mut shepherd.part) {
            (Some(command::Kind::Launch(launch)), None) => {
                shepherd.part = Some(Part::begin(*launch, around));
            }
            (Some(command::Kind::Forget(id)), Some(part)) if part.is_over() && part.id() == id => {
                (shepherd.part, shepherd.record) = (None, None);
            }
            (Some(command), Some(part)) => part.obey(command, around),
            _ => {}
        }
        let is_idle = shepherd.part.as_mut().is_none_or(|part| {
            part.advance(around);
            part.is_over()
        });
        shepherd.has_exited = is_idle && !has_mom && shepherd.inbox.is_empty();
        let part = shepherd.part.as_mut()?;
        if let Some(record) = part.take_record() {
            if dice.one_in(2) {
                shepherd.record_on_disk = Some(record.clone());
            }
            shepherd.record = Some(record);
        }
        let (news, presence) = (part.take_news(), part.presence(node));
        let alarm = part.deadline().map(|due| *now + due.saturating_sub(moment).max(1));
        if let Some(alarm) = alarm.filter(|&alarm| shepherd.alarm.is_none_or(|set| alarm < set)) {
            shepherd.alarm = Some(alarm);
            self.at(alarm, move |world| _ = world.ring(node, id));
        }
        if !self.witness.knows_presence(id, presence.as_ref()) {
            self.trace(format_args!("n{node}, shepherd {id}: {presence:?}"));
            self.witness.note_presence(id, presence);
            self.tempt_fate(Some(node));
        }
        let event = Event::Noticed(ShepherdId(id), news?);
        self.for_mom(node, NOTICE_LATENCY, move |world| world.tell_agent(node, event));
        Some(())
    }

    fn ring(&mut self, node: usize, id: u64) -> Option<()> {
        self.nodes[node].shepherds.get_mut(&id)?.alarm.take_if(|alarm| *alarm == self.now)?;
        self.turn(node, id, false)
    }

    /// Commands that their MOM had not yet written are lost.
    pub(super) fn orphan_shepherds(&mut self, node: usize) {
        for shepherd in self.nodes[node].shepherds.values_mut() {
            shepherd.inbox.truncate(self.dice.below(shepherd.inbox.len() + 1));
        }
    }

    /// For a new MOM, which is let in only when all that the last one sent has been read.
    pub(super) fn recover_shepherds(&mut self, node: usize) -> Vec<Event> {
        let mut met = Vec::new();
        for id in Vec::from_iter(self.nodes[node].shepherds.keys().copied()) {
            for _ in 0..=self.nodes[node].shepherds[&id].inbox.len() {
                self.turn(node, id, true);
            }
            let shepherd = &self.nodes[node].shepherds[&id];
            met.push(match shepherd.part.as_ref().filter(|_| !shepherd.has_exited) {
                Some(part) => {
                    self.witness.reach(Situation::RunOutlivedItsMom);
                    Event::MetBusy(ShepherdId(id), part.state(), Some(part.team().clone()))
                }
                None => Event::Gone(ShepherdId(id), shepherd.remains()),
            });
            let team = shepherd.record.as_ref().and_then(|record| record.team.clone());
            met.extend(
                shepherd.run().zip(team).map(|(run, team)| Event::Recalled(run.into(), team)),
            );
        }
        met
    }

    /// With its job's processes.
    pub fn kill_shepherd(&mut self, node: usize) {
        let living = self.nodes[node].shepherds.iter_mut().filter(|(_, own)| !own.has_exited);
        let (busy, idle): (Vec<_>, Vec<_>) = living.partition(|(_, own)| own.part.is_some());
        let choices = if busy.is_empty() || self.dice.one_in(4) { idle } else { busy };
        let Some((&id, shepherd)) = self.dice.among(choices) else { return };
        self.witness.reach_if(shepherd.part.is_some(), Situation::ShepherdKilled);
        self.witness.note_harm(node, Harm::Blow, 0);
        self.witness.note_presence(id, None);
        (shepherd.has_exited, shepherd.part) = (true, None);
        let gone = Event::Gone(ShepherdId(id), shepherd.remains());
        let delay = NOTICE_LATENCY + self.delay_on_node(node);
        self.for_mom(node, delay, move |world| world.tell_agent(node, gone));
    }

    pub(super) fn wipe_shepherds(&mut self, node: usize) {
        for (&id, shepherd) in &mut self.nodes[node].shepherds {
            self.witness.reach_if(shepherd.part.is_some(), Situation::PowerCutUnderRun);
            self.witness.note_presence(id, None);
            let record = shepherd.record_on_disk.take();
            *shepherd = Shepherd { has_exited: true, record, ..Shepherd::default() };
        }
    }
}
