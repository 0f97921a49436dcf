//! qalter, qmove and qorder, and jobs that wait in routing queues.

use torsion_tests::{Cluster, User, is_root, lacks};

const OPEN: &str = "enabled = true, started = true";

#[test]
fn one_member_is_altered_alone_and_an_array_as_a_whole() {
    let cluster = Cluster::up(1, 4);
    let array = cluster.qsub("-h -t 1-3 -l walltime=60", "echo $PBS_ARRAYID $PBS_WALLTIME $PBS_NP");
    let walltimes = || {
        ["0[1]", "0[2]", "0[3]"].map(|id| cluster.attribute(id, "Resource_List.walltime").unwrap())
    };
    cluster.sh("qalter -l walltime=300 '0[2]'").ok();
    assert_eq!(walltimes(), ["00:01:00", "00:05:00", "00:01:00"]);
    cluster.sh("qalter -l walltime=120 '0[]'").ok();
    assert_eq!(walltimes(), ["00:02:00"; 3]);
    cluster.sh("qalter -t 2-3 -l walltime=300 '0[]' && qalter -l nodes=1:ppn=3 '0[3]'").ok();
    cluster.kill("server");
    cluster.restart("server");
    cluster.sh("qrls '0[]'").ok();
    cluster.finish(&array);
    assert_eq!(cluster.sh("cat STDIN.o*").ok(), "1 120 1\n2 300 1\n3 300 3");
    cluster.admin("qdel -c").ok();
    assert_eq!(walltimes(), ["00:02:00", "00:05:00", "00:05:00"]);
}

#[test]
fn members_that_have_started_keep_what_they_started_with() {
    let cluster = Cluster::up(1, 8);
    cluster.qsub_gated("-t 1-4%1", "gate");
    cluster.sh("qalter -l procs=2 '0[]' && qalter -t %3 '0[]'").ok();
    assert_eq!(cluster.sh("qselect -s R | wc -l").ok(), "3");
    let procs = ["0[1]", "0[2]"].map(|id| cluster.attribute(id, "Resource_List.procs"));
    assert_eq!(procs, [None, Some("2".into())]);
    assert!(cluster.attribute("0[4]", "comment").unwrap().contains("slot limit lets 3 run"));
}

#[test]
fn a_waiting_job_takes_a_new_name_time_output_and_variables() {
    let cluster = Cluster::up(1, 1);
    let job = cluster.qsub("-h -v KEPT=1,CHANGED=old", "echo $PBS_JOBNAME $KEPT $CHANGED $ADDED");
    cluster.sh("qalter -N renamed -o out -v CHANGED=new,ADDED=2 -a 209901010000 -h n 0").ok();
    assert_eq!(cluster.state(&job), "W");
    let comment = cluster.attribute(&job, "comment").unwrap();
    assert_eq!(comment, "Not Running: waiting until Thu Jan  1 00:00:00 2099");
    assert!(
        cluster
            .attribute(&job, "Variable_List")
            .unwrap()
            .contains("CHANGED=new,ADDED=2,KEPT=1,PBS_O_")
    );
    cluster.sh("qalter -a 202001010000 0").ok();
    cluster.finish(&job);
    assert_eq!(cluster.read("out"), "renamed 1 new 2\n");
    cluster.sh("qalter -N late 0").fails(170, "COMPLETE");
}

#[test]
fn an_alteration_is_held_to_the_queues_limits_and_done_whole_or_not_at_all() {
    if lacks("root", is_root()) {
        return;
    }
    let cluster = Cluster::up(1, 2);
    cluster.qmgr("set queue batch resources_max.walltime = 1:00:00");
    let (held, running) =
        (cluster.qsub("-h", "true"), cluster.qsub_gated("-l walltime=600", "gate"));
    cluster.sh("qalter -N x -l walltime=2:00:00 0").fails(190, "max walltime");
    cluster.sh("qalter -N x -l nodes=1:ppn=3 0").fails(190, "feasible");
    assert_eq!(cluster.attribute(&held, "Job_Name").unwrap(), "STDIN");
    cluster.admin("qalter -l walltime=2:00:00 0").ok();
    cluster.sh("qalter -N x 0").ok();

    cluster.sh("qalter -l nodes=1 1").fails(169, "job running  Resource_List.nodes");
    cluster.sh("qalter -l walltime=700 1").fails(159, "only an operator");
    cluster.admin("qalter -l walltime=700 1").ok();
    cluster.sh("qalter -l walltime=1 1").ok();
    assert_eq!(cluster.finish(&running), Some(-11));
}

#[test]
fn a_moved_job_is_admitted_by_its_new_queue() {
    let cluster = Cluster::up(1, 1);
    cluster.qmgr(&format!(
        "create queue short {OPEN}, resources_max.walltime = 60; create queue closed"
    ));
    cluster.qmgr("set queue short resources_default.mem = 100mb");
    let job = cluster.qsub("-h -l walltime=61", "echo $PBS_QUEUE");
    cluster.sh("qmove short 0").fails(190, "max walltime");
    cluster.sh("qmove closed 0").fails(175, "not enabled");
    cluster.sh("qmove shrot 0").fails(172, "Unknown queue");
    cluster.sh("qalter -l walltime=60 0 && qmove short 0 && qrls 0").ok();
    cluster.finish(&job);
    assert_eq!(cluster.read("STDIN.o0"), "short\n");
    assert_eq!(cluster.attribute(&job, "Resource_List.mem").unwrap(), "100mb");
}

