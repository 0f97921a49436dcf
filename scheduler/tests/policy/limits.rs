//! Limits on what runs, on what competes, and on any one job.

use torsion_scheduler::{AccountHistory, RunLimits};

use crate::scenario::{Scenario, policy};

#[test]
fn each_limit_stops_a_job_and_is_named() {
    for (config, started, why) in [
        ("USERCFG[DEFAULT] MAXJOB=2", 2, "USERCFG[DEFAULT] MAXJOB allows 2 running"),
        (
            "USERCFG[DEFAULT] MAXJOB=2\nUSERCFG[ann] MAXJOB=3",
            3,
            "USERCFG[ann] MAXJOB allows 3 running",
        ),
        ("GROUPCFG[staff] MAXPROC=5", 2, "GROUPCFG[staff] MAXPROC allows 5 cores running"),
        ("ACCOUNTCFG[lab] MAXNODE=1", 1, "ACCOUNTCFG[lab] MAXNODE allows 1 node running"),
        ("CLASSCFG[batch] MAXPS=650", 3, "CLASSCFG[batch] MAXPS allows 650 core-seconds running"),
        (
            "USERCFG[ann] MAXWC=00:04:00",
            2,
            "USERCFG[ann] MAXWC allows 00:04:00 of walltime running",
        ),
        ("USERCFG[ann] MAXMEM=13000", 2, "USERCFG[ann] MAXMEM allows 13000mb of memory running"),
        ("USERCFG[ann] MAXPE=7", 2, "USERCFG[ann] MAXPE allows 7 processor equivalents running"),
        ("CLASSCFG[batch] MAXJOBPERUSER=1", 1, "CLASSCFG[batch] MAXJOBPERUSER allows 1 running"),
        (
            "CLASSCFG[batch] MAXPROC[USER:ann]=6 MAXPROC[USER]=2 MAXPROC[USER:bob]=4",
            3,
            "CLASSCFG[batch] MAXPROC[USER:ann] allows 6 cores running",
        ),
        ("MAXJOBPERUSERPOLICY ON\nMAXJOBPERUSERCOUNT 2", 2, "MAXJOBPERUSERCOUNT allows 2 running"),
        ("MAXPROCPERGROUP 2", 1, "MAXPROCPERGROUP allows 2 cores running"),
        ("MAXJOBPERACCOUNT 1", 1, "MAXJOBPERACCOUNT allows 1 running"),
        (
            "USERCFG[ann] MAXJOB=1 QDEF=q\nQOSCFG[q] OMAXJOB=3",
            3,
            "QOSCFG[q] OMAXJOB allows 3 running",
        ),
        (
            "USERCFG[ann] MAXJOB=1 QDEF=q\nQOSCFG[q] QFLAGS=IGNUSER MAXJOB=2",
            2,
            "QOSCFG[q] MAXJOB allows 2 running",
        ),
    ] {
        let mut cluster = Scenario::new(4, config);
        let array =
            cluster.qsub_array("ann@batch/lab", "nodes=1:ppn=2,mem=6gb,walltime=100", "1-9");
        assert_eq!((cluster.scheduler.plan(0).len(), cluster.why(array).as_str()), (started, why));
    }
}

#[test]
fn a_soft_limit_is_passed_only_onto_cores_that_nobody_else_wants() {
    let mut cluster = Scenario::new(1, "USERCFG[DEFAULT] MAXPROC=2,6");
    cluster.qsub_array("ann", "procs=2", "1-9");
    cluster.qsub_as("bob", "procs=2");
    cluster.qsub_as("cy", "procs=2");
    assert_eq!(cluster.schedule(), "1[1] on n1:2, 2 on n1:2, 3 on n1:2, 1[2] on n1:2");
    cluster.finish(2);
    cluster.finish(3);
    assert_eq!(cluster.schedule(), "1[3] on n1:2");
}

#[test]
fn an_idle_limit_blocks_the_rest_and_they_gain_no_priority() {
    let mut cluster = Scenario::new(1, "USERCFG[DEFAULT] MAXIJOB=2");
    let array = cluster.qsub_array("ann", "procs=2,walltime=9999", "1-20");
    assert_eq!(cluster.scheduler.plan(0).len(), 4);
    let listed = cluster.scheduler.waiting_jobs(0).into_iter();
    let listed: Vec<_> = listed
        .map(|job| (job.members.unwrap().to_string(), job.blocked.map(|r| r.to_string())))
        .collect();
    let reason = "USERCFG[DEFAULT] MAXIJOB allows 2 waiting as eligible".to_string();
    assert_eq!(listed, [("5-6".into(), None), ("7-20".into(), Some(reason))]);

    cluster.now = 600;
    cluster.qsub_as("bob", "procs=2,walltime=9999");
    cluster.schedule();
    cluster.now = 1200;
    (1..=4).for_each(|index| cluster.finish_member(array, index));
    assert_eq!(cluster.schedule(), "1[5] on n1:2, 1[6] on n1:2, 2 on n1:2, 1[7] on n1:2");
}

#[test]
fn a_limit_on_core_seconds_eases_as_time_passes() {
    let mut cluster = Scenario::new(1, "USERCFG[ann] MAXPS=1500");
    cluster.qsub_array("ann", "walltime=1000", "1-2");
    assert_eq!(cluster.schedule(), "1[1] on n1:1");
    while cluster.schedule().is_empty() {
        cluster.now = cluster.scheduler.next_pass().unwrap();
    }
    assert!((500..=560).contains(&cluster.now));
}

