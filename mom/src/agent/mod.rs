//! The MOM's decisions: which shepherd gets which run, and what the server is told. Events go in
//! and actions come out; there is no I/O here.

mod draining;
mod teams;
mod watch;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

pub use teams::Contact;
use watch::Watch;

use torsion_proto::{
    RunId, exit_status, limits,
    silence::NodeTimeout,
    wire::{
        checkpoint::Discard,
        node::{Course, End, Poke, PollRequest, Roll, RunState, Start, Stop, order},
        shepherd::{Launch, Team, command},
    },
};

use crate::{moment::Moment, shepherd::ShepherdId};

/// Idle shepherds beyond these are let go when things are quiet.
const SPARE_SHEPHERDS: usize = 2;

#[derive(Debug, PartialEq)]
pub enum Event {
    Order(order::Kind),
    Prepared(RunId, Result<Box<Launch>, End>),
    /// A new shepherd, or an earlier MOM's, that has no run.
    MetIdle(ShepherdId),
    /// An earlier MOM's shepherd, with its run; and its team, if it has answered.
    MetBusy(ShepherdId, RunState, Option<Team>),
    Noticed(ShepherdId, RunState),
    /// It has exited, and this is the ended run in its record.
    Gone(ShepherdId, Option<RunState>),
    /// It has exited, and its record cannot be read: whatever it was given may have begun.
    Vanished(ShepherdId),
    /// The team of a run that ended under an earlier MOM, which polls are checked against.
    Recalled(RunId, Team),
    HiringFailed(String),
    /// The roll of a poll that began then.
    Polled(RunId, Roll, Moment),
    Quiet,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Look up the owner, and answer with `Prepared`.
    Prepare(RunId, Box<Start>),
    Report(RunState),
    Command(ShepherdId, command::Kind),
    /// Make one more shepherd, and answer with `MetIdle` or `HiringFailed`.
    Hire,
    /// Hang up on it, and remove whatever it left.
    Dismiss(ShepherdId),
    /// Poll the run's sisters, and answer with `Polled`.
    Poll {
        id: RunId,
        team: Arc<Team>,
        request: PollRequest,
        after: Duration,
    },
    Heartbeat,
    Discard(Discard),
}

#[derive(Default)]
pub struct Agent {
    runs: BTreeMap<RunId, Run>,
    /// Runs that wait for a shepherd, in order.
    ready: VecDeque<RunId>,
    idle: Vec<ShepherdId>,
    /// An earlier MOM's may be of an earlier release, so they get no other job.
    inherited: Vec<ShepherdId>,
    is_hiring: bool,
    /// Set once it is shutting down: how its runs are ended.
    drain: Option<Stop>,
    /// Those that are left running for now, and at how many reviews in a row they were idle.
    spared: BTreeMap<RunId, u32>,
    timeout: NodeTimeout,
    /// When the server's last lease runs out.
    freeze_at: Moment,
    now: Moment,
    actions: Vec<Action>,
}

#[derive(Default)]
struct Run {
    state: RunState,
    place: Place,
    own_node: u32,
    team: Option<Arc<Team>>,
    watch: Watch,
    /// One that came before the run had a shepherd.
    course: Option<Course>,
    /// Its latest course is a step of a dump or a restore.
    is_in_steps: bool,
}

#[derive(Default)]
enum Place {
    #[default]
    Preparing,
    /// Until every sister is ready.
    Gathering(Box<Launch>),
    Ready(Box<Launch>),
    With(ShepherdId),
    /// Ended; if a shepherd left a record of it, that is kept until the server has the news.
    Over(Option<ShepherdId>),
}

