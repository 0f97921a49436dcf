//! Periodic checkpoints, whose intervals are minutes.

use torsion_proto::wire::{
    checkpoint::{Ability, Method, step::Kind},
    node::Health,
};

use super::*;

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

    fn next_course(&mut self) -> Option<torsion_proto::wire::node::Course> {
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
