//! A site's policy over stretches of time that a live cluster cannot wait for.

use jiff::tz::TimeZone;
use serde::de::DeserializeOwned;
use torsion_proto::wire::{
    batch::{Inquiry, Reserve, Steer, inquiry::Subject, reserve, steer},
    node::{Health, Usage},
};

use super::*;
use crate::answers;

impl Scenario {
    fn under(policy: &str) -> Self {
        let mut scenario = Self::new();
        scenario.machine.offer_policy(Ok(Some(policy.into())));
        assert!(scenario.machine.state.scheduling.rejection.is_empty());
        scenario
    }

    fn ask<T: DeserializeOwned>(&mut self, subject: Subject, name: &str) -> T {
        let inquiry = Inquiry { subject: subject.into(), name: name.into(), applicant: None };
        let survey = self.machine.survey(&self.caller(), inquiry).unwrap();
        self.finish(survey)
    }

    fn finish<T: DeserializeOwned>(&self, survey: crate::survey::Survey) -> T {
        match survey {
            crate::survey::Survey::Copying(more) => self.finish(more(&self.machine.state)),
            crate::survey::Survey::Copied(work) => {
                serde_json::from_slice(&work().unwrap()).unwrap()
            }
        }
    }

    /// The nodes stay in touch meanwhile.
    fn pass_time(&mut self, seconds: Timestamp) {
        self.wait(seconds);
        [1, 2].into_iter().for_each(|node| self.health(node, 0.0));
    }

    fn health(&mut self, node: u32, load: f32) {
        let health = Health { load, ..Health::default() };
        self.machine.mom_health(NodeId(node - 1), SessionId(node.into()), health);
    }

    fn priorities(&mut self) -> Vec<(String, f64)> {
        let jobs = self.ask::<answers::Queue>(Subject::Priorities, "").jobs.into_iter();
        // JSON has no NaN or infinity, so one would be missing here.
        let idle = jobs.filter(|job| job.run.is_none());
        idle.map(|job| (job.user.to_string(), job.priority.unwrap())).collect()
    }
}

const BOTH_NODES: (&str, &str) = ("Resource_List.nodes", "2");

#[test]
fn priorities_stay_finite_through_thousands_of_idle_intervals() {
    let mut cluster = Scenario::under(
        "FSPOLICY DEDICATEDPS%\nFSINTERVAL 1:00:00\nFSDECAY 0.5\nFSUSERWEIGHT 1000\n\
         USERCFG[DEFAULT] FSTARGET=50",
    );
    cluster.pass_time(5000 * 3600);
    for user in ["ann", "ann", "bob"] {
        cluster.user = user;
        cluster.qsub(&[BOTH_NODES]);
    }
    assert_eq!(cluster.priorities(), [("ann".into(), 1.0), ("bob".into(), 1.0)]);
    cluster.commit();
    cluster.pass_time(5 * 3600);
    cluster.restart();
    assert_eq!(cluster.priorities(), [("bob".into(), 1300.0), ("ann".into(), 1.0)]);
    [1, 2].into_iter().for_each(|node| cluster.join(node, "first boot", &[run(0, 1, Some(0))]));
    assert!(cluster.commit().contains(&"n1: start 2/1".into()));
}

#[test]
fn two_hours_are_7200_seconds_across_a_change_of_the_clocks() {
    // An hour before each change of 2040 in New York.
    for start in [2_215_058_400, 2_235_618_000] {
        let mut cluster = Scenario::under("");
        let zone = TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap();
        cluster.machine.state.scheduler.set_time_zone(zone);
        cluster.pass_time(start - cluster.machine.now);
        let reserve = Reserve {
            until: Some(reserve::Until::Seconds(7200)),
            selection: Some(reserve::Selection::Hosts("n2".into())),
            ..Reserve::default()
        };
        cluster.change(change::Kind::Steer(Steer { kind: Some(steer::Kind::Reserve(reserve)) }));
        cluster.qsub(&[("Resource_List.walltime", "2:00:00")]);
        cluster.qsub(&[("Resource_List.nodes", "n2")]);
        assert_eq!(cluster.commit(), ["n1: start 0/1"]);
        cluster.pass_time(7199);
        assert_eq!(cluster.commit(), NO_ORDERS);
        cluster.pass_time(1);
        cluster.report(1, run(0, 1, Some(0)));
        let end = cluster.machine.step.accounting.last().unwrap().fields.clone();
        assert!(
            end.contains(&format!("end={}", start + 7200))
                && end.contains("used.walltime=02:00:00"),
            "{end}"
        );
        assert_eq!(cluster.commit(), ["n1: forget 0/1", "n2: start 1/1"]);
        assert_eq!(cluster.store.load().unwrap().scheduler.reservations().count(), 0);
    }
}

