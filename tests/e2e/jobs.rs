//! What a job finds when it runs, and how it ends.

use std::fs;

use nix::unistd::Pid;
use torsion_tests::{Cluster, User, is_root, lacks, wait_until};

#[test]
fn a_job_gets_torques_environment() {
    let cluster = Cluster::up(2, 4);
    let script =
        "#!/bin/sh\necho \"$PWD $# $2 $(umask)\"; env; cat $PBS_NODEFILE; command -v qstat";
    let job =
        cluster.qsub("-N env -l nodes=2:ppn=2,walltime=600 -v FOO=bar -F \"x 'y;z'\"", script);
    assert_eq!(cluster.finish(&job), Some(0));
    assert_eq!(cluster.read("env.e0"), "");
    let output = cluster.read("env.o0");
    let (user, host) = (&cluster.user, job.split_once('.').unwrap().1);
    assert!(output.starts_with(&format!("{} 2 y;z 0077\n", user.home.display())), "{output}");
    assert!(
        output.ends_with(&format!("n1\nn1\nn2\nn2\n{}/bin/qstat\n", cluster.dir().display())),
        "{output}"
    );
    for line in [
        "FOO=bar",
        "ENVIRONMENT=BATCH",
        "PBS_ENVIRONMENT=PBS_BATCH",
        "PBS_JOBNAME=env",
        "PBS_NODENUM=0",
        "PBS_NP=4",
        "PBS_NUM_NODES=2",
        "PBS_NUM_PPN=2",
        "PBS_O_LANG=C",
        "PBS_O_QUEUE=batch",
        "PBS_QUEUE=batch",
        "PBS_TASKNUM=1",
        "PBS_WALLTIME=600",
        &format!("PBS_JOBID={job}"),
        &format!("PBS_O_HOST={host}"),
        &format!("PBS_O_SERVER={host}"),
        &format!("PBS_O_WORKDIR={}", cluster.work().display()),
        &format!("PBS_O_HOME={}", user.home.display()),
        &format!("USER={}", user.name),
    ] {
        assert!(output.lines().any(|own| own == line), "no {line} in {output}");
    }
}

#[test]
fn a_job_runs_as_its_owner_with_all_groups_and_nothing_of_the_daemons() {
    if lacks("root", is_root()) {
        return;
    }
    let cluster = Cluster::up(1, 2);
    let script = "id -un; id -gn; id -Gn | tr ' ' '\\n' | sort | xargs; grep -E '^(CapEff|SigBlk)' /proc/self/status; ls /proc/self/fd | xargs";
    for (options, group) in [("", "torsion-ann"), ("-W group_list=torsion-lab", User::PROJECT)] {
        cluster.finish(&cluster.qsub(&format!("-o id {options}"), script));
        let none = "0000000000000000";
        let expected = format!(
            "torsion-ann\n{group}\ntorsion-ann torsion-lab\nSigBlk:\t{none}\nCapEff:\t{none}\n0 1 2 3\n"
        );
        assert_eq!(cluster.read("id"), expected);
    }
    assert_eq!(cluster.sh("stat -c '%U %a' id").ok(), "torsion-ann 600");
}

#[test]
fn the_shell_is_a_login_shell_unless_the_node_says_otherwise() {
    let cluster = Cluster::up(1, 2);
    let parent = || {
        let job = cluster.qsub(
            "-S /bin/bash -o parent",
            "#!/bin/sh\nhead -zn1 /proc/$PPID/cmdline; command -v qsub >/dev/null",
        );
        assert_eq!(cluster.finish(&job), Some(0));
        cluster.read("parent")
    };
    assert_eq!(parent(), "-bash\0");
    cluster.configure_node("n1", "$source_login_batch false\n");
    assert_eq!(parent(), "pbs_mom\0");
    assert_eq!(cluster.finish(&cluster.qsub("", "exit 7")), Some(7), "a script with no #! line");
}

#[test]
fn each_way_of_ending_has_torques_exit_status() {
    let cluster = Cluster::up(1, 8);
    cluster.sh("mkdir gone").ok();
    let homeless = cluster.qsub("-h -d gone -e ../homeless -o /dev/null", "true");
    cluster.sh(&format!("rmdir gone; qrls {homeless}")).ok();
    let jobs = [
        ("", "exit 255", 255),
        ("", "#!/bin/sh\nkill -KILL $$", 137),
        ("", "#!/nosuch\ntrue", 127),
        ("-S /nosuch -e no-shell", "true", 254),
    ];
    for (job, status) in
        jobs.map(|(options, script, status)| (cluster.qsub(options, script), status))
    {
        assert_eq!(cluster.finish(&job), Some(status));
    }
    assert!(cluster.read("no-shell").starts_with("PBS: exec of shell '/nosuch' failed"));
    assert_eq!(cluster.finish(&homeless), Some(-1));
    assert!(
        cluster.attribute(&homeless, "comment").unwrap().contains("cannot change to directory")
    );
}

