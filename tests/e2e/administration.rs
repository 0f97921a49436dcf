//! qmgr and pbsnodes, and what their settings do to jobs.

use std::fs;

use torsion_tests::Cluster;

const OPEN: &str = "enabled = true, started = true";

#[test]
fn printed_settings_load_into_another_server() {
    let (first, second) = (Cluster::up(1, 1), Cluster::up(1, 1));
    first.qmgr("create queue long queue_type = e, Priority = 10; s q long acl_users = ann; s q long acl_users += bob");
    first.qmgr("set queue long resources_max.mem = 4GB; set server comment = \"two words\"");
    let printed = first.sh("qmgr -c 'print server'").ok();
    let long = "create queue long\nset queue long queue_type = Execution\nset queue long Priority = 10\n\
                set queue long acl_users = ann\nset queue long acl_users += bob\nset queue long resources_max.mem = 4gb\n";
    assert!(printed.contains(long), "{printed}");
    second.write("printed", &printed);
    second.admin("qmgr -c 'delete queue batch' && qmgr <printed").ok();
    second.kill("server");
    second.restart("server");
    assert_eq!(second.sh("qmgr -c 'print server'").ok(), printed);
}

#[test]
fn a_bad_setting_is_refused_in_torques_words_and_changes_nothing() {
    let cluster = Cluster::up(1, 1);
    cluster.qsub("-h", "true");
    let before = cluster.sh("qmgr -c 'print server'").ok();
    for (command, complaint) in [
        (
            "set server comment = x, scheduling = maybe",
            "obj= svr=default: Illegal attribute or resource value for scheduling",
        ),
        ("set server total_jobs = 1", "read only or insufficient permission  total_jobs"),
        ("set queue batch resources_max.bogus = 1", "Unknown resource type  resources_max.bogus"),
        ("create queue batch", "obj=batch svr=default: Queue already exists"),
        ("create queue abcdefghijklmnopqrstuvwxyz", "Queue name too long"),
        ("delete queue batch", "Cannot delete busy queue"),
        ("create node n1", "Node name already exists"),
        ("set node n1 np = 0", "Illegal attribute or resource value for np"),
    ] {
        cluster.admin(&format!("qmgr -c '{command}'")).fails(2, complaint);
    }
    assert_eq!(cluster.sh("qmgr -c 'print server'").ok(), before);
}

#[test]
fn a_queue_applies_its_defaults_limits_and_access_list() {
    let cluster = Cluster::up(2, 4);
    cluster.qmgr(&format!("create queue short {OPEN}, max_user_queuable = 2, max_running = 1"));
    cluster.qmgr("set queue short resources_max.walltime = 10:00, resources_max.nodect = 1; create queue closed");
    let refused = |options, status, why| {
        cluster.sh(&format!("echo true | qsub {options}")).fails(status, why)
    };
    refused("-q closed", 175, "queue is disabled");
    refused("-q short -l walltime=1:00:00", 190, "cannot satisfy queue max walltime requirement");
    refused("-q short -l nodes=2", 190, "cannot satisfy queue max nodect requirement");
    refused("-q short -t 1-3", 228, "Maximum number of jobs already in queue for user");

    let (first, second) =
        (cluster.qsub_gated("-q short", "gate"), cluster.qsub("-q short", "true"));
    assert_eq!(cluster.attribute(&first, "Resource_List.walltime").unwrap(), "00:10:00");
    assert_eq!(
        cluster.attribute(&second, "comment").unwrap(),
        "Not Running: max_running of queue short allows 1 running"
    );
    refused("-q short", 228, "queue short");
    cluster.release("gate");
    assert_eq!(cluster.finish(&second), Some(0));

    cluster.qmgr("set queue short acl_user_enable = true, acl_users = somebody");
    refused("-q short", 159, "not in acl_users");
}

#[test]
fn a_routing_queue_passes_a_job_to_the_first_queue_that_takes_it() {
    let cluster = Cluster::up(1, 1);
    cluster.qmgr(&format!(
        "create queue short {OPEN}, resources_max.walltime = 60, from_route_only = true"
    ));
    cluster.qmgr(&format!(
        "create queue route {OPEN}, queue_type = route, route_destinations = \"route,short,batch\""
    ));
    let queue_for = |walltime| {
        cluster
            .attribute(&cluster.qsub(&format!("-q route -l walltime={walltime}"), "true"), "queue")
    };
    assert_eq!([60, 61].map(|walltime| queue_for(walltime).unwrap()), ["short", "batch"]);
    cluster.sh("echo true | qsub -q short").fails(176, "only from a routing queue");
}

