//! The MOM's decisions: which shepherd gets which run, and what the server is told. Events go in
//! and actions come out; there is no I/O here.

use std::collections::{BTreeMap, VecDeque};

use torsion_proto::{
    RunId, exit_status,
    wire::{
        node::{End, RunState, Start, Stop, order},
        shepherd::{Launch, command},
    },
};

use crate::shepherd::ShepherdId;

/// Idle shepherds beyond these are let go when things are quiet.
const SPARE_SHEPHERDS: usize = 2;

#[derive(Debug, PartialEq)]
pub enum Event {
    Order(order::Kind),
    Prepared(RunId, Result<Box<Launch>, End>),
    /// A shepherd has been reached for the first time, and this is what it has.
    Met(ShepherdId, Option<RunState>),
    Noticed(ShepherdId, RunState),
    /// It has exited, and this is the ended run in its record.
    Gone(ShepherdId, Option<RunState>),
    HiringFailed(String),
    Quiet,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Look up the owner, and answer with `Prepared`.
    Prepare(RunId, Box<Start>),
    Report(RunState),
    Command(ShepherdId, command::Kind),
    /// Make one more shepherd, and answer with `Met` or `HiringFailed`.
    Hire,
    /// Hang up on it, and remove whatever it left.
    Dismiss(ShepherdId),
}

#[derive(Default)]
pub struct Agent {
    runs: BTreeMap<RunId, Run>,
    /// Runs that wait for a shepherd, in order.
    ready: VecDeque<RunId>,
    idle: Vec<ShepherdId>,
    is_hiring: bool,
    is_draining: bool,
    actions: Vec<Action>,
}

struct Run {
    state: RunState,
    place: Place,
}

enum Place {
    Preparing,
    Ready(Box<Launch>),
    With(ShepherdId),
    /// Ended; if a shepherd left a record of it, that is kept until the server has the news.
    Over(Option<ShepherdId>),
}

impl Agent {
    pub fn handle(&mut self, event: Event) -> Vec<Action> {
        match event {
            Event::Order(order::Kind::Start(start)) => self.start(start),
            Event::Order(order::Kind::Stop(stop)) => self.stop(stop),
            Event::Order(order::Kind::Forget(id)) => self.forget(id.into()),
            Event::Order(order::Kind::Lease(_)) => {}
            Event::Prepared(id, launch) => self.prepared(id, launch),
            Event::Met(shepherd, None) => {
                self.is_hiring = false;
                self.idle.push(shepherd);
            }
            Event::Met(shepherd, Some(state)) => self.record(state, Place::With(shepherd)),
            Event::Noticed(shepherd, state) => {
                if self.run_with(shepherd, &state) {
                    self.record(state, Place::With(shepherd));
                }
            }
            Event::Gone(shepherd, state) => self.gone(shepherd, state),
            Event::HiringFailed(why) => {
                self.is_hiring = false;
                while let Some(id) = self.ready.pop_front() {
                    self.never_began(id, why.clone());
                }
                return std::mem::take(&mut self.actions);
            }
            Event::Quiet => {
                let surplus = self.idle.len().saturating_sub(SPARE_SHEPHERDS);
                self.actions.extend(self.idle.drain(..surplus).map(Action::Dismiss));
            }
        }
        self.assign();
        std::mem::take(&mut self.actions)
    }

    /// Stops every run, and declines new ones.
    pub fn drain(&mut self, kill_delay: u32, reason: &str) -> Vec<Action> {
        self.is_draining = true;
        for id in self.runs.keys().copied().collect::<Vec<_>>() {
            self.stop(Stop { id: Some(id.into()), kill_delay, reason: reason.into() });
        }
        std::mem::take(&mut self.actions)
    }

    pub fn runs(&self) -> impl Iterator<Item = &RunState> {
        self.runs.values().map(|run| &run.state)
    }

    fn start(&mut self, start: Box<Start>) {
        let Some(id) = start.id.map(RunId::from).filter(|id| !self.runs.contains_key(id)) else {
            return;
        };
        self.runs.insert(
            id,
            Run {
                state: RunState { id: start.id, ..RunState::default() },
                place: Place::Preparing,
            },
        );
        match self.is_draining {
            _ if start.own_node > 0 => {}
            true => self.never_began(id, "the node was shutting down".into()),
            false => self.actions.push(Action::Prepare(id, start)),
        }
    }

    fn prepared(&mut self, id: RunId, launch: Result<Box<Launch>, End>) {
        let Some(run @ Run { place: Place::Preparing, .. }) = self.runs.get_mut(&id) else {
            return;
        };
        match launch {
            Ok(launch) => {
                run.place = Place::Ready(launch);
                self.ready.push_back(id);
            }
            Err(end) => self.end(id, end),
        }
    }

    fn stop(&mut self, stop: Stop) {
        let Some(id) = stop.id.map(RunId::from) else { return };
        match self.runs.get(&id).map(|run| &run.place) {
            Some(Place::Preparing | Place::Ready(_)) => {
                self.ready.retain(|&waiting| waiting != id);
                self.never_began(id, stop.reason);
            }
            Some(&Place::With(shepherd)) => {
                self.actions.push(Action::Command(shepherd, command::Kind::Stop(stop)))
            }
            Some(Place::Over(_)) | None => {}
        }
    }

    fn forget(&mut self, id: RunId) {
        if self.runs.get(&id).is_none_or(|run| run.state.end.is_none()) {
            return;
        }
        match self.runs.remove(&id).map(|run| run.place) {
            Some(Place::With(shepherd)) => {
                self.actions.push(Action::Command(shepherd, command::Kind::Forget(id.into())));
                self.idle.push(shepherd);
            }
            Some(Place::Over(Some(shepherd))) => self.actions.push(Action::Dismiss(shepherd)),
            _ => {}
        }
    }

