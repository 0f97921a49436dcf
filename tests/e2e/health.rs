//! Health checks, load limits, a full spool, and momctl.

use std::{fs, path::PathBuf};

use torsion_tests::{Cluster, User, is_root, lacks, wait_for, wait_until};

/// Gives n1 these settings, and a check script with this body.
fn configure(cluster: &Cluster, settings: &str, check: &str) -> PathBuf {
    let private = cluster.dir().join("n1/mom_priv");
    let (script, work) = (private.join("check"), cluster.work());
    cluster.write(&script, format!("#!/bin/bash\nW={}\n{check}\n", work.display()));
    let config = format!("$node_check_script {}\n{settings}\n", script.display());
    cluster.write(private.join("config"), config);
    assert_eq!(cluster.admin("momctl -h n1 -r").ok(), "reconfig successful on n1");
    script
}

/// Waits for n1's state, and returns all that pbsnodes shows of it.
#[track_caller]
fn becomes(cluster: &Cluster, state: &str) -> String {
    wait_for(&format!("n1 to be {state}"), || {
        Some(cluster.sh("pbsnodes n1").ok())
            .filter(|shown| shown.contains(&format!(" state = {state}\n")))
    })
}

fn checks_made(cluster: &Cluster) -> usize {
    cluster.lines_in("checks").len()
}

#[test]
fn a_failing_check_takes_the_node_out_at_once_and_a_passing_one_brings_it_back() {
    let cluster = Cluster::up(1, 1);
    // No heartbeat comes while the test runs.
    cluster.qmgr("set server node_timeout = 80000");
    let running = cluster.qsub_gated("", "gate");
    cluster.wait_at("gate");
    let check = "sleep 3 & [ -e $W/broken ] && echo 'ERROR: no /home' && seq 100000; exit 1";
    configure(&cluster, "$status_update_time 1\n$down_on_error 1", check);
    cluster.write("broken", "");
    assert!(becomes(&cluster, "down,job-exclusive").contains("message=ERROR: no /home"));
    let waiting = cluster.qsub("", "true");
    cluster.release("gate");
    assert_eq!(cluster.finish(&running), Some(3));
    assert_eq!(cluster.state(&waiting), "Q");
    fs::remove_file(cluster.work().join("broken")).unwrap();
    assert_eq!(cluster.finish(&waiting), Some(0));
    assert!(!becomes(&cluster, "free").contains("ERROR"));
}

#[test]
fn a_check_that_fails_at_a_jobs_start_sends_the_job_elsewhere() {
    let cluster = Cluster::up(2, 1);
    let check = "echo >>$W/checks; [ -e $W/broken ] && echo ERROR bad disk";
    configure(&cluster, "$node_check_interval 0,jobstart,jobend", check);
    wait_until("momctl's check", || checks_made(&cluster) == 1);
    assert_eq!(cluster.finish(&cluster.qsub("-l nodes=n1", "true")), Some(0));
    wait_until("a check at the start and one at the end", || checks_made(&cluster) == 3);

    cluster.write("broken", "");
    let job = cluster.qsub("-h -o out", "cat $PBS_NODEFILE");
    cluster.admin(&format!("qrun -H n1 {job}")).ok();
    assert!(becomes(&cluster, "down").contains("ERROR bad disk"));
    wait_until("the job to be back", || cluster.state(&job) != "R");
    cluster.sh(&format!("qrls {job}")).ok();
    assert_eq!((cluster.finish(&job), cluster.read("out").as_str()), (Some(0), "n2\n"));
}

#[test]
fn a_hanging_check_holds_up_nothing_and_is_killed_at_its_limit() {
    let cluster = Cluster::up(1, 1);
    let hang = "sleep 1000 & echo $! >$W/check.began; wait";
    configure(&cluster, "$prologalarm 1\n$down_on_error 1", hang);
    let first = cluster.wait_at("check");
    assert!(becomes(&cluster, "down").contains("did not finish in 1 seconds"));
    wait_until("the check to die", || !Cluster::is_alive(first));
    configure(&cluster, "", "true");
    becomes(&cluster, "free");

    configure(&cluster, "", "echo $$ >$W/slow.began; until [ -e $W/slow ]; do sleep 0.05; done");
    let second = cluster.wait_at("slow");
    assert_eq!(cluster.finish(&cluster.qsub("", "exit 6")), Some(6));
    assert!(Cluster::is_alive(second));
    cluster.release("slow");
    wait_until("the check to end", || !Cluster::is_alive(second));
}

