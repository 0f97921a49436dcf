//! Checkpoints, with a real CRIU.

mod crashes;
mod failures;
mod parallel;
mod single;

use std::{
    fs,
    path::{Path, PathBuf},
};

use torsion_tests::{Cluster, is_installed, is_root, lacks, number_of, wait_for, wait_until};

use crate::tasks::outcome_of;

/// Counts, under the name that is its argument, until there is a file `stop`.
const COUNT: &str = r#"#!/bin/sh
echo "$1" >>began
i=0
until [ -e stop ]; do i=$((i + 1)); echo "$1 $i"; sleep 0.03; done
echo "$1 reached $i"
"#;

/// Waits at its gate, if that is closed, and then runs the real program.
const GATED: &str = r#"#!/bin/sh
gate=$(dirname "$0")/GATE
[ ! -e "$gate.closed" ] || touch "$gate.reached"
while [ -e "$gate.closed" ]; do sleep 0.03; done
exec REAL "$@"
"#;

fn criu() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("criu/criu")
}

fn can_checkpoint() -> bool {
    !lacks(
        "root, nft and the CRIU that tests/run builds",
        is_root() && is_installed("nft") && criu().exists(),
    )
}

/// Its nodes find `criu` and `nft` behind the gates `dump`, `restore` and `nft`.
pub fn cluster(nodes: u32, slots: u32) -> Option<Cluster> {
    cluster_with(nodes, slots, "")
}

fn cluster_with(nodes: u32, slots: u32, config: &str) -> Option<Cluster> {
    let cluster = can_checkpoint().then(|| Cluster::up(nodes, slots))?;
    equip(&cluster);
    for node in (1..=nodes).map(|number| format!("n{number}")) {
        configure(&cluster, &node, config);
        cluster.kill(&node);
        restart(&cluster, &node);
    }
    wait_until_able(&cluster, nodes);
    Some(cluster)
}

fn tools(cluster: &Cluster) -> PathBuf {
    cluster.dir().join("tools")
}

fn equip(cluster: &Cluster) {
    fs::create_dir(tools(cluster)).unwrap();
    let nft = cluster.admin("command -v nft").ok();
    for (name, gate, real) in [("criu", "$1", criu().to_str().unwrap()), ("nft", "nft", &nft)] {
        cluster.write(tools(cluster).join(name), GATED.replace("GATE", gate).replace("REAL", real));
    }
    cluster.write("count", COUNT);
}

/// `TOOLS` and `DIR` stand for those directories.
fn configure(cluster: &Cluster, node: &str, lines: &str) {
    let lines = lines.replace("TOOLS", tools(cluster).to_str().unwrap());
    let lines = lines.replace("DIR", cluster.dir().to_str().unwrap());
    let path = cluster.dir().join(node).join("mom_priv/config");
    fs::write(&path, format!("{}{lines}\n", fs::read_to_string(&path).unwrap_or_default()))
        .unwrap();
}

fn restart(cluster: &Cluster, daemon: &str) {
    cluster.restart_by(&format!("PATH={}:$PATH", tools(cluster).display()), daemon);
}

fn wait_until_able(cluster: &Cluster, nodes: u32) {
    wait_until("the nodes to be able to checkpoint", || {
        let listing = cluster.sh("pbsnodes -a").ok();
        let able = ["checkpoint=criu", "checkpoint=script"].map(|way| listing.matches(way).count());
        able.iter().sum::<usize>() == nodes as usize && !listing.contains("down")
    });
}

fn close_gate(cluster: &Cluster, gate: &str) {
    let _ = fs::remove_file(tools(cluster).join(format!("{gate}.reached")));
    fs::write(tools(cluster).join(format!("{gate}.closed")), "").unwrap();
}

fn wait_at_gate(cluster: &Cluster, gate: &str) {
    wait_until("a step to begin", || tools(cluster).join(format!("{gate}.reached")).exists());
}

fn open_gate(cluster: &Cluster, gate: &str) {
    fs::remove_file(tools(cluster).join(format!("{gate}.closed"))).unwrap();
}

fn output(cluster: &Cluster, job: &str) -> String {
    let number = number_of(job);
    fs::read_to_string(cluster.work().join(format!("STDIN.o{number}"))).unwrap_or_default()
}

/// Returns once each of these counters has written more.
#[track_caller]
fn wait_for_progress(cluster: &Cluster, job: &str, names: &[&str]) {
    let lines = |name: &&str| output(cluster, job).matches(&format!("{name} ")).count();
    let before: Vec<_> = names.iter().map(lines).collect();
    wait_until("the job to go on", || {
        assert!(!"CH".contains(&cluster.state(job)), "{}", cluster.comment(job));
        names.iter().map(lines).zip(&before).all(|(now, before)| now > before + 1)
    });
}

