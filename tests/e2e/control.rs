//! qdel, qhold, qrls and qrun.

use torsion_tests::{Cluster, wait_until};

#[test]
fn a_held_job_waits_until_every_hold_is_released() {
    let cluster = Cluster::up(1, 1);
    let job = cluster.qsub("-h", "true");
    cluster.admin("qhold -h so 0").ok();
    assert_eq!(cluster.attribute(&job, "Hold_Types").unwrap(), "sou");
    cluster.sh("qrls 0").ok();
    assert_eq!(cluster.state(&job), "H");
    cluster.admin("qrls -h so 0").ok();
    assert_eq!(cluster.finish(&job), Some(0));
    cluster.sh("qhold 0").fails(170, "invalid state for job - COMPLETE");
}

#[test]
fn qdel_ends_a_job_in_any_state_and_says_who_did() {
    let cluster = Cluster::up(1, 1);
    let (running, queued) = (cluster.qsub_gated("", "gate"), cluster.qsub("", "true"));
    cluster.wait_at("gate");
    cluster.sh("qdel 1 999 0").fails(153, "qdel: nonexistent job id: 999\n");
    assert_eq!((cluster.finish(&running), cluster.finish(&queued)), (Some(271), Some(271)));
    for job in [&running, &queued] {
        let comment = cluster.attribute(job, "comment").unwrap();
        assert!(
            comment.starts_with(&format!("Job deleted at request of {}@", cluster.user.name)),
            "{comment}"
        );
        let trace = cluster.sh(&format!("tracejob {job}")).ok();
        let counts =
            ["S    Job deleted at request", "A    requestor="].map(|s| trace.matches(s).count());
        assert_eq!(counts, [1, 1], "{trace}");
    }
    let records: Vec<_> =
        cluster.accounting().iter().map(|record| record[..3].to_owned()).collect();
    assert_eq!(records, ["Q;0", "S;0", "Q;1", "D;1", "D;0", "E;0"]);
    cluster.sh("qdel 0").fails(170, "COMPLETE");
}

#[test]
fn a_job_that_ignores_sigterm_has_its_delay_and_is_then_killed() {
    let cluster = Cluster::up(1, 1);
    let script = "#!/bin/sh\ncd $PBS_O_WORKDIR; trap 'echo $$ >term.began' TERM; echo $$ >job.began; while :; do sleep 0.05; done";
    let job = cluster.qsub("", script);
    let pid = cluster.wait_at("job");
    cluster.sh("qdel -W 600 0").ok();
    cluster.wait_at("term");
    assert_eq!(cluster.state(&job), "R");
    cluster.sh("qdel -W 0 0").ok();
    assert_eq!(cluster.finish(&job), Some(271));
    assert!(!Cluster::is_alive(pid));
}

#[test]
fn a_deletion_is_remembered_until_the_node_is_back() {
    let cluster = Cluster::up(1, 2);
    let (deleted, purged) = (cluster.qsub_gated("", "deleted"), cluster.qsub_gated("", "purged"));
    let pids = ["deleted", "purged"].map(|gate| cluster.wait_at(gate));
    cluster.kill("n1");
    wait_until("the node to show down", || cluster.sh("pbsnodes -l").ok().contains("down"));
    cluster.sh(&format!("qdel {deleted}")).fails(0, "node n1 cannot be reached");
    cluster.admin(&format!("qdel -p {purged}")).ok();
    cluster.sh(&format!("qstat {purged}")).fails(153, "Unknown Job Id");

    cluster.kill("server");
    cluster.restart("server");
    cluster.restart("n1");
    assert_eq!(cluster.finish(&deleted), Some(271));
    wait_until("both jobs' processes to end", || !pids.into_iter().any(Cluster::is_alive));
}

#[test]
fn qrun_starts_a_job_where_it_is_told_although_scheduling_is_off() {
    let cluster = Cluster::up(2, 2);
    cluster.qmgr("set server scheduling = false");
    let job = cluster.qsub_gated("", "gate");
    assert_eq!(
        cluster.attribute(&job, "comment").unwrap(),
        "Not Running: the server's scheduling is off"
    );
    cluster.admin("qrun -H nosuch 0").fails(2, "Unknown node");
    cluster.admin("qrun -H n2 0").ok();
    assert_eq!(cluster.attribute(&job, "exec_host").unwrap(), "n2/0");
    cluster.admin("qrun 0").fails(2, "job already running");
}

#[test]
fn a_long_delay_on_qdel_gains_no_time_past_the_walltime() {
    let cluster = Cluster::up(1, 1);
    let job = cluster
        .qsub("-l walltime=4 -d .", "#!/bin/sh\ntrap '' TERM; echo $$ >job.began; sleep 600");
    cluster.wait_at("job");
    cluster.sh("qdel -W 100000 0").ok();
    assert!(cluster.finish(&job).is_some());
}

#[test]
fn qterm_stops_the_server_under_a_job_that_goes_on() {
    let cluster = Cluster::up(1, 1);
    let (job, server) = (cluster.qsub_gated("", "gate"), cluster.pid_of("server"));
    cluster.wait_at("gate");
    cluster.admin("qterm -t quick").ok();
    wait_until("the server to go", || !Cluster::is_alive(server));
    cluster.restart("server");
    cluster.release("gate");
    assert_eq!(cluster.finish(&job), Some(3));
}

#[test]
fn a_job_is_in_state_e_while_its_output_is_copied_and_its_owner_may_purge_it_if_allowed() {
    let cluster = Cluster::up(1, 1);
    let work = cluster.work().display().to_string();
    cluster.write("rcp", format!("#!/bin/sh\nuntil [ -e {work}/copy ]; do sleep 0.05; done"));
    cluster.configure_node("n1", format!("$rcpcmd {work}/rcp\n"));
    let job = cluster.qsub("-j oe -o far:/out", "echo out");
    cluster.wait_for_state(&job, "E");
    assert_eq!(cluster.sh("qselect -s E").ok(), job);
    if cluster.user.uid != cluster.admin.uid {
        cluster.sh("qdel -p 0").fails(159, "only an operator");
    }
    cluster.qmgr("set server owner_purge = true");
    cluster.sh("qdel -p 0").ok();
    cluster.sh("qstat 0").fails(153, "Unknown Job Id");
    cluster.release("copy");
}