    fn gone(&mut self, shepherd: ShepherdId, left: Option<RunState>) {
        self.idle.retain(|&idle| idle != shepherd);
        let given = self
            .runs
            .iter()
            .find(|(_, run)| matches!(run.place, Place::With(own) if own == shepherd));
        // A shepherd writes its record before it starts anything.
        let unrecorded =
            given.filter(|(_, run)| left.as_ref().is_none_or(|left| left.id != run.state.id));
        if let Some((&id, run)) = unrecorded {
            match (run.state.end.clone(), run.state.usage) {
                (Some(end), _) => self.end(id, end),
                (None, None) => self.never_began(id, "its shepherd was killed".into()),
                (None, Some(_)) => {
                    let comment = "Job lost: its shepherd and its record are gone".into();
                    self.end(id, End { exit_status: exit_status::LOST, comment, ..End::default() });
                }
            }
        }
        match left {
            Some(state) => self.record(state, Place::Over(Some(shepherd))),
            None => self.actions.push(Action::Dismiss(shepherd)),
        }
    }

    fn run_with(&self, shepherd: ShepherdId, state: &RunState) -> bool {
        let run = state.id.and_then(|id| self.runs.get(&id.into()));
        run.is_some_and(|run| matches!(run.place, Place::With(own) if own == shepherd))
    }

    fn never_began(&mut self, id: RunId, comment: String) {
        self.end(id, End { exit_status: exit_status::RETRY, comment, ..End::default() });
    }

    fn end(&mut self, id: RunId, end: End) {
        let usage = self.runs.get(&id).and_then(|run| run.state.usage);
        self.record(
            RunState { id: Some(id.into()), usage, end: Some(end), ..RunState::default() },
            Place::Over(None),
        );
    }

    fn record(&mut self, state: RunState, place: Place) {
        if let Some(id) = state.id {
            self.actions.push(Action::Report(state.clone()));
            self.runs.insert(id.into(), Run { state, place });
        }
    }

    /// Shepherds are hired one at a time, and a run takes whichever is free first. So a burst of
    /// short jobs passes through a few shepherds, rather than paying for one each.
    fn assign(&mut self) {
        while let Some(&shepherd) = self.idle.last()
            && let Some(id) = self.ready.pop_front()
        {
            if let Some(run) = self.runs.get_mut(&id)
                && let Place::Ready(launch) =
                    std::mem::replace(&mut run.place, Place::With(shepherd))
            {
                self.idle.pop();
                self.actions.push(Action::Command(shepherd, command::Kind::Launch(launch)));
            }
        }
        if self.idle.is_empty() && !self.is_hiring && !self.is_draining {
            self.is_hiring = true;
            self.actions.push(Action::Hire);
        }
    }
}

#[cfg(test)]
mod tests {
    use torsion_proto::JobId;

    use super::*;

    const RUN: RunId = RunId { job: JobId { number: 7, index: None }, attempt: 1 };
    const SHEPHERD: ShepherdId = ShepherdId(1);

    fn start() -> Event {
        Event::Order(order::Kind::Start(Box::new(Start {
            id: Some(RUN.into()),
            ..Start::default()
        })))
    }

    fn exit_statuses(actions: &[Action]) -> Vec<i32> {
        let end = |action: &Action| match action {
            Action::Report(state) => Some(state.end.as_ref()?.exit_status),
            _ => None,
        };
        actions.iter().filter_map(end).collect()
    }

    fn agent_that_has_launched() -> Agent {
        let mut agent = Agent::default();
        agent.handle(Event::Met(SHEPHERD, None));
        agent.handle(start());
        let actions = agent.handle(Event::Prepared(RUN, Ok(Box::default())));
        assert_eq!(
            actions,
            [Action::Command(SHEPHERD, command::Kind::Launch(Box::default())), Action::Hire]
        );
        agent
    }

    #[test]
    fn a_repeated_start_starts_nothing_and_a_running_job_is_never_forgotten() {
        let mut agent = agent_that_has_launched();
        assert_eq!(agent.handle(Event::Order(order::Kind::Forget(RUN.into()))), []);
        assert_eq!(agent.handle(start()), []);
    }

    #[test]
    fn a_run_stopped_while_its_owner_is_looked_up_is_never_launched() {
        let mut agent = Agent::default();
        agent.handle(Event::Met(SHEPHERD, None));
        agent.handle(start());
        let stop = Stop { id: Some(RUN.into()), ..Stop::default() };
        assert_eq!(
            exit_statuses(&agent.handle(Event::Order(order::Kind::Stop(stop)))),
            [exit_status::RETRY]
        );
        assert_eq!(agent.handle(Event::Prepared(RUN, Ok(Box::default()))), []);
    }

    #[test]
    fn a_dead_shepherds_run_is_given_back_only_if_it_never_began() {
        let actions = agent_that_has_launched().handle(Event::Gone(SHEPHERD, None));
        assert_eq!(exit_statuses(&actions), [exit_status::RETRY]);

        let mut agent = agent_that_has_launched();
        let end = Some(End { exit_status: 3, ..End::default() });
        let actions = agent.handle(Event::Gone(
            SHEPHERD,
            Some(RunState { id: Some(RUN.into()), end, ..RunState::default() }),
        ));
        assert_eq!((exit_statuses(&actions), actions.len()), (vec![3], 1));
        assert_eq!(
            agent.handle(Event::Order(order::Kind::Forget(RUN.into()))),
            [Action::Dismiss(SHEPHERD)]
        );
    }
}
