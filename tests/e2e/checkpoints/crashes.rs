//! Daemons that die in the middle of a dump or a restore.

use nix::sys::signal::{Signal, kill};

use super::*;

const BOTH: &[&str] = &["a0", "a1"];

/// Its connections give the steps LOCK and UNLOCK something to do.
fn start_connected(cluster: &Cluster, options: &str) -> String {
    cluster.write("connected.c", include_str!("../c/connected.c"));
    cluster.sh("cc -o connected connected.c").ok();
    let script = "pbsdsh ./connected sh -c './count a$PBS_NODENUM'";
    start(cluster, &format!("-c enabled -l nodes=n1+n2 {options}"), script, BOTH)
}

fn is_killed_at_each_step(daemon: &str) {
    let Some(cluster) = cluster(2, 1) else { return };
    let job = start_connected(&cluster, "");
    let crash = || {
        cluster.kill(daemon);
        restart(&cluster, daemon);
    };
    // Each gate is closed before the last is opened, so no step slips by.
    let walk = |command: &str, gates: &[&str]| {
        // A MOM that is stopped keeps the first step from being done.
        kill(cluster.pid_of("n2"), Signal::SIGSTOP).unwrap();
        close_gate(&cluster, gates[0]);
        cluster.sh(&format!("{command} {job}")).ok();
        let stopped = cluster.pid_of("n2");
        crash();
        let _ = (daemon != "n2").then(|| kill(stopped, Signal::SIGCONT));
        for (place, gate) in gates.iter().enumerate() {
            wait_at_gate(&cluster, gate);
            gates.get(place + 1).inspect(|next| close_gate(&cluster, next));
            // The step ends while the daemon is away.
            cluster.kill(daemon);
            open_gate(&cluster, gate);
            restart(&cluster, daemon);
        }
    };
    walk("qchkpt", &["nft", "dump", "nft"]);
    wait_for_progress(&cluster, &job, BOTH);
    walk("qhold", &["dump"]);
    wait_until_held(&cluster, &job);
    wait_until_able(&cluster, 2);
    walk("qrls", &["nft", "restore", "nft"]);
    wait_for_progress(&cluster, &job, BOTH);
    finish_whole(&cluster, &job, BOTH);
    assert_eq!(cluster.accounting().iter().filter(|record| record.starts_with("C;")).count(), 2);
}

#[test]
fn the_server_may_be_killed_at_each_step() {
    is_killed_at_each_step("server");
}

#[test]
fn the_first_nodes_mom_may_be_killed_at_each_step() {
    is_killed_at_each_step("n1");
}

#[test]
fn a_sisters_mom_may_be_killed_at_each_step() {
    is_killed_at_each_step("n2");
}

#[test]
fn a_daemon_may_be_killed_when_only_one_node_has_thawed() {
    let Some(cluster) = cluster(2, 2) else { return };
    cluster.write("connected.c", include_str!("../c/connected.c"));
    cluster.sh("cc -o connected connected.c").ok();
    // Only the first node has a lock to remove.
    let script = "pbsdsh -n 1 ./count a1 & ./connected ./count a0; wait";
    let job = start(&cluster, "-c enabled -l nodes=n1+n2", script, BOTH);
    for daemon in ["server", "n1", "n2"] {
        close_gate(&cluster, "dump");
        cluster.sh(&format!("qchkpt {job}")).ok();
        wait_at_gate(&cluster, "dump");
        close_gate(&cluster, "nft");
        open_gate(&cluster, "dump");
        wait_at_gate(&cluster, "nft");
        // By the end of a whole job there, n2 has answered the earlier order.
        cluster.finish(&cluster.qsub("-l nodes=n2", "true"));
        let stopped = cluster.pid_of("n2");
        kill(stopped, Signal::SIGSTOP).unwrap();
        open_gate(&cluster, "nft");
        wait_for_progress(&cluster, &job, &["a0"]);
        cluster.kill(daemon);
        restart(&cluster, daemon);
        let _ = (daemon != "n2").then(|| kill(stopped, Signal::SIGCONT));
        wait_until("the server", || cluster.sh("qstat").status == 0);
        wait_until_able(&cluster, 2);
        wait_for_progress(&cluster, &job, BOTH);
    }
    finish_whole(&cluster, &job, BOTH);
}

#[test]
fn a_shepherd_that_is_killed_during_a_dump_leaves_no_lock_and_the_last_image_counts() {
    let Some(cluster) = cluster(2, 1) else { return };
    let job = start_connected(&cluster, "-W on_node_failure=requeue");
    checkpoint(&cluster, &job);
    wait_for_progress(&cluster, &job, BOTH);
    close_gate(&cluster, "dump");
    cluster.sh(&format!("qchkpt {job}")).ok();
    wait_at_gate(&cluster, "dump");
    let locks = || {
        let ids =
            cluster.admin(&format!("ls {}/n1/mom_priv/shepherds", cluster.dir().display())).ok();
        Vec::from_iter(
            ids.lines().filter_map(|file| Some(format!("torsion_{}", file.strip_suffix(".run")?))),
        )
    };
    let is_locked = |locks: &[String]| {
        let tables = cluster.admin("nft list tables").ok();
        locks.iter().any(|lock| tables.contains(lock))
    };
    let locks = locks();
    assert!(is_locked(&locks));
    close_gate(&cluster, "restore");
    kill_shepherd(&cluster, &job);
    wait_at_gate(&cluster, "restore");
    ["dump", "restore"].iter().for_each(|gate| open_gate(&cluster, gate));
    wait_until("the job to be restored", || !is_locked(&locks));
    wait_for_progress(&cluster, &job, BOTH);
    finish_whole(&cluster, &job, BOTH);
    assert!(!is_locked(&locks));
}