/// Submits a script, and returns once these counters of its are at work.
#[track_caller]
fn start(cluster: &Cluster, options: &str, script: &str, names: &[&str]) -> String {
    let job = cluster.qsub(&format!("-d . {options}"), script);
    wait_for_progress(cluster, &job, names);
    job
}

fn failure(cluster: &Cluster, job: &str) -> Option<String> {
    Some(cluster.comment(job)).filter(|comment| comment.contains("Checkpoint failed"))
}

/// Returns once the image counts.
#[track_caller]
fn checkpoint(cluster: &Cluster, job: &str) {
    let before = cluster.attribute(job, "checkpoint_name");
    cluster.sh(&format!("qchkpt {job}")).ok();
    wait_until("a new image", || {
        assert_eq!(failure(cluster, job), None);
        cluster.attribute(job, "checkpoint_name") != before
    });
}

#[track_caller]
fn hold(cluster: &Cluster, job: &str) {
    cluster.sh(&format!("qhold {job}")).ok();
    wait_until_held(cluster, job);
}

#[track_caller]
fn wait_until_held(cluster: &Cluster, job: &str) {
    wait_until("the job to be held", || {
        assert_eq!(failure(cluster, job), None);
        cluster.state(job) == "H"
    });
}

#[track_caller]
fn release(cluster: &Cluster, job: &str, names: &[&str]) {
    cluster.sh(&format!("qrls {job}")).ok();
    wait_for_progress(cluster, job, names);
}

/// Returns the job's comment, once it is held again.
#[track_caller]
fn release_in_vain(cluster: &Cluster, job: &str) -> String {
    let runs = || cluster.attribute(job, "start_count");
    let before = runs();
    cluster.sh(&format!("qrls {job}")).ok();
    wait_until("a run that is held again", || runs() != before && cluster.state(job) == "H");
    wait_for("the reason", || Some(cluster.comment(job)).filter(|why| why.contains("not restored")))
}

/// That of the first node. Returns the job's session id.
fn kill_shepherd(cluster: &Cluster, job: &str) -> String {
    let session = wait_for("its session", || cluster.attribute(job, "session_id"));
    let parent = |pid: &str| cluster.admin(&format!("cut -d' ' -f4 /proc/{pid}/stat")).ok();
    let (init, home) = (parent(&session), cluster.dir().display().to_string());
    let shepherd = parent(&init);
    assert!(fs::read_to_string(format!("/proc/{shepherd}/cmdline")).unwrap().contains(&home));
    cluster.admin(&format!("kill -KILL {shepherd}")).ok();
    session
}

/// The parts of images, and anything else, in a node's directory.
fn images(cluster: &Cluster, store: &str) -> String {
    let store = cluster.dir().join(store).display().to_string();
    cluster
        .admin(&format!("find {store} -mindepth 2 -maxdepth 2 -printf '%f\n' | sort | xargs"))
        .ok()
}

/// Each counter began once and has no number missing or twice, and nothing else was written.
#[track_caller]
fn assert_whole(cluster: &Cluster, output: &str, names: &[&str]) {
    let mut expected_lines = 0;
    for name in names {
        let own: Vec<_> =
            output.lines().filter_map(|l| l.strip_prefix(&format!("{name} "))).collect();
        let numbers = (1..own.len()).map(|number| number.to_string());
        let expected: Vec<_> =
            numbers.chain([format!("reached {}", own.len().max(1) - 1)]).collect();
        assert_eq!(own, expected, "of {name}");
        assert_eq!(cluster.read("began").lines().filter(|line| line == name).count(), 1);
        expected_lines += own.len();
    }
    assert_eq!(output.lines().count(), expected_lines, "{output}");
}

/// Lets the counters stop, and sees that the job ends as if nothing had happened.
#[track_caller]
fn finish_whole(cluster: &Cluster, job: &str, names: &[&str]) {
    cluster.release("stop");
    assert_whole(cluster, &outcome_of(cluster, job).ok(), names);
    wait_until_nothing_is_left(cluster);
}

#[track_caller]
fn wait_until_nothing_is_left(cluster: &Cluster) {
    let dir = cluster.dir().display().to_string();
    let images = format!("ls -d {dir}/*/checkpoint/* {dir}/shared/* 2>/dev/null");
    wait_until("the images to be removed", || cluster.admin(&images).stdout.is_empty());
    let tables = cluster.admin("nft list tables").ok();
    let shepherds = cluster.admin(&format!("ls {dir}/*/mom_priv/shepherds")).ok();
    let mut ids = shepherds.lines().filter_map(|file| file.strip_suffix(".run"));
    assert_eq!(ids.find(|id| tables.contains(id)), None);
}
