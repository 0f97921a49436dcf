//! `torsion up` and `torsion down`. The binary is always a copy, outside the checkout.

use std::{fs, os::unix::fs::MetadataExt};

use torsion_tests::{Cluster, Outcome, User, is_root, lacks, wait_until};

#[test]
fn up_with_a_command_runs_it_on_a_cluster_and_leaves_nothing() {
    let cluster = Cluster::unstarted(User::ann());
    let script = "echo $PBS_SERVER_HOME; job=$(echo hostname | qsub)\n\
                  until qstat -f $job | grep -q exit_status; do sleep 0.02; done; exit 5";
    cluster.write("session", script);
    let outcome = cluster.torsion("up -- sh session");
    assert_eq!((outcome.status, outcome.stderr.as_str()), (5, ""));
    assert_eq!(cluster.read("STDIN.o0"), fs::read_to_string("/proc/sys/kernel/hostname").unwrap());
    assert!(outcome.stdout.starts_with('/') && !fs::exists(outcome.stdout.trim()).unwrap());
}

#[test]
fn down_ends_running_jobs_and_the_next_up_finds_the_rest() {
    let cluster = Cluster::up(2, 1);
    let running = ["a", "b"].map(|gate| (cluster.qsub_gated("", gate), cluster.wait_at(gate)));
    let queued = cluster.qsub("-l nodes=2", "true");
    let daemons = ["server", "n1"].map(|daemon| cluster.pid_of(daemon));
    cluster
        .torsion(&format!("up --dir {} --detach", cluster.dir().display()))
        .fails(1, "already running");
    cluster.kill("n2");
    cluster.configure_node("n2", "$usecp mistyped");
    cluster.down().ok();
    assert!(!running.iter().any(|&(_, pid)| Cluster::is_alive(pid)));
    wait_until("the daemons to exit", || !daemons.into_iter().any(Cluster::is_alive));
    cluster.sh("qstat").fails(111, "cannot connect to server");

    cluster.configure_node("n2", "");
    cluster.start("");
    assert_eq!(cluster.finish(&queued), Some(0));
    for (job, _) in running {
        assert_eq!(cluster.finish(&job), Some(271));
        assert!(cluster.attribute(&job, "comment").unwrap().contains("shut down"));
    }
}

#[test]
fn a_cluster_works_at_a_long_path_with_spaces_and_its_commands_find_it() {
    let cluster = Cluster::unstarted(User::ann());
    let directory = format!("{}/it is {}", cluster.work().display(), "long".repeat(40));
    let script = format!(
        "unset PBS_SERVER_HOME; job=$(echo 'qstat -B >/dev/null && echo fine' | '{directory}/bin/qsub' -j oe)\n\
         until qstat -f $job | grep -q exit_status; do sleep 0.02; done"
    );
    cluster.write("session", script);
    cluster.torsion(&format!("up --dir '{directory}' -- sh session")).ok();
    assert_eq!(cluster.read("STDIN.o0"), "fine\n");
}

#[test]
fn a_second_daemon_in_one_home_is_refused() {
    let cluster = Cluster::up(1, 1);
    let holder = format!("process {} already holds", cluster.pid_of("server"));
    cluster.admin("pbs_server -D -d $PBS_SERVER_HOME").fails(1, &holder);
    assert_eq!(cluster.finish(&cluster.qsub("", "true")), Some(0));
}

#[test]
fn roots_cluster_serves_everyone_and_a_users_cluster_only_that_user() {
    if lacks("root", is_root()) {
        return;
    }
    let shared = Cluster::up(1, 3);
    for (number, user) in [User::ann(), User::bob(), User::admin()].iter().enumerate() {
        shared.finish(&shared.sh_as(user, "echo 'id -un' | qsub").ok());
        assert_eq!(shared.read(format!("STDIN.o{number}")).trim(), user.name);
    }
    let own = Cluster::up_as(User::ann(), 1, 1);
    own.sh_as(&User::bob(), "echo true | qsub").fails(111, "Permission denied");
    own.sh_as(&User::admin(), "echo true | qsub").fails(159, "serves only the user who started it");
    shared
        .torsion(&format!("down --dir {}", own.dir().display()))
        .fails(1, "belongs to another user");
}

#[test]
fn the_readmes_first_command_shows_a_jobs_output() {
    let cluster = Cluster::unstarted(User::ann());
    cluster.write("try", include_str!("../../deploy/try"));
    let mut command = cluster.admin.command(cluster.work().join("try"));
    let shown = Outcome::of(command.env("TORSION", cluster.binary())).ok();
    assert!(
        shown.contains(" C batch") && shown.ends_with("with 4 cores:\n      2 n1\n      2 n2"),
        "{shown}"
    );
}

#[test]
fn up_neither_overwrites_nor_opens_a_directory_in_use_and_names_an_unsafe_place() {
    if lacks("root", is_root()) {
        return;
    }
    let cluster = Cluster::unstarted(User::admin());
    let prepare = "mkdir -m 700 private; echo secret >private/notes; mkdir used anns; echo mine >used/env; chown torsion-ann anns";
    Outcome::of(cluster.admin.command("sh").args(["-c", prepare]).current_dir(cluster.work())).ok();
    cluster.torsion("up --dir used -- true").fails(1, "used/env is in the way");
    cluster.torsion("up --dir anns/cluster -- true").fails(0, "anns can tamper with these daemons");
    cluster.torsion("up --dir private -- true").fails(0, "private is closed to them");
    assert_eq!(cluster.read("used/env"), "mine\n");
    assert_eq!(fs::metadata(cluster.work().join("private")).unwrap().mode() & 0o777, 0o700);
}