/// Leaves a process in a session of its own that ignores SIGTERM.
const STRAY: &str = "cd $PBS_O_WORKDIR; setsid sh -c 'trap \"\" TERM; echo $$ >stray; exec sleep 600' &\n\
                     until [ -s stray ]; do sleep 0.01; done";

fn stray(cluster: &Cluster) -> Pid {
    Pid::from_raw(cluster.read("stray").trim().parse().unwrap())
}

#[test]
fn walltime_ends_every_process_and_says_so() {
    let cluster = Cluster::up(1, 1);
    cluster.qmgr("set server kill_delay = 0");
    let job = cluster.qsub("-l walltime=3", &format!("{STRAY}; sleep 600"));
    assert_eq!(cluster.finish(&job), Some(-11));
    assert!(!Cluster::is_alive(stray(&cluster)));
    let stderr = cluster.read("STDIN.e0");
    assert!(
        stderr.starts_with("=>> PBS: job killed: walltime ")
            && stderr.contains(" exceeded limit 3\n"),
        "{stderr}"
    );
    assert!(cluster.attribute(&job, "comment").unwrap().contains("exceeded limit 3"));
    assert_eq!(cluster.finish(&cluster.qsub("", "true")), Some(0), "the next job in that place");
}

#[test]
fn what_a_job_leaves_behind_is_ended_with_or_without_root() {
    for admin in [User::admin(), User::ann()] {
        let cluster = Cluster::up_as(admin, 1, 1);
        cluster.qmgr("set server kill_delay = 0");
        assert_eq!(cluster.finish(&cluster.qsub("", STRAY)), Some(0));
        assert!(!Cluster::is_alive(stray(&cluster)));
        for directory in ["aux", "spool", "mom_priv/jobs"] {
            assert_eq!(fs::read_dir(cluster.dir().join("n1").join(directory)).unwrap().count(), 0);
        }
    }
}

#[test]
fn a_job_has_a_cgroup_of_its_own_that_does_not_outlive_the_cluster() {
    let mounts = fs::read_to_string("/proc/mounts").unwrap();
    let mount = mounts
        .lines()
        .find(|line| line.contains(" cgroup2 rw"))
        .and_then(|line| line.split(' ').nth(1));
    if lacks("root and cgroup version 2", is_root() && mount.is_some()) {
        return;
    }
    let cluster = Cluster::up(1, 2);
    let cgroups = ["a", "b"].map(|gate| {
        cluster.qsub_gated("", gate);
        let listed = fs::read_to_string(format!("/proc/{}/cgroup", cluster.wait_at(gate))).unwrap();
        mount.unwrap().to_owned()
            + listed.lines().find_map(|line| line.strip_prefix("0::")).unwrap()
    });
    assert_ne!(cgroups[0], cgroups[1]);
    assert!(
        cgroups.iter().all(|cgroup| cgroup.contains("/torsion.") && fs::exists(cgroup).unwrap())
    );
    cluster.down().ok();
    assert!(cgroups.iter().all(|cgroup| !fs::exists(cgroup).unwrap()));
}

#[test]
fn usage_is_the_same_in_qstat_and_in_the_one_end_record() {
    let cluster = Cluster::up(1, 2);
    let burn = "awk 'BEGIN { s = sprintf(\"%4000s\", \"\"); for (i = 0; i < 10000; i++) a[i] = s i }'\n(ulimit -t 2; while :; do :; done) 2>/dev/null; exit 4";
    let job = cluster.qsub("-N burn -A lab", burn);
    assert_eq!(cluster.finish(&job), Some(4));
    let used = |resource| cluster.attribute(&job, &format!("resources_used.{resource}")).unwrap();
    let cput: u32 = used("cput").strip_prefix("00:00:").unwrap().parse().unwrap();
    assert!(cput >= 1);
    assert!(used("mem").strip_suffix("kb").unwrap().parse::<u64>().unwrap() > 39_000);

    let (user, host) = (&cluster.user.name, job.split_once('.').unwrap().1);
    let [queued, started, ended] = &cluster.accounting()[..] else {
        panic!("{:?}", cluster.accounting())
    };
    assert!(queued.starts_with(&format!("Q;{job};queue=batch user=")), "{queued}");
    assert!(
        started.starts_with(&format!("S;{job};user={user} group="))
            && started.contains(" account=lab jobname=burn queue=batch ctime=")
    );
    assert!(started.ends_with(&format!(
        " owner={user}@{host} exec_host=n1/0 Resource_List.walltime=01:00:00 Resource_List.nodes=1 \
         Resource_List.nodect=1 Resource_List.neednodes=1 "
    )));
    assert!(ended.starts_with(&format!("E{}session=", &started[1..])));
    assert!(ended.ends_with(&format!(
        " Exit_status=4 resources_used.cput={cput} resources_used.vmem={} resources_used.walltime={} \
         resources_used.mem={} resources_used.energy_used=0",
        used("vmem"),
        used("walltime"),
        used("mem"),
    )));
}

