//! Each of Maui's commands, as text and as JSON.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use torsion_tests::{
    Cluster, User, is_root, lacks,
    large::{LargeCluster, job_of_some_shape},
};

use crate::policies::json_of;

const SITE: &str = "
    FSPOLICY DEDICATEDPS
    USERWEIGHT 1
    QOSWEIGHT 1
    USERCFG[DEFAULT] PRIORITY=1000 MAXIJOB=2 QLIST=hi
    QOSCFG[hi] PRIORITY=500
    QOSCFG[secret] PRIORITY=9000";

/// Job 0 runs, 1 has a reservation, 2 is eligible, 3 is over a limit, 4 is held and 5 deferred.
fn busy_cluster() -> Cluster {
    let cluster = Cluster::under(SITE, "--nodes 2 --np 8");
    cluster.qsub_gated("-l nodes=n2:ppn=8,walltime=1:00:00 -A proj", "gate");
    for options in [
        "-l nodes=2:ppn=8,walltime=2:00:00",
        "-l walltime=48:00:00",
        "-l walltime=5:00:00",
        "-h",
        "-a 206801010000",
    ] {
        cluster.qsub(options, "true");
    }
    cluster
}

/// With each run of spaces as one.
#[track_caller]
fn shows(cluster: &Cluster, line: &str, wanted: &[&str]) {
    let shown = cluster.admin(line).ok();
    let squeezed = shown.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    wanted
        .iter()
        .for_each(|text| assert!(squeezed.contains(text), "no {text:?} in {line}:\n{shown}"));
    assert!(!json_of(cluster, line).is_null());
}

fn ids(rows: &Value) -> Vec<&str> {
    rows.as_array().unwrap().iter().map(|row| row["id"].as_str().unwrap()).collect()
}

#[test]
fn showq_has_mauis_layout() {
    assert_eq!(
        Cluster::up(2, 8).sh("showq").ok(),
        "\
ACTIVE JOBS--------------------
JOBNAME            USERNAME      STATE  PROC   REMAINING            STARTTIME


     0 Active Jobs       0 of   16 Processors Active (0.00%)
                         0 of    2 Nodes Active      (0.00%)

IDLE JOBS----------------------
JOBNAME            USERNAME      STATE  PROC     WCLIMIT            QUEUETIME


0 Idle Jobs

BLOCKED JOBS----------------
JOBNAME            USERNAME      STATE  PROC     WCLIMIT            QUEUETIME


Total Jobs: 0   Active Jobs: 0   Idle Jobs: 0   Blocked Jobs: 0"
    );
}

#[test]
fn every_report_describes_the_same_queue() {
    let cluster = busy_cluster();
    let user = &cluster.user.name;
    let queue = json_of(&cluster, "showq");
    let sections = ["active", "idle", "blocked"].map(|section| ids(&queue[section]));
    assert_eq!(sections, [&["0"][..], &["1", "2"], &["3", "4", "5"]]);
    let reports: &[(&str, &[&str])] = &[
        ("showq", &[&format!("1 {user} Idle 16 2:00:00"), "8 of 16 Processors Active (50.00%)"]),
        ("showq -r", &["0 R DEF", "n2 8"]),
        ("showq -i", &["1* 100", "Jobs: 2 Total Backlog: 80.00 ProcHours (5.00 Hours)"]),
        ("showq -b", &["MAXIJOB allows 2", "Hold_Types is u", "Execution_Time"]),
        ("showq -u nobody", &["Total Jobs: 0"]),
        ("checkjob 0", &["State: Running", "account:proj", "[n2:8]", "Reservation '0'"]),
        ("checkjob 1", &["needs 2 nodes", "nodes are reserved for it"]),
        ("checkjob -v 1", &["n1 accepted : 8 procs usable", "n2 rejected"]),
        (
            "checkjob -v 2",
            &[
                "would delay job 1",
                "it should start in",
                "n1 rejected : starting now would delay job 1",
            ],
        ),
        ("checkjob 3", &["USERCFG[DEFAULT] MAXIJOB", "it should start in"]),
        ("checkjob 4", &["State: Hold", "Holds: User", "if it were free to run now, it should"]),
        ("checkjob 5", &["State: Deferred", "Execution_Time", "on Sun Jan 1 00:00:00"]),
        ("showstart 1", &["job 1 requires 16 procs for 2:00:00", "Earliest completion in"]),
        ("checknode n2", &["State: Busy", "Job '0'(x8)", "Job '1'(x8)", "JobList: 0"]),
        ("showbf", &["8 procs available for"]),
        ("showbf -u stranger -g strangers -a new -q hi", &["8 procs available for"]),
        ("showbf -S", &["n1 8"]),
        ("showbf -d 2:00:00", &["no procs available"]),
        ("showres", &["0 Job R", "1 Job I", "2:00:00 2/16", "2 reservations located"]),
        ("showres -n", &["n1 Job 1 Idle 8", "3 nodes reserved"]),
        ("diagnose -p", &["Cred( User: Qos)", "( 1000.0: 0.0)"]),
        ("diagnose -f", &["FS Policy: DEDICATEDPS", "ACCT\n-------------\nproj"]),
        ("diagnose -q", &["job 3 is blocked: USERCFG[DEFAULT] MAXIJOB"]),
        ("diagnose -j 1", &["1 Idle 16 DEF 2:00:00 1", "Total Jobs: 1"]),
        ("diagnose -n", &["n1 Idle 8:8", "Total Nodes: 2 (Active: 1 Idle: 1 Down: 0)"]),
        ("diagnose -r", &["ACL: JOB==1="]),
        ("diagnose -u", &[&format!("{user} 1000"), "MAXIJOB=2"]),
        ("diagnose -Q", &["hi 500"]),
        ("showstats", &["Eligible/Idle Jobs: 2/5", "Current Active/Total Procs: 8/16"]),
        ("showstats -a", &["proj 1 8"]),
        ("showstats -n", &["n2 100.00% Busy"]),
        ("showconfig", &["QOSCFG[hi] PRIORITY 500", "BACKFILLPOLICY FIRSTFIT"]),
    ];
    reports.iter().for_each(|(line, wanted)| shows(&cluster, line, wanted));
    let started = queue["active"][0]["run"]["started"].as_i64().unwrap();
    assert_eq!(
        json_of(&cluster, "showstart 1")["start"],
        json!({ "kind": "reserved", "time": started + 3600 })
    );
    assert_eq!(json_of(&cluster, "showstart 2")["start"]["time"], started + 3 * 3600);
}

