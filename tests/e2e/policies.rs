//! A live cluster under a maui.cfg: loading it, reloading it, and what outlasts a restart.

use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};
use torsion_client::Client;
use torsion_proto::{
    host::ServerHome,
    limits,
    wire::batch::{Setting, Submit, Variable, change},
};
use torsion_tests::{Cluster, User, is_root, lacks, wait_until};

#[track_caller]
pub fn json_of(cluster: &Cluster, line: &str) -> Value {
    serde_json::from_str(&cluster.admin(&format!("{line} --json")).ok()).unwrap()
}

/// Returns once showconfig has `sign` in it.
pub fn reload(cluster: &Cluster, policy: &str, sign: &str) {
    cluster.write(cluster.dir().join("server/maui.cfg"), policy);
    await_config(cluster, sign);
}

fn await_config(cluster: &Cluster, sign: &str) {
    wait_until(sign, || cluster.admin("showconfig").ok().contains(sign));
}

fn crash(cluster: &Cluster) {
    cluster.kill("server");
    cluster.restart("server");
    wait_until("the nodes", || cluster.admin("pbsnodes -l").ok().is_empty());
}

fn usage_of(cluster: &Cluster, user: &User) -> Value {
    json_of(cluster, &format!("diagnose -u {}", user.name))["credentials"][0][2].take()
}

fn core_seconds(usage: &Value) -> f64 {
    usage["intervals"].as_array().unwrap().iter().map(|used| used.as_f64().unwrap()).sum()
}

#[test]
fn a_bad_file_is_refused_before_anything_starts() {
    let cluster = Cluster::unstarted(User::admin());
    cluster.write("bad.cfg", "LOGLEVEL 3\nUSERCFG[ann] MAXJOB=many\n");
    let up = format!("up --dir {} --sched-config bad.cfg --detach", cluster.dir().display());
    cluster.torsion(&up).fails(1, "bad.cfg:2: error: USERCFG[ann] MAXJOB");
    assert!(!cluster.dir().exists());
}

#[test]
fn a_change_is_followed_and_a_bad_one_leaves_the_policy_in_place() {
    let cluster = Cluster::under("USERCFG[DEFAULT] MAXJOB=1", "--nodes 1 --np 4");
    let jobs = ["a", "b", "c"].map(|gate| cluster.qsub_gated("", gate));
    let states = || jobs.each_ref().map(|job| cluster.state(job)).concat();
    assert_eq!(states(), "RQQ");
    reload(&cluster, "USERCFG[DEFAULT] MAXJOB=2\nFSDEPTH 3\nFSPOLICY DEDICATEDPES", "DEDICATEDPES");
    assert_eq!(states(), "RRQ");

    reload(&cluster, "USERCFG[DEFAULT] MAXJOB=many", "maui.cfg:1: error");
    assert!(
        cluster
            .read(cluster.dir().join("server/server_logs/server.log"))
            .contains("maui.cfg:1: error")
    );
    crash(&cluster);
    assert!(cluster.admin("showconfig").ok().contains("the policy stays as it was"));
    let comment = cluster.attribute(&jobs[2], "comment").unwrap();
    assert_eq!(comment, "Not Running: USERCFG[DEFAULT] MAXJOB allows 2 running");

    // A change behind a symbolic link is seen only on SIGHUP.
    let installed = cluster.dir().join("server/maui.cfg");
    cluster.admin(&format!("ln -s $PWD/site.cfg link && mv link {}", installed.display())).ok();
    wait_until("the link", || json_of(&cluster, "showconfig")["rejected"] == json!([]));
    cluster.write("site.cfg", "USERCFG[DEFAULT] MAXJOB=3\nBACKFILLPOLICY GREEDY");
    kill(cluster.pid_of("server"), Signal::SIGHUP).unwrap();
    await_config(&cluster, "GREEDY");
    assert_eq!(states(), "RRR");
    fs::remove_file(installed).unwrap();
    await_config(&cluster, "following the default policy");
}

