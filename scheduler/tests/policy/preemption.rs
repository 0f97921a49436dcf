//! Who makes way for whom, and how they come back.

use std::sync::Arc;

use torsion_proto::JobNumber;
use torsion_scheduler::{
    Amount, Candidate, Claim, Load, Method, NodeId, Restart, RestartSite, Share, Wishes, config,
    replay::Workload,
};

use crate::scenario::{Scenario, candidate, job, policy};

const FLAGS: &str = "CLASSWEIGHT 1\nCLASSCFG[batch] JOBFLAGS=PREEMPTEE\n\
                     CLASSCFG[high] JOBFLAGS=PREEMPTOR PRIORITY=1000";

fn site(nodes: u32, method: &str, more: &str) -> Scenario {
    Scenario::new(nodes, &format!("{FLAGS}\nPREEMPTPOLICY {method}\n{more}"))
}

fn cores(node: u32, cores: u32) -> Share {
    Share { node: NodeId(node), amount: Amount::of_cores(cores) }
}

impl Scenario {
    fn qsub_with(&mut self, who: &str, resources: &str, wish: impl Fn(&mut Wishes)) -> JobNumber {
        let mut candidate = candidate(who, resources, self.now);
        wish(&mut candidate.wishes);
        self.submit(candidate)
    }

    /// A job that allows every method.
    fn background(&mut self, resources: &str) -> JobNumber {
        self.qsub_with("ann", resources, |w| (w.rerunnable, w.checkpointable) = (true, true))
    }

    fn urgent(&mut self, resources: &str) -> JobNumber {
        self.qsub_as("bob@high", resources)
    }

    fn stopped(&mut self, number: JobNumber) {
        self.scheduler.suspended(job(number), self.now, false);
    }

    /// The server starts an urgent job whose victims have made way.
    fn begin(&mut self, number: JobNumber, resources: &str, shares: &[Share]) {
        let Candidate { who, request, wishes, .. } = candidate("bob@high", resources, self.now);
        assert!(self.scheduler.placement_on(&request, shares).is_some());
        let (since, until) = (self.now, request.walltime.map(|time| self.now + time as i64));
        let claim =
            Claim { who, request, shares: shares.into(), queued: since, since, until, wishes };
        self.scheduler.started(job(number), claim);
    }

    /// Job 1 has all of `n1`, and job 2 suspends it.
    fn suspended_for(resources: &str, taken: u32, more: &str) -> Self {
        let mut cluster = site(1, "SUSPEND", more);
        cluster.background("nodes=1:ppn=8,walltime=1000");
        cluster.schedule();
        cluster.now = 10;
        cluster.urgent(resources);
        assert_eq!(cluster.schedule(), format!("suspend 1 for 2 on n1:{taken}"));
        cluster.stopped(1);
        cluster.begin(2, resources, &[cores(1, taken)]);
        cluster
    }
}

#[test]
fn a_suspended_job_resumes_before_a_queued_one_starts() {
    for style in ["MAUI", "BALANCED"] {
        let mut cluster = site(2, "SUSPEND", &format!("SCHEDULINGPOLICY {style}"));
        let long = cluster.qsub("nodes=2:ppn=8,walltime=48:00:00");
        assert_eq!(cluster.schedule(), "1 on n1:8+n2:8");
        let queued = cluster.qsub("nodes=1:ppn=8,walltime=48:00:00");

        cluster.now = 3600;
        let short = cluster.urgent("nodes=1:ppn=8,walltime=900");
        assert_eq!(cluster.schedule(), "suspend 1 for 3 on n1:8");
        assert_eq!(cluster.why(short), "it starts once job 1 has made way");
        cluster.stopped(long);
        assert_eq!(cluster.schedule(), "");
        cluster.begin(short, "nodes=1:ppn=8,walltime=900", &[cores(1, 8)]);
        assert_eq!(cluster.schedule(), "");
        assert_eq!(cluster.why(queued), "cores are kept for suspended job 1");
        assert_eq!(cluster.showstart(long), Some(4500));
        assert!(cluster.showstart(queued) >= Some(48 * 3600 + 900));

        cluster.now = 4200;
        cluster.finish(short);
        assert_eq!(cluster.schedule(), "resume 1");
        assert_eq!(cluster.scheduler.running_job(job(long)).unwrap().end, Some(48 * 3600 + 600));
        cluster.finish(long);
        assert_eq!(cluster.schedule(), "2 on n1:8");
    }
}

