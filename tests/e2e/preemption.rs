//! Suspension and preemption, but for checkpoints.

use std::fs;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use torsion_tests::{Cluster, lacks, shared, wait_for, wait_until};

const CLASSES: &str = "QOSCFG[hi] QFLAGS=PREEMPTOR PRIORITY=1000\nQOSCFG[lo] QFLAGS=PREEMPTEE\n\
                       QOSWEIGHT 1\nCLASSCFG[short] QDEF=hi\nCLASSCFG[background] QDEF=lo\n";

/// With the queues `short`, `high` and `background` beside `batch`.
fn cluster_under(policy: &str, nodes: u32, slots: u32) -> Cluster {
    let cluster = Cluster::under(policy, &format!("--nodes {nodes} --np {slots}"));
    for queue in ["short", "high", "background"] {
        cluster.qmgr(&format!("create queue {queue} queue_type=e, enabled=true, started=true"));
    }
    cluster
}

fn preempting_by(method: &str, nodes: u32, slots: u32) -> Cluster {
    cluster_under(&format!("PREEMPTPOLICY {method}\n{CLASSES}"), nodes, slots)
}

/// A shell whose child was stopped between vfork and exec shows D.
fn is_stopped(pid: Pid) -> bool {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.contains(") T ") || stat.contains(") D ")
}

fn starts(cluster: &Cluster) -> Vec<String> {
    let records = cluster.accounting().into_iter();
    records
        .filter_map(|record| Some(record.strip_prefix("S;")?.split(';').next()?.into()))
        .collect()
}

/// A job with one waiting process on each of two nodes, and their pids.
fn two_node_job(cluster: &Cluster, options: &str) -> (String, [Pid; 2]) {
    let gate = cluster.work().join("pair").display().to_string();
    let task =
        format!("echo $$ >{gate}.$PBS_NODENUM.began; until [ -e {gate} ]; do sleep 0.05; done");
    let job = cluster.qsub(options, &format!("pbsdsh -u sh -c '{task}'; echo done"));
    (job, ["pair.0", "pair.1"].map(|node| cluster.wait_at(node)))
}

#[test]
fn a_suspended_job_is_never_forgotten_however_short_its_preemptor() {
    let path = shared("stories/suspend-site.cfg");
    if lacks("the site's maui.cfg in ../shared/stories", path.exists()) {
        return;
    }
    let cluster = cluster_under(&fs::read_to_string(path).unwrap(), 1, 8);
    let whole = "-l nodes=1:ppn=8,walltime=48:00:00";
    let first = cluster.qsub_gated(&format!("-q background {whole} -o first"), "a");
    let victim = cluster.wait_at("a");
    let queued = cluster.qsub(&format!("-q background {whole}"), "true");
    let mut expected = vec![first.clone()];
    for script in ["true", &format!("grep -q '^State:.[TD]' /proc/{victim}/status"), "true"] {
        let short = cluster.qsub("-q high -l nodes=1:ppn=8,walltime=15:00", script);
        assert_eq!(cluster.finish(&short), Some(0));
        // The commit that ends the preemptor resumes the victim.
        assert_eq!([&first, &queued].map(|job| cluster.state(job)), ["R", "Q"]);
        expected.push(short);
    }
    cluster.release("a");
    assert_eq!([&first, &queued].map(|job| cluster.finish(job)), [Some(3), Some(0)]);
    assert_eq!(starts(&cluster), [expected, vec![queued]].concat());
    assert_eq!(cluster.read("first"), "before\nafter\n");
}

/// A stopped MOM holds the preemption at one step, for as long as it takes to kill a daemon there.
#[test]
fn a_preemption_ends_well_whichever_daemon_dies_at_whichever_step() {
    let cluster = preempting_by("SUSPEND", 2, 1);
    let (first, pids) =
        two_node_job(&cluster, "-q background -l nodes=n1+n2,walltime=1:00:00 -o first");
    let queued = cluster.qsub("-q background -l walltime=1:00:00", "true");
    let mut expected = vec![first.clone()];
    for (round, daemon) in ["server", "n1", "n2"].into_iter().enumerate() {
        let gate = format!("short{round}");
        let pause = |signal| kill(cluster.pid_of("n2"), signal).unwrap();
        let bounce = || {
            cluster.kill(daemon);
            cluster.restart(daemon);
        };
        // Ordered, but one node has not stopped it.
        pause(Signal::SIGSTOP);
        let short = cluster.qsub_gated("-q short -l nodes=1,walltime=60", &gate);
        wait_until("the first node to stop it", || is_stopped(pids[0]));
        bounce();
        if daemon != "n2" {
            assert_eq!([&first, &short].map(|job| cluster.state(job)), ["R", "Q"]);
            pause(Signal::SIGCONT);
        }
        // Suspended, with the preemptor at work.
        cluster.wait_at(&gate);
        assert!(pids.into_iter().all(is_stopped));
        bounce();
        assert_eq!([&first, &queued].map(|job| cluster.state(job)), ["S", "Q"]);
        // The preemptor ends unseen.
        cluster.kill(daemon);
        cluster.release(&gate);
        wait_until("the preemptor to exit", || !Cluster::is_alive(cluster.wait_at(&gate)));
        cluster.restart(daemon);
        assert_eq!(cluster.finish(&short), Some(3));
        // Resumed, but perhaps not yet on its nodes.
        bounce();
        wait_until("both nodes to resume it", || !pids.into_iter().any(is_stopped));
        wait_until("the nodes to be up", || cluster.admin("pbsnodes -l").ok().is_empty());
        assert_eq!([&first, &queued].map(|job| cluster.state(job)), ["R", "Q"]);
        expected.push(short);
    }
    cluster.release("pair");
    assert_eq!([&first, &queued].map(|job| cluster.finish(job)), [Some(0), Some(0)]);
    assert_eq!(starts(&cluster), [expected, vec![queued]].concat());
    assert_eq!(cluster.read("first"), "done\n");
}

