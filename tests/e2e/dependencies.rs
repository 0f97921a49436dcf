//! `qsub -W depend=`.

use torsion_tests::{Cluster, User, is_root, lacks};

/// A job that only runs once its dependencies let it.
#[track_caller]
fn waiter(cluster: &Cluster, depend: &str) -> String {
    cluster.qsub(&format!("-W 'depend={depend}'"), "true")
}

#[track_caller]
fn assert_ended_by(cluster: &Cluster, job: &str, target: &str) {
    assert_eq!(cluster.finish(job), Some(271));
    assert_eq!(cluster.attribute(job, "start_time"), None);
    let comment = format!("Job deleted as result of dependency on job {target}");
    assert_eq!(cluster.attribute(job, "comment").unwrap(), comment);
}

#[test]
fn each_kind_waits_for_its_own_outcome_across_a_restart() {
    let cluster = Cluster::up(1, 4);
    let parent = cluster.qsub_gated("-h", "gate");
    let [started, ok, failed, any] = ["after", "afterok", "afternotok", "afterany"]
        .map(|kind| waiter(&cluster, &format!("{kind}:0")));
    let show = |job: &str, name| cluster.attribute(job, name).unwrap();
    assert_eq!(
        show(&parent, "depend"),
        format!("before:{started},beforeok:{ok},beforenotok:{failed},beforeany:{any}")
    );
    assert_eq!([show(&ok, "job_state"), show(&ok, "Hold_Types")], ["H", "s"]);
    assert_eq!(
        show(&ok, "comment"),
        format!("Not Running: waiting for dependency afterok:{parent}")
    );
    cluster.sh("qrls 0 2").ok();
    assert_eq!(cluster.finish(&started), Some(0));

    cluster.kill("server");
    cluster.restart("server");
    assert_eq!([&ok, &failed, &any].map(|job| cluster.state(job)), ["H"; 3]);
    cluster.release("gate");
    assert_eq!([&failed, &any].map(|job| cluster.finish(job)), [Some(0); 2]);
    assert_ended_by(&cluster, &ok, &parent);
    assert!(cluster.accounting().iter().any(|line| line.starts_with(&format!("A;{ok};user="))));
}

#[test]
fn exactly_one_of_afterokarray_and_afternotokarray_runs() {
    let cluster = Cluster::up(1, 4);
    for (script, is_ok) in [("true", true), ("false", false), ("[ $PBS_ARRAYID != 2 ]", false)] {
        let array = cluster.qsub("-h -t 1-3", script);
        let [ok, failed] =
            ["ok", "notok"].map(|kind| waiter(&cluster, &format!("after{kind}array:{array}")));
        cluster.sh(&format!("qrls '{array}'")).ok();
        let (runs, ends) = if is_ok { (ok, failed) } else { (failed, ok) };
        assert_eq!(cluster.finish(&runs), Some(0));
        assert_ended_by(&cluster, &ends, &array);
    }
}

#[test]
fn counts_members_and_plain_jobs_share_a_list() {
    let cluster = Cluster::up(1, 2);
    let array = cluster.qsub("-h -t 1-4", "[ $PBS_ARRAYID != 3 ]");
    cluster.qsub("-h", "true");
    let mixed = waiter(&cluster, "afterokarray:0[][2],afterany:1");
    let [member, all] = ["afternotok:0[3]", "afterokarray:0[][4]"].map(|d| waiter(&cluster, d));
    let deadline = cluster.qsub("-h -W 'depend=beforeanyarray:0[][3]'", "true");
    cluster.sh("qrls -t 1-2 '0[]'").ok();
    cluster.finish("0[1]");
    cluster.finish("0[2]");
    assert!(cluster.attribute(&mixed, "depend").unwrap().starts_with("afterany:1."));
    assert_eq!([&mixed, &member, &all, &deadline].map(|job| cluster.state(job)), ["H"; 4]);
    cluster.sh("qrls 1 '0[3]'").ok();
    assert_eq!([&mixed, &member].map(|job| cluster.finish(job)), [Some(0); 2]);
    assert_ended_by(&cluster, &all, &array);
    assert_ended_by(&cluster, &deadline, &array);
}

#[test]
fn no_member_of_an_array_starts_before_its_dependency_is_met() {
    let cluster = Cluster::up(1, 4);
    cluster.qsub_gated("", "gate");
    let array =
        cluster.qsub("-t 1-3 -W depend=afterany:0", "echo $PBS_ARRAYID >>$PBS_O_WORKDIR/ran");
    assert_eq!(cluster.sh("qselect -s H | wc -l").ok(), "3");
    cluster.release("gate");
    cluster.finish(&array);
    assert_eq!(cluster.sh("sort ran | xargs").ok(), "1 2 3");
}