#[test]
fn lent_cores_go_only_to_backfill_that_ends_in_time() {
    let mut cluster = Scenario::suspended_for("nodes=1:ppn=4,walltime=100", 4, "");
    let (long, short) = (cluster.qsub("walltime=500"), cluster.qsub("walltime=50"));
    assert_eq!(cluster.schedule(), "4 on n1:1");
    assert_eq!(cluster.why(long), "cores are kept for suspended job 1");

    cluster.now = 20;
    cluster.finish(2);
    cluster.qsub("walltime=50");
    assert_eq!(cluster.schedule(), "", "the last borrower now ends at 60");
    cluster.finish(short);
    assert_eq!(cluster.schedule(), "resume 1");
}

#[test]
fn nothing_is_backfilled_beside_a_preemptor_with_no_walltime() {
    let mut cluster = Scenario::suspended_for("nodes=1:ppn=4", 4, "");
    cluster.qsub("walltime=50");
    assert_eq!(cluster.schedule(), "");
    cluster.finish(2);
    assert_eq!(cluster.schedule(), "resume 1");
}

#[test]
fn a_victim_is_not_woken_between_two_preemptors() {
    let mut cluster = Scenario::suspended_for("nodes=1:ppn=8,walltime=100", 8, "");
    cluster.urgent("nodes=1:ppn=8,walltime=100");
    assert_eq!(cluster.schedule(), "");
    cluster.finish(2);
    assert_eq!(cluster.schedule(), "3 on n1:8");
    cluster.finish(3);
    assert_eq!(cluster.schedule(), "resume 1");
}

#[test]
fn preemptors_follow_one_another_into_the_room_that_one_victim_leaves() {
    let mut cluster = site(2, "SUSPEND", "");
    for _ in 0..2 {
        cluster.background("nodes=1:ppn=8");
    }
    cluster.schedule();
    cluster.qsub_array("bob@high", "nodes=1:ppn=4,walltime=10", "1-2");
    assert_eq!(cluster.schedule(), "suspend 2 for 3[1] on n2:4");
    cluster.stopped(2);
    assert_eq!(cluster.schedule(), "3[2] on n2:4");
}

#[test]
fn the_load_that_a_victim_leaves_behind_stops_no_preemptor() {
    let mut cluster = site(1, "SUSPEND", "");
    cluster.background("nodes=1:ppn=8");
    cluster.schedule();
    cluster.scheduler.set_load(NodeId(1), Some(Load { cores: 8.0, memory: 0 }));
    cluster.urgent("nodes=1:ppn=8");
    assert_eq!(cluster.schedule(), "suspend 1 for 2 on n1:8");
    cluster.stopped(1);
    cluster.finish(2);
    assert_eq!(cluster.schedule(), "resume 1");
}

#[test]
fn a_job_suspended_by_hand_stays_so_and_then_goes_before_the_queue() {
    let mut cluster = Scenario::new(1, "");
    for _ in 0..3 {
        cluster.qsub("nodes=1:ppn=8,walltime=1000");
    }
    cluster.schedule();
    cluster.scheduler.suspended(job(1), 0, true);
    assert_eq!(cluster.schedule(), "2 on n1:8");
    cluster.finish(2);
    assert_eq!(cluster.schedule(), "3 on n1:8");
    cluster.qsub("nodes=1:ppn=8,walltime=1000");
    cluster.scheduler.suspended(job(1), 0, false);
    assert_eq!(cluster.schedule(), "");
    cluster.set_node(1, false);
    cluster.finish(3);
    assert_eq!(cluster.schedule(), "resume 1", "a node that drains still runs its jobs");
}

