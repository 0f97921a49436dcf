//! Jobs on one node.

use torsion_tests::User;

use super::*;

const A: &[&str] = &["a"];
/// Takes a little more than a second of CPU time.
const BURN: &str = r#"sh -c 'until [ $(cut -d" " -f14 /proc/$$/stat) -ge 110 ]; do i=0; while [ $((i += 1)) -lt 20000 ]; do :; done; done'"#;

#[test]
fn a_job_goes_on_through_holds_and_checkpoints_and_keeps_the_latest_images() {
    let Some(cluster) = cluster(1, 1) else { return };
    let job = start(&cluster, "-c enabled,depth=2", "./count a", A);
    checkpoint(&cluster, &job);
    for _ in 0..2 {
        hold(&cluster, &job);
        let other = cluster.qsub("", "true");
        assert_eq!(cluster.finish(&other), Some(0));
        release(&cluster, &job, A);
    }
    checkpoint(&cluster, &job);
    wait_until("older images to go", || images(&cluster, "n1/checkpoint") == "2.1.0 3.1.0");
    let listing = format!("ls {}/n1/checkpoint/{job}/3.1.0", cluster.dir().display());
    cluster.sh(&listing).fails(2, "Permission denied");
    finish_whole(&cluster, &job, A);
}

#[test]
fn a_job_has_its_files_its_exit_status_and_its_signals_back() {
    let Some(cluster) = cluster(1, 1) else { return };
    let script = r#"trap 'echo caught >&2' USR1 CONT
        echo in tmpdir >$TMPDIR/kept; echo in memory >/dev/shm/$$; echo deleted >gone; mkfifo $TMPDIR/fifo
        exec 3<gone 4<>$TMPDIR/fifo; rm gone; echo in a fifo >&4
        dd if=$TMPDIR/fifo of=$TMPDIR/copy oflag=nofollow iflag=fullblock bs=15 count=1 status=none &
        ./count a; echo more >&4; wait
        cat $TMPDIR/kept /dev/shm/$$ - $TMPDIR/copy <&3 >&2; kill -USR1 $$
        grep -q "^$$ " /proc/$$/stat && exit 7"#;
    let job = start(&cluster, "-c enabled", script, A);
    for _ in 0..2 {
        hold(&cluster, &job);
        release(&cluster, &job, A);
    }
    cluster.release("stop");
    let outcome = outcome_of(&cluster, &job);
    let said = "in tmpdir\nin memory\ndeleted\nin a fifo\nmore\ncaught\n";
    assert_eq!((outcome.status, outcome.stderr.as_str()), (7, said));
    assert_whole(&cluster, &outcome.stdout, A);
}

#[test]
fn a_signal_during_a_dump_reaches_the_job_afterwards() {
    let Some(cluster) = cluster(1, 1) else { return };
    let script = "trap 'touch caught' USR1; (trap '' USR1; ./count a) & wait; wait";
    let job = start(&cluster, "-c enabled", script, A);
    close_gate(&cluster, "dump");
    cluster.sh(&format!("qchkpt {job}")).ok();
    wait_at_gate(&cluster, "dump");
    cluster.sh(&format!("qsig -s USR1 {job}; qmsg -E heard {job}")).ok();
    wait_until("the node to have heard", || cluster.read("STDIN.e0") == "heard\n");
    open_gate(&cluster, "dump");
    wait_until("the signal", || cluster.work().join("caught").exists());
    assert_eq!(failure(&cluster, &job), None);
    assert!(cluster.attribute(&job, "checkpoint_name").is_some());
}

#[test]
fn a_job_is_never_frozen_in_the_middle_of_vfork() {
    let Some(cluster) = cluster(1, 1) else { return };
    cluster.write("vforks.c", include_str!("../c/vforks.c"));
    cluster.sh("cc -o vforks vforks.c").ok();
    let job = start(&cluster, "-c enabled", "./vforks & ./count a; wait", A);
    checkpoint(&cluster, &job);
    hold(&cluster, &job);
    release(&cluster, &job, A);
    finish_whole(&cluster, &job, A);
}

#[test]
fn what_a_job_wrote_after_its_last_image_is_written_only_once() {
    let Some(cluster) = cluster(1, 1) else { return };
    let options = "-c enabled -W on_node_failure=requeue";
    let job = start(&cluster, options, "./count b >own & ./count a; wait", A);
    checkpoint(&cluster, &job);
    for run in ["2", "3"] {
        wait_for_progress(&cluster, &job, A);
        let session = kill_shepherd(&cluster, &job);
        wait_until("the next run", || {
            let now = cluster.attribute(&job, "session_id");
            cluster.attribute(&job, "start_count").unwrap() == run
                && now.is_some_and(|now| now != session && now != "0")
        });
    }
    wait_for_progress(&cluster, &job, A);
    finish_whole(&cluster, &job, A);
    assert_whole(&cluster, &cluster.read("own"), &["b"]);
}