#[test]
fn qsub_asks_the_policy() {
    let policy = "NODECFG[GLOBAL] GRES=matlab:1\nCLASSCFG[batch] DEFAULT.WCLIMIT=00:20:00\n\
        SYSTEMMAXPROCPERJOB 2\nQOSCFG[hi] MAXJOB=1";
    let cluster = Cluster::under(policy, "--nodes 2 --np 4");
    cluster.qmgr("unset queue batch resources_default.walltime");
    cluster.sh("echo | qsub -l procs=3").fails(190, "SYSTEMMAXPROCPERJOB allows 2 cores");
    cluster.sh("echo | qsub -l qos=hi").fails(159, "no QLIST lets this job use QOS hi");
    cluster.sh("echo | qsub -W x=GRES:matlab@2").fails(190, "needs more matlab");
    let first = cluster.qsub_gated("-n -l gres=matlab", "first");
    let second = cluster.qsub("-W x=GRES:matlab", "true");
    assert_eq!(cluster.attribute(&first, "Resource_List.walltime").unwrap(), "00:20:00");
    assert!(cluster.attribute(&second, "comment").unwrap().contains("matlab"));
    let node = cluster.attribute(&first, "exec_host").unwrap()[..2].to_owned();
    assert_eq!(cluster.state(&cluster.qsub(&format!("-l nodes={node}"), "true")), "Q");
    cluster.release("first");
    assert_eq!(cluster.finish(&second), Some(0));
}

#[test]
fn fairshare_and_reservations_outlast_a_crash() {
    let policy = "FSPOLICY DEDICATEDPS\nSRCFG[daily] HOSTLIST=n3 STARTTIME=00:00:00 ENDTIME=24:00:00 DEPTH=3";
    let cluster = Cluster::under(policy, "--nodes 3 --np 4");
    let job = cluster.qsub_gated("-l nodes=n1:ppn=4", "gate");
    wait_until("some usage", || core_seconds(&usage_of(&cluster, &cluster.user)) >= 12.0);
    crash(&cluster);
    assert!(core_seconds(&usage_of(&cluster, &cluster.user)) >= 12.0);
    cluster.release("gate");
    cluster.finish(&job);
    let made = cluster.admin("setres -n maint -u 'ann:!bob' -s +1:00:00 -d 2:00:00 n1 n2").ok();
    assert!(made.contains("reservation 'maint.0' created on 2 nodes (8 tasks)"), "{made}");
    let standing = json_of(&cluster, "showres daily")["reservations"][1]["name"].take();
    let standing = standing.as_str().unwrap();
    cluster
        .admin(&format!("setres -n gone -s +9:00:00 -d 60 TASKS==1; releaseres gone.0 {standing}"))
        .ok();
    let (usage, maint) = (usage_of(&cluster, &cluster.user), json_of(&cluster, "showres maint"));

    crash(&cluster);
    let after = usage_of(&cluster, &cluster.user);
    assert_eq!((core_seconds(&after), &after["totals"]["jobs"]), (core_seconds(&usage), &json!(1)));
    assert_eq!(json_of(&cluster, "showres maint")["reservations"], maint["reservations"]);
    let listed = cluster.admin("showres").ok();
    assert!(
        listed.contains("daily.") && !listed.contains(standing) && !listed.contains("gone"),
        "{listed}"
    );
}

#[test]
fn every_command_agrees_on_the_members_of_a_held_array() {
    let cluster = Cluster::up(1, 4);
    cluster.qsub_gated("-l nodes=1:ppn=4", "gate");
    let array = cluster.qsub("-t 1-50 -o /dev/null -j oe", "true");
    for (command, letter, state) in [("qhold", "H", "Hold"), ("qrls", "Q", "Idle")] {
        cluster.sh(&format!("{command} '{array}'")).ok();
        for line in [
            format!("qstat -t | grep -c '^1\\[.* {letter} batch'"),
            format!("showq | grep -c '^1\\[.* {state} '"),
            format!("for i in $(seq 50); do checkjob \"1[$i]\"; done | grep -c '^State: {state}$'"),
        ] {
            assert_eq!(cluster.sh(&line).ok(), "50", "{line}");
        }
    }
    cluster.release("gate");
    cluster.finish(&array);
    assert_eq!(
        cluster.accounting().iter().filter(|line| line.contains("Exit_status=0")).count(),
        50
    );
}