#[test]
fn stopped_time_counts_for_no_limit_and_no_fairshare() {
    let more = "FSPOLICY DEDICATEDPS\nUSERCFG[ann] MAXJOB=1";
    let mut cluster = Scenario::suspended_for("nodes=1:ppn=4,walltime=100", 4, more);
    cluster.now = 50;
    let history = cluster.scheduler.history(cluster.now);
    let is_ann = |credential: &Option<(_, Arc<str>)>| credential.iter().any(|c| &*c.1 == "ann");
    let ann = history.accounts.iter().find(|account| is_ann(&account.credential)).unwrap();
    assert_eq!(ann.intervals[0], 80.0);
    cluster.qsub("walltime=10");
    assert_eq!(cluster.schedule(), "3 on n1:1");
}

#[test]
fn no_job_is_disturbed_for_a_preemptor_that_still_could_not_start() {
    for (method, more, wanted, expected) in [
        ("SUSPEND", "", "mem=8gb", ""),
        ("REQUEUE", "", "mem=8gb", "requeue 1 for 2 on n1:1"),
        ("SUSPEND", "", "gres=licence", ""),
        ("CANCEL", "", "gres=licence", "cancel 1 for 2 on n1:1"),
        ("SUSPEND", "USERCFG[bob] MAXPROC=2", "ncpus=4", ""),
        ("SUSPEND", "SRCFG[s] HOSTLIST=n1 USERLIST=ann PERIOD=INFINITY", "", ""),
        ("SUSPEND", "USERWEIGHT 1\nUSERCFG[ann] PRIORITY=2000", "", ""),
        ("SUSPEND", "USERWEIGHT 1\nUSERCFG[ann] PRIORITY=1000", "", "suspend 1 for 2 on n1:1"),
    ] {
        let mut cluster = site(1, method, &format!("NODECFG[GLOBAL] GRES=licence:1\n{more}"));
        cluster.background("nodes=1:ppn=8,mem=12gb,gres=licence");
        assert_eq!(cluster.schedule(), "1 on n1:8");
        cluster.urgent(wanted);
        assert_eq!(cluster.schedule(), expected, "{method} {more} {wanted}");
    }
}

#[test]
fn the_cheapest_victims_are_chosen() {
    // Few enough to try every set, and too many.
    for nodes in [2, 12] {
        let mut cluster = site(nodes, "REQUEUE", "");
        for _ in 1..nodes {
            cluster.background("nodes=1:ppn=8");
        }
        let old = cluster.background("nodes=1:ppn=2");
        cluster.schedule();
        cluster.now = 1000;
        let young = [3, 3].map(|cores| cluster.background(&format!("ncpus={cores}")));
        cluster.schedule();
        cluster.now = 1010;
        let urgent = cluster.urgent("ncpus=5");
        let victims = format!("requeue {} and requeue {}", young[0], young[1]);
        assert_eq!(cluster.schedule(), format!("{victims} for {urgent} on n{nodes}:5"));
        assert!(cluster.scheduler.running_job(job(old)).is_some());
    }
}

#[test]
fn the_method_is_that_of_the_victims_qos_if_the_job_allows_it() {
    let more = "USERCFG[ann] QLIST=saved:spent\nQOSCFG[saved] PREEMPTPOLICY=CHECKPOINT\n\
                QOSCFG[spent] PREEMPTPOLICY=CANCEL";
    for (qos, allows, method) in [
        ("", true, "requeue"),
        ("", false, "suspend"),
        (",qos=saved", true, "checkpoint"),
        (",qos=saved", false, "suspend"),
        (",qos=spent", false, "cancel"),
    ] {
        let mut cluster = site(1, "REQUEUE", more);
        let wish = |w: &mut Wishes| (w.rerunnable, w.checkpointable) = (allows, allows);
        cluster.qsub_with("ann", &format!("ncpus=8{qos}"), wish);
        cluster.schedule();
        cluster.urgent("");
        assert_eq!(cluster.schedule(), format!("{method} 1 for 2 on n1:1"));
    }
}

