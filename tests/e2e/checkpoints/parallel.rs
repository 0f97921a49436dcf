//! Jobs on several nodes, and preemption by checkpoint.

use torsion_tests::Network;

use super::*;

const POLICY: &str = "PREEMPTPOLICY CHECKPOINT
QOSWEIGHT 1
QOSCFG[high] QFLAGS=PREEMPTOR PRIORITY=1000
QOSCFG[low] QFLAGS=PREEMPTEE
CLASSCFG[batch] QDEF=low
CLASSCFG[urgent] QDEF=high
";

/// Jobs in the queue `urgent` then preempt those in `batch`.
fn allow_preemption(cluster: &Cluster) {
    cluster.qmgr("create queue urgent queue_type=execution,enabled=true,started=true");
    crate::policies::reload(cluster, POLICY, "CHECKPOINT");
}

fn checkpoints_of(cluster: &Cluster, job: &str) -> usize {
    cluster.accounting().iter().filter(|record| record.starts_with(&format!("C;{job};"))).count()
}

#[test]
fn a_pbsdsh_victim_is_checkpointed_once_for_each_preemptor_and_does_not_come_back_too_soon() {
    let Some(cluster) = cluster(2, 2) else { return };
    allow_preemption(&cluster);
    let all = &["a0", "a1", "a2", "a3"];
    let victim = start(
        &cluster,
        "-c enabled -l nodes=2:ppn=2",
        "pbsdsh sh -c './count a$PBS_VNODENUM'",
        all,
    );

    let brief = cluster.qsub("-q urgent -l nodes=1:ppn=2", "true");
    assert_eq!(cluster.finish(&brief), Some(0));
    wait_for_progress(&cluster, &victim, all);
    assert_eq!(checkpoints_of(&cluster, &victim), 1);

    let long = cluster.qsub_gated("-q urgent -l nodes=1", "long");
    cluster.wait_at("long");
    let written = output(&cluster, &victim);
    cluster.sh(&format!("qalter -a 209901010000 {victim}")).ok();
    cluster.release("long");
    assert_eq!(cluster.finish(&long), Some(3));
    assert_eq!((cluster.state(&victim), output(&cluster, &victim)), ("W".into(), written));
    cluster.sh(&format!("qalter -a 200001010000 {victim}")).ok();
    wait_for_progress(&cluster, &victim, all);
    assert_eq!(checkpoints_of(&cluster, &victim), 2);
    finish_whole(&cluster, &victim, all);
}

#[test]
fn a_victim_that_cannot_be_dumped_is_suspended_instead_and_loses_nothing() {
    let Some(cluster) = cluster(1, 1) else { return };
    allow_preemption(&cluster);
    let victim = start(&cluster, "-c enabled -r n", "exec 3</proc/self/stat; ./count a", &["a"]);
    let preemptor = cluster.qsub_gated("-q urgent", "gate");
    cluster.wait_at("gate");
    assert!(cluster.state(&victim) == "S" && failure(&cluster, &victim).is_some());
    cluster.release("gate");
    assert_eq!(cluster.finish(&preemptor), Some(3));
    wait_for_progress(&cluster, &victim, &["a"]);
    finish_whole(&cluster, &victim, &["a"]);
}

#[test]
fn a_site_may_have_a_victim_that_cannot_be_dumped_left_alone_or_requeued() {
    let Some(cluster) = cluster(1, 1) else { return };
    allow_preemption(&cluster);
    for (choice, options, is_preempted, runs) in
        [("continue", "", false, "1"), ("requeue", "", true, "2"), ("requeue", "-r n", true, "1")]
    {
        cluster.qmgr(&format!("set server on_checkpoint_failure={choice}"));
        cluster.admin("rm -f stop").ok();
        let script = "exec 3</proc/self/stat; ./count a";
        let victim = start(&cluster, &format!("-c enabled {options}"), script, &["a"]);
        let preemptor = cluster.qsub("-q urgent", "true");
        if is_preempted {
            cluster.finish(&preemptor);
        } else {
            wait_for("the failure", || failure(&cluster, &victim));
            wait_for_progress(&cluster, &victim, &["a"]);
            assert_eq!([&victim, &preemptor].map(|job| cluster.state(job)), ["R", "Q"]);
        }
        cluster.release("stop");
        assert_eq!([&victim, &preemptor].map(|job| cluster.finish(job)), [Some(0); 2]);
        assert_eq!(cluster.attribute(&victim, "start_count").unwrap(), runs, "{choice} {options}");
    }
}

