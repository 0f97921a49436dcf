//! The state machine on a simulated clock, for what real processes cannot easily be made to do.

mod alterations;
mod checkpoints;
mod clocks;
mod dependencies;
mod losses;
mod policy;
mod sweeps;

use std::sync::Arc;

use torsion_proto::{
    Code, JobId, PROTOCOL, Refusal, RunId, exit_status,
    host::{
        ServerHome,
        accounts::{Account, Membership},
    },
    limits::RECEIPT_SECONDS,
    wire::{
        batch::{
            Change, Control, Done, Manage, Object, Setting, Submit, Variable, change, control,
            manage::Verb,
        },
        node::{End, Hello, RunState, order},
    },
};
use torsion_scheduler::NodeId;

use super::*;
use crate::{
    model::{ChangeId, Phase},
    state::JobState,
    store::Store,
};

const DAY: Timestamp = 86400;

struct Scenario {
    machine: Machine,
    store: Store,
    changes: u128,
    user: &'static str,
    home: tempfile::TempDir,
}

impl Scenario {
    /// Nodes n1 and n2, of one slot each; their sessions are 1 and 2.
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let home = ServerHome::new(directory.path());
        std::fs::create_dir(home.private()).unwrap();
        let machine = Machine::new(State::default(), "head", Now { wall: 1000 * DAY, steady: 0 });
        let mut scenario = Self {
            machine,
            store: Store::open(&home).unwrap(),
            changes: 0,
            user: "ann",
            home: directory,
        };
        scenario.manage(Verb::Set, Object::Server, "", &["scheduling"]);
        scenario.manage(Verb::Create, Object::Queue, "batch", &["enabled", "started"]);
        for node in [1, 2] {
            scenario.manage(Verb::Create, Object::Node, &format!("n{node}"), &[]);
            scenario.join(node, "first boot", &[]);
        }
        scenario
    }

    fn caller(&self) -> Caller {
        let group = Membership { name: "staff".into(), gid: 1 };
        let (name, home, shell) = (self.user.into(), "/".into(), "/bin/sh".into());
        let account = Account {
            name,
            uid: 1,
            home,
            shell,
            primary_group: group.clone(),
            groups: vec![group],
        };
        Caller::local(Arc::new(account), "head".into(), true)
    }

    fn change(&mut self, kind: change::Kind) -> Done {
        let caller = self.caller();
        self.changes += 1;
        let id = self.changes.to_be_bytes().to_vec().into();
        self.machine.change(&caller, Change { id, kind: Some(kind) }, &Lookups::default()).unwrap()
    }

    fn manage(&mut self, verb: Verb, object: Object, name: &str, flags: &[&str]) {
        let settings = flags.iter().map(|flag| Setting::new(flag, "True")).collect();
        self.change(change::Kind::Manage(Manage {
            verb: verb.into(),
            object: object.into(),
            name: name.into(),
            settings,
        }));
    }

    fn qsub(&mut self, settings: &[(&str, &str)]) {
        let settings = settings.iter().map(|(name, value)| Setting::new(name, *value)).collect();
        let variables = vec![Variable::new("PBS_O_WORKDIR", "/work"), Variable::new("OWN", "1")];
        self.change(change::Kind::Submit(Submit {
            queue: "batch".into(),
            settings,
            variables,
            script: "true".into(),
        }));
    }

    fn qdel(&mut self, id: &str) {
        let action = Some(control::Action::Delete(control::Delete::default()));
        let done = self.change(change::Kind::Control(Control {
            jobs: vec![id.into()],
            action,
            ..Control::default()
        }));
        assert_eq!(done.refusals, []);
    }

    fn join(&mut self, node: u32, incarnation: &str, runs: &[RunState]) {
        let (name, incarnation, runs) = (format!("n{node}"), incarnation.into(), runs.to_vec());
        let hello = Hello { protocol: PROTOCOL, name, incarnation, runs, ..Hello::default() };
        self.machine.mom_joined(SessionId(node.into()), hello, String::new()).unwrap();
    }

    fn report(&mut self, node: u32, state: RunState) {
        self.machine.mom_run(NodeId(node - 1), SessionId(node.into()), state);
    }

    fn wait(&mut self, seconds: Timestamp) {
        let (wall, steady) = (self.machine.now + seconds, self.machine.steady + seconds);
        self.machine.at(Now { wall, steady });
    }

    /// Commits, checks that the store now holds what memory does, and returns every order.
    fn commit(&mut self) -> Vec<String> {
        let step = self.machine.conclude();
        self.store.commit(step.batch).unwrap();
        // This waits for sled, which is where history expires.
        assert!(self.store.is_sound());
        let stored = |state: &State| format!("{:?} {:?}", state.jobs, state.receipts_by_age);
        assert_eq!(stored(&self.store.load().unwrap()), stored(&self.machine.state));
        let orders = step.dispatches.into_iter().filter_map(|Dispatch { session, parcel }| {
            let (verb, id) = match parcel {
                Parcel::Start { start, .. } => ("start", start.id?),
                Parcel::Order(Order { kind: Some(order::Kind::Stop(stop)), .. }) => {
                    ("stop", stop.id?)
                }
                Parcel::Order(Order { kind: Some(order::Kind::Forget(id)), .. }) => ("forget", id),
                _ => return None,
            };
            Some(format!("n{}: {verb} {}/{}", session.0, RunId::from(id).job, id.attempt))
        });
        orders.collect()
    }

    /// As if the server were killed: no node has joined the new one.
    fn restart(&mut self) {
        let now = Now { wall: self.machine.now, steady: 0 };
        self.machine = Machine::new(self.store.load().unwrap(), "head", now);
    }

    fn exit_status(&self, number: u64) -> Option<i32> {
        match &self.machine.state.run_of(JobId { number, index: None })?.1.phase {
            Phase::Ended(end) => Some(end.exit_status),
            _ => None,
        }
    }
}