#[test]
fn a_checkpointed_victim_returns_to_its_nodes_after_the_preemptor_and_before_the_queue() {
    let mut cluster = site(3, "CHECKPOINT", "");
    cluster.set_node(1, false);
    let victim = cluster.background("nodes=2:ppn=8,walltime=1000");
    cluster.schedule();
    let queued = cluster.qsub_as("cy", "nodes=1:ppn=8,walltime=1000");
    let urgent = cluster.urgent("ncpus=8,walltime=100");
    assert_eq!(cluster.schedule(), "checkpoint 1 for 3 on n2:8");

    cluster.finish(victim);
    let mut again = candidate("ann", "nodes=2:ppn=8,walltime=900", 50);
    let site = RestartSite::Pinned(vec![cores(3, 8), cores(2, 8)]);
    again.wishes.restart = Some(Arc::new(Restart { site, was_preempted: true }));
    cluster.scheduler.set_candidates(victim, [again]);
    assert_eq!(cluster.schedule(), "");
    assert_eq!(cluster.why(victim), "it was preempted for job 3, which starts first");
    cluster.begin(urgent, "ncpus=8,walltime=100", &[cores(2, 8)]);
    assert_eq!(cluster.schedule(), "");
    assert_eq!(cluster.why(queued), "cores are kept for checkpointed job 1");
    assert_eq!(cluster.showstart(victim), Some(100));

    cluster.set_node(1, true);
    assert_eq!(cluster.schedule(), "2 on n1:8");
    cluster.finish(urgent);
    assert_eq!(cluster.schedule(), "1 on n3:8+n2:8");
}

#[test]
fn a_job_goes_only_where_it_can_be_checkpointed_or_restored() {
    let mut cluster = Scenario::new(3, "");
    cluster.qsub_with("ann", "", |wishes| wishes.needs_checkpoints = true);
    let restart = Restart { site: RestartSite::Among(vec![NodeId(3)]), was_preempted: false };
    cluster.qsub_with("ann", "", |wishes| wishes.restart = Some(restart.clone().into()));
    assert_eq!(cluster.schedule(), "1 on n2:1, 2 on n3:1");
    cluster.set_node(2, false);
    let stranded = cluster.qsub_with("ann", "", |wishes| wishes.needs_checkpoints = true);
    assert_eq!(cluster.schedule(), "");
    assert_eq!(cluster.why(stranded), "no node that is up can checkpoint it; pbsnodes says why");
}

#[test]
fn after_a_failed_dump_the_victim_makes_way_as_it_is_told_or_not_at_all() {
    for (instead, next) in [(Some(Method::Suspend), "suspend 1 for 2 on n1:1"), (None, "")] {
        let mut cluster = site(1, "CHECKPOINT", "");
        cluster.background("ncpus=8");
        cluster.schedule();
        cluster.urgent("");
        assert_eq!(cluster.schedule(), "checkpoint 1 for 2 on n1:1");
        cluster.scheduler.preemption_over(job(2));
        cluster.scheduler.instead_of_checkpoint(job(1), instead);
        cluster.scheduler.set_candidates(2, [candidate("bob@high", "", 0)]);
        assert_eq!(cluster.schedule(), next);
    }
}

#[test]
fn a_job_is_safe_until_it_has_run_for_the_least_time() {
    let mut cluster = site(1, "REQUEUE", "JOBPREEMPTMINACTIVETIME 30");
    cluster.background("ncpus=8");
    cluster.schedule();
    cluster.urgent("");
    assert_eq!((cluster.schedule(), cluster.scheduler.next_pass()), (String::new(), Some(30)));
    cluster.now = 30;
    assert_eq!(cluster.schedule(), "requeue 1 for 2 on n1:1");
}

#[test]
fn waiting_never_lets_one_preemptor_preempt_its_equal() {
    let mut cluster = Scenario::new(
        1,
        "SYSCFG JOBFLAGS=PREEMPTOR:PREEMPTEE\nCLASSWEIGHT 1\nCLASSCFG[high] PRIORITY=5",
    );
    for _ in 0..2 {
        cluster.background("ncpus=8");
    }
    assert_eq!(cluster.schedule(), "1 on n1:8");
    cluster.now = 86_400;
    assert_eq!(cluster.schedule(), "");
    cluster.urgent("walltime=60");
    assert_eq!(cluster.schedule(), "requeue 1 for 3 on n1:1");
}

