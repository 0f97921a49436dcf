//! The state machine. An event and the time go in; what must be stored, logged and sent gathers in
//! a [`Step`]. Nothing in a step, and no answer that saw it, may leave before the step is durable.

pub(crate) mod access;
mod admission;
mod aftermath;
mod alter;
mod changes;
mod checkpoints;
mod conduct;
mod control;
mod depend;
mod embargoes;
mod endings;
mod fitness;
mod happenings;
mod images;
mod import;
mod manage;
pub(crate) mod membership;
mod moms;
mod news;
mod policy;
mod preemption;
mod request;
mod routing;
mod runs;
mod steer;
mod submit;
#[cfg(test)]
mod tests;
mod timers;

pub use access::Caller;
pub use changes::Undertaking;
pub use happenings::{Happening, Outcome};
pub use import::Owners;
pub use request::Lookups;
pub use timers::Now;
use torsion_proto::{
    JobName, JobNumber, Timestamp,
    attributes::{ServerAttribute, Value},
    wire::node::Order,
};

use crate::{
    accounting::{self, Record},
    mail::Letter,
    model::BlobId,
    state::{SessionId, State, Write},
    store::Batch,
};

pub struct Machine {
    state: State,
    step: Step,
    now: Timestamp,
    steady: Timestamp,
    /// By the wall clock.
    alarms: timers::Alarms,
    /// By the steady clock.
    countdowns: timers::Alarms,
    receipt_ages: timers::ReceiptAges,
    /// The server stops once its checkpoints are taken, and starts nothing more.
    is_halting: bool,
    routing: routing::RoutingClock,
    stirred: depend::Stirred,
    embargoes: embargoes::Embargoes,
}

#[derive(Default)]
pub struct Step {
    pub batch: Batch,
    pub accounting: Vec<Record>,
    pub dispatches: Vec<Dispatch>,
    pub letters: Vec<Letter>,
    pub happenings: Vec<Happening>,
    pub changed_jobs: Vec<JobNumber>,
    /// The new text of `server_priv/nodes`.
    pub nodes_file: Option<String>,
}

pub struct Dispatch {
    pub session: SessionId,
    pub parcel: Parcel,
}

pub enum Parcel {
    Order(Order),
    /// Its script and private variables are still to be read from the store.
    Start {
        start: Box<torsion_proto::wire::node::Start>,
        script: Option<BlobId>,
        variables: Option<BlobId>,
    },
    /// The session is over, for this reason.
    Dismissal(&'static str),
}

impl Machine {
    pub fn new(state: State, host: &str, now: Now) -> Self {
        let (step, alarms, countdowns, receipt_ages, routing, stirred, embargoes) =
            Default::default();
        let (Now { wall: now, steady }, is_halting) = (now, false);
        let mut machine = Self {
            state,
            step,
            now,
            steady,
            alarms,
            countdowns,
            receipt_ages,
            routing,
            stirred,
            embargoes,
            is_halting,
        };
        if machine.state.server.get(ServerAttribute::Name).is_none() {
            let mut settings = machine.state.server.clone();
            settings.set(ServerAttribute::Name, Value::Text(host.into()));
            machine.write(Write::Server(settings));
        }
        machine.plan_history_sweep();
        machine.stir_afresh();
        // Silence from before this server started counts for nothing.
        for id in machine.state.nodes.iter().map(|entry| entry.node.id).collect::<Vec<_>>() {
            machine.expect_word(id, machine.state.node_timeout());
        }
        machine
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Sets the time of the events that follow.
    pub fn at(&mut self, now: Now) -> &mut Self {
        (self.now, self.steady) = (now.wall, now.steady);
        self
    }

    /// Does what is due and starts what can start, then hands over all that has gathered. So an
    /// event and the starts that it allows are one commit, and a burst of events costs one pass.
    pub fn conclude(&mut self) -> Step {
        self.run_timers();
        // A start may in turn free the jobs that wait for it.
        loop {
            self.resolve_dependencies();
            self.route_jobs();
            self.start_jobs();
            if !self.stirred.has_news() {
                break;
            }
        }
        self.store_ledger_if_due();
        self.fill_nodes_file();
        std::mem::take(&mut self.step)
    }

    /// Whether memory is ahead of what has been handed over.
    pub fn has_writes(&self) -> bool {
        !self.step.batch.is_empty()
    }

    fn write(&mut self, write: Write) {
        self.spread_news(&write);
        self.step.batch.record(&write, &self.state);
        self.state.apply(write);
    }

    fn account(&mut self, kind: accounting::Kind, job: impl Into<JobName>, mut fields: String) {
        let name = job.into();
        if let Some(entry) = self.state.jobs.get(&name.number()) {
            accounting::add_owner(&mut fields, &entry.job);
        }
        let job_id = self.state.full_id(name);
        self.step.accounting.push(Record { time: self.now, kind, job_id, fields });
    }
}