fn run(number: u64, attempt: u32, exit_status: Option<i32>) -> RunState {
    let id = Some(RunId { job: JobId { number, index: None }, attempt }.into());
    RunState {
        id,
        end: exit_status.map(|exit_status| End { exit_status, ..End::default() }),
        ..RunState::default()
    }
}

const NO_ORDERS: [&str; 0] = [];

#[test]
fn a_start_is_sent_again_only_to_a_node_that_cannot_have_run_it() {
    let mut cluster = Scenario::new();
    cluster.qsub(&[]);
    assert_eq!(cluster.commit(), ["n1: start 0/1"]);

    cluster.restart();
    cluster.join(1, "first boot", &[]);
    assert_eq!(cluster.commit(), ["n1: start 0/1"]);
    cluster.join(1, "first boot", &[run(0, 1, None)]);
    assert_eq!(cluster.commit(), NO_ORDERS);
    cluster.join(1, "second boot", &[]);
    assert_eq!(cluster.commit(), ["n1: forget 0/1"]);
    assert_eq!(cluster.exit_status(0), Some(exit_status::LOST));
}

#[test]
fn a_job_deleted_before_its_start_arrived_never_starts() {
    let mut cluster = Scenario::new();
    cluster.qsub(&[]);
    cluster.commit();
    cluster.restart();
    cluster.qdel("0");
    cluster.join(1, "first boot", &[]);
    assert_eq!(cluster.commit(), ["n1: forget 0/1"]);
    assert_eq!(cluster.exit_status(0), Some(exit_status::TERMINATED));
}

#[test]
fn only_the_latest_run_on_its_own_node_can_end_a_job() {
    let mut cluster = Scenario::new();
    cluster.qsub(&[]);
    cluster.commit();
    cluster.report(1, run(0, 1, Some(exit_status::RETRY)));
    assert_eq!(cluster.commit(), ["n1: forget 0/1", "n2: start 0/2"]);

    cluster.report(2, run(0, 1, Some(5)));
    cluster.report(1, run(0, 2, Some(6)));
    cluster.report(1, run(0, 1, None));
    assert_eq!(cluster.commit(), ["n2: forget 0/1", "n1: forget 0/2", "n1: stop 0/1"]);
    assert_eq!(cluster.exit_status(0), None);

    cluster.report(2, run(0, 2, Some(7)));
    cluster.report(2, run(0, 2, Some(8)));
    cluster.commit();
    assert_eq!(cluster.exit_status(0), Some(7));
}

#[test]
fn a_node_that_failed_a_start_rests_and_is_then_tried_again() {
    let mut cluster = Scenario::new();
    cluster.qsub(&[("Resource_List.nodes", "n1")]);
    cluster.commit();
    cluster.report(1, run(0, 1, Some(exit_status::RETRY)));
    assert_eq!(cluster.commit(), ["n1: forget 0/1"]);
    assert_eq!(cluster.commit(), NO_ORDERS);
    cluster.wait(1);
    assert_eq!(cluster.commit(), ["n1: start 0/2"]);
}