#[test]
fn walltime_and_cpu_time_add_up_over_the_runs() {
    let Some(cluster) = cluster(1, 1) else { return };
    let job = start(&cluster, "-c enabled -l walltime=600", &format!("{BURN}; ./count a"), A);
    hold(&cluster, &job);
    let seconds = |name: &str| {
        let time = cluster.attribute(&job, &format!("resources_used.{name}")).unwrap();
        time.split(':').fold(0, |sum, part| sum * 60 + part.parse::<u32>().unwrap())
    };
    release(&cluster, &job, A);
    hold(&cluster, &job);
    let limit = seconds("walltime") + 2;
    cluster.sh(&format!("qalter -l walltime={limit} {job}; qrls {job}")).ok();
    assert_eq!(cluster.finish(&job), Some(-11));
    assert!(seconds("cput") >= 1 && seconds("walltime") >= limit);
    let killed = outcome_of(&cluster, &job).stderr;
    assert!(killed.contains(&format!("exceeded limit {limit}")), "{killed}");
    wait_until_nothing_is_left(&cluster);
}

#[test]
fn a_job_moves_to_a_node_that_shares_its_images_and_survives_an_upgrade() {
    let Some(cluster) = cluster_with(2, 1, "$checkpoint_dir DIR/shared") else { return };
    let script = "pbsdsh ./count a; cat $PBS_NODEFILE >where; pbsdsh true";
    let job = start(&cluster, "-c enabled", script, A);
    let first = cluster.attribute(&job, "exec_host").unwrap().replace("/0", "");
    hold(&cluster, &job);
    let binary = cluster.binary().display().to_string();
    let upgrade =
        format!("cp {binary} {binary}.new; echo >>{binary}.new; mv {binary}.new {binary}");
    cluster.admin(&format!("{upgrade}; pbsnodes -o {first}")).ok();
    release(&cluster, &job, A);
    hold(&cluster, &job);
    release(&cluster, &job, A);
    finish_whole(&cluster, &job, A);
    assert_eq!(cluster.read("where"), if first == "n1" { "n2\n" } else { "n1\n" });
}

#[test]
fn an_image_in_the_owners_directory_is_restored_only_as_it_was_written() {
    let Some(cluster) = cluster(1, 1) else { return };
    let options = format!("-c enabled,depth=2,dir={}/images", cluster.work().display());
    let job = start(&cluster, &options, "./count a", A);
    checkpoint(&cluster, &job);
    hold(&cluster, &job);
    let [older, latest] = [1, 2].map(|sequence| format!("images/{job}.1.{sequence}.0.ckpt"));
    cluster.sh_as(&User::bob(), &format!("cat {latest}")).fails(1, "Permission denied");
    cluster.sh(&format!("mv {latest} genuine")).ok();
    cluster.admin("install -m 600 genuine closed").ok();
    for (mishap, complaint) in [
        (format!("cp {older} {latest}"), "it has been changed, or is another image"),
        (format!("head -c 3000000 genuine >{latest}"), "it has been changed"),
        (format!("ln -sf ../closed {latest}"), "Permission denied"),
    ] {
        cluster.sh(&mishap).ok();
        let why = release_in_vain(&cluster, &job);
        assert!(why.contains(complaint), "{why}");
    }
    cluster.sh(&format!("mv genuine {latest}")).ok();
    release(&cluster, &job, A);
    finish_whole(&cluster, &job, A);
    assert_eq!(cluster.sh("ls images").ok(), "");
}

#[test]
fn an_image_on_a_network_file_system_is_restored_elsewhere_and_removed_whole() {
    let Some(cluster) = cluster_with(2, 1, "$remote_checkpoint_dirs /tmp") else { return };
    let options = format!("-c enabled,depth=2,dir={}/images", cluster.work().display());
    let job = start(&cluster, &options, "./count a", A);
    let first = cluster.attribute(&job, "exec_host").unwrap().replace("/0", "");
    checkpoint(&cluster, &job);
    hold(&cluster, &job);
    cluster.admin(&format!("pbsnodes -o {first}")).ok();
    release(&cluster, &job, A);
    cluster.release("stop");
    assert_whole(&cluster, &outcome_of(&cluster, &job).ok(), A);
    wait_until("the images to go", || cluster.sh("ls images").ok().is_empty());
}