#[test]
fn a_node_that_cannot_start_a_job_gives_it_to_another() {
    let cluster = Cluster::up(2, 1);
    fs::remove_dir(cluster.dir().join("n1/aux")).unwrap();
    let job = cluster.qsub("", "echo once");
    assert_eq!(cluster.finish(&job), Some(0));
    assert_eq!(cluster.attribute(&job, "exec_host").unwrap(), "n2/0");
    assert_eq!(cluster.read("STDIN.o0"), "once\n");
    let kinds: String = cluster.accounting().iter().map(|record| &record[..1]).collect();
    assert_eq!(kinds, "QSRSE");
}

#[test]
fn a_suspended_job_is_stopped_whole_and_its_owner_cannot_continue_it() {
    for admin in [User::admin(), User::ann()] {
        let cluster = Cluster::up_as(admin, 1, 1);
        let trap = "trap 'echo term; exit' TERM; echo $$ >$PBS_O_WORKDIR/gate.began";
        // Not dash: caught in its `vfork`, it would show as D.
        let job = cluster.qsub("", &format!("#!/bin/bash\n{trap}; while :; do sleep 0.01; done"));
        let pid = cluster.wait_at("gate");
        let is_stopped =
            || fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ");
        let set = |signal: &str, state: &str| {
            cluster.admin(&format!("qsig -s {signal} {job}")).ok();
            cluster.wait_for_state(&job, state);
        };
        set("suspend", "S");
        wait_until("the script to stop", is_stopped);
        set("resume", "R");
        wait_until("the script to go on", || !is_stopped());
        set("suspend", "S");
        wait_until("the script to stop", is_stopped);
        // Without a freezer, it can only be stopped again.
        if cluster.admin.uid == 0 {
            wait_until("the freezer", || {
                let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
                let own = cgroups.lines().find_map(|line| line.strip_prefix("0::")).unwrap();
                cluster
                    .admin(&format!("cat $(findmnt -nt cgroup2 -o TARGET){own}/cgroup.freeze"))
                    .ok()
                    == "1"
            });
        }
        cluster.sh(&format!("kill -CONT {pid}")).ok();
        if cluster.admin.uid != 0 {
            wait_until("the script to stop again", is_stopped);
        }
        cluster.sh(&format!("qdel {job}")).ok();
        assert_eq!(
            (cluster.finish(&job), cluster.read("STDIN.o0").as_str()),
            (Some(271), "term\n")
        );
    }
}

#[test]
fn a_signal_reaches_the_script_without_killing_the_shell_around_it() {
    let cluster = Cluster::up(1, 1);
    let trap = "trap 'exit 5' USR1; echo $$ >$PBS_O_WORKDIR/gate.began";
    let job = cluster.qsub("", &format!("#!/bin/sh\n{trap}; while :; do sleep 0.05; done"));
    cluster.wait_at("gate");
    cluster.sh(&format!("qmsg -O hello {job}; qsig -s USR1 {job}")).ok();
    assert_eq!((cluster.finish(&job), cluster.read("STDIN.o0").as_str()), (Some(5), "hello\n"));
}

#[test]
fn a_node_can_add_to_host_names_and_start_jobs_through_a_program() {
    let cluster = Cluster::up(1, 1);
    cluster.write("starter", "#!/bin/sh\necho starter; exec \"$@\"");
    let config =
        format!("$job_starter {}/starter\n$nodefile_suffix -ib\n", cluster.work().display());
    cluster.configure_node("n1", config);
    cluster.finish(&cluster.qsub("-F word", "echo $1; cat $PBS_NODEFILE"));
    assert_eq!(cluster.read("STDIN.o0"), "starter\nword\nn1-ib\n");
}

#[test]
fn a_job_with_a_lease_dies_with_its_shepherd_even_if_there_is_no_mom() {
    for admin in [User::admin(), User::ann()] {
        let cluster = Cluster::up_as(admin, 1, 2);
        let script = "cd $PBS_O_WORKDIR; setsid sleep 600 & echo $! >>stray.began\n\
                      echo $$ >>script.began; [ -e again ] || wait";
        let job = cluster.qsub("-W on_node_failure=requeue", script);
        let processes = ["stray", "script"].map(|name| cluster.wait_at(name));
        // What `pkill -9 -f pbs_mom` would find of this node.
        let home = cluster.dir().join("n1").display().to_string();
        let is_moms = |pid: &&str| {
            let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            line.contains("pbs_mom") && line.contains(&home)
        };
        cluster.kill("n1");
        let all = cluster.admin("ls /proc").ok();
        let moms: Vec<_> = all.lines().filter(is_moms).collect();
        cluster.admin(&format!("kill -KILL {}", moms.join(" ")));
        wait_until("the job to die", || !processes.into_iter().any(Cluster::is_alive));

        cluster.write("again", "");
        cluster.restart("n1");
        assert_eq!(cluster.finish(&job), Some(0));
        assert_eq!(cluster.read("script.began").lines().count(), 2);
    }
}
