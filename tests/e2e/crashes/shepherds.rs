//! Shepherds that are killed or stand still, and records of theirs that cannot be read.

use std::{fs, path::PathBuf};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use torsion_proto::{frame, wire::shepherd::Record};
use torsion_tests::{Cluster, Disk, User, parent_of, wait_for, wait_until};

/// Of the job at this gate.
fn shepherd_at(cluster: &Cluster, gate: &str) -> Pid {
    parent_of(parent_of(cluster.wait_at(gate)))
}

/// The file of a shepherd on n1, once it says so.
fn await_record(cluster: &Cluster, says: impl Fn(&Record) -> bool) -> PathBuf {
    let is_it = |path: &PathBuf| {
        fs::read(path).and_then(|bytes| frame::read(&mut &bytes[..])).is_ok_and(|it| says(&it))
    };
    wait_for("a shepherd's record", || {
        let files = fs::read_dir(cluster.dir().join("n1/mom_priv/shepherds")).unwrap();
        files.flatten().map(|file| file.path()).find(is_it)
    })
}

/// Each copy between n1 and another host then waits at the gate `copy`.
fn stall_copies(cluster: &Cluster, more_config: &str) {
    let work = cluster.work().display().to_string();
    cluster.write("rcp", format!("#!/bin/sh\necho $$ >{work}/copy.began; exec sleep 600"));
    cluster.configure_node("n1", format!("$rcpcmd {work}/rcp\n{more_config}"));
}