#[test]
fn staged_files_and_output_for_another_host_are_kept_from_run_to_run() {
    let Some(cluster) = cluster_with(1, 1, "$rcpcmd TOOLS/rcp") else { return };
    cluster.write(tools(&cluster).join("rcp"), "#!/bin/sh\nexec cp \"${1#far:}\" \"${2#far:}\"");
    cluster.write("input", "staged\n");
    let work = cluster.work().display().to_string();
    let options =
        format!("-d . -c enabled -o far:{work}/out -W stagein={work}/copy@far:{work}/input");
    let job = cluster.qsub(&options, "echo changed >>copy; ./count a; cat copy >&2");
    wait_until("the job to begin", || cluster.work().join("began").exists());
    for _ in 0..2 {
        hold(&cluster, &job);
        cluster.sh(&format!("qrls {job}")).ok();
        wait_until("it to be back", || {
            cluster.state(&job) == "R" && !cluster.comment(&job).contains("Being restored")
        });
    }
    cluster.release("stop");
    assert_eq!(
        (cluster.finish(&job), cluster.read("STDIN.e0")),
        (Some(0), "staged\nchanged\n".into())
    );
    assert_whole(&cluster, &cluster.read("out"), A);
    assert!(!cluster.work().join("copy").exists());
}

#[test]
fn output_for_another_host_from_before_a_rerun_is_kept_and_staged_files_go_with_a_held_job() {
    let Some(cluster) = cluster_with(1, 1, "$rcpcmd TOOLS/rcp") else { return };
    cluster.write(tools(&cluster).join("rcp"), "#!/bin/sh\nexec cp \"${1#far:}\" \"${2#far:}\"");
    cluster.write("input", "");
    let work = cluster.work().display().to_string();
    let options =
        format!("-d . -c enabled -o far:{work}/out -W stagein={work}/copy@far:{work}/input");
    let script = "echo began; echo >>runs
        until [ -e go ]; do sleep 0.03; done; echo went on; echo >>runs; sleep 1000";
    let job = cluster.qsub(&options, script);
    let reach = |lines| {
        wait_until("the job", || cluster.sh("touch runs; wc -l <runs").ok() == lines);
    };
    reach("1");
    cluster.admin(&format!("qrerun {job}")).ok();
    reach("2");
    hold(&cluster, &job);
    cluster.sh(&format!("touch go; qrls {job}")).ok();
    reach("3");
    hold(&cluster, &job);
    assert_eq!(cluster.read("out"), "began\nbegan\nwent on\n");
    assert!(cluster.work().join("copy").exists());
    cluster.sh(&format!("qdel {job}")).ok();
    wait_until_nothing_is_left(&cluster);
    assert!(!cluster.work().join("copy").exists() && cluster.work().join("input").exists());
}

#[test]
fn a_job_that_is_suspended_just_as_it_is_to_be_dumped_comes_back_at_work() {
    let Some(cluster) = cluster(1, 1) else { return };
    let job = start(&cluster, "-c enabled", "./count a", A);
    hold(&cluster, &job);
    close_gate(&cluster, "restore");
    cluster.sh(&format!("qrls {job}")).ok();
    wait_at_gate(&cluster, "restore");
    cluster.admin(&format!("qhold -h u {job} && qsig -s suspend {job}")).ok();
    open_gate(&cluster, "restore");
    wait_until_held(&cluster, &job);
    release(&cluster, &job, A);
    assert!(!cluster.comment(&job).contains("held"));
    finish_whole(&cluster, &job, A);
}

#[test]
fn the_limit_on_cpu_time_is_for_all_runs_together() {
    let Some(cluster) = cluster(1, 1) else { return };
    let script =
        format!("{BURN}; touch burnt; until [ -e go ]; do sleep 0.2; done; {BURN}; sleep 1000");
    let job = cluster.qsub("-d . -c enabled -l cput=2", &script);
    wait_until("the job to rest", || cluster.work().join("burnt").exists());
    hold(&cluster, &job);
    cluster.sh(&format!("touch go; qrls {job}")).ok();
    assert_eq!(cluster.finish(&job), Some(-12));
}

#[test]
fn a_job_that_asked_for_it_is_checkpointed_when_the_server_is_ended() {
    let Some(cluster) = cluster(1, 1) else { return };
    let job = start(&cluster, "-c shutdown", "./count a", A);
    let server = cluster.pid_of("server");
    cluster.admin("qterm -t immediate").ok();
    wait_until("the server to end", || !Cluster::is_alive(server));
    assert_eq!(images(&cluster, "n1/checkpoint"), "1.1.0");
    restart(&cluster, "server");
    wait_until("it to answer", || cluster.sh("qstat").status == 0);
    wait_for_progress(&cluster, &job, A);
    assert_eq!(cluster.attribute(&job, "start_count").unwrap(), "2");
    finish_whole(&cluster, &job, A);
}