#[test]
fn a_job_past_its_walltime_earns_its_owner_no_extra_core_seconds() {
    let mut cluster = Scenario::new(1, "USERCFG[ann] MAXPS=1500");
    cluster.qsub("walltime=100");
    cluster.schedule();
    cluster.now = 10_000;
    cluster.qsub_array("ann", "walltime=1000", "1-2");
    assert_eq!(cluster.schedule(), "2[1] on n1:1");
}

#[test]
fn a_range_of_cores_and_a_spread_over_nodes_are_fitted_to_the_limits() {
    let mut cluster = Scenario::new(3, "USERCFG[ann] MAXPROC=5\nUSERCFG[bob] MAXNODE=1");
    cluster.qsub("procs=2-20");
    cluster.qsub_as("bob", "procs=6");
    assert_eq!(cluster.schedule(), "1 on n1:5, 2 on n2:6");
}

#[test]
fn a_job_that_could_never_pass_a_limit_is_refused() {
    let config =
        "USERCFG[ann] MAXPROC=4,12\nSYSTEMMAXJOBWALLTIME 1:00:00\nCLASSCFG[high] MAXNODEPERJOB=1";
    let cluster = Scenario::new(2, config);
    for (who, request, refusal) in [
        ("ann", "procs=12,walltime=3600", ""),
        ("ann", "procs=13,walltime=60", "USERCFG[ann] MAXPROC allows 12 cores running"),
        ("bob", "walltime=3601", "SYSTEMMAXJOBWALLTIME allows 01:00:00 of walltime for one job"),
        (
            "bob@high",
            "nodes=2,walltime=1",
            "CLASSCFG[high] MAXNODEPERJOB allows 1 node for one job",
        ),
        ("bob", "procs=17,walltime=1", "needs 17 cores, found 16 in the whole cluster"),
    ] {
        assert_eq!(cluster.refusal(who, request), refusal);
    }
}

#[test]
fn a_new_policy_counts_the_jobs_that_already_run() {
    let mut cluster = Scenario::new(1, "");
    cluster.qsub_array("ann", "procs=2", "1-6");
    cluster.schedule();
    cluster.scheduler.set_policy(policy("CLASSCFG[batch] MAXJOBPERUSER=3"));
    cluster.finish_member(1, 1);
    assert_eq!(cluster.schedule(), "");
    cluster.finish_member(1, 2);
    assert_eq!(cluster.schedule(), "1[5] on n1:2");
}

#[test]
fn a_job_that_cannot_be_placed_uses_up_no_idle_limit() {
    let mut cluster = Scenario::new(3, "CLASSCFG[batch] MAXIJOB=1");
    cluster.set_node(3, false);
    let wide = cluster.qsub("nodes=3:ppn=8");
    let small = cluster.qsub_as("bob", "procs=1");
    assert_eq!(cluster.schedule(), "2 on n1:1");
    assert!(cluster.why(wide).ends_with("not down, offline or busy"), "{}", cluster.why(wide));
    cluster.finish(small);
    cluster.set_node(3, true);
    assert_eq!(cluster.schedule(), "1 on n1:8+n2:8+n3:8");
}

#[test]
fn a_running_job_is_charged_every_core_of_the_nodes_it_has_to_itself() {
    let mut cluster = Scenario::new(3, "USERCFG[ann] MAXPROC=2");
    let [first, second] = [(); 2].map(|()| cluster.qsub("procs=1,naccesspolicy=singlejob"));
    assert_eq!(cluster.schedule(), "1 on n1:1");
    assert_eq!(cluster.why(second), "USERCFG[ann] MAXPROC allows 2 cores running");
    cluster.finish(first);
    assert_eq!(cluster.schedule(), "2 on n1:1");
}

#[test]
fn resources_available_bounds_what_runs_together() {
    let mut cluster = Scenario::new(2, "");
    cluster.scheduler.set_server_limits(RunLimits { most_cores: Some(10), ..RunLimits::default() });
    cluster.qsub("ncpus=6");
    let second = cluster.qsub("ncpus=6");
    assert_eq!(cluster.schedule(), "1 on n1:6");
    assert_eq!(
        cluster.why(second),
        "the server's resources_available.procct allows 10 cores running"
    );
}

#[test]
fn made_up_accounts_are_forgotten_but_not_those_in_use_or_that_have_used_most() {
    let mut cluster = Scenario::new(1, "ACCOUNTCFG[DEFAULT] MAXJOB=1");
    cluster.qsub_as("ann@batch/lasting", "procs=1");
    let waiting = cluster.qsub_as("ann@batch/lasting", "procs=1");
    for account in 0..30_000 {
        let job = cluster.qsub_as(&format!("ann@batch/made{account}"), "procs=1");
        assert!(cluster.schedule().contains(&job.to_string()));
        cluster.now += if account == 7 { 100 } else { 1 };
        cluster.finish(job);
    }
    assert!(cluster.why(waiting).contains("MAXJOB"));
    let accounts = cluster.scheduler.history(cluster.now).accounts;
    assert!((10_000..20_000).contains(&accounts.len()), "{}", accounts.len());
    let jobs_of = |name: &str| {
        let is_it = |it: &&AccountHistory| it.credential.as_ref().is_some_and(|it| &*it.1 == name);
        accounts.iter().find(is_it).map(|it| it.totals.jobs)
    };
    assert_eq!(["made7", "made29999"].map(jobs_of), [Some(1); 2]);
}
