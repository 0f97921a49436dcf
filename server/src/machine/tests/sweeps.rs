//! Commands on more jobs than one commit takes.

use torsion_proto::{attributes::JobAttribute, wire::batch::setting};

use super::*;

const MANY: u64 = 1300;

fn request(jobs: Vec<String>, action: control::Action) -> Undertaking {
    let control = Control { jobs, action: Some(action), ..Control::default() };
    Change { id: vec![7; 16].into(), kind: Some(change::Kind::Control(control)) }.into()
}

/// Returns the answer if there is one by now, and how many jobs the step has started.
fn turn(cluster: &mut Scenario, request: &mut Undertaking) -> (Option<Done>, usize) {
    let caller = cluster.caller();
    let done = cluster.machine.advance(&caller, request, &Lookups::default()).unwrap();
    let Step { batch, dispatches, .. } = cluster.machine.conclude();
    cluster.store.commit(batch).unwrap();
    (done, dispatches.iter().filter(|it| matches!(it.parcel, Parcel::Start { .. })).count())
}

#[test]
fn a_deletion_in_slices_starts_none_of_its_jobs() {
    let named = (1000..=MANY).chain(0..1000).map(|number| number.to_string()).collect();
    for (jobs, refusals) in [(named, 1), (vec!["all".into()], 0)] {
        let mut cluster = Scenario::new();
        cluster.qsub(&[("Hold_Types", "u")]);
        (1..MANY - 1).for_each(|_| cluster.qsub(&[("depend", "afterany:0")]));
        cluster.qsub(&[("job_array_request", "1-5")]);
        cluster.commit();
        let purge = control::Action::Delete(control::Delete { purge: true, ..Default::default() });
        let (mut request, mut turns) = (request(jobs, purge), 0);
        let done = loop {
            let (done, starts) = turn(&mut cluster, &mut request);
            assert_eq!(starts, 0);
            turns += 1;
            if let Some(done) = done {
                break done;
            }
        };
        assert!(turns > 2 && cluster.machine.state.jobs.is_empty());
        assert_eq!(done.refusals.len(), refusals);
    }
}

#[test]
fn a_request_that_is_sent_again_after_a_restart_changes_each_job_once() {
    let named = (0..MANY).rev().map(|number| number.to_string()).collect();
    for jobs in [named, vec!["7".to_owned(), "all".into()]] {
        let mut cluster = Scenario::new();
        (0..MANY).for_each(|_| cluster.qsub(&[("Hold_Types", "u")]));
        let raise = Setting::new("Priority", "1").with(setting::Operation::Add);
        let alter =
            control::Action::Alter(control::Alter { settings: vec![raise], variables: vec![] });
        assert_eq!(turn(&mut cluster, &mut request(jobs.clone(), alter.clone())).0, None);
        cluster.restart();
        let id = ChangeId { uid: cluster.caller().account.uid, random: [7; 16] };
        assert!(Undertaking::has_begun(&cluster.machine.state, id));
        let mut again = request(jobs, alter);
        while turn(&mut cluster, &mut again).0.is_none() {}
        for entry in cluster.machine.state.jobs.values() {
            assert_eq!(entry.job.settings.number(JobAttribute::Priority), Some(1));
        }
    }
}

/// The jobs that the next step starts. `commit` would expect the receipts to load in their order.
fn started(cluster: &mut Scenario) -> Vec<u64> {
    let starts =
        cluster.machine.conclude().dispatches.into_iter().filter_map(|it| match it.parcel {
            Parcel::Start { start, .. } => Some(RunId::from(start.id?).job.number),
            _ => None,
        });
    starts.collect()
}

/// How many jobs start before the request has its answer, or in that step.
fn starts_during(cluster: &mut Scenario, mut request: Undertaking) -> usize {
    match turn(cluster, &mut request) {
        (None, starts) => starts + starts_during(cluster, request),
        (Some(_), starts) => starts,
    }
}

#[test]
fn a_job_that_is_freed_by_one_slice_of_a_deletion_does_not_start_before_its_own() {
    for jobs in [(0..500).map(|number| number.to_string()).collect(), vec!["all".into()]] {
        let mut cluster = Scenario::new();
        cluster.qsub(&[("depend", "on:1")]);
        (1..499).for_each(|_| cluster.qsub(&[("Hold_Types", "u")]));
        cluster.qsub(&[("Hold_Types", "u"), ("depend", "beforeany:0")]);
        assert_eq!(cluster.commit(), NO_ORDERS);
        let deletion = request(jobs, control::Action::Delete(control::Delete::default()));
        assert_eq!(starts_during(&mut cluster, deletion), 0);
        assert_eq!(cluster.machine.state.queues["batch"].counts.unfinished(), 0);
    }
}

/// Jobs 0 to 499 are held and 500 waits; `qhold` names them all, and has had its first turn.
fn amid_a_hold() -> (Scenario, Undertaking) {
    let mut cluster = Scenario::new();
    (0..500).for_each(|_| cluster.qsub(&[("Hold_Types", "u")]));
    cluster.qsub(&[]);
    let jobs = (0..=500).map(|number| number.to_string()).collect();
    let mut hold = request(jobs, control::Action::Hold(control::Holds::default()));
    assert_eq!(turn(&mut cluster, &mut hold), (None, 0));
    (cluster, hold)
}

#[test]
fn a_hold_in_slices_keeps_its_jobs_from_starting_and_no_others() {
    let (mut cluster, hold) = amid_a_hold();
    cluster.qsub(&[]);
    assert_eq!(started(&mut cluster), [501]);
    assert_eq!(starts_during(&mut cluster, hold), 0);
    assert_eq!(cluster.machine.state.jobs[&500].state(), JobState::Held);
}

#[test]
fn a_job_starts_after_all_if_the_hold_is_broken_off_before_its_slice() {
    let (mut cluster, hold) = amid_a_hold();
    drop(hold);
    assert!(cluster.machine.next_deadline().is_some_and(|due| due <= cluster.machine.now + 1));
    assert_eq!(started(&mut cluster), [500]);
}

#[test]
fn naming_the_job_of_another_user_does_not_keep_it_from_starting() {
    let mut cluster = Scenario::new();
    cluster.qsub(&[]);
    cluster.user = "bob";
    let bob = Caller::local(cluster.caller().account, "head".into(), false);
    let jobs = (0..2000).map(|number| number.to_string()).collect();
    let mut hold = request(jobs, control::Action::Hold(control::Holds::default()));
    assert_eq!(cluster.machine.advance(&bob, &mut hold, &Lookups::default()), Ok(None));
    assert_eq!(started(&mut cluster), [0]);
}
