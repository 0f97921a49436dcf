//! Dumps and restores that fail.

use super::*;

const A: &[&str] = &["a"];

#[track_caller]
fn checkpoint_in_vain(cluster: &Cluster, job: &str, complaint: &str) {
    cluster.sh(&format!("qchkpt {job}")).ok();
    let why = wait_for("the reason", || failure(cluster, job));
    assert!(why.contains(complaint), "{why}");
    wait_for_progress(cluster, job, A);
}

#[test]
fn a_job_that_criu_cannot_dump_on_one_node_goes_on_and_says_why() {
    let Some(cluster) = cluster(2, 1) else { return };
    let script = "pbsdsh -n 1 sh -c 'exec 3</proc/self/stat; ./count a'";
    let job = start(&cluster, "-c enabled -r n -l nodes=n1+n2", script, A);
    checkpoint_in_vain(&cluster, &job, "on node n2: criu failed: ");
    wait_until("the other node's part to go", || images(&cluster, "n1/checkpoint").is_empty());
    finish_whole(&cluster, &job, A);
}

#[test]
fn a_dump_that_fails_for_a_passing_reason_is_tried_again() {
    let Some(cluster) = cluster(1, 1) else { return };
    let script = "exec 3</proc/self/stat; touch began
        until [ -e passed ]; do sleep 0.03; done; exec 3<&-; ./count a";
    let job = cluster.qsub("-d . -c enabled", script);
    wait_until("the job to begin", || cluster.work().join("began").exists());
    close_gate(&cluster, "dump");
    cluster.sh(&format!("qhold {job}")).ok();
    wait_at_gate(&cluster, "dump");
    cluster.release("passed");
    open_gate(&cluster, "dump");
    wait_until_held(&cluster, &job);
    assert_ne!(cluster.attribute(&job, "checkpoint_name").unwrap(), "1.1");
    release(&cluster, &job, A);
    finish_whole(&cluster, &job, A);
}

#[test]
fn a_full_disk_costs_neither_the_job_nor_its_last_image() {
    struct Mounted<'a>(&'a Cluster, String);
    impl Drop for Mounted<'_> {
        fn drop(&mut self) {
            self.0.admin(&format!("umount -l {}", self.1));
        }
    }
    let Some(cluster) = cluster(1, 1) else { return };
    let store = Mounted(&cluster, format!("{}/n1/checkpoint", cluster.dir().display()));
    cluster.admin(&format!("mount -t tmpfs -o mode=711 images {}", store.1)).ok();
    let job = start(&cluster, "-c enabled", "./count a", A);
    checkpoint(&cluster, &job);
    let used: u64 = cluster.admin(&format!("du -sk {} | cut -f1", store.1)).ok().parse().unwrap();
    // Room for all of the next image but its last files.
    cluster.admin(&format!("mount -o remount,size={}k {}", 2 * used - 400, store.1)).ok();
    checkpoint_in_vain(&cluster, &job, "no space is left in");
    assert_eq!(images(&cluster, "n1/checkpoint"), "1.1.0");
    finish_whole(&cluster, &job, A);
}

#[test]
fn a_job_whose_file_is_missing_or_no_longer_its_own_is_held_with_its_image() {
    let Some(cluster) = cluster(1, 1) else { return };
    let job = start(&cluster, "-c enabled", "exec 3>>log; ./count a; echo done >&3", A);
    hold(&cluster, &job);
    let status = || cluster.attribute(&job, "checkpoint_restart_status");
    assert_eq!(status().unwrap(), "Successfully checkpointed");
    cluster.admin("install -m 600 /dev/null roots").ok();
    for (mishap, complaint) in [
        ("mv log moved", "No such file or directory"),
        ("ln -s roots log", "Permission denied"),
        ("ln -sf /dev/ptmx log", "is not a plain file"),
        ("ln -sf /proc/version log", "is not a plain file"),
    ] {
        cluster.sh(mishap).ok();
        let why = release_in_vain(&cluster, &job);
        assert!(why.contains(&status().unwrap()) && status().unwrap().contains("not restored"));
        assert!(why.contains("/log again") && why.contains(complaint), "{why}");
        assert_eq!(images(&cluster, "n1/checkpoint"), "1.1.0");
    }
    cluster.sh("mv moved log").ok();
    release(&cluster, &job, A);
    assert_eq!(status().unwrap(), "Successfully restarted job");
    finish_whole(&cluster, &job, A);
    assert_eq!((cluster.read("log"), cluster.read("roots")), ("done\n".into(), String::new()));
}

#[test]
fn a_node_without_a_working_criu_says_so_and_gets_no_job_that_needs_one() {
    let Some(cluster) = cluster(3, 1) else { return };
    cluster.write(tools(&cluster).join("broken"), "#!/bin/sh\necho kernel too old >&2; exit 1");
    for (node, setting, obstacle) in [
        ("n1", "$criu TOOLS/absent", "absent: No such file"),
        ("n2", "$criu TOOLS/broken", "kernel too old"),
    ] {
        configure(&cluster, node, setting);
        cluster.kill(node);
        restart(&cluster, node);
        wait_until("the obstacle", || {
            cluster.sh(&format!("pbsnodes {node}")).ok().contains(obstacle)
        });
    }
    let [first, second] = ["first", "second"].map(|gate| cluster.qsub_gated("-c enabled", gate));
    assert_eq!(cluster.attribute(&first, "exec_host").unwrap(), "n3/0");
    assert_eq!(cluster.finish(&cluster.qsub("", "true")), Some(0));
    assert_eq!(cluster.state(&second), "Q");
}

#[test]
fn a_job_that_is_deleted_during_a_dump_or_while_its_node_is_away_leaves_nothing() {
    let Some(cluster) = cluster(1, 1) else { return };
    let job = start(&cluster, "-c enabled", "./count a", A);
    close_gate(&cluster, "dump");
    cluster.sh(&format!("qchkpt {job}")).ok();
    wait_at_gate(&cluster, "dump");
    cluster.sh(&format!("qdel {job}")).ok();
    cluster.finish(&job);
    wait_until_nothing_is_left(&cluster);
    open_gate(&cluster, "dump");

    let options = format!("-c enabled,dir={}/images", cluster.work().display());
    let job = start(&cluster, &options, "./count a", A);
    hold(&cluster, &job);
    cluster.kill("n1");
    cluster.sh(&format!("qdel {job}")).ok();
    restart(&cluster, "n1");
    wait_until_nothing_is_left(&cluster);
    assert_eq!(cluster.sh("ls images").ok(), "");
}