fn state_of(pid: Pid) -> Option<char> {
    fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

#[test]
fn a_job_whose_shepherd_is_killed_is_ended_and_not_run_again() {
    for admin in [User::admin(), User::ann()] {
        let cluster = Cluster::up_as(admin, 1, 1);
        let job = cluster.qsub_gated("", "gate");
        let script = cluster.wait_at("gate");
        kill(parent_of(parent_of(script)), Signal::SIGKILL).unwrap();
        assert_eq!(cluster.finish(&job), Some(-4));
        assert!(!Cluster::is_alive(script));
        assert_eq!(cluster.finish(&cluster.qsub("", "true")), Some(0));
        assert_eq!(cluster.lines_in("gate.began").len(), 1);
    }
}

#[test]
fn a_stopped_shepherd_keeps_no_mom_from_starting() {
    let cluster = Cluster::up(1, 2);
    let job = cluster.qsub_gated("", "gate");
    let shepherd = shepherd_at(&cluster, "gate");
    kill(shepherd, Signal::SIGSTOP).unwrap();
    cluster.kill("n1");
    cluster.restart("n1");
    assert_eq!(cluster.finish(&cluster.qsub("", "true")), Some(0));
    kill(shepherd, Signal::SIGCONT).unwrap();
    cluster.release("gate");
    assert_eq!((cluster.finish(&job), cluster.lines_in("gate.began").len()), (Some(3), 1));
}

#[test]
fn a_shepherd_killed_while_it_delivers_has_written_the_exit_status_down() {
    let cluster = Cluster::up(1, 1);
    stall_copies(&cluster, "");
    let job = cluster.qsub("-j oe -o far:/out", "echo precious; exit 3");
    kill(parent_of(cluster.wait_at("copy")), Signal::SIGKILL).unwrap();
    assert_eq!(cluster.finish(&job), Some(3));
    let comment = cluster.attribute(&job, "comment").unwrap();
    assert_eq!(
        cluster.sh(&format!("cat {}", comment.rsplit(' ').next().unwrap())).ok(),
        "precious"
    );
}

#[test]
fn a_job_that_waits_in_a_stopped_shepherds_socket_is_not_started_a_second_time() {
    let cluster = Cluster::up(1, 1);
    let first = cluster.qsub_gated("", "gate");
    let shepherd = shepherd_at(&cluster, "gate");
    let second = cluster.qsub("", "echo >>$PBS_O_WORKDIR/runs");
    cluster.kill("server");
    cluster.release("gate");
    await_record(&cluster, |record| record.run.as_ref().is_some_and(|run| run.end.is_some()));
    wait_until("the shepherd to have told its MOM", || state_of(shepherd) == Some('S'));
    kill(shepherd, Signal::SIGSTOP).unwrap();
    cluster.restart("server");
    assert_eq!(cluster.finish(&first), Some(3));
    wait_until("the second job to start", || cluster.state(&second) != "Q");

    cluster.kill("n1");
    cluster.restart("n1");
    let log = || cluster.read(cluster.dir().join("n1/restarts.log"));
    wait_until("the MOM to wait, or to go on", || {
        log().matches("does not answer").count() > 1 || cluster.state(&second) == "C"
    });
    kill(shepherd, Signal::SIGCONT).unwrap();
    assert_eq!(cluster.finish(&second), Some(0));
    assert_eq!(cluster.finish(&cluster.qsub("", "true")), Some(0));
    cluster.down().ok();
    assert_eq!(cluster.read("runs"), "\n");
}

#[test]
fn a_job_keeps_its_status_if_its_shepherd_is_killed_while_its_processes_linger() {
    let cluster = Cluster::up(1, 1);
    cluster.qmgr("set server kill_delay = 600");
    let script = "cd $PBS_O_WORKDIR; trap '' TERM; sleep 600 & echo $$ >gate.began
                  until [ -e gate ]; do sleep 0.05; done; exit 3";
    let job = cluster.qsub("-W on_node_failure=requeue", script);
    let shepherd = shepherd_at(&cluster, "gate");
    cluster.release("gate");
    await_record(&cluster, |record| record.exit_status.is_some());
    kill(shepherd, Signal::SIGKILL).unwrap();
    assert_eq!(cluster.finish(&job), Some(3));
    assert_eq!(cluster.attribute(&job, "start_count").unwrap(), "1");
}

#[test]
fn results_that_a_killed_shepherd_has_not_staged_out_are_kept() {
    let cluster = Cluster::up(1, 1);
    let work = cluster.work().display().to_string();
    stall_copies(&cluster, &format!("$usecp *:{work} {work}\n$tmpdir {work}"));
    let script = "echo precious >$TMPDIR/result; echo $TMPDIR/result >$PBS_O_WORKDIR/place";
    let job = cluster.qsub("-W 'stageout=$TMPDIR/result@far:/results'", script);
    kill(shepherd_at(&cluster, "copy"), Signal::SIGKILL).unwrap();
    cluster.finish(&job);
    let place = cluster.lines_in("place").remove(0);
    let comment = cluster.comment(&job);
    assert!(comment.contains(&format!("is kept, starting with {place}")), "{comment}");
    assert_eq!(cluster.read(place), "precious\n");
}

#[test]
fn nothing_is_kept_of_a_job_whose_shepherd_is_killed_before_its_script() {
    let cluster = Cluster::up(1, 1);
    stall_copies(&cluster, &format!("$tmpdir {}", cluster.work().display()));
    let job =
        cluster.qsub("-W 'stagein=$TMPDIR@far:/in' -W 'stageout=$TMPDIR/out@far:/out'", "true");
    let shepherd = shepherd_at(&cluster, "copy");
    cluster.sh(&format!("touch {job}/half")).ok();
    kill(shepherd, Signal::SIGKILL).unwrap();
    cluster.finish(&job);
    assert!(!cluster.work().join(job).exists());
}

#[test]
fn a_run_whose_record_cannot_be_read_is_lost_and_not_started_again() {
    let cluster = Cluster::up(1, 1);
    let job = cluster.qsub_gated("", "gate");
    let (script, shepherd) = (cluster.wait_at("gate"), shepherd_at(&cluster, "gate"));
    let record = await_record(&cluster, |record| record.run.is_some());
    cluster.kill("n1");
    kill(shepherd, Signal::SIGKILL).unwrap();
    wait_until("the shepherd to die", || !Cluster::is_alive(shepherd));
    fs::write(record, [0xff; 20]).unwrap();
    cluster.restart("n1");
    assert_eq!(cluster.finish(&job), Some(-4));
    cluster.release("gate");
    wait_until("the script to be gone", || !Cluster::is_alive(script));
    assert_eq!(cluster.finish(&cluster.qsub("", "true")), Some(0));
    assert_eq!(cluster.lines_in("gate.began").len(), 1);
}

#[test]
fn a_process_that_outlasts_sigkill_keeps_its_core_and_no_mom_from_starting() {
    if Disk::is_out_of_reach() {
        return;
    }
    let cluster = Cluster::up(1, 2);
    cluster.sh("mkdir stuck; touch stuck/file").ok();
    let disk = Disk::in_place_of(cluster.work().join("stuck"), &cluster.work().join("disk"));
    let frozen = disk.freeze();
    let job = cluster.qsub("", "cd $PBS_O_WORKDIR; echo $$ >gate.began; echo >stuck/file");
    let (script, shepherd) = (cluster.wait_at("gate"), shepherd_at(&cluster, "gate"));
    wait_until("the job to hang", || state_of(script) == Some('D'));
    cluster.kill("n1");
    kill(shepherd, Signal::SIGKILL).unwrap();
    cluster.restart("n1");
    assert_eq!(cluster.finish(&cluster.qsub("", "true")), Some(0));
    assert_eq!(cluster.state(&job), "R");
    drop(frozen);
    assert_eq!(cluster.finish(&job), Some(-4));
}
