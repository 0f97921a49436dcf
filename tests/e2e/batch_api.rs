//! The batch API of the C library, through programs that use it as real clients do.

use std::thread;

use torsion_tests::{Cluster, is_root, lacks, wait_until};

use crate::tm::cluster_with_library;

fn cluster_with_calls() -> Cluster {
    let cluster = cluster_with_library();
    cluster.write("calls.c", include_str!("c/batch_calls.c"));
    let script = "#!/bin/sh\r\necho \"$A|$B\"\r\ntouch $PBS_O_WORKDIR/began\r\nexec sleep 1000\r\n";
    cluster.write("job.sh", script);
    let build = "cc -Wall -Wextra -Werror -pthread $(pbs-config --cflags) calls.c";
    cluster.sh(&format!("{build} $(pbs-config --libs) -o calls")).ok();
    cluster
}

#[track_caller]
fn passes(cluster: &Cluster, part: &str) {
    assert_eq!(cluster.sh(&format!("./calls {part}")).ok(), part);
}

#[test]
fn calls_return_what_torque_returns() {
    let cluster = cluster_with_calls();
    passes(&cluster, "recorded");
    if !lacks("root", is_root()) {
        passes(&cluster, "denied");
    }
}

#[test]
fn a_job_is_submitted_signalled_deleted_and_polled_for_its_status() {
    let cluster = cluster_with_calls();
    passes(&cluster, "workflow");
    assert_eq!(cluster.read("out"), "1,2=3|x,y\n");
}

#[test]
fn a_manager_configures_steers_and_stops_the_server() {
    let cluster = cluster_with_calls();
    cluster.qmgr(&format!("set server managers += {}@*", cluster.user.name));
    let server = cluster.pid_of("server");
    passes(&cluster, "manager");
    wait_until("the server to stop", || !Cluster::is_alive(server));
}

#[test]
fn threads_may_share_a_connection_or_have_their_own() {
    passes(&cluster_with_calls(), "threads");
}

#[test]
fn a_connection_outlasts_a_restart_of_the_server() {
    let cluster = cluster_with_calls();
    thread::scope(|scope| {
        scope.spawn(|| passes(&cluster, "outage"));
        wait_until("a connection", || cluster.work().join("connected").exists());
        cluster.kill("server");
        cluster.release("gate");
        cluster.restart("server");
    });
}

#[test]
fn a_dashboard_that_binds_the_library_at_run_time_follows_a_job_through_its_life() {
    let cluster = cluster_with_library();
    cluster.write("dashboard.c", include_str!("c/dashboard.c"));
    cluster.sh("cc -Wall -Wextra -Werror dashboard.c -ldl -o dashboard").ok();
    cluster.write("job.sh", "echo $A,$B; touch $PBS_O_WORKDIR/began; sleep 1000");
    // With no environment, the library goes by where it lies.
    let program = format!("env -i ./dashboard {}/lib/libtorque.so", cluster.dir().display());
    let attempt = |words: &str| cluster.sh(&format!("{program} localhost {words}"));
    let ask = |words: &str| attempt(words).ok();

    let job = ask("submit job.sh");
    let server = job.split_once('.').unwrap().1;
    assert_eq!(ask("names"), format!("{server} {server}"));
    assert_eq!(ask(&format!("status {job}")), format!("{job} job_state=H"));
    ask(&format!("release {job}"));
    wait_until("the job to begin", || cluster.work().join("began").exists());
    let info = ask(&format!("info {job}"));
    let get = |name: &str| {
        let found = info.lines().find_map(|line| line.strip_prefix(&format!("{job} {name}=")));
        found.unwrap_or_else(|| panic!("no {name} in {info}"))
    };
    let mut hosts: Vec<_> = get("exec_host").split('+').collect();
    hosts.sort();
    assert_eq!(hosts, ["n1/0-1", "n2/0-1"]);
    assert_eq!(get("Job_Owner"), format!("{}@{}", cluster.user.name, get("submit_host")));
    assert_eq!([get("Account_Name"), get("Resource_List.nodect")], ["lab", "2"]);
    assert!(get("ctime").parse::<u64>().unwrap() <= get("start_time").parse().unwrap());
    assert!(get("resources_used.walltime").starts_with("00:"));

    assert!(ask(&format!("owner nobody,{}", cluster.user.name)).contains("job_state=R"));
    assert_eq!(ask("owner nobody"), "");
    assert!(ask("nodes").contains("n2 np=2") && ask("queues").contains("batch enabled=True"));
    assert!(ask("server").contains("default_queue=batch"));
    ask(&format!("hold {job}"));
    ask(&format!("delete {job}"));
    cluster.finish(&job);
    assert_eq!(cluster.read("none.o0"), "1,x y\n");
    assert!(attempt(&format!("delete {job}")).stdout.starts_with("error 15018: "));
    assert_eq!(attempt("info 99").stdout, "error 15001: Unknown Job Id Error\n");
    assert!(cluster.sh(&format!("{program} elsewhere server")).stdout.starts_with("error 15010: "));
}