#[test]
fn a_check_that_others_could_change_is_not_run() {
    let cluster = Cluster::up(1, 1);
    let script =
        configure(&cluster, "$node_check_interval 0\n$down_on_error 1", "echo >>$W/checks");
    wait_until("momctl's check", || checks_made(&cluster) == 1);
    cluster.admin(&format!("chmod o+w {}; momctl -h n1 -C", script.display())).ok();
    assert!(becomes(&cluster, "down").contains("ERROR: cannot run the check"));
    assert_eq!(checks_made(&cluster), 1);
}

#[test]
fn a_check_finds_what_lbnl_nhc_looks_for_and_marks_the_node_as_it_does() {
    let cluster = Cluster::up(1, 1);
    let job = cluster.qsub_gated("", "gate");
    let shell = cluster.wait_at("gate");
    let check = format!(
        r#"PATH=$TORSION_BIN:$PATH
        for file in $PWD/jobs/*.JB; do grep -q '^<?xml' $file && sed -n 's,^ *<euser>\(.*\)</euser>$,\1,p' $file; done >$W/draft
        pid={shell}; until [[ $(ps -o args= -p $pid) =~ ^pbs_mom || $pid -le 1 ]]; do pid=$(($(ps -o ppid= -p $pid))); done
        [ $pid -gt 1 ] && echo descends >>$W/draft
        qmgr -c 'print server' | grep 'set server scheduling' >>$W/draft
        mv $W/draft $W/seen
        read name state note < <(pbsnodes -n -l all n1)
        if [ -e $W/mended ]; then
            [[ $state = *offline* && $note = NHC:* ]] && pbsnodes -c -N '' $name
        else
            pbsnodes -o -N 'NHC: no /home' $name; echo 'ERROR:  nhc:  Health check failed:  no /home'
        fi"#
    );
    configure(&cluster, "$node_check_interval 5,jobstart,jobend\n$down_on_error 1", &check);
    wait_until("the node to be out", || {
        cluster.sh("pbsnodes n1").ok().contains("Health check failed")
    });
    let listed = cluster.sh("pbsnodes -n -l all n1").ok();
    assert!(listed.contains("offline") && listed.ends_with("NHC: no /home"), "{listed}");
    let owner = &cluster.user.name;
    assert_eq!(cluster.read("seen"), format!("{owner}\ndescends\nset server scheduling = True\n"));
    cluster.write("mended", "");
    cluster.release("gate");
    assert_eq!(cluster.finish(&job), Some(3));
    assert!(!becomes(&cluster, "free").contains("NHC"));
}

#[test]
fn a_node_above_its_max_load_is_busy_and_gets_no_job() {
    let cluster = Cluster::up(1, 2);
    // The host has some load with this at work.
    let mut load = cluster.shell(&cluster.user, "exec nice -n 19 yes >/dev/null").spawn().unwrap();
    wait_until("some load", || !fs::read_to_string("/proc/loadavg").unwrap().starts_with("0.0"));
    load.kill().and_then(|()| load.wait()).unwrap();
    configure(&cluster, "$ideal_load 0.001\n$max_load 0.002", "true");
    becomes(&cluster, "busy");
    let job = cluster.qsub("", "true");
    assert_eq!(cluster.state(&job), "Q");
    configure(&cluster, "$ideal_load 90000\n$max_load 99000", "true");
    assert_eq!(cluster.finish(&job), Some(0));
}

#[test]
fn a_full_spool_takes_the_node_out_says_why_and_brings_it_back_by_itself() {
    if lacks("root", is_root()) {
        return;
    }
    let cluster = Cluster::up(1, 1);
    let (spool, config) =
        (cluster.dir().join("n1/spool"), cluster.dir().join("n1/mom_priv/config"));
    cluster.write(config, "$status_update_time 1\n");
    cluster.kill("n1");
    let mount = format!("mount -t tmpfs -o size=1m,mode=751 spool {}", spool.display());
    cluster.restart_by(&format!("unshare -m sh -c '{mount} && exec \"$@\"' sh"), "n1");
    assert_eq!(cluster.finish(&cluster.qsub("", "true")), Some(0));

    let filler = format!("/proc/{}/root{}/filler", cluster.pid_of("n1"), spool.display());
    fs::write(&filler, vec![1; 2 << 20]).unwrap_err();
    let job = cluster.qsub("", "exit 8");
    assert!(becomes(&cluster, "down").contains("the spool file system is full"));
    cluster.wait_for_state(&job, "Q");
    fs::remove_file(filler).unwrap();
    assert_eq!(cluster.finish(&job), Some(8));
}

#[test]
fn momctl_diagnoses_clears_reconfigures_and_stops_a_mom() {
    let cluster = Cluster::up(2, 2);
    let job = cluster.qsub_gated("-l nodes=n1:ppn=2", "gate");
    cluster.wait_at("gate");
    let (pid, home) = (cluster.pid_of("n1"), cluster.dir().join("n1"));
    let shown = cluster.admin("momctl -h n1 -p 30002 -d 0").ok();
    for part in [
        "\nHost: n1/",
        &format!("PID: {pid}\n"),
        &format!("job[{job}]  state=RUNNING"),
        "Count:     2\n",
    ] {
        assert!(shown.contains(part), "{part}: {shown}");
    }
    cluster.write("hosts", "\u{feff}n1\r\n# spare\r\nn2\r\n");
    let queried = format!(
        "          n1:         jobs = 'jobs={job}'\n          n2:         jobs = 'jobs='\nNode Summary:  2 Successful  0 Failed"
    );
    assert_eq!(cluster.admin("momctl -f hosts -q jobs").ok(), queried);
    assert_eq!(cluster.admin("momctl -h :ALL -q jobs").ok(), queried);
    let json = cluster.admin(&format!("momctl --home {} -d 0 --json", home.display())).ok();
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json["nodes"]["n1"]["jobs"][0]["id"], job);

    cluster.admin("momctl").fails(1, "no command specified");
    cluster.admin("momctl -h n9 -C").fails(1, "n9: cannot locate");
    cluster.admin("momctl -h n1 -q lodave").fails(1, "loadave");
    cluster.admin("momctl -h n1 -r /etc/passwd").fails(1, "put the settings there");
    cluster.admin(&format!("momctl -h n2 -c {job}")).fails(1, "is not on this node");
    cluster.write(home.join("mom_priv/config"), "\n$max_load lots\n");
    cluster.admin("momctl -h n1 -r mom_priv/config").fails(1, "line 2: $max_load");
    if is_root() {
        cluster.qmgr(&format!("set server operators += {}@*", User::bob().name));
        cluster.sh_as(&User::bob(), "momctl -h n1 -s").fails(1, "Must be run as root");
        cluster.sh(&format!("momctl --home {} -s", home.display())).fails(1, "Must be run as root");
    }

    assert_eq!(
        cluster.admin(&format!("momctl -h n1 -c {job}")).ok(),
        "job clear request successful on n1"
    );
    cluster.finish(&job);
    assert!(cluster.attribute(&job, "comment").unwrap().contains("with momctl"));
    assert_eq!(cluster.admin("momctl -h n1 -s").ok(), "shutdown request successful on n1");
    wait_until("the MOM to stop", || !Cluster::is_alive(pid));
    cluster.admin("momctl -h n1 -d 0").fails(1, "node n1 cannot be reached");
}

#[test]
fn a_hanging_check_ends_with_its_mom_or_else_with_the_next_ones_first_check() {
    let cluster = Cluster::up(1, 1);
    let hang = "sleep 1000 & for it in first second; do [ -e $W/$it.began ] || break; done
                echo $! >>$W/$it.began; wait";
    configure(&cluster, "", hang);
    let first = cluster.wait_at("first");
    wait_until("its note", || {
        fs::metadata(cluster.dir().join("n1/mom_priv/check.pid")).is_ok_and(|it| it.len() > 0)
    });
    cluster.kill("n1");
    cluster.restart("n1");
    let second = cluster.wait_at("second");
    wait_until("the old check to die", || !Cluster::is_alive(first));
    cluster.admin(&format!("kill {}", cluster.pid_of("n1"))).ok();
    wait_until("the new check to die", || !Cluster::is_alive(second));
}