#[test]
fn changes_take_effect_and_outlast_the_server() {
    let cluster = busy_cluster();
    let idle = || ids(&json_of(&cluster, "showq")["idle"]).join(" ");
    assert_eq!(
        cluster.admin("sethold -b 2; sethold -u 3").ok(),
        "\njob holds adjusted\n\njob holds adjusted"
    );
    assert_eq!((idle(), cluster.attribute("2", "Hold_Types").unwrap()), ("1".into(), "o".into()));
    cluster.admin("releasehold 2; mjobctl -h 5").ok();
    let wide = cluster.qsub("-l nodes=2:ppn=8 -W x=QOS:hi -h", "true");
    cluster.admin(&format!("mjobctl -c 2; mjobctl -u {wide}")).ok();
    assert_eq!(idle(), "6 1");
    assert_eq!(cluster.admin("setspri 10 1").ok(), "\njob system priority adjusted");
    cluster.sh("setqos secret 3").fails(1, "no QLIST lets this job use QOS secret");
    assert_eq!(json_of(&cluster, "setqos hi 3")["changed"], json!(["3"]));

    cluster.kill("server");
    cluster.restart("server");
    assert_eq!(idle(), "1 6");
    assert_eq!(json_of(&cluster, "checkjob 3")["job"]["qos"], "hi");
    cluster.admin("setspri 0 1").ok();
    assert_eq!(idle(), "6 1");
    cluster.admin("mjobctl -p +=900 1").ok();
    assert_eq!(idle(), "1 6");

    torsion_tests::wait_until("the nodes", || cluster.admin("pbsnodes -l").ok().is_empty());
    cluster.admin("runjob 1").fails(1, "needs 2 nodes");
    assert_eq!(cluster.admin("runjob -n n1 4").ok(), "job '4' started");
    assert_eq!(cluster.finish("4"), Some(0));
    cluster.wait_at("gate");
    assert_eq!(cluster.sh("canceljob 0").ok(), "\n\njob '0' cancelled\n");
    assert_eq!(cluster.finish("0"), Some(271));
}

#[test]
fn mistakes_go_to_standard_error_and_every_command_has_help() {
    let cluster = Cluster::up(1, 1);
    for line in [
        "checkjob",
        "showstart",
        "canceljob",
        "sethold",
        "releasehold",
        "runjob",
        "setspri 1",
        "setqos hi",
        "mjobctl -c",
        "diagnose -j",
    ] {
        let outcome = cluster.admin(&format!("{line} 999"));
        assert_eq!(outcome.stdout, "");
        outcome.fails(1, "cannot locate job '999'");
    }
    cluster.admin("checknode nosuch").fails(1, "cannot locate node 'nosuch'");
    cluster.admin("releaseres nosuch").fails(1, "cannot locate reservation 'nosuch'");
    cluster.admin("setres -n db n1").ok();
    cluster.admin("releaseres db").fails(1, "cannot locate reservation 'db'; did you mean db.0?");
    cluster.admin("setres -d 1:00 nosuch").fails(1, "no node matches");
    cluster.admin("setres -s 08:00_01/01/20 -d 1:00 n1").fails(1, "in the future");
    cluster.admin("setres -s 25:00 n1").fails(2, "HH[:MM[:SS]]");
    cluster.admin("diagnose").fails(2, "required");
    let commands = "showq checkjob checknode showstart showbf showres setres releaseres diagnose \
        showstats showconfig sethold releasehold setspri setqos canceljob runjob mjobctl";
    for command in commands.split(' ') {
        assert!(cluster.sh(&format!("{command} --help")).ok().contains("--json"), "{command}");
    }
}

