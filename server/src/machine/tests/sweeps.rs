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