#[test]
fn a_finished_target_decides_at_once_even_from_history() {
    let cluster = Cluster::up(1, 2);
    let (good, bad) = (cluster.qsub("", "true"), cluster.qsub("", "false"));
    cluster.finish(&good);
    cluster.finish(&bad);
    for _ in ["listed", "in history"] {
        assert_eq!(cluster.finish(&waiter(&cluster, "afterok:0,afternotok:1,after:1")), Some(0));
        assert_ended_by(&cluster, &waiter(&cluster, "afterok:0:1"), &bad);
        cluster.admin("qdel -c").ok();
        assert_eq!(cluster.sh("qstat").ok(), "");
    }
    cluster.sh("qsub -W depend=afterok:999 </dev/null").fails(208, "job 999 is not known");
}

#[test]
fn deleting_or_purging_a_target_settles_everything_that_waits() {
    let cluster = Cluster::up(1, 2);
    for (hold, deletion) in [("", "qdel"), ("-h", "qdel"), ("", "qdel -p"), ("-h", "qdel -p")] {
        let target = cluster.qsub_gated(hold, "never");
        let [failed, any, ok] = ["afternotok", "afterany", "afterok"]
            .map(|kind| waiter(&cluster, &format!("{kind}:{target}")));
        let next = waiter(&cluster, &format!("after:{ok}"));
        cluster.admin(&format!("{deletion} {target}")).ok();
        assert_eq!([&failed, &any].map(|job| cluster.finish(job)), [Some(0); 2]);
        assert_ended_by(&cluster, &ok, &target);
        assert_ended_by(&cluster, &next, &ok);
    }
}

#[test]
fn a_job_waits_for_as_many_befores_as_its_on_says() {
    let cluster = Cluster::up(1, 2);
    let last = waiter(&cluster, "on:2");
    assert_eq!(cluster.finish(&waiter(&cluster, "beforeok:0")), Some(0));
    assert_eq!(cluster.attribute(&last, "depend").unwrap(), "on:1");
    let second = cluster.qsub_gated("-W depend=beforenotok:0", "gate");
    assert_eq!(cluster.attribute(&last, "depend").unwrap(), format!("afternotok:{second}"));
    cluster.release("gate");
    assert_eq!(cluster.finish(&last), Some(0));
    cluster.sh("qsub -W depend=before:0 </dev/null").fails(208, "has already started or ended");
}

#[test]
fn dependencies_can_be_altered_but_never_into_a_cycle() {
    let cluster = Cluster::up(1, 2);
    cluster.qsub("-h", "true");
    let (second, third) = (waiter(&cluster, "afterok:0"), waiter(&cluster, "afterok:1"));
    for cycle in [
        "qalter -W depend=afterok:0 0",
        "qalter -W depend=afterany:2 0",
        "qalter -W depend=afterok:1,beforeok:0 2",
        "qsub -W depend=afterok:2,beforeok:0 </dev/null",
    ] {
        cluster.sh(cycle).fails(208, "would wait for itself");
    }
    cluster.sh("qalter -W depend=afterany:0 2").ok();
    cluster.admin("qrls -h s 1").ok();
    assert_eq!((cluster.finish(&second), cluster.state(&third).as_str()), (Some(0), "H"));

    let array = cluster.qsub("-h -t 1-3", "echo $PBS_ARRAYID >>$PBS_O_WORKDIR/order");
    cluster
        .sh("qalter -W 'depend=afterok:3[3]' '3[2]'; qalter -W 'depend=afterok:3[2]' '3[1]'")
        .ok();
    cluster.sh("qalter -W 'depend=afterok:3[1]' '3[3]'").fails(208, "would wait for itself");
    cluster.sh("qrls '3[]'").ok();
    cluster.finish(&array);
    assert_eq!(cluster.read("order"), "3\n2\n1\n");
}

#[test]
fn a_user_may_wait_for_anothers_job_but_not_hold_it_back() {
    if lacks("root", is_root()) {
        return;
    }
    let cluster = Cluster::up(1, 1);
    cluster.qsub("-h", "true");
    let as_bob =
        |depend| cluster.sh_as(&User::bob(), &format!("qsub -W depend={depend} </dev/null"));
    as_bob("afterok:0").ok();
    as_bob("beforeok:0").fails(208, "another user's");
    cluster.qmgr("set server query_other_jobs = false");
    as_bob("afterok:0").fails(208, "another user's");
}
