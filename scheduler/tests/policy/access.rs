//! Who may use which QOS, account and partition.

use crate::scenario::Scenario;

const PARTITIONS: &str = "NODECFG[n1] PARTITION=a\nNODECFG[n2] PARTITION=b\n";

#[test]
fn a_job_gets_only_what_a_list_gives_it() {
    let no_qos = "no QLIST lets this job use QOS hi";
    let no_partition = "no PLIST lets this job use partition b";
    for (config, who, request, refusal) in [
        ("", "ann", "qos=hi,partition=x,gres=y", ""),
        ("QOSCFG[hi] MAXJOB=1", "ann", "qos=hi", no_qos),
        ("GROUPCFG[staff] QLIST=lo:hi", "ann", "qos=hi", ""),
        ("GROUPCFG[staff] QLIST=lo:hi\nCLASSCFG[batch] QLIST=lo&", "ann", "qos=hi", no_qos),
        ("USERCFG[DEFAULT] QLIST=hi\nUSERCFG[ann] QLIST=lo", "ann", "qos=hi", no_qos),
        ("USERCFG[ann] ALIST=lab", "ann@batch/zoo", "", "no ALIST lets this job use account zoo"),
        (PARTITIONS, "ann", "partition=b", ""),
        (PARTITIONS, "ann", "nodes=2", "PARTITION leaves it too few nodes"),
        (&format!("{PARTITIONS}USERCFG[ann] PLIST=a&"), "ann", "partition=b", no_partition),
        (
            &format!("{PARTITIONS}SYSCFG[base] PLIST="),
            "ann",
            "",
            "no PLIST gives this job a partition",
        ),
        (
            &format!("{PARTITIONS}SYSCFG PLIST=\nGROUPCFG[staff] PLIST=a"),
            "ann",
            "partition=b",
            no_partition,
        ),
        (
            "CLASSCFG[batch] HOSTLIST=n1",
            "ann",
            "nodes=2",
            "CLASSCFG HOSTLIST leaves it too few nodes",
        ),
        (
            "NODECFG[GLOBAL] GRES=x:2",
            "ann",
            "gres=x:3",
            "needs more x than the 2 that NODECFG GRES provides",
        ),
    ] {
        assert_eq!(Scenario::new(2, config).refusal(who, request), refusal, "{config}");
    }
}

#[test]
fn a_job_goes_to_its_default_partition_first_and_never_spans_two() {
    let mut cluster = Scenario::new(2, &format!("{PARTITIONS}USERCFG[ann] PDEF=b"));
    cluster.qsub_array("ann", "procs=6", "1-2");
    let across = cluster.qsub("procs=4");
    assert_eq!(cluster.schedule(), "1[1] on n2:6, 1[2] on n1:6");
    assert_eq!(cluster.why(across), "PARTITION leaves it too few nodes");
}

#[test]
fn an_empty_system_alist_leaves_each_user_their_own_accounts() {
    let cluster = Scenario::new(1, "USERCFG[ann] ADEF=proj\nSYSCFG ALIST=");
    assert_eq!(cluster.refusal("ann@batch/proj", ""), "");
    assert_eq!(cluster.refusal("ann@batch/zzz", ""), "no ALIST lets this job use account zzz");
    assert_eq!(cluster.refusal("bob@batch/proj", ""), "no ALIST lets this job use account proj");
}