#[test]
fn a_moved_job_leaves_its_old_queues_defaults_behind_and_keeps_what_it_chose() {
    let cluster = Cluster::up(2, 1);
    cluster.qmgr(&format!(
        "set node n2 properties = big
         create queue big {OPEN}, resources_default.neednodes = big
         set queue big resources_default.walltime = 9:00:00"
    ));
    for options in ["", "-l walltime=1:00:00", "", "-q big"] {
        cluster.qsub(&format!("-h {options}"), "true");
    }
    cluster.sh("qalter -l walltime=1:00:00 2 && qalter -l mem=1mb 0").ok();
    cluster.kill("server");
    cluster.restart("server");
    cluster.sh("qorder 0 3 && qmove big 1 2").ok();
    let shown = |name: &str| {
        ["0", "1", "2", "3"]
            .map(|id| cluster.attribute(id, &format!("Resource_List.{name}")).unwrap_or_default())
    };
    assert_eq!(shown("walltime"), ["09:00:00", "01:00:00", "01:00:00", "01:00:00"]);
    assert_eq!(shown("neednodes"), ["big", "big", "big", ""]);
    cluster.sh("qmove batch 0").ok();
    assert_eq!(shown("walltime")[0], "01:00:00");
    assert_eq!(shown("mem")[0], "1mb");
}

#[test]
fn swapped_jobs_are_listed_and_started_in_their_new_order() {
    let cluster = Cluster::up(1, 1);
    cluster.qmgr("set queue batch started = false");
    for _ in 0..3 {
        cluster.qsub("", "echo ${PBS_JOBID%%.*} >>$PBS_O_WORKDIR/order");
    }
    cluster.sh("qorder 0 2 && qorder 0 1").ok();
    cluster.kill("server");
    cluster.restart("server");
    assert_eq!(cluster.sh("qselect | cut -d. -f1 | xargs").ok(), "2 0 1");
    cluster.qmgr("set queue batch started = true");
    cluster.finish("1");
    assert_eq!(cluster.read("order"), "2\n0\n1\n");
}

#[test]
fn jobs_wait_in_a_routing_queue_until_a_destination_has_room() {
    let cluster = Cluster::up(1, 4);
    cluster.qmgr("set queue batch max_queuable = 1, resources_max.walltime = 1:00:00");
    cluster
        .qmgr("create queue route queue_type = route, enabled = true, route_destinations = batch");
    let first = cluster.qsub_gated("-q route", "gate");
    let (second, held) = (cluster.qsub("-q route", "true"), cluster.qsub("-q route -h", "true"));
    let comment = |job: &str| cluster.attribute(job, "comment").unwrap();
    assert_eq!(comment(&first), "Not Running: routing queue route is stopped");
    cluster.sh("qsub -q route -l walltime=2:00:00 </dev/null").fails(193, "max walltime");
    cluster.sh("qsub -q route -t 1-2 </dev/null").fails(193, "exceeds the queue limit");

    cluster.qmgr("set queue route started = true");
    assert_eq!(cluster.state(&first), "R");
    assert!(comment(&second).contains("no destination of routing queue route"));
    cluster.kill("server");
    cluster.restart("server");
    cluster.release("gate");
    assert_eq!(cluster.finish(&second), Some(0));
    assert_eq!(cluster.attribute(&held, "queue").unwrap(), "route");
    cluster.qmgr("set queue route route_held_jobs = true");
    assert_eq!(cluster.attribute(&held, "queue").unwrap(), "batch");

    let (rejected, expired) = (
        cluster.qsub("-q route -l walltime=3000", "true"),
        cluster.qsub("-q route -l walltime=1", "true"),
    );
    cluster.qmgr("set queue batch resources_max.walltime = 60; set queue route route_lifetime = 1");
    cluster.wait_for_state(&expired, "C");
    assert!(comment(&rejected).contains("rejected by all possible destinations MSG=batch: cannot"));
    assert!(comment(&expired).contains("route_lifetime"));
}

#[test]
fn a_manager_submits_for_another_user() {
    if lacks("root", is_root()) {
        return;
    }
    let (cluster, bob) = (Cluster::up(1, 1), User::bob());
    let qsub = |user: &str| format!("echo 'id -un' | qsub -P {user} -o who");
    cluster.sh(&qsub(&bob.name)).fails(159, "only a manager");
    cluster.admin(&qsub("no-such-user")).fails(2, "no user no-such-user");
    assert_eq!(cluster.finish(&cluster.admin(&qsub(&bob.name)).ok()), Some(0));
    assert_eq!(cluster.read("who").trim(), bob.name);
    cluster
        .qmgr(&format!("set server allow_proxy_user = true, operators += {}@*", cluster.user.name));
    cluster.sh(&qsub(&bob.name)).ok();
    cluster.sh(&qsub("root")).fails(177, "for root");
}