#[test]
fn rights_follow_the_admin_lists_and_query_other_jobs() {
    if lacks("root", is_root()) {
        return;
    }
    let (cluster, bob) = (Cluster::under("ADMIN1 root", "--nodes 1 --np 1"), User::bob());
    cluster.qmgr("set server query_other_jobs = False");
    cluster.qsub("-h", "true");
    let as_bob = |line: &str| cluster.sh_as(&bob, line);
    let viewing =
        ["checkjob 0", "showstart 0", "diagnose -p", "checknode n1", "showstats", "showconfig"];
    let steering = [
        "setspri 5 0",
        "sethold -b 0",
        "releasehold 0",
        "runjob 0",
        "setres n1",
        "releaseres SYSTEM.0",
    ];
    for line in viewing.iter().chain(&steering).chain(&["canceljob 0", "setqos hi 0"]) {
        as_bob(line).fails(1, "not authorized");
    }
    assert!(as_bob("showq").ok().contains("Total Jobs: 0"));
    cluster.admin("sethold -s 0").ok();
    cluster.sh("releasehold 0").fails(1, "only a manager");
    cluster.admin("releasehold -s 0").ok();

    crate::policies::reload(&cluster, "ADMIN3 ALL", "ADMIN3");
    viewing.iter().for_each(|line| drop(as_bob(line).ok()));
    steering.iter().for_each(|line| as_bob(line).fails(1, "not authorized"));

    crate::policies::reload(&cluster, "ADMIN2 torsion-bob", "ADMIN2");
    as_bob("sethold -s 0").fails(1, "only a manager");
    as_bob("qdel 0").fails(159, "Unauthorized");
    as_bob("setspri 5 0 && sethold -b 0 && setres n1 && releaseres SYSTEM.0 && canceljob 0").ok();
}

#[test]
fn showconfig_names_the_nodes_that_do_not_exist() {
    let site = "SRCFG[m] HOSTLIST=n1,node01\nNODECFG[node02] MAXJOB=1\nNODECFG[n1] MAXJOB=1\n\
                CLASSCFG[batch] HOSTLIST=gpu.*";
    let shown = Cluster::under(site, "--nodes 1 --np 1").admin("showconfig").ok();
    assert_eq!(
        shown.lines().filter(|line| line.starts_with("# maui.cfg")).collect::<Vec<_>>(),
        [
            "# maui.cfg:1: SRCFG[m] HOSTLIST: no node matches node01",
            "# maui.cfg:2: NODECFG[node02]: no node matches node02",
            "# maui.cfg:4: CLASSCFG[batch] HOSTLIST: no node matches gpu.*",
        ]
    );
}

#[test]
fn without_query_other_jobs_usage_shows_no_other_group_or_account() {
    if lacks("root", is_root()) {
        return;
    }
    let site = "FSPOLICY DEDICATEDPS\nGROUPCFG[rivals] MAXJOB=1\nACCOUNTCFG[secret] MAXJOB=1";
    let cluster = Cluster::under(site, "--nodes 1 --np 1");
    for (setting, is_shown) in [("True", true), ("False", false)] {
        cluster.qmgr(&format!("set server query_other_jobs = {setting}"));
        let shown = cluster.sh_as(&User::bob(), "diagnose -f --json").ok();
        assert_eq!(["rivals", "secret"].map(|name| shown.contains(name)), [is_shown; 2], "{shown}");
    }
}

#[test]
fn a_queue_that_is_copied_in_many_turns_is_listed_whole_and_once() {
    let large = LargeCluster::up(1, 40, 1, "");
    let cluster = &large.cluster;
    cluster.qsub("-t 1-1300 -l walltime=1:00:00", "true");
    large.submit(2500, job_of_some_shape);
    cluster.qsub("-h", "true");
    let queue = json_of(cluster, "showq");
    let sections = ["active", "idle", "blocked"].map(|section| ids(&queue[section]));
    assert_eq!(sections.each_ref().map(Vec::len), [1280, 2520, 1]);
    assert_eq!(BTreeSet::from_iter(sections.iter().flatten()).len(), 3801);
    assert_eq!(ids(&json_of(cluster, "showq -r")["active"]), sections[0]);
    let sums = json_of(cluster, "showstats");
    assert_eq!([&sums["active_jobs"], &sums["eligible_jobs"]], [1280, 2520]);
}
