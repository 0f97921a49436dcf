//! How nodes are chosen and shared, and generic resources.

use torsion_scheduler::{Load, NodeId};

use crate::scenario::Scenario;

#[test]
fn each_rule_on_nodes_shapes_where_three_jobs_go() {
    let by_formula =
        "NODEALLOCATIONPOLICY PRIORITY\nNODECFG[DEFAULT] PRIORITYF='APROCS - 0.5 * JOBCOUNT'";
    for (config, nodes) in [
        ("", [1, 1, 1]),
        ("NODEALLOCATIONPOLICY LASTAVAILABLE", [3, 3, 3]),
        ("NODEALLOCATIONPOLICY CPULOAD", [1, 2, 3]),
        ("NODEALLOCATIONPOLICY MINRESOURCE\nNODECFG[n2] MAXPROC=4", [2, 2, 1]),
        ("NODEALLOCATIONPOLICY PRIORITY\nNODECFG[n2] PRIORITY=5", [2, 2, 2]),
        (by_formula, [1, 2, 3]),
        ("NODEACCESSPOLICY SINGLEJOB", [1, 2, 3]),
        ("NODEACCESSPOLICY SINGLEUSER", [1, 2, 1]),
        ("USERCFG[bob] QDEF=q\nQOSCFG[q] QFLAGS=DEDICATED", [1, 2, 1]),
        ("NODECFG[DEFAULT] MAXJOB=2", [1, 1, 2]),
        ("NODECFG[n1] MAXJOBPERUSER=1", [1, 1, 2]),
        ("CLASSCFG[batch] MAXPROCPERNODE=3", [1, 2, 3]),
        ("NODECFG[n3] FEATURES=big\nCLASSCFG[batch] DEFAULT.FEATURES=big", [3, 3, 3]),
    ] {
        let mut cluster = Scenario::new(3, config);
        for who in ["ann", "bob", "ann"] {
            cluster.qsub_as(who, "nodes=1:ppn=2");
        }
        let [a, b, c] = nodes;
        assert_eq!(
            cluster.schedule(),
            format!("1 on n{a}:2, 2 on n{b}:2, 3 on n{c}:2"),
            "{config}"
        );
    }
}

#[test]
fn a_node_set_binds_only_with_a_delay() {
    let sets = "NODESETPOLICY ONEOF\nNODESETATTRIBUTE FEATURE\nNODESETLIST left right
        NODECFG[n1] FEATURES=left\nNODECFG[n2] FEATURES=right\nNODECFG[n3] FEATURES=right";
    for (delay, across) in [(0, ", 2 on n1:2+n2:2+n3:2"), (60, "")] {
        let mut cluster = Scenario::new(3, &format!("{sets}\nNODESETDELAY {delay}"));
        cluster.qsub("nodes=2:ppn=2");
        cluster.qsub("nodes=3:ppn=2");
        assert_eq!(cluster.schedule(), format!("1 on n2:2+n3:2{across}"));
    }
}

#[test]
fn licences_are_counted_and_booked_like_cores() {
    let mut cluster = Scenario::new(2, "NODECFG[GLOBAL] GRES=matlab:3\nNODECFG[n2] GRES=tape");
    let first = cluster.qsub("gres=matlab:2,walltime=100");
    let all = cluster.qsub("software=matlab+3,walltime=100");
    let long = cluster.qsub("gres=matlab,walltime=200");
    cluster.qsub("gres=tape");
    let second_tape = cluster.qsub("gres=tape");
    assert_eq!(cluster.schedule(), "1 on n1:1, 4 on n2:1");
    assert_eq!(cluster.why(all), "too few of the generic resource matlab (NODECFG GRES) are free");
    assert_eq!(cluster.why(long), "starting now would delay job 2, which is ahead");
    assert!(cluster.why(second_tape).contains("tape"));
    assert_eq!(cluster.showstart(all), Some(100));
    cluster.finish(first);
    assert_eq!(cluster.schedule(), "2 on n1:1");
}

#[test]
fn load_that_no_job_explains_takes_cores_unless_the_policy_is_dedicated() {
    let load = Some(Load { cores: 5.2, memory: 0 });
    for (config, why) in [
        ("", Some("NODEAVAILABILITYPOLICY")),
        ("NODEAVAILABILITYPOLICY DEDICATED", None),
        ("NODEAVAILABILITYPOLICY DEDICATED\nNODEMAXLOAD 5", Some("MAXLOAD")),
    ] {
        let mut cluster = Scenario::new(1, config);
        cluster.scheduler.set_load(NodeId(1), load);
        let number = cluster.qsub("procs=4");
        if let Some(setting) = why {
            assert_eq!(cluster.schedule(), "");
            assert_eq!(cluster.why(number), format!("{setting} leaves it too few nodes"));
            cluster.scheduler.set_load(NodeId(1), Some(Load::default()));
        }
        assert_eq!(cluster.schedule(), "1 on n1:4");
    }
}