#[test]
fn a_job_that_needs_an_offline_node_says_so_and_starts_on_its_return() {
    let cluster = Cluster::under("", "--nodes 2 --np 8");
    cluster.admin("pbsnodes -o n2").ok();
    let job = cluster.qsub("-l nodes=2:ppn=8", "true");
    assert!(cluster.sh(&format!("checkjob {job}")).ok().contains("not down, offline or busy"));
    cluster.sh(&format!("showstart {job}")).fails(1, "not down, offline or busy");
    cluster.admin("pbsnodes -c n2").ok();
    assert!(cluster.attribute(&job, "exec_host").is_some());
}

#[test]
fn a_refused_change_leaves_a_reservation_whole() {
    if lacks("root", is_root()) {
        return;
    }
    let (cluster, bob) = (Cluster::up(1, 2), User::bob());
    cluster.admin("setres -u torsion-ann -d 9:00:00 n1").ok();
    let before = json_of(&cluster, "showres torsion-ann")["reservations"].take();
    let bobs = cluster.sh_as(&bob, "echo true | qsub").ok();
    cluster.sh_as(&bob, "releaseres torsion-ann.0").fails(1, "not authorized");
    cluster.admin("setres -n torsion-ann -u torsion-bob -d 0 n1").fails(1, "must end after");
    assert_eq!(json_of(&cluster, "showres torsion-ann")["reservations"], before);
    assert_eq!(cluster.finish(&cluster.qsub("", "true")), Some(0));
    assert!(cluster.attribute(&bobs, "comment").unwrap().contains("reservation torsion-ann.0"));
    cluster.admin("releaseres torsion-ann.0").ok();
    assert_eq!(cluster.finish(&bobs), Some(0));
}

#[test]
fn the_user_who_has_used_less_goes_first() {
    if lacks("root", is_root()) {
        return;
    }
    let policy = "FSPOLICY DEDICATEDPS\nFSINTERVAL 1\nFSDEPTH 500\nFSDECAY 0.99\nFSUSERWEIGHT 10\nUSERCFG[DEFAULT] FSTARGET=50";
    let (cluster, bob) = (Cluster::under(policy, "--nodes 1 --np 1"), User::bob());
    cluster.qsub_gated("", "gate");
    let anns = cluster.qsub("", "true");
    let bobs = cluster.sh_as(&bob, "echo sleep 1000 | qsub").ok();
    wait_until("some usage", || core_seconds(&usage_of(&cluster, &cluster.user)) > 0.0);
    let rows = json_of(&cluster, "diagnose -p");
    assert!(rows[0]["priority"].as_f64().unwrap() > rows[1]["priority"].as_f64().unwrap());
    cluster.release("gate");
    cluster.finish("0");
    assert_eq!([&anns, &bobs].map(|job| cluster.state(job)), ["Q", "R"]);
}

#[test]
fn small_jobs_never_delay_the_wide_one_ahead() {
    let cluster = Cluster::under("BACKFILLPOLICY FIRSTFIT", "--nodes 2 --np 8");
    cluster.qsub_gated("-l nodes=1:ppn=8,walltime=1:00:00", "gate");
    let wide = cluster.qsub("-l nodes=2:ppn=8", "true");
    let estimate =
        || json_of(&cluster, &format!("showstart {wide}"))["start"]["time"].as_i64().unwrap();
    let first = estimate();
    for _ in 0..3 {
        assert_eq!(cluster.state(&cluster.qsub_gated("-l walltime=2:00:00", "never")), "Q");
        assert_eq!(cluster.finish(&cluster.qsub("-l walltime=10:00", "true")), Some(0));
        assert_eq!(estimate(), first);
    }
    cluster.release("gate");
    assert_eq!(cluster.finish(&wide), Some(0));
    assert!(estimate() <= first);
}