#[test]
fn the_site_that_forgot_its_suspended_jobs_gets_them_back() {
    let Some(path) = crate::shared("stories/suspend-site.cfg") else { return };
    let text = std::fs::read_to_string(path).unwrap();
    assert!(config::read("", &text).findings.iter().all(|f| !f.to_string().contains("PREEMPT")));
    let mut cluster =
        Scenario::under(1, policy(&text.replace("CLASSCFG[background]", "CLASSCFG[batch]")));
    for _ in 0..2 {
        cluster.background("nodes=1:ppn=8,walltime=1000");
    }
    assert_eq!(cluster.schedule(), "1 on n1:8");
    cluster.urgent("walltime=5000");
    assert_eq!(cluster.schedule(), "suspend 1 for 3 on n1:1");
    cluster.stopped(1);
    cluster.begin(3, "walltime=5000", &[cores(1, 1)]);
    assert_eq!(cluster.schedule(), "");
    cluster.finish(3);
    assert_eq!(cluster.schedule(), "resume 1");
}

#[test]
fn hopeless_preemptors_hide_no_other_from_its_victim() {
    let mut cluster = site(1, "SUSPEND", "RESERVATIONPOLICY NEVER");
    cluster.background("ncpus=8,mem=12gb");
    cluster.schedule();
    for gigabytes in [8, 7, 6, 5, 4] {
        cluster.urgent(&format!("mem={gigabytes}gb"));
    }
    assert_eq!(cluster.schedule(), "suspend 1 for 6 on n1:1");
    cluster.stopped(1);
    assert_eq!(cluster.scheduler.node_report(NodeId(1)).unwrap().lent_cores, 8);
}

#[test]
fn a_job_can_make_itself_a_preemptee_but_no_preemptor() {
    let mut cluster = Scenario::new(2, "CLASSCFG[high] JOBFLAGS=PREEMPTOR");
    cluster.qsub("ncpus=8,flags=preemptee");
    cluster.qsub("ncpus=8");
    cluster.schedule();
    cluster.qsub("flags=PREEMPTOR");
    assert_eq!(cluster.schedule(), "");
    cluster.urgent("");
    assert_eq!(cluster.schedule(), "suspend 1 for 4 on n1:1");
}

#[test]
fn a_replay_preempts_as_the_server_would() {
    // Number, submission, run time, and queue; each job takes all four processors.
    let jobs = [(1, 0, 100, 1), (2, 10, 30, 2), (3, 5, 1, 1)].map(|(id, submit, time, queue)| {
        format!("{id} {submit} 0 {time} 4 -1 -1 4 500 -1 1 1 1 -1 {queue} -1 -1 -1")
    });
    let workload = Workload::parse(&format!("; MaxProcs: 4\n{}", jobs.join("\n"))).unwrap();
    let flags = FLAGS.replace("batch", "1").replace("high", "2");
    for (method, last) in [("SUSPEND", 130), ("CHECKPOINT", 130), ("REQUEUE", 140), ("CANCEL", 40)]
    {
        let policy = policy(&format!("{flags}\nPREEMPTPOLICY {method}"));
        let runs = workload.replay(policy, jiff::tz::TimeZone::UTC, drop);
        let starts: Vec<_> = runs.iter().map(|run| run.unwrap().start).collect();
        assert_eq!(starts, [0, last, 10], "{method}");
    }
}

#[test]
fn a_preemptor_that_is_outranked_is_told_so_and_preempts_once_it_has_waited() {
    let mut cluster = site(1, "SUSPEND", "USERWEIGHT 1\nUSERCFG[ann] PRIORITY=1002");
    cluster.background("ncpus=8");
    cluster.schedule();
    let urgent = cluster.urgent("");
    assert_eq!(cluster.schedule(), "");
    assert_eq!(
        cluster.why(urgent),
        "too little is free, and every preemptee has a higher priority"
    );
    for expected in ["", "suspend 1 for 2 on n1:1"] {
        cluster.now = cluster.scheduler.next_pass().unwrap();
        assert_eq!(cluster.schedule(), expected);
    }
}
