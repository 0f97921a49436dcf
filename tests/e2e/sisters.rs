//! Jobs on several nodes.

use std::fs;

use torsion_tests::{Cluster, wait_until};

#[test]
fn the_script_starts_only_when_every_node_has() {
    let cluster = Cluster::up(3, 1);
    cluster.admin("pbsnodes -o n3").ok();
    fs::remove_dir(cluster.dir().join("n2/aux")).unwrap();
    let job = cluster.qsub("-l nodes=2", "echo ran on $(cat $PBS_NODEFILE) >>$PBS_O_WORKDIR/log");
    cluster.wait_for_state(&job, "Q");
    assert!(cluster.attribute(&job, "comment").unwrap().contains("node n2 did not join it"));
    cluster.admin("pbsnodes -o n2; pbsnodes -c n3").ok();
    assert_eq!(cluster.finish(&job), Some(0));
    assert_eq!(cluster.read("log"), "ran on n1 n3\n");
}

#[test]
fn usage_is_summed_over_the_nodes() {
    let cluster = Cluster::up(3, 1);
    let job = cluster.qsub(
        "-l nodes=3",
        "pbsdsh sh -c '[ $PBS_NODENUM = 0 ] || { ulimit -t 1; while :; do :; done; }'; true",
    );
    assert_eq!(cluster.finish(&job), Some(0));
    let cput = cluster.attribute(&job, "resources_used.cput").unwrap();
    assert!(["00:00:01", "00:00:02"].contains(&cput.as_str()), "{cput}");
}

#[test]
fn a_sisters_output_is_whole_across_restarts_of_both_moms() {
    let cluster = Cluster::up(2, 1);
    let task = "for part in $(seq 0 39); do seq $((part * 20000 + 1)) $((part * 20000 + 20000)); sleep 0.05; done";
    let job = cluster.qsub("-l nodes=2", &format!("pbsdsh -n 1 sh -c '{task}' && echo done"));
    for (daemon, megabytes) in [("n2", 0), ("n1", 1), ("n2", 2), ("n1", 3)] {
        wait_until("more output", || {
            fs::metadata(cluster.work().join("STDIN.o0"))
                .is_ok_and(|file| file.len() > megabytes << 20)
        });
        cluster.kill(daemon);
        cluster.restart(daemon);
    }
    assert_eq!(cluster.finish(&job), Some(0));
    assert_eq!(
        cluster.sh("cksum <STDIN.o0").ok(),
        cluster.sh("{ seq 800000; echo done; } | cksum").ok()
    );
}

#[test]
fn a_wide_job_reaches_its_far_nodes_through_a_tree_and_around_a_lost_branch() {
    let cluster = Cluster::up(36, 1);
    let script = "cd $PBS_O_WORKDIR; pbsdsh sh -c 'echo $PBS_NODENUM' && echo $$ >gate.began\n\
                  while grep -qx n2 $PBS_LIVE_NODEFILE; do sleep 0.1; done; pbsdsh -h n36 echo around";
    let job = cluster.qsub("-f -l nodes=36", script);
    cluster.wait_at("gate");
    assert_eq!(cluster.sh("sort -n STDIN.o0").ok(), cluster.sh("seq 0 35").ok());
    // The first node talks to 32 of the others, and n2 to the last three.
    let dials_n36 = |node: &str| {
        let port = fs::read_to_string(cluster.dir().join("n36/mom_priv/address")).unwrap();
        let port: u16 = port.trim().rsplit(':').next().unwrap().parse().unwrap();
        let sockets = cluster.admin(&format!("ls -l /proc/{}/fd", cluster.pid_of(node))).ok();
        let connections = fs::read_to_string("/proc/net/tcp").unwrap();
        let mut connections =
            connections.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        connections.any(|fields| {
            fields[2].ends_with(&format!(":{port:04X}"))
                && sockets.contains(&format!("[{}]", fields[9]))
        })
    };
    assert_eq!((dials_n36("n1"), dials_n36("n2")), (false, true));

    cluster.qmgr("set server node_timeout = 6");
    cluster.kill("n2");
    wait_until("the loss to be seen", || cluster.read("STDIN.o0").ends_with("around\n"));
    cluster.restart("n2");
    assert_eq!(cluster.finish(&job), Some(0));
    assert_eq!(cluster.attribute(&job, "comment").unwrap(), "node n2 was lost");
}