#[test]
fn a_node_is_told_to_allow_the_overrun() {
    let mut cluster = Scenario::under("JOBMAXOVERRUN 00:10:00");
    cluster.qsub(&[("Resource_List.walltime", "60")]);
    let limits = cluster.machine.conclude().dispatches.into_iter().filter_map(|d| match d.parcel {
        Parcel::Start { start, .. } => Some((start.walltime, start.overrun)),
        _ => None,
    });
    assert_eq!(limits.collect::<Vec<_>>(), [(Some(60), 600)]);
}

#[test]
fn a_loaded_node_gets_no_job_until_its_load_falls() {
    let mut cluster = Scenario::under("NODEMAXLOAD 2.0");
    cluster.health(1, 5.0);
    cluster.qsub(&[("Resource_List.nodes", "n1")]);
    assert_eq!(cluster.commit(), NO_ORDERS);
    cluster.health(1, 0.1);
    assert_eq!(cluster.commit(), ["n1: start 0/1"]);
}

#[test]
fn a_job_over_its_memory_is_cancelled_only_if_the_policy_says_so() {
    for (policy, is_enforced) in [("", false), ("RESOURCELIMITPOLICY MEM:ALWAYS:CANCEL", true)] {
        let mut cluster = Scenario::under(policy);
        cluster.qsub(&[("Resource_List.nodes", "n1"), ("Resource_List.mem", "1mb")]);
        cluster.commit();
        for (memory_bytes, is_stopped) in [(1 << 20, false), (2 << 20, is_enforced)] {
            let usage = Some(Usage { memory_bytes, ..Usage::default() });
            cluster.report(1, RunState { usage, ..run(0, 1, None) });
            let (_, run) = cluster.machine.state.run_of(JobId { number: 0, index: None }).unwrap();
            assert_eq!(run.stopping().is_some(), is_stopped);
        }
    }
}

#[test]
fn with_no_nodes_left_a_held_or_deferred_job_has_no_estimate() {
    let mut cluster = Scenario::under("FSPOLICY DEDICATEDPS");
    cluster.qsub(&[("Execution_Time", "253402300799")]);
    cluster.qsub(&[("Hold_Types", "u")]);
    for node in ["n1", "n2"] {
        cluster.manage(Verb::Delete, Object::Node, node, &[]);
    }
    for job in ["0", "1"] {
        let start = cluster.ask::<answers::JobCheck>(Subject::Job, job).start;
        assert!(matches!(start, answers::Start::Unknown), "{start:?}");
    }
}

#[test]
fn a_preemption_is_given_up_if_its_node_is_shrunk_to_the_slots_of_another_job() {
    let mut cluster = Scenario::under(
        "PREEMPTPOLICY REQUEUE\nUSERWEIGHT 1\nUSERCFG[bob] JOBFLAGS=PREEMPTEE\n\
         USERCFG[cat] JOBFLAGS=PREEMPTOR PRIORITY=1000",
    );
    let resize = |cluster: &mut Scenario, slots: &str| {
        let (verb, object) = (Verb::Set.into(), Object::Node.into());
        let settings = vec![Setting::new("np", slots)];
        cluster.change(change::Kind::Manage(Manage { verb, object, name: "n1".into(), settings }));
    };
    resize(&mut cluster, "2");
    for (user, order) in [("ann", "start 0/1"), ("bob", "start 1/1"), ("cat", "stop 1/1")] {
        cluster.user = user;
        cluster.qsub(&[("Resource_List.nodes", "n1")]);
        assert_eq!(cluster.commit(), [format!("n1: {order}")]);
    }
    resize(&mut cluster, "1");
    let end = Some(End { exit_status: 271, has_yielded: true, ..End::default() });
    cluster.report(1, RunState { end, ..run(1, 1, None) });
    assert_eq!(cluster.commit(), ["n1: forget 1/1"]);
    cluster.report(1, run(0, 1, Some(0)));
    assert_eq!(cluster.commit(), ["n1: forget 0/1", "n1: start 2/1"]);
}