#[test]
fn a_job_that_asked_for_it_is_checkpointed_when_the_cluster_is_shut_down() {
    let Some(cluster) = cluster_with(2, 1, "$criu TOOLS/criu") else { return };
    let job = start(&cluster, "-c shutdown -l nodes=2", "pbsdsh -n 1 ./count a", A);
    cluster.down().ok();
    assert_eq!(images(&cluster, "n2/checkpoint"), "1.1.1");
    cluster.start("");
    wait_for_progress(&cluster, &job, A);
    finish_whole(&cluster, &job, A);
}

#[test]
fn a_job_may_checkpoint_itself_on_a_signal() {
    let cluster = Cluster::up(1, 1);
    let script = r#"[ ! -e state ] || exec cat state
        trap 'echo saved >state; exit' USR1; echo a 1; echo a 2; while :; do sleep 0.03; done 2>/dev/null"#;
    let job = cluster.qsub("-d . -c signal=USR1,grace=100", script);
    wait_until("the job to begin", || output(&cluster, &job).contains("a 2"));
    hold(&cluster, &job);
    cluster.sh(&format!("qrls {job}")).ok();
    assert_eq!(outcome_of(&cluster, &job).stdout, "a 1\na 2\nsaved\n");
}

#[test]
fn a_sites_scripts_get_torques_arguments_and_a_directory_for_the_image() {
    if !can_checkpoint() {
        return;
    }
    let cluster = Cluster::up(2, 1);
    equip(&cluster);
    let work = cluster.work().display().to_string();
    let save = format!("#!/bin/sh\necho \"$@\" >{work}/dumped; cp {work}/state \"$5/$6\"");
    let load = format!(
        "#!/bin/sh\necho \"$@\" >{work}/restarted; cat \"$5/$6\" $TMPDIR/kept {work}/needed"
    );
    cluster.write(tools(&cluster).join("save"), save);
    cluster.write(tools(&cluster).join("load"), load);
    cluster.write(tools(&cluster).join("run"), "#!/bin/sh\nWRAPPED=wrapped exec \"$@\"");
    let config =
        "$checkpoint_script TOOLS/save\n$restart_script TOOLS/load\n$checkpoint_run_exe TOOLS/run";
    for node in ["n1", "n2"] {
        configure(&cluster, node, config);
        cluster.kill(node);
        restart(&cluster, node);
    }
    wait_until("the scripts", || cluster.sh("pbsnodes -a").ok().matches("=script").count() == 2);
    wait_until_able(&cluster, 2);

    let script = "echo kept >$TMPDIR/kept; echo $WRAPPED >state; echo before; sleep 1000";
    let job = cluster.qsub("-d . -c enabled -l nodes=n1", script);
    wait_until("the job to begin", || output(&cluster, &job) == "before\n");
    let session = wait_for("its session", || cluster.attribute(&job, "session_id"));
    hold(&cluster, &job);
    let why = release_in_vain(&cluster, &job);
    assert!(why.contains("$restart_script ended with status 1"), "{why}");
    cluster.sh(&format!("rm state; touch needed; qrls {job}")).ok();
    let outcome = outcome_of(&cluster, &job);
    assert_eq!(outcome.ok(), "before\nwrapped\nkept");
    let (user, part) =
        (&cluster.user.name, format!("{}/n1/checkpoint/{job}/1.1.0", cluster.dir().display()));
    let arguments = |part: &str| format!("{session} {job} {user} {user} {part} ckpt.{job}.1.1");
    assert_eq!(cluster.read("dumped"), format!("{} 0 1\n", arguments(&format!("{part}.draft"))));
    assert_eq!(cluster.read("restarted"), format!("{}\n", arguments(&part)));
    let wide = cluster.qsub("-c enabled -l nodes=2", "true");
    wait_until("the reason", || cluster.comment(&wide).contains("can checkpoint it"));
    wait_until_nothing_is_left(&cluster);
}

#[test]
fn only_a_job_that_asks_for_checkpoints_gets_namespaces() {
    let Some(cluster) = cluster(1, 1) else { return };
    let own = cluster.sh("readlink /proc/self/ns/pid /proc/self/ns/mnt").ok();
    for (options, is_shared) in [("-c enabled", false), ("", true)] {
        let job = cluster.qsub(options, "readlink /proc/self/ns/pid /proc/self/ns/mnt");
        assert_eq!(outcome_of(&cluster, &job).ok() == own, is_shared);
    }
    let deleted = start(&cluster, "-c enabled", "./count a", A);
    cluster.sh(&format!("qdel {deleted}")).ok();
    assert_eq!(cluster.finish(&deleted), Some(271));
}
