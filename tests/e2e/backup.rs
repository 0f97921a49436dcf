//! `torsion backup`, `torsion restore` and `torsion store export`.

use std::{fs, os::unix::fs::MetadataExt, thread};

use serde_json::{Value, json};
use torsion_proto::host;
use torsion_tests::{Cluster, is_root, parent_of, wait_until};

use crate::durability::{listed, stop_server};

fn export(cluster: &Cluster, source: &str) -> Vec<Value> {
    let lines = cluster.admin(&format!("torsion store export {source}")).ok();
    lines.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn a_backup_under_load_is_of_one_moment_and_only_for_managers() {
    let cluster = Cluster::up(1, 2);
    cluster.qmgr("set server keep_completed = 0");
    thread::scope(|scope| {
        let submit =
            "for job in $(seq 40); do (echo exit; seq $job 9000) | qsub -joe -o /dev/null; done";
        let submitter = scope.spawn(|| cluster.sh(submit).ok());
        while !submitter.is_finished() {
            cluster.admin("umask 0; torsion backup copy").ok();
            // Jobs move to history all the while, and each is in exactly one place.
            let jobs: Vec<_> =
                export(&cluster, "copy").into_iter().filter(|l| l["kind"] == "job").collect();
            let number = |job: &Value| job["id"].as_str()?.split('.').next()?.parse().ok();
            let mut numbers: Vec<usize> = jobs.iter().filter_map(number).collect();
            numbers.sort_unstable();
            assert_eq!(numbers, Vec::from_iter(0..jobs.len()));
            assert!(jobs.iter().all(|job| job["in_history"] == job["script"].is_null()));
        }
    });
    assert_eq!(fs::metadata(cluster.work().join("copy")).unwrap().mode() & 0o777, 0o600);
    if is_root() {
        cluster.qmgr(&format!("set server operators = {}@*", cluster.user.name));
        for command in ["torsion backup own", "torsion store export"] {
            cluster.sh(command).fails(1, "Unauthorized");
        }
        assert!(!cluster.work().join("own").exists());
    }
}

#[test]
fn a_restore_runs_no_job_again_and_gives_no_number_again() {
    let cluster = Cluster::up(1, 2);
    let counts = "echo $PBS_JOBID >>$PBS_O_WORKDIR/runs";
    let [lasting, ending] = ["lasting", "ending"].map(|gate| cluster.qsub_gated("", gate));
    cluster.wait_at("lasting");
    cluster.wait_at("ending");
    let (overtaken, waiting) = (cluster.qsub("", counts), cluster.qsub("-h", counts));
    let dependent = cluster.qsub(&format!("-W depend=afternotok:{ending} -h"), "true");
    cluster.admin("torsion backup - >copy").ok();

    cluster.release("ending");
    cluster.finish(&overtaken);
    let unknown = cluster.qsub_gated("", "unknown");
    let stray = cluster.wait_at("unknown");
    cluster.admin("torsion restore copy").fails(1, "stop it first");
    stop_server(&cluster);
    let report = cluster.admin("torsion restore - <copy").ok();
    let lines =
        ["Ended: job 1 ", "Held: job 2 ", "Lost: job 5 ", "had started", "Scheduling is off"];
    for line in lines {
        assert!(report.contains(line), "{report}");
    }
    assert_eq!(report.matches(": job ").count(), 3, "{report}");
    let kept = cluster.admin("cat $PBS_SERVER_HOME/server_priv/restore.log").ok();
    assert!(report.starts_with(&kept), "{kept}");

    cluster.restart("server");
    assert!(!listed(&cluster).contains(&unknown));
    cluster.qmgr("set server scheduling = true");
    wait_until("the job that the backup lacks to be killed", || !Cluster::is_alive(stray));
    assert_eq!(cluster.finish(&ending), Some(3));
    cluster.sh(&format!("qrls {waiting} {dependent}")).ok();
    assert_eq!(cluster.finish(&dependent), Some(0));
    cluster.release("lasting");
    assert_eq!([&waiting, &lasting].map(|job| cluster.finish(job)), [Some(0), Some(3)]);
    assert_eq!(cluster.state(&overtaken), "H");
    assert_eq!(cluster.read("runs"), format!("{overtaken}\n{waiting}\n"));
    assert_eq!(cluster.read("ending.began").lines().count(), 1);
    assert!(cluster.qsub("-h", "true").starts_with("2000000."));
}

#[test]
fn a_restored_run_of_which_nothing_tells_is_held_and_its_dependents_wait() {
    let cluster = Cluster::up(1, 2);
    let (job, unrepeatable) = (cluster.qsub_gated("", "gate"), cluster.qsub_gated("-r n", "once"));
    cluster.wait_at("gate");
    cluster.wait_at("once");
    let dependent = cluster.qsub(&format!("-W depend=afterany:{job}"), "true");
    cluster.admin("torsion backup copy").ok();
    cluster.release("gate");
    cluster.release("once");
    cluster.finish(&dependent);
    cluster.finish(&unrepeatable);
    stop_server(&cluster);
    cluster.admin("rm $PBS_SERVER_HOME/server_priv/accounting/*; torsion restore copy").ok();
    cluster.restart("server");
    cluster.qmgr("set server scheduling = true");
    cluster.wait_for_state(&job, "H");
    assert_eq!(cluster.finish(&unrepeatable), Some(-4));
    assert!(cluster.comment(&job).contains("nothing says how its run has ended"));
    assert_eq!((&*cluster.state(&dependent), cluster.lines_in("gate.began").len()), ("H", 1));
}

#[test]
fn a_job_that_runs_again_after_one_restore_is_not_ended_by_the_next() {
    let cluster = Cluster::up(1, 1);
    let job = cluster.qsub_gated("-h", "gate");
    let restore = || {
        stop_server(&cluster);
        let report = cluster.admin("torsion restore copy").ok();
        cluster.restart("server");
        cluster.qmgr("set server scheduling = true");
        report
    };
    cluster.admin("torsion backup copy").ok();
    cluster.release("gate");
    cluster.sh(&format!("qrls {job}")).ok();
    cluster.finish(&job);
    let ended = host::now();
    assert!(restore().contains("Held: job 0 "));

    wait_until("the next second", || host::now() > ended);
    cluster.admin(&format!("rm gate gate.began; qrls -h us {job}")).ok();
    let shepherd = parent_of(parent_of(cluster.wait_at("gate")));
    cluster.admin("torsion backup copy").ok();
    let report = restore();
    assert!(!report.contains(": job "), "{report}");
    assert_eq!(cluster.state(&job), "R");
    // Its node has shown since that it has the run, so this loss is an ordinary one.
    wait_until("the node", || cluster.sh("pbsnodes -l down").ok().is_empty());
    cluster.kill("n1");
    cluster.admin("rm $PBS_SERVER_HOME/../n1/mom_priv/shepherds/*").ok();
    cluster.restart("n1");
    assert_eq!(cluster.finish(&job), Some(-4));
    cluster.release("gate");
    wait_until("the forgotten shepherd to leave", || !Cluster::is_alive(shepherd));
}

#[test]
fn a_restore_that_is_broken_off_is_finished_by_the_next_start() {
    let cluster = Cluster::up(1, 1);
    let kept = cluster.qsub("-h", "true");
    cluster.admin("torsion backup copy").ok();
    cluster.qsub("-h", "true");
    // Before the new store is in place, and before its count of commits is.
    for undo in ["mv store store.ready; mv store.old-*/* .", "true"] {
        stop_server(&cluster);
        cluster
            .admin(
                "cd $PBS_SERVER_HOME/server_priv; rm -rf store.old-*; torsion restore $OLDPWD/copy",
            )
            .ok();
        let leave = "mv store.commit store/commit; mkdir store.draft-left";
        cluster.admin(&format!("cd $PBS_SERVER_HOME/server_priv; {leave}; {undo}")).ok();
        cluster.admin("torsion store check").fails(1, "broken off");
        cluster.restart("server");
        assert_eq!(listed(&cluster), [kept.clone()].into());
        assert!(!cluster.dir().join("server/server_priv/store.draft-left").exists());
    }
    assert!(cluster.read(cluster.dir().join("server/restarts.log")).contains("restore.log"));
}

#[test]
fn an_export_that_is_killed_leaves_no_copy_of_the_store() {
    let cluster = Cluster::up(1, 1);
    cluster.sh("seq 100000 | qsub -h").ok();
    // It has more to write than a pipe holds.
    let killed =
        "mkdir scratch; TMPDIR=$PWD/scratch sh -c 'echo $$ >pid; exec torsion store export' |
                  { read -r line; kill -9 $(cat pid); echo $line; }";
    assert!(cluster.admin(killed).stdout.contains(r#""export""#));
    assert_eq!(cluster.admin("ls -A scratch").ok(), "");
}

#[test]
fn a_bad_backup_is_refused_and_changes_nothing() {
    let cluster = Cluster::up(1, 1);
    let job = cluster.qsub("-h", "true");
    cluster.admin("torsion backup copy").ok();
    stop_server(&cluster);
    let whole = fs::read(cluster.work().join("copy")).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 4;
    let cut = &whole[..whole.len() - 1];
    for (bytes, why) in [(&flipped[..], "damaged"), (cut, "cut short"), (b"", "not a backup")] {
        cluster.write("bad", bytes);
        for command in ["restore", "store check", "store export"] {
            cluster.admin(&format!("torsion {command} bad")).fails(1, why);
        }
    }
    assert_eq!(
        cluster.admin("cd $PBS_SERVER_HOME/server_priv; echo store*").ok(),
        "store store.commit"
    );
    cluster.restart("server");
    assert_eq!(listed(&cluster), [job].into());

    let elsewhere = cluster.admin("torsion restore copy -d new --next-job-number 50").ok();
    assert!(
        elsewhere.contains("no accounting log") && elsewhere.contains("number 50."),
        "{elsewhere}"
    );
    assert!(cluster.admin("torsion store check -d new").ok().contains(" 1 jobs"));
}

#[test]
fn an_export_holds_the_jobs_with_their_scripts_and_no_key() {
    let cluster = Cluster::up(1, 1);
    let array = cluster.qsub("-h -t 1-2 -N 'größe' -l walltime=60 -v WORD=hush", "echo \"hi\"");
    cluster.sh(r"printf 'echo \377' | qsub -h").ok();
    let lines = export(&cluster, "");
    let kinds: Vec<_> = lines.iter().map(|line| line["kind"].as_str().unwrap()).collect();
    let kinds: Vec<_> = kinds.into_iter().filter(|kind| *kind != "usage").collect();
    assert_eq!(kinds, ["export", "server", "queue", "node", "job", "member", "member", "job"]);
    let job = lines.iter().find(|line| line["id"] == array[..]).unwrap();
    assert_eq!(
        [&job["script"], &job["variables"]["WORD"], &job["attributes"]["Resource_List.walltime"]],
        ["echo \"hi\"\n", "hush", "00:01:00"]
    );
    assert_eq!(job["attributes"]["Job_Name"], "größe");
    assert_eq!(lines.last().unwrap()["script"], json!(b"echo \xff"));
    assert!(!lines.iter().any(|line| line.to_string().contains("PRIVATE KEY")));
}