#[test]
fn a_job_suspended_by_hand_stops_on_every_node_and_stays_so() {
    let cluster = Cluster::up(2, 1);
    let (job, pids) = two_node_job(&cluster, "-l nodes=2 -o out");
    cluster.sh(&format!("qsig -s suspend {job}")).fails(159, "Unauthorized Request");
    for (suspend, resume) in [("qsig -s suspend", "qsig -s resume"), ("mjobctl -s", "mjobctl -r")] {
        cluster.admin(&format!("{suspend} {job}")).ok();
        cluster.wait_for_state(&job, "S");
        assert!(pids.into_iter().all(is_stopped));
        assert!(cluster.attribute(&job, "comment").unwrap().contains("Suspended at request of"));
        assert!(cluster.admin("showq").ok().contains("Suspended"));
        // Other work comes and goes, and so does the server.
        assert_eq!(cluster.finish(&cluster.qsub("-l walltime=60", "true")), Some(0));
        cluster.kill("server");
        cluster.restart("server");
        wait_until("the nodes to be up", || cluster.admin("pbsnodes -l").ok().is_empty());
        assert!(cluster.state(&job) == "S" && pids.into_iter().all(is_stopped));
        cluster.admin(&format!("{resume} {job}")).ok();
        wait_until("both nodes to resume it", || !pids.into_iter().any(is_stopped));
        assert_eq!(cluster.state(&job), "R");
    }
    // One that cannot be carried out everywhere is refused.
    cluster.kill("n2");
    wait_until("n2 to be down", || cluster.admin("pbsnodes -l").ok().contains("n2"));
    cluster.admin(&format!("qsig -s suspend {job}")).fails(224, "node n2 cannot be reached");
    cluster.restart("n2");
    cluster.release("pair");
    assert_eq!((cluster.finish(&job), cluster.read("out").as_str()), (Some(0), "done\n"));
}

#[test]
fn lent_cores_go_only_to_jobs_that_end_in_time_and_stopped_time_is_not_charged() {
    let cluster = preempting_by("SUSPEND", 1, 8);
    let victim = cluster.qsub_gated("-q background -l nodes=1:ppn=8,walltime=1:00:00", "victim");
    cluster.wait_at("victim");
    let preemptor = cluster.qsub_gated("-q short -l nodes=1:ppn=4,walltime=100", "preemptor");
    cluster.wait_at("preemptor");
    let seconds = |name: &str| {
        let text = cluster.attribute(&victim, name).unwrap();
        text.split(':').fold(0, |sum, part| sum * 60 + part.parse::<u64>().unwrap())
    };
    let used = seconds("resources_used.walltime");
    let long = cluster.qsub("-l walltime=500", "true");
    // It takes time on purpose, so that there is some not to charge.
    assert_eq!(cluster.finish(&cluster.qsub("-l walltime=50", "sleep 3")), Some(0));
    assert_eq!([&victim, &long].map(|job| cluster.state(job)), ["S", "Q"]);
    assert!(cluster.attribute(&long, "comment").unwrap().contains("suspended job"));
    assert_eq!(
        (seconds("resources_used.walltime"), seconds("Walltime.Remaining")),
        (used, 3600 - used)
    );
    cluster.release("preemptor");
    cluster.finish(&preemptor);
    assert_eq!([&victim, &long].map(|job| cluster.state(job)), ["R", "Q"]);
    cluster.release("victim");
    assert_eq!([&victim, &long].map(|job| cluster.finish(job)), [Some(3), Some(0)]);
    let record = cluster.accounting().into_iter().find(|r| r.starts_with(&format!("E;{victim};")));
    let field =
        |name| record.as_ref()?.split(' ').find_map(|f| f.strip_prefix(name)?.parse::<u64>().ok());
    let elapsed = field("end=").unwrap() - field("start=").unwrap();
    assert!(seconds("resources_used.walltime") + 2 <= elapsed);
}

