//! Weights, caps and fairshare.

use torsion_scheduler::{History, Kind, SystemPriority};

use crate::scenario::{Scenario, candidate};

const FAIRSHARE: &str =
    "FSPOLICY DEDICATEDPS\nFSINTERVAL 100\nFSDEPTH 3\nFSDECAY 0.5\nFSUSERWEIGHT 10
    QUEUETIMEWEIGHT 0\nENABLENEGJOBPRIORITY TRUE\n";

#[test]
fn priority_is_the_weighted_sum_with_caps_before_weights() {
    for (config, priority) in [
        ("", 10.0),
        ("QUEUETIMEWEIGHT 3\nSERVICEWEIGHT 2", 60.0),
        ("QUEUETIMEWEIGHT 3\nQUEUETIMECAP 4", 12.0),
        ("QUEUETIMEWEIGHT 3\nSERVICEWEIGHT 2\nSERVICECAP 20", 40.0),
        ("XFACTORWEIGHT 100", 310.0),
        ("USERWEIGHT 2\nUSERCFG[DEFAULT] PRIORITY=7\nCREDWEIGHT 10", 150.0),
        ("CLASSCFG[batch] PRIORITY=7", 10.0),
        (
            "PROCWEIGHT 1\nNODEWEIGHT 100\nMEMWEIGHT 1\nWALLTIMEWEIGHT 10",
            10.0 + 4.0 + 200.0 + 1024.0 + 3000.0,
        ),
        ("USERCFG[ann] QDEF=q\nQOSCFG[q] PRIORITY=5 QTWEIGHT=2\nQOSWEIGHT 1", 35.0),
        ("GROUPWEIGHT 1\nGROUPCFG[staff] PRIORITY=-50", 1.0),
        ("GROUPWEIGHT 1\nGROUPCFG[staff] PRIORITY=-50\nENABLENEGJOBPRIORITY TRUE", -40.0),
    ] {
        let mut cluster = Scenario::new(2, config);
        let number = cluster.qsub("nodes=2:ppn=2,mem=1gb,walltime=300");
        cluster.now = 600;
        assert_eq!(cluster.priority(number), priority, "{config}");
    }
}

#[test]
fn a_system_priority_beats_any_weight() {
    let mut cluster = Scenario::new(
        1,
        "USERWEIGHT 999999999\nCREDWEIGHT 999999999\nUSERCFG[ann] PRIORITY=999999999",
    );
    cluster.qsub("procs=8");
    let mut favoured = candidate("bob", "procs=8", 0);
    favoured.wishes.system_priority = Some(SystemPriority::Absolute(1));
    cluster.submit(favoured);
    assert_eq!(cluster.schedule(), "2 on n1:8");
}

/// Ann has used 400 core-seconds an interval ago, and bob 600 in this one: 25% against 75%.
fn after_some_use(config: &str) -> Scenario {
    let mut cluster = Scenario::new(1, config);
    let anns = cluster.qsub("procs=4");
    cluster.schedule();
    cluster.now = 100;
    cluster.finish(anns);
    cluster.qsub_as("bob", "procs=8");
    cluster.schedule();
    cluster.now = 175;
    cluster
}

#[test]
fn fairshare_decays_and_heeds_floors_and_ceilings() {
    for (extra, anns, bobs) in [
        ("USERCFG[DEFAULT] FSTARGET=50", 250.0, -250.0),
        ("USERCFG[DEFAULT] FSTARGET=50+", 250.0, 0.0),
        ("USERCFG[DEFAULT] FSTARGET=50-", 0.0, -250.0),
        ("USERCFG[DEFAULT] FSTARGET=50\nFSPOLICY DEDICATEDPS%", 5.0, -5.0),
        ("USERCFG[DEFAULT] FSTARGET=50\nFSDEPTH 1", 500.0, -500.0),
    ] {
        let mut cluster = after_some_use(&format!("{FAIRSHARE}{extra}"));
        let (ann, bob) = (cluster.qsub("procs=1"), cluster.qsub_as("bob", "procs=1"));
        assert_eq!((cluster.priority(ann), cluster.priority(bob)), (anns, bobs), "{extra}");
    }
}

#[test]
fn fairshare_outlasts_a_restart() {
    let config = format!("{FAIRSHARE}USERCFG[DEFAULT] FSTARGET=50");
    let stored = serde_json::to_string(&after_some_use(&config).scheduler.history(175)).unwrap();
    let mut restarted = Scenario::new(1, &config);
    restarted.scheduler.load_history(serde_json::from_str::<History>(&stored).unwrap());
    let report = restarted.scheduler.usage(250);
    let (_, _, ann) = report
        .credentials
        .iter()
        .find(|(kind, name, _)| (*kind, &**name) == (Kind::User, "ann"))
        .unwrap();
    assert_eq!(
        (ann.share, ann.intervals.as_slice(), ann.totals.jobs),
        (25.0, &[0.0, 0.0, 400.0][..], 1)
    );
    assert_eq!(report.interval_weights, [1.0, 0.5, 0.25]);
}

#[test]
fn priorities_stay_finite_through_thousands_of_empty_intervals() {
    let mut cluster = Scenario::new(1, &format!("{FAIRSHARE}USERCFG[DEFAULT] FSTARGET=50"));
    cluster.set_node(1, false);
    let first = cluster.qsub("procs=8");
    for interval in (0..5000).chain([10_000_000]) {
        cluster.now = interval * 100;
        cluster.schedule();
        assert_eq!(cluster.priority(first), 0.0);
    }
    cluster.set_node(1, true);
    assert_eq!(cluster.schedule(), "1 on n1:8");
    cluster.now += 1000;
    cluster.qsub("procs=8");
    cluster.qsub_as("bob", "procs=8");
    cluster.finish(first);
    assert_eq!(cluster.schedule(), "3 on n1:8");
}