#[test]
fn captured_output_and_a_farm_in_full_swing_lose_nothing_and_repeat_nothing() {
    let Some(cluster) = cluster(2, 2) else { return };
    let script = r#"pbsdsh -o -n 3 ./count a | cat &
        seq 40 | sed 's/.*/until [ -e stop ] || rm turn 2>\/dev\/null; do sleep 0.1; done; echo & >>farmed/' >list
        pbsdsh --tasks list 2>summary &
        until [ -e stop ]; do pbsdsh -n 2 sh -c 'touch turn; exit 3' 2>/dev/null; echo $? >>statuses; sleep 0.3; done
        wait"#;
    let job = start(&cluster, "-c enabled -l nodes=2:ppn=2", script, &["a"]);
    for _ in 0..2 {
        checkpoint(&cluster, &job);
        hold(&cluster, &job);
        release(&cluster, &job, &["a"]);
    }
    finish_whole(&cluster, &job, &["a"]);
    assert_eq!(cluster.sh("sort -n farmed").ok(), cluster.sh("seq 40").ok());
    assert_eq!(cluster.sh("uniq statuses").ok(), "3");
}

fn preempt_open_mpi(cluster: &Cluster) {
    allow_preemption(cluster);
    cluster.write("checksum.c", include_str!("../c/checksum.c"));
    cluster.sh("mpicc.openmpi -O1 checksum.c").ok();
    let options = "-d . -v OMPI_MCA_mpi_yield_when_idle=1,OMPI_MCA_hwloc_base_binding_policy=none,\
                   OMPI_MCA_if_base_do_not_resolve=1";
    let submit = |more: &str, gate: &str| {
        cluster.qsub(&format!("{options} {more}"), &format!("mpirun.openmpi ./a.out {gate}"))
    };
    let result = |job: &str| {
        let mut outcome = outcome_of(cluster, job);
        // A harmless race between mpirun and its child, whatever that runs.
        outcome.stderr =
            outcome.stderr.lines().filter(|l| !l.contains("Warning: setpgid")).collect();
        outcome.ok()
    };
    // Its namespaces also keep two hosts of one name from sharing /dev/shm.
    let undisturbed = result(&submit("-c enabled -l nodes=2:ppn=2", "/"));
    assert!(undisturbed.contains("round 20 of 4 ranks"), "{undisturbed}");

    let victim = submit("-c enabled -l nodes=2:ppn=2", "gate");
    wait_until("it to be halfway", || output(cluster, &victim).contains("round 10 "));
    checkpoint(cluster, &victim);
    let preemptor = submit("-q urgent -l nodes=1:ppn=2", "/");
    assert!(result(&preemptor).contains("round 20 of 2 ranks"));
    assert!(!output(cluster, &victim).contains("round 11 "));
    cluster.release("gate");
    wait_until("it to end", || {
        assert!(!cluster.comment(&victim).contains("not restored"), "{}", cluster.comment(&victim));
        cluster.state(&victim) == "C"
    });
    assert_eq!(result(&victim), undisturbed);
    assert_eq!(checkpoints_of(cluster, &victim), 2);
    wait_until_nothing_is_left(cluster);
}

fn has_open_mpi() -> bool {
    can_checkpoint() && !lacks("mpicc.openmpi", is_installed("mpicc.openmpi"))
}

#[test]
fn open_mpi_on_two_hosts_is_preempted_by_another_mpi_job_and_ends_as_if_undisturbed() {
    if !has_open_mpi() {
        return;
    }
    let network = Network::up(2, 2);
    equip(&network);
    for node in ["n1", "n2"] {
        configure(&network, node, "$criu TOOLS/criu");
        network.kill(node);
        network.restart(node);
    }
    wait_until_able(&network, 2);
    preempt_open_mpi(&network);
}

#[test]
fn open_mpi_survives_the_same_where_the_nodes_are_one_machine() {
    has_open_mpi().then(|| cluster(2, 2)).flatten().inspect(preempt_open_mpi);
}