#[test]
fn farmed_commands_that_were_on_a_lost_node_run_again_elsewhere() {
    let cluster = Cluster::up(2, 2);
    cluster.qmgr("set server node_timeout = 3");
    // A command that is repeated notes whether its first copy is still alive.
    let command = |number| {
        format!(
            "[ $PBS_NODENUM = 0 ] || {{ echo $$ | tee {number}.pid >>stuck.began; sleep 600; }}; \
         [ -e {number}.pid ] && kill -0 $(cat {number}.pid) 2>/dev/null && echo twice; echo {number}\n"
        )
    };
    cluster.write("commands", (1..=30).map(command).collect::<String>());
    let job = cluster.qsub("-f -l nodes=2:ppn=2 -d .", "pbsdsh --tasks commands");
    let stuck = cluster.wait_at("stuck");
    cluster.kill("n2");
    assert_eq!(cluster.finish(&job), Some(0));
    assert_eq!(cluster.sh("sort -n STDIN.o0").ok(), cluster.sh("seq 30").ok());
    assert!(!Cluster::is_alive(stuck));
}

#[test]
fn captured_output_includes_what_a_task_leaves_running() {
    let cluster = Cluster::up(2, 1);
    let job = cluster.qsub("-l nodes=2", "pbs_tmrsh n2 '(while kill -0 $$; do sleep 0.05; done 2>/dev/null; sleep 0.2; echo late) &'; echo after");
    assert_eq!(
        (cluster.finish(&job), cluster.read("STDIN.o0").as_str()),
        (Some(0), "late\nafter\n")
    );
}

#[test]
fn a_sisters_output_is_written_with_the_owners_rights_or_else_kept() {
    let cluster = Cluster::up(2, 1);
    // A write by anyone without root's rights clears the setuid bit.
    let job = cluster.qsub(
        "-l nodes=2 -d . -o plain -e /dev/null",
        "chmod u+sx plain; pbsdsh -n 1 sh -c 'echo far; echo far >&2'",
    );
    assert_eq!((cluster.finish(&job), cluster.attribute(&job, "comment")), (Some(0), None));
    assert_eq!(cluster.sh("cat plain; stat -c %a plain").ok(), "far\n700");

    let job = cluster.qsub("-l nodes=2 -o /dev/full", "pbsdsh -n 1 echo precious");
    assert_eq!(cluster.finish(&job), Some(0));
    let comment = cluster.attribute(&job, "comment").unwrap();
    assert_eq!(
        cluster.sh(&format!("cat {}", comment.rsplit(' ').next().unwrap())).ok(),
        "precious"
    );
}

#[test]
fn a_sister_whose_part_ends_while_its_mom_is_down_is_not_taken_for_lost() {
    let cluster = Cluster::up(2, 1);
    let (gate, private) = (cluster.work().join("gate"), cluster.dir().join("n2/mom_priv"));
    let epilogue = format!(
        "#!/bin/sh\necho $$ >{0}.began; until [ -e {0} ]; do sleep 0.05; done\n",
        gate.display()
    );
    cluster.write(private.join("epilogue.parallel"), epilogue);
    let job = cluster.qsub("-l nodes=n1+n2", "true");
    cluster.wait_at("gate");
    cluster.kill("n2");
    cluster.release("gate");
    wait_until("its shepherds to exit", || {
        let mut files = fs::read_dir(private.join("shepherds")).unwrap().flatten();
        !files.any(|file| file.path().extension().is_some_and(|kind| kind == "sock"))
    });
    cluster.restart("n2");
    assert_eq!((cluster.finish(&job), cluster.attribute(&job, "comment")), (Some(0), None));
}