#[test]
fn a_flood_of_jobs_that_cannot_run_hides_none_and_blocks_none() {
    let cluster = Cluster::under("", "--nodes 2 --np 1");
    cluster.admin("pbsnodes -o n2").ok();
    let submit = change::Kind::Submit(Submit {
        settings: vec![Setting::new("Resource_List.nodes", "2")],
        variables: vec![Variable::new("PBS_O_WORKDIR", "/")],
        script: "true".into(),
        ..Submit::default()
    });
    let flood = || {
        let mut client = Client::at(ServerHome::new(cluster.dir().join("server")));
        (0..1000).for_each(|_| drop(client.change(submit.clone()).unwrap()));
    };
    thread::scope(|scope| (0..50).for_each(|_| drop(scope.spawn(flood))));
    assert_eq!(cluster.state(&cluster.qsub_gated("", "gate")), "R");
    let bytes: usize = cluster.sh("diagnose -p --json | wc -c").ok().parse().unwrap();
    assert!(bytes > limits::MESSAGE_BYTES, "{bytes} bytes would fit in one message");
    assert_eq!(
        cluster.sh("showq >all; grep -c ' Idle  ' all; tail -n 1 all").ok(),
        "50000\nTotal Jobs: 50001   Active Jobs: 1   Idle Jobs: 50000   Blocked Jobs: 0"
    );
}

#[test]
fn local_times_and_lengths_are_right_across_a_change_of_the_clocks() {
    let cluster = Cluster::up(1, 1);
    let in_zone =
        |line: &str| cluster.admin(&format!("export TZ=EST5EDT,M3.2.0,M11.1.0; {line}")).ok();
    // The clocks change at 02:00 on both days.
    for (time, start) in
        [("01:00_03/11/2040", 2_215_058_400_i64), ("00:30_11/04/2040", 2_235_616_200)]
    {
        let made: Value =
            serde_json::from_str(&in_zone(&format!("setres --json -s {time} -d 2:00:00 n1")))
                .unwrap();
        assert_eq!((&made["start"], &made["end"]), (&json!(start), &json!(start + 7200)));
    }
    let job = in_zone("echo true | qsub -a 204003121200");
    assert_eq!(json_of(&cluster, &format!("showstart {job}"))["start"]["time"], 2_215_180_800_i64);
    assert!(in_zone(&format!("checkjob {job}")).contains("on Mon Mar 12 12:00:00"));
}

#[test]
fn standing_reservations_follow_the_servers_time_zone() {
    let cluster = Cluster::under("SRCFG[day] HOSTLIST=n1 STARTTIME=08:00:00 ENDTIME=09:00:00", "");
    cluster.kill("server");
    cluster.admin("TZ=IST-5:30 pbs_server -d $PBS_SERVER_HOME").ok();
    let start = json_of(&cluster, "showres day")["reservations"][0]["start"].as_i64().unwrap();
    assert_eq!((start + 5 * 3600 + 1800) % 86400, 8 * 3600);
}

#[test]
fn check_and_sim_need_no_server() {
    let cluster = Cluster::unstarted(User::admin());
    cluster.write("site.cfg", "SERVERPORT 42559\nBACKFILLPOLICY NONE\n");
    let checked = cluster.torsion("check site.cfg");
    assert!(
        checked.status == 0 && checked.stdout.starts_with("site.cfg:1: SERVERPORT has no effect")
    );
    cluster.write("bad.cfg", "RESOURCELIMITPOLICY DISK:ALWAYS:CANCEL\n");
    cluster.torsion("check bad.cfg").fails(1, "cannot be used");

    let jobs = [(1, 100, 3), (2, 100, 4), (3, 50, 1)].map(|(number, seconds, procs)| {
        format!("{number} {number} -1 {seconds} {procs} -1 -1 {procs} {seconds} -1 1 1 1 -1 1 -1 -1 -1\n")
    });
    cluster.write("trace.swf", format!("; MaxProcs: 4\n{}", jobs.concat()));
    for (policy, last) in [("site.cfg", "3,3,201,251,1"), ("maui", "3,3,3,53,1")] {
        cluster
            .torsion(&format!("sim trace.swf --sched-config {policy} --schedule-out out.csv"))
            .ok();
        assert!(
            cluster.read("out.csv").lines().any(|line| line == last),
            "{}",
            cluster.read("out.csv")
        );
    }
    cluster.torsion("sim trace.swf --compare maui --report report.html").ok();
    assert!(cluster.read("report.html").contains("<svg"));
}
