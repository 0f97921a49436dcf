//! Running it again, and at the wrong time.

use std::process::Stdio;

use torsion_proto::host::PidLock;
use torsion_tests::{Cluster, wait_until};

use super::{
    ids, reports, start_scheduling,
    torque::{Torque, fingerprint},
};

#[test]
fn nothing_comes_again_that_has_since_run_or_been_deleted_or_changed() {
    let cluster = Cluster::up(1, 1);
    let torque = Torque::beside(&cluster);
    torque.write("torque/server_priv/nodes", "n1 np=1\nspare\n");
    torque.write("torque/server_priv/node_status", "spare 1\n");
    torque.add(torque.job(1));
    torque.add(torque.job(2).held(1));
    torque.apply(&cluster).ok();
    cluster.qmgr("set server keep_completed = 0, job_history_days = 0");
    cluster.admin("qdel 2; pbsnodes -c spare; qmgr -c 'set queue main max_running = 5'").ok();
    cluster.write(cluster.dir().join("server/maui.cfg"), "BACKFILLPOLICY NONE\n");
    start_scheduling(&cluster);
    wait_until("the jobs to be forgotten", || {
        cluster.finish(&cluster.qsub("", "true"));
        ["1", "2"].iter().all(|job| cluster.admin(&format!("qstat {job}")).status != 0)
    });
    cluster.kill("server");
    cluster.restart("server");

    let settings = || {
        cluster
            .admin("qmgr -c 'print server' -c 'print node spare'; cat ../cluster/server/maui.cfg")
            .ok()
    };
    let before = settings();
    for outcome in [torque.plan(&cluster), torque.apply(&cluster)] {
        reports(outcome, 0, &["0 jobs, besides 2 brought earlier", "Settings   brought earlier"]);
    }
    assert_eq!(
        (settings(), ids(&cluster, "-s QHR"), cluster.read("ran")),
        (before, "".into(), "1\n".into())
    );
}

#[test]
fn a_run_that_is_killed_half_way_is_finished_by_the_next() {
    const JOBS: u32 = 1600;
    let cluster = Cluster::up(1, 1);
    let torque = Torque::beside(&cluster);
    let first = torque.job(1).held(1);
    torque.add(first.clone());
    for id in 2..=JOBS {
        torque
            .add_in_subdirectory(first.clone().numbered(id).after(&format!("afterok:{}", id - 1)));
    }
    // The command reads a script only when that job's turn comes, and waits there at a pipe.
    let script = torque.root.join("torque/server_priv/jobs/0/1200.old.example.org.SC");
    cluster.admin(&format!("mv {0} script && mkfifo {0}", script.display())).ok();
    let mut command = cluster.shell(&cluster.admin, &format!("exec {} --apply", torque.command()));
    let mut run = command.stdout(Stdio::null()).spawn().unwrap();
    wait_until("some jobs to come", || cluster.admin("qstat 1000").status == 0);
    run.kill().unwrap();
    run.wait().unwrap();
    cluster.kill("server");
    cluster.restart("server");

    cluster.admin(&format!("mv script {}", script.display())).ok();
    reports(torque.apply(&cluster), 0, &["600 jobs, besides 1000 brought earlier"]);
    assert_eq!(
        ids(&cluster, "-s H"),
        (1..=JOBS).map(|id| id.to_string()).collect::<Vec<_>>().join(" ")
    );
    assert!(cluster.attribute("1001", "depend").unwrap().starts_with("afterok:1000."));
    let queued = cluster.accounting().into_iter().filter(|record| record.starts_with("Q;"));
    assert_eq!(queued.count(), JOBS as usize);
}

#[test]
fn nothing_is_changed_while_torque_runs_or_a_file_cannot_be_used() {
    let cluster = Cluster::up(1, 1);
    let torque = Torque::beside(&cluster);
    torque.add(torque.job(1));
    torque.write("torque/pbs_environment", "LANG=C\n");
    let refuses = |wanted: &[&str]| {
        reports(torque.apply(&cluster), 1, &[wanted, &["Nothing was changed"]].concat());
        assert_eq!(ids(&cluster, ""), "");
        assert!(!cluster.dir().join("server/pbs_environment").exists());
        assert!(!cluster.admin("qmgr -c 'print server'").ok().contains("main"));
    };
    let daemon = PidLock::acquire(&torque.root.join("torque/server_priv/server.lock")).unwrap();
    refuses(&["Torque's pbs_server is running", "1 job,"]);
    drop(daemon);

    cluster.admin("chmod o+w old/torque/server_priv/jobs old/torque/pbs_environment").ok();
    refuses(&["others than root can change", "server_priv/jobs: ", "pbs_environment: "]);
    cluster.admin("chmod -R o-w old").ok();

    torque.write("maui/maui.cfg", "FSDEPTH many\n");
    torque.write("torque/server_priv/nodes", "n1\nn1\n");
    torque.write("torque/torque.cfg", "QSUBSLEEP long\n");
    torque.write("torque.qmgr", "Job ID  Name  User\n");
    refuses(&[
        "maui.cfg:1: error",
        "nodes, line 2",
        "torque.cfg:1",
        "torque.qmgr is not what qmgr",
    ]);
}

#[test]
fn a_copy_is_not_brought_into_a_home_that_is_still_torques() {
    let cluster = Cluster::unstarted(torsion_tests::User::admin());
    let torque = Torque::beside(&cluster);
    torque.write("torque/mom_priv/config", "$usecp *:/home /home\n");
    torque.write("own/mom_logs/20190301", "");
    let (root, before) = (torque.root.display(), fingerprint(&torque.root));
    let outcome = cluster.torsion(&format!("migrate {root}/torque --node -d {root}/own --apply"));
    reports(outcome, 1, &["/own is to be Torsion's home: move it aside"]);
    assert!(fingerprint(&torque.root) == before, "a home of Torque's has changed");
}
