//! Runs on nodes that are out of reach, and what the server may conclude about them.

use torsion_proto::wire::node::Health;

use super::*;

/// After which a node is lost, by default.
const SILENCE: Timestamp = 212;

impl Scenario {
    pub(super) fn control(&mut self, id: &str, action: control::Action) -> Done {
        let (jobs, action) = (vec![id.into()], Some(action));
        self.change(change::Kind::Control(Control { jobs, action, ..Control::default() }))
    }

    pub(super) fn qrerun(&mut self, id: &str, force: bool) -> Done {
        self.control(id, control::Action::Rerun(control::Rerun { force }))
    }

    /// Only this node is heard meanwhile.
    fn wait_with(&mut self, node: u32, seconds: Timestamp) {
        self.wait(seconds);
        self.machine.mom_health(NodeId(node - 1), SessionId(node.into()), Health::default());
    }

    fn with_parallel_job_told_to_requeue() -> Self {
        let mut cluster = Self::new();
        cluster.qsub(&[("Resource_List.nodes", "2"), ("fault_tolerant", "true")]);
        cluster.commit();
        cluster.qrerun("0", false);
        assert_eq!(cluster.commit(), ["n1: stop 0/1"]);
        cluster
    }
}

#[test]
fn a_job_whose_first_node_may_not_have_heard_the_order_to_requeue_is_not_run_again() {
    let mut cluster = Scenario::with_parallel_job_told_to_requeue();
    cluster.wait_with(2, SILENCE);
    cluster.report(2, run(0, 1, Some(exit_status::LOST)));
    cluster.commit();
    assert_eq!(cluster.exit_status(0), Some(exit_status::LOST));
}

#[test]
fn a_requeue_waits_until_a_lost_sister_has_missed_the_polls() {
    let mut cluster = Scenario::with_parallel_job_told_to_requeue();
    cluster.wait_with(1, SILENCE);
    cluster.commit();
    let end = Some(End { exit_status: 271, has_yielded: true, ..End::default() });
    cluster.report(1, RunState { end, lost_nodes: vec![1], ..run(0, 1, None) });
    cluster.wait_with(1, SILENCE - 1);
    assert_eq!(cluster.commit(), NO_ORDERS);
    cluster.wait_with(1, 1);
    assert_eq!(cluster.commit(), ["n1: forget 0/1"]);
    assert_eq!(cluster.machine.state.jobs[&0].state(), JobState::Queued);
}

#[test]
fn a_greeting_that_a_later_one_has_overtaken_is_refused() {
    let mut cluster = Scenario::new();
    let mut greet = |session, incarnation: &str, sent_at| {
        let (name, incarnation) = ("n1".into(), incarnation.into());
        let health = Some(Health { sent_at, ..Health::default() });
        let hello = Hello { protocol: PROTOCOL, name, incarnation, health, ..Hello::default() };
        cluster.machine.mom_joined(SessionId(session), hello, String::new()).is_ok()
    };
    assert!(greet(3, "first boot", 9000));
    assert!(!greet(4, "first boot", 8000));
    assert!(greet(5, "second boot", 7000));
}

#[test]
fn a_suspended_job_goes_on_only_when_a_purged_one_has_left_its_cores() {
    let mut cluster = Scenario::new();
    let signal = |name: &str| control::Action::Signal(name.into());
    cluster.qsub(&[("Resource_List.nodes", "n1")]);
    cluster.qsub(&[("Resource_List.nodes", "n1")]);
    cluster.commit();
    cluster.control("0", signal("suspend"));
    cluster.report(1, RunState { course: 1, ..run(0, 1, None) });
    assert_eq!(cluster.commit(), ["n1: start 1/1"]);
    cluster.control("0", signal("resume"));
    cluster.commit();

    let purge = control::Delete { purge: true, ..control::Delete::default() };
    cluster.control("1", control::Action::Delete(purge));
    assert_eq!(cluster.next_course(), None);
    cluster.report(1, run(1, 1, Some(265)));
    assert!(cluster.next_course().is_some_and(|course| !course.is_suspended));
}

#[test]
fn a_new_server_waits_out_the_lease_of_a_node_that_has_not_heard_of_a_shorter_timeout() {
    for (has_heard, silence) in [(false, SILENCE), (true, 16)] {
        let mut cluster = Scenario::new();
        cluster.qsub(&[("on_node_failure", "requeue")]);
        cluster.commit();
        let (object, settings) = (Object::Server.into(), vec![Setting::new("node_timeout", "8")]);
        cluster.change(change::Kind::Manage(Manage { object, settings, ..Manage::default() }));
        let health = Health { node_timeout: if has_heard { 8 } else { 120 }, ..Health::default() };
        cluster.machine.mom_health(NodeId(0), SessionId(1), health);
        cluster.commit();
        cluster.restart();
        cluster.wait(silence - 1);
        cluster.join(2, "first boot", &[]);
        assert_eq!(cluster.commit(), NO_ORDERS);
        cluster.wait(1);
        assert_eq!(cluster.commit(), ["n2: start 0/2"]);
    }
}

#[test]
fn a_node_that_was_lost_while_its_job_was_suspended_lends_no_cores_until_it_has_stopped_it() {
    let (was_started, missed_the_start) = (&[run(0, 1, None)][..], &[][..]);
    for (runs, orders) in [(was_started, &[][..]), (missed_the_start, &["n1: start 0/1"])] {
        let mut cluster = Scenario::new();
        cluster.qsub(&[("Resource_List.nodes", "n1")]);
        cluster.qsub(&[("Resource_List.nodes", "n1")]);
        cluster.commit();
        cluster.control("0", control::Action::Signal("suspend".into()));
        cluster.wait(SILENCE);
        cluster.commit();
        cluster.join(1, "first boot", runs);
        assert_eq!(cluster.commit(), orders);
        cluster.report(1, RunState { course: 1, ..run(0, 1, None) });
        assert_eq!(cluster.commit(), ["n1: start 1/1"]);
    }
}

#[test]
fn a_requeue_rewords_why_the_job_was_killed_and_nothing_of_its_owners() {
    let mut cluster = Scenario::new();
    cluster.qsub(&[("on_node_failure", "requeue")]);
    cluster.commit();
    let comment = "output kept in /work/Job killed.o0; Job killed: node n2 was lost".into();
    let end = Some(End { exit_status: exit_status::LOST, comment, ..End::default() });
    cluster.report(1, RunState { end, ..run(0, 1, None) });
    assert_eq!(
        cluster.machine.state.jobs[&0].runs[&0].earlier,
        "output kept in /work/Job killed.o0; Job requeued: node n2 was lost"
    );
}