impl Agent {
    pub fn handle(&mut self, event: Event, now: Moment) -> Vec<Action> {
        self.now = now;
        match event {
            Event::Order(order::Kind::Start(start)) => self.start(start),
            Event::Order(order::Kind::Stop(stop)) => self.stop(stop),
            Event::Order(order::Kind::Forget(id)) => self.forget(id.into()),
            Event::Order(order::Kind::Lease(lease)) => self.take_lease(lease),
            Event::Order(order::Kind::Course(course)) => self.set_course(course),
            Event::Order(order::Kind::Poke(poke)) => self.poke(poke),
            Event::Order(order::Kind::Discard(discard)) => {
                self.actions.push(Action::Discard(discard))
            }
            // The edge answers it.
            Event::Order(order::Kind::Summons(_)) => {}
            Event::Polled(id, roll, began) => self.polled(id, &roll, began),
            Event::Prepared(id, launch) => self.prepared(id, launch),
            Event::MetIdle(shepherd) => {
                self.is_hiring = false;
                self.idle.push(shepherd);
            }
            Event::MetBusy(shepherd, state, team) => {
                self.inherited.push(shepherd);
                self.met_busy(shepherd, state, team);
            }
            Event::Noticed(shepherd, state) => self.noticed(shepherd, state),
            Event::Gone(shepherd, state) => self.gone(shepherd, state, true),
            Event::Vanished(shepherd) => self.gone(shepherd, None, false),
            Event::Recalled(id, team) => {
                if let Some(run) = self.runs.get_mut(&id) {
                    (run.own_node, run.team) = (team.own_node, Some(Arc::new(team)));
                }
            }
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

    pub fn runs(&self) -> impl Iterator<Item = &RunState> {
        self.runs.values().map(|run| &run.state)
    }

    fn start(&mut self, mut start: Box<Start>) {
        let Some(id) = start.id.map(RunId::from).filter(|id| !self.runs.contains_key(id)) else {
            return;
        };
        let state = RunState { id: start.id, ..RunState::default() };
        self.runs.insert(id, Run { state, own_node: start.own_node, ..Run::default() });
        match start.unpack_hosts() {
            _ if self.drain.is_some() => self.never_began(id, "the node was shutting down".into()),
            Err(error) => self.never_began(id, format!("its list of hosts is damaged: {error}")),
            Ok(()) => self.actions.push(Action::Prepare(id, start)),
        }
    }

    fn prepared(&mut self, id: RunId, launch: Result<Box<Launch>, End>) {
        let Some(run @ Run { place: Place::Preparing, .. }) = self.runs.get_mut(&id) else {
            return;
        };
        match launch {
            Ok(launch) => {
                let team = run.team.insert(Arc::new(launch.team().clone()));
                if team.is_first() && team.has_sisters() {
                    run.place = Place::Gathering(launch);
                    self.poll(id, Duration::ZERO);
                } else {
                    run.place = Place::Ready(launch);
                    self.ready.push_back(id);
                }
            }
            Err(end) => self.end(id, end),
        }
    }

    fn stop(&mut self, stop: Stop) {
        let Some(id) = stop.id.map(RunId::from) else { return };
        match self.runs.get(&id).map(|run| &run.place) {
            Some(Place::Preparing | Place::Gathering(_) | Place::Ready(_)) => {
                self.ready.retain(|&waiting| waiting != id);
                self.never_began(id, stop.reason);
            }
            Some(&Place::With(shepherd)) => {
                // Its other nodes may be shutting down too, and be gone before they are asked.
                let stop = Stop { is_abandoned: stop.is_abandoned || self.drain.is_some(), ..stop };
                self.actions.push(Action::Command(shepherd, command::Kind::Stop(stop)))
            }
            // Its start was never sent, and the server gives this node no work until it has ended.
            None if stop.is_abandoned => self.never_began(id, stop.reason),
            Some(Place::Over(_)) | None => {}
        }
    }

    fn set_course(&mut self, course: Course) {
        let Some(run) = course.id.and_then(|id| self.runs.get_mut(&id.into())) else { return };
        run.is_in_steps = course.step.is_some();
        match run.place {
            Place::With(shepherd) => {
                self.actions.push(Action::Command(shepherd, command::Kind::Course(course)))
            }
            _ => run.course = Some(course),
        }
    }

    fn poke(&mut self, poke: Poke) {
        let run = poke.id.and_then(|id| self.runs.get(&id.into()));
        let shepherd = run.and_then(Run::live_shepherd);
        self.actions.extend(shepherd.map(|to| Action::Command(to, command::Kind::Poke(poke))));
    }

    fn forget(&mut self, id: RunId) {
        if self.runs.get(&id).is_none_or(|run| run.state.end.is_none()) {
            return;
        }
        match self.runs.remove(&id).map(|run| run.place) {
            Some(Place::With(shepherd)) => {
                self.actions.push(Action::Command(shepherd, command::Kind::Forget(id.into())));
                match self.inherited.extract_if(.., |old| *old == shepherd).count() {
                    0 => self.idle.push(shepherd),
                    _ => self.actions.push(Action::Dismiss(shepherd)),
                }
            }
            Some(Place::Over(Some(shepherd))) => self.actions.push(Action::Dismiss(shepherd)),
            _ => {}
        }
    }

    fn gone(&mut self, shepherd: ShepherdId, left: Option<RunState>, is_record_read: bool) {
        self.idle.retain(|&idle| idle != shepherd);
        let given = self
            .runs
            .iter()
            .find(|(_, run)| matches!(run.place, Place::With(own) if own == shepherd));
        // A shepherd writes its record before it starts anything.
        let unrecorded =
            given.filter(|(_, run)| left.as_ref().is_none_or(|left| left.id != run.state.id));
        let id = unrecorded.map(|(&id, _)| id);
        if let Some((&id, run)) = unrecorded {
            match (run.state.end.clone(), run.state.usage) {
                (Some(end), _) => self.end(id, end),
                (None, None) if is_record_read => {
                    self.never_began(id, "its shepherd was killed".into())
                }
                (None, _) => {
                    let comment = "Job lost: its shepherd and its record are gone".into();
                    self.end(id, End { exit_status: exit_status::LOST, comment, ..End::default() });
                }
            }
        }
        match left {
            Some(state) => self.record(state, Place::Over(Some(shepherd))),
            // Until the server knows, the next MOM must find that record too.
            None if !is_record_read && let Some(run) = id.and_then(|id| self.runs.get_mut(&id)) => {
                run.place = Place::Over(Some(shepherd));
            }
            None => self.actions.push(Action::Dismiss(shepherd)),
        }
    }

    fn met_busy(&mut self, shepherd: ShepherdId, state: RunState, team: Option<Team>) {
        let Some(id) = state.id.map(RunId::from) else { return };
        self.record(state, Place::With(shepherd));
        if let (Some(run), Some(team)) = (self.runs.get_mut(&id), team) {
            (run.own_node, run.team) = (team.own_node, Some(Arc::new(team)));
            self.poll(id, Duration::ZERO);
        }
    }

    fn noticed(&mut self, shepherd: ShepherdId, state: RunState) {
        let Some(id) = state.id.map(RunId::from) else { return };
        let run = self
            .runs
            .get(&id)
            .filter(|run| matches!(run.place, Place::With(own) if own == shepherd));
        let Some(is_newly_ending) = run.map(|run| run.state.kill_delay != state.kill_delay) else {
            return;
        };
        self.record(state, Place::With(shepherd));
        if is_newly_ending {
            self.poll(id, Duration::ZERO);
        }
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

    fn record(&mut self, mut state: RunState, place: Place) {
        // The server hangs up on a node that says too much, and this is said at each greeting.
        state.end.iter_mut().for_each(|end| limits::abridge(&mut end.comment));
        limits::abridge(&mut state.failure);
        if let Some(id) = state.id {
            self.actions.push(Action::Report(state.clone()));
            let run = self.runs.entry(id.into()).or_default();
            (run.state, run.place) = (state, place);
        }
    }

    /// Shepherds are hired one at a time, and a run takes whichever is free first. So a burst of
    /// short jobs passes through a few shepherds, rather than paying for one each.
    fn assign(&mut self) {
        while let Some(&shepherd) = self.idle.last()
            && let Some(id) = self.ready.pop_front()
        {
            if let Some(run) = self.runs.get_mut(&id)
                && let Place::Ready(mut launch) =
                    std::mem::replace(&mut run.place, Place::With(shepherd))
            {
                self.idle.pop();
                launch.freeze_at = run.is_leased().then_some(self.freeze_at.0);
                launch.abandon_at =
                    launch.team().has_sisters().then(|| (self.now + self.timeout.lease()).0);
                let course = run.course.take().map(command::Kind::Course);
                let commands = [command::Kind::Launch(launch)].into_iter().chain(course);
                self.actions.extend(commands.map(|command| Action::Command(shepherd, command)));
            }
        }
        if self.idle.is_empty() && !self.is_hiring && self.drain.is_none() {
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

    impl Agent {
        fn meet(&mut self, event: Event) -> Vec<Action> {
            self.handle(event, Moment(0))
        }
    }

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
        agent.meet(Event::MetIdle(SHEPHERD));
        agent.meet(start());
        let actions = agent.meet(Event::Prepared(RUN, Ok(Box::default())));
        assert_eq!(
            actions,
            [Action::Command(SHEPHERD, command::Kind::Launch(Box::default())), Action::Hire]
        );
        agent
    }

    #[test]
    fn a_repeated_start_starts_nothing_and_a_running_job_is_never_forgotten() {
        let mut agent = agent_that_has_launched();
        assert_eq!(agent.meet(Event::Order(order::Kind::Forget(RUN.into()))), []);
        assert_eq!(agent.meet(start()), []);
    }

    #[test]
    fn a_run_stopped_while_its_owner_is_looked_up_is_never_launched() {
        let mut agent = Agent::default();
        agent.meet(Event::MetIdle(SHEPHERD));
        agent.meet(start());
        let stop = Stop { id: Some(RUN.into()), ..Stop::default() };
        assert_eq!(
            exit_statuses(&agent.meet(Event::Order(order::Kind::Stop(stop)))),
            [exit_status::RETRY]
        );
        assert_eq!(agent.meet(Event::Prepared(RUN, Ok(Box::default()))), []);
    }

    #[test]
    fn a_run_that_is_purged_before_its_start_is_sent_is_reported_as_ended() {
        let stop = Stop { id: Some(RUN.into()), is_abandoned: true, ..Stop::default() };
        let actions = Agent::default().meet(Event::Order(order::Kind::Stop(stop)));
        assert_eq!(exit_statuses(&actions), [exit_status::RETRY]);
    }

    #[test]
    fn a_dead_shepherds_run_is_given_back_only_if_it_never_began() {
        let actions = agent_that_has_launched().meet(Event::Gone(SHEPHERD, None));
        assert_eq!(exit_statuses(&actions), [exit_status::RETRY]);

        let actions = agent_that_has_launched().meet(Event::Vanished(SHEPHERD));
        assert_eq!(exit_statuses(&actions), [exit_status::LOST]);
        assert!(!actions.iter().any(|action| matches!(action, Action::Dismiss(_))));

        let mut agent = agent_that_has_launched();
        let end = Some(End { exit_status: 3, ..End::default() });
        let actions = agent.meet(Event::Gone(
            SHEPHERD,
            Some(RunState { id: Some(RUN.into()), end, ..RunState::default() }),
        ));
        assert_eq!((exit_statuses(&actions), actions.len()), (vec![3], 1));
        assert_eq!(
            agent.meet(Event::Order(order::Kind::Forget(RUN.into()))),
            [Action::Dismiss(SHEPHERD)]
        );
    }
}