#[test]
fn a_job_that_needs_an_offline_node_says_so_and_starts_when_it_is_back() {
    let cluster = Cluster::up(2, 8);
    cluster.admin("pbsnodes -o -N 'bad disk' n2").ok();
    assert_eq!(
        cluster.sh("pbsnodes -ln").ok(),
        "n2                   offline                    bad disk"
    );
    let job = cluster.qsub("-l nodes=2:ppn=8", "true");
    assert!(cluster.attribute(&job, "comment").unwrap().ends_with("not down, offline or busy"));
    cluster.admin("pbsnodes -c n2").ok();
    assert_eq!(cluster.finish(&job), Some(0));
}

#[test]
fn the_nodes_file_follows_qmgr_and_is_read_at_a_start() {
    let cluster = Cluster::up(2, 2);
    let file = cluster.dir().join("server/server_priv/nodes");
    cluster.qmgr("set node n1 properties += fast, note = kept; create node n3 np = 4, gpus = 1");
    assert_eq!(fs::read_to_string(&file).unwrap(), "n1 np=2 fast\nn2 np=2\nn3 np=4 gpus=1\n");

    cluster.kill("server");
    fs::write(&file, "n1 np=6 big\r\nn2 np=many\r\n").unwrap();
    cluster.admin("pbs_server -D -d $PBS_SERVER_HOME").fails(1, "nodes, line 2: ");
    fs::write(&file, "n1 np=6 big\r\nn2 np=2\r\n").unwrap();
    cluster.restart("server");
    assert_eq!(
        cluster.sh("pbsnodes | grep -E '^n|np =|properties|note' | xargs").ok(),
        "n1 np = 6 properties = big note = kept n2 np = 2"
    );
}

#[test]
fn a_queue_refuses_the_types_that_it_disallows_and_jobs_without_its_features() {
    let cluster = Cluster::up(1, 1);
    let qsub = |options: &str| cluster.sh(&format!("qsub -h {options} </dev/null"));
    cluster.admin("qmgr -c 'set queue batch disallowed_types = big'").fails(2, "big is not one of");
    cluster.qmgr("set queue batch disallowed_types = \"job_array,nonrerunable\"");
    qsub("-t 1-2").fails(241, "does not allow job arrays");
    qsub("-r n").fails(233, "does not allow nonrerunable jobs");
    qsub("").ok();
    cluster.sh("qalter -r n 0").fails(233, "nonrerunable");
    cluster.qmgr("set queue batch features_required = fast; set node n1 properties = fast");
    qsub("").fails(190, "requires -l feature=fast");
    qsub("-l feature=fast").ok();
}

#[test]
fn running_jobs_together_stay_within_resources_available() {
    let cluster = Cluster::up(1, 4);
    cluster.qmgr("set queue batch resources_available.ncpus = 3");
    let jobs = [2, 2, 1].map(|cores| cluster.qsub_gated(&format!("-l procs={cores}"), "gate"));
    assert_eq!(jobs.each_ref().map(|job| cluster.state(job)), ["R", "Q", "R"]);
    cluster.release("gate");
    assert_eq!(cluster.finish(&jobs[1]), Some(3));
}

#[test]
fn ids_end_as_the_server_is_told() {
    let cluster = Cluster::up(1, 1);
    cluster.qmgr("set server display_job_server_suffix = false");
    assert_eq!(cluster.qsub("-h", "true"), "0");
    cluster.qmgr("set server job_suffix_alias = hpc");
    let job = cluster.qsub("-W depend=afterany:0.hpc", "echo $PBS_JOBID");
    assert_eq!(cluster.sh("qselect; qdel 0.hpc").ok(), "0.hpc\n1.hpc");
    cluster.finish(&job);
    assert_eq!(cluster.read("STDIN.o1"), "1.hpc\n");
}

#[test]
fn exit_statuses_can_stand_for_deletion_and_ask_for_a_requeue() {
    let cluster = Cluster::up(1, 2);
    cluster.qmgr("set server exit_code_canceled_job = 143, automatic_requeue_exit_code = 99");
    let again = cluster.qsub("", "mkdir $PBS_O_WORKDIR/once && exit 99; exit 5");
    let deleted = [cluster.qsub("-h", "true"), cluster.qsub_gated("", "never")];
    cluster.wait_at("never");
    cluster.sh("qdel 1 2").ok();
    assert_eq!(deleted.map(|job| cluster.finish(&job)), [Some(143); 2]);
    assert_eq!(cluster.finish(&again), Some(5));
}