#[test]
fn each_qos_has_its_own_policy_and_a_job_that_cannot_be_rerun_is_never_destroyed() {
    let policy = format!(
        "PREEMPTPOLICY REQUEUE\n{CLASSES}QOSCFG[spot] QFLAGS=PREEMPTEE PREEMPTPOLICY=CANCEL\n\
         CLASSCFG[batch] QDEF=spot\n"
    );
    let cluster = cluster_under(&policy, 1, 3);
    let [rerun, once, spot] =
        [("rerun", "-q background -o rerun.out"), ("once", "-q background -r n"), ("spot", "")]
            .map(|(gate, options)| cluster.qsub_gated(options, gate));
    let pids = ["rerun", "once", "spot"].map(|gate| cluster.wait_at(gate));
    let short = cluster.qsub_gated("-q short -l nodes=1:ppn=3", "short");
    cluster.wait_at("short");
    assert_eq!([&rerun, &once, &spot].map(|job| cluster.state(job)), ["Q", "S", "C"]);
    assert_eq!(pids.map(Cluster::is_alive), [false, true, false]);
    for (job, verb) in
        [(&rerun, "requeued to make way"), (&spot, "cancelled to make way"), (&once, "Suspended")]
    {
        let comment = cluster.attribute(job, "comment").unwrap();
        assert!(comment.contains(&format!("{verb} for job {short}")), "{comment}");
    }
    ["short", "rerun", "once"].into_iter().for_each(|gate| cluster.release(gate));
    assert_eq!([&rerun, &once].map(|job| cluster.finish(job)), [Some(3), Some(3)]);
    assert_eq!(cluster.read("rerun.out"), "before\nbefore\nafter\n");
    assert_eq!(cluster.attribute(&once, "start_count").unwrap(), "1");
}

#[test]
fn victims_come_back_when_their_preemptor_is_deleted_before_it_starts() {
    let cluster = preempting_by("SUSPEND", 2, 1);
    let (victim, pids) = two_node_job(&cluster, "-q background -l nodes=n1+n2");
    kill(cluster.pid_of("n2"), Signal::SIGSTOP).unwrap();
    let short = cluster.qsub("-q short", "true");
    wait_until("the first node to stop it", || is_stopped(pids[0]));
    cluster.sh(&format!("qdel {short}")).ok();
    kill(cluster.pid_of("n2"), Signal::SIGCONT).unwrap();
    cluster.release("pair");
    assert_eq!(cluster.finish(&victim), Some(0));
    assert_eq!(starts(&cluster), [victim]);
}

#[test]
fn a_suspended_job_can_be_deleted_and_gets_to_clean_up() {
    let cluster = Cluster::up(1, 1);
    let began = cluster.work().join("job.began");
    let script = format!(
        "#!/bin/sh\ntrap 'echo tidied; exit' TERM; echo $$ >{}\nwhile :; do sleep 0.05; done",
        began.display()
    );
    let job = cluster.qsub("-o out", &script);
    cluster.wait_at("job");
    cluster.admin(&format!("qsig -s suspend {job}")).ok();
    cluster.wait_for_state(&job, "S");
    cluster.sh(&format!("qdel -W 100 {job}")).ok();
    cluster.finish(&job);
    assert_eq!(cluster.read("out"), "tidied\n");
}

#[test]
fn signals_remarks_and_reruns_reach_a_running_job() {
    let cluster = Cluster::up(1, 2);
    let work = cluster.work().display().to_string();
    let script = format!(
        "#!/bin/sh\ntrap 'echo got WINCH' WINCH; echo began; echo $$ >>{work}/job.began\n\
         until [ -e {work}/job ]; do sleep 0.05; done"
    );
    let job = cluster.qsub("-o out -e err", &script);
    let first = cluster.wait_at("job");
    cluster.sh(&format!("qsig -s BOGUS {job}")).fails(167, "Unknown/illegal signal name");
    cluster.sh(&format!("qsig -s winch {job} && qmsg -O 'a remark' {job}")).ok();
    wait_until("the signal and the remark", || {
        ["got WINCH", "a remark"].iter().all(|text| cluster.read("out").contains(text))
    });
    cluster.sh(&format!("qrerun {job}")).fails(159, "Unauthorized Request");
    cluster.admin(&format!("qrerun {job}")).ok();
    wait_for("a second run", || cluster.read("job.began").lines().nth(1).map(drop));
    assert!(
        !Cluster::is_alive(first) && cluster.read("err").contains("Job requeued at request of")
    );
    let once = cluster.qsub_gated("-r n", "once");
    cluster.wait_at("once");
    cluster.admin(&format!("qrerun {once}")).fails(192, "not rerunnable");
    cluster.release("job");
    assert_eq!((cluster.finish(&job), cluster.read("out").matches("began").count()), (Some(0), 2));
}

#[test]
fn a_running_job_heeds_a_new_walltime() {
    let cluster = Cluster::up(1, 1);
    let job = cluster.qsub_gated("-l walltime=1:00:00", "job");
    cluster.wait_at("job");
    cluster.admin(&format!("qalter -l walltime=1 {job}")).ok();
    assert_eq!(cluster.finish(&job), Some(-11));
}