#[test]
fn a_finished_job_goes_to_history_and_in_time_leaves_nothing() {
    let mut cluster = Scenario::new();
    for _ in 0..2 {
        cluster.qsub(&[("Hold_Types", "u"), ("job_array_request", "1-9%2")]);
    }
    let blobs: Vec<_> = cluster.machine.state.jobs[&0].job.blobs().collect();
    let stored_blobs = |cluster: &Scenario| {
        blobs.iter().filter_map(|&id| cluster.store.reader().blob(id).unwrap()).count()
    };
    cluster.qdel("0[]");
    cluster.wait(300);
    cluster.commit();
    assert_eq!(cluster.machine.state.jobs.keys().collect::<Vec<_>>(), [&1]);
    assert_eq!(cluster.store.reader().history(0).unwrap().unwrap().state(), JobState::Complete);
    assert_eq!(stored_blobs(&cluster), 2, "the second job has the same script and variables");

    cluster.wait(7 * DAY);
    cluster.qdel("1[]");
    cluster.commit();
    cluster.wait(2 * RECEIPT_SECONDS);
    cluster.commit();
    let in_history = |number| cluster.store.reader().history(number).unwrap().is_some();
    assert_eq!((in_history(0), in_history(1), stored_blobs(&cluster)), (false, true, 0));
    assert!(cluster.machine.state.receipts.is_empty());
}

#[test]
fn a_job_ends_when_every_node_has_ended_its_part() {
    let mut cluster = Scenario::new();
    cluster.qsub(&[("Resource_List.nodes", "2")]);
    assert_eq!(cluster.commit(), ["n1: start 0/1", "n2: start 0/1"]);
    cluster.report(1, run(0, 1, Some(3)));
    assert_eq!(cluster.commit(), ["n2: stop 0/1"]);

    cluster.restart();
    cluster.join(2, "first boot", &[run(0, 1, Some(0))]);
    assert_eq!((cluster.commit(), cluster.exit_status(0)), (vec![], None));
    cluster.join(1, "first boot", &[run(0, 1, Some(3))]);
    assert_eq!(cluster.commit(), ["n1: forget 0/1", "n2: forget 0/1"]);
    assert_eq!(cluster.exit_status(0), Some(3));
}

#[test]
fn with_no_witness_a_job_on_a_lost_node_stays_until_its_walltime_ends() {
    let mut cluster = Scenario::new();
    cluster.qsub(&[
        ("Resource_List.walltime", "1000"),
        ("on_node_failure", "requeue"),
        ("Rerunable", "n"),
    ]);
    cluster.commit();
    cluster.wait(1000);
    assert_eq!((cluster.commit(), cluster.exit_status(0)), (vec![], None));
    cluster.wait(2);
    assert_eq!((cluster.commit(), cluster.exit_status(0)), (vec![], Some(exit_status::LOST)));
}

#[test]
fn a_node_that_comes_back_gets_no_work_until_its_old_run_has_ended() {
    let mut cluster = Scenario::new();
    cluster.qsub(&[("Resource_List.nodes", "n1"), ("on_node_failure", "requeue")]);
    cluster.commit();
    cluster.wait(1000);
    cluster.commit();
    cluster.join(1, "first boot", &[run(0, 1, None)]);
    assert_eq!(cluster.commit(), ["n1: stop 0/1"]);
    cluster.report(1, run(0, 1, Some(265)));
    assert_eq!(cluster.commit(), ["n1: forget 0/1", "n1: start 0/2"]);
}

#[test]
fn a_sister_that_the_job_had_lost_is_no_witness_to_the_first_nodes_death() {
    let mut cluster = Scenario::new();
    cluster.qsub(&[("Resource_List.nodes", "2"), ("fault_tolerant", "true")]);
    cluster.commit();
    cluster.report(1, RunState { lost_nodes: vec![1], ..run(0, 1, None) });
    cluster.wait(1000);
    cluster.join(2, "first boot", &[run(0, 1, Some(exit_status::LOST))]);
    assert_eq!((cluster.commit(), cluster.exit_status(0)), (vec![], None));
}
