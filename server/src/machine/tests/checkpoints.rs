//! Periodic checkpoints, whose intervals are minutes.

use torsion_proto::wire::{
    checkpoint::{Ability, Method, step::Kind},
    node::Health,
};

use super::*;
use crate::model::Run;

impl Scenario {
    fn with_periodic_job(request: &str) -> Self {
        let mut cluster = Self::new();
        cluster.enable_checkpoints();
        cluster.qsub(&[("Checkpoint", request)]);
        assert_eq!(cluster.commit(), ["n1: start 0/1"]);
        cluster.report(1, run(0, 1, None));
        cluster
    }

    fn enable_checkpoints(&mut self) {
        let checkpoints = Some(Ability { method: Some(Method::Criu.into()), ..Ability::default() });
        self.machine.mom_health(
            NodeId(0),
            SessionId(1),
            Health { checkpoints, ..Health::default() },
        );
    }

    /// Lets time pass with n1 doing all that it is told, and returns at which seconds it dumped.
    fn dumps_within(&mut self, seconds: Timestamp) -> Vec<Timestamp> {
        let mut dumps = Vec::new();
        for second in (10..=seconds).step_by(10) {
            self.wait(10);
            self.enable_checkpoints();
            while let Some(course) = self.next_course() {
                dumps.extend(course.step.filter(|step| step.kind() == Kind::Dump).map(|_| second));
                self.report(1, RunState { course: course.serial, ..run(0, 1, None) });
            }
        }
        dumps
    }

    pub(super) fn next_course(&mut self) -> Option<torsion_proto::wire::node::Course> {
        let step = self.machine.conclude();
        self.store.commit(step.batch).unwrap();
        step.dispatches.into_iter().rev().find_map(|dispatch| match dispatch.parcel {
            Parcel::Order(Order { kind: Some(order::Kind::Course(course)), .. }) => Some(course),
            _ => None,
        })
    }
}

#[test]
fn a_job_is_dumped_at_its_interval_also_by_a_new_server() {
    let mut cluster = Scenario::with_periodic_job("interval=2");
    assert_eq!(cluster.dumps_within(300), [120, 240]);
    cluster.restart();
    cluster.join(1, "first boot", &[run(0, 1, None)]);
    assert_eq!(cluster.dumps_within(200), [60, 180]);
}

#[test]
fn periodic_alone_means_hourly_and_enabled_means_never() {
    assert_eq!(Scenario::with_periodic_job("periodic").dumps_within(3700), [3600]);
    assert!(Scenario::with_periodic_job("enabled").dumps_within(3700).is_empty());
}

impl Scenario {
    fn with_saved_and_held_job() -> Self {
        let mut cluster = Self::new();
        cluster.enable_checkpoints();
        cluster.qsub(&[("Checkpoint", "enabled"), ("Rerunable", "n")]);
        cluster.commit();
        cluster.control("0", control::Action::Hold(control::Holds::default()));
        assert_eq!(cluster.dumps_within(10), [10]);
        cluster.report(1, run(0, 1, Some(265)));
        cluster.commit();
        assert_eq!(cluster.machine.state.jobs[&0].state(), JobState::Held);
        cluster
    }
}

#[test]
fn only_force_takes_the_image_of_a_job_that_is_not_rerunnable() {
    let mut cluster = Scenario::with_saved_and_held_job();
    let images = |cluster: &Scenario| cluster.machine.state.jobs[&0].runs[&0].images().len();
    assert!(cluster.qrerun("0", false).refusals[0].is(Code::NotRerunnable));
    assert_eq!(images(&cluster), 1);
    assert_eq!((cluster.qrerun("0", true).refusals, images(&cluster)), (vec![], 0));
}

#[test]
fn a_job_that_is_deleted_while_it_is_restored_has_not_succeeded() {
    let mut cluster = Scenario::with_saved_and_held_job();
    cluster.control("0", control::Action::Release(control::Holds::default()));
    assert_eq!(cluster.commit(), ["n1: start 0/2"]);
    cluster.qdel("0");
    cluster.report(1, run(0, 2, Some(0)));
    assert_eq!(cluster.exit_status(0), Some(exit_status::TERMINATED));
}

#[test]
fn a_job_that_is_purged_while_it_is_restored_frees_its_dependents() {
    let mut cluster = Scenario::with_saved_and_held_job();
    cluster.control("0", control::Action::Release(control::Holds::default()));
    cluster.qsub(&[("depend", "afterany:0")]);
    cluster.commit();
    let purge = control::Delete { purge: true, ..control::Delete::default() };
    cluster.control("0", control::Action::Delete(purge));
    assert_eq!(cluster.commit().last().unwrap(), "n2: start 1/1");
}

#[test]
fn a_restored_job_is_not_sent_back_to_its_image_once_it_is_thawed() {
    let mut cluster = Scenario::with_saved_and_held_job();
    cluster.control("0", control::Action::Release(control::Holds::default()));
    while let Some(course) = cluster.next_course() {
        let is_thaw = course.step.is_some_and(|step| step.kind() == Kind::Thaw);
        let failure = if is_thaw { "a part is gone" } else { "" }.into();
        cluster.report(1, RunState { course: course.serial, failure, ..run(0, 2, None) });
    }
    let run = &cluster.machine.state.jobs[&0].runs[&0];
    assert_eq!((run.id.attempt, run.stopping(), run.conduct().unwrap().step), (2, None, None));
}

#[test]
fn a_node_that_is_lost_during_a_dump_is_still_told_to_unlock_when_it_is_back() {
    let mut cluster = Scenario::with_periodic_job("enabled");
    cluster.control("0", control::Action::Checkpoint(control::Plain {}));
    cluster.report(1, RunState { course: 1, ..run(0, 1, None) });
    cluster.wait(1000);
    for _ in 0..3 {
        cluster.commit();
        cluster.machine.settle(JobId { number: 0, index: None });
    }
    cluster.join(1, "first boot", &[RunState { course: 2, ..run(0, 1, None) }]);
    assert_eq!(cluster.next_course().unwrap().step.unwrap().kind(), Kind::Unlock);
}

#[test]
fn a_checkpoint_that_is_refused_during_a_restore_skips_none_of_its_steps() {
    let mut cluster = Scenario::with_saved_and_held_job();
    cluster.control("0", control::Action::Release(control::Holds::default()));
    cluster.commit();
    let step = |cluster: &Scenario| cluster.machine.state.jobs[&0].runs[&0].conduct().unwrap().step;
    let (restoring, before) =
        (Run::clone(&cluster.machine.state.jobs[&0].runs[&0]), step(&cluster));
    cluster.machine.refuse_checkpoints(restoring, "it is suspended".into());
    assert_eq!((before.unwrap().kind(), step(&cluster)), (Kind::Lock, before));
}
